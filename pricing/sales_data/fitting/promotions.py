"""Brief dips from a regular price, which measure a promotion and not a lasting price.

A dip is confounded with advertising and stockpiling, whether or not the log records them. It therefore
gets an indicator, and only differences in depth, or lasting prices, identify the price response.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.ndimage import grey_closing

from pricing.sales_data.reading.covariates import Covariate
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.utils.arrays import BoolArray, FloatArray

DIP_CONTROL = "brief price dips"
MIN_DIP_DEPTH, MAX_DIP_SHARE = 0.03, 0.55
# A lower price is a dip for up to three weeks, and for up to twelve if it is as deep as one of the product's dips.
MAX_BRIEF_DAYS, MAX_DIP_DAYS = 21, 84


def add_dip_control(sales: SalesLog) -> SalesLog:
    """Return `sales` with the indicator of brief dips as an extra covariate, if it has any dips."""
    if not (mask := _find_dips(sales)).any():
        return sales
    columns = np.split(1.0 * mask, np.cumsum([len(log.price) for log in sales.products])[:-1])
    products = [
        replace(log, drivers=np.column_stack([log.drivers, column]))
        for log, column in zip(sales.products, columns, strict=True)
    ]
    covariate = Covariate(DIP_CONTROL, {DIP_CONTROL: "a brief dip in price"}, "none", required=False)
    return replace(sales, products=products, drivers=[*sales.drivers, covariate])


def count_brief_periods(log: ProductLog) -> int:
    """Return the most periods for which any lower price counts as a dip."""
    return int(MAX_BRIEF_DAYS // (log.step or 7))


def _find_dips(sales: SalesLog) -> BoolArray:
    """Mark the dips in the rows of each product whose price, or whose catalogue's, is mostly at a regular level."""
    prices = np.concatenate([log.price for log in sales.products])
    if sales.is_markdown_only or not (sales.has_time and sales.allows_calendar_effects):
        return np.zeros(len(prices), bool)
    is_first = np.concatenate([np.diff(log.cell, prepend=-1) for log in sales.products]) != 0
    row_counts, window = [len(log.price) for log in sales.products], MAX_DIP_DAYS // (sales.products[0].step or 7)
    product_indexes = np.repeat(np.arange(len(row_counts)), row_counts)
    depths = 1 - prices / _compute_regular_prices(prices, is_first, int(window))
    is_low, is_last = depths > MIN_DIP_DEPTH, np.roll(is_first, -1)
    starts = np.flatnonzero(is_low & (is_first | ~np.roll(is_low, 1)))
    ends = np.flatnonzero(is_low & (is_last | ~np.roll(is_low, -1)))
    lengths, is_brief = ends - starts + 1, is_low.copy()
    # A run at either end of a series may have lasted longer, so it counts only by its depth.
    is_brief_run = (lengths <= count_brief_periods(sales.products[0])) & ~is_first[starts] & ~is_last[ends]
    is_brief[is_low] = is_brief_run.repeat(lengths)
    has_regular_price = np.minimum(np.bincount(product_indexes, is_low) / row_counts, is_low.mean()) <= MAX_DIP_SHARE
    depth_keys = 101 * product_indexes + np.rint(100 * depths).astype(np.int64)
    return is_low & np.isin(depth_keys, depth_keys[is_brief]) & has_regular_price[product_indexes]


def _compute_regular_prices(prices: FloatArray, is_first: BoolArray, window: int) -> FloatArray:
    """Remove dips of up to `window` periods by morphological closing, padding each series with its maximum."""
    first_rows = np.flatnonzero(is_first)
    max_prices, series_indexes = np.maximum.reduceat(prices, first_rows), is_first.cumsum() - 1
    padding = 2 * window + 2
    padded = max_prices.repeat(np.diff(first_rows, append=len(prices)) + 2 * padding)
    positions = np.arange(len(prices)) + padding * (2 * series_indexes + 1)
    padded[positions] = prices
    return grey_closing(padded, size=window + 1)[positions]
