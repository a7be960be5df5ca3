"""The human-readable output of `pricing fit`."""

import re
from typing import Any

import pandas as pd

from pricing.model.formatting import format_number
from pricing.sales_data.analysis import LogFit
from pricing.sales_data.recommendations import assumptions, formatting
from pricing.sales_data.recommendations.price_list import PriceList
from pricing.tabular_io.writing import format_column_titles

MAX_DETAILED_PRODUCTS, MAX_ROWS = 8, 20


def format_table(rows: pd.DataFrame) -> str:
    cells = [list(rows.columns), *rows.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    )


def replace_control_characters(text: str) -> str:
    """Replace control characters other than newline, so that names from a log cannot inject terminal escapes."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def _format_interval(estimate: float, low: float, high: float, digits: int = 5) -> str:
    return f"{format_number(estimate, digits)}  (95%: {format_number(low, digits)} to {format_number(high, digits)})"


def format_fit(summary: dict[str, Any], log_fit: LogFit, is_detailed: bool) -> list[str]:
    """Format the fit. Unless `is_detailed`, omit the assumptions and problems, which the price list reports."""
    roles = pd.DataFrame(summary["columns"].items(), columns=["Column", "Role"])
    if summary["stock_is"]:
        roles["Role"] = roles["Role"].replace("stock", f"stock, {summary['stock_is']} the sales")
    lines = [format_table(roles), ""]
    lines.append(f"Rows: {summary['rows_used']:,} of {summary['rows_read']:,} used, in {summary['periods']:,} periods")
    lines += assumptions.describe_fit_assumptions(log_fit) * is_detailed
    products = [product for product in summary["products"] if product["form"]]
    if len(products) > MAX_DETAILED_PRODUCTS and is_detailed:
        lines += ["", format_table(pd.DataFrame(map(_format_product_row, products)))]
    elif len(products) <= MAX_DETAILED_PRODUCTS:
        lines += [line for product in products for line in _format_product_details(product)]
    return lines + _format_problems(log_fit.tabulate_problems()) * is_detailed


def _format_product_row(product: dict[str, Any]) -> dict[str, str]:
    elasticity = product["elasticity"]
    return {
        "Product": product["product"],
        "Form": product["form"],
        "Price": format_number(elasticity["price"]),
        "Elasticity": _format_interval(elasticity["estimate"], elasticity["low"], elasticity["high"], 3),
        "Note": " ".join(["Borrowed."] * product["borrowed"] + [(product["warning"] or "").split(". ")[0]]),
    }


def _format_product_details(product: dict[str, Any]) -> list[str]:
    lines = [f"dispersion: {format_number(round(product['dispersion'], 2))}"]
    lines.append(
        f"seasons: {product['seasons']:,}; sell-outs: {product['sell_outs']:,}; the level is {product['level']}"
    )
    lines += [f"level_spread: {product['level_spread']}"] * bool(product["level_spread"])
    price, estimate, low, high = product["elasticity"].values()
    lines.append(f"elasticity at the last price, {format_number(price)}: {_format_interval(estimate, low, high, 3)}")
    parameters = {name: interval for name, interval in product["parameters"].items() if name not in ("alpha", "beta")}
    lines += [f"{name:16}{_format_interval(*interval.values())}" for name, interval in parameters.items()]
    lines += [
        f"{control['term']}: sales times {_format_interval(control['factor'], control['low'], control['high'], 3)}"
        for control in product["controls"]
    ]
    lines += ["Its price response is borrowed from the other products."] * product["borrowed"]
    lines += [product["warning"]] * bool(product["warning"])
    return [
        "",
        f"{product['product']}: {product['form']} demand, {product['trend']} trend",
        *(f"  {line}" for line in lines),
    ]


def _format_problems(problems: pd.DataFrame) -> list[str]:
    return ["", format_table(format_column_titles(problems))] if len(problems) else []


def format_plan(plan: dict[str, Any]) -> list[str]:
    today, gain = plan["today"], plan["gain"]
    stock, prices, fixed_prices = (
        ", ".join("sold out" if value is None else format_number(value) for value in values)
        for values in (today["stock"], today["prices"], gain["fixed_prices"])
    )
    lot_note = f"Planned in lots of {format_number(plan['lot'])}: the scenario's stock and money are divided by that."
    return [
        "",
        f"Price in period {today['period']} of {plan['scenario']['horizon']}, with stock {stock}: {prices}",
        f"The season's gain over the best fixed price ({fixed_prices}): {gain['estimate']:,.2f}"
        f"  (95%: {gain['low']:,.2f} to {gain['high']:,.2f}; {gain['on_fit']:,.2f} if the fit is exactly right)",
        *[lot_note] * (plan["lot"] != 1),
    ]


def format_price_list(prices: PriceList, is_saved: bool) -> list[str]:
    rows = formatting.format_price_table(prices)
    visible_rows = rows.head(MAX_ROWS) if is_saved else rows
    lines = ["", formatting.format_headline(prices), "", format_table(visible_rows)]
    lines += [f"The file has {len(rows) - len(visible_rows):,} more."] * (len(visible_rows) < len(rows))
    lines += ["", format_table(formatting.format_target_table(prices))] if len(prices.targets) else []
    return [
        *lines,
        "",
        *(f"- {sentence}" for sentence in assumptions.describe_price_list_assumptions(prices)),
        *_format_problems(prices.problems),
    ]


def format_replay(seasons: pd.DataFrame) -> list[str]:
    return [
        "",
        "Past seasons, each played by a plan that was fitted without it:",
        format_table(formatting.format_backtest_table(seasons)),
    ]
