"""Backward induction for dependent demand, over constraint states, posteriors, stocks and revenue on a grid."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from pricing.dp.exact.grids import GRID_TAIL_CUTOFF, StateGrid, estimate_grid_cost
from pricing.dp.exact.joint_step import CPU_COUNT, MIN_THREADED_WORK
from pricing.dp.exact.separable import compute_tie_tolerance
from pricing.dp.kernels.enumerated import DemandParameters, PeriodStates, PriceTables, apply_grid_bellman_update
from pricing.dp.revenue_axis import RevenueAxis
from pricing.model.dynamics import Dynamics, compute_strides, enumerate_combinations
from pricing.model.effects import compute_rival_factor
from pricing.model.mdp import MAX_DEMAND, PricingMDP
from pricing.model.policy import Policy
from pricing.model.sales_distribution import ROUNDING_ERROR
from pricing.model.states import States
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.simd import LANES


class ObjectiveWeights(NamedTuple):
    """Weights of income (unit rewards and salvage) and of the continuation value in the objective."""

    income: float = 1.0
    continuation: float = 1.0


REWARD_OBJECTIVE = ObjectiveWeights()
MYOPIC_OBJECTIVE = ObjectiveWeights(continuation=0.0)
PENALTY_OBJECTIVE = ObjectiveWeights(income=0.0)


class GridPolicy(Policy):
    """A tabular policy that maps each state to the nearest grid point."""

    markov = True

    def __init__(self, mdp: PricingMDP, grid: StateGrid, period_tables: list[tuple[PeriodStates, IntArray]]) -> None:
        self.mdp, self.dynamics, self.grid = mdp, mdp.dynamics, grid
        self.period_tables = period_tables  # action indices are [constraint states, posteriors, rows, cells]
        self.separable = mdp.dynamics.typology_count == 1 and not (mdp.dynamics.binding_targets or mdp.has_latent_level)

    def choose(self, states: States) -> IntArray:
        mdp = self.mdp
        local_states = self._convert_states(states)
        space, action_indices = self.period_tables[states.period - 1]
        # Any positive stock counts as at least one lot.
        lots = np.maximum(
            np.rint(local_states.stock / self.grid.get_lot_sizes(mdp)).astype(np.int64), local_states.stock > 0
        )
        row, posterior_index, cell = lots @ space.strides, np.zeros(1, np.int64), np.zeros(1, np.int64)
        if len(space.rates) > 1:
            shape, rate = states.get_summary(mdp.posterior).T
            # Find the rate that gives the posterior mean under the row's shape parameter.
            position = np.log(rate * space.shapes[row] / (shape * space.rates[0])) / np.log(
                space.rates[1] / space.rates[0]
            )
            posterior_index = np.clip(np.rint(position), 0, len(space.rates) - 1).astype(np.int64)
        if action_indices.shape[3] > 1:
            cell = np.clip(
                np.rint(local_states.revenue / self.grid.get_cell_size(mdp)), space.low[row], space.high[row]
            ).astype(np.int64)
        action_index = action_indices[
            local_states.constraint_state @ compute_strides(self.dynamics.constraints.state_counts),
            posterior_index,
            row,
            cell,
        ]
        return action_index[:, None] // compute_strides(self.dynamics.price_counts) % self.dynamics.price_counts

    def estimate_level(self, states: States) -> FloatArray | None:
        return self.mdp.estimate_level(states)


def solve_grid(
    mdp: PricingMDP, grid: StateGrid, weights: ObjectiveWeights = REWARD_OBJECTIVE
) -> tuple[float, GridPolicy]:
    """Return the optimal expected reward on `grid`, and the policy."""
    dynamics, tables = mdp.dynamics, KernelInputs(mdp, grid, weights)
    thread_count = CPU_COUNT if estimate_grid_cost(mdp, grid)[0] > 3 * MIN_THREADED_WORK * dynamics.horizon else 1
    next_space = tables.build_state_space(dynamics.horizon + 1)
    salvage = weights.income * dynamics.compute_salvage_value(next_space.stocks * tables.lot_sizes)
    values, period_tables = np.tile(salvage[:, None], (len(next_space.constraint_states), 1, 1, 1)), []
    with ThreadPoolExecutor(thread_count) as pool:
        for period in range(dynamics.horizon, 0, -1):
            space = tables.build_state_space(period)
            tolerance = compute_tie_tolerance(dynamics, period) * weights.income
            continuation = tables.compute_continuation_values(period, next_space, values), next_space.rates
            shape = len(space.constraint_states), len(space.rates), len(space.stocks), continuation[0].shape[3]
            values, action_indices = out = np.full(shape, -np.inf), np.zeros(shape, np.int32)
            kernel_args = space, tables.build_price_tables(period), tables.demand, continuation, tolerance
            rows = np.arange(len(space.stocks))
            partitions = [rows[thread::thread_count].copy() for thread in range(thread_count)]
            futures = [
                pool.submit(apply_grid_bellman_update, *kernel_args, partition, out) for partition in partitions[1:]
            ]
            apply_grid_bellman_update(*kernel_args, partitions[0], out)
            for future in futures:
                future.result()
            period_tables.append((space, action_indices[..., : tables.top_cells[period - 1] + 1].copy()))
            next_space = space
    return float(values[0, 0, -1, 0]), GridPolicy(mdp, grid, period_tables[::-1])


class KernelInputs:
    """The MDP as the arrays that the kernel takes."""

    def __init__(self, mdp: PricingMDP, grid: StateGrid, weights: ObjectiveWeights) -> None:
        dynamics, effects = mdp.dynamics, mdp.effects
        self.mdp, self.dynamics, self.grid, self.weights = mdp, dynamics, grid, weights
        self.lot_sizes = grid.get_lot_sizes(mdp)
        self.top_cells = grid.compute_top_cells(mdp)
        self._rates = grid.compute_posterior_rates(mdp)
        dispersion, has_finite_population = mdp.dispersion / self.lot_sizes, mdp.customers > 0
        max_means = np.where(has_finite_population, mdp.customers / self.lot_sizes, MAX_DEMAND)
        tail_cutoff = ROUNDING_ERROR if grid.exact else GRID_TAIL_CUTOFF
        inverse_population = has_finite_population / np.maximum(mdp.customers, 1)
        self.demand = DemandParameters(
            float(effects.substitution),
            dispersion,
            inverse_population,
            max_means,
            float(effects.max_level),
            tail_cutoff,
        )

        stocks, self._cell_size = enumerate_combinations(grid.lot_counts + 1), grid.get_cell_size(mdp)
        # The revenue shift per lot sold, in cells. It is an integer on the price lattice.
        self._shifts = self.lot_sizes[:, None] * (
            dynamics.prices / self._cell_size if grid.revenue_step else dynamics.price_ticks
        )
        sold, padding = grid.lot_counts - stocks, 2 * bool(grid.revenue_step)
        self._cell_range = np.floor(sold @ self._shifts[:, 0]) - padding, np.ceil(sold @ self._shifts[:, -1]) + padding
        shapes = effects.level_shape + sold @ (1 / dispersion) if mdp.has_latent_level else np.zeros(len(stocks))
        self._states = (
            enumerate_combinations(dynamics.constraints.state_counts),
            stocks,
            compute_strides(grid.lot_counts + 1),
            shapes,
        )
        self._constraint_tables = {
            is_first_period: self._build_constraint_tables(1 if is_first_period else 2)
            for is_first_period in (True, False)
        }

    def build_state_space(self, period: int) -> PeriodStates:
        constraint_states, *stocks = self._states
        low, high = (np.clip(limit, 0, self.top_cells[period - 1]).astype(np.int64) for limit in self._cell_range)
        return PeriodStates(constraint_states, self._rates[period - 1], stocks[0], stocks[1], stocks[2], low, high)

    def build_price_tables(self, period: int) -> PriceTables:
        mdp = self.mdp
        dynamics = self.dynamics
        next_offsets, competitor_factors = self._constraint_tables[period == 1]
        unit_rewards = self.weights.income * self.lot_sizes[:, None] * dynamics.get_unit_rewards(period)
        means = competitor_factors * (mdp.rates[period - 1] / self.lot_sizes[:, None])[:, None]
        attraction = 0 * unit_rewards if mdp.effects.attraction is None else mdp.effects.attraction[period - 1].copy()
        return PriceTables(dynamics.price_counts, unit_rewards, self._shifts, next_offsets, means, attraction)

    def _build_constraint_tables(self, period: int) -> tuple[IntArray, FloatArray]:
        """Return `PriceTables.next_offsets`, and the competitor's demand factors in the same shape."""
        dynamics, constraint_state, sensitivity = self.dynamics, self.dynamics.constraints, self.mdp.effects.sensitivity
        typology_states = np.minimum(
            np.arange(constraint_state.state_counts.max())[:, None], constraint_state.state_counts - 1
        )
        states = _build_states(dynamics, period, typology_states)
        price = np.arange(dynamics.prices.shape[1])[:, None, None]
        lowest, highest = states.action_bounds
        next_offsets = (constraint_state.get_next_state(period, typology_states, price) + 0 * price) * compute_strides(
            constraint_state.state_counts
        )
        next_offsets = np.where((lowest <= price) & (price <= highest), next_offsets, -1)
        competitor_factors = compute_rival_factor(
            dynamics.prices.T[:, None], states.rival_price, 0.0 if sensitivity is None else sensitivity
        )
        return np.ascontiguousarray(next_offsets.T), np.ascontiguousarray(competitor_factors.T)

    def compute_continuation_values(self, period: int, next_space: PeriodStates, values: FloatArray) -> FloatArray:
        """Return W: the next period's `values` minus the cost of targets due now. Infeasible revenues are clipped."""
        dynamics, top_cell, step = self.dynamics, self.top_cells[period - 1], self.grid.revenue_step
        cells = np.minimum(np.arange(top_cell + LANES + 1 if top_cell else 1), top_cell)
        clipped_cells = np.clip(cells, next_space.low[:, None], next_space.high[:, None])
        continuation = np.ascontiguousarray(
            self.weights.continuation * values[:, :, np.arange(len(clipped_cells))[:, None], clipped_cells]
        )
        for target in dynamics.binding_targets:
            if target.period == period:
                costs = (
                    RevenueAxis(as_fraction(step), coarse=True).compute_target_cost(target, cells)
                    if step
                    else dynamics.compute_target_cost(target, cells)
                )
                continuation -= dynamics.get_discount_factor(period) * costs
        if not (step and top_cell and self.grid.fine):
            return continuation
        curvature = np.zeros(continuation.shape)
        curvature[..., 1:-1] = np.maximum(-np.diff(continuation, 2), 0)
        # Values beyond the feasible revenues are extrapolated, so their kinks are artifacts.
        low, high = (limit[:, None] for limit in self._cell_range)
        curvature *= (low < cells) & (cells < high)
        curvature[..., :-1] = np.maximum(curvature[..., :-1], curvature[..., 1:])
        return np.concatenate([continuation, curvature], axis=2)


def _build_states(dynamics: Dynamics, period: int, constraint_state: IntArray) -> States:
    return dynamics.make_states(
        period, 0 * constraint_state, np.zeros(len(constraint_state), np.int64), constraint_state
    )
