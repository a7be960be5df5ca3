"""Validation of a sales table and its conversion to a time series per product."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pricing.sales_data.reading import aggregation, amounts, labels
from pricing.sales_data.reading.columns import COLUMN_SEPARATOR, ROLES, ColumnProfile, Reading
from pricing.sales_data.reading.covariates import Covariate, find_covariates
from pricing.sales_data.reading.duplicates import find_duplicates
from pricing.sales_data.reading.price_paid import compute_net_prices
from pricing.sales_data.reading.product_attributes import read_attributes
from pricing.sales_data.reading.row_filters import RowFilter, drop_cancelled_rows, drop_totals
from pricing.sales_data.reading.seasons import assign_periods, assign_seasons, sort_canonically
from pricing.sales_data.reading.splitting import infer_labels_from_values
from pricing.sales_data.reading.stock import read_stock
from pricing.sales_data.reading.time_index import assign_period_role, read_time_index
from pricing.tabular_io import cells
from pricing.tabular_io.layout import Sheet
from pricing.utils.arrays import BoolArray, FloatArray, IntArray
from pricing.utils.errors import InputError

MAX_SINGLE_SEASON_PERIODS, MAX_PRODUCTS = 30, 5000
PRICE_NOISE_FACTOR = 1.04
_INDEX_FIELDS = "season", "store", "cell"
_OBSERVATION_FIELDS = "period", "when", "price", "posted", "units", "exposure", "stock"


@dataclass(frozen=True, eq=False)
class ProductLog:
    """One product's observations: one per period that began with stock, sorted by season, store and time."""

    name: str  # the identifier: the SKU where there is one
    season_names: list[str]
    step: float | None  # a period's length in days, where the log is dated
    season: IntArray
    store: IntArray
    cell: IntArray  # index of the (store, season) pair, which has its own demand level
    period: IntArray
    when: FloatArray
    price: FloatArray
    posted: FloatArray  # the price at the period's end
    units: FloatArray
    exposure: FloatArray  # the fraction of a full period that is observed
    stock: FloatArray  # before the sales; NaN if unknown
    drivers: FloatArray  # [observations, covariate terms]
    store_names: list[str]  # indexed by `store`; '' without a store column
    description: str  # the name beside the SKU, or ''
    unit_cost: float | None  # the latest
    store_costs: dict[str, float]  # the latest unit cost by store name, if there are several stores
    full_price: float | None  # the latest

    def select_rows(self, rows: BoolArray) -> ProductLog:
        """Return the observations in the mask `rows`, with seasons, stores and cells renumbered from 0."""
        fields: dict[str, Any] = {
            name: getattr(self, name)[rows] for name in (*_INDEX_FIELDS, *_OBSERVATION_FIELDS, "drivers")
        }
        season_names = [self.season_names[season] for season in np.unique(fields["season"])]
        store_names = [self.store_names[store] for store in np.unique(fields["store"])]
        fields |= {name: np.unique(fields[name], return_inverse=True)[1] for name in _INDEX_FIELDS}
        return replace(self, season_names=season_names, store_names=store_names, **fields)

    @cached_property
    def sold_out(self) -> BoolArray:
        return self.units >= self.stock - 1e-9

    @cached_property
    def prices(self) -> FloatArray:
        return np.unique(self.price)

    def is_in_price_range(self, price: float) -> bool:
        """Return whether `price` is within the observed price range, up to rounding."""
        return bool(0.997 * self.prices[0] <= price <= 1.003 * self.prices[-1])

    @cached_property
    def period_count(self) -> int:
        """The number of periods in the longest season."""
        return int(self.period.max())

    @property
    def is_ongoing(self) -> bool:
        """Whether the log is one dated or long series that continues, as opposed to seasons that repeat."""
        return len(self.season_names) == 1 and (self.step is not None or self.period_count > MAX_SINGLE_SEASON_PERIODS)

    @cached_property
    def first_rows(self) -> IntArray:
        """The index of each cell's first observation."""
        return np.flatnonzero(np.diff(self.cell, prepend=-1))

    @cached_property
    def last_rows(self) -> IntArray:
        return np.append(self.first_rows[1:], len(self.cell)) - 1

    @cached_property
    def opening_stocks(self) -> FloatArray:
        """Each season's opening stock, summed over its stores."""
        return np.bincount(self.season[self.first_rows], self.stock[self.first_rows])

    @cached_property
    def is_restocked(self) -> bool:
        """Whether stock was replenished repeatedly. Returns are smaller, and offset only a minor part of sales."""
        arrivals = (self.stock[1:] - (self.stock - self.units)[:-1])[np.diff(self.cell) == 0]
        deliveries = arrivals[arrivals > 0.5 * self.units.mean() + 1]
        if len(deliveries) < 2 * len(self.first_rows):
            return False
        return bool(deliveries.sum() > 0.5 * self.units.sum() or np.median(deliveries) > self.units.max())


@dataclass(frozen=True, eq=False)
class SalesLog:
    mapping: dict[str, str | None]
    stock_is: str | None
    rows_read: int
    skipped: dict[str, int]  # by reason
    summed_by: str | None
    period_count: int  # distinct periods
    products: list[ProductLog]
    drivers: list[Covariate]
    allows_calendar_effects: bool  # whether the model may include weekday and month effects
    exclusion_reasons: dict[str, str]  # excluded covariate column -> reason
    notes: list[str]
    has_time: bool  # False where no column orders the rows
    column_roles: dict[str, str]  # every column, in file order -> its role, 'control' or 'unused: <reason>'

    @property
    def rows_used(self) -> int:
        return self.rows_read - sum(self.skipped.values())

    @cached_property
    def is_markdown_only(self) -> bool:
        """Whether prices almost never rise. Noise in prices derived from revenue does not count as a rise."""
        cell = np.concatenate([np.diff(log.cell, prepend=-1) for log in self.products]).cumsum()
        price = pd.Series(np.concatenate([log.price for log in self.products]))
        running_minimum = price.groupby(cell).cummin()
        cut_count = (running_minimum.groupby(cell).pct_change() < -0.015).sum()
        rise_count = (price > PRICE_NOISE_FACTOR * running_minimum).astype(int).diff().eq(1).sum()
        return bool(
            cut_count and rise_count <= 0.05 * cut_count and (price.groupby(cell).diff() > 0).sum() < 0.6 * len(price)
        )


def build_sales_log(sheet: Sheet, reading: Reading) -> SalesLog:
    row_filter = RowFilter()
    table = drop_totals(sheet.cells, row_filter)
    survey = _profile_columns(table, reading, sheet.separator, row_filter)
    notes = survey.notes
    notes += [f"The sheet '{name}' is not read. Choose it with --sheet." for name in sheet.skipped_sheets]
    rows, time_index = amounts.read_amounts(survey), read_time_index(survey, reading.day_first)
    if (is_copy := find_duplicates(survey, rows["units"].to_numpy(), time_index)).any() and time_index:
        rows = row_filter.drop_rows(rows, is_copy, "it repeats an earlier row", include_row_number=True)
        time_index = time_index._replace(when=time_index.when[~is_copy])
        survey.replace_cells(survey.cells[~is_copy])
    rows = rows.assign(price=compute_net_prices(survey, rows), when=time_index.when if time_index else 0.0)
    is_transactional = infer_labels_from_values(survey, rows, time_index, reading.sum_by is not None)
    is_dated = bool(time_index and time_index.is_dated)
    labels.assign_name_role(survey)
    rows, names = _add_label_codes(survey, rows, row_filter)
    rows, has_time = (rows, True) if time_index else sort_canonically(rows, survey.cells)
    rows = row_filter.drop_invalid_rows(survey, rows, is_transactional)
    if is_transactional and "store" not in survey.user_roles and aggregation.can_pool_stores(rows):
        notes.append(
            f"Sales are added up over '{COLUMN_SEPARATOR.join(survey.mapping['store'])}', "
            f"as all charged the same prices."
        )
        rows, names["store"] = rows.assign(store=0), [""]
    rows = assign_seasons(rows, time_index, has_years=len(survey.mapping["period"]) == 2)
    rows, stock_is = read_stock(survey, rows, reading.stock_is)
    rows = row_filter.drop_outliers(rows, is_transactional)
    attributes = read_attributes(survey, rows).reindex(range(len(names["product"])))
    attributes["description"] = _read_descriptions(survey, rows)
    if is_transactional and aggregation.has_quantity_discounts(rows):
        notes.append(
            "Larger orders got lower prices, so each sale counts at the usual price of the small ones around it."
        )
        rows = rows.assign(price=aggregation.compute_local_median_prices(rows))
    covariates = find_covariates(survey, rows, reading.controls, is_transactional)
    rows = rows.assign(**covariates.values, exposure=1.0, posted=rows["price"])
    interval, step, period_count = None, None, rows["when"].nunique()
    fill_zeros = is_transactional or (time_index is not None and aggregation.has_omitted_zeros(rows))
    rows = row_filter.drop_rows(rows, rows["stock"] == 0, "there was no stock to sell")
    if fill_zeros or reading.sum_by:
        rows, interval, step = aggregation.aggregate_sales(
            rows, is_dated, reading.sum_by, fill_zeros, list(covariates.values)
        )
        period_count = rows["when"].nunique()
    rows, step = assign_periods(rows, is_dated, step)
    products = _build_product_logs(rows, names, attributes, step if is_dated else None, list(covariates.values))
    notes += row_filter.describe_dropped_products(survey, table, [product.name for product in products])
    return SalesLog(
        mapping={role: COLUMN_SEPARATOR.join(survey.mapping[role]) or None for role in ROLES},
        stock_is=stock_is,
        rows_read=len(sheet.cells),
        skipped=row_filter.counts,
        summed_by=interval,
        period_count=period_count,
        products=products,
        drivers=covariates.candidates,
        allows_calendar_effects=reading.controls is None or len(reading.controls) > 0,
        exclusion_reasons=covariates.exclusion_reasons,
        notes=notes,
        has_time=has_time,
        column_roles=survey.get_column_roles([covariate.name for covariate in covariates.candidates]),
    )


def _profile_columns(
    table: pd.DataFrame, reading: Reading, separator: str | None, row_filter: RowFilter
) -> ColumnProfile:
    """Return a profile with the roles that the headers and a sample of the values determine."""
    survey = ColumnProfile(table, reading, separator)
    amounts.assign_amount_roles(survey)
    assign_period_role(survey)
    labels.assign_labels_by_header(survey)
    drop_cancelled_rows(survey, row_filter)
    amounts.validate_row_counting(survey)
    for name in survey.assigned_columns:
        cells.reject_formula_errors(survey.cells[name])
    return survey


def _add_label_codes(
    survey: ColumnProfile, rows: pd.DataFrame, row_filter: RowFilter
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Add integer product, store and season label codes to `rows`, and return the names that they index."""
    names = {}
    for role, key in (("product", "product"), ("store", "store"), ("season", "label")):
        for name in survey.mapping[role]:
            cells.reject_formula_errors(survey.cells[name])
        categorical = labels.read_labels(survey, role)
        if role == "product":
            categorical = categorical.cat.reorder_categories(sorted(categorical.cat.categories))
        elif not survey.mapping["period"]:
            categorical = categorical.cat.reorder_categories(
                sorted(categorical.cat.categories, key=lambda text: (len(text), text))
            )
        rows[key], names[key] = categorical.cat.codes.astype(np.int64), [*categorical.cat.categories, ""]
    rows = row_filter.drop_rows(rows, rows["product"] < 0, "the product is blank")
    if (product_count := rows["product"].nunique()) > MAX_PRODUCTS:
        columns = COLUMN_SEPARATOR.join(survey.mapping["product"])
        raise InputError(f"Column '{columns}' names {product_count:,} products; the limit is {MAX_PRODUCTS:,}.")
    return rows, names


def _read_descriptions(survey: ColumnProfile, rows: pd.DataFrame) -> pd.Series:
    """Return each product's latest name."""
    if not survey.mapping["name"]:
        return pd.Series(dtype=str)
    return labels.read_labels(survey, "name").loc[rows.index].groupby(rows["product"]).last().astype(str)


def _build_product_logs(
    rows: pd.DataFrame, names: dict[str, list[str]], attributes: pd.DataFrame, step: float | None, terms: list[str]
) -> list[ProductLog]:
    # Rounding merges prices that differ only by a spreadsheet's floating-point error.
    rows = rows.assign(price=rows["price"].round(9), posted=rows["posted"].round(9))
    columns: dict[str, Any] = {name: rows[name].to_numpy() for name in rows.columns}
    covariates, products = rows[terms].to_numpy(float), []
    descriptions = attributes.pop("description").fillna("").tolist()
    amounts_by_product = attributes.astype(object).where(attributes.notna(), None).to_dict("records")
    for product, row_indexes in rows.groupby("product").indices.items():
        first_indexes = np.unique(columns["season"][row_indexes], return_index=True)[1]
        texts = [names["label"][label] for label in columns["label"][row_indexes[first_indexes]]]
        has_unique_names = len(set(texts)) == len(texts) and all(texts)
        season_names = [
            text if has_unique_names else f"{number}{text and f' ({text})'}" for number, text in enumerate(texts, 1)
        ]
        fields: dict[str, Any] = {
            name: np.unique(columns[name][row_indexes], return_inverse=True)[1] for name in _INDEX_FIELDS
        }
        fields |= {name: columns[name][row_indexes] for name in _OBSERVATION_FIELDS}
        fields |= amounts_by_product[product] | {"description": descriptions[product]}
        fields["store_costs"] = {names["store"][store]: cost for store, cost in (fields["store_costs"] or {}).items()}
        fields["store_names"] = [names["store"][store] for store in np.unique(columns["store"][row_indexes])]
        name = names["product"][product] or "Product"
        products.append(ProductLog(name, season_names, step, drivers=covariates[row_indexes], **fields))
    return products
