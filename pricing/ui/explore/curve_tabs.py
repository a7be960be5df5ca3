"""The explorer's line charts: the season, regret, the data budget, and the fitted demand."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from pricing.charts import explorer
from pricing.charts.bundle import ChartBundle
from pricing.ui.shared import controls
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import render_live_bundle, show_progress
from pricing.utils.compute_budget import ProgressCallback
from pricing.views.budget import build_budget_table
from pricing.views.regret import build_regret_table


def render_season_curves(session: Session) -> None:
    k = controls.select_typology(session.scenario, label_visibility="collapsed")
    builders: dict[str, Callable[..., ChartBundle | str]] = {
        "revenue": explorer.build_revenue_curves,
        "prices": lambda results: (
            explorer.build_price_curves(results, k) if results[0].scenario.stock[k] else explorer.NO_STOCK_MESSAGE
        ),
        "stock": partial(explorer.build_stock_curves, k=k),
    }

    def build_chart(name: str, draft: Session) -> ChartBundle | str:
        return builders[name](draft.get_comparison().plotted_results)

    grid = st.grid(3, min_column_width=290)
    for name in builders:
        with grid.cell():
            render_live_bundle(name, partial(build_chart, name))


def render_regret() -> None:
    def build_chart(session: Session) -> ChartBundle | str:
        optimal, *others = session.get_comparison().results_with_optimal
        if not others:
            return f"Add another method to see its regret against {optimal.title}."
        rows = _compute_slow_table(
            session, "Handing each season over to DP…", partial(build_regret_table, optimal, others)
        )
        return explorer.build_regret_curves(rows, optimal, others)

    render_live_bundle("regret", build_chart)


def render_data_budget() -> None:
    def build_chart(session: Session) -> ChartBundle:
        results, experiment = session.get_comparison().plotted_results, session.experiment
        build_table = partial(build_budget_table, results, experiment.episodes, experiment.seed)
        return explorer.build_budget_curves(
            _compute_slow_table(session, "Refitting at each budget…", build_table), results
        )

    render_live_bundle("budget", build_chart)


def _compute_slow_table(session: Session, text: str, build: Callable[[ProgressCallback], pd.DataFrame]) -> pd.DataFrame:
    session.skip_in_preview()
    with show_progress(session, text) as update:
        return session.get_or_compute((text, session.experiment), lambda: build(update))


def render_fitted_demand(session: Session) -> None:
    if not any(result.method_output.fit for result in session.get_comparison().results):
        st.info("Add Fitted DP to the methods to see the demand that it fits.")
        return

    def get_period_range(horizon: int) -> tuple[int, int, int]:
        return (horizon + 1) // 2, 1, horizon

    def build_chart(draft: Session) -> ChartBundle | str:
        fitted = [result for result in draft.get_comparison().results if result.method_output.fit]
        period = controls.load_integer(draft, "demand_period", *get_period_range(draft.scenario.horizon))
        return explorer.build_fitted_demand_chart(fitted, k, period) if fitted else ""

    with st.container(horizontal=True, gap="medium"):
        k = controls.select_typology(session.scenario)
        help_text = "Later periods have less stock left, so more of their demand is censored."
        controls.render_slider(
            "Period t", "demand_period", *get_period_range(session.scenario.horizon), help_text, width=400
        )
    render_live_bundle("demand", build_chart)
