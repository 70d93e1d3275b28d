"""The kernel language as OpenCL C 1.2."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from webnn.compiler.language.code import Code
from webnn.compiler.language.registers import Pointer, Register, Space

_TYPES = {
    "float32": "float", "int64": "long", "uint64": "ulong", "int32": "int", "uint32": "uint",
    "uint16": "ushort", "int8": "char", "uint8": "uchar", "index": "int", "bool": "int",
}  # fmt: skip
_IDENTIFIERS = {"task": "get_group_id", "tasks": "get_num_groups", "member": "get_local_id"}
_SMALLEST_NORMAL = 2.0**-126
_ALL_BUT_SIGN = 0x7FFFFFFF


def _vector(name: str, lanes: int) -> str:
    return name if lanes == 1 else f"{name}{lanes}"


def _spelled(type: str, lanes: int = 1) -> str:
    return _vector(_TYPES[type], lanes)


def _pointer_type(pointer: Pointer, lanes: int = 1) -> str:
    return f"{pointer.space} {'const ' * pointer.is_read_only}{_spelled(pointer.type, lanes)} *"


class OpenClCode(Code):
    """A kernel that takes a buffer for each view, then each one's offset, then the parameters.

    Last comes its scratch memory, if it `uses_scratch`. A bool is an int, which is 1 for true in a
    scalar and -1 in a vector. A device that `rounds_exactly` does so in division and sqrt.

    A CPU's inner loops use no built-in function. PoCL inlines those only on the few CPUs for which
    its library was built, and elsewhere each call spills every register.
    """

    def __init__(self, is_cpu: bool, group: int, rounds_exactly: bool) -> None:
        super().__init__(is_cpu, group)
        self._rounds_exactly, self._depth = rounds_exactly, 1
        self._written: set[int] = set()
        self._unaligned: set[str] = set()  # types of vectors
        self.uses_scratch = False

    def source(self, name: str, types: Sequence[str], parameters: int) -> str:
        """`types` are those of the views in memory."""
        numbers = range(len(types))
        arguments = [
            *(
                f"global {'const ' * (n not in self._written)}{_TYPES[types[n]]} *restrict b{n}"
                for n in numbers
            ),
            *(f"int o{n}" for n in numbers),
            *(f"int p{n}" for n in range(parameters)),
            *["local float *scratch"] * self.uses_scratch,
        ]
        size = f"__attribute__((reqd_work_group_size({self.group}, 1, 1)))"
        offsets = "  " + " ".join(f"b{n} += o{n};" for n in numbers)
        header = f"kernel {size} void {name}({', '.join(arguments)}) {{"
        typedefs = [
            f"  typedef struct __attribute__((packed)) {{ {each} v; }} unaligned_{each};"
            for each in sorted(self._unaligned)
        ]
        return "\n".join([header, *typedefs, offsets, *self._prologue, *self._body, "}"])

    def _line(self, text: str) -> None:
        self._lines.append("  " * (self._depth if self._lines is self._body else 1) + text)

    def _let(self, kind: str, expression: str, *, is_pure: bool = True) -> str:
        name = self._defined.get(f"{kind} {expression}") if is_pure else None
        if name is None:
            self._line(f"{kind} {(name := self._name())} = {expression};")
            if is_pure:
                self._defined[f"{kind} {expression}"] = name
        return name

    def _register(
        self, expression: str, type: str, lanes: int = 1, *, is_pure: bool = True
    ) -> Register:
        name = self._let(_spelled(type, lanes), expression, is_pure=is_pure)
        return Register(self, name, type, lanes)

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._line(header + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def literal(self, number: float, type: str = "float32", lanes: int = 1) -> Register:
        if type == "float32":
            with np.errstate(over="ignore"):
                single = float(np.float32(number))
            special = "NAN" if math.isnan(single) else f"{'-' * (single < 0)}INFINITY"
            text = f"{single.hex()}f" if math.isfinite(single) else special
        else:
            whole, suffix = int(number), "L" * type.endswith("64")
            # The lowest integer has no literal of its own type.
            text = (
                f"{whole + 1}{suffix} - 1"
                if whole < 0
                else f"{whole}{'U' * (type[0] == 'u')}{suffix}"
            )
        return Register(self, f"(({_spelled(type, lanes)})({text}))", type, lanes, number)

    def _unsigned(self, x: Register) -> str:
        return f"as_u{_spelled(x.type, x.lanes).removeprefix('u')}({x.text})"

    def binary(self, symbol: str, a: Register, b: Register) -> Register:
        wraps = symbol in ("+", "-", "*", "<<") and a.type in ("int32", "int64")
        if wraps or symbol in ("//", "%"):  # signed overflow is undefined, and signed division slow
            unsigned = f"{self._unsigned(a)} {symbol.replace('//', '/')} {self._unsigned(b)}"
            return self._register(f"as_{_spelled(a.type, a.lanes)}({unsigned})", a.type, a.lanes)
        result = self._register(f"{a.text} {symbol} {b.text}", a.type, a.lanes)
        if symbol == "/" and a.is_float:
            return self._refined(result, result, b, a, b)
        return result

    def _refined(self, estimate: Register, *terms: Register) -> Register:
        """OpenCL allows 2.5 ULP in division and 3 in sqrt. A step of Newton's method mends it.

        The terms are x, y, z and the slope, where x * y should be z.
        """
        if self._rounds_exactly:
            return estimate
        x, y, z, slope = (each.text for each in terms)
        step = f"{estimate.text} + fma(-{x}, {y}, {z}) / {slope}"
        better = self._register(step, "float32", estimate.lanes)
        is_normal = (abs(better) >= _SMALLEST_NORMAL) & (abs(better) < math.inf)
        return self.select(is_normal, better, estimate)

    def compare(self, symbol: str, a: Register, b: Register) -> Register:
        test = f"{a.text} {symbol} {b.text}"
        if symbol == "in":
            test = f"{self._unsigned(a)} < {self._unsigned(b)}"
        elif a.type.endswith("64"):
            test = f"convert_{_spelled('bool', a.lanes)}({test})"
        return self._register(test, "bool", a.lanes)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        mask = condition.text
        if condition.lanes > 1 and a.type.endswith("64"):
            mask = f"convert_long{a.lanes}({mask})"
        return self._register(f"{mask} ? {a.text} : {b.text}", a.type, a.lanes)

    def function(self, name: str, *operands: Register) -> Register:
        x, texts = operands[0], [each.text for each in operands]
        if name == "fabs" and self.is_cpu:
            return (x.reinterpret("uint32") & _ALL_BUT_SIGN).reinterpret("float32")
        template = {"neg": "-{}", "fma": "{} * {} + {}"}.get(name)
        call = template.format(*texts) if template else f"{name}({', '.join(texts)})"
        result = self._register(call, x.type, x.lanes)
        return (
            self._refined(result, result, result, x, result + result) if name == "sqrt" else result
        )

    def convert(self, x: Register, type: str) -> Register:
        text = f"{x.text} & 1" if x.type == "bool" else x.text
        return self._register(f"convert_{_spelled(type, x.lanes)}({text})", type, x.lanes)

    def reinterpret(self, x: Register, type: str) -> Register:
        return self._register(f"as_{_spelled(type, x.lanes)}({x.text})", type, x.lanes)

    def broadcast(self, x: Register, lanes: int) -> Register:
        text = f"-{x.text}" if x.type == "bool" else x.text
        return self._register(f"({_spelled(x.type, lanes)})({text})", x.type, lanes)

    def shuffle(self, x: Register, lanes: Sequence[int]) -> Register:
        chosen = "".join(f"{lane:x}" for lane in lanes)
        return self._register(f"{x.text}.s{chosen}", x.type, len(lanes))

    def vector(self, scalars: Sequence[Register]) -> Register:
        type, texts = scalars[0].type, ", ".join(each.text for each in scalars)
        return self._register(f"({_spelled(type, len(scalars))})({texts})", type, len(scalars))

    def from_float16(self, bits: Register) -> Register:
        """Through memory, which needs no extension."""
        self.write(cell := self.allocate("uint16", bits.lanes, "private"), bits)
        load = f"{_vector('vload_half', bits.lanes)}(0, (private half *){cell.text})"
        return self._register(load, "float32", bits.lanes, is_pure=False)

    def to_float16(self, x: Register) -> Register:
        cell = self.allocate("uint16", x.lanes, "private")
        self._line(
            f"{_vector('vstore_half', x.lanes)}_rte({x.text}, 0, (private half *){cell.text});"
        )
        return self.read(cell, x.lanes)

    def buffer(self, number: int, type: str, *, writes: bool) -> Pointer:
        if writes:
            self._written.add(number)
        return Pointer(self, f"b{number}", type, "global", not writes)

    def parameter(self, number: int) -> Register:
        return Register(self, f"p{number}", "index")

    def scratch_memory(self) -> Pointer:
        self.uses_scratch = True
        return Pointer(self, "scratch", "float32", "local")

    def allocate(self, type: str, size: int, space: Space) -> Pointer:
        name, alignment = self._name(), 64 if self.is_cpu else 16
        array = f"{space} {_TYPES[type]} {name}[{size}] __attribute__((aligned({alignment})));"
        self._prologue.append(f"  {array}")
        return Pointer(self, name, type, space)

    def advanced(self, pointer: Pointer, elements: Register) -> Pointer:
        name = self._let(_pointer_type(pointer), f"{pointer.text} + {elements.text}")
        return Pointer(self, name, pointer.type, pointer.space, pointer.is_read_only)

    def select_pointer(self, condition: Register, a: Pointer, b: Pointer) -> Pointer:
        return replace(
            a, text=self._let(_pointer_type(a), f"{condition.text} ? {a.text} : {b.text}")
        )

    def _as_vector(self, pointer: Pointer, lanes: int, is_aligned: bool) -> str | None:
        """GPUs move a vector at once only through a pointer to vectors, which must be aligned."""
        if lanes == 1:
            return f"*{pointer.text}"
        if self.is_cpu:
            self._unaligned.add(vector := _spelled(pointer.type, lanes))
            return f"(({pointer.space} unaligned_{vector} *){pointer.text})->v"
        return f"*({_pointer_type(pointer, lanes)}){pointer.text}" if is_aligned else None

    def read(self, pointer: Pointer, lanes: int, *, is_aligned: bool = False) -> Register:
        load = self._as_vector(pointer, lanes, is_aligned) or f"vload{lanes}(0, {pointer.text})"
        return self._register(load, pointer.type, lanes, is_pure=pointer.is_read_only)

    def write(self, pointer: Pointer, x: Register, *, is_aligned: bool = False) -> None:
        target = self._as_vector(pointer, x.lanes, is_aligned)
        self._line(
            f"{target} = {x.text};" if target else f"vstore{x.lanes}({x.text}, 0, {pointer.text});"
        )

    def prefetch(self, pointer: Pointer) -> None:
        self._line(f"prefetch({pointer.text}, 1);")

    def declare(self, like: Register) -> str:
        self._line(f"{_spelled(like.type, like.lanes)} {(name := self._name())};")
        return name

    def assign(self, name: str, x: Register) -> None:
        self._line(f"{name} = {x.text};")

    def fetch(self, name: str, like: Register) -> Register:
        return self._register(name, like.type, like.lanes, is_pure=False)

    @contextmanager
    def counted_loop(
        self, start: Register, stop: Register, step: Register, unroll: bool
    ) -> Iterator[Register]:
        if unroll:
            self._line("#pragma unroll")
        i = self._name()
        with self._block(f"for (int {i} = {start.text}; {i} < {stop.text}; {i} += {step.text})"):
            yield Register(self, i, "index")

    def branch(
        self, condition: Register, is_rare: bool
    ) -> tuple[AbstractContextManager[None], ...]:
        return self._block(f"if ({condition.text})"), self._block("else")

    def identifier(self, name: str) -> Register:
        return self._register(f"(int){_IDENTIFIERS[name]}(0)", "index")

    def barrier(self) -> None:
        self._line("barrier(CLK_LOCAL_MEM_FENCE);")
