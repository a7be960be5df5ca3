"""The Study page's map of the best method under model misspecification."""

import pandas as pd
import streamlit as st

from pricing.charts import palette
from pricing.charts.bundle import ChartBundle
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.charts.winners import build_winners_chart
from pricing.methods.registry import METHODS
from pricing.model.formatting import format_fixed, format_number
from pricing.study import effects_map
from pricing.study.effects_map import EFFECTS, MAP_BUDGETS, MAP_METHODS, RANKED_METHODS
from pricing.study.summary import prepare_runs
from pricing.study.table import load_bundled_runs
from pricing.ui.shared import controls
from pricing.ui.shared.downloads import offer_table
from pricing.ui.shared.widgets import render_bundle, render_bundle_grid

METHOD_SETS = {
    "blind-dp-against-rl": ("Blind DP against RL", RANKED_METHODS[1:]),
    "with-fitted-dp": ("With Fitted DP", RANKED_METHODS),
    "with-the-hybrid-too": ("With the hybrid too", MAP_METHODS),
}
HEIGHT = 220


def render_effects_map() -> None:
    runs = _load_runs()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text = "Blind DP holds to the paper's assumptions. Fitted DP looks for each effect in its data."
        methods = controls.render_segmented_control("Who competes", "field", METHOD_SETS, help_text, wrap=True)
    offer_table("All runs", "map_runs", load_bundled_runs("map"))
    best, colours = _compute_winners(methods), palette.build_run_palette(runs)
    panels = [
        build_winners_chart(best[best["effect"] == name], effect.strength_label, colours, HEIGHT)
        for name, effect in EFFECTS.items()
    ]
    caption = (
        "Each cell names the best method over ten seeds, with its share of the optimum. "
        "≈ names the next best where it ties: the lead's 95% confidence interval includes 0."
    )
    table, subject = best.drop(columns=["figure", "tie"]), "Markets with a competitor, substitutes or a latent level"
    render_bundle_grid(ChartBundle(panels, caption, "map", table, subject=subject, headings=list(EFFECTS)), 3, 290)
    _render_row_curves(runs[runs["method"].isin(methods)])


def _render_row_curves(runs: pd.DataFrame) -> None:
    """Render one row of the map, with each method's confidence interval."""
    rows = {
        f"{effect.key}-{format_number(strength).replace('.', '')}": (name, strength)
        for name, effect in EFFECTS.items()
        for strength in effect.strengths
    }
    labels = {
        key: f"{EFFECTS[name].strength_label} {format_number(strength)}" for key, (name, strength) in rows.items()
    }
    help_text = "A market of the map."
    selected_key = controls.render_select(
        "One row in detail", "map_row", labels, help_text, default="rivals-pull-6", width=260
    )
    name, strength = rows[selected_key]
    table = effects_map.compute_mean_shares(runs[(runs["effect"] == name) & (runs["strength"] == strength)])
    x = AxisConfig("episodes", "Episodes of data (log scale)", log=True, ticks=MAP_BUDGETS)
    figure = build_line_chart(
        table,
        x,
        AxisConfig("share", "% of the optimum", clip_outliers=True),
        palette.build_run_palette(table),
        "title",
        points=True,
    )
    caption = "Lines are means over ten seeds, with 95% confidence intervals."
    render_bundle(ChartBundle([figure], caption, "map_row_shares", table, subject=f"{name}: {labels[selected_key]}"))


@st.cache_resource(show_spinner=False)
def _load_runs() -> pd.DataFrame:
    return effects_map.select_map_runs(prepare_runs(load_bundled_runs("map")))


@st.cache_resource(show_spinner=False)
def _compute_winners(methods: tuple[str, ...]) -> pd.DataFrame:
    best = effects_map.find_best_methods(_load_runs(), methods)
    titles = [METHODS[method].title for method in best["method"]]
    share_labels = [f"{format_fixed(min(share, 100), 1)}%" for share in best["share"]]
    ties = [f"≈ {METHODS[row.runner_up].title}" * (not row.clear) for row in best.itertuples()]
    return best.assign(title=titles, figure=share_labels, tie=ties)
