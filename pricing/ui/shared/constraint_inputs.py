"""Inputs for the constraint state of price rules and rivals: each typology's last price and counters."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import streamlit as st

from pricing.model.dynamics import Dynamics
from pricing.model.formatting import NumberFormatter
from pricing.model.scenario import Scenario
from pricing.ui.shared import inputs
from pricing.ui.shared.widgets import escape_markdown
from pricing.utils.arrays import IntArray


def format_constraint_state(constraint_state: IntArray) -> str:
    return "_".join(map(str, constraint_state))


def parse_constraint_state(dynamics: Dynamics, text: str, default: IntArray) -> IntArray:
    """Return the valid constraint state nearest to `text`, which other price rules may have produced."""
    with suppress(ValueError, OverflowError):
        if (parsed := np.array(text.split("_"), np.int64)).shape == default.shape:
            return dynamics.constraints.encode(
                dynamics.constraints.decode_last_action(parsed), dynamics.constraints.decode_counters(parsed)
            )
    return default


def get_default_constraint_state(dynamics: Dynamics) -> IntArray:
    """Return the state with mid-grid or opening prices and every counter at its maximum."""
    return dynamics.constraints.encode(
        dynamics.make_initial_states().clip_to_feasible(dynamics.price_counts[None] // 2)[0], {}
    )


def render_constraint_inputs(
    scenario: Scenario, name: str, constraint_state: IntArray, apply: Callable[[IntArray], object]
) -> None:
    """Render the inputs for `constraint_state`, of shape [K]."""
    for k in np.flatnonzero(scenario.dynamics.constraints.tracks_last_price).tolist():
        _render_typology_inputs(scenario, name, constraint_state, apply, k)


def _render_typology_inputs(
    scenario: Scenario, name: str, constraint_state: IntArray, apply: Callable[[IntArray], object], k: int
) -> None:
    dynamics, constraints = scenario.dynamics, scenario.dynamics.constraints
    last_prices = constraints.decode_last_action(constraint_state)
    counts = constraints.decode_counters(constraint_state)
    mask = dynamics.typology_indexes == k
    suffix = f", {escape_markdown(scenario.labels[k])}" * (dynamics.typology_count > 1)
    prices = NumberFormatter(dynamics).format_price_grid(k)
    inputs.render_bound_widget(
        st.selectbox,
        f"Last price{suffix}",
        f"{name}_last_{k}",
        prices[last_prices[k]],
        lambda price_label: apply(constraints.encode(np.where(mask, prices.index(price_label), last_prices), counts)),
        options=prices,
        help="The price in the previous period. Price rules start from it, and a competitor responds to it.",
        width=170,
    )

    def set_count(counter_name: str, value: int) -> None:
        apply(constraints.encode(last_prices, counts | {counter_name: np.where(mask, value, counts[counter_name])}))

    for counter in (counter for counter in constraints.active_counters if counter.max_value[k]):
        label, help_text = counter.control_text
        current_count = int(counts[counter.name][k])
        max_count = int(counter.max_value[k])
        key, on_change = f"{name}_{counter.name}_{k}", partial(set_count, counter.name)
        inputs.render_number_input(
            f"{label}{suffix}", key, current_count, 0, max_count, on_change, help=help_text, width=170
        )
