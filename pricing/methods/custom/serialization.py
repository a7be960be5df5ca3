"""Serialisation of a user-defined method for a worker process, which then needs none of its source files."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle

from pricing.methods.base import Method
from pricing.methods.custom.decorators import BROKEN_DIGEST, BrokenFunction, Function, FunctionMethod, PackedFunction
from pricing.methods.custom.digest import compute_digest, compute_function_digest
from pricing.methods.custom.loading import list_imported_modules
from pricing.methods.custom.pickling import dump_user_code
from pricing.utils.user_errors import format_definition_location


def pack_method(method: Method) -> Method:
    """Return a picklable `method` with a digest of its current code, or a method that fails with the reason."""
    if (
        not isinstance(method, FunctionMethod)
        or not method.is_user_defined
        or isinstance(method.function, BrokenFunction | PackedFunction)
    ):
        return method
    try:
        load, digest = (
            _pack_file_function(method) if method.load_from_source else _pack_python_function(method.function)
        )
    except Exception as error:
        reason = f"It cannot be sent to a worker: {error}. Make that object inside the function."
        return replace(
            method,
            function=BrokenFunction(format_definition_location(method.function) + reason),
            source_digest=BROKEN_DIGEST,
        )
    return replace(method, function=PackedFunction(load), source_digest=digest, load_from_source=None)


def _pack_file_function(method: FunctionMethod) -> tuple[Callable[[], Function], str]:
    """Prefer a pickle, which also carries any data that the file loaded. The source works for all other files."""
    with suppress(Exception):
        pickle.loads(pickled := dump_user_code(method.function))
        return partial(pickle.loads, pickled), method.source_digest
    assert method.load_from_source
    return method.load_from_source, method.source_digest


def _pack_python_function(function: Function) -> tuple[Callable[[], Function], str]:
    """Include the user's modules in the working directory, or beside the function or the script.

    If they cannot be pickled by value, the worker imports them, and their files enter the digest.
    """
    origin_modules = (sys.modules.get(name) for name in ("__main__", getattr(function, "__module__", "")))
    files = (file for origin in origin_modules if (file := getattr(origin, "__file__", None)))
    directories = {Path.cwd(), *(Path(file).absolute().parent for file in files)}
    modules = [
        sys.modules[name] for name in sorted({name for path in directories for name in list_imported_modules(path)})
    ]
    digest = compute_function_digest(function)
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with suppress(Exception):
            return partial(pickle.loads, dump_user_code(function)), digest
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    sources = (Path(module.__file__).read_bytes() for module in modules if module.__file__)
    return partial(pickle.loads, dump_user_code(function)), compute_digest([digest.encode(), *sources])
