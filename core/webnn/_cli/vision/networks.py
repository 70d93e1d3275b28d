"""Four image classifiers, written with the public builder on torchvision's parameter names.

Depths, widths and the number of classes are read from the weights.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count, takewhile
from typing import Any, Literal

from webnn import GraphBuilder, Model, Operand, ValidationError

Layout = Literal["nchw", "nhwc"]


class Layers:
    """PyTorch's layers as builder calls, in either layout."""

    def __init__(self, weights: Mapping[str, Any], layout: Layout) -> None:
        self.b = GraphBuilder()
        self.weights = weights
        self.layout: Layout = layout
        self.channel_axis = layout.index("c")

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.weights

    def numbered(self, pattern: str) -> Iterator[int]:
        """The numbers for which the layer `pattern.format(number)` exists."""
        return takewhile(lambda number: self.has(pattern.format(number)), count())

    def array(self, name: str, rank: int) -> Any:
        if name not in self.weights:
            some = ", ".join(sorted(self.weights)[:3]) or "nothing"
            raise ValidationError(
                f"the weights lack {name!r}; expected torchvision's names for this network, "
                f"and found {some}, ..."
            )
        array = self.weights[name]
        if array.ndim != rank:
            raise ValidationError(f"{name!r} has shape {list(array.shape)}; expected rank {rank}")
        return array

    def parameter(self, name: str, rank: int = 1) -> Operand:
        return self.b.constant(self.array(name, rank), "float32")

    def conv(self, x: Operand, name: str, stride: int = 1, *, padded: bool = True) -> Operand:
        filter = self.parameter(f"{name}.weight", 4)
        depthwise = filter.shape[1] == 1
        return self.b.conv2d(
            x,
            filter,
            bias=self.parameter(f"{name}.bias") if f"{name}.bias" in self.weights else None,
            padding=[filter.shape[2] // 2 if padded else 0] * 4,
            strides=[stride, stride],
            groups=x.shape[self.channel_axis] if depthwise else 1,
            input_layout=self.layout,
            label=name,
        )

    def norm(self, x: Operand, name: str) -> Operand:
        return self.b.batch_normalization(
            x,
            self.parameter(f"{name}.running_mean"),
            self.parameter(f"{name}.running_var"),
            scale=self.parameter(f"{name}.weight"),
            bias=self.parameter(f"{name}.bias"),
            axis=self.channel_axis,
            label=name,
        )

    def max_pool(self, x: Operand, **options: Any) -> Operand:
        return self.b.max_pool2d(
            x, window_dimensions=[3, 3], strides=[2, 2], layout=self.layout, **options
        )

    def global_average(self, x: Operand) -> Operand:
        pooled = self.b.average_pool2d(x, layout=self.layout, label="avgpool")
        return self.b.reshape(pooled, [x.shape[0], x.shape[self.channel_axis]])

    def linear(self, x: Operand, name: str) -> Operand:
        weight, bias = self.parameter(f"{name}.weight", 2), self.parameter(f"{name}.bias")
        return self.b.gemm(x, weight, c=bias, b_transpose=True, label=name)


def _residual_block(n: Layers, x: Operand, name: str, stride: int) -> Operand:
    last = 3 if n.has(f"{name}.conv3") else 2
    y = x
    for i in range(1, last + 1):
        y = n.conv(y, f"{name}.conv{i}", stride if i == last - 1 else 1)
        y = n.norm(y, f"{name}.bn{i}")
        if i < last:
            y = n.b.relu(y)
    if n.has(f"{name}.downsample.0"):
        x = n.norm(n.conv(x, f"{name}.downsample.0", stride), f"{name}.downsample.1")
    return n.b.relu(y + x)


def _resnet(*depths: int) -> Callable[[Layers, Operand], Operand]:
    def network(n: Layers, x: Operand) -> Operand:
        x = n.max_pool(n.b.relu(n.norm(n.conv(x, "conv1", 2), "bn1")), padding=[1, 1, 1, 1])
        for stage, least in enumerate(depths, 1):
            depth = max(least, len(list(n.numbered(f"layer{stage}.{{}}.conv1"))))
            for block in range(depth):
                stride = 2 if stage > 1 and block == 0 else 1
                x = _residual_block(n, x, f"layer{stage}.{block}", stride)
        return n.linear(n.global_average(x), "fc")

    return network


def mobilenet_v2(n: Layers, x: Operand) -> Operand:
    def conv_norm_relu6(x: Operand, name: str, stride: int = 1) -> Operand:
        y = n.norm(n.conv(x, f"{name}.0", stride), f"{name}.1")
        return n.b.clamp(y, min_value=0, max_value=6)

    x = conv_norm_relu6(x, "features.0", 2)
    for block in range(1, 18):
        name, expands = f"features.{block}.conv", int(block > 1)
        y = conv_norm_relu6(x, f"{name}.0") if expands else x
        y = conv_norm_relu6(y, f"{name}.{expands}", 2 if block in (2, 4, 7, 14) else 1)
        y = n.norm(n.conv(y, f"{name}.{expands + 1}"), f"{name}.{expands + 2}")
        x = x + y if x.shape == y.shape else y
    return n.linear(n.global_average(conv_norm_relu6(x, "features.18")), "classifier.1")


def squeezenet(n: Layers, x: Operand) -> Operand:
    """Version 1.0 or 1.1, which differ in their first filter and in where they pool."""
    pools = (2, 6, 11) if n.array("features.0.weight", 4).shape[-1] == 7 else (2, 5, 8)
    x = n.b.relu(n.conv(x, "features.0", 2, padded=False))
    for index in range(2, 13):
        if index in pools:
            x = n.max_pool(x, output_shape_rounding="ceil")
        else:
            x = n.b.relu(n.conv(x, f"features.{index}.squeeze"))
            halves = [n.b.relu(n.conv(x, f"features.{index}.expand{k}x{k}")) for k in (1, 3)]
            x = n.b.concat(halves, n.channel_axis)
    return n.global_average(n.b.relu(n.conv(x, "classifier.1")))


NETWORKS = {
    "resnet18": _resnet(2, 2, 2, 2),
    "resnet50": _resnet(3, 4, 6, 3),
    "mobilenet_v2": mobilenet_v2,
    "squeezenet": squeezenet,
}


def classifier(
    network: str,
    weights: Mapping[str, Any],
    layout: Layout = "nchw",
    *,
    batch: int = 1,
    size: tuple[int, int] = (224, 224),
) -> Model:
    """A model from "image", a batch of normalised photos, to "logits"."""
    n = Layers(weights, layout)
    image = n.b.input("image", [batch, 3, *size] if layout == "nchw" else [batch, *size, 3])
    return n.b.model({"logits": NETWORKS[network](n, image)})
