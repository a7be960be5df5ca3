"""Training with progress reports. Each point of the learning curve is evaluated on the true demand."""

import time
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pricing.evaluation.learning_regret import RegretCurve
from pricing.evaluation.policy_evaluation import Evaluation, evaluate_policy
from pricing.evaluation.rollouts import roll_out_policy
from pricing.methods.base import Method, Trainer
from pricing.methods.registry import AGENT_METHOD_NAMES, find_method
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.rl.storage import StoredAgent
from pricing.runs.cache import get_or_compute
from pricing.runs.pool import ProgressCallback
from pricing.runs.regret import measure_regret
from pricing.runs.results import TrainedMethod, store_agent
from pricing.runs.runner import build_run_key, compute_method_output, is_cacheable
from pricing.runs.warmup import warm_up_method
from pricing.utils.arrays import FloatArray

CURVE_POINT_COUNT = 25


class LearningCurvePoint(NamedTuple):
    episodes_used: int
    reward: float
    mean_price: FloatArray  # [T, K, N + 1]


class TrainingResult(NamedTuple):
    stored: StoredAgent | TrainedMethod
    curve: list[LearningCurvePoint]
    stopped: bool
    cached: bool = False  # whether the result came from the cache
    baseline_reward: float | None = None  # the reward of the agent that it continued from
    regret: RegretCurve | None = None  # measured when the training ends

    @property
    def improved(self) -> bool:
        return self.baseline_reward is None or self.curve[-1].reward > self.baseline_reward


def train_with_progress(
    method: Method, scenario: Scenario, config: RunConfig, report: ProgressCallback
) -> TrainingResult:
    """Train as a pool job. `report` receives each new `LearningCurvePoint`, or None to poll for a stop request."""
    computed: list[TrainingResult] = []

    def run_training() -> TrainingResult:
        computed.append(_train_and_record_curve(method, scenario, config, report))
        return computed[0]

    if not is_cacheable(method):
        return run_training()
    key = ("curve", scenario.name, scenario.labels, *build_run_key(method, scenario, config))
    return get_or_compute(key, run_training, should_cache=lambda trained: not trained.stopped)._replace(
        cached=not computed
    )


def _train_and_record_curve(
    method: Method, scenario: Scenario, config: RunConfig, report: ProgressCallback
) -> TrainingResult:
    curve: list[LearningCurvePoint] = []
    pending_points = np.unique(np.linspace(0, config.episodes, CURVE_POINT_COUNT, endpoint=False).astype(int)).tolist()
    stopped, last_poll_time = False, time.monotonic()

    def add_point(snapshot: Snapshot) -> LearningCurvePoint:
        evaluation = evaluate_policy(scenario.world, snapshot.agent, config.compute_budget)
        prices = (
            evaluation.mean_price
            if isinstance(method, Trainer)
            else _compute_visited_mean_prices(scenario, snapshot.agent, evaluation)
        )
        curve.append(LearningCurvePoint(snapshot.episodes_used, evaluation.expected_reward, prices.astype(np.float32)))
        return curve[-1]

    def package_output(output: MethodOutput) -> StoredAgent | TrainedMethod:
        if isinstance(method, Trainer):
            return store_agent(method.name, scenario, config, output)
        return TrainedMethod(method, scenario, config, output)

    def handle_snapshot(snapshot: Snapshot) -> bool:
        nonlocal stopped, last_poll_time
        if pending_points and pending_points[0] <= snapshot.episodes_used:
            pending_points[:] = [episodes for episodes in pending_points if episodes > snapshot.episodes_used]
            point, partial_result = add_point(snapshot), package_output(MethodOutput(*snapshot))
            # An untrained network is not reported as a partial result.
            stopped = not report(
                point, TrainingResult(partial_result, curve, stopped=True) if snapshot.episodes_used else None
            )
        elif time.monotonic() - last_poll_time > 0.3:
            stopped, last_poll_time = not report(None), time.monotonic()
        return not stopped

    checkpoints = sorted({*pending_points, *range(0, config.episodes, max(config.episodes // 1000, 20))})
    warm_up_method(method.name, scenario.world.has_effects)
    output = method.run(scenario, replace(config, callback=handle_snapshot, checkpoints=checkpoints))
    if not curve or curve[-1].episodes_used < output.episodes_used:
        add_point(Snapshot(output.policy, output.episodes_used, output.elapsed_seconds))
    regret = measure_regret(scenario, record, config.compute_budget) if (record := output.episode_record) else None
    return TrainingResult(package_output(output), curve, stopped, regret=regret)


def _compute_visited_mean_prices(scenario: Scenario, policy: Policy, evaluation: Evaluation) -> FloatArray:
    """Return `evaluation.mean_price` restricted to the states for which a tabular learner has an entry."""
    dynamics, (total, weight) = scenario.dynamics, np.zeros((2, *evaluation.mean_price.shape))
    steps = islice(roll_out_policy(scenario.world, policy, evaluation.seasons), dynamics.horizon)
    for t, (states, probability, action, _) in enumerate(steps):
        cells: Any = t, dynamics.typology_indexes, states.stock
        visit_weights = (probability * policy.has_visited(states))[:, None]
        np.add.at(total, cells, visit_weights * dynamics.prices[dynamics.typology_indexes, action])
        np.add.at(weight, cells, visit_weights)
    return total / np.where(weight > 0, weight, np.nan)


def train_without_progress(
    method: Method, scenario: Scenario, config: RunConfig, report: ProgressCallback
) -> TrainedMethod | None:
    """Train as a pool job, without a learning curve. Return None if the job was stopped."""
    stopped = False

    def poll_stop_request(_: Snapshot) -> bool:
        nonlocal stopped
        stopped = not report(None)
        return not stopped

    checkpoints = range(0, config.episodes, max(config.episodes // 20, 1))
    output = compute_method_output(
        method, scenario, replace(config, callback=poll_stop_request, checkpoints=checkpoints)
    )
    return None if stopped else TrainedMethod(method, scenario, config, output)


def fine_tune_with_progress(
    stored_agent: StoredAgent, scenario: Scenario, config: RunConfig, report: ProgressCallback
) -> TrainingResult:
    """Continue training `stored_agent` on `scenario` as a pool job. A small budget can lower its reward."""
    description, method = stored_agent.description, find_method(stored_agent.description.method)
    config = replace(config, options=description.options, initial_agent=stored_agent.agent)
    # The hybrid starts from a new fit and does not use the stored weights.
    metadata_update = {
        "earlier_episodes": description.earlier_episodes + description.episodes_used
        if method.name in AGENT_METHOD_NAMES
        else 0
    }
    baseline_reward = evaluate_policy(scenario.world, stored_agent.agent, config.compute_budget).expected_reward

    def add_baseline(trained: TrainingResult) -> TrainingResult:
        assert isinstance(trained.stored, StoredAgent)
        stored = trained.stored._replace(description=trained.stored.description.model_copy(update=metadata_update))
        return trained._replace(stored=stored, baseline_reward=baseline_reward)

    def forward_report(event: LearningCurvePoint | None, partial_result: TrainingResult | None = None) -> bool:
        return report(event, partial_result and add_baseline(partial_result))

    return add_baseline(train_with_progress(method, scenario, config, forward_report))
