"""Random numbers, data that LiteRT rejects, and batches that the file did not foresee."""

import numpy as np
import pytest
from tflite_cases import floats, normal
from tflite_models import Graph, given, op, result, run_litert, run_webnn, write

import webnn

REJECTED = [
    op("GATHER", [floats(4, 2), given([1, 4])], None, "Gather"),
    op("GATHER", [floats(4, 2), given([-1])], None, "Gather"),
    op("GATHER", [floats(4, 2), [-1]], None, "Gather"),
    op("GATHER_ND", [floats(4, 2), given([[4, 0]])]),
    op("EMBEDDING_LOOKUP", [given([4]), normal(4, 2)], result()),
    op("DIV", [given([4, 2]), given([1, 0])], None, "Div"),
    op("FLOOR_MOD", [given([4, 2]), given([1, 0])]),
    op("FLOOR_DIV", [given([4, 2]), [1, 0]]),
    op("FLOOR_DIV", [floats(2), given([1.0, 0.0])]),
    op("SLICE", [floats(4), given([3]), [2]]),
    op("FILL", [given([-2]), 1.0], result()),
    op("REVERSE_SEQUENCE", [floats(1, 3), given([4])], None, "ReverseSequence", seqDim=1),
]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("each", REJECTED, ids=lambda each: each.name)
def test_what_litert_rejects_is_an_error(tmp_path, each, backend):
    graph = Graph([each])
    path = write(tmp_path, graph)
    with pytest.raises(RuntimeError):
        run_litert(path, graph.feeds)
    with pytest.raises(webnn.ValidationError, match=r"index|zero|size"):
        run_webnn(webnn.load(path), graph.feeds, backend)


@pytest.mark.parametrize(
    "each",
    [
        op("RANDOM_UNIFORM", [given([2, 20_000])], result(), "Random", seed=1, seed2=2),
        op("RANDOM_STANDARD_NORMAL", [[2, 20_000]], result(), "Random", seed=3),
        op("MULTINOMIAL", [floats(2, 4), 20_000], result("int64"), "Random", seed2=4),
    ],
    ids=lambda each: each.name,
)
def test_random_numbers_have_litert_s_distribution(tmp_path, each):
    graph = Graph([each])
    path = write(tmp_path, graph)
    (ours,), (theirs,) = run_webnn(webnn.load(path), graph.feeds), run_litert(path, graph.feeds)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for statistic in np.mean, np.std:
        np.testing.assert_allclose(statistic(ours, 1), statistic(theirs, 1), atol=0.04)
    np.testing.assert_array_equal(run_webnn(webnn.load(path), graph.feeds)[0], ours)


@pytest.mark.parametrize("shapes", [{"x": [4, 2, 3]}, {"batch": 4}, {"x": ["n", 2, 3]}], ids=str)
@pytest.mark.parametrize("target", [[-1, 6], [1, 6], [1, -1]], ids=str)
def test_a_larger_batch_than_the_file_has(tmp_path, target, shapes):
    flat = op("RESHAPE", [given(normal(1, 2, 3), name="x"), target])
    path = write(tmp_path, Graph([flat, op("SOFTMAX", flat.outputs, None, "Softmax", beta=1.0)]))
    model, x = webnn.load(path, shapes=shapes), normal(4, 2, 3)
    assert any(node.is_for_host for node in model.nodes) == (target[0] == 1)
    expected = np.concatenate([run_litert(path, [sample[None]])[0] for sample in x])
    np.testing.assert_allclose(run_webnn(model, [x])[0], expected, atol=1e-6, strict=True)
