"""Name what photos show."""

import argparse
import math
import statistics
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np

import webnn
from webnn._cli import model_files, options
from webnn._cli.output import complain, print_json, printable
from webnn._cli.vision import weights
from webnn._cli.vision.networks import NETWORKS, classifier
from webnn._cli.vision.photos import read_photo
from webnn._types import FLOATS, Array
from webnn._types.dim import is_fixed
from webnn.backend import reordered

_LAYOUTS = ("nchw", "nhwc")
_USUAL_IMAGE = (1, 3, 224, 224)


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"expected a number, not {text!r} (list images first)")
    return numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", type=Path, nargs="+", metavar="IMAGE", help="a photo; there may be several")
    add("--model", default="resnet18", help=f"a file, or {', '.join(NETWORKS)} (default: resnet18)")
    add("--weights", type=Path, help="a safetensors file, or a folder of NAME.npy files")
    add("--labels", type=Path, help="a UTF-8 text file with one class name on each line")
    add("--layout", choices=_LAYOUTS, help="default: nchw, or the one that a model's file has")
    add(
        "--channel-order",
        choices=("rgb", "bgr"),
        default="rgb",
        help="the order of the colours that the model expects (default: rgb)",
    )
    for name in ("mean", "std"):
        meaning = f"the {name} of pixels scaled to 0..1: one number, or three in --channel-order"
        add(f"--{name}", type=_numbers, nargs="+", help=f"{meaning} (default: ImageNet's)")
    add("--top", type=options.positive_integer, default=5, help="classes to show (default: 5)")
    add("--iterations", type=options.positive_integer, default=5, help="timed runs (default: 5)")
    options.add_shapes(parser)
    options.add_signature(parser)
    options.add_trust(parser)
    options.add_tensors(parser)
    options.add_context(parser)
    options.add_json(parser)


def _per_channel(flag: str, given: list[list[float]] | None) -> list[float] | None:
    numbers = [number for part in given or () for number in part]
    if given and len(numbers) not in (1, 3):
        raise webnn.ValidationError(f"{flag} has {len(numbers)} numbers; expected one or three")
    if flag == "--std" and 0 in numbers:
        raise webnn.ValidationError("--std holds 0, by which pixels cannot be divided")
    return numbers or None


def _is_one_image(shape: tuple[int, ...], layout: str) -> bool:
    return len(shape) == 4 and reordered(shape, layout, "nc") == (1, 3) and 0 not in shape


def _model_from_file(arguments: argparse.Namespace) -> tuple[webnn.Model, str]:
    if not Path(arguments.model).suffix:
        expected = f"a model's file, or one of {', '.join(NETWORKS)}"
        raise webnn.ValidationError(f"--model is {arguments.model!r}; expected {expected}")
    if arguments.weights:
        raise webnn.ValidationError(f"{arguments.model} has its own weights; leave out --weights")
    model = model_files.load_model(arguments)
    layouts = [arguments.layout] if arguments.layout else _LAYOUTS
    for layout in layouts if len(model.inputs) == 1 else ():
        ((name, image),) = model.inputs.items()
        shape = (1, *image.shape[1:]) if not is_fixed(image.shape[:1]) else image.shape
        if image.data_type in FLOATS and _is_one_image(shape, layout):
            if not is_fixed(shape):
                example = "x".join(map(str, reordered(_USUAL_IMAGE, "nchw", layout)))
                raise webnn.ValidationError(
                    f"{arguments.model} takes images of any size; choose one to which photos are "
                    f"resized, as in --shape {name}={example}"
                )
            return model if model.is_fixed else model.bind({name: shape}), layout
    raise webnn.ValidationError(
        f"{arguments.model} takes {model.inputs}; "
        f"expected one image of floats with three channels, in {' or '.join(layouts)}"
    )


def _named_model(arguments: argparse.Namespace) -> tuple[webnn.Model, str]:
    if arguments.tensor:
        raise webnn.ValidationError(f"--tensor is for a model's file, not for {arguments.model}")
    shapes = options.shapes(arguments)
    layout: Literal["nchw", "nhwc"] = arguments.layout or "nchw"
    given = shapes.pop("image", reordered(_USUAL_IMAGE, "nchw", layout))
    shape = tuple(size if isinstance(size, int) else 0 for size in given)
    if shapes or not _is_one_image(shape, layout):
        raise webnn.ValidationError("--shape takes one image in --layout, as in image=1x3x288x288")
    height, width = reordered(shape, layout, "hw")
    if arguments.weights:
        parameters = weights.read_weights(arguments.weights)
    else:
        parameters = weights.pretrained_weights(arguments.model)
    return classifier(arguments.model, parameters, layout, size=(height, width)), layout


def _labels(path: Path | None, classes: int) -> list[str]:
    if path:
        return weights.read_labels(path, classes)
    if classes == weights.IMAGENET_CLASSES:
        try:
            return weights.imagenet_labels()
        except webnn.Error as error:
            complain(f"classes go by number, since {error}", "warning")
    return [f"class {index}" for index in range(classes)]


def _probabilities(scores: Array) -> Array:
    wide = scores.reshape(-1).astype(np.float64)
    if not np.isfinite(wide).all():
        raise webnn.OperationError("the scores are not finite; check the weights, --mean and --std")
    if wide.min() >= 0 and abs(wide.sum() - 1) < 1e-2:  # the model ends in a softmax of its own
        return wide
    exponentials: Array = np.exp(wide - wide.max())
    return exponentials / float(exponentials.sum())


def _timed(
    context: webnn.Context, graph: webnn.Graph, pixels: Array, iterations: int
) -> tuple[Array, float]:
    inputs = dict.fromkeys(graph.inputs, pixels)
    scores = next(iter(context.compute(graph, inputs).values()))  # it also warms the device up
    seconds = []
    for _ in range(iterations):
        start = time.perf_counter()
        context.compute(graph, inputs)
        seconds.append(time.perf_counter() - start)
    return scores, statistics.median(seconds) * 1000


def _print_result(result: dict[str, Any], graph: webnn.Graph, iterations: int) -> None:
    print(printable(result["image"]))
    for entry in result["classes"]:
        print(f"  {entry['probability']:6.1%}  {printable(entry['label'])}")
    runs = f"median of {iterations} run{'s' * (iterations > 1)}"
    print(f"  {result['median_ms']:.1f} ms on {' and '.join(graph.devices)} ({runs})", flush=True)


def run(arguments: argparse.Namespace) -> int:
    mean, std = _per_channel("--mean", arguments.mean), _per_channel("--std", arguments.std)
    context = webnn.create_context(**options.context_options(arguments))
    model, layout = (_named_model if arguments.model in NETWORKS else _model_from_file)(arguments)
    order = arguments.channel_order
    size = reordered(next(iter(model.inputs.values())).shape, layout, "hw")
    labels = _labels(arguments.labels, next(iter(model.outputs.values())).size)
    graph = context.compile(model)
    results = []
    for path in arguments.images:
        try:
            pixels = read_photo(path, size, layout=layout, channel_order=order, mean=mean, std=std)
        except webnn.ValidationError as error:  # one bad photo does not cost the others
            complain(error)
            continue
        scores, median = _timed(context, graph, pixels, arguments.iterations)
        probabilities = _probabilities(scores)
        classes = [
            {"index": index, "label": labels[index], "probability": float(probabilities[index])}
            for index in np.argsort(-probabilities, kind="stable")[: arguments.top].tolist()
        ]
        results.append({"image": str(path), "classes": classes, "median_ms": median})
        if not arguments.json:
            _print_result(results[-1], graph, arguments.iterations)
    if arguments.json:
        where = {"device": context.device.id, "devices": graph.devices}
        print_json({"model": arguments.model} | where | {"results": results})
    return int(len(results) < len(arguments.images))
