"""The Study page's views."""

from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from pricing.charts import palette
from pricing.charts import study as study_charts
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import Palette
from pricing.methods.base import Learner
from pricing.methods.registry import get_available_methods
from pricing.methods.run_config import PAPER_BUDGETS
from pricing.model.formatting import format_fixed, format_number
from pricing.study import claims as paper_claims
from pricing.study import experiments as controlled_experiments
from pricing.study import summary
from pricing.study.grid import PAPER_METHODS, TUNED_METHODS, Grid
from pricing.study.table import load_bundled_runs, parse_runs
from pricing.tabular_io.layout import MAX_BYTES
from pricing.ui.shared import controls, inputs
from pricing.ui.shared.downloads import offer_table
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown, render_bundle_grid, render_table, render_table_footer
from pricing.ui.study.small_study import render_small_study

FAMILIES = {"the-papers": ("The paper's", PAPER_METHODS), "ours": ("Ours", TUNED_METHODS)}
BUDGETS = {"asked-for": ("Asked for", "episodes"), "really-used": ("Really used", "episodes_used")}
MEASURES = {"reward": ("Reward", "reward"), "revenue": ("Revenue", "revenue")}
_FIGURES = {"env1": 1, "env2": 2, "env3": 4, "env4": 6, "env5": 7}
_VIOLIN_FIGURES = {"env2": 3, "env3": 5}
_VERDICT_COLOURS = {"Supported": "green", "Partly supported": "blue", "Contradicted": "red", "Mixed": "orange"}


class Axes(NamedTuple):
    budget: str
    measure: str


def _select_family() -> tuple[str, ...]:
    return controls.render_segmented_control(
        "Settings", "settings", FAMILIES, "The paper's recipes, or this project's defaults."
    )


def _select_axes() -> Axes:
    help_text = "Default PPO finishes an 819-episode rollout whatever the budget."
    budget = controls.render_segmented_control("Episodes", "budget", BUDGETS, help_text)
    return Axes(
        budget,
        controls.render_segmented_control("Measure", "measure", MEASURES, "Reward is after costs and penalties."),
    )


def _select_runs() -> pd.DataFrame:
    """Render the source controls, and return the uploaded runs or else the bundled ones."""

    def on_upload(name: str, content: bytes) -> None:
        st.session_state["study_file"] = name, parse_runs(content)

    with st.popover(
        "Open a study", key="open_study", help="Show a CSV from `pricing study` instead of the bundled results."
    ):
        help_text = "It stays in this tab until you reload."
        inputs.render_file_uploader(
            "A CSV from `pricing study`", "study_box", on_upload, max_upload_size=MAX_BYTES // 10**7, help=help_text
        )
    name, uploaded = st.session_state.get("study_file", ("", None))
    offer_table("All runs", "runs", load_bundled_runs("paper") if uploaded is None else uploaded)
    if uploaded is None:
        return _load_bundled_runs()
    st.caption(escape_markdown(f"Showing {name}."), width="content")
    inputs.render_action_button(
        "Back to bundled results",
        "close_study",
        lambda: st.session_state.pop("study_file", None),
        type="tertiary",
        help="Close your file.",
    )
    return summary.prepare_runs(uploaded)


def _is_bundled() -> bool:
    return "study_file" not in st.session_state


def _select_family_runs() -> pd.DataFrame:
    """Return the bundled runs of the selected family, or all runs of an uploaded file."""
    if not _is_bundled():
        return _select_runs()
    family, runs = _select_family(), _select_runs()
    return runs[runs["method"].isin([*family, "fixed-price"]) & (runs["options"] == "")]


def _create_control_row() -> Any:
    return st.container(horizontal=True, vertical_alignment="bottom")


def render_learning_curves() -> None:
    with _create_control_row():
        axes, runs = _select_axes(), _select_family_runs()
    _render_curves(runs, axes, "summary")


def _render_curves(
    runs: pd.DataFrame, axes: Axes, name: str, colours: Palette | None = None, question: str = ""
) -> None:
    if runs.empty:
        st.info("There are no finished runs for this view.")
        return
    bundle = study_charts.build_learning_curves(runs, axes.measure, axes.budget, name, colours)
    bundle = bundle._replace(subject=f"{question} {bundle.subject}".strip())
    render_bundle_grid(_add_figure_numbers(bundle, runs, _FIGURES) if name == "summary" else bundle, 2, 330)


def _add_figure_numbers(bundle: ChartBundle, runs: pd.DataFrame, figure_numbers: dict[str, int]) -> ChartBundle:
    """Append the paper's figure numbers to the panel headings of the bundled results."""
    numbers = dict(zip(runs["scenario"], runs["definition"].map(figure_numbers).fillna(0).astype(int), strict=True))
    headings = [name + f" · Figure {numbers[name]}" * bool(numbers[name] and _is_bundled()) for name in bundle.headings]
    return bundle._replace(headings=headings)


def render_violins() -> None:
    with _create_control_row():
        runs = _select_family_runs()
    if bundle := study_charts.build_target_violins(runs):
        render_bundle_grid(_add_figure_numbers(bundle, runs, _VIOLIN_FIGURES), 3, 290)
    else:
        st.info("None of these scenarios has a target.")


def render_claims() -> None:
    with _create_control_row():
        family, runs = _select_family(), _select_runs()
    table = paper_claims.evaluate_claims(runs, family)
    rows = ["| The paper's claim | Our verdict, and its measurement with a 95% interval |", "|---|---|"]
    for row in table.itertuples():
        measurement = ""
        if row.verdict != paper_claims.NO_DATA:
            estimate, low, high = (format_number(value, 3) for value in (row.estimate, row.low, row.high))
            measurement = f"{row.measure}: **{estimate}** ({low} to {high}). {row.detail}"
        rows.append(f"| {row.claim} | :{_VERDICT_COLOURS.get(row.verdict, 'gray')}[**{row.verdict}.**] {measurement} |")
    st.markdown("\n".join(rows))
    render_table_footer(
        "Verdicts are computed from the runs, at the budgets asked for. A case is one environment at one budget.",
        "claims",
        table,
    )


def render_experiments() -> None:
    with _create_control_row():
        help_text = "Each changes one setting of the paper's recipe."
        choices = {
            key: (experiment.label, experiment) for key, experiment in controlled_experiments.EXPERIMENTS.items()
        }
        experiment = controls.render_segmented_control("Experiment", "experiment", choices, help_text, wrap=True)
        axes, runs = _select_axes(), _select_runs()
    st.markdown(f"**{experiment.question}**")
    experiment_runs = controlled_experiments.select_experiment_runs(runs, experiment)
    _render_curves(
        experiment_runs, axes, "experiment", palette.build_neutral_palette(experiment.variants), experiment.question
    )
    if len(effects := controlled_experiments.compute_treatment_effects(experiment_runs, experiment)):
        render_table(
            effects, **dict.fromkeys(["change", "low", "high"], lambda points: format_fixed(points, 2, signed=True))
        )
        render_table_footer(
            "The change from the control in points of the optimum (95% confidence interval).", "effects", effects
        )


def render_training_times() -> None:
    with _create_control_row():
        family, runs = _select_family(), _select_runs()
    table = summary.compare_runtimes(runs, family)
    render_table(table, paper_seconds=format_number, our_seconds=lambda seconds: format_fixed(seconds, 3))
    render_table_footer(
        "The paper's Table 1: seconds to train on 2,000 episodes; ours are blank without such runs. "
        "The columns come from different hardware.",
        "times",
        table,
    )


def render_user_study(session: Session) -> None:
    available_methods = get_available_methods()
    learners = {
        name: method.title
        for name, method in available_methods.items()
        if isinstance(method, Learner) or method.is_user_defined
    }
    with _create_control_row():
        help_text = "Each is trained afresh on the sidebar's scenario."
        methods = controls.render_multiselect(
            "Methods", "study_methods", learners, TUNED_METHODS, help_text, wrap=True, width=420
        )
        counts, help_text = {str(count): f"{count:,}" for count in PAPER_BUDGETS}, "Episodes for each run."
        budgets = controls.render_multiselect(
            "Budgets", "budgets", counts, ["40", "200", "1000"], help_text, wrap=True, width=320
        )
        seeds = controls.render_number("Seeds", "seeds", 2, 1, 10, "Runs at each budget.", width=130)
        axes = _select_axes()

    def render_runs(runs: pd.DataFrame) -> None:
        _render_curves(summary.prepare_runs(runs), axes, "own_summary")
        offer_table("All runs", "own_runs", runs)

    grid = Grid(
        [session.scenario], [available_methods[name] for name in methods], list(map(int, budgets)), range(seeds)
    )
    render_small_study(session, "own_study", grid, render_runs)


@st.cache_resource(show_spinner=False)
def _load_bundled_runs() -> pd.DataFrame:
    return summary.prepare_runs(load_bundled_runs("paper"))
