"""Detection of the unit cost and full price columns, and each product's latest values in them."""

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.amounts import MIN_MATCH_SHARE, parse_amounts
from pricing.sales_data.reading.columns import ColumnProfile, is_integer_valued, raise_ambiguous_role_error
from pricing.sales_data.reading.price_paid import has_line_totals
from pricing.utils.arrays import FloatArray

MAX_COST_TO_PRICE, MIN_COST_TO_PRICE = 1.5, 0.1
POSSIBLE_COST_REASON = "may be the unit cost; select it with --cost"


def read_attributes(survey: ColumnProfile, rows: pd.DataFrame) -> pd.DataFrame:
    """Assign the roles cost and full_price, and return each product's latest amounts, as `ProductLog` has them."""
    sample = rows[rows.index.isin(survey.sample.index)]
    numeric = pd.DataFrame(survey.numeric_samples, survey.sample.index).loc[sample.index]
    if "full_price" not in survey.mapping:
        survey.mapping["full_price"] = _find_full_price_column(survey, numeric, sample)
    if "cost" not in survey.mapping:
        survey.mapping["cost"] = _find_cost_column(survey, numeric, sample)
        if not survey.mapping["cost"]:
            _report_possible_costs(survey, numeric, sample)
    mapping, attributes = survey.mapping, {}
    for name in mapping["cost"]:
        attributes["unit_cost"] = _compute_unit_costs(name, _parse_rows(survey, name, rows), rows)
    is_discounted = len(mapping["price"]) > 1 or mapping["percent_off"] or mapping["amount_off"]
    for name in mapping["full_price"] or mapping["price"][: bool(is_discounted)]:
        attributes["full_price"] = _parse_rows(survey, name, rows)
    has_time = bool(mapping["period"])
    table = pd.DataFrame(
        {key: _get_latest_values(values, rows, has_time, ["product"]) for key, values in attributes.items()},
        columns=["unit_cost", "full_price", "store_costs"],
    )
    if "unit_cost" in attributes and rows["store"].any():
        costs = _get_latest_values(attributes["unit_cost"], rows, has_time, ["product", "store"])
        table["store_costs"] = pd.Series(
            {key: product_costs.droplevel(0).to_dict() for key, product_costs in costs.groupby("product")}
        )
    return table


def _parse_rows(survey: ColumnProfile, name: str, rows: pd.DataFrame) -> FloatArray:
    return parse_amounts(survey, survey.cells[name].loc[rows.index], is_money=True)


def _get_latest_values(values: FloatArray, rows: pd.DataFrame, has_time: bool, group_keys: list[str]) -> pd.Series:
    """Return each group's median positive value in the last period that has one. Exports write 0 for unknown."""
    table = rows[[*group_keys, "season", "when"]].assign(value=values)[values > 0]
    for key in ("season", "when") if has_time else ():
        table = table[table[key] == table.groupby(group_keys)[key].transform("max")]
    return table.groupby(group_keys)["value"].median().round(6)


def _compute_unit_costs(name: str, costs: FloatArray, rows: pd.DataFrame) -> FloatArray:
    """Return `costs`, divided by the units if they are line totals. The header `name` only breaks ties."""
    units, product = rows["units"].to_numpy(), rows["product"].to_numpy()
    costs_per_unit = costs / np.where(units > 0, units, np.nan)
    if has_line_totals(costs, units, product):
        return costs_per_unit
    is_unit_cost = (
        pd.Series(costs).groupby(product).nunique().sum() < pd.Series(costs_per_unit).groupby(product).nunique().sum()
    )
    return costs_per_unit if headers.LINE_TOTAL.matches_header(name) and not is_unit_cost else costs


def _find_full_price_column(survey: ColumnProfile, numeric: pd.DataFrame, sample: pd.DataFrame) -> list[str]:
    for name in filter(headers.is_full_price, survey.get_unassigned_columns(list(numeric))):
        ratios = (numeric[name] / sample["price"])[numeric[name] > 0]
        if ratios.between(0.995, 10).mean() >= MIN_MATCH_SHARE:
            return [name]
    return []


def _find_cost_column(survey: ColumnProfile, numeric: pd.DataFrame, sample: pd.DataFrame) -> list[str]:
    """Return the cost column, or raise `InputError` if several candidates give different unit costs."""
    ratios = {}
    for name in filter(headers.is_product_cost, survey.get_unassigned_columns(list(numeric))):
        ratio = _compute_unit_costs(name, numeric[name].to_numpy(), sample) / sample["price"]
        ratio = ratio[ratio > 0]
        if not ratio.median() <= MAX_COST_TO_PRICE or ratio.between(0.995, 1.005).mean() >= MIN_MATCH_SHARE:
            survey.unused[name] = "is blank, equal to the price or far above it; select it with --cost if it is a cost"
            survey.notes.append(f"Column '{name}' {survey.unused[name]}.")
        else:
            ratios[name] = ratio.median()
    names = sorted(ratios, key=headers.LINE_TOTAL.matches_header)
    if any(abs(ratios[name] / ratios[names[0]] - 1) > 0.02 for name in names):
        raise_ambiguous_role_error("cost", names)
    survey.unused |= dict.fromkeys(names[1:], "restates the cost")
    return names[:1]


def _report_possible_costs(survey: ColumnProfile, numeric: pd.DataFrame, sample: pd.DataFrame) -> None:
    """Add a note for each column that is below the price and varies less than it within a product."""
    product_count = sample["product"].nunique()

    def count_changes(values: pd.Series) -> int:
        return int(values.round(2).groupby(sample["product"]).nunique().sum() - product_count)

    for name in survey.get_unassigned_columns(list(numeric)):
        values = numeric[name].to_numpy()
        is_code = is_integer_valued(values) and not (values > 2).any()
        has_other_meaning = any(
            pattern.matches_header(name) for pattern in (headers.COVARIATE, headers.PERIOD, headers.DISCOUNT)
        )
        if (
            is_code
            or has_other_meaning
            or headers.has_keyword(name, headers.IDENTIFIER_KEYWORDS)
            or not (values > 0).any()
        ):
            continue
        costs = pd.Series(_compute_unit_costs(name, values, sample), sample.index)
        if (costs / sample["price"]).dropna().between(MIN_COST_TO_PRICE, 0.995).mean() < MIN_MATCH_SHARE:
            continue
        if count_changes(costs) <= min(0.5 * count_changes(sample["price"]), 0.2 * (len(sample) - product_count)):
            survey.unused[name] = POSSIBLE_COST_REASON
            survey.notes.append(f"Column '{name}' is steady and below the price, so it {POSSIBLE_COST_REASON}.")
