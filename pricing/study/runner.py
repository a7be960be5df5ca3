"""Running a grid on all cores or on a cluster, and resuming it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import pandas as pd
import psutil
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky import BrokenProcessPool

from pricing.evaluation.rollouts import estimate_evaluation_runtime
from pricing.methods.base import Method, Trainer
from pricing.methods.run_config import RunConfig
from pricing.model.scenario import Scenario
from pricing.runs.pool import ProgressCallback
from pricing.runs.runner import estimate_reference_seconds, estimate_run_seconds
from pricing.runs.warmup import warm_up_method
from pricing.study import cluster
from pricing.study.grid import Grid, Task
from pricing.study.measure import Row, build_error_rows, run_task
from pricing.study.resume import StudyFile
from pricing.tabular_io.saving import acquire_write_lock, validate_output_path
from pricing.utils.compute_budget import BATCH_BUDGET
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

StudyProgress = Callable[[float, float, list[Row]], None]  # completed work, total work, and the newest rows


def estimate_task_runtime(task: Task) -> float:
    """Return the approximate seconds of `task`, which is also its weight in the progress bar."""
    evaluation_seconds = sum(
        estimate_evaluation_runtime(scenario.world, BATCH_BUDGET) for scenario in task.transfer_scenarios
    )
    return _estimate_method_runtime(task.scenario, task.variant.method, task.budgets[-1]) + evaluation_seconds


@lru_cache(maxsize=1024)
def _estimate_method_runtime(scenario: Scenario, method: Method, budget: int) -> float:
    return estimate_run_seconds(method, scenario, RunConfig(max(budget, 1)))


def estimate_study_runtime(tasks: list[Task]) -> float:
    """Return the approximate seconds on one worker, including each scenario's reference value."""
    reference_scenarios = {task.scenario for task in tasks if not task.variant.method.is_reference}
    return sum(estimate_reference_seconds(scenario, BATCH_BUDGET) for scenario in reference_scenarios) + sum(
        map(estimate_task_runtime, tasks)
    )


@validate_arguments
def run_study(
    grid: Grid,
    path: str | Path,
    workers: int = -1,
    scheduler: str | None = None,
    progress: StudyProgress | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Run the tasks of `grid` that the CSV at `path` lacks, and append each row on completion.

    Parameters
    ----------
    grid
        The runs of the study.
    path
        The CSV file. An existing study is resumed, and its failed runs are retried.
    workers
        The number of local processes, or -1 for one per core.
    scheduler
        The address of a Dask scheduler to use instead of local processes.
    progress
        A callback that receives the completed and total work, in estimated seconds, and the newest rows.
    force
        Whether to replace a file at `path` that is not a study.

    Returns
    -------
    pandas.DataFrame
        Every run in the file. A failure is reported in `error`.

    Raises
    ------
    InputError
        If an argument is invalid, `path` cannot be used, or the cluster is unavailable.
    """
    path, tasks = Path(path), grid.build_tasks()
    if workers == 0 or workers < -1:
        raise InputError(f"workers: should be at least 1, not {workers}.")
    validate_output_path(path, force)
    with acquire_write_lock(path):
        study_file = StudyFile(path, tasks, force)
        pending = study_file.list_pending_tasks()
        study_file.warn_if_outdated()
        study_file.warn_if_mixed(is_adding=bool(pending) and not scheduler)
        completed_work, total_work = 0.0, sum(map(estimate_task_runtime, pending))
        with _start_tasks(pending, workers, scheduler) as results:
            study_file.rewrite()
            for task, rows in results:
                study_file.append_rows(rows)
                completed_work += estimate_task_runtime(task)
                if progress:
                    progress(completed_work, total_work, rows)
        study_file.compact()
    if scheduler:
        study_file.warn_if_mixed(is_adding=False)
    return study_file.runs


def run_sequentially(grid: Grid, report: ProgressCallback) -> None:
    """Run `grid` as a pool job, ordered by seed and then budget, and report (completed fraction, rows)."""
    tasks = sorted(grid.build_tasks(), key=lambda task: (task.seed, task.budgets))
    completed_work, total_work = 0.0, sum(map(estimate_task_runtime, tasks))
    for task in tasks:
        completed_work += estimate_task_runtime(task)
        if not report((completed_work / total_work, run_task(task))):
            return


def _run_indexed_task(index: int, task: Task) -> tuple[int, list[Row]]:
    return index, run_task(task)


def _run_with_retries(tasks: list[Task], worker_count: int) -> Iterator[tuple[Task, list[Row]]]:
    """Yield each task with its rows. After a worker crash, tasks in flight rerun singly to isolate the cause."""
    pending, isolated_runs_left = dict(enumerate(tasks)), 0
    while pending:
        batch = list(pending.items())[: 1 if isolated_runs_left else None]
        try:
            calls = (delayed(_run_indexed_task)(*pair) for pair in batch)
            for index, rows in Parallel(batch_size=1, return_as="generator_unordered")(calls):
                yield pending.pop(index), rows
        except BrokenProcessPool:
            if not isolated_runs_left:
                isolated_runs_left = 2 * worker_count + 1
            else:
                yield (
                    pending.pop(batch[0][0]),
                    build_error_rows(batch[0][1], "Its worker died twice, perhaps for lack of memory."),
                )
        isolated_runs_left = max(isolated_runs_left - 1, 0)


def _prepare_worker(parent_id: int, working_directory: str, needs_torch: bool) -> None:
    """Make the worker exit with its parent, and preload torch, which joblib would treat as a memory leak."""

    def exit_with_parent() -> None:
        # Do not poll os.getppid(), which on Windows is unchanged after the parent exits.
        with suppress(psutil.NoSuchProcess):
            parent_process = psutil.Process(parent_id)
            while parent_process.is_running() and parent_process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(0)

    os.chdir(working_directory)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    if needs_torch:
        warm_up_method("ppo")


@contextmanager
def _start_tasks(tasks: list[Task], workers: int, scheduler: str | None) -> Iterator[Iterator[tuple[Task, list[Row]]]]:
    if scheduler:
        with cluster.connect_to_scheduler(scheduler) as client:
            yield cluster.run_on_cluster(client, tasks)
        return
    needs_torch = any(isinstance(task.variant.method, Trainer) for task in tasks)
    # joblib reuses its workers only while these arguments stay equal.
    arguments = os.getpid(), os.getcwd(), needs_torch
    with parallel_config("loky", n_jobs=workers, initializer=_prepare_worker, initargs=arguments):
        yield _run_with_retries(tasks, effective_n_jobs(workers))
