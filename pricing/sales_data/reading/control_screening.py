"""Statistical tests that exclude a column as a control variable.

A column derived from sales, such as revenue, would absorb their variance, and one derived from the price
would absorb its effect. A header can lower a test's threshold, but never excludes a column alone. A flag
that is merely collinear with the price passes: the fit must report that the two are not identifiable.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile, is_integer_valued
from pricing.sales_data.reading.splitting import combine_codes
from pricing.utils.arrays import FloatArray, IntArray

MAX_LEVELS, MAX_TESTED_ROWS = 12, 20_000
MIN_PAIRED_SHARE = 0.05  # of transactions, in the same period as the previous one
# Within-cell correlation thresholds: an exact formula, a nearly identical ranking, and a count against the sales.
FORMULA_CORRELATION, RANK_CORRELATION, COUNT_CORRELATION = 0.995, 0.92, 0.75
# The correlations with the price and with the sales that confirm a header such as 'Discount' or 'Profit'.
HINTED_PRICE_CORRELATION, HINTED_SALES_CORRELATION = 0.5, 0.3
DERIVED_FROM_SALES_REASON, REDUNDANT_REASON = "may follow from sales", "restates the price or the time"


class ControlScreen:
    """Exclusion tests for columns against `rows`, which are sorted by cell and time."""

    def __init__(self, survey: ColumnProfile, rows: pd.DataFrame, is_transactional: bool) -> None:
        self.survey, self.rows, self.is_transactional = survey, rows.head(MAX_TESTED_ROWS), is_transactional
        self.is_same_cell = np.diff(rows["cell"]) == 0
        self.is_same_period = self.is_same_cell & (np.diff(np.floor(rows["when"])) == 0) & is_transactional
        self.period_indexes = np.cumsum(np.append(0, ~self.is_same_period))[: len(self.rows)]

    @cached_property
    def periods(self) -> pd.DataFrame:
        """The tested rows, with transactions aggregated by day or by period number."""
        rows = self.rows.assign(revenue=self.rows["price"] * self.rows["units"])
        aggregations = {"cell": "first", "when": "first", "price": "median", "units": "sum", "revenue": "sum"}
        return rows.groupby(self.period_indexes).agg(aggregations)

    @cached_property
    def ranks(self) -> dict[str, FloatArray]:
        return {key: self._rank_within_cells(self.periods[key]) for key in ("price", "when", "units", "revenue")}

    def is_transaction_attribute(self, codes: IntArray) -> bool:
        """Return whether `codes` vary too often among a period's transactions to describe the period.

        If few periods have two transactions, a period attribute must persist between consecutive ones.
        """
        is_sparse = self.is_transactional and self.is_same_period.mean() < MIN_PAIRED_SHARE
        differs = (np.diff(codes) != 0)[self.is_same_cell if is_sparse else self.is_same_period]
        if not differs.any():
            return False
        mismatch_probability = 1 - ((np.bincount(codes + 1) / len(codes)) ** 2).sum()
        return bool(differs.mean() > (0.6 if is_sparse else 0.2) * mismatch_probability)

    def find_exclusion_reason(self, name: str, terms: dict[str, FloatArray]) -> str:
        """Return the reason to exclude column `name`, encoded as `terms`, or ''."""
        survey = self.survey
        is_continuous = name in survey.numeric_samples and survey.distinct_counts[name] > 2
        if headers.COVARIATE.matches_header(name) and not (
            is_continuous and (headers.OUTCOME.matches_header(name) or headers.PRICE.matches_header(name))
        ):
            return ""
        encoded = sum(index * term[: len(self.rows)] for index, term in enumerate(terms.values(), 1))
        values = pd.Series(encoded).groupby(self.period_indexes).median()
        ranks = self._rank_within_cells(values) if name in survey.numeric_samples else np.zeros(len(values))
        if self._is_redundant_with_time(name, values, ranks, is_continuous) or self._is_redundant_with_price(
            name, values, ranks, is_continuous
        ):
            return REDUNDANT_REASON
        if is_continuous:
            return DERIVED_FROM_SALES_REASON * self._is_derived_from_sales(name, values, ranks, np.asarray(encoded))
        return DERIVED_FROM_SALES_REASON * self._is_binned_sales(values)

    def _is_redundant_with_time(self, name: str, values: pd.Series, ranks: FloatArray, is_continuous: bool) -> bool:
        if not self.survey.mapping["period"]:
            return False
        # A step function with few levels may be a cause, such as added shelf space.
        is_gradual = is_continuous and (
            self.survey.distinct_counts[name] > MAX_LEVELS or headers.PERIOD.matches_header(name)
        )
        if is_gradual and abs(_correlate(ranks, self.ranks["when"])) > RANK_CORRELATION:
            return True
        levels, cell = values.to_numpy(), self.periods["cell"].to_numpy()
        run_count = 1 + np.count_nonzero((np.diff(levels) != 0) | (np.diff(cell) != 0))
        if headers.has_only_keywords(name, headers.PERIOD) and run_count == combine_codes(cell, levels).max() + 1:
            return True
        return self._is_calendar_part(name)

    def _is_calendar_part(self, name: str) -> bool:
        """Return whether column `name` labels or numbers the weekday, day, week, month or quarter of the date."""
        survey, period_names = self.survey, self.survey.mapping["period"]
        if not 2 < survey.distinct_counts[name] <= 53 or (
            len(period_names) == 1 and period_names[0] not in survey.date_columns
        ):
            return False
        codes = survey.get_codes(name)[survey.cells.index.get_indexer(self.rows.index)]
        level_count = len(pd.unique(codes))
        if (numbers := survey.numeric_samples.get(name)) is not None and not (
            is_integer_valued(numbers) and np.nanmax(numbers) <= 53
        ):
            return False
        calendar = pd.to_datetime(np.floor(self.rows["when"].to_numpy()), unit="D")
        parts = calendar.day_of_week, calendar.day, calendar.isocalendar()["week"], calendar.month, calendar.quarter
        return level_count > 2 and any(
            len(pd.unique(part)) == level_count == combine_codes(codes, np.asarray(part, float)).max() + 1
            for part in parts
        )

    def _is_redundant_with_price(self, name: str, values: pd.Series, ranks: FloatArray, is_continuous: bool) -> bool:
        if name not in self.survey.numeric_samples:
            return False
        price, cell = self.periods["price"], self.periods["cell"]
        if is_continuous and self._is_linear_in(values, price.groupby(cell).shift()):
            return True
        correlation = abs(_correlate(ranks, self.ranks["price"]))
        if correlation <= HINTED_PRICE_CORRELATION:
            return False
        if (is_continuous and headers.is_derived_from_price(name)) or self._is_price_formula(name):
            return True
        # With only two prices, any collinear column is a linear function of the price.
        price_counts = price.groupby(cell).nunique()
        if not is_continuous or (price_counts > 2).sum() < 0.3 * (price_counts > 1).sum():
            return False
        numbers = self.survey.numeric_samples[name]
        is_price_index = (
            is_integer_valued(numbers) and np.nanmax(numbers) <= MAX_LEVELS and correlation > FORMULA_CORRELATION
        )
        return is_price_index or any(
            self._is_linear_in(values, transformed_price) for transformed_price in (price, np.log(price), 1 / price)
        )

    def _is_linear_in(self, values: pd.Series, amounts: pd.Series) -> bool:
        """Return whether `values` are a linear function of `amounts` in each cell, with the same sign in all."""
        is_known = amounts.notna().to_numpy()
        cell = self.periods["cell"].to_numpy()[is_known]
        scores = (_standardize(series.to_numpy()[is_known], cell) for series in (values, amounts))
        return abs(_correlate(*scores)) > FORMULA_CORRELATION

    def _is_price_formula(self, name: str) -> bool:
        """Return whether column `name` is a multiple of the price, or an absolute or relative discount."""
        values, price = np.nan_to_num(self.survey.parse_numbers(name, self.rows.index)), self.rows["price"].to_numpy()
        if is_integer_valued(values) and np.abs(values).max() <= 2:
            return False
        with np.errstate(all="ignore"):
            implied_constants = values / price, price + values, price / (1 - values), price / (1 - values / 100)
        by_cell = pd.DataFrame(np.column_stack(implied_constants)).groupby(self.rows["cell"].to_numpy())
        return bool((by_cell.max() - by_cell.min() <= 0.005 * by_cell.min()).all().any())

    def _is_derived_from_sales(self, name: str, values: pd.Series, ranks: FloatArray, row_values: FloatArray) -> bool:
        if self._is_sales_formula(row_values):
            return True
        survey, price = self.survey, self.ranks["price"]
        partial_correlation = _correlate(
            *(_remove_projection(vector, price) for vector in (ranks, self.ranks["units"]))
        )
        correlation = max(abs(partial_correlation), _correlate(ranks, self.ranks["revenue"]))
        if headers.OUTCOME.matches_header(name):
            return correlation > HINTED_SALES_CORRELATION
        if self._is_linear_in(values, self.periods["units"].groupby(self.periods["cell"]).shift()):
            return True
        # A true cause can rank the periods almost as the sales do. Few levels or many zeros need a higher threshold.
        has_few_values = survey.distinct_counts[name] <= MAX_LEVELS
        is_sparse = (values[self.periods["units"] > 0] == 0).mean() > 0.3
        if has_few_values or is_sparse or headers.has_keyword(name, headers.PRICE.tiers[0]):
            return correlation > 0.98 or (has_few_values and self._is_binned_sales(values))
        is_count = is_integer_valued(survey.numeric_samples[name]) and partial_correlation > COUNT_CORRELATION
        return is_count or correlation > RANK_CORRELATION or self._is_component_of_sales(name)

    def _is_sales_formula(self, row_values: FloatArray) -> bool:
        """Return whether the values are linear in the units and the revenue of each cell, as profit and tax are."""
        cell, units = self.rows["cell"].to_numpy(), self.rows["units"].to_numpy()
        values, units, revenue = (
            _standardize(vector, cell) for vector in (row_values, units, units * self.rows["price"].to_numpy())
        )
        counts = np.maximum(np.bincount(cell), 1)
        revenue = _standardize(revenue - units * (np.bincount(cell, revenue * units) / counts)[cell], cell)
        fitted = sum(
            regressor * (np.bincount(cell, regressor * values) / counts)[cell] for regressor in (units, revenue)
        )
        is_testable = counts[cell] > 4
        return _correlate(values * is_testable, fitted * is_testable) > FORMULA_CORRELATION

    def _is_binned_sales(self, values: pd.Series) -> bool:
        """Return whether `values` bin the units into contiguous ranges, such as 'slow' and 'fast'.

        A strong promotion separates the units too, but few periods lie near its boundary.
        """
        levels, units, cell = values.to_numpy(), self.periods["units"].to_numpy(), self.periods["cell"].to_numpy()
        order = np.lexsort((levels, units, cell))
        boundaries = np.flatnonzero((np.diff(levels[order]) != 0) & (np.diff(cell) == 0))
        level_count = combine_codes(cell, levels).max() + 1
        if not 0 < len(boundaries) <= level_count - len(pd.unique(cell)) or len(units) < 8 * level_count:
            return False
        if (
            combine_codes(cell, self.periods["price"].to_numpy(), levels).max()
            == combine_codes(cell, self.periods["price"]).max()
        ):
            return False
        # The range of units over the four periods on each side of each position.
        padded = np.pad(units[order], 4, mode="edge")
        ranges = np.abs(padded[8:] - padded[:-8])
        return bool(np.median(ranges[boundaries]) <= 1.5 * np.median(ranges) + 1)

    def _is_component_of_sales(self, name: str) -> bool:
        """Return whether column `name` is bounded by the units and correlated with them, as one size's sales are."""
        survey, units = self.survey, next(iter(self.survey.mapping["units"]), "")
        if units not in survey.numeric_samples:
            return False
        component, total = pd.Series(survey.numeric_samples[name]), pd.Series(survey.numeric_samples[units])
        # The bound is evidence only if the ranges overlap.
        is_bounded = component.min() >= 0 and not (component > total).any() and component.max() > total.quantile(0.1)
        return bool(is_bounded and component.rank().corr(total.rank()) > 0.45)

    def _rank_within_cells(self, amounts: pd.Series) -> FloatArray:
        """Return the percentile ranks of `amounts`, one for each period, centred in each cell."""
        cell = self.periods["cell"]
        counts = np.bincount(cell)[cell]
        ranks: FloatArray = (amounts.groupby(cell).rank().to_numpy() - (counts + 1) / 2) / counts
        return ranks


def _standardize(values: FloatArray, cell: IntArray) -> FloatArray:
    """Return `values` with mean 0 and variance 1 in each cell, or 0 where they are constant."""
    counts = np.maximum(np.bincount(cell), 1)
    centred = values - (np.bincount(cell, values) / counts)[cell]
    deviations = np.sqrt(np.bincount(cell, centred**2) / counts)
    scores: FloatArray = centred / np.where(deviations > 1e-9, deviations, np.inf)[cell]
    return scores


def _remove_projection(values: FloatArray, direction: FloatArray) -> FloatArray:
    return values - direction * float(values @ direction / (direction @ direction or 1))


def _correlate(first: FloatArray, second: FloatArray) -> float:
    """Return the correlation of two centred arrays, or 0 if one is constant."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
