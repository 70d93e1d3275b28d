"""Each element against eager mode, where a bound on the whole tensor would hide it."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch_checks import compiled


def assert_elements(actual, expected, rtol=0.0, atol=0.0):
    for index, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        print("result", index)
        torch.testing.assert_close(mine, theirs, rtol=rtol, atol=atol, equal_nan=True)


def test_a_masked_mean_of_more_pixels_than_float16_counts():
    image, mask = torch.full((300, 300), 0.25).half(), torch.ones(300, 300, dtype=torch.bool)
    mean = compiled(lambda x, m: (x * m).sum() / m.sum(), backend="cpu")(image, mask)
    assert mean.dtype == torch.float16 and mean.item() == pytest.approx(0.25, rel=1e-3)


@pytest.mark.parametrize(
    "scalar", [torch.tensor(1e-8), torch.tensor(90000), torch.tensor(0.1003), 0.1003], ids=str
)
def test_float16_meets_a_wider_scalar(scalar):
    def mixed(x, s):
        return [
            *(x * s, x / s, s * x, s / x, x + s, s - x, x % s, x // s, x < s, x.abs() ** s),
            *(torch.div(x, s, rounding_mode="trunc"), x.clone().div_(s), torch.where(x > 1, x, s)),
        ]

    x = torch.tensor([1e-3, 0.1003, 3, 100, -60000]).half()
    assert_elements(compiled(mixed, backend="cpu")(x, scalar), mixed(x, scalar), rtol=1e-3)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_remainders_are_exact(backend):
    def remainders(x, y):
        return [x % y, x.fmod(y), x % 360, x % (2 * math.pi), x.fmod(-0.1), x // 0.1]

    x = torch.tensor([1.7e9, -725.0, 3e7, -1e30, 1.0, -720.0, 7.0])
    y = torch.tensor([360.0, 0.1, -6.283, 3e-5, 0.1, 360.0, -math.inf])
    results, expected = compiled(remainders, backend=backend)(x, y), remainders(x, y)
    assert_elements(results, expected)
    assert torch.equal(torch.stack(results).signbit(), torch.stack(expected).signbit())


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_tails_of_activations(backend):
    def tails(x):
        return [
            *(F.silu(x), F.mish(x), F.softplus(x, 3), F.logsigmoid(x), F.elu(x), F.celu(x, 2)),
            *(x.cosh(), x.sinh(), x.expm1(), x.log1p(), x.sign()),
            torch.stack([x, torch.full_like(x, 200)]).log_softmax(0)[0],
        ]

    sizes = torch.tensor([0, 1e-20, 1e-4, 0.029, 0.031, 0.5, 5, 17, 25, 80, 89.2, 1e4, math.inf])
    x = torch.cat([sizes, -sizes, torch.tensor([math.nan])])
    expected = [each.float() for each in tails(x.double())]
    assert_elements(compiled(tails, backend=backend)(x), expected, rtol=1e-5, atol=1e-36)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_nan_wins_every_comparison(backend):
    def extremes(x):
        return [
            *(*x.max(1), *x.min(0), x.argmax(), x.argmin(1), x.amax(1), x.relu(), x.clamp(0, 1)),
            *(*x.topk(2), *x[1].topk(4, largest=False), x.clamp(math.nan), F.max_pool1d(x, 2)),
        ]

    x = torch.tensor([[1, 4, 3, 2], [math.inf, 0, math.nan, -1], [5, math.nan, -math.inf, 6]])
    assert_elements(compiled(extremes, backend=backend)(x), extremes(x))


def test_float16_is_normalized_by_a_float32_variance_beyond_its_range():
    arguments = torch.tensor([[-450.0, 600]]).half(), torch.zeros(2), torch.tensor([1e5, 9e4])
    normalized = compiled(lambda *given: F.batch_norm(*given))(*arguments)
    assert_elements([normalized], [F.batch_norm(*arguments)], rtol=1e-3)
