"""One simulated season, period by period, with common random numbers for all methods."""

from functools import partial

import streamlit as st

from pricing.charts import explorer
from pricing.charts.bundle import ChartBundle
from pricing.methods.run_config import MAX_SEED
from pricing.ui.shared import controls
from pricing.ui.shared.live import Layout
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import render_live_bundle

# Play starts at season 0 and has the same demand draws, so a low default would reveal a game's latent level.
DEFAULT_SEASON = 100


def render_season_tab(session: Session) -> None:
    scenario = session.scenario
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        k = controls.select_typology(scenario)
        season = controls.render_number(
            "Season",
            "watched",
            DEFAULT_SEASON,
            0,
            MAX_SEED,
            "A different number generates different customers.",
            width=130,
        )
        help_text = "Drag it from the left, and watch the season unfold."
        horizon = scenario.horizon
        controls.render_slider("Up to period", "up_to", horizon, 1, horizon, help_text, width=320)
    if not scenario.stock[k]:
        st.info(explorer.NO_STOCK_MESSAGE)
        return

    def build_bundles(draft: Session) -> dict[str, ChartBundle]:
        horizon, results = draft.scenario.horizon, draft.get_comparison().plotted_results
        last_period = controls.load_integer(draft, "up_to", horizon, 1, horizon)
        bundles = draft.get_or_compute(
            ("season", draft.experiment, k, season, last_period),
            lambda: explorer.build_season_charts(results, k, season, last_period),
        )
        return {bundle.name: bundle for bundle in bundles}

    def build_bundle(name: str, draft: Session) -> ChartBundle | str:
        return build_bundles(draft).get(name, "")

    grid = st.grid(3, min_column_width=270)
    for name, bundle in build_bundles(session).items():
        with grid.cell() if len(bundle.panels) == 1 else st.container():
            render_live_bundle(name, partial(build_bundle, name), layout=Layout(3, 270))
