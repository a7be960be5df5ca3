"""The study's CSV: one row for each run."""

import codecs
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pricing.tabular_io.cells import detect_decimal_mark, parse_numbers, raise_cell_error
from pricing.tabular_io.layout import Sheet
from pricing.tabular_io.reading import read_sheet
from pricing.tabular_io.writing import unescape_formulas
from pricing.utils.errors import InputError

FORMAT_VERSION = 4
KEY_COLUMNS = ["fingerprint", "method", "options", "episodes", "seed", "trained_fingerprint"]
_ADDED_COLUMNS = ("trained_on", "trained_fingerprint", "trained_definition", "method_code", "method_data")
_VERSION_4_COLUMNS = {"grid_margin": float, "learning_regret": float, "learning_regret_note": str}
# `version` is the last column, so a truncated row lacks it.
COLUMNS: dict[str, type] = {
    "scenario": str, "method": str, "options": str, "episodes": int, "seed": int, "episodes_used": float,
    "reward": float, "reward_margin": float, "revenue": float, "cost": float, "penalty": float, "upper_bound": float,
    "bound_is_optimum": bool, "gap": float, "gap_share": float, "probability_met": str, "exact": bool,
    **_VERSION_4_COLUMNS, "seconds": float, "megabytes": float, "target": float, "revenue_quantiles": str, "error": str,
    "fingerprint": str, "definition": str, **dict.fromkeys(_ADDED_COLUMNS, str), "libraries": str, "version": int,
}  # fmt: skip
BUNDLED_DIRECTORY = Path(__file__).parent / "results"


def build_runs_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    defaults = {name: {str: "", bool: False}.get(column_type, np.nan) for name, column_type in COLUMNS.items()}
    return pd.DataFrame([defaults | row for row in rows], columns=list(COLUMNS)).astype(COLUMNS)


def read_study_sheet(content: bytes) -> Sheet:
    """Read a file that has a study's columns, whatever its cells hold."""
    # A truncated last row may end inside a UTF-8 sequence, or inside a quoted cell.
    with suppress(UnicodeDecodeError):
        content = codecs.getincrementaldecoder("utf-8")().decode(content).encode()
    content += b'"' * (content.rpartition(b"\n")[2].count(b'"') % 2 and content.count(b'"') % 2)
    sheet = read_sheet(content, lambda name: name.strip().lower() in COLUMNS)
    cells = sheet.cells.rename(columns=lambda name: name.lower() if name.lower() in COLUMNS else name)
    optional_columns = {*_ADDED_COLUMNS, *_VERSION_4_COLUMNS, "cost"}
    if missing := [name for name in COLUMNS if name not in cells and name not in optional_columns]:
        raise InputError(f"This is not a CSV from 'pricing study': it has no column '{missing[0]}'.")
    return sheet._replace(cells=_add_missing_columns(cells))


def _add_missing_columns(table: pd.DataFrame) -> pd.DataFrame:
    for name in _ADDED_COLUMNS:
        if name not in table:
            table.insert(table.columns.get_loc("libraries"), name, "")
    if "cost" not in table:
        table.insert(table.columns.get_loc("penalty"), "cost", 0.0)
    for name, column_type in _VERSION_4_COLUMNS.items():
        if name not in table:
            table.insert(table.columns.get_loc("seconds"), name, "" if column_type is str else None)
    return table


def parse_runs(content: bytes) -> pd.DataFrame:
    """Parse a CSV from `pricing study`.

    Among duplicate rows of a run, a result takes precedence over an error, and then the last row does.
    """
    cells = read_study_sheet(content).cells
    if _is_last_row_truncated(cells):
        cells = cells.iloc[:-1]
    if cells.empty:
        return build_runs_table([])
    decimal_separator = detect_decimal_mark(cells[name] for name in ("reward", "seconds")) or "."
    runs = {}
    for name, column in cells.items():
        column_type = COLUMNS.get(name, str)
        if column_type in (int, float):
            runs[name] = parse_numbers(column, decimal_separator)
            if column_type is int and (is_invalid := ~((runs[name] % 1 == 0) & (abs(runs[name]) < 2**53))).any():
                raise_cell_error(column, is_invalid, "should be a whole number. Notes belong above the header.")
        else:
            text = unescape_formulas(column.astype(object).fillna("").astype(str).str.strip())
            runs[name] = text.str.lower() == "true" if column_type is bool else text
    table = pd.DataFrame(runs, index=cells.index).astype(COLUMNS)
    if (table["version"] > FORMAT_VERSION).any():
        raise InputError("This study was written by a newer release.")
    # A user-defined method's name has a file and a function, which are case-sensitive.
    table["method"] = table["method"].where(table["method"].str.contains(r":|\.py"), table["method"].str.lower())
    for name in ("probability_met", "revenue_quantiles"):
        table[name] = table[name].str.replace(",", ".")
        if (is_invalid := ~table[name].str.fullmatch(r"(\d+(\.\d*)?([eE][-+]?\d{1,2})?( |$))*")).any():
            raise_cell_error(cells[name], is_invalid, "should be numbers with spaces between them.")
    if (
        is_invalid := (table["error"] == "")
        & table[["reward", "revenue", "upper_bound", "episodes_used"]].isna().any(axis=1)
    ).any():
        raise_cell_error(cells["scenario"], is_invalid, "has neither a full result nor an error.")
    results_last = table.reset_index(drop=True).sort_values("error", key=lambda errors: errors == "", kind="stable")
    return results_last.drop_duplicates(KEY_COLUMNS, keep="last").sort_index().reset_index(drop=True)


def _is_last_row_truncated(cells: pd.DataFrame) -> bool:
    """Return whether the last line is a prefix of a run's row. Any other line is user content to preserve."""
    last_row, earlier_names = cells.iloc[-1], cells["scenario"].iloc[:-1].astype(str)
    return pd.isna(last_row["version"]) and (
        str(last_row["episodes"]).isdigit() or bool(earlier_names.str.startswith(str(last_row["scenario"])).any())
    )


@cache
def load_bundled_runs(name: str) -> pd.DataFrame:
    missing_values = {column: [""] for column, column_type in COLUMNS.items() if column_type is float}
    return _add_missing_columns(
        pd.read_csv(BUNDLED_DIRECTORY / f"{name}.csv", dtype=COLUMNS, keep_default_na=False, na_values=missing_values)
    ).astype(_VERSION_4_COLUMNS)
