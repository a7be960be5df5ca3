"""Derivation of the net unit price from a column of line totals or list prices."""

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.amounts import round_prices
from pricing.sales_data.reading.columns import ColumnProfile
from pricing.sales_data.reading.labels import read_labels
from pricing.sales_data.reading.splitting import combine_codes, compute_within_group_variance
from pricing.tabular_io import cells
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError


def compute_net_prices(survey: ColumnProfile, rows: pd.DataFrame) -> FloatArray:
    """Return the net unit prices, and assign the roles percent_off and amount_off.

    No line total or discount is inferred for a price column that the user selected.
    """
    mapping, price, units = survey.mapping, rows["price"].to_numpy(), rows["units"].to_numpy()
    product = read_labels(survey, "product").cat.codes.to_numpy()
    is_adjustable = bool(mapping["price"]) and "price" not in survey.user_roles
    if is_adjustable and not mapping["revenue"] and has_line_totals(price, units, product):
        mapping["price"], mapping["revenue"], is_adjustable = [], mapping["price"], False
        price = round_prices(price / np.where(units != 0, units, np.nan))
    percent_columns, amount_columns = (mapping.setdefault(role, []) for role in ("percent_off", "amount_off"))
    if is_adjustable and not survey.user_roles & {"percent_off", "amount_off"}:
        for name in headers.DISCOUNT.select_best_matches(survey.get_unassigned_columns())[:1]:
            if _is_unapplied_discount(price, _parse_discounts(survey, name), product):
                (percent_columns if _is_relative_discount(survey, name) else amount_columns).append(name)
    for name in percent_columns:
        discounts = _parse_discounts(survey, name)
        price = _apply_discounts(
            survey,
            name,
            price,
            price * discounts / (100 if discounts.max() > 1 or _has_symbol(survey, name, "%") else 1),
        )
    for name in amount_columns:
        price = _apply_discounts(
            survey, name, price, _compute_unit_discounts(_parse_discounts(survey, name), price, units)
        )
    return price


def has_line_totals(price: FloatArray, units: FloatArray, product: IntArray) -> bool:
    """Return whether `price` varies far less within a product after division by `units`."""
    has_sales = (price > 0) & (units > 0)
    if has_sales.sum() < 10:
        return False
    raw_variance, per_unit_variance = (
        compute_within_group_variance(np.log(values[has_sales]), combine_codes(product[has_sales]))[0]
        for values in (price, price / np.maximum(units, 1e-12))
    )
    return per_unit_variance < 0.4 * raw_variance


def _parse_discounts(survey: ColumnProfile, name: str) -> FloatArray:
    """Return the absolute values in column `name`, with 0 for a blank and infinity for non-numeric text."""
    stripped = (
        survey.cells[name].map(lambda cell: cell.rstrip("% ") if isinstance(cell, str) else cell).astype("category")
    )
    return np.abs(
        np.nan_to_num(
            cells.coerce_numbers(stripped, cells.detect_decimal_mark([stripped]), assume_integer=True), posinf=np.inf
        )
    )


def _has_symbol(survey: ColumnProfile, name: str, symbols: str) -> bool:
    return bool(cells.get_distinct_texts(survey.sample[name]).str.contains(f"[{symbols}]").any())


def _is_unapplied_discount(price: FloatArray, discounts: FloatArray, product: IntArray) -> bool:
    """Return whether `price` is gross of `discounts`. A net price correlates negatively with them.

    A 0/1 column is a promotion flag, not an amount.
    """
    if np.isinf(discounts).any() or np.isin(discounts, [0, 1]).all() or (discounts > 0).mean() < 0.02:
        return False
    table = pd.DataFrame({"price": price, "off": discounts})
    centred = (table - table.groupby(product).transform("mean")).fillna(0).to_numpy()
    (price_variance, covariance), (_, discount_variance) = centred.T @ centred
    return bool(discount_variance > 1e-9 and covariance >= -0.5 * np.sqrt(price_variance * discount_variance) - 1e-9)


def _is_relative_discount(survey: ColumnProfile, name: str) -> bool:
    if "%" in name or _has_symbol(survey, name, "%") or headers.has_keyword(name, "pct percent percentage perc rate"):
        return True
    if _has_symbol(survey, name, "$€£¥") or headers.has_keyword(name, "amount amt value betrag"):
        return False
    if _parse_discounts(survey, name).max() > 1:
        raise InputError(
            f"Is column '{name}' a percentage or an amount that is still to come off the price? Choose it with "
            "--percent-off or --amount-off, or give --percent-off '' to take the price as it is."
        )
    return True


def _compute_unit_discounts(discounts: FloatArray, price: FloatArray, units: FloatArray) -> FloatArray:
    """Divide `discounts` by `units` if that gives fewer distinct discount rates, or if they exceed `price`."""
    with np.errstate(all="ignore"):
        per_unit = np.where(units != 0, discounts / np.abs(units), 0)
        raw_count, per_unit_count = (
            len(pd.unique(np.log(values / price).round(2))) for values in (discounts, per_unit)
        )
    return per_unit if per_unit_count < raw_count or (discounts > np.abs(price)).any() else discounts


def _apply_discounts(survey: ColumnProfile, name: str, price: FloatArray, discounts: FloatArray) -> FloatArray:
    if (exceeds_price := discounts > np.abs(price)).any():
        cells.raise_cell_error(survey.cells[name], exceeds_price, "is no part of the price.")
    return round_prices(price - np.sign(price) * discounts)
