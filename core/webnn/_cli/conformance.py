"""Hold a backend to test cases and to the contract, counting fallbacks apart."""

import argparse
import re
import tomllib
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

import webnn
from webnn._cli import options
from webnn._cli.output import complain, print_json, print_table
from webnn._types import DATA_TYPES
from webnn.testing import Report, check_backend, load_cases, run_cases
from webnn.testing._wpt_checkout import load_checkout

_MARKS = {"native": "n", "decomposed": "d", "fallback": "f", "failed": "X"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, options.positive_integer
    add(
        "--cases",
        type=Path,
        action="append",
        metavar="DIR",
        help="a folder of JSON cases; may be repeated (default: built-in cases and the contract)",
    )
    add(
        "--wpt",
        type=Path,
        metavar="DIR",
        help="a checkout of web-platform-tests, whose WebNN test files Node.js evaluates",
    )
    add(
        "--require",
        type=float,
        default=0,
        metavar="PERCENT",
        help="fail unless this share of the cases passes without fallback",
    )
    add("--sample", type=count, metavar="N", help="run only N cases, always the same")
    add("--batch", type=count, metavar="N", default=1, help="put N cases in one graph")
    add("--expected-failures", type=Path, metavar="FILE", help='TOML lines of "name" = "reason"')
    add("--scripts", type=Path, metavar="DIR", help="write a script that reproduces each failure")
    add("--no-table", dest="table", action="store_false", help="print only failures and totals")
    options.add_context(parser)
    options.add_json(parser)


def _expected_failures(path: Path) -> dict[str, str]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        message = f'cannot read {path}: expected UTF-8 lines of "name" = "reason" ({error})'
        raise webnn.ValidationError(message) from error


def _print_by_operator(report: Report) -> None:
    cells = defaultdict[tuple[str, str], Counter[str]](Counter)
    for result in report.results:
        cells[result.operator or "(several)", result.data_type][result.outcome] += 1
    used = {data_type for _, data_type in cells}
    types = [data_type for data_type in DATA_TYPES if data_type in used]

    def text(counts: Counter[str]) -> str:
        return " ".join(f"{counts[o]}{mark}" for o, mark in _MARKS.items() if counts[o]) or "."

    operators = sorted({operator for operator, _ in cells})
    rows = [(name, *(text(cells[name, each]) for each in types)) for name in operators]
    print_table(("operator", *types), rows)
    print(f"Cases that are {', '.join(f'{mark}: {name}' for name, mark in _MARKS.items())}\n")


def _write_scripts(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, failure in enumerate(report.failures, 1):
        words = "_".join(re.findall("[A-Za-z0-9]+", failure.name))[:60]
        if failure.script:  # a malformed case has none
            (folder / f"{number:03}_{words}.py").write_text(failure.script)


def run(arguments: argparse.Namespace) -> int:
    settings = options.context_options(arguments)
    settings |= {"sample": arguments.sample, "batch": arguments.batch}
    if arguments.expected_failures:
        settings["expected_failures"] = _expected_failures(arguments.expected_failures)
    cases = [case for folder in arguments.cases or () for case in load_cases(folder)]
    if arguments.wpt:
        found, without_cases = load_checkout(arguments.wpt)
        cases += found
        if without_cases:
            complain(
                f"these files list no graphs, and are left out: {', '.join(without_cases)}", "note"
            )
    report = run_cases(cases=cases, **settings) if cases else check_backend(**settings)
    if arguments.json:
        print_json({"ok": report.ok, "counts": report.counts} | asdict(report))
    else:
        if arguments.table:
            _print_by_operator(report)
        print(report)
    if arguments.scripts:
        _write_scripts(report, arguments.scripts)
    elif report.failures and not arguments.json:
        complain("--scripts DIR writes a script that reproduces each failure", "hint")
    if report.share_without_fallback < arguments.require / 100:
        complain(f"under {arguments.require:g} % of the cases pass without fallback")
        return 1
    return int(not report.ok)
