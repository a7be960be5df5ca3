"""The paper's figures for any study: learning curves, and revenue violins at the first target."""

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import altair as alt
import pandas as pd

from pricing.charts import palette
from pricing.charts.bound import build_fluid_bound_annotation
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import Figure, Palette
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.charts.log_curves import build_log_curve_panel
from pricing.charts.violins import build_violin_chart
from pricing.methods.run_config import PAPER_BUDGETS
from pricing.model.files import PRESETS, load_scenario, scenario_from_dict
from pricing.study import summary
from pricing.study.intervals import INTERVAL_DESCRIPTION
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_type
from pricing.views import violins as violin_view

MAX_PANELS, MAX_CAPTION_NAMES = 12, 6
LOG_MEASURES = ("gap", "learning_regret")
_TICKS = (10, 20, 40, 100, 200, 400, 1000, 2000, 20_000, 200_000)


def _list_scenarios(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row of `runs` per scenario, with the presets first."""
    return runs.drop_duplicates("scenario").sort_values(["definition", "scenario"]).set_index("scenario")


def _format_subject(names: list[str]) -> str:
    return (
        "; ".join(names) if len(names) <= MAX_CAPTION_NAMES else f"{len(names)} scenarios, as their panels are headed"
    )


def build_learning_curves(
    runs: pd.DataFrame, measure: str, budget: str, name: str, colours: Palette | None = None
) -> ChartBundle:
    """Plot `runs`, as filtered by `summary.prepare_runs`, with a panel for each of the first `MAX_PANELS` scenarios."""
    compute_curves = summary.compute_confidence_curves if measure in LOG_MEASURES else summary.compute_learning_curves
    table, scenarios = compute_curves(runs, measure, budget), _list_scenarios(runs)
    colours, plotted = colours or palette.build_run_palette(runs), scenarios.head(MAX_PANELS)
    panels = [
        _build_learning_curve_panel(table[table["scenario"] == scenario_name], scenario_row, measure, budget, colours)
        for scenario_name, scenario_row in plotted.iterrows()
    ]
    description = "Lines are means over seeds; bands are one standard deviation."
    if measure in LOG_MEASURES:
        description = f"Lines are means; bands and bars are {INTERVAL_DESCRIPTION}."
        description += " A single run has no interval." * bool(((table["runs"] == 1) & (table[budget] > 0)).any())
        has_few_seeds = (table["runs"].between(2, 9) & (table[budget] > 0)).any()
        description += " With fewer than 10 seeds, the intervals are too narrow." * bool(has_few_seeds)
    if measure == "learning_regret":
        description = " ".join([description, *summary.list_regret_notes(runs)])
    qualifier = " of the market that they were trained on" * bool((runs["trained_on"] != "").any())
    description += f" Dashed methods know the demand{qualifier}." * bool((runs["episodes"] == 0).any())
    description += f" The first {MAX_PANELS} scenarios are drawn." * (len(scenarios) > MAX_PANELS)
    return ChartBundle(
        panels, description, name, table, subject=_format_subject(list(plotted.index)), headings=list(plotted.index)
    )


def _build_learning_curve_panel(
    rows: pd.DataFrame, scenario_row: pd.Series, measure: str, budget: str, colours: Palette
) -> Figure:
    learners, planners = rows[rows[budget] > 0], rows[rows[budget] == 0]
    x_limits = [learners[budget].min(), learners[budget].max()] if len(learners) else list(PAPER_BUDGETS[::5])
    # A log axis needs a nonzero range, so the range around a single budget is widened.
    x_limits = x_limits if x_limits[0] < x_limits[1] else [x_limits[0] / 2, x_limits[0] * 2]
    ticks = (
        _TICKS
        if sum(x_limits[0] <= tick <= x_limits[1] for tick in _TICKS) > 1
        else tuple(sorted({*x_limits, *learners[budget]}))
    )
    title = f"Episodes {'asked for' if budget == 'episodes' else 'really used'} (log scale)"
    x_axis = AxisConfig(budget, title, log=True, ticks=ticks, domain=(x_limits[0], x_limits[1]))
    planner_lines = pd.concat(planners.assign(**{budget: limit}) for limit in x_limits)
    if measure in LOG_MEASURES:
        reference = "optimum" if scenario_row["bound_is_optimum"] else "upper bound"
        y_title = f"Gap to {reference}" if measure == "gap" else summary.MEASURE_TITLES[measure]
        return build_log_curve_panel(learners, planner_lines, x_axis, y_title, colours)
    bound_line = pd.DataFrame(
        {
            "mean": [scenario_row["upper_bound"]],
            "label": "Optimum" if scenario_row["bound_is_optimum"] else "Upper bound",
            "at_right": False,
        }
    )
    return build_line_chart(
        learners,
        x_axis,
        AxisConfig("mean", f"Expected {measure}", clip_outliers=True),
        colours,
        "title",
        points=True,
        height=220,
        levels=pd.concat(
            [bound_line, _compute_fluid_bound_line(scenario_row["definition"], scenario_row["upper_bound"])]
        )
        if measure == "reward"
        else None,
        dashed=planner_lines,
    )


@lru_cache(maxsize=64)
def _compute_fluid_bound_line(definition: str, optimum: float) -> pd.DataFrame | None:
    with suppress(ValueError, RecursionError):
        scenario = load_scenario(definition) if definition in PRESETS else scenario_from_dict(json.loads(definition))
        return build_fluid_bound_annotation(scenario, "mean", optimum).line
    return None


def build_target_violins(runs: pd.DataFrame) -> ChartBundle | None:
    """Plot the revenue distributions at the first target, or return None if no scenario has a target."""
    groups = [summary.select_median_runs(runs[runs["scenario"] == name]) for name in _list_scenarios(runs).index]
    if not (groups := [group for group in groups if len(group)][:MAX_PANELS]):
        return None
    panels, tables, colours = [], [], palette.build_run_palette(runs)
    for group in groups:
        revenues = {run["title"]: summary.parse_revenue_distribution(run) for _, run in group.iterrows()}
        outlines = violin_view.build_violins(
            revenues, group["target"].iloc[0], group["met"].tolist(), bandwidths_per_range=14
        )
        panels.append(build_violin_chart(outlines, tuple(pair for pair in colours if pair[0] in revenues), ""))
        run_metadata = group[["scenario", "title", "episodes"]].rename(columns={"title": "method"})
        tables.append(outlines.densities.merge(outlines.markers).merge(run_metadata))
    table, names = pd.concat(tables), [group["scenario"].iloc[0] for group in groups]
    budgets = table.loc[table["episodes"] > 0, "episodes"].unique()
    budget_label = f"{budgets[0]:,} episodes" if len(budgets) == 1 else "its largest budget"
    description = "Revenue at the first target" + f", for each learner's median seed at {budget_label}" * bool(
        len(budgets)
    )
    description += ". The share reaches the dashed target."
    return ChartBundle(panels, description, "study_violins", table, subject=_format_subject(names), headings=names)


def build_paper_figures(runs: pd.DataFrame, measure: str, budget: str) -> dict[str, ChartBundle]:
    """Return the figures by file stem, split into pages of at most `MAX_PANELS` scenarios."""
    if measure not in (measures := ("reward", "revenue", *LOG_MEASURES)):
        raise InputError(f"measure: should be one of {', '.join(measures)}, not {measure!r}.")
    finished_runs = summary.prepare_runs(runs)
    runs, stem = summary.select_measured_runs(finished_runs, measure), measure if measure in LOG_MEASURES else "curves"
    # Colours are assigned before filtering, so that a method has the same one for every measure.
    colours = tuple(pair for pair in palette.build_run_palette(finished_runs) if pair[0] in set(runs["title"]))
    names, figures = _list_scenarios(runs).index, {}
    for page, start in enumerate(range(0, len(names), MAX_PANELS), 1):
        page_runs, suffix = runs[runs["scenario"].isin(names[start : start + MAX_PANELS])], f"-{page}" * (page > 1)
        figures[f"{stem}{suffix}"] = build_learning_curves(page_runs, measure, budget, stem, colours)
        if measure not in LOG_MEASURES and (violin_bundle := build_target_violins(page_runs)):
            figures[f"violins{suffix}"] = violin_bundle
    return figures


def plot(
    study: str | Path | pd.DataFrame, measure: str = "reward", episodes_used: bool = False
) -> dict[str, alt.ConcatChart]:
    """Build the paper's figures from a study.

    Parameters
    ----------
    study : str, Path or pandas.DataFrame
        The path of a study's CSV file, or the table that `run_study` returns.
    measure : {'reward', 'revenue', 'gap', 'learning_regret'}
        The quantity on the y axis of the learning curves. The last two have a log axis and 95% confidence bands.
    episodes_used : bool
        Whether the x axis shows the episodes actually used instead of the requested budgets.

    Returns
    -------
    dict[str, altair.ConcatChart]
        `curves`, and `violins` if a scenario has a target; or only `gap` or `learning_regret`, for those measures.
        Each holds up to 12 scenarios, and further ones are in `curves-2`, `violins-2` and so on.

    Raises
    ------
    InputError
        If `study` is unreadable or has no value of `measure`, or if `measure` is invalid.
    """
    validate_type("study", study, str | Path | pd.DataFrame)
    runs = summary.load_runs(study)
    figures = build_paper_figures(runs, measure, "episodes_used" if episodes_used else "episodes")
    return {name: bundle.to_altair() for name, bundle in figures.items()}
