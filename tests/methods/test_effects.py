"""Tests of methods, functions and commands on scenarios with a rival, substitutes or a latent level."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest

import pricing
from benchmarks.markets import generate_market_with_effects, generate_random_market
from pricing.estimation.data_collection import collect_data
from pricing.estimation.market_fit import fit_market
from pricing.game import trajectories
from pricing.game.debrief import build_debrief
from pricing.game.season import Game
from pricing.methods.registry import METHODS
from pricing.model.files import PAPER_PRESETS, scenario_from_dict
from pricing.model.market import Market
from pricing.runs.compare import compare
from pricing.study import effects_map
from pricing.study.summary import prepare_runs
from pricing.study.table import load_bundled_runs
from pricing.views.bellman_terms import compute_bellman_terms
from pricing.views.cell import build_heatmap_cell
from pricing.views.heatmap import build_heatmap
from pricing.views.regret import build_regret_table
from tests.helpers.markets import (
    ENV1,
    LATENT_LEVEL_SCENARIO,
    LEVEL_SPREAD_PATH,
    RETAILER,
    RIVAL,
    RIVAL_SENSITIVITY_PATH,
    SUBSTITUTES,
)

ALL_EFFECTS = pricing.with_value(pricing.with_value(SUBSTITUTES, LEVEL_SPREAD_PATH, 0.4), RIVAL_SENSITIVITY_PATH, 3)


def fit_effects(scenario, episodes=2000, seed=0):
    return fit_market(
        *collect_data(Market(scenario.world, seed), episodes, seed, paced=True), scenario.dynamics
    ).effects


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "effect_label", "min_blind_gap"),
    [(RIVAL, "a rival", 0.08), (SUBSTITUTES, "substitutes", 0.01), (LATENT_LEVEL_SCENARIO, "a hidden level", 0.005)],
)
def test_fitted_dp_detects_effect_and_outperforms_blind_dp(scenario, effect_label, min_blind_gap):
    aware, blind = (pricing.run(scenario, method) for method in ("fitted-dp", "fitted-dp-blind"))
    assert aware.method_output.note == f"Found {effect_label}." and aware.gap_share < 0.005
    assert not blind.method_output.fit.effects.names and blind.gap_share > min_blind_gap


@pytest.mark.slow
@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_fitted_dp_equals_blind_dp_without_effects(preset):
    for episodes in (40, 2000):
        aware, blind = compare(pricing.load_scenario(preset), ["fitted-dp", "fitted-dp-blind"], episodes, 1).results
        assert aware.reward == blind.reward


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 10_008))
def test_fit_recovers_effect_sizes_without_false_positives(seed):
    scenario = generate_market_with_effects(seed)
    expected, estimated = scenario.world.effects, fit_effects(scenario)
    assert estimated.names == expected.names and not fit_effects(generate_random_market(seed), 400).names
    assert estimated.level_spread == pytest.approx(expected.level_spread, abs=0.06)
    assert estimated.substitution == pytest.approx(expected.substitution, abs=0.15)
    assert expected.sensitivity is None or estimated.sensitivity == pytest.approx(expected.sensitivity, rel=0.25)


def test_fit_identifies_three_simultaneous_effects():
    estimated = fit_effects(ALL_EFFECTS, 4000)
    assert (estimated.sensitivity[0], estimated.substitution, estimated.level_spread) == pytest.approx(
        (3, 1, 0.4), rel=0.15
    )


@pytest.mark.parametrize("episodes", [1, 3])
def test_fitted_dp_handles_very_few_episodes(episodes):
    result = compare(pricing.with_value(RIVAL, LEVEL_SPREAD_PATH, 0.5), ["fitted-dp"], episodes, 0).results[0]
    assert 0 <= result.reward.value <= result.reference.value


def test_frozen_fit_retains_detected_effects():
    strong_rival, no_rival = (
        compare(pricing.with_value(RIVAL, RIVAL_SENSITIVITY_PATH, sensitivity), ["fitted-dp"], 2000, 0, fitted_on=RIVAL)
        for sensitivity in (9, 0)
    )
    assert strong_rival.results[0].gap_share < 0.01 and "Found a rival" in strong_rival.results[0].caveat
    assert no_rival.results[0].gap_share < 0.002


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("ppo-generalist", "ppo-paper")])
def test_every_method_supports_all_effects_with_target_and_price_rule(name):
    typology = {
        "inventory": 3,
        "prices": [1, 1.5, 2],
        "demand": {"kind": "logit", "alpha": 2, "beta": 3, "midpoint": 1.5},
    }
    extras = {"rival": {"sensitivity": 4, "undercut": 0.2}, "price_rules": {"max_rise": 0.5}}
    fields = {
        "horizon": 4,
        "market": {"level_spread": 0.5, "substitution": 0.8},
        "typology": [typology | extras, typology],
    }
    scenario = scenario_from_dict(fields | {"target": [{"period": 3, "revenue": 3, "penalty": 1}]})
    options = {"practice": 200} if name == "hybrid" else {}
    result = pricing.run(scenario, name, 300, options=options)
    min_share = 0.95 if name in ("optimal", "fitted-dp", "hybrid") else 0.3
    assert min_share * result.reference.value < result.evaluation.expected_reward < result.reference.value + 0.03


# The gap's standard deviation across seeds is 0.36% with a rival and about 0.2% in the other scenarios.
@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "seed_count"), [(RIVAL, 5), (SUBSTITUTES, 1), (LATENT_LEVEL_SCENARIO, 1)])
def test_ppo_reaches_99_percent_on_average(scenario, seed_count):
    losses = [pricing.run(scenario, "ppo", 20_000, 1000 + seed).gap_share for seed in range(seed_count)]
    assert np.mean(losses) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [RIVAL, SUBSTITUTES, RETAILER])
def test_bundled_agents_outperform_blind_dp(scenario):
    blind, *agents = compare(scenario, ["fitted-dp-blind", "dqn", "a2c", "ppo"], 2000, 0).results
    assert len(agents) == 3 and all(
        not agent.frozen and agent.gap_share < min(blind.gap_share, 0.02) for agent in agents
    )


def test_observation_includes_rival_price_and_mean_price():
    env = gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario=pricing.with_value(RIVAL, LEVEL_SPREAD_PATH, 0.3))
    assert env.reset(seed=0)[0][2:] == pytest.approx([1.3, 0])
    assert env.step([0])[0][2:] == pytest.approx([0.7, 0.5]) and env.step([10])[0][2:] == pytest.approx([1.4, 1.0])


@pytest.mark.slow
def test_thompson_samples_posterior_and_equals_dp_without_latent_level():
    result, optimal = (pricing.run(LATENT_LEVEL_SCENARIO, name) for name in ("thompson", "optimal"))
    assert not result.evaluation.exact and 0.005 < result.gap_share < 0.05
    assert (result.evaluation.price[0, 0] > 0.02).sum() >= 5 and (optimal.evaluation.price[0, 0] > 0).sum() == 1
    assert pricing.run(LATENT_LEVEL_SCENARIO, "thompson", cache=False).reward == result.reward
    assert pricing.run(ENV1, "thompson").gap == 0
    with pytest.raises(pricing.InputError, match="random"):
        pricing.policy_table(LATENT_LEVEL_SCENARIO, result)


@pytest.mark.slow
def test_cumulative_regret_increases_from_zero_to_gap():
    comparison = compare(RIVAL, ["myopic", "fitted-dp-blind"], 2000, 0)
    table = build_regret_table(comparison.optimal, comparison.results, lambda _: None)
    for result in comparison.results:
        regret = table[table["method"] == result.title]["regret"]
        assert regret.iloc[0] == 0 and regret.iloc[-1] == pytest.approx(result.gap) and regret.diff().min() > -1e-9
    # The regret after one period equals the regret of the first action.
    terms = compute_bellman_terms(
        comparison.optimal, comparison.results, 0, RIVAL.dynamics.make_initial_states()
    ).prices
    first_period_regret = terms["total"].max() - terms[terms["chosen_by"].str.contains("Myopic")]["total"].item()
    assert table["regret"][1] == pytest.approx(first_period_regret)


def test_policy_prices_from_sales_history_and_validates_it():
    policy = pricing.solve(RETAILER).policy
    assert policy.after([(60, 160), (60, 150), (60, 155)]) == [60] and policy.after(
        zip([60, 60], [30, 35], strict=True)
    ) <= [48]
    assert policy(4, [1535], 465 * 60, 60) == [60] == pricing.price_today(RETAILER, 4, 1535, 465 * 60, 60)
    for invalid_call, message in [
        (lambda: policy(4, [1535], last_price=60), "revenue: should be above 0 once"),
        (lambda: policy.after([(54, 10)]), "period 1: the price rules do not allow"),
        (lambda: policy.after(None), "should list a pair for each period"),
        (lambda: pricing.policy_from_rule(RIVAL, lambda t, n, r, mean_price: 1), "only with a latent demand level"),
        (lambda: policy.after([(60, 2001)]), "from 0 up to"),
        (lambda: pricing.solve(RIVAL).policy(2, [9]), "the rival's price depends on last period's"),
    ]:
        with pytest.raises(pricing.InputError, match=message):
            invalid_call()


@pytest.mark.parametrize("scenario", [RIVAL, SUBSTITUTES, LATENT_LEVEL_SCENARIO])
def test_price_today_and_policy_table_match_policy(scenario):
    policy = pricing.solve(scenario).policy
    table = pricing.policy_table(scenario, policy).rename(columns={"stock": "stock_1", "price": "price_1"})
    rows, price_errors = table[(table["period"] > 1) & table["stock_1"].between(1, 5)].sample(12, random_state=0), []
    for _, row in rows.iterrows():
        stock = [int(row[f"stock_{k + 1}"]) for k in scenario.dynamics.typology_indexes]
        state = int(row["period"]), stock, row.get("revenue_so_far", 0.0), row.get("last_price")
        price_errors.append(abs(pricing.price_today(scenario, *state)[0] - row["price_1"]))
        assert policy(*state)[0] == row["price_1"]
    assert max(price_errors) <= 0.1 * scenario.world.has_latent_level + 1e-9 and np.mean(price_errors) < 0.02


def test_policy_function_receives_rival_price():
    undercut_policy = pricing.policy_from_rule(
        RIVAL, lambda period, stock, revenue, rival_price: np.maximum(rival_price - 0.1, 0.7)
    )
    assert pricing.evaluate(RIVAL, undercut_policy).price[:4, 0].argmax(axis=1).tolist() == [7, 5, 3, 2]


@pytest.mark.slow
def test_cell_mean_matches_heatmap_with_latent_level():
    optimal = compare(LATENT_LEVEL_SCENARIO, (), 1, 0).optimal
    prices, values = (
        build_heatmap(optimal, 0, name).set_index(["period", "stock"])["value"] for name in ("price", "value")
    )
    assert build_heatmap_cell(optimal, 0, 6, 5).mean_price == pytest.approx(prices[6, 5])
    assert values[1, 10] == pytest.approx(optimal.reward.value, abs=0.25)


@pytest.mark.slow
def test_game_posterior_concentrates_and_optimal_policy_has_zero_regret():
    optimal, is_covered = compare(RETAILER, (), 1, 0).optimal, []
    for season in range(40):
        game = Game(RETAILER, season)
        game.follow_policy(optimal, 15)
        first, *_, last = trajectories.build_posterior_trajectory(game).itertuples()
        is_covered.append(last.low < game.level < last.high)
        assert last.high - last.low < 0.6 * (first.high - first.low)
    assert np.mean(is_covered) >= 0.78 and build_debrief(game, optimal).total_regret == 0
    assert Game(RETAILER, 39).level == game.level != Game(RETAILER, 39, stream=5).level


@pytest.mark.slow
def test_fit_command_estimates_latent_level_from_heterogeneous_seasons(tmp_path, cli):
    rng, rows = np.random.default_rng(0), []
    for season in range(300):
        level, price = rng.gamma(1 / 0.16, 0.16), 10
        for week in range(1, 9):
            sold = rng.poisson(level * 90 * np.exp(-0.2 * price))
            rows.append((season, week, price, sold))
            price -= 2 * (rng.random() < 0.3 and price > 4)
    pd.DataFrame(rows, columns=["season", "week", "price", "units"]).to_csv(
        log_path := tmp_path / "log.csv", index=False
    )
    flags = "--hidden-level", "--form", "exponential", "--trend", "none", "--inventory", 100, "--prices", "4:10:4"
    low_sales, high_sales = (
        json.loads(cli("fit", log_path, *flags, "--json", "--so-far", f"10:{units}")[1]) for units in (2, 25)
    )
    scenario = scenario_from_dict(high_sales["plan"]["scenario"])
    demand = scenario.typologies[0].demand
    assert (scenario.market.level_spread, demand.beta, demand.dispersion) == pytest.approx((0.4, 0.2, 1), rel=0.09)
    assert low_sales["plan"]["scenario"] == high_sales["plan"]["scenario"]
    assert low_sales["plan"]["today"]["prices"] < high_sales["plan"]["today"]["prices"]


def test_effects_map_is_complete_and_selects_best_mean_per_cell():
    runs = effects_map.select_map_runs(prepare_runs(load_bundled_runs("map")))
    cell_count = len(effects_map.build_map_scenarios()) * len(effects_map.MAP_BUDGETS)
    assert len(runs) == cell_count * len(effects_map.MAP_METHODS) * 10
    best = effects_map.find_best_methods(runs, effects_map.RANKED_METHODS[1:]).set_index(
        ["effect", "strength", "episodes"]
    )
    means = effects_map.compute_mean_shares(runs[runs["method"].isin(effects_map.RANKED_METHODS[1:])])
    assert best["share"].sort_index().tolist() == pytest.approx(means.groupby(best.index.names)["share"].max().tolist())
    assert (
        best.loc[("Rival", 6, 20_000), "method"] == "ppo" and best.loc[("Rival", 0, 40), "method"] == "fitted-dp-blind"
    )
    best_of_all_methods = effects_map.find_best_methods(runs, effects_map.MAP_METHODS)
    assert set(best_of_all_methods[best_of_all_methods["clear"]]["method"]) == {"fitted-dp"}


def test_pretrained_agent_selection_is_stable_under_added_effect_and_sweep():
    assert pricing.pretrained(ALL_EFFECTS, "ppo").scenario == SUBSTITUTES
    comparison = compare(pricing.with_value(RIVAL, RIVAL_SENSITIVITY_PATH, 0), ["ppo"], 1, 0, opened=RIVAL)
    assert comparison.results[0].learnt_on == RIVAL
