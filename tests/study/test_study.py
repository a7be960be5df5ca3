import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import stats

import pricing
from pricing.methods.registry import METHODS
from pricing.study import claims, experiments, scaling, summary
from pricing.study.grid import PAPER_METHODS, TUNED_METHODS, Grid, Task, Variant, build_named_grid
from pricing.study.measure import run_task
from pricing.study.table import KEY_COLUMNS, load_bundled_runs, parse_runs
from pricing.tabular_io.writing import to_csv
from tests.helpers.browser_driver import find_free_port
from tests.helpers.naive import build_single_typology_scenario

ENV4 = pricing.load_scenario("env4")
SMALL_GRID = Grid(
    [pricing.with_value(ENV4, ("name",), '=1+1, "x"')], ["fitted-dp", "a2c-paper", "optimal"], [10, 30], [0, 1]
)


def select_deterministic_columns(runs):
    return runs.drop(columns=["seconds", "megabytes", "libraries"]).reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "budgets"), [("a2c-paper", (5, 41, 100)), ("ppo-paper", (40, 400, 1000))])
def test_checkpoint_equals_run_with_smaller_budget(method, budgets):
    checkpoint_rows = run_task(Task(ENV4, Variant(METHODS[method]), budgets, 3))
    separate_rows = [run_task(Task(ENV4, Variant(METHODS[method]), (budget,), 3))[0] for budget in budgets]
    assert [(row["reward"], row["episodes_used"]) for row in checkpoint_rows] == [
        (row["reward"], row["episodes_used"]) for row in separate_rows
    ]
    assert checkpoint_rows[0]["reward"] != checkpoint_rows[-1]["reward"]


def test_dqn_is_retrained_for_each_budget():
    assert [task.budgets for task in Grid([ENV4], ["dqn-paper"], [10, 30], [0]).build_tasks()] == [(10,), (30,)]


@pytest.mark.slow
def test_results_are_independent_of_worker_count_and_names_are_escaped(tmp_path):
    serial_runs, parallel_runs = (
        pricing.run_study(SMALL_GRID, tmp_path / f"{worker_count}.csv", worker_count) for worker_count in (1, 2)
    )
    pd.testing.assert_frame_equal(
        select_deterministic_columns(serial_runs), select_deterministic_columns(parallel_runs)
    )
    assert len(serial_runs) == 9 and set(serial_runs["scenario"]) == {'=1+1, "x"'}
    assert (tmp_path / "1.csv").read_text().splitlines()[1].startswith("\"'=1+1")


@pytest.mark.slow
@pytest.mark.parametrize("truncated_bytes", [3, 40, 200, 420])
def test_truncated_study_file_resumes_only_missing_runs(tmp_path, truncated_bytes):
    path, recomputed_rows = tmp_path / "runs.csv", []
    original = pricing.run_study(SMALL_GRID, path, 1)
    path.write_bytes(path.read_bytes()[:-truncated_bytes])
    resumed = pricing.run_study(SMALL_GRID, path, 1, progress=lambda done, total, rows: recomputed_rows.extend(rows))
    pd.testing.assert_frame_equal(select_deterministic_columns(resumed), select_deterministic_columns(original))
    assert len(recomputed_rows) == 1


def test_failed_run_is_reported_and_other_runs_finish(tmp_path, cli):
    path = tmp_path / "runs.csv"
    methods = ("--methods", "ppo-generalist", "fitted-dp")
    status, _, errors = cli(
        "study", "--scenarios", "env5", *methods, "--episodes", 10, "--seeds", 1, "--workers", 1, "--out", path
    )
    assert status == 1 and "only the shapes" in errors
    assert parse_runs(path.read_bytes())["reward"].notna().tolist() == [True, False]


def test_study_does_not_overwrite_unrelated_file(tmp_path, cli):
    path = tmp_path / "mine.csv"
    path.write_text("price,units\n1,2\n")
    assert cli("study", "--out", path)[0] == 2 and path.read_text() == "price,units\n1,2\n"


@pytest.mark.slow
def test_study_resumes_without_data_loss_after_processes_are_killed(tmp_path):
    path = tmp_path / "runs.csv"
    command = [sys.executable, "-m", "pricing", "study", "--scenarios", "env3", "--methods", "fitted-dp"]
    command += ["--seeds", "12", "--workers", "2", "--out", str(path)]

    def wait_for_rows(row_count):
        while not path.exists() or path.read_bytes().count(b"\n") <= row_count:
            assert study_process.poll() is None
            time.sleep(0.02)
        return [child for child in study_process.children() if "popen_loky" in " ".join(child.cmdline())]

    study_process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    wait_for_rows(3)[0].kill()
    workers = wait_for_rows(20)
    study_process.kill()
    study_process.wait()
    partial_runs = parse_runs(path.read_bytes())
    assert subprocess.run(command).returncode == 0
    final_runs = parse_runs(path.read_bytes())
    assert len(final_runs) == 72 and (final_runs["error"] == "").all()
    assert len(partial_runs.merge(final_runs, on=[*KEY_COLUMNS, "seconds"])) == len(partial_runs)
    assert not [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def dask_cluster(tmp_path):
    """Yield the address, a scheduler with no task retries, and a function that adds a single-thread worker."""
    address, processes, working_directory = f"tcp://127.0.0.1:{find_free_port()}", [], tmp_path / "cluster"
    working_directory.mkdir()
    dashboard_flags = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *dashboard_flags]
        processes.append(subprocess.Popen(command, cwd=working_directory, env=environment, stderr=subprocess.DEVNULL))
        return processes[-1]

    yield (
        address,
        start_process("scheduler", "--host", address),
        lambda: start_process("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"),
    )
    for process in processes:
        process.kill()
        process.wait()
    assert not list(working_directory.rglob("*.csv"))


@pytest.mark.slow
def test_late_single_thread_cluster_runs_all_tasks_remotely(tmp_path, dask_cluster, monkeypatch):
    address, _, add_worker = dask_cluster
    (method_path := tmp_path / "mine.py").write_text("import pricing\nflat = pricing.planner(lambda _: lambda *_: 1.3)")
    grid = replace(
        SMALL_GRID, methods=[*SMALL_GRID.methods, f"{method_path}:flat", pricing.planner(lambda _: lambda *_: 1.4)]
    )
    local_runs = pricing.run_study(grid, tmp_path / "local.csv", 1)
    assert local_runs["method"].str.contains(":").sum() == 2 * len(grid.scenarios) and not local_runs["error"].any()
    monkeypatch.setattr("pricing.study.measure._run_and_evaluate", lambda _: pytest.fail("It ran here."))
    add_worker()
    pd.testing.assert_frame_equal(
        select_deterministic_columns(pricing.run_study(grid, tmp_path / "remote.csv", scheduler=address)),
        select_deterministic_columns(local_runs),
    )


@pytest.mark.slow
def test_cluster_failure_raises_input_error_and_keeps_finished_rows(tmp_path, dask_cluster, monkeypatch):
    (address, scheduler, add_worker), path = dask_cluster, tmp_path / "runs.csv"
    grid = Grid([ENV4], ["a2c"], [2000], range(40))
    with monkeypatch.context() as patch, pytest.raises(pricing.InputError, match="no worker"):
        patch.setattr("pricing.study.cluster.WORKER_TIMEOUT_SECONDS", 1)
        pricing.run_study(grid, path, scheduler=address)
    workers, reported_rows = [add_worker()], []

    def inject_failures(done, total, rows):
        reported_rows.extend(rows)
        if len(reported_rows) == 1:
            workers[0].kill()
            workers.append(add_worker())
        elif len(reported_rows) > 1 and not rows[0].get("error") and any(row.get("error") for row in reported_rows):
            scheduler.kill()

    with pytest.raises(pricing.InputError, match="is lost"):
        pricing.run_study(grid, path, scheduler=address, progress=inject_failures)
    runs = parse_runs(path.read_bytes())
    assert len(runs) == len(reported_rows) and runs["error"].str.contains("kept dying").any()


def test_study_csv_with_semicolons_and_decimal_commas_parses_identically():
    runs = load_bundled_runs("paper").sample(40, random_state=0).reset_index(drop=True)
    csv_text = runs.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    pd.testing.assert_frame_equal(
        parse_runs(f"My study\r\n\r\n{csv_text}".encode("utf-8-sig")), parse_runs(to_csv(runs))
    )


@pytest.mark.parametrize(("grid", "file"), [("full", "paper"), ("experiments", "paper"), ("scaling", "scaling")])
def test_bundled_results_cover_their_grids(grid, file):
    bundled_keys = set(load_bundled_runs(file)[KEY_COLUMNS].itertuples(index=False, name=None))
    assert {
        (task.scenario.fingerprint, task.variant.method.name, task.variant.options, budget, task.seed, "")
        for task in build_named_grid(grid).build_tasks()
        for budget in task.budgets
    } <= bundled_keys


def test_bundled_run_is_reproducible_from_its_row():
    row = (
        load_bundled_runs("paper")
        .query("definition == 'env2' and method == 'fitted-dp-paper' and options == ''")
        .iloc[7]
    )
    result = pricing.run(
        pricing.load_scenario(row["definition"]), row["method"], int(row["episodes"]), int(row["seed"])
    )
    assert result.evaluation.expected_reward == pytest.approx(row["reward"], abs=1e-8)


@pytest.mark.parametrize("preset", claims.ENVIRONMENTS)
def test_tuned_agents_halve_gap_of_paper_agents_in_bundled_study(preset):
    runs = load_bundled_runs("paper").query("definition == @preset and options == '' and episodes in (0, 2000)")
    mean_gaps = runs.groupby("method")["gap"].mean()
    assert all(mean_gaps[name] <= mean_gaps[f"{name}-paper"] / 2 for name in TUNED_METHODS[1:])
    assert mean_gaps[list(TUNED_METHODS[1:])].min() < mean_gaps["fixed-price"]


def test_welch_interval_matches_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 10)) * [[1], [3]]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert claims.compute_welch_interval(first, second)[1:3] == pytest.approx(tuple(expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 0.1, 100.0])
def test_constant_sample_has_zero_width_interval(value):
    assert claims.compute_mean_interval(np.full(3, value))[:3] == pytest.approx((value,) * 3)


def test_claim_verdicts_depend_on_run_data():
    runs = summary.prepare_runs(load_bundled_runs("paper"))

    def compute_verdict(shift):
        shifted_runs = runs.assign(share=runs["share"] + shift * (runs["method"] == "fitted-dp-paper"))
        return claims.evaluate_claims(shifted_runs, PAPER_METHODS)["verdict"][0]

    assert (compute_verdict(100), compute_verdict(-200)) == ("Supported", "Contradicted")
    assert set(claims.evaluate_claims(runs.head(3), PAPER_METHODS)["verdict"]) == {claims.NO_DATA}
    for experiment in experiments.EXPERIMENTS.values():
        effects = experiments.compute_treatment_effects(
            experiments.select_experiment_runs(runs, experiment), experiment
        )
        assert len(effects) == 4 * 6 * (len(experiment.variants) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(("revenue", "min_probability"), [(6, 0.57), (6, 0.59), (5.5, 0.68), (7, 0.35), (4, 0.88)])
def test_least_penalty_is_smallest_sufficient_slider_value(revenue, min_probability):
    scenario = pricing.with_value(ENV4, ("target", 0, "revenue"), revenue)
    result = pricing.least_penalty(scenario, min_probability)
    penalties = np.arange(round(10 * result.penalty) + 1) / 10
    probabilities = pricing.sweep(scenario, ("target", 0, "penalty"), penalties)["probability_met"]
    assert (
        result.probability == probabilities.iloc[-1] >= min_probability and (probabilities[:-1] < min_probability).all()
    )
    assert (revenue, min_probability) != (6, 0.57) or result.penalty == 1.1


def test_scaling_recommendations_match_docs():
    recommendations = scaling.recommend_methods(
        scaling.summarize_by_size(summary.prepare_runs(load_bundled_runs("scaling")), "typologies-k")
    )
    assert (
        recommendations["if_demand_is_known"].str.split(":").str[0].tolist() == ["Exact DP"] * 3 + ["Decomposed DP"] * 4
    )


def test_least_penalty_is_none_for_unattainable_probability():
    result = pricing.least_penalty(ENV4, 0.9)
    assert result.penalty is None and result.probability <= result.highest_possible < 0.708


@pytest.mark.slow
def test_least_penalty_is_minimal_beyond_default_slider_range():
    scenario = build_single_typology_scenario(1, 1, [1, 100], [(1, 1, 0)], kind="linear", alpha=2, beta=0.015)
    low_price_probability, high_price_probability = 1 - np.exp(-1.985), 1 - np.exp(-0.5)  # probabilities of a sale
    assert (
        pricing.least_penalty(scenario, 0.8).penalty
        == np.ceil(
            (100 * high_price_probability - low_price_probability) / (low_price_probability - high_price_probability)
        )
        == 83
    )
