"""Cost model: estimates of a solve's work and memory, and the choice of a revenue axis within the budget."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pricing.dp.approximate.decomposed import count_candidates
from pricing.dp.approximate.lagrangian import MAX_DUAL_EVALUATIONS
from pricing.dp.approximate.sequential_relaxation import count_group_updates, partition_typologies
from pricing.dp.revenue_axis import RevenueAxis
from pricing.evaluation.policy_evaluation import get_histogram_layout
from pricing.model.dynamics import enumerate_combinations
from pricing.model.mdp import PricingMDP
from pricing.model.ticks import as_fraction, compute_fraction_gcd
from pricing.utils.compute_budget import ComputeBudget
from pricing.utils.errors import InputError
from pricing.utils.simd import LANES

MULTIPLICATIONS_PER_SECOND = 2e10
BYTES_PER_CELL = 10
MAX_ROWS, MAX_INITIAL_STATE_WORK = 300_000, 2e9
# The costs of one Python call and of one scalar operation, in vector multiplications.
CALL_COST, SCALAR_COST = 2e5, 10
WINDOW_COST = 100
FEE_TO_PENALTY_FACTOR = 8
REFINED_REVENUE_STEPS = (1 / 8, 1 / 6)  # relative to `PricingMDP.revenue_std`


class TableConfig(NamedTuple):
    """Configuration of the joint value tables over all stocks and cumulative revenue."""

    axis: RevenueAxis
    group_count: int = 1  # groups of typologies in the sequential relaxation; 1 means no relaxation
    is_underresolved: bool = False  # whether the axis is coarser than the penalties require

    @property
    def exact(self) -> bool:
        return self.group_count == 1 and not (self.axis.coarse or self.axis.rounding_cells)


class JointCostModel:
    """The work and memory of joint tables, as functions of the revenue step."""

    def __init__(self, mdp: PricingMDP, pruned: bool = True) -> None:
        dynamics, targets = mdp.dynamics, mdp.dynamics.binding_targets
        min_revenue, max_revenue = map(
            dynamics.ticks_to_money, dynamics.get_revenue_range(enumerate_combinations(dynamics.inventory + 1))
        )
        self._mdp, self._row_count, self._period_count = mdp, len(min_revenue), targets[-1].period
        self._max_revenue = min(max(target.revenue for target in targets), dynamics.max_revenue)
        self._total_revenue_span = 0.0  # summed over rows and periods
        for index, target in enumerate(targets):
            revenue_cap = min(max(later_target.revenue for later_target in targets[index:]), dynamics.max_revenue)
            spans = (
                np.minimum(max_revenue, revenue_cap) - np.minimum(min_revenue, revenue_cap)
                if pruned
                else np.full(len(min_revenue), revenue_cap)
            )
            self._total_revenue_span += float(spans.sum()) * (
                target.period - (targets[index - 1].period if index else 0)
            )
        self._constraint_state_count = dynamics.constraints.joint_state_count
        self._work_per_cell: dict[int, float] = {}

    def _estimate_stored_cells(self, axis: RevenueAxis) -> float:
        return self._constraint_state_count * (
            self._total_revenue_span / float(axis.step) + self._row_count * self._period_count * LANES * 0.75
        )

    def estimate_work(self, axis: RevenueAxis, group_count: int = 1) -> float:
        if group_count not in self._work_per_cell:
            dynamics, outcomes = self._mdp.dynamics, self._mdp.support_sizes
            # A constraint state determines its typology's price, and maximizing over those states is limited by memory
            # bandwidth.
            action_counts = dynamics.price_counts / dynamics.constraints.last_price_counts
            window_costs = WINDOW_COST * dynamics.constraints.tracks_last_price
            groups = map(list, partition_typologies(self._mdp.dynamics, group_count))
            group_costs = [
                np.cumprod(action_counts[group]) @ (outcomes[group] + 1) + window_costs[group].sum() + 50
                for group in groups
            ]
            self._work_per_cell[group_count] = float(np.dot(group_costs, count_group_updates(group_count)))
        return self._estimate_stored_cells(axis) * self._work_per_cell[group_count] * (3 if axis.coarse else 1)

    def estimate_cells(self, axis: RevenueAxis, group_count: int = 1) -> float:
        """Estimate the cells in the stored tables and in the current period's continuation values and results."""
        group_size = math.ceil(self._mdp.dynamics.typology_count / group_count)
        table_cells = self._row_count * (self._max_revenue / float(axis.step) + 2 * LANES)
        # Two threads each hold their results, and continuation values (with curvature, if coarse) for a whole group.
        working_cells = (2 * (group_size * (1 + axis.coarse) + 2) + 2 + group_count) * table_cells
        working_cells += (
            (4 + group_count)
            * (self._constraint_state_count > 1)
            * self._estimate_stored_cells(axis)
            / self._period_count
            * 1.5
        )
        return (
            self._estimate_stored_cells(axis) * max(1, (4 + group_count) / BYTES_PER_CELL)
            + 0.8 * working_cells
            + _estimate_fixed_cells(self._mdp)
        )

    def is_within_budget(self, axis: RevenueAxis, max_work: float, max_cells: float, group_count: int = 1) -> bool:
        return self.estimate_work(axis, group_count) <= max_work and self.estimate_cells(axis, group_count) <= max_cells


def _estimate_fixed_cells(mdp: PricingMDP) -> float:
    """Estimate the cells in the per-typology tables and in the table of revenue shifts."""
    dynamics = mdp.dynamics
    return 3 * dynamics.prices.size * (dynamics.inventory.max() + 1.0) + dynamics.horizon * float(
        sum(dynamics.typology_row_counts)
    )


def _can_tabulate_jointly(mdp: PricingMDP) -> bool:
    return mdp.dynamics.stock_combination_count <= MAX_ROWS and mdp.dynamics.typology_count <= 12


def choose_table_config(
    mdp: PricingMDP, compute_budget: ComputeBudget, singleton_groups: bool = False
) -> TableConfig | None:
    """Return the most accurate table configuration within `compute_budget`, or None.

    The order of preference is the price lattice; a coarse axis of sufficient resolution, with increasing numbers of
    groups; and then any axis. With `singleton_groups`, each typology forms its own group.
    """
    dynamics, lattice = mdp.dynamics, RevenueAxis(mdp.dynamics.tick)
    if not dynamics.binding_targets:
        return TableConfig(lattice)
    if not _can_tabulate_jointly(mdp):
        return None
    cost_model, revenue_std = JointCostModel(mdp), mdp.revenue_std
    max_work = compute_budget.max_exact_work if lattice.step >= revenue_std / 16 else compute_budget.max_quick_work
    if not singleton_groups and cost_model.is_within_budget(lattice, max_work, compute_budget.max_cells):
        return TableConfig(lattice)
    # The error of a coarse axis grows with the penalties and with the square of its step.
    required_step = 1 / (4 * math.sqrt(max(_compute_effective_penalty(mdp) / 2, 1)))
    relative_steps = np.geomspace(1 / 128, 1, 22)
    table_config = None
    for group_count in (
        [dynamics.typology_count]
        if singleton_groups
        else sorted(
            {1, min(2, dynamics.typology_count), math.ceil(dynamics.typology_count / 2), dynamics.typology_count}
        )
    ):
        for relative_step in relative_steps:
            axis = RevenueAxis(as_fraction(float(f"{relative_step * revenue_std:.2g}")), coarse=True)
            # A step below `required_step` gains little, so it is used only if the solve is fast.
            max_work = (
                compute_budget.max_coarse_work
                if relative_step > 0.79 * required_step
                else compute_budget.max_quick_work / (1 if group_count == 1 else 10)
            )
            if relative_step >= min(1 / 64, required_step) and cost_model.is_within_budget(
                axis, max_work, compute_budget.max_cells / 2, group_count
            ):
                axis = (
                    lattice
                    if cost_model.is_within_budget(lattice, max_work, compute_budget.max_cells, group_count)
                    else axis
                )
                table_config = TableConfig(
                    axis,
                    group_count,
                    is_underresolved=bool(axis.coarse and relative_step > 1.3 * max(required_step, relative_steps[0])),
                )
                if not table_config.is_underresolved:
                    return table_config
                break
    return table_config


def choose_refined_table_config(mdp: PricingMDP, compute_budget: ComputeBudget) -> TableConfig | None:
    """Return the finest coarse axis within `compute_budget.max_coarse_work`, with the fewest groups that it allows."""
    if not (mdp.dynamics.binding_targets and _can_tabulate_jointly(mdp)):
        return None
    cost_model, typology_count = JointCostModel(mdp), mdp.dynamics.typology_count
    for relative_step in REFINED_REVENUE_STEPS:
        axis = RevenueAxis(as_fraction(float(f"{relative_step * mdp.revenue_std:.2g}")), coarse=True)
        for group_count in range(1, typology_count + 1):
            # Larger groups tighten the bound less than a finer axis does, so they get a fraction of the work.
            max_work = compute_budget.max_coarse_work / (1 if group_count == typology_count else 4)
            if cost_model.is_within_budget(axis, max_work, compute_budget.max_cells, group_count):
                return TableConfig(axis, group_count)
    return None


def _compute_effective_penalty(mdp: PricingMDP) -> float:
    """Return the sum of the penalty rates, with each fee converted to a rate of equal discretization error."""
    targets = mdp.dynamics.binding_targets
    return float(sum(target.penalty + FEE_TO_PENALTY_FACTOR * target.fee / mdp.revenue_std for target in targets))


def can_solve_initial_state_jointly(mdp: PricingMDP, axis: RevenueAxis) -> bool:
    """Return whether every combination of prices can be evaluated in the initial state within the work limit."""
    dynamics = mdp.dynamics
    if not dynamics.constraints.is_empty:
        return False
    combinations = np.cumprod(dynamics.price_counts.astype(float))
    rows = np.cumprod((dynamics.inventory + 1.0)[::-1])[::-1]
    cells = (
        min(max(target.revenue for target in dynamics.binding_targets), dynamics.max_revenue) / float(axis.step) / 3
        + LANES
    )
    work = combinations[:-1] @ (rows[1:] * cells * mdp.support_sizes[:-1] * 3 + CALL_COST / 20)
    return bool(
        work + combinations[-1] * rows[-1] * cells <= MAX_INITIAL_STATE_WORK
        and dynamics.typology_count * rows[0] * cells <= 2e6
    )


def choose_rounded_table_config(mdp: PricingMDP, step: Fraction, compute_budget: ComputeBudget) -> TableConfig | None:
    """Return tables that round revenue to `step` after each period, or to a multiple if `step` exceeds the budget."""
    if not mdp.dynamics.binding_targets or not _can_tabulate_jointly(mdp):
        return choose_table_config(mdp, compute_budget)
    cost_model = JointCostModel(mdp, pruned=False)
    lattice = compute_fraction_gcd([mdp.dynamics.tick, step])
    for axis in (
        RevenueAxis(lattice, rounding_cells=int(step / lattice)),
        *(RevenueAxis(step / n, rounding_cells=n) for n in (16, 4)),
    ):
        if cost_model.is_within_budget(axis, 2 * compute_budget.max_quick_work, compute_budget.max_cells):
            return TableConfig(axis)
    while not cost_model.is_within_budget(
        RevenueAxis(step, rounding_cells=1), compute_budget.max_coarse_work, compute_budget.max_cells
    ):
        step *= 2
        if step > mdp.revenue_std:
            return choose_table_config(mdp, compute_budget)
    return TableConfig(RevenueAxis(step, rounding_cells=1))


def estimate_separable_cost(mdp: PricingMDP, use_lagrangian: bool) -> tuple[float, float]:
    """Estimate the work and cells of solving each typology separately, once or for many Lagrange multipliers."""
    dynamics = mdp.dynamics
    stocks, rows = dynamics.inventory + 1.0, np.array(dynamics.typology_row_counts, float)
    tabulation_work = float(SCALAR_COST * 4 * dynamics.prices.size * mdp.support_sizes.max())
    distribution_cells = 2 * dynamics.prices.size * min(2 * mdp.support_sizes.max() + mdp.rates.max(), stocks.max())
    work_per_period = (
        float(stocks * dynamics.price_counts * dynamics.constraints.level_counts @ mdp.support_sizes)
        + CALL_COST * dynamics.typology_count
    )
    work_per_period += WINDOW_COST * float(rows @ dynamics.constraints.tracks_last_price)
    # Policy evaluation and its views store three more tables, each as wide as the largest stock, and query every
    # per-typology row at once.
    histogram_cells = 3 * get_histogram_layout(dynamics)[1].itemsize / BYTES_PER_CELL * stocks.max()
    cells = dynamics.horizon * (rows.sum() + dynamics.typology_count * histogram_cells) + distribution_cells
    cells += 0 if dynamics.constraints.is_empty else 10 * dynamics.typology_count * rows.max()
    if not use_lagrangian:
        return dynamics.horizon * (work_per_period + tabulation_work), float(cells)
    policy_count, moment_count = count_candidates(dynamics), len(dynamics.binding_targets) + 1
    work_per_period += SCALAR_COST * moment_count * float(rows @ mdp.support_sizes)
    cells += dynamics.horizon * (rows.sum() * policy_count * moment_count + 2 * distribution_cells)
    return dynamics.horizon * (work_per_period * (policy_count + MAX_DUAL_EVALUATIONS / 2) + tabulation_work), float(
        cells
    )


def is_separable_within_budget(mdp: PricingMDP, compute_budget: ComputeBudget, use_lagrangian: bool) -> bool:
    work, cells = estimate_separable_cost(mdp, use_lagrangian)
    return work <= compute_budget.max_solve_work and cells <= compute_budget.max_cells


def check_problem_size(mdp: PricingMDP, compute_budget: ComputeBudget, use_lagrangian: bool = False) -> None:
    """Raise `InputError` if even solving each typology separately exceeds `compute_budget`."""
    if not is_separable_within_budget(mdp, compute_budget, use_lagrangian):
        work, cells = estimate_separable_cost(mdp, use_lagrangian)
        raise InputError(
            f"This scenario would take about {work / MULTIPLICATIONS_PER_SECOND:,.0f} s and "
            f"{cells * BYTES_PER_CELL / 1e6:,.0f} MB to solve; the limit here is "
            f"{compute_budget.max_solve_work / MULTIPLICATIONS_PER_SECOND:,.0f} s and "
            f"{compute_budget.max_cells * BYTES_PER_CELL / 1e6:,.0f} MB. "
            "Shrink the inventory, the horizon, or the number of prices, price changes, typologies or targets."
        )


def estimate_independent_demand_runtime(
    mdp: PricingMDP, compute_budget: ComputeBudget, singleton_groups: bool = False
) -> float:
    """Estimate the runtime of a solve with independent demand on two cores, in seconds."""
    table_config = choose_table_config(mdp, compute_budget, singleton_groups)
    work = estimate_separable_cost(mdp, use_lagrangian=table_config is None or table_config.is_underresolved)[0]
    if table_config and mdp.dynamics.binding_targets:
        work += JointCostModel(mdp).estimate_work(table_config.axis, table_config.group_count)
    return work / MULTIPLICATIONS_PER_SECOND
