"""The optimal fixed-price policy.

At a constant price, cumulative demand up to any period is one random variable, and sales are its minimum with the
stock. A target's shortfall then depends only on the sum of the typologies' revenues.
A constant price satisfies every price rule, except that an opening price is then the only feasible one.
A competitor's response is constant too. With substitution or a latent level, the result only starts a local search.
"""

import itertools
import math

import numpy as np

from pricing.dp.cost_model import check_problem_size
from pricing.dp.exact.separable import compute_tie_tolerance
from pricing.evaluation.policy_evaluation import Distribution, evaluate_policy
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import ConstantPolicy
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget

MAX_ENUMERATED = 5_000
MAX_ENUMERATED_ATOMS = 3_000_000
SEARCH_ATOMS, MAX_SWEEPS = 128, 8
MAX_EVALUATIONS, _SEARCH_SEED = 80, 1_000_039
_SEARCH_BUDGET = INTERACTIVE_BUDGET._replace(max_transitions=2e7, max_draws=30_000, latent_draw_cost=1)
ZERO_REVENUE = Distribution(np.zeros(1), np.ones(1))


def optimize_fixed_prices(mdp: PricingMDP, compute_budget: ComputeBudget) -> tuple[ConstantPolicy, str]:
    """Return the best fixed-price policy, and a note if the search was not exhaustive."""
    check_problem_size(mdp.steady_state, compute_budget)
    dynamics, objective = mdp.dynamics, _FixedPriceObjective(mdp.steady_state)
    action, note = [objective.select_best_index(income) for income in objective.incomes], ""
    if dynamics.binding_targets:
        combinations = math.prod(dynamics.price_counts[:-1].tolist())
        atoms = combinations * math.prod((dynamics.inventory[:-1] + 1).tolist()) * len(dynamics.binding_targets)
        if dynamics.typology_count <= 2 or (
            combinations <= MAX_ENUMERATED * compute_budget.max_quick_work / 1e10 and atoms <= MAX_ENUMERATED_ATOMS
        ):
            action = _search_exhaustively(objective)
        else:
            action = _run_coordinate_ascent(objective, action)
            note = "Found by a coordinate search: there are too many combinations to list."
    if (mdp.has_latent_level or mdp.effects.substitution) and np.diff(dynamics.constraints.opening).any():
        action, note = _run_pattern_search(mdp, action), "Found by a local search."
    if ((dynamics.constraints.opening[:, 0] == dynamics.constraints.opening[:, 1]) & (dynamics.price_counts > 1)).any():
        note = f"{note} An opening price is held all season.".strip()
    return ConstantPolicy(dynamics, action), note


def _get_reward_decrements(dynamics: Dynamics, period: int) -> FloatArray:
    """Return what a unit earns [K, P] by selling in `period` and not in the next or, after period T, not at all.

    Summed over periods, this times the cumulative sales is the income above the whole stock's salvage value.
    """
    next_rewards = (
        dynamics.get_unit_rewards(period + 1) if period < dynamics.horizon else dynamics.unit_salvage[:, None]
    )
    return dynamics.get_unit_rewards(period) - next_rewards


class _FixedPriceObjective:
    def __init__(self, mdp: PricingMDP) -> None:
        self.dynamics = dynamics = mdp.dynamics
        self.targets = dynamics.binding_targets

        self._distributions, self.incomes = [], [np.zeros(len(grid)) for grid in dynamics.price_grids]
        target_periods = {target.period for target in self.targets}
        periods = [
            t for t in range(1, dynamics.horizon) if t in target_periods or _get_reward_decrements(dynamics, t).any()
        ]
        periods.append(dynamics.horizon)
        for period, distribution in zip(periods, mdp.iter_cumulative_distributions(periods), strict=True):
            self._distributions += [distribution] * (period in target_periods)
            incomes = _get_reward_decrements(dynamics, period) * distribution.tail[:, :, 1:].sum(axis=2)
            for k, grid in enumerate(dynamics.price_grids):
                self.incomes[k] += incomes[k, : len(grid)]
        for income, (lowest, highest) in zip(self.incomes, dynamics.constraints.opening, strict=True):
            income[:lowest], income[highest + 1 :] = -np.inf, -np.inf

    def select_best_index(self, rewards: FloatArray) -> int:
        """Return the argmax of `rewards`. Ties go to the last index, which is the highest price."""
        return int(np.flatnonzero(rewards >= rewards.max() - compute_tie_tolerance(self.dynamics))[-1])

    def get_revenue_distributions(self, k: int, p: int) -> list[Distribution]:
        """Return the distribution of typology k's revenue at each target, at price index `p`."""
        supports = [
            np.arange(distribution.first[k, p], distribution.last[k, p] + 1) for distribution in self._distributions
        ]
        return [
            Distribution(self.dynamics.prices[k, p] * sold, distribution.pmf[k, p, sold])
            for distribution, sold in zip(self._distributions, supports, strict=True)
        ]

    def compute_rewards(self, k: int, other_revenues: list[Distribution]) -> FloatArray:
        """Return typology k's income minus the expected penalties at each of its prices, given `other_revenues`."""
        rewards, grid = self.incomes[k].copy(), self.dynamics.price_grids[k]
        for target, distribution, (values, probabilities) in zip(
            self.targets, self._distributions, other_revenues, strict=True
        ):
            deficit = target.revenue - np.outer(grid, np.arange(distribution.pmf.shape[2]))
            # Revenue equal to the target meets it, despite floating-point error.
            cutoff_indices = np.searchsorted(values, deficit - 1e-12 * target.revenue)
            miss_probability = np.append(0, probabilities.cumsum())[cutoff_indices]
            shortfall = deficit * miss_probability - np.append(0, (probabilities * values).cumsum())[cutoff_indices]
            cost = (distribution.pmf[k, : len(grid)] * target.compute_cost(shortfall, miss_probability)).sum(axis=1)
            rewards -= self.dynamics.get_discount_factor(target.period) * cost
        return rewards


def _convolve_revenues(
    left: list[Distribution], right: list[Distribution], max_atoms: float = math.inf
) -> list[Distribution]:
    """Return the pairwise sums of independent revenues. Above `max_atoms`, adjacent values merge at their mean."""
    sums = []
    for first, second in zip(left, right, strict=True):
        values = np.add.outer(first.values, second.values).ravel()
        probabilities = np.outer(first.probabilities, second.probabilities).ravel()
        if len(values) > max_atoms:
            likely_values = values[probabilities > 1e-9]
            bins = (np.clip((values - likely_values.min()) / (np.ptp(likely_values) or 1), 0, 1) * max_atoms).astype(
                int
            )
            totals, probabilities = np.bincount(bins, values * probabilities), np.bincount(bins, probabilities)
            values = totals[probabilities > 0] / probabilities[probabilities > 0]
            probabilities = probabilities[probabilities > 0]
        order = np.argsort(values)
        sums.append(Distribution(values[order], probabilities[order]))
    return sums


def _search_exhaustively(objective: _FixedPriceObjective) -> list[int]:
    counts = objective.dynamics.price_counts
    rewards = []
    for leading_prices in itertools.product(*map(range, counts[:-1])):
        other_revenues = [ZERO_REVENUE] * len(objective.targets)
        for k, p in enumerate(leading_prices):
            other_revenues = _convolve_revenues(other_revenues, objective.get_revenue_distributions(k, p))
        rewards.append(
            objective.compute_rewards(len(leading_prices), other_revenues)
            + sum(objective.incomes[k][p] for k, p in enumerate(leading_prices))
        )
    return [int(p) for p in np.unravel_index(objective.select_best_index(np.concatenate(rewards)), tuple(counts))]


def _run_coordinate_ascent(objective: _FixedPriceObjective, action: list[int]) -> list[int]:
    """Optimize one typology's price at a time until no price changes, for at most `MAX_SWEEPS` sweeps."""
    zero_revenues = [ZERO_REVENUE] * len(objective.targets)
    for _ in range(MAX_SWEEPS):
        suffix_sums, prefix_sum, previous = [zero_revenues], zero_revenues, list(action)
        for k in range(len(action) - 1, 0, -1):
            suffix_sums.append(
                _convolve_revenues(suffix_sums[-1], objective.get_revenue_distributions(k, action[k]), SEARCH_ATOMS)
            )
        for k in range(len(action)):
            action[k] = objective.select_best_index(
                objective.compute_rewards(k, _convolve_revenues(prefix_sum, suffix_sums.pop(), 4 * SEARCH_ATOMS))
            )
            prefix_sum = _convolve_revenues(prefix_sum, objective.get_revenue_distributions(k, action[k]), SEARCH_ATOMS)
        if action == previous:
            break
    return action


def _run_pattern_search(mdp: PricingMDP, action: list[int]) -> list[int]:
    """Move all prices or one price while the expected reward increases. The initial step grows with the grid size."""
    dynamics, reward_cache = mdp.dynamics, {}

    def evaluate_prices(prices: tuple[int, ...]) -> float:
        if prices not in reward_cache:
            reward_cache[prices] = evaluate_policy(
                mdp, ConstantPolicy(dynamics, prices), _SEARCH_BUDGET, seed=_SEARCH_SEED
            ).expected_reward
        return reward_cache[prices]

    best, step = tuple(action), max(int(dynamics.price_counts.max()) // 16, 1)
    directions = [np.ones(dynamics.typology_count, np.int64), *np.eye(dynamics.typology_count, dtype=np.int64)]
    while step and len(reward_cache) < MAX_EVALUATIONS:
        previous = best
        for direction in directions[: MAX_EVALUATIONS // 4]:
            neighbors = (
                tuple(np.clip(best + signed_step * direction, *dynamics.constraints.opening.T).tolist())
                for signed_step in (step, -step)
            )
            best = next((prices for prices in neighbors if evaluate_prices(prices) > evaluate_prices(best)), best)
        step //= 2 if best == previous else 1
    return list(best)
