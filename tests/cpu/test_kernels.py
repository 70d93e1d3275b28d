"""Every kernel against the reference, on every target, with guards around all that it touches."""

import os
from dataclasses import replace

import pytest
from dot_cases import (
    blocks_case,
    free_products,
    free_three_by_three,
    products_case,
    three_by_three_case,
)
from free_kernel_cases import FREE_CASES, calls_of
from graphs import model_of, normal
from guard_pages import computed_in_guards, guard_cpu_memory
from kernel_cases import FAMILIES, assert_as_the_reference, kernel_case, tile_case

import webnn
from webnn.compiler import microkernels
from webnn.compiler.kernels import matmul_variants, narrow_winograd
from webnn.compiler.language.dots import AMX_DOTS, BFLOAT16, BLOCK_DOTS, DOTS, PMADDWD, SDOT
from webnn_cpu import _device
from webnn_cpu._backend import CpuBackend
from webnn_cpu._self_test import dots_in
from webnn_cpu._target import runnable_targets

SEEDS = range(int(os.environ.get("WEBNN_TEST_SEEDS", "1")))
TARGETS = {name: replace(x, tests_itself=False) for name, x in runnable_targets().items()}
# LLVM splits wide vectors, so the tiles of the other instruction sets run on any CPU.
_best = next(iter(TARGETS.values()))
TARGETS["as avx512"] = replace(
    _best, lanes=16, registers=32, level2_bytes=64 << 10, modelled_dots=DOTS
)
TARGETS["as neon"] = replace(_best, lanes=4, registers=32, modelled_dots=(SDOT,))


@pytest.fixture
def arena_guards(monkeypatch):
    guard_cpu_memory(monkeypatch, apart=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_match_the_reference_within_their_buffers(family, target, seed, arena_guards):
    seed = seed * len(TARGETS) + list(TARGETS).index(target)
    model, inputs = kernel_case(family, seed, 6)
    backend = CpuBackend(TARGETS[target])
    context = webnn.create_context(
        backend=backend, threads=1 + seed % 3, fallback=False, cache=False
    )
    graph = context.compile(model, simplify=False)
    for at_end in (True, False):
        assert_as_the_reference(model, inputs, computed_in_guards(context, graph, inputs, at_end))


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("case", FREE_CASES)
def test_one_compile_serves_every_size_within_the_real_arena(case, target, monkeypatch):
    """The arena ends at a guard page, and is made anew for each call so that it has no slack."""
    guard_cpu_memory(monkeypatch, apart=False)
    backend = CpuBackend(TARGETS[target])
    context = webnn.create_context(backend=backend, threads=2, fallback=False, cache=False)
    model, calls = calls_of(case)
    graph = context.compile(model)
    assert "once" in graph.explain()
    monkeypatch.setattr(_device.CpuDevice, "compile", None)
    for number, inputs in enumerate(calls):
        results = computed_in_guards(context, graph, inputs, at_end=number % 3 > 0)
        assert_as_the_reference(model, inputs, results)


FULL = bool(os.environ.get("WEBNN_TEST_FULL"))
ALL_DOTS = (*DOTS, *AMX_DOTS, *BLOCK_DOTS)
TILES = microkernels(_device.hardware_of(replace(TARGETS["as avx512"], modelled_dots=ALL_DOTS), 1))
_of_each_kind = {(tile.accumulator, tile.dot): tile for tile in TILES}.values()
_sample = list(dict.fromkeys([*TILES[::13], *_of_each_kind]))


def context_with(dots, monkeypatch, *, winograd=False, **options):
    """Each is real wherever the CPU has it. The plans that it makes go into the list."""
    monkeypatch.setattr(narrow_winograd, "is_better", lambda *_: winograd)
    plans, plan_of = [], _device.CpuDevice.plan
    monkeypatch.setattr(
        _device.CpuDevice, "plan", lambda *given: plans.append(plan_of(*given)) or plans[-1]
    )
    target = replace(_best, modelled_dots=ALL_DOTS, level2_bytes=64 << 10, tests_itself=False)
    backend = CpuBackend(target.only([dot for dot in dots if dot]))
    options |= {"precision": "fast", "fallback": False, "cache": False}
    return webnn.create_context(backend=backend, **options), plans


def assert_right_in_guards(context, model, inputs):
    graph = context.compile(model)
    for at_end in True, False:
        assert_as_the_reference(model, inputs, computed_in_guards(context, graph, inputs, at_end))


@pytest.mark.parametrize("tile", TILES if FULL else _sample, ids=str)
def test_each_microkernel_below_at_and_above_its_size(tile, monkeypatch, arena_guards):
    monkeypatch.setattr(_device, "microkernels", lambda _: [tile])
    context, plans = context_with([tile.dot], monkeypatch)
    assert_right_in_guards(context, *tile_case(tile, _best.lanes))
    assert dots_in(plans[0].kernels) == {tile.dot} - {None}


@pytest.mark.parametrize(("rows", "is_packed"), [(1, False), (8, False), (9, True)])
def test_a_matrix_that_a_call_gives_is_packed_only_for_many_rows(rows, is_packed, monkeypatch):
    context, plans = context_with([], monkeypatch)
    inputs = {"x": normal(rows, 100), "w": normal(70, 100)}
    model = model_of(lambda b, x, w: b.gemm(x, w, b_transpose=True), **inputs)
    assert_right_in_guards(context, model, inputs)
    assert (plans[0].arena_bytes > 0) == is_packed


@pytest.mark.parametrize("dot", BLOCK_DOTS, ids=str)
def test_each_dot_for_blocks_below_at_and_above_its_tile(dot, monkeypatch, arena_guards):
    context, plans = context_with([dot], monkeypatch)
    assert_right_in_guards(context, *blocks_case(_best.lanes))
    assert dots_in(plans[0].kernels) == {dot}


@pytest.mark.parametrize("seed", range(8) if FULL else SEEDS)
@pytest.mark.parametrize("dot", DOTS + AMX_DOTS, ids=str)
def test_each_dot_on_products_of_every_form(dot, seed, monkeypatch, arena_guards):
    monkeypatch.setattr(matmul_variants, "_pays", lambda *_: True)
    context, plans = context_with([dot], monkeypatch, threads=1 + (seed + 2) % 3)
    assert_right_in_guards(context, *products_case(dot, seed, 8 if dot in AMX_DOTS else 3))
    assert dot in dots_in(plans[0].kernels)


@pytest.mark.parametrize("seed", range(8) if FULL else SEEDS)
@pytest.mark.parametrize("dot", [BFLOAT16, PMADDWD], ids=str)
def test_each_dot_of_16_bits_in_winograds_method(dot, seed, monkeypatch, arena_guards):
    context, _ = context_with([dot], monkeypatch, winograd=True, threads=1 + (seed + 2) % 3)
    assert_right_in_guards(context, *three_by_three_case(dot, seed))


@pytest.mark.parametrize(
    ("dot", "winograd"),
    [*((dot, False) for dot in DOTS + AMX_DOTS), (BFLOAT16, True), (PMADDWD, True)],
    ids=str,
)
def test_each_dot_at_free_sizes(dot, winograd, monkeypatch):
    guard_cpu_memory(monkeypatch, apart=False)
    context, plans = context_with([dot], monkeypatch, winograd=winograd, threads=2)
    model, calls = (free_three_by_three if winograd else free_products)(dot)
    graph = context.compile(model)
    for number, inputs in enumerate(calls):
        results = computed_in_guards(context, graph, inputs, at_end=number % 3 > 0)
        assert_as_the_reference(model, inputs, results)
    assert [dots_in(each.kernels) for each in plans] == [{dot}]
