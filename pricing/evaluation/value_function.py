"""Policy evaluation from given states: the state-value function V and the action-value function Q."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pricing.evaluation.lattice import LatticeTransitions
from pricing.evaluation.rollouts import choose_season_count, make_evaluation_rng, simulate_period
from pricing.evaluation.typology_moments import (
    DecisionRule,
    build_initial_distribution,
    propagate_moments_backward,
    propagate_typology_distribution,
)
from pricing.model.dynamics import Dynamics
from pricing.model.levels import sample_posterior_levels
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.sales_distribution import get_expected_sales
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.compute_budget import ComputeBudget
from pricing.utils.errors import InputError


class ValueQuery(NamedTuple):
    """Feasible states of one period. If a feasible `action` [B, K] is given, it is taken first, which gives Q."""

    states: States
    action: IntArray | None = None
    stream_count: int = 1  # in simulation, states this far apart share their demand draws and posterior


class ValueToGo(NamedTuple):
    """Expected amounts from the start of the period to the season's end, [B] each. All are discounted to period 1."""

    income: FloatArray  # revenue - cost + salvage
    penalty: FloatArray

    @property
    def reward(self) -> FloatArray:
        return self.income - self.penalty


def is_separable_without_targets(dynamics: Dynamics, policy: Policy) -> bool:
    """Return whether one table per typology represents `policy`."""
    return policy.separable and not dynamics.binding_targets


def can_evaluate_separably(mdp: PricingMDP, policy: Policy) -> bool:
    return is_separable_without_targets(mdp.dynamics, policy) and not mdp.has_effects


def can_evaluate_exactly(mdp: PricingMDP, policy: Policy, compute_budget: ComputeBudget) -> bool:
    if can_evaluate_separably(mdp, policy):
        return True
    return policy.is_tabulable and not (mdp.has_latent_level or choose_season_count(mdp, compute_budget))


def compute_values_to_go(
    mdp: PricingMDP, policy: Policy, queries: Sequence[ValueQuery], compute_budget: ComputeBudget
) -> list[ValueToGo]:
    """Return the value of each of `queries`, which must be in distinct periods.

    A latent level is sampled from its posterior given the state's history.
    """
    if policy.is_stateful:
        raise InputError("The policy is stateful, so it cannot start in mid-season. Give the rule a history parameter.")
    if can_evaluate_separably(mdp, policy):
        return _compute_separable_values(mdp, policy, queries)
    if can_evaluate_exactly(mdp, policy, compute_budget):
        return _compute_lattice_values(mdp, policy, queries)
    draws_per_repeat = sum(
        query.states.stock.size * (mdp.dynamics.horizon + 1 - query.states.period) for query in queries
    )
    repeat_count = int(
        np.clip(
            (4 if policy.is_batched else 1) * policy.limit_compute_budget(compute_budget).max_draws // draws_per_repeat,
            1,
            2000,
        )
    )
    return [_estimate_monte_carlo_values(mdp, policy, query, repeat_count) for query in queries]


@kernel
def sum_unit_amounts(unit_amounts: FloatArray, action: IntArray, sold: FloatArray | IntArray) -> FloatArray:
    """Return the total [B] of `unit_amounts` [K, P] over the units `sold` [B, K] at the price indexes `action`."""
    totals = np.zeros(len(action))
    for row in range(len(action)):
        for k in range(action.shape[1]):
            totals[row] += sold[row, k] * unit_amounts[k, action[row, k]]
    return totals


def get_revenue_and_cost(
    dynamics: Dynamics, period: int, action: IntArray, sold: FloatArray | IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the discounted revenue and cost, each [B], of the units `sold` in `period`."""
    revenue = sum_unit_amounts(dynamics.get_unit_revenues(period), action, sold)
    return revenue, sum_unit_amounts(dynamics.get_unit_costs(period), action, sold)


def evaluate_separable(mdp: PricingMDP, policy: Policy) -> tuple[float, float, float]:
    """Return the discounted expected revenue, cost and salvage of a policy that prices each typology on its own."""
    dynamics, revenue, cost = mdp.dynamics, 0.0, 0.0
    # Propagate forward, because a season reaches few of a large stock's levels.
    probabilities = build_initial_distribution(dynamics)
    for period in range(1, dynamics.horizon + 1):
        sales, probabilities = propagate_typology_distribution(
            DecisionRule.from_actions(mdp, period, policy.select_action(dynamics.enumerate_typology_states(period))),
            probabilities,
        )
        revenue += float(np.vdot(sales, dynamics.get_unit_revenues(period)))
        cost += float(np.vdot(sales, dynamics.get_unit_costs(period)))
    return revenue, cost, float(probabilities @ dynamics.compute_typology_salvage())


def _compute_separable_values(mdp: PricingMDP, policy: Policy, queries: Sequence[ValueQuery]) -> list[ValueToGo]:
    dynamics, salvage = mdp.dynamics, mdp.dynamics.compute_typology_salvage()
    # By period: the first two moments of the remaining income in each typology row.
    moments = {dynamics.horizon + 1: np.column_stack([salvage, salvage**2])}

    def compute_moments(period: int, actions: IntArray) -> FloatArray:
        return propagate_moments_backward(
            DecisionRule.from_actions(mdp, period, actions),
            dynamics.get_unit_rewards(period)[None],
            moments[period + 1],
        )

    for period in range(dynamics.horizon, 0, -1):
        moments[period] = compute_moments(period, policy.select_action(dynamics.enumerate_typology_states(period)))
    values = []
    for states, action, _ in queries:
        period, rows = states.period, states.table_rows
        if action is None:
            incomes = moments[period][rows, 0]
        else:
            all_states = dynamics.enumerate_typology_states(period)
            constant_actions = (all_states.clip_to_feasible(np.tile(prices, (len(all_states), 1))) for prices in action)
            incomes = np.array(
                [
                    compute_moments(period, actions)[state_rows, 0]
                    for actions, state_rows in zip(constant_actions, rows, strict=True)
                ]
            )
        values.append(ValueToGo(incomes.sum(axis=1), np.zeros(len(states))))
    return values


def _compute_lattice_values(mdp: PricingMDP, policy: Policy, queries: Sequence[ValueQuery]) -> list[ValueToGo]:
    """Find the states reachable from `queries` in a forward pass, then evaluate only those in a backward pass."""
    dynamics, lattice = mdp.dynamics, LatticeTransitions(mdp)
    queries_by_period = {query.states.period: query for query in queries}
    cells, steps = np.zeros(0, np.int64), []
    for period in range(min(queries_by_period), dynamics.horizon + 1):
        states = lattice.index.decode_states(period, cells)
        action = policy.select_action(states) if len(cells) else states.stock
        if period in queries_by_period:
            query_states, forced_action, _ = queries_by_period[period]
            states = States.concatenate([states, query_states])
            action = np.vstack([action, policy.select_action(query_states) if forced_action is None else forced_action])
        steps.append((states, action, cells))
        cells = np.flatnonzero(
            lattice.propagate_probabilities(
                states, action, mdp.get_state_distributions(states, action), np.ones(len(action))
            )
            > 0
        )

    next_states = lattice.index.decode_states(dynamics.horizon + 1, cells)
    totals = np.column_stack([dynamics.compute_salvage_value(next_states.stock), np.zeros(len(cells))])
    next_values, by_period = np.zeros((lattice.index.size, 2)), {}
    for states, action, reached_cells in reversed(steps):
        period, reached_count = states.period, len(reached_cells)
        totals[:, 1] += dynamics.get_discount_factor(period) * dynamics.compute_penalty(period, next_states.ticks)
        next_values[cells] = totals
        distributions = mdp.get_state_distributions(states, action)
        expected = lattice.compute_expected_values(states, action, distributions, next_values)
        sold = get_expected_sales(*distributions, states.stock)
        expected[:, 0] += sum_unit_amounts(dynamics.get_unit_rewards(period), action, sold)
        by_period[period] = ValueToGo(expected[reached_count:, 0], expected[reached_count:, 1])
        cells, next_states, totals = reached_cells, states.take(slice(reached_count)), expected[:reached_count]
    return [by_period[query.states.period] for query in queries]


def _estimate_monte_carlo_values(mdp: PricingMDP, policy: Policy, query: ValueQuery, repeat_count: int) -> ValueToGo:
    dynamics, first_period, state_count = mdp.dynamics, query.states.period, len(query.states)
    rng, state_indices = make_evaluation_rng(first_period), np.tile(np.arange(state_count), repeat_count)
    states = query.states.take(state_indices)
    states = states.start_history() if policy.reads_history and not states.history else states
    stream_indices = (
        np.arange(repeat_count)[:, None] * query.stream_count + np.arange(state_count) % query.stream_count
    ).ravel()
    levels = sample_posterior_levels(mdp, query.states.take(np.tile(np.arange(query.stream_count), repeat_count)), rng)
    reward, penalty = np.zeros((2, state_count * repeat_count))
    for period in range(first_period, dynamics.horizon + 1):
        action = (
            query.action[state_indices]
            if period == first_period and query.action is not None
            else policy.select_action(states)
        )
        uniforms = rng.random((repeat_count * query.stream_count, dynamics.typology_count))[stream_indices]
        transition = simulate_period(mdp, states, action, uniforms, None if levels is None else levels[stream_indices])
        states = transition.next_states
        reward = reward + transition.reward
        penalty = penalty + dynamics.get_discount_factor(period) * transition.penalty
    reward, penalty = (total.reshape(repeat_count, state_count).mean(axis=0) for total in (reward, penalty))
    return ValueToGo(reward + penalty, penalty)
