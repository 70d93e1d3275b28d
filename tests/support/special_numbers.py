"""Sweeps of element-wise operators, for the backends that compute them by formulas of their own."""

import numpy as np
from graphs import model_of, on_reference

# In units of the last place: at most what the web platform tests allow.
BOUNDS = {
    "exp": 4, "log": 4, "erf": 8, "tanh": 8, "sigmoid": 8, "softplus": 18, "elu": 8, "sqrt": 1,
    "floor": 0, "ceil": 0, "round_even": 0,
}  # fmt: skip


def computed(context, function, **inputs):
    model = model_of(function, **inputs)
    return context.compute(context.compile(model), inputs), on_reference(model, inputs)


def assert_accurate_functions(context):
    sizes = np.concatenate([np.logspace(-20, 1.9, 2001), np.arange(0, 20, 0.25), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    names = [*BOUNDS, "gelu"]
    actual, expected = computed(context, lambda b, x: {n: getattr(b, n)(x) for n in names}, x=x)
    for name, bound in BOUNDS.items():
        np.testing.assert_allclose(actual[name], expected[name], bound * 2.0**-23, 0, err_msg=name)
    # Its definition, with 1 + erf in float32, is itself off by |x| / 2**25 in the negative tail.
    np.testing.assert_allclose(actual["gelu"], expected["gelu"], 2e-6, 2.0**-25)


def assert_exact_float16(context):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = np.concatenate([(wide[1:] + wide[:-1]) / 2, wide * 1.0003, [65519.9, 65520]])
    casts = lambda b, x, y: [b.cast(x, "float32"), b.cast(y, "float16")]  # noqa: E731
    actual, expected = computed(context, casts, x=every, y=ties.astype(np.float32))
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array)


def assert_division_never_traps(context):
    for data_type in ("int8", "int32", "int64", "uint64"):
        lowest = np.iinfo(data_type).min
        a, b = np.tile([[7, lowest, lowest, 7], [0, 0, -1, 2]], 9).astype(data_type)
        actual, expected = computed(context, lambda builder, a, b: builder.div(a, b), a=a, b=b)
        np.testing.assert_array_equal(actual["y"][b != 0], expected["y"][b != 0])


CHECKS = [assert_accurate_functions, assert_exact_float16, assert_division_never_traps]
