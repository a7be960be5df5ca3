"""The child process that compiles the joint Bellman update to the disk cache. This module does not import Numba."""

import os
import subprocess
from pathlib import Path

from pricing.runs.processes import start_module
from pricing.utils.directories import PACKAGE_DIRECTORY

SOLVER_ONLY_FLAG = "--solver-only"
_processes: list[subprocess.Popen[bytes]] = []


def start_solver_compilation() -> None:
    """Start the child process, unless this process has started one."""
    if not _processes:
        _processes.append(start_module("pricing.runs.warmup", SOLVER_ONLY_FLAG, pipes=subprocess.DEVNULL))


def wait_for_solver_compilation() -> None:
    """Wait for the child process, if any. If it fails, or no cache is writable, the first solve compiles the kernel."""
    for process in _processes:
        process.wait()


def is_kernel_cache_empty() -> bool:
    """Return whether Numba's default cache has no index file. `warmup.is_compiled` is exact, but imports Numba."""
    return not any(Path(os.environ.get("NUMBA_CACHE_DIR") or PACKAGE_DIRECTORY / "dp").rglob("*.nbi"))
