"""Running a study's tasks on a Dask cluster."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import cloudpickle
lazy from distributed import Client, KilledWorker, wait

from pricing.methods.base import Trainer
from pricing.methods.custom.decorators import FunctionMethod
from pricing.study.grid import Task
from pricing.study.measure import Row, build_error_rows, run_task
from pricing.utils.errors import InputError

CONNECT_TIMEOUT_SECONDS, WORKER_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 10, 60, 1
_GLOBAL_RNG_LOCK = threading.Lock()
_CONNECTION_LOST_MESSAGE = "The connection to the Dask scheduler is lost. Run again to resume."


@contextmanager
def connect_to_scheduler(scheduler: str) -> Iterator[Any]:
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask: install this project with its 'cluster' extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def run_on_cluster(client: Any, tasks: list[Task]) -> Iterator[tuple[Task, list[Row]]]:
    """Yield each task with its rows, in order of completion. A task's failure does not stop the others."""
    running: dict[Any, Task] = {}
    pending, last_worker_time = tasks[::-1], time.monotonic()
    while pending or running:
        thread_count = _count_worker_threads(client)
        last_worker_time = time.monotonic() if thread_count else last_worker_time
        if time.monotonic() - last_worker_time > WORKER_TIMEOUT_SECONDS:
            raise InputError(
                f"The cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s. Start one, and run again to resume."
            )
        while pending and len(running) < 4 * max(thread_count, 1):
            task = pending.pop()
            running[client.submit(_run_pickled_task, cloudpickle.dumps(task), pure=False)] = task
        with suppress(TimeoutError, CancelledError), client.as_current():
            wait(list(running), POLL_INTERVAL_SECONDS, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            task = running.pop(future)
            try:
                rows = future.result()
            except KilledWorker:
                rows = build_error_rows(task, "Its workers kept dying, perhaps for lack of memory.")
            except CancelledError, OSError:
                raise InputError(_CONNECTION_LOST_MESSAGE) from None
            except Exception as error:
                rows = build_error_rows(task, f"The worker could not run it. {type(error).__name__}: {error}")
            yield task, rows


def _run_pickled_task(pickled_task: bytes) -> list[Row]:
    """Unpickle the task on the worker, so that the scheduler needs none of a user-defined method's imports."""
    task: Task = cloudpickle.loads(pickled_task)
    # A worker's threads share the global random generators, which these methods seed.
    with _GLOBAL_RNG_LOCK if isinstance(task.variant.method, FunctionMethod | Trainer) else nullcontext():
        return run_task(task)


def _count_worker_threads(client: Any) -> int:
    if client.status != "running":
        raise InputError(_CONNECTION_LOST_MESSAGE)
    try:
        return sum(client.nthreads().values())
    except OSError, AttributeError:
        raise InputError(_CONNECTION_LOST_MESSAGE) from None
