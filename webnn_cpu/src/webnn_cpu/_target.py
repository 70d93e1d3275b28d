"""The instruction set to compile for, and what kernels need to know of the CPU."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import llvmlite.binding as llvm

from webnn import NotSupportedError
from webnn.backend import import_lock, interrupts_deferred
from webnn_cpu import _arm

if TYPE_CHECKING:
    from webnn.compiler.language.dots import Dot

VARIABLE = "WEBNN_CPU_TARGET"
_X86 = "x86_64-unknown-linux-gnu"


@functools.cache
def _dots_module() -> ModuleType:
    """A compiled file runs without the compiler, which is slow to import."""
    with import_lock:
        from webnn.compiler.language import dots

    return dots


@dataclass(frozen=True)
class Target:
    """`lanes` floats fit one of the vector `registers`.

    `modelled_dots` are used as if the CPU had them, in plain arithmetic, which tests their kernels.
    `unused_dots` are not, although it has them.
    """

    name: str
    triple: str
    cpu: str
    features: str
    lanes: int
    registers: int
    converts_float16: bool = True
    level2_bytes: int = 512 << 10
    modelled_dots: tuple[Dot, ...] = ()
    unused_dots: tuple[Dot, ...] = ()
    tests_itself: bool = True

    @property
    def x86_lanes(self) -> int:
        """The int32 lanes of its widest integer instructions, if those are AVX-512 or AVX2."""
        features = self.features.split(",")
        return 16 if "+avx512bw" in features else 8 if "+avx2" in features else 0

    @property
    def multiply_adds(self) -> int:
        """Of whole vectors, that start in a cycle.

        AMD's first cores with AVX-512 work on half a vector at a time. Only AMD has SSE4a, and
        its cores gained VP2INTERSECT together with units of the full width.
        """
        features = self.features.split(",")
        is_halved = "+sse4a" in features and "+avx512vp2intersect" not in features
        return 1 if is_halved and self.lanes == 16 else 2

    @property
    def dots(self) -> tuple[Dot, ...]:
        dots, features = _dots_module(), set(self.features.split(","))
        has = {
            dots.VNNI: ("+avx512vnni" in features and self.lanes >= 8)
            or ("+avxvnni" in features and self.lanes == 8),
            dots.SDOT: "+dotprod" in features and self.lanes == 4,
            dots.PMADDWD: self.triple.startswith("x86_64") and self.lanes <= max(self.x86_lanes, 4),
            dots.BFLOAT16: "+avx512bf16" in features and self.lanes == 16,
            dots.AMX_INT8: {"+amx-tile", "+amx-int8"} <= features and self.lanes == 16,
            dots.AMX_BFLOAT16: {"+amx-tile", "+amx-bf16"} <= features and self.lanes == 16,
        }
        has |= {
            dots.VNNI_REVERSED: has[dots.VNNI],
            dots.PMADDUBSW: has[dots.PMADDWD] and self.lanes >= 8,
        }
        return tuple(dot for dot in has if has[dot] and dot not in self.unused_dots)

    def only(self, dots: Collection[Dot]) -> Self:
        """With none of its other dots, be they real or modelled."""
        return replace(
            self,
            modelled_dots=tuple(dot for dot in self.modelled_dots if dot in dots),
            unused_dots=(*self.unused_dots, *(dot for dot in self.dots if dot not in dots)),
        )


def warn_of_wrong_dot(name: str, target: Target) -> None:
    warnings.warn(
        f"the {name} microkernels give wrong results on this CPU ({target.cpu}), "
        "so slower ones are used. Please report this",
        RuntimeWarning,
        stacklevel=3,
    )


_AVX512 = "+avx512f,+avx512bw,+avx512dq,+avx512vl"
TARGETS = {  # the best first
    "avx512": Target("avx512", _X86, "x86-64-v4", _AVX512, 16, 32),
    "avx2": Target("avx2", _X86, "x86-64-v3", "+avx2,+fma,+f16c", 8, 16),
    # With no fused multiply-add, one register holds each product.
    "baseline": Target("baseline", _X86, "x86-64", "", 4, 15, converts_float16=False),
    "neon": Target("neon", "aarch64-unknown-linux-gnu", "generic", "", 4, 32),
}


def _level2_bytes() -> int:
    with suppress(OSError, ValueError):
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(text.strip().removesuffix("K")), 256), 2048) << 10
    return Target.level2_bytes


def _host(family: str) -> tuple[str, str]:
    """LLVM's name for this CPU, and the features that the system lets it use."""
    if family == "aarch64":
        return "generic", _arm.reported_features()
    features = llvm.get_host_cpu_features().flatten()
    if sys.platform != "linux":  # no other system is asked for leave to use AMX
        features = features.replace("+amx-", "-amx-")
    return llvm.get_host_cpu_name(), features


def family_of(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


@functools.cache
@interrupts_deferred()
def runnable_targets() -> dict[str, Target]:
    """Those that this CPU can run. The first is tuned to it, and has all its features."""
    triple = llvm.get_process_triple()
    family = family_of(triple)
    cpu = features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        cpu, features = _host(family)
    found = [
        replace(target, triple=triple, level2_bytes=_level2_bytes())
        for target in TARGETS.values()
        if target.triple.startswith(family)
        and set(target.features.split(",")) <= {"", *features.split(",")}
    ]
    if not found:
        raise NotSupportedError(f"it compiles for x86-64 and AArch64, and this is {triple}")
    if features:
        found[0] = replace(found[0], cpu=cpu, features=features)
    return {target.name: target for target in found}


def best_target() -> Target:
    return next(iter(runnable_targets().values()))


def plainest_target() -> Target:
    return list(runnable_targets().values())[-1]


def _with_dots(target: Target, names: set[str]) -> Target:
    best = best_target()
    if target.lanes == 8 and "vnni" in names and "+avxvnni" in best.features.split(","):
        target = replace(target, features=f"{target.features},+avxvnni")
    known = dict.fromkeys(dot.name for dot in target.dots)
    if unknown := names - known.keys():
        raise NotSupportedError(
            f"{VARIABLE} asks for {', '.join(sorted(unknown))}; "
            f"with {target.name}, this CPU has {', '.join(known) or 'no dot products'}"
        )
    return target.only([dot for dot in target.dots if dot.name in names])


def chosen_target() -> Target:
    """The variable names a target. After a colon, it may list the only dots to use."""
    targets = runnable_targets()
    name, colon, dots = (os.environ.get(VARIABLE) or best_target().name).partition(":")
    if name not in targets:
        raise NotSupportedError(f"{VARIABLE} is {name!r}; this CPU runs {', '.join(targets)}")
    return _with_dots(targets[name], set(dots.split(",")) - {""}) if colon else targets[name]
