"""Text formatting of price lists and backtests, shared by the app, the command line and the brief."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pricing.model.formatting import format_fixed, format_number
from pricing.sales_data.recommendations.assumptions import get_log_period_name
from pricing.sales_data.recommendations.price_list import PriceList
from pricing.sales_data.recommendations.replay import aggregate_by_product


def _format_column(column: pd.Series, format_value: Callable[[Any], str]) -> pd.Series:
    return column.map(lambda value: "" if pd.isna(value) else format_value(value))


def _make_money_formatter(amounts: pd.Series) -> Callable[[float], str]:
    decimals = 0 if amounts.abs().max() >= 100 else 2
    return lambda amount: format_fixed(amount, decimals)


def _format_percentage(share: float) -> str:
    return f"{share:.0%}"


def format_headline(price_list: PriceList) -> str:
    table = price_list.table
    change = table["new_price"] - table["current_price"]
    masks = {"to cut": change < 0, "to raise": change > 0, "to keep": change == 0, "sold out": table["stock"] == 0}
    masks["without advice"] = change.isna() & (table["stock"] != 0)
    count_text = ", ".join(f"{mask.sum():,} {name}" for name, mask in masks.items() if mask.any())
    estimate, low, high = map(_make_money_formatter(pd.Series(price_list.total_gain)), price_list.total_gain)
    priced = table.dropna(subset="new_price")
    has_cost = priced["unit_cost"].notna()
    objective = (
        "profit" if len(priced) and has_cost.all() else "revenue" if not has_cost.any() else "profit and revenue"
    )
    product_count = table["product"].nunique()
    subject = f"{product_count:,} product{'s' * (product_count > 1)}" + f" at {len(table):,} prices" * (
        len(table) > product_count
    )
    gain = f" Expected gain in {objective}: {estimate} (95% interval: {low} to {high})." * (
        estimate != low or low != high
    )
    caveat = " The cuts maximise revenue, not profit, because no unit cost is known."
    return f"{subject}: {count_text}.{gain}" + caveat * bool(
        ((change < 0) & table["stock"].isna() & table["unit_cost"].isna()).any()
    )


def sort_by_gain(price_list: PriceList) -> pd.DataFrame:
    """Return the table with changes first, and the largest gain at the top."""
    table = price_list.table
    is_changed = (table["new_price"] - table["current_price"]).abs() > 0
    return table.iloc[np.lexsort((-table["gain"].fillna(-np.inf), ~is_changed))]


def count_price_decimals(table: pd.DataFrame) -> int:
    all_prices = table[["current_price", "new_price"]].stack().dropna()
    exact_counts = (count for count in (0, 2) if np.allclose(all_prices, all_prices.round(count), 0, 1e-9))
    return next(exact_counts, 2 + 2 * bool(all_prices.min() < 1))


def join_reasons(table: pd.DataFrame) -> pd.Series:
    """Return each reason, followed by any price test."""
    return table["reason"] + (". " + table["price_test"]).where(table["price_test"] != "", "")


def format_price_table(price_list: PriceList) -> pd.DataFrame:
    """Return the table as text, without its empty columns."""
    table = sort_by_gain(price_list)
    decimals, format_money = count_price_decimals(table), _make_money_formatter(table["gain"])
    columns = {
        "Product": table["product"],
        "Name": table["name"],
        "Store": table["store"],
        "Stock": _format_column(table["stock"], lambda units: format_number(units, 6)),
        "Price now": _format_column(table["current_price"], lambda price: format_fixed(price, decimals)),
        "New price": _format_column(table["new_price"], lambda price: format_fixed(price, decimals)),
        "Margin": _format_column(table["margin"], _format_percentage),
        "Elasticity": _format_column(table["elasticity"], lambda elasticity: format_fixed(elasticity, 1)),
        "Sell-through": _format_column(table["expected_sell_through"], _format_percentage),
        "Gain": _format_column(table["gain"], format_money),
        "95% range": [
            f"{format_money(low)} to {format_money(high)}" if low < high else ""
            for low, high in table[["gain_low", "gain_high"]].to_numpy()
        ],
        "Reason": join_reasons(table),
    }
    return pd.DataFrame({name: column for name, column in columns.items() if any(column) or name == "New price"})


def format_target_table(price_list: PriceList) -> pd.DataFrame:
    table = price_list.targets
    return pd.DataFrame(
        {
            f"{get_log_period_name(price_list.log_fit).capitalize()}s from now": table["period"],
            "Revenue": _format_column(table["revenue"], format_number),
            "Chance with the plan": _format_column(table["chance"], _format_percentage),
            "Chance at current prices": _format_column(table["chance_at_current_prices"], _format_percentage),
        }
    )


def format_backtest_table(seasons: pd.DataFrame) -> pd.DataFrame:
    table = aggregate_by_product(seasons)
    format_money = _make_money_formatter(table["perfect_foresight"])

    def format_with_gap(name: str) -> list[str]:
        return [
            f"{format_money(amount)} ({format_fixed(100 * abs(shortfall), 1)}% "
            f"{'short' if shortfall >= 0 else 'above'})"
            for amount, shortfall in table[[name, f"{name}_short"]].to_numpy()
        ]

    columns = {
        "Product": table["product"],
        "Seasons": table["seasons"],
        "Earned": format_with_gap("earned"),
        "The plan": format_with_gap("plan"),
    }
    return pd.DataFrame(columns | {"Perfect foresight": table["perfect_foresight"].map(format_money)})
