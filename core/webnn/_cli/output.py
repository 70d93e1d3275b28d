"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Sequence


def complain(message: object, kind: str = "error") -> None:
    print(f"webnn: {kind}: {message}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
