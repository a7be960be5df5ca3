"""Tests of comparison results: agent selection, frozen learners, simulated gaps, names and number formats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pricing
from pricing.editing import edits
from pricing.editing.naming import format_market_name, get_full_name
from pricing.methods.registry import AGENT_METHOD_NAMES, METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.formatting import NumberFormatter, format_number, round_preserving_sum
from pricing.model.market import Market
from pricing.runs.compare import compare
from tests.helpers.naive import build_single_typology_scenario

ENV1, ENV2, ENV3 = map(pricing.load_scenario, ("env1", "env2", "env3"))
ALPHA, MU = ("typology", 0, "demand", "alpha"), ("target", 0, "penalty")


def replace_inventories(scenario, units):
    for typology_index in range(2):
        scenario = pricing.with_value(scenario, ("typology", typology_index, "inventory"), units)
    return scenario


def test_bundled_agent_selection_ignores_scenario_name_and_reports_origin():
    scenario = pricing.with_value(edits.with_new_target(ENV1), MU, 4)
    expected_reward = pricing.evaluate(
        scenario, pricing.pretrained(pricing.load_scenario("env4"), "ppo").agent
    ).expected_reward
    for name in (scenario.name, "Mine", ""):
        (result,) = compare(pricing.with_value(scenario, ("name",), name), ["ppo"], 1, 0).results
        assert result.reward.value == pytest.approx(expected_reward) and result.title == "Frozen PPO"
        assert result.origin.startswith("Trained on Env 4:")


@pytest.mark.parametrize("preset", ["env1", "env5", "env5-printed"])
def test_bundled_agent_selection_is_stable_under_parameter_changes(preset):
    scenario = pricing.load_scenario(preset)
    assert {
        pricing.pretrained(pricing.with_value(scenario, ALPHA, alpha), "ppo").scenario for alpha in (1, 2.5, 7)
    } == {scenario}


def test_frozen_fit_replans_for_new_inventory_and_reports_incompatibility():
    larger_scenario = pricing.with_value(ENV1, ("typology", 0, "inventory"), 16)
    (frozen,) = compare(larger_scenario, ["fitted-dp"], 2000, 0, fitted_on=ENV1).results
    assert frozen.title == "Frozen Fitted DP" and frozen.origin == "Fitted on Env 1: 2,000 episodes."
    assert 0 <= frozen.gap_share < 0.001
    for incompatible, reason in ((edits.with_horizon(ENV1, 12), "10 periods, not 12"), (ENV2, "1 typology, not 2")):
        assert reason in compare(incompatible, ["fitted-dp"], 2000, 0, fitted_on=ENV1).entries[0].reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", [replace_inventories(ENV3, 12), replace_inventories(ENV2, 25)], ids=["bounded", "exact"]
)
def test_simulated_rewards_respect_bound_and_gap_intervals_cover_exact_gaps(scenario):
    comparison = compare(scenario, ["optimal", "fitted-dp", "fixed-price"], 2000, 0)
    exact_evaluations = [pricing.evaluate(scenario, result) for result in comparison.results]
    assert not comparison.optimal.evaluation.exact and all(evaluation.exact for evaluation in exact_evaluations)
    for result, evaluation in zip(comparison.results, exact_evaluations, strict=True):
        assert result.reward.value <= result.reference.value and result.gap >= 0
        exact_gap = exact_evaluations[0].expected_reward - evaluation.expected_reward
        assert result.shortfall.value == pytest.approx(exact_gap, abs=1.5 * result.shortfall.margin + 1e-9)
    assert comparison.results[1].shortfall.margin < comparison.results[1].evaluation.margin / 3


def test_simulated_sweep_intervals_cover_exact_values():
    scenario = replace_inventories(ENV3, 12)
    (row,) = pricing.sweep(scenario, MU, [4], ["fixed-price"]).to_dict("records")
    exact = pricing.run(scenario, "fixed-price").evaluation
    exact_values = {"reward": exact.expected_reward, "revenue": exact.expected_revenue}
    exact_values |= {"probability_met": exact.probability_met[0], "expected_shortfall": exact.expected_shortfall[0]}
    for name, value in exact_values.items():
        assert 0 < row[f"{name}_margin"] < 0.1 and row[name] == pytest.approx(value, abs=1.5 * row[f"{name}_margin"])
    assert 0 < row["behind_dp_margin"] < row["reward_margin"]


@pytest.mark.slow
@pytest.mark.parametrize("method", AGENT_METHOD_NAMES)
def test_warm_start_begins_from_initial_agent_policy(method):
    initial_agent, checkpoint_agents = pricing.pretrained(ENV2, method).agent, []

    def record_checkpoint(snapshot):
        checkpoint_agents.append(snapshot.agent)
        return False

    METHODS[method].learn(
        Market(ENV2.world, 0), RunConfig(100, callback=record_checkpoint, checkpoints=[0], initial_agent=initial_agent)
    )
    assert pricing.evaluate(ENV2, checkpoint_agents[0]).expected_reward == pytest.approx(
        pricing.evaluate(ENV2, initial_agent).expected_reward, abs=1e-4
    )


@pytest.mark.slow
def test_warm_start_supports_different_target_count():
    scenario, initial_agent = edits.with_new_target(ENV2), pricing.pretrained(ENV2, "ppo").agent
    warm_start = METHODS["ppo"].run(scenario, RunConfig(200, initial_agent=initial_agent))
    cold_start = METHODS["ppo"].run(scenario, RunConfig(200))
    assert (
        pricing.evaluate(scenario, warm_start.policy).expected_reward
        > pricing.evaluate(scenario, cold_start.policy).expected_reward
    )


def test_shorter_horizon_moves_targets_earlier_and_preserves_order():
    scenario = build_single_typology_scenario(
        3, 10, [1], [(9, 3, 1), (2, 1, 1), (7, 2, 1)], kind="linear", alpha=2, beta=1
    )
    assert [target.period for target in edits.with_horizon(scenario, 5).targets] == [5, 2, 4]
    assert [target.period for target in edits.with_horizon(scenario, 3).targets] == [3, 1, 2]
    with pytest.raises(pricing.InputError, match="Remove a target"):
        edits.with_horizon(scenario, 2)


def test_edited_scenario_name_differs_from_preset_name():
    edited = pricing.with_value(ENV2, MU, 5)
    renamed = pricing.with_value(edited, ("name",), "Mine")
    assert (format_market_name(ENV2), get_full_name(ENV2)) == ("Env 2", ENV2.name)
    assert format_market_name(edited) == get_full_name(edited) == "Env 2 with Penalty μ = 5"
    assert (
        format_market_name(replace_inventories(edited, 3))
        == format_market_name(edits.with_new_target(edited))
        == "Env 2, edited"
    )
    assert format_market_name(renamed) == "Mine"
    assert format_market_name(renamed, reference=pricing.with_value(renamed, MU, 1)) == "Mine with Penalty μ = 5"


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        ([0.5, 1.25], "1.25"),
        ([999.99, 1299.99], "1,299.99"),
        ([310_000, 340_000], "340,000"),
        ([59.5, 79.9], "79.90"),
        ([1e-5, 2.5e-5], "0.000025"),
    ],
)
def test_format_price_preserves_decimals(prices, expected):
    assert (
        NumberFormatter(
            build_single_typology_scenario(3, 2, prices, kind="linear", alpha=1, beta=0).dynamics
        ).format_price(0, prices[-1])
        == expected
    )


def test_format_number_avoids_scientific_notation():
    assert [format_number(3.4e5, 2), format_number(1.2e-7), format_number(-1234567.891, 3), format_number(4.0)] == [
        "340,000",
        "0.00000012",
        "−1,234,568",
        "4",
    ]


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=30))
def test_round_preserving_sum_matches_rounded_total(parts):
    rounded = round_preserving_sum(parts, 2)
    assert rounded.sum() == pytest.approx(sum(parts), abs=0.00501) and np.abs(rounded - parts).max() < 0.01001


def test_result_titled_optimal_keeps_its_reward():
    fitted = pricing.run(ENV2, "fitted-dp", 3)
    (reported_reward,) = pricing.compare(ENV2, {"optimal": fitted}).table["expected_reward"]
    assert reported_reward == pytest.approx(fitted.reward.value) and fitted.gap > 0.01
