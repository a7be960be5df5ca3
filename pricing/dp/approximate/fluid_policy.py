"""The deterministic, or fluid, problem of Gallego and van Ryzin: each period sells exactly its mean demand.

A period may be split among prices, so its revenue is the concave hull of the points (demand, price x demand).
Each hull segment offers some units at one marginal revenue, and the optimal plan fills segments greedily by marginal
value until the stock is exhausted. A target adds a Lagrange multiplier to the weight of revenue until it is due.
Several multipliers are evaluated, and each state uses the plan of highest reward, net of the targets' costs.

A unit cost is nonnegative and equal at all prices, so the increasing part of the profit hull has no other vertices.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from pricing.dp.approximate.fluid_bound import compute_fluid_bound, estimate_fluid_work
from pricing.dp.approximate.lagrangian import compute_max_multipliers
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy, StockPolicy
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MULTIPLIERS = np.geomspace(0.03, 30, 16)
MAX_POINTS, MAX_CELLS, MAX_WORK, MAX_LP_POINTS = 2_000_000, 40_000_000, 2e10, 50_000
_BATCH_CELLS = 1_000_000


class HullSegments(NamedTuple):
    """The segments of one typology's revenue hulls in all periods."""

    period: IntArray
    units: FloatArray
    marginal_revenue: FloatArray
    marginal_cost: FloatArray  # discounted, unlike the revenue


class RevenueHulls:
    def __init__(self, mdp: PricingMDP, k: int, unit_costs: FloatArray) -> None:
        """`unit_costs` [T, prices] are typology k's."""
        grid, period_segments = mdp.dynamics.price_grids[k], []
        self._vertices: list[tuple[FloatArray, IntArray]] = []
        for period, demand in enumerate(mdp.rates[:, k, : len(grid)], 1):
            vertices = _find_hull_vertices(demand.tolist(), grid.tolist())
            amounts = np.array([demand, demand * grid, demand * unit_costs[period - 1]])
            units, revenue, cost = np.diff(amounts[:, vertices], prepend=0)
            period_segments.append((np.full(len(vertices), period), units, revenue / units, cost / units))
            # The highest price covers sales below the demand at every vertex.
            price_indices = np.array(vertices if vertices and demand[-1] else [len(grid) - 1, *vertices])
            self._vertices.append((demand[price_indices], price_indices))
        self.segments = HullSegments(*map(np.concatenate, zip(*period_segments, strict=True)))

    def get_price_indices(self, period: int, sales: FloatArray) -> IntArray:
        """Return the price index of the hull vertex whose demand is nearest to `sales`."""
        demand, price_indices = self._vertices[period - 1]
        return price_indices[np.searchsorted((demand[1:] + demand[:-1]) / 2, sales)]


def _build_hulls(mdp: PricingMDP) -> list[RevenueHulls]:
    dynamics = mdp.dynamics
    unit_costs = np.array([dynamics.get_unit_costs(period) for period in range(1, dynamics.horizon + 1)])
    return [RevenueHulls(mdp, k, unit_costs[:, k, :price_count]) for k, price_count in enumerate(dynamics.price_counts)]


def _find_hull_vertices(demand: list[float], prices: list[float]) -> list[int]:
    """Return the price indices on the increasing part of the concave hull, by increasing demand (monotone chain)."""
    hull = [(0.0, 0.0, -1)]
    for units, revenue, index in sorted((d, d * p, i) for i, (d, p) in enumerate(zip(demand, prices, strict=True))):
        if revenue <= hull[-1][1]:
            continue
        while len(hull) > 1 and (
            (revenue - hull[-2][1]) * (hull[-1][0] - hull[-2][0]) >= (hull[-1][1] - hull[-2][1]) * (units - hull[-2][0])
        ):
            hull.pop()
        hull.append((units, revenue, index))
    return [index for _, _, index in hull[1:]]


def _compute_revenue_weights(dynamics: Dynamics) -> FloatArray:
    """Return the weight [plans, T] of each period's revenue. Plan 0 ignores the targets."""
    periods = np.arange(1, dynamics.horizon + 1)
    discount_factors = np.array([dynamics.get_discount_factor(period) for period in periods.tolist()])
    target_weights = [
        dynamics.get_discount_factor(target.period) * (periods <= target.period) for target in dynamics.binding_targets
    ]
    target_weights += [np.mean(target_weights, axis=0)] if len(target_weights) > 1 else []
    return np.array(
        [
            discount_factors,
            *(
                discount_factors + multiplier * target_weight
                for target_weight in target_weights
                for multiplier in MULTIPLIERS
            ),
        ]
    )


def _compute_marginal_gains(dynamics: Dynamics, k: int, segments: HullSegments) -> FloatArray:
    """Return what a unit sold adds [segments, 1 + targets] to income, net of salvage value, and to each target."""
    period, _, marginal_revenue, cost = segments
    income = _compute_revenue_weights(dynamics)[0, period - 1] * marginal_revenue - cost - dynamics.unit_salvage[k]
    return np.column_stack(
        [income, *(marginal_revenue * (period <= target.period) for target in dynamics.binding_targets)]
    )


def _rank_segments(
    dynamics: Dynamics, k: int, segments: HullSegments, weights: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return the profitable segments by decreasing marginal value, and the end index of each run of ties."""
    marginal_values = weights[segments.period - 1] * segments.marginal_revenue - segments.marginal_cost
    order = np.argsort(-marginal_values, kind="stable")
    order = order[marginal_values[order] > dynamics.unit_salvage[k]]
    return order, np.flatnonzero(
        np.append(marginal_values[order[1:]] < marginal_values[order[:-1]] * (1 - 1e-9), len(order) > 0)
    ) + 1


@kernel
def _fill_segments(
    period: IntArray,
    units: FloatArray,
    gains: FloatArray,
    run_ends: IntArray,
    first_period: int,
    plan_table: FloatArray,
) -> None:
    """Write each stock's sales in `first_period`, and its gains from then on, to `plan_table` [stocks, 1 + gains].

    Tied segments are filled proportionally, which spreads sales evenly over the season.
    """
    totals, run_totals = np.zeros(plan_table.shape[1]), np.zeros(plan_table.shape[1])
    stock, sold, start = 0, 0.0, 0
    for end in run_ends:
        run_totals[:], run_units = 0.0, 0.0
        for s in range(start, end):
            if period[s] >= first_period:
                run_units += units[s]
                run_totals[0] += units[s] * (period[s] == first_period)
                for g in range(gains.shape[1]):
                    run_totals[1 + g] += units[s] * gains[s, g]
        while stock < min(sold + run_units, len(plan_table)):
            for column in range(len(run_totals)):
                plan_table[stock, column] = totals[column] + run_totals[column] * (stock - sold) / run_units
            stock += 1
        if stock == len(plan_table):
            return
        for column in range(len(run_totals)):
            totals[column] += run_totals[column]
        sold, start = sold + run_units, end
    for surplus_stock in range(stock, len(plan_table)):
        for column in range(len(run_totals)):
            plan_table[surplus_stock, column] = totals[column]


class ResolvingPolicy(Policy):
    """The re-solving heuristic: in each period, charge the first price of the fluid plan for the remaining horizon."""

    markov = True

    def __init__(self, mdp: PricingMDP, period_count: int) -> None:
        """Precompute the plans that start in each of the first `period_count` periods."""
        self.dynamics = dynamics = mdp.dynamics
        self.separable, self.weights = not dynamics.binding_targets, _compute_revenue_weights(dynamics)
        _check_plan_size(mdp, len(self.weights) * period_count)
        self.hulls = _build_hulls(mdp)
        # For each typology: [periods, stocks, plans, 1 + gains].
        self._plan_tables = [self._build_plan_table(k, period_count) for k in range(dynamics.typology_count)]

    def _build_plan_table(self, k: int, period_count: int) -> FloatArray:
        segments = self.hulls[k].segments
        gains = _compute_marginal_gains(self.dynamics, k, segments)
        plan_table = np.empty((len(self.weights), period_count, self.dynamics.inventory[k] + 1, 1 + gains.shape[1]))
        for weights, by_period in zip(self.weights, plan_table, strict=True):
            order, run_ends = _rank_segments(self.dynamics, k, segments, weights)
            ranked = segments.period[order], segments.units[order], gains[order]
            for first_period, by_stock in enumerate(by_period, 1):
                _fill_segments(*ranked, run_ends, first_period, by_stock)
        return np.ascontiguousarray(plan_table.transpose(1, 2, 0, 3))

    def select_best_plans(self, states: States) -> IntArray:
        """Return the index [B] into `weights` of each state's best plan."""
        dynamics, t, plan_indices = self.dynamics, states.period - 1, np.zeros(len(states), np.int64)
        remaining_targets = [
            (j, target) for j, target in enumerate(dynamics.binding_targets, 2) if target.period >= states.period
        ]
        batch_size = max(_BATCH_CELLS // self._plan_tables[0][0, 0].size, 1)
        for start in range(0, len(states) if remaining_targets else 0, batch_size):
            rows = slice(start, start + batch_size)
            totals: Any = sum(
                plan_table[t][stock] for plan_table, stock in zip(self._plan_tables, states.stock[rows].T, strict=True)
            )
            reward = totals[:, :, 1]
            for j, target in remaining_targets:
                shortfall = np.maximum(target.revenue - states.revenue[rows, None] - totals[:, :, j], 0)
                reward = reward - dynamics.get_discount_factor(target.period) * target.compute_cost(
                    shortfall, shortfall > 1e-9 * target.revenue
                )
            plan_indices[rows] = reward.argmax(axis=1)
        return plan_indices

    def choose(self, states: States) -> IntArray:
        plan_indices, period = self.select_best_plans(states), states.period
        per_typology = zip(self.hulls, self._plan_tables, states.stock.T, strict=True)
        return np.column_stack(
            [
                hulls.get_price_indices(period, plan_table[period - 1, stock, plan_indices, 0])
                for hulls, plan_table, stock in per_typology
            ]
        )


def _check_plan_size(mdp: PricingMDP, plan_count: int) -> None:
    dynamics, column_count = mdp.dynamics, 2 + len(mdp.dynamics.binding_targets)
    cells = plan_count * column_count * int((dynamics.inventory + 1).sum())
    work = plan_count * column_count * mdp.rates.size
    if mdp.rates.size > MAX_POINTS or cells > MAX_CELLS or work > MAX_WORK:
        raise InputError("This scenario is too large for a deterministic plan. Shrink the horizon, prices or targets.")


def build_open_loop_policy(mdp: PricingMDP) -> StockPolicy:
    """Return the open-loop fluid policy: one price per period, regardless of sales."""
    dynamics, initial_policy, columns = mdp.dynamics, ResolvingPolicy(mdp, 1), []
    weights = initial_policy.weights[initial_policy.select_best_plans(dynamics.make_initial_states())[0]]
    for k, hulls in enumerate(initial_policy.hulls):
        order, run_ends = _rank_segments(dynamics, k, hulls.segments, weights)
        units, run_lengths = hulls.segments.units[order], np.diff(run_ends, prepend=0)
        run_indices = np.arange(len(run_ends)).repeat(run_lengths)
        run_units = np.bincount(run_indices, units)
        fill_fractions = np.clip((dynamics.inventory[k] - run_units.cumsum()) / run_units + 1, 0, 1)
        sales = np.bincount(hulls.segments.period[order] - 1, units * fill_fractions[run_indices], dynamics.horizon)
        columns.append([hulls.get_price_indices(period, amount) for period, amount in enumerate(sales, 1)])
    return StockPolicy(dynamics, np.array(columns, np.int16).T.repeat(dynamics.typology_row_counts, axis=1))


@lru_cache(maxsize=8)
def compute_fluid_value(mdp: PricingMDP) -> float:
    """Return the fluid upper bound, or NaN if it is too expensive to compute.

    By Jensen's inequality, randomness only lowers expected sales and raises expected penalties. Targets are included if
    the linear program is small and the MDP has no effects. A fee is replaced by the linear penalty that equals it at
    zero revenue, which never exceeds it.
    """
    if estimate_fluid_work(mdp) > INTERACTIVE_BUDGET.max_coarse_work:
        return np.nan
    dynamics, targets, unconstrained_bound = mdp.dynamics, mdp.dynamics.binding_targets, compute_fluid_bound(mdp)
    if not targets or mdp.has_effects or mdp.rates.size > MAX_LP_POINTS:
        return unconstrained_bound

    typology_segments = [hulls.segments for hulls in _build_hulls(mdp)]
    gains = np.vstack([_compute_marginal_gains(dynamics, k, segments) for k, segments in enumerate(typology_segments)])
    segment_typologies = dynamics.typology_indexes.repeat([len(segments.units) for segments in typology_segments])
    # The variables are the units sold on each segment, then each target's shortfall as a fraction of the maximum
    # revenue.
    scale, target_count = dynamics.max_revenue or 1, len(targets)
    constraint_matrix = np.block(
        [
            [
                segment_typologies == dynamics.typology_indexes[:, None],
                np.zeros((dynamics.typology_count, target_count)),
            ],
            [-gains[:, 1:].T / scale, -np.eye(target_count)],
        ]
    )
    upper_bounds = np.concatenate([*(segments.units for segments in typology_segments), np.full(target_count, np.inf)])
    result = linprog(
        np.append(-gains[:, 0] / scale, compute_max_multipliers(dynamics)),
        constraint_matrix,
        np.append(dynamics.inventory, [-target.revenue / scale for target in targets]),
        bounds=np.column_stack([0 * np.isfinite(upper_bounds), upper_bounds]),
    )
    return (
        min(unconstrained_bound, float(dynamics.compute_salvage_value(dynamics.inventory) - result.fun * scale))
        if result.success
        else unconstrained_bound
    )
