"""Loading methods from a Python file. Its path may come from a command or a caller, never a page or a link."""

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import LazyImportType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from pricing.methods.custom.decorators import Function, FunctionMethod
from pricing.methods.custom.digest import compute_digest, record_data_files
from pricing.utils.errors import InputError
from pricing.utils.user_errors import is_user_file, wrap_user_errors

_IMPORT_LOCK, _MODULE_NAME = threading.RLock(), "_methods_of_a_user"


class MethodFile(NamedTuple):
    methods: dict[str, FunctionMethod]  # by the function's name
    sources: list[Path]  # the file, the sibling modules that it imports, and the data files that they read


class _Source(NamedTuple):
    path: str
    content: bytes


def read_methods(path: Path) -> MethodFile:
    """Run the file at `path` as it is now, and return the methods that it defines."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
    path = path.absolute()
    sources = {_MODULE_NAME: _Source(str(path), content)}
    with (
        record_data_files() as data_digests,
        _isolate_imports(partial(list_imported_modules, path.parent)) as sibling_modules,
    ):
        sys.path.append(str(path.parent))
        module = _run_module(sources[_MODULE_NAME], partial(list_imported_modules, path.parent))
    sources |= {name: _read_source(sibling) for name, sibling in sibling_modules.items()}
    digest = compute_digest([*(source.content for source in sources.values()), *map(str.encode, data_digests.values())])
    methods = {}
    for name, method in vars(module).items():
        if isinstance(method, FunctionMethod) and method.is_user_defined:
            methods[name] = replace(
                method,
                name=f"{_format_short_path(path)}:{name}",
                title=name if method.title == "lambda" else method.title,
                source_digest=digest,
                load_from_source=partial(_load_function, sources, name),
            )
    return MethodFile(methods, [Path(name) for name in (*(source.path for source in sources.values()), *data_digests)])


def _read_source(module: ModuleType) -> _Source:
    if module.__file__:
        return _Source(module.__file__, Path(module.__file__).read_bytes())
    return _Source(str(Path(next(iter(module.__path__)), "__init__.py")), b"")  # a namespace package


def _load_function(sources: dict[str, _Source], name: str) -> Function:
    """Run a file again from `sources`, without its files on disk, and return the function of the method `name`."""

    def list_siblings() -> list[str]:
        return [name for name in sources if name in sys.modules and name != _MODULE_NAME]

    with _isolate_imports(list_siblings):
        sys.meta_path.insert(0, _SourceImporter(sources))
        method: FunctionMethod = getattr(_run_module(sources[_MODULE_NAME], list_siblings), name)
    return method.function


class _SourceImporter(importlib.abc.SourceLoader, importlib.abc.MetaPathFinder):  # type: ignore[misc]
    def __init__(self, sources: dict[str, _Source]) -> None:
        self._sources = sources

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if fullname not in self._sources:
            return None
        return importlib.util.spec_from_file_location(fullname, self.get_filename(fullname), loader=self)  # type: ignore[arg-type]

    def get_filename(self, fullname: str) -> str:
        return self._sources[fullname].path

    def get_data(self, path: str) -> bytes:
        return dict(self._sources.values())[path]


def _run_module(source: _Source, list_siblings: Callable[[], list[str]]) -> ModuleType:
    """Execute `source` and resolve its lazy imports, because its siblings cannot be imported afterwards."""
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__, resolved_names = source.path, set[str]()
    with wrap_user_errors():
        exec(compile(source.content, source.path, "exec", dont_inherit=True), vars(module))
        while pending_names := sorted({_MODULE_NAME, *list_siblings()} - resolved_names):
            resolved_names.update(pending_names)
            for importer in map(sys.modules.__getitem__, pending_names):
                for name, value in list(vars(importer).items()):
                    if isinstance(value, LazyImportType):
                        with suppress(ImportError):  # as with any lazy import, the first use raises it
                            getattr(importer, name)
    return module


@contextmanager
def _isolate_imports(list_siblings: Callable[[], list[str]]) -> Iterator[dict[str, ModuleType]]:
    """Let the block import the user's modules afresh, without writing bytecode that could hide an edit.

    Afterwards the yielded dict holds them and `sys.modules` does not, so cloudpickle sends them by value.
    """
    with _IMPORT_LOCK:
        sibling_modules: dict[str, ModuleType] = {}
        saved_state = list(sys.path), sys.dont_write_bytecode
        previous_modules = {name: sys.modules.pop(name) for name in list_siblings()}
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield sibling_modules
        finally:
            sibling_modules.update((name, sys.modules.pop(name)) for name in list_siblings())
            sys.modules.pop(_MODULE_NAME, None)
            sys.modules.update(previous_modules)
            sys.path[:], sys.dont_write_bytecode = saved_state
            sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _SourceImporter)]
            for sibling in sibling_modules.values():
                with suppress(ValueError):
                    cloudpickle.unregister_pickle_by_value(sibling)


def list_imported_modules(directory: Path) -> list[str]:
    """Return the names of the imported user modules and packages that are in `directory`."""
    top_level_names = (
        {entry.stem for entry in directory.iterdir()} - {"pricing", "__main__"}
        if is_user_file(str(directory / "_"))
        else set()
    )
    names = []
    for name, module in sorted(sys.modules.copy().items()):
        if (top_level_name := name.partition(".")[0]) in top_level_names:
            # A namespace package has no `__init__.py`, and therefore no `__file__`.
            location = Path(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
            if location == directory / f"{top_level_name}.py" or location.is_relative_to(directory / top_level_name):
                names.append(name)
    return names


def _format_short_path(path: Path) -> str:
    """Shorten `path` so that it distinguishes students' directories and reveals no other local path.

    Commas are replaced, because they separate methods in a URL.
    """
    is_inside = path.is_relative_to(Path.cwd()) and ".." not in path.parts
    short_path = path.relative_to(Path.cwd()) if is_inside else Path(path.parent.resolve().name, path.name)
    return short_path.as_posix().replace(",", " ")


def read_required_methods(path: Path) -> MethodFile:
    """Call `read_methods`, and raise InputError if the file defines no method."""
    method_file = read_methods(path)
    if not method_file.methods:
        raise InputError(f"{path.name} has no method. Write @pricing.planner or @pricing.learner above a function.")
    return method_file
