"""Interactive comparison of methods on one scenario, with pretrained agents and an in-memory result cache."""

import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cloudpickle
from cachetools import LRUCache, cached

from pricing.dp.solve import check_solvable
from pricing.methods.base import Learner, Method, Trainer
from pricing.methods.fitted import FittedDP
from pricing.methods.registry import OPTIMAL, find_method
from pricing.methods.run_config import RunConfig
from pricing.model.scenario import Scenario
from pricing.rl.storage import StoredAgent
from pricing.runs.pretrained import find_pretrained_agent
from pricing.runs.results import Result, TrainedMethod, to_trained_method
from pricing.runs.runner import OptimumProvider, compute_method_output, evaluate_trained_method, run_method
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_CACHE_BYTES, MAX_CACHE_ENTRIES = 400_000_000, 48
_OPTIMAL_KEYS = OPTIMAL, OPTIMAL.name


class Unavailable(NamedTuple):
    implementation: Method
    name: str
    reason: str
    pending: bool = False  # whether training is still in progress

    @property
    def method(self) -> str:
        return self.implementation.name


class TrainingPendingError(InputError):
    """A slow learner has not finished training."""


class Comparison(NamedTuple):
    optimal: Result
    entries: list[Result | Unavailable]

    @property
    def results(self) -> list[Result]:
        return [entry for entry in self.entries if isinstance(entry, Result)]

    @property
    def plotted_results(self) -> list[Result]:
        return self.results or [self.optimal]

    @property
    def results_with_optimal(self) -> list[Result]:
        """The results with the optimum first, whether or not it was requested."""
        return [self.optimal, *(result for result in self.results if not result.is_reference)]


def compare(
    scenario: Scenario,
    names: Sequence[str | Method],
    episodes: int,
    seed: int,
    user_results: Mapping[str, TrainedMethod | StoredAgent | Result] | None = None,
    fitted_on: Scenario | None = None,
    use_cache: bool = True,
    opened: Scenario | None = None,
    get_trained: Callable[[Method], TrainedMethod] | None = None,
    use_disk: bool = True,
) -> Comparison:
    """Evaluate `names`, which are methods or keys of `user_results`, on `scenario`.

    With `fitted_on`, Fitted DP is frozen: it uses the demand fitted on that scenario. Bundled agents are selected
    for `opened`, the scenario before any edit. Other slow learners train synchronously, unless `get_trained` is given.
    Without `use_disk`, results are cached only in memory.
    """
    use_disk &= use_cache
    run_cached, run_frozen, evaluate_trained = (
        (_run_cached, _run_frozen, _evaluate_cached)
        if use_cache
        else (_run_cached.__wrapped__, _run_frozen.__wrapped__, _evaluate_cached.__wrapped__)
    )

    def build_entry(name: str | Method, get_optimum: OptimumProvider) -> Result | Unavailable:
        label = name if isinstance(name, str) and name in (user_results or {}) else ""
        trained = to_trained_method(user_results[label]) if user_results and label else None
        method = trained.implementation if trained else name if isinstance(name, Method) else find_method(name)
        try:
            if trained:
                return replace(evaluate_trained(get_optimum, trained, scenario), label=label)
            if isinstance(method, Trainer):
                return evaluate_trained(
                    get_optimum, to_trained_method(find_pretrained_agent(method.name, scenario, opened)), scenario
                )
            if method.is_slow and get_trained:
                return replace(evaluate_trained(get_optimum, get_trained(method), scenario), implementation=method)
            if isinstance(method, FittedDP) and fitted_on:
                return run_frozen(get_optimum, method, scenario, episodes, seed, fitted_on)
            episodes_and_seed = (episodes, seed) if isinstance(method, Learner) else (1, 0)
            return run_cached(get_optimum, method, scenario, *episodes_and_seed, use_disk)
        except InputError as error:
            return Unavailable(method, label or method.title, str(error), isinstance(error, TrainingPendingError))

    check_solvable(scenario.world, INTERACTIVE_BUDGET)
    # The optimum runs in its own thread. The other methods need it only after their evaluation, so they run meanwhile.
    with ThreadPoolExecutor(1) as executor:
        get_optimum = executor.submit(run_cached, None, OPTIMAL, scenario, 1, 0, use_disk).result
        entries = {
            name: build_entry(name, get_optimum)
            for name in names
            if name in (user_results or {}) or name not in _OPTIMAL_KEYS
        }
    return Comparison(get_optimum(), [entries.get(name) or get_optimum() for name in names])


def is_solved(scenario: Scenario) -> bool:
    """Return whether the optimum of `scenario` is in the in-memory cache."""
    with _cache_lock:
        return ("planned", OPTIMAL, scenario, 1, 0) in _result_cache


def _estimate_result_bytes(result: Result) -> int:
    """Return the approximate size of `result` in bytes, with a floor that limits the cache to `MAX_CACHE_ENTRIES`."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = b""
    with suppress(Exception):  # a user's policy may be unpicklable
        pickled = cloudpickle.dumps(result, 5, buffer_callback=buffers.append)
    return max(
        4 * len(pickled) + sum(memoryview(buffer).nbytes for buffer in buffers), MAX_CACHE_BYTES // MAX_CACHE_ENTRIES
    )


_result_cache: LRUCache[object, Result] = LRUCache(MAX_CACHE_BYTES, _estimate_result_bytes)
# A thread waits for a result that another is computing.
_cache_lock = threading.Condition()


# Keys omit the optimum, which the scenario determines. Editing a user's file creates new methods, and so new keys.
@cached(_result_cache, key=lambda _, *args: ("planned", *args[:-1]), condition=_cache_lock)
def _run_cached(
    get_optimum: OptimumProvider | None, method: Method, scenario: Scenario, episodes: int, seed: int, use_disk: bool
) -> Result:
    return run_method(method, scenario, RunConfig(episodes, seed, INTERACTIVE_BUDGET), use_disk, get_optimum)


@cached(_result_cache, key=lambda _, *args: ("frozen", *args), condition=_cache_lock)
def _run_frozen(
    get_optimum: OptimumProvider, method: Method, scenario: Scenario, episodes: int, seed: int, fitted_on: Scenario
) -> Result:
    return evaluate_trained_method(
        _fit_method(method, fitted_on, episodes, seed), scenario, INTERACTIVE_BUDGET, get_optimum=get_optimum
    )


@lru_cache(maxsize=2)
def _fit_method(method: Method, scenario: Scenario, episodes: int, seed: int) -> TrainedMethod:
    config = RunConfig(episodes, seed, INTERACTIVE_BUDGET)
    return TrainedMethod(method, scenario, config, compute_method_output(method, scenario, config))


@cached(_result_cache, key=lambda _, trained, scenario: (trained.method_output.policy, scenario), condition=_cache_lock)
def _evaluate_cached(get_optimum: OptimumProvider, trained: TrainedMethod, scenario: Scenario) -> Result:
    return evaluate_trained_method(trained, scenario, INTERACTIVE_BUDGET, get_optimum=get_optimum)
