"""What eager mode rejects raises here too, and what it accepts does not."""

import pytest
import torch
import torch.onnx.ops
from torch.nn import functional

import webnn
import webnn_torch

TABLE = torch.arange(20.0).reshape(5, 4)
OPTIONS = {"backend": "reference", "fallback": False}

# Each takes two indices for an axis of size 5.
INDEXING = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "index": lambda x, i: x[i, i.clamp(0, 3)],
    "index_select": lambda x, i: x.index_select(0, i),
    "index_copy": lambda x, i: x.T.index_copy(1, i, x.T[:, 2:4]),
    "index_put": lambda x, i: x.index_put([i], x[:2] + 1),
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None].expand(2, 4), 1.0),
    "one_hot": lambda x, i: functional.one_hot(i, 5),
    "rotary_embedding": lambda x, i: torch.ops.onnx.RotaryEmbedding(
        x[None, None, :2], x[:, :2], x[:, 2:], i[None]
    ),
    "cross_entropy": lambda x, i: functional.cross_entropy(x.T[:2], i),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indices(name):
    function = INDEXING[name]
    compiled = torch.compile(function, backend="webnn", options=OPTIONS)
    for index in 4, 5, -1, -6, -100:
        indices = torch.tensor([1, index])
        try:
            expected = function(TABLE, indices)
        except (IndexError, RuntimeError):
            with pytest.raises(webnn.ValidationError, match=f"'.+': index {index} is out of range"):
                compiled(TABLE, indices)
        else:
            torch.testing.assert_close(compiled(TABLE, indices), expected)


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero(function):
    compiled = torch.compile(lambda a, b: function(a, b), backend="webnn", options=OPTIONS)
    a, b = torch.tensor([7, -7]), torch.tensor([-2, 2])
    assert torch.equal(compiled(a, b), function(a, b))
    with pytest.raises(RuntimeError, match="integer division by zero"):
        compiled(a, b + 2)


def test_an_exported_model_keeps_its_checks():
    class Both(torch.nn.Module):
        def forward(self, ids):
            return functional.embedding(ids, TABLE) + functional.one_hot(ids, 4)

    context = webnn.create_context(backend="reference")
    graph = context.compile(webnn_torch.export(Both(), torch.tensor([0, 1])))
    assert context.compute(graph, {"ids": [0, 3]})["output"][1].tolist() == [12, 13, 14, 16]
    for index in 4, -1:
        with pytest.raises(webnn.ValidationError, match=f"index {index} is out of range"):
            context.compute(graph, {"ids": [0, index]})


def test_a_large_top_k_between_kernels():
    def best(x):
        values, indices = (x * 2).topk(300)
        return values + 1, indices

    compiled = torch.compile(best, backend="webnn", dynamic=True, options={"fallback": False})
    for size in 1000, 1200:
        x = torch.randperm(2 * size, generator=torch.Generator().manual_seed(0)).float()
        torch.testing.assert_close(compiled(x.reshape(2, -1)), best(x.reshape(2, -1)))
