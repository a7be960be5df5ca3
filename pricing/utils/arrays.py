"""Array type aliases and helpers, and the decorator that compiles Numba kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numba.core import caching
from numba.extending import register_jitable

from pricing.utils.directories import get_cache_directory

# The aliases only document the dtype: item sizes vary, and NumPy's stubs do not preserve them.
FloatArray = np.ndarray[Any, Any]
IntArray = np.ndarray[Any, Any]
BoolArray = np.ndarray[Any, np.dtype[np.bool_]]


def set_read_only(*arrays: FloatArray) -> None:
    """Make `arrays` read-only, so that one caller cannot modify data that is shared with others."""
    for array in arrays:
        array.flags.writeable = False


def find_unique_rows(rows: FloatArray) -> tuple[IntArray, IntArray]:
    """Return an index of each unique row and the inverse mapping, several times faster than `np.unique`."""
    order = np.lexsort(rows.T)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = np.diff(rows[order], axis=0).any(axis=1)
    inverse = np.empty(len(rows), np.int64)
    inverse[order] = is_new.cumsum() - 1
    return order[is_new], inverse


class _CacheDirectoryLocator(caching.InTreeCacheLocator):
    """Stores compiled kernels in the application's cache directory if the package directory is read-only."""

    def get_cache_path(self) -> str:
        return str(get_cache_directory() / "kernels" / self.get_suitable_cache_subpath(self._py_file))


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _CacheDirectoryLocator)


class _RebuildingCache(caching.FunctionCache):
    """Treats a truncated or corrupt cache file as a cache miss, where Numba would raise an exception."""

    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` as serial and GIL-free. Numba's parallel mode can abort if two threads call it."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # no location is writable, so each process compiles the kernel again
        compiled._cache = _RebuildingCache(function)
    return compiled


def in_place_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that neither allocates nor returns an array. Without reference counts it compiles faster."""
    return kernel(function, _nrt=False)


def subkernel(function: Callable[..., Any]) -> Any:
    """Compile `function` as `in_place_kernel` does, but only for other kernels. Python calls run it uncompiled."""
    return register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)


def is_kernel_cached(compiled: Any) -> bool:
    """Return whether any process has written the kernel to the disk cache."""
    with suppress(Exception):
        return bool(compiled._cache._cache_file._load_index())
    return False
