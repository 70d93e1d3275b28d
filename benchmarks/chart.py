"""The README's chart: one panel of bars for each model."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_FIRST, _OURS, _PEER = "#1f6feb", "#9ec1f7", "#9aa0a6"


def draw(results: dict[str, dict[str, dict]], engines: list[str], threads: int, path: Path) -> None:
    figure = Figure(figsize=(10, 0.9 + 0.3 * len(engines)), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    colours = [_OURS if name.startswith("webnn") else _PEER for name in engines]
    for panel, (model, row) in zip(panels, results.items()):
        times = [row.get(name, {}).get("ms", 0) for name in engines]
        bars = panel.barh(engines, times, color=[_FIRST, *colours[1:]])
        panel.bar_label(bars, [f"{ms:.3g}" if ms else "failed" for ms in times], padding=2)
        panel.set(title=model, xticks=[], xlim=(0, max(times) * 1.35))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.supxlabel(f"Milliseconds in float32, batch 1, {threads} threads. Shorter is faster.")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "webnn"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
