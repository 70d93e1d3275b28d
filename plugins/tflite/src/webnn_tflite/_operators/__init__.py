"""The converters, by family."""

from webnn_tflite._operators import (  # noqa: F401
    control,
    elementwise,
    indexing,
    layers,
    movement,
    recurrent,
    reduction,
    resize,
    signal,
)

_REASONS = {
    "the shape of its result depends on the data, and WebNN graphs are static": (
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SEGMENT_SUM UNIQUE"
    ),
    "WebNN has no random numbers": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "WebNN keeps no state between runs": (
        "ASSIGN_VARIABLE CALL_ONCE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE LSTM "
        "READ_VARIABLE RNN SVDF VAR_HANDLE"
    ),
}


def why_unsupported(operator: str) -> str:
    if operator.startswith("custom"):
        return "only builtin operators are supported"
    reasons = (reason for reason, names in _REASONS.items() if operator in names.split())
    return next(reasons, "the operator is not supported")
