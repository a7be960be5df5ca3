from fractions import Fraction

import numpy as np
import pytest

import pricing
from pricing.evaluation.value_function import ValueQuery, compute_values_to_go
from pricing.model.market import Market
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario


def build_state_dependent_policy(scenario):
    """Return a policy that depends on every component of the state."""
    dynamics = scenario.dynamics

    def rule(period, stock, revenue):
        state_hash = period + stock + stock.sum(axis=1, keepdims=True) + (revenue[:, None] * 3.01).astype(int)
        return dynamics.prices[dynamics.typology_indexes, state_hash % dynamics.price_counts]

    return pricing.policy_from_rule(scenario, rule)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_exact_evaluation_matches_a_naive_recursion(seed):
    scenario = build_random_scenario(seed)
    evaluation = pricing.evaluate(scenario, build_state_dependent_policy(scenario))
    assert evaluation.exact and evaluation.expected_reward == pytest.approx(
        NaiveSolver(scenario).compute_value(build_state_dependent_policy(scenario)), abs=1e-9
    )
    np.testing.assert_allclose(evaluation.stock.sum(axis=2), 1)
    np.testing.assert_allclose(evaluation.price.sum(axis=2), 1 - evaluation.stock[:-1, :, 0], atol=1e-12)
    assert evaluation.revenue[-1].mean == pytest.approx(evaluation.expected_revenue)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_simulator_and_the_market_agree_with_exact_evaluation(seed):
    scenario = build_random_scenario(seed)
    policy, market = build_state_dependent_policy(scenario), Market(scenario.world, seed)
    exact, simulated = pricing.evaluate(scenario, policy), pricing.evaluate(scenario, policy, seasons=20_000, seed=seed)
    states, reward = market.start_episodes(20_000), 0
    for _ in range(scenario.horizon):
        transition = market.step(states, policy.select_action(states))
        states, reward = transition.next_states, reward + transition.reward.mean()
    assert not simulated.exact and market.episodes_used == 20_000
    for estimate in (simulated.expected_reward, reward):
        assert estimate == pytest.approx(exact.expected_reward, abs=2 * simulated.margin + 1e-3)
    np.testing.assert_allclose(simulated.probability_met, exact.probability_met, atol=0.015)
    np.testing.assert_allclose(simulated.stock, exact.stock, atol=0.015)


def test_revenue_equal_to_the_target_meets_it():
    scenario = build_single_typology_scenario(3, 3, [0.7], [(3, 2.1, 100)], kind="linear", alpha=1e6, beta=0)
    evaluation = pricing.run(scenario, "optimal").evaluation
    assert 0.7 * 3 < 2.1
    assert (evaluation.probability_met, evaluation.expected_penalty) == ((1.0,), 0)


@pytest.mark.slow
def test_large_scenario_without_targets_is_evaluated_exactly():
    scenario = build_single_typology_scenario(
        500, 90, {"min": 60, "max": 160, "count": 41}, kind="linear", alpha=13, beta=0.07, dispersion=3
    )
    solution = pricing.solve(scenario)
    evaluation = pricing.evaluate(scenario, solution.policy)
    assert evaluation.exact and evaluation.seasons
    assert evaluation.expected_reward == pytest.approx(solution.value, rel=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("simulated", [False, True])
def test_action_values_match_a_naive_recursion(seed, simulated):
    scenario = build_random_scenario(seed)
    dynamics, naive = scenario.dynamics, NaiveSolver(scenario)
    period, stock = scenario.horizon // 2 + 1, dynamics.inventory // 2
    ticks = dynamics.get_revenue_range(stock)[0]
    actions = np.array(list(np.ndindex(*dynamics.price_counts)))
    states = scenario.dynamics.make_states(period, np.tile(stock, (len(actions), 1)), np.full(len(actions), ticks))
    compute_budget = INTERACTIVE_BUDGET._replace(max_transitions=0) if simulated else INTERACTIVE_BUDGET
    (actual,) = compute_values_to_go(
        scenario.world, pricing.solve(scenario).policy, [ValueQuery(states, actions)], compute_budget
    )
    values, revenue = naive.build_value_function(), Fraction(int(ticks)) * dynamics.tick
    expected = [
        naive.compute_q_value(values, period, tuple(stock.tolist()), revenue, action) for action in actions.tolist()
    ]
    np.testing.assert_allclose(actual.reward, np.array(expected, float), atol=0.6 if simulated else 1e-9)


def test_evaluate_rejects_policy_with_different_price_grid():
    policy = pricing.solve(pricing.load_scenario("env2")).policy
    with pytest.raises(pricing.InputError, match="another price grid"):
        pricing.evaluate(pricing.load_scenario("env3"), policy)
    scenario = pricing.load_scenario("env1")
    with pytest.raises(pricing.InputError, match="not a price"):
        pricing.evaluate(scenario, pricing.policy_from_rule(scenario, lambda *_: 1.25))
