"""Child processes that run one of the package's modules, and the child's end of their pipes."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import BinaryIO

from pricing.utils.directories import PACKAGE_DIRECTORY


def start_module(
    name: str,
    *arguments: str,
    pipes: int = subprocess.PIPE,
    environment: Mapping[str, str] = os.environ,
    stderr: int | None = None,
) -> subprocess.Popen[bytes]:
    """Run `python -m name arguments` with this copy of the package, in the current working directory."""
    search_path = os.pathsep.join(filter(None, [str(PACKAGE_DIRECTORY.parent), environment.get("PYTHONPATH")]))
    variables = {**environment, "PYTHONPATH": search_path}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", name, *arguments], stdin=pipes, stdout=pipes, stderr=stderr, env=variables
    )


def detach_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move a child's request and reply pipes off its standard streams, and return them.

    Printed text then goes to standard error. On Windows, a thread that waits on standard input would deadlock any later
    import of NumPy or SciPy.
    """
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies
