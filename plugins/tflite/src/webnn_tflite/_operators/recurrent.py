"""Recurrent layers over a whole sequence, step by step: WebNN's lstm cannot clip its cell."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from webnn import Dim, NotSupportedError, Operand, ValidationError
from webnn.importing import Emitter, control
from webnn.importing import tensors as t
from webnn_tflite._call import Call, converts
from webnn_tflite._file import Quantization, Tensor
from webnn_tflite._operators.elementwise import activated
from webnn_tflite._operators.factors import weights
from webnn_tflite._quantization import dequantize, quantization_of, quantize

# The first of each group of the LSTM's inputs. A group has the gates in the order below.
_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_WEIGHTS, _RECURRENT, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {_INPUT: 9, _FORGET: 10, _OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN_STATE, _CELL_STATE = 16, 17, 18, 19
# The inputs of BIDIRECTIONAL_SEQUENCE_LSTM that make up each direction's layer.
_FORWARD, _BACKWARD = (0, *range(1, 18), 35, 36), (0, *range(18, 35), 37, 38)
_AUXILIARY_INPUT = 39
_NORM_EPSILON = 1e-8
_NODES_PER_STEP = 20
_MOST_UNROLLED = 5_000

_INT16_RANGE = 2**15
_GATE_SCALE = 2.0**-12  # of a gate's int16 sum, unless that is normalized
_NORM_BIAS_SCALE = 2.0**-10  # relative to that of the coefficients

# From a moment's share of the input and the states, to the next states. The first is the output.
Step = Callable[[Operand, Sequence[Operand]], list[Operand]]


def _over_time(
    n: Call, w: Operand, bias: Operand | None, states: Sequence[Operand], step: Step
) -> Operand:
    """Multiply the whole input by `w` at once, then give `step` each moment's share."""
    b, x, axis = n.b, n.operand(0), _time_axis(n)
    first, second, width = x.shape
    steps = x.shape[axis]
    product = b.gemm(b.reshape(x, [first * second, width]), w, c=bias, b_transpose=True)
    moments = b.reshape(product, [first, second, w.shape[0]])
    if isinstance(steps, Dim) or steps > _MOST_UNROLLED:

        def trip(number: Operand, current: list[Operand]) -> list[Operand]:
            after = step(b.gather(moments, number, axis=axis), current)
            return [*after, t.stack(b, after[:1], 0)]

        return t.move_axis(b, control.scan(b, steps, states, trip)[-1], 0, axis)
    b.budget.require_nodes(_NODES_PER_STEP * steps, f"unrolling {steps} steps")
    outputs = []
    for index in range(steps):
        states = step(t.pick(b, moments, axis, index), states)
        outputs.append(states[0])
    return t.stack(b, outputs, axis)


def _time_axis(n: Call) -> int:
    if len(shape := n.stored(0).shape) != 3:
        raise ValidationError(f"its input has shape {list(shape)}; expected rank 3")
    return 0 if n["TimeMajor"] else 1


def _state(n: Call, index: int, width: int) -> Operand:
    shape = [n.stored(0).shape[1 - _time_axis(n)], width]
    if n.tensor(index).variable:
        return n.b.expand(n.b.constant(0, "float32"), shape)
    return t.reshape(n.b, n.operand(index), shape)


def _clipped(b: Emitter, x: Operand, limit: float) -> Operand:
    return b.clamp(x, min_value=-limit, max_value=limit) if limit > 0 else x


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", folds=False)
def _(n: Call) -> Operand:
    if n.quantization(0):
        raise NotSupportedError("it is supported with quantized weights, but not a quantized input")
    recurrent = weights(n, 2)

    def step(share: Operand, states: Sequence[Operand]) -> list[Operand]:
        return [activated(n, n.b.gemm(states[0], recurrent, c=share, b_transpose=True))]

    return _over_time(n, weights(n, 1), n.operand(3), [_state(n, 4, recurrent.shape[1])], step)


class _Lstm:
    """The layer in floats. Its weights may be quantized."""

    def __init__(self, n: Call) -> None:
        self.n, self.b = n, n.b
        self.is_coupled = not n.has(_WEIGHTS + _INPUT)  # the input gate is what forgetting leaves
        self.gates = range(_FORGET if self.is_coupled else _INPUT, 4)
        self.w, self.recurrent = (
            self.b.concat([weights(n, first + gate) for gate in self.gates], 0)
            for first in (_WEIGHTS, _RECURRENT)
        )
        self.peepholes = {gate: weights(n, at) for gate, at in _PEEPHOLES.items() if n.has(at)}
        self.norms = {gate: n.operand(_NORMS + gate) for gate in self.gates if n.has(_NORMS + gate)}
        if 0 < len(self.norms) < len(self.gates):
            raise ValidationError("only some of its gates have coefficients to normalize with")
        self.biases = {gate: self.bias(_BIASES + gate) for gate in self.gates}
        self.projection = weights(n, _PROJECTION) if n.has(_PROJECTION) else None
        self.projection_bias = self.bias(_PROJECTION_BIAS) if n.has(_PROJECTION_BIAS) else None

    def run(self) -> Operand:
        cells = self.w.shape[0] // len(self.gates)
        width = self.projection.shape[0] if self.projection else cells
        states = [_state(self.n, _HIDDEN_STATE, width), _state(self.n, _CELL_STATE, cells)]
        # A normalized gate gets its bias afterwards.
        bias = None if self.norms else self.b.concat(list(self.biases.values()), 0)
        return _over_time(self.n, self.w, bias, states, self.step)

    def step(self, share: Operand, states: Sequence[Operand]) -> list[Operand]:
        b, (hidden, cell) = self.b, states
        sums = dict(zip(self.gates, self.sums(share, hidden)))
        forget = b.sigmoid(self.gate(_FORGET, sums[_FORGET], cell))
        admit = 1 - forget if self.is_coupled else b.sigmoid(self.gate(_INPUT, sums[_INPUT], cell))
        candidate = self.squashed(self.gate(_CELL, sums[_CELL], cell))
        cell = _clipped(b, forget * cell + admit * candidate, self.cell_limit())
        gated = b.sigmoid(self.gate(_OUTPUT, sums[_OUTPUT], cell)) * self.squashed(cell)
        return [self.output(gated), cell]

    def sums(self, share: Operand, hidden: Operand) -> Sequence[Operand]:
        b, count = self.b, len(self.gates)
        if self.n["DiagonalRecurrentTensors"]:
            total = share + b.tile(hidden, [1, count]) * self.recurrent
        else:
            total = b.gemm(hidden, self.recurrent, c=share, b_transpose=True)
        return b.split(total, count, axis=1)

    def gate(self, which: int, y: Operand, cell: Operand) -> Operand:
        if peephole := self.peepholes.get(which):
            y = self.saturated(which, y + cell * peephole)
        if self.norms:
            y = self.b.layer_normalization(y, scale=self.norms[which], epsilon=_NORM_EPSILON)
            return y + self.biases[which]
        return y

    def bias(self, index: int) -> Operand:
        return self.n.operand(index)

    def saturated(self, which: int, y: Operand) -> Operand:
        return y

    def squashed(self, x: Operand) -> Operand:
        return activated(self.n, x)

    def cell_limit(self) -> float:
        return float(self.n["CellClip"])

    def projected(self, x: Operand, projection: Operand) -> Operand:
        return self.b.gemm(x, projection, c=self.projection_bias, b_transpose=True)

    def output(self, gated: Operand) -> Operand:
        if not self.projection:
            return gated
        return _clipped(self.b, self.projected(gated, self.projection), self.n["ProjClip"])


def _steps(tensor: Tensor) -> Quantization:
    if not (quantization := quantization_of(tensor)):
        raise ValidationError(f"its input is quantized, but its tensor {tensor.name!r} is not")
    return quantization


def _scale(tensor: Tensor) -> float:
    return float(_steps(tensor).scale.item())


class _IntegerLstm(_Lstm):
    """The layer with int8 data and an int16 cell.

    It is computed in floats too, but rounds where LiteRT has 8 bits and saturates where it has 16.
    """

    def __init__(self, n: Call) -> None:
        if len(n.operator.intermediates) != 5 or n.tensor(0).type != "int8":
            raise NotSupportedError("a quantized input must be int8, with five intermediates")
        *self.gate_tensors, self.gated_tensor = n.operator.intermediates
        self.state_tensor = n.tensor(_HIDDEN_STATE)
        super().__init__(n)

    def run(self) -> Operand:
        """The output has the state's integers, whatever scale the file gives it."""
        return self.rounded(super().run(), self.state_tensor)

    def rounded(self, x: Operand, like: Tensor) -> Operand:
        return quantize(self.b, x, _steps(like), replace(like, type="int8"))

    def widened(self, codes: Operand, like: Tensor) -> Operand:
        return self.b.operand(dequantize(self.b, codes, _steps(like)))

    def sums(self, share: Operand, hidden: Operand) -> Sequence[Operand]:
        shares = zip(self.gates, self.b.split(share, len(self.gates), axis=1))
        share = self.b.concat([self.saturated(*each) for each in shares], 1)
        return [self.saturated(*each) for each in zip(self.gates, super().sums(share, hidden))]

    def bias(self, index: int) -> Operand:
        """It counts in steps of what it is added to, whatever scale the file gives it."""
        n, gate = self.n, index - _BIASES
        if index == _PROJECTION_BIAS:
            scale = _scale(n.tensor(_PROJECTION)) * _scale(self.gated_tensor)
        elif self.norms:
            scale = _scale(n.tensor(_NORMS + gate)) * _NORM_BIAS_SCALE
        else:
            scale = _scale(n.tensor(_WEIGHTS + gate)) * _scale(n.tensor(0))
        steps = Quantization(np.array([scale], np.float32), np.zeros(1, np.int64), 0)
        return self.b.operand(dequantize(self.b, n.stored(index), steps))

    def saturated(self, which: int, y: Operand) -> Operand:
        scale = _scale(self.gate_tensors[which]) if self.norms else _GATE_SCALE
        return _clipped(self.b, y, _INT16_RANGE * scale)

    def squashed(self, x: Operand) -> Operand:
        return self.b.tanh(x)

    def cell_limit(self) -> float:
        widest, asked = _INT16_RANGE * _scale(self.n.tensor(_CELL_STATE)), super().cell_limit()
        return min(asked, widest) if asked > 0 else widest

    def output(self, gated: Operand) -> Operand:
        codes = self.rounded(gated, self.gated_tensor)
        if self.projection:
            y = self.projected(self.widened(codes, self.gated_tensor), self.projection)
            # LiteRT clips the integers, with no regard for their zero point.
            limit = int(min(self.n["ProjClip"] / _scale(self.n.operator.outputs[0]), 127))
            codes = _clipped(self.b, self.rounded(y, self.state_tensor), limit)
        return self.widened(codes, self.state_tensor)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", folds=False)
def _(n: Call) -> Operand:
    return (_IntegerLstm if n.quantization(0) else _Lstm)(n).run()


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", folds=False)
def _(n: Call) -> Operand | tuple[Operand, Operand]:
    if n.has(_AUXILIARY_INPUT) or n.quantization(0):
        raise NotSupportedError("it is supported only with one input, of floats")
    b, axes = n.b, [_time_axis(n)]

    def direction(indices: Sequence[int], x: Operand) -> Operand:
        operator = replace(n.operator, inputs=[n.operator.inputs[index] for index in indices])
        inputs = [x, *(n.inputs[index] for index in indices[1:])]
        return _Lstm(replace(n, operator=operator, inputs=inputs)).run()

    forward = direction(_FORWARD, n.operand(0))
    backward = b.reverse(direction(_BACKWARD, b.reverse(n.operand(0), axes=axes)), axes=axes)
    return b.concat([forward, backward], 2) if n["MergeOutputs"] else (forward, backward)
