"""The process that grades one student's submission: `python -m pricing.study.grading_process`.

It receives a pickled `GradingJob`, and replies with an empty line when it is ready and then with its rows as JSON. The
reply is never a pickle, because the student's code can write it.
"""

import json
import os
import pickle
import threading
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.methods.base import Learner
from pricing.methods.custom.decorators import BUDGET_TOLERANCE, FunctionMethod
from pricing.methods.custom.loading import read_methods
from pricing.methods.registry import FIXED_PRICE
from pricing.methods.run_config import RunConfig
from pricing.model.episode_record import EpisodeRecord
from pricing.model.scenario import Scenario
from pricing.runs.processes import detach_pipes
from pricing.runs.regret import measure_regret
from pricing.study.sandbox import confine_process
from pricing.utils.compute_budget import BATCH_BUDGET
from pricing.utils.errors import InputError, format_suggestion

type Row = dict[str, Any]


class GradingConfig(NamedTuple):
    scenarios: dict[str, Scenario]  # keyed by column name
    optima: list[float]
    episodes: int
    seeds: int
    train_on: Scenario | None
    function: str | None
    learners_only: bool


class GradingJob(NamedTuple):
    config: GradingConfig
    method_files: list[Path]  # inside `scratch_directory`
    scratch_directory: Path
    readable_paths: list[Path]
    submissions_directory: Path
    sandbox: bool


def serve_job() -> None:
    requests, replies = detach_pipes()
    job = GradingJob(*pickle.load(requests))
    if job.sandbox:
        confine_process(job.scratch_directory, job.readable_paths, job.submissions_directory)
    threading.Thread(target=_exit_at_end_of_input, args=(requests,), daemon=True).start()
    for scenario in job.config.scenarios.values():  # loads the kernels before the timer starts
        evaluate_policy(scenario.world, FIXED_PRICE.run(scenario, RunConfig()).policy)
    _send_line(replies, "")
    try:
        rows = _grade_files(job.method_files, job.config)
    except BaseException as error:
        rows = [{"error": f"{type(error).__name__}: {error}"}]
    _send_line(replies, json.dumps(rows))


def _send_line(replies: BinaryIO, line: str) -> None:
    replies.write(f"{line}\n".encode())
    replies.flush()


def _exit_at_end_of_input(requests: BinaryIO) -> None:
    """Exit when `requests` closes, which happens however the parent process terminates."""
    os.read(requests.fileno(), 1)
    os._exit(0)


def _grade_files(files: list[Path], config: GradingConfig) -> list[Row]:
    rows: list[Row] = []
    methods: list[tuple[Path, str, FunctionMethod]] = []
    for path in files:
        os.chdir(path.parent)
        try:
            methods += [(path, *pair) for pair in read_methods(path).methods.items()]
        except InputError as error:
            rows.append({"error": str(error)})
    names = [name for _, name, _ in methods]
    if config.function and names and config.function not in names:
        return [{"error": f"It has no method '{config.function}'. {format_suggestion(config.function, names)}"}]
    for path, name, method in methods:
        if config.function in (None, name):
            os.chdir(path.parent)
            row = {"method": f"{path.name}:" * (names.count(name) > 1) + name}
            row["kind"] = "learner" if isinstance(method, Learner) else "planner"
            try:
                rows.append(row | _score_method(method, config))
            except InputError as error:
                rows.append(row | {"error": str(error)})
    return rows or [{"error": "It has no method. Write @pricing.planner or @pricing.learner above a function."}]


def _score_method(method: FunctionMethod, config: GradingConfig) -> Row:
    is_learner, budget = isinstance(method, Learner), config.episodes
    if config.learners_only and not is_learner:
        raise InputError("This homework takes only learners, and a planner is told the true demand.")
    seeds = range(config.seeds if is_learner else 1)
    rewards, ci_half_widths = np.zeros((2, len(seeds), len(config.scenarios)))
    episodes_used, elapsed_seconds = 0, 0.0
    records: dict[Scenario, list[EpisodeRecord]] = {}
    for seed in seeds:
        output = None
        for index, scenario in enumerate(config.scenarios.values()):
            if not (output and config.train_on):
                output = method.run(config.train_on or scenario, RunConfig(budget, seed))
                episodes_used = max(episodes_used, output.episodes_used)
                elapsed_seconds = elapsed_seconds + output.elapsed_seconds
                if output.episode_record is not None:
                    records.setdefault(config.train_on or scenario, []).append(output.episode_record)
            if episodes_used > budget * (1 + BUDGET_TOLERANCE):
                raise InputError(
                    f"It used {episodes_used:,} episodes, over {BUDGET_TOLERANCE:.0%} more than the budget of "
                    f"{budget:,}."
                )
            evaluation = evaluate_policy(scenario.world, output.policy)
            rewards[seed, index], ci_half_widths[seed, index] = evaluation.expected_reward, evaluation.margin
    mean_share, mean_half_width = (100 * (amounts / config.optima).mean() for amounts in (rewards, ci_half_widths))
    metrics = {
        "score": mean_share,
        "score_margin": mean_half_width,
        "episodes_used": episodes_used,
        "seconds": round(elapsed_seconds, 3),
    }
    return metrics | _measure_mean_regret(records) | dict(zip(config.scenarios, rewards.mean(axis=0), strict=True))


def _measure_mean_regret(records: dict[Scenario, list[EpisodeRecord]]) -> Row:
    """Return the regret columns of the runs that played an episode. Each scenario is solved once."""
    curves = [
        measure_regret(scenario, record, BATCH_BUDGET)
        for scenario, scenario_records in records.items()
        for record in scenario_records
        if record
    ]
    if not curves:
        return {}
    note = " ".join(dict.fromkeys(curve.note for curve in curves if curve.note))
    return {"learning_regret": np.mean([curve.regret[-1] for curve in curves]), "learning_regret_note": note}


if __name__ == "__main__":
    serve_job()
