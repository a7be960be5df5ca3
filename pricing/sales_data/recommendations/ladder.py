"""The candidate prices of a price list."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pricing.sales_data.fitting.product import ProductFit
from pricing.sales_data.reading.amounts import round_prices
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.sales_data.recommendations.endings import Endings
from pricing.sales_data.recommendations.product_state import ProductState
from pricing.sales_data.recommendations.terms import Terms
from pricing.utils.arrays import FloatArray

MAX_OBSERVED_PRICES, MARKDOWN_TOLERANCE = 12, 0.03
DEFAULT_MARKDOWN_STEP, MAX_MARKDOWN_STEP, MAX_MARKDOWN_DEPTH = 0.1, 0.2, 0.9
# Shares of the current price: the default limit of one step, and the smallest change that is worth making.
MAX_STEP, MIN_STEP = 0.2, 0.02
ROUNDING_TOLERANCE = 0.012


class PricingConventions(NamedTuple):
    """The markdown depths and price endings that the log's products have in common."""

    markdown_depths: FloatArray | None  # shares off the full price, to the nearest 5%; None unless it is a markdown log
    endings: Endings

    @classmethod
    def from_log(cls, sales: SalesLog) -> PricingConventions:
        depths = [
            depth for log in sales.products for depth in set(np.rint(20 * _compute_markdown_depths(log)).tolist())
        ]
        common = sorted(depth for depth, count in Counter(depths).items() if depth and count >= 0.03 * len(depths))
        return cls(np.array(common) / 20 if sales.is_markdown_only else None, Endings(sales))


def _compute_markdown_depths(log: ProductLog) -> FloatArray:
    return 1 - log.posted / np.maximum.reduceat(log.posted, log.first_rows)[log.cell]


def get_step_limits(
    state: ProductState, terms: Terms, conventions: PricingConventions
) -> tuple[float | None, float | None]:
    """Return the largest rise and the largest fall in one period, in money, or None for no limit."""

    def get_limit(name: str) -> float | None:
        if (amount := terms.resolve_amount(name, state.full_price)) is None:
            return (
                float(round_prices(np.array(MAX_STEP * state.price)))
                if state.stock is None and terms.ladder is None
                else None
            )
        # Prices are rounded, so a step in percent gets a cent's tolerance.
        return amount + 0.01 * ("%" in str(getattr(terms, name)) and amount > 0 and state.price >= 1)

    only_falls = conventions.markdown_depths is not None and terms.max_rise is None
    return 0.0 if only_falls else get_limit("max_rise"), get_limit("max_fall")


def select_reachable(
    prices: FloatArray, state: ProductState, terms: Terms, conventions: PricingConventions
) -> FloatArray:
    """Return those of `prices` that the price rules allow in the next period."""
    max_rise, max_fall = (
        np.inf if limit is None else limit + 1e-9 for limit in get_step_limits(state, terms, conventions)
    )
    if terms.max_changes is not None and terms.max_changes <= state.change_count:
        max_rise = max_fall = 0
    return prices[(prices - state.price <= max_rise) & (state.price - prices <= max_fall)]


def list_candidate_prices(
    product: ProductFit, state: ProductState, terms: Terms, conventions: PricingConventions
) -> FloatArray:
    """Return the current price plus the user's ladder, the markdown prices or a grid on the observed range."""
    # Rounding must not move a price past `max_rise` or `max_fall`.
    tolerance = ROUNDING_TOLERANCE * (terms.max_fall is None and terms.max_rise is None)
    if terms.ladder is not None:
        ladder_prices = state.full_price * (1 - np.array(terms.ladder) / 100)
        rounded = np.where(
            ladder_prices == state.full_price,
            ladder_prices,
            conventions.endings.round_prices(ladder_prices, state.full_price, tolerance),
        )
        return _merge_prices([state.price], rounded, 0.004 + tolerance)
    if conventions.markdown_depths is not None and state.stock is not None:
        return _list_markdown_prices(product.log, state, conventions.markdown_depths, conventions.endings, tolerance)
    log = product.log
    if product.fit.response.name == "table":
        return _merge_prices([state.price], _select_whole_cents(log.prices), MIN_STEP)
    low, high = product.supported_price_range
    if state.stock is None:
        max_rise, max_fall = get_step_limits(state, terms, conventions)
        low = max(log.prices[0], state.price - (max_fall or 0))
        high = min(log.prices[-1], state.price + (max_rise or 0))
    grid = conventions.endings.list_prices(low, high, state.price)
    observed = _select_whole_cents(np.unique(log.posted))
    observed = (
        observed[(observed >= low) & (observed <= high)] if len(observed) <= MAX_OBSERVED_PRICES else observed[:0]
    )
    return _merge_prices([state.price], _merge_prices(observed, grid, MIN_STEP / 2), MIN_STEP)


def _list_markdown_prices(
    log: ProductLog, state: ProductState, markdown_depths: FloatArray, endings: Endings, tolerance: float
) -> FloatArray:
    """Return the log's markdown prices down to the product's deepest markdown, and one step deeper."""
    full_price = state.full_price
    posted_prices = np.unique(log.posted)
    max_depth = 1 - min(posted_prices[0], state.price) / full_price
    deeper_depths = markdown_depths[markdown_depths > max_depth + MARKDOWN_TOLERANCE]
    last_step = max_depth - max([0, *markdown_depths[markdown_depths < max_depth - MARKDOWN_TOLERANCE]])
    next_depth = (
        deeper_depths[0]
        if len(deeper_depths)
        else max_depth + np.clip(round(last_step * 20) / 20, DEFAULT_MARKDOWN_STEP, MAX_MARKDOWN_STEP)
    )
    depths = np.array(
        [0, *markdown_depths[markdown_depths < max_depth], min(next_depth, max(MAX_MARKDOWN_DEPTH, max_depth))]
    )
    observed = _merge_prices(
        [state.price], _select_whole_cents(posted_prices) if len(posted_prices) <= MAX_OBSERVED_PRICES else [], 0.002
    )
    return _merge_prices(
        observed, endings.round_prices(full_price * (1 - depths), full_price, tolerance), MARKDOWN_TOLERANCE
    )


def _select_whole_cents(prices: FloatArray) -> FloatArray:
    """Return the prices in whole cents. Others are averages, which were never charged."""
    return prices[np.abs(prices - round_prices(prices)) < 1e-8]


def _merge_prices(
    base_prices: FloatArray | list[float], extra_prices: FloatArray | list[float], tolerance: float
) -> FloatArray:
    """Return `base_prices` plus each of `extra_prices` that is not within relative `tolerance` of one."""
    distinct_prices = [
        price for price in extra_prices if np.abs(np.divide(base_prices, price) - 1).min(initial=1) > tolerance
    ]
    return np.unique([*base_prices, *distinct_prices])
