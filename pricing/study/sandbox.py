"""Confining the current process with Landlock, the access control that Linux offers to unprivileged programs."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil
lazy from py_landlock import AccessFs, Landlock, LandlockError, get_abi_version

from pricing.utils.directories import PACKAGE_DIRECTORY

# Earlier versions cannot deny the truncation of a file.
MIN_LANDLOCK_VERSION = 3
_SYSTEM_PATHS = ("/bin", "/lib", "/lib64", "/nix/store", "/proc", "/sys", "/usr", "/dev/random", "/dev/urandom")
_SYSTEM_SETTINGS = ("group", "ld.so.cache", "localtime", "mime.types", "nsswitch.conf", "os-release", "passwd")
# A confined process inherits no other variable, because the environment often holds credentials.
INHERITED_VARIABLES = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "NUMBA_CACHE_DIR", "PATH", "PYTHONPATH", "VIRTUAL_ENV")


def is_sandbox_available() -> bool:
    if sys.platform != "linux":
        return False
    try:
        return bool(get_abi_version() >= MIN_LANDLOCK_VERSION)
    except LandlockError:
        return False


def confine_process(writable_directory: Path, readable_paths: Iterable[Path], private_directory: Path) -> None:
    """Irrevocably limit this process and its children to `writable_directory`, `readable_paths` and the libraries.

    An entry of `sys.path` is not readable if it is a project's checkout or contains `private_directory`. TCP, and
    signals to other processes, are denied where the kernel supports that.
    """
    if psutil.Process().num_threads() > 1:
        raise RuntimeError("Landlock confines only the calling thread, and the process has started another.")
    search_paths = [Path(entry).resolve() for entry in (*sys.path, sys.prefix, sys.base_prefix)]
    library_paths = [
        path
        for path in search_paths
        if not private_directory.is_relative_to(path) and not (path / "pyproject.toml").exists()
    ]
    system_paths = [*map(Path, _SYSTEM_PATHS), *(Path("/etc", name) for name in _SYSTEM_SETTINGS)]
    ruleset = Landlock(strict=False)
    for path in filter(os.path.exists, [*system_paths, *library_paths, PACKAGE_DIRECTORY, *readable_paths]):
        access = AccessFs.READ_FILE | AccessFs.EXECUTE
        ruleset.add_path_rule(path, access=access | AccessFs.READ_DIR if path.is_dir() else access)
    ruleset.add_path_rule(os.devnull, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
    ruleset.allow_read_write(writable_directory)
    ruleset.add_path_rule(writable_directory, access=AccessFs.REFER | AccessFs.MAKE_SOCK | AccessFs.MAKE_FIFO)
    ruleset.apply()
