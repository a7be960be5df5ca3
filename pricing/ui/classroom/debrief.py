"""The projector view of a room in the `revealed` phase."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from pricing.charts import heatmaps, palette
from pricing.charts.bundle import ChartBundle
from pricing.charts.class_paths import build_class_paths_chart
from pricing.charts.violins import build_violin_chart
from pricing.editing.naming import get_table_label
from pricing.game.classroom import review
from pricing.game.classroom.grading import Grader, PlayerSnapshot, build_ranking, snapshot_players
from pricing.game.classroom.room import Room
from pricing.game.classroom.rooms import Rooms
from pricing.model.files import to_toml
from pricing.runs.results import Result
from pricing.ui.classroom import ranking
from pricing.ui.shared import controls, page, widgets
from pricing.ui.shared.downloads import render_csv_download, render_download_button
from pricing.ui.shared.widgets import escape_markdown
from pricing.views import paths
from pricing.views.heatmap import build_heatmap

HEIGHT, LEADER_COUNT = 300, 8

TABS_KEY = "class_tab"


def render_debrief(rooms: Rooms, code: str) -> None:
    with rooms.lock_room(code) as room:
        players, grader = snapshot_players(room), rooms.get_grader(room)
    if not (students := [player for player in players if not player.method]):
        st.info("Every player has been removed from this room.")
        return
    with st.spinner("Working out what each move cost…"):
        grader.grade_seasons(players, wait=True)
    table, results = build_ranking(players, grader), grader.results
    st.markdown(f"##### {escape_markdown(review.describe_common_mistake(students, grader))}")
    views = {
        "ranking": ("Ranking", lambda: _render_rankings(room, table, grader)),
        "price-paths": ("Price paths", lambda: _render_price_paths(students, results[0])),
        "heatmaps": ("Heatmaps", lambda: _render_heatmaps(students, results[0])),
        "violins": ("Violins", lambda: _render_violins(students, players[0], results)),
    }
    page.render_tabs(TABS_KEY, views)
    with st.container(horizontal=True, vertical_alignment="center"):
        render_csv_download("gradebook", _build_gradebook(table), "Gradebook", "The file has one row for each student.")
        render_csv_download(
            "moves",
            lambda: review.build_moves_table(players, grader),
            "All moves",
            "Each move of the students and methods, with the best price and the cost.",
        )
        help_text = "The market as it really was, for the explorer."
        render_download_button(
            "True market", "market.toml", lambda: to_toml(room.scenario), type="tertiary", help=help_text
        )


def _build_gradebook(table: pd.DataFrame) -> pd.DataFrame:
    students = table[table["method"] == ""].drop(columns=["seat", "method"])
    return students.assign(optimal_reward=table.loc[table["method"] == "optimal", "reward"].iloc[0])


def _render_rankings(room: Room, table: pd.DataFrame, grader: Grader) -> None:
    titles = {"rank_by_reward": "By reward", "rank_by_decisions": "By the cost of decisions"}
    boards = (
        f"<section><h2>{title}</h2>{ranking.format_ranking_html(table, room, rank_column, LEADER_COUNT)}</section>"
        for rank_column, title in titles.items()
    )
    st.html(f'<div class="room revealed">{"".join(boards)}</div>')
    optimal, students = table[table["method"] == "optimal"].iloc[0], table[table["method"] == ""]
    above_optimal_count = (students["reward"] > optimal["reward"]).sum()
    caption = f"{above_optimal_count} of {len(students)} beat {optimal['name']} on reward. "
    caption += "Rewards are after unit costs. " * bool(room.scenario.dynamics.unit_cost.any())
    caption += "A cost is the expected reward lost against the best price, so luck plays no part in it."
    st.caption(escape_markdown(caption + " In this market it is an estimate." * (not grader.is_exact)))


def _render_price_paths(students: Sequence[PlayerSnapshot], optimal: Result) -> None:
    dynamics, k = optimal.scenario.dynamics, controls.select_typology(optimal.scenario, label_visibility="collapsed")
    student_paths = review.build_student_price_paths(students, dynamics, k)
    figure = build_class_paths_chart(
        student_paths,
        paths.build_price_paths([optimal], k),
        palette.build_result_palette([optimal])[0],
        dynamics,
        k,
        HEIGHT,
    )
    low, high = paths.BAND_QUANTILES
    caption = "Each thin line is one student's season, and thick ones are means. "
    caption += f"The band holds {high - low:.0%} of the optimum's seasons."
    widgets.render_bundle(
        ChartBundle([figure], caption, "class_paths", student_paths, subject=_format_subject(optimal, k))
    )


def _render_heatmaps(students: Sequence[PlayerSnapshot], optimal: Result) -> None:
    dynamics, k = optimal.scenario.dynamics, controls.select_typology(optimal.scenario, label_visibility="collapsed")
    tables = [review.build_class_heatmap(students, dynamics, k), build_heatmap(optimal, k, "price")]
    scale = heatmaps.build_price_scale(dynamics.price_grids[k])
    panels = [heatmaps.build_heatmap_chart(cells, cells["method"].iloc[0], scale, HEIGHT) for cells in tables]
    caption = "Mean prices, by period and stock. A cell that no season reached has no colour."
    widgets.render_bundle_grid(
        ChartBundle(panels, caption, "class_heatmap", pd.concat(tables), scale, _format_subject(optimal, k)), 2, 280
    )


def _format_subject(optimal: Result, k: int | None = None) -> str:
    scenario = optimal.scenario
    return f"A class on {get_table_label(scenario)}" + ("" if k is None else f", {scenario.labels[k]}")


def _render_violins(students: Sequence[PlayerSnapshot], optimal: PlayerSnapshot, results: Sequence[Result]) -> None:
    dynamics = results[0].scenario.dynamics
    periods = [target.period for target in dynamics.targets] or [dynamics.horizon]
    period = periods[
        controls.select_index(
            "Violins", "violins", [f"Period {t}" for t in periods], "The constraint step that is shown.", width=200
        )
    ]
    distributions = review.build_class_violins(students, results, period)
    colours = ((review.CLASS_LABEL, palette.PLAYER_COLOUR), *palette.build_result_palette(results))
    caption = "The class is drawn from the seasons that it played, and each method from all possible ones."
    if dynamics.targets:
        met_summary = f"{review.count_target_met(optimal, period)} of {len(optimal.seasons)}"
        caption += (
            f" Percentages are of seasons that reach the dashed target. "
            f"{optimal.name} did in {met_summary} of the class's."
        )
    figure = build_violin_chart(distributions, colours, f"Revenue after period {period}", HEIGHT)
    widgets.render_bundle(
        ChartBundle([figure], caption, "class_violins", distributions.densities, subject=_format_subject(results[0]))
    )
