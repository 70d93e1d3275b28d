"""Loop and Scan. A short one is unrolled, and any other runs a compiled body if it can."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from webnn import Dim, NotSupportedError, Operand, ValidationError
from webnn.importing import Emitter, Term, control, sizes
from webnn.importing import tensors as t
from webnn.importing.sizes import Sizes, as_term
from webnn_onnx._importer import sequence_forms as forms
from webnn_onnx._importer.call import Call, LoopNotes, Value, converts, is_sequence, is_tensor
from webnn_onnx._importer.functions import subgraphs
from webnn_onnx._importer.sequence_forms import Layout, RuntimeSequence

_ENDLESS = 2**63 - 1  # the count that exporters give a loop that only its condition ends
_SHORT = 32  # trips, times those of the unrolled loops around it


class _LayoutChanged(Exception):
    """A trip gave a sequence elements that the body was not imported for."""


class _Trip(NamedTuple):
    goes_on: Value
    states: list[Value]
    scanned: list[Value]


def _tensor(b: Emitter, value: Value) -> Term:
    if not is_tensor(value):
        raise NotSupportedError("its body gives a sequence or an optional where a tensor is due")
    return as_term(b, value)


def _names_read(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (output.name for output in graph.output)
    for node in graph.node:
        yield from node.input
        for inner in subgraphs(node):
            yield from _names_read(inner)


def _only_appended_to(body: onnx.GraphProto) -> set[int]:
    """The states of a Loop whose body does nothing with them but add elements at the end."""
    reads, states = Counter(_names_read(body)), set()
    sources = {
        node.output[0]: node.input[0]
        for node in body.node
        if node.op_type in ("SequenceInsert", "Identity") and not any(node.input[2:])
        if node.input and node.output and not node.domain
    }
    for index, (before, after) in enumerate(zip(body.input[2:], body.output[1:])):
        name = after.name
        while reads[name] == 1 and name in sources:
            name = sources.pop(name)
        if reads[name] == 1 and name == before.name:
            states.add(index)
    return states


def _copies(trips: int) -> int:
    return 1 if trips == _ENDLESS else trips


def _is_known_integer(value: Value) -> bool:
    return isinstance(value, Sizes) or (isinstance(value, np.ndarray) and value.dtype.kind != "f")


@dataclass
class _Loop:
    """`trip` imports the body for a trip's number and states, and takes `n.run`'s options.

    The results are the last states, and then what the trips scanned, stacked along a first axis.
    """

    n: Call
    limit: Term | Sizes
    starts: Term | Sizes
    initial: Sequence[Value]
    trip: Callable[..., _Trip]
    appended: Collection[int] = ()

    def results(self) -> list[Value]:
        n, limit, starts = self.n, self.limit, self.starts
        trips = max(limit.item(), 0) if isinstance(limit, np.ndarray) else None
        # A function may hold the loop, and be called with states of other kinds.
        kinds = (len(x.shape) if is_tensor(x) else self._element_kind(x) for x in self.initial)
        notes = n.memory.notes_on(n["body"], (trips, *kinds))
        if trips is None or not isinstance(starts, np.ndarray) or notes.is_compiled:
            return self._compiled(notes)
        trips, compiled = trips if starts.item() else 0, None
        copies = trips * n.run.repeats
        if notes.is_compiled is None and copies > _SHORT:
            notes.is_compiled, start, too_long = False, control.position(n.b), n.memory.too_long
            count = len(too_long)
            if trips != _ENDLESS and not n.run.can_unroll(n["body"], trips, copies):
                too_long.append(notes)
            with n.run.attempt():
                compiled = self._compiled(notes, _copies(trips))
            fits = trips != _ENDLESS and len(too_long) == count  # and so do the loops within it
            if compiled is not None and self._is_better_compiled(notes, start, fits):
                notes.is_compiled = True
                return compiled
        if (unrolled := self._unrolled(trips)) is not None:
            return unrolled
        notes.is_compiled = True
        return self._compiled(notes) if compiled is None else compiled

    def _element_kind(self, state: Value) -> Hashable:
        if not is_sequence(state):
            return None
        layout = forms.layout_of(self.n.b, state[:1] if isinstance(state, list) else state)
        return layout and (layout.dtype, len(layout.template))

    def _is_better_compiled(self, notes: LoopNotes, start: int, fits: bool) -> bool:
        """Unrolled, it may keep sizes fixed and integers known, which later nodes may need."""
        if notes.has_condition:
            return False
        if not fits:
            return True
        b = self.n.b
        loses_sizes = control.finds_sizes(b, start) or any(map(is_sequence, self.initial))
        start = control.position(b)
        first = self.trip(np.array(0, np.int64), self.initial)
        if control.finds_sizes(b, start):  # then so would every copy
            return True
        return not loses_sizes and not any(map(_is_known_integer, (*first.states, *first.scanned)))

    def _unrolled(self, trips: int) -> list[Value] | None:
        """None if the data ends it, or if it is too long."""
        n, b, body = self.n, self.n.b, self.n["body"]
        if not trips:
            scans = n.output_count > len(self.initial)
            return None if scans else list(self.initial)
        states, history = list(self.initial), list[list[Value]]()
        while len(history) < trips:
            done = len(history)
            if not n.run.can_unroll(body, done + 1, 1):
                return None
            number = np.array(done, np.int64)
            goes_on, states, scanned = self.trip(number, states, repeats=_copies(trips))
            history.append(scanned)
            if len(history) < trips and not isinstance(goes_on, np.ndarray):
                return None
            if isinstance(goes_on, np.ndarray) and not goes_on.item():
                break
        columns = ([_tensor(b, value) for value in column] for column in zip(*history))
        return [*states, *(b.like(t.stack(b, parts, 0), parts[0]) for parts in columns)]

    def _compiled(self, notes: LoopNotes, repeats: int = 1) -> list[Value]:
        """`repeats` tells the loops within it what unrolling this one would make of them."""
        b = self.n.b
        carried = [index for index in range(len(self.initial)) if not self._is_appended(index)]
        for index in carried:
            if is_sequence(state := self.initial[index]):
                _widen(notes, index, forms.layout_of(b, state))
        while True:
            try:
                return self._with_layouts(notes, carried, repeats)
            except _LayoutChanged:
                notes.changing.clear()

    def _is_appended(self, index: int) -> bool:
        return index in self.appended and is_sequence(self.initial[index])

    def _flattened(self, notes: LoopNotes, index: int, state: Value) -> list[Term]:
        """The tensors that carry a state. None do for an empty list or an empty optional."""
        b, before = self.n.b, self.initial[index]
        if is_tensor(state) and is_tensor(before):
            return [as_term(b, state)]
        if is_sequence(state) and is_sequence(before):
            if _widen(notes, index, forms.layout_of(b, state)):
                raise _LayoutChanged
            layout = notes.layouts.get(index)
            return forms.tensors_of(b, state, layout) if layout else []
        if state is None and before is None:
            return []
        for position in filter(self.n.has, (0, 1)):
            self.n.known(position)
        raise NotSupportedError("a state changes between a tensor, a sequence and no value")

    def _restored(self, notes: LoopNotes, index: int, tensors: Iterator[Operand]) -> Value:
        if is_tensor(state := self.initial[index]):
            return next(tensors)
        if layout := notes.layouts.get(index):
            return RuntimeSequence.of(self.n.b, next(tensors), next(tensors), layout)
        return state

    def _with_layouts(self, notes: LoopNotes, carried: Sequence[int], repeats: int) -> list[Value]:
        b, added = self.n.b, dict[int, Layout]()

        def flattened(states: Sequence[Value]) -> list[Term]:
            return [x for index in carried for x in self._flattened(notes, index, states[index])]

        def restored(tensors: Iterator[Operand]) -> list[Value]:
            indices = range(len(self.initial))
            return [self._restored(notes, i, tensors) if i in carried else [] for i in indices]

        def body(number: Operand, tensors: list[Operand]) -> list[Term]:
            given = restored(iter(tensors))
            goes_on, states, scanned = self.trip(number, given, repeats=repeats, is_nested=True)
            notes.has_condition = not isinstance(goes_on, np.ndarray) or not goes_on.item()
            results = [_tensor(b, goes_on), *flattened(states)]
            for index, state in enumerate(states):
                if index in carried or not is_sequence(state):
                    continue
                if layout := forms.layout_of(b, state):
                    added[index] = layout
                    results += forms.tensors_of(b, state, layout)
            parts = (_tensor(b, value) for value in scanned)
            return [*results, *(b.like(t.reshape(b, x, [1, *x.shape]), x) for x in parts)]

        initial, start = flattened(self.initial), control.position(b)
        try:
            given = control.repeat(b, self.limit, self.starts, initial, body, notes.changing)
        except control.RanksDiffer:
            for position in range(len(self.n.inputs)):
                self.n.require_fixed(position)
            raise
        outputs, is_outer = iter(given), control.known_before(b, start)
        results = restored(outputs)
        for index, before in enumerate(self.initial):
            if index in added and is_sequence(before):
                layout = added[index].keeping(is_outer)
                new = RuntimeSequence.of(b, next(outputs), next(outputs), layout)
                results[index] = forms.packed(b, before, new)
            elif index not in carried:
                results[index] = before
        return [*results, *outputs]


def _widen(notes: LoopNotes, index: int, layout: Layout | None) -> bool:
    """Make a carried sequence's layout cover this one too. It says whether that changed it."""
    before = notes.layouts.get(index)
    if (shared := forms.shared_layout(before, layout)) is None:
        return False
    notes.layouts[index] = shared.keeping(lambda size: not isinstance(size, Dim))
    return notes.layouts[index] != before


@converts("Loop", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    def given(index: int, default: Term) -> Term | Sizes:
        value = n.inputs[index] if n.has(index) else default
        return value if is_tensor(value) else n.tensor(index)

    def trip(number: Term, states: Sequence[Value], **options: Any) -> _Trip:
        if not n["body"].output:
            raise ValidationError("its body gives no condition")
        goes_on, *results = n.run(n["body"], [number, np.array(True), *states], **options)
        if len(results) < len(states):
            raise ValidationError(f"its body gives {len(results)} of {len(states)} states")
        goes_on = goes_on if n.has(1) else np.array(True)
        return _Trip(goes_on, results[: len(states)], results[len(states) :])

    limit, starts = given(0, np.array(_ENDLESS)), given(1, np.array(True))
    loop = _Loop(n, limit, starts, n.inputs[2:], trip, _only_appended_to(n["body"]))
    return tuple(loop.results())


def _scan(n: Call, states: Sequence[Value], inputs: Sequence[Term]) -> list[Value]:
    b, given = n.b, zip(inputs, n.one_each("scan_input_axes", len(inputs)))
    axes = [t.axis_of(axis, len(x.shape)) for x, axis in given]
    backwards = n.one_each("scan_input_directions" if n.version >= 9 else "directions", len(inputs))
    steps = inputs[0].shape[axes[0]]
    # The reshapes check that all are equally long.
    inputs = [
        b.like(t.reshape(b, x, t.replaced(x.shape, axis, steps)), x)
        for x, axis in zip(inputs, axes)
    ]

    def trip(number: Term, states: Sequence[Value], **options: Any) -> _Trip:
        slices = []
        for x, axis, backward in zip(inputs, axes, backwards, strict=True):
            if isinstance(number, np.ndarray):
                part = t.pick(b, x, axis, steps - 1 - int(number) if backward else int(number))
            else:
                part = b.gather(b.operand(x), -1 - number if backward else number, axis=axis)
            slices.append(b.like(part, x))
        results = n.run(n["body"], [*states, *slices], **options)
        return _Trip(np.array(True), results[: len(states)], results[len(states) :])

    limit = sizes.tensor_of([steps], [], np.int64)
    results = _Loop(n, limit, np.array(True), states, trip).results()
    stacks = [_tensor(b, value) for value in results[len(states) :]]
    output_axes = n.one_each("scan_output_axes", len(stacks))
    prepends = n.one_each("scan_output_directions", len(stacks))
    for index, (x, axis, prepend) in enumerate(zip(stacks, output_axes, prepends, strict=True)):
        y = b.reverse(b.operand(x), axes=[0]) if prepend else x
        results[len(states) + index] = b.like(
            t.move_axis(b, y, 0, t.axis_of(axis, len(x.shape))), x
        )
    return results


@converts("Scan", folds=False)
def _(n: Call) -> tuple[Value, ...]:
    b, count, first = n.b, n["num_scan_inputs"], int(n.version < 9)
    if not 1 <= count <= len(n.inputs) - first:
        raise ValidationError(f"num_scan_inputs is {count}, of {len(n.inputs) - first} inputs")
    tensors = [n.tensor(index) for index in range(first, len(n.inputs))]
    if n.version >= 9:
        return tuple(_scan(n, tensors[:-count], tensors[-count:]))
    if n.has(0):
        raise NotSupportedError("sequence_lens is not supported")
    # In opset 8, every tensor has a batch as its first axis.
    rows = []
    for row in range(int(tensors[0].shape[0])):
        picked = [b.like(t.pick(b, x, 0, row), x) for x in tensors]
        rows.append([_tensor(b, y) for y in _scan(n, picked[:-count], picked[-count:])])
    return tuple(b.like(t.stack(b, parts, 0), parts[0]) for parts in zip(*rows))
