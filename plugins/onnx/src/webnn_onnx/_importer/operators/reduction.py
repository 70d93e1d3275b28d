"""Reductions, running totals and searches along an axis."""

import math

from webnn import NotSupportedError, Operand
from webnn.importing import Term, formulas
from webnn.importing import tensors as t
from webnn_onnx._importer import data_sizes
from webnn_onnx._importer.call import Call, converts

_REDUCTIONS = {
    "ReduceL1": "reduce_l1",
    "ReduceL2": "reduce_l2",
    "ReduceLogSum": "reduce_log_sum",
    "ReduceLogSumExp": "reduce_log_sum_exp",
    "ReduceMax": "reduce_max",
    "ReduceMean": "reduce_mean",
    "ReduceMin": "reduce_min",
    "ReduceProd": "reduce_product",
    "ReduceSum": "reduce_sum",
    "ReduceSumSquare": "reduce_sum_square",
}


@converts(*_REDUCTIONS)
def _(n: Call) -> Term:
    tensor = n.tensor(0)
    axes = t.axes_of(n.numbers(1, "axes"), len(tensor.shape))
    if not axes and not n.get("noop_with_empty_axes"):
        axes = list(range(len(tensor.shape)))
    return formulas.reduce(n.b, _REDUCTIONS[n.op_type], tensor, axes, keep=bool(n["keepdims"]))


@converts("ArgMax", "ArgMin")
def _(n: Call) -> Operand:
    b, x, last = n.b, n.operand(0), n.get("select_last_index")
    axis = t.axis_of(n["axis"], len(x.shape))
    index = (b.arg_max if n.op_type == "ArgMax" else b.arg_min)(
        b.reverse(x, axes=[axis]) if last else x,
        axis,
        keep_dimensions=bool(n["keepdims"]),
        output_data_type="int64",
    )
    return x.shape[axis] - 1 - index if last else index


@converts("TopK")
def _(n: Call) -> tuple[Term, Term]:
    b, x = n.b, n.operand(0)
    axis = t.axis_of(n["axis"], len(x.shape))
    count = n.only(1, data_sizes.extents(n, 1)) if n.has(1) else n["k"]
    return formulas.top_k(b, x, count, axis, largest=bool(n.get("largest", 1)))


@converts("Unique", folds=False)
def _(n: Call) -> tuple[Term, ...]:
    b, x = n.b, n.operand(0)
    if "axis" not in n.attributes:
        x = t.reshape(b, x, [t.size_of(x)])
    axis = t.axis_of(n.get("axis", 0), len(x.shape))
    return tuple(b.unique(x, axis=axis, sorted=bool(n["sorted"])))


@converts("NonMaxSuppression", folds=False)
def _(n: Call) -> Operand:
    b = n.b

    def scalar(index: int) -> Operand | None:
        is_given = n.has(index) and 0 not in n.tensor(index).shape
        return t.reshape(b, n.operand(index), []) if is_given else None

    limit, overlap, least = map(scalar, (2, 3, 4))
    return b.non_max_suppression(
        n.operand(0),
        n.operand(1),
        b.constant(0, "int64") if limit is None else limit,
        b.constant(0, "float32") if overlap is None else overlap,
        least,
        centered=bool(n["center_point_box"]),
    )


@converts("CumSum")
def _(n: Call) -> Operand:
    x = n.operand(0)
    axis = t.axis_of(n.number(1), len(x.shape))
    return n.b.cumulative_sum(x, axis, exclusive=bool(n["exclusive"]), reversed=bool(n["reverse"]))


@converts("CumProd")
def _(n: Call) -> Operand:
    b, x = n.b, n.operand(0)
    axis = t.axis_of(n.number(1), len(x.shape))

    def shifted(y: Operand, distance: int) -> Operand:
        step = -distance if n["reverse"] else distance
        return t.pad_axis(b, y, axis, step, -step, 1)

    if n["exclusive"]:
        x = shifted(x, 1)
    for power in range(int(x.shape[axis] - 1).bit_length()):
        x = x * shifted(x, 1 << power)
    return x


@converts("Det")
def _(n: Call) -> Operand:
    """Gaussian elimination with row pivoting, one column at a time."""
    b, x = n.b, n.operand(0)
    *batch, size, columns = x.shape
    if int(size) != int(columns):
        raise NotSupportedError(f"a {size} by {columns} matrix has no determinant")
    b.budget.require_nodes(20 * size, f"eliminating {size} columns")
    count = math.prod(batch)
    rest = b.reshape(t.as_type(b, x, "float32"), [count, size, size])
    product = b.constant(1.0)
    for width in range(size, 1, -1):
        best = b.arg_max(b.abs(t.narrow(b, rest, 2, 0, 1)), 1, keep_dimensions=True)
        pivot_row = b.gather_elements(rest, t.expand(b, best, [count, 1, width]), axis=1)
        swapped = b.where(
            b.equal(t.positions_along(b, rest, 1), best), t.narrow(b, rest, 1, 0, 1), rest
        )
        below, pivot = t.narrow(b, swapped, 1, 1, width - 1), t.narrow(b, pivot_row, 2, 0, 1)
        product = product * b.where(b.equal(best, 0), pivot, -pivot)
        factors = t.narrow(b, below, 2, 0, 1) / b.where(b.equal(pivot, 0), 1, pivot)
        rest = t.narrow(b, below - factors * pivot_row, 2, 1, width - 1)
    return t.as_type(b, b.reshape(product * rest, batch), x.data_type)
