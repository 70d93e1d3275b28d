"""Loading machine code into this process, which needs no part of the compiler.

Every call into llvmlite defers Ctrl-C, which could leave its lock held or free an object twice.
"""

import ctypes
import functools
import weakref
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

import webnn
from webnn.backend import hold_across_fork, interrupts_deferred, source_digest
from webnn_cpu._target import Target, plainest_target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

hold_across_fork(llvm.ffi.lib._lock._lock)  # llvmlite holds it during every call into LLVM


@functools.cache
def build() -> str:
    """It names the source that makes and runs the code, which changes within a version."""
    folders = Path(__file__).parent, Path(webnn.__file__).parent / "compiler"
    return " ".join(map(source_digest, folders))  # together, their order would depend on the paths


def machine_of(target: Target) -> Any:
    architecture = llvm.Target.from_triple(target.triple)
    return architecture.create_target_machine(target.cpu, target.features, opt=2, jit=True)


class Library:
    """Loaded code, which is freed with this object."""

    @interrupts_deferred()
    def __init__(self, code: bytes) -> None:
        # In the global context: the cycle collector could free one of its own before the engine.
        empty = llvm.parse_assembly("")
        self._engine = llvm.create_mcjit_compiler(empty, machine_of(plainest_target()))
        self._freeing = weakref.finalize(self, interrupts_deferred()(self._engine.close))
        self._freeing.atexit = False  # a daemon thread may be in the code
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    @interrupts_deferred()
    def address(self, name: str) -> int:
        address: int = self._engine.get_function_address(name)
        assert address, name
        return address

    def keep_forever(self) -> None:
        """For code that threads may still be running when the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
