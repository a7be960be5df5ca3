import numpy as np
import pytest

import pricing
from tests.helpers.naive import NaiveSolver, build_random_scenario


@pytest.mark.parametrize(("preset", "optimum"), [("env1", 12.1399881368), ("env4", 11.2731514086)])
def test_reference_solver_matches_known_optima(preset, optimum):
    assert pricing.solve(pricing.load_scenario(preset), plain=True).value == pytest.approx(optimum, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_kernels_and_naive_recursion_match_reference_solver(seed):
    scenario = build_random_scenario(seed)
    reference, optimized = pricing.solve(scenario, plain=True), pricing.solve(scenario)
    rewards = [reference.value, optimized.value, pricing.evaluate(scenario, reference).expected_reward]
    assert np.allclose(rewards, NaiveSolver(scenario).compute_value(), atol=1e-9)


def test_reference_solver_rejects_large_scenario():
    with pytest.raises(pricing.InputError, match="too many states"):
        pricing.solve(pricing.load_scenario("env2"), plain=True)


@pytest.mark.parametrize("preset", ["env4", "airline"])
def test_reference_and_optimized_policy_tables_are_equal(preset):
    scenario = pricing.load_scenario(preset)
    reference, optimized = (
        pricing.policy_table(scenario, pricing.solve(scenario, plain=use_reference_solver))
        for use_reference_solver in (True, False)
    )
    assert reference.equals(optimized.drop(columns="planned_value"))
