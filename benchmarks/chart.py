"""Draw the README's chart, from the figures that four benchmarks left in one folder."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib
import models
import quantized_models
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

OURS, BASELINE = "webnn", "ONNX Runtime"
COLOURS = {OURS: "#1f6feb", BASELINE: "#5f6368", "OpenVINO": "#a8adb3", "OpenCV DNN": "#dadce0"}
Rows = dict[str, dict[str, float]]  # by model, then by engine


def _best_times(times: dict[str, float]) -> dict[str, float]:
    """A peer that ran in several ways is given its best one."""
    best = {}
    for engine in COLOURS:
        if ways := [ms for name, ms in times.items() if name.startswith(engine)]:
            best[engine] = min(ways)
    return best


def _speedups(times: dict[str, float]) -> dict[str, float]:
    best = _best_times(times)
    return {engine: best[BASELINE] / ms for engine, ms in best.items()}


def _fixed_shapes(figures: dict) -> Rows:
    return {
        model: _speedups({engine: run["ms"] for engine, run in figures[model].items()})
        for model in models.HEADLINE
    }


def _new_shapes(figures: dict) -> Rows:
    return {model: _speedups(result["ms"]) for model, result in figures["stream"].items()}


def _quantized(figures: dict) -> Rows:
    return {
        model: _speedups(
            {OURS if name == "cpu" else name: run["ms"] for name, run in figures[model].items()}
        )
        for model in quantized_models.INTEGERS
    }


def _tokens_per_second(figures: dict) -> Rows:
    rows = {}
    for title, key, count in ("Reading", "prompt_ms", "prompt"), ("Writing", "ms", "tokens"):
        times = {OURS if name == "stream" else name: run[key] for name, run in figures.items()}
        tokens = figures["stream"][count]
        rows[title] = {engine: 1000 * tokens / ms for engine, ms in _best_times(times).items()}
    return rows


def _draw_panel(panel: Axes, title: str, rows: Rows, label: str) -> None:
    for place, row in enumerate(rows.values()):
        width = 0.8 / len(row)
        places = [place + width * (n - (len(row) - 1) / 2) for n in range(len(row))]
        bars = panel.bar(places, list(row.values()), width, color=[COLOURS[name] for name in row])
        panel.bar_label(bars, fmt=label, padding=1, fontsize=8)
    panel.set_xticks(range(len(rows)), list(rows), fontsize=9)
    panel.set_title(title, loc="left", fontsize=11)
    panel.set_yticks([])
    panel.margins(x=0.02, y=0.12)
    panel.spines[["top", "right", "left"]].set_visible(False)
    panel.tick_params(length=0)


def _mean_lead(rows: Rows) -> float:
    """Our speed over the fastest peer's, as a geometric mean."""
    return statistics.geometric_mean(
        row[OURS] / max(speed for engine, speed in row.items() if engine != OURS)
        for row in rows.values()
    )


def draw(folder: Path, path: Path) -> None:
    def figures(benchmark: str) -> dict:
        return json.loads((folder / f"{benchmark}.json").read_text())

    figure = Figure(figsize=(10, 7), layout="constrained")
    layout = [["fixed"] * 3, ["new"] * 3, ["quantized", "quantized", "tokens"]]
    panels = figure.subplot_mosaic(layout)
    for name, title, rows in (
        ("fixed", "Fixed shapes, float32", _fixed_shapes(figures("compare"))),
        ("new", "A new shape at every call", _new_shapes(figures("shapes"))),
        ("quantized", "int8 and 4 bits", _quantized(figures("quantized"))),
    ):
        heading = f"{title}: {_mean_lead(rows):.1f} times as fast as the fastest peer"
        _draw_panel(panels[name], heading, rows, "%.2f")
    rates = _tokens_per_second(figures("generation"))
    _draw_panel(panels["tokens"], "SmolLM2, tokens per second", rates, "%.0f")
    figure.legend(
        handles=[Patch(color=colour, label=engine) for engine, colour in COLOURS.items()],
        title=f"Speed, with {BASELINE}'s as 1. Taller is faster.",
        loc="outside upper center",
        ncols=len(COLOURS),
        frameon=False,
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "webnn"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has compare, shapes, quantized, generation.json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    draw(arguments.folder, arguments.chart)
