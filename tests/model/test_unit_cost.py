"""Tests of the unit cost in every solver, bound, evaluator, method and output."""

import json
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

import pricing
from pricing.dp.approximate.decomposed import solve_lagrangian_decomposition
from pricing.dp.approximate.fixed_price import optimize_fixed_prices
from pricing.dp.approximate.fluid_bound import compute_fluid_bound
from pricing.dp.approximate.fluid_policy import compute_fluid_value
from pricing.dp.exact import joint_step
from pricing.dp.exact.grid_tables import solve_grid
from pricing.dp.exact.grids import choose_grid
from pricing.dp.exact.joint import solve_joint_tables
from pricing.dp.revenue_axis import RevenueAxis
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.value_function import ValueQuery, compute_values_to_go, evaluate_separable
from pricing.game import messages
from pricing.game.classroom import screen
from pricing.game.classroom.grading import Grader, PlayerSnapshot
from pricing.game.debrief import build_debrief
from pricing.game.season import Game
from pricing.model.dynamics import Dynamics, enumerate_combinations
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.policy import ConstantPolicy
from pricing.study.table import parse_runs
from pricing.utils.compute_budget import BATCH_BUDGET, INTERACTIVE_BUDGET
from pricing.views.bellman_terms import compute_bellman_terms, round_bellman_terms
from tests.helpers.app_driver import assert_valid_page, find_app_widget, get_app_scenario, get_app_text, open_app_page
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario
from tests.helpers.naive_level import compute_naive_latent_level_value
from tests.helpers.naive_rules import add_random_market_effects, build_random_extended_scenario, compute_naive_value

COST_PATH = "typology", 0, "unit_cost"
ENV1 = pricing.load_scenario("env1")
REFERENCE, REFERENCE_OPTIMUM = pricing.with_value(ENV1, COST_PATH, 0.5), 7.6894371615
# Stock does not bind, so revenue is highest at a price of 1, which is the cost. Profit is highest at 1.5.
AMPLE_STOCK = pricing.with_value(pricing.with_value(ENV1, COST_PATH, 1), ("typology", 0, "inventory"), 20)


def add_random_costs(scenario, seed):
    """Add unit costs that exceed none, some or all of a typology's prices, which range up to 2.5."""
    rng, fields = np.random.default_rng([26, seed]), scenario_to_dict(scenario)
    for entry in fields["typology"]:
        entry["unit_cost"] = rng.choice([0.2, 0.37, 0.75, 1.1, 3])
    return scenario_from_dict(fields)


def assert_solvers_match_reference(scenario, monkeypatch):
    mdp, dynamics, reference = scenario.world, scenario.dynamics, pricing.solve(scenario, plain=True)
    solution = pricing.solve(scenario)
    exact_values = [solution.value, solve_grid(mdp, choose_grid(mdp, BATCH_BUDGET))[0]]
    exact_values += [evaluate_policy(mdp, policy).expected_reward for policy in (reference.policy, solution.policy)]
    exact_values.append(
        compute_values_to_go(mdp, solution.policy, [ValueQuery(dynamics.make_initial_states())], BATCH_BUDGET)[
            0
        ].reward[0]
    )
    bounds = [compute_fluid_bound(mdp)]
    if dynamics.binding_targets and not mdp.has_effects:
        lattice, coarse = RevenueAxis(dynamics.tick), RevenueAxis(Fraction("0.13"), coarse=True)
        bounds += [
            solve_joint_tables(mdp, coarse)[0],
            solve_joint_tables(mdp, lattice, dynamics.typology_count)[0],
            solve_lagrangian_decomposition(mdp)[0],
        ]
        monkeypatch.setattr(joint_step, "MIN_PRUNED_WORK", 0)
        monkeypatch.setattr(joint_step, "MIN_COMBINATIONS_PER_PRICE", 0)
        exact_values.append(solve_joint_tables(mdp, lattice)[0])
    elif not mdp.has_effects:
        revenue, cost, salvage = evaluate_separable(mdp, solution.policy)
        exact_values.append(revenue - cost + salvage)
    np.testing.assert_allclose(exact_values, reference.value, atol=1e-8)
    assert min(bounds) >= reference.value - 1e-8
    simulated = evaluate_policy(mdp, solution.policy, seasons=2000)
    assert simulated.rewards.mean() == pytest.approx(simulated.expected_reward)
    assert simulated.expected_reward == pytest.approx(reference.value, abs=2 * simulated.margin + 0.01)
    if not mdp.has_effects:
        actions = np.unique(
            np.clip(enumerate_combinations(dynamics.price_counts), *dynamics.constraints.opening.T), axis=0
        )
        rewards = [evaluate_policy(mdp, ConstantPolicy(dynamics, action)).expected_reward for action in actions]
        assert evaluate_policy(mdp, optimize_fixed_prices(mdp, INTERACTIVE_BUDGET)[0]).expected_reward == pytest.approx(
            max(rewards)
        )


def test_reference_optimum():
    for use_reference_solver in (False, True):
        assert pricing.solve(REFERENCE, plain=use_reference_solver).value == pytest.approx(REFERENCE_OPTIMUM, abs=1e-9)


def test_zero_cost_preserves_fingerprint_and_toml():
    zero_cost = pricing.with_value(REFERENCE, COST_PATH, 0)
    assert zero_cost.fingerprint == "sff40c98f58d1cb04" != REFERENCE.fingerprint
    assert "unit_cost" not in pricing.to_toml(zero_cost)
    with pytest.raises(pricing.InputError, match="unit_cost: should be greater than or equal to 0"):
        pricing.with_value(ENV1, COST_PATH, -1)


@pytest.mark.parametrize("seed", range(4))
def test_optimum_matches_the_naive_recursions(seed):
    basic_scenario = add_random_costs(build_random_scenario(seed), seed)
    assert pricing.solve(basic_scenario).value == pytest.approx(NaiveSolver(basic_scenario).compute_value(), abs=1e-9)
    extended_scenario = add_random_costs(
        add_random_market_effects(build_random_extended_scenario(seed, typology_count=1), seed), seed
    )
    assert pricing.solve(extended_scenario).value == pytest.approx(compute_naive_value(extended_scenario), abs=1e-8)


@pytest.mark.parametrize("cost", [0.8, 3])
def test_latent_level_optimum_matches_the_naive_recursion(cost):
    scenario = build_single_typology_scenario(3, 3, [0.5, 1, 1.5], kind="linear", alpha=2, beta=1)
    scenario = pricing.with_value(pricing.with_value(scenario, COST_PATH, cost), ("market", "level_spread"), 0.6)
    expected = compute_naive_latent_level_value(scenario)
    assert pricing.evaluate(scenario, pricing.solve(scenario)).expected_reward == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(13))
def test_every_solver_matches_reference_backward_induction(seed, monkeypatch):
    scenario = (
        build_random_extended_scenario(seed, typology_count=1 + seed % 2) if seed % 3 else build_random_scenario(seed)
    )
    scenario = add_random_costs(add_random_market_effects(scenario, seed) if seed % 3 == 2 else scenario, seed)
    assert_solvers_match_reference(scenario, monkeypatch)
    assert compute_fluid_value(scenario.world) >= pricing.solve(scenario).value - 1e-8


@pytest.mark.parametrize("seed", range(6))
def test_every_solver_uses_overridden_unit_rewards(seed, monkeypatch):
    def get_unit_rewards(dynamics, period):
        return dynamics.get_discount_factor(period) * np.sqrt(dynamics.prices) - 0.3 * period

    monkeypatch.setattr(Dynamics, "get_unit_rewards", get_unit_rewards)
    assert_solvers_match_reference(
        build_random_extended_scenario(seed, typology_count=2, targets=seed % 2), monkeypatch
    )


@pytest.mark.parametrize("seed", range(8))
def test_fluid_bound_matches_the_linear_program(seed):
    scenario = add_random_costs(build_random_scenario(seed, targets=1), seed)
    dynamics, (target,), demand = scenario.dynamics, scenario.targets, scenario.world.rates
    # The variables are each period's share at each price, and then the shortfall.
    period, typology, _ = np.indices(demand.shape).reshape(3, -1)
    units, revenue = demand.ravel(), (demand * dynamics.prices).ravel()
    rows = [
        np.append((period == t) & (typology == k), 0)
        for t in range(dynamics.horizon)
        for k in dynamics.typology_indexes
    ]
    limits = [1] * len(rows) + [*dynamics.inventory, -target.revenue]
    rows += [np.append(units * (typology == k), 0) for k in dynamics.typology_indexes]
    rows.append(-np.append(revenue * (period < target.period), 1))
    costs = np.append((dynamics.unit_cost + dynamics.salvage)[typology] * units - revenue, target.penalty)
    expected = dynamics.salvage @ dynamics.inventory - linprog(costs, np.array(rows), limits).fun
    assert compute_fluid_value(scenario.world) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "method", ["decomposed-dp", "fitted-dp", "fixed-price", "myopic", "fluid", "resolve", "thompson", "ppo-generalist"]
)
def test_method_maximises_profit(method):
    assert pricing.run(AMPLE_STOCK, method, 400, cache=False).gap_share < 0.05


def test_environment_reward_is_profit():
    from pricing.rl.gym_env import PricingEnv

    environment = PricingEnv(REFERENCE)
    environment.reset(seed=1)
    _, reward, _, _, info = environment.step([1])
    assert info["sold"][0] > 0 and info["cost"] == 0.5 * info["sold"][0]
    assert reward == pytest.approx(0.1 * info["sold"][0])


def test_json_and_study_report_the_cost(cli, tmp_path):
    (path := tmp_path / "scenario.toml").write_text(pricing.to_toml(REFERENCE))
    summary = json.loads(cli("run", path, "--method", "optimal", "--json")[1])
    assert summary["expected_revenue"] - summary["expected_cost"] == pytest.approx(REFERENCE_OPTIMUM)
    pricing.run_study(pricing.Grid([REFERENCE], ["optimal"]), study_path := tmp_path / "study.csv", 1)
    assert parse_runs(study_path.read_bytes())["cost"][0] == pytest.approx(summary["expected_cost"])


def test_simulation_has_a_cost_column_only_with_a_cost():
    seasons = pricing.simulate(REFERENCE, "myopic", 3)
    assert seasons["cost"].equals(0.5 * seasons["sold"])
    profit = (seasons["revenue"] - seasons["cost"]).groupby(seasons["season"]).cumsum()
    np.testing.assert_allclose(seasons["reward_so_far"], profit)
    assert "cost" not in pricing.simulate(ENV1, "myopic", 3)


def test_bellman_terms_sum_to_the_optimum():
    explanation = compute_bellman_terms(
        pricing.run(REFERENCE, "optimal"), [], 0, REFERENCE.dynamics.make_initial_states()
    )
    assert explanation.prices["total"][explanation.optimal_row] == pytest.approx(REFERENCE_OPTIMUM)
    for terms in (explanation.prices, round_bellman_terms(explanation.prices, 2)):
        np.testing.assert_allclose(terms["revenue_now"] - terms["cost_now"] + terms["future_value"], terms["total"])


def test_game_deducts_and_reports_the_cost():
    game, optimal = Game(REFERENCE, 1), pricing.run(REFERENCE, "optimal")
    game.follow_policy(optimal, REFERENCE.horizon)
    cost = 0.5 * (10 - game.state.stock[0, 0])
    assert game.reward == pytest.approx(game.state.revenue[0] - cost) and cost > 0
    assert build_debrief(game, optimal).total_regret == pytest.approx(0, abs=1e-9)
    assert messages.build_scoreboard(game)["Unit costs so far"] == f"{cost:.2f}"
    assert "Each unit sold costs you 0.5." in messages.format_game_terms(game)
    assert "Unit costs so far" not in messages.build_scoreboard(Game(ENV1, 1))


def test_classroom_results_view_shows_the_cost():
    game, grader = Game(REFERENCE, 1), Grader(REFERENCE, None, [pricing.run(REFERENCE, "optimal")])
    while not game.is_over:
        game.play_turn([0])
    student = PlayerSnapshot(1, "Ada", None, REFERENCE.horizon, game.reward, [game])
    players = [student, PlayerSnapshot(2, "Optimal", "optimal", 0, 0.0, [])]
    grader.grade_seasons(players, wait=True)
    page = screen.render_results_view(student, players, grader)
    assert "Rewards are after unit costs. You paid 5.00." in page and "too little margin over its cost of 0.5" in page


def test_sidebar_sets_the_cost_and_the_card_shows_it():
    app = open_app_page(scenario=ENV1, methods=("optimal",), tab="Why this price?")
    assert "after costs" not in get_app_text(app) and "cost now" not in get_app_text(app)
    assert_valid_page(find_app_widget(app, "slider", "Unit cost").set_value(0.5).run())
    assert get_app_scenario(app) == REFERENCE
    assert "7.69" in get_app_text(app) and "after costs of" in get_app_text(app) and "cost now" in get_app_text(app)


def test_sweep_reports_the_cost():
    rows = pricing.sweep(ENV1, COST_PATH, [0, 0.5])
    assert rows["cost"][0] == 0 and rows["revenue"][1] - rows["cost"][1] == pytest.approx(REFERENCE_OPTIMUM)
