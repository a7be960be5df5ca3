"""A study's table for a paper: estimates by scenario, method and budget, and paired differences from a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pricing.study.intervals import INTERVAL_DESCRIPTION, compute_interquartile_mean, estimate_statistic
from pricing.study.summary import MEASURE_TITLES, list_regret_notes, load_runs, prepare_runs, select_measured_runs
from pricing.study.table_formats import format_latex_table, format_text_table
from pricing.tabular_io.writing import to_csv
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

SUMMARY_MEASURES = ("reward", "gap", "learning_regret")
MAX_OVERVIEW_ROWS = 60
_GROUP_COLUMNS = ["scenario", "title", "method", "options", "episodes"]
_HEADERS = {"runs": "Runs", "mean": "Mean", "iqm": "IQM", "pairs": "Pairs", "difference": "Difference"}


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The result of `summarize`. It prints as text.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per scenario, method and budget, with `runs`, `mean` and `iqm` (the interquartile mean). A baseline adds
        `pairs` and `difference`. Each estimate's interval is in the columns with the suffixes `_low` and `_high`.
    notes : tuple of str
        What the table measures, and which runs it excludes.
    """

    table: pd.DataFrame
    notes: tuple[str, ...]

    def to_text(self) -> str:
        """Format the table for a terminal.

        Returns
        -------
        str
            One aligned block per scenario, and the notes.
        """
        return format_text_table(self.table, self._get_headers(), self.notes)

    def to_csv(self) -> str:
        """Format the table for a spreadsheet.

        Returns
        -------
        str
            `table` with 12 significant digits. A name that would be read as a formula starts with an apostrophe.
        """
        return to_csv(self.table).decode()

    def to_latex(self) -> str:
        """Format the table for a paper.

        Returns
        -------
        str
            A `tabular` that requires the package booktabs, with the notes as comments.
        """
        return format_latex_table(self.table, self._get_headers(), self.notes)

    def __repr__(self) -> str:
        return self.to_text().rstrip()

    def _get_headers(self) -> dict[str, str]:
        return {name: header for name, header in _HEADERS.items() if name in self.table}


@validate_arguments
def summarize(
    study: str | Path | pd.DataFrame,
    measure: str = "reward",
    baseline: str | None = None,
    episodes: Sequence[int] | None = None,
) -> Summary:
    """Estimate each method's mean and interquartile mean over seeds, with 95% bootstrap confidence intervals.

    Parameters
    ----------
    study : str, Path or pandas.DataFrame
        The path of a study's CSV file, or the table that `run_study` returns.
    measure : {'reward', 'gap', 'learning_regret'}
        The quantity to summarize.
    baseline : str, optional
        A method of the study, with any options, as in "ppo-paper:n_steps=100". Its value is subtracted from that of
        each run with the same scenario, budget and seed. A planner is paired with every budget and seed.
    episodes : list of int, optional
        The budgets to include, by default all. Planners are always included.

    Returns
    -------
    Summary
        The table, which can be formatted as text, CSV or LaTeX.

    Raises
    ------
    InputError
        If `study` is unreadable or has no value of `measure`, or if it lacks `baseline` or one of `episodes`.
    """
    if measure not in SUMMARY_MEASURES:
        raise InputError(f"measure: should be one of {', '.join(SUMMARY_MEASURES)}, not {measure!r}.")
    all_runs = load_runs(study)
    finished_runs = prepare_runs(all_runs)
    baseline_title = None if baseline is None else _find_baseline_title(finished_runs, baseline)
    if episodes is not None:
        if missing := set(episodes) - set(finished_runs["episodes"]):
            budgets = ", ".join(map(str, sorted(set(finished_runs["episodes"])))) or "none"
            raise InputError(f"episodes: no finished run has the budget {min(missing)}. Budgets: {budgets}.")
        finished_runs, all_runs = (runs[runs["episodes"].isin([0, *episodes])] for runs in (finished_runs, all_runs))
    runs = select_measured_runs(finished_runs, measure)
    notes = [f"{MEASURE_TITLES[measure]}: mean and interquartile mean (IQM), with {INTERVAL_DESCRIPTION}."]
    if baseline_title is not None:
        runs = runs.assign(difference=_compute_paired_differences(runs, measure, baseline_title))
        notes.append(f"Difference: method minus {baseline_title}, paired by scenario, budget and seed.")
    rows = []
    for row, group in _group_runs(runs):
        row |= {"measure": measure, "runs": len(group)} | _estimate_columns("mean", group[measure])
        row |= _estimate_columns("iqm", group[measure], is_interquartile=True)
        if baseline_title is not None:
            row |= {"baseline": baseline_title, "pairs": group["difference"].count()}
            row |= _estimate_columns("difference", group["difference"])
        rows.append(row)
    table = pd.DataFrame(rows)
    notes += _describe_limitations(table, runs, [measure])
    return Summary(table, (*notes, *describe_excluded_runs(all_runs, finished_runs, measure)))


def format_overview(all_runs: pd.DataFrame) -> str:
    """Return the mean of each measure at each method's largest budget, or "" if no run has finished."""
    if (runs := prepare_runs(all_runs)).empty:
        return ""
    runs = runs[runs["episodes"] == runs.groupby(["scenario", "title"])["episodes"].transform("max")]
    measures = [name for name in SUMMARY_MEASURES if runs[name].notna().any()]
    groups, rows = _group_runs(runs), []
    for row, group in groups[:MAX_OVERVIEW_ROWS]:
        for measure in measures:
            row |= _estimate_columns(measure, group[measure])
        rows.append(row | {"runs": len(group)})
    table = pd.DataFrame(rows)
    notes = [f"Means at each method's largest budget, with {INTERVAL_DESCRIPTION}."]
    notes += _describe_limitations(table, runs, measures)
    if "learning_regret" in measures:
        notes += _describe_missing_values(runs, "learning_regret")
    if len(groups) > len(rows):
        notes.append(f"These are the first {len(rows)} of {len(groups):,} rows.")
    return format_text_table(table, {"runs": "Runs"} | {name: MEASURE_TITLES[name] for name in measures}, notes)


def _group_runs(runs: pd.DataFrame) -> list[tuple[dict[str, object], pd.DataFrame]]:
    return [(dict(zip(_GROUP_COLUMNS, key, strict=True)), group) for key, group in runs.groupby(_GROUP_COLUMNS)]


def _estimate_columns(name: str, samples: pd.Series, is_interquartile: bool = False) -> dict[str, float]:
    value, low, high = estimate_statistic(samples, compute_interquartile_mean if is_interquartile else np.mean)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _find_baseline_title(runs: pd.DataFrame, baseline: str) -> str:
    """Return the title of the variant that `baseline` names, by its method and options in any order, or by title."""
    specs = {}
    for method, options, title in runs[["method", "options", "title"]].drop_duplicates().itertuples(index=False):
        specs[f"{method}:{options}" if options else method] = title
        requested_options = baseline.removeprefix(f"{method}:")
        if options and requested_options != baseline and set(requested_options.split(",")) == set(options.split(",")):
            return str(title)
    titles = {title.casefold(): title for title in specs.values()}
    if (title := specs.get(baseline) or titles.get(baseline.casefold())) is None:
        raise InputError(
            f"baseline: {baseline!r} has no finished run in this study. Methods: {'; '.join(sorted(specs)) or 'none'}."
        )
    return str(title)


def _compute_paired_differences(runs: pd.DataFrame, measure: str, baseline_title: str) -> pd.Series:
    """Return each run's `measure` minus the baseline's, or NaN for unpaired runs and the baseline's own."""
    is_baseline = runs["title"] == baseline_title
    if not is_baseline.any():
        raise InputError(f"baseline: {baseline_title} has no value of {measure} in the selected runs.")
    baseline_runs = runs[is_baseline]
    keys = ["scenario", "episodes", "seed"] if baseline_runs["episodes"].any() else ["scenario"]
    baseline_values = runs[keys].join(baseline_runs.groupby(keys)[measure].mean(), on=keys)[measure]
    return (runs[measure] - baseline_values).mask(is_baseline)


def _describe_limitations(table: pd.DataFrame, runs: pd.DataFrame, measures: list[str]) -> list[str]:
    sample_sizes = table.loc[table["episodes"] > 0].filter(["runs", "pairs"])
    conditions = {
        "A single run has no interval.": (table["runs"] == 1).any(),
        "With fewer than 10 seeds, the intervals are too narrow.": sample_sizes.isin(range(2, 10)).any(axis=None),
        "Some rewards are simulated: see reward_margin in the study.": (runs["reward_margin"] > 0).any(),
        "Where the optimum is unknown, the gap is measured from an upper bound.": (
            "gap" in measures and not runs["bound_is_optimum"].all()
        ),
    }
    notes = [note for note, is_applicable in conditions.items() if is_applicable]
    return notes + (list_regret_notes(runs) if "learning_regret" in measures else [])


def describe_excluded_runs(all_runs: pd.DataFrame, finished_runs: pd.DataFrame, measure: str) -> list[str]:
    """Return notes that count the failed runs by method, and the learners' runs without `measure`."""
    failure_counts = all_runs.loc[all_runs["error"] != "", "method"].value_counts().sort_index()
    counts = ", ".join(f"{count:,} of {method}" for method, count in failure_counts.items())
    return [f"Failed runs are left out: {counts}."] * bool(counts) + _describe_missing_values(finished_runs, measure)


def _describe_missing_values(runs: pd.DataFrame, measure: str) -> list[str]:
    missing_count = int((runs[measure].isna() & (runs["episodes"] > 0)).sum())
    return [f"Learners' runs without a value of {measure}: {missing_count:,}."] * bool(missing_count)
