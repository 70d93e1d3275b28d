"""From IR to machine code, through the cache."""

import hashlib
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from webnn.backend import Cache, interrupts_deferred
from webnn.compiler.renderers.llvm import LlvmModule
from webnn_cpu._footprint import unmap_compiler
from webnn_cpu._library import build, machine_of
from webnn_cpu._target import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
unmap_compiler()  # loading it has touched much that is never needed again


def version() -> str:
    return f"{llvmlite.__version__} {build()}"


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    _dispose = llvm.NewPassManager._dispose  # the one that it inherits frees nothing


def _optimize(parsed: Any, machine: Any) -> None:
    """Kernels are already vectorised, unrolled and free of repeats, so they need little."""
    parsed.data_layout = str(machine.target_data)
    passes = _Passes()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def machine_code(target: Target, emit: Callable[[LlvmModule], None]) -> bytes:
    module = LlvmModule(
        target.triple,
        converts_float16=target.converts_float16,
        dots=target.dots,
        x86_lanes=target.x86_lanes,
    )
    emit(module)
    return _compiled(target, str(module))


@interrupts_deferred()
def _compiled(target: Target, text: str) -> bytes:
    machine = machine_of(target)
    # Freed in this order even where a traceback would leave them to the cycle collector.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        _optimize(parsed, machine)
        return bytes(machine.emit_object(parsed))


def cached_code(
    target: Target, key: str, emit: Callable[[LlvmModule], None], cache: Cache
) -> tuple[bytes, str]:
    """The code, and why the cache missed if it did. `key` names all that `emit` depends on."""
    key = f"cpu {version()} {target} {hashlib.sha256(key.encode()).hexdigest()}"
    if isinstance(found := cache.look_up(key), bytes):
        return found, ""
    cache.put(key, code := machine_code(target, emit))
    return code, found
