"""Epilogues that dequantize and quantize, in few instructions.

All that lies between the integers and the next rounding, such as scales, a bias, a batch
normalization or a residual sum, becomes one multiply-add for each tensor. A relu or a clamp
becomes part of the saturation. Every rounding stays.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from webnn._types import INTEGERS, Array, value_range
from webnn.compiler.scheduling.epilogue import Epilogue, EpilogueBuilder
from webnn.compiler.scheduling.views import View

QUANTIZE, DEQUANTIZE = "quantize_linear", "dequantize_linear"
"""As instructions, these take a known scale and zero point that are the same throughout."""

_LARGEST_FOLDED_SHIFT = 1024  # steps. Beside it, a float32 still resolves 2**-13 of a step.
_MOST_TERMS = 4  # of a sum. Values that are used twice would otherwise double it again and again.
_ZERO, _ONE = np.zeros(()), np.ones(())


def is_usual_scale(scale: float) -> bool:
    """Whether multiplying by its reciprocal is as good as dividing by it."""
    return 2.0**-60 < scale < 2.0**60


@dataclass(frozen=True)
class _Sum:
    """A constant plus instructions, by position, times constants.

    An instruction that dequantizes stands for its integers less their zero point.
    """

    terms: tuple[tuple[int, Array], ...]
    constant: Array | float = 0

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, factor: Array | float) -> _Sum:
        return _Sum(tuple((p, own * factor) for p, own in self.terms), self.constant * factor)


class _Rewriter:
    """Methods take the position of an old instruction, and give that of a new one."""

    def __init__(self, epilogue: Epilogue) -> None:
        self._old, self._operands = epilogue.instructions, epilogue.operands
        self.builder = EpilogueBuilder(epilogue.output)
        self.copied = functools.cache(self._copied)
        self._sum = functools.cache(self._as_sum)
        self._steps = functools.cache(self._steps_and_ends)

    def _known(self, position: int) -> Array | None:
        """With a size of 1 along the axes where it does not vary."""
        each = self._old[position]
        if each.operator == "literal":
            return np.array(each.options[0], np.float64)
        if each.operator != "load":
            return None
        view = self._operands[each.options[0]]
        if view.storage.size == 0:
            return None
        shape = tuple(1 if stride == 0 else n for n, stride in zip(view.shape, view.strides))
        view = View(shape, view.strides, view.offset, view.storage)
        return view.array().astype(np.float64) if view.is_known else None

    def _number(self, position: int) -> float:
        known = self._known(position)
        assert known is not None
        return float(known.flat[0])

    def _argument(self, numbers: Array | float, data_type: str = "float32") -> int:
        return self.builder.argument(View.constant(np.array(numbers, data_type)))

    def _copied(self, position: int) -> int:
        each, apply = self._old[position], self.builder.apply
        if each.operator == "load":
            return self.builder.argument(self._operands[each.options[0]])
        if each.operator == "look_up":
            table = View.constant(np.frombuffer(each.options[0], np.uint8))
            return self.builder.look_up(self.copied(each.arguments[0]), table)
        if each.operator == DEQUANTIZE:
            scale = self._argument(self._number(each.arguments[1]))
            return apply("mul", "float32", self._centred(position), scale)
        if each.operator == QUANTIZE:
            zero = self._argument(self._number(each.arguments[2]), "int32")
            steps, ends = self._steps(position)
            if ends is not None:
                steps = self._saturated(steps, ends)
            return apply("quantize", each.data_type, steps, zero, options=[each.data_type])
        arguments = map(self.copied, each.arguments)
        return apply(each.operator, each.data_type, *arguments, options=each.options)

    def _is_round_trip(self, position: int) -> bool:
        """Whether it dequantizes what this epilogue has quantized, with the same zero point."""
        x, _, zero = self._old[position].arguments
        source = self._old[x]
        return source.operator == QUANTIZE and (
            self._number(source.arguments[2]) == self._number(zero)
        )

    def _as_float(self, position: int) -> int:
        return self.builder.apply("cast", "float32", position, options=["float32"])

    def _centred(self, position: int) -> int:
        x, _, zero = self._old[position].arguments
        if self._is_round_trip(position):
            steps, ends = self._steps(x)
            steps = self._saturated(steps, self._range(x) if ends is None else ends)
            return self.builder.apply("nearest", "float32", steps)
        shift = self._argument(self._number(zero), "int32")
        return self._as_float(self.builder.apply("sub", "int32", self.copied(x), shift))

    def _as_sum(self, position: int) -> _Sum:
        each, known = self._old[position], self._known(position)
        if known is not None and np.isfinite(known).all():
            return _Sum((), known)
        if each.operator == DEQUANTIZE:
            return _Sum(((position, np.array(self._number(each.arguments[1]))),))
        is_linear = each.operator in ("identity", "add", "sub", "mul", "div", "linear")
        if is_linear and each.data_type == "float32":
            parts = [
                *map(self._sum, each.arguments),
                *(_Sum((), np.array(n)) for n in each.options),
            ]
            if (combined := _combined(each.operator, *parts)) and len(
                combined.terms
            ) <= _MOST_TERMS:
                return combined
        return _Sum(((position, _ONE),))

    def _shifted_integers(self, position: int) -> tuple[int, Array] | None:
        """If the term is some integers less a constant, these two."""
        each = self._old[position]
        if each.operator == "cast":
            each = self._old[each.arguments[0]]
            if (each.operator, each.data_type) != ("sub", "int32"):
                return None
        elif each.operator != DEQUANTIZE or self._is_round_trip(position):
            return None
        shift = self._known(each.arguments[-1])
        return None if shift is None else (each.arguments[0], shift)

    def _multiply_adds(self, total: _Sum) -> int:
        constant, products = total.constant, []
        for position, factor in total.terms:
            x, shift = self._shifted_integers(position) or (None, _ZERO)
            if x is not None and np.all(np.abs(shift * factor) <= _LARGEST_FOLDED_SHIFT):
                term, constant = self._as_float(self.copied(x)), constant - shift * factor
            elif self._old[position].operator == DEQUANTIZE:
                term = self._centred(position)
            else:
                term = self.copied(position)
            products.append((term, self._argument(factor)))
        result = self._argument(constant)
        for term, scale in products:
            result = self.builder.apply("linear", "float32", term, scale, result)
        return result

    def _range(self, position: int) -> Array:
        """Of an instruction that quantizes, less its zero point."""
        each = self._old[position]
        return np.asarray(np.subtract(value_range(each.data_type), self._number(each.arguments[2])))

    def _saturated(self, steps: int, ends: Array) -> int:
        return self.builder.apply("saturate", "float32", steps, *map(self._argument, ends))

    def _may_be_nan(self, position: int) -> bool:
        """False for a sum of integers times constants."""

        def is_integers(each: int) -> bool:
            term = self._old[each]
            is_conversion = term.operator in ("cast", DEQUANTIZE)
            return is_conversion and self._old[term.arguments[0]].data_type in INTEGERS

        return not all(is_integers(term) for term, _ in self._sum(position).terms)

    def _steps_and_ends(self, position: int) -> tuple[int, Array | None]:
        """What an instruction that quantizes has to round, and its limits if a clamp sets any."""
        x, scale, _ = self._old[position].arguments
        step, ends = self._number(scale), self._range(position)
        while (inner := self._old[x]).operator in ("relu", "clamp"):
            limits = np.array(inner.options or (0, math.inf), np.float32) / np.float32(step)
            if np.isnan(limits).any():
                break
            raised = np.clip(limits, *ends)
            if np.rint(raised[0]) > ends[0] and self._may_be_nan(inner.arguments[0]):
                break  # NaN would become that limit, and not the lowest integer
            x, ends = inner.arguments[0], raised
        is_clamped = (np.rint(ends) != self._range(position)).any()
        return self._multiply_adds(self._sum(x) * (1 / step)), ends if is_clamped else None


def _combined(operator: str, *parts: _Sum) -> _Sum | None:
    """The result of an operator, if that is a sum too."""
    match operator, parts:
        case "identity", (x,):
            return x
        case "add", (x, y):
            return x + y
        case "sub", (x, y):
            return x + y * -1
        case "mul", (x, y) if not (x.terms and y.terms):
            return y * x.constant if y.terms else x * y.constant
        case "div", (x, y) if not y.terms and np.all(y.constant):
            return x * (1 / y.constant)
        case "linear", (x, y, z) if product := _combined("mul", x, y):
            return product + z
    return None


def with_cheap_requantizing(epilogue: Epilogue) -> Epilogue:
    """With `QUANTIZE` and `DEQUANTIZE` spelled out, and the bytes of each table as an operand."""
    instructions = epilogue.instructions
    if not any(each.operator in (QUANTIZE, DEQUANTIZE, "look_up") for each in instructions):
        return epilogue
    rewriter = _Rewriter(epilogue)
    if instructions[0].operator == "result":
        rewriter.copied(0)
    with np.errstate(over="ignore"):
        rewriter.copied(len(instructions) - 1)
    return rewriter.builder.epilogue()
