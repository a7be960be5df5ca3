"""Reference implementation of backward induction. Read this first: the rest of `dp` computes the same result faster.

With s a state, p a price for each typology and Q the period's demand, the Bellman update is

    V_t(s) = max over the feasible p of E[reward(s, p, Q) + V_{t+1}(next(s, p, Q))],    V_{T+1} = 0.

`Dynamics.step` gives the reward and the next state, so the loop is independent of targets, discounting and price
rules. `PricingMDP.get_state_distributions` gives the probabilities, so it is also independent of competitors and
substitution.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pricing.dp.exact.separable import compute_tie_tolerance
from pricing.model.dynamics import Dynamics, Transition, enumerate_combinations
from pricing.model.indexing import StateIndex
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

MAX_TRANSITIONS, MAX_BATCH_TRANSITIONS = 5e8, 1e7


class EnumeratedPolicy(Policy):
    """A tabular policy over all states. An infeasible revenue is clipped to the range that the units sold allow."""

    markov = True

    def __init__(self, dynamics: Dynamics, index: StateIndex, actions: IntArray) -> None:
        self.dynamics, self.index = dynamics, index
        self.actions = actions  # [T, states, K]
        self.separable = dynamics.typology_count == 1 and not dynamics.binding_targets

    def choose(self, states: States) -> IntArray:
        local_states = self._convert_states(states)
        ticks = np.clip(np.rint(local_states.ticks), *self.dynamics.get_revenue_range(local_states.stock)).astype(
            np.int64
        )
        return self.actions[
            local_states.period - 1,
            self.index.encode_states(
                self.dynamics.make_states(local_states.period, local_states.stock, ticks, local_states.constraint_state)
            ),
        ]


def solve_by_backward_induction(mdp: PricingMDP) -> tuple[float, EnumeratedPolicy]:
    """Return the optimal expected reward and an optimal policy, by one Bellman update per period from T to 1."""
    dynamics, index = mdp.dynamics, _build_state_index(mdp.dynamics)
    values, actions = np.zeros(index.size), np.zeros((dynamics.horizon, index.size, dynamics.typology_count), np.int16)
    for period in range(dynamics.horizon, 0, -1):
        states = index.enumerate_feasible_states(period)
        best_values, state_indices = np.full(len(states), -np.inf), index.encode_states(states)
        for action in _enumerate_actions(states):
            probabilities, transition = _enumerate_transitions(mdp, states, action)
            q_values = (
                probabilities
                * (transition.reward + values[index.encode_states(transition.next_states)]).reshape(probabilities.shape)
            ).sum(axis=1)
            is_better = q_values > best_values + compute_tie_tolerance(dynamics, period)
            best_values[is_better] = q_values[is_better]
            actions[period - 1, state_indices[is_better]] = action[is_better]
        values[state_indices] = best_values
    return float(values[index.encode_states(dynamics.make_initial_states())][0]), EnumeratedPolicy(
        dynamics, index, actions
    )


def _enumerate_actions(states: States) -> Iterator[IntArray]:
    """Yield every combination of prices in descending order, clipped to each state's feasible prices."""
    for prices in itertools.product(*(range(count - 1, -1, -1) for count in states.space.price_counts)):
        yield states.clip_to_feasible(np.tile(prices, (len(states), 1)))


def _enumerate_transitions(mdp: PricingMDP, states: States, action: IntArray) -> tuple[FloatArray, Transition]:
    """Return the probability [B, outcomes] of each demand vector in each state, and the resulting transitions."""
    dynamics, ((pmf, *_), distribution_indices) = mdp.dynamics, mdp.get_state_distributions(states, action)
    demands = enumerate_combinations(np.minimum(dynamics.inventory + 1, pmf.shape[2]))
    probabilities = pmf[dynamics.typology_indexes, distribution_indices[:, None], demands].prod(axis=2)
    outcome_count = len(demands)
    return probabilities, dynamics.step(
        states.repeat(outcome_count), action.repeat(outcome_count, axis=0), np.tile(demands, (len(states), 1))
    )


def _build_state_index(dynamics: Dynamics) -> StateIndex:
    """Return the state index, which includes cumulative revenue only if a target is binding."""
    if dynamics.keeps_history:
        raise InputError("plain=True cannot enumerate the posteriors of a latent demand level. Leave it out.")
    with_revenue = bool(dynamics.binding_targets)
    revenue_count = float(dynamics.inventory @ dynamics.price_ticks[:, -1]) * with_revenue + 1
    state_count = dynamics.constraints.joint_state_count * dynamics.stock_combination_count * revenue_count
    transition_count = state_count * dynamics.stock_combination_count
    action_count = min(math.prod(dynamics.price_counts.tolist()), 10**100)
    if transition_count > MAX_BATCH_TRANSITIONS or transition_count * dynamics.horizon * action_count > MAX_TRANSITIONS:
        raise InputError(
            "Plain induction is for small scenarios, and this one has too many states. Leave out plain=True."
        )
    return StateIndex(dynamics, with_revenue)
