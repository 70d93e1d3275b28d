"""The conformance cases on DirectML. Wine's log tells which refusals are Wine's own."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

WORKER = Path(__file__).with_name("conformance_worker.py")
LOGGING = {"WINEDEBUG": "-all,+vkd3d", "VKD3D_SHADER_DEBUG": "fixme"}
UNREADABLE_SHADER = "Skipping DXIL shader"
REFUSED = "its compiler refused"
CASES = Path(os.environ.get("CASES", "../shared"))
SUITES = {"built-in": "built-in", "wpt": CASES / "wpt", "edge": CASES / "cases"}


def results_from(suite, start):
    """The results until the worker ends, and whether it got through."""
    worker = subprocess.run(
        [sys.executable, WORKER, suite, str(start)],
        env=os.environ | LOGGING,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    results, unreadable = [], False
    for line in worker.stdout.decode(errors="replace").splitlines():
        unreadable |= UNREADABLE_SHADER in line
        if line.startswith('["'):
            name, outcome, detail = json.loads(line)
            if outcome == "fallback" and REFUSED in detail:
                outcome = "wine" if unreadable else "refused"
            results.append((name, outcome, detail))
            unreadable = False
    assert results or worker.returncode == 0, f"case {start} crashed: {worker.stdout[-2000:]}"
    return results, worker.returncode == 0


@pytest.mark.parametrize("name", SUITES)
def test_no_result_is_wrong_and_only_wine_refuses(name, report):
    suite = SUITES[name]
    if isinstance(suite, Path) and not suite.exists():
        pytest.skip(f"there are no cases in {suite}; set CASES")
    results, finished = [], False
    while not finished:
        # A session that Wine refuses halfway can leave commands that crash a later one.
        more, finished = results_from(suite, len(results))
        assert finished or any(outcome == "wine" for _, outcome, _ in more), more[-1]
        results += more
    counts = Counter(outcome for _, outcome, _ in results)
    unreadable = [case for case, outcome, _ in results if outcome == "wine"]
    report(f"directml-{name}", f"{len(results)} cases: {dict(counts)}", *unreadable)
    assert [result for result in results if result[1] in ("failed", "refused")] == []
    if name != "edge":  # ten cases have no meaningful share
        assert counts["native"] + counts["decomposed"] >= 0.8 * len(results)
