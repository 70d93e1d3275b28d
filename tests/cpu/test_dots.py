"""Which instructions a CPU gets, what they compile to, and what happens when one is wrong."""

import re
from dataclasses import replace

import numpy as np
import pytest
from kernel_cases import assert_as_the_reference

import webnn
from webnn.backend import Cache
from webnn.compiler.language import dots
from webnn.compiler.renderers.llvm import LlvmModule
from webnn_cpu import _amx, _device, _jit, _self_test, _target
from webnn_cpu._backend import CpuBackend
from webnn_cpu._self_test import dots_in
from webnn_cpu._target import TARGETS, VARIABLE, chosen_target, runnable_targets

ALL = tuple(dict.fromkeys((*dots.DOTS, *dots.AMX_DOTS, *dots.BLOCK_DOTS)))
BEST = next(iter(runnable_targets().values()))
MODELS = replace(BEST.only(()), modelled_dots=ALL)
AMX = "+amx-tile,+amx-int8,+amx-bf16,+avx512vnni,+avx512bf16"


def with_features(name, features):
    return replace(TARGETS[name], features=f"{TARGETS[name].features},{features}".strip(","))


def context_for(target, **options):
    options = {"precision": "fast", "fallback": False, "cache": False} | options
    return webnn.create_context(backend=CpuBackend(target), **options)


@pytest.fixture
def plans(monkeypatch):
    """Those that are made, the self-test's own too. No verdict is known at the start."""
    made, plan = [], _device.CpuDevice.plan
    monkeypatch.setattr(
        _device.CpuDevice, "plan", lambda *given: made.append(plan(*given)) or made[-1]
    )
    monkeypatch.setattr(_self_test, "_verdicts", {})
    return made


def assembly(target, model, plans):
    """The model is planned with models of the target's dots, which this CPU can run."""
    shape = {"lanes": target.lanes, "registers": target.registers, "tests_itself": False}
    context_for(replace(MODELS, **shape).only(target.dots)).compile(model)
    module = LlvmModule(target.triple, dots=target.dots)
    _device.emit_kernels(module, plans[-1].kernels)
    parsed, machine = _jit.llvm.parse_assembly(str(module)), _jit.machine_of(target)
    _jit._optimize(parsed, machine)
    return " ".join(machine.emit_assembly(parsed).split())


@pytest.mark.parametrize(
    ("name", "features", "dot", "expected"),
    [
        ("avx512", "+avx512vnni", dots.VNNI, ["vpdpbusd %zmm"]),
        ("avx512", "+avx512vnni", dots.VNNI_REVERSED, ["vpdpbusd"]),
        ("avx2", "+avxvnni", dots.VNNI, ["{vex} vpdpbusd %ymm"]),
        ("avx2", "+avxvnni", dots.VNNI_REVERSED, ["{vex} vpdpbusd"]),
        ("avx2", "+avx2", dots.PMADDWD, ["vpmaddwd %ymm"]),
        ("avx2", "+avx2", dots.PMADDUBSW, ["vpmaddubsw"]),
        ("avx512", "+avx512bf16", dots.BFLOAT16, ["vdpbf16ps", "vcvtneps2bf16"]),
        ("avx512", AMX, dots.AMX_INT8, ["ldtilecfg", "tdpbusd %tmm7, %tmm5, %tmm3", "tilerelease"]),
        ("avx512", AMX, dots.AMX_BFLOAT16, ["tdpbf16ps %tmm6, %tmm4, %tmm0", "tilestored %tmm3"]),
        ("neon", "+dotprod", dots.SDOT, ["sdot v"]),
    ],
    ids=str,
)
def test_each_dot_compiles_to_its_instruction(name, features, dot, expected, plans):
    target = with_features(name, features).only([dot])
    assert target.dots == (dot,)
    text = assembly(target, _self_test.case_for(dot)[0], plans)
    assert [each for each in expected if each not in text] == []


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_repair_of_nan_takes_no_register_from_winograds_products(name, plans):
    b = webnn.GraphBuilder()
    x, filter = b.input("x", [1, 56, 56, 64]), b.constant(np.ones((64, 64, 3, 3)))
    model = b.model({"y": b.conv2d(x, filter, padding=[1] * 4, input_layout="nhwc")})
    blocks = re.split(r"\.LBB\w+:", assembly(TARGETS[name].only([]), model, plans))
    loops = [block.partition(" j")[0] for block in blocks if "prefetcht1" in block]
    products = [loop for loop in loops if loop.count("vfmadd") >= 20 and "vbroadcastss" in loop]
    assert products
    assert not any(re.search(r"mm\d+, \S*\(%rsp\)", loop) for loop in products)


def test_the_name_of_a_cpu_gives_it_no_dots():
    target = replace(TARGETS["avx512"], cpu="emeraldrapids")
    assert set(target.dots) == {dots.PMADDWD, dots.PMADDUBSW}


def test_the_variable_limits_the_dots(monkeypatch):
    host = {"avx512": with_features("avx512", f"{AMX},+avxvnni"), "avx2": TARGETS["avx2"]}
    monkeypatch.setattr(_target, "runnable_targets", lambda: host)
    for text, expected in {
        "avx512:": set(),
        "avx512:vnni,bf16": {dots.VNNI, dots.VNNI_REVERSED, dots.BFLOAT16},
        "avx512:amx-int8": {dots.AMX_INT8},
        "avx2:vnni": {dots.VNNI, dots.VNNI_REVERSED},
        "avx2": {dots.PMADDWD, dots.PMADDUBSW},
    }.items():
        monkeypatch.setenv(VARIABLE, text)
        assert set(chosen_target().dots) == expected
    monkeypatch.setenv(VARIABLE, "avx2:bf16")
    with pytest.raises(webnn.NotSupportedError, match="asks for bf16; with avx2, this CPU has pm"):
        chosen_target()


@pytest.mark.parametrize("dot", BEST.dots, ids=str)
def test_the_dots_of_this_cpu_pass(dot):
    if dot in dots.AMX_DOTS and not _amx.is_granted():
        pytest.skip("the system refuses AMX")
    assert _self_test.is_usable(BEST, dot, Cache(None))


@pytest.mark.parametrize("dot", ALL, ids=str)
def test_a_wrong_dot_is_dropped_and_the_verdict_is_kept(dot, plans, monkeypatch, tmp_path):
    right = dots.Dot.in_plain_arithmetic
    monkeypatch.setattr(
        dots.Dot, "in_plain_arithmetic", lambda d, sums, x, y: right(d, sums, x & ~0x20000, y)
    )
    model, inputs = _self_test.case_for(dot)
    for _ in range(2):
        context = context_for(MODELS.only([dot]), cache=tmp_path)
        with pytest.warns(RuntimeWarning, match=f"the {dot} microkernels give wrong results"):
            graph = context.compile(model)
        assert_as_the_reference(model, inputs, context.compute(graph, inputs))
        assert not dots_in(plans[-1].kernels)
        _self_test._verdicts.clear()  # as in a new process
        monkeypatch.setattr(_self_test, "_agrees", None)


def test_a_graph_without_dots_tests_none(plans):
    model, _ = _self_test.case_for(dots.BFLOAT16)
    context_for(MODELS, precision="default").compile(model)
    assert len(plans) == 1 and not _self_test._verdicts


def test_the_next_best_is_used_where_the_system_refuses_amx(plans, monkeypatch):
    monkeypatch.setattr(_amx, "is_granted", lambda: False)
    monkeypatch.setattr(_target.Target, "dots", (dots.AMX_INT8,))
    monkeypatch.setattr(_self_test, "_agrees", lambda *_: True)
    context = context_for(replace(BEST, modelled_dots=(dots.VNNI,)))
    model, inputs = _self_test.case_for(dots.AMX_INT8)
    assert_as_the_reference(model, inputs, context.compute(context.compile(model), inputs))
    assert dots_in(plans[-1].kernels) == {dots.VNNI}


@pytest.mark.parametrize(
    ("sizes", "dot"),
    [
        ((64, 256, 64), dots.AMX_INT8),
        ((1, 256, 64), dots.VNNI),
        ((64, 16, 64), dots.VNNI),
        ((64, 32, 8), dots.VNNI),
    ],
)
def test_amx_is_used_where_it_pays(sizes, dot, plans):
    b, (rows, depth, columns) = webnn.GraphBuilder(), sizes
    w = b.constant(np.ones((depth, columns), np.int8))
    y = webnn.ops.quantized_matmul(b, b.input("x", (rows, depth), "uint8"), w)
    context_for(replace(MODELS, tests_itself=False)).compile(b.model({"y": y}))
    assert dots_in(plans[-1].kernels) == {dot}


@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy's, for the signalling NaN
@pytest.mark.parametrize("dot", [dots.BFLOAT16, dots.AMX_BFLOAT16], ids=str)
def test_layers_hand_on_bfloat16_with_nan_and_infinity_in_their_places(dot, plans):
    b, random = webnn.GraphBuilder(), np.random.default_rng(0)
    x = random.integers(-1, 2, (1, 20, 20, 64)).astype(np.float32)
    x[0, 2, 3, 5], x[0, 9, 14, 0], x[0, 19, 0, 63] = np.inf, -np.inf, np.nan
    x.view(np.uint32)[0, 15, 9, 1] = 0x7F800001  # a NaN that truncating would make infinite
    # Sums stay small whole numbers. Only the second filter has weights of both signs.
    first = np.ones((64, 64, 1, 1), np.float32)
    second = random.choice(np.float32([-1, 1]), (64, 1, 3, 3)).repeat(64, 1)
    hidden = b.conv2d(b.input("x", x.shape), b.constant(first), input_layout="nhwc")
    y = b.conv2d(hidden, b.constant(second), padding=[1] * 4, input_layout="nhwc") + hidden
    model, target = b.model({"y": y}), replace(BEST, modelled_dots=(dot,)).only([dot])
    found, expected = (
        context.compute(context.compile(model), {"x": x})["y"]
        for context in (context_for(target), webnn.create_context(backend="reference"))
    )
    np.testing.assert_array_equal(found, expected)
    name = "winograd 2 bf16" if dot == dots.BFLOAT16 else "matmul amx-bf16"
    assert plans[0].invocations[-1].launch.title[0] == name
    assert "float32" not in {each.data_type for each in plans[0].offsets}
