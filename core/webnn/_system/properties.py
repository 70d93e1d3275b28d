"""A property that is computed once, and takes no lock."""

import functools
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """As `functools.cached_property` is from Python 3.12 on: threads at worst compute it twice.

    That of 3.11 has one lock for all instances, which a forked child can inherit held.
    """

    if not TYPE_CHECKING:  # the inherited signature is the right one

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
