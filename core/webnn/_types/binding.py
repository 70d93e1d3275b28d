"""Reading the sizes of named dimensions off the shapes of a model's inputs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from webnn._system.errors import ValidationError
from webnn._types import Descriptor, Shape
from webnn._types.dim import Dim, Size, exact_quotient, name_of, names_in, public_name, substituted


class Source(NamedTuple):
    """An input's axis whose size is `factor` times the dimension, plus `rest`."""

    input: str
    axis: int
    factor: int
    rest: Size


def dimensions_of(tensors: Mapping[str, Descriptor]) -> list[str]:
    """The names in their shapes, each once."""
    return names_in(size for each in tensors.values() for size in each.shape)


def sources(shapes: Mapping[str, Shape], known: Iterable[str] = ()) -> dict[str, Source]:
    """For each dimension that the shapes determine, after those that its `rest` depends on."""
    found, solved = dict[str, Source](), set(known)
    axes = [
        (input, axis, size, names_in([size]))
        for input, shape in shapes.items()
        for axis, size in enumerate(shape)
        if isinstance(size, Dim)
    ]
    axes.sort(key=lambda each: name_of(each[2]) is None)  # plain names first
    readers = defaultdict(list)
    for each in axes:
        for name in each[3]:
            readers[name].append(each)
    for input, axis, size, names in axes:  # an axis comes again once one of its names is solved
        if len(unknown := set(names) - solved) != 1:
            continue
        (name,) = unknown
        rest = substituted(size, lambda n, name=name: 0 if n == name else Dim(n))  # type: ignore[misc]
        if isinstance(factor := exact_quotient(size - rest, Dim(name)), int):
            found[name] = Source(input, axis, factor, rest)
            solved.add(name)
            axes += [each for each in readers[name] if len(each[3]) > 1]
    return found


def sizing_inputs(
    inputs: Mapping[str, Descriptor], needed: Collection[str], names: Iterable[str]
) -> set[str]:
    """The `needed` inputs, and those without which a call could not tell a dimension's size."""
    kept = set(needed)
    shapes = {name: inputs[name].shape for name in sorted(inputs, key=lambda n: n not in kept)}
    found = sources({name: shape for name, shape in shapes.items() if name in kept})
    found |= sources(shapes, found)
    wanted = dict.fromkeys([*names, *names_in(size for name in kept for size in shapes[name])])
    for name in (pending := list(wanted)):
        if name not in found:
            raise ValidationError(
                f"no input tells the size of dimension {name!r}; expected one with such an axis"
            )
        if (input := found[name].input) not in kept:
            kept.add(input)
            pending += names_in(shapes[input])
    return kept


def solve(
    found: Mapping[str, Source], shapes: Mapping[str, Shape], sizes: dict[str, Size]
) -> dict[str, Size]:
    """Adds each dimension to `sizes`. The shapes may still not fit them."""
    for name, (input, axis, factor, rest) in found.items():
        own = shapes[input][axis]
        if factor == 1 and rest == 0 and type(own) is int and own >= 0:  # the usual case, quickly
            sizes[name] = own
            continue
        own -= substituted(rest, sizes.__getitem__)
        sizes[name] = Dim.max(own // factor, 0)
    return sizes


def wrong_shape(
    name: str, shape: Shape, declared: Shape, sizes: Mapping[str, Size], found: Mapping[str, Source]
) -> ValidationError:
    facts = [
        f"{public_name(each)} is {sizes[each]}"
        + (
            f" in input {found[each].input!r}"
            if each in found and found[each].input != name
            else ""
        )
        for each in names_in(declared)
        if each in sizes
    ]
    where = f", where {' and '.join(facts)}" if facts else ""
    expected = ", ".join(map(str, declared))
    return ValidationError(f"input {name!r} has shape {list(shape)}; expected [{expected}]{where}")


def bound_shapes(
    inputs: Mapping[str, Descriptor], bindings: Mapping[str, int | Shape]
) -> dict[str, Size]:
    """The size of each dimension that `bindings` fixes or renames.

    A size also goes to the axes that merely share its name, unless their input's shape is given.
    """
    names = dimensions_of(inputs)
    public = Counter(map(public_name, names))
    by_name, whole = dict[str, Size](), dict[str, Shape]()
    for key, given in bindings.items():
        shape = given if isinstance(given, tuple) else (given,)
        if key in public and len(shape) == 1:
            by_name[key] = shape[0]
        elif key in inputs:
            whole[key] = shape
            if len(shape) != inputs[key].rank:
                raise wrong_shape(key, shape, inputs[key].shape, {}, {})
        elif key in public:
            raise ValidationError(f"shapes[{key!r}] is {list(shape)}; a dimension takes one size")
        else:
            raise ValidationError(
                f"shapes names {key!r}, which is neither an input ({list(inputs)}) "
                f"nor a free dimension ({list(public)})"
            )
    found = sources({name: inputs[name].shape for name in whole})
    sizes = solve(found, whole, {})
    for name, size in sizes.items():
        given = by_name.setdefault(public_name(name), size)
        if given != size and public[name] == 1:
            raise ValidationError(f"shapes makes dimension {name!r} both {given} and {size}")
    sizes = {n: by_name[public_name(n)] for n in names if public_name(n) in by_name} | sizes
    for name, shape in whole.items():
        declared = inputs[name].shape
        if shape != tuple(substituted(x, lambda n: sizes.get(n, Dim(n))) for x in declared):
            raise wrong_shape(name, shape, declared, sizes, found)
    return sizes
