"""Detection of rows duplicated by overlapping exports. Identical transactions are both kept."""

import numpy as np
import pandas as pd

from pricing.sales_data.reading.columns import ColumnProfile
from pricing.sales_data.reading.labels import LABEL_ROLES
from pricing.sales_data.reading.splitting import combine_codes
from pricing.sales_data.reading.time_index import TimeIndex
from pricing.tabular_io.workbook import SHEET_COLUMN
from pricing.utils.arrays import BoolArray, FloatArray, IntArray

# A run of this many distinct transactions is not duplicated by coincidence.
MIN_OVERLAP_ROWS = 20


def find_duplicates(survey: ColumnProfile, units: FloatArray, time_index: TimeIndex | None) -> BoolArray:
    """Return a mask of the rows that are copies of earlier ones."""
    empty_mask = np.zeros(len(units), bool)
    if time_index is None or not pd.Series(time_index.when).duplicated().any():
        return empty_mask
    row_ids = _identify_rows(survey)
    is_copy = pd.Series(row_ids).duplicated().to_numpy()
    if not is_copy.any():
        return empty_mask
    if _is_period_table(survey, units, time_index, is_copy):
        return is_copy
    return _find_duplicated_days(row_ids, np.floor(time_index.when))


def _identify_rows(survey: ColumnProfile) -> IntArray:
    """Return an ID per distinct row. Only rows that still have a duplicate are compared on the next column."""
    row_ids = np.arange(len(survey.cells))
    indexes, groups = row_ids.copy(), np.zeros(len(row_ids), np.int64)
    for name in sorted(set(survey.names) - {SHEET_COLUMN}, key=lambda name: -survey.distinct_counts[name]):
        groups = combine_codes(groups, pd.factorize(survey.cells[name].iloc[indexes])[0])
        has_duplicate = np.bincount(groups)[groups] > 1
        indexes, groups = indexes[has_duplicate], groups[has_duplicate]
        if not len(indexes):
            break
    row_ids[indexes] = len(row_ids) + groups
    return row_ids


def _is_period_table(survey: ColumnProfile, units: FloatArray, time_index: TimeIndex, is_copy: BoolArray) -> bool:
    """Return whether nearly all repeated periods are copies, and `units` vary too much to match randomly."""
    names = [name for role in LABEL_ROLES for name in survey.mapping[role]]
    names += [
        name for name in survey.get_unassigned_columns() if name not in survey.numeric_samples and name != SHEET_COLUMN
    ]
    periods = combine_codes(time_index.when, *map(survey.get_codes, names))
    conflict_count = pd.Series(periods[~is_copy]).duplicated().sum()
    match_probability = (pd.Series(units).value_counts(normalize=True) ** 2).sum()
    return bool(conflict_count <= 0.2 * is_copy.sum() and match_probability < 0.4)


def _find_duplicated_days(row_ids: IntArray, days: FloatArray) -> BoolArray:
    """Return a mask of half the rows in each long run of days where every row has an even count."""
    row_counts = np.bincount(row_ids)[row_ids]
    day_indexes = pd.factorize(days, sort=True, use_na_sentinel=False)[0]
    is_doubled = np.bincount(day_indexes, row_counts % 2) == 0
    runs = np.where(is_doubled, np.cumsum(~is_doubled) + 1, 0)[day_indexes]
    is_overlap = (runs > 0) & (np.bincount(runs, 1 / row_counts)[runs] >= MIN_OVERLAP_ROWS)
    if not is_overlap.any():
        return is_overlap
    return is_overlap & (pd.Series(row_ids).groupby(row_ids).cumcount().to_numpy() >= row_counts // 2)
