"""One graph for all the sizes at which PyTorch takes the same steps."""

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch_checks import assert_same, compiled

import webnn
import webnn_torch


def movement(x):
    n = x.shape[0]
    parts = x[1:], x[-2:], x[::2], x[n - 2], x[-1], x[: n // 2], x.view(-1, 2), x.t().flatten()
    more = x.flip(0), x.repeat(2, 1), x[None].expand(n, -1, -1), x.unfold(0, 2, 1)
    return [each + 1 for each in (*parts, *more, *x.split([2, n - 2]), x.diagonal())]


def sizes_as_data(x):
    n = x.shape[0]
    positions = torch.arange(n, 3 * n, 2)
    mask = torch.full((n, n), -1.5).triu(1) + torch.ones(n, 1) * (positions > n + 2)
    return x / n, x * n**-0.5, x.clamp(max=n - 4), mask @ x, x.var(0), n + 1, x[:, 0] * positions


def writes(x):
    y, n = x * 2, x.shape[0]
    y[1 : n - 1] += 1
    y[::2, 0] = 3
    y[-1] = x[0]
    y[torch.arange(n - 1), torch.arange(n - 1) % 4] = 7
    return functional.pad(y, (1, 0, n, 1))


def images(x):
    y = functional.conv2d(x[None, None], torch.ones(2, 1, 3, 3), stride=(2, 1), padding=1)
    pooled = functional.max_pool2d(y, 2, ceil_mode=True), functional.avg_pool2d(y, 3, 2, 1)
    return *pooled, functional.interpolate(y, scale_factor=2), functional.group_norm(y, 2)


@pytest.mark.parametrize("function", [movement, sizes_as_data, writes, images])
def test_one_graph_serves_all_sizes(function, graphs):
    fast, counts = compiled(function, backend="cpu"), set()
    for rows in 9, 8, 13, 24:
        x = torch.randn(rows, 4)
        torch._dynamo.maybe_mark_dynamic(x, 0)
        assert_same(fast(x), function(x))
        counts.add(len(graphs))
    assert counts == {1}
    assert "compiled once for all sizes" in graphs[0].explain()


def test_integers_that_are_no_axis(graphs):
    def window(x, start, count):
        return x[start : start + count] * start

    fast, x = compiled(window, dynamic=True), torch.randn(20)
    for arguments in (2, 3), (5, 9), (7, 4):
        assert_same(fast(x, *arguments), window(x, *arguments))
    assert len(graphs) == 1
    for arguments in (18, 9), (-5, 3), (0, 4), (1, 1), (4, 0), (30, 2):
        assert_same(fast(x, *arguments), window(x, *arguments))


def test_integers_beyond_32_bits():
    fast, x = compiled(lambda x, n: x + n * n, dynamic=True), torch.arange(3)
    for n in 3, 2**20, 5:
        assert_same(fast(x, n), x + n * n)


def test_free_strides_and_offsets(graphs):
    fast = compiled(lambda x: (x + 1, x[1:].t()), dynamic=True)
    for rows, columns in (5, 9), (7, 12), (6, 15):
        x = torch.randn(rows, columns)[2:, 3:]
        assert_same(results := fast(x), (x + 1, x[1:].t()))
        assert results[1].data_ptr() == x[1:].data_ptr()
    assert len(graphs) == 1


def test_a_cache_that_starts_empty(graphs):
    def grow(x):
        return torch.cat([x.new_empty(x.shape[0], 0), x], 1) * 2, x[:, :0]

    fast = compiled(grow, dynamic=True)
    for shape in (2, 3), (4, 7):
        x = torch.randn(shape)
        assert_same(fast(x), grow(x))
    assert len(graphs) == 1


def test_writes_to_inputs_with_free_sizes(graphs):
    def bump(a, b):
        a[1:] += 1
        return a * b

    fast = compiled(bump, dynamic=True, fallback=True)
    for size in 4, 6:
        mine, theirs, other = torch.arange(size * 1.0), torch.arange(size * 1.0), torch.randn(size)
        assert_same([fast(mine, other), mine], [bump(theirs, other), theirs])
    assert len(graphs) == 1
    with pytest.warns(webnn.FallbackWarning, match="shared"):
        assert_same([fast(mine[:4], mine[2:]), mine], [bump(theirs[:4], theirs[2:]), theirs])


def test_attention_with_every_size_free(graphs):
    def attend(query, key):
        return functional.scaled_dot_product_attention(query, key, key, key[..., None, :, 0] > 0)

    fast = compiled(attend, dynamic=True)
    for batch, heads, queries, keys, features in (2, 3, 4, 5, 6), (5, 2, 7, 3, 4):
        query, key = (torch.randn(batch, heads, tokens, features) for tokens in (queries, keys))
        assert_same(fast(query, key), attend(query, key))
    assert len(graphs) == 1


def test_a_write_to_an_input_that_needs_gradients():
    def step(x):
        with torch.no_grad():
            x -= 1

    fast = compiled(step, dynamic=True)
    with torch.enable_grad():
        for size in 3, 5:
            fast(x := torch.ones(size, requires_grad=True))
            assert x.tolist() == [0] * size


def test_parts_around_an_operator_that_stays_in_pytorch(graphs):
    def ranked(x):
        return torch.cat([x, x * 2]).view(-1).sort().values[x.shape[0] :] + 1

    fast = compiled(ranked, dynamic=True, fallback=True)
    with pytest.warns(webnn.FallbackWarning, match="sort"):
        for shape in (3, 4), (5, 2), (6, 7):
            x = torch.randn(shape)
            assert_same(fast(x), ranked(x))
    assert len(graphs) == 2


def test_what_needs_fixed_sizes_is_compiled_for_each(graphs):
    fast = compiled(lambda x: functional.adaptive_avg_pool2d(x, 3), dynamic=True)
    for side in 5, 7, 5:
        x = torch.randn(2, side, 8)
        assert_same(fast(x), functional.adaptive_avg_pool2d(x, 3))
    assert len(graphs) == 2


def test_weights_that_change_between_sizes():
    model = nn.Linear(4, 3)
    fast = compiled(model, dynamic=True)
    for rows in range(2, 7):
        x = torch.randn(rows, 4)
        assert_same(fast(x), model(x))
        model.weight.data[0] += 1


def test_a_decoder_stops_compiling(graphs):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        eos_token_id=None,
    )
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[3, 1, 4]])
    expected = model.generate(prompt, max_new_tokens=20)
    model.forward = compiled(model.forward)
    assert torch.equal(model.generate(prompt, max_new_tokens=20), expected)
    assert len(graphs) <= 3


class Pair(nn.Module):
    def forward(self, x, y, z):
        return torch.cat([x, y], 1) / x.shape[1] + torch.arange(x.shape[0])[:, None], z[1:] * 2


def test_export_keeps_the_names(tmp_path):
    batch, tokens, half = Dim("batch"), Dim("tokens"), Dim("half", min=2)
    free = {"x": {0: batch, 1: tokens}, "y": {0: batch, 1: Dim.DYNAMIC}, "z": {0: 2 * half}}
    examples = torch.randn(2, 3), torch.randn(2, 5), torch.randn(8)
    webnn.save(webnn_torch.export(Pair(), examples, dynamic_shapes=free), tmp_path / "pair.wnn")
    model = webnn.load(tmp_path / "pair.wnn")
    shapes = [list(map(str, each.shape)) for each in model.inputs.values()]
    assert shapes == [["batch", "tokens"], ["batch", "y:1"], ["2*half"]]
    context = webnn.create_context(backend="cpu")
    graph = context.compile(model)
    for rows, columns in (1, 1), (4, 7):
        inputs = {"x": torch.randn(rows, columns), "y": torch.randn(rows, 2), "z": torch.randn(6)}
        results = context.compute(graph, {name: x.numpy() for name, x in inputs.items()})
        assert_same(list(map(torch.from_numpy, results.values())), Pair()(**inputs))


class Resizing(nn.Module):
    def forward(self, x):
        small = functional.max_pool2d(x, 2)
        modes = "nearest", "bilinear"
        doubled = [functional.interpolate(small, scale_factor=2, mode=mode) for mode in modes]
        return *doubled, *(functional.interpolate(small, x.shape[2:], mode=mode) for mode in modes)


def test_export_resizes_images_of_any_size():
    free = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    model = webnn_torch.export(Resizing(), torch.randn(1, 2, 8, 12), dynamic_shapes=free)
    context, x = webnn.create_context(backend="reference"), torch.randn(1, 2, 11, 14)
    results = context.compute(context.compile(model), {"x": x.numpy()})
    assert_same(list(map(torch.from_numpy, results.values())), Resizing()(x))


def test_export_names_what_cannot_be_free():
    free, x = ({1: Dim("features")},), torch.randn(2, 4)
    with pytest.raises(webnn.NotSupportedError, match="features"):
        webnn_torch.export(nn.Linear(4, 3), x, dynamic_shapes=free)
    with pytest.raises(webnn.NotSupportedError, match=r"(?s)adaptive_avg_pool2d.*fixed sizes"):
        webnn_torch.export(nn.AdaptiveAvgPool2d(3), torch.randn(2, 5, 7), dynamic_shapes=free)


class Branching(torch.nn.Module):
    def forward(self, x):
        return x * 2 if 4 <= x.shape[1] <= 9 else x - 1


@pytest.mark.parametrize("size", [torch.export.Dim("n", min=4, max=9), torch.export.Dim.AUTO])
def test_export_refuses_sizes_that_would_take_another_branch(size, tmp_path):
    model = webnn_torch.export(Branching(), torch.ones(2, 6), dynamic_shapes={"x": {1: size}})
    webnn.save(model, tmp_path / "model.wnn")
    context = webnn.create_context(backend="cpu")
    graph = context.compile(webnn.load(tmp_path / "model.wnn"))
    for length in 4, 9:
        assert (context.compute(graph, {"x": torch.ones(2, length).numpy()})["output"] == 2).all()
    for length, limit in (3, ">= 4"), (10, "<= 9"):
        with pytest.raises(webnn.ValidationError, match=f"traced for .* {limit}"):
            context.compute(graph, {"x": torch.ones(2, length).numpy()})


def checked(x):
    torch._check(x.shape[0] % 3 == 1)
    return x + 1


def at_one(x):
    return x + 1 if x.shape[0] > 1 or x.shape[1] > 1 else x - 1


@pytest.mark.parametrize(
    ("function", "right", "refused"),
    [
        (lambda x: x + 1 if x.shape[0] % 2 == 0 else -x, [(6, 1), (0, 2)], [(5, 3), (1, 3)]),
        (lambda x: x + 1 if x.shape[1] < x.shape[0] != 7 else -x, [(8, 7)], [(7, 2), (3, 3)]),
        (lambda x: x + 1 if x.shape[0] / x.shape[1] < 2.5 else -x, [(9, 4)], [(10, 4)]),
        (lambda x: x + 1 if x.shape[0] == 1 else -x, [(2, 1)], [(1, 3)]),
        (lambda x: x.sum(0) if x.shape[0] else x.new_ones(x.shape[1]), [(1, 2)], [(0, 2)]),
        (lambda x: x.squeeze(0).sum(0), [(2, 1)], [(1, 3)]),
        (at_one, [(1, 2), (2, 1)], [(1, 1)]),
        (checked, [(1, 2), (7, 2)], [(5, 3)]),
    ],
)
def test_export_holds_a_model_to_all_that_the_trace_assumed(function, right, refused):
    class Module(nn.Module):
        def forward(self, x):
            return function(x)

    model = webnn_torch.export(Module(), torch.zeros(4, 3), dynamic_shapes=([Dim.AUTO] * 2,))
    context = webnn.create_context(backend="reference")
    graph = context.compile(model)
    for x in map(torch.randn, right):
        assert_same(
            torch.from_numpy(context.compute(graph, {"x": x.numpy()})["output"]), function(x)
        )
    for x in map(torch.randn, refused):
        with pytest.raises(webnn.ValidationError, match="traced for "):
            context.compute(graph, {"x": x.numpy()})


def test_export_takes_sizes_of_one_that_are_right_only_together():
    class Masked(nn.Module):
        def forward(self, x, mask):
            return x.sum(0) + mask.sum(0) if mask.shape[0] > 1 or x.shape[0] == 1 else -x[0]

    free = {name: {0: Dim.AUTO} for name in ("x", "mask")}
    model = webnn_torch.export(Masked(), (torch.ones(2, 3), torch.ones(2, 3)), dynamic_shapes=free)
    context, row = webnn.create_context(backend="reference"), [[1, 2, 3]]
    graph = context.compile(model)
    assert context.compute(graph, {"x": row, "mask": row})["output"].tolist() == [2, 4, 6]
    with pytest.raises(webnn.ValidationError, match="traced for "):
        context.compute(graph, {"x": row * 2, "mask": row})
