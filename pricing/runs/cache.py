"""A joblib disk cache of value tables and finished runs. A corrupt, full or locked directory only causes misses."""

import hashlib
import io
import pickle
import warnings
import zlib
from collections.abc import Buffer, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import cloudpickle
from joblib import Memory
from joblib.memory import JobLibCollisionWarning

from pricing.utils.directories import PACKAGE_DIRECTORY, get_cache_directory

MAX_BYTES, MAX_ENTRIES = 500_000_000, 300
_RESULT_LAYERS = ("utils", "model", "dp", "estimation", "evaluation", "rl", "methods", "runs")
# Eviction scans the whole directory, so it runs once per this many bytes written. An entry counts as at least 1/20.
_EVICTION_INTERVAL_BYTES = 40_000_000
_bytes_since_eviction = _EVICTION_INTERVAL_BYTES

# joblib warns of entries that it cannot read or write, and both are only misses here.
warnings.filterwarnings("ignore", module=r"joblib\.(memory|_store_backends)")
warnings.filterwarnings("ignore", category=JobLibCollisionWarning, module=__name__)


def get_or_compute[T](key: object, compute: Callable[[], T], should_cache: Callable[[T], bool] = lambda _: True) -> T:
    """Return the value cached under `repr(key)`, or call `compute` and store the result if `should_cache(result)`."""
    try:
        entry = _get_checked_memoized(get_cache_directory())(compute_code_version(), repr(key), compute, should_cache)
    except _NotCached as uncached:
        return cast(T, uncached.args[0])
    except OSError:
        entry = None
    # Corruption outside the checksummed bytes can make a file unpickle as another type.
    return cast(T, entry.result) if isinstance(entry, _ChecksummedEntry) else compute()


@dataclass
class _ChecksummedEntry:
    """Verifies its checksum when unpickled. joblib recomputes any entry that fails to load."""

    result: Any
    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_verified_entry, (self.pickled, zlib.crc32(self.pickled))


def _load_verified_entry(pickled: bytes, checksum: int) -> _ChecksummedEntry:
    if zlib.crc32(pickled) != checksum:
        raise pickle.UnpicklingError("The cache entry's checksum does not match.")
    return _ChecksummedEntry(pickle.loads(pickled), pickled)


class _NotCached(Exception):
    """Carries a result that must not be cached out of joblib, which stores every return value."""


class _SizeLimitExceeded(Exception):
    pass


class _BoundedBuffer(io.BytesIO):
    """Rejects a write beyond the size limit of an entry, so that pickling never copies all of an oversized result."""

    def write(self, chunk: Buffer, /) -> int:
        if self.tell() + memoryview(chunk).nbytes > MAX_BYTES / 4:
            raise _SizeLimitExceeded
        return super().write(chunk)


def _pickle_within_limit(result: Any) -> bytes | None:
    with suppress(_SizeLimitExceeded), _BoundedBuffer() as buffer:
        cloudpickle.dump(result, buffer, pickle.HIGHEST_PROTOCOL)
        return buffer.getvalue()
    return None


def _compute_entry(
    version: str, key: str, compute: Callable[[], Any], is_cacheable: Callable[[Any], bool]
) -> _ChecksummedEntry:
    result = compute()
    if not is_cacheable(result) or (pickled := _pickle_within_limit(result)) is None:
        raise _NotCached(result)
    _evict_entries(len(pickled))
    return _ChecksummedEntry(result, pickled)


def _evict_entries(entry_bytes: int) -> None:
    global _bytes_since_eviction
    _bytes_since_eviction += max(entry_bytes, _EVICTION_INTERVAL_BYTES // 20)
    if _bytes_since_eviction >= _EVICTION_INTERVAL_BYTES:
        _bytes_since_eviction = 0
        with suppress(OSError):
            _open_memory(get_cache_directory()).reduce_size(
                bytes_limit=MAX_BYTES - entry_bytes, items_limit=MAX_ENTRIES
            )


def _get_checked_memoized(directory: Path) -> Any:
    memoized = _get_memoized(directory)
    try:
        memoized.check_call_in_cache("", "", None, None)
    except ValueError:  # joblib's stored source of `_compute_entry` is corrupt
        memoized.clear(warn=False)
    return memoized


@cache
def _get_memoized(directory: Path) -> Any:
    memoized = _open_memory(directory).cache(_compute_entry, ignore=["compute", "is_cacheable"])
    memoized.warn = lambda _: None  # it would log a traceback for each damaged entry
    return memoized


def _open_memory(directory: Path) -> Memory:
    return Memory(directory / "results", verbose=0)


@cache
def compute_code_version() -> str:
    """Return a digest of all code and libraries that affect a result. joblib tracks only the cached function."""
    digest = hashlib.sha256(repr([version(name) for name in ("numpy", "numba", "torch", "stable-baselines3")]).encode())
    for layer in _RESULT_LAYERS:
        for path in sorted((PACKAGE_DIRECTORY / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
