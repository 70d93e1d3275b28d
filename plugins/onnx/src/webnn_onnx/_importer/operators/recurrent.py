"""RNN, GRU and LSTM: WebNN's own operators where they mean the same, else step by step."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from webnn import Dim, NotSupportedError, Operand, ValidationError
from webnn.importing import Emitter, control, formulas
from webnn.importing import tensors as t
from webnn_onnx._importer.call import Call, converts

Activation = Callable[[Operand], Operand]

_DEFAULT_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}
_DIRECTIONS = {"forward": "forward", "reverse": "backward", "bidirectional": "both"}
_NODES_PER_STEP = 30
_SATURATING = 30_000  # a sigmoid of this is exactly 1, and float16 holds it
# What each gate must be pushed towards for a step to keep a GRU's state or an LSTM's cell.
_HOLDING = {"GRU": [1, 0, 0], "LSTM": [-1, 0, 1, 0]}

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Operand], tuple[float, ...]]] = {
    "relu": (lambda b, x: b.relu(x), ()),
    "tanh": (lambda b, x: b.tanh(x), ()),
    "sigmoid": (lambda b, x: b.sigmoid(x), ()),
    "softsign": (lambda b, x: b.softsign(x), ()),
    "softplus": (lambda b, x: b.softplus(x), ()),
    "elu": (lambda b, alpha, x: b.elu(x, alpha=alpha), (1.0,)),
    "leakyrelu": (lambda b, alpha, x: b.leaky_relu(x, alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda b, alpha, x: b.where(b.greater(x, alpha), x, 0), (1.0,)),
    "affine": (lambda b, alpha, beta, x: b.linear(x, alpha=alpha, beta=beta), (1.0, 0.0)),
    "scaledtanh": (lambda b, alpha, beta, x: b.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda b, p, q, x: b.hard_sigmoid(x, alpha=p, beta=q), (0.2, 0.5)),
}


class Cell(NamedTuple):
    """What one direction needs for a step."""

    weight: Operand
    bias: Operand | None
    peepholes: Operand | None
    activations: Sequence[Activation]


def _activations(n: Call, names: Sequence[str]) -> Iterator[Activation]:
    given = [iter(n.get(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in names:
        if name not in _ACTIVATIONS:
            raise NotSupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name]
        coefficients = [next(values, default) for values, default in zip(given, defaults)]
        yield functools.partial(function, n.b, *coefficients)


def _clipped(n: Call, x: Operand) -> Operand:
    return n.b.clamp(x, min_value=-n["clip"], max_value=n["clip"]) if "clip" in n.attributes else x


def _projected(b: Emitter, x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    return b.gemm(x, weight, c=bias, b_transpose=True)


def _rnn_step(n: Call, cell: Cell, x: Operand, hidden: Operand) -> list[Operand]:
    return [cell.activations[0](_clipped(n, x + _projected(n.b, hidden, cell.weight, cell.bias)))]


def _gru_step(n: Call, cell: Cell, x: Operand, hidden: Operand) -> list[Operand]:
    b, (gate, candidate), size = n.b, cell.activations, hidden.shape[1]
    xs = b.split(x, 3, axis=1)
    hs = b.split(_projected(b, hidden, cell.weight, cell.bias), 3, axis=1)
    update, reset = (gate(_clipped(n, xs[index] + hs[index])) for index in (0, 1))
    if n["linear_before_reset"]:
        carried = reset * hs[2]
    else:
        bias = cell.bias and t.narrow(b, cell.bias, 0, 2 * size, size)
        carried = _projected(b, reset * hidden, t.narrow(b, cell.weight, 0, 2 * size, size), bias)
    return [update * hidden + (1 - update) * candidate(_clipped(n, xs[2] + carried))]


def _lstm_step(n: Call, cell: Cell, x: Operand, hidden: Operand, memory: Operand) -> list[Operand]:
    b, (gate, candidate, squash) = n.b, cell.activations
    sums = b.split(x + _projected(b, hidden, cell.weight, cell.bias), 4, axis=1)
    peepholes = b.split(cell.peepholes, 3) if cell.peepholes else None

    def opened(index: int, seen: Operand) -> Operand:
        return gate(
            _clipped(n, sums[index] + seen * peepholes[index] if peepholes else sums[index])
        )

    admitted = opened(0, memory)
    kept = 1 - admitted if n["input_forget"] else opened(2, memory)
    memory = kept * memory + admitted * candidate(_clipped(n, sums[3]))
    return [opened(1, memory) * squash(memory), memory]


_STEPS: dict[str, Callable[..., list[Operand]]] = {
    "RNN": _rnn_step,
    "GRU": _gru_step,
    "LSTM": _lstm_step,
}


class Network:
    """A node's inputs with time first, whatever its layout."""

    def __init__(self, n: Call) -> None:
        b = n.b
        self._n = n
        self._direction = n.choice("direction", _DIRECTIONS)
        self._sides = 2 if self._direction == "both" else 1
        self._x = self._time_first(n.operand(0))
        self._weight, self._recurrent_weight = n.operand(1), n.operand(2)
        self._hidden_size = int(self._recurrent_weight.shape[2])
        self._biases = b.split(n.operand(3), 2, axis=1) if n.has(3) else [None, None]
        state_inputs = (5, 6) if n.op_type == "LSTM" else (5,)
        self._states = [self._time_first(n.operand(i)) if n.has(i) else None for i in state_inputs]
        full = not n.has(4) or (n.is_size(4) and set(n.sizes(4)) <= {self._x.shape[0]})
        self._lengths: Operand | None = None
        if not full:
            lengths = b.check_indices(n.operand(4), sizes=[self._x.shape[0] + 1], from_end=False)
            self._lengths = t.as_type(b, lengths, "int32")
        defaults = _DEFAULT_ACTIVATIONS[n.op_type]
        self._per_side = len(defaults)
        self._names = [name.lower() for name in n.get("activations", defaults * self._sides)]
        if len(self._names) < self._per_side * self._sides:
            raise ValidationError(f"it needs {self._per_side * self._sides} activations")

    def _time_first(self, x: Operand) -> Operand:
        return t.move_axis(self._n.b, x, 1, 0) if self._n.get("layout") else x

    def outputs(self) -> tuple[Operand, ...]:
        n = self._n
        if self._lengths is None and self._is_native():
            *states, sequence = self._native()
        else:
            *states, sequence = self._side_by_side()
        if n.get("layout"):
            sequence = t.move_axis(n.b, sequence, 2, 0)
        return sequence, *map(self._time_first, states)

    def _is_native(self) -> bool:
        n, names = self._n, self._names
        return (
            n.op_type != "RNN"
            and (self._lengths is None or names[0] == "sigmoid")
            and not n.has(7)  # the output gate's peephole sees the old state in WebNN
            and not n.get("input_forget")
            and "clip" not in n.attributes
            and set(names) <= {"relu", "sigmoid", "tanh"}
            and names == names[: self._per_side] * self._sides
        )

    def _native(self) -> list[Operand]:
        weights = self._weight, self._recurrent_weight, *self._biases
        return self._operator(self._x, weights, self._states, self._direction)

    def _operator(
        self, x: Operand, weights: Sequence[Any], states: Sequence[Operand | None], direction: str
    ) -> list[Operand]:
        n, arguments = self._n, (x, weights[0], weights[1], x.shape[0])
        options: dict[str, Any] = {
            "hidden_size": self._hidden_size,
            "bias": weights[2],
            "recurrent_bias": weights[3],
            "initial_hidden_state": states[0],
            "return_sequence": True,
            "direction": direction,
            "activations": self._names[: self._per_side],
        }
        if n.op_type == "GRU":
            return n.b.gru(*arguments, reset_after=bool(n["linear_before_reset"]), **options)
        return n.b.lstm(*arguments, initial_cell_state=states[1], **options)

    def _side_by_side(self) -> list[Operand]:
        """Each direction alone. An empty sequence's states are 0, like outputs past the end."""
        b, lengths, (steps, batch, _) = self._n.b, self._lengths, self._x.shape
        one_way = self._held if self._is_native() else self._stepped
        sides = [one_way(side) for side in range(self._sides)]
        *states, sequence = (t.stack(b, parts, len(parts[0].shape) - 2) for parts in zip(*sides))
        if lengths is None:
            return [*states, sequence]
        lengths = b.reshape(lengths, [batch, 1])
        is_active = b.lesser(t.counting(b, [steps, 1, 1, 1], "int32"), lengths)
        states = [b.where(b.greater(lengths, 0), state, 0) for state in states]
        return [*states, b.where(is_active, sequence, 0)]

    def _is_backward(self, side: int) -> bool:
        return bool(side) or self._direction == "backward"

    def _held(self, side: int) -> list[Operand]:
        """WebNN's operator, with one more feature that shuts the gates past a sequence's end."""
        n, b, lengths, (steps, batch, _) = self._n, self._n.b, self._lengths, self._x.shape
        assert lengths is not None

        def own(x: Operand | None) -> Any:
            return x and t.narrow(b, x, 0, side, 1)

        def in_order(x: Operand) -> Operand:
            is_backward = self._is_backward(side)
            return formulas.reverse_sequences(b, x, lengths, 0, 1) if is_backward else x

        ends, data_type = b.reshape(lengths, [batch, 1]), self._x.data_type
        is_over = b.greater_or_equal(t.counting(b, [steps, 1, 1], "int32"), ends)
        x = b.concat([b.where(is_over, 0, in_order(self._x)), b.cast(is_over, data_type)], 2)
        pushes = np.repeat(_HOLDING[n.op_type], self._hidden_size).reshape(1, -1, 1) * _SATURATING
        weight = b.concat([own(self._weight), b.constant(pushes, data_type)], 2)
        weights = weight, *map(own, [self._recurrent_weight, *self._biases])
        *states, sequence = self._operator(x, weights, list(map(own, self._states)), "forward")
        sequence = t.pick(b, sequence, 1, 0)
        if n.op_type == "LSTM":  # its hidden state is not held
            last = t.expand(b, b.max(ends - 1, 0), states[0].shape)
            states[0] = b.gather_elements(sequence, last, axis=0)
        return [*(t.pick(b, state, 0, 0) for state in states), in_order(sequence)]

    def _stepped(self, side: int) -> list[Operand]:
        """Unrolled, or a loop if the number of steps is free."""
        n, b, (steps, batch, features) = self._n, self._n.b, self._x.shape

        def own(x: Operand | None) -> Any:
            return x and t.pick(b, x, 0, side)

        activations = list(_activations(n, self._names))[side * self._per_side :][: self._per_side]
        cell = Cell(
            own(self._recurrent_weight), own(self._biases[1]), own(n.optional(7)), activations
        )
        rows = b.reshape(self._x, [steps * batch, features])
        projected = _projected(b, rows, own(self._weight), own(self._biases[0]))
        projected = b.reshape(projected, [steps, batch, projected.shape[1]])
        zeros = b.expand(b.constant(0, rows.data_type), [batch, self._hidden_size])
        states = [own(state) or zeros for state in self._states]
        lengths = self._lengths and b.reshape(self._lengths, [batch, 1])

        def trip(count: Any, states: list[Operand]) -> list[Operand]:
            is_known = isinstance(count, int)
            time: Any = count if is_known else b.cast(count, "int32")
            time = -time + (steps - 1) if self._is_backward(side) else time
            now = t.pick(b, projected, 0, time) if is_known else b.gather(projected, time)
            fresh = _STEPS[n.op_type](n, cell, now, *states)
            if lengths:
                fresh = [b.where(b.greater(lengths, time), *pair) for pair in zip(fresh, states)]
            return [*fresh, b.reshape(fresh[0], [1, *zeros.shape])]

        if isinstance(steps, Dim):
            *states, sequence = control.scan(b, steps, states, trip)
        else:
            b.budget.require_nodes(_NODES_PER_STEP * steps, f"unrolling {steps} steps")
            history = []
            for count in range(steps):
                *states, part = trip(count, states)
                history.append(part)
            sequence = t.concat(b, history, 0)
        return [*states, b.reverse(sequence, axes=[0]) if self._is_backward(side) else sequence]


@converts("RNN", "GRU", "LSTM", folds=False)
def _(n: Call) -> tuple[Operand, ...]:
    return Network(n).outputs()
