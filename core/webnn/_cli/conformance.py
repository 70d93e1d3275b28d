"""Hold a backend to conformance cases, counting its own passes apart from fallbacks."""

import argparse
from dataclasses import asdict
from pathlib import Path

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
    options.add_context(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = [case for folder in arguments.cases or () for case in load_cases(folder)]
    report = run_cases(cases=cases or generated_cases(), **options.context_options(arguments))
    if arguments.json:
        print_json({"counts": report.counts} | asdict(report))
    else:
        print(report)
    if report.share_without_fallback * 100 < arguments.require:
        complain(f"under {arguments.require:g} % of the cases pass without fallback")
        return 1
    return int(bool(report.failures))
