"""Write operators.md, support.md and the API reference from the code: `python docs/generate.py`.

Support comes from each backend's rules. No device is opened, so every machine writes the same text.
"""

import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

from api_reference import reference_pages, table

from webnn import Device, GraphBuilder, ops
from webnn._builder.samples import data_operand, sample_model, type_choices, usual_rank
from webnn._devices.support import _accepted
from webnn._placement import Target
from webnn._placement.narrowing import with_narrow_integers
from webnn._types import ALL_TYPES, DATA_TYPES, MAX_RANK
from webnn.testing import free_dimension_cases

DOCS = Path(__file__).resolve().parent
NOTICE = "<!-- Written by `python docs/generate.py`. Change the code, not this page. -->"

OPERATORS_TEXT = f"""Each operator is a method of `GraphBuilder`, and also takes `label`. An
operand has any rank up to {MAX_RANK} unless one is given. "Any type" leaves out int4 and uint4. A
backend that implements the primitives gets the other operators from them. See also
[what each backend supports](support.md) and [the numerics](graphs.md#numerics)."""

SUPPORT_TEXT = """What each backend runs without a fallback, from its own rules, on a plain call of
each operator. `reference` runs everything. For the device at hand, ask
`context.op_support_limits()`, and for a model, `webnn inspect`: an option, a size, or a device
without float32 or 64-bit integers can rule out more. The table says what a backend accepts, and its
own page says on which hardware that was tested. `openvino` is its CPU device.

**native**: the backend has the operator. **pieces**: it runs a decomposition. **mixed**: it
varies by data type. The types are those of the operator's data, not of its indices or condition."""

ONE_COMPILE = "one compile"
FREE_TEXT = """A model with [free dimensions](shapes.md) runs on every backend. {once} compile it
once for all sizes. {each} take fixed shapes only, as do NPUs and ONNX Runtime's providers other
than the CPU, so the core compiles the model for each new set of sizes there.

The first group takes every operator and extension operator with free batch, spatial and sequence
axes, except in the forms below. One such node makes the core compile the whole model for each new
set of sizes. On any backend, a size that decides a rank, such as the last axis of the indices of
`gather_nd` and `scatter_nd`, must be a number, and so must the number of parts of a `split`."""


def target(check, missing_integers=frozenset(), *, free_dimensions=False, extensions=frozenset()):
    rules = SimpleNamespace(
        repacks_weights=False,
        check=check,
        missing_integers=missing_integers,
        free_dimensions=free_dimensions,
        extensions=extensions,
    )
    return Target(Device("", "", "cpu", ""), rules)


def targets():
    sys.path.append(str(DOCS.parent / "plugins/coreml/src"))  # its rules need no coremltools
    from webnn.compiler import EXTENSIONS, objection
    from webnn_coreml import _lowering as coreml
    from webnn_dml._device import DmlDevice
    from webnn_onnx import _faults as onnxruntime
    from webnn_openvino import _device as openvino

    def on_onnxruntime(node):
        return onnxruntime.objection(node, onnxruntime._INEXACT)

    own = target(objection, free_dimensions=True, extensions=EXTENSIONS)
    return {
        "cpu": own,
        "opencl": own,
        "openvino": target(
            openvino.rules_for("cpu").check, openvino._RUN_AS_INT32, free_dimensions=True
        ),
        "onnxruntime": target(on_onnxruntime, free_dimensions=True),
        "dml": target(DmlDevice(0, "default").check, DmlDevice.missing_integers),
        "coreml": target(coreml.check, coreml.MISSING_INTEGERS),
    }


def support(target, operator):
    """Whether each data type that runs is native, and the highest rank."""
    nodes, native = _accepted(target, operator), {}
    for node in nodes:
        data_type = data_operand(node).data_type
        native[data_type] = native.get(data_type) or target.opened.check(node) is None
    return native, max((data_operand(node).rank for node in nodes), default=0)


def cell(found, everything):
    (native, rank), (possible, highest) = found, everything
    if not native:
        return "none"
    words = ["native" if all(native.values()) else "mixed" if any(native.values()) else "pieces"]
    present = [each for each in DATA_TYPES if each in native]
    if absent := [each for each in DATA_TYPES if each in possible and each not in native]:
        word, types = ("only", present) if len(present) < len(absent) else ("no", absent)
        words.append(f"{word} {', '.join(types)}")
    return "; ".join(words + [f"rank ≤ {rank}"] * (rank < highest))


def free_forms():
    """The model of each of the kit's cases, and of some forms that go beyond them."""
    for case in free_dimension_cases():
        yield case.name.replace(": free dimensions,", ","), case.make()[0]
    b = GraphBuilder()
    image, taps = b.input("image", [1, 2, "height", "width"]), ["rows", "columns"]
    fixed, free = b.input("fixed", [2, 2, 3, 3]), b.input("free", [2, 2, *taps])
    window = {"window_dimensions": free.shape[2:]}
    beyond = {
        "conv2d, filter of free sizes": b.conv2d(image, free),
        "conv2d, free padding": b.conv2d(image, fixed, padding=free.shape[2:] * 2),
        "conv_transpose2d, filter of free sizes": b.conv_transpose2d(image, free),
        "conv_transpose2d, free padding": b.conv_transpose2d(
            image, fixed, padding=free.shape[2:] * 2
        ),
        "average_pool2d, window of free sizes": b.average_pool2d(image, **window),
        "max_pool2d, window of free sizes": b.max_pool2d(image, **window),
    }
    yield from ((name, b.model({"y": y})) for name, y in beyond.items())


def free_cell(target, model):
    narrowing = with_narrow_integers(model, target.opened.missing_integers)
    if all(target.offer(n)[0] for n in narrowing.model.nodes if n not in narrowing.edges):
        return ONE_COMPILE
    return target._check(model.nodes[0])


def listed(names):
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}"


def free_section(backends):
    once = {name: each for name, each in backends.items() if each.opened.free_dimensions}
    rows = []
    for name, model in free_forms():
        cells = [free_cell(each, model) for each in once.values()]
        if set(cells) != {ONE_COMPILE}:
            operator, _, form = name.partition(",")
            rows.append([f"`{operator}`,{form}", *cells])
    text = FREE_TEXT.format(once=listed(once), each=listed(n for n in backends if n not in once))
    return ["## Free dimensions", text, table(["Form", *once], sorted(rows))]


def support_page():
    backends, rows = targets(), []
    for name, operator in ops.OPERATORS.items():
        everything = support(target(lambda node: None), operator)
        cells = (cell(support(each, operator), everything) for each in backends.values())
        rows.append([f"[`{name}`](operators.md#{name})", *cells])
    fixed = table(["Operator", *backends], rows)
    return ["# Support by backend", SUPPORT_TEXT, fixed, *free_section(backends)]


def signature(name):
    whole = inspect.signature(getattr(GraphBuilder, name))
    kept = [p for p in whole.parameters.values() if p.name not in ("self", "label")]
    return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in kept]))


def operand(name, rule):
    if rule.same_type_as:
        words = [f"the type of `{rule.same_type_as}`"]
    else:
        others = [each for each in rule.data_types if each not in ALL_TYPES]
        words = ["any type", *others] if set(ALL_TYPES) <= set(rule.data_types) else rule.data_types
    text = ", ".join(words)
    if rule.min_rank == rule.max_rank:
        text += f"; rank {rule.min_rank}"
    elif rule.min_rank:
        text += f"; rank {rule.min_rank} or more"
    return f"- `{name}`: {text}{'; optional' * rule.optional}"


def kind(operator):
    if operator in ops.PRIMITIVES:
        return "- A primitive."
    (node,) = sample_model(operator, next(type_choices(operator)), usual_rank(operator)).nodes
    pieces, _ = target(lambda n: None if n.operator in ops.PRIMITIVES else "no").offer(node)
    return f"- A plain call decomposes into {', '.join(sorted({str(n.operator) for n in pieces}))}."


def operators_page():
    primitives = [f"[`{n}`](#{n})" for n, each in ops.OPERATORS.items() if each in ops.PRIMITIVES]
    parts = ["# Operators", OPERATORS_TEXT, f"The primitives are {', '.join(primitives)}."]
    for name, operator in ops.OPERATORS.items():
        facts = [*map(operand, operator.operands, operator.operands.values()), kind(operator)]
        meaning = inspect.getdoc(getattr(GraphBuilder, name))
        parts += [f"## {name}", f"`{signature(name)}`", meaning, "\n".join(facts)]
    return parts


def pages():
    made = {"operators.md": operators_page(), "support.md": support_page()}
    made |= {f"reference/{name}": parts for name, parts in reference_pages().items()}
    return {DOCS / name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
