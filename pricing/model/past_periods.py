"""An episode's earlier periods, in the form that a user-defined policy function receives."""

from typing import Any, NamedTuple

import numpy as np

from pricing.model.state_parsing import find_nearest_actions
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray


class Period(NamedTuple):
    """One period's price and units sold, each with the shape of the function's `stock` argument."""

    price: Any
    sold: Any


def get_past_periods(states: States) -> list[Period]:
    """Return the periods from period 1 on, with prices and units sold [B, K]."""
    space, periods = states.space, []
    node, rows = states.history or (None, slice(None))
    while node and node.outcome and (previous := node.states.history):
        action, sold = node.outcome
        periods.append(Period(space.prices[space.typology_indexes, action[rows]], sold[rows]))
        node, rows = previous.node, previous.rows[rows]
    return [*_impute_periods(node.states.take(rows) if node else states), *reversed(periods)]


def _impute_periods(states: States) -> list[Period]:
    """Impute periods for states without a history, assuming a constant price and uniform sales."""
    space, period_count = states.space, states.period - 1
    if not period_count:
        return []
    price: FloatArray = space.prices[space.typology_indexes, find_nearest_actions(space, states.implied_price)]
    cumulative_sales: IntArray = (
        np.arange(period_count + 1)[:, None, None] * (space.inventory - states.stock) // period_count
    )
    return [Period(price, sold) for sold in np.diff(cumulative_sales, axis=0)]
