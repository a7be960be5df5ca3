"""The choice of the most accurate measure of a learner's regret that the compute budget allows."""

from functools import lru_cache

from pricing.dp.exact.separable import solve_separable
from pricing.dp.refinement import solve_with_refinement
from pricing.dp.solution import Solution
from pricing.evaluation.learning_regret import (
    RegretCurve,
    compute_policy_regrets,
    compute_realized_regrets,
    compute_separable_regrets,
)
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.value_function import can_evaluate_exactly
from pricing.model.episode_record import EpisodeRecord
from pricing.model.scenario import Scenario
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import ComputeBudget


def measure_regret(
    scenario: Scenario, record: EpisodeRecord, compute_budget: ComputeBudget, is_quick: bool = True
) -> RegretCurve:
    """Return the cumulative regret of the episodes in `record`, which were played on `scenario`.

    With `is_quick`, DP is limited to quick work, as it is for the reference value of a single run.
    """
    mdp = scenario.world
    if not (mdp.has_effects or mdp.dynamics.binding_targets):
        return RegretCurve.from_episode_regrets(record, compute_separable_regrets(mdp, record, _solve_values(scenario)))
    solve_budget = compute_budget.limit_to_quick_work() if is_quick else compute_budget
    solution = _solve_scenario(scenario, solve_budget)
    if can_evaluate_exactly(mdp, solution.policy, compute_budget):
        regrets = compute_policy_regrets(mdp, record, solution.policy, compute_budget)
        note = "Regret is measured from DP's policy, which may fall short of the optimum." * (not solution.exact)
        return RegretCurve.from_episode_regrets(record, regrets, note)
    if solution.exact or solution.near:
        baseline_name, baseline_reward = "the optimum", solution.value
    else:
        baseline_name, baseline_reward = "the expected reward of DP's policy", _evaluate_dp(scenario, solve_budget)
    note = f"Regret is {baseline_name} minus each finished episode's reward, so it includes the demand's noise."
    regrets = compute_realized_regrets(mdp.dynamics, record, baseline_reward)
    return RegretCurve.from_episode_regrets(record, regrets, note)


# One entry serves all the learners and seeds of a scenario. The tables can be too large to keep more.
@lru_cache(maxsize=1)
def _solve_values(scenario: Scenario) -> FloatArray:
    return solve_separable(scenario.world)[0]


@lru_cache(maxsize=1)
def _solve_scenario(scenario: Scenario, compute_budget: ComputeBudget) -> Solution:
    return solve_with_refinement(scenario.world, compute_budget)


@lru_cache(maxsize=32)
def _evaluate_dp(scenario: Scenario, compute_budget: ComputeBudget) -> float:
    policy = _solve_scenario(scenario, compute_budget).policy
    return evaluate_policy(scenario.world, policy, compute_budget).expected_reward
