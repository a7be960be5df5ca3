"""Price lists for generated catalogues (`benchmarks/catalogues.py`), scored on the true demand of the next eight weeks.

Only the weeks left are specified. Nothing was tuned on these seeds, or on the held-out families. Profit is revenue
where a family has no cost. The attainable gain is that of the best price within 20% of the current one, and the gain
in range is that of the best such price inside the product's observed range. A clearance is scored by playing its plan.
Coverage is that of the 95% confidence intervals, for single products and for the total.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pricing
from benchmarks.catalogues import (
    DEVELOPMENT_FAMILIES,
    HELD_OUT_FAMILIES,
    WEEKS_AHEAD,
    Family,
    TrueDemand,
    generate_catalogue,
)
from benchmarks.timing import ResultRow
from pricing.sales_data.analysis import fit_sales, read_log_sheet
from pricing.sales_data.reading.sales_log import build_sales_log
from pricing.sales_data.recommendations.item import build_item
from pricing.sales_data.recommendations.ladder import PricingConventions
from pricing.sales_data.recommendations.planning import count_seasons, plan_prices, solve_plan
from pricing.sales_data.recommendations.price_list import PriceList
from pricing.tabular_io.writing import to_csv

SEEDS = range(30_000, 30_020)
CLEARANCE_SEASONS = 2000


def score_catalogue(family: Family, seed: int) -> pd.DataFrame:
    """Return the price list with each row's true gain, or an empty table if fitting raises `InputError`."""
    table, true_demands = generate_catalogue(family, seed)
    try:
        log_fit = fit_sales(build_sales_log(read_log_sheet(to_csv(table)), pricing.Reading()), pricing.Modelling())
    except pricing.InputError:
        return pd.DataFrame()
    periods_left = round(WEEKS_AHEAD * 7 / (log_fit.log.products[0].step or 7))
    price_list = pricing.price_list(log_fit, pricing.Terms(periods_left=periods_left))
    scores = [
        _score_row(price_list, index, true_demands[name]) for index, name in enumerate(price_list.table["product"])
    ]
    scored_table = price_list.table.join(
        pd.DataFrame(scores, columns=["true_gain", "profit", "attainable_gain", "allowed_gain"])
    )
    _, low, high = price_list.total_gain
    return scored_table.assign(
        seed=seed, is_total_covered=low <= scored_table["true_gain"].sum() <= high if low < high else np.nan
    )


def _score_row(price_list: PriceList, index: int, true_demand: TrueDemand) -> tuple[float, float, float, float]:
    row = price_list.table.iloc[index]
    if np.isfinite(row["stock"]):
        return _score_clearance(price_list, index, true_demand) if np.isfinite(row["new_price"]) else (0, 0, 0, 0)
    stores = [int(name) for name in row["store"].split(", ")] if row["store"] else list(range(len(true_demand.levels)))
    new_price = row["new_price"] if np.isfinite(row["new_price"]) else row["current_price"]
    candidate_prices = np.append([row["current_price"], new_price], row["current_price"] * np.linspace(0.8, 1.2, 41))
    log = next(log for log in price_list.log_fit.log.products if log.name == row["product"])
    profits, in_range_profits = (
        true_demand.compute_profits(grid, stores)
        for grid in (candidate_prices, candidate_prices.clip(*log.prices[[0, -1]]))
    )
    return profits[1] - profits[0], profits[0], profits.max() - profits[0], in_range_profits.max() - profits[0]


def _score_clearance(price_list: PriceList, index: int, true_demand: TrueDemand) -> tuple[float, float, float, float]:
    product_state, conventions = price_list.product_states[index], PricingConventions.from_log(price_list.log_fit.log)
    item = build_item(
        price_list.log_fit.fits[product_state.product], product_state, price_list.terms, conventions, index
    )
    season_count = count_seasons(price_list.table["new_price"].count())
    item = plan_prices([item], price_list.terms, conventions, season_count).decisions[0].item
    plan = solve_plan([item], price_list.terms, conventions)
    lot_size = plan.mdp.dynamics.prices[0, 0] / item.prices[0]
    true_rates = true_demand.compute_rates(item.prices, [0])
    by_price = true_rates[:, 0] / np.maximum(
        plan.mdp.rates[1, 0] * lot_size / item.curve.compute_time_factors(product_state.periods)[0], 1e-9
    )
    by_period = np.append(1, true_rates[0] / true_rates[0, 0] / item.curve.compute_time_factors(product_state.periods))
    plan_demand = plan.demands[0]._replace(by_price=by_price[None], by_period=by_period[None])
    planned_income, baseline_income = (
        simulation.income.mean() for simulation in plan._replace(demands=[plan_demand]).simulate(CLEARANCE_SEASONS)
    )
    return (planned_income - baseline_income) * (price_list.table["gain"][index] != 0), baseline_income, 0, 0


def summarize_scores(scored_table: pd.DataFrame) -> dict[str, float]:
    changes = scored_table[(scored_table["new_price"] - scored_table["current_price"]).abs() > 0]
    rows_with_interval = scored_table[scored_table["gain_low"] < scored_table["gain_high"]]
    return {
        "change_count": len(changes),
        "losing_count": (changes["true_gain"] < 0).sum(),
        "profit_change": scored_table["true_gain"].sum() / scored_table["profit"].sum(),
        "attained_share": scored_table["true_gain"].sum() / (scored_table["attainable_gain"].sum() or np.nan),
        "allowed_share": scored_table["true_gain"].sum() / (scored_table["allowed_gain"].sum() or np.nan),
        "claim_count": len(rows_with_interval),
        "coverage": rows_with_interval["true_gain"]
        .between(rows_with_interval["gain_low"], rows_with_interval["gain_high"])
        .mean(),
        "total_coverage": scored_table.groupby("seed")["is_total_covered"].first().astype(float).mean(),
    }


def measure_family(family: Family, seeds: range = SEEDS) -> str:
    tables = Parallel(-1)(delayed(score_catalogue)(family, seed) for seed in seeds)
    rejection_note = f"; {sum(table.empty for table in tables)} of {len(seeds)} logs refused" * any(
        table.empty for table in tables
    )
    if all(table.empty for table in tables):
        return rejection_note.lstrip("; ")
    summary = summarize_scores(pd.concat(tables, ignore_index=True))
    if not summary["change_count"]:
        return f"no price changes{rejection_note}"
    template = "{losing_count} of {change_count:,} changes lose; profit {profit_change:+.2%}"
    template += "; {attained_share:.0%} of the attainable gain, {allowed_share:.0%} of that in range" * family.is_clean
    template += "; coverage {coverage:.0%} of {claim_count:,}, and {total_coverage:.0%} of totals" * bool(
        summary["claim_count"]
    )
    return template.format(**summary) + rejection_note


def measure() -> Iterator[ResultRow]:
    for name, family in DEVELOPMENT_FAMILIES.items():
        yield name, measure_family(family)
    for name, family in HELD_OUT_FAMILIES.items():
        yield f"Held out: {name}", measure_family(family)
