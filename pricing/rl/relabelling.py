"""Hindsight relabelling: observed sales, replayed at other stocks and revenues.

Without effects, a period's demand depends only on the period and the price. So an observed price and its sales are
also a valid transition at any other revenue so far, and at any lower stock. Relabelled episodes run beside the real
ones under the same policy, and take each step from that period's observations at the nearest price. They use no
episode of the budget, and no demand curve is fitted.
"""

import numpy as np

from pricing.model.dynamics import Transition
from pricing.model.market import Market
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, kernel

# The number of observations that are kept for each period, typology and price, and in total. The newest stay.
MAX_CELL_OBSERVATIONS, MAX_OBSERVATIONS = 2000, 10_000_000
_STOCK, _SOLD = 0, 1


class RelabellingMarket:
    """A view of `market` in which the first `real_count` episodes of each batch are real, and the rest relabelled."""

    def __init__(self, market: Market, real_count: int) -> None:
        self.dynamics, self._market, self._real_count = market.dynamics, market, real_count
        shape = self.dynamics.horizon, *self.dynamics.prices.shape
        capacity = int(np.clip(MAX_OBSERVATIONS // np.prod(shape), 1, MAX_CELL_OBSERVATIONS))
        self._counts, self._observations = np.zeros(shape, np.int64), np.zeros((*shape, capacity, 2), np.int32)
        self._rng = np.random.default_rng(0)

    def reseed(self, seed: int) -> None:
        self._market.reseed(seed)
        self._rng = np.random.default_rng([seed, 2])

    def get_context_features(self) -> None:
        """Return None: a market with context features has another demand in each episode."""

    def start_episodes(self, episode_count: int) -> States:
        """Start the relabelled episodes at random stocks and revenues (exploring starts).

        In real episodes, revenue is nearly proportional to the units sold, so a critic cannot separate their values.
        """
        self._market.start_episodes(self._real_count)
        states, rows = self.dynamics.make_initial_states(episode_count), slice(self._real_count, None)
        inventory = self.dynamics.inventory
        # These are about the standard deviations of a season's sales and revenue, shrunk for a few units.
        stock_std, revenue_std = inventory**1.5 / (inventory + 10), 0.5 / np.sqrt(inventory.sum() + 10)
        states.stock[rows] = self._rng.normal(states.stock[rows], stock_std).round().clip(0)
        states.ticks[rows] = self.dynamics.to_ticks(
            self._rng.normal(states.ticks[rows], revenue_std * self.dynamics.max_revenue)
        )
        return states

    def step(self, states: States, action: IntArray) -> Transition:
        real_rows, rows, t = slice(self._real_count), slice(self._real_count, None), states.period - 1
        action, demand = np.array(states.clip_to_feasible(action), np.int64), np.zeros_like(states.stock)
        demand[real_rows] = self._market.step(states.take(real_rows), action[real_rows]).sold
        table = self._observations[t], self._counts[t]
        _store_observations(*table, states.stock[real_rows], action[real_rows], demand[real_rows])
        low, high = (np.array(bounds[rows], np.int64) for bounds in states.action_bounds)
        uniforms = self._rng.random(low.shape)
        _replay_observations(*table, states.stock[rows], low, high, uniforms, action[rows], demand[rows])
        return self.dynamics.step(states, action, demand)


@kernel
def _store_observations(
    observations: IntArray, counts: IntArray, stock: IntArray, action: IntArray, sold: IntArray
) -> None:
    for row in range(len(stock)):
        for k in range(stock.shape[1]):
            if stock[row, k]:
                p = action[row, k]
                index = counts[k, p] % observations.shape[2]
                observations[k, p, index, _STOCK], observations[k, p, index, _SOLD] = stock[row, k], sold[row, k]
                counts[k, p] += 1


@kernel
def _replay_observations(
    observations: IntArray,
    counts: IntArray,
    stock: IntArray,
    low: IntArray,
    high: IntArray,
    uniforms: FloatArray,
    action: IntArray,
    demand: IntArray,
) -> None:
    """Move each `action` to the nearest observed price from `low` to `high`, and write its sales to `demand`."""
    for row in range(len(stock)):
        for k in range(stock.shape[1]):
            for offset in range(2 * counts.shape[1] if stock[row, k] else 0):
                p = action[row, k] + (offset + 1) // 2 * (1 if offset % 2 else -1)
                if low[row, k] <= p <= high[row, k] and counts[k, p]:
                    action[row, k] = p
                    demand[row, k] = _draw_sales(observations[k, p, : counts[k, p]], stock[row, k], uniforms[row, k])
                    break


@kernel
def _draw_sales(observations: IntArray, stock: int, uniform: float) -> int:
    """Return the sales of a random row of `observations`.

    A sell-out at less than `stock` is censored. It is replaced by a random observation that had more stock and sold
    at least as much, which is Efron's (1967) form of the Kaplan-Meier estimator.
    """
    uniform *= len(observations)
    observed_stock, sold = observations[int(uniform), _STOCK], observations[int(uniform), _SOLD]
    while sold == observed_stock < stock:
        candidate_count = 0
        for i in range(len(observations)):
            candidate_count += observations[i, _STOCK] > sold and observations[i, _SOLD] >= sold
        if not candidate_count:
            break
        uniform = uniform % 1 * candidate_count
        index, rank = -1, int(uniform)
        while rank >= 0:
            index += 1
            rank -= observations[index, _STOCK] > sold and observations[index, _SOLD] >= sold
        observed_stock, sold = observations[index, _STOCK], observations[index, _SOLD]
    return int(sold)
