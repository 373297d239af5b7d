"""A cached property for objects that each belong to one thread.

Before Python 3.12, `functools.cached_property` holds one lock for all instances of a class, so threads that
work on different blocks would wait for each other.
"""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached = functools.cached_property
else:

    class cached(functools.cached_property):
        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = vars(instance)[self.attrname] = self.func(instance)
            return value
