"""Builder methods that work element by element."""

from __future__ import annotations

from webnn import ops
from webnn._builder.operand import Operand
from webnn._builder.recorder import Recorder
from webnn._types import DataTypeLike


class ElementwiseMethods(Recorder):
    def add(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """`a + b`, broadcast. Integers wrap."""
        return self._record(ops.add, label, a, b)

    def sub(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """`a - b`, broadcast. Integers wrap."""
        return self._record(ops.sub, label, a, b)

    def mul(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """`a * b`, broadcast. Integers wrap."""
        return self._record(ops.mul, label, a, b)

    def div(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """`a / b`, broadcast. Integer division truncates toward zero."""
        return self._record(ops.div, label, a, b)

    def max(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """The larger of `a` and `b`, broadcast."""
        return self._record(ops.max, label, a, b)

    def min(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """The smaller of `a` and `b`, broadcast."""
        return self._record(ops.min, label, a, b)

    def pow(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """`a` to the power `b`, broadcast."""
        return self._record(ops.pow, label, a, b)

    def equal(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where `a == b`, else 0, as uint8."""
        return self._record(ops.equal, label, a, b)

    def not_equal(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where `a != b`, else 0, as uint8."""
        return self._record(ops.not_equal, label, a, b)

    def greater(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where `a > b`, else 0, as uint8."""
        return self._record(ops.greater, label, a, b)

    def greater_or_equal(
        self, a: Operand | float, b: Operand | float, *, label: str = ""
    ) -> Operand:
        """1 where `a >= b`, else 0, as uint8."""
        return self._record(ops.greater_or_equal, label, a, b)

    def lesser(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where `a < b`, else 0, as uint8."""
        return self._record(ops.lesser, label, a, b)

    def lesser_or_equal(
        self, a: Operand | float, b: Operand | float, *, label: str = ""
    ) -> Operand:
        """1 where `a <= b`, else 0, as uint8."""
        return self._record(ops.lesser_or_equal, label, a, b)

    def logical_and(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where both uint8 operands are not 0, else 0."""
        return self._record(ops.logical_and, label, a, b)

    def logical_or(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where either uint8 operand is not 0, else 0."""
        return self._record(ops.logical_or, label, a, b)

    def logical_xor(self, a: Operand | float, b: Operand | float, *, label: str = "") -> Operand:
        """1 where exactly one uint8 operand is not 0, else 0."""
        return self._record(ops.logical_xor, label, a, b)

    def logical_not(self, a: Operand, *, label: str = "") -> Operand:
        """1 where the uint8 operand is 0, else 0."""
        return self._record(ops.logical_not, label, a)

    def is_nan(self, a: Operand, *, label: str = "") -> Operand:
        """1 where `a` is NaN, else 0, as uint8."""
        return self._record(ops.is_nan, label, a)

    def is_infinite(self, a: Operand, *, label: str = "") -> Operand:
        """1 where `a` is an infinity of either sign, else 0, as uint8."""
        return self._record(ops.is_infinite, label, a)

    def where(
        self,
        condition: Operand,
        true_value: Operand | float,
        false_value: Operand | float,
        *,
        label: str = "",
    ) -> Operand:
        """`true_value` where the uint8 `condition` is not 0, else `false_value`, broadcast."""
        return self._record(ops.where, label, condition, true_value, false_value)

    def cast(self, input: Operand, data_type: DataTypeLike, *, label: str = "") -> Operand:
        """Convert to `data_type`. Floats truncate toward zero; narrowed integers wrap."""
        return self._record(ops.cast, label, input, data_type=data_type)

    def abs(self, input: Operand, *, label: str = "") -> Operand:
        """The absolute value."""
        return self._record(ops.abs, label, input)

    def neg(self, input: Operand, *, label: str = "") -> Operand:
        """`-x`."""
        return self._record(ops.neg, label, input)

    def sign(self, input: Operand, *, label: str = "") -> Operand:
        """-1, 0 or 1, by the sign of each element."""
        return self._record(ops.sign, label, input)

    def identity(self, input: Operand, *, label: str = "") -> Operand:
        """A copy of `input`."""
        return self._record(ops.identity, label, input)

    def ceil(self, input: Operand, *, label: str = "") -> Operand:
        """Round up."""
        return self._record(ops.ceil, label, input)

    def floor(self, input: Operand, *, label: str = "") -> Operand:
        """Round down."""
        return self._record(ops.floor, label, input)

    def round_even(self, input: Operand, *, label: str = "") -> Operand:
        """Round to the nearest integer, and halves to the even one."""
        return self._record(ops.round_even, label, input)

    def reciprocal(self, input: Operand, *, label: str = "") -> Operand:
        """`1 / x`."""
        return self._record(ops.reciprocal, label, input)

    def sqrt(self, input: Operand, *, label: str = "") -> Operand:
        """The square root."""
        return self._record(ops.sqrt, label, input)

    def exp(self, input: Operand, *, label: str = "") -> Operand:
        """The natural exponential."""
        return self._record(ops.exp, label, input)

    def log(self, input: Operand, *, label: str = "") -> Operand:
        """The natural logarithm."""
        return self._record(ops.log, label, input)

    def erf(self, input: Operand, *, label: str = "") -> Operand:
        """The error function."""
        return self._record(ops.erf, label, input)

    def sin(self, input: Operand, *, label: str = "") -> Operand:
        """The sine of an angle in radians."""
        return self._record(ops.sin, label, input)

    def cos(self, input: Operand, *, label: str = "") -> Operand:
        """The cosine of an angle in radians."""
        return self._record(ops.cos, label, input)

    def tan(self, input: Operand, *, label: str = "") -> Operand:
        """The tangent of an angle in radians."""
        return self._record(ops.tan, label, input)

    def relu(self, input: Operand, *, label: str = "") -> Operand:
        """`max(x, 0)`."""
        return self._record(ops.relu, label, input)

    def sigmoid(self, input: Operand, *, label: str = "") -> Operand:
        """`1 / (1 + exp(-x))`."""
        return self._record(ops.sigmoid, label, input)

    def tanh(self, input: Operand, *, label: str = "") -> Operand:
        """The hyperbolic tangent."""
        return self._record(ops.tanh, label, input)

    def gelu(self, input: Operand, *, label: str = "") -> Operand:
        """`x * (1 + erf(x / sqrt(2))) / 2`."""
        return self._record(ops.gelu, label, input)

    def hard_swish(self, input: Operand, *, label: str = "") -> Operand:
        """`x * clamp(x + 3, 0, 6) / 6`."""
        return self._record(ops.hard_swish, label, input)

    def softplus(self, input: Operand, *, label: str = "") -> Operand:
        """`log(1 + exp(x))`."""
        return self._record(ops.softplus, label, input)

    def softsign(self, input: Operand, *, label: str = "") -> Operand:
        """`x / (1 + abs(x))`."""
        return self._record(ops.softsign, label, input)

    def elu(self, input: Operand, *, alpha: float = 1.0, label: str = "") -> Operand:
        """`alpha * (exp(x) - 1)` where `x` is negative, else `x`."""
        return self._record(ops.elu, label, input, alpha=alpha)

    def leaky_relu(self, input: Operand, *, alpha: float = 0.01, label: str = "") -> Operand:
        """`alpha * x` where `x` is negative, else `x`."""
        return self._record(ops.leaky_relu, label, input, alpha=alpha)

    def prelu(self, input: Operand, slope: Operand | float, *, label: str = "") -> Operand:
        """`slope * x` where `x` is negative, else `x`, broadcast."""
        return self._record(ops.prelu, label, input, slope)

    def hard_sigmoid(
        self, input: Operand, *, alpha: float = 0.2, beta: float = 0.5, label: str = ""
    ) -> Operand:
        """`clamp(alpha * x + beta, 0, 1)`."""
        return self._record(ops.hard_sigmoid, label, input, alpha=alpha, beta=beta)

    def linear(
        self, input: Operand, *, alpha: float = 1.0, beta: float = 0.0, label: str = ""
    ) -> Operand:
        """`alpha * x + beta`."""
        return self._record(ops.linear, label, input, alpha=alpha, beta=beta)

    def clamp(
        self,
        input: Operand,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
        label: str = "",
    ) -> Operand:
        """Limit to a range. The bounds are cast to the input's type; None or NaN means no bound."""
        return self._record(ops.clamp, label, input, min_value=min_value, max_value=max_value)

    def quantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Operand:
        """`round_even(x / scale) + zero_point`, saturated to the type of `zero_point`.

        `scale` and `zero_point` have the input's rank. Each element covers one block of it.
        """
        return self._record(ops.quantize_linear, label, input, scale, zero_point)

    def dequantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Operand:
        """`(x - zero_point) * scale`, in the type of `scale`, with blocks as in quantize_linear."""
        return self._record(ops.dequantize_linear, label, input, scale, zero_point)
