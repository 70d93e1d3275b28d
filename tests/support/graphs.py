"""Building, running and checking small models."""

import functools

import numpy as np

import webnn
from webnn._passes.rewriter import make_node
from webnn.testing import Tolerance, generated_cases


def model_of(function, **arrays):
    """The model of `function(builder, *inputs)`, with an input like each array."""
    b = webnn.GraphBuilder()
    outputs = function(b, *(b.input(name, x.shape, x.dtype) for name, x in arrays.items()))
    if not isinstance(outputs, dict):
        outputs = dict(zip("yzw", outputs if isinstance(outputs, list) else [outputs]))
    return b.model(outputs, keep_inputs=True)


def on_reference(model, inputs):
    context = webnn.create_context(backend="reference", threads=1, cache=False)
    return context.compute(context.compile(model, simplify=False), inputs)


def evaluated(function, **arrays):
    """The reference's result, or its list of results."""
    results = list(on_reference(model_of(function, **arrays), arrays).values())
    return results[0] if len(results) == 1 else results


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def operators(model):
    return [node.operator.name for node in model.nodes]


def assert_close(actual, expected):
    """Within the bound for each output's data type, which for integers is zero."""
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert Tolerance().violation(actual[name], array) is None, name


def assert_identical(actual, expected):
    def exact(arrays):
        return [(name, x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()]

    assert exact(actual) == exact(expected)


def assert_valid(model):
    """Each node passes validation afresh, and each value is written once before it is read."""
    written = set()
    for node in model.nodes:
        for x in node.inputs:
            if x.constant is None:
                assert x in written or x in model.input_values.values(), node
            else:
                assert (x.constant.shape, x.constant.dtype) == (x.shape, x.dtype), node
                assert x.constant.flags.c_contiguous and not x.constant.flags.writeable, node
        fresh = make_node(node.operator, node.operands, node.label, **node.options)
        assert repr((fresh.outputs, fresh.options)) == repr((node.outputs, node.options))
        assert written.isdisjoint(node.outputs)
        written.update(node.outputs)
    assert written.issuperset(model.output_values.values())


@functools.cache
def cases_by_operator():
    """The generated cases, each made at most once."""
    groups = {}
    for case in generated_cases():
        cached = type(case)(case.name, functools.cache(case.make), case.tolerance)
        groups.setdefault(case.name.partition(":")[0], []).append(cached)
    return groups
