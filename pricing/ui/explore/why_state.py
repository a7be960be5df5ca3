"""Selection of the state to explain: a heatmap cell, and one of the states that the cell averages."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import streamlit as st

from pricing.model.dynamics import Dynamics
from pricing.model.formatting import NumberFormatter, format_fixed, round_preserving_sum
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.ui.shared import constraint_inputs, controls, inputs
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown, render_table_footer
from pricing.views.cell import HeatmapCell, build_heatmap_cell
from pricing.views.context import add_context_columns
from pricing.views.heatmap import FixedState
from pricing.views.states import format_state

STOCK_HELP = "This product's stock at the start of the period."
REVENUE_HELP = (
    "The revenue before this period. The units sold so far limit what it can be. "
    "Under a latent demand level, it also says at what prices they were sold."
)
MAX_LISTED_STATES, MAX_PRICES = 40, 8
# Link keys for the other stocks with the cumulative revenue, and for the constraint state. The default is the most
# probable state. With a latent level, the state's index in the cell is stored too, as its history is too large for a
# link.
_OTHER_STATE_KEY, _CONSTRAINT_STATE_KEY, _STATE_INDEX_KEY = "why_rest", "why_memory", "why_place"


class StateSelection(NamedTuple):
    result: Result  # the result that the cell belongs to
    k: int
    cell: HeatmapCell
    state: States


def set_selected_state(session: Session, period: int, stock: int, fixed_state: FixedState | None = None) -> None:
    session.view.update(why_period=str(period), why_stock=str(stock))
    for name in (_OTHER_STATE_KEY, _CONSTRAINT_STATE_KEY, _STATE_INDEX_KEY):
        session.view.pop(name, None)
    if fixed_state:
        session.view[_OTHER_STATE_KEY] = "_".join(map(str, [*fixed_state.stock, f"{fixed_state.revenue or 0:.12g}"]))
    if fixed_state and fixed_state.memory:
        session.view[_CONSTRAINT_STATE_KEY] = constraint_inputs.format_constraint_state(np.array(fixed_state.memory))


def has_extra_state(dynamics: Dynamics) -> bool:
    """Return whether the state has components other than the period and one stock."""
    return dynamics.typology_count > 1 or dynamics.depends_on_revenue or not dynamics.constraints.is_empty


def create_stocks_container(scenario: Scenario) -> Any:
    if scenario.dynamics.typology_count > 2:
        return st.popover("Other stocks", help="The stock of each product that is not shown.")
    return st.container(width="content")


def get_revenue_step(dynamics: Dynamics) -> float:
    return max(float(dynamics.prices[:, 0].min()), float(dynamics.tick))


def load_selection(session: Session) -> StateSelection:
    """Return the state that the link selects, or the nearest one that the scenario has."""
    scenario, results = session.scenario, _get_results_by_key(session)
    result = results.get(session.view.get("why_method", ""), session.get_comparison().optimal)
    k = controls.load_index(session, "typology", len(scenario.labels))
    period = controls.load_integer(session, "why_period", (scenario.horizon + 1) // 2, 1, scenario.horizon)
    stock = controls.load_integer(session, "why_stock", (scenario.stock[k] + 1) // 2, 0, scenario.stock[k])
    cell = session.get_or_compute(
        ("cell", session.experiment, result.name, k, period, stock),
        lambda: build_heatmap_cell(result, k, period, stock),
    )
    return StateSelection(result, k, cell, _resolve_state(session, scenario.dynamics, k, cell, period, stock))


def _get_results_by_key(session: Session) -> dict[str, Result]:
    return {controls.get_method_key(result.name): result for result in session.get_comparison().results_with_optimal}


def render_selection_controls(session: Session) -> None:
    scenario, dynamics, selection = session.scenario, session.scenario.dynamics, load_selection(session)
    period, stock = selection.state.period, int(selection.state.stock[0, selection.k])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        titles = {key: result.title for key, result in _get_results_by_key(session).items()}
        help_text = "The method whose seasons give the probability of each state."
        controls.render_select("Heatmap of", "why_method", titles, help_text, width=170)
        max_stock = scenario.stock[controls.select_typology(scenario)]
        help_text = "Backward induction starts at the last period. Press − to step back, and watch the table fill."
        inputs.render_number_input(
            "Period t",
            "why_period",
            period,
            1,
            scenario.horizon,
            lambda new_period: set_selected_state(session, new_period, stock),
            help=help_text,
            width=130,
        )
        help_text = STOCK_HELP
        inputs.render_number_input(
            "Stock N",
            "why_stock",
            stock,
            0,
            max_stock,
            lambda new_stock: set_selected_state(session, period, new_stock),
            help=help_text,
            width=130,
        )
        if has_extra_state(dynamics):
            with st.popover("Any state", key="any_state", help="Set the rest of the state yourself."):
                _render_state_inputs(session, selection)
        help_text = "Go to the last period, where induction begins."
        inputs.render_action_button(
            "Start at the end", "why_end", lambda: set_selected_state(session, scenario.horizon, stock), help=help_text
        )


def _resolve_state(
    session: Session, dynamics: Dynamics, k: int, selected_cell: HeatmapCell, period: int, units: int
) -> States:
    state_indices = np.flatnonzero(selected_cell.states.stock[:, k] == units)
    default_state = (
        selected_cell.states.take(state_indices[:1]) if len(state_indices) else dynamics.make_initial_states()
    )
    stock, ticks = default_state.stock[0], default_state.ticks[0]
    constraint_state = (
        default_state.constraint_state[0]
        if len(state_indices)
        else constraint_inputs.get_default_constraint_state(dynamics)
    )
    constraint_state = constraint_inputs.parse_constraint_state(
        dynamics, session.view.get(_CONSTRAINT_STATE_KEY, ""), constraint_state
    )
    with suppress(ValueError):
        *stocks, revenue = np.array(session.view.get(_OTHER_STATE_KEY, "").split("_"), float)
        if len(stocks) == dynamics.typology_count and np.isfinite([*stocks, revenue]).all():
            stock = np.clip(stocks, 0, dynamics.inventory).astype(np.int64)
            ticks = dynamics.to_ticks(np.clip(revenue, 0, dynamics.max_revenue))
    stock = np.where(dynamics.typology_indexes == k, units, stock)[None]
    state = dynamics.make_states(
        period, stock, np.clip(ticks, *dynamics.get_revenue_range(stock)), constraint_state[None] * (period > 1)
    )
    if not dynamics.keeps_history or (first_match := selected_cell.find_state_index(state)) is None:
        return state
    indexed_state = selected_cell.states.take(
        [controls.load_number(_STATE_INDEX_KEY, 0, len(selected_cell.states) - 1, session.view) or 0]
    )
    is_match = all(
        np.array_equal(getattr(indexed_state, field_name), getattr(state, field_name))
        for field_name in ("stock", "ticks", "constraint_state")
    )
    return indexed_state if is_match else selected_cell.states.take([first_match])


def _select_cell_state(session: Session, selection: StateSelection, index: int) -> None:
    _store_state(session, selection, selection.cell.states.take([index]))
    if selection.state.history:
        session.view[_STATE_INDEX_KEY] = str(index)


def _store_state(session: Session, selection: StateSelection, state: States, **changes: Any) -> None:
    constraint_state = () if state.space.constraints.is_empty else tuple(state.constraint_state[0].tolist())
    fixed_state = FixedState(tuple(state.stock[0].tolist()), float(state.revenue[0]), constraint_state)._replace(
        **changes
    )
    set_selected_state(session, state.period, fixed_state.stock[selection.k], fixed_state)


def _render_state_inputs(session: Session, selection: StateSelection) -> None:
    scenario, dynamics = selection.result.scenario, selection.result.scenario.dynamics
    state, stock, revenue = selection.state, selection.state.stock[0], float(selection.state.revenue[0])
    for i, label in enumerate(scenario.labels):
        if i != selection.k:

            def apply(new_stock: int, i: int = i) -> None:
                _store_state(
                    session,
                    selection,
                    state,
                    stock=tuple(np.where(dynamics.typology_indexes == i, new_stock, stock).tolist()),
                )

            max_stock = int(dynamics.inventory[i])
            inputs.render_number_input(
                f"Stock, {escape_markdown(label)}",
                f"why_stock_{i}",
                int(stock[i]),
                0,
                max_stock,
                apply,
                help=STOCK_HELP,
            )
    if dynamics.depends_on_revenue:
        low, high = (
            float(dynamics.ticks_to_money(limit)[0]) for limit in dynamics.get_revenue_range(selection.state.stock)
        )
        inputs.render_number_input(
            "Revenue so far R",
            "why_revenue",
            revenue,
            low,
            high,
            lambda new_revenue: _store_state(session, selection, state, revenue=new_revenue),
            help=REVENUE_HELP,
            step=get_revenue_step(dynamics),
        )
    if state.period > 1:
        constraint_inputs.render_constraint_inputs(
            scenario,
            "why",
            state.constraint_state[0],
            lambda new_state: _store_state(session, selection, state, memory=tuple(new_state.tolist())),
        )


def format_visit_probability(selection: StateSelection) -> str:
    """Return a sentence with the probability that a season visits the selected state."""
    title = escape_markdown(selection.result.title)
    seasons = selection.result.evaluation.seasons
    index = selection.cell.find_state_index(selection.state)
    if index is not None:
        percent = 100 * selection.cell.probability[index]
        return f"{title} comes here in {'under 0.01' if percent < 0.01 else format_fixed(percent, 2)}% of seasons."
    if seasons:
        return f"**{title} never reached this state** in {seasons:,} simulated seasons."
    return f"**{title} never reaches this state.**"


def render_cell_states(session: Session, selection: StateSelection) -> None:
    """Render the cell's mean price, its price distribution and a selector of its states."""
    result, k, selected_cell, state = selection
    scenario, formatter = result.scenario, NumberFormatter(result.scenario.dynamics)
    count, shares = len(selected_cell.probability), selected_cell.get_price_distribution()
    summary = f"Seasons reach this cell in **{count:,} states**"
    if state.stock[0, k]:
        summary += (
            f", at an average price of "
            f"**{format_fixed(selected_cell.mean_price, max(formatter.price_decimals[k], 2))}**"
        )
        percents = round_preserving_sum(100 * shares, 0)
        parts = [
            f"{formatter.format_price(k, p)} in {share:.0f}%"
            for p, share in zip(shares.index, percents, strict=True)
            if share
        ]
        lowest, highest = (formatter.format_price(k, price) for price in shares.index[[0, -1]])
        summary += f": {', '.join(parts)}" if len(parts) <= MAX_PRICES else f", from {lowest} to {highest}"
    st.markdown(f"{summary}.")
    index_by_label = {}
    selected_index = selected_cell.find_state_index(state)
    for index in dict.fromkeys([*range(min(count, MAX_LISTED_STATES)), selected_index or 0]):
        stock = selected_cell.states.stock[index]
        description = format_state(selected_cell.states.take([index]), selected_cell.by_revenue)
        price = f"price **{formatter.format_price(k, selected_cell.price[index])}**" if stock[k] else "sold out"
        index_by_label[f"{selected_cell.weight[index]:.1%}: {description}, {price}"] = index
    selected_label = next((label for label, index in index_by_label.items() if index == selected_index), None)
    with st.container(height=150, border=False):
        inputs.render_bound_widget(
            st.radio,
            "Its states, by weight",
            "why_state",
            selected_label,
            lambda label: _select_cell_state(session, selection, index_by_label[label]),
            options=list(index_by_label),
            label_visibility="collapsed",
            help="A state's weight is its share of the seasons that reach the cell.",
        )
    caption = f"The {MAX_LISTED_STATES} likeliest, by weight." if count > MAX_LISTED_STATES else "By weight."
    render_table_footer(
        f"{caption} Pick one to explain it.",
        "cell_states",
        lambda: add_context_columns(
            selected_cell.build_table(scenario.labels).assign(method=result.title),
            [result],
            typology=scenario.labels[k],
        ),
    )
