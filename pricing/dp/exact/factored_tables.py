"""Backward induction for a competitor and substitutes at a known level, with the kernel of `kernels/factored.py`."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pricing.dp.cost_model import BYTES_PER_CELL, CALL_COST
from pricing.dp.exact.grid_tables import REWARD_OBJECTIVE, GridPolicy, KernelInputs
from pricing.dp.exact.grids import MAX_ROWS, PERIOD_COST, StateGrid, compute_reward_range
from pricing.dp.kernels.enumerated import PeriodStates
from pricing.dp.kernels.factored import (
    ROW_PADDING,
    TAIL_CUTOFF,
    FactoredParameters,
    FactoredScratch,
    StockPattern,
    apply_factored_bellman_update,
    extend_rows,
)
from pricing.dp.revenue_axis import RevenueAxis
from pricing.model.dynamics import Dynamics, compute_strides, enumerate_combinations
from pricing.model.mdp import PricingMDP
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import BoolArray, FloatArray
from pricing.utils.simd import LANES

MAX_TYPOLOGIES = 8
UNSET_VALUE = -1e200
# In the vector multiplications that `ComputeBudget` counts: one term of a convolution, one cell of a table that NumPy
# prepares, and one sales distribution.
TERM_COST, TABLE_CELL_COST, DISTRIBUTION_COST = 4, 100, 4000


class FactoredCost(NamedTuple):
    work: float
    policy_cells: float
    working_cells: float


def solve_factored_tables(mdp: PricingMDP, revenue_step: float, is_bound: bool = True) -> tuple[float, GridPolicy]:
    """Return the value, which is at least the optimum if `is_bound`, and a policy."""
    dynamics, solver, period_tables = mdp.dynamics, FactoredSolver(mdp, revenue_step, is_bound), []
    values, index_dtype = solver.build_terminal_values(), np.min_scalar_type(math.prod(dynamics.price_counts.tolist()))
    for period in range(dynamics.horizon, 0, -1):
        values = subtract_target_cost(mdp, revenue_step, period, values)
        space = solver.build_space(values.shape[2] - 1)
        values, actions = solver.apply_bellman_update(period, space, values, solver.joint_patterns)
        period_tables.append((space, actions[:, None].astype(index_dtype)))
    policy = GridPolicy(mdp, solver.grid, period_tables[::-1])
    return float(values[0, -1, 0]) + bound_truncation_error(dynamics), policy


def compute_weighted_optima(mdp: PricingMDP, revenue_weights: FloatArray) -> FloatArray:
    """Return bounds [LANES] on the optimum without targets if revenue also earns `revenue_weights` [T, LANES]."""
    solver = FactoredSolver(mdp.with_targets(()), None)
    space, values = solver.build_space(0), solver.build_terminal_values().repeat(LANES, axis=2)
    for period in range(mdp.dynamics.horizon, 0, -1):
        values, _ = solver.apply_bellman_update(
            period, space, values, solver.joint_patterns, revenue_weights[period - 1]
        )
    return values[0, -1] + bound_truncation_error(solver.mdp.dynamics) * (1 + revenue_weights.max(axis=0))


def bound_truncation_error(dynamics: Dynamics) -> float:
    """Return the probability that the kernel drops from the sales distributions, times the range of rewards."""
    return 2 * TAIL_CUTOFF * dynamics.typology_count * dynamics.horizon * compute_reward_range(dynamics)


def _enumerate_members(dynamics: Dynamics) -> list[list[int]]:
    """Return each nonempty set of typologies that can be in stock, in ascending order of constraint state counts."""
    order = [k for k in np.argsort(dynamics.constraints.state_counts, kind="stable").tolist() if dynamics.inventory[k]]
    return [list(members) for size in range(len(order)) for members in itertools.combinations(order, size + 1)]


def _build_state_grid(mdp: PricingMDP, revenue_step: float | None) -> StateGrid:
    return StateGrid(mdp.dynamics.inventory, 0.0, revenue_step, exact=False, fine=True)


def estimate_factored_cost(mdp: PricingMDP, revenue_step: float | None) -> FactoredCost:
    """Estimate the cost of `solve_factored_tables`, or of `compute_weighted_optima` if `revenue_step` is None."""
    dynamics, constraints = mdp.dynamics, mdp.dynamics.constraints
    if dynamics.typology_count > MAX_TYPOLOGIES or dynamics.stock_combination_count > MAX_ROWS:
        return FactoredCost(math.inf, math.inf, math.inf)
    top_cells = block_counts = np.zeros(dynamics.horizon)
    if revenue_step:
        top_cells = _build_state_grid(mdp, revenue_step).compute_top_cells(mdp)[:-1].astype(float)
        tick_range = dynamics.get_revenue_range(enumerate_combinations(dynamics.inventory + 1))
        low, high = (dynamics.ticks_to_money(ticks) / revenue_step for ticks in tick_range)
        unique_cells, indexes = np.unique(top_cells[:, None], axis=0, return_inverse=True)
        spans = np.minimum(high, unique_cells) - np.minimum(low, unique_cells) + 1
        block_counts = (spans // LANES).mean(axis=1)[indexes.ravel()]
    # Interpolation doubles the cost of a term.
    block_count, term_count = (block_counts + 1).sum(), ((block_counts + 1) * np.where(top_cells, 3, 1.5)).sum()
    means = mdp.rates.mean(axis=0).sum(axis=1) / dynamics.price_counts
    supports = means + 6 * np.sqrt(means * mdp.dispersion) + 4 * mdp.dispersion
    supports = np.minimum(supports, dynamics.inventory / 2 + 1.5)
    state_count = constraints.joint_state_count * dynamics.stock_combination_count
    widths = np.maximum(top_cells, LANES) + ROW_PADDING
    work = TABLE_CELL_COST * state_count * widths.sum() + PERIOD_COST * dynamics.horizon
    for members in _enumerate_members(dynamics):
        last, last_state_count = members[-1], constraints.state_counts[members[-1]]
        update_count = math.prod([*dynamics.price_counts[members], *constraints.state_counts[members[:-1]]], start=1.0)
        terms = term_count * (supports[members] + 2).sum() * (3 * constraints.level_counts[last] - 2)
        terms += block_count * last_state_count * (supports[last] + 4) / 2
        work += update_count * TERM_COST * LANES * terms * (dynamics.inventory[members] + 0.5).prod()
        distribution_count = dynamics.price_counts[members].prod(dtype=float) * constraints.state_counts[members].sum()
        work += dynamics.horizon * ((distribution_count + update_count) * DISTRIBUTION_COST + CALL_COST)
    action_size = np.min_scalar_type(math.prod(dynamics.price_counts.tolist())).itemsize / BYTES_PER_CELL
    return FactoredCost(work, action_size * state_count * (top_cells + 1).sum(), 5 * state_count * widths.max())


class FactoredSolver:
    """The kernel's inputs for one MDP. Its tables are [constraint states, stock rows, cells]."""

    def __init__(self, mdp: PricingMDP, revenue_step: float | None, is_bound: bool = True) -> None:
        self.mdp, self.grid = mdp, _build_state_grid(mdp, revenue_step)
        self._inputs, state_counts = (
            KernelInputs(mdp, self.grid, REWARD_OBJECTIVE),
            mdp.dynamics.constraints.state_counts,
        )
        self._space = self._inputs.build_state_space(1)
        self._parameters = FactoredParameters(
            float(mdp.effects.substitution),
            mdp.dispersion.copy(),
            mdp.customers.copy(),
            mdp.dynamics.inventory.copy(),
            state_counts.copy(),
            compute_strides(state_counts),
            is_bound,
        )

    @cached_property
    def joint_patterns(self) -> list[StockPattern]:
        """One pattern for each set of typologies in stock."""
        stocks, constraint_states, patterns = self._space.stocks, self._space.constraint_states, []
        for members in _enumerate_members(self.mdp.dynamics):
            others_sold_out = ~np.delete(stocks, members, axis=1).any(axis=1)
            row_masks = [others_sold_out & stocks[:, members[: i + 1]].all(axis=1) for i in range(len(members))]
            state_mask = ~np.delete(constraint_states, members[:-1], axis=1).any(axis=1)
            patterns.append(self._build_pattern(members, row_masks, state_mask))
        return patterns

    def _build_pattern(self, members: list[int], row_masks: list[BoolArray], state_mask: BoolArray) -> StockPattern:
        price_counts, rows = self.mdp.dynamics.price_counts, [np.flatnonzero(mask) for mask in row_masks]
        is_member = np.isin(self.mdp.dynamics.typology_indexes, members)
        actions = price_counts - 1 - enumerate_combinations(np.where(is_member, price_counts, 1))
        return StockPattern(
            np.array(members),
            np.concatenate(rows),
            np.cumsum([0, *map(len, rows)]),
            np.flatnonzero(state_mask),
            actions,
            (actions @ compute_strides(price_counts)).astype(float),
        )

    def build_space(self, top_cell: int) -> PeriodStates:
        """Return the states, with each row's cells: those around its feasible revenues, and two if `top_cell` > 0."""
        dynamics, cell_size = self.mdp.dynamics, self.grid.get_cell_size(self.mdp)
        tick_range = dynamics.get_revenue_range(self._space.stocks)
        low, high = (dynamics.ticks_to_money(ticks) / cell_size for ticks in tick_range)
        low = np.minimum(np.floor(low), max(top_cell - 1, 0))
        high = np.minimum(np.maximum(np.ceil(high), low + 1), top_cell)
        return self._space._replace(low=low.astype(np.int64), high=high.astype(np.int64))

    def build_terminal_values(self) -> FloatArray:
        salvage = self.mdp.dynamics.compute_salvage_value(self._space.stocks)
        return np.tile(salvage[:, None], (len(self._space.constraint_states), 1, 1))

    def update_typology(self, period: int, k: int, next_values: FloatArray) -> FloatArray:
        """Return the values before only typology k sets its price and sells, at every revenue cell."""
        low = 0 * self._space.low
        space = self._space._replace(low=low, high=low + next_values.shape[2] - 1)
        pattern = self._build_pattern([k], [low == 0], space.constraint_states[:, k] == 0)
        return self.apply_bellman_update(period, space, next_values, [pattern])[0]

    def apply_bellman_update(
        self,
        period: int,
        space: PeriodStates,
        next_values: FloatArray,
        patterns: list[StockPattern],
        revenue_weights: FloatArray | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the values and action indices. With `revenue_weights` [LANES], each cell is for one weight."""
        dynamics, (state_count, row_count, cell_count) = self.mdp.dynamics, next_values.shape
        width, state_counts = cell_count - 1 + ROW_PADDING, self._parameters.state_counts
        has_revenue = revenue_weights is None and cell_count > 1
        continuation = np.zeros((state_count, 2, row_count * width))
        continuation.reshape(state_count, 2, row_count, width)[:, 0, :, :cell_count] = next_values
        for table, curvature in continuation if has_revenue else ():
            extend_rows(table, curvature, space, np.arange(row_count), self._parameters.is_bound)
        prices = self._inputs.build_price_tables(period)
        bonuses = dynamics.prices[..., None] * (np.zeros(LANES) if revenue_weights is None else revenue_weights)
        prices = prices._replace(
            unit_rewards=prices.unit_rewards[..., None] + bonuses, shifts=prices.shifts * float(has_revenue)
        )
        distribution_shape = len(state_counts), int(state_counts.max()), int(dynamics.inventory.max()) + 1
        scratch = FactoredScratch(
            np.zeros((2, 2, row_count * width)),
            np.zeros(distribution_shape),
            np.zeros(distribution_shape),
            np.zeros(distribution_shape[:2], np.int64),
            np.zeros(distribution_shape[2] * LANES),
        )
        # Cells that the kernel skips stay finite, because it reads them into unused lanes.
        values = np.full((state_count, row_count, width), UNSET_VALUE)
        actions = np.zeros(values.shape)
        values[:, 0, :cell_count], actions[:, 0] = next_values[:, 0], math.prod(dynamics.price_counts.tolist()) - 1
        for pattern in patterns:
            apply_factored_bellman_update(
                space, pattern, prices, self._parameters, continuation, scratch, (values.ravel(), actions.ravel())
            )
        # The kernel writes only constraint state 0 of a sold-out typology, which has no effect on the value.
        for k, table in itertools.product(np.flatnonzero(state_counts > 1), (values, actions)):
            by_typology = table.reshape(*state_counts, *(dynamics.inventory + 1), width)
            sold_out = np.moveaxis(by_typology, (len(state_counts) + k, k), (0, 1))[0]
            sold_out[1:] = sold_out[:1]
        return values[..., :cell_count], actions[..., :cell_count]


def subtract_target_cost(mdp: PricingMDP, revenue_step: float, period: int, values: FloatArray) -> FloatArray:
    """Return the next period's `values` minus the cost of any target due now, on the revenue cells of `period`."""
    for target in mdp.dynamics.binding_targets:
        if target.period == period:
            cells = np.arange(_build_state_grid(mdp, revenue_step).compute_top_cells(mdp)[period - 1] + 1)
            costs = RevenueAxis(as_fraction(revenue_step), coarse=True).compute_target_cost(target, cells)
            next_values = values[..., np.minimum(cells, values.shape[2] - 1)]
            return next_values - mdp.dynamics.get_discount_factor(period) * costs
    return values
