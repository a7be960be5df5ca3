"""The explorer's first view: policy heatmaps beside the revenue at the constraint step."""

import re
from functools import partial
from typing import Any

import streamlit as st

from pricing.charts import explorer
from pricing.charts.bundle import ChartBundle
from pricing.model.scenario import Scenario
from pricing.runs.preview import is_slow
from pricing.runs.results import Result
from pricing.ui.explore import why_state, why_tab
from pricing.ui.shared import constraint_inputs, controls
from pricing.ui.shared.downloads import offer_download
from pricing.ui.shared.live import Layout
from pricing.ui.shared.policy_download import render_policy_download
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown, render_live_bundle
from pricing.views.heatmap import FixedState, Quantity

QUANTITIES: controls.Choices[Quantity] = {
    "price": ("Price", "price"),
    "value": ("Value", "value"),
    "one-more-unit": ("Bid price", "unit value"),
}
MAPS_PER_ROW, MIN_MAP_WIDTH = 3, 215
# Heights in pixels: a heatmap in a multi-row layout, and the text above and below it.
STACKED_HEIGHT, LABELS_HEIGHT = 105, 20


def render_policy_tab(session: Session, options_container: Any) -> None:
    scenario, results = session.scenario, session.get_comparison().plotted_results
    with options_container:
        help_text = "Show one revenue so far, one stock of each other product and one last price, not an average."
        is_fixed = why_state.has_extra_state(scenario.dynamics) and controls.render_toggle(
            "Fix the rest of the state", "fix", help_text
        )
    with st.container(horizontal=True, vertical_alignment="center", key="policy_controls"):
        help_text = (
            "Show the price, the true expected remaining reward V(t, N), or the bid price V(t, N) − "
            "V(t, N − 1), which is the marginal value of inventory."
        )
        style: dict[str, Any] = {"label_visibility": "collapsed"}
        quantity = controls.render_segmented_control("Show", "show", QUANTITIES, help_text, size="small", **style)
        k = controls.select_typology(scenario, **style)
        names, help_text = [f"Violins at period {t}" for t in _get_periods(scenario)], "The target that is shown."
        edited_target = controls.load_index(session, "report", len(scenario.targets))
        default = str(1 + scenario.get_sorted_target_index(edited_target)) if scenario.targets else None
        period_index = controls.select_index(
            "Violins", "violins", names, help_text, width=200, default=default, **style
        )
    with st.container(horizontal=True, vertical_alignment="bottom", key="fixed_state"):
        fixed = _select_fixed_state(session, scenario, k) if is_fixed else None
    is_stacked, column_count = len(results) > MAPS_PER_ROW, 2 if len(results) == 4 else min(len(results), MAPS_PER_ROW)
    mapped_results: list[Result] = []

    def build_heatmaps(draft: Session) -> ChartBundle:
        state = fixed and fixed._replace(stock=tuple(map(min, fixed.stock, draft.scenario.stock, strict=True)))
        height = STACKED_HEIGHT if is_stacked else explorer.MAP_HEIGHT
        if quantity != "price" and is_slow(draft.scenario):
            draft.skip_in_preview()
        bundle, shown = explorer.build_policy_heatmaps(
            draft.get_comparison().plotted_results, k, quantity, state, height
        )
        mapped_results[:] = shown
        return bundle

    def build_violins(draft: Session) -> ChartBundle:
        height = 2 * STACKED_HEIGHT + LABELS_HEIGHT if is_stacked else explorer.MAP_HEIGHT
        period = _get_periods(draft.scenario)[period_index]
        return explorer.build_revenue_violins(draft.get_comparison().plotted_results, period, height)

    def explain_cell(index: int, row: dict[str, Any]) -> None:
        why_tab.open_cell(session, mapped_results[index], row, fixed)

    left, right = st.columns([min(len(results), MAPS_PER_ROW), 1], gap="xsmall")
    with left:
        layout = Layout(column_count, MIN_MAP_WIDTH, " Click a cell to see why.")
        render_live_bundle("heatmap", build_heatmaps, layout=layout, on_click=explain_cell)
    with right:
        render_live_bundle("violins", build_violins)
    for number, result in enumerate(results, 1):
        name = re.sub(r"[^\w-]+", "_", f"policy_{number}_{result.method}")
        offer_download(
            f"Policy of {escape_markdown(result.title)}", partial(render_policy_download, result, name, "CSV")
        )


def _get_periods(scenario: Scenario) -> list[int]:
    return [target.period for target in scenario.dynamics.targets] or [scenario.horizon]


def _select_fixed_state(session: Session, scenario: Scenario, k: int) -> FixedState:
    dynamics, stocks = scenario.dynamics, scenario.dynamics.inventory.tolist()
    with why_state.create_stocks_container(scenario):
        for i, label in enumerate(scenario.labels):
            if i != k:
                name, default_stock = f"fix_stock_{i + 1}", (stocks[i] + 1) // 2
                stocks[i] = controls.render_number(
                    f"Stock, {escape_markdown(label)}", name, default_stock, 0, stocks[i], why_state.STOCK_HELP
                )
    constraint_state = _select_constraint_state(session, scenario)
    if not dynamics.depends_on_revenue:
        return FixedState(tuple(stocks), None, constraint_state)
    # The default revenue must be reachable with half the stock sold, or the heatmap would be empty.
    min_ticks, max_ticks = dynamics.get_revenue_range((dynamics.inventory + 1) // 2)
    default_ticks = dynamics.to_ticks(dynamics.max_revenue / 4)
    default_revenue = float(
        dynamics.ticks_to_money(
            default_ticks if min_ticks <= default_ticks <= max_ticks else (min_ticks + max_ticks) // 2
        )
    )
    step = why_state.get_revenue_step(dynamics)
    revenue = controls.render_number(
        "Revenue so far R", "fix_revenue", default_revenue, 0.0, dynamics.max_revenue, why_state.REVENUE_HELP, step=step
    )
    return FixedState(tuple(stocks), revenue, constraint_state)


def _select_constraint_state(session: Session, scenario: Scenario) -> tuple[int, ...]:
    dynamics = scenario.dynamics
    if dynamics.constraints.is_empty:
        return ()
    constraint_state = constraint_inputs.parse_constraint_state(
        dynamics, session.view.get("fix_memory", ""), constraint_inputs.get_default_constraint_state(dynamics)
    )
    has_multiple_typologies = dynamics.typology_count > 1
    with st.popover("Last prices") if has_multiple_typologies else st.container(horizontal=True, width="content"):
        constraint_inputs.render_constraint_inputs(
            scenario,
            "fix",
            constraint_state,
            lambda new_state: session.view.update(fix_memory=constraint_inputs.format_constraint_state(new_state)),
        )
    return tuple(constraint_state.tolist())
