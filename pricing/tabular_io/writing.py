"""CSV output that is escaped against formula injection in spreadsheets."""

import pandas as pd

# An existing leading apostrophe is doubled, so that the escaping is reversible.
_FORMULA_PREFIX = r"^(['=+\-@\t\r])"


def to_csv(table: pd.DataFrame, header: bool = True) -> bytes:
    text_columns = table.select_dtypes(include=["object", "string", "category"]).columns
    escaped_columns = {name: _escape_formulas(table[name]) for name in text_columns}
    escaped_table = table.assign(**escaped_columns).set_axis(_escape_formulas(table.columns.to_series()), axis=1)
    return escaped_table.to_csv(index=False, header=header, lineterminator="\n", float_format="%.12g").encode()


def _escape_formulas(column: pd.Series) -> pd.Series:
    distinct = pd.Series([value for value in column.unique() if isinstance(value, str)], dtype=object)
    escaped = distinct.str.replace(_FORMULA_PREFIX, r"'\1", regex=True)
    replacements = {old: new for old, new in zip(distinct, escaped, strict=True) if old != new}
    return column.astype(object).replace(replacements) if replacements else column


def unescape_formulas(column: pd.Series) -> pd.Series:
    return column.str.replace(f"^'{_FORMULA_PREFIX[1:]}", r"\1", regex=True)


def format_column_titles(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with capitalised column names, and spaces for underscores."""
    return table.rename(columns=lambda name: name.replace("_", " ").capitalize())
