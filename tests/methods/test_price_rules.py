"""Tests of price rules in every method's training and evaluation, and of learners on extended scenarios."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import pricing
from pricing.editing.edits import with_price_rule, with_shared_rules
from pricing.evaluation.rollouts import sample_trajectories
from pricing.game.debrief import build_debrief
from pricing.game.season import Game
from pricing.methods.online import PosteriorLearner
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.files import scenario_to_dict
from pricing.rl.storage import parse_agent
from pricing.runs.training_progress import fine_tune_with_progress
from pricing.sales_data.example import generate_example_log
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.views.bellman_terms import compute_bellman_terms
from pricing.views.cell import build_heatmap_cell
from pricing.views.heatmap import FixedState, build_heatmap
from tests.helpers.markets import DEMAND_PATH, PRICE_RULES_PATH, load_edited_preset
from tests.helpers.naive import build_single_typology_scenario
from tests.helpers.naive_rules import build_random_extended_scenario

STRICT_RULE_EDITS = {
    PRICE_RULES_PATH: {"opening": 1.4, "max_rise": 0.1, "max_fall": 0.3, "max_changes": 3},
    ("discount",): 0.97,
}
ONE_TYPOLOGY, TWO_TYPOLOGIES = (
    load_edited_preset("env4", STRICT_RULE_EDITS),
    load_edited_preset("env2", STRICT_RULE_EDITS | {("typology", 1, "price_rules"): {"max_fall": 0}}),
)


def count_rule_violations(scenario, prices):
    """Count violations in `prices[period, season, typology]`, using only the scenario file's keys."""
    count = 0
    for k, entry in enumerate(scenario_to_dict(scenario)["typology"]):
        price_rules, typology_prices = entry.get("price_rules", {}), prices[:, :, k]
        price_changes = np.diff(typology_prices, axis=0)
        count += (~np.isclose(typology_prices[0], price_rules.get("opening", typology_prices[0]))).sum()
        count += (price_changes > price_rules.get("max_rise", np.inf) + 1e-9).sum() + (
            -price_changes > price_rules.get("max_fall", np.inf) + 1e-9
        ).sum()
        count += ((price_changes != 0).sum(axis=0) > price_rules.get("max_changes", np.inf)).sum()
    return count


def simulate_prices(scenario, policy):
    actions = np.array([step.action for step in sample_trajectories(scenario.world, policy, 500)][:-1])
    return scenario.dynamics.prices[scenario.dynamics.typology_indexes, actions]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_no_method_violates_price_rules_in_training_or_evaluation(method, monkeypatch):
    original_step, feasibility_checks = Dynamics.step, []

    def record_step(dynamics, states, action, demand):
        lowest, highest = states.action_bounds
        feasibility_checks.append(((lowest <= action) & (action <= highest)).all())
        return original_step(dynamics, states, action, demand)

    monkeypatch.setattr(Dynamics, "step", record_step)
    options = {"hybrid": {"practice": 100}, "ppo-paper": {"n_steps": 64}}.get(method)
    # These learners solve the scenario for each plan.
    episodes = 2 if isinstance(METHODS[method], PosteriorLearner) else 100
    result = pricing.run(TWO_TYPOLOGIES, method, episodes, options=options, cache=False)
    assert (
        count_rule_violations(TWO_TYPOLOGIES, simulate_prices(TWO_TYPOLOGIES, result.policy)) == 0
        and all(feasibility_checks)
        and result.gap >= -1e-9
    )


@pytest.mark.parametrize(
    "scenario", [ONE_TYPOLOGY, TWO_TYPOLOGIES, pricing.load_scenario("flats")], ids=["one", "two", "flats"]
)
def test_price_rules_constrain_bundled_agents_and_policy_functions(scenario):
    dynamics, rng = scenario.dynamics, np.random.default_rng(0)

    def sample_prices(period, stock, revenue):
        return dynamics.prices[dynamics.typology_indexes, rng.integers(dynamics.price_counts, size=stock.shape)]

    assert (
        count_rule_violations(
            scenario,
            np.array([sample_prices(1, np.zeros((9, dynamics.typology_count)), 0) for _ in range(dynamics.horizon)]),
        )
        > 0
    )
    for policy in (pricing.policy_from_rule(scenario, sample_prices), pricing.pretrained(scenario, "ppo").agent):
        assert count_rule_violations(scenario, simulate_prices(scenario, policy)) == 0


def test_policy_function_receives_last_price_and_changes_left():
    def step_down(period, stock, revenue, last_price, changes_left):
        return np.where(changes_left > 1, np.nan_to_num(last_price, nan=2) - 0.1, last_price)

    prices = simulate_prices(ONE_TYPOLOGY, pricing.policy_from_rule(ONE_TYPOLOGY, step_down))[:, 0, 0]
    assert prices.tolist() == [1.4, 1.3] + [1.2] * 8


@pytest.mark.parametrize("joint", [False, True])
def test_environment_exposes_and_enforces_price_rules(joint):
    env = gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario=ONE_TYPOLOGY, joint=joint).unwrapped
    check_env(env, skip_render_check=True)
    observation, _ = env.reset(seed=0)
    assert observation.tolist() == [1, 10, 0, 0, 3] and np.flatnonzero(env.action_masks()).tolist() == [9]
    applied_prices = []
    for period in range(10):
        observation, reward, _, _, info = env.step(0 if joint else [0])
        applied_prices.append(info["price"][0])
        assert reward == pytest.approx(0.97**period * (info["revenue"] - info["penalty"]))
    assert applied_prices == [1.4, 1.1, 0.8] + [0.5] * 7 and observation[-2:].tolist() == [0.5, 0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "a2c", "dqn"])
def test_agents_learn_under_price_rules(method):
    """Bound the mean gap, because a single run's gap depends on the CPU's floating-point rounding."""
    rule_sets = {"max_fall": 0}, {"max_rise": 0}, {"opening": 2.0, "max_fall": 0.2}, {"max_changes": 2}
    losses = [
        pricing.run(load_edited_preset("env1", {PRICE_RULES_PATH: rules}), method).gap_share for rules in rule_sets
    ]
    assert np.mean(losses) < 0.03


@pytest.mark.slow
def test_constraint_features_are_serialized_and_added_by_fine_tuning():
    result = pricing.run(TWO_TYPOLOGIES, "a2c", 50)
    stored = parse_agent(result.stored_agent().to_bytes())
    assert np.array_equal(simulate_prices(TWO_TYPOLOGIES, stored.agent), simulate_prices(TWO_TYPOLOGIES, result.policy))
    assert pricing.evaluate(pricing.load_scenario("env2"), stored).exact
    pretrained = pricing.pretrained(ONE_TYPOLOGY, "ppo")
    retrained = fine_tune_with_progress(
        pretrained, ONE_TYPOLOGY, RunConfig(2000, 0, INTERACTIVE_BUDGET), lambda *_: True
    )
    assert retrained.curve[0].reward == pytest.approx(retrained.baseline_reward, abs=1e-3)
    assert retrained.stored.agent.layers[0].weight[:, -4:].any()


LOGIT_DEMAND = {"kind": "logit", "alpha": 3, "beta": 5, "midpoint": 1.3, "growth": 0.5}
SINUSOIDAL_RATES = [[4 * np.exp(-(1.4 + np.sin(t / 1.5)) * p) for p in np.linspace(0.2, 2, 10)] for t in range(14)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "form"),
    [
        (load_edited_preset("env1", {DEMAND_PATH: LOGIT_DEMAND}), "logit in price"),
        (load_edited_preset("env1", {DEMAND_PATH: LOGIT_DEMAND | {"beta_growth": -0.8}}), "drifting logit"),
        (pricing.load_scenario("airline"), "drifting exponential"),
        (load_edited_preset("env1", {(*DEMAND_PATH, "customers"): 4}), "4 customers a period"),
        *(
            (load_edited_preset("env4", {PRICE_RULES_PATH: rules}), "linear")
            for rules in ({"max_fall": 0}, {"max_rise": 0}, {"max_changes": 1})
        ),
        (ONE_TYPOLOGY, ""),
    ],
)
def test_fitted_dp_selects_extended_forms_and_supports_price_rules(scenario, form):
    result = pricing.run(scenario, "fitted-dp", cache=False)
    assert form in result.method_output.fit.demands[0].form and result.gap_share < 0.005


def test_fitted_dp_fits_time_varying_price_response():
    scenario = build_single_typology_scenario(
        20, 14, np.linspace(0.2, 2, 10).round(1).tolist(), kind="table", rates=SINUSOIDAL_RATES
    )
    # The best separable model (price response times trend) has a gap of about 15% here.
    assert pricing.run(scenario, "fitted-dp", cache=False).gap_share < 0.015


def test_game_enforces_price_rules_and_debrief_reports_regret():
    optimal, game = pricing.run(ONE_TYPOLOGY, "optimal"), Game(ONE_TYPOLOGY, 3)
    assert game.pending_action == [9]
    for price in [0, 15, 0, 0, 0, 0, 15, 0, 0, 0]:
        game.play_turn([price])
    assert game.build_table("You")["price"].dropna().tolist()[:5] == [1.4, 1.5, 1.2, 0.9, 0.9]
    optimal_game = Game(ONE_TYPOLOGY, 3)
    optimal_game.follow_policy(optimal, 10)
    assert build_debrief(game, optimal).total_regret > 0.1 and build_debrief(
        optimal_game, optimal
    ).total_regret == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [ONE_TYPOLOGY, TWO_TYPOLOGIES, load_edited_preset("env1", STRICT_RULE_EDITS)],
    ids=["one", "two", "separable"],
)
def test_views_and_policy_table_respect_constraint_state(scenario):
    optimal, dynamics = pricing.run(scenario, "optimal"), scenario.dynamics
    cell = build_heatmap_cell(optimal, 0, 5, 4)
    heatmap_price = build_heatmap(optimal, 0, "price").query("period == 5 and stock == 4")["value"].item()
    assert heatmap_price == pytest.approx(cell.mean_price) and len(set(cell.states.constraint_state[:, 0])) > 1
    state = cell.states.take([0])
    terms, (lowest, highest) = compute_bellman_terms(optimal, [], 0, state), state.action_bounds
    assert terms.prices["price"].tolist() == dynamics.price_grids[0][lowest[0, 0] : highest[0, 0] + 1].tolist()
    assert terms.prices["total"].max() == pytest.approx(optimal.policy.get_values(state)[0])
    no_changes_left = dynamics.constraints.encode(np.full(dynamics.typology_count, 3), {"changes_left": 0})
    fixed_state_heatmap = build_heatmap(
        optimal, 0, "price", FixedState((1,) * dynamics.typology_count, None, tuple(no_changes_left))
    ).dropna()
    assert set(fixed_state_heatmap.query("period > 1")["value"]) == {0.8}
    if dynamics.typology_count == 1:
        for row in (
            pricing.policy_table(scenario, optimal)
            .rename(columns=lambda name: name.removesuffix("_1"))
            .dropna()[::97]
            .itertuples()
        ):
            revenue = getattr(row, "revenue_so_far", 0)
            assert optimal.policy(row.period, [row.stock], revenue, row.last_price, row.changes_left) == row.price


@pytest.mark.parametrize("seed", range(40))
def test_every_visited_constraint_state_is_reachable(seed):
    scenario, rng = build_random_extended_scenario(seed), np.random.default_rng(seed)
    dynamics, states = scenario.dynamics, scenario.dynamics.make_initial_states(200)
    for _ in range(dynamics.horizon):
        assert all(
            dynamics.constraints.is_reachable(states.period, constraint_state)
            for constraint_state in np.unique(states.constraint_state, axis=0)
        )
        action = states.clip_to_feasible(rng.integers(dynamics.price_counts, size=states.stock.shape))
        states = dynamics.step(states, action, 0 * action).next_states


def test_last_price_excluded_by_opening_price_is_unreachable():
    optimal = pricing.run(
        load_edited_preset("env1", {PRICE_RULES_PATH: {"opening": 1.2, "max_rise": 0, "max_fall": 0.1}}), "optimal"
    )
    reachable_periods = [
        set(build_heatmap(optimal, 0, "price", FixedState((1,), None, (last_price_index,))).dropna()["period"])
        for last_price_index in (8, 4)
    ]
    assert reachable_periods == [{1}, {1, *range(5, 11)}]


def test_shared_price_rules_span_equal_numbers_of_grid_steps():
    flats = with_shared_rules(with_price_rule(pricing.load_scenario("flats"), 0, max_rise=5), 0)
    assert [typology.price_rules.max_rise for typology in flats.typologies] == [5, 10, 10, 15]


def test_opening_price_does_not_increase_gain_over_fixed_price(tmp_path):
    generate_example_log().to_csv(tmp_path / "sales.csv", index=False)
    curve = pricing.fit_log(tmp_path / "sales.csv").curve()
    offers = (pricing.Offer(curve, 200, price_rules=rules) for rules in (None, {"opening": 80}))
    unconstrained, constrained = (
        pricing.expected_gain(pricing.build_scenario([offer], 12), [curve]) for offer in offers
    )
    assert constrained.fixed_reward == unconstrained.fixed_reward and constrained.estimate < unconstrained.estimate
