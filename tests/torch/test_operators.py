"""Each conversion against PyTorch itself. A family is one function, so that it compiles once."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_checks import assert_same, compiled


def arithmetic(x, y, i, image):
    return [
        *(
            x + 1,
            x / np.sqrt(2),
            2 - x,
            torch.add(x, y, alpha=3),
            x * i,
            i / 2,
            i * 2,
            i + True,
            x**2,
            x**3,
            2**x,
        ),
        *(x.abs() ** 0.5, x.abs() ** y, i**2, -i, i.abs(), x.sign(), x.round(), x.trunc()),
        *(x % 0.3, i % 3, i % -3, torch.fmod(i, 3), i // 2, i // -2, x // 0.3, x.floor(), x.ceil()),
        *(torch.div(i, 2, rounding_mode="trunc"), torch.div(x, y, rounding_mode="trunc")),
        *(torch.maximum(x, i), x.clamp(min=0), x.clamp(1, -1), x.clamp(y, y + 1), i.clamp(-1, 1.5)),
        *(x.sin(), x.cos(), x.tan(), x.erf(), i.exp(), x.abs().rsqrt(), x.abs().log2(), x.exp2()),
        *(x.sinh(), x.cosh(), (x * 1e-5).expm1(), (x * 1e-5).log1p(), x.abs().log1p(), 1 / x),
    ]


def activations(x, y, i, image):
    names = "relu relu6 gelu silu mish elu selu celu softplus softsign hardswish hardsigmoid"
    return [
        *(getattr(F, name)(x * 4) for name in f"{names} leaky_relu logsigmoid hardtanh".split()),
        *(F.gelu(x, approximate="tanh"), F.celu(x, 2), F.softplus(x, 2, 1), F.glu(x), x.tanh()),
        *(F.prelu(image, image[0, :, 0, 0]), x.softmax(0), x.log_softmax(-1), x.sigmoid()),
    ]


def logic(x, y, i, image):
    a, b = x > 0, i <= y
    return [
        *(a & b, a | b, a ^ b, ~a, a + b, a * b, a == b, i != 2, i < 0.5, i >= 0, a.sum(), a + 1),
        *(torch.logical_and(x, i), x.log().isnan(), (x / i).isinf(), i.isnan(), a.float()),
        *(torch.where(a, x, 0), x.masked_fill(a, -math.inf), i.bool(), x.int(), a.any(1), a.all()),
        *(
            torch.zeros_like(x),
            torch.full_like(a, 2),
            x.log().nan_to_num(),
            F.pad(a, (1, 0), value=1),
        ),
    ]


def movement(x, y, i, image):
    views = [x.t(), x[1], x[-1, ::2], x[:, -3:], x[None].expand(3, -1, -1), x.view(2, -1)]
    views += [*x.chunk(3, 1), *x.unbind(), image.permute(0, 2, 3, 1).flatten(1), x[:1].squeeze()]
    return [
        *(view * 2 for view in views),
        *(torch.cat([x, i, x[:0]]), torch.stack([x, y], -1), x.repeat(2, 1, 2), x.flip(0, -1)),
        *(x.roll(2, 1), x.triu(1), x.tril(), F.pad(x, (1, -2, 0, 3), value=7), x.t().contiguous()),
        *(F.pad(image, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate", "circular")),
        *(F.pixel_shuffle(image, 2) + 0, F.unfold(image, 3) + 0, x.repeat_interleave(2, 1) + 0),
    ]


def indexing(x, y, i, image):
    rows, written, sparse, put, masked = i.abs(), x.clone(), x.clone(), x.clone(), x.clone()
    written[1], written[2:, 1:3], sparse[:, ::2], masked[x > 0] = y[0], 5, y[:, :3], 2
    put[:, rows[0].argmax()[None]] = y[:, :1]
    return [
        *(x[i], x[:, i[0]], x[i, i], image[:, :, i[0, :, None], i[1]], image[:, i[0], :, i[1]]),
        *(
            F.embedding(rows, x),
            x.index_select(1, rows[0]),
            x.gather(1, rows[:2]),
            x.unfold(1, 3, 2) + 0,
        ),
        *(x.scatter(1, rows[:, :1], y), x.scatter(0, rows[:1], 9.0), written, sparse, put, masked),
    ]


def reductions(x, y, i, image):
    return [
        *(x.sum(), i.sum(1), x.mean((0, -1), True), x.prod(0), x.amax(1), i.amin(), x.max()),
        *(x.max(1), x.min(0, keepdim=True), x.argmax(), x.argmin(1), x.cumsum(1), i.cumsum(0)),
        *(x.var(), x.std(1, correction=0), torch.var_mean(x, 0), x.logsumexp(1), F.normalize(x)),
        *(x.norm(p, 1) for p in (0, 1, 3, math.inf)),
        *(x.topk(3), x.topk(2, 0, largest=False)),
    ]


def products(x, y, i, image):
    w, line, volume = image[:, :, :3, :3], image[:, :, 0], image.view(1, 2, 4, 9, 10)
    return [
        *(x @ y.t(), x @ y[0], x[0] @ y[0], image @ image.mT, torch.addmm(x, x, y.t() @ y, beta=2)),
        *(F.linear(image[..., :6], x, y[:, 0]).relu(), torch.einsum("ab,cb->ca", x, y) + 0),
        *(F.conv2d(image, w, x[0, :2], 2, 1), F.conv2d(image, w[:, :2], None, 1, "same", 2, 2)),
        *(F.conv1d(line, w[:, :, 0], stride=2), F.conv3d(volume, w.view(1, 2, 4, 3, 3), padding=1)),
        F.conv_transpose2d(image, w.transpose(0, 1), None, 2, 1, 1),
        F.conv_transpose1d(line, w[:, :, 0].transpose(0, 1), None, 3, 1, 2, 2),
    ]


def pools(x, y, i, image):
    return [
        *(F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image[0], 2, ceil_mode=True)),
        *(F.max_pool2d(image, 2, 3, 1, 2, True), F.max_pool1d(image[0], 3), F.avg_pool1d(x, 2)),
        *(
            F.avg_pool2d(image, 3, 2, 1, ceil, pad)
            for ceil in (False, True)
            for pad in (False, True)
        ),
        *(F.avg_pool2d(image, 2, divisor_override=3), F.adaptive_max_pool2d(image, (4, 5))),
        *(F.adaptive_avg_pool2d(image, size) for size in (1, (3, 5), (4, 7))),
        *(F.interpolate(image, (13, 7), mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        F.adaptive_avg_pool2d(image.contiguous(memory_format=torch.channels_last), 1) + 0,
        F.interpolate(image, scale_factor=2, mode="bilinear", align_corners=True),
    ]


def normalizations(x, y, i, image):
    scale, bias = x[:, 0], y[:, 0]
    return [
        F.batch_norm(image, bias, scale.abs(), scale, bias),
        F.batch_norm(image, None, None, training=True),
        *(F.layer_norm(image, (9, 10)), F.layer_norm(x, (6,), x[0], y[0]), F.rms_norm(x, (6,))),
        *(F.group_norm(image, 2, scale, bias), F.instance_norm(image, weight=scale)),
    ]


def attention(x, y, i, image):
    attend, keys = F.scaled_dot_product_attention, image[:, :, :6].flip(0)
    blind = (image[0, 0, :, :6] > 0) & (torch.arange(9) > 0)[:, None]  # its first row sees nothing
    return [
        *(attend(image, keys, keys), attend(image, keys, keys, is_causal=True, scale=0.5)),
        *(attend(image, keys, keys, blind), attend(image[0], keys[0], keys[0, ..., :3], blind)),
        attend(image, keys[:, :2], keys[:, 2:], enable_gqa=True),
    ]


FAMILIES = [arithmetic, activations, logic, movement, indexing, reductions, products, pools]
FAMILIES += [normalizations, attention]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_family_matches_eager(family):
    inputs = torch.randn(4, 6), torch.randn(4, 6), torch.randint(-3, 4, (4, 6))
    inputs += (torch.randn(2, 4, 9, 10),)
    results = compiled(family)(*inputs)
    for index, (actual, expected) in enumerate(zip(results, family(*inputs), strict=True)):
        print("result", index)
        assert_same(actual, expected)


def test_a_number_is_not_rounded_to_float16():
    x = torch.tensor([1e-3, 2e-3], dtype=torch.float16)
    assert_same(compiled(lambda x: x * 1e6)(x), x * 1e6, 0)
