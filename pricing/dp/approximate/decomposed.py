"""A Lagrangian decomposition policy, for problems that are too large for joint tables.

Each typology is solved separately for several candidate multiplier vectors, from small to large.
In each state the policy follows the candidate of highest estimated value: expected income minus each target's
cost under a normal approximation of the remaining revenue. It therefore responds to cumulative revenue, and
keeps a safety margin that fixed multipliers would not.

If the deficit at a target is normal with mean m and standard deviation s, and z = m / s, the probability of a miss is
Phi(z), and the expected shortfall is m Phi(z) + s phi(z): the normal loss function of inventory theory.
"""

import math

import numpy as np

from pricing.dp.approximate.lagrangian import LagrangianRelaxation, SubproblemSolution
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel

MULTIPLIER_COUNT, COARSE_MULTIPLIER_COUNT = 12, 4
# Later targets' multipliers, as offsets in log(1 + lambda) from those of the tightest bound.
LATER_MULTIPLIER_OFFSETS = (-0.3, 0.0, 0.3)


class DecomposedPolicy(Policy):
    markov = True

    def __init__(self, dynamics: Dynamics, actions: list[IntArray], statistics: list[FloatArray]) -> None:
        self.dynamics = dynamics
        # Both lists are indexed by period, and their arrays by typology row and candidate.
        self.actions = actions  # [rows, C]
        self.statistics = statistics  # [rows, C, 1 + 2 J]: income, then each target's mean and variance

    def choose(self, states: States) -> IntArray:
        dynamics, period = self.dynamics, states.period
        remaining_targets = [
            (
                target.revenue,
                dynamics.get_discount_factor(target.period) * target.penalty,
                dynamics.get_discount_factor(target.period) * target.fee,
            )
            for target in dynamics.binding_targets
            if target.period >= period
        ]
        rows = self._convert_states(states).table_rows
        best_candidates = _select_best_candidates(
            self.statistics[period - 1], rows, states.revenue, np.reshape(remaining_targets, (-1, 3))
        )
        return self.actions[period - 1][rows, best_candidates[:, None]]


def count_candidates(dynamics: Dynamics) -> int:
    return MULTIPLIER_COUNT * (len(LATER_MULTIPLIER_OFFSETS) if len(dynamics.binding_targets) > 1 else 1)


def solve_lagrangian_decomposition(mdp: PricingMDP) -> tuple[float, DecomposedPolicy]:
    """Return the Lagrangian upper bound and the policy. `mdp` must have a binding target."""
    relaxation = LagrangianRelaxation(mdp)
    bound, dual_multipliers = relaxation.minimize_dual()
    return bound, _build_policy(mdp, relaxation, dual_multipliers, MULTIPLIER_COUNT, LATER_MULTIPLIER_OFFSETS)


def build_coarse_decomposed_policy(mdp: PricingMDP) -> DecomposedPolicy:
    """Return a policy with few candidates, without minimizing the dual."""
    relaxation = LagrangianRelaxation(mdp)
    return _build_policy(mdp, relaxation, np.zeros(len(relaxation.targets)), COARSE_MULTIPLIER_COUNT, (0.0,))


def _build_policy(
    mdp: PricingMDP,
    relaxation: LagrangianRelaxation,
    dual_multipliers: FloatArray,
    multiplier_count: int,
    later_offsets: tuple[float, ...],
) -> DecomposedPolicy:
    dynamics, targets = mdp.dynamics, relaxation.targets
    # A fee adds the fee times the revenue density at the target to the marginal value of revenue. That density is
    # highest with one period left.
    fee_rates = (
        relaxation.discount_factors
        * [target.fee for target in targets]
        / (mdp.revenue_std * math.sqrt(dynamics.typology_count))
    )
    max_multipliers = relaxation.max_multipliers + fee_rates / 2
    central_multipliers = dual_multipliers + fee_rates / (6 * np.sqrt([target.period for target in targets]))
    offsets = later_offsets if len(targets) > 1 else (0.0,)
    base_multipliers = [
        np.clip(np.expm1(np.log1p(central_multipliers) + offset), 0, max_multipliers) for offset in offsets
    ]
    base_solutions = [relaxation.build_terminal_solution() for _ in base_multipliers]
    candidates: list[tuple[FloatArray, SubproblemSolution]] = [(dual_multipliers, base_solutions[0])]
    actions, statistics = [], []
    for period in range(dynamics.horizon, 0, -1):
        next_target = sum(target.period < period for target in targets)
        if next_target < len(targets) and targets[next_target].period == period:
            # In this and earlier periods, candidates differ in the multiplier of this target.
            multiplier_grid = np.expm1(
                np.log1p(max_multipliers[next_target]) * np.linspace(0, 1, multiplier_count) ** 1.5
            )
            base_count = len(base_multipliers) if next_target < len(targets) - 1 else 1
            candidates = [
                (np.where(np.arange(len(targets)) == next_target, multiplier, base_vector), solution)
                for multiplier in multiplier_grid
                for base_vector, solution in list(zip(base_multipliers, base_solutions, strict=True))[:base_count]
            ]
        candidates = [
            (multipliers, relaxation.solve_period(period, multipliers, solution))
            for multipliers, solution in candidates
        ]
        if next_target:
            base_solutions = [
                relaxation.solve_period(period, *pair) for pair in zip(base_multipliers, base_solutions, strict=True)
            ]
        actions.append(np.column_stack([solution.action for _, solution in candidates]))
        statistics.append(
            np.empty((len(actions[-1]), len(candidates), 1 + 2 * (len(targets) - next_target)), np.float32)
        )
        for index, (_, solution) in enumerate(candidates):
            _write_statistics(solution.moments, next_target, statistics[-1], index)
    return DecomposedPolicy(dynamics, actions[::-1], statistics[::-1])


@kernel
def _write_statistics(moments: FloatArray, next_target: int, statistics: FloatArray, candidate: int) -> None:
    sum_count, target_count = moments.shape[1] // 2, statistics.shape[2] // 2
    for row in range(len(moments)):
        statistics[row, candidate, 0] = moments[row, sum_count - 1]
        for j in range(target_count):
            mean, second_moment = moments[row, next_target + j], moments[row, sum_count + next_target + j]
            statistics[row, candidate, 1 + j] = mean
            statistics[row, candidate, 1 + target_count + j] = max(second_moment - mean**2, 0)


@kernel
def _select_best_candidates(
    statistics: FloatArray, rows: IntArray, revenue: FloatArray, targets: FloatArray
) -> IntArray:
    """Return each state's candidate of highest estimated value. A row of `targets` is (revenue, penalty, fee)."""
    target_count, (_, candidate_count, width) = len(targets), statistics.shape
    flat_statistics = statistics.reshape(len(statistics), -1)
    best, total = np.zeros(len(rows), np.int64), np.empty(flat_statistics.shape[1])
    for season in range(len(rows)):
        total[:] = 0
        for row in rows[season]:
            for entry in range(len(total)):
                total[entry] += flat_statistics[row, entry]
        best_value = -np.inf
        for candidate in range(candidate_count):
            start = candidate * width
            value = total[start]
            for j in range(target_count):
                if value <= best_value:
                    break  # target costs can only lower the value
                shortfall = targets[j, 0] - revenue[season] - total[start + 1 + j]
                std = math.sqrt(total[start + 1 + target_count + j])
                miss_probability = 1.0 * (shortfall > 1e-9 * targets[j, 0])
                if abs(shortfall) < 5 * std:
                    z = shortfall / std
                    miss_probability = math.erfc(-z / math.sqrt(2)) / 2
                    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) if targets[j, 1] else 0.0
                    shortfall = shortfall * miss_probability + std * density
                value -= targets[j, 1] * max(shortfall, 0.0) + targets[j, 2] * miss_probability
            if value > best_value:
                best_value, best[season] = value, candidate
    return best
