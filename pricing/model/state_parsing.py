"""Validation and conversion of user input (period, stock, revenue and last prices) to `States`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pricing.model.constraint_counters import ConstraintCounter
from pricing.model.dynamics import Dynamics
from pricing.model.formatting import format_number
from pricing.model.state_space import StateSpace
from pricing.model.states import States
from pricing.utils.arrays import BoolArray, FloatArray, IntArray
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_type

PerTypology = ArrayLike | Sequence[float | None] | None
PriceSalesPairs = Iterable[tuple[PerTypology, PerTypology]]  # the prices and the units sold in periods 1, 2, ...


def parse_states(
    dynamics: Dynamics,
    period: int,
    stock: ArrayLike,
    revenue: ArrayLike = 0.0,
    last_price: PerTypology = None,
    **counts: PerTypology,
) -> States:
    """Return one state for `stock` [K], or a batch for `stock` [B, K]. Raise `InputError` if invalid."""
    validate_type("period", period, int)
    stocks, revenue = np.atleast_2d(stock), np.asarray(revenue)
    if not (stocks.dtype.kind in "iuf" and revenue.dtype.kind in "iuf" and (stocks % 1 == 0).all()):
        raise InputError("stock should be whole numbers, and revenue a number.")
    stocks = stocks.astype(np.int64)
    if not 1 <= period <= dynamics.horizon:
        raise InputError(f"period: should be from 1 to {dynamics.horizon}, not {period}.")
    if stocks.shape[1] != dynamics.typology_count or (stocks < 0).any() or (stocks > dynamics.inventory).any():
        raise InputError(f"stock: give one number for each typology, from 0 up to {dynamics.inventory.tolist()}.")
    revenues = np.broadcast_to(np.asarray(revenue, float), len(stocks))
    if not (np.isfinite(revenues) & (revenues >= 0)).all():
        raise InputError("revenue: should be a finite number of at least 0.")
    constraint_state = encode_constraint_inputs(dynamics, period, stocks, last_price, counts)
    states = dynamics.make_states(period, stocks, dynamics.to_fractional_ticks(revenues), constraint_state)
    validate_revenue_given(states)
    return states


def validate_revenue_given(states: States) -> None:
    """Require positive revenue after any sale if the level is latent, because it implies the past prices."""
    space = states.space
    if space.keeps_history and ((states.ticks == 0) & (space.get_revenue_range(states.stock)[0] > 0)).any():
        raise InputError(
            "revenue: should be above 0 once units are sold, because the estimate of the latent demand level "
            "depends on it."
        )


def replay_history(dynamics: Dynamics, so_far: PriceSalesPairs) -> States:
    """Return the state, with its history, that results from the (prices, units sold) pairs in `so_far`."""
    states = dynamics.make_initial_states().start_history()
    try:
        pairs = [(prices, sold) for prices, sold in so_far]
    except TypeError, ValueError:
        raise InputError("so_far: should list a pair for each period: the prices, and the units sold.") from None
    if len(pairs) >= dynamics.horizon:
        raise InputError(
            f"so_far: has {len(pairs)} periods, and should have fewer than the horizon, {dynamics.horizon}."
        )
    for period, pair in enumerate(pairs, 1):
        location, in_stock = f"so_far, period {period}", states.stock > 0
        prices, sold = (parse_per_typology(location, raw_values, in_stock, "it had stock") for raw_values in pair)
        if not ((sold >= 0) & (sold <= states.stock) & (sold % 1 == 0)).all():
            raise InputError(
                f"{location}: units sold should be whole numbers, from 0 up to {states.stock[0].tolist()}."
            )
        action = parse_grid_prices(dynamics, prices, f"{location}: the price is", in_stock)
        if (in_stock & (states.clip_to_feasible(action) != action)).any():
            raise InputError(f"{location}: the price rules do not allow this price.")
        states = dynamics.step(states, states.clip_to_feasible(action), sold.astype(np.int64)).next_states
    return states


def encode_constraint_inputs(
    dynamics: Dynamics, period: int, stock: IntArray, last_price: PerTypology, counts: Mapping[str, PerTypology]
) -> IntArray:
    """Return the encoded constraint state. Entries of sold-out or unconstrained typologies are not validated."""
    constraints = dynamics.constraints
    if unknown := counts.keys() - {counter.name for counter in constraints.counters}:
        raise InputError(f"{min(unknown)}: is not a state variable.")
    if period == 1:
        return 0 * stock
    needs_price = constraints.tracks_last_price & (stock > 0)
    subject = "the price rules depend" if constraints.has_price_rule.any() else "the rival's price depends"
    prices = parse_per_typology("last_price", last_price, needs_price, f"{subject} on last period's price")
    last_action = parse_grid_prices(dynamics, prices, "last_price is", needs_price)
    counter_values = {
        counter.name: _parse_counter(counter, period, stock, counts.get(counter.name))
        for counter in constraints.counters
    }
    return constraints.encode(last_action, counter_values)


def _parse_counter(counter: ConstraintCounter, period: int, stock: IntArray, raw_value: PerTypology) -> IntArray:
    required = (counter.max_value > 0) & (stock > 0)
    # A counter still has its initial value at the start of period 2.
    raw_value = counter.max_value if raw_value is None and period == 2 else raw_value
    values = parse_per_typology(counter.name, raw_value, required, "the price rules limit changes")
    if (invalid := required & ~((values >= 0) & (values <= counter.max_value) & (np.floor(values) == values))).any():
        raise InputError(
            f"{counter.name}: should be a whole number from 0 to {counter.max_value[np.argwhere(invalid)[0, 1]]}."
        )
    return np.clip(np.nan_to_num(values), 0, counter.max_value).astype(np.int64)


def parse_per_typology(name: str, raw_value: PerTypology, required: BoolArray, reason: str) -> FloatArray:
    if raw_value is None:
        if required.any():
            raise InputError(f"{name}: is needed, because {reason}.")
        return np.zeros(required.shape)
    try:
        values = np.asarray(raw_value, float)
        return np.broadcast_to(values[:, None] if required.shape[1] == 1 == values.ndim else values, required.shape)
    except TypeError, ValueError:
        raise InputError(f"{name}: give one number for each typology.") from None


def find_nearest_actions(space: StateSpace, prices: FloatArray) -> IntArray:
    """Return the index of the nearest grid price for each of `prices` [B, K]."""
    return np.column_stack(
        [
            np.searchsorted((grid[1:] + grid[:-1]) / 2, typology_prices)
            for grid, typology_prices in zip(space.price_grids, prices.T, strict=True)
        ]
    )


def parse_grid_prices(
    dynamics: Dynamics, prices: FloatArray, message_prefix: str, required: BoolArray | bool = True
) -> IntArray:
    """Return the grid indexes of `prices`. Raise `InputError` if a `required` price is not on its grid."""
    action = find_nearest_actions(dynamics, prices)
    nearest = dynamics.prices[dynamics.typology_indexes, action]
    if (off_grid := ~(abs(nearest - prices) <= 1e-8 + 1e-6 * nearest) & required).any():
        row, k = np.argwhere(off_grid)[0]
        raise InputError(f"{message_prefix} {format_number(prices[row, k])}, not a price of typology {k + 1}.")
    return action
