"""A compiled module never answers from weights that it no longer has."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch_checks import assert_same, compiled, randomized


def network():
    return randomized(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))


def image():
    return torch.randn(1, 3, 6, 6)


def train_one_step(model):
    with torch.enable_grad():
        model(image()).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


COUNTED = {
    "load_state_dict": lambda m: m.load_state_dict(network().state_dict()),
    "assign": lambda m: m.load_state_dict(network().state_dict(), assign=True),
    "in place": lambda m: m[0].weight.mul_(2),
    "buffer": lambda m: m[1].running_mean.add_(1),
    "optimizer": train_one_step,
    "new parameter": lambda m: setattr(m[0], "bias", nn.Parameter(torch.randn(4))),
    "new data": lambda m: setattr(m[0].bias, "data", torch.randn(4)),
}
UNCOUNTED = {
    "through data": lambda m: m[0].weight.data[3, 2, 1, 1].add_(5),
    "through NumPy": lambda m: m[0].bias.detach().numpy().fill(3),
    "two swapped": lambda m: m[0].weight.data.copy_(m[0].weight.data.flip(0)),
}


@pytest.mark.parametrize("compare", [True, False])
def test_every_change_is_seen(compare, graphs):
    model, x = network(), image()
    fast = compiled(model, compare_weights=compare)
    fast(x)
    for name, change in (COUNTED | UNCOUNTED if compare else COUNTED).items():
        print(name)
        before, built = fast(x), len(graphs)
        change(model)
        assert not torch.equal(model(x), before)
        for _ in range(2):
            assert_same(fast(x), model(x))
        assert len(graphs) == built + 1
        assert len(graphs[-1].inputs) == 1, "the weights should be constants"


def test_weights_made_in_inference_mode_are_always_compared():
    with torch.inference_mode():
        model, x = network(), image()
        fast = compiled(model, compare_weights=False)
        fast(x)
        model[0].weight.mul_(2)
        assert_same(fast(x), model(x))


def test_channels_last_weights():
    model, x = network().to(memory_format=torch.channels_last), image()
    fast = compiled(model)
    assert_same(fast(x), model(x))
    model[0].weight.data[1, 2].neg_()
    assert_same(fast(x), model(x))


def test_modules_of_one_class_keep_their_own_graphs(graphs):
    models, x = [network() for _ in range(4)], image()
    fast = [compiled(model) for model in models]
    for _ in range(2):
        for model, each in zip(models, fast):
            assert_same(each(x), model(x))
    assert [len(graph.inputs) for graph in graphs] == [1] * 4


def test_every_shape_sees_a_change():
    model, inputs = network(), [torch.randn(n, 3, 6, 6) for n in (2, 3, 4)]
    fast = compiled(model, dynamic=True)
    for _ in range(2):
        for x in inputs:
            assert_same(fast(x), model(x))
        model[0].bias.data.add_(1)


def test_a_buffer_that_every_call_changes_becomes_an_input(graphs):
    class Running(nn.Linear):
        def forward(self, x):
            return self.total.add_(super().forward(x)) * 2

    model, x = Running(3, 3), torch.randn(3)
    model.register_buffer("total", torch.zeros(3))
    twin, fast = copy.deepcopy(model), compiled(model)
    for _ in range(8):
        assert_same(fast(x), twin(x))
    assert_same(model.total, twin.total)
    assert [len(graph.inputs) for graph in graphs] == [1, 1, 2]


def test_weights_that_change_before_every_call_stop_causing_builds(graphs):
    model, x = network(), image()
    fast = compiled(model, backend="cpu")
    for _ in range(6):
        model.load_state_dict(network().state_dict())
        assert_same(fast(x), model(x))
    assert [len(graph.inputs) for graph in graphs] == [1, 1, 7]


def test_graphs_go_with_their_weights(graphs):
    model, x = network(), image()
    fast = compiled(model)
    fast(x)
    model[0].weight.mul_(2)
    fast(x)
    old, new = map(weakref.ref, graphs)
    graphs.clear()
    gc.collect()
    assert old() is None and new() is not None
    del model, fast
    gc.collect()
    gc.collect()
    assert new() is None


@pytest.mark.parametrize(
    ("tokens", "options", "inputs"),
    [
        (1, {"backend": "cpu"}, 3),
        (8, {"backend": "cpu"}, 3),
        (9, {"backend": "cpu"}, 2),
        (1, {"backend": "cpu", "compare_weights": False}, 1),
        (1, {"backend": "reference"}, 1),
    ],
)
def test_weights_that_a_call_reads_once_are_read_where_they_lie(tokens, options, inputs, graphs):
    model = nn.Sequential(nn.Embedding(300, 256), nn.Linear(256, 300), nn.Linear(300, 5)).eval()
    fast, ids = compiled(model, **options), torch.arange(tokens)[None]
    assert_same(fast(ids), model(ids))
    assert [len(graph.inputs) for graph in graphs] == [inputs]
    for layer in model[:2]:
        layer.weight.mul_(-2)
        assert_same(fast(ids), model(ids))
    assert len(graphs) == 4 - inputs
