"""Cumulative regret: the expected cost of a method's decisions up to each period, against the optimum.

Cumulative revenue would mislead, because low prices lead at first. So the method acts for t periods and
the optimal policy thereafter. The regret is the resulting loss of reward, and at t = T it equals the gap.
"""

from collections.abc import Sequence

import pandas as pd

from pricing.evaluation.policy_evaluation import Estimate, Evaluation, evaluate_policy
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.utils.arrays import IntArray
from pricing.utils.compute_budget import ProgressCallback
from pricing.views.paths import subsample_indexes

MAX_POINTS, MAX_SIMULATED_POINTS, DRAWS_DIVISOR = 11, 6, 4


class SwitchingPolicy(Policy):
    """A policy that follows `first` up to `switch_period`, and `second` thereafter."""

    tabular = False

    def __init__(self, first: Policy, switch_period: int, second: Policy) -> None:
        self.dynamics, self.is_stochastic, self.markov = second.dynamics, first.is_stochastic, first.markov
        self.reads_history, self.is_stateful, self.is_batched = first.reads_history, first.is_stateful, first.is_batched
        self._first, self._switch_period, self._second = first, switch_period, second

    def choose(self, states: States) -> IntArray:
        return (self._first if states.period <= self._switch_period else self._second).choose(states)


def build_regret_table(optimal: Result, results: Sequence[Result], progress: ProgressCallback) -> pd.DataFrame:
    """Return the regret by period. Simulated values are paired with the optimum's, with a CI half-width."""
    mdp, compute_budget = optimal.scenario.world, optimal.config.compute_budget
    is_simulated = bool(optimal.evaluation.seasons) or not all(result.policy.is_tabulable for result in results)
    if is_simulated:
        compute_budget = compute_budget._replace(
            max_draws=compute_budget.max_draws // DRAWS_DIVISOR, latent_draw_cost=1
        )

    def evaluate_switch(result: Result, period: int, seasons: int | None = None) -> Evaluation:
        return evaluate_policy(mdp, SwitchingPolicy(result.policy, period, optimal.policy), compute_budget, seasons)

    periods = subsample_indexes(
        mdp.dynamics.horizon + 1, MAX_SIMULATED_POINTS if is_simulated or mdp.has_latent_level else MAX_POINTS
    )
    others, rows = [result for result in results if not result.is_reference], []
    for completed_count, result in enumerate(others, 1):
        # A stochastic policy is simulated even if the optimum is exact, so it needs a simulated baseline.
        baseline = evaluate_switch(result, 0)
        regrets = [
            baseline.estimate_reward_difference(evaluate_switch(result, period, baseline.seasons))
            for period in periods[1:-1].tolist()
        ]
        total_regret = Estimate(result.gap, result.reward.margin) if optimal.reference.is_optimum else result.shortfall
        assert total_regret
        rows += [
            (result.title, period, *regret)
            for period, regret in zip(periods, [Estimate(0.0), *regrets, total_regret], strict=True)
        ]
        progress(completed_count / len(others))
    return pd.DataFrame(rows, columns=["method", "period", "regret", "regret_margin"])
