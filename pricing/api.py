"""The public functions that solve, run, evaluate and simulate a scenario."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm
lazy import pandas as pd

from pricing.dp.backward_induction import solve_by_backward_induction
from pricing.dp.refinement import solve_with_refinement
from pricing.dp.solution import Solution
from pricing.evaluation.policy_evaluation import Evaluation, evaluate_policy
from pricing.evaluation.rollouts import sample_trajectories
from pricing.methods.base import Method
from pricing.methods.custom.conversion import convert_to_policy
from pricing.methods.custom.function_policy import Rule, build_rule_policy
from pricing.methods.registry import MethodSpec, find_method, load_method
from pricing.methods.run_config import RunConfig
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot, SnapshotCallback
from pricing.rl.storage import StoredAgent
from pricing.runs.pretrained import find_pretrained_agent
from pricing.runs.results import Result
from pricing.runs.runner import check_run, compute_method_output, run_method
from pricing.utils.errors import InputError
from pricing.utils.random_state import preserve_rng_state
from pricing.utils.type_validation import validate_arguments
lazy from pricing.views.policy_table import build_policy_table
lazy from pricing.views.seasons import build_seasons_table, iter_transitions

MAX_EVALUATION_SEASONS, MAX_ROWS = 5_000_000, 10_000_000
# `Any` covers a Stable-Baselines3 model, whose class cannot be named without importing torch.
PolicyLike = Policy | Solution | Result | StoredAgent | Rule | Any


@validate_arguments
def solve(scenario: Scenario, plain: bool = False) -> Solution:
    """Solve `scenario` by dynamic programming on the true demand, without the cache.

    Parameters
    ----------
    scenario
        The pricing problem.
    plain
        Whether to use the reference backward induction, which is slow and suits only small scenarios.

    Returns
    -------
    Solution
        The policy and its value. See `Solution` for when the value is exact, and when it is an upper bound.

    Raises
    ------
    InputError
        If an argument has the wrong type, or the scenario is too large.
    """
    if plain:
        return Solution(*solve_by_backward_induction(scenario.world), exact=True)
    return solve_with_refinement(scenario.world)


@validate_arguments
def evaluate(scenario: Scenario, policy: PolicyLike, seasons: float | None = None, seed: int = 0) -> Evaluation:
    """Evaluate `policy` on the true demand of `scenario`.

    Parameters
    ----------
    scenario
        The pricing problem.
    policy
        A policy, solution, result, stored agent, rule or Stable-Baselines3 model.
    seasons
        The number of Monte Carlo seasons, from 2 to 5,000,000. With None, the evaluation is exact where
        that is fast. A stochastic or history-dependent policy is always simulated.
    seed
        The seed of the simulation.

    Returns
    -------
    Evaluation
        The expected reward, its components, and distributions by period.

    Raises
    ------
    InputError
        If an argument is invalid, or `policy` is incompatible with `scenario`.
    """
    RunConfig(seed=seed)
    season_count = None if seasons is None else _validate_season_count(seasons, 2, MAX_EVALUATION_SEASONS)
    return evaluate_policy(scenario.world, _resolve_policy(policy, scenario), seasons=season_count, seed=int(seed))


@validate_arguments
def simulate(scenario: Scenario, policy: PolicyLike | MethodSpec, seasons: float = 1000, seed: int = 0) -> pd.DataFrame:
    """Simulate seasons under `policy`. Policies that are simulated with one `seed` share random numbers.

    Parameters
    ----------
    scenario
        The pricing problem.
    policy
        Anything that `evaluate` accepts, or a method, which is first run with the default budget and seed.
    seasons
        The number of seasons. The table is limited to 10,000,000 rows.
    seed
        The seed of the simulation.

    Returns
    -------
    pandas.DataFrame
        One row for each season, period and typology.

    Raises
    ------
    InputError
        If an argument is invalid, or `policy` is incompatible with `scenario`.
    """
    RunConfig(seed=seed)
    season_count = _validate_season_count(
        seasons, 1, max(MAX_ROWS // (scenario.horizon * scenario.dynamics.typology_count), 1)
    )
    resolved_policy = _resolve_policy(policy, scenario)
    resolved_policy.validate_compatibility(scenario.dynamics)
    with preserve_rng_state(seed):
        steps = sample_trajectories(scenario.world, resolved_policy, season_count, int(seed))
        return build_seasons_table(scenario, iter_transitions(scenario.dynamics, steps))


@validate_arguments
def run(
    scenario: Scenario,
    method: MethodSpec,
    episodes: int = 2000,
    seed: int = 0,
    options: dict[str, Any] | None = None,
    cache: bool = True,
    progress: bool = True,
) -> Result:
    """Fit, solve or train `method` on `scenario`, and evaluate its policy.

    Parameters
    ----------
    scenario
        The pricing problem.
    method
        A built-in method's name, "file.py:function", or a function decorated with `planner` or `learner`.
    episodes
        A learner's budget in seasons, from 1 to 5,000,000.
    seed
        The seed of a learner's data and training.
    options
        The method's options, by name.
    cache
        Whether to use the cache of earlier runs.
    progress
        Whether built-in training shows a progress bar on a terminal.

    Returns
    -------
    Result
        The policy, its evaluation and its optimality gap.

    Raises
    ------
    InputError
        If an argument or option is invalid, or the method does not support `scenario`.
    MethodError
        If a user-defined method fails.
    """
    loaded_method = load_method(method)
    with _show_progress_bar(
        loaded_method.name, episodes, progress and loaded_method.is_slow and not loaded_method.is_user_defined
    ) as callback:
        checkpoints = () if loaded_method.is_user_defined else range(0, episodes, max(episodes // 50, 1))
        config = RunConfig(int(episodes), int(seed), options=options or {}, callback=callback, checkpoints=checkpoints)
        return run_method(loaded_method, scenario, config, cache)


@validate_arguments
def pretrained(scenario: Scenario, method: str) -> StoredAgent:
    """Return the bundled agent that was trained on `scenario`, or else the nearest compatible one.

    Parameters
    ----------
    scenario
        The pricing problem.
    method
        The name of a method with bundled agents, such as "ppo".

    Returns
    -------
    StoredAgent
        The agent and a description of its training.

    Raises
    ------
    InputError
        If no bundled agent of `method` is compatible with `scenario`.
    """
    return find_pretrained_agent(find_method(method).name, scenario)


@validate_arguments
def policy_from_rule(scenario: Scenario, rule: Rule) -> Policy:
    """Convert a pricing function to a policy.

    Parameters
    ----------
    scenario
        The pricing problem.
    rule
        `rule(period, stock, revenue)` returns prices from the scenario's grids, for one state or for a
        batch. A batch has `stock` [B, K] and `revenue` [B], for B states and K typologies.

    Returns
    -------
    Policy
        A policy that calls `rule`.

    Raises
    ------
    MethodError
        If `rule` has the wrong signature, or fails or returns an invalid price in the trial seasons.
    """
    return build_rule_policy(scenario.world, rule)


@validate_arguments
def policy_table(scenario: Scenario, policy: PolicyLike) -> pd.DataFrame:
    """Tabulate the prices of `policy` in every feasible state.

    Parameters
    ----------
    scenario
        The pricing problem.
    policy
        Anything that `evaluate` accepts.

    Returns
    -------
    pandas.DataFrame
        One row for each state. If revenue has too many values, it is on a grid of step `revenue_step`.

    Raises
    ------
    InputError
        If `policy` cannot be tabulated, or the table is too large.
    """
    return build_policy_table(scenario, _resolve_policy(policy, scenario))


def _resolve_policy(source: PolicyLike | MethodSpec, scenario: Scenario) -> Policy:
    """Convert `source` to a policy. A method is first run with the default budget and seed."""
    if isinstance(source, str | Method):
        method, config = load_method(source), RunConfig()
        check_run(method, scenario, config)
        return compute_method_output(method, scenario, config).policy
    return convert_to_policy(source, scenario.world)


def _validate_season_count(seasons: float, minimum: int, maximum: int) -> int:
    if not minimum <= seasons <= maximum or seasons % 1:
        raise InputError(f"seasons: should be a whole number from {minimum} to {maximum:,}, not {seasons}.")
    return int(seasons)


@contextmanager
def _show_progress_bar(method: str, episodes: int, is_visible: bool) -> Iterator[SnapshotCallback]:
    with tqdm(total=episodes, desc=method, unit=" episodes", disable=None if is_visible else True, leave=False) as bar:

        def update_bar(snapshot: Snapshot) -> bool:
            bar.update(min(snapshot.episodes_used, episodes) - bar.n)
            return True

        yield update_bar
