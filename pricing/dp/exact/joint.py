"""Backward induction over all constraint states, stocks and cumulative revenues, up to the last target."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pricing.dp.approximate.sequential_relaxation import (
    GroupUpdate,
    TypologyGroup,
    generate_first_mover_tables,
    partition_typologies,
)
from pricing.dp.cost_model import can_solve_initial_state_jointly
from pricing.dp.exact.joint_step import JointBellmanOperator, UnitRewards
from pricing.dp.exact.pruning import apply_pruned_bellman_update
from pricing.dp.exact.separable import compute_tie_tolerance, solve_separable
from pricing.dp.kernels.joint import NextValueTable, TransitionTables
from pricing.dp.revenue_axis import RevenueAxis, TableLayout
from pricing.model.dynamics import Dynamics, compute_strides, enumerate_combinations
from pricing.model.mdp import PricingMDP
from pricing.model.objective import Target
from pricing.model.policy import StockPolicy
from pricing.model.sales_distribution import ROUNDING_ERROR
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray

COARSE_TAIL_CUTOFF = 1e-9


class PeriodTable(NamedTuple):
    """One period's values and actions, each [constraint states, cells]."""

    layout: TableLayout
    values: FloatArray
    actions: dict[TypologyGroup, IntArray]  # for each group of typologies, an index into its combinations of prices


class TablePolicy(StockPolicy):
    """A tabular policy: joint tables up to the last target, and one table per typology after it.

    An infeasible revenue is clipped to the range that the units sold allow.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        separable_solution: tuple[FloatArray, IntArray],
        axis: RevenueAxis,
        joint_tables: list[PeriodTable],
    ) -> None:
        super().__init__(dynamics, separable_solution[1])
        self.typology_values, self.axis, self.joint_tables = separable_solution[0], axis, joint_tables
        self.separable = not joint_tables

    def choose(self, states: States) -> IntArray:
        if states.period > len(self.joint_tables):
            return super().choose(states)
        indices, action = self._get_flat_indices(states), np.empty(states.stock.shape, np.int64)
        for group, group_actions in self.joint_tables[states.period - 1].actions.items():
            action[:, group] = np.transpose(
                np.unravel_index(group_actions.take(indices), self.dynamics.price_counts[list(group)])
            )
        return action

    def get_values(self, states: States) -> FloatArray:
        """Return the value function V_t [B] at `states`, under the demand model that was solved."""
        if states.period > len(self.joint_tables):
            return self.get_typology_values(states).sum(axis=1)
        return self.joint_tables[states.period - 1].values.take(self._get_flat_indices(states))

    def get_typology_values(self, states: States) -> FloatArray:
        """Return each typology's term [B, K] of the value function. Valid only after the last target."""
        return self.typology_values[states.period - 1][self._convert_states(states).table_rows]

    def _get_flat_indices(self, states: States) -> IntArray:
        dynamics, layout = self.dynamics, self.joint_tables[states.period - 1].layout
        indices = layout.get_flat_indices(
            states.stock @ compute_strides(dynamics.inventory + 1), self.axis.get_cell_indices(states.revenue)
        )
        if dynamics.constraints.is_empty:
            return indices
        return (
            indices
            + self._convert_states(states).constraint_state
            @ compute_strides(dynamics.constraints.state_counts)
            * layout.offset[-1]
        )


def solve_joint_tables(mdp: PricingMDP, axis: RevenueAxis, group_count: int = 1) -> tuple[float, TablePolicy]:
    """Return the optimal expected reward (an upper bound if `axis.coarse` or `group_count` > 1) and the policy."""
    dynamics, targets = mdp.dynamics, mdp.dynamics.binding_targets
    typology_values, _ = separable_solution = solve_separable(mdp, targets[-1].period + 1 if targets else 1)
    if not targets:
        return float(typology_values[0][dynamics.make_initial_states().table_rows].sum()), TablePolicy(
            dynamics, separable_solution, axis, []
        )
    stocks = enumerate_combinations(dynamics.inventory + 1)
    constraint_states = enumerate_combinations(dynamics.constraints.state_counts)
    terminal_values = np.zeros((len(constraint_states), len(stocks)))
    for k, table in enumerate(np.split(typology_values[targets[-1].period], dynamics.typology_offsets[1:-1])):
        terminal_values += table.reshape(-1, dynamics.inventory[k] + 1)[np.ix_(constraint_states[:, k], stocks[:, k])]
    value, tables = _run_backward_induction(
        mdp, axis, group_count, terminal_values, dynamics.get_unit_rewards, compute_tie_tolerance(dynamics)
    )
    if axis.coarse:
        max_penalty = sum(dynamics.max_revenue * target.penalty + target.fee for target in targets)
        value_range = (
            dynamics.max_revenue + dynamics.inventory @ dynamics.unit_cost + max_penalty + abs(terminal_values).max()
        )
        value += 2 * COARSE_TAIL_CUTOFF * dynamics.typology_count * targets[-1].period * value_range
    return value, TablePolicy(dynamics, separable_solution, axis, tables)


def solve_target_probability(mdp: PricingMDP, axis: RevenueAxis, group_count: int, target: Target) -> float:
    """Return the maximum probability of meeting `target`, or an upper bound as in `solve_joint_tables`.

    It is the optimal value of an MDP with terminal reward 1, no sales reward, and a fee of 1 for a miss.
    """
    dynamics = replace(mdp.dynamics, targets=(target._replace(penalty=0.0, fee=1.0),), discount=1.0)
    terminal_values = np.ones((int(dynamics.constraints.joint_state_count), int(dynamics.stock_combination_count)))
    value, _ = _run_backward_induction(
        replace(mdp, dynamics=dynamics), axis, group_count, terminal_values, lambda _: 0 * dynamics.prices, 0.0
    )
    return min(max(value, 0.0), 1.0)


def _run_backward_induction(
    mdp: PricingMDP,
    axis: RevenueAxis,
    group_count: int,
    terminal_values: FloatArray,
    get_unit_rewards: UnitRewards,
    tolerance: float,
) -> tuple[float, list[PeriodTable]]:
    """Return the initial value and each period's table.

    `terminal_values` [constraint states, stocks] is the value function after the last target.
    """
    dynamics, targets = mdp.dynamics, mdp.dynamics.binding_targets
    stocks, groups = enumerate_combinations(dynamics.inventory + 1), partition_typologies(dynamics, group_count)
    shifts = axis.compute_cell_shifts(dynamics, int(dynamics.inventory.max()) + 1)
    transitions = TransitionTables(
        stocks,
        compute_strides(dynamics.inventory + 1),
        dynamics.price_counts,
        get_unit_rewards(1),
        *shifts,
        axis.coarse,
    )
    operator = JointBellmanOperator(
        mdp, transitions, get_unit_rewards, tolerance, COARSE_TAIL_CUTOFF if axis.coarse else ROUNDING_ERROR
    )
    layout = TableLayout(0, 0 * stocks[:, 0], 0 * stocks[:, 0], np.arange(len(stocks) + 1))
    values, tables = terminal_values, []
    for period in range(targets[-1].period, 0, -1):
        next_layout, remaining_targets = layout, tuple(target for target in targets if target.period >= period)
        is_target_due = remaining_targets[0].period == period
        if is_target_due:
            layout = axis.build_layout(dynamics, axis.compute_top_cell(dynamics, remaining_targets))
            next_cell = axis.get_cell_indices(np.arange(layout.top_cell + 1) * float(axis.step))
        penalty = (
            dynamics.get_discount_factor(period) * axis.compute_target_cost(remaining_targets[0], next_cell)
            if is_target_due
            else np.zeros(len(next_cell))
        )
        next_table = NextValueTable(next_layout, values, next_cell, penalty)
        update: GroupUpdate = partial(operator.apply_bellman_update, period, layout)
        if len(groups) == 1 and operator.should_prune(layout):
            update = partial(apply_pruned_bellman_update, operator, period, layout)
        first_mover_results = [
            (group, *update(group, values)) for group, values in generate_first_mover_tables(groups, next_table, update)
        ]
        values = first_mover_results[0][1].values
        actions = {group: group_actions for group, _, group_actions in first_mover_results}
        initial_index = layout.offset[-2]
        if period == 1 and len(groups) > 1 and can_solve_initial_state_jointly(mdp, axis):
            values[0, initial_index], prices = operator.solve_initial_state(layout, next_table)
            for group, group_actions in actions.items():
                group_actions[0, initial_index] = np.ravel_multi_index(
                    tuple(prices[list(group)]), dynamics.price_counts[list(group)]
                )
        tables.append(PeriodTable(layout, values.astype(np.float32) if axis.coarse else values, actions))
    return float(values[0, initial_index]), tables[::-1]
