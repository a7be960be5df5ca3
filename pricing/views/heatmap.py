"""One typology's price, value or marginal value of inventory under a policy, by period and stock."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.rollouts import compute_max_season_count, roll_out_policy
from pricing.evaluation.value_function import ValueQuery, compute_values_to_go, is_separable_without_targets
from pricing.model.dynamics import Dynamics
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray, IntArray
from pricing.views.paths import subsample_indexes

Quantity = Literal["price", "value", "unit value"]
SOLD_OUT, UNREACHABLE = "sold out", "unreachable"
MAX_PERIODS, MAX_STOCKS, SEASONS_FOR_VALUES = 30, 31, 400


class FixedState(NamedTuple):
    """The state variables that are held constant. The displayed typology's entry in `stock` is ignored."""

    stock: tuple[int, ...]
    revenue: float | None  # None if revenue is irrelevant
    memory: tuple[int, ...] = ()  # empty without price rules


class HeatmapGrid:
    """The heatmap's axes. Above 30 values, periods are subsampled and stocks are binned by upper edge."""

    def __init__(self, dynamics: Dynamics, k: int) -> None:
        self.periods = subsample_indexes(dynamics.horizon, MAX_PERIODS) + 1
        self.stocks = subsample_indexes(int(dynamics.inventory[k]) + 1, MAX_STOCKS)

    def get_row_index(self, stock: IntArray | int) -> IntArray:
        return np.searchsorted(self.stocks, stock)

    def compute_weighted_means(self, stock: IntArray, probability: FloatArray, values: FloatArray) -> FloatArray:
        """Return one period's mean of `values` in each stock bin, or NaN for a bin with zero probability."""
        bins = self.get_row_index(stock)
        total, weight = (
            np.bincount(bins, weights, len(self.stocks))
            for weights in (np.where(np.isnan(values), 0, values) * probability, probability)
        )
        return total / np.where(weight > 0, weight, np.nan)

    def build_table(self, columns: list[FloatArray], blank_when_sold_out: bool, **labels: str) -> pd.DataFrame:
        value = np.concatenate(columns)
        stock = np.tile(self.stocks, len(self.periods))
        status = np.where(np.isnan(value), UNREACHABLE, np.where(stock == 0, SOLD_OUT, ""))
        if blank_when_sold_out:
            value[stock == 0] = np.nan
        period = np.repeat(self.periods, len(self.stocks))
        return pd.DataFrame({"period": period, "stock": stock, "value": value, "status": status, **labels}, copy=False)


def build_mean_price_table(
    dynamics: Dynamics, k: int, stock_probabilities: FloatArray, mean_price: FloatArray, **labels: str
) -> pd.DataFrame:
    """Build the price heatmap from an evaluation's `stock` and `mean_price` arrays."""
    grid, stocks = HeatmapGrid(dynamics, k), np.arange(dynamics.inventory[k] + 1)
    columns = [
        grid.compute_weighted_means(stocks, stock_probabilities[t - 1, k, stocks], mean_price[t - 1, k, stocks])
        for t in grid.periods
    ]
    return grid.build_table(columns, blank_when_sold_out=True, **labels)


def is_averaged(result: Result, quantity: Quantity) -> bool:
    """Return whether `quantity` depends on more of the state than the period and one stock."""
    dynamics = result.scenario.dynamics
    if result.scenario.world.has_effects and quantity != "price":
        return True
    return not (is_separable_without_targets(dynamics, result.policy) and dynamics.constraints.is_empty) or (
        dynamics.typology_count > 1 and quantity == "value"
    )


def build_heatmap(result: Result, k: int, quantity: Quantity, fixed: FixedState | None = None) -> pd.DataFrame:
    """Return `quantity`, averaged over the visited states unless the other variables are `fixed` or irrelevant.

    Values are the true expected reward-to-go under the policy, so for the optimum they equal V.
    """
    dynamics, evaluation = result.scenario.dynamics, result.evaluation
    if fixed is None and not is_averaged(result, quantity):
        fixed = FixedState(tuple(dynamics.inventory), None)
    if fixed is None and quantity == "price":
        return build_mean_price_table(dynamics, k, evaluation.stock, evaluation.mean_price, method=result.title)
    grid = HeatmapGrid(dynamics, k)
    weighted_states = list(
        _iter_visited_states(result, k, grid) if fixed is None else _iter_fixed_states(dynamics, k, grid, fixed)
    )
    if quantity == "price":
        period_values = [dynamics.prices[k, result.policy.select_action(states)[:, k]] for states, _ in weighted_states]
    else:
        period_values = _compute_values(result, k, [states for states, _ in weighted_states], quantity == "unit value")
    columns = [
        grid.compute_weighted_means(states.stock[:, k], probability, values)
        for (states, probability), values in zip(weighted_states, period_values, strict=True)
    ]
    return grid.build_table(columns, blank_when_sold_out=quantity != "value", method=result.title)


def _iter_visited_states(result: Result, k: int, grid: HeatmapGrid) -> Iterator[tuple[States, FloatArray]]:
    """Yield the states that the price heatmap averages over. Simulated ones are subsampled for speed."""
    seasons, max_per_cell = result.evaluation.seasons, max(SEASONS_FOR_VALUES // len(grid.stocks), 1)
    mdp = result.scenario.world
    # Under a latent level values are simulated, and exact propagation would spend draws on improbable histories.
    seasons = seasons or (compute_max_season_count(mdp, result.config.compute_budget) if mdp.has_latent_level else None)
    for states, probability, *_ in roll_out_policy(mdp, result.policy, seasons):
        if states.period in grid.periods:
            rows = pd.Series(grid.get_row_index(states.stock[:, k]))
            selection = (rows.groupby(rows).cumcount() < max_per_cell).to_numpy() if seasons else slice(None)
            yield states.take(selection), probability[selection]


def _iter_fixed_states(
    dynamics: Dynamics, k: int, grid: HeatmapGrid, fixed: FixedState
) -> Iterator[tuple[States, FloatArray]]:
    """Yield each period's states at `fixed`, with weight 0 if stocks, prices or price rules exclude them."""
    stock = np.where(dynamics.typology_indexes == k, grid.stocks[:, None], np.array(fixed.stock))
    min_ticks, max_ticks = dynamics.get_revenue_range(stock)
    requested_ticks = min_ticks if fixed.revenue is None else dynamics.to_ticks(fixed.revenue)
    ticks = np.clip(requested_ticks, min_ticks, max_ticks)
    for period in grid.periods.tolist():
        feasible = (ticks == requested_ticks) & ((stock == dynamics.inventory).all(axis=1) | (period > 1))
        feasible &= not fixed.memory or dynamics.constraints.is_reachable(period, np.array(fixed.memory))
        constraint_state = np.tile(fixed.memory, (len(stock), 1)) if fixed.memory and period > 1 else None
        yield dynamics.make_states(period, stock, ticks, constraint_state), feasible.astype(float)


def _compute_values(result: Result, k: int, batches: list[States], is_marginal: bool) -> list[FloatArray]:
    starts = [
        ValueQuery(
            States.concatenate([states, states.decrement_stock(k)]) if is_marginal else states, stream_count=len(states)
        )
        for states in batches
    ]
    values = compute_values_to_go(result.scenario.world, result.policy, starts, result.config.compute_budget)
    return [np.subtract(*np.split(value.reward, 2)) if is_marginal else value.reward for value in values]
