"""The CSV of a study in progress: which runs it lacks, and adding runs without losing any of its content."""

import json
import warnings
from functools import cache
from pathlib import Path

import pandas as pd

from pricing.methods.custom.decorators import BROKEN_DIGEST
from pricing.methods.custom.digest import compute_file_digest
from pricing.study.grid import Task
from pricing.study.measure import Row, build_error_rows, format_library_versions
from pricing.study.table import COLUMNS, KEY_COLUMNS, build_runs_table, parse_runs, read_study_sheet
from pricing.tabular_io.reading import WORKBOOK_SIGNATURES, read_file
from pricing.tabular_io.saving import append_durably, write_atomically
from pricing.tabular_io.writing import to_csv
from pricing.utils.errors import InputError


class MixedCodeWarning(UserWarning):
    """A study's file holds runs that were made with different code, data or libraries."""


class StudyFile:
    """The runs at `path`, and the user's lines above their header. With `force`, any other file counts as empty."""

    def __init__(self, path: Path, tasks: list[Task], force: bool) -> None:
        self.path, self._tasks = path, tasks
        self._preamble, self.runs = self._read(force)
        has_failed = self.runs["error"] != ""
        self.runs = self.runs[
            ~(has_failed & (self._find_outdated_runs() | (self.runs["method_code"] == BROKEN_DIGEST)))
        ]

    def list_pending_tasks(self) -> list[Task]:
        """Return the tasks with only those budgets that lack a result from the method's current code and data."""
        is_current = (self.runs["error"] == "") & ~self._find_outdated_runs()
        finished_keys = set(self.runs.loc[is_current, KEY_COLUMNS].itertuples(index=False, name=None))

        def is_finished(task: Task, budget: int) -> bool:
            method, options = task.variant
            return finished_keys.issuperset(
                (scenario.fingerprint, method.name, options, budget, task.seed, task.get_training_fingerprint(scenario))
                for scenario in task.evaluation_scenarios
            )

        tasks = (
            task._replace(budgets=tuple(budget for budget in task.budgets if not is_finished(task, budget)))
            for task in self._tasks
        )
        return [task for task in tasks if task.budgets]

    def rewrite(self) -> None:
        write_atomically(self.path, [self._preamble.encode(), to_csv(self.runs)])

    def append_rows(self, rows: list[Row]) -> None:
        append_durably(self.path, to_csv(build_runs_table(rows).reindex(columns=self.runs.columns), header=False))

    def compact(self) -> None:
        """Rewrite the file in order, with one row for each run."""
        self._preamble, runs = self._read(force=False)
        self.runs = runs.sort_values(["scenario", *KEY_COLUMNS], ignore_index=True)
        self.rewrite()

    def warn_if_outdated(self) -> None:
        for name, run_count in self.runs.loc[self._find_outdated_runs(), "method"].value_counts().items():
            warnings.warn(
                f"{name} has changed, or reads data that may have changed, since {run_count:,} of its runs in "
                f"{self.path}. Those in this grid are run again, and each keeps its old result if the new run fails. "
                "The columns 'method_code' and 'method_data' tell them apart.",
                MixedCodeWarning,
                stacklevel=3,
            )

    def warn_if_mixed(self, is_adding: bool) -> None:
        versions = self.runs.loc[self.runs["error"] == "", "libraries"]
        other_count = int((versions != format_library_versions()).sum())
        if other_count and (is_adding or versions.nunique() > 1):
            warnings.warn(
                f"{self.path} mixes runs from different code: {other_count:,} of them were not made with this version. "
                "Its column 'libraries' tells them apart. Start a new file for runs that compare strictly.",
                MixedCodeWarning,
                stacklevel=3,
            )

    def _find_outdated_runs(self) -> pd.Series:
        """Return a mask of the runs of the tasks' user-defined methods whose code or data files have changed."""
        methods = (task.variant.method for task in self._tasks)
        current_code = self.runs["method"].map(
            {method.name: method.code_digest for method in methods if method.is_user_defined}
        )
        has_current_data = self.runs["method_data"].map(cache(_is_data_current)).astype(bool)
        has_result = self.runs["error"] == ""
        return current_code.notna() & ((current_code != self.runs["method_code"]) | (has_result & ~has_current_data))

    def _read(self, force: bool) -> tuple[str, pd.DataFrame]:
        content = self._drop_row_prefix(read_file(self.path)) if self.path.exists() else b""
        *preamble_lines, last_line = content.decode(errors="replace").rstrip().splitlines(keepends=True) or [""]
        ends_with_header = last_line.endswith(",version") and set(last_line.split(",")) <= COLUMNS.keys()
        if ends_with_header or not last_line:
            return "".join(preamble_lines), build_runs_table([])
        try:
            if content.startswith(WORKBOOK_SIGNATURES):
                raise InputError("Writing CSV over a workbook would lose its other sheets.")
            preamble = read_study_sheet(content).preamble
        except InputError as error:
            if force:
                return "", build_runs_table([])
            raise InputError(f"'{self.path}' is left as it is. {error} Choose another name, or add --force.") from None
        try:
            return preamble, parse_runs(content)
        except InputError as error:
            raise InputError(f"'{self.path}' is left as it is. {error}") from None

    def _drop_row_prefix(self, content: bytes) -> bytes:
        """Drop an unterminated last line that is the start of a task's row, as a failed write leaves it."""
        last_line = content.rpartition(b"\n")[2]
        if not last_line or b"\n" not in content:
            return content
        distinct_tasks = {(task.evaluation_scenarios, task.variant): task for task in self._tasks}.values()
        leading_cells = build_runs_table([row for task in distinct_tasks for row in build_error_rows(task, "")]).iloc[
            :, :3
        ]
        prefixes = to_csv(leading_cells, header=False).splitlines()
        is_truncated = any((prefix + b",").startswith(last_line) for prefix in prefixes)
        return content.removesuffix(last_line) if is_truncated else content


def _is_data_current(method_data: str) -> bool:
    """Return whether every recorded file is unchanged. A row from before version 3 has no record, and so is not."""
    try:
        return all(compute_file_digest(path) == digest for path, digest in json.loads(method_data).items())
    except ValueError, AttributeError:
        return False
