"""The efficient frontier of revenue against target probability, and the curve traced by the penalty."""

from typing import Any

import pandas as pd
import streamlit as st

from pricing.charts.bundle import ChartBundle
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.editing.naming import get_table_label
from pricing.editing.parameters import Parameter, get_parameters
from pricing.model.formatting import NumberFormatter, format_number
from pricing.model.scenario import Scenario
from pricing.runs.preview import is_slow
from pricing.study.frontier import DEFAULT_POINTS, compute_frontier_point, frontier
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import render_bundle, show_progress
from pricing.ui.what_if.sweeps import select_target

FEE_LABEL, PENALTY_LABEL = "Raising the fee", "Raising the penalty μ"
_COLOURS = ((FEE_LABEL, "#0072b2"), (PENALTY_LABEL, "#e69f00"))
REDUCED_POINT_COUNT = 6
PROBABILITY_TOLERANCE = 0.0005  # a smaller difference does not show in a percentage with one decimal


def render_frontier(session: Session) -> None:
    scenario = session.scenario
    if not scenario.targets:
        st.info("Add a target in the sidebar, to see the revenue cost of a higher probability of meeting it.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        target = select_target(scenario, label_visibility="collapsed")
        summary_container = st.container(width="stretch")
    point_count = REDUCED_POINT_COUNT if is_slow(scenario) else DEFAULT_POINTS
    with show_progress(session, "Solving for each fee and each μ…") as update:
        table = frontier(scenario, target, point_count, update)
        fee, penalty = scenario.targets[target].fee, scenario.targets[target].penalty
        current = pd.DataFrame([compute_frontier_point(scenario, target, fee, penalty)])
        summary = format_summary(table, scenario, target, session.experiment.opened)
    summary_container.markdown(summary)
    # The fee trades the probability against the rest of the reward. Label that as revenue when the two are equal.
    is_revenue = (table["net_income"] - table["revenue"]).abs().max() < 1e-9 * scenario.dynamics.max_revenue
    rows = table.assign(series=table["handle"].map({"fee": FEE_LABEL, "penalty": PENALTY_LABEL}))
    x = AxisConfig("probability_met", "Probability of meeting the target", format=".1~%")
    measure = _get_measure(scenario)
    y = AxisConfig("net_income", "Expected revenue" if is_revenue else f"Expected {measure}, net")
    caption = "Each dot is DP's plan for one fee or one μ. Up and to the right is better."
    caption += "" if is_revenue else " Net is with salvage, and less what other targets cost."
    caption += " Profit is revenue less unit costs." * (measure == "profit")
    caption += " Money is discounted to period 1." * (scenario.discount < 1)
    simulated_rows = rows[(rows["probability_met_margin"] > 0) | (rows["net_income_margin"] > 0)]
    caption += " Bars are 95% confidence intervals of simulated results." * bool(len(simulated_rows))
    caption += "" if table["exact"].all() else " Results are approximate, so small differences mean little."
    marker = current.assign(label=f"Current: fee {format_number(fee)}, μ {format_number(penalty)}")
    figure = build_line_chart(
        rows, x, y, _COLOURS, "series", points=True, order="value", height=310, flags=marker, error_bars=simulated_rows
    )
    table = pd.concat([table, current.assign(handle="current")], ignore_index=True).assign(
        scenario=get_table_label(scenario),
        target_period=scenario.targets[target].period,
        current_fee=fee,
        current_penalty=penalty,
    )
    render_bundle(ChartBundle([figure], caption, "frontier", table))


def format_summary(table: pd.DataFrame, scenario: Scenario, target: int, opened: Scenario) -> str:
    """Summarize `table`, the output of `frontier`, with values in the slider ranges of the `opened` scenario."""
    baseline, best_fee = table.iloc[0], _find_best_row(table, "fee")
    if best_fee["probability_met"] < baseline["probability_met"] + PROBABILITY_TOLERANCE:
        return f"The target is met {_format_probability(baseline)} of the time, and no fee that was tried raises that."
    parameters = get_parameters(scenario, opened)
    fee_slider, penalty_slider = (parameters["target", target, name] for name in ("fee", "penalty"))
    fee = _round_to_slider(best_fee["value"], fee_slider)
    penalty = _round_to_slider(_find_best_row(table, "penalty")["value"], penalty_slider)
    fee_point = compute_frontier_point(scenario, target, fee=fee)
    income_loss = NumberFormatter(scenario.dynamics).format_money(baseline["net_income"] - fee_point["net_income"])
    summary = (
        f"With no fee or penalty, the target is met {_format_probability(baseline)} of the time. "
        f"A fee of {format_number(fee)} takes that to {_format_probability(fee_point)}, "
        f"for {income_loss} of {_get_measure(scenario)}. "
    )
    remaining_gain = best_fee["probability_met"] - fee_point["probability_met"]
    if (
        best_fee["value"] > fee_slider.high
        and remaining_gain > PROBABILITY_TOLERANCE + best_fee["probability_met_margin"]
    ):
        summary += f"Reaching {best_fee['probability_met']:.1%} needs a higher fee than the slider allows. "
    penalty_point = compute_frontier_point(scenario, target, penalty=penalty)
    return f"{summary}A penalty μ of {format_number(penalty)} gives {_format_probability(penalty_point)}."


def _get_measure(scenario: Scenario) -> str:
    return "profit" if scenario.dynamics.unit_cost.any() else "revenue"


def _find_best_row(table: pd.DataFrame, handle: str) -> pd.Series:
    """Return the row of `handle` with the smallest value that reaches its highest probability."""
    rows = table[table["handle"] == handle]
    return rows[rows["probability_met"] > rows["probability_met"].max() - PROBABILITY_TOLERANCE].iloc[0]


def _round_to_slider(value: float, slider: Parameter) -> float:
    return min(float(f"{round(value / slider.step) * slider.step:.10g}"), slider.high)


def _format_probability(point: pd.Series | dict[str, Any]) -> str:
    margin = point["probability_met_margin"]
    return f"**{point['probability_met']:.1%}**" + f" ± {margin:.1%}" * bool(margin)
