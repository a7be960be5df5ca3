"""Conversion of exceptions in user code to messages with the user's file name and line number."""

import inspect
import linecache
import sysconfig
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

from pricing.utils.errors import InputError

_LIBRARY_PATH_PREFIXES = (str(Path(__file__).parents[1] / "_")[:-1], sysconfig.get_path("stdlib"), "<frozen")
MAX_CHARACTERS = 300
# Maps a substring of a common library error message to a hint for the user.
_HINTS = {
    "truth value of an array": "With several typologies, stock has a number for each: write stock[0] or stock.sum().",
    "_methods_of_a_user": "Other processes cannot import a method's file, so use threads in place of multiprocessing.",
    "Permission denied": "While it is graded, a method can use only its own directory, and no multiprocessing pool.",
    "No module named": "If it is a module of your own, import it at the top of the file.",
    "but MultiDiscrete": "For a single Discrete action, write @pricing.learner(joint=True).",
    "'MultiDiscrete' object has no attribute 'n'": "For a single Discrete action, write @pricing.learner(joint=True).",
}


class MethodError(InputError):
    """An exception in user-defined code. The original exception is its `__cause__`."""


@contextmanager
def wrap_user_errors() -> Iterator[None]:
    try:
        yield
    except MethodError:
        raise
    except (Exception, SystemExit) as error:
        raise MethodError(_format_user_error(error)) from error


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature without evaluating annotations, which may name a TYPE_CHECKING import."""
    return inspect.signature(function, annotation_format=Format.STRING)


def format_definition_location(function: object) -> str:
    """Return a prefix such as 'mine.py, line 7: ', or '' if `function` has no user source file."""
    code = getattr(function, "__code__", None)
    file = code and _get_source_file(code, getattr(function, "__globals__", {}))
    return f"{_format_location(file, code.co_firstlineno)}: " if code and file and is_user_file(file) else ""


def _get_source_file(code: CodeType, global_names: dict[str, Any]) -> str:
    """Return the source path. Code that was sent to a worker retains it only in its globals' `__file__`."""
    return (
        str(global_names.get("__file__") or code.co_filename)
        if code.co_filename == "<dynamic-code>"
        else code.co_filename
    )


def _format_user_error(error: BaseException) -> str:
    message = " ".join((error.msg if isinstance(error, SyntaxError) else str(error)).split())
    hint = next((hint for pattern, hint in _HINTS.items() if pattern in message), "")
    message = message[:MAX_CHARACTERS].rstrip(".")
    message = message if isinstance(error, InputError) else f"{type(error).__name__}: {message}".removesuffix(": ")
    locations = [
        (_get_source_file(frame.f_code, frame.f_globals), line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError):
        locations.append((error.filename or "", error.lineno or 0))
    for file, line in reversed(locations):
        if is_user_file(file):
            linecache.checkcache(file)
            source_line = linecache.getline(file, line).strip()[:MAX_CHARACTERS]
            return f"{_format_location(file, line)}: {message}. {hint}".strip() + (
                f" The line is: {source_line}" if source_line else ""
            )
    return f"{message}. {hint}".strip()


def is_user_file(file: str) -> bool:
    return not (file.startswith(_LIBRARY_PATH_PREFIXES) or {"site-packages", "dist-packages"} & set(Path(file).parts))


def _format_location(file: str, line: int) -> str:
    """Format the file name and line. The directory is omitted, so that web clients do not see server paths."""
    return f"{'A cell' if 'ipykernel' in file or file.startswith('<') else Path(file).name}, line {line}"
