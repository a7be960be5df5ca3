"""The Scaling tab: runtime, memory and reward against problem size, and the recommended methods."""

import pandas as pd
import streamlit as st

from pricing.charts.bundle import ChartBundle
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.charts.palette import build_run_palette
from pricing.methods.registry import METHODS
from pricing.study import scaling
from pricing.study.grid import Grid
from pricing.study.summary import prepare_runs
from pricing.study.table import BUNDLED_DIRECTORY, load_bundled_runs
from pricing.ui.shared import controls, widgets
from pricing.ui.shared.downloads import offer_table
from pricing.ui.shared.session import Session
from pricing.ui.study.small_study import render_small_study

_CHARTS = (
    (AxisConfig("seconds", "Seconds (log scale)", log=True), "Time to solve or to train on 2,000 episodes."),
    (
        AxisConfig("megabytes", "Extra memory, MB (log scale)", log=True),
        "Peak memory over the idle process, from 1 MB up.",
    ),
    (
        AxisConfig("share", "Reward, % of the reference"),
        "The share of the optimum or, if that is intractable, of an upper bound.",
    ),
)


def render_scaling_tab(session: Session) -> None:
    help_text = "The rest stays as in Env 2, with demand and the target in proportion."
    choices = {key: (label, key) for key, label in scaling.SCALE_LABELS.items()}
    scale = controls.render_segmented_control("What grows", "grows", choices, help_text)
    _render_results(load_bundled_runs("scaling"), scale, "scaling")
    st.caption((BUNDLED_DIRECTORY / "scaling.md").read_text("utf-8"))
    if controls.render_toggle(
        "Rerun a slice on this machine", "rerun", "Choose some sizes and methods, and time them here."
    ):
        sizes = {str(size): str(size) for size in scaling.SCALES[scale]}
        help_text = "DP takes longest at K = 5: over ten seconds."
        selected_sizes = controls.render_multiselect("Sizes", f"sizes_{scale[-1]}", sizes, list(sizes)[:2], help_text)
        titles = {method: METHODS[method].title for method in scaling.SCALING_METHODS}
        methods = controls.render_multiselect("Methods", "slice_methods", titles, list(titles)[:4], "One seed each.")
        grid = Grid([scaling.SCALES[scale][int(size)] for size in selected_sizes], methods, [2000], [0])
        # Each scale has a separate study, so runs are never plotted on another scale's axis.
        render_small_study(session, f"slice_{scale}", grid, lambda runs: _render_results(runs, scale, "slice"))


def _render_results(runs: pd.DataFrame, scale: str, name: str) -> None:
    table, sizes = scaling.summarize_by_size(prepare_runs(runs), scale), tuple(scaling.SCALES[scale])
    label = scaling.SCALE_LABELS[scale]
    chart_rows = table.assign(megabytes=table["megabytes"].clip(lower=1), seconds=table["seconds"].clip(lower=1e-4))
    # Use the full domain for a slice too: a log axis around a single size has no valid tick label.
    x = AxisConfig("size", f"{label} (log scale)", log=True, ticks=sizes, domain=(sizes[0], sizes[-1]))
    grid = st.grid(3, min_column_width=290)
    for y, caption in _CHARTS:
        with grid.cell():
            figure = build_line_chart(chart_rows, x, y, build_run_palette(table), "title", points=True)
            subject = f"Env 2 at other sizes ({label})"
            widgets.render_bundle(
                ChartBundle([figure], caption, f"{name}_{y.column}", table.assign(size_is=label), subject=subject)
            )
    st.markdown(
        f"**Which method to use:** the quickest of those within {scaling.SHARE_TOLERANCE} points of the best. "
        f"Times under {scaling.NEGLIGIBLE_SECONDS:g} s count as equal, and the higher reward then decides."
    )
    recommendations = scaling.recommend_methods(table)
    widgets.render_table(recommendations)
    offer_table("Advice", f"{name}_advice", recommendations.assign(size_is=label))
    offer_table("All runs", f"{name}_runs", runs)
