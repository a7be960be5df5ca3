"""A cloudpickle pickler for users' code, extended to the objects of current Python that cloudpickle rejects."""

import copy
import functools
import gc
import io
import itertools
import threading
from annotationlib import ForwardRef
from contextlib import suppress
from types import FunctionType, LazyImportType
from typing import Any, TypeAliasType

import cloudpickle

from pricing.utils.user_errors import is_user_file

LRU_CACHE_TYPE = type(functools.cache(print))
_LOCK_TYPES = (threading.Lock, type(threading.RLock()))


class UserCodePickler(cloudpickle.Pickler):
    """Pickles lazy imports, `type` aliases, `itertools.cycle`, locks, cached functions and unresolvable annotations."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return _return_argument, (value.resolve(),)
        if isinstance(value, ForwardRef):
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, TypeAliasType):
            return _create_type_alias, (value.__name__, value.__value__, value.__type_params__)
        if isinstance(value, itertools.cycle):
            return itertools.cycle, (_list_remaining_cycle(value),)
        if isinstance(value, _LOCK_TYPES):
            return _create_lock, (not isinstance(value, threading.Lock),)
        if isinstance(value, LRU_CACHE_TYPE) and is_user_function(value.__wrapped__):
            # The default pickles it by name, and the worker cannot import the user's module.
            return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and value.__annotate__:
            with suppress(Exception):
                if super().reducer_override(value) is NotImplemented:
                    return NotImplemented
            # cloudpickle evaluates annotations, which may name a TYPE_CHECKING import.
            value = _copy_without_annotations(value)
        return super().reducer_override(value)


def dump_user_code(value: object) -> bytes:
    """Pickle `value`, with any functions and classes of the user by value."""
    UserCodePickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def is_user_function(value: object) -> bool:
    """Return whether `value` is a Python function that is defined outside the installed libraries."""
    return isinstance(value, FunctionType) and is_user_file(value.__globals__.get("__file__") or "")


def _return_argument[T](value: T) -> T:
    return value


def _create_lock(is_reentrant: bool) -> object:
    return threading.RLock() if is_reentrant else threading.Lock()


def _create_type_alias(name: str, value: Any, type_parameters: tuple[Any, ...]) -> Any:
    return TypeAliasType(name, value, type_params=type_parameters)


def _create_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _list_remaining_cycle(cycle: itertools.cycle[Any]) -> list[Any]:
    """Return one full pass of `cycle` from its current position, and leave that position unchanged."""
    # A cycle references the items that it has yielded and, during its first pass, the source iterator.
    *source_iterators, saved_items = (part for part in gc.get_referents(cycle) if part is not itertools.cycle)
    if source_iterators:
        return [*copy.copy(source_iterators[0]), *saved_items]
    return list(itertools.islice(cycle, len(saved_items)))


def _copy_without_annotations(function: FunctionType) -> FunctionType:
    duplicate = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    duplicate.__qualname__, duplicate.__module__ = function.__qualname__, function.__module__
    duplicate.__dict__.update(function.__dict__)
    return duplicate
