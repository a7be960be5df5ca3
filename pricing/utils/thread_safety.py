"""A base class for objects with cached properties that are shared between threads."""

from typing import Any


class ThreadSafePickleMixin:
    def __getstate__(self) -> dict[str, Any]:
        """Return a copy of `__dict__`, because another thread may add a cached property during pickling."""
        return self.__dict__.copy()
