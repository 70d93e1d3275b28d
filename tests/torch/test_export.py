import collections

import pytest
import torch
from torch import nn
from torch_checks import assert_same, randomized

import webnn
import webnn_torch

Pair = collections.namedtuple("Pair", "low high")


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, left, right=None):
        return self.function(left, right)


def run(model, **inputs):
    context = webnn.create_context(backend="reference")
    results = context.compute(context.compile(model), inputs)
    return {name: torch.from_numpy(array) for name, array in results.items()}


def test_a_saved_model_keeps_the_weights_that_it_was_exported_with(tmp_path):
    module = randomized(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten()))
    x = torch.randn(1, 3, 5, 5).contiguous(memory_format=torch.channels_last)
    model, expected = webnn_torch.export(module, x), module(x)
    module[0].weight.zero_()
    webnn.save(model, tmp_path / "model.wnn")
    assert_same(run(webnn.load(tmp_path / "model.wnn"), input=x)["output"], expected)
    assert [node.label for node in model.nodes[:2]] == ["0", "1"]


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda a, b: (a + b, a), ["output_0", "output_1"]),
        (lambda a, b: {"sum": a + 1, "more": [torch.ones(2), None]}, ["sum", "more_0"]),
        (lambda a, b: Pair(a < b, a > b), ["low", "high"]),
    ],
)
def test_names(function, names):
    x = torch.ones(2)
    model = webnn_torch.export(Wrapper(function), (x, x))
    assert (list(model.inputs), list(model.outputs)) == (["left", "right"], names)


def test_one_example_tensor_may_stand_for_two_inputs():
    x, y = torch.randn(3), torch.randn(3)
    model = webnn_torch.export(Wrapper(torch.sub), {"left": x, "right": x})
    assert_same(run(model, left=x, right=y)["output"], x - y)


def test_recurrent_layers():
    x = torch.randn(4, 2, 3)
    for module in nn.LSTM(3, 5), nn.GRU(3, 5, bidirectional=True):
        assert_same(run(webnn_torch.export(module, x), input=x)["output_0"], module(x)[0])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Wrapper(lambda x, _: x.sort().values.cumprod(0)), r"(?s)aten\.sort.*aten\.cumprod"),
        (Wrapper(lambda x, _: x if x.sum() > 0 else -x), "cannot trace"),
        (Wrapper(lambda x, _: x[x > 0]), "depends on the data"),
        (nn.BatchNorm1d(3), r"running_mean.*eval\(\)"),
    ],
)
def test_what_cannot_be_exported_says_why(module, message):
    with pytest.raises(webnn.NotSupportedError, match=message):
        webnn_torch.export(module, torch.randn(2, 3))


def test_bad_arguments():
    with pytest.raises(webnn.ValidationError, match=r"expected an nn\.Module"):
        webnn_torch.export(torch.relu, torch.ones(2))
    with pytest.raises(webnn.ValidationError, match="example_inputs is a ndarray"):
        webnn_torch.export(nn.ReLU(), torch.ones(2).numpy())
