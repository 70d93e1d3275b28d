"""Work grows no faster than the model. It is counted in calls, which no other process disturbs."""

import cProfile
import itertools
import pickle
import random

import numpy as np
import onnx_models
import pytest
from host_models import emitter

import webnn
from webnn import Dim
from webnn._runtime.assumptions import implied_sizes
from webnn._types.checks import Check
from webnn._types.dim import as_tree, from_tree, names_in, substituted, sum_of
from webnn._types.size_program import SizeProgram
from webnn.compiler.memory import plan_arena
from webnn.compiler.scheduling.views import Storage
from webnn.importing import control


def calls(function, size):
    with cProfile.Profile() as profile:
        function(size)
    return sum(entry.callcount for entry in profile.getstats())


def growth(function, size):
    """Of the calls, at four times the size. It is 4 for linear work, and 16 for quadratic work."""
    function(2)  # for the imports
    small = calls(function, size)
    return calls(function, 4 * size) / small


def reference():
    return webnn.create_context(backend="reference")


def test_a_body_does_not_look_at_all_the_nodes_before_it():
    def branches(count):
        b = emitter()
        x, flag = b.input("x", [2]), b.input("flag", [], "uint8")
        for _ in range(count):
            (x,) = control.branch(b, flag, lambda taken, x=x: [b.relu(x) if taken else b.neg(x)])

    assert growth(branches, 50) < 4.4


def counter(count, step):
    """Each step on the host reads the next link of a chain that starts from a size."""
    b = emitter()
    x = b.input("x", ["n"], "int32")
    position = b.range(0, x.shape[0])
    for _ in range(count):
        position = position + 1
        x = step(b, x, position)
    return b.model({"y": x})


@pytest.mark.parametrize(
    "step",
    [
        lambda b, x, position: b.top_k(x + position, count=x.shape[0], largest=False)[0],
        lambda b, x, position: control.scan(b, 1, [x], lambda _, last: [last[0] + position])[0],
    ],
    ids=["stages", "bodies"],
)
def test_a_long_chain_from_sizes_is_repeated_only_so_far(step):
    context = reference()
    graphs = [context.compile(counter(count, step)) for count in (70, 80)]
    assert len(graphs[1].placement) - len(graphs[0].placement) <= 10 * 5
    y = context.compute(graphs[1], {"x": np.zeros(3, np.int32)})["y"]
    assert y.tolist() == [80 * n + 80 * 81 // 2 for n in range(3)]


@pytest.mark.parametrize("order", [1, -1])
def test_merging_dimensions(order):
    def merge(count):
        names = [Dim(f"merged {count} {n}") for n in range(count)]
        checks = [Check("equal", *pair[::order]) for pair in itertools.pairwise(names)]
        implied = implied_sizes(checks, guesses=False)
        assert len(implied) == count - 1
        (leader,) = names_in(implied.values())
        assert leader not in implied

    assert growth(merge, 300) < 4.4


def test_inputs_that_broadcast_are_merged_and_may_still_differ():
    inputs = ", ".join(f"float[batch, 2] x{n}" for n in range(40))
    names = ", ".join(f"x{n}" for n in range(40))
    file = onnx_models.parse(f"g ({inputs}) => (float[a, b] y) {{ y = Sum({names}) }}")
    context = reference()
    graph = context.compile(webnn.load(file.SerializeToString()))
    for rows in [3] * 40, [1, 3] * 20:
        given = {f"x{n}": np.ones((count, 2)) for n, count in enumerate(rows)}
        assert context.compute(graph, given)["y"].tolist() == [[40, 40]] * 3


def test_a_file_joins_more_inputs_than_a_formula_has_terms():
    inputs = ", ".join(f"float[batch, 2] x{n}" for n in range(1100))
    names = ", ".join(f"x{n}" for n in range(1100))
    file = onnx_models.parse(f"g ({inputs}) => (float[a, b] y) {{ y = Concat<axis = 1>({names}) }}")
    assert webnn.load(file.SerializeToString()).outputs["y"].shape == (Dim("batch"), 2200)


@pytest.mark.parametrize(
    ("suffix", "reader"), [(".wnn", "_formats.document"), (".onnx", "importing._budget")]
)
def test_a_file_with_too_many_nodes_is_refused_before_any_is_made(
    suffix, reader, tmp_path, monkeypatch
):
    b = webnn.GraphBuilder()
    webnn.save(b.model({"y": b.sin(b.cos(b.input("x", [2])))}), path := tmp_path / f"m{suffix}")
    monkeypatch.setattr(f"webnn.{reader}.MAX_OPERATIONS", 1)
    with pytest.raises(webnn.Error, match=r"it has \d nodes; the limit is 1"):
        webnn.load(path)


def arena(sizes, uses):
    """The ranges of the temporaries, where every name is 3."""
    storages = [Storage(size, "uint8") for size in sizes]
    steps = [[storages[n] for n in step] for step in uses]
    offsets, end = plan_arena(steps, 1, lambda size: substituted(size, lambda name: 5))
    program = SizeProgram([end, *(x for each in storages for x in (offsets[each], each.size))])
    end, *numbers = program(dict.fromkeys(program.names, 3))
    return end, [range(start, start + size) for start, size in zip(numbers[::2], numbers[1::2])]


@pytest.mark.parametrize("size_of", [lambda n: n + 1, lambda n: Dim(f"rows{n}")])
def test_placing_many_temporaries_that_are_alive_together(size_of):
    def place(count):
        """Every other one dies, and new ones fill the gaps."""
        first, later = range(2 * count), range(2 * count, 3 * count)
        uses = [first, *([n] for n in later), first[::2]]
        arena([size_of(n) for n in range(3 * count)], uses)

    assert growth(place, 64) < 5


@pytest.mark.parametrize("is_free", [False, True])
def test_temporaries_that_are_alive_together_do_not_overlap(is_free):
    draw = random.Random(0)
    sizes = [draw.randint(1, 9) * (Dim(f"n{n % 7}") if is_free else 1) for n in range(300)]
    lives = [range(n, min(n + draw.randint(1, 150), 300)) for n in range(300)]
    uses = [[n for n, life in enumerate(lives) if step in life] for step in range(300)]
    end, places = arena(sizes, uses)
    assert max(map(len, uses)) > 64
    for step in uses:
        ordered = sorted((places[n] for n in step), key=lambda place: place.start)
        assert all(a.stop <= b.start for a, b in itertools.pairwise(ordered))
        assert ordered[-1].stop <= end
    assert end < sum(map(len, places)) / 2


def test_a_long_sum_survives_saving_and_a_longer_one_is_refused(tmp_path):
    b = webnn.GraphBuilder()
    parts = [b.input(f"x{n}", [f"rows{n}"]) for n in range(1025)]
    with pytest.raises(webnn.ValidationError, match=r"concat: .* more than 1024 terms"):
        b.concat(parts, 0)
    total = sum_of(part.shape[0] for part in parts[:1000])
    assert pickle.loads(pickle.dumps(total)) == total
    webnn.save(b.model({"y": b.range(0, total)}), tmp_path / "long.wnn")
    assert webnn.load(tmp_path / "long.wnn").outputs["y"].shape == (total,)


def test_the_deepest_formula_works_and_a_deeper_one_is_refused():
    size, number = Dim("n"), 10**18
    for _ in range(64):
        size, number = 2 * (size // 3), 2 * (number // 3)
    assert SizeProgram([from_tree(as_tree(size))])({"n": 10**18}) == [number]
    with pytest.raises(webnn.ValidationError, match="nested more than 64 deep"):
        size // 3


def test_a_long_chain_of_halvings_is_computed_within_int64():
    size, number = Dim("n"), 2**29 + 1
    for _ in range(100):
        size, number = (size + 1) // 2 + Dim("n"), (number + 1) // 2 + 2**29 + 1

    def in_int64(tree):
        if not isinstance(tree, list):
            return 2**29 + 1 if tree == "n" else tree
        kind, a, b = tree[0], in_int64(tree[1]), in_int64(tree[2])
        result = a + b if kind == "+" else a * b if kind == "*" else a // b
        assert abs(result) < 2**63
        return result

    assert in_int64(as_tree(size)) == number
