"""Reading JSON from a file that may be damaged. Each error says what is wrong."""

import json
import reprlib
from collections.abc import Callable
from typing import Any

from webnn._system.errors import ValidationError

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer"}


def damaged(cause: str) -> ValidationError:
    return ValidationError(f"it is damaged: {cause}")


def parse_json(text: bytes, what: str, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=hook)
    except ValueError as error:
        raise damaged(f"{what} is not JSON ({error})") from error
    except RecursionError:
        raise damaged(f"{what} is nested too deeply") from None


def field(entry: object, key: str, kind: type = object) -> Any:
    """The member `key` of a JSON object, which must be there and of that kind."""
    if not isinstance(entry, dict) or key not in entry:
        raise damaged(f"expected an object with {key!r}, and found {reprlib.repr(entry)}")
    if kind is not object and type(entry[key]) is not kind:
        raise damaged(f"{key!r} is {reprlib.repr(entry[key])}; expected {_KINDS[kind]}")
    return entry[key]


def rows(entry: object, key: str, *kinds: type) -> list[Any]:
    """A member that is a list of lists, each with one item of each kind."""
    for row in (found := field(entry, key, list)):
        if type(row) is not list or tuple(map(type, row)) != kinds:
            expected = ", ".join(_KINDS[kind] for kind in kinds)
            raise damaged(f"{key!r} has {reprlib.repr(row)}; expected a list of {expected}")
    return list(found)
