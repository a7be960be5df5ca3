from fractions import Fraction

import altair as alt
import numpy as np
import pandas as pd
import pytest

import pricing
from pricing.charts import heatmaps, palette
from pricing.charts.legibility import compute_lower_limit, compute_overlap_depths, compute_stroke_widths
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.charts.violins import build_violin_chart
from pricing.game.debrief import build_debrief, compute_decision_costs
from pricing.game.season import Game
from pricing.model.state_parsing import parse_states
from pricing.runs.compare import compare
from pricing.tabular_io.writing import to_csv, unescape_formulas
from pricing.ui.shared.editor import parse_numbers
from pricing.views import paths
from pricing.views.bellman_terms import compute_bellman_terms, round_bellman_terms
from pricing.views.cell import build_heatmap_cell
from pricing.views.heatmap import FixedState, build_heatmap
from pricing.views.violins import build_period_violins
from tests.helpers.naive import NaiveSolver, build_random_scenario, build_single_typology_scenario

ENV2 = pricing.load_scenario("env2")


def get_optimal_result(scenario):
    return compare(scenario, [], 1, 0).optimal


@pytest.mark.parametrize("seed", range(25))
def test_value_heatmaps_match_a_naive_solver(seed):
    scenario = build_random_scenario(seed)
    dynamics, compute_value = scenario.dynamics, NaiveSolver(scenario).build_value_function()
    fixed_stock = dynamics.inventory // 2
    revenue = Fraction(int(dynamics.get_revenue_range(fixed_stock)[0])) * dynamics.tick
    tables = [
        build_heatmap(get_optimal_result(scenario), 0, name, FixedState(tuple(fixed_stock), float(revenue)))
        for name in ("value", "unit value")
    ]
    for value_cell, unit_value_cell in zip(*(table.itertuples() for table in tables), strict=True):
        if value_cell.status != "unreachable":
            expected_value = compute_value(value_cell.period, (value_cell.stock, *fixed_stock[1:].tolist()), revenue)
            assert value_cell.value == pytest.approx(expected_value, abs=1e-9)
        if not value_cell.status:
            assert unit_value_cell.value == pytest.approx(
                expected_value
                - compute_value(value_cell.period, (value_cell.stock - 1, *fixed_stock[1:].tolist()), revenue),
                abs=1e-9,
            )


@pytest.mark.slow
def test_default_heatmap_matches_mean_simulated_prices():
    optimal, samples = get_optimal_result(ENV2), []
    for season in range(1500):
        game = Game(ENV2, season)
        game.follow_policy(optimal, 4)
        samples.append((game.turns[-1].state.stock[0, 0], ENV2.dynamics.prices[0, game.turns[-1].action[0, 0]]))
    mean_prices = pd.DataFrame(samples, columns=["stock", "price"]).groupby("stock")["price"].mean()
    cells = build_heatmap(optimal, 0, "price").set_index(["period", "stock"])
    np.testing.assert_allclose(cells.loc[4, "value"][1:], mean_prices[1:], atol=0.03)
    assert (cells.loc[(4, 0), "status"], cells.loc[(1, 3), "status"]) == ("sold out", "unreachable")


def test_violin_area_above_target_equals_share_met():
    violins = build_period_violins([get_optimal_result(ENV2)], 7)
    above_target = violins.densities.query("revenue >= 12")
    assert np.trapezoid(above_target["density"], above_target["revenue"]) == pytest.approx(
        violins.markers["share_met"][0], abs=0.005
    )


def test_bellman_terms_sum_to_state_value():
    optimal, state = get_optimal_result(ENV2), ENV2.dynamics.make_states(5, np.array([[3, 4]]), np.array([70]))
    terms = compute_bellman_terms(optimal, [], 0, state)
    row = terms.prices.iloc[terms.optimal_row]
    assert (
        row["total"] == pytest.approx(terms.prices["total"].max()) == pytest.approx(optimal.policy.get_values(state)[0])
    )
    assert row["revenue_now"] + row["future_value"] - row["expected_penalty"] == pytest.approx(row["total"])


@pytest.mark.parametrize("season", range(20))
def test_sales_are_monotone_in_price_under_common_random_numbers(season):
    def simulate_sales(price_index):
        game = Game(ENV2, season)
        game.play_turn([price_index, 3])
        return game.turns[0].transition.sold[0, 0]

    sales = [simulate_sales(price_index) for price_index in range(16)]
    assert sales == sorted(sales, reverse=True)


@pytest.mark.slow
def test_mean_regret_equals_gap_and_is_zero_for_optimal_policy():
    comparison = compare(pricing.load_scenario("env4"), ["myopic"], 1, 0)

    def compute_regret(result, season):
        game = Game(result.scenario, season)
        game.follow_policy(result, 10)
        return build_debrief(game, comparison.optimal).total_regret

    assert compute_regret(comparison.optimal, 0) == 0
    assert np.mean([compute_regret(comparison.results[0], season) for season in range(200)]) == pytest.approx(
        comparison.results[0].gap, rel=0.1
    )


def test_charts_are_valid_vega_lite():
    optimal = get_optimal_result(ENV2)
    colours, rows = palette.build_result_palette([optimal]), paths.build_revenue_paths([optimal])
    figures = [
        heatmaps.build_heatmap_chart(
            build_heatmap(optimal, 0, "price"),
            "Optimal",
            heatmaps.build_price_scale(ENV2.dynamics.price_grids[0]),
            clickable=True,
            selected_cell=(2, 3),
        ),
        build_violin_chart(build_period_violins([optimal], 7), colours, "Revenue"),
        build_line_chart(
            rows,
            AxisConfig("period", "t"),
            AxisConfig("mean", "R", clip_outliers=True),
            colours,
            points=True,
            dashed=rows,
            flags=rows.assign(label=""),
        ),
    ]
    assert all(alt.Chart.from_dict(figure.spec).to_dict(validate=True)["layer"] for figure in figures)


def test_csv_escapes_formulas_and_round_trips():
    names = ["=1+1", "+x", "-x", "@x", "'=x", "plain"]
    csv_lines = pd.Series(to_csv(pd.DataFrame({"=name": names, "n": -1.5})).decode().splitlines())
    assert not csv_lines.str.match(r"[=+\-@]").any() and csv_lines[1] == "'=1+1,-1.5"
    assert unescape_formulas(csv_lines[1:].str.removesuffix(",-1.5")).tolist() == names


@pytest.mark.parametrize("text", ["0.5, 1, 1.5", "0.5,1,1.5", "0,5; 1; 1,5", "0,5 1 1,5", "[0.5 1 1.5]"])
def test_parse_numbers_accepts_common_separators(text):
    assert parse_numbers("Prices", text) == [0.5, 1, 1.5]


LARGE_SCENARIO = pricing.with_value(
    pricing.with_value(ENV2, ("typology", 0, "inventory"), 70), ("typology", 0, "demand", "alpha"), 9
)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [ENV2, LARGE_SCENARIO, *map(build_random_scenario, range(6))])
def test_cell_mean_price_matches_heatmap_value(scenario):
    for result in compare(scenario, ["optimal", "myopic", "ppo-paper"], 1, 0).results:
        for row in build_heatmap(result, 0, "price").query("stock > 0")[::7].itertuples():
            cell = build_heatmap_cell(result, 0, row.period, row.stock)
            assert row.status != "unreachable" or not len(cell.probability)
            if len(cell.probability):
                assert cell.mean_price == pytest.approx(row.value)
                np.testing.assert_array_equal(
                    scenario.dynamics.prices[0, result.policy.select_action(cell.states)[:, 0]], cell.price
                )


def test_cell_probabilities_match_naive_recursion():
    scenario = build_random_scenario(3, typology_count=2, targets=1)
    optimal, naive, expected_probabilities = get_optimal_result(scenario), NaiveSolver(scenario), {}
    first_action = optimal.policy.select_action(scenario.dynamics.make_initial_states())[0]
    stock = scenario.dynamics.inventory
    for sold, probability in naive.get_sales_pmf(1, 1, first_action[1], stock[1]):
        expected_probabilities[stock[1] - sold] = (
            probability * naive.get_sales_pmf(0, 1, first_action[0], stock[0])[0][1]
        )
    cell = build_heatmap_cell(optimal, 0, 2, stock[0])
    assert dict(zip(cell.states.stock[:, 1], cell.probability, strict=True)) == pytest.approx(expected_probabilities)


def test_rounded_terms_sum_to_rounded_total():
    optimal = get_optimal_result(ENV2)
    for ticks in range(40, 90, 3):
        terms = round_bellman_terms(
            compute_bellman_terms(
                optimal, [], 0, ENV2.dynamics.make_states(6, np.array([[3, 4]]), np.array([ticks]))
            ).prices,
            2,
        )
        cents = terms[["revenue_now", "future_value", "expected_penalty", "total"]].map(lambda x: round(100 * x))
        assert (cents @ [1, 1, -1, -1] == 0).all()
    for season in range(20):
        game = Game(ENV2, season)
        for _ in range(10):
            game.play_turn([season % 16, 5])
        exact = build_debrief(game, optimal)
        rounded = exact.round_terms(2)
        assert round(100 * rounded.total_regret) == sum(round(100 * cost) for cost in rounded.periods["expected_cost"])
        assert (rounded.total_regret, rounded.noise) == pytest.approx((exact.total_regret, exact.noise), abs=0.0151)


def test_method_actions_are_not_attributed_to_player():
    comparison, game = compare(ENV2, ["myopic"], 1, 0), Game(ENV2, 0)
    game.play_turn([8, 8])
    assert game.player == "You"
    game.follow_policy(comparison.results[0], 9)
    assert game.player == "You, with help"
    assert build_debrief(game, comparison.optimal).periods["chosen_by"].tolist() == ["You", *["Myopic"] * 9]


@pytest.mark.parametrize("path", [("horizon",), ("typology", 0, "inventory")])
def test_agent_policy_table_covers_scenario_larger_than_training_scenario(path):
    scenario = pricing.with_value(pricing.load_scenario("env1"), path, 14)
    agent = pricing.pretrained(scenario, "ppo").agent
    table = pricing.policy_table(scenario, agent)
    last_row = table.iloc[-1]
    assert len(table) == 140
    assert (
        last_row["price"]
        == scenario.dynamics.prices[
            0, agent.select_action(parse_states(scenario.dynamics, int(last_row["period"]), [last_row["stock"]]))[0, 0]
        ]
    )


def build_series_table(**values):
    return pd.concat(pd.DataFrame({"name": name, "x": range(len(ys)), "y": ys}) for name, ys in values.items())


def test_overlapped_line_has_wider_stroke():
    values_by_name = {"a": [1, 2, 3], "crossing": [3, 2, 1], "b": [1, 2, 3.001], "c": [1, 2, 3]}
    assert compute_overlap_depths(build_series_table(**values_by_name), "name", list(values_by_name), "x", "y", 2) == {
        "a": 2,
        "b": 1,
        "c": 0,
        "crossing": 0,
    }
    assert compute_stroke_widths(np.array([0, 1, 2])).tolist() == [2.5, 6, 9.5]


def test_price_and_value_heatmaps_agree_on_simulated_reachability():
    optimal = get_optimal_result(LARGE_SCENARIO)
    assert optimal.evaluation.seasons
    assert build_heatmap(optimal, 0, "price")["status"].equals(build_heatmap(optimal, 0, "value")["status"])


def test_method_palette_colours_are_unique():
    titles = [("ppo", "Frozen PPO"), ("ppo", "PPO"), ("ppo", "PPO #1"), ("dqn", "DQN #9")]
    assert len({colour for _, colour in palette.build_method_palette(titles)}) == 4


def test_lower_axis_limit_clips_outliers_but_not_wide_ranges():
    assert compute_lower_limit(
        build_series_table(best=[15.4, 15.4], dqn=[-16, 12, 14, 15, 15.1]), "name", "y"
    ) == pytest.approx(7.7)
    assert compute_lower_limit(build_series_table(best=[15.4] * 5, dqn=[-16, -16, -15]), "name", "y") == 0
    assert (
        compute_lower_limit(build_series_table(best=[0, 10, 20, 25, 25], ppo=[-2, 9, 19, 24, 24]), "name", "y") is None
    )


def test_decision_cost_of_high_price_includes_added_penalty():
    scenario = build_single_typology_scenario(1, 1, [1, 3], [(1, 1, 10)], kind="linear", alpha=2, beta=0.5)
    game, optimal = Game(scenario, 1), get_optimal_result(scenario)
    game.play_turn([1])
    (costs,) = compute_decision_costs([game], optimal, optimal.config.compute_budget)
    low_price_probability, high_price_probability = 1 - np.exp(-1.5), 1 - np.exp(-0.5)  # of selling the unit
    assert costs.penalty_part == pytest.approx([10 * (low_price_probability - high_price_probability)])
    assert costs.total == pytest.approx(costs.penalty_part + low_price_probability - 3 * high_price_probability)
