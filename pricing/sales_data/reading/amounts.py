"""Detection and parsing of the price and units columns, or of the columns that they derive from."""

from itertools import permutations

import numpy as np
import pandas as pd

from pricing.model.fields import MAX_NUMBER
from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import SAMPLE_ROWS, ColumnProfile, is_integer_valued, raise_ambiguous_role_error
from pricing.tabular_io import cells
from pricing.utils.arrays import FloatArray
from pricing.utils.errors import InputError

# The price column is wrong if revenue often equals price x units and often exceeds it by more than any tax.
MAX_SURCHARGE, MIN_AGREEING_SHARE = 1.3, 0.25
MIN_MATCH_SHARE, MIN_SAMPLE_ROWS, MAX_SEARCHED_COLUMNS = 0.9, 5, 24
AMOUNT_ROLES = "price", "revenue", "units", "stock"
MAX_LOGARITHM = 25


def assign_amount_roles(survey: ColumnProfile) -> None:
    """Assign the roles price, units, revenue and stock. Revenue is used only to derive price or units."""
    mapping = survey.mapping
    mapping.setdefault(
        "stock",
        headers.STOCK.select_best_matches(
            [name for name in _get_unassigned_numeric_columns(survey) if not headers.PRICE.matches_header(name)]
        )[:1],
    )
    triples = _find_product_triples(
        survey, [*mapping.get("price", []), *mapping.get("units", []), *_get_unassigned_numeric_columns(survey)]
    )
    totals = {
        total
        for factor, _, total in triples
        if headers.PRICE.matches_header(factor) or factor in mapping.get("price", [])
    }
    if "price" not in mapping and not (mapping.get("revenue") and mapping.get("units")):
        prices = headers.PRICE.select_best_matches(
            [name for name in _get_unassigned_numeric_columns(survey) if name not in totals]
        )
        mapping["price"] = _find_promotional_price_pair(survey, prices) or _disambiguate_columns(
            survey, "price", prices, {factor for factor, _, _ in triples}
        )
    price = mapping.setdefault("price", [])
    if "units" not in mapping and not (mapping.get("revenue") and price):
        confirmed_units = {
            cofactor
            for factor, cofactor, _ in triples
            if factor in price and not headers.STOCK.matches_header(cofactor)
        }
        units_candidates = headers.UNITS.select_best_matches(
            [name for name in _get_unassigned_numeric_columns(survey) if name not in totals]
        ) or sorted(confirmed_units)
        mapping["units"] = _disambiguate_columns(survey, "units", units_candidates, confirmed_units)
        _resolve_ambiguous_units(survey)
        _check_running_total(survey)
    units = mapping.setdefault("units", [])
    if "revenue" not in mapping:
        revenues = headers.REVENUE.select_best_matches(_get_unassigned_numeric_columns(survey))
        mapping["revenue"] = (
            _find_net_revenue_column(survey, revenues) if price and units else _find_revenue_column(survey, revenues)
        )
    if not mapping["price"] and not mapping["revenue"]:
        # Regardless of its header, the column whose product with the units equals another column is the price.
        mapping["price"] = _disambiguate_columns(
            survey, "price", sorted({factor for factor, cofactor, _ in triples if cofactor in units}), set()
        )
        if not mapping["price"]:
            survey.raise_missing_role_error("price")


def _get_unassigned_numeric_columns(survey: ColumnProfile) -> list[str]:
    return survey.get_unassigned_columns(
        [
            name
            for name in survey.numeric_samples
            if name not in survey.date_columns or headers.UNITS.matches_header(name)
        ]
    )


def _find_promotional_price_pair(survey: ColumnProfile, prices: list[str]) -> list[str]:
    """Return a regular price column and a partly filled, lower promotional one, or [] if there is no pair."""
    values = survey.numeric_samples
    regular_candidates = prices + headers.PRICE.select_best_matches(
        [name for name in _get_unassigned_numeric_columns(survey) if name not in prices]
    )
    for promotional in (
        name for name in _get_unassigned_numeric_columns(survey) if headers.PROMOTIONAL_PRICE.matches_header(name)
    ):
        is_filled = values[promotional] > 0
        for regular in (name for name in regular_candidates if name != promotional and 0 < is_filled.mean() < 0.95):
            ratios = values[promotional][is_filled] / np.maximum(values[regular][is_filled], 1e-12)
            is_amount = (
                survey.distinct_counts[promotional] > 2
                or headers.PRICE.matches_header(promotional)
                or values[promotional][is_filled][0] != 1
            )
            if is_amount and ((ratios > 0.3) & (ratios <= 1)).mean() >= MIN_MATCH_SHARE:
                return [regular, promotional]
    return []


def _compute_match_share(values: FloatArray, reference: FloatArray, tolerance: float = 0.005) -> float:
    """Return the share of rows in which `values` equal `reference` within the relative `tolerance`."""
    is_comparable = np.isfinite(values + reference) & (reference != 0)
    return (
        float((np.abs(values - reference) <= tolerance * np.abs(reference))[is_comparable].mean())
        if is_comparable.any()
        else 0.0
    )


def _find_product_triples(survey: ColumnProfile, names: list[str]) -> list[tuple[str, str, str]]:
    """Return the column triples (a, b, c) with a x b = c, as in price x units = revenue."""
    values = {
        name: survey.numeric_samples[name][:200]
        for name in names[:MAX_SEARCHED_COLUMNS]
        if name in survey.numeric_samples
    }
    values = {
        name: column_values
        for name, column_values in values.items()
        if _compute_match_share(column_values, np.ones(len(column_values))) < 1
    }
    if len(survey.sample) < MIN_SAMPLE_ROWS or len(values) < 3:
        return []
    triples, table = [], np.array(list(values.values()))
    for factor, cofactor in permutations(values, 2):
        product = values[factor] * values[cofactor]
        is_informative = np.isfinite(product) & (product != 0) & (values[factor] != 1) & (values[cofactor] != 1)
        if is_informative.sum() >= 3:
            matches = (
                np.isclose(table[:, is_informative], product[is_informative], rtol=0.005).mean(axis=1)
                >= MIN_MATCH_SHARE
            )
            triples += [(factor, cofactor, name) for name, match in zip(values, matches, strict=True) if match]
    return triples


def _disambiguate_columns(survey: ColumnProfile, role: str, names: list[str], confirmed: set[str]) -> list[str]:
    """Select one of the equally ranked `names` by its values, or raise `InputError` if several remain."""
    values = survey.numeric_samples
    names = [name for name in names if name in confirmed] or names
    names = [name for name in names if survey.distinct_counts[name] > 1] or names
    names = [
        name
        for index, name in enumerate(names)
        if all(_compute_match_share(values[name], values[other], 1e-9) < 1 for other in names[:index])
    ]
    names = [
        name for name in names if not any(_is_lag_of(survey, name, other) for other in names if other != name)
    ] or names
    if len(names) > 1:
        raise_ambiguous_role_error(role, names)
    return names


def _is_lag_of(survey: ColumnProfile, name: str, other: str) -> bool:
    lagged, leading = (survey.cells[column].head(500).astype(str).to_numpy() for column in (name, other))
    changes = leading[1:] != leading[:-1]
    return changes.sum() >= 3 and (lagged[1:] == leading[:-1])[changes].mean() > 0.8


def _resolve_ambiguous_units(survey: ColumnProfile) -> None:
    """Reassign a 'Sales' column from units to revenue if its values are multiples of the price."""
    mapping = survey.mapping
    name, price = (next(iter(mapping[role]), "") for role in ("units", "price"))
    if headers.UNITS.get_rank(name) != 1 or not headers.has_keyword(name, headers.AMBIGUOUS_UNITS_KEYWORDS):
        return
    sales = survey.numeric_samples[name]
    if price in survey.numeric_samples:
        has_sales = (sales > 0) & (survey.numeric_samples[price] > 0)
        prices, rounding = survey.numeric_samples[price][has_sales], 0.5 if is_integer_valued(sales) else 0.006
        is_multiple = np.abs(sales[has_sales] - np.rint(sales[has_sales] / prices) * prices) <= rounding
        log_p_value = np.log(np.minimum(2 * rounding / prices, 1)).sum()
        if log_p_value < -10 and is_multiple.mean() >= 0.98:
            mapping["units"], mapping["revenue"] = [], [name]
            return
    if not is_integer_valued(sales):
        raise InputError(f"Does column '{name}' hold units or money? Choose it with --units or with --revenue.")


def _check_running_total(survey: ColumnProfile) -> None:
    for name in survey.mapping["units"]:
        steps = np.diff(survey.numeric_samples[name])
        if len(steps) >= 20 and (steps > 0).mean() > 0.9:
            raise InputError(
                f"Column '{name}' only grows, as a running total does. "
                "If it holds each period's units, choose it with --units."
            )


def _find_revenue_column(survey: ColumnProfile, names: list[str]) -> list[str]:
    """Return the revenue column that replaces the price or the units.

    If there is a price column, a column with an ambiguous header must hold multiples of it.
    """
    for price in (name for name in survey.mapping["price"][:1] if name in survey.numeric_samples):
        with np.errstate(all="ignore"):
            units = {name: survey.numeric_samples[name] / survey.numeric_samples[price] for name in names}
        names = [
            name
            for name, implied_units in units.items()
            if headers.REVENUE.get_rank(name) == 0
            or _compute_match_share(implied_units, np.rint(implied_units)) >= MIN_MATCH_SHARE
        ]
    return _disambiguate_columns(survey, "revenue", names, set())


def _find_net_revenue_column(survey: ColumnProfile, names: list[str]) -> list[str]:
    """Return a revenue column that is below price x units by varying amounts. The price is then a list price."""
    price, units = (survey.mapping[role][0] for role in ("price", "units"))
    for name in names if "price" not in survey.user_roles and {price, units} <= set(survey.numeric_samples) else ():
        with np.errstate(all="ignore"):
            ratios = survey.numeric_samples[name] / (survey.numeric_samples[price] * survey.numeric_samples[units])
        ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
        low, high = np.quantile(ratios, [0.05, 0.95]) if len(ratios) >= MIN_SAMPLE_ROWS else (1, 1)
        if 0.98 < high < 1.02 and 0.1 < low < 0.95:
            survey.mapping["price"] = []
            survey.mapping.setdefault("full_price", [price])
            return [name]
        if high > MAX_SURCHARGE and _compute_match_share(ratios, np.ones(len(ratios))) > MIN_AGREEING_SHARE:
            raise InputError(
                f"Column '{name}' is '{price}' times '{units}' in some rows and far more in others. Choose the price "
                "with --price if it is right, or else give --price '' and choose the revenue with --revenue."
            )
    return []


def validate_row_counting(survey: ColumnProfile) -> None:
    """Raise `InputError` if each row would count as one sale although a column may hold the units."""
    if not survey.is_one_sale_per_row or "units" in survey.user_roles:
        return
    candidates = []
    for name in survey.get_unassigned_columns(list(survey.numeric_samples)):
        values = survey.numeric_samples[name]
        # Returns are negative, and a cancelled line may be 0.
        is_count = is_integer_valued(values) and (values == 0).mean() < 0.1 and (values < 0).mean() < 0.3
        if is_count and survey.distinct_counts[name] > 1 and (values == 1).mean() > 0.4 - 0.3 * (values < 0).any():
            candidates.append(name)
    if candidates:
        raise_ambiguous_role_error(
            "units", candidates, "Choose one with --units, or give --units '' if each row is one sale."
        )


def parse_amounts(survey: ColumnProfile, column: pd.Series, is_money: bool) -> FloatArray:
    """Return the numbers in `column`, with NaN for blanks. Other amount columns may show the decimal mark."""
    amount_columns = (survey.cells[name] for role in AMOUNT_ROLES for name in survey.mapping[role])
    mark = survey.decimal or cells.detect_decimal_mark([column]) or cells.detect_decimal_mark(amount_columns)
    # A comma separator implies a decimal point, unless the amounts are in euros.
    if (
        mark is None
        and is_money
        and survey.separator == ","
        and not cells.get_distinct_texts(column).str.contains("€").any()
    ):
        mark = "."
    values: FloatArray = cells.parse_numbers(column, mark, assume_integer=not is_money)
    if (is_too_large := np.abs(values) > MAX_NUMBER).any():
        cells.raise_cell_error(column, is_too_large, "is too large.")
    return values


def read_amounts(survey: ColumnProfile) -> pd.DataFrame:
    """Return each row's price, units and stock."""
    roles = {name: role for role in AMOUNT_ROLES for name in survey.mapping[role]}
    values_by_role: dict[str, FloatArray] = {}
    for name, role in roles.items():
        column = survey.cells[name]
        values = parse_amounts(survey, column, is_money=role in ("price", "revenue"))
        if role != "stock":
            values = _invert_logarithm(survey, name, values, is_count=role == "units")
        elif "units" in values_by_role:
            values = np.where((values_by_role["units"] < 0) & (values < 0), np.nan, values)  # dropped later as a return
        # Returns are a small part of any log, and a stock cannot be returned.
        if (values < 0).mean() > (0 if role == "stock" else 0.3):
            cells.raise_cell_error(column, values < 0, "is negative.")
        values_by_role[role] = np.where(values > 0, values, values_by_role[role]) if role in values_by_role else values
    with np.errstate(all="ignore"):
        if "units" not in values_by_role:
            values_by_role["units"] = (
                np.ones(len(survey.cells))
                if survey.is_one_sale_per_row
                else _derive_units(values_by_role["revenue"], values_by_role["price"])
            )
        units = (
            np.rint(values_by_role["units"]) if is_integer_valued(values_by_role["units"]) else values_by_role["units"]
        )
        price = (
            values_by_role["price"]
            if "price" in values_by_role
            else round_prices(values_by_role["revenue"] / np.where(units != 0, units, np.nan))
        )
    return pd.DataFrame(
        {"price": price, "units": units, "stock": values_by_role.get("stock", np.nan)}, survey.cells.index
    )


def _invert_logarithm(survey: ColumnProfile, name: str, values: FloatArray, is_count: bool) -> FloatArray:
    """Return the counts of which `values` are the logarithms, or else `values`. Raise if only the header says so."""
    distinct = pd.unique(values[:SAMPLE_ROWS])
    distinct = distinct[np.isfinite(distinct)]
    if not len(distinct) or is_integer_valued(distinct) or distinct.max() > MAX_LOGARITHM:
        return values
    for base in (np.e, 10, 2) if is_count else ():
        counts = np.power(base, distinct[distinct < np.log(5000) / np.log(base)])
        if len(np.unique(np.rint(counts))) >= 8 and (np.abs(counts - np.rint(counts)) < 0.05).all():
            survey.notes.append(f"Column '{name}' holds logarithms, which are converted to units.")
            return np.rint(np.power(base, values)) - ("log1p" in name.lower())
    if headers.has_keyword(name, "log ln"):
        raise InputError(
            f"Column '{name}' seems to hold logarithms. Choose a column with the amounts themselves, "
            "or rename this one if it holds them."
        )
    return values


def _derive_units(revenue: FloatArray, price: FloatArray) -> FloatArray:
    """Return `revenue / price`, rounded to integers if currency rounding explains the remainder."""
    units = np.where(revenue != 0, revenue / np.where(price != 0, price, np.nan), 0)
    return np.rint(units) if _compute_match_share(np.rint(units), units, 0.02) > 0.98 else units


def round_prices(prices: FloatArray) -> FloatArray:
    """Round `prices` to two decimals, or to four if they are below 1."""
    return np.where(np.abs(prices) >= 1, prices.round(2), prices.round(4))
