"""Other hosts, by what their systems and LLVM say of them, and the releases of llvmlite."""

import ctypes
import tomllib
from types import SimpleNamespace

import llvmlite
import llvmlite.binding as llvm
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from webnn.compiler.language.dots import SDOT
from webnn_cpu import _arm, _jit
from webnn_cpu._target import runnable_targets


def system_libraries(has_dot):
    """All three say that there are atomics and SVE2."""

    def sysctlbyname(key, answer, *_):
        answer._obj.value = has_dot or key != b"hw.optional.arm.FEAT_DotProd"

    libc = SimpleNamespace(
        sysctlbyname=sysctlbyname,
        getauxval=lambda kind: {16: 0x1FF | has_dot << 20, 26: 2}[kind.value],
    )
    kernel32 = SimpleNamespace(
        IsProcessorFeaturePresent=lambda number: number in (34, 47) or (has_dot and number == 43)
    )
    stand_ins = {"CDLL": lambda _: libc, "windll": SimpleNamespace(kernel32=kernel32)}
    return SimpleNamespace(**vars(ctypes) | stand_ins)


@pytest.mark.parametrize("has_dot", [False, True])
@pytest.mark.parametrize(
    ("system", "triple"),
    [
        ("linux", "aarch64-unknown-linux-gnu"),
        ("darwin", "arm64-apple-darwin24.1.0"),
        ("win32", "aarch64-pc-windows-msvc"),
    ],
)
def test_arm_gets_only_the_features_that_the_system_reports(system, triple, has_dot, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v2")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(sve=0, sve2=1))
    monkeypatch.setattr(_arm, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(_arm, "ctypes", system_libraries(has_dot))
    (target,) = runnable_targets.__wrapped__().values()
    assert target.dots == (SDOT,) * has_dot
    square = "define <2 x i64> @f(<2 x i64> %x) { %y = mul <2 x i64> %x, %x  ret <2 x i64> %y }"
    assembly = _jit.machine_of(target).emit_assembly(llvm.parse_assembly(square))
    assert "mul" in assembly and "z0" not in assembly  # a register of SVE


@pytest.mark.parametrize(
    ("features", "multiply_adds"),
    [
        ({"sse4a": 1, "avx512vp2intersect": 0}, 1),  # Zen 4
        ({"sse4a": 1, "avx512vp2intersect": 1}, 2),  # Zen 5
        ({"sse4a": 0, "avx512vp2intersect": 0}, 2),  # a Xeon
        ({"sse4a": 1, "avx512f": 0, "avx512bw": 0}, 2),  # Zen 3, whose vectors are half as wide
    ],
)
def test_features_tell_the_cores_that_halve_their_vectors(features, multiply_adds, monkeypatch):
    common = dict.fromkeys(
        ["avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"], 1
    )
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(common | features))
    best, *_ = runnable_targets.__wrapped__().values()
    assert best.multiply_adds == multiply_adds


def test_pip_picks_a_release_of_llvmlite_that_has_a_wheel_and_is_tested(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "webnn_cpu/pyproject.toml").read_text())

    def allowed(**machine):
        versions = SpecifierSet()
        for each in map(Requirement, project["project"]["dependencies"]):
            if each.name == "llvmlite" and (not each.marker or each.marker.evaluate(machine)):
                versions &= each.specifier
        return versions

    intel_mac = allowed(sys_platform="darwin", platform_machine="x86_64")
    assert list(intel_mac.filter(["0.44.0", "0.45.1", "0.46.0"])) == ["0.45.1"]
    assert "0.46.0" in allowed(sys_platform="darwin", platform_machine="arm64")
    assert llvmlite.__version__ in allowed() and "1.0" not in allowed()
