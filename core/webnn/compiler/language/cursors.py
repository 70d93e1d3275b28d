"""Cursors: places in a view, from which vectors along its last axis are read and written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from webnn._types.dim import Size, is_multiple
from webnn.compiler.language import elementwise
from webnn.compiler.language.code import Code, Lanes
from webnn.compiler.language.conversions import from_memory, memory_type, to_memory
from webnn.compiler.language.registers import Int, Pointer, Register, Space
from webnn.compiler.scheduling.epilogue import Epilogue, Instruction
from webnn.compiler.scheduling.views import Affine, View, dense_strides

Place = Sequence[Int]


def position(affine: Affine, place: Place, axis: int = 0) -> Int:
    """How far the coordinates, which begin at `axis`, move."""
    distance: Int = 0
    for coordinate, stride in zip(place, affine.strides[axis:]):
        if stride != 0 and not _is_zero(coordinate):
            distance += coordinate * stride
    return distance


def _is_zero(value: Int) -> bool:
    return isinstance(value, int) and not value


@dataclass(frozen=True)
class Cursor:
    pointer: Pointer
    data_type: str
    strides: tuple[Size, ...]
    offset: int = 0  # known distances are summed here, and end up in the instruction
    alignment: int = 1  # elements, of which the start of every vector is a multiple

    @staticmethod
    def of(code: Code, view: View, *, writes: bool = False) -> Cursor:
        assert view.storage.port is not None
        pointer = code.buffer(view.storage.port, memory_type(view.data_type), writes=writes)
        return Cursor(pointer, view.data_type, view.strides, 0, view.storage.alignment)

    @staticmethod
    def in_scratch(code: Code, floats: Affine) -> Cursor:
        return Cursor(code.scratch_memory(), "float32", floats.strides).moved(floats.offset)

    @staticmethod
    def in_array(
        code: Code, data_type: str, shape: tuple[int, ...], space: Space = "private"
    ) -> Cursor:
        """A new array."""
        strides = (*dense_strides(shape)[:-1], 1)
        pointer = code.allocate(data_type, int(Affine(shape, strides, 0).size), space)
        return Cursor(pointer, data_type, strides, alignment=4)

    @property
    def code(self) -> Code:
        return self.pointer.code

    @property
    def _per_element(self) -> int:
        """Positions count values, and are even in a type that packs two."""
        return 2 if self.data_type.endswith("x2") else 1

    def _shifted(self, distance: Int, alignment: int) -> Cursor:
        if isinstance(distance, int):
            pointer, offset = self.pointer, self.offset + distance
        else:
            pointer = self.code.moved(self.pointer, distance // self._per_element)
            offset = self.offset
        return Cursor(pointer, self.data_type, self.strides, offset, alignment)

    def moved(self, distance: Int) -> Cursor:
        """By any number of elements."""
        keeps = not isinstance(distance, Register) and is_multiple(distance, self.alignment)
        return self._shifted(distance, self.alignment if keeps else 1)

    def at(self, *place: Int, axis: int = 0) -> Cursor:
        """Moved by coordinates that begin at `axis`. Along the last, it moves by whole vectors."""
        cursor = self
        for coordinate, stride in zip(place, self.strides[axis:]):
            if stride != 0 and not _is_zero(coordinate):
                keeps = stride == 1 or self.alignment == 1 or is_multiple(stride, self.alignment)
                is_across = stride == 1 and self.strides[-1] != 1
                cursor = cursor._shifted(
                    coordinate * stride, cursor.alignment if keeps and not is_across else 1
                )
        return cursor

    def along(self, axis: int) -> Cursor:
        """With vectors that run along another axis."""
        return replace(self, strides=(*self.strides, self.strides[axis]))

    def where(self, condition: Register | bool, other: Cursor) -> Cursor:
        """This place, or else that of `other`, with these strides."""
        if condition is True:
            return self
        pointer = other.address()
        if condition is not False:
            pointer = self.code.select_pointer(condition, self.address(), pointer)
        return Cursor(pointer, self.data_type, self.strides)

    def address(self) -> Pointer:
        return self.code.moved(self.pointer, self.offset // self._per_element)

    def _is_aligned(self, width: int) -> bool:
        return self.alignment % width == 0 and self.offset % width == 0

    def load(self, lanes: Lanes | int = 1) -> Register:
        """A scalar, where the cursor does not move along its last axis."""
        lanes = Lanes(lanes) if isinstance(lanes, int) else lanes
        code, stride = self.code, self.strides[-1]
        if stride == 0 or lanes.width == 1:
            stored = code.read(self.address(), 1)
        elif stride == 1 and lanes.active is None:
            width = lanes.width // self._per_element
            stored = code.read(self.address(), width, is_aligned=self._is_aligned(lanes.width))
        else:
            stored = code.read_some(self.address(), stride, lanes)
        return from_memory(stored, self.data_type)

    def retyped(self, data_type: str) -> Cursor:
        """The same memory as a run of another type. Only for a device that has dots."""
        return Cursor(replace(self.address(), type=data_type), data_type, (1,))

    def load_word(self) -> Register:
        """The next four bytes, as an int32."""
        return self.retyped("int32").load()

    def load_stored(self, count: int) -> Register:
        """The next elements, in the type that they have in memory."""
        return self.code.read(self.address(), count)

    def store(self, value: Register, lanes: Lanes | None = None) -> None:
        lanes = lanes or Lanes(value.lanes)
        stored, stride = to_memory(value.broadcast(lanes.width), self.data_type), self.strides[-1]
        if lanes.width == 1 or (stride == 1 and lanes.active is None):
            self.code.write(self.address(), stored, is_aligned=self._is_aligned(lanes.width))
        else:
            self.code.write_some(self.address(), stride, stored, lanes)


@dataclass(frozen=True)
class EpilogueCursor:
    """A place in all the views of an epilogue."""

    epilogue: Epilogue
    operands: tuple[Cursor, ...]
    output: Cursor

    @staticmethod
    def of(code: Code, epilogue: Epilogue) -> EpilogueCursor:
        operands = tuple(Cursor.of(code, view) for view in epilogue.operands)
        return EpilogueCursor(epilogue, operands, Cursor.of(code, epilogue.output, writes=True))

    def at(self, *place: Int, axis: int = 0) -> EpilogueCursor:
        operands = tuple(each.at(*place, axis=axis) for each in self.operands)
        return EpilogueCursor(self.epilogue, operands, self.output.at(*place, axis=axis))

    def preload(self, axes: Sequence[int], lanes: Lanes) -> None:
        """Before a loop along these axes, read the operands that stay the same in it."""
        for operand in self.operands:
            if all(operand.strides[axis] == 0 for axis in axes):
                operand.load(lanes)

    def store(self, result: Register | None, lanes: Lanes) -> None:
        """Take a kernel's result through the epilogue's instructions, and store it."""
        value = self.epilogue.evaluate(
            None if result is None else result.resized(lanes.width),
            lambda index: self.operands[index].load(lanes),
            self._apply,
        )
        self.output.store(value, lanes)

    def _apply(self, instruction: Instruction, *arguments: Register) -> Register:
        code = self.output.code
        if instruction.operator == "look_up":
            table = self.operands[instruction.options[0]].address()
            return code.look_up(table, arguments[0] & 0xFF)
        return elementwise.apply(code, instruction, *arguments)
