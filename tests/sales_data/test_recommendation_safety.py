"""Price lists evaluated on the true demand: confounded logs must not lose profit, and clean logs must gain."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pricing
from benchmarks.advice import score_catalogue, summarize_scores
from benchmarks.catalogues import DEVELOPMENT_FAMILIES
from pricing.sales_data.recommendations import formatting
from tests.helpers.sales_logs import fit_test_log, parse_strict_json, parse_test_log

WEEKS = pd.date_range("2025-01-06", periods=160, freq="7D")


def make_log(prices, rates, seed=0, **columns):
    units = np.random.default_rng(seed).poisson(rates)
    return pd.DataFrame({"Week": WEEKS[: len(prices)], "Price": prices, "Units": units} | columns)


def sample_price_spells(prices, last_price, week_count=120, seed=0):
    """Return random prices that last four weeks each."""
    return np.append(np.random.default_rng(seed).choice(prices, week_count // 4 - 1), last_price).repeat(4)


def get_only_row(log, **terms):
    (row,) = pricing.price_list(fit_test_log(log), pricing.Terms(**terms)).table.itertuples()
    return row


@pytest.mark.slow
@pytest.mark.parametrize("name", DEVELOPMENT_FAMILIES)
def test_price_list_does_not_reduce_profit_on_true_demand(name):
    family = DEVELOPMENT_FAMILIES[name]
    metrics = summarize_scores(score_catalogue(replace(family, product_count=min(family.product_count, 20)), seed=0))
    assert metrics["profit_change"] >= 0 and metrics["losing_count"] <= 0.1 * metrics["change_count"]
    assert not family.is_clean or metrics["change_count"] >= 5


def test_cost_column_gives_profit_maximizing_price_with_same_ending():
    prices = sample_price_spells([29.99, 34.99, 39.99, 44.99, 49.99], 44.99)
    log = make_log(prices, 600 * (prices / 40) ** -3.5, **{"Unit cost": 28})
    row = get_only_row(log)
    # Lerner's rule gives 28 x 3.5 / 2.5 = 39.2.
    assert row.new_price in (38.99, 39.99) and row.elasticity == pytest.approx(3.5, abs=0.15)
    assert row.margin == pytest.approx(1 - 28 / row.new_price, abs=0.001) and np.isnan(row.break_even_cost)


def test_price_cut_without_cost_is_one_step_and_reports_break_even_cost(cli, tmp_path):
    prices = sample_price_spells([50, 60, 80, 100], 100)
    (log := make_log(prices, 500 * (prices / 100) ** -3.0)).to_csv(path := tmp_path / "log.csv", index=False)
    price_list = pricing.price_list(fit_test_log(log))
    (row,) = price_list.table.itertuples()
    assert row.new_price == 80 and row.break_even_cost == pytest.approx((80 / 0.8**3 - 100) / (0.8**-3 - 1), abs=1)
    assert f"{row.break_even_cost:.2f}" in row.reason and "maximise revenue" in formatting.format_headline(price_list)
    output = cli("fit", path, "--periods-left", 4, "--cost", 70, "--json")[1]
    (row,) = parse_strict_json(output)["price_list"]["prices"]
    assert (row["unit_cost"], row["new_price"]) == (70, 100)


def test_price_below_cost_is_raised_or_gets_no_recommendation():
    prices = sample_price_spells([8, 9, 10], 10)
    log = make_log(prices, 50 * (prices / 10) ** -2.0)
    assert get_only_row(log, cost=10.5).new_price == 11
    row = get_only_row(log, cost=30)
    assert np.isnan(row.new_price) and "No allowed price covers the unit cost of 30" in row.reason


def test_clearance_price_below_sunk_cost_is_allowed_and_flagged():
    prices = sample_price_spells([6, 8, 10], 10)
    log = make_log(prices, 50 * (prices / 10) ** -3.0, **{"Unit cost": 9})
    row = get_only_row(log, stock={"Product": 2000}, periods_left=4)
    assert row.new_price == 6 and row.below_cost and row.margin == -0.5 and "below cost" in row.reason


@pytest.mark.parametrize(("columns", "cause"), [(["Prospekt"], "'Prospekt'"), ([], "brief dips")])
def test_promotion_confounding_keeps_price_until_price_test_is_run(columns, cause):
    is_promoted = np.append(np.random.default_rng(0).random(51) < 0.25, False)

    def make_promotion_log(prices, is_promoted):
        rates = 200 * (prices / 10) ** -0.5 * 1.6**is_promoted
        return make_log(prices, rates, **dict.fromkeys(columns, 1 * is_promoted))

    prices = np.where(is_promoted, 8.0, 10.0)
    log_fit = fit_test_log(make_promotion_log(prices, is_promoted))
    (row,) = pricing.price_list(log_fit).table.itertuples()
    assert row.new_price == 10 and cause in row.reason and np.isnan(row.elasticity)
    with pytest.raises(pricing.InputError, match="cannot be told apart"):
        pricing.build_scenario([pricing.Offer(log_fit.curve(), 100)], 5)
    low, high, spell_length, week_count = (int(token) for token in row.price_test.split() if token.isdigit())
    tested_prices = np.resize(np.repeat([high, low], spell_length), week_count)
    row = get_only_row(make_promotion_log(np.append(prices, tested_prices), np.pad(is_promoted, (0, week_count))))
    assert row.new_price > row.current_price and row.elasticity == pytest.approx(0.5, abs=0.4)


def test_price_collinear_with_time_is_kept():
    weeks = np.arange(40)
    row = get_only_row(make_log((100 + weeks).astype(float), 300 * np.exp(-0.03 * weeks)))
    assert row.new_price == 139 and "of time cannot be told apart" in row.reason and row.price_test


def test_pooled_estimate_keeps_price_within_observed_range():
    product_logs = []
    for index, price_ratios in enumerate([[1, 0.95], *[[1, 0.8, 0.6, 0.4]] * 6]):
        prices = 200 * sample_price_spells(price_ratios, 1, seed=index)
        product_logs.append(make_log(prices, (50 if index else 3) * (prices / 200) ** -2.5, index, SKU=f"P{index}"))
    table = pricing.price_list(fit_test_log(pd.concat(product_logs))).table
    assert table["new_price"].tolist() == [190, *[160] * 6]


def test_price_rules_hold_for_each_store():
    store_logs = []
    for index, (store, last_price) in enumerate({"City": 89.99, "Outlet": 62.99}.items()):
        prices = sample_price_spells([62.99, 69.99, 79.99, 89.99], last_price, seed=index)
        store_logs.append(make_log(prices, (300, 100)[index] * (prices / 70) ** -3.0, index, Store=store))
    table = pricing.price_list(
        fit_test_log(pd.concat(store_logs)), pricing.Terms(max_rise=0, cost=46.6, periods_left=1)
    ).table
    assert table[["store", "current_price"]].to_numpy().tolist() == [["Outlet", 62.99], ["City", 89.99]]
    price = table["new_price"][1]
    assert table["new_price"][0] == 62.99 and 71.99 <= price < 80
    profits = [(candidate_price - 46.6) * 300 * (candidate_price / 70) ** -3 for candidate_price in (89.99, price)]
    assert table["gain"][1] == pytest.approx(np.diff(profits)[0], rel=0.2)


def test_ladder_uses_full_price_column_and_reports_infeasible_step():
    prices = sample_price_spells([59.99, 69.99, 79.99], 79.99)
    log = make_log(prices, 200 * (prices / 80) ** -3.0, **{"Full price": 99.99})
    assert get_only_row(log, ladder=[0, 20, 50]).new_price == 49.99
    assert "price rules allow no step" in get_only_row(log, ladder=[0, 20, 50], max_fall="15%").reason


def test_lots_do_not_inflate_gain_over_fixed_price():
    prices = np.random.default_rng(0).choice([1.99, 2.29, 2.49, 2.79, 2.99], 80)
    offers = [pricing.Offer(fit_test_log(make_log(prices, 20_000 * prices**-2.0)).curve(), 96_940)]
    scenario = pricing.build_scenario(offers, 30, lot=(lot := pricing.usual_lot(offers)))
    gain = pricing.expected_gain(scenario, [offers[0].curve]).scale_to_units(lot)
    # No policy earns more than the price that sells the stock on average.
    fluid_bound = 96_940 * (30 * 20_000 / 96_940) ** 0.5
    assert lot == 100 and 0 < gain.on_fit < 1600 and gain.fixed_reward + gain.on_fit < 1.003 * fluid_bound


def test_unit_cost_is_per_store():
    prices = sample_price_spells([80, 90, 100, 110, 120], 100)
    store_logs = [
        make_log(prices * scale, 300 * (prices / 100) ** -3.0, cost, Store=store, Cost=cost)
        for store, scale, cost in (("Web", 1, 60), ("Trade", 2, 160))
    ]
    table = pricing.price_list(fit_test_log(pd.concat(store_logs))).table
    assert table.set_index("store")["unit_cost"].to_dict() == {"Web": 60, "Trade": 160}


def test_new_price_is_rounded_to_cents_when_log_has_average_prices():
    prices = sample_price_spells([100 / 1.15, 100 / 1.07, 100], 100)
    price = get_only_row(make_log(prices, 300 * (prices / 100) ** -3.0)).new_price
    assert price == round(price, 2) < 90


def test_last_period_at_new_price_is_not_filtered_as_outlier():
    prices = np.append(sample_price_spells([18, 20, 22], 20), 9)
    log = make_log(prices, 30 * (prices / 20) ** -4.0)
    assert get_only_row(log).current_price == 9


def test_order_size_is_not_control_and_capped_price_raises_input_error():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.choice(700, 200, replace=False)), "D")
    log = pd.DataFrame({"Order": range(200), "Date": dates, "Price": rng.uniform(60, 200, 200).round(2)})
    log = log.assign(Quantity=rng.integers(20, 50, 200)).eval("Sales = Price * Quantity")
    log["Deal"] = pd.cut(log["Sales"], [0, 3000, 7000, np.inf], labels=["Small", "Medium", "Large"])
    assert parse_test_log(log).column_roles["Deal"] == "unused: describes a single sale, not its period"
    with pytest.raises(pricing.InputError, match="far more in others"):
        parse_test_log(log.assign(Price=log["Price"].clip(upper=130)))


def test_return_row_with_negative_stock_is_skipped():
    log = make_log(sample_price_spells([8, 10], 10), np.full(120, 20), Stock=500)
    log.loc[50, ["Units", "Stock"]] = -2
    assert parse_test_log(log, stock_is="before").rows_used == 119
