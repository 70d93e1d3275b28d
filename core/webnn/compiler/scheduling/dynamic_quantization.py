"""The steps of `dynamic_quantize`, which has three results."""

from webnn.compiler.scheduling.convolution import Step
from webnn.compiler.scheduling.steps import DynamicQuantization, copy
from webnn.compiler.scheduling.views import View


def _as_run(view: View, order: tuple[int, ...]) -> View | None:
    run = view.permuted(order).reshaped([view.size])
    return run if run and (run.strides == (1,) or run.size == 1) else None


def dynamic_quantization_steps(x: View) -> tuple[list[Step], list[View]]:
    """Also gives the results. The integers lie in the order of the floats."""
    order, steps = x.order, list[Step]()
    if _as_run(x, order) is None:
        dense = View.temporary(x.shape, x.data_type, order)
        steps.append(copy(x, dense))
        x = dense
    integers = View.temporary(x.shape, "uint8", order)
    scalars = View.temporary((), "float32"), View.temporary((), "uint8")
    source, target = _as_run(x, order), _as_run(integers, order)
    assert source and target
    step = DynamicQuantization(source, target, *(each.broadcast([1]) for each in scalars))
    return [*steps, step], [integers, *scalars]
