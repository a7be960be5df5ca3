"""The "Why this price?" tab: one state's Bellman equation, and backward induction step by step."""

from typing import Any

import pandas as pd
import streamlit as st

from pricing.charts import why as why_charts
from pricing.charts.bundle import ChartBundle
from pricing.model.formatting import NumberFormatter
from pricing.runs.results import Result
from pricing.ui.explore import why_state
from pricing.ui.explore.why_state import StateSelection
from pricing.ui.shared import controls
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown, render_live_bundle, render_table
from pricing.views.bellman_terms import BellmanTerms, compute_bellman_terms, round_bellman_terms
from pricing.views.heatmap import FixedState, build_heatmap
from pricing.views.states import format_state

TAB_KEY, TABS_KEY = "why-this-price", "tab"


def open_cell(session: Session, result: Result, row: dict[str, Any], fixed: FixedState | None) -> None:
    """Open this tab at the heatmap cell `row`."""
    why_state.set_selected_state(session, int(row["period"]), int(row["stock"]), fixed)
    session.view.update({TABS_KEY: TAB_KEY, "why_method": controls.get_method_key(result.name)})


def render_why_tab(session: Session) -> None:
    why_state.render_selection_controls(session)
    with st.spinner("Working out the values…"):
        selection, explanation = _explain_selected_state(session)
    formatter = NumberFormatter(session.scenario.dynamics)
    rounded_terms = round_bellman_terms(explanation.prices, formatter.decimals)
    left, right = st.columns([2, 3])
    with left:
        with st.container():
            if len(selection.cell.probability) > 1:
                why_state.render_cell_states(session, selection)
        optimal = session.get_comparison().optimal
        render_live_bundle(
            "backward_induction", _build_induction_chart, on_click=lambda _, row: open_cell(session, optimal, row, None)
        )
    with right, st.container(gap="xsmall"):
        _render_bellman_equation(selection, explanation, rounded_terms, formatter)
        render_live_bundle("why", _build_trade_off_chart)
    render_table(
        rounded_terms.drop(columns="chosen_by"),
        **{term: formatter.format_money for term in why_charts.TERM_LABELS if term in rounded_terms},
        price=lambda price: formatter.format_price(selection.k, price),
    )


def _explain_selected_state(session: Session) -> tuple[StateSelection, BellmanTerms]:
    comparison, selection = session.get_comparison(), why_state.load_selection(session)
    return selection, session.get_or_compute(
        ("bellman terms", session.experiment, *sorted(session.view.items())),
        lambda: compute_bellman_terms(comparison.optimal, comparison.results, selection.k, selection.state),
    )


def _build_trade_off_chart(session: Session) -> ChartBundle:
    selection, explanation = _explain_selected_state(session)
    optimal = session.get_comparison().optimal
    return why_charts.build_trade_off_chart(explanation, optimal, selection.k, _format_state(selection))


def _build_induction_chart(session: Session) -> ChartBundle:
    optimal, (_, k, _, state) = session.get_comparison().optimal, why_state.load_selection(session)
    values = session.get_or_compute(("values", session.scenario, k), lambda: build_heatmap(optimal, k, "value"))
    return why_charts.build_induction_chart(values, optimal, k, state.period, int(state.stock[0, k]))


def _format_state(selection: StateSelection) -> str:
    level = selection.result.scenario.world.estimate_level(selection.state)
    level_text = "" if level is None else f", expected level {level[0]:.2f}"
    return f"Period {selection.state.period}, {format_state(selection.state, selection.cell.by_revenue)}{level_text}"


def _render_bellman_equation(
    selection: StateSelection, explanation: BellmanTerms, rounded_terms: pd.DataFrame, formatter: NumberFormatter
) -> None:
    chosen, best = rounded_terms.iloc[explanation.optimal_row], rounded_terms.iloc[explanation.best_row]
    labels = selection.result.scenario.labels
    period = selection.state.period
    units = int(selection.state.stock[0, selection.k])

    def format_amount(term: str) -> str:
        return formatter.format_money(chosen[term]).replace(",", "{,}").replace("−", "-")

    def format_underbrace(term: str) -> str:
        label = term.replace("_", " ") + ", all products" * (len(labels) > 1 and term == "revenue_now")
        return rf"\underbrace{{{format_amount(term)}}}_{{\text{{{label}}}}}"

    st.markdown(f"**{_format_state(selection)}.** {why_state.format_visit_probability(selection)}")
    # An approximate policy's price need not maximize the total, so its equation is that of Q at the chosen price.
    left_side = rf"V_{{{period}}} = \max_p" if explanation.is_exact else rf"Q_{{{period}}}(\text{{chosen}}) \approx"
    # Separate formulas allow line breaks between them on narrow screens.
    pieces = (
        rf"{left_side} \mathbb{{E}}\left[r_{{{period}}} + V_{{{period + 1}}}\right]",
        f"= {format_underbrace('revenue_now')}",
        *([f"-\\ {format_underbrace('cost_now')}"] if "cost_now" in chosen else []),
        f"+\\ {format_underbrace('future_value')}",
        f"-\\ {format_underbrace('expected_penalty')}",
        f"= {format_amount('total')}",
    )
    with st.container(key="equation"):
        st.markdown(" ".join(rf"${{\displaystyle {piece}}}$" for piece in pieces))
    chosen_prices = "; ".join(
        f"**{formatter.format_price(selection.k, row.price)}** by {escape_markdown(row.chosen_by)}"
        for row in rounded_terms.itertuples()
        if row.chosen_by
    )
    unit_label = f"The last of these {units} units" if units > 1 else "This last unit"
    summary = f"Chosen: {chosen_prices}. {unit_label} is worth **{formatter.format_money(explanation.unit_value)}**."
    notes = ""
    if len(labels) > 1:
        notes += (
            f" {escape_markdown(labels[selection.k])} earns {formatter.format_money(explanation.product_revenue)} "
            "of the revenue now. Every amount in the equation and the table is for all products."
        )
    notes += "" if explanation.is_exact else " These values are estimates."
    if best["total"] > chosen["total"]:
        notes += (
            f" A price of **{formatter.format_price(selection.k, best['price'])}** totals "
            f"{formatter.format_money(best['total'] - chosen['total'])} more here: DP's price is approximate, "
            "and a small difference can be simulation noise."
        )
    notes += " Money is discounted to period 1." * (selection.result.scenario.discount < 1)
    st.markdown((summary if units else "Sold out: the price makes no difference.") + notes)
