"""Reductions and normalizations."""

import math

import numpy as np

from webnn import ops
from webnn.backend import Node
from webnn_coreml._lowering.net import Net, Tensor, constant, lower, scalar

_REDUCTIONS = {
    ops.reduce_l1: "reduce_l1_norm",
    ops.reduce_l2: "reduce_l2_norm",
    ops.reduce_max: "reduce_max",
    ops.reduce_mean: "reduce_mean",
    ops.reduce_min: "reduce_min",
    ops.reduce_product: "reduce_prod",
    ops.reduce_sum: "reduce_sum",
    ops.reduce_sum_square: "reduce_sum_square",
}


def _may_overflow(node: Node) -> str | None:
    if node.operator is ops.reduce_l2 and node.output.data_type == "float16":
        return "no reduce_l2 whose squares are wider than float16"
    return None


@lower(*_REDUCTIONS, unless=_may_overflow)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    axes = node.options.axes
    if not axes:  # which Core ML takes for all of them
        x, axes = net.reshape(x, [math.prod(x.shape), 1]), [1]
    (x,), order = net.untransposed([x])
    axes = sorted(order[axis] for axis in axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    y = net.apply(_REDUCTIONS[node.operator], x, shape, axes=axes, keep_dims=True)
    return net.transpose(y, order)


@lower(ops.cumulative_sum)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    options = node.options
    return net.apply(
        "cumsum", x, axis=options.axis, exclusive=options.exclusive, reverse=options.reversed
    )


@lower(ops.softmax)
def _(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.apply("softmax", x, axis=node.options.axis)


def _irregular(node: Node) -> str | None:
    x, *parameters = node.inputs
    if any(each.constant is None for each in parameters):
        return f"no {node.operator} with computed parameters"
    if node.operator is ops.batch_normalization and x.rank not in (3, 4):
        return f"no batch_normalization for rank {x.rank}"
    axes = node.options.get("axes", [0])
    if not axes or list(axes) != sorted(axes):
        return "no layer_normalization without ascending axes"
    return None


def _parameters(
    node: Node, x: Tensor, scale: Tensor | None, bias: Tensor | None
) -> dict[str, object]:
    if bias and not scale:  # coremltools cannot check a bias that comes alone
        scale = constant(np.ones(bias.shape), bias.data_type)
    return {"gamma": scale, "beta": bias, "epsilon": scalar(node.options.epsilon, x)}


@lower(ops.batch_normalization, unless=_irregular)
def _(
    net: Net, node: Node, x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor | None
) -> Tensor:
    order = [axis for axis in range(len(x.shape)) if axis != node.options.axis]
    order.insert(1, node.options.axis)
    parameters = _parameters(node, x, *affine)
    y = net.apply("batch_norm", net.transpose(x, order), mean=mean, variance=variance, **parameters)
    return net.transpose(y, np.argsort(order).tolist())


@lower(ops.instance_normalization, unless=_irregular)
def _(net: Net, node: Node, x: Tensor, *affine: Tensor | None) -> Tensor:
    layout = node.options.layout
    y = net.apply("instance_norm", net.relaid(x, layout, "nchw"), **_parameters(node, x, *affine))
    return net.relaid(y, "nchw", layout)


@lower(ops.layer_normalization, unless=_irregular)
def _(net: Net, node: Node, x: Tensor, *affine: Tensor | None) -> Tensor:
    return net.apply("layer_norm", x, axes=list(node.options.axes), **_parameters(node, x, *affine))
