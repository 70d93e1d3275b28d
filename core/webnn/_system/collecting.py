"""Python's garbage collector, while a model is imported or compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 20_000  # new objects before a collection; Python's default is 700 or 2,000


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Put off collections, which visit the nodes made so far and free next to nothing."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _SELDOM:  # an outer block has seen to it, or the program has
        yield
        return
    try:
        gc.set_threshold(_SELDOM, *usual[1:])
        yield
    finally:
        if gc.get_threshold() == (_SELDOM, *usual[1:]):
            gc.set_threshold(*usual)
