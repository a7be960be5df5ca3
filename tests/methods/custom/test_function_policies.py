"""Tests of user-defined policy functions against a naive recursion and a pure-Python simulation."""

import math
import random

import numpy as np
import pytest

import pricing
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario

ENV1, ENV2 = map(pricing.load_scenario, ("env1", "env2"))


def simulate_reference_reward(rule, season_count=6000):
    """Return the mean reward of `rule(period, stock, history)` on Env 1 and its 95% CI half-width."""
    rng, rewards = np.random.default_rng(5), []
    for _ in range(season_count):
        stock, history = 10, []
        for period in range(1, 11):
            price = rule(period, stock, history)
            history.append((price, min(rng.poisson((2 - price) * (1 + period / 10)), stock)))
            stock -= history[-1][1]
        rewards.append(sum(price * sold for price, sold in history))
    return np.mean(rewards), 2 * np.std(rewards) / math.sqrt(season_count)


def test_scalar_policy_function_matches_rao_and_jelvis_value():
    scenario = build_single_typology_scenario(12, 8, [1.0, 0.7, 0.5, 0.3], kind="table", rates=[0.5, 1.0, 1.5, 2.5])

    def rule(period, stock, revenue):
        if stock < 2:
            return 1.0
        return 0.7 if stock < 5 else 0.5 if stock < 8 else 0.3

    assert pricing.evaluate(scenario, rule).expected_reward == pytest.approx(4.9052942187, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        lambda t, stock, r: 1.1 if stock > 3 else 1.6,
        lambda t, stock, r: 1.1 if stock[0] > 3 else 1.6,
        lambda t, stock, r: 1.1 if sum(stock) > 3 else 1.6,
        lambda t, stock, r: 1.1 if stock.sum() > 3 else 1.6,
        lambda t, stock, r: 1.6 if np.sum(stock) in (1, 2, 3) else 1.1,
        lambda t, stock, r: dict.fromkeys("123", 1.6).get(f"{stock}", 1.1),
        lambda t, stock, r: dict.fromkeys(["[1]", "[2]", "[3]"], 1.6).get(str([stock]), 1.1),
        lambda t, stock, r: ([1.6] * 4 + [1.1] * 7)[stock],
        lambda t, stock, r: [dict.fromkeys(range(4), 1.6).get(stock, 1.1)],
        lambda t, stock, r: 1.1 if math.log(stock) > 1.2 else 1.6,  # never called with zero stock
        lambda t, stock, r: 1.6 - 0.5 * (stock[0] > 3) + 0 * r,  # batch-shaped, but reads one state's stock
        lambda t, stock, r: np.where(stock > 3, 1.1, np.where(stock > 0, 1.6, np.nan)),
    ],
)
def test_equivalent_policy_functions_have_equal_reward(rule):
    evaluation = pricing.evaluate(ENV1, rule)
    expected = NaiveSolver(ENV1).compute_value(lambda t, stock, r: [1.1 if stock[0] > 3 else 1.6])
    assert evaluation.exact and evaluation.expected_reward == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_scalar_policy_function_matches_naive_recursion(seed):
    scenario = build_random_scenario(seed)

    def rule(period, stock, revenue):
        state_hash = period + sum(stock) + int(revenue * 3.01)
        return [
            grid[(state_hash + typology_stock) % len(grid)]
            for typology_stock, grid in zip(stock, scenario.prices, strict=True)
        ]

    assert pricing.evaluate(scenario, rule).expected_reward == pytest.approx(
        NaiveSolver(scenario).compute_value(rule), abs=1e-9
    )


def test_scalar_condition_that_is_false_for_batches_is_evaluated_per_state():
    scalar = pricing.evaluate(ENV2, lambda t, stock, r: 2.0 if stock.sum() == 1 else 1.3)
    vectorized = pricing.evaluate(ENV2, lambda t, stock, r: np.where(stock.sum(axis=1, keepdims=True) == 1, 2.0, 1.3))
    assert scalar.expected_reward == pytest.approx(vectorized.expected_reward, abs=1e-12) != 14.269


def build_stateful_rule(sum_stock):
    previous = {}

    def rule(period, stock, revenue):
        price = 0.6 if period > 1 and sum_stock(stock) == previous["stock"] else 1.5
        previous["stock"] = sum_stock(stock)
        return price

    return rule


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        build_stateful_rule(int),
        build_stateful_rule(np.sum),
        lambda t, stock, r, history: 0.6 if history and history[-1].sold == 0 else 1.5,
        lambda t, stock, r, history: (
            np.where(history[-1].sold == 0, 0.6, 1.5) if history else np.full(stock.shape, 1.5)
        ),
    ],
    ids=["own notes", "notes that run on a batch", "history", "history of a batch"],
)
def test_history_dependent_policy_is_isolated_per_season(rule):
    evaluation = pricing.evaluate(ENV1, rule)
    expected, ci_half_width = simulate_reference_reward(
        lambda t, stock, history: 0.6 if history and not history[-1][1] else 1.5
    )
    assert not evaluation.exact and evaluation.expected_reward == pytest.approx(
        expected, abs=ci_half_width + evaluation.margin
    )
    seasons = pricing.simulate(ENV1, rule, 50).dropna(subset="price")
    previous_sales = seasons.groupby("season")["sold"].shift()
    assert (seasons["price"] == np.where(previous_sales == 0, 0.6, 1.5)).all()


@pytest.mark.slow
def test_random_scalar_policy_samples_per_season_and_is_reproducible():
    def rule(period, stock, revenue):
        return random.choice([0.5, 1.0]) if stock[0] > 5 else random.choice([1.5, 2.0])

    rng_state, evaluation = random.getstate(), pricing.evaluate(ENV1, rule)
    assert random.getstate() == rng_state and pricing.evaluate(ENV1, rule).expected_reward == evaluation.expected_reward
    expected, ci_half_width = simulate_reference_reward(lambda t, stock, history: rule(t, [stock], 0))
    assert evaluation.margin < 0.03 and evaluation.expected_reward == pytest.approx(
        expected, abs=ci_half_width + evaluation.margin
    )


@pytest.mark.slow
def test_history_argument_matches_queried_season():
    histories = []
    policy = pricing.policy_from_rule(
        ENV2, lambda t, stock, r, history: histories.append(history) or 1.0 + 0 * stock[1]
    )
    policy.after([([1.2, 0.9], [1, 3]), ([1.0, 1.0], [0, 2])])
    assert [(period.price.tolist(), period.sold.tolist()) for period in histories[-1]] == [
        ([1.2, 0.9], [1, 3]),
        ([1, 1], [0, 2]),
    ]
    policy(3, [2, 6], 4.0)
    assert [period.sold.tolist() for period in histories[-1]] == [[2, 0], [2, 0]] and histories[-1][0].price[0] == 1


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        (
            lambda t, stock, r: 1 / (t - 4) * 0 + 1,
            r"test_function_policies.py, line \d+: ZeroDivisionError.*The line is: .?lambda",
        ),
        (lambda t, stock, r: prise if stock[0] > 3 and r else 1, "NameError: name 'prise'"),  # noqa: F821
        (lambda t, stock, r: np.where(stock[:, :1] > 3, 1.0, prise), "NameError: name 'prise'"),  # noqa: F821
        (lambda t, stock, r: 1.0 if stock > 3 else 1.5, r"write stock\[0\]"),
        (lambda t, stock, r: 1.25, r"line \d+: The rule chose 1.25, not a price of typology 1"),
        (lambda t, stock, r: 1.0 if stock[0] > 3 and r < 99 else None, "returned no price in period"),
        (lambda t, stock, r: (1.0, 1.0, 1.0), "should return"),
        (lambda t, stock: 1.0, "should take period, stock and revenue"),
        (lambda t, stock, r: exit(3), "SystemExit"),
    ],
)
def test_policy_function_error_reports_cause_and_source_line(rule, expected_message):
    with pytest.raises(pricing.MethodError, match=expected_message):
        pricing.evaluate(ENV2, rule)


def test_simulate_and_evaluate_sample_identical_seasons():
    scenario = pricing.load_scenario("flats")
    table, evaluation = (
        pricing.simulate(scenario, "fixed-price", 300, seed=4),
        pricing.evaluate(scenario, "fixed-price", 300, 4),
    )
    final_rows = table.groupby("season").last()
    np.testing.assert_allclose(final_rows["reward_so_far"], evaluation.rewards, atol=1e-6)
    np.testing.assert_allclose(table.groupby("season")["revenue"].sum(), final_rows["revenue_so_far"])
    assert len(table) == 300 * scenario.horizon * 4
    assert (
        table.groupby(["season", "typology"])
        .agg({"sold": "sum", "stock_left": "last"})
        .sum(axis=1)
        .unstack()[scenario.labels]
        == scenario.stock
    ).all(axis=None)
