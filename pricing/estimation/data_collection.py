"""Data collection: simulation of complete seasons at random prices."""

from dataclasses import replace

import numpy as np

from pricing.estimation.records import Records
from pricing.estimation.seasons import Seasons
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

MAX_DRAWS, MAX_DRAWS_PER_PERIOD = 200_000_000, 10_000_000
MAX_TRAJECTORY_DRAWS = 1_000_000  # retained without aggregation
RESAMPLES_PER_SEASON = 1.5  # mean number of changes of the target price


def check_budget(dynamics: Dynamics, episodes: int) -> None:
    max_episodes = min(
        MAX_DRAWS // (dynamics.horizon * dynamics.typology_count), MAX_DRAWS_PER_PERIOD // dynamics.typology_count
    )
    if episodes > max_episodes:
        raise InputError(f"episodes: should be at most {max_episodes:,} for a scenario of this size, not {episodes:,}.")


def _compute_min_paced_action(states: States, pacing_exponents: FloatArray) -> IntArray:
    """Return the lowest price index to sample: high where the stock share is below (time share left) ^ exponent."""
    space = states.space
    target_stock_share = (1 - (states.period - 1) / space.horizon) ** pacing_exponents[:, None]
    stock_ratio = np.minimum(states.stock / np.maximum(space.inventory, 1) / target_stock_share, 1)
    return (space.price_counts * (1 - stock_ratio**3) * 0.95).astype(np.int64)


class _ExplorationPolicy:
    """Samples feasible prices uniformly. With `paced`, two adjustments improve coverage of periods and prices.

    Half the seasons reserve stock for late periods, each with a random pacing exponent. Under price rules, a random
    walk would soon reach an end of the grid or use up the changes, so each season rarely resamples its target price.
    """

    def __init__(self, dynamics: Dynamics, episodes: int, seed: int, paced: bool) -> None:
        self._dynamics, self._paced, self._rng = dynamics, paced, np.random.default_rng([1, seed])
        self._pacing_exponents = self._rng.uniform(0.05, 1, episodes // 2) if paced else np.zeros(0)
        self._target_action = np.zeros((episodes, dynamics.typology_count), np.int64)

    def select_actions(self, states: States) -> IntArray:
        dynamics, rng, paced_count = self._dynamics, self._rng, len(self._pacing_exponents)
        if not (self._paced or dynamics.constraints.is_unconstrained):
            return rng.integers(*states.action_bounds, endpoint=True)
        action = rng.integers(dynamics.price_counts, size=states.stock.shape)
        min_action = _compute_min_paced_action(states.take(slice(paced_count)), self._pacing_exponents)
        action[:paced_count] = rng.integers(min_action, dynamics.price_counts)
        if not dynamics.constraints.has_price_rule.any():
            return action
        should_resample = rng.random(action.shape) < (
            RESAMPLES_PER_SEASON / dynamics.horizon if states.period > 1 else 1
        )
        should_resample[:paced_count] |= self._target_action[:paced_count] < min_action
        self._target_action = np.where(
            dynamics.constraints.has_price_rule & ~should_resample, self._target_action, action
        )
        return self._target_action


def collect_data(market: Market, episodes: int, seed: int, paced: bool = False) -> tuple[list[Records], Seasons]:
    """Return each typology's records and the season trajectories, subsampled to about `MAX_TRAJECTORY_DRAWS`."""
    dynamics = market.dynamics
    check_budget(dynamics, episodes)
    policy = _ExplorationPolicy(dynamics, episodes, seed, paced)
    states = replace(market.start_episodes(episodes), history=None)
    sample_slice = slice(None, None, -(-episodes * dynamics.horizon * dynamics.typology_count // MAX_TRAJECTORY_DRAWS))
    trajectories = []
    rows: list[list[FloatArray]] = [[] for _ in dynamics.typology_indexes]
    for t in range(dynamics.horizon):
        transition = market.step(states, policy.select_actions(states))
        sample = states.take(sample_slice)
        trajectories.append(
            [
                array.copy()
                for array in (
                    transition.action[sample_slice],
                    sample.stock,
                    transition.sold[sample_slice],
                    sample.rival_price,
                )
            ]
        )
        for k, count in enumerate(dynamics.price_counts):
            had_stock = states.stock[:, k] > 0
            stock = states.stock[had_stock, k]
            sold = transition.sold[had_stock, k]
            price = transition.action[had_stock, k]
            # Censored periods are grouped by units sold. The other periods need only their sufficient statistics.
            key = price + count * np.where(sold == stock, stock, 0)
            counts = np.bincount(key)
            used_keys = np.flatnonzero(counts)
            total, sum_of_squares = np.bincount(key, sold)[used_keys], np.bincount(key, sold * sold)[used_keys]
            mean = total / counts[used_keys]
            period, scatter, sold_out = np.full(len(used_keys), t), sum_of_squares - total * mean, used_keys >= count
            rows[k].append(np.array([used_keys % count, period, counts[used_keys], mean, scatter, sold_out]))
        states = transition.next_states
    times = np.arange(1, dynamics.horizon + 1) / dynamics.horizon
    records = []
    for grid, period_rows in zip(dynamics.price_grids, rows, strict=True):
        price, time, count, sales, scatter, sold_out = np.hstack(period_rows)
        price, time = price.astype(np.int64), time.astype(np.int64)
        records.append(Records(grid, times, 1, price, time, np.zeros_like(time), count, sales, scatter, sold_out > 0))
    return records, Seasons(*(np.stack(array, axis=1) for array in zip(*trajectories, strict=True)))
