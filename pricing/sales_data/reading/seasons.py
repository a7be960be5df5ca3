"""Sorting of rows, and their assignment to seasons and periods.

Rows have the codes `product`, `store` and `label` (of the season), and `when`: a date or a period number.
"""

import numpy as np
import pandas as pd

from pricing.sales_data.reading.stock import detect_stock_balance
from pricing.sales_data.reading.time_index import TimeIndex
from pricing.utils.arrays import FloatArray, IntArray

# Months, quarters and years vary in length, so a step near one of these is rounded to it.
_CALENDAR_STEPS = (30.4375, 91.3125, 365.25)
MIN_BREAK_DAYS, MIN_BREAK_STEPS = 80, 3
# Shares of duplicate periods: the most that export errors explain, and the most that a period table can have.
NEGLIGIBLE_DUPLICATE_SHARE, MAX_DUPLICATE_SHARE = 0.02, 0.2


def compute_modal_step(series: IntArray, when: FloatArray) -> float:
    """Return the most frequent time difference between consecutive rows of a series."""
    order = np.lexsort((when, series))
    gaps = np.diff(when[order])[np.diff(series[order]) == 0].round(6)
    steps, counts = np.unique(gaps[gaps > 0], return_counts=True)
    return float(steps[counts.argmax()]) if len(steps) else 1.0


def count_restarts(series: IntArray, times: FloatArray) -> IntArray | None:
    """Return the cumulative number of period restarts in each row's series, or None if `times` are unordered."""
    steps = pd.Series(times).groupby(series).diff().to_numpy()
    oriented_steps = steps if (steps > 0).sum() >= (steps < 0).sum() else -steps
    positive_steps, step_count = oriented_steps[oriented_steps > 0], np.isfinite(steps).sum()
    if (
        len(positive_steps) < max(step_count / 2, 1)
        or (positive_steps == np.median(positive_steps)).mean() < 0.6
        or (steps == 0).sum() > MAX_DUPLICATE_SHARE * step_count
    ):
        return None
    return pd.Series(oriented_steps < 0).groupby(series).cumsum().to_numpy()


def sort_canonically(rows: pd.DataFrame, table: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Sort `rows`, which have no period, by their cells in `table`. Return whether the order is chronological.

    It is if stock decreases by the sales. Otherwise a hash sets it, and each series ends at its median price.
    """
    rows = rows.iloc[np.argsort(pd.util.hash_pandas_object(table.loc[rows.index], index=False).to_numpy())]
    prices = rows.groupby(["label", "product", "store"])["price"]
    series = prices.ngroup()
    by_stock = np.lexsort((-rows["units"], -rows["stock"], series))
    if detect_stock_balance(rows.assign(cell=series).iloc[by_stock], 1):
        return rows.iloc[by_stock], True
    is_median = rows["price"] == prices.transform("quantile", 0.5, interpolation="lower")
    is_last = is_median & (is_median.groupby(series).cumsum() == 1)
    return rows.iloc[np.lexsort((is_last, series))], False


def assign_seasons(rows: pd.DataFrame, time_index: TimeIndex | None, has_years: bool) -> pd.DataFrame:
    """Add `season` and `cell` (a store in a season), numbered across the log, and sort by them and by time."""
    series = rows.groupby(["product", "store", "label"], sort=False).ngroup().to_numpy()
    rows = rows.assign(run=0)
    if time_index is None:
        rows["when"] = pd.Series(series).groupby(series).cumcount().to_numpy(float)
    elif not time_index.is_dated:
        rows["when"] = when = _unwrap_year_end(
            series, rows["label"].to_numpy(), rows["when"].to_numpy(), time_index.periods_per_year
        )
        # Labels may be missing or used again, so a new season starts wherever the period goes back.
        has_repeats = pd.DataFrame({"series": series, "when": when}).duplicated().mean() > NEGLIGIBLE_DUPLICATE_SHARE
        if has_repeats and (runs := count_restarts(series, when)) is not None:
            rows["run"] = runs
    elif has_years or rows["label"].nunique() > 1:
        rows["run"] = _count_season_breaks(rows, compute_modal_step(series, np.floor(rows["when"].to_numpy())))
    seasons = rows.groupby(["product", "label", "run"], sort=False)
    first_seen = seasons.ngroup()
    start = seasons["when"].transform("min") if time_index and time_index.is_dated else first_seen
    rows["season"] = pd.DataFrame({"a": rows["product"], "b": start, "c": first_seen}).groupby(["a", "b", "c"]).ngroup()
    rows["cell"] = rows.groupby(["season", "store"]).ngroup()
    # Within one day, rows are ordered by decreasing stock.
    return rows.drop(columns="run").iloc[np.lexsort((-rows["stock"].fillna(0), rows["when"], rows["cell"]))]


def _unwrap_year_end(series: IntArray, label: IntArray, times: FloatArray, periods_per_year: int) -> FloatArray:
    """Continue week or month numbers past the end of the year in a season that spans it."""
    if (
        not periods_per_year
        or times.min() > 2
        or not periods_per_year - 1 <= times.max() <= periods_per_year + (periods_per_year == 52)
    ):
        return times
    times, is_shifted = times.copy(), np.zeros(len(times), bool)
    # Either all of a season's stores and products leave a long gap in mid-year,
    for rows in pd.Series(label).groupby(label).indices.values():
        distinct_times = np.unique(times[rows])
        gaps, year_length = np.diff(distinct_times), max(distinct_times[-1], periods_per_year)
        if (
            len(gaps)
            and gaps.max() > max(distinct_times[0] + year_length - distinct_times[-1] + 1, periods_per_year / 4)
            and distinct_times[-1] >= periods_per_year - 1
        ):
            times[rows] += year_length * (times[rows] <= distinct_times[gaps.argmax()])
            is_shifted[rows] = True
    # or the row order of a series shows where the numbers wrap around.
    for rows in pd.Series(series).groupby(series).indices.values():
        series_times = times[rows]
        is_wraparound = np.diff(series_times) < -(periods_per_year - 3)
        if (
            not is_shifted[rows[0]]
            and is_wraparound.any()
            and series_times[0] > 2
            and (np.diff(series_times) >= 0).mean() > 0.8
        ):
            times[rows[1:]] += np.cumsum(np.maximum(series_times[:-1], periods_per_year) * is_wraparound)
    return times


def _count_season_breaks(rows: pd.DataFrame, step: float) -> pd.Series:
    """Return the number of long gaps before each row, because a label such as 'Winter' recurs every year."""
    sorted_rows = rows[["product", "label", "when"]].reset_index(drop=True).sort_values("when", kind="stable")
    keys = [sorted_rows["product"], sorted_rows["label"]]
    is_break = sorted_rows["when"].groupby(keys).diff() > max(MIN_BREAK_DAYS, MIN_BREAK_STEPS * step)
    return is_break.groupby(keys).cumsum().sort_index().set_axis(rows.index)


def assign_periods(rows: pd.DataFrame, is_dated: bool, step: float | None) -> tuple[pd.DataFrame, float]:
    """Add `period`, numbered from 1 in each season, and also return the period length."""
    step = step or compute_modal_step(rows["cell"].to_numpy(), rows["when"].to_numpy())
    if is_dated:
        step = next((length for length in _CALENDAR_STEPS if abs(step / length - 1) < 0.09), step)
    seasons = rows.groupby("season")["when"]
    # If seasons share a period numbering, one that lacks its first rows keeps the common start.
    has_common_start = not is_dated and seasons.min().quantile(0.8) == rows["when"].min()
    start = rows["when"].min() if has_common_start else seasons.transform("min")
    return rows.assign(period=np.rint((rows["when"] - start) / step).astype(np.int64) + 1), step
