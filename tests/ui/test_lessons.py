"""Each lesson's claims, checked against the computed results. Each test is named after a key of `LESSONS`."""

import numpy as np
import pytest

import pricing
from pricing.editing.edits import with_direction, with_shared_rules
from pricing.game.debrief import build_debrief
from pricing.game.season import Game
from pricing.game.trajectories import build_posterior_trajectory
from pricing.methods.run_config import RunConfig
from pricing.runs.compare import compare
from pricing.runs.rules_cost import compute_rules_cost
from pricing.runs.training_progress import fine_tune_with_progress
from pricing.ui.lessons.catalogue import LESSONS
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.views.budget import build_budget_table
from pricing.views.demand import build_demand_table
from pricing.views.heatmap import build_heatmap
from pricing.views.paths import build_price_paths, build_stock_paths


def run_lesson(lesson, path=None, value=None, **overrides):
    experiment = LESSONS[lesson].link.experiment
    scenario = pricing.with_value(experiment.scenario, path, value) if path else experiment.scenario
    options = {
        "episodes": experiment.episodes,
        "seed": 0,
        "fitted_on": experiment.opened if experiment.frozen else None,
    }
    return compare(scenario, experiment.methods, **options | overrides).results


def build_heatmap_grid(result, quantity):
    return build_heatmap(result, 0, quantity).pivot(index="stock", columns="period", values="value")


def test_every_lesson_has_a_test():
    assert {f"test_{name.replace('-', '_')}" for name in LESSONS} <= globals().keys()


def test_beat_the_optimum():
    optimal = run_lesson("beat-the-optimum")[0]
    optimal_game = Game(optimal.scenario, 0)
    optimal_game.follow_policy(optimal, 10)
    games = [Game(optimal.scenario, 0) for _ in range(16)]
    for price_index, game in enumerate(games):
        for _ in range(10):
            game.play_turn([price_index])
    winning_games = [game for game in games if game.reward > optimal_game.reward]
    assert winning_games and all(build_debrief(game, optimal).total_regret > 0 for game in winning_games)


def test_the_value_of_stock():
    low_stock, high_stock = (
        run_lesson("the-value-of-stock", ("typology", 0, "inventory"), inventory) for inventory in (4, 20)
    )
    bid_price, price = (build_heatmap_grid(high_stock[0], quantity).loc[1:, 2:] for quantity in ("unit value", "price"))
    assert bid_price.loc[1, 2] == bid_price.max().max() and bid_price.loc[20, 10] < 0.005
    assert (np.diff(bid_price, axis=0) <= 1e-9).all() and (np.diff(bid_price, axis=1) <= 1e-9).all()
    assert (np.diff(price, axis=0) <= 1e-9).all()
    assert low_stock[1].gap_share > 0.3 and high_stock[1].gap_share < 0.01


def test_when_a_fixed_price_will_do():
    experiment = LESSONS["when-a-fixed-price-will-do"].link.experiment
    table = pricing.sweep(experiment.scenario, ("scale",), [1, 3, 10, 30, 100], experiment.methods)
    optimal, fixed = (table[table["method"] == name] for name in experiment.methods)
    assert fixed["share"].is_monotonic_increasing and fixed["share"].iloc[[0, -1]].round(3).tolist() == [0.976, 0.993]
    assert (optimal["reward"] / optimal["fluid_bound"]).iloc[[0, -1]].round(2).tolist() == [0.9, 0.99]


def test_what_a_penalty_does():
    no_penalty, default_penalty, high_penalty = (
        run_lesson("what-a-penalty-does", ("target", 0, "penalty"), mu)[0] for mu in (0, 4, 10)
    )
    early_prices = [
        build_heatmap_grid(result, "price").loc[10, :4].mean() for result in (no_penalty, default_penalty, high_penalty)
    ]
    assert early_prices[0] > early_prices[1] > early_prices[2]
    assert round(high_penalty.evaluation.probability_met[0], 3) < round(
        default_penalty.evaluation.probability_met[0], 3
    )
    assert high_penalty.evaluation.expected_shortfall[0] < default_penalty.evaluation.expected_shortfall[0]


@pytest.mark.slow
def test_sellouts_bias_a_fit():
    period = int(LESSONS["sellouts-bias-a-fit"].link.view["demand_period"])
    for episodes in (40, 20_000):
        table = build_demand_table(run_lesson("sellouts-bias-a-fit", episodes=episodes), 0, period)
        low_price_demand = table[table["price"] <= 1].groupby("series")["units"].mean()
        assert low_price_demand["Fitted DP (paper)"] < 0.85 * low_price_demand["True demand"]
    assert low_price_demand["Fitted DP"] == pytest.approx(low_price_demand["True demand"], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "budget"), [("env2", 400), ("env1", 200)])
def test_how_much_data_rl_needs(preset, budget):
    method_results = compare(
        pricing.load_scenario(preset), LESSONS["how-much-data-rl-needs"].link.experiment.methods, 2000, 0
    ).results
    table = build_budget_table(method_results, 2000, 0, lambda _: None).query("source != 'this agent'")
    min_episodes = table[table["reward"] > method_results[0].reward.value].groupby("method")["episodes"].min()
    assert (
        min_episodes["Fitted DP"] == 40
        and min_episodes["PPO"] == pytest.approx(budget, rel=0.03)
        and "PPO (paper)" not in min_episodes
    )


@pytest.mark.slow
def test_a_changed_market():
    alpha_path = ("typology", 0, "demand", "alpha")
    fitted, agent = run_lesson("a-changed-market", alpha_path, 1.5)
    optimal = pricing.run(fitted.scenario, "optimal")
    assert [(result.title, round(result.reward.value, 2)) for result in (fitted, agent)] == [
        ("Frozen Fitted DP", 5.58),
        ("Frozen PPO", 5.46),
    ]
    assert fitted.gap_share > 0.25 and all(
        build_heatmap_grid(result, "price").loc[10, 1] > build_heatmap_grid(optimal, "price").loc[10, 1]
        for result in (fitted, agent)
    )
    refitted = run_lesson("a-changed-market", alpha_path, 1.5, fitted_on=None)[0]
    pretrained_agent = pricing.pretrained(optimal.scenario, "ppo")
    retrained = fine_tune_with_progress(
        pretrained_agent, optimal.scenario, RunConfig(2000, 0, INTERACTIVE_BUDGET), lambda *_: True
    )
    assert min(refitted.reward.value, retrained.curve[-1].reward) > 0.99 * optimal.reward.value


def test_the_price_of_a_chance():
    table = pricing.frontier(LESSONS["the-price-of-a-chance"].link.experiment.scenario)
    fee, penalty = (table[table["handle"] == parameter]["probability_met"] for parameter in ("fee", "penalty"))
    assert round(fee.max(), 3) == 0.707 and fee.is_monotonic_increasing
    assert penalty.iloc[-1] < penalty.max() - 0.005 < fee.max() - 0.01


@pytest.mark.slow
def test_prices_that_never_fall():
    constrained = run_lesson("prices-that-never-fall")[0]
    cost, unconstrained = compute_rules_cost(constrained)
    assert (
        unconstrained.scenario.fingerprint
        == with_shared_rules(with_direction(constrained.scenario, 0, "Free"), 0).fingerprint
    )
    assert cost.margin < cost.value < 0.01 * unconstrained.reward.value
    probability_loss = 100 * np.subtract(
        unconstrained.evaluation.probability_met, constrained.evaluation.probability_met
    )
    assert probability_loss.round().min() >= 3 and probability_loss.round().max() <= 5


def test_why_fares_rise():
    falling_beta, constant_beta = (
        run_lesson("why-fares-rise", ("typology", 0, "demand", "beta_growth"), beta_growth)[:1]
        for beta_growth in (-0.7, 0)
    )
    rising_prices, flat_prices = (build_price_paths(variant, 0)["mean"] for variant in (falling_beta, constant_beta))
    assert 1.9 < rising_prices.iloc[-1] / rising_prices.iloc[0] < 2 and flat_prices.max() < 1.2 * flat_prices.min()
    assert all(build_stock_paths(variant, 0)["mean"].iloc[-1] < 6 for variant in (falling_beta, constant_beta))


@pytest.mark.slow
def test_when_rl_beats_dp():
    for episodes in (2000, 20_000):
        optimal, blind, agent = run_lesson("when-rl-beats-dp", episodes=episodes)
        assert 0.08 < blind.gap_share < 0.1 and agent.gap_share < 0.01
    assert all(
        build_price_paths([result], 0)["mean"].iloc[1] == pytest.approx(2, abs=0.05) for result in (optimal, agent)
    )
    assert build_price_paths([blind], 0)["mean"].iloc[:8].max() < 1.5
    assert run_lesson("when-rl-beats-dp", ("typology", 0, "rival", "sensitivity"), 0)[1].gap_share < 0.001


def test_competing_with_yourself():
    optimal, blind, fixed = run_lesson("competing-with-yourself")
    assert all(
        build_price_paths([blind], k)["mean"].mean() < build_price_paths([optimal], k)["mean"].mean() for k in (0, 1)
    )
    assert 0.017 < blind.gap_share < 0.02 and blind.reward.value <= fixed.reward.value
    optimal, blind, _ = run_lesson("competing-with-yourself", ("market", "substitution"), 0)
    assert optimal.reward == blind.reward


@pytest.mark.slow
def test_hit_or_flop():
    optimal, blind, thompson = run_lesson("hit-or-flop")
    assert optimal.title == "Belief DP" and 0.75 * blind.gap_share < thompson.gap_share < blind.gap_share > 0.03
    games = [Game(optimal.scenario, season) for season in range(30)]
    for game in games:
        game.follow_policy(optimal, 4)
    widths = np.mean(
        [(band["high"] - band["low"]).to_numpy() for band in map(build_posterior_trajectory, games)], axis=0
    )
    assert widths[4] <= 0.5 * widths[0] < widths[2]
    low_level_game, high_level_game = (Game(optimal.scenario, season) for season in (15, 4))
    for game in (low_level_game, high_level_game):
        game.follow_policy(optimal, 4)
    assert (
        low_level_game.level < 0.65
        and high_level_game.level > 1.4
        and low_level_game.state.last_price < high_level_game.state.last_price
    )
    # With the true demand curve, the loss from ignoring the latent level is below Blind DP's optimality gap.
    mean_level_solution = pricing.solve(pricing.with_value(optimal.scenario, ("market", "level_spread"), 0))
    reward_loss = optimal.evaluation.estimate_reward_difference(
        pricing.evaluate(optimal.scenario, mean_level_solution, optimal.evaluation.seasons)
    ).value
    assert 0.5 * blind.gap < reward_loss < 0.8 * blind.gap


@pytest.mark.slow
def test_the_price_of_learning():
    experiment = LESSONS["the-price-of-learning"].link.experiment
    results = {
        name: pricing.run(experiment.scenario, name, episodes=experiment.episodes) for name in experiment.methods
    }
    seasons_lost = {name: result.learning_regret / result.reference.value for name, result in results.items()}
    assert round(seasons_lost["online-dp"]) == 3 and seasons_lost["fitted-dp"] > 50
    assert [seasons_lost["ppo"], seasons_lost["dqn"]] == pytest.approx([20, 20], abs=4)
    assert min(results, key=lambda name: results[name].gap) == "fitted-dp"
