"""Running one task of a study. This module writes nothing to disk, so any worker can run it."""

import json
import os
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pricing.editing.naming import get_full_name
from pricing.methods.custom.digest import record_data_files
from pricing.methods.run_config import MethodOutput
from pricing.model.files import find_preset_name, scenario_to_dict
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.runs.cache import compute_code_version
from pricing.runs.results import Result, TrainedMethod
from pricing.runs.runner import build_result, evaluate_trained_method
from pricing.runs.warmup import warm_up_method
from pricing.study.grid import Task
from pricing.study.table import FORMAT_VERSION
from pricing.utils.errors import InputError

Row = dict[str, Any]
QUANTILES = tuple((np.arange(40) + 0.5) / 40)


def run_task(task: Task) -> list[Row]:
    """Return one row for each budget and evaluation scenario of `task`. An exception becomes error rows."""
    try:
        if not task.variant.method.is_user_defined:
            return _run_and_evaluate(task)
        with record_data_files() as file_digests:
            rows = _run_and_evaluate(task)
        method_data = json.dumps({_shorten_path(path): digest for path, digest in file_digests.items()})
        return [row | {"method_data": method_data} for row in rows]
    except InputError as error:
        return build_error_rows(task, str(error))
    except Exception as error:
        return build_error_rows(task, f"{type(error).__name__}: {error}")


def _shorten_path(path: str) -> str:
    """Return `path` relative to the working directory, so that a shared CSV does not reveal the user's home."""
    with suppress(ValueError):  # on another drive
        path = os.path.relpath(path)
    return Path(path).as_posix()


def build_error_rows(task: Task, error: str) -> list[Row]:
    return [
        _build_error_row(task, scenario, budget, error)
        for scenario in task.evaluation_scenarios
        for budget in task.budgets
    ]


def _build_error_row(task: Task, scenario: Scenario, budget: int, error: str) -> Row:
    return _build_identity_columns(task, scenario, budget) | {"error": " ".join(error.split())}


def _run_and_evaluate(task: Task) -> list[Row]:
    scenario, method = task.scenario, task.variant.method
    config, checkpoint_outputs = task.variant.build_config(task.budgets[-1], task.seed), []

    def record_snapshot(snapshot: Snapshot) -> bool:
        checkpoint_outputs.append(MethodOutput(*snapshot))
        return True

    warm_up_method(method.name, scenario.world.has_effects)
    with _PeakMemory() as memory:
        final_output = method.run(scenario, replace(config, callback=record_snapshot, checkpoints=task.budgets[:-1]))
    if record := final_output.episode_record:
        checkpoint_outputs = [
            replace(output, episode_record=record.truncate(output.episodes_used)) for output in checkpoint_outputs
        ]
    rows = []
    for evaluation_scenario, budget in product(task.evaluation_scenarios, task.budgets):
        output = next(
            (checkpoint for checkpoint in checkpoint_outputs if checkpoint.episodes_used >= budget), final_output
        )
        try:
            if task.get_training_fingerprint(evaluation_scenario):
                result = evaluate_trained_method(
                    TrainedMethod(method, scenario, config, output), evaluation_scenario, config.compute_budget, False
                )
            else:
                result = build_result(method, evaluation_scenario, config, output, use_cache=False)
        except InputError as error:
            rows.append(_build_error_row(task, evaluation_scenario, budget, str(error)))
            continue
        resource_usage = {
            "seconds": round(output.elapsed_seconds, 5),
            "megabytes": round(memory.peak_increase_bytes / 1e6, 1),
        }
        rows.append(
            _build_identity_columns(task, evaluation_scenario, budget) | _build_metric_columns(result) | resource_usage
        )
    return rows


def _build_identity_columns(task: Task, scenario: Scenario, budget: int) -> Row:
    row = {
        "scenario": _get_scenario_name(scenario),
        "method": task.variant.method.name,
        "options": task.variant.options,
        "episodes": budget,
        "seed": task.seed,
        "fingerprint": scenario.fingerprint,
        "definition": _serialize_scenario(scenario),
        "method_code": task.variant.method.code_digest,
        "libraries": format_library_versions(),
        "version": FORMAT_VERSION,
    }
    if training_fingerprint := task.get_training_fingerprint(scenario):
        row |= {"trained_on": _get_scenario_name(task.scenario), "trained_fingerprint": training_fingerprint}
        row |= {"trained_definition": _serialize_scenario(task.scenario)}
    return row


def _get_scenario_name(scenario: Scenario) -> str:
    return get_full_name(scenario) or f"Scenario {scenario.fingerprint[1:7]}"


def _serialize_scenario(scenario: Scenario) -> str:
    return find_preset_name(scenario) or json.dumps(scenario_to_dict(scenario), separators=(",", ":"))


def _build_metric_columns(result: Result) -> Row:
    summary, targets = result.to_summary(), result.scenario.dynamics.targets
    copied_keys = ("episodes_used", "reward_margin", "upper_bound", "bound_is_optimum", "gap", "gap_share", "exact")
    row = {name: summary[name] for name in copied_keys} | {"grid_margin": result.reference.grid_margin}
    row |= {name: summary[f"expected_{name}"] for name in ("reward", "revenue", "cost", "penalty")}
    row |= {"probability_met": " ".join(f"{probability:.6f}" for probability in summary["probability_met"])}
    if result.learning_regret is not None:
        row |= {name: summary[name] for name in ("learning_regret", "learning_regret_note")}
    if targets:
        quantiles = result.evaluation.revenue[targets[0].period].quantiles(QUANTILES)
        row |= {"target": targets[0].revenue, "revenue_quantiles": " ".join(f"{value:.4g}" for value in quantiles)}
    return row


@cache
def format_library_versions() -> str:
    """Return the library versions and the source digest, which distinguishes checkouts of one version."""
    names = {"pricing": "dynamic-pricing-explorer", "sb3": "stable-baselines3", "torch": "torch", "numpy": "numpy"}
    return " ".join(f"{alias}={version(name)}" for alias, name in names.items()) + f" code={compute_code_version()[:8]}"


class _PeakMemory:
    """Measures the peak increase in resident memory within a block, sampled every 20 ms."""

    def __enter__(self) -> _PeakMemory:
        self._process, self._stop_event, self.peak_increase_bytes = psutil.Process(), threading.Event(), 0
        self._baseline_bytes = self._process.memory_info().rss
        self._sampler = threading.Thread(target=self._sample_memory, daemon=True)
        self._sampler.start()
        return self

    def _sample_memory(self) -> None:
        is_finished = False
        while not is_finished:
            is_finished = self._stop_event.wait(0.02)
            self.peak_increase_bytes = max(
                self.peak_increase_bytes, self._process.memory_info().rss - self._baseline_bytes
            )

    def __exit__(self, *_exception: object) -> None:
        self._stop_event.set()
        self._sampler.join()
