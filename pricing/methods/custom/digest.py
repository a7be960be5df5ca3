"""Digests that detect an edit to a user's method or to a data file that it reads.

They depend on code and values only, never on the bytes that a version of cloudpickle produces.
"""

import dis
import hashlib
import io
import os
import pickle
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

from pricing.methods.custom.pickling import LRU_CACHE_TYPE, is_user_function
from pricing.utils.directories import get_cache_directory
from pricing.utils.user_errors import is_user_file

type FileDigests = dict[str, str]  # by absolute path

_SYSTEM_DIRECTORIES = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_CODE_SUFFIXES = (".py", ".pyc", ".nbi", ".nbc")
# For each active recording, the digest of every file that was opened, or None for a file that is not an input.
_recordings: dict[object, dict[str, str | None]] = {}


def compute_digest(parts: Iterable[bytes]) -> str:
    """Return a short digest. It starts with a letter, so that a spreadsheet keeps it as text."""
    return "c" + hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def compute_function_digest(function: object) -> str:
    """Digest the bytecode of `function` and every value that it refers to.

    The result is random if a value cannot be described, so the function then always counts as edited.
    """
    try:
        _DigestPickler(buffer := io.BytesIO(), protocol=5).dump(function)
    except Exception:
        return compute_digest([secrets.token_bytes()])
    return compute_digest([buffer.getvalue()])


class _DigestPickler(pickle.Pickler):
    """Writes a description that is equal between processes and is never loaded."""

    def __init__(self, file: io.BytesIO, protocol: int) -> None:
        super().__init__(file, protocol)
        self._visit_order: dict[object, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.encode(errors="surrogatepass")  # a fresh object, so that interning has no effect on the memo
        if isinstance(value, set | frozenset):
            return sorted(map(compute_function_digest, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, LazyImportType):
            return (value.resolve(),)
        if isinstance(value, LRU_CACHE_TYPE):
            return (value.__wrapped__,)
        if isinstance(value, type) and _is_user_module(sys.modules.get(value.__module__)):
            raise pickle.PicklingError(f"The user-defined class {value.__name__} has no digest.")
        if isinstance(value, ModuleType) and not _is_user_module(value):
            return (value.__name__,)
        if isinstance(value, ModuleType) or is_user_function(value):
            if value in self._visit_order:
                return (self._visit_order[value],)
            self._visit_order[value] = len(self._visit_order)
            if isinstance(value, FunctionType):
                return _describe_function(value)
            return sorted(pair for pair in vars(value).items() if not pair[0].startswith("__"))
        return None


def _is_user_module(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return location is not None and is_user_file(location)


def _describe_function(function: FunctionType) -> tuple[Any, ...]:
    global_names = sorted(set(_iterate_global_names(function.__code__)) & function.__globals__.keys())
    return (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__dict__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        [(name, function.__globals__[name]) for name in global_names],
    )


def _iterate_global_names(code: CodeType) -> Iterator[str]:
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_global_names(constant)


def compute_file_digest(path: str | Path) -> str:
    """Return the digest of the content at `path`, or "" if no regular file is readable there."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            status = os.stat(path)
            return _hash_file(
                os.path.abspath(path), (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
            )
    return ""


@lru_cache(maxsize=1024)
def _hash_file(path: str, _version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


@contextmanager
def record_data_files() -> Iterator[FileDigests]:
    """Yield a dict that, after the block, holds each file that the block read, with its digest at the first read.

    It excludes code, libraries' files, and files that the block wrote before it read them.
    """
    _install_audit_hook()
    key = object()
    file_digests: FileDigests = {}
    opened = _recordings[key] = {}
    try:
        yield file_digests
    finally:
        del _recordings[key]
        file_digests.update((path, digest) for path, digest in sorted(opened.items()) if digest is not None)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open)


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recordings or event not in ("open", "sqlite3.connect") or isinstance(arguments[0], int):
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    is_output = event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    recordings = [opened for opened in list(_recordings.values()) if path not in opened]
    for opened in recordings:
        opened[path] = None  # first, because hashing the file raises this event again
    if recordings and not is_output and _is_data_file(path):
        digest = compute_file_digest(path)
        for opened in recordings:
            opened[path] = digest


def _is_data_file(path: str) -> bool:
    is_excluded = path.startswith(_SYSTEM_DIRECTORIES) or path.endswith(_CODE_SUFFIXES) or path in sys.path
    is_cached = Path(path).is_relative_to(get_cache_directory().absolute())
    return is_user_file(path) and not (is_excluded or is_cached or os.path.isdir(path))
