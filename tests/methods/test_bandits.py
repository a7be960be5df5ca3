"""The bandit learners, and the four-price instance of Ferreira, Simchi-Levi and Wang (2018)."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import poisson

import pricing
from pricing.dp.approximate.fluid_bound import compute_fluid_bound
from pricing.dp.solve import check_solvable, solve_mdp
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.methods.bandits import ArmStatistics
from pricing.methods.rate_policies import solve_pricing_lp
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.market import Market
from pricing.runs.pretrained import BUNDLED_METHODS, is_bundled
from pricing.utils.compute_budget import BATCH_BUDGET

BANDITS = ("ts-update", "ucb")


def build_four_prices(horizon=100, inventory=25, **typology_fields):
    fields = scenario_to_dict(pricing.load_scenario("four-prices"))
    fields["typology"][0] |= {"inventory": inventory, **typology_fields}
    return scenario_from_dict(fields | {"horizon": horizon})


class RewardCountingMarket(Market):
    total_reward = 0.0

    def step(self, states, action):
        transition = super().step(states, action)
        self.total_reward += transition.reward.sum()
        return transition


@pytest.mark.parametrize(
    ("inventory", "optimum", "fluid_bound"), [(250, 10_093.504, 10_100), (500, 17_939.768, 17_950)]
)
def test_four_prices_has_published_optimum_and_fluid_bound(inventory, optimum, fluid_bound):
    mdp = build_four_prices(1000, inventory).world
    assert solve_mdp(mdp).value == pytest.approx(optimum, abs=5e-4)
    assert compute_fluid_bound(mdp) == pytest.approx(fluid_bound, abs=0.05)


def test_four_prices_is_within_size_limits_at_10000_periods():
    check_solvable(build_four_prices(10_000, 5000).world, BATCH_BUDGET)


def test_four_prices_has_no_bundled_agent():
    assert not any(is_bundled("four-prices", method) for method in BUNDLED_METHODS)


def test_pricing_lp_matches_linprog():
    rng = np.random.default_rng(0)
    for _ in range(30):
        margins, rates, capacity = np.sort(rng.uniform(-1, 5, 6)), rng.random(6), rng.random()
        first, second, probability = solve_pricing_lp(margins, rates, 0, 5, capacity)
        expected = -linprog(-margins * rates, [rates, np.ones(6)], [capacity, 1]).fun
        # If the highest price alone exceeds the capacity, it replaces the shut-off price of the LP.
        mixed_reward = (margins * rates)[[first, second]] @ [1 - probability, probability]
        assert min(mixed_reward, margins[5] * capacity) == pytest.approx(expected)


def test_sell_out_is_censored_and_empty_stock_is_ignored():
    statistics = ArmStatistics(build_four_prices().dynamics)
    for units in 3, 0:
        statistics.update(np.array([units]), np.array([1]), np.array([units]))
    assert statistics.period_counts.tolist() == [[0, 1, 0, 0]] and not statistics.is_bernoulli.any()
    assert statistics.demand[0, 1] == pytest.approx(poisson(3).expect(lb=3, conditional=True))


@pytest.mark.parametrize("name", BANDITS)
def test_bandit_earns_most_of_fluid_bound_in_one_season(name):
    market = RewardCountingMarket(build_four_prices(2000, 1000).world, 0)
    METHODS[name].learn(market, RunConfig(1))
    assert market.total_reward > 0.975 * 17.95 * 2000  # the best fixed price earns 97.2%


@pytest.mark.parametrize("name", BANDITS)
@pytest.mark.parametrize(
    "typology_fields",
    [{}, {"unit_cost": 33.0}, {"salvage": 38.0}, {"price_rules": {"opening": 34.9, "max_changes": 2}}],
)
def test_greedy_policy_is_near_optimal(name, typology_fields):
    scenario = build_four_prices(50, 25, **typology_fields)
    policy = METHODS[name].run(scenario, RunConfig(20)).policy
    assert evaluate_policy(scenario.world, policy).expected_reward > 0.88 * solve_mdp(scenario.world).value


@pytest.mark.parametrize("name", BANDITS)
def test_callback_receives_checkpoints_and_stops_training(name):
    episode_counts = []

    def record_snapshot(snapshot):
        episode_counts.append(snapshot.episodes_used)
        return snapshot.episodes_used < 5

    config = RunConfig(20, callback=record_snapshot, checkpoints=(2, 5, 10))
    assert METHODS[name].run(pricing.load_scenario("env2"), config).episodes_used == 5
    assert episode_counts == [2, 5]


def test_caveat_names_ignored_features():
    assert METHODS["ucb"].get_caveat(build_four_prices()) == ""
    caveat = METHODS["ucb"].get_caveat(pricing.load_scenario("env4"))
    assert caveat == "Does not allow for the targets or changes in demand over time."
