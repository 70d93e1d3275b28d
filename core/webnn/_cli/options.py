"""Flags that several commands share."""

import argparse
import re
from typing import Any

from webnn._devices.plugins import DEVICE_TYPES
from webnn._devices.selection import PREFERENCES


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return number


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")


def _binding(text: str) -> tuple[str, tuple[int | str, ...]]:
    """Commas may stand between the sizes, and must where a name has an x in it."""
    name, _, shape = text.rpartition("=")
    sizes = shape.removesuffix(",").split(",") if "," in shape else re.split("[xX]", shape)
    if not name or not all(size.isdecimal() or size.isidentifier() for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected NAME=1x128, with a whole number or a name for each size, not {text!r}"
        )
    return name, tuple(int(size) if size.isdecimal() else size for size in sizes)


def add_shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_binding,
        action="append",
        default=[],
        metavar="NAME=1x128",
        help="the size of a free dimension, or the shape of an input, in which a name keeps an "
        "axis free, as in ids=1,tokens; may be repeated",
    )


def add_signature(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--signature", metavar="NAME", help="the TFLite signature to load")


def add_tensors(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tensor",
        action="append",
        metavar="NAME",
        help="a tensor to give in place of the model's outputs; may be repeated",
    )


def shapes(arguments: argparse.Namespace) -> dict[str, tuple[int | str, ...]]:
    return dict(arguments.shape)


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code", action="store_true", help="run the machine code in a .wnnc file"
    )
    parser.add_argument(
        "--no-compiling",
        dest="allow_compiling",
        action="store_false",
        help="fail where that file has no code that fits",
    )


def add_precision(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--precision",
        choices=("default", "exact", "fast"),
        default="default",
        help="fast allows 16-bit arithmetic for float32, and exact forbids it even on an NPU",
    )


def add_context(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("choosing a device")
    group.add_argument(
        "--device-type",
        choices=("default", *DEVICE_TYPES),
        default="default",
        help="the kind of device; without one, the next best is used, with a warning",
    )
    group.add_argument(
        "--power-preference",
        choices=list(PREFERENCES),
        default="default",
        help="low-power tries an NPU first, and the others a discrete GPU",
    )
    group.add_argument("--backend", help="a backend's name, as in `webnn devices`")
    group.add_argument("--device", help="a device's id, as in `webnn devices`")
    group.add_argument(
        "--no-fallback",
        dest="fallback",
        action="store_false",
        help="fail where the device is missing or declines an operation",
    )
    add_precision(group)
    group.add_argument("--threads", type=positive_integer, help="CPU threads (default: all cores)")


def context_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `create_context`."""
    names = "device_type power_preference backend device fallback precision threads"
    return {name: getattr(arguments, name) for name in names.split()}
