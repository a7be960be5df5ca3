"""Lagrangian relaxation of the revenue targets, which decomposes the problem by typology.

A target's cost is at least lambda_j (G_j - R) for any lambda_j from 0 to mu_j + fee_j / G_j, discounted: that line
is below both the penalty's hinge and the fee's step. So the expected reward of any policy is at most

    sum_k v_k(lambda) - sum_j lambda_j G_j,

where v_k is typology k's optimal value when a unit sold earns its reward plus its price times the lambda_j of the
remaining targets. This dual function is convex in lambda, and its subgradient is the expected revenue at each target
minus that target.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from pricing.dp.exact.separable import compute_tie_tolerance
from pricing.dp.kernels.single import apply_separable_bellman_update
from pricing.evaluation.typology_moments import (
    DecisionRule,
    build_initial_distribution,
    propagate_moments_backward,
    propagate_typology_distribution,
)
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.sales_distribution import ROUNDING_ERROR, SalesDistribution
from pricing.utils.arrays import FloatArray, IntArray

MAX_DUAL_EVALUATIONS = 40
# A policy, unlike a bound, can ignore sales with a probability below this, scaled by the mean demand if that is below
# 1.
POLICY_TAIL_CUTOFF = 1e-5


class SubproblemSolution(NamedTuple):
    """The typologies' optimal solutions for fixed multipliers at the start of a period, by typology row."""

    value: FloatArray  # includes revenue weighted by the multipliers
    action: IntArray
    moments: FloatArray  # of revenue until each target, then of the remaining income (`propagate_moments_backward`)


def compute_max_multipliers(dynamics: Dynamics) -> FloatArray:
    """Return the largest multiplier of each binding target for which the dual function is an upper bound."""
    return np.array(
        [
            dynamics.get_discount_factor(target.period) * (target.penalty + target.fee / target.revenue)
            for target in dynamics.binding_targets
        ]
    )


class LagrangianRelaxation:
    def __init__(self, mdp: PricingMDP) -> None:
        self.dynamics = dynamics = mdp.dynamics
        self.targets = dynamics.binding_targets
        self.target_revenues = np.array([target.revenue for target in self.targets])
        self.discount_factors = np.array([dynamics.get_discount_factor(target.period) for target in self.targets])
        self.max_multipliers = compute_max_multipliers(dynamics)
        self._target_periods = np.array([target.period for target in self.targets])
        periods = range(1, dynamics.horizon + 1)
        self._distributions = [mdp.get_sales_distribution(period) for period in periods]
        max_rates = mdp.rates.max(axis=2)
        tail_cutoffs = np.maximum(
            POLICY_TAIL_CUTOFF * max_rates.min(axis=1, initial=1, where=max_rates > 0), ROUNDING_ERROR
        )
        self._policy_distributions = list(map(mdp.get_sales_distribution, periods, tail_cutoffs.tolist(), strict=True))
        self._rows = [dynamics.get_typology_rows(period) for period in periods]

    def build_terminal_solution(self) -> SubproblemSolution:
        salvage = self.dynamics.compute_typology_salvage()
        means = np.outer(salvage, np.arange(len(self.targets) + 1) == len(self.targets))
        return SubproblemSolution(salvage, np.zeros(len(salvage), np.int16), np.hstack([means, means**2]))

    def _apply_bellman_update(
        self, period: int, distribution: SalesDistribution, multipliers: FloatArray, next_values: FloatArray
    ) -> tuple[FloatArray, DecisionRule]:
        """Return the values and the decision rule of `period`, given `next_values`."""
        dynamics, rows = self.dynamics, self._rows[period - 1]
        unit_rewards = (
            dynamics.get_unit_rewards(period) + float(multipliers @ (self._target_periods >= period)) * dynamics.prices
        )
        value, action = apply_separable_bellman_update(
            distribution, unit_rewards, rows, next_values, compute_tie_tolerance(dynamics, period)
        )
        return value, DecisionRule(distribution, rows, action)

    def solve_period(
        self, period: int, multipliers: FloatArray, next_solution: SubproblemSolution
    ) -> SubproblemSolution:
        """Return the subproblems' solution in `period`, given `next_solution`."""
        value, decision_rule = self._apply_bellman_update(
            period, self._policy_distributions[period - 1], multipliers, next_solution.value
        )
        target_revenues = np.multiply.outer(self._target_periods >= period, self.dynamics.prices)
        unit_amounts = np.concatenate([target_revenues, self.dynamics.get_unit_rewards(period)[None]])
        return SubproblemSolution(
            value, decision_rule.action, propagate_moments_backward(decision_rule, unit_amounts, next_solution.moments)
        )

    def solve_subproblems(self, multipliers: FloatArray) -> tuple[list[FloatArray], list[DecisionRule]]:
        """Return the values of periods 1 to T + 1, and the decision rules of periods 1 to T."""
        values, decision_rules = [self.dynamics.compute_typology_salvage()], []
        for period in range(self.dynamics.horizon, 0, -1):
            value, decision_rule = self._apply_bellman_update(
                period, self._distributions[period - 1], multipliers, values[-1]
            )
            values.append(value)
            decision_rules.append(decision_rule)
        return values[::-1], decision_rules[::-1]

    def evaluate_dual(self, multipliers: FloatArray) -> tuple[float, FloatArray]:
        """Return the Lagrangian dual function at `multipliers`, which is an upper bound, and a subgradient."""
        dynamics, (values, decision_rules) = self.dynamics, self.solve_subproblems(multipliers)
        revenue, probabilities = np.zeros(self._target_periods[-1]), build_initial_distribution(dynamics)
        dual_value = values[0] @ probabilities - multipliers @ self.target_revenues
        for t in range(len(revenue)):
            sales, probabilities = propagate_typology_distribution(decision_rules[t], probabilities)
            revenue[t] = np.vdot(sales, dynamics.prices)
        return float(dual_value), revenue.cumsum()[self._target_periods - 1] - self.target_revenues

    def minimize_dual(self) -> tuple[float, FloatArray]:
        """Return the least dual value found and its multipliers. Any iterate is a bound, so stopping early is safe."""
        scale = max(self.dynamics.max_revenue, 1e-9)

        def evaluate_scaled_dual(multipliers: FloatArray) -> tuple[float, FloatArray]:
            dual_value, gradient = self.evaluate_dual(multipliers)
            return dual_value / scale, gradient / scale

        result = minimize(
            evaluate_scaled_dual,
            np.zeros(len(self.targets)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, max_multiplier) for max_multiplier in self.max_multipliers],
            options={"maxfun": MAX_DUAL_EVALUATIONS, "ftol": 1e-6, "maxls": 8},
        )
        multipliers = np.clip(result.x, 0, self.max_multipliers)
        return self.evaluate_dual(multipliers)[0], multipliers
