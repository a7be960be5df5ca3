"""One-parameter sweeps, and the search for the minimum penalty."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import streamlit as st

from pricing.charts.bound import FLUID_BOUND, is_near_optimum
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import Figure
from pricing.charts.lines import AxisConfig, add_confidence_band, build_line_chart
from pricing.charts.palette import build_run_palette
from pricing.dp.solve import estimate_solve_runtime
from pricing.editing.edits import SCALE_PATH
from pricing.editing.naming import format_market_name, get_table_label
from pricing.editing.parameters import Parameter, format_parameter_label, get_parameters
from pricing.evaluation.rollouts import estimate_evaluation_runtime
from pricing.methods.custom.reloading import get_registered_methods
from pricing.methods.registry import OPTIMAL
from pricing.model.formatting import format_half_width, format_number
from pricing.model.paths import with_value
from pricing.model.scenario import Scenario
from pricing.runs.preview import is_slow
from pricing.runs.results import APPROXIMATE_DP_TITLE, Result
from pricing.study.penalty import PENALTY_GRID, LeastPenalty, least_penalty
from pricing.study.sweep import Rows, iterate_sweep_rows
from pricing.ui.shared import controls, inputs, live
from pricing.ui.shared.links import Experiment
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import catch_input_errors, render_live_bundle, show_progress
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
from pricing.views.paths import subsample_indexes

MAX_POINT_COUNT, MIN_POINT_COUNT, PREVIEW_POINT_COUNT, HEIGHT = 13, 5, 4, 220
SECONDS_PER_METHOD = 0.75
_REWARD = (
    AxisConfig("reward", "Expected reward", clip_outliers=True),
    "Revenue and salvage, less any costs and penalties.",
)
_SHARE = AxisConfig("share", "Share of the optimum", format=".1~%"), "As a market grows, randomness matters less."
SweepResult = tuple[pd.DataFrame, dict[str, str]]  # the rows, and failure reasons by method name
_BOUND_COLOUR = "#a9a9b8"
_MARKET_SIZE = Parameter(SCALE_PATH, "Market size", "Stock, demand and targets, all multiplied by this.", 1, 1, 100, 1)
_GAP_TO_DP = (
    AxisConfig("behind_dp", "Reward behind DP", zero=True),
    "Against DP on the true demand, for the same customers.",
)
_TARGET_PROBABILITY = (
    AxisConfig("probability_met", "Probability of the target", format=".1~%"),
    "The probability of meeting the target.",
)
_REVENUE = AxisConfig("revenue", "Expected revenue"), "Before penalties."
_PROFIT = AxisConfig("profit", "Expected profit")
_COST = AxisConfig("cost", "Expected cost", zero=True), "The unit costs of the units sold."
_SHORTFALL = AxisConfig("expected_shortfall", "Expected shortfall", zero=True), "Each unit of shortfall costs μ."


class _SweepView(NamedTuple):
    bundles: dict[str, ChartBundle]  # by name
    notes_html: str


def render_sweep(session: Session) -> None:
    parameter, values, target = select_sweep(session)
    search_container = st.container()
    if session.scenario.targets:
        with search_container:
            required_percent, result_container = select_required_percent()
    with catch_input_errors():
        render_sweep_charts(session, parameter, values, target)
    if session.scenario.targets:
        with result_container, catch_input_errors():
            render_penalty_search(session, required_percent, target)


def select_sweep(session: Session) -> tuple[Parameter, list[float], int]:
    """Render the sweep controls, and return the parameter, its values and the reported target's index."""
    scenario = session.scenario
    parameters_by_key = {
        ".".join(map(str, path)): parameter
        for path, parameter in get_parameters(scenario, session.experiment.opened).items()
    }
    parameters_by_key["scale"] = _MARKET_SIZE
    if any(typology.demand.kind != "logit" for typology in scenario.typologies):
        parameters_by_key.pop("market.substitution", None)
    labels = {code: format_parameter_label(scenario, parameter) for code, parameter in parameters_by_key.items()}
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        code = controls.render_select(
            "Sweep", "sweep", labels, "Everything else stays as the sidebar has it.", width=300
        )
        parameter = parameters_by_key[code]
        bounds = _select_range(session, code, parameter)
        target = select_target(scenario)
    if parameter.path == SCALE_PATH:
        values = np.geomspace(
            *bounds, MIN_POINT_COUNT if scenario.targets or scenario.world.has_effects else MAX_POINT_COUNT - 1
        )
    else:
        values = np.linspace(*bounds, _choose_point_count(session))
    return (
        parameter,
        np.unique(values.round().astype(int) if isinstance(parameter.value, int) else values).tolist(),
        target,
    )


def _choose_point_count(session: Session) -> int:
    """Return the largest point count within `SECONDS_PER_METHOD`. Each count gives round step sizes."""
    mdp = session.scenario.world
    seconds_per_point = estimate_solve_runtime(mdp, INTERACTIVE_BUDGET) + estimate_evaluation_runtime(
        mdp, INTERACTIVE_BUDGET
    )
    counts = () if _has_simulated_user_method(session) else (MAX_POINT_COUNT, 7)
    return next((count for count in counts if count * seconds_per_point <= SECONDS_PER_METHOD), MIN_POINT_COUNT)


def _has_simulated_user_method(session: Session) -> bool:
    """Return whether a selected user-defined method has no policy table and must be simulated."""
    user_experiment = replace(
        session.experiment,
        methods=tuple(name for name in session.experiment.methods if name in get_registered_methods()),
    )
    return bool(user_experiment.methods) and not all(
        result.policy.is_tabulable for result in session.compare_methods(user_experiment).results
    )


def select_target(scenario: Scenario, **options: Any) -> int:
    names = [f"Period {target.period}" for target in scenario.targets]
    help_text = "The target whose shortfall and probability are shown."
    return controls.select_index("Target to report", "report", names, help_text, width=160, **options)


def _select_range(session: Session, code: str, parameter: Parameter) -> tuple[float, float]:
    """Render the range slider. The link stores `code` too, so another parameter starts at its full range."""
    value_type, bounds = type(parameter.step), (parameter.low, parameter.high)
    with suppress(ValueError):
        stored_code, low, high = session.view.get("range", "").split("~")
        if stored_code == code and parameter.low <= float(low) <= float(high) <= parameter.high:
            bounds = float(low), float(high)
    bounds = value_type(bounds[0]), value_type(bounds[1])
    inputs.render_bound_widget(
        st.slider,
        "Range",
        "range",
        bounds,
        lambda new_bounds: session.view.update(range=f"{code}~{new_bounds[0]}~{new_bounds[1]}"),
        min_value=parameter.low,
        max_value=parameter.high,
        step=parameter.step,
        format=inputs.get_slider_format(parameter.high),
        help="The values to sweep over.",
        width=320,
    )
    return bounds


def render_sweep_charts(session: Session, parameter: Parameter, values: list[float], target: int) -> None:
    def get_view(draft: Session) -> _SweepView:
        is_preview = draft.request_preview() and len(values) > PREVIEW_POINT_COUNT
        indexes = subsample_indexes(len(values), PREVIEW_POINT_COUNT if is_preview else len(values))
        points = [values[index] for index in indexes]
        return draft.get_or_compute(
            ("sweep view", draft.experiment, draft.link.baseline, parameter, tuple(points), target),
            lambda: _build_view(draft, parameter, points, target, is_preview),
        )

    def build_chart(name: str, draft: Session) -> ChartBundle | str:
        return get_view(draft).bundles.get(name, "")

    with st.container():
        view = get_view(session)
    live.render_live_part("sweep_notes", lambda draft: get_view(draft).notes_html)
    grid = st.grid(2, min_column_width=330)
    for name in view.bundles:
        with grid.cell():
            render_live_bundle(name, partial(build_chart, name))


def _build_view(
    session: Session, parameter: Parameter, values: list[float], target: int, is_preview: bool
) -> _SweepView:
    scenario = session.scenario
    rows, failures = _run_sweep(session, session.experiment, parameter, values, target)
    baseline_rows, notes = _sweep_baseline(session, parameter, values, target)
    notes += [f"{name} lacks points. {reason}" for name, reason in failures.items()]
    notes += _build_notes(rows, values)
    notes += ["Reward and revenue are discounted to period 1."] * (
        scenario.discount < 1 or parameter.path == ("discount",)
    )
    table = (
        rows if baseline_rows is None else pd.concat([rows.assign(baseline=False), baseline_rows.assign(baseline=True)])
    )
    table = table.assign(parameter=format_parameter_label(scenario, parameter))
    if scenario.targets and parameter.path[-1] != "period":
        table["target_period"] = scenario.targets[target].period
    subject = " ".join([f"{get_table_label(scenario)}.", *notes]).removesuffix(".")
    bundles = {
        f"sweep_{name}": ChartBundle([figure], caption, f"sweep_{name}", table, subject=subject)
        for name, (figure, caption) in _build_figures(scenario, parameter, rows, baseline_rows).items()
    }
    mark = f"<mark>Preview</mark> at {len(values)} values. " * is_preview
    return _SweepView(bundles, f'<p class="caption">{mark}{escape(" ".join(notes))}&nbsp;</p>')


def _build_figures(
    scenario: Scenario, parameter: Parameter, rows: pd.DataFrame, baseline_rows: pd.DataFrame | None = None
) -> dict[str, tuple[Figure, str]]:
    """Return each figure and its caption, keyed by the name of its download."""
    x = AxisConfig(
        "value",
        format_parameter_label(scenario, parameter),
        integer_ticks=isinstance(parameter.value, int),
        log=parameter.path == SCALE_PATH,
    )
    if has_cost := pd.concat([rows, baseline_rows])["cost"].any():
        rows = rows.assign(profit=rows["revenue"] - rows["cost"])
        baseline_rows = (
            None
            if baseline_rows is None
            else baseline_rows.assign(profit=baseline_rows["revenue"] - baseline_rows["cost"])
        )
    colours, figures = build_run_palette(pd.concat([rows, baseline_rows])), {}
    style: dict[str, Any] = {"points": True, "dashed": baseline_rows, "height": HEIGHT}
    measures = (
        [_REWARD, _TARGET_PROBABILITY, _REVENUE, _SHORTFALL, _GAP_TO_DP]
        if scenario.targets
        else [_REWARD, _GAP_TO_DP, _REVENUE]
    )
    measures += [_COST] if has_cost else []
    for y, caption in [_SHARE, *measures] if parameter.path == SCALE_PATH else measures:
        chart_colours, chart_style = colours, style
        if y in (_REWARD[0], _SHARE[0]) and len(bound := _build_fluid_bound_rows(rows)):
            chart_colours = (*colours, (FLUID_BOUND, _BOUND_COLOUR))
            chart_style = style | {"dashed": pd.concat([baseline_rows, bound])}
        figures[y.column] = (
            build_line_chart(add_confidence_band(rows, y.column), x, y, chart_colours, "title", **chart_style),
            caption,
        )
    if scenario.targets:
        figure = build_line_chart(
            rows, _TARGET_PROBABILITY[0], _PROFIT if has_cost else _REVENUE[0], colours, "title", order="value", **style
        )
        figures["trade_off"] = figure, "Each dot is one value of the sweep, and up and to the right is better."
    return figures


def _build_fluid_bound_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the fluid bound, or none if it lies far above the methods' rewards."""
    best = rows.loc[rows.groupby("value")["reward"].idxmax()].dropna(subset="fluid_bound")
    line = best.assign(
        title=FLUID_BOUND, reward=best["fluid_bound"], share=best["share"] * best["fluid_bound"] / best["reward"]
    )
    return line if is_near_optimum(best["fluid_bound"].max(), best["reward"].max()) else line[:0]


def _sweep_baseline(
    session: Session, parameter: Parameter, values: list[float], target: int
) -> tuple[pd.DataFrame | None, list[str]]:
    baseline = session.link.baseline
    if baseline is None:
        return None, []
    name = format_market_name(baseline.scenario, reference=session.scenario)
    if parameter.path in (SCALE_PATH, *get_parameters(baseline.scenario)) and len(baseline.scenario.targets) == len(
        session.scenario.targets
    ):
        with suppress(InputError):
            rows, _ = _run_sweep(
                session, replace(baseline, methods=session.experiment.methods), parameter, values, target
            )
            return rows, [f"Dashed is the baseline: {name}."]
    return None, [f"The baseline, {name}, cannot be swept in this way, and is not drawn."]


def _build_notes(rows: pd.DataFrame, values: list[float]) -> list[str]:
    """Return notes on omitted values, confidence bands and frozen methods."""
    notes, valid_count = [], rows["value"].nunique()
    if valid_count < len(values):
        notes.append(f"{len(values) - valid_count} of {len(values)} values make no valid scenario, and are left out.")
    if (rows["reward_margin"] > 0).any():
        notes.append("Bands are 95% confidence intervals. All methods share the Monte Carlo seasons.")
    if rows["frozen"].any():
        notes.append("A frozen method learnt on one market, and gets no data from the others.")
    return notes


def _run_sweep(
    session: Session, experiment: Experiment, parameter: Parameter, values: list[float], target: int
) -> SweepResult:
    failures: dict[str, str] = {}

    def compare(scenario: Scenario) -> list[Result]:
        comparison = session.compare_methods(experiment.with_scenario(scenario), use_cache=False)
        failures.update({entry.name: entry.reason for entry in comparison.entries if not isinstance(entry, Result)})
        return comparison.plotted_results

    def compute_rows() -> SweepResult:
        rows = []
        with show_progress(session, "Sweeping…") as update:
            for completed_count, point_rows in enumerate(
                iterate_sweep_rows(compare, experiment.scenario, parameter.path, values, target), 1
            ):
                rows += point_rows
                update(completed_count / len(values))
        return _build_sweep_table(rows).assign(scenario=get_table_label(experiment.scenario)), failures

    return session.get_or_compute(("sweep", experiment, parameter.path, tuple(values), target), compute_rows)


def _build_sweep_table(sweep_rows: Rows) -> pd.DataFrame:
    """Return the rows sorted by value, with one title per series."""
    rows = pd.DataFrame(sorted(sweep_rows, key=lambda row: row["value"]))
    # An agent is one series, including at the value that it was trained on.
    frozen = rows.groupby("name")["frozen"].transform("any")
    titles = rows["title"].mask(frozen, "Frozen " + rows["name"])
    # DP is also one series, although its title depends on the solver.
    is_dp = rows["method"] == OPTIMAL.name
    if titles[is_dp].nunique() > 1:
        is_approximate = (titles[is_dp] == APPROXIMATE_DP_TITLE).any()
        titles = titles.mask(is_dp, "DP, in part approximate" if is_approximate else "DP, in part on a grid")
    return rows.assign(title=titles)


def select_required_percent() -> tuple[int, Any]:
    """Return the required target probability in percent, and a container to fill after the charts."""
    with st.container(border=True, horizontal=True, vertical_alignment="center", gap="medium", key="answer"):
        help_text = "The least penalty μ under which the optimal policy meets the target this often."
        required_percent = controls.render_slider(
            "How often should the target be met?", "often", 70, 1, 100, help_text, format="%d%%", width=280
        )
        return required_percent, st.container(horizontal=True, vertical_alignment="center", key="verdict")


def render_penalty_search(session: Session, required_percent: int, target: int) -> None:
    help_text = "Each μ takes a solve, and this scenario's are slow. The search can take minutes."
    if is_slow(session.scenario) and not controls.render_toggle(
        "Search for the least μ", "search_mu", help_text, session.private_view
    ):
        return
    with show_progress(session, "Trying each μ…") as update:
        search_result = least_penalty(session.scenario, required_percent / 100, target, update)
    st.markdown(_format_search_result(search_result, required_percent), width="stretch")
    if (penalty := search_result.penalty) is not None:

        def apply() -> None:
            session.edit_scenario(with_value(session.scenario, ("target", target, "penalty"), penalty))
            session.view["report"] = str(target + 1)

        is_applied = session.scenario.targets[target].penalty == penalty
        inputs.render_action_button(
            f"Set μ = {format_number(penalty)}",
            "apply_mu",
            apply,
            disabled=is_applied,
            help="Set the sidebar's penalty μ to this value.",
        )


def _format_search_result(search_result: LeastPenalty, required_percent: int) -> str:
    interval = format_half_width(100 * search_result.margin, 1)
    probability_text = f"meets the target {search_result.probability:.1%}{interval} of the time."
    if search_result.penalty is not None:
        summary = (
            f"**μ = {format_number(search_result.penalty)}** is the least on the slider that does: "
            f"it {probability_text}"
        )
    elif search_result.highest_possible is not None and search_result.highest_possible < required_percent / 100:
        summary = "**No μ does that.**"
    else:
        summary = (
            f"**No μ that was tried, up to {format_number(PENALTY_GRID[-1])}, does that.** The best {probability_text}"
        )
    if search_result.highest_possible is not None:
        bound_text = "The most that any policy can reach is" if search_result.highest_is_exact else "No policy exceeds"
        summary += f" {bound_text} **{search_result.highest_possible:.1%}**."
    return summary
