"""Parsing of dates and period numbers from free-form cells. A date is in fractional days since 1970."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from pricing.tabular_io.cells import (
    broadcast_to_rows,
    detect_decimal_mark,
    drop_unused_categories,
    get_distinct_texts,
    is_missing,
    parse_numbers,
    raise_cell_error,
)
from pricing.utils.arrays import FloatArray

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
_NUMERIC_DATE = r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{2,4})\b"
_DATE = re.compile(
    rf"(?:[a-z]+,? )?(?:{_NUMERIC_DATE}|\d{{4}}[-/. ]+\d\d?[-/. ]+\d\d?|(?:19|20)\d{{6}}(?:\.0)?"
    rf"|\d\d?[a-z]{{0,2}}[-/. ]*{_MONTH}[-/., ]*\d*|{_MONTH}[-/. ]*\d\d?[a-z]{{0,2}}(?:[-/., ]+\d{{2,4}})?)\.?",
    re.IGNORECASE,
)
_UNIX_TIME = r"1[0-9]{9}"
_TIME_OF_DAY = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?"
# The time zone is dropped, because a sale belongs to the seller's local date.
_TIME_ZONE = r"(?: ?(?:Z|UTC|GMT|[A-Z]{1,3}T))?(?: ?[-+][0-9:]{2,5})?"
_TIME = rf"(?i)(?:T|,? +(?:at )?){_TIME_OF_DAY}(?:\.[0-9]+)?(?: ?[ap]m)?{_TIME_ZONE}"
_CALENDAR_PATTERNS = [
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/ ]?(?P<kind>[wmq]?)(?P<part>[0-5]\d|(?<=\D)\d)"),
    re.compile(r"(?P<kind>[wq]?)(?P<part>\d\d?)[-/ .](?P<year>(?:19|20)\d\d)"),
    re.compile(rf"(?P<kind>)(?P<part>{_MONTH})[-/. ]*(?P<year>\d{{4}}|\d\d)"),
]


def strip_times(texts: pd.Series) -> pd.Series:
    return texts.str.replace(_TIME, "", regex=True)


def is_date_column(column: pd.Series) -> bool:
    """Return whether `column` holds full dates, or weeks, months or quarters with a year."""
    sample = pd.Series([str(cell).strip() for cell in column.dropna().head(5000).unique()[:60]], dtype=str)
    date_count = sum(bool(_DATE.fullmatch(text) or re.fullmatch(_UNIX_TIME, text)) for text in strip_times(sample))
    return 2 * date_count > len(sample) or _parse_calendar_periods(sample) is not None


def parse_dates(column: pd.Series, day_first: bool | None) -> FloatArray:
    """Return days since 1970, with NaN for blanks."""
    column = drop_unused_categories(column)
    texts = get_distinct_texts(column)
    if texts.str.fullmatch(_UNIX_TIME).all():
        return broadcast_to_rows(column, texts.astype(float) / 86_400, np.nan)
    if (starts := _parse_calendar_periods(texts)) is not None:
        return broadcast_to_rows(column, starts, np.nan)
    # Many timestamps share few dates and times of day, so each distinct one is parsed once.
    date_codes, dates = pd.factorize(strip_times(texts).str.removesuffix(".0"))
    time_codes, times = pd.factorize(
        texts.str.replace(rf"(?i)^.*?[T ]({_TIME_OF_DAY})(?:\.[0-9]+)?( ?[ap]m)?.*$|^.*$", r"\1\2", regex=True)
    )
    fractions = np.array([_parse_day_fraction(time_text) for time_text in times])
    return broadcast_to_rows(
        column,
        _parse_distinct_dates(column, pd.Series(dates), date_codes, day_first)[date_codes] + fractions[time_codes],
        np.nan,
    )


def _parse_day_fraction(time_text: str) -> float:
    hours, minutes, seconds = [*map(int, re.findall(r"\d+", time_text)), 0, 0, 0][:3]
    if time_text.lower().endswith("m"):
        hours = hours % 12 + 12 * time_text.lower().endswith("pm")
    return min(hours / 24 + minutes / 1440 + seconds / 86_400, 0.99999)


def _parse_distinct_dates(column: pd.Series, dates: pd.Series, date_codes: Any, day_first: bool | None) -> FloatArray:
    def reject_invalid(is_invalid: pd.Series, problem: str) -> None:
        if is_invalid.any():
            raise_cell_error(column, broadcast_to_rows(column, is_invalid.to_numpy()[date_codes], False), problem)

    parts = dates.str.extract(f"^(?:[A-Za-z]+,? )?{_NUMERIC_DATE}").astype(float)
    first, second, year = parts[0], parts[1], parts[2]
    if day_first is None:
        # Dates of several years that share one number are monthly, and that number is the day.
        is_monthly = year.nunique() > 1 and 1 in (first.nunique(), second.nunique())
        day_first = bool((first > 12).any() or (is_monthly and first.nunique() == 1))
        if not (day_first or is_monthly or (second > 12).any()):
            reject_invalid(
                first.notna() & (first != second), "could be day first or month first. Choose which, with --dates."
            )
    reject_invalid(
        (second if day_first else first) > 12,
        f"is not {'day' if day_first else 'month'} first, as the other dates are.",
    )
    with warnings.catch_warnings(action="ignore"):
        # Day-first applies to numeric dates only: pandas would also swap the month and day of 2024-01-02.
        parsed = pd.concat(
            pd.to_datetime(group, format="mixed", dayfirst=bool(is_numeric and day_first), errors="coerce", utc=True)
            for is_numeric, group in dates.groupby(first.notna())
        ).sort_index()
    reject_invalid(~parsed.dt.year.between(1900, 2200) & ~dates.map(is_missing), "is not a date with a year.")
    return ((parsed - pd.Timestamp("1970-01-01", tz="UTC")).dt.total_seconds() / 86_400).to_numpy()


def parse_period_numbers(column: pd.Series) -> FloatArray:
    """Return period numbers, also from cells such as 'Week 3', 'W03' and 'March'."""

    def extract_number(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = cell.strip().lower()
        return (
            MONTHS.index(text[:3]) + 1 if re.fullmatch(_MONTH, text) else re.sub(r"^[^\W\d_]+\.? ?(?=\d+$)", "", cell)
        )

    numeric_cells = column.map(extract_number, na_action="ignore").astype("category")
    return parse_numbers(numeric_cells, detect_decimal_mark([numeric_cells]), assume_integer=True)


def compute_period_starts(year: FloatArray, subperiod: FloatArray, subperiod_code: str) -> FloatArray:
    """Return the first days of weeks ('w'), months ('m') or quarters ('q'). Weeks follow ISO 8601."""
    is_known = np.isfinite(year + subperiod)
    year, subperiod = np.where(is_known, year + 2000 * (year < 100), 1970), np.where(is_known, subperiod, 1)
    months = 12 * (year - 1970) + {"w": 0, "m": 1, "q": 3}[subperiod_code] * (subperiod - 1)
    day = months.astype("datetime64[M]").astype("datetime64[D]").astype(float)
    if subperiod_code == "w":
        day = get_week_start(day + 3) + 7 * (subperiod - 1)
    return np.where(is_known, day, np.nan)


def get_weekday(day: FloatArray) -> FloatArray:
    """Return the day of the week, with Monday as 0."""
    return (np.floor(day) + 3) % 7


def get_week_start(day: FloatArray) -> FloatArray:
    return np.floor(day) - get_weekday(day)


def get_month_index(day: FloatArray) -> Any:
    """Return the number of months since January 1970."""
    return np.floor(day).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def format_date(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def _parse_calendar_periods(texts: pd.Series) -> FloatArray | None:
    """Return the first days of cells such as 2023-W01, 202301, 01/2021, Q1 2021 and Jan-21, or else None."""
    year_subperiod_pairs: list[tuple[float, float]] = []
    for text in texts:
        text = text.lower().removesuffix(".0")
        if match := next(filter(None, (pattern.fullmatch(text) for pattern in _CALENDAR_PATTERNS)), None):
            subperiod = match["part"]
            year_subperiod_pairs.append(
                (int(match["year"]), int(subperiod) if subperiod.isdigit() else MONTHS.index(subperiod[:3]) + 1)
            )
            subperiod_code = match["kind"]
        elif is_missing(text):
            year_subperiod_pairs.append((np.nan, np.nan))
        else:
            return None
    year, subperiod = np.array(year_subperiod_pairs, float).reshape(-1, 2).T
    # Many different 'years' in Jan-21, Jan-22 and so on are days.
    if np.isnan(year).all() or len(np.unique(year)) > len(year) / 3 + 2:
        return None
    return compute_period_starts(year, subperiod, subperiod_code or ("m" if np.nanmax(subperiod) <= 12 else "w"))
