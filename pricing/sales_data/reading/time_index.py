"""Detection of the period columns, and their conversion to days or period numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile, raise_ambiguous_role_error
from pricing.tabular_io import cells, dates
from pricing.utils.arrays import FloatArray
from pricing.utils.errors import InputError

_SUBPERIOD_PATTERNS = {"w": headers.WEEK, "m": headers.MONTH, "q": headers.QUARTER}
_MAX_SUBPERIOD = {"w": 53, "m": 12, "q": 4}


class TimeIndex(NamedTuple):
    when: FloatArray  # NaN for a blank cell
    is_dated: bool = False
    periods_per_year: int = 0  # 52 or 12 for week or month numbers without a year


def assign_period_role(survey: ColumnProfile) -> None:
    if "period" in survey.mapping:
        return
    date_columns = [
        name
        for name in survey.get_unassigned_columns(survey.date_columns)
        if name not in survey.numeric_samples or headers.PERIOD.matches_header(name)
    ]
    number_columns = [
        name
        for name in survey.get_unassigned_columns()
        if headers.PERIOD.matches_header(name) and _has_period_numbers(survey, name)
    ]
    if any(survey.distinct_counts[name] > 1 for name in date_columns + number_columns):
        date_columns, number_columns = (
            [name for name in names if survey.distinct_counts[name] > 1] for names in (date_columns, number_columns)
        )
    countdowns = [name for name in number_columns if is_countdown(name)]
    if countdowns and all(map(headers.DEADLINE.matches_header, date_columns)):
        survey.mapping["period"] = countdowns[:1]
    elif explicit_columns := [name for name in number_columns if headers.PERIOD.get_rank(name) == 0]:
        survey.mapping["period"] = explicit_columns[:1]
    else:
        survey.mapping["period"] = (
            [_select_sale_date_column(survey, date_columns)]
            if date_columns
            else _find_date_components(survey, number_columns)
        )


def _find_date_components(survey: ColumnProfile, names: list[str]) -> list[str]:
    """Return the column of finest resolution, with a year column if its numbering restarts every year."""
    years = [name for name in headers.YEAR.select_best_matches(names) if name in survey.numeric_samples]
    year = [
        name
        for name in years
        if np.nanmin(survey.numeric_samples[name]) >= 1900 and np.nanmax(survey.numeric_samples[name]) <= 2200
    ][:1]
    month, day, finest = (
        pattern.select_best_matches(names)[:1] for pattern in (headers.MONTH, headers.DAY, headers.PERIOD)
    )
    if year and month and day:
        return year + month + day
    pattern = _get_subperiod_code(finest[0]) if year and finest != year else ""
    return (
        year + finest
        if pattern and np.nanmax(dates.parse_period_numbers(survey.sample[finest[0]])) <= _MAX_SUBPERIOD[pattern]
        else finest
    )


def _get_subperiod_code(name: str) -> str:
    return next((code for code, pattern in _SUBPERIOD_PATTERNS.items() if pattern.matches_header(name)), "")


def _has_period_numbers(survey: ColumnProfile, name: str) -> bool:
    """Return whether column `name` numbers periods. Weekdays and times of day do not qualify."""
    texts = cells.get_distinct_texts(survey.sample[name]).str.lower()
    is_period_number = texts.str.fullmatch(r"(?:[^0-9:]+)?[0-9]+(?:\.[0-9]+)?") | texts.str[:3].isin(dates.MONTHS)
    return name not in survey.date_columns and (name in survey.numeric_samples or is_period_number.mean() >= 0.5)


def _select_sale_date_column(survey: ColumnProfile, names: list[str]) -> str:
    names = headers.DATE.select_best_matches(names) or headers.PERIOD.select_best_matches(names) or names
    days = {name: dates.strip_times(survey.sample[name].astype(str)) for name in names}
    names = [
        name
        for name in names
        if days[name].nunique() >= 0.8 * max(column_days.nunique() for column_days in days.values())
    ]
    if any((days[name] != days[names[0]]).mean() > 0.1 for name in names):
        raise_ambiguous_role_error("period", names)
    return max(names, key=survey.distinct_counts.__getitem__)


def is_countdown(name: str) -> bool:
    """Return whether a period column, such as 'Days to departure', decreases over time."""
    return headers.has_keyword(name, headers.COUNTDOWN_KEYWORDS)


def read_time_index(survey: ColumnProfile, day_first: bool | None) -> TimeIndex | None:
    names = survey.mapping["period"]
    columns = [survey.cells[name] for name in names]
    if len(names) > 1:
        return TimeIndex(_combine_date_components(columns), is_dated=True)
    if not names:
        return None
    if names[0] in survey.date_columns:
        return TimeIndex(dates.parse_dates(columns[0], day_first), is_dated=True)
    if is_countdown(names[0]):
        return TimeIndex(-dates.parse_period_numbers(columns[0]))
    is_monthly = headers.MONTH.matches_header(names[0]) or str(columns[0].iloc[0])[:3].lower() in dates.MONTHS
    return TimeIndex(
        dates.parse_period_numbers(columns[0]),
        periods_per_year=12 if is_monthly else 52 * headers.WEEK.matches_header(names[0]),
    )


def _combine_date_components(columns: list[pd.Series]) -> FloatArray:
    """Return days since 1970 from a year with a week, month or quarter, or with a month and a day."""
    subperiod_code = "m" if len(columns) == 3 else _get_subperiod_code(str(columns[1].name))
    if len(columns) > 3 or not subperiod_code:
        raise InputError(
            "period: several columns should be a year and a week, month or quarter, or a year, month and day."
        )
    year, subperiod, *day = map(dates.parse_period_numbers, columns)
    for column, is_invalid in (
        (columns[0], (year < 0) | (year > 2200)),
        (columns[1], (subperiod < 0) | (subperiod > _MAX_SUBPERIOD[subperiod_code])),
    ):
        if is_invalid.any():
            cells.raise_cell_error(column, is_invalid, "is not in the calendar.")
    return dates.compute_period_starts(year, subperiod, subperiod_code) + (day[0] - 1 if day else 0)
