"""The expected reward that a learner lost in each episode that it played.

By the performance difference lemma, the sum of V(s) - Q(s, a) over an episode's steps has the expectation
V(initial state) - E[reward], for the value functions of any policy. Unlike the realised reward, it has none of the
demand's noise, and for the optimal policy no term is negative.
"""

from typing import NamedTuple

import numpy as np

from pricing.evaluation.value_function import ValueQuery, compute_values_to_go
from pricing.model.dynamics import Dynamics
from pricing.model.episode_record import EpisodeRecord
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.sales_distribution import ROUNDING_ERROR, fill_pmf
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.compute_budget import ComputeBudget

_RELATIVE_TOLERANCE = 1e-11  # a smaller difference between V and Q is a rounding error or a tie


class RegretCurve(NamedTuple):
    episodes: IntArray  # increasing from 1
    regret: FloatArray  # cumulative
    note: str  # "" for the exact sum of V*(s) - Q*(s, a) over the recorded episodes

    @classmethod
    def from_episode_regrets(cls, record: EpisodeRecord, regrets: FloatArray, note: str = "") -> RegretCurve:
        return cls(record.episode_counts, np.cumsum(record.weights * regrets), note)


def compute_separable_regrets(mdp: PricingMDP, record: EpisodeRecord, values: FloatArray) -> FloatArray:
    """Return each episode's regret [N], from the optimal `values` [T + 1, typology rows] of a separable `mdp`."""
    dynamics = mdp.dynamics
    actions, sold = record.actions.astype(np.int64), record.sold.astype(np.int64)
    # The table row of stock 0, in the constraint state at the start of each of the periods 1 to T + 1.
    base_rows = np.tile(dynamics.typology_offsets[:-1], (len(record), dynamics.horizon + 1, 1))
    if not dynamics.constraints.is_empty:
        for t, (_, transition) in enumerate(record.replay_transitions(dynamics), 1):
            base_rows[:, t] += transition.next_states.constraint_state * (dynamics.inventory + 1)
    return _sum_separable_regrets(
        mdp.rates,
        mdp.dispersion,
        mdp.customers,
        dynamics.inventory,
        np.array([dynamics.get_unit_rewards(t + 1) for t in range(dynamics.horizon)]),
        values,
        base_rows,
        dynamics.inventory - sold.cumsum(axis=1) + sold,
        actions,
        record.period_counts,
    )


@kernel
def _sum_separable_regrets(
    rates: FloatArray,
    dispersion: FloatArray,
    customers: IntArray,
    inventory: IntArray,
    unit_rewards: FloatArray,
    values: FloatArray,
    base_rows: IntArray,
    stock: IntArray,
    actions: IntArray,
    period_counts: IntArray,
) -> FloatArray:
    horizon, typology_count, price_count = rates.shape
    regrets, pmf = np.zeros(len(actions)), np.empty((price_count, inventory.max() + 1))
    first, last = np.empty(price_count, np.int64), np.empty(price_count, np.int64)
    for t in range(horizon):
        for k in range(typology_count):
            first[:] = -1
            for i in range(len(actions)):
                if t >= period_counts[i]:
                    continue
                p, units = actions[i, t, k], stock[i, t, k]
                if first[p] < 0:
                    first[p], last[p] = fill_pmf(
                        pmf[p], rates[t, k, p], dispersion[k], customers[k], inventory[k], ROUNDING_ERROR
                    )
                value, action_value = values[t, base_rows[i, t, k] + units], 0.0
                for demand in range(first[p], last[p] + 1):
                    sold = min(demand, units)
                    next_value = values[t + 1, base_rows[i, t + 1, k] + units - sold]
                    action_value += pmf[p, demand] * (sold * unit_rewards[t, k, p] + next_value)
                if value - action_value > _RELATIVE_TOLERANCE * abs(value):
                    regrets[i] += value - action_value
    return regrets


def compute_policy_regrets(
    mdp: PricingMDP, record: EpisodeRecord, policy: Policy, compute_budget: ComputeBudget
) -> FloatArray:
    """Return each episode's regret [N] against `policy`, for which `can_evaluate_exactly` must hold."""
    queries = []
    for states, transition in record.replay_transitions(mdp.dynamics):
        actions = np.vstack([policy.select_action(states), transition.action])
        queries.append(ValueQuery(states.concatenate([states, states]), actions))
    rewards = np.array([value.reward for value in compute_values_to_go(mdp, policy, queries, compute_budget)])
    values, action_values = np.split(rewards.T, 2)
    differences = values - action_values
    is_counted = record.is_played & (abs(differences) > _RELATIVE_TOLERANCE * abs(values))
    return (differences * is_counted).sum(axis=1)


def compute_realized_regrets(dynamics: Dynamics, record: EpisodeRecord, baseline_reward: float) -> FloatArray:
    """Return `baseline_reward` minus each episode's realised reward [N], or 0 for an abandoned episode."""
    rewards = sum(transition.reward for _, transition in record.replay_transitions(dynamics))
    return np.where(record.period_counts == dynamics.horizon, baseline_reward - rewards, 0.0)
