"""A bounded pool of worker processes, whose jobs report progress and can be cancelled.

A worker that has imported torch uses almost 1 GB, so workers start on demand and exit after an idle timeout.
"""

import pickle
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, Protocol

import cloudpickle

from pricing.runs.processes import start_module
from pricing.runs.worker import STOP_MESSAGE
from pricing.utils.errors import InputError

DEFAULT_WORKER_COUNT, MAX_QUEUED_JOBS = 2, 30
# The grace periods for a job to stop cooperatively, and for a client to reconnect, as after a page reload.
STOP_TIMEOUT_SECONDS, ORPHAN_TIMEOUT_SECONDS = 1.2, 10.0
IDLE_TIMEOUT_SECONDS = 180.0


class ProgressCallback(Protocol):
    def __call__(self, event: Any, /, partial_result: Any = None) -> bool:
        """Report `event`, and return False if the job must stop. `partial_result` is its result if it is killed."""


class Job:
    """A call of `function(*arguments, report)` in a worker process."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], is_awaited: Callable[[], bool]
    ) -> None:
        self.state: Literal["waiting", "running", "done", "failed"] = "waiting"
        self.events: list[Any] = []
        self.result: Any = None
        self.error = ""
        self.was_preempted = False  # whether it was stopped to free capacity for another job
        self._task, self._is_awaited = cloudpickle.dumps((function, arguments)), is_awaited
        self._last_awaited_at, self._stop_requested_at = time.monotonic(), 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def is_stopping(self) -> bool:
        return bool(self._stop_requested_at)

    @property
    def is_orphaned(self) -> bool:
        return time.monotonic() - self._last_awaited_at > ORPHAN_TIMEOUT_SECONDS

    def stop(self) -> None:
        with self._lock:
            self._stop_requested_at = self._stop_requested_at or time.monotonic()
            if self.state == "waiting":
                self.state = "done"
            elif self._process:
                with suppress(OSError):
                    _send_message(self._process, STOP_MESSAGE)

    def preempt(self) -> None:
        self.was_preempted = True
        self.stop()

    def poll(self) -> None:
        """Record whether a client awaits the job, and kill its process once a stop request has timed out."""
        if self._is_awaited():
            self._last_awaited_at = time.monotonic()
        with self._lock:
            if self._process and self.is_stopping and time.monotonic() - self._stop_requested_at > STOP_TIMEOUT_SECONDS:
                self._process.kill()
                # Wait for the exit, or the pool could assign the next job to the dying process.
                self._process.wait()

    def run_in_process(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        partial_result = None
        try:
            with self._lock:
                if self.is_stopping:
                    return
                self.state, self._process = "running", process
                _send_message(process, self._task)
            kind, value = pickle.load(process.stdout)
            while kind == "event":
                self.events.append(value[0])
                partial_result = value[1] or partial_result
                kind, value = pickle.load(process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            process.kill()
            process.wait()
            crash_message = "The worker process died, perhaps for lack of memory. You can start again."
            kind, value = ("done", partial_result) if self.is_stopping else ("failed", crash_message)
        except Exception as error:
            # A user's object may fail to unpickle here, which leaves unread bytes in the pipe.
            process.kill()
            process.wait()
            kind, value = "failed", f"Its result could not be read. {type(error).__name__}: {error}"
        with self._lock:
            self._process = None
            self.result, self.error = (value, "") if kind == "done" else (None, value)
            self.state = kind


class Pool:
    """A job queue. An orphaned job continues until another client's job needs its worker or its queue slot."""

    def __init__(self, workers: int = DEFAULT_WORKER_COUNT) -> None:
        self._waiting: list[Job] = []
        self._running: list[Job] = []
        self._condition = threading.Condition()
        self._max_workers = workers
        self._idle_workers: list[tuple[subprocess.Popen[bytes], float]] = []  # with the time when each became idle
        self.processes: list[subprocess.Popen[bytes]] = []
        for _ in range(workers):
            threading.Thread(target=self._dispatch_jobs, daemon=True).start()
        threading.Thread(target=self._supervise_jobs, daemon=True).start()

    def submit(
        self, function: Callable[..., Any], *arguments: Any, is_awaited: Callable[[], bool] = lambda: True
    ) -> Job:
        job = Job(function, arguments, is_awaited)
        with self._condition:
            self._waiting = [queued_job for queued_job in self._waiting if queued_job.is_active]
            if len(self._waiting) >= MAX_QUEUED_JOBS:
                if not (orphaned_jobs := [queued_job for queued_job in self._waiting if queued_job.is_orphaned]):
                    raise InputError("Too many runs are waiting for a worker. Try again in a minute.")
                orphaned_jobs[0].preempt()
            self._waiting.append(job)
            self._condition.notify()
        return job

    def _dispatch_jobs(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting)
                job = min(self._waiting, key=lambda queued_job: queued_job.is_orphaned)
                self._waiting.remove(job)
                self._running.append(job)
            if job.is_active:
                self._run_job(job)
            with self._condition:
                self._running.remove(job)

    def _run_job(self, job: Job) -> None:
        try:
            process = self._acquire_worker()
        except OSError as error:
            job.error, job.state = f"A worker process could not start: {error.strerror}.", "failed"
            return
        job.run_in_process(process)
        with self._condition:
            self._idle_workers.append((process, time.monotonic()))

    def _acquire_worker(self) -> subprocess.Popen[bytes]:
        """Return the most recently used worker, so that the others reach their timeout, or start a new one."""
        with self._condition:
            self._terminate_idle_workers()
            if self._idle_workers:
                return self._idle_workers.pop()[0]
            self.processes.append(start_module("pricing.runs.worker"))
            return self.processes[-1]

    def _terminate_idle_workers(self) -> None:
        """Terminate workers idle past the timeout, and remove dead ones. The caller must hold the lock."""
        for process, idle_since in list(self._idle_workers):
            if process.poll() is not None or time.monotonic() - idle_since > IDLE_TIMEOUT_SECONDS:
                with suppress(OSError), process:  # closes the pipes and waits
                    process.kill()
                self._idle_workers.remove((process, idle_since))
                self.processes.remove(process)

    def _supervise_jobs(self) -> None:
        while True:
            time.sleep(0.1)
            with self._condition:
                self._terminate_idle_workers()
                waiting, running = [job for job in self._waiting if job.is_active], list(self._running)
            for job in (*waiting, *running):
                job.poll()
            available_workers = self._max_workers - sum(not job.is_stopping for job in running)
            if sum(not job.is_orphaned for job in waiting) > available_workers:
                for job in [job for job in running if job.is_orphaned and not job.is_stopping][:1]:
                    job.preempt()


def _send_message(process: subprocess.Popen[bytes], message: Any) -> None:
    assert process.stdin
    process.stdin.write(pickle.dumps(message))
    process.stdin.flush()
