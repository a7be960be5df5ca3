"""Tests of the price list, its HTML brief and the backtest (`replay`)."""

import itertools
import re
from functools import cache
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.stats import nbinom

import pricing
from benchmarks import sales_logs
from pricing.sales_data.example import PRICES, STOCK, generate_example_log
from pricing.sales_data.recommendations.gain import compute_interval, remove_sampling_noise
from pricing.sales_data.recommendations.terms import parse_ladder
from tests.helpers.sales_logs import (
    BASIC_MODEL_OPTIONS,
    NOISY_LOG,
    PUBLIC_LOGS_DIRECTORY,
    fit_test_log,
    get_parameter_estimates,
    needs_public_logs,
    parse_strict_json,
)

FASHION, BETAS = sales_logs.generate_markdown_catalogue(1, 40)
LAST_ROWS = FASHION.groupby("SKU").last()
FULL_PRICES = FASHION.groupby("SKU")["Price"].max()


@cache
def fit_fashion_log():
    return fit_test_log(FASHION)


def build_price_table(log_fit=None, **terms):
    return pricing.price_list(log_fit or fit_fashion_log(), pricing.Terms(**terms)).table.set_index("product")


def test_markdown_log_gets_next_ladder_step_and_no_price_increase():
    table = build_price_table(horizon=16)
    assert (
        table["stock"].tolist() == LAST_ROWS["Stock"].tolist()
        and table["current_price"].tolist() == LAST_ROWS["Price"].tolist()
    )
    in_stock = table.query("stock > 0")
    assert (in_stock["new_price"] <= in_stock["current_price"]).all() and set(in_stock["periods_left"]) == {6}
    marked_down = in_stock.query("new_price < current_price")
    next_price_ratios = {1: 0.8, 0.8: 0.7, 0.7: 0.6, 0.6: 0.5}
    expected = (LAST_ROWS["Price"] / FULL_PRICES).round(1).map(next_price_ratios) * FULL_PRICES
    assert len(marked_down) > 5 and marked_down["new_price"].tolist() == pytest.approx(
        expected[marked_down.index].tolist(), abs=0.006
    )
    assert marked_down["beyond_observed"].all() and marked_down["reason"].str.contains("beyond the observed").all()
    assert (
        marked_down[marked_down["current_price"] == FULL_PRICES[marked_down.index]]["reason"]
        .str.contains("borrowed")
        .all()
    )
    assert set(table.query("stock == 0")["reason"]) <= {"Sold out"}


@pytest.mark.slow
def test_percentage_ladder_and_price_rules_apply_to_all_products():
    table = build_price_table(periods_left=2, ladder=[0, 25, 35, 45, 75], max_fall="25%").dropna(subset="new_price")
    repriced = table.query("new_price != current_price")
    assert (
        set((100 - 100 * repriced["new_price"] / FULL_PRICES[repriced.index]).round()) <= {25, 35, 45}
        and len(repriced) > 10
    )
    assert ((repriced["current_price"] - repriced["new_price"]) / FULL_PRICES[repriced.index]).max() == pytest.approx(
        0.25, abs=0.001
    )
    single_change_rows = build_price_table(periods_left=2, max_changes=1).query("new_price < current_price")
    assert (
        len(single_change_rows) and (single_change_rows["current_price"] == FULL_PRICES[single_change_rows.index]).all()
    )
    assert (build_price_table(periods_left=25, max_rise="50%").eval("new_price > current_price")).any()


def test_last_period_price_and_gain_match_direct_summation():
    log = sales_logs.generate_block_price_log(0, weeks=4000, dispersion=2).drop(columns="season")
    log.loc[3999, "price"] = 12
    log_fit = fit_test_log(log, **BASIC_MODEL_OPTIONS)
    row = build_price_table(log_fit, periods_left=1, ladder=[0, 10, 20, 30], stock={"Product": 60}, salvage=2).iloc[0]
    prices, dispersion = np.array([12, 10.8, 9.6, 8.4]), log_fit.curve().product.dispersion
    expected_sales = np.array(
        [
            nbinom(rate / (dispersion - 1), 1 / dispersion).sf(range(60)).sum()
            for rate in log_fit.curve().compute_mean_rates(prices)
        ]
    )
    rewards = (prices - 2) * expected_sales
    assert row["new_price"] == prices[rewards.argmax()] != 12
    assert row["gain"] == pytest.approx(rewards.max() - rewards[0], rel=0.08)
    assert row["expected_sell_through"] == pytest.approx(expected_sales[rewards.argmax()] / 60, abs=0.01)


def test_price_list_without_stock_maximizes_profit():
    log_fit = fit_test_log(sales_logs.generate_block_price_log(0, weeks=400), **BASIC_MODEL_OPTIONS)
    rows, beta = (
        [build_price_table(log_fit, salvage=cost, max_fall="50%", max_rise="50%").iloc[0] for cost in (0, 5, 9)],
        get_parameter_estimates(log_fit)["estimate"]["beta"],
    )
    # Lerner's rule, clipped to the observed range and rounded to integers like the log's prices.
    assert [row["new_price"] for row in rows] == [8, round(5 * beta / (beta - 1)), 12]
    assert np.isnan(rows[0]["stock"])


def test_price_list_starts_new_season_or_continues_unfinished_one():
    log = generate_example_log()
    new_season_row = build_price_table(fit_test_log(log)).iloc[0]
    assert (new_season_row["stock"], new_season_row["current_price"], new_season_row["periods_left"]) == (
        STOCK,
        80,
        12,
    ) and "new season" in new_season_row["reason"]
    log = log.query("Season < 24 or Week <= 4")
    mid_season_row = build_price_table(fit_test_log(log)).iloc[0]
    assert (mid_season_row["stock"], mid_season_row["current_price"], mid_season_row["periods_left"]) == (
        *log.iloc[-1][["Stock left", "Price"]],
        8,
    )


def test_discontinued_product_is_not_priced_as_current():
    log = FASHION.query("SKU < 'P0010' and (SKU != 'P0004' or Week < 6)")
    dated_log = log.assign(Week=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * log["Week"], "D"))
    assert "last seen in period 5" in build_price_table(fit_test_log(log))["reason"]["P0004"]
    assert (
        build_price_table(fit_test_log(dated_log))["reason"]["P0004"] == "No advice. Its rows end before the log does"
    )


@pytest.mark.parametrize("text", ["0 12.5 25", "0,12.5,25", "0 12,5 25", "0%; 12,5%; 25%", "0, -12.5%, -25%"])
def test_parse_ladder_accepts_common_formats(text):
    assert parse_ladder(text) == [0, 12.5, 25]


def test_insignificant_price_effect_keeps_current_price():
    log_fit = fit_test_log(NOISY_LOG, {"controls": []}, **BASIC_MODEL_OPTIONS)
    row = build_price_table(log_fit).iloc[0]
    assert log_fit.curve().product.is_weak and row["new_price"] == row["current_price"] and "no clear" in row["reason"]


@pytest.mark.slow
def test_plan_increases_probability_of_meeting_target():
    baseline = pricing.price_list(fit_fashion_log(), pricing.Terms(periods_left=4))
    target = {"period": 2, "revenue": round(1.02 * baseline.revenue_forecast["planned"][2])}
    unpenalized, penalized = (
        pricing.price_list(
            fit_fashion_log(), pricing.Terms(periods_left=4, targets=[target | {"penalty": penalty}])
        ).targets.iloc[0]
        for penalty in (0, 5)
    )
    assert penalized["chance"] > unpenalized["chance"] > penalized["chance_at_current_prices"] + 0.2
    assert baseline.revenue_forecast.iloc[-1].diff()["at_current_prices"] == pytest.approx(
        -baseline.table["gain"].sum(), abs=1
    )


def test_lots_do_not_distort_target_probability(monkeypatch):
    for name in ("LEVEL_DRIFT", "ELASTICITY_ERROR"):
        monkeypatch.setattr(f"pricing.sales_data.recommendations.demand_draws.{name}", 0)
    log = sales_logs.generate_block_price_log(0, weeks=4000, rate=900).drop(columns="season")
    log_fit, price = fit_test_log(log, **BASIC_MODEL_OPTIONS), log["price"].iloc[-1]
    mean_sales = 4 * log_fit.curve().compute_mean_rates(np.array([price]))[0]
    target = {"period": 4, "revenue": price * (mean_sales - mean_sales**0.5)}
    price_list = pricing.price_list(log_fit, pricing.Terms(periods_left=4, stock={"Product": 9000}, targets=[target]))
    assert price_list.targets["chance_at_current_prices"][0] == pytest.approx(0.84, abs=0.03)


class HTMLCollector(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.slow
def test_fit_command_escapes_product_names_in_price_list_and_brief(cli, tmp_path):
    names = {"P0000": "<script>alert(1)</script>", "P0001": "=1+1", "P0002": "{{ 7 * 7 }}\x1b[2J"}
    log = FASHION.query("SKU < 'P0008'").replace(names)
    log.loc[log["SKU"] == "P0007", "Units"] = 0
    log.to_csv(log_path := tmp_path / "<b>.csv", index=False)
    flags = (
        "--periods-left",
        4,
        "--target",
        "2:9000:1",
        "--price-list",
        tmp_path / "p.csv",
        "--brief",
        tmp_path / "b.html",
    )
    status, output, _ = cli("fit", log_path, *flags)
    table, brief = pd.read_csv(tmp_path / "p.csv"), HTMLCollector((tmp_path / "b.html").read_text("utf-8"))
    assert status == 0 and "\x1b" not in output and "'=1+1" in set(table["product"])
    assert table.set_index("product")["reason"]["P0007"] == "No advice. Nothing was sold"
    assert (
        brief.tags.count("svg") == 2
        and not {"script", "b"} & set(brief.tags)
        and set(names.values()) <= set(brief.text)
    )
    price_list = parse_strict_json(cli("fit", log_path, *flags[:4], "--json")[1])["price_list"]
    assert [row["new_price"] for row in price_list["prices"] if row["new_price"]] == table[
        "new_price"
    ].dropna().tolist()
    assert f"{price_list['targets'][0]['chance']:.0%}" in brief.text and set(price_list["assumptions"]) <= set(
        brief.text
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ladder", "0", "120"], "below 100"),
        (["--ladder", "0.2", "0.4"], "in percent"),
        (["--ladder", "half"], "percentages off"),
        (["--periods-left", "0"], "periods_left: should be from 1"),
        (["--periods-left", "3", "--max-fall", "much"], "max_fall: should be an amount"),
        (["--periods-left", "3", "--target", "9:100:1"], "periods left: 3"),
        (["--periods-left", "3", "--today", "2:5:0"], "--today is for one season's plan"),
        (["--periods-left", "3", "--only", "P1"], "There is no product 'P1'"),
        (["--replay"], "at least 3 past seasons"),
    ],
)
def test_invalid_terms_error_names_cause(cli, tmp_path, flags, message):
    FASHION.query("SKU < 'P0006'").to_csv(tmp_path / "log.csv", index=False)
    status, _, errors = cli("fit", tmp_path / "log.csv", *flags)
    assert status == 2 and re.search(message, errors)


@pytest.mark.slow
def test_perfect_foresight_equals_maximum_over_all_schedules():
    log = generate_example_log(12, 3).query("Week <= 6")
    log_fit = fit_test_log(log)
    seasons, curve = pricing.replay(log_fit), log_fit.curve()
    lifts = curve.compute_response(PRICES)
    schedules = np.array(
        [(0, *later_indices) for later_indices in itertools.combinations_with_replacement(range(4), 5)]
    )
    assert len(seasons) == 12
    for (_, season_rows), row in zip(log.groupby("Season"), seasons.itertuples(), strict=True):
        base_demand = season_rows["Units sold"].to_numpy() / curve.compute_response(season_rows["Price"].to_numpy())
        units_sold = np.diff(np.minimum(np.rint(base_demand * lifts[schedules]).cumsum(axis=1), STOCK), prepend=0)
        assert row.earned == season_rows["Units sold"] @ season_rows["Price"]
        assert row.plan <= row.perfect_foresight == (units_sold * PRICES[schedules]).sum(axis=1).max()


@pytest.mark.slow
def test_replay_excludes_evaluated_season_from_fit(monkeypatch):
    from pricing.sales_data.recommendations import replay

    training_season_names, fit_product = [], replay.fit_product
    monkeypatch.setattr(
        replay,
        "fit_product",
        lambda sales, log, modelling: (
            training_season_names.append(log.season_names) or fit_product(sales, log, modelling)
        ),
    )
    seasons = pricing.replay(fit_test_log(generate_example_log(7)))
    assert [set(seasons["season"]) - set(names) for names in training_season_names] == [
        {str(season)} for season in range(1, 8)
    ]
    assert seasons["plan"].sum() > seasons["earned"].sum()


@needs_public_logs
def test_replay_matches_retailer_game_records():
    seasons = pricing.replay(pricing.fit_log(PUBLIC_LOGS_DIRECTORY / "markdown_seasons.csv"))
    logged = pd.read_csv(PUBLIC_LOGS_DIRECTORY / "markdown_seasons.csv").iloc[::15]
    assert seasons["earned"].tolist() == logged["revenue"].tolist()
    assert seasons["perfect_foresight"].mean() == pytest.approx(logged["perfect"].mean(), rel=0.003)
    assert (1 - seasons["plan"] / seasons["perfect_foresight"]).mean() < 0.023


def test_gain_interval_excludes_season_sampling_noise():
    rng = np.random.default_rng(0)
    gains = rng.normal(5, 1, (20_000, 1)) + rng.normal(0, 4, (20_000, 4))
    assert compute_interval(remove_sampling_noise(gains)) == pytest.approx((5, 5 - 1.96, 5 + 1.96), abs=0.15)


def test_price_is_kept_when_gain_is_negligible_and_uncertain():
    rng = np.random.default_rng(0)
    prices = np.append(rng.choice(np.arange(80, 121) / 10, 399), 9.9)
    log = pd.DataFrame({"week": np.arange(400), "price": prices, "units": rng.poisson(20 * (20 - prices))})
    (row,) = pricing.price_list(fit_test_log(log), pricing.Terms(periods_left=5)).table.itertuples()
    assert row.new_price == 9.9 and row.reason.startswith("Keep")
