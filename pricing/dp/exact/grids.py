"""State-space discretization for dependent demand, and the choice of a grid within the compute budget.

Three state variables can be discretized. A large stock is aggregated into lots, whose distribution preserves the
mean and variance of the units sold. The posterior's rate is continuous, and always needs a grid. Revenue can use
uniform steps instead of the price lattice.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import ComputeBudget
from pricing.utils.simd import LANES

# Lots of up to this many standard deviations of a period's demand have negligible error, given at least MIN_LOTS lots.
FINE_COARSENESS, MIN_LOTS = 0.5, 64
MIN_SALES_PER_DISPERSION = 5
GRID_TAIL_CUTOFF = 1e-7
# Margins for a fine grid's value, as fractions of the range of rewards. Each is at least twice the largest
# underestimate measured against finer grids and exhaustive recursion. LOT_MARGIN is divided by the lot count.
POSTERIOR_MARGIN, OVERDISPERSION_MARGIN, LOT_MARGIN = 1e-3, 2e-3, 0.6
MAX_REFINEMENT_WORK, MAX_ROWS = 3e9, 300_000
# The costs of tabulating a distribution, enumerating one joint sales outcome and setting up one period, in the vector
# multiplications that `ComputeBudget` counts.
DISTRIBUTION_COST, OUTCOME_COST, PERIOD_COST = 600, 70, 4e6


class StateGrid(NamedTuple):
    lot_counts: IntArray  # [K]: equal to the inventory if each lot is one unit
    log_rate_step: float  # spacing of the posterior's log rates; 0 without a latent level
    revenue_step: float | None  # None on the price lattice
    exact: bool
    fine: bool  # whether the discretization error of lots and posteriors is negligible

    def get_lot_sizes(self, mdp: PricingMDP) -> FloatArray:
        return np.maximum(mdp.dynamics.inventory / np.maximum(self.lot_counts, 1), 1)

    def compute_posterior_rates(self, mdp: PricingMDP) -> list[FloatArray]:
        """Return the grid of reachable posterior rates for each of the periods 1 to T + 1."""
        if not mdp.has_latent_level:
            return [np.zeros(1)] * (mdp.dynamics.horizon + 1)
        min_rates, max_rates = _compute_rate_ranges(mdp)
        steps = np.ceil(np.log(max_rates / min_rates) / self.log_rate_step - 1e-9).astype(int)
        counts = np.where(steps > 0, np.maximum(steps + 1, 3), 1)
        counts[-1] = 1  # no decision remains
        return [
            low * (high / low) ** np.linspace(0, 1, n)
            for low, high, n in zip(min_rates, max_rates, counts, strict=True)
        ]

    def get_cell_size(self, mdp: PricingMDP) -> float:
        return self.revenue_step or float(mdp.dynamics.tick)

    def compute_top_cells(self, mdp: PricingMDP) -> IntArray:
        """Return each period's top revenue cell, from which every remaining target is met or is unreachable."""
        dynamics, top_cells = mdp.dynamics, np.zeros(mdp.dynamics.horizon + 1, np.int64)
        for target in dynamics.binding_targets:
            cells = (
                min(target.revenue, dynamics.max_revenue) / self.revenue_step + 2 if self.revenue_step else target.ticks
            )
            top_cells[: target.period] = np.maximum(top_cells[: target.period], int(cells))
        return top_cells


def _compute_rate_ranges(mdp: PricingMDP) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and maximum posterior rates [T + 1]. The posterior matters only while stock remains."""
    dynamics, effects = mdp.dynamics, mdp.effects
    exposures = mdp.rates / mdp.dispersion[:, None]
    max_rates = exposures.max(axis=2) @ np.where(dynamics.has_rival, 2, 1)
    is_valid_price = np.arange(dynamics.prices.shape[1]) < dynamics.price_counts[:, None]
    min_rates = np.where(is_valid_price, exposures, np.inf).min(axis=2).min(axis=1)
    min_rates *= effects.sensitivity is None and not effects.substitution
    return tuple(effects.level_shape + np.append(0, increments.cumsum()) for increments in (min_rates, max_rates))


def _build_grid(mdp: PricingMDP, coarseness: float, relative_revenue_step: float | None = None) -> StateGrid:
    """Build a grid. `coarseness` (lots, posteriors) and `relative_revenue_step` are in standard deviations."""
    dynamics = mdp.dynamics
    sales = (
        _estimate_low_sales(mdp)
        if mdp.has_latent_level and coarseness <= FINE_COARSENESS
        else _estimate_typical_sales(mdp)
    )
    lot_sizes = np.maximum(coarseness * np.sqrt(sales * mdp.dispersion), 1)
    min_lot_counts = np.minimum(dynamics.inventory, math.ceil(MIN_LOTS * FINE_COARSENESS / max(coarseness, 1e-3)))
    lot_counts = np.maximum(np.ceil(dynamics.inventory / lot_sizes).astype(np.int64), min_lot_counts)
    revenue_step = (
        relative_revenue_step * mdp.revenue_std if relative_revenue_step and dynamics.binding_targets else None
    )
    if dynamics.binding_targets and not revenue_step:
        lot_counts = dynamics.inventory.copy()  # a lot's revenue is off the lattice
    log_rate_step = 0.0
    if mdp.has_latent_level:
        # The posterior's coefficient of variation is about 1 / sqrt(shape).
        max_sales = np.minimum(
            dynamics.inventory, (1 + 3 * mdp.effects.level_spread) * mdp.rates.max(axis=2).sum(axis=0)
        )
        shape = mdp.effects.level_shape + max_sales @ (1 / mdp.dispersion)
        log_rate_step = coarseness * min(3 / math.sqrt(shape), 0.56)
    is_discretized = mdp.has_latent_level or not np.array_equal(lot_counts, dynamics.inventory)
    fine = not is_discretized or coarseness <= FINE_COARSENESS
    return StateGrid(lot_counts, log_rate_step, revenue_step, exact=not (is_discretized or revenue_step), fine=fine)


def has_gamma_posterior(mdp: PricingMDP) -> bool:
    """Return whether the gamma posterior is nearly exact. If not, policies remain good but values may be biased.

    After a stockout it matches only the mean. With overdispersion it matches two moments, which suffices if mean
    sales are large relative to the dispersion.
    """
    in_stock = mdp.dynamics.inventory > 0
    is_accurate = (mdp.dispersion == 1) | (_estimate_typical_sales(mdp) >= MIN_SALES_PER_DISPERSION * mdp.dispersion)
    return not mdp.has_latent_level or bool(in_stock.sum() <= 1 and is_accurate[in_stock].all())


def compute_grid_margin(mdp: PricingMDP, grid: StateGrid) -> float:
    """Return the amount by which the optimum can exceed the value on a fine `grid`. It is 0 for an exact grid."""
    dynamics, has_lots = mdp.dynamics, grid.get_lot_sizes(mdp) > 1
    share = LOT_MARGIN / grid.lot_counts[has_lots].min() if has_lots.any() else 0.0
    if mdp.has_latent_level:
        share += POSTERIOR_MARGIN + OVERDISPERSION_MARGIN * (mdp.dispersion > 1).any()
    elif not grid.exact:
        share += 2 * GRID_TAIL_CUTOFF * dynamics.horizon * dynamics.typology_count
    return float(share * compute_reward_range(dynamics))


def compute_reward_range(dynamics: Dynamics) -> float:
    """Return an upper bound on the difference between the rewards of any two seasons."""
    max_target_cost = sum(target.compute_cost(target.revenue, 1.0) for target in dynamics.binding_targets)
    unit_ranges = np.maximum(dynamics.prices[:, -1], dynamics.unit_cost) + abs(dynamics.salvage)
    return float(dynamics.inventory @ unit_ranges + max_target_cost)


def _estimate_low_sales(mdp: PricingMDP) -> FloatArray:
    """Estimate the lowest period's sales [K] at a low level. A larger lot would bias the posterior upward."""
    by_period = mdp.rates.sum(axis=2) / mdp.dynamics.price_counts
    min_demand = np.where(by_period > 0, by_period, np.inf).min(axis=0)
    return np.minimum(min_demand, _estimate_typical_sales(mdp)) / (1 + 4 * mdp.effects.level_spread**2)


def _estimate_typical_sales(mdp: PricingMDP) -> FloatArray:
    """Estimate the sales [K] per period at prices at which the stock lasts the horizon."""
    return np.minimum(mdp.rates.mean(axis=(0, 2)), mdp.dynamics.inventory / mdp.dynamics.horizon)


def estimate_grid_cost(mdp: PricingMDP, grid: StateGrid) -> tuple[float, float]:
    """Estimate the work of a solve on `grid`, and the number of cells that it stores."""
    dynamics, constraint_state, lot_sizes = mdp.dynamics, mdp.dynamics.constraints, grid.get_lot_sizes(mdp)
    row_count, action_count = (math.prod(map(float, counts)) for counts in (grid.lot_counts + 1, dynamics.price_counts))
    if row_count > MAX_ROWS or action_count * constraint_state.joint_state_count > 1e12:
        return math.inf, math.inf
    posterior_counts = np.ones(dynamics.horizon)
    if mdp.has_latent_level:
        min_rates, max_rates = _compute_rate_ranges(mdp)
        posterior_counts += np.log(max_rates / min_rates)[:-1] / grid.log_rate_step
    # The lots that a period can sell determine how many joint sales outcomes are enumerated.
    mean = mdp.rates.mean(axis=(0, 2)) / lot_sizes
    if mdp.has_latent_level:
        # Rows with unusually high cumulative sales have a high posterior mean.
        mean *= np.clip(grid.lot_counts / (mean * dynamics.horizon + 1e-9), 1, mdp.effects.max_level)
    std = np.sqrt(mean * mdp.dispersion / lot_sizes + (mdp.effects.level_spread * mean) ** 2 / 4)
    outcomes = np.minimum((12 if grid.exact else 8) * std + 5, grid.lot_counts / 2 + 1)
    outcome_count = float(np.prod(outcomes))
    distribution_count = float(np.cumprod(np.append(1, outcomes[:-1])).sum()) if mdp.has_latent_level else 0.4
    top_cells = grid.compute_top_cells(mdp)[:-1].astype(float)
    cells = np.where(top_cells > 0, 0.6 * top_cells + LANES / 2, 0)
    term_count = (3 if mdp.has_latent_level else 1) * (2 + grid.fine if grid.revenue_step else 1)
    work_per_action = distribution_count * DISTRIBUTION_COST + outcome_count * (
        OUTCOME_COST * (1 + mdp.has_latent_level / 2) + term_count * cells
    )
    # A price is evaluated once per next constraint state, or with a competitor once per current constraint state.
    feasible_fractions = (
        np.maximum(constraint_state.highest - constraint_state.lowest + 1, 0).sum(axis=1) / dynamics.price_counts**2
    )
    feasible_count = (
        constraint_state.joint_state_count
        * action_count
        * float(np.prod(np.where(constraint_state.has_price_rule, np.minimum(feasible_fractions, 1), 1)))
    )
    evaluated_count = feasible_count if dynamics.has_rival.any() or constraint_state.active_counters else action_count
    work = posterior_counts @ (
        row_count * (evaluated_count * work_per_action + feasible_count * 8 * (cells + 1))
        + 40 * constraint_state.joint_state_count * action_count
    )
    widths = np.where(top_cells > 0, top_cells + LANES + 2, 1)
    table_cells = constraint_state.joint_state_count * row_count * posterior_counts * widths
    typology_cells = 2.0 * dynamics.typology_count * constraint_state.state_counts.max() * dynamics.prices.shape[1]
    setup_work = dynamics.horizon * (PERIOD_COST + 100 * typology_cells) + 100 * table_cells.sum()
    return float(work + setup_work), float(
        0.4 * table_cells.sum() + (8 if grid.revenue_step else 4) * table_cells.max() + 4 * typology_cells
    )


def _generate_candidate_grids(mdp: PricingMDP, compute_budget: ComputeBudget) -> Iterator[tuple[StateGrid, float]]:
    """Yield grids in decreasing order of accuracy, each with the maximum work to spend on it."""
    fine_grid = _build_grid(mdp, FINE_COARSENESS)
    if not mdp.has_latent_level:
        yield _build_grid(mdp, 0), compute_budget.max_exact_work if fine_grid.exact else compute_budget.max_quick_work
    yield _build_grid(mdp, FINE_COARSENESS / 4), min(compute_budget.max_quick_work, MAX_REFINEMENT_WORK)
    yield _build_grid(mdp, FINE_COARSENESS / 2), compute_budget.max_quick_work
    yield fine_grid, compute_budget.max_coarse_work
    for exponent in range(-10, 5):
        relative_step = 2 ** (exponent / 2) / 2
        yield (
            _build_grid(mdp, max(relative_step, FINE_COARSENESS), relative_step),
            compute_budget.max_coarse_work if relative_step >= 1 / 8 else compute_budget.max_quick_work,
        )
    yield _build_grid(mdp, 8 * FINE_COARSENESS, 2), compute_budget.max_coarse_work


def choose_grid(mdp: PricingMDP, compute_budget: ComputeBudget) -> StateGrid | None:
    """Return the most accurate grid within `compute_budget`, or None."""
    for grid, max_work in _generate_candidate_grids(mdp, compute_budget):
        work, cells = estimate_grid_cost(mdp, grid)
        if work <= max_work and cells <= compute_budget.max_cells:
            return grid
    return None
