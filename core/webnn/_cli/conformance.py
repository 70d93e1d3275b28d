"""Hold a backend to conformance cases, counting its own passes apart from fallbacks."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from webnn._cli import options
from webnn._cli.output import complain, print_json
from webnn.testing import generated_cases, load_cases, run_cases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        type=Path,
        action="append",
        metavar="DIR",
        help="a folder of JSON cases; may be repeated (default: the built-in cases)",
    )
    parser.add_argument(
        "--require",
        type=float,
        default=0,
        metavar="PERCENT",
        help="fail unless this share of the cases passes without fallback",
    )
    count: dict[str, Any] = {"type": options.positive_integer, "metavar": "N"}
    parser.add_argument("--sample", help="run only N cases, always the same", **count)
    parser.add_argument("--batch", default=1, help="put N cases in one graph", **count)
    options.add_context(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = [case for folder in arguments.cases or () for case in load_cases(folder)]
    report = run_cases(
        cases=cases or generated_cases(),
        sample=arguments.sample,
        batch=arguments.batch,
        **options.context_options(arguments),
    )
    if arguments.json:
        print_json({"counts": report.counts} | asdict(report))
    else:
        print(report)
    if report.share_without_fallback * 100 < arguments.require:
        complain(f"under {arguments.require:g} % of the cases pass without fallback")
        return 1
    return int(bool(report.failures))
