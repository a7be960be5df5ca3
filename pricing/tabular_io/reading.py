"""Reading of CSV, TSV and Excel files. The separator and header are detected, and cells stay unparsed."""

import csv
import io
from itertools import islice
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from pricing.tabular_io.layout import (
    MAX_BYTES,
    MAX_HEADER_ROWS,
    NO_HEADER_MESSAGE,
    HeaderPredicate,
    Sheet,
    apply_header,
    find_header,
    validate_shape,
)
from pricing.tabular_io.workbook import read_workbook
from pricing.utils.errors import InputError

_SEPARATORS, ROWS_PER_CHUNK = ",;\t|", 100_000
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(path: str | Path) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None


def read_sheet(content: bytes, is_known_header: HeaderPredicate, sheet_name: str | None = None) -> Sheet:
    """Read a table. `is_known_header` locates the header row, and `sheet_name` selects a worksheet."""
    if len(content) > MAX_BYTES:
        raise InputError(f"The file exceeds the limit of {MAX_BYTES // 10**6} MB.")
    is_workbook = content.startswith(WORKBOOK_SIGNATURES)
    if sheet_name is not None and not is_workbook:
        raise InputError(f"There is no sheet '{sheet_name}': this file is not a workbook.")
    sheet = read_workbook(content, is_known_header, sheet_name) if is_workbook else _read_text(content, is_known_header)
    if sheet.cells.empty:
        raise InputError("The file has a header but no rows.")
    return sheet


def _read_text(content: bytes, is_known_header: HeaderPredicate) -> Sheet:
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    content = text.replace("\r\n", "\n").replace("\r", "\n").encode()
    del text
    try:
        prefix = content[:100_000].decode(errors="ignore")
        rows_by_separator = {
            candidate: list(islice(csv.reader(io.StringIO(prefix), delimiter=candidate), MAX_HEADER_ROWS))
            for candidate in _SEPARATORS
        }
        separator = max(
            rows_by_separator, key=lambda candidate: find_header(rows_by_separator[candidate], is_known_header)[:2]
        )
        header = find_header(rows_by_separator[separator], is_known_header)
        if not header.text_count:
            raise InputError(NO_HEADER_MESSAGE)
        names = [cell.strip() for cell in rows_by_separator[separator][header.row_index]]
        validate_shape(content.count(b"\n"), len(names))
        # One extra column absorbs a trailing separator, and detects a row that has too many cells.
        chunks = pd.read_csv(
            io.BytesIO(content), sep=separator, header=None, names=range(len(names) + 1), skiprows=header.row_index,
            dtype="str", skip_blank_lines=False, skipinitialspace=True, keep_default_na=False,
            na_values=[""], index_col=False, low_memory=False, chunksize=ROWS_PER_CHUNK,
        )  # fmt: skip
        body = pd.concat(chunks).iloc[1:].apply(_convert_to_categorical)
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"The table cannot be parsed: {str(error).split('C error: ')[-1].strip()}.") from None
    body.index += header.row_index + 1
    if (extra_cells := body.pop(len(names)).dropna()).size:
        raise InputError(
            f"Row {extra_cells.index[0]} has more cells than the header. Is there a '{separator}' in a value?"
        )
    lines = io.StringIO(prefix)
    list(islice(csv.reader(lines, delimiter=separator), header.row_index))
    return Sheet(apply_header(body, names), separator, preamble=prefix[: lines.tell()])


def _convert_to_categorical(column: pd.Series) -> pd.Series:
    """Convert `column` unless it has high cardinality, as order numbers do: text then takes less memory."""
    if column.head(ROWS_PER_CHUNK).nunique() > ROWS_PER_CHUNK / 2:
        return column
    return pd.Series(pd.Categorical.from_codes(*pd.factorize(column)), column.index)
