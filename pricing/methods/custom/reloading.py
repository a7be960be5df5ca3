"""The server's `--methods` files, which are reloaded on the first access after an edit."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pricing.methods.custom.decorators import BrokenFunction, FunctionMethod
from pricing.methods.custom.loading import MethodFile, read_required_methods
from pricing.utils.errors import InputError

# These come from Paul Tol's schemes, and differ from the colours of the main methods.
USER_METHOD_COLOURS = ("#cc6677", "#228833", "#6699cc", "#b58900", "#aa4499", "#44aa99", "#ee8866", "#9970ab")


class _WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path.absolute(), read_required_methods(path)
        self.file_versions = self._read_file_versions()

    def _read_file_versions(self) -> list[object]:
        return [
            (stat.st_mtime_ns, stat.st_size) if path.exists() and (stat := path.stat()) else None
            for path in self.file.sources
        ]

    def reload_if_changed(self) -> None:
        if (file_versions := self._read_file_versions()) == self.file_versions:
            return
        sources = self.file.sources
        try:
            self.file = read_required_methods(self.path)
        except InputError as error:
            methods = {
                name: replace(method, function=BrokenFunction(str(error))) for name, method in self.file.methods.items()
            }
            self.file = MethodFile(methods, sources)
        # Store the versions from before the reload, so that the next call detects a concurrent edit.
        self.file_versions = file_versions if self.file.sources == sources else self._read_file_versions()


_watched_files: list[_WatchedFile] = []
_lock = threading.RLock()


def register_method_files(paths: Sequence[str | Path]) -> None:
    for path in paths:
        if Path(path).suffix.lower() != ".py":
            raise InputError(f"--methods takes whole Python files here, such as mine.py, not '{path}'.")
    _watched_files[:] = [_WatchedFile(Path(path)) for path in dict.fromkeys(paths)]


def get_registered_methods() -> dict[str, FunctionMethod]:
    with _lock:
        for file in _watched_files:
            file.reload_if_changed()
        methods = [method for file in _watched_files for method in file.file.methods.values()]
    return {
        method.name: replace(method, colour=USER_METHOD_COLOURS[index % len(USER_METHOD_COLOURS)])
        for index, method in enumerate(methods)
    }
