"""Tests of price rules, fees, discounting and extended demand forms in the model, solvers and evaluation."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import pricing
from pricing.dp.approximate.decomposed import solve_lagrangian_decomposition
from pricing.dp.exact import joint_step
from pricing.dp.exact.joint import solve_joint_tables
from pricing.dp.revenue_axis import RevenueAxis
from pricing.dp.solve import compute_max_target_probability
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.rollouts import sample_trajectories
from pricing.evaluation.value_function import ValueQuery, compute_values_to_go
from pricing.model.files import parse_scenario, scenario_from_dict, scenario_to_dict
from pricing.model.market import Market
from pricing.model.policy import ConstantPolicy
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.markets import DEMAND_PATH, PRICE_RULES_PATH, TARGET_PATH, load_edited_preset
from tests.helpers.naive_rules import build_random_extended_scenario, compute_naive_value

NONDECREASING_PRICE_EDITS = {("typology", k, "price_rules"): {"max_fall": 0, "max_rise": 0.2} for k in (0, 1)}


@pytest.mark.parametrize(
    ("preset", "changes", "optimum"),
    [
        ("env1", {PRICE_RULES_PATH: {"max_rise": 0}}, 12.0427262909),
        ("env1", {PRICE_RULES_PATH: {"max_fall": 0}}, 11.9789363235),
        ("env1", {PRICE_RULES_PATH: {"max_changes": 2}}, 12.0881923063),
        ("env1", {PRICE_RULES_PATH: {"max_changes": 0}}, 11.8227479897),
        ("env4", {PRICE_RULES_PATH: {"opening": 1.0, "max_rise": 0.1, "max_fall": 0.2}}, 10.9792603101),
        ("env2", NONDECREASING_PRICE_EDITS, 14.9733638963),
        ("env4", {TARGET_PATH: {"period": 5, "revenue": 5.5, "fee": 3}}, 10.8438256084),
        ("env4", {("discount",): 0.95}, 9.0230034774),
        ("env1", {(*DEMAND_PATH, "beta_growth"): -0.4}, 16.0650915979),
    ],
)
def test_optimum_matches_reference_value(preset, changes, optimum):
    result = pricing.run(load_edited_preset(preset, changes), "optimal", cache=False)
    assert result.exact and result.reference.value == pytest.approx(optimum, abs=1e-8)
    assert result.evaluation.expected_reward == pytest.approx(optimum, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_random_extended_scenarios_match_naive_recursion(seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr(joint_step, "MIN_THREADED_WORK", 0)
    scenario = build_random_extended_scenario(seed)
    mdp, solution, optimum = scenario.world, pricing.solve(scenario), compute_naive_value(scenario)
    (values_to_go,) = compute_values_to_go(
        mdp, solution.policy, [ValueQuery(mdp.dynamics.make_initial_states())], INTERACTIVE_BUDGET
    )
    rewards = [solution.value, evaluate_policy(mdp, solution.policy).expected_reward, values_to_go.reward[0]]
    assert solution.exact and np.allclose([*rewards, pricing.solve(scenario, plain=True).value], optimum, atol=1e-9)
    assert parse_scenario(pricing.to_toml(scenario).encode()) == scenario


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200, 300))
def test_bounds_hold_and_approximate_policies_match_naive_evaluation(seed):
    scenario = build_random_extended_scenario(seed, targets=1 + seed % 3)
    mdp, optimum = scenario.world, pricing.solve(scenario).value
    solutions = [
        solve_joint_tables(mdp, RevenueAxis(Fraction(step), coarse=True)) for step in ("0.017", "0.13", "0.6", "1.9")
    ]
    solutions += [solve_joint_tables(mdp, RevenueAxis(mdp.dynamics.tick), mdp.dynamics.typology_count)]
    solutions += [solve_lagrangian_decomposition(mdp)] if mdp.dynamics.binding_targets else []
    assert min(bound for bound, _ in solutions) >= optimum - 1e-9
    policy = solutions[seed % len(solutions)][1]
    assert evaluate_policy(mdp, policy).expected_reward == pytest.approx(
        compute_naive_value(scenario, policy), abs=1e-9
    )


@pytest.mark.parametrize("seed", range(300, 360))
def test_fixed_price_is_best_feasible_constant_policy(seed):
    scenario = build_random_extended_scenario(seed)
    actions = itertools.product(*map(range, scenario.dynamics.price_counts))
    lowest, highest = scenario.dynamics.make_initial_states().action_bounds
    feasible_actions = (action for action in actions if (lowest <= action).all() and (action <= highest).all())
    best_reward = max(
        evaluate_policy(scenario.world, ConstantPolicy(scenario.dynamics, action)).expected_reward
        for action in feasible_actions
    )
    assert pricing.run(scenario, "fixed-price", cache=False).evaluation.expected_reward == pytest.approx(
        best_reward, abs=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(400, 425))
def test_simulator_and_market_agree_with_exact_evaluation(seed):
    scenario = build_random_extended_scenario(seed)
    solution, market = pricing.solve(scenario), Market(scenario.world, seed)
    simulated = pricing.evaluate(scenario, solution, seasons=20_000)
    states, rewards = market.start_episodes(20_000), 0
    for _ in range(scenario.horizon):
        transition = market.step(states, solution.policy.select_action(states))
        states, rewards = transition.next_states, rewards + transition.reward
    assert np.allclose([simulated.expected_reward, rewards.mean()], solution.value, atol=2 * simulated.margin + 1e-3)


@pytest.mark.parametrize("seed", range(500, 540))
def test_price_today_matches_policy_along_trajectory(seed):
    scenario = build_random_extended_scenario(seed)
    policy, dynamics = pricing.solve(scenario).policy, scenario.dynamics
    for states, _, action, _ in list(sample_trajectories(scenario.world, policy, 1, seed))[:-1]:
        stock, constraint_state = (
            states.stock[0].tolist(),
            (states.last_price[0].tolist(), states.counts["changes_left"][0].tolist()),
        )
        prices = pricing.price_today(scenario, states.period, stock, states.revenue[0], *constraint_state)
        assert np.array_equal(
            prices[states.stock[0] > 0], dynamics.prices[dynamics.typology_indexes, action[0]][states.stock[0] > 0]
        )


def test_large_fee_maximises_target_probability_under_price_rules():
    scenario = load_edited_preset(
        "env4", {PRICE_RULES_PATH: {"max_changes": 1}, TARGET_PATH: {"period": 5, "revenue": 5.5, "fee": 1e7}}
    )
    max_probability, exact = compute_max_target_probability(
        scenario.world, scenario.dynamics.targets[0], INTERACTIVE_BUDGET
    )
    assert exact and pricing.run(scenario, "optimal").evaluation.probability_met[0] == pytest.approx(
        max_probability, abs=1e-6
    )


def test_fee_frontier_dominates_penalty_frontier():
    table = pricing.frontier(pricing.load_scenario("env4"))
    fee, penalty = (table[table["handle"] == handle] for handle in ("fee", "penalty"))
    assert (np.diff(fee["probability_met"]) >= -1e-12).all() and (np.diff(fee["revenue"]) <= 1e-12).all()
    for point in fee.itertuples():
        objective = table["revenue"] + point.value * table["probability_met"]
        assert objective.max() <= point.revenue + point.value * point.probability_met + 1e-9
    assert fee["revenue"].iloc[0] == pytest.approx(12.1399881368) and fee["probability_met"].max() > 0.706
    assert penalty["probability_met"].max() < fee["probability_met"].max() - 0.01


@pytest.mark.slow
def test_flats_policy_is_within_two_percent_of_bound():
    result = pricing.run(pricing.load_scenario("flats"), "optimal")
    assert 0 < result.gap_share < 0.02 and not result.exact


def test_optional_keys_change_fingerprint_unless_set_to_default():
    changes = [{PRICE_RULES_PATH: {name: 1}} for name in ("opening", "max_rise", "max_fall", "max_changes")]
    changes += [{("discount",): 0.9}, {(*TARGET_PATH, "fee"): 1}, {(*DEMAND_PATH, "customers"): 9}, {}]
    assert len({load_edited_preset("env4", change).fingerprint for change in changes}) == len(changes)
    explicit_defaults = load_edited_preset("env4", {PRICE_RULES_PATH: {}, ("discount",): 1, (*TARGET_PATH, "fee"): 0})
    assert explicit_defaults.fingerprint == pricing.load_scenario("env4").fingerprint


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            PRICE_RULES_PATH,
            {"opening": 1.25},
            r"typology 1: price_rules.opening, 1.25, is not among the prices. The nearest is 1.2",
        ),
        (PRICE_RULES_PATH, {"max_rise": -1}, "price_rules.max_rise: should be greater than or equal to 0"),
        (PRICE_RULES_PATH, {"max_changes": 1.5}, "price_rules.max_changes: should be a valid integer"),
        (PRICE_RULES_PATH, {"max_raise": 1}, "price_rules.max_raise: unknown key. Did you mean 'max_rise'"),
        (("discount",), 0, "discount: should be greater than 0"),
        (("discount",), 1.01, "discount: should be less than or equal to 1"),
        ((*TARGET_PATH, "fee"), -1, "target 1, fee: should be"),
        ((*DEMAND_PATH, "beta_growth"), -1, "demand.beta_growth: should be greater than -1"),
        (
            DEMAND_PATH,
            {"kind": "linear", "alpha": 1, "beta": 1, "customers": 3, "dispersion": 2},
            "customers or dispersion",
        ),
        (DEMAND_PATH, {"kind": "logit", "alpha": 1, "beta": 1}, "demand.midpoint: is missing"),
        (DEMAND_PATH, {"kind": "table", "rates": [1] * 16, "beta_growth": 1}, "demand.beta_growth: does not belong"),
        (DEMAND_PATH, {"kind": "table", "rates": [[1] * 16] * 9}, "demand.rates: has 9 rows for 10 periods"),
        (DEMAND_PATH, {"kind": "table", "rates": [[1] * 16] * 9 + [[1]]}, "demand.rates, row 10, has 1 entries for 16"),
        (DEMAND_PATH, {"kind": "table", "rates": [[1] * 16, 1]}, "demand.rates 2: should be a list"),
    ],
)
def test_validation_error_names_the_field(path, value, message):
    with pytest.raises(pricing.InputError, match=message):
        load_edited_preset("env4", {path: value})


def test_rounded_step_and_opening_price_snap_to_grid():
    fields = scenario_to_dict(pricing.load_scenario("env1"))
    fields["typology"][0] |= {"prices": {"min": 1, "max": 2, "count": 4}}
    rounded, exact = (
        scenario_from_dict(
            fields | {"typology": [fields["typology"][0] | {"price_rules": {"opening": 1 + step, "max_rise": step}}]}
        )
        for step in (0.333333, 1 / 3)
    )
    assert rounded.fingerprint == exact.fingerprint and rounded.dynamics.constraints.highest.tolist() == [[1, 2, 3, 3]]


def test_policy_requires_constraint_state_under_price_rules():
    scenario = load_edited_preset("env1", {PRICE_RULES_PATH: {"max_changes": 2}})
    policy, partially_constrained = (
        pricing.solve(scenario).policy,
        pricing.solve(load_edited_preset("env2", {PRICE_RULES_PATH: {"max_fall": 0}})),
    )
    assert policy(5, [9], last_price=2.0, changes_left=0) == 2.0 > policy(5, [9], last_price=2.0, changes_left=1)
    for arguments, message in (
        ({}, "last_price: is needed"),
        ({"last_price": 1.0}, "changes_left: is needed"),
        ({"last_price": 1.03, "changes_left": 1}, "last_price is 1.03, not a price"),
        ({"last_price": 1.0, "changes_left": 3}, "changes_left: should be"),
    ):
        for get_price in (
            policy,
            lambda *state, **constraint_state: pricing.price_today(scenario, *state, **constraint_state),
        ):
            with pytest.raises(pricing.InputError, match=message):
                get_price(5, [9], **arguments)
    with pytest.raises(pricing.InputError, match="other price rules"):
        pricing.evaluate(pricing.load_scenario("env1"), policy)
    with pytest.raises(pricing.InputError, match="other price rules"):
        pricing.evaluate(
            load_edited_preset(
                "env2", {("typology", 1, "price_rules"): {"max_rise": 9}, PRICE_RULES_PATH: {"max_fall": 0}}
            ),
            partially_constrained,
        )


@pytest.mark.parametrize("targets", [[], [{"period": 365, "revenue": 320, "fee": 100}]])
@pytest.mark.parametrize("discount", [0.9, 0.01])
def test_small_discount_factor_does_not_cause_late_period_ties(discount, targets):
    typology = {"inventory": 400, "prices": [1, 2], "demand": {"kind": "linear", "alpha": 2, "beta": 1}}
    scenario = scenario_from_dict({"horizon": 365, "discount": discount, "typology": [typology], "target": targets})
    assert pricing.solve(scenario).policy(300, [101], 299) == 1


def test_nonbinding_max_changes_still_tracks_constraint_state():
    def hold_price(period, stock, revenue, last_price):
        return 1.5 if period == 1 else last_price

    scenarios = [
        load_edited_preset("env1", {PRICE_RULES_PATH: {"max_changes": max_changes}}) for max_changes in (8, 9, 10**6)
    ]
    rewards = {
        round(pricing.evaluate(scenario, pricing.policy_from_rule(scenario, hold_price)).expected_reward, 9)
        for scenario in scenarios
    }
    assert len(rewards) == 1
    assert [pricing.price_today(scenario, 5, 3, last_price=0.5, changes_left=0) for scenario in scenarios] == [0.5] * 3


def test_last_price_is_held_when_sold_out_and_optional_when_unconstrained():
    no_changes_scenario = load_edited_preset("env1", {PRICE_RULES_PATH: {"max_changes": 0}})
    assert pricing.solve(no_changes_scenario).policy(5, [0], 12, last_price=1.2) == 1.2
    assert (
        pricing.price_today(
            load_edited_preset("env2", {PRICE_RULES_PATH: {"max_fall": 0}}), 5, [2, 3], 10, [1.8, None]
        )[0]
        >= 1.8
    )
    with pytest.raises(pricing.InputError, match="should take period, stock and revenue"):
        pricing.policy_from_rule(no_changes_scenario, lambda period, stock, last_price: 1.2)
