"""Chooses the compiled form of a model for each call, and compiles those that are missing.

Most models have one, with free dimensions. Others have one for each rank of an input whose rank
is unknown, each structure of a sequence or an optional, and each value of the facts that the
importer needs.
"""

import math
import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from webnn import Context, Error, NotSupportedError
from webnn_onnx.compat._feeds import Feed, check_shapes
from webnn_onnx.compat._importing import Blocked, Fact, Imported, Importer
from webnn_onnx.compat._selectors import selectors
from webnn_onnx.compat._signature import Port
from webnn_onnx.compat._variant import Variant

MOST_VARIANTS = 16
_LARGEST_VALUE = 256  # the elements of an input that may be compiled in
_MOST_SELECTIONS = 4  # values of the selectors, before their If is left to choose at run time
_MOST_TRIALS = 8  # imports that find out whether a fact was needed


class _Table:
    """The variants for one set of facts."""

    def __init__(self, ports: Iterable[Port], facts: frozenset[Fact]) -> None:
        self.facts = facts
        self.variants: dict[Hashable, Variant] = {}  # the least recently used first
        self._parts = [(port.name, part) for port in ports if (part := _key_part(port, facts))]
        self.has_keys = bool(self._parts)

    def key(self, feed: Feed) -> Hashable:
        return tuple([part(feed[name]) if name in feed else None for name, part in self._parts])


class Variants:
    """`only` is the variant for every call, where there is such a one."""

    def __init__(self, context: Context, importer: Importer) -> None:
        self._context = context
        self._signature = importer.signature
        self._selectors = selectors(importer.file.proto.graph, self._signature.inputs)
        self._selections: set[Hashable] = set()
        self._importer: Importer | None = importer
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may find one held
        self._compiled = 0
        self._last: Variant | None = None
        self.only: Variant | None = None

        outcome = importer.attempt(self._selectors, None)
        self._table = _Table(self._signature.accepted.values(), self._selectors)
        if isinstance(outcome, Blocked):
            self._require_hope(outcome)
        elif self._table.has_keys:  # for calls that override an initializer or a scalar's rank
            key = self._table.key(dict.fromkeys(self._signature.inputs, np.empty(())))
            self._table.variants[key] = Variant(context, outcome, None)
        else:
            importer.file.release_weights()
            self.only, self._importer = Variant(context, outcome, None), None
            return
        importer.file.read_external_data()

    def _require_hope(self, blocked: Blocked) -> None:
        """Raise now what no call can change."""
        ports = self._signature.inputs.values()
        awaits_call = self._selectors or any(x.dims is None or not x.is_tensor for x in ports)
        # A node may be invalid only in a branch that the facts will rule out.
        if isinstance(blocked.lasting, NotSupportedError):
            raise blocked.lasting
        if blocked.lasting and not blocked.has_refusals:
            raise blocked.lasting
        if awaits_call:
            return
        values = [self._signature.inputs[f.input] for f in blocked.wanted if f.axis is None]
        if not all(_may_be_small(port) for port in values):
            raise blocked.error()
        if not blocked.wanted and not any(_has_facts(port) for port in ports):
            raise blocked.error()

    def find(self, feed: Feed) -> Variant:
        table = self._table
        try:
            key = table.key(feed)
        except IndexError:  # a wrong rank
            key = None
        if (variant := table.variants.get(key)) is None:
            check_shapes(self._signature, feed)
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                return self._table.variants.get(self._table.key(feed)) or self._add(feed)
        if variant is not self._last:
            self._last = table.variants[key] = table.variants.pop(key, variant)
        return variant

    def _add(self, feed: Feed) -> Variant:
        facts, imported = self._without_selectors(feed) or self._import(self._table.facts, feed)
        variant = Variant(self._context, imported, feed)
        if facts != self._table.facts:
            self._table = _Table(self._signature.accepted.values(), facts)
        variants = self._table.variants
        variants[self._table.key(feed)] = variant
        for key in list(variants)[:-MOST_VARIANTS]:
            variants.pop(key, None)
        self._compiled += 1
        if self._compiled == 2 * MOST_VARIANTS:
            warnings.warn(_churn_warning(facts), RuntimeWarning, stacklevel=4)
        return variant

    def _without_selectors(self, feed: Feed) -> tuple[frozenset[Fact], Imported] | None:
        """Once they have had too many values, they become ordinary inputs if they can."""
        self._selections.add(tuple(_value(feed[each.input]) for each in sorted(self._selectors)))
        if len(self._selections) <= _MOST_SELECTIONS:
            return None
        facts = self._table.facts - self._selectors
        self._selectors, self._selections = frozenset(), set()
        try:
            return self._import(facts, feed)
        except Error:
            return None

    def _import(self, facts: frozenset[Fact], feed: Feed) -> tuple[frozenset[Fact], Imported]:
        """Add facts until the import succeeds."""
        assert self._importer is not None
        possible, doubtful = _possible_facts(self._signature.accepted, feed), list[Fact]()
        while isinstance(outcome := self._importer.attempt(facts, feed), Blocked):
            added = outcome.wanted & possible - facts
            if not added and outcome.has_refusals:  # the importer could not tell which
                added = possible - facts
            if not added:
                raise outcome.error()
            if len(added) > 1:
                doubtful += added
            facts |= added
        # Values and then inner axes go first, since they vary more than a batch size does.
        doubtful.sort(key=lambda fact: (fact.axis is not None, -(fact.axis or 0), fact.input))
        for fact in doubtful[:_MOST_TRIALS]:
            if isinstance(trial := self._importer.attempt(facts - {fact}, feed), Imported):
                facts, outcome = facts - {fact}, trial
        return facts, outcome


def _is_free(dim: int | str) -> bool:
    return isinstance(dim, str) or dim == 0


def _may_be_small(port: Port) -> bool:
    return math.prod(int(dim) for dim in port.dims or () if not _is_free(dim)) <= _LARGEST_VALUE


def _has_facts(port: Port) -> bool:
    return _may_be_small(port) or any(map(_is_free, port.dims or ()))


def _possible_facts(ports: dict[str, Port], feed: Feed) -> frozenset[Fact]:
    facts = set()
    for name, array in feed.items():
        if isinstance(array, np.ndarray):
            dims = ports[name].dims or ("",) * array.ndim
            facts |= {Fact(name, axis) for axis, dim in enumerate(dims) if _is_free(dim)}
            if array.size <= _LARGEST_VALUE:
                facts.add(Fact(name))
    return frozenset(facts)


def _value(array: Any) -> Hashable:
    return array.shape, array.tobytes()


def _key_part(port: Port, facts: frozenset[Fact], /) -> Callable[[Any], Hashable] | None:
    """A function that gives all that a variant assumes about one input."""
    axes = sorted(fact.axis for fact in facts if fact.input == port.name and fact.axis is not None)
    if port.is_sequence:
        return lambda given: None if given is None else tuple([each.shape for each in given])
    part: Callable[[Any], Hashable]
    if Fact(port.name) in facts:
        part = _value
    elif not port.dims:
        part = attrgetter("shape" if axes else "ndim")
    elif axes:
        sizes = itemgetter(*axes)
        part = lambda array: sizes(array.shape)  # noqa: E731
    elif port.is_optional or port.has_default:
        part = lambda array: True  # noqa: E731
    else:
        return None
    return (lambda given: None if given is None else part(given)) if port.is_optional else part


def _churn_warning(facts: frozenset[Fact]) -> str:
    causes = [
        f"the value of {name!r}" if axis is None else f"axis {axis} of {name!r}"
        for name, axis in sorted(facts, key=str)
    ]
    return (
        f"this model is compiled anew for each change in {', '.join(causes) or 'its sequences'}, "
        f"and only {MOST_VARIANTS} such graphs are kept, so calls will be slow"
    )
