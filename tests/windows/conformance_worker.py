"""Runs conformance cases on DirectML, with a line of JSON for each.

conformance_worker.py SUITE [LIST] takes the cases that the file LIST names, if there is one.
"""

import json
import os
import sys
from pathlib import Path

import webnn
from webnn.testing import generated_cases, load_cases, run_case

SAMPLE_STRIDE = 29


def chosen_cases(suite, listing=None):
    cases = generated_cases() if suite == "built-in" else load_cases(Path(suite))
    if listing:
        names = set(Path(listing).read_text(encoding="utf-8").splitlines())
        return [case for case in cases if case.name in names]
    if os.environ.get("WEBNN_TEST_FULL") == "1":
        return cases
    return [case for case in cases if "large inputs" not in case.name][::SAMPLE_STRIDE]


if __name__ == "__main__":
    context = webnn.create_context(backend="dml", cache=False)
    for case in chosen_cases(*sys.argv[1:]):
        result = run_case(context, case)
        print(json.dumps([result.name, result.outcome, result.detail]), flush=True)
