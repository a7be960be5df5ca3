import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from scipy import stats

import pricing
from pricing.dp.approximate.decomposed import solve_lagrangian_decomposition
from pricing.dp.approximate.lagrangian import LagrangianRelaxation
from pricing.dp.exact import joint_step
from pricing.dp.exact.joint import solve_joint_tables
from pricing.dp.independent_demand import solve_with_rounded_revenue
from pricing.dp.revenue_axis import RevenueAxis
from pricing.dp.solve import compute_max_target_probability, solve_mdp
from pricing.model.files import scenario_from_dict
from pricing.model.sales_distribution import build_sales_distribution
from pricing.study.scaling import build_scaled_scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario

OPTIMA = {
    "env1": 12.1399881368, "env2": 15.3948247461, "env3": 25.0798908523,
    "env4": 11.2731514086, "env5": 12.2481496308, "env5-printed": 19.9998381887,
}  # fmt: skip


@pytest.mark.parametrize("preset", OPTIMA)
def test_matches_the_reference_optima(preset):
    solution = pricing.solve(pricing.load_scenario(preset))
    assert solution.exact
    assert solution.value == pytest.approx(OPTIMA[preset], abs=1e-8)


def test_matches_rao_and_jelvis():
    scenario = build_single_typology_scenario(12, 8, [1.0, 0.7, 0.5, 0.3], kind="table", rates=[0.5, 1.0, 1.5, 2.5])
    rule = pricing.policy_from_rule(scenario, lambda t, n, r: np.select([n < 2, n < 5, n < 8], [1.0, 0.7, 0.5], 0.3))
    assert pricing.solve(scenario).value == pytest.approx(5.6394473777, abs=1e-9)
    assert pricing.evaluate(scenario, rule).expected_reward == pytest.approx(4.9052942187, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("units", "limit"), [(1, 2.397895), (5, 7.298220), (10, 9.460500)])
def test_approaches_gallego_and_van_ryzin_from_below(units, limit):
    def compute_optimum(horizon, price_count):
        grid = {"min": 0, "max": 6, "count": price_count}
        return pricing.solve(
            build_single_typology_scenario(
                units, horizon, grid, kind="exponential", alpha=10 * math.e / horizon, beta=1
            )
        ).value

    assert (
        compute_optimum(10, 13)
        < compute_optimum(100, 61)
        < compute_optimum(1000, 301)
        < limit
        < compute_optimum(1000, 301) + 0.005
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(120))
def test_matches_a_naive_solver(seed):
    scenario = build_random_scenario(seed)
    solution, optimum = pricing.solve(scenario), NaiveSolver(scenario).compute_value()
    assert solution.exact
    assert solution.value == pytest.approx(optimum, abs=1e-9)
    assert pricing.evaluate(scenario, solution.policy).expected_reward == pytest.approx(optimum, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_threaded_solve_matches_serial_solve(seed, monkeypatch):
    scenario = build_random_scenario(seed, targets=2)
    serial = pricing.policy_table(scenario, pricing.solve(scenario).policy)
    monkeypatch.setattr(joint_step, "MIN_THREADED_WORK", 0)
    monkeypatch.setattr(joint_step, "CPU_COUNT", 3)
    np.testing.assert_allclose(pricing.policy_table(scenario, pricing.solve(scenario).policy), serial, atol=1e-10)


def _compute_joint_tables(mdp):
    return solve_joint_tables(mdp, RevenueAxis(mdp.dynamics.tick))[1].joint_tables


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_pruning_preserves_values_and_actions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    typologies = [
        {
            "inventory": int(rng.integers(0, 7)),
            "prices": {"min": 0.5, "max": 0.5 + 0.25 * (count - 1), "count": count},
            "salvage": float(rng.choice([0, 0.3])),
            "demand": {"kind": "table", "rates": np.sort(rng.uniform(0, 2, count))[::-1].tolist()},
        }
        for count in rng.integers(2, 9, rng.integers(2, 5)).tolist()
    ]
    targets = [
        {"period": period, "revenue": period * float(rng.uniform(1, 4)), "penalty": 3 * (seed % 3), "fee": 2}
        for period in (2, 4)
    ]
    mdp = scenario_from_dict({"horizon": 5, "discount": 0.95, "typology": typologies, "target": targets}).world
    monkeypatch.setattr(joint_step, "MIN_PRUNED_WORK", np.inf)
    unpruned_tables = _compute_joint_tables(mdp)
    monkeypatch.setattr(joint_step, "MIN_PRUNED_WORK", 0)
    monkeypatch.setattr(joint_step, "MIN_COMBINATIONS_PER_PRICE", 0)
    monkeypatch.setattr(joint_step, "MIN_THREADED_WORK", 0 if seed % 2 else np.inf)
    for unpruned, pruned in zip(unpruned_tables, _compute_joint_tables(mdp), strict=True):
        _, low, high, offset = unpruned.layout
        cells = np.concatenate([start + np.arange(count) for start, count in zip(offset, high - low + 1, strict=False)])
        np.testing.assert_allclose(pruned.values[0, cells], unpruned.values[0, cells], atol=1e-9)
        for group, actions in unpruned.actions.items():
            np.testing.assert_array_equal(pruned.actions[group][0, cells], actions[0, cells])


def test_scratch_buffer_reuse_does_not_affect_result(monkeypatch):
    targets = [{"period": 3, "revenue": 10.5, "penalty": 2}, {"period": 7, "revenue": 9, "penalty": 4}]
    mdp, axis = (
        pricing.with_value(build_scaled_scenario(3), ("target",), targets).world,
        RevenueAxis(Fraction("0.37"), coarse=True),
    )
    bound_with_reuse, get_buffers = (
        solve_joint_tables(mdp, axis, 2)[0],
        joint_step.JointBellmanOperator._get_scratch_buffers,
    )
    monkeypatch.setattr(
        joint_step.JointBellmanOperator, "_get_scratch_buffers", lambda *args: np.zeros_like(get_buffers(*args))
    )
    assert bound_with_reuse == solve_joint_tables(mdp, axis, 2)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_upper_bounds_are_at_least_the_optimum(seed):
    mdp = build_random_scenario(seed, targets=1 + seed % 3).world
    optimum, rng = solve_mdp(mdp).value, np.random.default_rng(seed)
    for step in ("0.017", "0.13", "0.6", "1.9"):
        assert solve_joint_tables(mdp, RevenueAxis(Fraction(step), coarse=True))[0] >= optimum - 1e-9
    relaxation = LagrangianRelaxation(mdp)
    assert solve_lagrangian_decomposition(mdp)[0] >= optimum - 1e-9
    assert relaxation.evaluate_dual(rng.uniform(0, relaxation.max_multipliers))[0] >= optimum - 1e-9


@pytest.mark.slow
def test_fine_revenue_lattice_is_coarsened_and_reported_in_note():
    scenario = pricing.load_scenario("env3")
    for k, count in enumerate((18, 20)):
        scenario = pricing.with_value(scenario, ("typology", k, "prices", "count"), count)
    coarse, exact = solve_mdp(scenario.world, INTERACTIVE_BUDGET), pricing.solve(scenario)
    assert exact.exact and not coarse.exact and "coarser" in coarse.note
    assert exact.value <= coarse.value < exact.value + 0.002
    assert pricing.evaluate(scenario, coarse.policy).expected_reward > exact.value - 0.002


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(15))
def test_rounded_revenue_matches_a_naive_recursion(seed):
    scenario, step = build_random_scenario(seed, targets=2), Fraction(1, 2)
    naive = NaiveSolver(scenario.model_copy(update={"targets": ()}))

    @cache
    def compute_value(period, stock, revenue):
        revenue = math.floor(revenue / step + step) * step
        penalty = sum(
            target.penalty * max(0, target.revenue - revenue)
            for target in scenario.targets
            if target.period == period - 1
        )
        if period > scenario.horizon:
            return float(np.dot(stock, scenario.dynamics.salvage)) - penalty
        return (
            max(
                naive.compute_q_value(compute_value, period, stock, revenue, action)
                for action in np.ndindex(*scenario.dynamics.price_counts)
            )
            - penalty
        )

    assert solve_with_rounded_revenue(scenario.world, step, INTERACTIVE_BUDGET).value == pytest.approx(
        compute_value(*naive.initial_state), abs=1e-9
    )


@pytest.mark.parametrize("typologies", [2, 3])
def test_the_decomposition_earns_98_percent_of_the_optimum(typologies):
    assert pricing.run(build_scaled_scenario(typologies), "decomposed-dp").gap_share < 0.02


def test_decomposition_handles_heterogeneous_typologies_and_multiple_targets():
    targets = [{"period": 3, "revenue": 7.5, "penalty": 2}, {"period": 7, "revenue": 20, "penalty": 4}]
    result = pricing.run(pricing.with_value(pricing.load_scenario("env3"), ("target",), targets), "decomposed-dp")
    assert result.reference.exact and 0 < result.gap_share < 0.02


@pytest.mark.slow
def test_twenty_typologies_are_decomposed_and_labelled_approximate():
    result = pricing.run(build_scaled_scenario(20), "optimal")
    assert (result.title, result.to_summary()["exact"]) == ("Approximate DP", False)
    assert 0 < result.gap_share < 0.025


@pytest.mark.slow
def test_realistic_scale_policy_is_within_one_percent_of_bound():
    grid, targets = {"min": 79.99, "max": 251.99, "count": 30}, [(15, 11_000, 1), (30, 23_000, 1)]
    result = pricing.run(
        build_single_typology_scenario(200, 40, grid, targets, kind="linear", alpha=10, beta=0.037), "optimal"
    )
    assert not result.reference.exact
    assert -result.evaluation.margin * 2 < result.gap < 0.01 * result.reference.value


def test_oversized_scenario_error_names_parameter_to_reduce():
    with pytest.raises(pricing.InputError, match="Shrink the inventory"):
        pricing.solve(
            build_single_typology_scenario(
                100_000, 150, {"min": 1, "max": 2, "count": 1500}, kind="linear", alpha=4000, beta=1
            )
        )


def test_tie_breaking_selects_higher_price():
    scenario = build_single_typology_scenario(3, 4, [1, 2, 3], [(2, 1, 1)], kind="linear", alpha=0, beta=0)
    assert set(pricing.policy_table(scenario, pricing.solve(scenario).policy)["price_1"].dropna()) == {3}


def test_target_probability_is_not_monotone_in_penalty():
    def compute_percent_met(penalty):
        scenario = pricing.with_value(pricing.load_scenario("env4"), ("target", 0, "penalty"), penalty)
        return round(100 * pricing.run(scenario, "optimal").evaluation.probability_met[0], 1)

    mdp = pricing.load_scenario("env4").world
    assert [compute_percent_met(penalty) for penalty in (0, 0.5, 4, 10, 20)] == [46.2, 45.3, 68.4, 65.6, 69.1]
    assert compute_max_target_probability(mdp, mdp.dynamics.targets[0], INTERACTIVE_BUDGET) == (
        pytest.approx(0.707, abs=5e-4),
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e-9, 0.4, 7, 900, 1e6])
@pytest.mark.parametrize("dispersion", [1, 1.5, 40])
@pytest.mark.parametrize("units", [3, 1000])
def test_sales_distribution_matches_scipy(rate, dispersion, units):
    tail = build_sales_distribution(
        np.array([[rate]], float), np.array([dispersion], float), np.array([0]), np.array([units])
    ).tail[0, 0]
    distribution = stats.poisson(rate) if dispersion == 1 else stats.nbinom(rate / (dispersion - 1), 1 / dispersion)
    np.testing.assert_allclose(
        np.pad(tail, (0, units + 1 - len(tail))), distribution.sf(np.arange(units + 1) - 1), atol=1e-10
    )


@pytest.mark.slow
def test_concurrent_solves_return_equal_values():
    with ThreadPoolExecutor(4) as pool:
        values = {solution.value for solution in pool.map(pricing.solve, [pricing.load_scenario("env3")] * 6)}
    assert len(values) == 1
