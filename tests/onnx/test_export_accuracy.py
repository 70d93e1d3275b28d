"""Long sums, tails and NaN in exported files, on ONNX Runtime as it comes."""

import pytest
from engine_accuracy import (  # noqa: F401
    test_a_deep_gemm,
    test_a_flat_image_normalizes_to_zero,
    test_activations_keep_their_tails,
    test_linear_resampling_spreads_nan_only_where_it_has_weight,
    test_long_lines,
    test_nan_passes_through_extremes,
    test_padding_under_a_filter_of_nan_gives_nan,
    test_softmax_over_wide_gaps,
    test_two_short_sums_do_not_become_a_long_one,
)
from stock_runtime import StockRuntime


@pytest.fixture
def context(tmp_path):
    return StockRuntime(tmp_path)
