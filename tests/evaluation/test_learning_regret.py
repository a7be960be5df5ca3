"""The recording of a learner's episodes, and their regret against a naive recursion."""

import copy
import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

import pricing
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.rollouts import iter_transitions
from pricing.methods.registry import find_method
from pricing.methods.run_config import RunConfig
from pricing.model.market import Market
from pricing.model.policy import ConstantPolicy
from pricing.model.scenario import Scenario
from pricing.rl.gym_env import MarketEnv
from pricing.runs.regret import measure_regret
from pricing.runs.runner import evaluate_trained_method, run_method
from pricing.study.grid import Grid
from pricing.utils.compute_budget import BATCH_BUDGET, INTERACTIVE_BUDGET
from tests.helpers.markets import ENV1, LATENT_LEVEL_SCENARIO

PRICES, HORIZON, STOCK = (1.0, 2.0, 3.0), 3, (3, 2)
FEATURES = ["", "target", "rules", "cost discount", "rival", "rules cost discount", "target rules cost discount rival"]


def build_scenario(features):
    typology = {"prices": list(PRICES), "demand": {"kind": "linear", "alpha": 2.5, "beta": 0.7}}
    typology |= {"unit_cost": 0.4, "salvage": 0.2} if "cost" in features else {}
    typology |= {"price_rules": {"max_changes": 1}} if "rules" in features else {}
    typology |= {"rival": {"sensitivity": 1.0, "undercut": 0.5}} if "rival" in features else {}
    return Scenario.model_validate(
        {
            "horizon": HORIZON,
            "discount": 0.9 if "discount" in features else 1.0,
            "typology": [typology | {"inventory": units} for units in STOCK],
            "target": [{"period": 2, "revenue": 6.0, "penalty": 1.5}] * ("target" in features),
        }
    )


def compute_naive_regrets(scenario, features, record):
    """Return each episode's sum of V* - Q*. Only the mean demand comes from the package."""
    mdp, discount = scenario.world, 0.9 if "discount" in features else 1.0
    cost, salvage = (0.4, 0.2) if "cost" in features else (0.0, 0.0)

    @cache
    def list_actions(earlier_actions):
        candidates = itertools.product(range(len(PRICES)), repeat=2)
        return [
            action
            for action in candidates
            if "rules" not in features or (np.diff([*earlier_actions, action], axis=0) != 0).sum(axis=0).max() <= 1
        ]

    @cache
    def get_sales_pmfs(earlier_actions, action, stock):
        return list(
            map(get_sales_pmf, get_mean_demand(earlier_actions[-1:], action, len(earlier_actions)), stock, strict=True)
        )

    @cache
    def get_mean_demand(last_actions, action, t):
        states, earlier_actions = mdp.dynamics.make_initial_states(), last_actions * t
        for earlier_action in earlier_actions:
            states = mdp.dynamics.step(states, np.array([earlier_action]), np.zeros((1, 2), int)).next_states
        return mdp.compute_mean_demand(states, np.array([action]))[0].tolist()

    @cache
    def get_sales_pmf(mean, units):
        return [*stats.poisson.pmf(range(units), mean).tolist(), float(stats.poisson.sf(units - 1, mean))]

    @cache
    def get_value(earlier_actions, stock, revenue):
        if len(earlier_actions) == HORIZON:
            return discount ** (HORIZON - 1) * salvage * sum(stock)
        return max(
            get_action_value(earlier_actions, stock, revenue, action) for action in list_actions(earlier_actions)
        )

    def get_action_value(earlier_actions, stock, revenue, action):
        t, total = len(earlier_actions), 0.0
        for (first, p), (second, q) in itertools.product(
            *map(enumerate, get_sales_pmfs(earlier_actions, action, stock))
        ):
            income = first * PRICES[action[0]] + second * PRICES[action[1]]
            penalty = 1.5 * max(6 - revenue - income, 0) * (t == 1 and "target" in features)
            next_revenue = revenue + income if t == 0 else 0
            next_value = get_value((*earlier_actions, action), (stock[0] - first, stock[1] - second), next_revenue)
            total += p * q * (discount**t * (income - cost * (first + second) - penalty) + next_value)
        return total

    regrets = []
    for actions, sales in zip(record.actions.tolist(), record.sold.tolist(), strict=True):
        earlier_actions, stock, revenue, regret = (), STOCK, 0.0, 0.0
        for action, sold in zip(map(tuple, actions), sales, strict=True):
            regret += get_value(earlier_actions, stock, revenue)
            regret -= get_action_value(earlier_actions, stock, revenue, action)
            earlier_actions, stock = (*earlier_actions, action), (stock[0] - sold[0], stock[1] - sold[1])
            revenue += sold[0] * PRICES[action[0]] + sold[1] * PRICES[action[1]]
        regrets.append(regret)
    return regrets


def play_batches(scenario, select_action, batch_sizes):
    market = Market(scenario.world, 0)
    for batch_size in batch_sizes:
        list(iter_transitions(market.start_episodes(batch_size), select_action, market.step))
    return market.recorder.build_record()


def build_random_selector(scenario):
    rng = np.random.default_rng(0)
    return lambda states: rng.integers(scenario.dynamics.price_counts, size=states.stock.shape)


@pytest.mark.parametrize("features", FEATURES)
def test_regret_matches_naive_recursion_and_is_zero_for_optimal_policy(features):
    scenario = build_scenario(features)
    record = play_batches(scenario, build_random_selector(scenario), [1, 7, 4])
    curve = measure_regret(scenario, record, BATCH_BUDGET)
    assert curve.note == "" and curve.episodes.tolist() == list(range(1, 13))
    assert curve.regret == pytest.approx(np.cumsum(compute_naive_regrets(scenario, features, record)))
    optimal_record = play_batches(scenario, pricing.solve(scenario).policy.select_action, [50])
    assert not measure_regret(scenario, optimal_record, BATCH_BUDGET).regret.any()


@pytest.mark.parametrize("features", ["", "target"])
def test_sampled_regret_of_random_prices_matches_their_exact_gap(features):
    scenario, episode_count = build_scenario(features), 50_000
    mdp, actions = scenario.world, np.array(list(itertools.product(range(len(PRICES)), repeat=2)))
    sales = np.array(list(itertools.product(*(range(units + 1) for units in STOCK))))
    states, probability, expected_reward = mdp.dynamics.make_initial_states(), np.ones(1), 0.0
    for period in range(1, HORIZON + 1):
        action = np.tile(actions.repeat(len(sales), axis=0), (len(states), 1))
        demand = np.tile(sales, (len(states) * len(actions), 1))
        weights = mdp.get_sales_distribution(period).pmf[[0, 1], action, demand].prod(axis=1) / len(actions)
        probability = probability.repeat(len(actions) * len(sales)) * weights
        transition = mdp.dynamics.step(states.repeat(len(actions) * len(sales)), action, demand)
        states, expected_reward = transition.next_states, expected_reward + probability @ transition.reward
    record = play_batches(scenario, build_random_selector(scenario), [1999, 2, 3, episode_count - 2004])
    assert len(record) < 5000 and record.weights.sum() == episode_count and (record.weights[:2000] == 1).all()
    expected_regret = episode_count * (pricing.solve(scenario).value - expected_reward)
    assert measure_regret(scenario, record, BATCH_BUDGET).regret[-1] == pytest.approx(expected_regret, rel=0.05)


def test_realized_regret_is_explained_and_matches_gap():
    scenario = LATENT_LEVEL_SCENARIO
    policy = ConstantPolicy(scenario.dynamics, [0])
    curve = measure_regret(scenario, play_batches(scenario, policy.select_action, [2000]), INTERACTIVE_BUDGET)
    gap = pricing.solve(scenario).value - evaluate_policy(scenario.world, policy, INTERACTIVE_BUDGET).expected_reward
    assert "noise" in curve.note and curve.regret[-1] == pytest.approx(2000 * gap, rel=0.05)


@pytest.mark.parametrize("features", ["", "cost"], ids=["scalar", "batch"])
def test_environment_records_abandoned_and_copied_episodes(features):
    scenario = build_scenario(features)
    env = MarketEnv(market := Market(scenario.world, 0), "raw", False)
    env.reset()
    env.reset()
    env.step([2, 2])
    lookahead_env = copy.deepcopy(env)
    lookahead_env.step([1, 1])
    env.step([0, 1])
    lookahead_env.reset()
    for _ in range(HORIZON):
        lookahead_env.step([1, 0])
    record = market.recorder.build_record()
    assert env.episodes_used == 2 and record.period_counts.tolist() == [2, 3]
    assert record.actions.tolist() == [[[2, 2], [0, 1], [0, 0]], [[1, 0]] * 3]
    regrets = [
        measure_regret(scenario, replace(record, period_counts=np.array([period_count, 3])), BATCH_BUDGET).regret[0]
        for period_count in (0, 1, 2)
    ]
    assert 0 == regrets[0] < regrets[1] < regrets[2]


def test_result_has_regret_only_for_episodes_played_on_its_scenario():
    result = pricing.run(ENV1, "fitted-dp", 40, cache=False)
    assert "_regret_curve" not in vars(result)
    assert result.to_summary()["learning_regret"] == pytest.approx(128.384269) and "Learning regret" in repr(result)
    assert result.learning_curve.iloc[-1].to_dict() == {"episodes": 40, "regret": result.learning_regret}
    cached_fit = run_method(find_method("fitted-dp"), ENV1, RunConfig(40, 0, INTERACTIVE_BUDGET), False)
    assert cached_fit.learning_regret == result.learning_regret
    frozen = evaluate_trained_method(pricing.run(ENV1, "q-learning", 5), pricing.load_scenario("env4"), BATCH_BUDGET)
    for other in (frozen, pricing.run(ENV1, "myopic")):
        assert (other.learning_regret, other.learning_curve, other.learning_regret_note) == (None, None, "")


@pytest.mark.slow
def test_study_prefix_run_has_regret_of_separate_run(tmp_path):
    runs = pricing.run_study(Grid([ENV1], ["a2c-paper"], [7, 20], [0]), tmp_path / "runs.csv", 1)
    expected = [pricing.run(ENV1, "a2c-paper", episodes).learning_regret for episodes in (7, 20)]
    assert runs["learning_regret"].tolist() == pytest.approx(expected)
