"""Tests on scenarios that differ from the presets: the files in `tests/hard` and random scenarios."""

from fractions import Fraction

import numpy as np
import pytest

import pricing
from benchmarks.markets import generate_random_market
from benchmarks.robustness import run_trial
from pricing.dp.approximate.decomposed import solve_lagrangian_decomposition
from pricing.dp.approximate.partial_decomposition import solve_partial_decomposition
from pricing.dp.exact.joint import solve_joint_tables
from pricing.dp.revenue_axis import RevenueAxis
from pricing.dp.solve import solve_mdp
from pricing.estimation.data_collection import collect_data
from pricing.estimation.model_selection import fit_demand
from pricing.estimation.residuals import compute_corrected_rates
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.market import Market
from pricing.model.mdp import PricingMDP
from pricing.study.scaling import build_scaled_scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario
from tests.helpers.paths import HARD_MARKETS_DIRECTORY

PRICE_GRID = {"min": 50, "max": 150, "count": 11}


def load_hard_scenario(name):
    return pricing.load_scenario(HARD_MARKETS_DIRECTORY / f"{name}.toml")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["late-peak", "kinked", "early-sell-out"])
@pytest.mark.parametrize("seed", range(3))
def test_fitted_dp_fits_peaked_and_kinked_demand(name, seed):
    assert pricing.run(load_hard_scenario(name), "fitted-dp", 2000, seed).gap_share < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [59, 61, 120, 700])
def test_fitted_dp_detects_weekly_cycle_at_any_horizon(horizon):
    season = np.resize([1, 1, 1, 1, 2, 4, 3.0], horizon).tolist()
    result = pricing.run(
        build_single_typology_scenario(
            40, horizon, PRICE_GRID, kind="exponential", alpha=200 / horizon, beta=0.02, season=season
        ),
        "fitted-dp",
    )
    assert "a cycle of 7" in result.method_output.fit.demands[0].form and result.gap_share < 0.002


def test_fitted_dp_detects_drifting_price_sensitivity():
    dynamics = build_single_typology_scenario(30, 20, PRICE_GRID, kind="linear", alpha=1, beta=0).dynamics
    mdp = PricingMDP.from_rates(
        dynamics,
        [np.maximum(5 - 0.035 * (1 - 0.5 * np.arange(1, 21)[:, None] / 20) * dynamics.price_grids[0], 0)],
        [1],
        [0],
    )
    fit = fit_demand(collect_data(Market(mdp, 0), 2000, 0, paced=True)[0][0])
    policy = solve_mdp(PricingMDP.from_rates(dynamics, [compute_corrected_rates(fit)], [1], [0])).policy
    assert fit.response.drifts and evaluate_policy(mdp, policy).expected_reward > 0.998 * solve_mdp(mdp).value


def test_fitted_dp_estimates_overdispersion_under_heavy_censoring():
    result = pricing.run(
        build_single_typology_scenario(4, 6, PRICE_GRID, kind="linear", alpha=2, beta=0.01, dispersion=2.5), "fitted-dp"
    )
    assert result.method_output.fit.demands[0].dispersion == pytest.approx(2.5, rel=0.12)


def test_paced_exploration_observes_late_periods_unlike_paper_method():
    def count_late_observations(method):
        records = pricing.run(load_hard_scenario("early-sell-out"), method).method_output.fit.demands[0].records
        return records.count[records.time == 24].sum()

    assert count_late_observations("fitted-dp") > 500 and count_late_observations("fitted-dp-paper") < 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(80))
def test_sequential_relaxation_brackets_optimum(seed):
    scenario = build_random_scenario(seed, typology_count=2 + seed % 2, targets=1 + seed % 3)
    mdp, optimum = scenario.world, solve_mdp(scenario.world).value
    for axis in (RevenueAxis(mdp.dynamics.tick), RevenueAxis(Fraction("0.37"), coarse=True)):
        for group_count in range(2, mdp.dynamics.typology_count + 1):
            bound, policy = solve_joint_tables(mdp, axis, group_count)
            assert bound + 1e-9 >= optimum >= evaluate_policy(mdp, policy).expected_reward - 1e-9


@pytest.mark.parametrize("seed", range(20))
def test_sequential_relaxation_is_exact_for_one_period(seed):
    fields = build_random_scenario(seed, typology_count=3, targets=0).model_dump()
    for typology in fields["typology"]:
        typology["demand"]["season"] = None
    scenario = pricing.Scenario(**fields | {"horizon": 1, "target": [{"period": 1, "revenue": 4, "penalty": 5}]})
    bound, policy = solve_joint_tables(scenario.world, RevenueAxis(scenario.dynamics.tick), 3)
    assert (
        bound
        == pytest.approx(NaiveSolver(scenario).compute_value())
        == pytest.approx(pricing.evaluate(scenario, policy).expected_reward)
    )


@pytest.mark.parametrize(
    "scenario",
    [load_hard_scenario("rare-miss"), pricing.with_value(pricing.load_scenario("env2"), ("target", 0, "penalty"), 20)],
)
def test_decomposition_gap_is_small_under_large_penalty(scenario):
    result = pricing.run(scenario, "decomposed-dp")
    assert result.reference.exact and result.gap_share < 0.03


@pytest.mark.slow
def test_six_typology_policy_outperforms_fixed_price_with_bounded_gap():
    result = pricing.run(load_hard_scenario("six-typologies-steep-penalty"), "optimal")
    assert result.reward.value > 1.4 * 1446 and result.gap_share < 0.11


@pytest.mark.slow
def test_solver_handles_one_high_variance_typology_among_many():
    def build_typology(inventory, prices, rates):
        return {"inventory": inventory, "prices": prices, "demand": {"kind": "table", "rates": rates}}

    flats, parking = build_typology(4, [500, 1000, 2000], [2, 0.6, 0.25]), build_typology(8, [5, 10, 15], [1, 0.7, 0.3])
    targets = [{"period": 2, "revenue": 500, "penalty": 20}, {"period": 6, "revenue": 2500, "penalty": 20}]
    flats_only_value = NaiveSolver(pricing.Scenario(horizon=8, typology=[flats], target=targets)).compute_value()
    result = pricing.run(pricing.Scenario(horizon=8, typology=[flats, *[parking] * 7], target=targets), "optimal")
    # Parking at the fixed price 10 earns over 50 a typology, and can only lower the penalties.
    assert result.reward.value > flats_only_value + 7 * 50


@pytest.mark.slow
def test_partial_decomposition_brackets_optimum(monkeypatch):
    monkeypatch.setattr("pricing.dp.approximate.partial_decomposition.MIN_RISK", -1)
    mdps = [build_random_scenario(seed, typology_count=2 + seed % 2, targets=1 + seed % 3).world for seed in range(60)]
    solutions = [
        (mdp, solve_partial_decomposition(mdp, solve_lagrangian_decomposition(mdp)[1]))
        for mdp in mdps
        if mdp.dynamics.binding_targets
    ]
    assert sum(solution is not None for _, solution in solutions) > 50
    for mdp, solution in solutions:
        if solution:
            assert (
                solution[0] + 1e-9 >= solve_mdp(mdp).value >= evaluate_policy(mdp, solution[1]).expected_reward - 1e-9
            )


@pytest.mark.slow
def test_sequential_relaxation_is_skipped_when_decomposition_gap_is_small():
    assert (
        pricing.solve(build_scaled_scenario(2, 200)).value
        == pricing.run(build_scaled_scenario(2, 200), "decomposed-dp").method_output.solution.value
    )


@pytest.mark.slow
def test_sweep_approximates_batch_result_for_prices_in_cents():
    scenario = load_hard_scenario("four-typologies-in-cents")
    (row,) = pricing.sweep(scenario, ("horizon",), [6]).to_dict("records")
    assert row["reward"] == pytest.approx(2931, rel=0.03)
    assert solve_mdp(scenario.world, INTERACTIVE_BUDGET).value == pytest.approx(2988, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20_000, 20_006))
def test_policy_reward_is_between_fixed_price_and_upper_bound(seed):
    for row in run_trial(
        generate_random_market(seed, typologies=2 + seed % 6, penalty=20), ["optimal", "decomposed-dp"]
    ):
        assert row["below_fixed"] <= row["noise"] + 1e-9 and row["to_bound"] >= -2 * row["margin"] - 1e-9


def test_cli_reports_reward_below_fixed_price(cli):
    assert "Earns less than a fixed price." in cli("run", "env2", "--method", "dqn-paper", "--pretrained")[1]
    assert "Earns less" not in cli("run", "env2", "--method", "dqn", "--pretrained")[1]


@pytest.mark.slow
def test_large_inventory_is_evaluated_exactly_on_reachable_states():
    scenario = pricing.with_value(load_hard_scenario("large-stock"), ("horizon",), 12)
    result = pricing.run(scenario, "optimal")
    assert result.evaluation.exact and result.evaluation.expected_reward == pytest.approx(
        result.reference.value, rel=1e-10
    )


def test_oversized_scenario_is_rejected_before_training(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pricing.rl.training.train", lambda *_: pytest.fail("It trained."))
    path = HARD_MARKETS_DIRECTORY / "too-large-to-solve.toml"
    status, _, errors = cli("run", path, "--method", "ppo", "--episodes", 100, "--save-agent", tmp_path / "a.npz")
    assert status == 2 and "Shrink" in errors


@pytest.mark.slow
def test_policy_selection_accounts_for_rare_large_fee():
    mdp = load_hard_scenario("ruinous-fee").world
    assert evaluate_policy(mdp, solve_mdp(mdp, INTERACTIVE_BUDGET).policy, seasons=200_000, seed=3).expected_reward > 0


def test_lagrangian_policy_is_optimal_at_near_zero_demand():
    scenario = build_single_typology_scenario(
        8, 50, [60, 100, 150], [(50, 50, 20)], kind="exponential", alpha=3e-5, beta=0.025
    )
    assert (
        solve_lagrangian_decomposition(scenario.world)[1](1, [8]).tolist()
        == pricing.solve(scenario).policy(1, [8]).tolist()
        == [60]
    )
