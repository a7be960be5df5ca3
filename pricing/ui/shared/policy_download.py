"""The download button for a policy that can be tabulated over all states."""

from typing import Any

import pandas as pd
import streamlit as st

from pricing.evaluation.value_function import is_separable_without_targets
from pricing.model.formatting import format_number
from pricing.runs.results import Result
from pricing.sales_data.recommendations.lots import convert_to_units
from pricing.ui.shared.downloads import render_csv_download
from pricing.ui.shared.widgets import escape_markdown
from pricing.utils.errors import InputError
from pricing.views.context import add_context_columns
from pricing.views.policy_table import MAX_ROWS, build_policy_table, select_revenue_step


def render_policy_download(result: Result, name: str, label: str, lot: float = 1, **context: Any) -> None:
    scenario, by_typology = result.scenario, is_separable_without_targets(result.scenario.dynamics, result.policy)
    if not result.policy.is_tabulable:
        reason = "reads the past" if result.policy.reads_history or result.policy.is_stateful else "is random"
        st.caption(escape_markdown(f"No table: it {reason}."), width="content")
        return
    try:
        step = select_revenue_step(scenario, by_typology, MAX_ROWS)
    except InputError as error:
        st.caption("No table: too many states.", help=escape_markdown(str(error)), width="content")
        return
    legend = (
        {} if by_typology else {"typologies": "; ".join(f"{k} = {name}" for k, name in enumerate(scenario.labels, 1))}
    )

    def build_table() -> pd.DataFrame:
        return add_context_columns(
            convert_to_units(build_policy_table(scenario, result.policy), lot).assign(method=result.title),
            [result],
            **legend | context,
        )

    grid_note = f", revenue in steps of {format_number(float(step) * lot)}" if step else ""
    lookup_hint = " Take the row with the nearest revenue." if step else ""
    if scenario.dynamics.keeps_history and not (by_typology or step):
        lookup_hint = " Take the row with the nearest expected level, or else mean price so far."
    render_csv_download(
        name, build_table, escape_markdown(label + grid_note), f"The price in every state.{lookup_hint}"
    )
