"""Core ML's names, which are identifiers in its own language."""

import re
from collections.abc import Sequence

FAILURE = "webnn.failure"  # the output in which the core sums up a model's checks
_LONGEST = 200
_KEYWORDS = re.compile(
    r"any|bool|dict|false|func|list|program|state|string|tensor|true|tuple|(bf|fp|u?int)\d+"
)


def identifier(text: str) -> str:
    name = re.sub(r"\W", "_", text[:_LONGEST], flags=re.ASCII)
    return name if name[:1].isalpha() and not _KEYWORDS.fullmatch(name) else f"x_{name}"


def feature_names(names: Sequence[str]) -> list[str]:
    """A distinct identifier for each name. One that is an identifier already stays, once."""
    taken = {name for name in names if identifier(name) == name}
    unclaimed, features = set(taken), []
    for name in names:
        feature = stem = identifier(name)
        count = 1
        while name not in unclaimed and feature in taken:
            count += 1
            feature = f"{stem}_{count}"
        unclaimed.discard(name)
        taken.add(feature)
        features.append(feature)
    return features
