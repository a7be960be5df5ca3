"""A study's table and log curves, against hand-computed values and the t interval."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pricing
from pricing.charts.study import build_paper_figures
from pricing.study.intervals import estimate_statistic
from pricing.study.summary import prepare_runs
from pricing.study.summary_table import format_overview
from pricing.study.table import FORMAT_VERSION, build_runs_table
from pricing.tabular_io.writing import to_csv


def build_rows(method, rewards, **columns):
    """Return one row per seed, with an optimum of 200. A reward of None is a failed run."""
    defaults = {"scenario": "Shop", "fingerprint": "fshop", "episodes": 40, "episodes_used": 40, "upper_bound": 200}
    defaults |= {"method": method, "bound_is_optimum": True, "version": FORMAT_VERSION}
    return [
        defaults
        | {"seed": seed}
        | ({"error": "failed"} if reward is None else {"reward": reward, "revenue": reward, "gap": 200 - reward})
        | columns
        for seed, reward in enumerate(rewards)
    ]


def summarize_rows(rows, **arguments):
    return pricing.summarize(build_runs_table(rows), **arguments)


def test_mean_and_interquartile_mean_match_hand_computed_values():
    rows = build_rows("ppo", [100, 1, 2, 3, 4, 5, 10, 11], learning_regret=7)
    for measure, expected in {"reward": [17, 5.5], "gap": [183, 194.5], "learning_regret": [7, 7]}.items():
        assert summarize_rows(rows, measure=measure).table[["mean", "iqm"]].to_numpy().tolist() == [expected]


def test_interval_matches_t_interval_on_normal_data():
    values = np.random.default_rng(1).normal(50, 4, 400)
    expected = stats.t.interval(0.95, 399, values.mean(), stats.sem(values))
    estimate = estimate_statistic(pd.Series(values))
    assert estimate[1:] == pytest.approx(expected, abs=0.1 * stats.sem(values))
    assert estimate == estimate_statistic(pd.Series(values[::-1]))


@pytest.mark.filterwarnings("error")
def test_one_seed_has_no_interval_and_identical_values_have_zero_width():
    summary = summarize_rows(build_rows("dqn", [3]) + build_rows("ppo", [0.1] * 3))
    np.testing.assert_equal(summary.table[["mean_low", "iqm_high"]].to_numpy(), [[np.nan] * 2, [0.1] * 2])
    assert "nan" not in summary.to_text() + summary.to_latex() + summary.to_csv()


def test_differences_pair_by_scenario_budget_and_seed():
    rows = build_rows("dqn", [10, None, 50, 90]) + build_rows("ppo", [12, 70, 52])[::-1]
    rows += build_rows("dqn", [1, 2], episodes=80) + build_rows("ppo", [6, 7], episodes=80)
    rows += build_rows("ppo", [1, 2], scenario="Stall", fingerprint="fstall")
    summary = summarize_rows(rows, baseline="dqn")
    actual = summary.table.query("method == 'ppo'")[["runs", "pairs", "difference_low", "difference_high"]]
    np.testing.assert_equal(actual.to_numpy(), [[3, 2, 2, 2], [2, 2, 5, 5], [2, 0, np.nan, np.nan]])
    assert "Failed runs are left out: 1 of dqn." in summary.notes


def test_planner_baseline_pairs_with_every_run():
    rows = build_rows("optimal", [200], episodes=0, episodes_used=0) + build_rows("ppo", [190, 180])
    table = summarize_rows(rows, baseline="optimal", episodes=[40]).table.set_index("method")
    assert table.loc["ppo", ["pairs", "difference"]].tolist() == [2, -15]


def test_options_and_training_markets_are_separate_rows():
    rows = build_rows("ppo", [1]) + build_rows("ppo", [5], options="gamma=1,n_steps=9")
    for index in (1, 2):
        rows += build_rows("ppo", [10 * index], trained_on=f"Env 1: stock {index}", trained_fingerprint=f"f{index}")
    table = summarize_rows(rows, baseline="ppo:n_steps=9,gamma=1").table
    np.testing.assert_equal(table[["mean", "difference"]].to_numpy().T, [[1, 5, 10, 20], [-4, *[np.nan] * 3]])


def test_gap_is_measured_from_tightest_bound():
    rows = build_rows("dqn", [150]) + build_rows("ppo", [150], upper_bound=180, gap=30)
    assert summarize_rows(rows, measure="gap").table["mean"].tolist() == [30, 30]


def test_regret_notes_and_missing_values_are_reported():
    rows = build_rows("ppo", [1], learning_regret=5, learning_regret_note="From DP.") + build_rows("dqn", [1, 2])
    assert summarize_rows(rows, measure="learning_regret").notes[-2:] == (
        "From DP.",
        "Learners' runs without a value of learning_regret: 2.",
    )
    figures = build_paper_figures(build_runs_table(rows), "learning_regret", "episodes")
    assert "From DP." in figures["learning_regret"].description


def test_user_names_stay_text():
    rows = build_rows("a.py:[x]_1", [1], scenario="=1+1 & 5% \\input{x}\n$μ$")
    summary = summarize_rows(rows, baseline="a.py:[x]_1")
    assert r"\textit{=1+1 \& 5\% \textbackslash{}input\{x\} \$$\mu$\$}" in summary.to_latex()
    assert r"\quad [x]\_1 & 40" in summary.to_latex()
    assert next(csv.DictReader(io.StringIO(summary.to_csv())))["scenario"].startswith("'=1+1 & 5%")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"measure": "learning_regret"}, "no value of learning_regret"),
        ({"measure": "profit"}, "should be one of reward, gap, learning_regret"),
        ({"baseline": "dqn"}, "'dqn' has no finished run in this study. Methods: ppo."),
        ({"episodes": [41]}, "Budgets: 40."),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(pricing.InputError, match=message):
        summarize_rows(build_rows("ppo", [1]) + build_rows("dqn", [None]), **arguments)


def test_overview_shows_largest_budget_and_accepts_only_failures():
    rows = build_rows("ppo", [1]) + build_rows("ppo", [150], episodes=80, learning_regret=9)
    assert re.search(r"regret\n +PPO +80 +1 +150.0 +50.0 +9.0\n\n", format_overview(build_runs_table(rows)))
    assert format_overview(build_runs_table(build_rows("ppo", [None]))) == ""


def test_command_replaces_other_content_only_with_force(cli, tmp_path):
    (study_path := tmp_path / "runs.csv").write_bytes(to_csv(build_runs_table(build_rows("ppo", [1]))))
    command = ("summarize", study_path, "--out", output_path := tmp_path / "table.tex")
    assert [cli(*command)[0], cli(*command)[0], cli(*command, "--measure", "gap")[0]] == [0, 0, 2]
    assert r"\quad PPO & 40 & 1 & 1.000" in output_path.read_text()
    assert cli(*command, "--measure", "gap", "--force")[0] == 0 and "199.0" in output_path.read_text()
    assert cli("summarize", study_path, "--out", study_path, "--force")[0] == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rewards", [[200, 200], [201, 200], [200, 190]])
def test_log_curves_mark_nonpositive_gaps(rewards):
    rows = build_rows("ppo", rewards) + build_rows("ppo", [200, 200], episodes=80)
    bundle = build_paper_figures(build_runs_table(rows), "gap", "episodes")["gap"]
    tables = bundle.panels[0].tables
    assert bundle.table["mean"].tolist() == [200 - np.mean(rewards), 0]
    assert (tables["main"][["mean", "low", "high"]] > 0).all(axis=None)
    assert tables["under"]["actual"].tolist() == [gap for gap in bundle.table["mean"] if gap <= 0]


def test_study_bound_has_grid_margin_and_shares_do_not(tmp_path):
    scenario = pricing.load_scenario("retailer")
    runs = pricing.run_study(pricing.Grid([scenario], ["optimal", "fixed-price"]), tmp_path / "study.csv", 1)
    solution = pricing.solve(scenario)
    assert runs["upper_bound"].tolist() == pytest.approx([solution.upper_bound] * 2) and solution.grid_margin > 0
    assert prepare_runs(runs)["upper_bound"].tolist() == pytest.approx([solution.value] * 2)
