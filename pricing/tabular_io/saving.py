"""Durable file writes: an interruption or a full disk leaves the previous content."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pricing.utils.errors import InputError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def validate_output_path(name: str | Path, force: bool) -> Path:
    """Return the resolved path of an output, or raise `InputError` now if writing it would fail or is unsafe."""
    path = _resolve_path(name)
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        raise InputError(f"Cannot write '{name}': it is not a regular file, or its directory is missing or read-only.")
    if not force and path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InputError(
            f"'{name}' has a workbook extension, but this output is not a workbook. "
            "Choose another name, or add --force."
        )
    # Check the mode bits too, because `os.access` always succeeds for the superuser.
    if not force and path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        raise InputError(f"'{name}' is write-protected, and is left as it is. Choose another name, or add --force.")
    return path


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Replace the file atomically after the new content is synced. Its mode and owner are preserved."""
    path = _resolve_path(path)
    temporary_path = _get_hidden_sibling(path, str(os.getpid()))
    with _report_write_errors(path):
        try:
            with temporary_path.open("wb") as file:
                if path.exists():
                    shutil.copymode(path, temporary_path)
                    # Only the superuser may change the owner, and Windows has no such call.
                    with suppress(PermissionError, AttributeError):
                        os.chown(temporary_path, path.stat().st_uid, path.stat().st_gid)
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    # The rename is durable once the directory is synced. Windows and some network file systems cannot do that.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def append_durably(path: Path, content: bytes) -> None:
    """Append all of `content` and sync it, or leave the file at its previous size."""
    with _report_write_errors(path):
        previous_size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.truncate(path, previous_size)
            raise


@contextmanager
def acquire_write_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock for `path`. The operating system releases it if the process dies."""
    lock = FileLock(_get_hidden_sibling(_resolve_path(path), "lock"), timeout=0)
    with _report_write_errors(path):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another study is writing '{path}'. Wait for it, or choose another file.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _report_write_errors(name: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write '{name}': {error.strerror}.") from None


def _resolve_path(name: str | Path) -> Path:
    """Follow symbolic links. The file need not exist."""
    with _report_write_errors(name), suppress(FileNotFoundError):
        os.stat(name)
    return Path(name).resolve()


def _get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return a path whose name stays within the system's limit, however long the name of `path` is."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.{suffix}")
