"""Policies for constant demand rates, from the linear program that spreads the stock over the remaining periods."""

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel


def compute_margins(dynamics: Dynamics) -> FloatArray:
    """Return the gain [K, P] from selling a unit in period 1 over salvaging it."""
    return dynamics.get_unit_rewards(1) - dynamics.salvage[:, None]


@kernel
def _find_next_vertex(margins: FloatArray, rates: FloatArray, low: int, high: int, rate: float, reward: float) -> int:
    """Return the price index after (`rate`, `reward`) on the upper concave envelope of reward by rate, or -1."""
    vertex, max_slope = -1, 0.0
    for p in range(high, low - 1, -1):
        slope = (margins[p] * rates[p] - reward) / (rates[p] - rate) if rates[p] > rate else 0.0
        if slope > max_slope:
            vertex, max_slope = p, slope
    return vertex


@kernel
def solve_pricing_lp(
    margins: FloatArray, rates: FloatArray, low: int, high: int, capacity: float
) -> tuple[int, int, float]:
    """Maximize sum(margins rates x) subject to sum(rates x) <= `capacity` and sum(x) <= 1, over indexes low..high.

    The solution mixes two adjacent vertices of the envelope. Return their price indexes, and the probability of the
    second. The index `high` replaces the shut-off price.
    """
    previous, rate, reward = high, 0.0, 0.0
    while True:
        p = _find_next_vertex(margins, rates, low, high, rate, reward)
        if p < 0:
            return previous, previous, 1.0
        if rates[p] >= capacity:
            return previous, p, (capacity - rate) / (rates[p] - rate)
        previous, rate, reward = p, rates[p], margins[p] * rates[p]


class GreedyRatePolicy(Policy):
    """The price with the larger weight in the LP, for fixed `rates` [K, P] and the stock per remaining period."""

    separable = markov = True
    tabular = False

    def __init__(self, dynamics: Dynamics, margins: FloatArray, rates: FloatArray) -> None:
        self.dynamics = dynamics
        self._envelopes: list[tuple[IntArray, FloatArray]] = []  # price indexes, and the capacities between them
        for k, high in enumerate((dynamics.price_counts - 1).tolist()):
            vertices, rate, reward = [], 0.0, 0.0
            while (p := _find_next_vertex(margins[k], rates[k], 0, high, rate, reward)) >= 0:
                vertices.append(p)
                rate, reward = rates[k, p], margins[k, p] * rates[k, p]
            vertex_rates = rates[k, vertices]
            self._envelopes.append((np.array(vertices or [high]), (vertex_rates[1:] + vertex_rates[:-1]) / 2))

    def choose(self, states: States) -> IntArray:
        remaining_periods = states.space.horizon + 1 - states.period
        return np.column_stack(
            [
                vertices[np.searchsorted(thresholds * remaining_periods, states.stock[:, k])]
                for k, (vertices, thresholds) in enumerate(self._envelopes)
            ]
        )


class MixedRatePolicy(Policy):
    """A price drawn from the LP's solution, for each typology's `rates` [P] and its stock per remaining period."""

    is_stochastic, tabular = True, False

    def __init__(self, dynamics: Dynamics, rates: list[FloatArray], rng: np.random.Generator) -> None:
        self.dynamics, self._margins, self._rates, self._rng = dynamics, compute_margins(dynamics), rates, rng

    def choose(self, states: States) -> IntArray:
        action = np.empty(states.stock.shape, np.int64)
        for (row, k), capacity in np.ndenumerate(states.stock / (states.space.horizon + 1 - states.period)):
            rates = self._rates[k]
            first, second, probability = solve_pricing_lp(self._margins[k], rates, 0, len(rates) - 1, capacity)
            action[row, k] = second if self._rng.random() < probability else first
        return action
