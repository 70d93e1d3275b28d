"""Functions and control flow. A `for` or `with` block here emits its body once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from llvmlite import ir

from webnn_cpu._emit.registers import POINTER, Int, Operand, Reg, alike, ir_type
from webnn_cpu._target import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.ir = ir.Module(context=ir.Context())
        self.ir.triple = target.triple

    def declared(self, name: str, kind: Any, arity: int) -> Any:
        """An outside function, whose arguments and result all have one type."""
        signature = ir.FunctionType(kind, [kind] * arity)
        return self.ir.globals.get(name) or ir.Function(self.ir, signature, name)

    @contextmanager
    def function(self, name: str, *kinds: str) -> Iterator[Code]:
        signature = ir.FunctionType(ir.VoidType(), [ir_type(kind) for kind in kinds])
        function = ir.Function(self.ir, signature, name)
        function.attributes.add("nounwind")
        code = Code(self, function, kinds)
        yield code
        code.builder.ret_void()


class Variable:
    """A register that a loop can change."""

    def __init__(self, initial: Reg) -> None:
        self._like = initial
        self._slot = initial.code.entry.alloca(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Reg:
        return self._like.like(self._like.code.builder.load(self._slot))

    @value.setter
    def value(self, value: Operand) -> None:
        self._like.code.builder.store(alike(self._like, value)[1].ir, self._slot)


class Code:
    """The body of one function."""

    def __init__(self, module: Module, function: Any, kinds: Sequence[str]) -> None:
        self.module, self.target = module, module.target
        self.arguments = [Reg(self, each, kind) for each, kind in zip(function.args, kinds)]
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.entry.position_before(self.entry.branch(self.builder.block))

    def constant(self, number: float, kind: str = "float32", lanes: int = 1) -> Reg:
        return Reg.constant(self, number, kind, lanes)

    def index(self, value: Int) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, "int64")

    def loop(self, stop: Int, start: Int = 0, step: int = 1) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) < 2:
            yield from range(start, stop, step)
            return
        counter = Variable(self.index(start))
        with self.when(counter.value < stop):
            self.builder.branch(body := self.builder.append_basic_block())
            self.builder.position_at_end(body)
            yield (now := counter.value)
            counter.value = following = now + step
            after = self.builder.append_basic_block()
            self.builder.cbranch((following < stop).ir, body, after)
            self.builder.position_at_end(after)

    def nest(self, shape: Sequence[int]) -> Iterator[tuple[Int, ...]]:
        """One loop for each axis."""
        if not shape:
            yield ()
            return
        for outer in self.loop(shape[0]):
            for inner in self.nest(shape[1:]):
                yield outer, *inner

    def chunks(self, size: int, width: int) -> Iterator[tuple[Int, int]]:
        """The start and length of each piece of a run: a loop over whole ones, then the rest."""
        whole = size - size % width
        for start in self.loop(whole, 0, width):
            yield start, width
        if whole < size:
            yield whole, size - whole

    def piece(self, index: Int, size: int, width: int) -> Iterator[tuple[Int, int]]:
        """The start and length of one such piece, with a branch where the last is shorter."""
        whole, rest = divmod(size, width)
        if not whole or not rest:
            yield (index * width if size > width else 0), rest or width
            return
        for is_whole in self.either(self.index(index) < whole):
            yield (index * width, width) if is_whole else (whole * width, rest)

    def share(self, part: Int, parts: int, count: int) -> Iterator[Int]:
        """Loop over one of `parts` even shares of `count` items."""
        if parts == count:
            yield part
        elif parts == 1:
            yield from self.loop(count)
        else:
            yield from self.loop((part + 1) * count // parts, part * count // parts)

    @staticmethod
    def unravel(index: Int, shape: Sequence[int]) -> tuple[Int, ...]:
        """The coordinates of the point with this number."""
        coordinates: list[Int] = []
        for axis, size in enumerate(shape):
            quotient = index // math.prod(shape[axis + 1 :]) if size > 1 else 0
            coordinates.append(quotient % size if math.prod(shape[:axis]) > 1 else quotient)
        return tuple(coordinates)

    def when(self, condition: Reg, *, always: bool = False) -> Any:
        return nullcontext() if always else self.builder.if_then(condition.ir)

    def either(self, condition: Reg) -> Iterator[bool]:
        """Both arms of a branch."""
        with self.builder.if_else(condition.ir) as arms:
            for arm, truth in zip(arms, (True, False)):
                with arm:
                    yield truth

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. It gives a function that leaves it on a condition."""
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()

        def leave_if(condition: Reg) -> None:
            self.builder.cbranch(condition.ir, after, rest := self.builder.append_basic_block())
            self.builder.position_at_end(rest)

        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield leave_if
        self.builder.branch(body)
        self.builder.position_at_end(after)

    def address(self, base: Reg, offset: Int, kind: str) -> Reg:
        """`offset` elements past `base`."""
        if isinstance(offset, int) and not offset:
            return base
        steps = [self.index(offset).ir]
        return base.like(self.builder.gep(base.ir, steps, source_etype=ir_type(kind)))

    def load(self, address: Reg, kind: str, lanes: int = 1) -> Reg:
        value = self.builder.load(address.ir, typ=ir_type(kind, lanes), align=1)
        return Reg(self, value, kind, lanes)

    def store(self, value: Reg, address: Reg) -> None:
        self.builder.store(value.ir, address.ir, align=1)

    def call(self, function: Reg | str, *arguments: Reg) -> None:
        """Call an address, or an intrinsic by name, and drop any result."""
        signature = ir.FunctionType(ir.VoidType(), [each.ir.type for each in arguments])
        if isinstance(function, str):
            module = self.module.ir
            callee = module.globals.get(function) or ir.Function(module, signature, function)
        else:
            as_integer = self.builder.ptrtoint(function.ir, ir_type("int64"))
            callee = self.builder.inttoptr(as_integer, signature.as_pointer())
        self.builder.call(callee, [each.ir for each in arguments])

    def prefetch(self, address: Reg) -> None:
        read, level2, data = (self.constant(number, "int32") for number in (0, 2, 1))
        assert address.ir.type == POINTER
        self.call("llvm.prefetch.p0", address, read, level2, data)
