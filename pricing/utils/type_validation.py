"""Runtime validation of arguments against their annotations. A wrong type raises `InputError`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from pricing.utils.errors import InputError

# NumPy scalars and path-like objects are accepted in place of the built-in types.
_ACCEPTED_TYPES: dict[Any, Any] = {int: Integral, float: Real, bool: bool | np.bool_, Path: os.PathLike, dict: Mapping}
_TYPE_DESCRIPTIONS = {int: "a whole number", float: "a number", str: "text", bool: "True or False", type(None): "None"}


def validate_arguments[F: Callable[..., Any]](function: F) -> F:
    # Deferred to the first call, because evaluating an annotation resolves the lazy imports that it names.
    get_signature = cache(lambda: inspect.signature(function))

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        signature = get_signature()
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            validate_type(name, value, signature.parameters[name].annotation)
        return function(*args, **kwargs)

    return wrapper  # type: ignore[return-value]


def validate_type(name: str, value: Any, annotation: Any) -> None:
    if not _matches_type(value, annotation):
        hint = " Open one with pricing.load_scenario." if "Scenario" in _describe_type(annotation) else ""
        raise InputError(f"{name}: should be {_describe_type(annotation)}, not {repr(value)[:60]}.{hint}")


def _matches_type(value: Any, annotation: Any) -> bool:
    origin, type_args = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_matches_type(value, type_arg) for type_arg in type_args)
    if origin in (Sequence, tuple):
        is_list = not isinstance(value, str | bytes | Mapping) and hasattr(value, "__len__") and np.iterable(value)
        return is_list and (isinstance(value, range) or all(_matches_type(item, type_args[0]) for item in value))
    if origin in (dict, Mapping):
        return isinstance(value, Mapping) and all(_matches_type(key, type_args[0]) for key in value)
    annotation = origin or annotation
    if annotation in (Any, inspect.Parameter.empty) or not isinstance(annotation, type):
        return True
    return isinstance(value, _ACCEPTED_TYPES.get(annotation, annotation)) and not (
        isinstance(value, bool) and annotation in (int, float)
    )


def _describe_type(annotation: Any) -> str:
    origin, type_args = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe_type, type_args))
    if origin in (Sequence, tuple):
        return f"a list, each entry {_describe_type(type_args[0])}"
    if origin in (dict, Mapping):
        return f"a dict, each key {_describe_type(type_args[0])}"
    return _TYPE_DESCRIPTIONS.get(annotation) or f"a {getattr(origin or annotation, '__name__', annotation)}"
