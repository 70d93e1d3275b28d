"""Holds DirectML to conformance cases: conformance.py SUITE LIST PYTHON -- NEWER_PYTHON.

SUITE is "built-in" or a folder. This runs outside Wine, since only Wine's log tells which refusals
are its own. Their names go into the file LIST, and they run again with NEWER_PYTHON, the command
for a Windows Python on a newer vkd3d. There, every refusal is a fault.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

WORKER = Path(__file__).with_name("conformance_worker.py")
LOGGING = {"WINEDEBUG": "-all,+vkd3d", "VKD3D_DEBUG": "fixme", "VKD3D_SHADER_DEBUG": "fixme"}
UNREADABLE_SHADER = "Skipping DXIL shader"
LEAST_SHARE = 0.97


def results_from(python, suite, *listing):
    worker = subprocess.run(
        [*python, WORKER, suite, *listing],
        env=os.environ | LOGGING,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    log, results, unreadable = worker.stdout.decode(errors="replace"), [], False
    if worker.returncode:
        sys.exit(f"the worker crashed:\n{log[-2000:]}")
    for line in log.splitlines():
        unreadable |= UNREADABLE_SHADER in line
        if line.startswith('["'):
            name, outcome, detail = json.loads(line)
            # A graph for NaN is compiled, and so may be refused, in the call that needs it.
            is_refused_late = outcome == "failed" and "80070057" in detail
            if is_refused_late or (outcome == "fallback" and "its compiler refused" in detail):
                outcome = "refused by Wine" if unreadable else "refused"
            results.append((name, outcome, detail))
            unreadable = False
    return results


def main(suite, listing, *commands):
    divide = commands.index("--")
    results = results_from(commands[:divide], suite)
    refusals = [f"{name}\n" for name, outcome, _ in results if outcome == "refused by Wine"]
    Path(listing).write_text("".join(refusals), encoding="utf-8")
    results = [result for result in results if result[1] != "refused by Wine"]
    results += results_from(commands[divide + 1 :], suite, listing)
    faults = [result for result in results if result[1].startswith(("failed", "refused"))]
    for fault in faults:
        print(*fault, sep=": ")
    counts = Counter(outcome for _, outcome, _ in results)
    share = (counts["native"] + counts["decomposed"]) / len(results)
    print(f"DirectML, {suite}: {len(results)} cases, {share:.1%} without fallback, {dict(counts)}")
    print(f"{len(refusals)} of them ran on the newer vkd3d")
    return bool(faults) or share < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
