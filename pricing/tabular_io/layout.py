"""Header detection and size limits, shared by the text and workbook readers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from pricing.utils.errors import InputError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 200_000_000, 3_000_000, 500, 40_000_000
MAX_HEADER_ROWS = 30
NO_HEADER_MESSAGE = "No header was found: a row near the top should name at least two columns."
HeaderPredicate = Callable[[str], bool]


class Sheet(NamedTuple):
    cells: pd.DataFrame  # categories or text, indexed by the row's number in the file; blanks are NaN
    separator: str | None = None  # None for a workbook
    source_sheets: tuple[str, ...] = ()  # a workbook's visible sheets that the cells come from
    skipped_sheets: tuple[str, ...] = ()  # the other visible sheets that are not empty
    preamble: str = ""  # the lines above a text file's header


class Header(NamedTuple):
    known_count: int  # the number of recognised column names
    text_count: int
    row_index: int  # from 0


def find_header(rows: Sequence[Sequence[Any]], is_known_header: HeaderPredicate) -> Header:
    """Return the first row with the most cells that `is_known_header` accepts, then the most text cells."""

    def score_row(index: int) -> Header:
        texts = [cell for cell in rows[index][:MAX_COLUMNS] if isinstance(cell, str) and re.search(r"[^\W\d_]", cell)]
        return Header(sum(map(is_known_header, texts)), len(texts), index) if len(texts) > 1 else Header(0, 0, index)

    headers = list(map(score_row, range(len(rows))))
    # A single match is ignored, because a data row can contain one by coincidence.
    use_known_count = any(header.known_count > 1 for header in headers)
    return max(
        headers, key=lambda header: (header.known_count * use_known_count, header.text_count), default=Header(0, 0, 0)
    )


def validate_shape(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"The table has {row_count:,} rows and {column_count:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS} columns and {MAX_CELLS:,} cells."
        )


def apply_header(body: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Return the data rows of `body`, with unique column names from `header`."""
    # Drop repeated header rows, which concatenated exports contain.
    is_header_row = pd.concat([body[i] == name for i, name in enumerate(header) if name], axis=1).all(axis=1)
    names, name_counts = [], Counter[str]()
    for position, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {position}"
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return body[~is_header_row].dropna(how="all").set_axis(names, axis=1)
