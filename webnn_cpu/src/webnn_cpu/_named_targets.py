"""The targets of compiled files, which depend on no machine."""

import sys
from dataclasses import replace

import llvmlite.binding as llvm

from webnn import ValidationError
from webnn_cpu._target import TARGETS, Target, best_target, family_of

# What LLVM's generic CPUs bring, beyond what the targets name.
_LEVEL_3 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2"
_IMPLIED = {"x86-64-v3": _LEVEL_3, "x86-64-v4": f"{_LEVEL_3},+avx512cd"}


def _variant(base: str, features: str, level2_bytes: int) -> Target:
    target = TARGETS[base]
    joined = ",".join(filter(None, [target.features, features]))
    return replace(target, features=joined, level2_bytes=level2_bytes)


_NAMED = {  # the best first
    "amx": _variant("avx512", "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16", 2 << 20),
    "avx512-bf16": _variant("avx512", "+avx512vnni,+avx512bf16", 1 << 20),
    "avx512-vnni": _variant("avx512", "+avx512vnni", 1 << 20),
    "avx512": _variant("avx512", "", 1 << 20),
    "avx2-vnni": _variant("avx2", "+avxvnni", 1 << 20),
    "avx2": TARGETS["avx2"],
    "baseline": TARGETS["baseline"],
    "neon-dot": _variant("neon", "+dotprod", 1 << 20),
    "neon": TARGETS["neon"],
}
NAMES = tuple(_NAMED)


def named_target(name: str) -> Target:
    """For this operating system."""
    if name not in _NAMED:
        raise ValidationError(f"target is {name!r}; expected one of {', '.join(NAMES)}")
    target = _NAMED[name]
    if sys.platform == "linux":
        return target
    system = llvm.get_process_triple().partition("-")[2]
    return replace(target, triple=f"{family_of(target.triple)}-{system}")


def plainest_beside(target: Target) -> Target:
    return named_target("neon" if family_of(target.triple) == "aarch64" else "baseline")


def misfit(name: str, chosen: Target) -> str | None:
    """Why this CPU cannot run a target, or may not when it is held to the `chosen` one."""
    target, host = _NAMED[name], best_target()
    if family_of(target.triple) != family_of(host.triple):
        return f"{name} is for {family_of(target.triple)}"
    needed = f"{target.features},{_IMPLIED.get(target.cpu, '')}".split(",")
    if lacking := sorted(set(needed) - {"", *host.features.split(",")}):
        return f"{name} needs {', '.join(each[1:] for each in lacking)}, which this CPU lacks"
    if chosen != host and (target.lanes > chosen.lanes or not {*target.dots} <= {*chosen.dots}):
        return f"{name} goes beyond the target that is forced"
    return None


def best_name(chosen: Target) -> str:
    fitting = (name for name in NAMES if not misfit(name, chosen))
    return next(fitting, chosen.name)
