"""Seeded property tests: no upper bound is below the optimum of an independent naive solver."""

import numpy as np
import pytest
from scipy import stats

import pricing
from pricing.dp import refinement
from pricing.dp.approximate import stock_relaxation
from pricing.dp.approximate.clairvoyant import integrate_level_bounds
from pricing.dp.approximate.dependent_lagrangian import minimize_dependent_dual
from pricing.dp.approximate.lagrangian import LagrangianRelaxation
from pricing.dp.approximate.price_subset import PriceSubsetPolicy, restrict_prices
from pricing.dp.exact.factored_tables import solve_factored_tables
from pricing.dp.solve import solve_mdp
from pricing.model.files import scenario_from_dict
from pricing.model.levels import discretize_level
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.dp.test_effects import build_single_price_scenario, build_small_latent_scenario
from tests.helpers.naive_level import compute_naive_latent_level_value
from tests.helpers.naive_rules import add_random_market_effects, build_random_extended_scenario, compute_naive_value

TOLERANCE = 1e-9
LOGIT_DEMAND = {"kind": "logit", "alpha": 1.5, "beta": 2, "midpoint": 1.5}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 10_011))
def test_latent_level_bounds_are_at_least_the_naive_optimum(seed):
    scenario = build_small_latent_scenario(seed)
    bound, solutions = refinement._refine_dependent_demand(scenario.world, INTERACTIVE_BUDGET)
    bounds = [bound, solutions[0].upper_bound, pricing.solve(scenario).upper_bound]
    bounds += [pricing.run(scenario, "optimal", cache=False).to_summary()["upper_bound"]]
    assert min(bounds) >= compute_naive_latent_level_value(scenario) - TOLERANCE


@pytest.mark.parametrize(("level_spread", "units", "means"), [(0.3, 100, [20] * 4), (0.5, 2000, [300] * 6)])
def test_bound_from_a_grid_of_lots_is_at_least_the_closed_form(level_spread, units, means):
    solution = solve_mdp(build_single_price_scenario(level_spread, (units, 1, means)).world, INTERACTIVE_BUDGET)
    shape = level_spread**-2
    optimum = stats.nbinom(shape, shape / (shape + sum(means))).sf(np.arange(units)).sum()
    assert solution.near and optimum <= solution.upper_bound <= 1.02 * optimum


# The last seeds put a fee's step, or the saturation of sales at a loss, inside one bin.
@pytest.mark.parametrize("seed", [*range(10_000, 10_020), 10_062, 10_167, 10_208, 10_274, 10_444])
def test_level_quadrature_is_at_least_the_closed_form(seed):
    """With one price the level's information has no value, so only the quadrature's margins keep the bound valid."""
    rng = np.random.default_rng(seed)
    units, level_spread, salvage = int(rng.integers(1, 200)), rng.uniform(0.1, 1), float(rng.choice([0, 3]))
    mean, revenue = units * 10 ** rng.uniform(-1, 1.3), int(rng.integers(1, units + 1))
    penalty, fee = float(rng.choice([0, 5])), float(rng.choice([0, 10 * units]))
    typology = {"inventory": units, "prices": [1], "salvage": salvage, "demand": {"kind": "table", "rates": [mean]}}
    target = {"period": 1, "revenue": revenue, "penalty": penalty, "fee": fee}
    fields = {"horizon": 1, "market": {"level_spread": level_spread}, "typology": [typology], "target": [target]}
    mdp, sold, shape = scenario_from_dict(fields).world, np.arange(units + 1), level_spread**-2
    rewards = sold + salvage * (units - sold) - penalty * np.maximum(revenue - sold, 0) - fee * (sold < revenue)

    def compute_expected_reward(distribution):
        return rewards[0] + distribution.sf(sold[:-1]) @ np.diff(rewards)

    optimum = compute_expected_reward(stats.nbinom(shape, shape / (shape + mean)))
    for bin_count in (5, 9, 24):
        levels = discretize_level(level_spread, bin_count)[0][:, None]
        bounds = compute_expected_reward(stats.poisson(mean * levels))
        assert integrate_level_bounds(mdp, bounds) >= optimum - TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 10_016))
def test_bounds_with_effects_are_at_least_the_naive_optimum(seed):
    scenario = add_random_market_effects(build_random_extended_scenario(seed, typology_count=1 + seed % 2), seed)
    mdp, optimum = scenario.world, compute_naive_value(scenario)
    lattice_value, policy = solve_factored_tables(mdp, float(mdp.dynamics.tick))
    assert lattice_value == pytest.approx(optimum, abs=1e-4)
    assert compute_naive_value(scenario, policy) == pytest.approx(optimum, abs=1e-6)
    bounds = [lattice_value, *(solve_factored_tables(mdp, step)[0] for step in (0.07, 0.33, 0.9))]
    bounds += [minimize_dependent_dual(mdp, np.zeros(len(mdp.dynamics.binding_targets)))[0]]
    assert min(bounds) >= optimum - TOLERANCE
    restricted_mdp, subset = restrict_prices(mdp, 2)
    value, subpolicy = solve_factored_tables(restricted_mdp, float(mdp.dynamics.tick))
    subset_policy = PriceSubsetPolicy(mdp.dynamics, subset, subpolicy)
    assert compute_naive_value(scenario, subset_policy) == pytest.approx(value, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 10_012))
def test_stock_relaxation_is_at_least_the_naive_optimum(seed, monkeypatch):
    scenario = build_random_extended_scenario(seed, typology_count=2)
    optimum = compute_naive_value(scenario)
    for exact_count in range(3 * bool(scenario.dynamics.binding_targets)):
        monkeypatch.setattr(stock_relaxation, "_choose_exact_count", lambda *_, size=exact_count: size)
        bound = stock_relaxation.compute_stock_relaxation_bound(scenario.world, INTERACTIVE_BUDGET)
        assert bound >= optimum - TOLERANCE


def test_stock_relaxation_includes_the_risk_of_an_early_miss():
    typology = {"inventory": 15, "prices": [1, 1.5, 2], "demand": LOGIT_DEMAND}
    target = {"period": 1, "revenue": 5, "penalty": 20}
    scenario = scenario_from_dict({"horizon": 12, "typology": [typology] * 6, "target": [target]})
    solution = refinement.solve_with_refinement(scenario.world, INTERACTIVE_BUDGET)
    evaluation = pricing.evaluate(scenario, solution, 20_000)
    assert -evaluation.margin < solution.value - evaluation.expected_reward < 0.05 * solution.value
    assert solution.value < 0.92 * LagrangianRelaxation(scenario.world).minimize_dual()[0]


def test_refinement_closes_a_large_gap_with_substitutes():
    typology = {"inventory": 4, "prices": {"min": 1, "max": 2, "count": 5}, "demand": LOGIT_DEMAND}
    target = {"period": 4, "revenue": 5, "penalty": 10}
    fields = {"horizon": 6, "market": {"substitution": 1}, "typology": [typology] * 2, "target": [target]}
    scenario, budget = (
        scenario_from_dict(fields),
        INTERACTIVE_BUDGET._replace(max_quick_work=1, max_coarse_work=2, max_exact_work=2),
    )
    optimum, refined = solve_mdp(scenario.world).value, refinement.solve_with_refinement(scenario.world, budget)
    assert optimum <= refined.value < 1.01 * optimum < solve_mdp(scenario.world, budget).value / 1.1
    assert pricing.evaluate(scenario, refined).expected_reward > 0.99 * optimum


@pytest.mark.parametrize("preset", ["flats", "retailer", "rival", "substitutes"])
def test_presets_are_not_refined(preset, monkeypatch):
    monkeypatch.delattr(refinement, "_refine_dependent_demand")
    monkeypatch.delattr(refinement, "_refine_independent_demand")
    refinement.solve_with_refinement(pricing.load_scenario(preset).world, INTERACTIVE_BUDGET)
