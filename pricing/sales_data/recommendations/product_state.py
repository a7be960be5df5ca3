"""The state of a product at the end of its log."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.sales_data.recommendations.scenarios import DEFAULT_HORIZON
from pricing.sales_data.recommendations.terms import Terms
from pricing.tabular_io import dates
from pricing.utils.arrays import IntArray
from pricing.utils.errors import InputError

INACTIVITY_PERIODS = 3


class ProductState(NamedTuple):
    """A product in all its stores or, where their prices differ, in those that share one."""

    product: str
    store_label: str  # "" for all stores
    last_rows: IntArray  # of its stores in the last season
    is_new: bool  # whether its last season is over, so that the next one is priced
    stock: float | None  # None if the log has no stock or shows recurring deliveries
    price: float  # the current one, or that at which the last season opened
    full_price: float
    unit_cost: float | None  # the highest among its stores
    periods: IntArray  # the remaining periods, numbered within the season
    change_count: int  # price changes so far in the season
    last_seen: str  # its last period, if the log continues without it


def list_product_states(sales: SalesLog, terms: Terms) -> list[ProductState]:
    """Return the state of each selected product. `terms` must name products by their identifiers."""
    logs = {log.name: log for log in sales.products}
    max_periods = max(log.period_count for log in sales.products)
    end_time = max(log.when.max() for log in sales.products)
    return [
        state
        for name in terms.only or logs
        for state in _iter_product_states(logs[name], terms, max_periods, end_time, sales.is_markdown_only)
    ]


def _iter_product_states(
    log: ProductLog, terms: Terms, max_periods: int, end_time: float, marks_down: bool
) -> Iterator[ProductState]:
    """Yield a state for each current price. `max_periods` and `end_time` refer to the whole sales log."""
    in_season = log.season == log.season[-1]
    first_rows, last_rows = (rows[in_season[rows]] for rows in (log.first_rows, log.last_rows))
    has_stock = np.isfinite(log.stock[last_rows]).all() and not log.is_restocked
    if is_new := not is_season_in_progress(log, terms):
        elapsed, prices = 0, np.full(len(first_rows), terms.opening.get(log.name, log.price[first_rows]))
        stocks = np.full(len(first_rows), np.nanmedian(log.opening_stocks) / len(first_rows) if has_stock else 1)
    elif log.name in terms.opening:
        raise InputError(f"opening: is for a new season, and that of '{log.name}' is under way.")
    else:
        elapsed, prices = int(log.period[last_rows].max()), log.posted[last_rows]
        stocks = (
            (log.stock - log.units)[last_rows]
            if has_stock
            else 1.0 * (log.period[last_rows] > elapsed - INACTIVITY_PERIODS)
        )
    current_prices = np.unique(prices[stocks > 0]).tolist() or [float(np.median(prices))]
    max_prices = np.maximum.reduceat(log.posted, log.first_rows)[log.cell[first_rows]]
    for price in current_prices:
        store_mask = (prices == price) & (stocks > 0) if len(current_prices) > 1 else np.ones(len(prices), bool)
        stock = float(stocks[store_mask].sum().round(6)) if has_stock else None
        if log.name in terms.stock:
            stock = terms.stock[log.name] * (float(stocks[store_mask].sum() / stocks.sum()) if stocks.any() else 1)
        # A long series has no season in which to count changes.
        counts_changes = not is_new and not (log.period_count > DEFAULT_HORIZON and log.is_ongoing)
        last_store_prices = log.price[first_rows[store_mask][-1] : last_rows[store_mask][-1] + 1]
        store_names = [log.store_names[store] for store in log.store[last_rows[store_mask]]]
        unit_cost = max(
            (log.store_costs[name] for name in store_names if name in log.store_costs), default=log.unit_cost
        )
        if terms.cost is not None:
            # The highest price may lie far above the regular one, except in a markdown.
            base_prices = max_prices[store_mask] if marks_down else log.posted[in_season]
            unit_cost = terms.resolve_amount("cost", log.full_price or float(np.median(base_prices)))
        yield ProductState(
            product=log.name,
            store_label=", ".join(store_names) * (not store_mask.all()),
            last_rows=last_rows[store_mask],
            is_new=is_new,
            stock=stock,
            price=price,
            full_price=max(price, log.full_price or float(np.median(max_prices[store_mask]))),
            unit_cost=unit_cost,
            periods=elapsed + np.arange(1, _count_periods_left(log, terms, elapsed, max_periods) + 1),
            change_count=int(np.count_nonzero(np.diff(last_store_prices))) * counts_changes,
            last_seen="" if is_new else _format_last_seen(log, end_time),
        )


def _format_last_seen(log: ProductLog, end_time: float) -> str:
    last_time = log.when.max()
    if end_time - last_time < INACTIVITY_PERIODS * (log.step or 1):
        return ""
    return f"on {dates.format_date(last_time)}" if log.step else f"in period {abs(last_time):g}"


def _count_periods_left(log: ProductLog, terms: Terms, elapsed: int, max_periods: int) -> int:
    length = get_season_length(log, terms)
    if terms.periods_left:
        return terms.periods_left
    if length is not None and length > elapsed and not log.is_ongoing:
        return length - elapsed
    # A horizon that the season has already exceeded is interpreted as the number of periods left.
    return terms.horizon or min(-(-max_periods // 2), DEFAULT_HORIZON)


def get_season_length(log: ProductLog, terms: Terms) -> int | None:
    return terms.horizon or (log.period_count if len(log.season_names) > 1 else None)


def is_season_in_progress(log: ProductLog, terms: Terms) -> bool:
    """Return whether the last season is in progress, which is always true of a product's only season."""
    if len(log.season_names) == 1:
        return True
    last_rows = log.last_rows[log.season[log.last_rows] == log.season[-1]]
    has_time = terms.periods_left is not None or log.period[last_rows].max() < (get_season_length(log, terms) or 0)
    return bool(has_time and (log.is_restocked or not log.sold_out[last_rows].all()))
