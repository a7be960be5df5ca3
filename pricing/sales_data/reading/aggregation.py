"""Aggregation of transactions into periods. A period without sales is a zero, at an adjacent period's price."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.sales_data.reading.columns import AGGREGATION_INTERVALS
from pricing.sales_data.reading.seasons import compute_modal_step
from pricing.tabular_io import dates
from pricing.tabular_io.layout import MAX_ROWS
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

DAYS_PER_INTERVAL = {"day": 1.0, "week": 7.0, "month": 30.4375}
MAX_PREFERRED_ROWS, MIN_NONZERO_SHARE = 1_000_000, 0.05
# A gap in sales that is this long and this improbable means that the product was unavailable.
MIN_UNAVAILABLE_DAYS, MAX_GAP_PROBABILITY = 28, 1e-9
# A day without sales is treated as a closure if nearly all other days have this many sales.
MIN_SALES_TO_INFER_CLOSURE = 15
_GROUP_KEYS = ["product", "store", "label", "season"]


class AggregatedSales(NamedTuple):
    rows: pd.DataFrame
    interval: str  # 'day', 'week', 'month', or 'period' for numbered periods
    step: float


def has_omitted_zeros(rows: pd.DataFrame) -> bool:
    """Return whether periods are missing from a log that has no zeros, although low sales make zeros likely."""
    if rows["units"].min() == 0 or rows["units"].quantile(0.1) > 2 or (rows["units"] % 1).any():
        return False
    step = compute_modal_step(rows["cell"].to_numpy(), rows["when"].to_numpy())
    return bool((rows.groupby("cell")["when"].diff() / step > 1.5).mean() > 0.02)


def aggregate_sales(
    rows: pd.DataFrame, is_dated: bool, interval: str | None, fill_zeros: bool, covariate_terms: list[str]
) -> AggregatedSales:
    """Aggregate `rows` by `interval`. They must be sorted by cell and time, with stock counted before sales."""
    if interval and not is_dated:
        raise InputError(f"Sales can be summed by {interval} only where a column holds dates. Choose it with --period.")
    rows = rows.assign(when=np.floor(rows["when"]), left=rows["stock"] - rows["units"], sales=1)
    # Transactions can be any number of days apart, whereas the rows of a period table are one period apart.
    gaps = np.diff(np.unique(rows["when"]))
    resolution = (
        float(gaps.min())
        if fill_zeros and len(gaps)
        else compute_modal_step(rows["cell"].to_numpy(), rows["when"].to_numpy())
    )
    if interval and DAYS_PER_INTERVAL[interval] < 0.9 * resolution:
        raise InputError(f"The dates are {resolution:.0f} days apart, so sales cannot be summed by {interval}.")
    interval = interval or (_select_default_interval(rows, resolution) if is_dated else "period")
    aggregations = (
        dict.fromkeys([*_GROUP_KEYS, "left"], "last")
        | {"units": "sum", "sales": "sum"}
        | dict.fromkeys(covariate_terms, "mean")
    )
    # A day's posted price is its median: a mean would follow coupons and bulk orders, and so follow sales.
    daily_rows = rows.groupby(["cell", "when"], as_index=False).agg(aggregations | {"price": "median"})
    daily_rows = daily_rows.assign(
        slot=_compute_bin_indexes(daily_rows["when"].to_numpy(), interval, resolution),
        posted=daily_rows["price"],
        days=1,
    )
    period_aggregations = {"price": "mean", "posted": "last", "days": "sum"}
    table = daily_rows.groupby(["cell", "slot"], as_index=False).agg(aggregations | period_aggregations)
    step = DAYS_PER_INTERVAL.get(interval, resolution)
    if fill_zeros:
        table = _insert_zero_periods(table, step if is_dated else 7.0)
    start, end = (_compute_bin_starts(table["slot"].to_numpy() + offset, interval, resolution) for offset in (0, 1))
    # The log may begin or end in mid-week.
    covered_days = np.minimum(end, rows["when"].max() + resolution) - np.maximum(start, rows["when"].min())
    covered_days = covered_days if fill_zeros else table["days"] * resolution
    exposure = covered_days / step if step > 1.2 * resolution else 1.0
    table = table.assign(when=start, exposure=exposure, stock=table["left"] + table["units"])
    return AggregatedSales(table.drop(columns=["slot", "left", "sales", "days"]), interval, step)


def _select_default_interval(rows: pd.DataFrame, resolution: float) -> str:
    """Return the shortest interval that `resolution` allows without too many empty periods or rows."""
    by_cell = rows.groupby("cell")["when"]
    total_days, days_with_sales = float((by_cell.max() - by_cell.min() + 1).sum()), float(by_cell.nunique().sum())
    for interval in AGGREGATION_INTERVALS:
        if DAYS_PER_INTERVAL[interval] >= 0.9 * resolution and total_days / DAYS_PER_INTERVAL[interval] <= min(
            MAX_PREFERRED_ROWS, days_with_sales / MIN_NONZERO_SHARE
        ):
            return interval
    return AGGREGATION_INTERVALS[-1]


def _compute_bin_indexes(day: FloatArray, interval: str, step: float) -> IntArray:
    if interval == "month":
        return dates.get_month_index(day)
    bin_indexes = (
        (dates.get_week_start(day) + 3) // 7 if interval == "week" else day // (step if interval == "period" else 1)
    )
    return bin_indexes.astype(np.int64)


def _compute_bin_starts(bin_indexes: IntArray, interval: str, step: float) -> FloatArray:
    if interval == "month":
        return dates.compute_period_starts(1970.0 + bin_indexes // 12, bin_indexes % 12 + 1.0, "m")
    return 7.0 * bin_indexes - 3 if interval == "week" else bin_indexes * (step if interval == "period" else 1.0)


def _insert_zero_periods(table: pd.DataFrame, days_per_period: float) -> pd.DataFrame:
    by_cell, bin_indexes, units = table.groupby("cell"), table["slot"].to_numpy(), table["units"].to_numpy()
    is_last = np.append(np.diff(table["cell"]) != 0, True)
    end = table.groupby("label")["slot"].transform("max").to_numpy()
    gap = np.where(is_last, end - bin_indexes, np.roll(bin_indexes, -1) - bin_indexes - 1)
    length = (by_cell["slot"].transform("max") - by_cell["slot"].transform("min") + 1).to_numpy()
    nonzero_share = np.minimum(by_cell["slot"].transform("size").to_numpy() / length, 0.99)
    rate, remaining_stock = by_cell["sales"].transform("sum").to_numpy() / length, table["left"].to_numpy()
    was_unavailable = (gap * days_per_period > MIN_UNAVAILABLE_DAYS) & (
        (1 - nonzero_share) ** gap < MAX_GAP_PROBABILITY
    )
    # After the last sale the product may have sold out, unless stock is known to remain.
    was_unavailable |= is_last & (gap * rate > 5) & ~(remaining_stock > 0)
    gap = np.where(was_unavailable | (remaining_stock == 0), 0, gap)
    if len(table) + gap.sum() > MAX_ROWS:
        raise InputError(
            f"There are over {MAX_ROWS:,} periods, including empty ones. Choose longer periods with --sum-by."
        )
    previous_rows = np.repeat(np.arange(len(table)), gap)
    offsets = np.arange(len(previous_rows)) - np.repeat(gap.cumsum() - gap, gap) + 1
    # Across a price change, more of the zeros are assigned to the price that sold less.
    share = np.where(is_last, 1, np.roll(units, -1) / np.maximum(units + np.roll(units, -1), 1e-12))
    source_rows = previous_rows + (offsets > np.floor(gap * share + 0.5)[previous_rows])
    zeros = table.iloc[source_rows].assign(
        slot=bin_indexes[previous_rows] + offsets, units=0.0, sales=0, left=remaining_stock[previous_rows]
    )
    sales_by_bin = table.groupby("slot")["sales"].sum()
    if sales_by_bin.quantile(0.05) >= MIN_SALES_TO_INFER_CLOSURE:
        zeros = zeros[zeros["slot"].isin(sales_by_bin.index)]
    return pd.concat([table, zeros]).sort_values(["cell", "slot"], ignore_index=True)


def has_quantity_discounts(rows: pd.DataFrame) -> bool:
    """Return whether, of two sales of a product on one day, the larger tends to have the lower price."""
    is_same_day = (np.diff(rows["cell"]) == 0) & (np.diff(np.floor(rows["when"])) == 0)
    concordance = (np.sign(np.diff(rows["price"])) * np.sign(np.diff(rows["units"])))[is_same_day]
    untied_count = np.count_nonzero(concordance)
    return bool(
        untied_count > 0.02 * len(concordance)
        and -concordance.sum() > max(3 * np.sqrt(untied_count), 0.4 * untied_count)
    )


def compute_local_median_prices(rows: pd.DataFrame) -> pd.Series:
    """Return the median price of the small orders near each row.

    A quantity discount is endogenous: it depends on the units bought, and would appear to cause them.
    """
    small_orders = rows[rows["units"] <= rows.groupby("cell")["units"].transform("median")]
    prices = small_orders.groupby("cell")["price"]
    neighbour_prices = np.sort(np.column_stack([prices.shift(offset) for offset in (-3, -2, -1, 1, 2, 3)]))
    medians = pd.Series(
        neighbour_prices[np.arange(len(small_orders)), np.isfinite(neighbour_prices).sum(axis=1) // 2],
        small_orders.index,
    )
    # In a short series, leaving a sale out would move the median against that sale.
    posted_prices = medians.where(prices.transform("size") >= 20, prices.transform("median")).reindex(rows.index)
    return posted_prices.groupby(rows["cell"]).ffill().groupby(rows["cell"]).bfill()


def can_pool_stores(rows: pd.DataFrame) -> bool:
    """Return whether several stores had equal prices, traded throughout the log, and have no stock data."""
    if rows["store"].nunique() < 2 or rows["stock"].notna().any():
        return False
    day = np.floor(rows["when"])
    median_price = rows["price"].groupby([rows["product"], day]).transform("median")
    days_by_store = day.groupby(rows["store"])
    has_other_stores = rows["store"].groupby([rows["product"], day]).transform("nunique") > 1
    is_open = (days_by_store.max() - days_by_store.min()).quantile(0.1) >= 0.8 * np.ptp(day)
    return bool(is_open and has_other_stores.any() and (rows["price"] == median_price)[has_other_stores].mean() >= 0.9)
