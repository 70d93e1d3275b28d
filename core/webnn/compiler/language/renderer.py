"""The instructions that a renderer writes. All else in the language is made of these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from webnn.compiler.language.registers import Pointer, Register, Space


class Renderer(ABC):
    """The operands of an instruction have one type and one width, which is a power of two."""

    @abstractmethod
    def literal(self, number: float, type: str = "float32", lanes: int = 1) -> Register: ...

    @abstractmethod
    def binary(self, symbol: str, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def compare(self, symbol: str, a: Register, b: Register) -> Register:
        """Only `!=` is true of NaN. `in` is 0 <= a < b, for indices."""

    @abstractmethod
    def select(self, condition: Register, a: Register, b: Register) -> Register:
        """The condition may be a scalar."""

    @abstractmethod
    def function(self, name: str, *operands: Register) -> Register:
        """neg, fabs, sqrt, fma, sin, cos, tan or pow, of floats."""

    @abstractmethod
    def convert(self, x: Register, type: str) -> Register: ...

    @abstractmethod
    def reinterpret(self, x: Register, type: str) -> Register: ...

    @abstractmethod
    def broadcast(self, x: Register, lanes: int) -> Register: ...

    @abstractmethod
    def shuffle(self, x: Register, lanes: Sequence[int]) -> Register: ...

    @abstractmethod
    def vector(self, scalars: Sequence[Register]) -> Register: ...

    @abstractmethod
    def from_float16(self, bits: Register) -> Register:
        """From uint16 to float32."""

    @abstractmethod
    def to_float16(self, x: Register) -> Register:
        """From float32 to uint16, rounding to the nearest even."""

    @abstractmethod
    def buffer(self, number: int, type: str, *, writes: bool) -> Pointer:
        """The first element of one of the kernel's views."""

    @abstractmethod
    def parameter(self, number: int) -> Register:
        """One of the kernel's run-time sizes."""

    @abstractmethod
    def scratch_memory(self) -> Pointer:
        """Floats that the task has to itself, as many as its launch asks for."""

    @abstractmethod
    def allocate(self, type: str, size: int, space: Space) -> Pointer:
        """An array that is "private" to the work-item, or "local" to its group."""

    @abstractmethod
    def advanced(self, pointer: Pointer, elements: Register) -> Pointer: ...

    @abstractmethod
    def select_pointer(self, condition: Register, a: Pointer, b: Pointer) -> Pointer: ...

    @abstractmethod
    def read(self, pointer: Pointer, lanes: int, *, is_aligned: bool = False) -> Register: ...

    @abstractmethod
    def write(self, pointer: Pointer, x: Register, *, is_aligned: bool = False) -> None: ...

    @abstractmethod
    def prefetch(self, pointer: Pointer) -> None: ...

    @abstractmethod
    def declare(self, like: Register) -> str:
        """The name of a new variable."""

    @abstractmethod
    def assign(self, name: str, x: Register) -> None: ...

    @abstractmethod
    def fetch(self, name: str, like: Register) -> Register:
        """The variable's present value."""

    @abstractmethod
    def counted_loop(
        self, start: Register, stop: Register, step: Register, unroll: bool
    ) -> AbstractContextManager[Register]: ...

    @abstractmethod
    def branch(
        self, condition: Register, is_rare: bool
    ) -> tuple[AbstractContextManager[None], ...]:
        """The arm for true and the one for false. Both are to be entered, in that order."""

    @abstractmethod
    def identifier(self, name: str) -> Register:
        """The number of this "task", that of all "tasks", or this "member"'s within its group."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait for the group's other work-items, and see what they wrote to local memory."""
