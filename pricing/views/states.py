"""Formatting of states as text and as table columns."""

import numpy as np

from pricing.model.formatting import NumberFormatter, format_number
from pricing.model.states import States
from pricing.utils.arrays import FloatArray


def format_state(state: States, with_revenue: bool) -> str:
    """Format one state, as in 'stock 4, revenue 3.20, last price 1.3, 2 changes left'."""
    stock, formatter = state.stock[0], NumberFormatter(state.space)
    parts = [f"stock{'s' * (len(stock) > 1)} {' + '.join(map(str, stock))}"]
    parts += [f"revenue {formatter.format_money(state.revenue[0])}"] * with_revenue
    return ", ".join([*parts, *format_constraint_state(state)])


def format_constraint_state(state: States) -> list[str]:
    formatter, last_prices, parts = NumberFormatter(state.space), state.last_price[0], []
    if np.isfinite(last_prices).any():
        prices = (
            formatter.format_price(k, price) if np.isfinite(price) else "any" for k, price in enumerate(last_prices)
        )
        parts.append(f"last price{'s' * (len(last_prices) > 1)} {' / '.join(prices)}")
    if state.space.has_rival.any():
        parts.append(f"rival at {' / '.join(format_rival_price(state, k) for k in state.space.typology_indexes)}")
    for counter in state.space.constraints.active_counters:
        count_texts = (f"{value:.0f}" if np.isfinite(value) else "any" for value in state.counts[counter.name][0])
        parts.append(counter.format_count(" / ".join(count_texts)))
    return parts


def format_rival_price(state: States, k: int) -> str:
    """Format the competitor's price with typology `k`'s price decimals, or more digits if it needs them."""
    price, formatter = state.rival_price[0, k], NumberFormatter(state.space)
    if np.isnan(price):
        return "none"
    return (
        formatter.format_price(k, price)
        if np.isclose(price, round(price, formatter.price_decimals[k]))
        else format_number(price, 6)
    )


def build_constraint_columns(states: States, suffixes: list[str]) -> dict[str, FloatArray]:
    """Return `last_price`, `rival_price` and each counter, suffixed, for each typology that has them."""
    constraint_state, last_prices = states.space.constraints, states.last_price
    columns = {
        f"last_price{suffixes[k]}": last_prices[:, k] for k in np.flatnonzero(constraint_state.tracks_last_price)
    }
    columns |= {f"rival_price{suffixes[k]}": states.rival_price[:, k] for k in np.flatnonzero(states.space.has_rival)}
    for counter in constraint_state.active_counters:
        counts = states.counts[counter.name]
        columns |= {f"{counter.name}{suffixes[k]}": counts[:, k].astype(int) for k in np.flatnonzero(counter.max_value)}
    return columns
