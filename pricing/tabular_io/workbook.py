"""Reading of Excel workbooks. Visible sheets with the same columns are concatenated."""

import io
import os
import re
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from pricing.tabular_io.layout import (
    MAX_BYTES,
    MAX_HEADER_ROWS,
    NO_HEADER_MESSAGE,
    Header,
    HeaderPredicate,
    Sheet,
    apply_header,
    find_header,
    validate_shape,
)
from pricing.utils.errors import InputError, format_suggestion

SHEET_COLUMN = "Sheet"
# A sheet with this many known headers is a candidate for the main table. With fewer, it is a lookup table.
MIN_CANDIDATE_HEADERS = 3
_STANDARD_ERROR_LOCK = threading.Lock()
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?:\w+:)?[vfi]')


class AmbiguousSheetError(InputError):
    def __init__(self, names: list[str]) -> None:
        self.names = names
        super().__init__(f"The sheets '{names[0]}' and '{names[1]}' hold different tables. Choose one, with --sheet.")


def read_workbook(content: bytes, is_known_header: HeaderPredicate, sheet_name: str | None) -> Sheet:

    try:
        if content.startswith(b"PK"):
            _validate_archive(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet
        ]
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in visible_names}
    except InputError:
        raise
    except (CalamineError, zipfile.BadZipFile, OSError, ValueError, RuntimeError, EOFError) as error:
        raise InputError(f"This Excel file cannot be opened: {error}.") from None
    candidate_names = [name for name in visible_names if sheet_name is None or name.casefold() == sheet_name.casefold()]
    if sheet_name is not None and not candidate_names:
        raise InputError(f"There is no visible sheet '{sheet_name}'. {format_suggestion(sheet_name, visible_names)}")
    leading_rows = {name: _read_rows(sheets[name], nrows=MAX_HEADER_ROWS) for name in candidate_names}
    headers = {name: find_header(rows, is_known_header) for name, rows in leading_rows.items()}
    source_names = _select_table_sheets(
        leading_rows, {name: header for name, header in headers.items() if header.text_count}, is_known_header
    )
    validate_shape(sum(sheets[name].height for name in source_names), max(sheets[name].width for name in source_names))
    tables = {name: _read_table(sheets[name], headers[name].row_index) for name in source_names}
    # A copy of a sheet would count its sales twice.
    source_names = [
        name
        for i, name in enumerate(source_names)
        if not any(tables[name].equals(tables[other]) for other in source_names[:i])
    ]
    cells = (
        _concatenate_sheets({name: tables[name] for name in source_names})
        if len(source_names) > 1
        else tables[source_names[0]]
    )
    skipped_names = [name for name in visible_names if name not in source_names and sheets[name].height]
    return Sheet(cells.astype("category"), None, tuple(source_names), tuple(skipped_names))


def _read_rows(sheet: Any, **options: Any) -> Any:
    """Return the sheet's rows, or raise `InputError` for a cell that overflows as a date or a duration."""
    with _silence_native_errors():
        try:
            return sheet.to_python(skip_empty_area=False, **options)
        except BaseException as error:
            # A Rust panic derives from BaseException, and its class cannot be imported.
            if type(error).__name__ not in ("OverflowError", "PanicException"):
                raise
        row_number = 1
        with suppress(BaseException):
            for _ in sheet.iter_rows():
                row_number += 1
    raise InputError(
        f"Row {row_number} of sheet '{sheet.name}' has a number that is too large for its date or time format. "
        "Format that cell as a number, or save the sheet as CSV."
    )


@contextmanager
def _silence_native_errors() -> Iterator[None]:
    """Discard the report that a Rust panic writes to file descriptor 2."""
    with _STANDARD_ERROR_LOCK, open(os.devnull, "wb") as null, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)


def _select_table_sheets(
    leading_rows: dict[str, Any], headers: dict[str, Header], is_known_header: HeaderPredicate
) -> list[str]:
    if not headers:
        raise InputError(NO_HEADER_MESSAGE)
    known_headers = {}
    for name, header in headers.items():
        texts = {" ".join(str(cell).casefold().split()) for cell in leading_rows[name][header.row_index]}
        known_headers[name] = set(filter(is_known_header, texts)) or texts
    best_name = max(headers, key=lambda name: headers[name][:2])
    source_names = [name for name in headers if known_headers[name] == known_headers[best_name]]
    min_known_count = min(headers[best_name].known_count, MIN_CANDIDATE_HEADERS)
    if conflicting_names := [
        name for name in headers if name not in source_names and headers[name].known_count >= min_known_count
    ]:
        raise AmbiguousSheetError(
            [best_name, *conflicting_names, *(name for name in source_names if name != best_name)]
        )
    return source_names


def _read_table(sheet: Any, header_row: int) -> pd.DataFrame:
    """Return the table of `sheet`. An error cell becomes its text, such as #N/A, as in Excel's CSV export."""
    header, *rows = _read_rows(sheet, preserve_errors=True)[header_row:]
    rows = [[cell.value if type(cell) is CellError else cell for cell in row] for row in rows]
    first_row_number = header_row + 2
    body = pd.DataFrame(
        rows, index=range(first_row_number, first_row_number + len(rows)), columns=range(len(header)), dtype=object
    )
    return apply_header(body.where(body != ""), [str(cell).strip() for cell in header])


def _concatenate_sheets(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, with the sheet name as a column: it may identify a product, store or season."""
    spellings: dict[str, str] = {}
    parts = []
    for name, table in tables.items():
        part = table.rename(columns=lambda column: spellings.setdefault(column.casefold(), column))
        part = part.loc[:, ~part.columns.duplicated()].set_axis([f"{row} of sheet '{name}'" for row in part.index])
        parts.append(part if SHEET_COLUMN in part else part.assign(**{SHEET_COLUMN: name}))
    return pd.concat(parts)


def _validate_archive(content: bytes) -> None:
    """Enforce the size limits before parsing.

    The reader allocates a sheet's bounding rectangle, so one distant cell could exhaust memory.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 3 * MAX_BYTES:
            raise InputError(f"The workbook unpacks to more than {3 * MAX_BYTES // 10**6} MB. Save it as CSV.")
        for name in archive.namelist():
            with archive.open(name) as member:
                dimension_match = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4000))
            try:
                if dimension_match:
                    validate_shape(int(dimension_match[2]), _parse_column_letters(dimension_match[1]))
            except InputError:
                # The stated size counts empty cells that have a style.
                row_count = column_count = 0
                for cell in _FILLED_CELL.finditer(archive.read(name)):
                    row_count = max(row_count, int(cell[2]))
                    column_count = max(column_count, _parse_column_letters(cell[1]))
                    validate_shape(row_count, column_count)


def _parse_column_letters(letters: bytes) -> int:
    return sum(26**exponent * (letter - 64) for exponent, letter in enumerate(letters[::-1]))
