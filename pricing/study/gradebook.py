"""Grading a directory of students' methods. Each submission runs in a sandboxed process, with a timeout."""

import os
import pickle
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from joblib import effective_n_jobs
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from pricing.editing.naming import get_table_label
from pricing.methods.registry import FIXED_PRICE
from pricing.methods.run_config import RunConfig
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.runs.processes import start_module
from pricing.runs.regret import measure_regret
from pricing.runs.runner import run_method
from pricing.study.grading_process import GradingConfig, GradingJob, Row
from pricing.study.grid import validate_transfer
from pricing.study.sandbox import INHERITED_VARIABLES, is_sandbox_available
from pricing.utils.compute_budget import BATCH_BUDGET
from pricing.utils.directories import get_cache_directory
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

MAX_STUDENTS, MAX_SEEDS, MAX_SECONDS = 2000, 100, 86_400
MAX_REPLY_BYTES = 10_000_000
COLUMNS = [
    "rank", "student", "method", "kind", "score", "score_margin", "episodes_used", "seconds",
    "learning_regret", "learning_regret_note", "error",
]  # fmt: skip
_DECORATOR_NAMES = (b"planner", b"learner")


class _ReplyRow(BaseModel):
    """A row from a student's process, which is untrusted. All other fields are numbers."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]

    method: str = ""
    kind: str = ""
    episodes_used: int | None = None
    learning_regret_note: str = ""
    error: str = ""


@validate_arguments
def grade(
    folder: str | Path,
    scenarios: Sequence[Scenario],
    episodes: int = 2000,
    seeds: int = 1,
    time_limit: float = 60,
    train_on: Scenario | None = None,
    function: str | None = None,
    learners_only: bool = False,
    workers: int = -1,
    progress: Callable[[int, int], object] | None = None,
    sandbox: bool = True,
) -> pd.DataFrame:
    """Run, evaluate and rank the methods in a directory of submissions.

    Parameters
    ----------
    folder
        The directory of submissions. Each is a `.py` file or a directory of them.
    scenarios
        The scenarios to evaluate on.
    episodes
        The budget of each learner's run, in seasons.
    seeds
        The number of runs of each learner on each scenario, at most 100.
    time_limit
        The timeout in seconds for all runs and evaluations of one submission, at most 86,400.
    train_on
        If given, each method runs only on this scenario, and is evaluated on `scenarios`.
    function
        If given, only the method with this function name is graded.
    learners_only
        Whether a planner counts as an error.
    workers
        The number of concurrent submissions, or -1 for one per core.
    progress
        A callback that receives the completed and total numbers of submissions.
    sandbox
        Whether students' code is confined to a copy of their files, which needs Linux 6.2 or later.
        With False, the code runs with all your permissions.

    Returns
    -------
    pandas.DataFrame
        One row for each method, best first. `score` is the expected reward as a percentage of the optimum,
        averaged over scenarios and seeds. `learning_regret` is a learner's mean over its runs, and does not
        affect the rank. A failure is reported in `error`.

    Raises
    ------
    InputError
        If an argument is invalid, `folder` has no method, an optimum is near or below 0, or the sandbox
        is requested and unavailable.
    """
    for name, value, maximum in (("seeds", seeds, MAX_SEEDS), ("time_limit", time_limit, MAX_SECONDS)):
        if not 0 < value <= maximum:
            raise InputError(f"{name}: should be above 0 and at most {maximum:,}, not {value}.")
    if workers == 0 or workers < -1:
        raise InputError(f"workers: should be at least 1, not {workers}.")
    RunConfig(episodes)
    if sandbox and not is_sandbox_available():
        raise InputError(
            "Students' code cannot be sandboxed here: that needs Linux 6.2 or later, with Landlock enabled. To run it "
            "with all your permissions, add --no-sandbox (in Python, sandbox=False)."
        )
    submissions, scenarios_by_column = _list_submissions(Path(folder)), _map_columns_to_scenarios(scenarios)
    for scenario in scenarios_by_column.values():
        validate_transfer(train_on, scenario)
    homework = GradingConfig(
        scenarios_by_column,
        list(map(_compute_reference_value, scenarios_by_column.values())),
        episodes,
        seeds,
        train_on,
        function,
        learners_only,
    )
    for scenario in [train_on] if train_on else scenarios_by_column.values():
        _compile_regret_kernels(scenario)
    shared_paths = [path for path in submissions if not (path.is_symlink() or _list_method_files(path))]
    rows: list[Row] = []
    executor = ThreadPoolExecutor(effective_n_jobs(workers))
    try:
        graded_rows = executor.map(
            lambda submission: _grade_submission(submission, shared_paths, homework, time_limit, sandbox), submissions
        )
        for completed_count, (submission, submission_rows) in enumerate(zip(submissions, graded_rows, strict=True), 1):
            rows += [
                row | {"student": submission.stem if submission.suffix == ".py" else submission.name}
                for row in submission_rows
            ]
            if progress:
                progress(completed_count, len(submissions))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    table = pd.DataFrame(rows).reindex(columns=[*COLUMNS[:-1], *scenarios_by_column, "error"])
    text_columns = ["method", "kind", "learning_regret_note", "error"]
    table = table.astype(dict.fromkeys(text_columns, str) | {"episodes_used": "Int64"})
    table = table.fillna(dict.fromkeys(text_columns, ""))
    table["rank"] = table["score"].round(6).rank(method="min", ascending=False).astype("Int64")
    return table.sort_values(["rank", "student", "method"], ignore_index=True)


def _list_submissions(directory: Path) -> list[Path]:
    """Return the visible entries of `directory`, even those without a method, so that no student is omitted."""
    try:
        submissions = sorted(path.absolute() for path in directory.iterdir() if not path.name.startswith((".", "__")))
    except OSError as error:
        raise InputError(f"Cannot read the directory '{directory}': {error.strerror}.") from None
    if not any(map(_list_method_files, submissions)):
        raise InputError(f"The directory '{directory}' has no Python file with a method.")
    if len(submissions) > MAX_STUDENTS:
        raise InputError(f"A gradebook holds at most {MAX_STUDENTS:,} students, not {len(submissions):,}.")
    return submissions


def _list_method_files(submission: Path) -> list[Path]:
    """Return the files of `submission` that may define a method. Its other scripts are not executed."""
    files = [submission] if submission.is_file() else sorted(submission.rglob("*"))
    return [
        path for path in files if _is_submitted_path(path.relative_to(submission.parent)) and _mentions_decorator(path)
    ]


def _is_submitted_path(path: Path) -> bool:
    """Return whether `path` is outside hidden directories and virtual environments."""
    return not any(part.startswith((".", "__")) or part == "site-packages" for part in path.parts)


def _mentions_decorator(path: Path) -> bool:
    is_python = path.suffix.lower() == ".py" and path.is_file() and os.access(path, os.R_OK)
    return is_python and any(decorator_name in path.read_bytes() for decorator_name in _DECORATOR_NAMES)


def _map_columns_to_scenarios(scenarios: Sequence[Scenario]) -> dict[str, Scenario]:
    unique_scenarios = list({scenario.fingerprint: scenario for scenario in scenarios}.values())
    if not unique_scenarios:
        raise InputError("scenarios: should hold at least one.")
    names = [f"reward, {get_table_label(scenario)}" for scenario in unique_scenarios]
    return {
        name + f" ({ordinal})" * (names.count(name) > 1): scenario
        for ordinal, (name, scenario) in enumerate(zip(names, unique_scenarios, strict=True), 1)
    }


def _compute_reference_value(scenario: Scenario) -> float:
    result = run_method(FIXED_PRICE, scenario, RunConfig())
    if result.gap_share is None:
        raise InputError(f"The optimum of {get_table_label(scenario)} is near or below 0, so shares of it mean little.")
    return result.reference.value


def _compile_regret_kernels(scenario: Scenario) -> None:
    """Fill the kernel cache, which a sandboxed process cannot write, so that no student's timeout covers compiling."""
    market = Market(scenario.world, 0)
    states = market.start_episodes(1)
    market.step(states, states.action_bounds[0])
    measure_regret(scenario, market.recorder.build_record(), BATCH_BUDGET)


def list_submitted_files(directory: str | Path) -> Iterator[Path]:
    """Yield every file that grading `directory` may read."""
    for submission in _list_submissions(Path(directory)):
        paths = [submission] if submission.is_file() else sorted(submission.rglob("*"))
        yield from (
            path for path in paths if path.is_file() and _is_submitted_path(path.relative_to(submission.parent))
        )


def _grade_submission(
    submission: Path, shared_paths: list[Path], homework: GradingConfig, time_limit: float, sandbox: bool
) -> list[Row]:
    """Grade a copy of `submission`. A single file also gets `shared_paths`, its siblings without a method."""
    if not (files := _list_method_files(submission)):
        return [{"error": "There is no Python file with @pricing.planner or @pricing.learner."}]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch_directory, copy_directory = Path(name), Path(name, submission.parent.name)
        try:
            _copy_entries([submission, *(shared_paths if submission.is_file() else [])], copy_directory)
        except OSError as error:
            return [{"error": f"It could not be copied: {error}"}]
        method_files = [copy_directory / path.relative_to(submission.parent) for path in files]
        readable_paths = [get_cache_directory() / "kernels"]
        if numba_directory := os.environ.get("NUMBA_CACHE_DIR"):
            readable_paths.append(Path(numba_directory))
        job = GradingJob(
            homework, method_files, scratch_directory, readable_paths, submission.parent.resolve(), sandbox
        )
        return _run_job(job, time_limit)


def _copy_entries(paths: list[Path], copy_directory: Path) -> None:
    copy_directory.mkdir()
    for path in paths:
        if path.is_dir():
            # Preserve symlinks, or the copy would bring their targets into the sandbox.
            ignore = shutil.ignore_patterns("__pycache__", "site-packages", ".git")
            shutil.copytree(path, copy_directory / path.name, symlinks=True, ignore=ignore)
        else:
            shutil.copyfile(path, copy_directory / path.name)


def _run_job(job: GradingJob, time_limit: float) -> list[Row]:
    environment = {name: value for name, value in os.environ.items() if name in INHERITED_VARIABLES or not job.sandbox}
    environment |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    environment |= dict.fromkeys(["HOME", "TMPDIR"] if job.sandbox else [], str(job.scratch_directory))
    environment["PRICING_CACHE"] = str(get_cache_directory().absolute())
    has_timed_out = threading.Event()
    with start_module("pricing.study.grading_process", environment=environment, stderr=subprocess.DEVNULL) as process:
        assert process.stdin and process.stdout

        def stop_at_timeout() -> None:
            has_timed_out.set()
            _kill_process_tree(process.pid)

        timer = threading.Timer(time_limit, stop_at_timeout)
        try:
            process.stdin.write(pickle.dumps(tuple(job)))
            process.stdin.flush()
            if not process.stdout.readline():
                raise InputError(f"The grading process could not start: it ended with status {process.wait()}.")
            timer.start()
            reply = process.stdout.readline(MAX_REPLY_BYTES)
        finally:
            timer.cancel()
            _kill_process_tree(process.pid)
    with suppress(ValidationError):
        rows = TypeAdapter(list[_ReplyRow]).validate_json(reply)
        return [row.model_dump() for row in rows] or [{"error": "Its process returned no result."}]
    if has_timed_out.is_set():
        return [{"error": f"It was stopped at the time limit of {time_limit:g} s."}]
    return [{"error": "Its process died, perhaps for lack of memory."}]


def _kill_process_tree(process_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process_id)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()
