"""Summaries of a study's runs."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from pricing.evaluation.policy_evaluation import Distribution
from pricing.methods.registry import METHODS
from pricing.study.intervals import estimate_statistic
from pricing.study.table import parse_runs
from pricing.tabular_io.reading import read_file
from pricing.tabular_io.writing import to_csv
from pricing.utils.errors import InputError

MEASURE_TITLES = {"reward": "Expected reward", "gap": "Gap", "learning_regret": "Learning regret"}

# The paper's Table 1: seconds at 2,000 episodes on its authors' hardware, for DP, DQN, A2C and PPO.
PAPER_SECONDS = {"env1": (0.2, 4, 6, 16), "env2": (1208, 5, 8, 22), "env3": (1211, 5, 8, 22), "env4": (178, 4, 6, 16)}


def load_runs(study: str | Path | pd.DataFrame) -> pd.DataFrame:
    """Parse and validate a study's CSV file or table."""
    return parse_runs(to_csv(study) if isinstance(study, pd.DataFrame) else read_file(Path(study)))


def select_measured_runs(runs: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return the rows of `prepare_runs` that have a value of `measure`. Raise `InputError` if none has."""
    if runs.empty:
        raise InputError("This study has no finished run.")
    if runs[measure].isna().all():
        raise InputError(
            f"This study has no value of {measure}."
            + " Planners and runs trained on another scenario have none, and older releases did not record it:"
            " run learners into a new file with 'pricing study --out FILE'." * (measure == "learning_regret")
        )
    return runs[runs[measure].notna()]


def list_regret_notes(runs: pd.DataFrame) -> list[str]:
    """Return the notes on how regret was measured, each prefixed with its scenarios unless it applies to all."""
    notes = []
    for note, scenarios in runs[runs["learning_regret_note"] != ""].groupby("learning_regret_note")["scenario"]:
        is_universal = scenarios.nunique() == runs["scenario"].nunique()
        notes.append(str(note) if is_universal else f"{'; '.join(sorted(set(scenarios)))}: {note}")
    return notes


def prepare_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the successful runs, with a title, the first target's probability and the share of the bound.

    Runs that were trained on another scenario are grouped under a separate scenario name.
    """
    runs = runs[runs["error"] == ""]
    titles = runs["method"].map(_build_titles(set(runs["method"]))).astype(str)
    titles = titles.mask(runs["options"] != "", titles + ": " + runs["options"])
    reference = runs["upper_bound"] - runs["grid_margin"].fillna(0)
    # Runs of one scenario may have different upper bounds; the minimum is the tightest.
    bound = reference.groupby(runs["fingerprint"]).transform("min")
    scenario_names = _build_unique_names(runs, "scenario", "fingerprint")
    training_names = _build_unique_names(runs, "trained_on", "trained_fingerprint")
    short_training_names = training_names.str.replace(r"^(Env \d): .*", r"\1", regex=True)
    is_ambiguous = training_names.groupby(short_training_names).transform("nunique") > 1
    short_training_names = short_training_names.mask(is_ambiguous, training_names)
    return runs.assign(
        scenario=scenario_names.mask(training_names != "", scenario_names + ", trained on " + short_training_names),
        title=titles,
        met=[float(text.split()[0]) if text else np.nan for text in runs["probability_met"]],
        upper_bound=bound,
        gap=runs["gap"] - (reference - bound),
        grid_margin=0.0,
        bound_is_optimum=runs.groupby("fingerprint")["bound_is_optimum"].transform("any"),
        share=100 * runs["reward"] / bound.where(bound > 0),
    )


def _build_unique_names(runs: pd.DataFrame, name_column: str, fingerprint_column: str) -> pd.Series:
    """Return one name per fingerprint, with a suffix where two fingerprints share a name."""
    names = runs.groupby(fingerprint_column)[name_column].transform("first")
    return names.mask(
        runs[fingerprint_column].groupby(names).transform("nunique") > 1,
        names + " #" + runs[fingerprint_column].str[1:7],
    )


def _build_titles(methods: set[str]) -> dict[str, str]:
    """Title a user-defined method by its function's name, or by its full name if that title is not unique."""
    titles = {name: METHODS[name].title if name in METHODS else name.rpartition(":")[2] for name in methods}
    title_counts = Counter(
        title.casefold() for title in ({name: method.title for name, method in METHODS.items()} | titles).values()
    )
    return {
        name: title if name in METHODS or title_counts[title.casefold()] == 1 else name
        for name, title in titles.items()
    }


def compute_learning_curves(runs: pd.DataFrame, measure: str = "reward", budget: str = "episodes") -> pd.DataFrame:
    """Return the mean and standard deviation over seeds. A run that serves several budgets counts once."""
    unique_runs = runs.drop_duplicates(["scenario", "title", budget, "seed"])
    table = unique_runs.groupby(["scenario", "title", budget], as_index=False).agg(
        runs=(measure, "size"), mean=(measure, "mean"), sd=(measure, "std"),
        probability_met=("met", "mean"), seconds=("seconds", "mean"), optimum=("upper_bound", "first"),
    )  # fmt: skip
    std = table["sd"].fillna(0)
    return table.assign(low=table["mean"] - std, high=table["mean"] + std, measure=measure)


def compute_confidence_curves(runs: pd.DataFrame, measure: str, budget: str) -> pd.DataFrame:
    """Return the mean over seeds and its confidence interval. A run that serves several budgets counts once."""
    keys = ["scenario", "title", budget]
    groups = runs.drop_duplicates([*keys, "seed"]).groupby(keys)[measure]
    rows = [(*key, len(samples), *estimate_statistic(samples)) for key, samples in groups]
    return pd.DataFrame(rows, columns=[*keys, "runs", "mean", "low", "high"]).assign(measure=measure)


def select_median_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each method's run with the median reward at its largest budget."""
    max_budget_runs = runs[runs["episodes"] == runs.groupby("title")["episodes"].transform("max")]
    max_budget_runs = max_budget_runs[max_budget_runs["revenue_quantiles"] != ""].sort_values("reward")
    groups = max_budget_runs.groupby("title")
    return max_budget_runs[groups.cumcount() == groups["seed"].transform("size") // 2].sort_values("title")


def parse_revenue_distribution(run: pd.Series) -> Distribution:
    values = np.array(run["revenue_quantiles"].split(), float)
    return Distribution(values, np.full(len(values), 1 / len(values)))


def compare_runtimes(runs: pd.DataFrame, method_names: tuple[str, ...]) -> pd.DataFrame:
    """Tabulate the runtimes in the paper's Table 1 beside the mean seconds of `runs`."""
    default_runs = runs[(runs["episodes"] == 2000) & (runs["options"] == "") & (runs["trained_on"] == "")]
    mean_seconds = default_runs.groupby(["definition", "method"])["seconds"].mean()
    rows = [
        (f"Env {preset[-1]}", METHODS[method].title, paper_seconds, mean_seconds.get((preset, method), np.nan))
        for preset, seconds in PAPER_SECONDS.items()
        for method, paper_seconds in zip(method_names, seconds, strict=True)
    ]
    return pd.DataFrame(rows, columns=["environment", "method", "paper_seconds", "our_seconds"])
