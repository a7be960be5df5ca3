"""Revenue, price and stock by period, as a mean and a quantile band."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pricing.model.scenario import Scenario
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray, IntArray

BAND_QUANTILES = (0.1, 0.9)
MAX_POINTS = 200


def subsample_indexes(count: int, max_count: int) -> IntArray:
    """Return at most `max_count` evenly spaced indexes below `count`, including both ends."""
    return np.unique(np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64))


def build_target_table(scenario: Scenario) -> pd.DataFrame:
    return pd.DataFrame(
        [(target.period, target.revenue) for target in scenario.dynamics.targets], columns=["period", "target"]
    )


def build_revenue_paths(results: Sequence[Result]) -> pd.DataFrame:
    """Return the cumulative revenue at the end of each period. Period 0 is the initial state."""
    rows = []
    for result in results:
        by_period = result.evaluation.revenue
        for period in subsample_indexes(len(by_period), MAX_POINTS):
            rows.append((result.title, period, by_period[period].mean, *by_period[period].quantiles(BAND_QUANTILES)))
    return pd.DataFrame(rows, columns=["method", "period", "mean", "low", "high"])


def build_stock_paths(results: Sequence[Result], k: int) -> pd.DataFrame:
    """Return typology `k`'s remaining stock at the end of each period."""
    return pd.concat(
        _build_path(result.title, result.evaluation.stock[:, k], np.arange(result.evaluation.stock.shape[2]), 0)
        for result in results
    )


def build_price_paths(results: Sequence[Result], k: int) -> pd.DataFrame:
    """Return typology `k`'s price in each period, conditional on positive stock."""
    return pd.concat(
        _build_path(result.title, result.evaluation.price[:, k], result.scenario.dynamics.prices[k], 1)
        for result in results
    )


def _build_path(
    title: str, probabilities: FloatArray, values: FloatArray | IntArray, first_period: int
) -> pd.DataFrame:
    periods = subsample_indexes(len(probabilities), MAX_POINTS)
    periods = periods[probabilities[periods].sum(axis=1) > 1e-9]
    pmf = probabilities[periods] / probabilities[periods].sum(axis=1, keepdims=True)
    low, high = (values[(pmf.cumsum(axis=1) < level).sum(axis=1)] for level in BAND_QUANTILES)
    return pd.DataFrame(
        {"method": title, "period": periods + first_period, "mean": pmf @ values, "low": low, "high": high}
    )
