"""Checks the `outputs` argument of `load` against a file's names."""

import difflib
from collections.abc import Collection, Iterable

from webnn._system.errors import ValidationError

_NAMES_SHOWN, _COMPARED_LENGTH = 5, 200


def require_outputs(wanted: Iterable[str], known: Collection[str], kind: str = "tensor") -> None:
    """Refuse a name that is not `known`, and suggest those that resemble it."""
    for name in wanted:
        if name not in known:
            short = [each for each in known if len(each) <= _COMPARED_LENGTH]
            containing = [each for each in short if name.lower() in each.lower()]
            containing.sort(key=lambda each: (len(each), each))
            alike = difflib.get_close_matches(name, short, _NAMES_SHOWN)
            close = list(dict.fromkeys(containing + alike))[:_NAMES_SHOWN]
            advice = "The closest are" if close else "Its names include"
            shown = ", ".join(map(repr, close or short[:_NAMES_SHOWN]))
            raise ValidationError(
                f"outputs names {name!r}, but it has no such {kind}. {advice} {shown}"
            )
