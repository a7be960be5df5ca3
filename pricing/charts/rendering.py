"""Rendering Vega-Lite specifications as files, without network access.

vl-convert runs in a child process. It holds the interpreter's lock for up to a second, and its JavaScript engine aborts
the process under a limit on virtual memory.
"""

import base64
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

lazy import vl_convert

lazy from pricing.utils.errors import InputError

FORMATS = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png"}
PNG_SCALE = 3


def render_charts(specifications: Sequence[dict[str, Any]], file_format: str) -> list[bytes]:
    """Return each chart as the content of a file in `file_format`, a key of `FORMATS`."""
    command = [sys.executable, "-P", __file__, file_format]
    process = subprocess.run(command, input=json.dumps(specifications).encode(), capture_output=True)
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line if process.returncode == 1 else "It reserves up to 70 GB of virtual memory: check 'ulimit -v'"
        raise InputError(f"The chart renderer failed with status {process.returncode}. {cause[:200].rstrip('.')}.")
    return list(map(base64.b64decode, process.stdout.split()))


def _render_chart(specification: dict[str, Any], file_format: str) -> bytes:
    if file_format == "svg":
        return vl_convert.vegalite_to_svg(specification, allowed_base_urls=[]).encode()
    if file_format == "pdf":
        return vl_convert.vegalite_to_pdf(specification, allowed_base_urls=[])
    return vl_convert.vegalite_to_png(specification, scale=PNG_SCALE, allowed_base_urls=[])


if __name__ == "__main__":
    for specification in json.load(sys.stdin.buffer):
        print(base64.b64encode(_render_chart(specification, sys.argv[1])).decode())
