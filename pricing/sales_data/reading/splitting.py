"""Inference of the row granularity (period or transaction) and of product, store and season columns.

A column with an unrecognised header qualifies if it makes the periods unique, marks contiguous runs, or
explains the price of transactions. A series is the set of rows that share all labels found so far.
"""

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile, is_integer_valued
from pricing.sales_data.reading.labels import LABEL_ROLES, read_labels
from pricing.sales_data.reading.seasons import MAX_DUPLICATE_SHARE, NEGLIGIBLE_DUPLICATE_SHARE, count_restarts
from pricing.sales_data.reading.time_index import TimeIndex
from pricing.tabular_io.workbook import SHEET_COLUMN
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

MAX_SEARCHED_ROWS, MAX_CANDIDATES, MAX_SPLITS = 200_000, 40, 3
MIN_ROWS_PER_LABEL, MAX_SIZES = 4, 12
# A column explains the price if at most this share of the variance remains. The limit is higher for a location.
MAX_RESIDUAL_SHARE, MAX_LOCATION_RESIDUAL_SHARE = 0.25, 0.6


def infer_labels_from_values(
    survey: ColumnProfile, rows: pd.DataFrame, time_index: TimeIndex | None, is_aggregated: bool
) -> bool:
    """Add label columns to `survey`, and return whether each of `rows` (price and units) is a transaction."""
    search, has_orders = _LabelSearch(survey, rows, time_index), _has_order_numbers(survey)
    if time_index is None and (survey.is_one_sale_per_row or (has_orders and rows["units"].median() <= 5)):
        survey.raise_missing_role_error(
            "units" if survey.is_one_sale_per_row and "units" not in survey.user_roles else "period"
        )
    is_transactional = time_index is not None and (has_orders or search.has_times_of_day)
    if (
        survey.is_one_sale_per_row
        and not is_transactional
        and "units" not in survey.user_roles
        and search.has_one_row_per_period
    ):
        survey.raise_missing_role_error("units")
    if is_transactional or survey.is_one_sale_per_row or not search.split_into_periods(is_aggregated):
        search.split_by_price()
        return True
    search.split_into_runs()
    return False


def _has_order_numbers(survey: ColumnProfile) -> bool:
    names = [
        name
        for name in survey.get_unassigned_columns()
        if headers.ORDER.matches_header(name) and headers.has_only_keywords(name, headers.ORDER)
    ]
    return any(survey.distinct_counts[name] > len(survey.cells) / 20 for name in names)


def _has_label_header(name: str) -> bool:
    return (
        headers.PRODUCT.matches_header(name)
        or headers.LOCATION.matches_header(name)
        or headers.has_keyword(name, f"{headers.IDENTIFIER_KEYWORDS} size")
    )


def combine_codes(*codes: IntArray | FloatArray) -> IntArray:
    """Return a consecutive integer code for each distinct combination of `codes`."""
    combined = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        column_codes = pd.factorize(column)[0]
        combined = pd.factorize(combined * (column_codes.max() + 2) + column_codes)[0]
    return combined


def compute_within_group_variance(values: FloatArray, group: IntArray) -> tuple[float, int]:
    """Return the pooled within-group variance of `values` and its degrees of freedom."""
    counts = np.bincount(group)
    degrees_of_freedom, residuals = len(values) - len(counts), values - (np.bincount(group, values) / counts)[group]
    return float(residuals @ residuals / max(degrees_of_freedom, 1)), degrees_of_freedom


class _LabelSearch:
    def __init__(self, survey: ColumnProfile, rows: pd.DataFrame, time_index: TimeIndex | None) -> None:
        self.survey, self.time_index, self.is_dated = survey, time_index, bool(time_index and time_index.is_dated)
        series = combine_codes(*(read_labels(survey, role).cat.codes.to_numpy() for role in LABEL_ROLES))
        times = time_index.when if time_index else np.arange(len(rows), dtype=float)
        row_indexes = np.flatnonzero((rows["price"] > 0).to_numpy() & np.isfinite(times))
        if not len(row_indexes):
            raise InputError("No row has both a price above 0 and a period.")
        if len(row_indexes) > MAX_SEARCHED_ROWS:
            # In a long log, the first series and times are a sufficient sample.
            row_indexes = np.sort(
                row_indexes[np.lexsort((times[row_indexes], series[row_indexes]))[:MAX_SEARCHED_ROWS]]
            )
        self.row_indexes = row_indexes
        self.series = combine_codes(series[row_indexes])
        self.log_price = np.log(rows["price"].to_numpy()[row_indexes])
        self.has_times_of_day = self.is_dated and _are_transaction_times(times[row_indexes])
        self.times = np.floor(times[row_indexes]) if self.has_times_of_day else times[row_indexes]

    def compute_duplicate_share(self, series: IntArray) -> float:
        """Return the share of rows whose period already occurred in their series."""
        return float(1 - (combine_codes(series, self.times).max() + 1) / len(series))

    @property
    def has_one_row_per_period(self) -> bool:
        return self.compute_duplicate_share(self.series) <= NEGLIGIBLE_DUPLICATE_SHARE

    def get_candidate_codes(self) -> dict[str, IntArray]:
        """Return the codes of each candidate label column, most likely first."""
        survey = self.survey
        names = [name for name in survey.get_unassigned_columns() if self._is_label_candidate(name)]
        names.sort(
            key=lambda name: (not _has_label_header(name), name in survey.numeric_samples, survey.distinct_counts[name])
        )
        return {name: survey.get_codes(name)[self.row_indexes] for name in names[:MAX_CANDIDATES]}

    def _is_label_candidate(self, name: str) -> bool:
        survey, excluded_patterns = self.survey, [headers.COVARIATE, headers.DISCOUNT, headers.CANCELLED_FLAG]
        # 'Sales' or 'Orders' is an amount, but 'Sales channel' or 'Order type' is a label.
        excluded_patterns += [headers.OUTCOME, headers.ORDER] * (
            name in survey.numeric_samples and not headers.LOCATION.matches_header(name)
        )
        if not 1 < survey.distinct_counts[name] <= len(survey.cells) / MIN_ROWS_PER_LABEL:
            return False
        if any(pattern.matches_header(name) for pattern in excluded_patterns):
            return False
        if name not in survey.numeric_samples or _has_label_header(name) or headers.YEAR.matches_header(name):
            return True
        return not headers.REDUNDANT.matches_header(name) and (
            is_integer_valued(survey.numeric_samples[name]) or survey.distinct_counts[name] <= MAX_SIZES
        )

    def assign_role(self, name: str, role: str) -> None:
        """Split the series by column `name`, and add it to `role` unless the user disabled that role."""
        if self.survey.mapping[role] or role not in self.survey.user_roles:
            self.survey.mapping[role].append(name)
        self.series = combine_codes(self.series, self.survey.get_codes(name)[self.row_indexes])

    def split_into_periods(self, is_aggregated: bool) -> bool:
        """Return whether each period has one row, after adding labels or detecting season restarts if needed."""
        if self.has_one_row_per_period:
            return True
        has_restarts = not self.is_dated and count_restarts(self.series, self.times) is not None
        names, series = self._select_splits()
        if has_restarts or self.compute_duplicate_share(series) <= NEGLIGIBLE_DUPLICATE_SHARE:
            for name in names:
                role = self._infer_role(name)
                if not (has_restarts and role == "season" and self.survey.mapping[role]):
                    self.assign_role(name, role)
            return True
        if not is_aggregated:
            self._reject_uniform_duplicates()
        return self.compute_duplicate_share(self.series) <= MAX_DUPLICATE_SHARE and self._is_panel(self.series, 0.9)

    def _select_splits(self) -> tuple[list[str], IntArray]:
        """Greedily select the columns that minimise duplicate periods. Return them and the resulting series."""
        candidates, series = self.get_candidate_codes(), self.series
        selected: list[str] = []
        while self.compute_duplicate_share(series) > NEGLIGIBLE_DUPLICATE_SHARE and len(selected) < MAX_SPLITS:
            splits = {name: combine_codes(series, codes) for name, codes in candidates.items() if name not in selected}
            duplicate_shares = {
                name: self.compute_duplicate_share(split)
                for name, split in splits.items()
                if self._is_panel(split, 0.5)
            }
            # A code that leaves no duplicates is preferred to a name that two products share.
            name = min(
                duplicate_shares,
                key=lambda name: (round(duplicate_shares[name], 2), duplicate_shares[name] > 0),
                default="",
            )
            if not name or duplicate_shares[name] > self.compute_duplicate_share(series) - NEGLIGIBLE_DUPLICATE_SHARE:
                break
            series = splits[name]
            selected.append(name)
        return selected, series

    def _is_panel(self, series: IntArray, min_coverage: float) -> bool:
        """Return whether `series` have rows in `min_coverage` of the periods that they span.

        A column of counts fails this test, because it splits the rows at random.
        """
        period_indexes, distinct_times = pd.factorize(self.times, sort=True)
        by_series = pd.Series(period_indexes).groupby(series)
        spans, observed_counts = by_series.max() - by_series.min() + 1, by_series.nunique()
        return bool(
            observed_counts.sum() >= min_coverage * spans.sum()
            and observed_counts.mean() >= min(MIN_ROWS_PER_LABEL, len(distinct_times))
        )

    def _reject_uniform_duplicates(self) -> None:
        """Raise `InputError` if nearly all periods have the same row count above 1: a label column is missing."""
        period = combine_codes(self.series, self.times)
        counts = np.bincount(np.bincount(period))
        if counts.argmax() > 1 and counts.max() >= 0.9 * counts.sum():
            row = self.survey.cells.index[self.row_indexes[pd.Series(period).duplicated().argmax()]]
            raise InputError(
                f"Column '{self.survey.mapping['period'][-1]}', row {row}: this period came before, and each has "
                f"{counts.argmax()} rows. Choose the column that tells them apart with --product, --store or --season, "
                "or add them up with --sum-by."
            )

    def _infer_role(self, name: str) -> str:
        if headers.LOCATION.matches_header(name):
            return "store"
        if headers.PERIOD.matches_header(name) or name in self.survey.date_columns:
            return "season"
        if self.is_dated or headers.PRODUCT.matches_header(name) or self.survey.distinct_counts[name] < 5:
            return "product"
        # Many undated runs with the same maximum price are seasons of one product.
        max_log_prices = (
            pd.Series(self.log_price)
            .groupby(combine_codes(self.series, self.survey.get_codes(name)[self.row_indexes]))
            .max()
        )
        return "season" if max_log_prices.quantile(0.9) - max_log_prices.quantile(0.1) < 0.01 else "product"

    def split_into_runs(self) -> None:
        """Split a table of periods by text columns that mark stores, products or consecutive seasons."""
        for name, codes in self.get_candidate_codes().items():
            is_time = headers.PERIOD.matches_header(name) or name in self.survey.date_columns
            is_outcome = headers.OUTCOME.matches_header(name) and not _has_label_header(name)
            if name in self.survey.numeric_samples or is_time or is_outcome or not self.survey.is_filled(name):
                continue
            split = combine_codes(self.series, codes)
            has_price_variation = pd.Series(self.log_price).groupby(split).nunique().gt(1).mean() > 0.7
            if (
                split.max() == self.series.max()
                or not has_price_variation
                or np.median(np.bincount(split)) < MIN_ROWS_PER_LABEL
            ):
                continue
            is_contiguous = np.count_nonzero(np.diff(split[np.lexsort((self.times, self.series))])) == split.max()
            if self.time_index and not is_contiguous:
                continue  # it alternates, as a promotion does
            if headers.LOCATION.matches_header(name):
                self.assign_role(name, "store")
            elif (
                compute_within_group_variance(self.log_price, split)[0]
                < MAX_RESIDUAL_SHARE * compute_within_group_variance(self.log_price, self.series)[0]
            ):
                self.assign_role(name, "product")
            elif self.time_index and is_contiguous and name != SHEET_COLUMN and not self.survey.mapping["season"]:
                self.assign_role(name, "season")

    def split_by_price(self) -> None:
        """Split transactions by the columns that explain price differences between nearly simultaneous sales."""
        while True:
            for window_days in (1, 7, 28):
                groups = combine_codes(self.series, self.times // window_days)
                variance, degrees_of_freedom = compute_within_group_variance(self.log_price, groups)
                if degrees_of_freedom >= 0.3 * len(groups):
                    break
            if variance < 0.02**2:
                return
            residual_shares = {
                name: self._compute_residual_variance(name, codes, groups) / variance
                for name, codes in self.get_candidate_codes().items()
            }
            explanatory_names = [
                name
                for name in residual_shares
                if residual_shares[name]
                < (MAX_LOCATION_RESIDUAL_SHARE if headers.LOCATION.matches_header(name) else MAX_RESIDUAL_SHARE)
            ]
            if not (name := min(explanatory_names, key=lambda name: round(residual_shares[name], 2), default="")):
                return
            self.assign_role(name, "store" if headers.LOCATION.matches_header(name) else "product")

    def _compute_residual_variance(self, name: str, codes: IntArray, groups: IntArray) -> float:
        """Return the log-price variance that column `name` leaves unexplained, or infinity if it is ineligible."""
        survey = self.survey
        variance, degrees_of_freedom = compute_within_group_variance(self.log_price, combine_codes(groups, codes))
        is_count = (
            name in survey.numeric_samples and not _has_label_header(name) and survey.distinct_counts[name] > MAX_SIZES
        )
        is_overfitted = degrees_of_freedom < 10 or len(codes) < MIN_ROWS_PER_LABEL * (
            combine_codes(self.series, codes).max() + 1
        )
        return (
            np.inf
            if is_count or is_overfitted or headers.PERIOD.matches_header(name) or name in survey.date_columns
            else variance
        )


def _are_transaction_times(times: FloatArray) -> bool:
    """Return whether `times` have irregular times of day. Those of hourly periods are evenly spaced."""
    gaps = np.diff(np.unique(times))
    return len(np.unique((times % 1).round(6))) >= 3 and bool((np.abs(gaps - np.median(gaps)) < 1e-6).mean() < 0.7)
