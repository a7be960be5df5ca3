"""Exact transitions between the states of a `StateIndex`."""

from typing import NamedTuple

import numpy as np

from pricing.model.indexing import StateIndex
from pricing.model.mdp import PricingMDP, StateDistributions
from pricing.model.sales_distribution import SalesDistribution
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel

MAX_CELLS = 20_000_000


def estimate_exact_work(mdp: PricingMDP) -> float:
    """Estimate the number of transitions in an exact pass over the horizon; infinite if cells exceed `MAX_CELLS`."""
    dynamics, constraint_count = mdp.dynamics, mdp.dynamics.constraints.joint_state_count
    cells = (
        constraint_count
        * dynamics.stock_combination_count
        * (float(dynamics.inventory @ dynamics.price_ticks[:, -1]) + 1)
    )
    if cells > MAX_CELLS:
        return np.inf
    # Stock and revenue nearly determine the last prices, so a policy reaches few of their combinations.
    state_count = dynamics.feasible_state_count * constraint_count**0.5
    scan_work = (constraint_count > 1) * 2 * dynamics.horizon * cells
    # Looking up a state's action and accumulating its statistics costs about twenty transitions.
    return state_count * (float(np.prod(mdp.support_sizes)) + 20) + scan_work


class _TransitionInputs(NamedTuple):
    """The sales distribution, stock and action of each state."""

    distribution: SalesDistribution
    distribution_indices: IntArray  # [B, K]
    stock: IntArray  # [B, K]
    action: IntArray  # [B, K]
    unit_shifts: IntArray  # [K, P]: the change in the state index per unit sold


class LatticeTransitions:
    def __init__(self, mdp: PricingMDP) -> None:
        self.mdp, self.index = mdp, StateIndex(mdp.dynamics)
        self._unit_shifts = mdp.dynamics.price_ticks - self.index.stock_strides[:, None]

    def _get_no_sale_indices(self, states: States, action: IntArray) -> IntArray:
        """Return each state's next index if nothing is sold."""
        return self.index.encode_states(
            states, self.mdp.dynamics.constraints.get_next_state(states.period, states.constraint_state, action)
        )

    def step(
        self, states: States, action: IntArray, distributions: StateDistributions, probability: FloatArray
    ) -> tuple[States, FloatArray]:
        """Return the successor states after one period, and their probabilities."""
        next_probabilities = self.propagate_probabilities(states, action, distributions, probability)
        cells = np.flatnonzero(next_probabilities > 0)
        return self.index.decode_states(states.period + 1, cells), next_probabilities[cells]

    def propagate_probabilities(
        self, states: States, action: IntArray, distributions: StateDistributions, probability: FloatArray
    ) -> FloatArray:
        """Return the probability of each state index after one period."""
        next_probabilities = np.zeros(self.index.size)
        _scatter_probabilities(
            self._build_inputs(states, action, distributions),
            self._get_no_sale_indices(states, action),
            probability,
            next_probabilities,
            *_allocate_scratch(states),
        )
        return next_probabilities

    def compute_expected_values(
        self, states: States, action: IntArray, distributions: StateDistributions, next_values: FloatArray
    ) -> FloatArray:
        """Return each state's expectation [B, M] of `next_values` [cells, M] after one period."""
        return _gather_expected_values(
            self._build_inputs(states, action, distributions),
            self._get_no_sale_indices(states, action),
            next_values,
            *_allocate_scratch(states),
        )

    def _build_inputs(self, states: States, action: IntArray, distributions: StateDistributions) -> _TransitionInputs:
        return _TransitionInputs(*distributions, states.stock, action, self._unit_shifts)


@kernel
def _enumerate_outcomes(
    inputs: _TransitionInputs, state: int, index_shifts: IntArray, outcome_probabilities: FloatArray
) -> int:
    """Write the index shift and probability of each joint sales outcome of `state`, and return their number."""
    (pmf, tail, first, last), distribution_indices, stock, action, unit_shifts = inputs
    outcome_count, index_shifts[0], outcome_probabilities[0] = 1, 0, 1.0
    for k in range(stock.shape[1]):
        pmf_index, units, unit_shift = distribution_indices[state, k], stock[state, k], unit_shifts[k, action[state, k]]
        min_sold, max_sold = min(first[k, pmf_index], units), min(last[k, pmf_index], units)
        # Iterate in descending order, so that the entries being extended are overwritten last.
        for sold in range(max_sold, min_sold - 1, -1):
            probability = tail[k, pmf_index, sold] if sold == max_sold else pmf[k, pmf_index, sold]
            start = (sold - min_sold) * outcome_count
            for i in range(outcome_count):
                index_shifts[start + i] = index_shifts[i] + sold * unit_shift
                outcome_probabilities[start + i] = outcome_probabilities[i] * probability
        outcome_count *= max_sold - min_sold + 1
    return outcome_count


def _allocate_scratch(states: States) -> tuple[IntArray, FloatArray]:
    """Allocate the output buffers of `_enumerate_outcomes`."""
    size = int(np.prod(states.space.inventory + 1))
    return np.empty(size, np.int64), np.empty(size)


@kernel
def _has_same_outcomes_as_previous(stock: IntArray, action: IntArray, distribution_indices: IntArray, i: int) -> bool:
    same = i > 0
    for k in range(stock.shape[1]):
        same = same and stock[i, k] == stock[i - 1, k] and action[i, k] == action[i - 1, k]
        same = same and distribution_indices[i, k] == distribution_indices[i - 1, k]
    return same


@kernel
def _scatter_probabilities(
    inputs: _TransitionInputs,
    cells: IntArray,
    probability: FloatArray,
    next_probabilities: FloatArray,
    index_shifts: IntArray,
    outcome_probabilities: FloatArray,
) -> None:
    _, distribution_indices, stock, action, _ = inputs
    outcome_count = 0
    for i in range(len(cells)):
        if not _has_same_outcomes_as_previous(stock, action, distribution_indices, i):
            outcome_count = _enumerate_outcomes(inputs, i, index_shifts, outcome_probabilities)
        for j in range(outcome_count):
            next_probabilities[cells[i] + index_shifts[j]] += probability[i] * outcome_probabilities[j]


@kernel
def _gather_expected_values(
    inputs: _TransitionInputs,
    cells: IntArray,
    next_values: FloatArray,
    index_shifts: IntArray,
    outcome_probabilities: FloatArray,
) -> FloatArray:
    _, distribution_indices, stock, action, _ = inputs
    expected = np.zeros((len(cells), next_values.shape[1]))
    outcome_count = 0
    for i in range(len(cells)):
        if not _has_same_outcomes_as_previous(stock, action, distribution_indices, i):
            outcome_count = _enumerate_outcomes(inputs, i, index_shifts, outcome_probabilities)
        for m in range(next_values.shape[1]):
            total = 0.0
            for j in range(outcome_count):
                total += outcome_probabilities[j] * next_values[cells[i] + index_shifts[j], m]
            expected[i, m] = total
    return expected
