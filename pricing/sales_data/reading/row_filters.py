"""Removal of rows that are not valid sales, with a count for each reason."""

from typing import Any

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile
from pricing.sales_data.reading.labels import read_labels
from pricing.tabular_io import cells
from pricing.utils.arrays import BoolArray
from pricing.utils.errors import InputError

# A price, date or unit count this many times beyond nearly all others is treated as a typing error.
OUTLIER_FACTOR, UNITS_OUTLIER_FACTOR, MIN_ROWS_FOR_OUTLIERS = 5, 10, 20
_TOTAL_REASON, STATUS_COLUMN_REASON = "it is a total", "marks the rows that are no sales"
_TOTAL_REGEX = r"(?i)(?:.* )?(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|gesamtergebnis|average)(?: .*|:)?"
_EXACT_TOTAL_REGEX = r"(?i)(?:grand |sub-?)?totals?:?|all (?:products|items|skus|stores)"
_CANCELLED_REGEX = (
    r"(?i)(?:closed |order |payment )?(?:return(?:ed)?|refund(?:ed)?|cancell?ed|cancell?ation|void(?:ed)?"
    r"|retoure?|r[üu]ckgabe|gutschrift|storno|remboursement|annul[ée]e?|devoluci[óo]n|reembolso|возврат"
    r"|storniert|lost|failed|declined|rejected|abandoned|expired|draft|quote|quotation|credit note|no.?show)(?: by .*)?"
)
# These also name a kind of product, such as a return fare or draft beer.
_AMBIGUOUS_STATUS_REGEX = r"(?i)return|retour|draft"
_TRUE_REGEX, _FALSE_REGEX, MAX_STATUS_LEVELS = r"(?i)1(?:\.0)?|y|yes|true", r"(?i)0(?:\.0)?|n|no|false", 12


class RowFilter:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.dropped: list[tuple[str, pd.Index]] = []  # each reason, with the numbers of its rows

    def drop_rows(self, rows: pd.DataFrame, mask: Any, reason: str, include_row_number: bool = False) -> pd.DataFrame:
        mask = np.asarray(mask)
        if not mask.any():
            return rows
        self.dropped.append((reason, rows.index[mask]))
        reason += f", as in row {rows.index[mask][0]}" * include_row_number
        if mask.all():
            raise InputError(f"No row can be used: {reason}.")
        self.counts[reason] = self.counts.get(reason, 0) + int(mask.sum())
        return rows[~mask]

    def drop_invalid_rows(self, survey: ColumnProfile, rows: pd.DataFrame, is_transactional: bool) -> pd.DataFrame:
        rows = self.drop_rows(
            rows, (rows["units"] < 0) | (rows["price"] < 0), "it is a return", include_row_number=True
        )
        for name in survey.get_unassigned_columns() if is_transactional else ():
            if _is_signed_total(survey, name, rows):
                rows = self.drop_rows(
                    rows, survey.parse_numbers(name, rows.index) < 0, "it is a return", include_row_number=True
                )
            elif survey.distinct_counts[name] == 2 and (
                headers.CANCELLED_FLAG.matches_header(name) or headers.COMPLETED_FLAG.matches_header(name)
            ):
                is_cancelled = _match_cells(
                    survey.cells[name], _TRUE_REGEX if headers.CANCELLED_FLAG.matches_header(name) else _FALSE_REGEX
                ).loc[rows.index]
                rows = self.drop_rows(rows, is_cancelled, f"column '{name}' says that it is no sale")
                survey.unused[name] = STATUS_COLUMN_REASON
        # A period without sales often has no price. Impute one, because its zero is an observation.
        lacks_price = (rows["units"] == 0) & ~(rows["price"] > 0)
        if lacks_price.any():
            sorted_rows = rows.sort_values("when", kind="stable")
            keys = [sorted_rows["product"], sorted_rows["store"], sorted_rows["label"]]
            valid_prices = sorted_rows["price"].where(sorted_rows["price"] > 0).groupby(keys)
            rows = rows.assign(
                price=rows["price"].mask(lacks_price, np.fmax(valid_prices.ffill(), valid_prices.bfill()))
            )
        rows = self.drop_rows(
            rows, rows["price"].isna() | rows["units"].isna(), "the price or the units sold are blank"
        )
        rows = self.drop_rows(rows, rows["when"].isna(), "the period is blank")
        low, high = rows["when"].quantile([0.05, 0.95])
        is_outlier = (rows["when"] - (low + high) / 2).abs() > OUTLIER_FACTOR * (high - low + 7)
        if len(rows) >= MIN_ROWS_FOR_OUTLIERS and is_outlier.any():
            cells.raise_cell_error(
                survey.cells[survey.mapping["period"][0]].loc[rows.index],
                is_outlier,
                "is far from all the other periods.",
            )
        return self.drop_rows(rows, rows["price"] == 0, "the price is 0")

    def drop_outliers(self, rows: pd.DataFrame, is_transactional: bool) -> pd.DataFrame:
        prices = rows.groupby("product")["price"]
        low, high = (prices.transform("quantile", level) for level in (0.05, 0.95))
        is_outlier = ~rows["price"].between(low / OUTLIER_FACTOR, high * OUTLIER_FACTOR) & (
            prices.transform("size") >= MIN_ROWS_FOR_OUTLIERS
        )
        rows = self.drop_rows(rows, is_outlier, "the price is far from all the others", include_row_number=True)
        units = rows.groupby(["product", "store"])["units"]
        upper_quantile = units.transform("quantile", 0.99, interpolation="lower").clip(
            lower=10 if is_transactional else 2
        )
        is_outlier = (rows["units"] > UNITS_OUTLIER_FACTOR * upper_quantile) & (
            units.transform("size") >= MIN_ROWS_FOR_OUTLIERS
        )
        # A last period at a new price holds the current price, which explains its sales better than a typing error.
        by_cell = rows.groupby("cell")["price"]
        is_outlier &= is_transactional | by_cell.shift(-1).notna() | (by_cell.diff() == 0)
        return self.drop_rows(rows, is_outlier, "the units are far above all the others", include_row_number=True)

    def describe_dropped_products(
        self, survey: ColumnProfile, table: pd.DataFrame, retained_names: list[str]
    ) -> list[str]:
        """Return a note, with the reason, on each product of `table` that is not in `retained_names`."""
        dropped = [(reason, index) for reason, index in self.dropped if reason != _TOTAL_REASON]
        if not dropped or not survey.mapping["product"]:
            return []
        products, seen, notes = read_labels(survey, "product", table), set(map(str.casefold, retained_names)), []
        for reason, index in reversed(dropped):
            if names := sorted(name for name in products.loc[index].dropna().unique() if name.casefold() not in seen):
                notes.append(f"No row is left of {', '.join(f"'{name}'" for name in names)}: {reason}.")
                seen.update(map(str.casefold, names))
        return notes


def _is_signed_total(survey: ColumnProfile, name: str, rows: pd.DataFrame) -> bool:
    """Return whether column `name` is price x units, with a minus sign on some rows."""
    if name not in survey.numeric_samples or not 0 < (survey.numeric_samples[name] < 0).mean() < 0.3:
        return False
    totals = (rows["price"] * rows["units"]).reindex(survey.sample.index).to_numpy()
    matches = np.isclose(np.abs(survey.numeric_samples[name]), totals, rtol=0.005)
    return bool(matches.sum() >= 0.9 * np.isfinite(totals).sum())


def _match_cells(column: pd.Series, pattern: str) -> pd.Series:
    return pd.Series(
        cells.broadcast_to_rows(column, cells.get_distinct_texts(column).str.fullmatch(pattern), False), column.index
    )


def drop_totals(table: pd.DataFrame, row_filter: RowFilter) -> pd.DataFrame:
    return row_filter.drop_rows(table, _find_total_rows(table), _TOTAL_REASON)


def drop_cancelled_rows(survey: ColumnProfile, row_filter: RowFilter) -> None:
    """Remove the rows with a status such as 'Cancelled' or 'Lost' from `survey`."""
    table = survey.cells
    for name in survey.get_unassigned_columns():
        if survey.distinct_counts[name] > MAX_STATUS_LEVELS or headers.PRODUCT.get_rank(name) == 0:
            continue
        is_cancelled = _match_cells(table[name], _CANCELLED_REGEX)
        if is_cancelled.any() and _is_product_type_column(survey, name):
            is_cancelled &= ~_match_cells(table[name], _AMBIGUOUS_STATUS_REGEX)
        if is_cancelled.any() and not is_cancelled.all():
            table = row_filter.drop_rows(table, is_cancelled, f"column '{name}' says that it is no sale")
            survey.unused[name] = STATUS_COLUMN_REASON
    survey.replace_cells(table)


def _is_product_type_column(survey: ColumnProfile, name: str) -> bool:
    """Return whether 'Return' or 'Draft' in column `name` marks goods that were sold.

    Refunds and draft orders are a minority of the units of products that have other rows too, at the same prices.
    """
    is_marked = _match_cells(survey.sample[name], _AMBIGUOUS_STATUS_REGEX).to_numpy()
    if not is_marked.any() or headers.has_keyword(name, "status state stage"):
        return False
    price, units, revenue = (
        survey.numeric_samples.get(next(iter(survey.mapping[role]), ""), np.ones(len(is_marked)))
        for role in ("price", "units", "revenue")
    )
    if (np.minimum(np.minimum(price, units), revenue)[is_marked] < 0).any():
        return False
    product = read_labels(survey, "product").cat.codes.loc[survey.sample.index].to_numpy()
    with np.errstate(all="ignore"):
        price = pd.Series(price if survey.mapping["price"] else revenue / units)
    ratios = (price / price.mask(is_marked).groupby(product).transform("median"))[is_marked]
    is_common = np.nansum(units[is_marked]) > 0.35 * np.nansum(units)
    has_distinct_products = is_marked.sum() >= 5 and ratios.isna().mean() > 0.9
    return bool(is_common or has_distinct_products or ratios.median() > 1.3)


def _find_total_rows(table: pd.DataFrame) -> BoolArray:
    """Return a mask of the total rows.

    A product named 'Total Care' differs: its rows have no extra blanks, and its name is in a text column.
    """
    blank_counts = table.isna().sum(axis=1)
    is_sparse, is_total = blank_counts > blank_counts.median(), pd.Series(False, table.index)
    for _, column in table.items():
        if (is_marked := _match_cells(column, f"{_TOTAL_REGEX}|all .*")).any():
            is_among_numbers = column[~is_marked].dropna().head(50).astype(str).str.match(r"\d").mean() > 0.9
            is_total |= _match_cells(column, _EXACT_TOTAL_REGEX) | (
                _match_cells(column, _TOTAL_REGEX) & (is_sparse | bool(is_among_numbers))
            )
    return is_total.to_numpy() & (is_total.mean() <= 0.5)
