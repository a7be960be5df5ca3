"""Column roles, the user's reading options, and column statistics from a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NoReturn

import numpy as np
import pandas as pd

from pricing.tabular_io import cells, dates
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError, format_suggestion
from pricing.utils.type_validation import validate_type

ROLES: tuple[str, ...] = (
    "price",
    "units",
    "revenue",
    "percent_off",
    "amount_off",
    "period",
    "product",
    "store",
    "season",
    "stock",
)
ROLES += ("cost", "full_price", "name")
# These roles can take several columns, as in 'Year + Week' or 'Brand + Size'. A second price holds where it is filled.
MULTI_COLUMN_ROLES, COLUMN_SEPARATOR = ("price", "period", "product", "store", "season"), " + "
AGGREGATION_INTERVALS = ("day", "week", "month")
SAMPLE_ROWS = 2000
RoleMapping = dict[str, list[str]]  # role -> its columns, if any


@dataclass(frozen=True)
class Reading:
    """Options for reading a sales log. An option that is None or omitted is inferred from the file.

    Parameters
    ----------
    columns : dict of str to str or None
        Column name by role (see `ROLES`); None leaves the role unused. For price, period, product, store
        and season, ' + ' joins several columns, as in 'Year + Week'.
    stock_is : {'before', 'after'}, optional
        Whether the stock is counted before or after the row's sales.
    decimal : {'.', ','}, optional
        The decimal mark.
    day_first : bool, optional
        Whether numeric dates have the day before the month.
    sum_by : {'day', 'week', 'month'}, optional
        The interval over which sales are aggregated.
    controls : sequence of str, optional
        The covariate columns. An empty sequence also disables weekday and month effects.
    sheet : str, optional
        The name of the worksheet to read.

    Raises
    ------
    InputError
        If `columns`, `controls` or `sheet` has the wrong type, or `stock_is`, `decimal` or `sum_by` is
        not a listed value.
    """

    columns: dict[str, str | None] = field(default_factory=dict)
    stock_is: Literal["before", "after"] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sum_by: str | None = None
    controls: Sequence[str] | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        validate_type("columns", self.columns, dict[str, str | None])
        validate_type("controls", self.controls, Sequence[str] | None)
        validate_type("sheet", self.sheet, str | None)
        if self.stock_is not in (None, "before", "after") or self.decimal not in (None, ".", ","):
            raise InputError("stock_is should be 'before' or 'after', and decimal '.' or ','.")
        if self.sum_by not in (None, *AGGREGATION_INTERVALS):
            raise InputError(f"sum_by: should be one of {', '.join(AGGREGATION_INTERVALS)}, not {self.sum_by!r}.")


class ColumnProfile:
    """A log's cells, their per-column statistics, and the roles assigned so far."""

    def __init__(self, table: pd.DataFrame, reading: Reading, separator: str | None) -> None:
        self.cells, self.names, user_columns = table, list(table.columns), reading.columns
        self.decimal, self.separator = reading.decimal, separator
        self.mapping: RoleMapping = {}
        self.unused: dict[str, str] = {}  # column -> the reason that it has no role
        self.notes: list[str] = []
        for role, name in user_columns.items():
            if role not in ROLES:
                raise InputError(f"Unknown role '{role}'. {format_suggestion(role, ROLES)}")
            parts = (
                []
                if not name
                else name.split(COLUMN_SEPARATOR)
                if role in MULTI_COLUMN_ROLES and name not in self.names
                else [name]
            )
            self.mapping[role] = [self.resolve_column_name(part, role) for part in parts]
        self.user_roles = set(user_columns)
        if duplicate := next((name for name in self.assigned_columns if self.assigned_columns.count(name) > 1), None):
            raise InputError(f"The column '{duplicate}' is chosen for two roles.")
        sample_indexes = np.random.default_rng(0).choice(len(table), min(len(table), SAMPLE_ROWS), replace=False)
        self.sample = table.iloc[np.sort(sample_indexes)].apply(
            lambda column: cells.drop_unused_categories(column.astype("category"))
        )

    def resolve_column_name(self, name: str, role: str) -> str:
        """Return `name` as the file spells it, ignoring case, or raise `InputError`."""
        if matches := [column for column in self.names if column == name] or [
            column for column in self.names if column.casefold() == name.casefold()
        ]:
            return matches[0]
        raise InputError(f"{role}: there is no column '{name}'. {format_suggestion(name, self.names)}")

    @property
    def assigned_columns(self) -> list[str]:
        return [name for names in self.mapping.values() for name in names]

    def get_unassigned_columns(self, candidates: Sequence[str] | None = None) -> list[str]:
        """Return the non-empty columns that have no role and are not marked as unused."""
        assigned = {*self.assigned_columns, *self.unused}
        return [
            name
            for name in (self.names if candidates is None else candidates)
            if name not in assigned and self.distinct_counts[name]
        ]

    def get_column_roles(self, controls: Sequence[str]) -> dict[str, str]:
        """Return every column's role or 'unused: <reason>', in file order."""
        roles = {name: f"unused: {reason}" for name, reason in self.unused.items()} | dict.fromkeys(controls, "control")
        roles |= {name: role for role, names in self.mapping.items() for name in names}
        return {
            name: roles.get(
                name, "unused: is not among the chosen controls" if self.distinct_counts[name] else "unused: is empty"
            )
            for name in self.names
        }

    def replace_cells(self, table: pd.DataFrame) -> None:
        """Replace the cells with `table`, a subset of the rows. The sample is unchanged."""
        if len(table) < len(self.cells):
            self.cells = table
            del self.distinct_counts

    def is_filled(self, name: str) -> bool:
        return bool(self.sample[name].notna().mean() >= 0.9)

    @property
    def is_one_sale_per_row(self) -> bool:
        """Whether no column gives the units, so that each row counts as one sale."""
        return not self.mapping["units"] and not (self.mapping["price"] and self.mapping["revenue"])

    def raise_missing_role_error(self, role: str) -> NoReturn:
        raise InputError(f"No column holds the {role}. Choose one with --{role}: {', '.join(self.names[:30])}.")

    @cached_property
    def distinct_counts(self) -> dict[str, int]:
        """The number of distinct non-blank cells in each column."""
        return {name: int(np.count_nonzero(np.bincount(self.get_codes(name) + 1)[1:])) for name in self.names}

    def get_codes(self, name: str) -> IntArray:
        return cells.get_codes(self.cells[name])

    def parse_numbers(self, name: str, index: pd.Index) -> FloatArray:
        """Return the numbers in column `name` at the rows `index`, with NaN for all other cells."""
        column = self.cells[name].loc[index]
        values = cells.coerce_numbers(column, cells.detect_decimal_mark([self.sample[name]]), assume_integer=True)
        return np.where(np.isinf(values), np.nan, values)

    @cached_property
    def numeric_samples(self) -> dict[str, FloatArray]:
        """The sample of each column that holds mostly numbers. Other cells are NaN."""
        samples = {}
        for name, column in self.sample.items():
            subsample = column.iloc[:: len(column) // 50 + 1]
            if (
                np.isinf(
                    cells.coerce_numbers(subsample, cells.detect_decimal_mark([subsample]), assume_integer=True)
                ).mean()
                > 0.8
            ):
                continue
            values = cells.coerce_numbers(column, cells.detect_decimal_mark([column]), assume_integer=True)
            if np.isfinite(values).sum() >= max(np.isinf(values).sum(), 1):
                samples[name] = np.where(np.isinf(values), np.nan, values)
        return samples

    @cached_property
    def date_columns(self) -> list[str]:
        return [name for name, column in self.sample.items() if dates.is_date_column(column)]


def is_integer_valued(values: FloatArray) -> bool:
    """Return whether all `values` are integers, up to a spreadsheet's rounding error."""
    return not (np.abs(values - np.rint(values)) > 1e-3).any()


def raise_ambiguous_role_error(role: str, names: Sequence[str], hint: str = "") -> NoReturn:
    quoted_names = ", ".join(f"'{name}'" for name in names[:12])
    raise InputError(
        f"Which column holds the {role}? It could be {quoted_names}. {hint or f'Choose one, with --{role}.'}"
    )
