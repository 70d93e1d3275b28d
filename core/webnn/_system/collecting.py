"""Python's garbage collector, while a model is imported or compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 1000  # collections of the middle generation before a full one; Python's default is 10


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Put off full collections, which visit every node made so far and free next to nothing."""
    usual = gc.get_threshold()
    if not 0 < usual[2] < _SELDOM:  # an outer block has seen to it, or the program has
        yield
        return
    try:
        gc.set_threshold(*usual[:2], _SELDOM)
        yield
    finally:
        if gc.get_threshold() == (*usual[:2], _SELDOM):
            gc.set_threshold(*usual)
