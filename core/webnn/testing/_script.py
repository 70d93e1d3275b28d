"""A failing case as a program that stands alone: builder calls, with the data written out."""

from collections.abc import Iterator, Mapping

import numpy as np

from webnn._model import Model, Value
from webnn._runtime.context import Context
from webnn._types import FOUR_BIT, Array
from webnn._types.dim import Dim, interpret, is_fixed
from webnn.ops import Extension
from webnn.testing._case import Case


def context_arguments(context: Context) -> str:
    options = context._options
    return (
        f"device={context.device.id!a}, precision={options.precision!a}, "
        f"threads={options.threads}, fallback={context._fallback}, cache=False"
    )


def _literal(array: Array) -> str:
    name, flat = array.dtype.name, np.ravel(array)
    if flat.size and (flat == flat[0]).all():
        return f"np.full({array.shape}, {flat[0]!s}, {name!a})"
    return f"np.array([{', '.join(map(str, flat))}], {name!a}).reshape({array.shape})"


_FORMS = {
    "number": "{}",
    "name": "webnn.Dim({!a})",
    "min": "webnn.Dim.min({}, {})",
    "max": "webnn.Dim.max({}, {})",
    "broadcast": "(webnn.Dim.max({0}, {1}) * webnn.Dim.min({0}, {1}, 1))",
}


def _formula(kind: str, *operands: object) -> str:
    return _FORMS.get(kind, f"({{}} {kind} {{}})").format(*operands)


def _option(value: object) -> str:
    if isinstance(value, tuple | list) and not is_fixed(value):
        return f"[{', '.join(map(_option, value))}]"
    return interpret(value, _formula, {}) if isinstance(value, Dim) else ascii(value)


def _arrays(variable: str, arrays: Mapping[str, Array]) -> Iterator[str]:
    yield f"{variable} = {{"
    yield from (f"    {name!a}: {_literal(np.asarray(x))}," for name, x in arrays.items())
    yield "}"


def _builder_calls(model: Model) -> Iterator[str]:
    names: dict[Value, str] = {}

    def named(value: Value) -> str:
        return names.setdefault(value, f"v{len(names)}")

    yield "b = webnn.GraphBuilder()"
    for name, value in model.input_values.items():
        shape = _option(list(value.shape))
        yield f"{named(value)} = b.input({name!a}, {shape}, {value.data_type!a})"
    for node in model.nodes:
        for value in node.inputs:
            if value.constant is not None and value not in names:
                yield f"{named(value)} = b.constant({_literal(value.constant)})"
        if node.operator.variadic:
            arguments = [f"[{', '.join(map(named, node.inputs))}]"]
        else:
            roles = zip(node.operator.operands, node.operands)
            arguments = [f"{role}={named(value)}" for role, value in roles if value]
        arguments += (f"{key}={_option(option)}" for key, option in node.options.items())
        results = ", ".join(map(named, node.outputs))
        if node.operator.name in ("split", "gru", "lstm", "lstm_cell"):  # these give lists
            results = f"[{results}]"
        if isinstance(node.operator, Extension):
            yield f"{results} = webnn.ops.{node.operator}(b, {', '.join(arguments)})"
        else:
            yield f"{results} = b.{node.operator}({', '.join(arguments)})"
    outputs = ", ".join(f"{name!a}: {named(value)}" for name, value in model.output_values.items())
    yield f"model = b.model({{{outputs}}}, keep_inputs=True)"


def script(
    context: Context,
    case: Case,
    model: Model,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
) -> str:
    values = (value for node in model.nodes for value in (*node.inputs, *node.outputs))
    lines = [
        *["import ml_dtypes"] * any(value.data_type in FOUR_BIT for value in values),
        "import numpy as np",
        "from numpy import inf, nan",
        "",
        "import webnn",
        "from webnn.testing import Case, Tolerance, run_case",
        "",
        *_builder_calls(model),
        *_arrays("inputs", inputs),
        *_arrays("expected", expected),
        f"case = Case({case.name!a}, lambda: (model, inputs, expected), {case.tolerance!a})",
        "",
        f"context = webnn.create_context({context_arguments(context)})",
        "result = run_case(context, case)",
        "assert result.outcome != 'failed', result.detail",
    ]
    return "\n".join(lines) + "\n"
