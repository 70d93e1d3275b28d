"""The kernel language as LLVM IR, for CPUs."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from webnn._types.dim import Size
from webnn.compiler.language import amx, conversions
from webnn.compiler.language.code import Code, Lanes
from webnn.compiler.language.dots import (
    AMX_BFLOAT16,
    AMX_INT8,
    BFLOAT16,
    PMADDUBSW,
    PMADDWD,
    SDOT,
    VNNI,
    VNNI_REVERSED,
    Dot,
)
from webnn.compiler.language.registers import Int, Pointer, Register, Space, select

_FLOATS = {"float16": "half", "float32": "float", "float64": "double"}
_BINARY = {  # for floats, signed integers and unsigned ones
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "//": ("", "udiv", "udiv"),
    "%": ("", "urem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "in": ("", "icmp ult", ""),
}
# LLVM takes each loop for 32 trips, so only the longest odds outweigh a deep nest of them.
_RARELY = f', !prof !{{!"branch_weights", i32 1, i32 {2**31 - 1}}}'
_LEADING_TYPE = re.compile(r"^(?:<.*?>|\w+)", re.MULTILINE)
_INTRINSICS = {"fabs": "fabs", "sqrt": "sqrt", "fma": "fmuladd"}
_DOTS = {  # the intrinsic for so many lanes, and the type of its factors
    VNNI: ({16: "x86.avx512.vpdpbusd.512", 8: "x86.avx512.vpdpbusd.256"}, "i32", 1),
    SDOT: ({4: "aarch64.neon.sdot.v4i32.v16i8"}, "i8", 4),
    PMADDWD: (
        {16: "x86.avx512.pmaddw.d.512", 8: "x86.avx2.pmadd.wd", 4: "x86.sse2.pmadd.wd"},
        "i16",
        2,
    ),
    PMADDUBSW: ({16: "x86.avx512.pmaddubs.w.512", 8: "x86.avx2.pmadd.ub.sw"}, "i8", 4),
    BFLOAT16: ({16: "x86.avx512bf16.dpbf16ps.512"}, "bfloat", 2),
}
_TILE_PRODUCTS = {AMX_INT8: "tdpbusd", AMX_BFLOAT16: "tdpbf16ps"}
_PACKING = {  # by lanes: from floats to 32 bits, to 16 bits, and to unsigned bytes
    16: (
        "llvm.x86.avx512.mask.cvtps2dq.512",
        "llvm.x86.avx512.packssdw.512",
        "llvm.x86.avx512.packuswb.512",
    ),
    8: ("llvm.x86.avx.cvt.ps2dq.256", "llvm.x86.avx2.packssdw", "llvm.x86.avx2.packuswb"),
}


def _bits(type: str) -> int:
    return {"bool": 1, "index": 64}.get(type) or int(type.lstrip("abcdefghijklmnopqrstuvwxyz"))


@functools.cache
def spelled(type: str, lanes: int = 1) -> str:
    scalar = _FLOATS.get(type) or f"i{_bits(type)}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def typed(x: Register) -> str:
    return f"{spelled(x.type, x.lanes)} {x.text}"


def _suffix(type: str, lanes: int) -> str:
    return f"v{lanes}" * (lanes > 1) + f"{'f' if type in _FLOATS else 'i'}{_bits(type)}"


def _mask(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


class LlvmModule:
    """Functions, and the declarations that they need. Other dots than `dots` are spelled out."""

    def __init__(
        self,
        triple: str,
        *,
        converts_float16: bool = True,
        dots: Collection[Dot] = (),
        x86_lanes: int = 0,
    ) -> None:
        self.triple, self.converts_float16, self.dots = triple, converts_float16, dots
        self.x86_lanes = x86_lanes  # 16 with AVX-512, 8 with AVX2, or else 0
        self.declarations: dict[str, None] = {}
        self.functions: list[str] = []

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.triple}"', *self.declarations, *self.functions])


class LlvmCode(Code):
    """A function `(bases, arguments, task, tasks, scratch)`.

    `arguments` holds 64-bit words: for each of the `views` the number of a base address and an
    offset in bytes, and then the parameters.
    """

    signature = "ptr %bases, ptr %arguments, i64 %task, i64 %tasks, ptr %scratch"
    interleave = 4

    def __init__(self, module: LlvmModule, views: int = 0) -> None:
        super().__init__(is_cpu=True)
        self._module, self._views, self._block = module, views, "entry"
        self._buffers: dict[int, str] = {}

    def finish(self, name: str, result: Register | None = None) -> None:
        kind = "void" if result is None else spelled(result.type)
        header = f"define {kind} @{name}({self.signature}) nounwind {{"
        ending = "ret void" if result is None else f"ret {typed(result)}"
        lines = [header, "entry:", *self._prologue, *self._body, ending, "}"]
        self._module.functions.append("\n".join(lines))

    def _let(self, expression: str, *, is_pure: bool = True) -> str:
        name = self._defined.get(expression) if is_pure else None
        if name is None:
            self._lines.append(f"{(name := '%' + self._name())} = {expression}")
            if is_pure:
                self._defined[expression] = name
        return name

    def _register(self, expression: str, type: str, lanes: int = 1) -> Register:
        return Register(self, self._let(expression), type, lanes)

    def _call(self, result: str, name: str, *arguments: str) -> str:
        """Each argument is its type, a space and its value."""
        types = ", ".join(_LEADING_TYPE.findall("\n".join(arguments)))
        self._module.declarations[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(arguments)})"

    def _begin(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def literal(self, number: float, type: str = "float32", lanes: int = 1) -> Register:
        if type == "float32":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.float32(number)).hex()
        else:
            text = str(int(number))
        return Register(
            self, text if lanes == 1 else f"splat ({spelled(type)} {text})", type, lanes, number
        )

    def _instruction(self, symbol: str, a: Register, b: Register) -> str:
        name = _BINARY[symbol][0 if a.is_float else 1 if a.is_signed else 2]
        return f"{name} {typed(a)}, {b.text}"

    def binary(self, symbol: str, a: Register, b: Register) -> Register:
        return self._register(self._instruction(symbol, a, b), a.type, a.lanes)

    def compare(self, symbol: str, a: Register, b: Register) -> Register:
        return self._register(self._instruction(symbol, a, b), "bool", a.lanes)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self._register(f"select {typed(condition)}, {typed(a)}, {typed(b)}", a.type, a.lanes)

    def function(self, name: str, *operands: Register) -> Register:
        x = operands[0]
        if name == "neg":
            return self._register(f"fneg {typed(x)}", x.type, x.lanes)
        if name in _INTRINSICS:
            intrinsic = f"llvm.{_INTRINSICS[name]}.{_suffix(x.type, x.lanes)}"
            call = self._call(spelled(x.type, x.lanes), intrinsic, *map(typed, operands))
            return self._register(call, x.type, x.lanes)
        wide = [each.to("float64") for each in operands]  # for the C library, lane by lane
        calls = [
            self._call("double", name, *(typed(each.lane(lane)) for each in wide))
            for lane in range(x.lanes)
        ]
        return self.vector([self._register(call, "float64") for call in calls]).to(x.type)

    def dot(self, dot: Dot, sums: Register, word: Register, weights: Register) -> Register:
        if dot not in self._module.dots:
            return super().dot(dot, sums, word, weights)
        if dot == PMADDUBSW:
            return self.dots(dot, sums, [(word, weights)])
        x, y, lanes = word.broadcast(sums.lanes), weights, sums.lanes
        if dot == PMADDWD:
            return sums + self._multiplied(dot, lanes, "int32", lanes, x, y.to("int16"))
        if dot == VNNI_REVERSED:
            dot, x, y = VNNI, y, x
        return self._multiplied(dot, lanes, sums.type, lanes, x, y, sums)

    def dots(
        self, dot: Dot, sums: Register, factors: Sequence[tuple[Register, Register]]
    ) -> Register:
        if dot != PMADDUBSW or dot not in self._module.dots:
            return super().dots(dot, sums, factors)
        # So few products fit 16 bits, and are widened together.
        lanes = sums.lanes
        products = (
            self._multiplied(dot, lanes, "int16", 2 * lanes, weights, word.broadcast(lanes))
            for word, weights in factors
        )
        pairs = functools.reduce(Register.__add__, products)
        ones = self.literal(1, "int16", 2 * lanes)
        return sums + self._multiplied(PMADDWD, lanes, "int32", lanes, pairs, ones)

    def _multiplied(
        self, dot: Dot, words: int, type: str, lanes: int, x: Register, y: Register, *sums: Register
    ) -> Register:
        names, element, per_word = _DOTS[dot]
        vector = f"<{words * per_word} x {element}>"
        factors = (f"{vector} {self._let(f'bitcast {typed(z)} to {vector}')}" for z in (x, y))
        call = self._call(spelled(type, lanes), f"llvm.{names[words]}", *map(typed, sums), *factors)
        return self._register(call, type, lanes)

    def tile_registers(self, dot: Dot) -> amx.TileRegisters:
        return _Amx(self, dot) if dot in self._module.dots else super().tile_registers(dot)

    def to_bfloat16(self, x: Register) -> Register:
        if BFLOAT16 not in self._module.dots or x.lanes < 16:
            return super().to_bfloat16(x)
        vector = f"<{x.lanes} x bfloat>"
        rounded = self._let(f"fptrunc {typed(x)} to {vector}")
        bits = f"bitcast {vector} {rounded} to {spelled('uint16', x.lanes)}"
        return self._register(bits, "uint16", x.lanes)

    def perform(self, intrinsic: str, *arguments: str) -> None:
        """Call one that has no result."""
        self._lines.append(self._call("void", f"llvm.{intrinsic}", *arguments))

    def _cast(self, how: str, x: Register, type: str) -> Register:
        if spelled(type) == spelled(x.type):
            return Register(self, x.text, type, x.lanes)
        return self._register(f"{how} {typed(x)} to {spelled(type, x.lanes)}", type, x.lanes)

    def convert(self, x: Register, type: str) -> Register:
        widens = _bits(type) > _bits(x.type)
        if x.is_float and type in _FLOATS:
            how = "fpext" if widens else "fptrunc"
        elif x.is_float:
            how = "fptoui" if type.startswith("u") else "fptosi"
        elif type in _FLOATS:
            how = "sitofp" if x.is_signed else "uitofp"
        else:
            how = "trunc" if not widens else "sext" if x.is_signed else "zext"
        return self._cast(how, x, type)

    def reinterpret(self, x: Register, type: str) -> Register:
        if _bits(type) > _bits(x.type):  # neighbouring lanes become one
            lanes = x.lanes * _bits(x.type) // _bits(type)
            return self._register(f"bitcast {typed(x)} to {spelled(type, lanes)}", type, lanes)
        return self._cast("bitcast", x, type)

    def broadcast(self, x: Register, lanes: int) -> Register:
        vector = spelled(x.type, lanes)
        first = self._let(f"insertelement {vector} poison, {typed(x)}, i32 0")
        shuffle = (
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return self._register(shuffle, x.type, lanes)

    def shuffle(self, x: Register, lanes: Sequence[int]) -> Register:
        if len(lanes) == 1:
            return self._register(f"extractelement {typed(x)}, i32 {lanes[0]}", x.type)
        shuffle = f"shufflevector {typed(x)}, {spelled(x.type, x.lanes)} poison, {_mask(lanes)}"
        return self._register(shuffle, x.type, len(lanes))

    def packed_bytes(self, x: Register, zero_point: Register) -> Register | None:
        lanes = self._module.x86_lanes
        if not lanes or x.lanes not in (2 * lanes, 4 * lanes):
            return None
        convert, pack_words, pack_bytes = _PACKING[lanes]

        def call(name: str, type: str, count: int, *arguments: str) -> Register:
            return self._register(self._call(spelled(type, count), name, *arguments), type, count)

        def halves(a: Register, b: Register) -> Register:
            packed = call(pack_words, "int16", 2 * lanes, typed(a), typed(b))
            zeros = typed(zero_point.to("int16").broadcast(2 * lanes))
            return call(f"llvm.sadd.sat.v{2 * lanes}i16", "int16", 2 * lanes, typed(packed), zeros)

        x = select(x > 255, 255, x)  # what is too low or NaN converts to the lowest integer
        parts = (self.shuffle(x, range(start, start + lanes)) for start in range(0, x.lanes, lanes))
        # AVX-512 also asks which lanes to convert, and how to round: all, and in the current mode.
        mask = (f"{spelled('int32', 16)} poison", "i16 -1", "i32 4") if lanes == 16 else ()
        words = [call(convert, "int32", lanes, typed(part), *mask) for part in parts]
        packed = call(
            pack_bytes, "uint8", 4 * lanes, typed(halves(*words[:2])), typed(halves(*words[-2:]))
        )
        # The instructions work within each 16 bytes, which hold four lanes of every part.
        order = [n % lanes // 4 * 16 + n // lanes * 4 + n % 4 for n in range(x.lanes)]
        return self.shuffle(packed, order).to("int32")

    def look_up(self, table: Pointer, indices: Register) -> Register:
        """AVX-512 picks a word among those of two registers, which hold half of the table."""
        if self._module.x86_lanes != 16 or indices.lanes == 1:
            return super().look_up(table, indices)
        if (half := indices.lanes // 2) >= 16:
            parts = (self.shuffle(indices, range(start, start + half)) for start in (0, half))
            first, second = (self.look_up(table, part) for part in parts)
            return self.shuffle_pair(first, second, range(indices.lanes))
        words, x = replace(table, type="int32"), indices.resized(16)
        quarters = [typed(self.read(self.moved(words, 16 * n), 16)) for n in range(4)]
        name, vector = "llvm.x86.avx512.vpermi2var.d.512", spelled("int32", 16)
        low, high = (
            self._register(self._call(vector, name, a, typed(x >> 2), b), "int32", 16)
            for a, b in (quarters[:2], quarters[2:])
        )
        word = self.select(x < 128, low, high).reinterpret("uint32")
        shift = ((x << 3) & 31).reinterpret("uint32")
        return ((word >> shift) & 255).reinterpret("int32").resized(indices.lanes)

    def shuffle_pair(self, a: Register, b: Register, lanes: Sequence[int]) -> Register:
        shuffle = f"shufflevector {typed(a)}, {typed(b)}, {_mask(lanes)}"
        return self._register(shuffle, a.type, len(lanes))

    def vector(self, scalars: Sequence[Register]) -> Register:
        type, lanes = scalars[0].type, len(scalars)
        if lanes == 1:
            return scalars[0]
        if all(each.known is not None for each in scalars):
            return Register(self, f"<{', '.join(map(typed, scalars))}>", type, lanes)
        text = "poison"
        for lane, x in enumerate(scalars):
            text = self._let(f"insertelement {spelled(type, lanes)} {text}, {typed(x)}, i32 {lane}")
        return Register(self, text, type, lanes)

    def from_float16(self, bits: Register) -> Register:
        if self._module.converts_float16:
            return bits.reinterpret("float16").to("float32")
        return conversions.from_float16_in_software(bits)

    def to_float16(self, x: Register) -> Register:
        if self._module.converts_float16:
            return x.to("float16").reinterpret("uint16")
        return conversions.to_float16_in_software(x)

    def _argument(self, number: int) -> Register:
        return self.read(self.moved(Pointer(self, "%arguments", "index", "global"), number), 1)

    def buffer(self, number: int, type: str, *, writes: bool) -> Pointer:
        if number not in self._buffers:
            with self._in_prologue():
                base, offset = self._argument(2 * number), self._argument(2 * number + 1)
                slot = self._let(f"getelementptr ptr, ptr %bases, {typed(base)}")
                start = self._let(f"load ptr, ptr {slot}")
                self._buffers[number] = self._let(f"getelementptr i8, ptr {start}, {typed(offset)}")
        return Pointer(self, self._buffers[number], type, "global", not writes)

    def parameter(self, number: int) -> Register:
        return self._argument(2 * self._views + number)

    def scratch_memory(self) -> Pointer:
        return Pointer(self, "%scratch", "float32", "local")

    def allocate(self, type: str, size: int, space: Space) -> Pointer:
        with self._in_prologue():
            # In this form LLVM leaves it in memory. Its SROA can abort on mixed widths of vectors.
            array = self._let(f"alloca {spelled(type)}, i64 {size + 1}, align 64")
        return Pointer(self, array, type, space)

    def advanced(self, pointer: Pointer, elements: Register) -> Pointer:
        address = f"getelementptr {spelled(pointer.type)}, ptr {pointer.text}, {typed(elements)}"
        return Pointer(self, self._let(address), pointer.type, pointer.space, pointer.is_read_only)

    def select_pointer(self, condition: Register, a: Pointer, b: Pointer) -> Pointer:
        return replace(a, text=self._let(f"select {typed(condition)}, ptr {a.text}, ptr {b.text}"))

    def read(self, pointer: Pointer, lanes: int, *, is_aligned: bool = False) -> Register:
        load = f"load {spelled(pointer.type, lanes)}, ptr {pointer.text}, align 1"
        return Register(self, self._let(load, is_pure=pointer.is_read_only), pointer.type, lanes)

    def write(self, pointer: Pointer, x: Register, *, is_aligned: bool = False) -> None:
        self._lines.append(f"store {typed(x)}, ptr {pointer.text}, align 1")

    def _active(self, count: Register, width: int) -> str:
        return typed(self.lane_numbers(width) < count.to("int32"))

    def read_some(self, pointer: Pointer, stride: Size, lanes: Lanes) -> Register:
        type, (width, active) = pointer.type, lanes
        if stride != 1 or active is None:
            return super().read_some(pointer, stride, lanes)
        if isinstance(active, int):
            return self.read(pointer, active).resized(width)
        vector, name = spelled(type, width), f"llvm.masked.load.{_suffix(type, width)}.p0"
        mask, rest = self._active(active, width), f"{vector} zeroinitializer"
        call = self._call(vector, name, f"ptr {pointer.text}", "i32 1", mask, rest)
        return Register(self, self._let(call, is_pure=pointer.is_read_only), type, width)

    def write_some(self, pointer: Pointer, stride: Size, x: Register, lanes: Lanes) -> None:
        if stride != 1 or lanes.active is None:
            super().write_some(pointer, stride, x, lanes)
        elif isinstance(lanes.active, int):
            self.write(pointer, x.resized(lanes.active))
        else:
            name = f"llvm.masked.store.{_suffix(x.type, x.lanes)}.p0"
            mask = self._active(lanes.active, x.lanes)
            self._lines.append(
                self._call("void", name, typed(x), f"ptr {pointer.text}", "i32 1", mask)
            )

    def any(self, conditions: Register) -> Register:
        bits = self._let(f"bitcast {typed(conditions)} to i{conditions.lanes}")
        return self._register(f"icmp ne i{conditions.lanes} {bits}, 0", "bool")

    def prefetch(self, pointer: Pointer) -> None:
        how = "i32 0", "i32 2", "i32 1"  # to read, into the second level, of data
        self.perform("prefetch.p0", f"ptr {pointer.text}", *how)

    def declare(self, like: Register) -> str:
        with self._in_prologue():
            return self._let(f"alloca {spelled(like.type, like.lanes)}")

    def assign(self, name: str, x: Register) -> None:
        self._lines.append(f"store {typed(x)}, ptr {name}")

    def fetch(self, name: str, like: Register) -> Register:
        text = self._let(f"load {spelled(like.type, like.lanes)}, ptr {name}", is_pure=False)
        return Register(self, text, like.type, like.lanes)

    @contextmanager
    def counted_loop(
        self, start: Register, stop: Register, step: Register, unroll: bool
    ) -> Iterator[Register]:
        body, latch, after, counter, following = (self._name() for _ in range(5))
        if start.known is None or stop.known is None:
            enters = typed(start < stop)
        else:
            enters = f"i1 {int(start.known < stop.known)}"
        before = self._block
        self._lines.append(f"br {enters}, label %{body}, label %{after}")
        self._begin(body)
        self._lines.append(
            f"%{counter} = phi i64 [{start.text}, %{before}], [%{following}, %{latch}]"
        )
        yield Register(self, f"%{counter}", "index")
        self._lines.append(f"br label %{latch}")
        self._begin(latch)
        self._lines.append(f"%{following} = add nsw i64 %{counter}, {step.text}")
        goes_on = Register(self, f"%{following}", "index") < stop
        self._lines.append(f"br {typed(goes_on)}, label %{body}, label %{after}")
        self._begin(after)

    def branch(
        self, condition: Register, is_rare: bool
    ) -> tuple[AbstractContextManager[None], ...]:
        yes, no, after = (self._name() for _ in range(3))
        odds = _RARELY if is_rare else ""
        self._lines.append(f"br {typed(condition)}, label %{yes}, label %{no}{odds}")

        @contextmanager
        def arm(block: str) -> Iterator[None]:
            self._begin(block)
            yield
            self._lines.append(f"br label %{after}")
            if block == no:
                self._begin(after)

        return arm(yes), arm(no)

    def identifier(self, name: str) -> Register:
        return self.index(0) if name == "member" else Register(self, f"%{name}", "index")

    def barrier(self) -> None:
        """A task is one work-item here, which has nobody to wait for."""


class _Amx(amx.TileRegisters):
    _code: LlvmCode

    def __init__(self, code: LlvmCode, dot: Dot) -> None:
        self._code, self._dot = code, dot
        layout = np.zeros(64, np.uint8)
        layout[0] = 1  # the palette. Then come each register's bytes in a row, and its rows.
        layout[16 : 16 + 2 * amx.REGISTERS : 2] = amx.ROW_BYTES
        layout[48 : 48 + amx.REGISTERS] = amx.ROWS
        memory = code.allocate("uint8", len(layout), "private")
        code.write(memory, code.vector([code.literal(byte, "uint8") for byte in layout.tolist()]))
        code.perform("x86.ldtilecfg", f"ptr {memory.text}")

    def _move(self, how: str, register: int, pointer: Pointer, pitch: Int) -> None:
        arguments = f"i8 {register}", f"ptr {pointer.text}", typed(self._code.index(pitch))
        self._code.perform(f"x86.{how}", *arguments)

    def zero(self, register: int) -> None:
        self._code.perform("x86.tilezero", f"i8 {register}")

    def load(self, register: int, source: Pointer, pitch: Int, *, is_reused: bool = True) -> None:
        self._move("tileloadd64" if is_reused else "tileloaddt164", register, source, pitch)

    def store(self, register: int, target: Pointer, pitch: Int) -> None:
        self._move("tilestored64", register, target, pitch)

    def multiply(self, sums: int, left: int, right: int) -> None:
        registers = (f"i8 {number}" for number in (sums, left, right))
        self._code.perform(f"x86.{_TILE_PRODUCTS[self._dot]}", *registers)

    def release(self) -> None:
        self._code.perform("x86.tilerelease")
