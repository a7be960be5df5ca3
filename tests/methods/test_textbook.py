"""Tests of the fluid bound, the fluid policy, re-solving and Q-learning."""

import numpy as np
import pytest
from scipy.optimize import linprog

import pricing
from pricing.dp.approximate.fluid_policy import compute_fluid_value
from pricing.editing.edits import with_scale
from tests.helpers.naive import build_random_scenario, build_single_typology_scenario

ENV1 = pricing.load_scenario("env1")


def solve_fluid_linear_program(scenario):
    """Solve Gallego and van Ryzin's deterministic problem over each period's share at each price."""
    rates, prices, targets = scenario.world.rates, scenario.dynamics.prices, scenario.targets
    t, k, _ = np.indices(rates.shape).reshape(3, -1)
    units, revenue, shortfall_zeros = rates.ravel(), (rates * prices).ravel(), np.zeros(len(targets))
    salvage = np.array([typology.salvage for typology in scenario.typologies])
    rows = [
        np.append((t == i) & (k == j), shortfall_zeros) for i in range(scenario.horizon) for j in range(len(salvage))
    ]
    limits = [1] * len(rows) + scenario.stock.tolist() + [-target.revenue for target in targets]
    rows += [np.append(units * (k == j), shortfall_zeros) for j in range(len(salvage))]
    rows += [-np.append(revenue * (t < target.period), np.eye(len(targets))[j]) for j, target in enumerate(targets)]
    costs = np.append(salvage[k] * units - revenue, [target.penalty for target in targets])
    return salvage @ scenario.stock - linprog(costs, np.array(rows), limits).fun


def test_env1_fluid_bound_and_resolve_reward_match_reference_values():
    assert round(compute_fluid_value(ENV1.world), 2) == 13.51
    assert pricing.run(ENV1, "resolve").reward.value == pytest.approx(12.019, abs=0.02)


@pytest.mark.parametrize("seed", range(25))
def test_fluid_bound_matches_linear_program_and_bounds_optimum(seed):
    scenario = build_random_scenario(seed)
    assert compute_fluid_value(scenario.world) == pytest.approx(solve_fluid_linear_program(scenario), abs=2e-3)
    assert compute_fluid_value(scenario.world) >= pricing.solve(scenario).value - 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["airline", "rival", "substitutes", "retailer", "flats"])
def test_fluid_bound_holds_under_price_rules_and_effects(preset):
    scenario = pricing.load_scenario(preset)
    assert compute_fluid_value(scenario.world) > pricing.compare(scenario, ["optimal"]).table["expected_reward"][0]


def test_stationary_demand_gives_clearing_price_or_monopoly_price():
    scenario = build_single_typology_scenario(
        6, 10, [price / 10 for price in range(5, 21)], kind="linear", alpha=2, beta=1
    )
    fluid, resolve = (pricing.run(scenario, name).policy for name in ("fluid", "resolve"))
    assert {fluid(period, [stock])[0] for period in (1, 5, 10) for stock in (1, 6)} == {1.4}
    assert [resolve(period, [stock])[0] for period, stock in ((1, 6), (6, 1), (6, 4), (9, 6))] == [1.4, 1.8, 1.2, 1.0]


@pytest.mark.parametrize("name", ["fluid", "resolve"])
def test_fluid_policies_approach_bound_at_large_scale_with_binding_target(name):
    scenario = pricing.with_value(pricing.load_scenario("env4"), ("typology", 0, "prices", "count"), 151)
    scenario = with_scale(pricing.with_value(scenario, ("target", 0, "revenue"), 6.1), 2000)
    bound, bound_without_targets = (
        compute_fluid_value(scenario.world),
        compute_fluid_value(scenario.world.with_targets(())),
    )
    assert bound < 0.998 * bound_without_targets
    policy = pricing.methods.registry.METHODS[name].function(scenario)
    assert 0.985 * bound < pricing.evaluate(scenario, policy, 400).expected_reward < bound
    assert policy(1, scenario.stock)[0] < policy(10, [2400], 13_000)[0]


@pytest.mark.slow
def test_q_learning_converges_on_small_scenario_and_is_reproducible():
    scenario = build_single_typology_scenario(2, 3, [1, 2, 4], kind="table", rates=[2.0, 0.8, 0.15])
    result = pricing.run(scenario, "q-learning", 5000, cache=False)
    assert result.gap_share < 0.01 and result.method_output.episodes_used == 5000
    assert len({pricing.run(ENV1, "q-learning", 40, seed, cache=False).reward.value for seed in (1, 1, 2)}) == 2


def test_fluid_bound_prorates_fee_by_shortfall():
    scenario = build_single_typology_scenario(9, 2, [1], [(2, 8, 0.5)], kind="linear", alpha=2, beta=1)
    assert compute_fluid_value(pricing.with_value(scenario, ("target", 0, "fee"), 4).world) == pytest.approx(
        2 - 3 - 4 * 6 / 8
    )
