"""Tests that the solvers handle any `ConstraintCounter`, using a subclass that the package does not have."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.stats import poisson

import pricing
from pricing.dp.backward_induction import solve_by_backward_induction
from pricing.dp.solve import solve_mdp
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.constraint_counters import ConstraintCounter
from tests.helpers.naive_rules import build_random_extended_scenario


class CooldownCounter(ConstraintCounter):
    """A counter that blocks price changes for `max_value` periods after each change."""

    name, get_max_value, format_count, format_rule = "wait", None, None, None

    def allows_change(self, count):
        return count == 0

    def get_next_count(self, count, changed):
        return self.max_value if changed else count - 1


def build_cooldown_mdp(scenario, cooldown_periods):
    dynamics = scenario.dynamics
    constraints = replace(
        dynamics.constraints,
        counters=(
            *dynamics.constraints.counters,
            CooldownCounter(cooldown_periods * dynamics.constraints.has_price_rule),
        ),
    )
    return replace(scenario.world, dynamics=replace(dynamics, constraints=constraints))


@pytest.mark.slow
def test_cooldown_optimum_matches_naive_recursion():
    scenario = pricing.with_value(pricing.load_scenario("env1"), ("typology", 0, "price_rules", "max_rise"), 9)

    @cache
    def compute_value(period, stock, last_price_index, run_length):
        def compute_action_value(p):
            sold, rate = np.arange(stock + 1), scenario.world.rates[period - 1, 0, p]
            pmf = np.append(poisson.pmf(sold[:-1], rate), poisson.sf(stock - 1, rate))
            next_values = [
                compute_value(period + 1, stock - s, p, min(run_length + 1, 4) if p == last_price_index else 1)
                for s in range(stock + 1)
            ]
            return pmf @ (sold * scenario.prices[0][p] + next_values)

        return (
            max(map(compute_action_value, range(16) if run_length == 4 else [last_price_index]))
            if stock and period <= 10
            else 0
        )

    assert solve_mdp(build_cooldown_mdp(scenario, 3)).value == pytest.approx(compute_value(1, 10, None, 4), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_two_counter_types_match_reference_backward_induction(seed):
    mdp = build_cooldown_mdp(build_random_extended_scenario(seed), 1 + seed % 2)
    solution = solve_mdp(mdp)
    assert solution.value == pytest.approx(solve_by_backward_induction(mdp)[0], abs=1e-8)
    assert evaluate_policy(mdp, solution.policy).expected_reward == pytest.approx(solution.value, abs=1e-8)


def test_counter_state_is_unreachable_before_its_earliest_period():
    scenario = pricing.with_value(pricing.load_scenario("env1"), ("typology", 0, "price_rules", "max_changes"), 2)
    constraints = build_cooldown_mdp(scenario, 2).dynamics.constraints
    # After the opening period, this state needs two unchanged periods, a price change and one unchanged period.
    constraint_state = constraints.encode(np.array([3]), {"changes_left": 1, "wait": 1})
    assert [period for period in range(2, 8) if constraints.is_reachable(period, constraint_state)] == [6, 7]
