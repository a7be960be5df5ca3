"""The worker pool, and the training jobs of slow learners, which all clients share."""

import threading
from collections.abc import Callable

import streamlit as st
from cachetools import LRUCache

from pricing.methods.base import Method
from pricing.methods.custom.serialization import pack_method
from pricing.methods.run_config import RunConfig
from pricing.model.scenario import Scenario
from pricing.runs.compare import TrainingPendingError
from pricing.runs.pool import Job, Pool
from pricing.runs.results import TrainedMethod
from pricing.runs.training_progress import train_without_progress
from pricing.ui.shared.hosting import check_compute_permission
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_CACHED_JOBS = 24
_jobs: LRUCache[object, SharedTraining] = LRUCache(MAX_CACHED_JOBS)
_lock = threading.Lock()


@st.cache_resource(show_spinner=False)
def get_pool() -> Pool:
    return Pool()


class SharedTraining:
    """A training job and the browser tabs that are subscribed to it."""

    def __init__(self, method: Method, scenario: Scenario, config: RunConfig) -> None:
        self.subscribers: dict[str, Callable[[], bool]] = {}  # by session token: whether its client is connected
        self._episodes = config.episodes
        self.job = get_pool().submit(
            train_without_progress, pack_method(method), scenario, config, is_awaited=self._is_awaited
        )

    def _is_awaited(self) -> bool:
        return any(is_connected() for is_connected in list(self.subscribers.values()))

    def unsubscribe(self, token: str) -> None:
        """Remove a subscriber, and stop the job if none remains, so that it does not delay queued jobs."""
        self.subscribers.pop(token, None)
        if not self.subscribers and self.job.is_active:
            self.job.stop()

    def get_result(self) -> TrainedMethod:
        if self.job.is_active or self.job.is_stopping:
            raise TrainingPendingError(f"Learning from {self._episodes:,} episodes…")
        if self.job.error:
            raise InputError(self.job.error)
        trained_method: TrainedMethod = self.job.result
        return trained_method


def get_shared_training(method: Method, scenario: Scenario, episodes: int, seed: int) -> SharedTraining:
    key, config = (method, scenario, episodes, seed), RunConfig(episodes, seed, INTERACTIVE_BUDGET)
    with _lock:
        if key not in _jobs or _jobs[key].job.is_stopping:
            check_compute_permission()
            method.validate_run(scenario, config)
            _jobs[key] = SharedTraining(method, scenario, config)
        return _jobs[key]


def get_completed_jobs() -> frozenset[Job]:
    with _lock:
        return frozenset(training.job for training in _jobs.values() if training.job.result)
