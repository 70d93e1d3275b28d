import os
from collections import Counter

import pytest
from fuzz_files import outcomes

SCALE = 20 if os.environ.get("WEBNN_TEST_FULL") == "1" else 1
COUNTS = {
    "reference": {
        "wnn": 200, "formulas": 50, "wnnc": 100, "trusted-wnnc": 100, "onnx-standard": 100,
        "onnx": 100, "stand-in": 15, "tflite": 100,
    },
    "cpu": {"wnn": 30, "formulas": 5, "onnx": 20, "tflite": 10},
}  # fmt: skip


@pytest.mark.parametrize("backend", COUNTS)
def test_every_outcome_is_a_result_or_an_error(backend):
    counts = COUNTS[backend]
    names = [[format, n] for format, count in counts.items() for n in range(count * SCALE)]
    found = list(outcomes(names, backend))
    assert {tuple(name): why for name, verdict, why, _ in found if verdict == "fault"} == {}
    verdicts = Counter((name[0], verdict) for name, verdict, _, _ in found)
    for format in counts.keys() - {"trusted-wnnc"}:
        assert verdicts[format, "result"] > counts[format] * SCALE // 10, f"{format} seldom runs"
