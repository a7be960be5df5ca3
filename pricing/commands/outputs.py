"""The output files of a command, with protection against overwriting the user's files.

A file is replaced without `--force` only if a receipt (a digest of the job, role and content) shows that
the same job wrote it and that it is unedited. A job is a command with its arguments and the content of
its inputs. Receipts are in the cache directory, and losing one only makes `--force` necessary.
"""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pricing.methods.custom.digest import compute_digest, compute_file_digest
from pricing.model.files import load_scenario
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.tabular_io.saving import validate_output_path, write_atomically
from pricing.utils.directories import get_cache_directory
from pricing.utils.errors import InputError
lazy from pricing.sales_data.recommendations.lots import convert_to_units
lazy from pricing.tabular_io.writing import to_csv
lazy from pricing.views.policy_table import iter_table_chunks

# These arguments select output paths or execution settings and do not affect results.
_NEUTRAL_ARGUMENTS = {
    "force",
    "json",
    "no_cache",
    "no_sandbox",
    "workers",
    "out",
    "save",
    "save_agent",
    "table",
    "price_list",
    "brief",
}


class OutputFiles:
    """The outputs of one job, by role. The constructor raises `InputError` before any work if one may not be written.

    `input_paths` are the files that the job reads, and `input_digests` identify any other input.
    """

    def __init__(
        self,
        args: Namespace,
        outputs: dict[str, str | Path | None],
        input_paths: Iterable[str | Path | None] = (),
        input_digests: Iterable[str] = (),
    ) -> None:
        inputs = [Path(os.path.realpath(name)) for name in input_paths if name]
        settings = sorted(pair for pair in vars(args).items() if pair[0] not in _NEUTRAL_ARGUMENTS)
        self._job = repr((settings, [*map(compute_file_digest, inputs), *input_digests])).encode()
        self._force: bool = args.force
        self._paths: dict[str, Path] = {}
        for role, name in outputs.items():
            if name is None:
                continue
            path = validate_output_path(name, self._force)
            if any(_is_same_file(path, other) for other in (*inputs, *self._paths.values())):
                raise InputError(f"'{name}' is already an input or an output of this command.")
            self._paths[role] = path
            if not self._is_replaceable(role):
                raise InputError(
                    f"'{name}' exists, and is not the unedited output of this command on these inputs. "
                    "Choose another name, or add --force to replace it."
                )

    def write(self, role: str, content: bytes | Iterable[bytes]) -> None:
        """Write the output for `role`. If its file changed during the job, write a sibling and raise `InputError`."""
        path = self._paths[role]
        if not self._is_replaceable(role):
            siblings = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
            write_atomically(sibling := next(sibling for sibling in siblings if not sibling.exists()), content)
            raise InputError(
                f"'{path}' changed while this command ran, and is left as it is. The output is in '{sibling}'."
            )
        write_atomically(path, content)
        with suppress(OSError):
            _get_receipt_path(path).parent.mkdir(parents=True, exist_ok=True)
            _get_receipt_path(path).write_bytes(self._compute_receipt(role))

    def _is_replaceable(self, role: str) -> bool:
        path = self._paths[role]
        if self._force or not path.exists() or not path.stat().st_size:
            return True
        with suppress(OSError):
            return _get_receipt_path(path).read_bytes() == self._compute_receipt(role)
        return False

    def _compute_receipt(self, role: str) -> bytes:
        return compute_digest([self._job, role.encode(), compute_file_digest(self._paths[role]).encode()]).encode()


def _get_receipt_path(path: Path) -> Path:
    return get_cache_directory() / "receipts" / compute_digest([os.fsencode(path)])


def _is_same_file(path: Path, other: Path) -> bool:
    return path == other or (path.exists() and os.path.exists(other) and path.samefile(other))


def create_output_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the directory '{directory}': {error.strerror}.") from None


def load_named_scenario(preset_or_path: str) -> Scenario:
    """Load a scenario. If it has no name, use the file stem, for tables and captions."""
    scenario = load_scenario(preset_or_path)
    return scenario if scenario.name.strip() else scenario.model_copy(update={"name": Path(preset_or_path).stem[:120]})


def format_policy_table(scenario: Scenario, policy: Policy, lot: float = 1) -> Iterator[bytes]:
    """Yield the CSV in parts, so that a long table needs no more memory than a short one."""
    for index, part in enumerate(iter_table_chunks(scenario, policy)):
        yield to_csv(convert_to_units(part, lot), header=not index)
