"""Parsing of numbers and labels from free-form cells. Each distinct cell is parsed once."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pricing.utils.arrays import IntArray
from pricing.utils.errors import InputError

_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "none", "-", "–", "—"}
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺₪¢]|[A-Z]{3}|kr\.?|zł|Kč|Fr\.?)"
_AFFIX = re.compile(rf"^(-?){_CURRENCY}|{_CURRENCY}$|^'")
_SPACING = re.compile(r"\s+|(?<=\d)['’](?=\d)")  # noqa: RUF001
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_INTEGER = r"-?[0-9]{1,15}"
_DECIMAL_NUMBER = rf"{_INTEGER}(?:\.[0-9]+)?"
_FORMULA_ERROR = r"#(?:N/A|NV|N/D|DIV/0!|VALUE!|WERT!|REF!|BEZUG!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#+)"


def raise_cell_error(column: pd.Series, mask: Any, problem: str) -> NoReturn:
    """Raise an `InputError` that names the first cell of `column` in `mask`."""
    row = column.index[np.asarray(mask)][0]
    cell = "the blank cell" if pd.isna(column[row]) else f"'{str(column[row])[:40]}'"
    raise InputError(f"Column '{column.name}', row {row}: {cell} {problem}")


def _is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def get_distinct_cells(column: pd.Series) -> pd.Index:
    """Return the categories of `column`, or every cell if it is not categorical."""
    return column.cat.categories if _is_categorical(column) else pd.Index(column.fillna(""))


def get_codes(column: pd.Series) -> IntArray:
    """Return each row's index among the distinct cells, or -1 for a blank."""
    return (
        column.cat.codes.to_numpy(np.int64)
        if _is_categorical(column)
        else np.where(column.notna(), np.arange(len(column)), -1)
    )


def drop_unused_categories(column: pd.Series) -> pd.Series:
    """Return `column` without the categories that no row has."""
    return column.cat.remove_unused_categories() if _is_categorical(column) else column


def get_distinct_texts(column: pd.Series) -> pd.Series:
    return pd.Series(get_distinct_cells(column).astype(str)).str.strip()


def broadcast_to_rows(column: pd.Series, parsed: Any, fill_value: Any) -> Any:
    """Map `parsed`, one entry per distinct cell, to the rows. Code -1 selects the appended `fill_value`."""
    return np.append(np.asarray(parsed, type(fill_value)), fill_value)[get_codes(column)]


def reject_formula_errors(column: pd.Series) -> None:
    """Raise `InputError` for a spreadsheet error such as #N/A, which must not be read as a blank."""
    if (is_error := broadcast_to_rows(column, get_distinct_texts(column).str.fullmatch(_FORMULA_ERROR), False)).any():
        raise_cell_error(column, is_error, "is a spreadsheet's error. Mend or clear the cell.")


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _MISSING_VALUES


def _normalize_number_text(cell: str) -> str:
    text = _AFFIX.sub(lambda match: match[1] or "", _SPACING.sub("", cell).replace("−", "-"))
    return f"-{_normalize_number_text(text[1:-1])}" if text.startswith("(") and text.endswith(")") else text


def _has_separator(cell: Any) -> bool:
    return isinstance(cell, str) and ("." in cell or "," in cell)


def detect_decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """Return the decimal mark of the first unambiguous cell in `columns`, or None."""
    for column in columns:
        for text in (
            _normalize_number_text(cell)
            for cell in get_distinct_cells(column)[:10_000].tolist()
            if _has_separator(cell)
        ):
            marks = re.findall("[.,]", text)
            if marks and not _AMBIGUOUS_NUMBER.fullmatch(text) and re.fullmatch(r"[-+]?[\d.,]+", text):
                is_repeated = marks.count(marks[-1]) > 1
                return ",.".replace(marks[-1], "") if is_repeated else marks[-1]
    return None


def parse_numbers(column: pd.Series, decimal: str | None, assume_integer: bool = False) -> Any:
    """Return floats, with NaN for blanks. If `decimal` is None, '1,234' is accepted only with `assume_integer`."""
    values = coerce_numbers(column, decimal, assume_integer)
    if np.isinf(values).any():
        raise_cell_error(column, np.isinf(values), "is not a number.")
    return values


def coerce_numbers(column: pd.Series, decimal: str | None, assume_integer: bool = False) -> Any:
    """Parse as `parse_numbers` does, but return infinity for a non-numeric cell."""
    column = drop_unused_categories(column)
    if (
        (stripped_texts := get_distinct_texts(column))
        .str.fullmatch(_DECIMAL_NUMBER if decimal == "." else _INTEGER)
        .all()
    ):
        return broadcast_to_rows(column, stripped_texts.astype(float), np.nan)
    cells = get_distinct_cells(column).tolist()
    texts = [_normalize_number_text(cell) if isinstance(cell, str) else None for cell in cells]
    if decimal is None and any(is_ambiguous := [bool(text and _AMBIGUOUS_NUMBER.fullmatch(text)) for text in texts]):
        if not assume_integer:
            raise_cell_error(
                column,
                broadcast_to_rows(column, is_ambiguous, False),
                "could have a decimal mark or a thousands separator. Choose the decimal mark.",
            )
        mark = next(text[-4] for text, flag in zip(texts, is_ambiguous, strict=True) if text and flag)
        decimal = mark if all(text.endswith(f"{mark}000") for text in texts if text) else ",.".replace(mark, "")
    decimal_regex, thousands_regex = (",", r"\.") if decimal == "," else (r"\.", ",")
    pattern = re.compile(
        rf"[-+]?(?:(?:[0-9]+|[0-9]{{1,3}}(?:{thousands_regex}[0-9]{{2,3}})*{thousands_regex}[0-9]{{3}})(?:{decimal_regex}[0-9]*)?|{decimal_regex}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    )

    def parse_cell(cell: Any, text: str | None) -> float:
        if text is not None and pattern.fullmatch(text):
            return float(text.replace(thousands_regex[-1], "").replace(",", "."))
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            return float(cell)
        return np.nan if is_missing(cell) else np.inf

    return broadcast_to_rows(column, list(map(parse_cell, cells, texts, strict=True)), np.nan)


def parse_labels(column: pd.Series) -> pd.Series:
    """Return categorical labels with normalised whitespace, and NaN for blanks.

    Labels that differ only by case or Unicode normalisation take the first spelling.
    """
    spellings: dict[str, tuple[int, str]] = {}
    row_codes, cells = get_codes(column), get_distinct_cells(column).tolist()
    normalized_codes = np.full(len(cells) + 1, -1)
    for code in pd.unique(row_codes[row_codes >= 0]).tolist():
        cell = cells[code]
        text = " ".join(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).split())
        if text := unicodedata.normalize("NFC", text):
            normalized_codes[code] = spellings.setdefault(text.casefold(), (len(spellings), text))[0]
    return pd.Series(
        pd.Categorical.from_codes(normalized_codes[row_codes], [text for _, text in spellings.values()]), column.index
    )
