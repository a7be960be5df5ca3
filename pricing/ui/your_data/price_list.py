"""The Your data page's views of the whole log: the price list and the backtest of past seasons."""

from dataclasses import replace
from typing import Any

import streamlit as st

from pricing.charts.brief import brief
from pricing.model.scenario import MAX_PERIODS
from pricing.sales_data.analysis import LogFit
from pricing.sales_data.recommendations import assumptions, formatting
from pricing.sales_data.recommendations.price_list import PriceList, price_list
from pricing.sales_data.recommendations.product_state import list_product_states
from pricing.sales_data.recommendations.replay import replay
from pricing.sales_data.recommendations.terms import Terms, parse_ladder
from pricing.ui.shared import controls
from pricing.ui.shared.downloads import render_csv_download, render_download_button
from pricing.ui.shared.session import get_session
from pricing.ui.shared.widgets import escape_markdown, render_table, render_table_footer, show_progress
from pricing.ui.your_data.reading import get_control_key, replace_cli_flags
from pricing.utils.errors import InputError

# Each value is (label, column, is_ascending).
_SORT_ORDERS = {
    "gain": ("Largest gain", "", False),
    "product": ("Product", "product", True),
    "cut": ("Deepest cut", "change", True),
    "rise": ("Largest rise", "change", False),
    "margin": ("Lowest margin", "margin", True),
    "stock": ("Most stock", "stock", False),
    "elasticity": ("Highest elasticity", "elasticity", False),
}


def _render_optional_number(label: str, name: str, low: Any, high: Any, help_text: str, placeholder: str) -> Any:
    return controls.render_optional_number(
        label, name, low, high, help_text, get_session().private_view, placeholder=placeholder, width=140
    )


def _select_terms(log_fit: LogFit) -> Terms:
    """Render the pricing terms. Percentages apply to any log, so they persist when another is opened."""
    store = get_session().private_view
    help_text = "The allowed prices, as percentages off each product's full price, such as 0 20 30 50."
    ladder = controls.render_text_input(
        "Ladder, % off", "list ladder", help_text, store, placeholder="as in the log", width=160
    )
    choices = {"down": "Only down", "free": "Up or down"}
    help_text = "Where the log's prices only fall, so do these."
    direction = controls.render_select(
        "Prices move",
        get_control_key("moves"),
        choices,
        help_text,
        default="down" if log_fit.log.is_markdown_only else "free",
        store=store,
        width=150,
    )
    step = _render_optional_number(
        "Largest step, %",
        "list step",
        0.0,
        100.0,
        "The largest change in one period, as a percentage of the full price. "
        "By default 20% of the current price, or any in a clearance.",
        "default",
    )
    salvage = _render_optional_number(
        "Salvage, %", "list salvage", 0.0, 100.0, "The value of an unsold unit, as a percentage of the full price.", "0"
    )
    step_limit = None if step is None else f"{step:g}%"
    max_rise: float | str | None = step_limit if direction == "free" else 0.0
    if log_fit.log.is_markdown_only:
        # In a markdown log, None forbids price rises, so an unlimited rise must be explicit.
        max_rise = (step_limit or "100%") if direction == "free" else None
    return Terms(
        ladder=parse_ladder(ladder) or None,
        max_rise=max_rise,
        max_fall=step_limit,
        salvage=f"{salvage:g}%" if salvage else 0.0,
    )


def _select_targets(periods_left: int) -> list[dict[str, Any]]:
    revenue = _render_optional_number(
        "Revenue target",
        get_control_key("target"),
        0.0,
        1e12,
        "The revenue target for all products together, counted from now.",
        "none",
    )
    if not revenue:
        return []
    store = get_session().private_view
    period = controls.render_number(
        "By period", get_control_key("by"), periods_left, 1, MAX_PERIODS, "Counted from now.", store, width=120
    )
    penalty = controls.render_number(
        "Penalty μ",
        get_control_key("mu"),
        1.0,
        0.0,
        1e6,
        "The penalty μ is the cost per unit of revenue short of the target.",
        store,
        width=120,
    )
    return [{"period": period, "revenue": revenue, "penalty": penalty}]


def compute_price_list(log_fit: LogFit) -> PriceList:
    """Return the price list under the terms that its tab last showed for this log."""
    terms = st.session_state.get(get_control_key("terms"), Terms())
    with show_progress(get_session(), "Pricing…") as update, st.spinner("Working out the prices…"):
        return get_session().get_or_compute(("list", log_fit, repr(terms)), lambda: price_list(log_fit, terms, update))


def _select_unit_cost(log_fit: LogFit) -> str | None:
    if log_fit.log.mapping["cost"]:
        return None
    help_text = (
        "The unit cost, as a percentage of the full or median price. "
        "With a cost, prices aim at the most profit, and without one at the most revenue."
    )
    percent = _render_optional_number("Unit cost, %", "list cost", 0.0, 100.0, help_text, "unknown")
    return None if percent is None else f"{percent:g}%"


def _render_prices(prices: PriceList) -> None:
    """Render the rows that match the search, in the selected order."""
    table, store = prices.table, get_session().private_view
    order = formatting.sort_by_gain(prices).index
    if len(table) > 1:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            query = controls.render_text_input(
                "Search", get_control_key("search"), "Search the SKU, name, store and reason.", store, width=300
            )
            labels = {name: label for name, (label, _, _) in _SORT_ORDERS.items()}
            choice = controls.render_select(
                "Sort by", get_control_key("order"), labels, "The order of the rows.", store=store, width=200
            )
        _, column, is_ascending = _SORT_ORDERS[choice]
        sortable = table.assign(
            change=table["new_price"] / table["current_price"],
            product=table["product"].str.casefold().str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True),
        )
        order = sortable.sort_values(column, ascending=is_ascending, kind="stable").index if column else order
        search_text = table["product"].str.cat(table[["name", "store", "reason"]], sep="\n").str.casefold()
        order = order[search_text[order].str.contains(query.strip().casefold(), regex=False)]
    with st.container(key="price-list"):
        if len(order):
            render_table(formatting.format_price_table(prices).loc[order])
        else:
            st.info("No product matches the search.")


def render_price_list(log_fit: LogFit) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        default_periods = max(len(status.periods) for status in list_product_states(log_fit.log, Terms()))
        periods_left = _render_optional_number(
            "Periods left",
            get_control_key("left"),
            1,
            MAX_PERIODS - 1,
            "The number of periods until selling ends. Each is as long as a period of the log.",
            str(default_periods),
        )
        terms = replace(
            _select_terms(log_fit),
            periods_left=periods_left,
            cost=_select_unit_cost(log_fit),
            targets=_select_targets(periods_left or default_periods),
        )
    st.session_state[get_control_key("terms")] = terms
    prices = compute_price_list(log_fit)
    name = st.session_state["log_name"]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{escape_markdown(formatting.format_headline(prices))}**", width="stretch")
        render_csv_download("price_list", prices.table, "Price list")
        help_text = "One printable page, with the prices, the targets, the assumptions and two charts."
        render_download_button(
            "Brief",
            "brief.html",
            lambda: brief(prices, name),
            help=help_text,
            type="tertiary",
            icon=":material/description:",
        )
    horizon_note, *other_notes = assumptions.describe_price_list_assumptions(prices)
    st.caption(escape_markdown(horizon_note))
    if len(prices.targets):
        render_table(formatting.format_target_table(prices))
    _render_prices(prices)
    st.markdown("\n".join(f"- {escape_markdown(replace_cli_flags(sentence))}" for sentence in other_notes))
    if len(prices.problems):
        render_table(prices.problems, problem=replace_cli_flags)


def render_backtest(log_fit: LogFit) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        terms = _select_terms(log_fit)
    with show_progress(get_session(), "Replaying…") as update:
        try:
            seasons = get_session().get_or_compute(
                ("replay", log_fit, repr(terms)), lambda: replay(log_fit, terms, update)
            )
        except InputError as error:
            st.info(escape_markdown(replace_cli_flags(str(error))))
            return
    render_table(formatting.format_backtest_table(seasons))
    caption = "Each past season is backtested with a plan fitted without it. Shortfalls are means over seasons."
    caption += " All three count the salvage." * bool(terms.salvage)
    render_table_footer(caption, "replay", seasons)
