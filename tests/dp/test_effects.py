"""Tests of rivals, substitutes and latent levels against reference optima and naive recursions."""

import numpy as np
import pytest
from scipy import stats

import pricing
from pricing.dp.approximate.fluid_bound import compute_fluid_bound
from pricing.dp.exact import grid_tables
from pricing.dp.exact.grid_tables import solve_grid
from pricing.dp.exact.grids import StateGrid
from pricing.dp.solve import compute_max_target_probability, solve_decomposed, solve_mdp, solve_thompson
from pricing.editing.edits import with_horizon, with_substitution
from pricing.model.files import parse_scenario, scenario_from_dict, scenario_to_dict
from pricing.model.market import Market
from pricing.study.scaling import build_scaled_scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.markets import (
    ENV1,
    LATENT_LEVEL_OPTIMUM,
    LATENT_LEVEL_SCENARIO,
    LEVEL_SPREAD_PATH,
    RETAILER,
    RIVAL,
    RIVAL_SENSITIVITY_PATH,
    SUBSTITUTES,
)
from tests.helpers.naive_level import (
    compute_naive_latent_level_value,
    compute_prior_quadrature,
    compute_sales_likelihood,
)
from tests.helpers.naive_rules import add_random_market_effects, build_random_extended_scenario, compute_naive_value


def build_small_latent_scenario(seed):
    scenario = build_random_extended_scenario(seed, typology_count=1 + seed % 2, targets=seed // 2 % 2)
    return add_random_market_effects(with_horizon(scenario, min(scenario.horizon, 3 - seed % 2)), seed, level=True)


@pytest.mark.parametrize(("scenario", "optimum"), [(RIVAL, 12.3140882867), (SUBSTITUTES, 12.5971385198)])
def test_optimum_matches_reference_value(scenario, optimum):
    result = pricing.run(scenario, "optimal")
    assert result.exact and result.title == "Optimal"
    assert (result.reference.value, result.evaluation.expected_reward) == pytest.approx([optimum] * 2, abs=1e-8)


def test_belief_dp_is_near_optimal_and_labelled_inexact():
    result = pricing.run(LATENT_LEVEL_SCENARIO, "optimal")
    assert result.title == "Belief DP" and not result.exact and "over its belief" in result.method_output.note
    assert (
        result.evaluation.exact
        and 0.9995 * LATENT_LEVEL_OPTIMUM < result.evaluation.expected_reward <= LATENT_LEVEL_OPTIMUM
    )
    assert result.reference.value == pytest.approx(LATENT_LEVEL_OPTIMUM, rel=5e-5)
    assert solve_thompson(
        LATENT_LEVEL_SCENARIO.world, INTERACTIVE_BUDGET
    ).value / LATENT_LEVEL_OPTIMUM == pytest.approx(1.023, abs=0.002)


@pytest.mark.parametrize(("scenario", "share"), [(RIVAL, 0.837), (LATENT_LEVEL_SCENARIO, 0.945)])
def test_the_best_fixed_price_earns_the_reference_share(scenario, share):
    assert 1 - pricing.run(scenario, "fixed-price").gap_share == pytest.approx(share, abs=6e-4)


@pytest.mark.slow
def test_fixed_price_matches_exhaustive_search_with_substitutes():
    policies = (
        pricing.policy_from_rule(SUBSTITUTES, lambda *_, pair=(a / 10, b / 10): pair)
        for a in range(9, 19)
        for b in range(7, 16)
    )
    best_reward = max(pricing.evaluate(SUBSTITUTES, policy).expected_reward for policy in policies)
    assert pricing.run(SUBSTITUTES, "fixed-price").reward.value == pytest.approx(best_reward)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_rival_and_substitute_solutions_match_naive_recursion(seed):
    scenario = add_random_market_effects(build_random_extended_scenario(seed, typology_count=1 + seed % 2), seed)
    solution, optimum = pricing.solve(scenario), compute_naive_value(scenario)
    values = (
        solution.value,
        pricing.solve(scenario, plain=True).value,
        pricing.evaluate(scenario, solution).expected_reward,
    )
    assert solution.exact and (*values, compute_naive_value(scenario, solution.policy)) == pytest.approx(
        [optimum] * 4, abs=1e-8
    )
    coarse_grids = [StateGrid(scenario.dynamics.inventory, 0, step, False, True) for step in (0.07, 0.9)]
    bounds = [solve_grid(scenario.world, grid)[0] for grid in coarse_grids]
    bounds += [compute_fluid_bound(scenario.world), solve_decomposed(scenario.world, INTERACTIVE_BUDGET).value]
    assert min(bounds) >= optimum - 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_latent_level_solution_matches_exhaustive_bayesian_recursion(seed):
    scenario = build_small_latent_scenario(seed)
    solution, optimum = pricing.solve(scenario), compute_naive_latent_level_value(scenario)
    policy_value, evaluation = (
        compute_naive_latent_level_value(scenario, solution.policy),
        pricing.evaluate(scenario, solution, 20_000),
    )
    assert policy_value == pytest.approx(optimum, abs=2e-3)
    assert evaluation.expected_reward == pytest.approx(policy_value, abs=2 * evaluation.margin + 1e-4)
    assert solution.value == pytest.approx(optimum, abs=5e-4) if solution.near else solution.value >= optimum - 1e-6


def test_posterior_treats_sell_out_as_censored_demand():
    typology = {"inventory": 2, "prices": [1], "demand": {"kind": "table", "rates": [3]}}
    mdp = scenario_from_dict(
        {"horizon": 3, "market": {"level_spread": 0.7}, "typology": [typology, typology | {"inventory": 9}]}
    ).world
    next_states = mdp.dynamics.step(
        mdp.dynamics.make_initial_states(), np.zeros((1, 2), int), np.array([[2, 4]])
    ).next_states
    levels, weights = compute_prior_quadrature(0.7)
    posterior_weights = weights * compute_sales_likelihood(3 * levels, 1, 9)[4]
    censored, uncensored = (posterior_weights * compute_sales_likelihood(3 * levels, 1, stock)[2] for stock in (2, 9))
    assert mdp.estimate_level(next_states)[0] == pytest.approx(censored @ levels / censored.sum(), rel=1e-6)
    assert mdp.estimate_level(next_states)[0] > 1.2 * uncensored @ levels / uncensored.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", [RIVAL, SUBSTITUTES, LATENT_LEVEL_SCENARIO, pricing.with_value(SUBSTITUTES, LEVEL_SPREAD_PATH, 0.5)]
)
def test_training_market_matches_evaluation_reward_distribution(scenario):
    policy, market = pricing.solve(scenario).policy, Market(scenario.world, 3)
    states, rewards = market.start_episodes(40_000), 0
    for _ in range(scenario.horizon):
        transition = market.step(states, policy.select_action(states))
        states, rewards = transition.next_states, rewards + transition.reward
    evaluation = pricing.evaluate(scenario, policy, 40_000)
    assert rewards.mean() == pytest.approx(evaluation.expected_reward, abs=2.5 * evaluation.margin)
    assert rewards.std() == pytest.approx(evaluation.rewards.std(), rel=0.02)


@pytest.mark.slow
def test_coarse_stock_grid_value_matches_evaluated_reward():
    solution = pricing.solve(RETAILER)
    assert solution.near and "stock in steps" in solution.note
    assert pricing.evaluate(RETAILER, solution, 60_000).expected_reward == pytest.approx(solution.value, rel=1.5e-3)
    rival = pricing.with_value(pricing.with_value(RETAILER, LEVEL_SPREAD_PATH, 0), RIVAL_SENSITIVITY_PATH, 3)
    exact, coarse = pricing.solve(rival), solve_mdp(rival.world, INTERACTIVE_BUDGET._replace(max_quick_work=1e8))
    assert exact.exact and coarse.near and coarse.value == pytest.approx(exact.value, rel=1e-3)


def test_many_typologies_with_rivals_and_no_target_are_solved_exactly():
    fields = scenario_to_dict(RIVAL)
    solution = pricing.solve(
        scenario := scenario_from_dict(
            fields | {"typology": fields["typology"] * 12 + scenario_to_dict(ENV1)["typology"]}
        )
    )
    assert solution.exact and solution.value == pytest.approx(12 * 12.3140882867 + 12.1399881368)
    evaluation = pricing.evaluate(scenario, solution, 4000)
    assert evaluation.expected_reward == pytest.approx(solution.value, abs=2 * evaluation.margin)


@pytest.mark.slow
@pytest.mark.parametrize("effect", ["rival", "substitutes", "level"])
def test_approximate_policy_is_labelled_and_between_fixed_price_and_bound(effect):
    base_scenario = build_scaled_scenario(8)
    scenario = {
        "rival": pricing.with_value(base_scenario, RIVAL_SENSITIVITY_PATH, 5),
        "substitutes": with_substitution(base_scenario, 0.1),
        "level": pricing.with_value(base_scenario, LEVEL_SPREAD_PATH, 0.4),
    }[effect]
    table = pricing.sweep(scenario, ("horizon",), [10], ["optimal", "fixed-price"]).set_index("method")
    solution = solve_mdp(scenario.world, INTERACTIVE_BUDGET)
    assert table["title"]["optimal"] == "Approximate DP" and table["behind_dp"]["fixed-price"] > 0
    assert not (solution.exact or solution.near) and solution.value > table["reward"]["optimal"]
    assert ("told the level" in solution.bound_note) == (effect == "level") and solution.note


def test_large_fee_maximises_target_probability_with_rival():
    target = [{"period": 5, "revenue": 7, "fee": 1e7}]
    scenario = pricing.with_value(RIVAL, ("target",), target)
    max_probability, exact = compute_max_target_probability(
        scenario.world, scenario.dynamics.targets[0], INTERACTIVE_BUDGET
    )
    assert exact and max_probability == pytest.approx(
        pricing.run(scenario, "optimal").evaluation.probability_met[0], abs=1e-6
    )


def test_zero_strength_effects_reduce_to_base_scenario():
    assert (
        pricing.with_value(RIVAL, RIVAL_SENSITIVITY_PATH, 0).fingerprint
        == ENV1.fingerprint
        != RIVAL.fingerprint
        != LATENT_LEVEL_SCENARIO.fingerprint
    )
    assert (
        pricing.with_value(pricing.with_value(ENV1, RIVAL_SENSITIVITY_PATH, 4), RIVAL_SENSITIVITY_PATH, 0)
        == ENV1
        == pricing.with_value(LATENT_LEVEL_SCENARIO, LEVEL_SPREAD_PATH, 0)
    )
    inactive_rival = pricing.with_value(RIVAL, RIVAL_SENSITIVITY_PATH, 0)
    assert all(
        parse_scenario(pricing.to_toml(scenario).encode()) == scenario
        for scenario in (RIVAL, SUBSTITUTES, RETAILER, inactive_rival)
    )


@pytest.mark.parametrize(
    ("preset", "path", "value", "message"),
    [
        ("env2", ("market", "substitution"), 0.5, "market.substitution: needs logit demand, and typology 1 has linear"),
        ("substitutes", ("market", "substitution"), 1.5, "market.substitution: should be less than or equal to 1"),
        ("env1", ("typology", 0, "rival"), {"opening": 1}, "typology 1, rival: needs a sensitivity"),
        ("rival", ("typology", 0, "rival", "under_cut"), 1, "Did you mean 'undercut'"),
        ("substitutes", ("typology", 0, "demand", "beta"), 2000, "typology 1, demand: is too steep for substitution"),
        ("env1", LEVEL_SPREAD_PATH, -0.1, "market.level_spread: should be greater than or equal to 0"),
        (
            "retailer",
            ("typology", 0, "demand"),
            {"kind": "table", "rates": [1] * 4, "customers": 3},
            "combined with demand.customers",
        ),
    ],
)
def test_invalid_effect_error_names_the_field(preset, path, value, message):
    with pytest.raises(pricing.InputError, match=message):
        pricing.with_value(pricing.load_scenario(preset), path, value)


def test_threaded_solve_matches_serial_solve(monkeypatch):
    serial = pricing.solve(scenario := build_small_latent_scenario(7)).value
    monkeypatch.setattr(grid_tables, "MIN_THREADED_WORK", 0)
    monkeypatch.setattr(grid_tables, "CPU_COUNT", 3)
    assert pricing.solve(scenario).value == serial


def build_single_price_scenario(level_spread, *typologies):
    """Build a scenario from `typologies`, each a tuple of (inventory, price, mean demand by period)."""
    entries = [
        {"inventory": units, "prices": [price], "demand": {"kind": "table", "rates": [1], "season": means}}
        for units, price, means in typologies
    ]
    return scenario_from_dict(
        {"horizon": len(typologies[0][2]), "market": {"level_spread": level_spread}, "typology": entries}
    )


@pytest.mark.parametrize(
    ("level_spread", "typologies"),
    [
        (1, [(5000, 1, [1, 6000])]),
        (0.3, [(5000, 1, [2, 2, 2, 6000])]),
        (0.5, [(2000, 1, [5, 10, 20, 50, 200, 2000])]),
        (0.5, [(2000, 1, [300] * 6)]),
        (0.5, [(20_000, 1, [1] * 10)]),
        (1, [(1, 1, [5]), (10, 10, [5])]),
        (3, [(1, 1, [5]), (10, 10, [5])]),
    ],
)
def test_single_price_value_matches_or_tightly_bounds_closed_form(level_spread, typologies):
    solution, shape = (
        solve_mdp(build_single_price_scenario(level_spread, *typologies).world, INTERACTIVE_BUDGET),
        level_spread**-2,
    )
    expected = sum(
        price * stats.nbinom(shape, shape / (shape + sum(means))).sf(np.arange(units)).sum()
        for units, price, means in typologies
    )
    min_ratio, max_ratio = (0.999, 1.001) if solution.near else (1, 1.06)
    assert min_ratio * expected <= solution.value <= max_ratio * expected


def test_clairvoyant_bound_holds_when_value_is_convex_in_level():
    demand = {"kind": "linear", "alpha": 2.2, "beta": 1, "dispersion": 2.47}
    typology = {"inventory": 5, "prices": [0.5], "salvage": 0.92, "demand": demand}
    scenario = scenario_from_dict(
        {"horizon": 2, "discount": 0.9, "market": {"level_spread": 0.77}, "typology": [typology]}
    )
    assert 0 <= pricing.solve(scenario).value - compute_naive_latent_level_value(scenario) < 0.02
