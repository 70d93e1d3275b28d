"""Sizes that are known only when a graph runs, as formulas in named dimensions.

A formula is kept as a polynomial with integer coefficients. Its atoms are names, floor divisions,
minima, maxima and the results of broadcasting. Equal forms mean equal values, and different forms
mean only "not known".
"""

from __future__ import annotations

import functools
import hashlib
import math
import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from webnn._system.errors import ValidationError
from webnn._system.properties import cached_property

T = TypeVar("T")
Kind: TypeAlias = Literal["name", "//", "min", "max", "broadcast"]
Interval: TypeAlias = tuple[float, float]

_PROOF_DEPTH, _PROOF_EFFORT = 3, 4096  # the latter counts the terms of all cases that are tried
_SAMPLES = (0, 37, 1 << 20)  # for every name. Most false claims fail at one, and need no proof.
_MOST_TERMS, _LONGEST_TEXT, _LONGEST_PRODUCT = 1024, 1 << 16, 1 << 20
_MOST_FACTORS, _MOST_BITS = 64, 256  # of one term
_LARGEST_BOUND = 1 << 500  # two of them multiply without overflowing a float
_MOST_COMPARED = 16  # beyond so many formulas, a minimum, maximum or broadcast keeps them all
_LONGEST_NAME = 256  # a longer one is abridged in formulas, whose length is limited
_MAX_DEPTH = 64  # of atoms within atoms. Computing and saving a formula recurse over them.
_LARGEST_DIVISOR = 1 << 31  # of merged divisions, whose dividends engines compute in int64
_NAMESAKE = " @ "


class UnknownSize(TypeError):
    """The value of a `Dim` was asked for. `sizes` are those in question, where that is known."""

    def __init__(self, message: str, *sizes: object) -> None:
        super().__init__(message)
        self.sizes = sizes


class Atom(str):
    """Its text is unambiguous, so it serves to compare and to sort."""

    kind: Kind
    operands: tuple[Any, ...]
    bounds: Interval
    samples: tuple[int, ...]
    names: tuple[str, ...]
    depth: int

    def __new__(cls, text: str, kind: Kind, operands: tuple[Any, ...], bounds: Interval) -> Atom:
        if len(text) > _LONGEST_TEXT:
            raise ValidationError(f"a formula of sizes is longer than {_LONGEST_TEXT} characters")
        atom = super().__new__(cls, text)
        atom.kind, atom.operands, atom.bounds, atom.samples = kind, operands, bounds, _SAMPLES
        atom.names, atom.depth = operands, 0
        if kind != "name":
            inner = (x for each in operands for monomial in _polynomial(each) for x in monomial)
            atom.names, atom.depth = tuple(names_in(operands)), 1 + max(x.depth for x in inner)
            if atom.depth > _MAX_DEPTH:
                raise ValidationError(f"a formula of sizes is nested more than {_MAX_DEPTH} deep")
            columns = zip(*map(_samples, operands))
            atom.samples = tuple(functools.reduce(ARITHMETIC[kind], each) for each in columns)
        return atom


Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = Mapping[Monomial, int]


def _polynomial(size: Size) -> Polynomial:
    return size.terms if isinstance(size, Dim) else {(): size} if size else {}


def _require_terms(count: int) -> None:
    if count > _MOST_TERMS:
        raise ValidationError(f"a formula of sizes has more than {_MOST_TERMS} terms")


def _require_bits(number: int) -> None:
    if number.bit_length() > _MOST_BITS:
        raise ValidationError(f"a formula of sizes has a number of more than {_MOST_BITS} bits")


def _size(polynomial: Polynomial) -> Size:
    terms = {monomial: factor for monomial, factor in polynomial.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    _require_terms(len(terms))
    _require_bits(max(map(abs, terms.values())))
    if max(map(len, terms)) > _MOST_FACTORS:
        raise ValidationError(f"a formula of sizes has a product of over {_MOST_FACTORS} factors")
    size = object.__new__(Dim)
    size._adopt(terms)
    return size


def _of_atom(atom: Atom) -> Size:
    return _size({(atom,): 1})


def _times(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0 for x in a for y in b]
    low, high = min(ends), max(ends)
    return (
        min(low, _LARGEST_BOUND) if low >= -_LARGEST_BOUND else -math.inf,
        max(high, -_LARGEST_BOUND) if high <= _LARGEST_BOUND else math.inf,
    )


def _spelled(terms: Polynomial) -> str:
    text = ""
    for monomial, factor in terms.items():
        is_alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and text))
        parts = [f"({a})" if a.kind == "//" and not is_alone else a for a in monomial]
        if abs(factor) != 1 or not parts:
            parts.insert(0, str(abs(factor)))
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + "*".join(parts)
    return text


def _operand_text(size: Size) -> str:
    is_simple = isinstance(size, int) or ((atom := atom_of(size)) and atom.kind != "//")
    return repr(size) if is_simple else f"({size!r})"


def _binary(function: Callable[[Size, Size], Size], *, swap: bool = False) -> Any:
    def method(self: Dim, other: Any) -> Any:
        if type(other) is not int and not isinstance(other, Dim):
            if not hasattr(other, "__index__"):
                return self._with_fraction(other)
            other = operator.index(other)
        return function(other, self) if swap else function(self, other)

    return method


def sum_of(sizes: Iterable[Size]) -> Size:
    """As `sum`, but it makes no formula for each partial sum."""
    total: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, factor in _polynomial(size).items():
            total[monomial] = total.get(monomial, 0) + factor
    return _size(total)


@functools.lru_cache(4096)
def _add(a: Size, b: Size) -> Size:
    return sum_of((a, b))


@functools.lru_cache(4096)
def _multiply(a: Size, b: Size) -> Size:
    _require_terms(len(_polynomial(a)) * len(_polynomial(b)))
    product: dict[Monomial, int] = {}
    for left, x in _polynomial(a).items():
        for right, y in _polynomial(b).items():
            monomial = tuple(sorted(left + right))
            product[monomial] = product.get(monomial, 0) + x * y
    if sum(len(atom) for monomial in product for atom in monomial) > _LONGEST_PRODUCT:
        raise ValidationError(f"a product of sizes is longer than {_LONGEST_PRODUCT} characters")
    return _size(product)


@functools.lru_cache(4096)
def _subtract(a: Size, b: Size) -> Size:
    return _add(a, _multiply(b, -1))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """The formula that gives `a` when multiplied by `b`, if there is one."""
    if not _polynomial(b):
        return None
    lead, lead_factor = next(iter(_polynomial(b).items()))
    quotient: Size = 0
    while rest := _polynomial(a):
        monomial, factor = next(iter(rest.items()))
        atoms = list(monomial)
        for atom in lead:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % lead_factor:
            return None
        step = _size({tuple(atoms): factor // lead_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def _quotient_atom(a: Size, b: Size, interval: Interval) -> Size:
    return _of_atom(Atom(f"{_operand_text(a)}//{_operand_text(b)}", "//", (a, b), interval))


def _divide_by_number(a: Size, b: int) -> Size:
    whole = _size({monomial: factor // b for monomial, factor in _polynomial(a).items()})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    constant = rest.terms.get((), 0)
    common = math.gcd(b, *_polynomial(rest - constant).values())
    rest, b = _size({m: factor // common for m, factor in rest.terms.items()}), b // common
    for monomial, factor in _polynomial(rest).items():
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "//":
            inner, divisor = monomial[0].operands
            if isinstance(divisor, int) and divisor * b <= _LARGEST_DIVISOR:
                # (x // d + y) // b is (x + y * d) // (d * b)
                numerator: Size = inner + (rest - _of_atom(monomial[0])) * divisor
                return whole + numerator // (divisor * b)
    low, high = (end // b if math.isfinite(end) else end for end in bounds(rest))
    return whole + (int(low) if low == high else _quotient_atom(rest, b, (low, high)))


@functools.lru_cache(4096)
def _divide(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        if b == 0:
            raise ZeroDivisionError(f"{a} is divided by 0")
        return _divide_by_number(a, b) if b > 0 else _divide_by_number(-a, -b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    is_natural = min(bounds(a)[0], bounds(b)[0]) >= 0
    return _quotient_atom(a, b, (0, bounds(a)[1]) if is_natural else (-math.inf, math.inf))


def _modulo(a: Size, b: Size) -> Size:
    return a - a // b * b


# A type checker takes a Dim for an int, so that one signature serves fixed and free sizes.
if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


class Dim(_Number):
    """A size that is known only when the graph runs: a name, or a formula of names.

    It takes `+ - * // %`, and a result that is constant is an int. `==` compares formulas. It has
    no value yet, so `int()`, `bool()` and ordering raise `TypeError`.

    >>> b = webnn.GraphBuilder()
    >>> x = b.input("x", ["rows", 4])
    >>> b.reshape(x, [x.shape[0] * 2, 2]).shape == (2 * webnn.Dim("rows"), 2)
    True
    """

    __array_ufunc__ = None  # so that a NumPy integer on the left reaches the reflected methods
    terms: Polynomial
    """The formula as a polynomial, with the coefficient of each product."""

    _key: tuple[tuple[Monomial, int], ...]
    _hash: int

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a dimension's name is {name!r}; expected a string that is not empty")
        text = name if name.isidentifier() else repr(name)
        if len(text) > _LONGEST_NAME:
            text = f"{name[:32]!r}#{hashlib.sha256(repr(name).encode()).hexdigest()}"
        self._adopt({(Atom(text, "name", (name,), (0, math.inf)),): 1})

    def _adopt(self, terms: Polynomial) -> None:
        # The highest degree first, which is an order that long division can follow.
        key = tuple(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        vars(self).update(terms=MappingProxyType(dict(key)), _key=key, _hash=hash(key))

    @cached_property
    def _text(self) -> str:
        return _spelled(self.terms)

    @cached_property
    def _names(self) -> list[str]:
        atoms = (atom for monomial in self.terms for atom in monomial)
        return list({name: None for atom in atoms for name in atom.names})

    @cached_property
    def _bounds(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in self._key:
            interval: Interval = factor, factor
            for atom in monomial:
                interval = _times(interval, atom.bounds)
            low, high = low + interval[0], high + interval[1]
        return low, high

    @cached_property
    def _samples(self) -> tuple[int, ...]:
        totals = [0] * len(_SAMPLES)
        for monomial, factor in self._key:
            for index in range(len(totals)):
                totals[index] += factor * math.prod([atom.samples[index] for atom in monomial])
        return tuple(totals)

    @staticmethod
    def min(*sizes: Size) -> Size:
        """The least of the sizes."""
        return _extreme("min", sizes)

    @staticmethod
    def max(*sizes: Size) -> Size:
        """The greatest of the sizes."""
        return _extreme("max", sizes)

    __add__ = _binary(_add)
    __radd__ = _binary(_add)
    __sub__ = _binary(_subtract)
    __rsub__ = _binary(_subtract, swap=True)
    __mul__ = _binary(_multiply)
    __rmul__ = _binary(_multiply)
    __floordiv__ = _binary(_divide)
    __rfloordiv__ = _binary(_divide, swap=True)
    __mod__ = _binary(_modulo)
    __rmod__ = _binary(_modulo, swap=True)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def _refuse(self, *_: object) -> Any:
        raise UnknownSize(f"the size {self} has no value until the graph runs", self)

    def _with_fraction(self, other: object) -> Any:
        """The result would be no integer. An `Operand` gets its turn."""
        return self._refuse() if isinstance(other, Real | Dim) else NotImplemented

    def _ordered(self, other: object) -> Any:
        """An `Operand`, which lies in a higher layer, gets its turn."""
        return NotImplemented if hasattr(other, "_builder") else self._refuse()

    __truediv__ = __rtruediv__ = _with_fraction
    __lt__ = __le__ = __gt__ = __ge__ = _ordered
    __bool__ = __int__ = __index__ = __float__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return from_tree, (as_tree(self),)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Dim is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Dim is immutable")

    def __str__(self) -> str:
        name = name_of(self)
        return public_name(name) if name else self._text

    def __repr__(self) -> str:
        return self._text


Size: TypeAlias = int | Dim


def atom_of(size: Size) -> Atom | None:
    """The atom that the size is, with nothing added or multiplied."""
    if isinstance(size, Dim) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None
    return None


def name_of(size: Size) -> str | None:
    atom = atom_of(size)
    return atom.operands[0] if atom and atom.kind == "name" else None


def namesake(name: str, place: str) -> Dim:
    """For a file whose names cannot be trusted: it prints as `name`, but has a size of its own."""
    return Dim(f"{name}{_NAMESAKE}{place}")


def public_name(name: str) -> str:
    """A dimension's name as its file gave it."""
    return name.partition(_NAMESAKE)[0]


def is_fixed(sizes: Iterable[object]) -> bool:
    """Whether no size is a `Dim`."""
    return Dim not in map(type, sizes)


def names_in(sizes: Iterable[Size]) -> list[str]:
    return list({name: None for size in sizes if isinstance(size, Dim) for name in size._names})


def bounds(size: Size) -> Interval:
    """The size lies within these for all values of its names, none of which is negative."""
    return size._bounds if isinstance(size, Dim) else (size, size)


def _samples(size: Size) -> tuple[int, ...]:
    return size._samples if isinstance(size, Dim) else (size,) * len(_SAMPLES)


def _is_at_most(a: Size, b: Size) -> bool:
    return all(map(operator.le, _samples(a), _samples(b))) and is_natural(b - a)


@functools.lru_cache(4096)
def is_natural(size: Size, depth: int = _PROOF_DEPTH, effort: int = _PROOF_EFFORT) -> bool:
    """Whether it can be shown that the size is never negative."""
    if min(_samples(size)) < 0:
        return False
    if (low := bounds(size)[0]) >= 0 or not depth:
        return low >= 0
    terms = _polynomial(size)
    parts = [(m[0], factor) for m, factor in terms.items() if len(m) == 1 and m[0].kind != "name"]
    cases = sum(len(atom.operands) for atom, _ in parts)
    if not cases or (effort := effort // cases) < len(terms):
        return False
    for atom, factor in parts:
        rest = size - _of_atom(atom) * factor
        if atom.kind == "//":
            a, b = atom.operands
            if isinstance(b, int):  # b times the quotient is from a - b + 1 to a
                least = rest * b + (a - b + 1 if factor > 0 else a) * factor
                if is_natural(least + b - 1, depth - 1, effort):
                    return True
        else:
            proofs = (is_natural(rest + each * factor, depth - 1, effort) for each in atom.operands)
            if (any if atom.kind == ("max" if factor > 0 else "min") else all)(proofs):
                return True
    return False


@functools.lru_cache(4096)
def may_be_zero(size: Size) -> bool:
    """False where it can be shown never to be."""
    if isinstance(size, int):
        return size == 0
    constant = size.terms.get((), 0)
    if constant % known_divisor(size - constant):
        return False
    return not is_natural(size - 1) and not is_natural(-size - 1)


@functools.lru_cache(4096)
def broadcast_size(a: Size, b: Size) -> Size:
    """The one of two sizes that is not 1, given that they broadcast."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    for size in a, b:
        if not may_be_zero(size - 1):
            return size
    parts = sorted({*broadcast_parts(a), *broadcast_parts(b)}, key=repr)
    formulas = [part for part in parts if not name_of(part)]
    # Beside `n`, drop a formula that is 1 where `n` is 1: in either case the result is `n`.
    for name in names_in(formulas) if len(formulas) <= _MOST_COMPARED else ():
        if Dim(name) in parts:
            at_one = substitution(lambda each, name=name: 1 if each == name else Dim(each))
            parts = [part for part in parts if name_of(part) or at_one(part) != 1]
    if len(parts) == 1:
        return parts[0]
    text, highest = f"broadcast({', '.join(map(repr, parts))})", max(bounds(a)[1], bounds(b)[1])
    lowest = min(0, bounds(a)[0], bounds(b)[0])
    return _of_atom(Atom(text, "broadcast", tuple(parts), (lowest, highest)))


def broadcasts_in(sizes: Iterable[object], seen: set[Atom]) -> Iterator[Size]:
    """The results of broadcasting within the formulas. It skips the atoms `seen`, and adds more."""
    for size in sizes:
        for monomial in size.terms if isinstance(size, Dim) else ():
            for atom in monomial:
                if atom.kind != "name" and atom not in seen:
                    seen.add(atom)
                    yield from broadcasts_in(atom.operands, seen)
                    if atom.kind == "broadcast":
                        yield _of_atom(atom)


def broadcast_parts(size: Size) -> tuple[Size, ...]:
    atom = atom_of(size)
    return atom.operands if atom and atom.kind == "broadcast" else (size,)


@functools.lru_cache(4096)
def _extreme(kind: Literal["min", "max"], sizes: tuple[Size, ...]) -> Size:
    choose = min if kind == "min" else max
    sizes = tuple(size if isinstance(size, Dim) else operator.index(size) for size in sizes)

    def yields(size: Size, to: Size) -> bool:
        return _is_at_most(to, size) if kind == "min" else _is_at_most(size, to)

    if not any(isinstance(size, Dim) for size in sizes):
        return choose(sizes)
    kept: list[Size] = []
    for given in sizes:
        atom = atom_of(given)
        # The parts of one atom have been compared with each other already.
        parts = atom.operands if atom and atom.kind == kind else [given]
        if len(kept) + len(parts) > _MOST_COMPARED:
            kept = list(dict.fromkeys([*kept, *parts]))
            continue
        new = [size for size in parts if not any(yields(size, other) for other in kept)]
        kept = [other for other in kept if not any(yields(other, size) for size in new)] + new
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=repr)
    lows, highs = zip(*map(bounds, kept))
    text = f"{kind}({', '.join(map(repr, kept))})"
    return _of_atom(Atom(text, kind, tuple(kept), (choose(lows), choose(highs))))


def opaque_max(sizes: Iterable[Size]) -> Size:
    """The greatest of 0 and the sizes, for a size that is only ever computed.

    Nothing is simplified, and the text is a digest, so it stays cheap for many long formulas.
    """
    distinct = set(sizes)
    number = max([0, *(size for size in distinct if not isinstance(size, Dim))])
    formulas = sorted((size for size in distinct if isinstance(size, Dim)), key=repr)
    if not formulas:
        return number
    operands = *formulas, number
    text = f"max(#{hashlib.sha256(repr(operands).encode()).hexdigest()})"
    return _of_atom(Atom(text, "max", operands, (number, math.inf)))


def ceil_div(a: Any, b: Any) -> Any:
    """For a positive `b`, and for integers, sizes and a kernel's registers alike."""
    return (a + (b - 1)) // b


def is_multiple(size: Size, divisor: int) -> bool:
    """Whether it is known to be."""
    return all(factor % divisor == 0 for factor in _polynomial(size).values())


def known_divisor(size: Size) -> int:
    """The greatest number that is known to divide the size."""
    return math.gcd(*_polynomial(size).values())


def _in_pairs(apply: Callable[..., T], kind: str, parts: list[T]) -> T:
    """As `reduce`, but a long sum becomes a shallow tree."""
    while len(parts) > 1:
        joined = [apply(kind, a, b) for a, b in zip(parts[::2], parts[1::2])]
        parts = joined + parts[2 * len(joined) :]
    return parts[0]


def interpret(size: Size, apply: Callable[..., T], known: dict[Any, T]) -> T:
    """Compute a size in any arithmetic, each part of it once.

    `apply(kind, *operands)` takes "number", "name", "+", "*", "//", "min", "max" and "broadcast".
    `known` keeps the parts from call to call.
    """

    def of_atom(atom: Atom) -> T:
        if atom.kind == "name":
            return apply("name", *atom.operands)
        return _in_pairs(apply, atom.kind, [interpret(x, apply, known) for x in atom.operands])

    def of_monomial(monomial: Monomial) -> T:
        if monomial not in known:
            head, last = monomial[:-1], monomial[-1:]
            known[monomial] = (
                apply("*", of_monomial(head), of_monomial(last)) if head else of_atom(*last)
            )
        return known[monomial]

    def of_term(monomial: Monomial, factor: int) -> T:
        if factor == 1 and monomial:
            return of_monomial(monomial)
        number = interpret(factor, apply, known)
        return apply("*", of_monomial(monomial), number) if monomial else number

    if size not in known:
        if isinstance(size, Dim):
            known[size] = _in_pairs(apply, "+", [of_term(*term) for term in size.terms.items()])
        else:
            known[size] = apply("number", size)
    return known[size]


def _quotient_or_zero(a: Any, b: Any) -> Any:
    """Only the sizes of empty tensors are ever divided by 0."""
    return 0 if b == 0 else a // b


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": _quotient_or_zero,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}
_SYMBOLIC: dict[str, Any] = ARITHMETIC | {
    "min": Dim.min,
    "max": Dim.max,
    "broadcast": broadcast_size,
}


def as_tree(size: Size) -> Any:
    """A number, a name, or a list of an operation and two trees."""

    def apply(kind: str, *operands: Any) -> Any:
        return [kind, *operands] if kind in ARITHMETIC else operands[0]

    return interpret(size, apply, {})


def from_tree(tree: Any) -> Size:
    """The size that `as_tree` wrote as nested lists. Anything else is a `ValidationError`."""
    pending, sizes = [tree], list[Size]()
    while pending:  # a file may nest it more deeply than Python recurses
        match item := pending.pop():
            case [str(kind), a, b] if kind in _SYMBOLIC:
                pending += _SYMBOLIC[kind], b, a
            case str() if item:
                sizes.append(Dim(item))
            case _ if callable(item):
                sizes[-2:] = [item(*sizes[-2:])]
            case _ if type(item) is int:
                sizes.append(item)
            case _:
                raise ValidationError(
                    f"a formula of sizes has {reprlib.repr(item)}; expected an integer, a name, "
                    f"or a list of one of {list(_SYMBOLIC)} and two formulas"
                )
        if sizes and type(sizes[-1]) is int:
            _require_bits(sizes[-1])
    return sizes[0]


def substitution(value_of: Callable[[str], Size]) -> Callable[[Size], Size]:
    """A function that replaces each name in a size by a number or by another formula."""
    known: dict[Any, Any] = {}

    def apply(kind: str, *operands: Any) -> Any:
        if kind in _SYMBOLIC:
            return _SYMBOLIC[kind](*operands)
        return value_of(*operands) if kind == "name" else operands[0]

    return lambda size: interpret(size, apply, known) if isinstance(size, Dim) else size


def substituted(size: Size, value_of: Callable[[str], Size]) -> Size:
    """The size with each name replaced by `value_of(name)`."""
    return substitution(value_of)(size)
