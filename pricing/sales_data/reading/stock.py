"""Detection of the stock column and its meaning: a count before or after sales, a snapshot, or a capacity.

Rows are sorted by `cell` and time.
"""

from typing import Literal

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.amounts import parse_amounts
from pricing.sales_data.reading.columns import ColumnProfile, is_integer_valued, raise_ambiguous_role_error
from pricing.tabular_io import cells
from pricing.utils.errors import InputError

type StockTiming = Literal["before", "after"]

MAX_TESTED_ROWS, MIN_BALANCE_ROWS, MIN_BALANCE_SHARE, TOLERANCE = 3000, 6, 0.6, 1e-6
# A snapshot is treated as the remaining inventory only if it is at least this share of the sales so far.
MIN_REMAINING_SHARE = 0.2


def read_stock(
    survey: ColumnProfile, rows: pd.DataFrame, timing: StockTiming | None
) -> tuple[pd.DataFrame, StockTiming | None]:
    """Return `rows` with `stock` counted before each row's sales, and the timing of the source column."""
    if "stock" not in survey.user_roles:
        rows = _find_stock_column(survey, rows)
    if rows["stock"].isna().all():
        return rows, None
    name = survey.mapping["stock"][0]
    if rows["stock"].max() == 1 < rows["units"].max():
        raise InputError(f"Column '{name}' looks like a yes or no, not a stock. Choose another, or none.")
    needs_time = (
        not (timing or survey.mapping["period"] or _has_frequent_stockouts(rows)) and rows["cell"].duplicated().any()
    )
    if needs_time and not detect_stock_balance(rows, 1):
        raise InputError(
            f"Column '{name}' holds a stock, but no column orders the rows. Choose one with --period, "
            "or give --stock '' to ignore the stock."
        )
    if _is_constant(rows):
        timing = timing or _infer_constant_timing(rows, name)
        rows = _mask_repeated_stock(survey, rows, timing)
    timing = timing or _infer_timing(rows, name)
    rows = rows.assign(stock=rows["stock"] + rows["units"] * (timing == "after"))
    if (is_oversold := rows["units"] > rows["stock"] + 1e-9).any():
        cells.raise_cell_error(survey.cells[name].loc[rows.index], is_oversold, "is less than the units sold from it.")
    for incoming_name in filter(headers.INCOMING.matches_header, survey.get_unassigned_columns()):
        survey.unused[incoming_name] = "may be stock that has yet to arrive, and is not counted"
        survey.notes.append(f"Column '{incoming_name}' {survey.unused[incoming_name]}.")
    return _impute_missing_stock(rows), timing


def _find_stock_column(survey: ColumnProfile, rows: pd.DataFrame) -> pd.DataFrame:
    """Prefer a column that decreases by the units sold, whatever its header. Raise `InputError` if ambiguous."""
    head, selected = rows.head(MAX_TESTED_ROWS), survey.mapping["stock"]
    if not survey.mapping["period"] or (selected and detect_stock_balance(head, 1)):
        return rows
    candidates, units = {}, head["units"].to_numpy()
    for name in survey.get_unassigned_columns(list(survey.numeric_samples)):
        # Stock is integer-valued if the units are.
        is_count = np.nanmin(survey.numeric_samples[name]) >= 0 and (
            is_integer_valued(survey.numeric_samples[name]) or not is_integer_valued(units)
        )
        if survey.distinct_counts[name] > 2 and is_count:
            values = survey.parse_numbers(name, head.index)
            candidates[name] = values
            if detect_stock_balance(head.assign(stock=values), MIN_BALANCE_ROWS):
                survey.mapping["stock"] = [name]
                return rows.assign(stock=parse_amounts(survey, survey.cells[name].loc[rows.index], is_money=False))
    for name, values in candidates.items():
        if selected and headers.STOCK.matches_header(name) and not headers.PRICE.matches_header(name):
            difference = np.abs(values - head["stock"].to_numpy())
            is_same_count = ((difference < TOLERANCE) | (np.abs(difference - units) < TOLERANCE)).mean() > 0.5
            if not is_same_count and headers.has_only_keywords(name, headers.STOCK_ONLY):
                raise_ambiguous_role_error("stock", [*selected, name])
        elif not selected and not (units > values).any():
            hit_count = np.count_nonzero((units == values) & (units >= 5))
            has_near_misses = ((units < values) & (units > 0.8 * values)).any()
            if has_near_misses and max(4, 0.05 * len(units)) <= hit_count <= 0.7 * len(units):
                raise InputError(
                    f"Does column '{name}' hold the stock? Sales often reach it and never exceed it. "
                    "Choose it with --stock, or give --stock '' if it does not."
                )
    return rows


def _compute_stock_decreases(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each row's stock decrease and the sales that each timing predicts, where the predictions differ."""
    stock, units, cell = (rows[key].to_numpy() for key in ("stock", "units", "cell"))
    decreases = pd.DataFrame({"fall": -np.diff(stock), "before": units[:-1], "after": units[1:]})
    return decreases[(np.diff(cell) == 0) & np.isfinite(np.diff(stock)) & (np.diff(units) != 0)]


def detect_stock_balance(rows: pd.DataFrame, min_rows: int) -> StockTiming | None:
    """Return the timing under which stock decreases by the units sold, or None.

    Stock after sales decreases by the current row's units, and stock before sales by the previous row's.
    """
    decreases = _compute_stock_decreases(rows)
    for timing in ("before", "after") if len(decreases) >= min_rows else ():
        if ((decreases["fall"] - decreases[timing]).abs() < TOLERANCE).mean() > MIN_BALANCE_SHARE:
            return timing
    return None


def _has_frequent_stockouts(rows: pd.DataFrame) -> bool:
    return bool(((rows["units"] == rows["stock"]) & (rows["stock"] > 0)).sum() > 3)


def _infer_timing(rows: pd.DataFrame, name: str) -> StockTiming:
    stock, units = rows["stock"], rows["units"]
    if timing := detect_stock_balance(rows, 1):
        return timing
    if (units > stock).any():
        return "after"
    if _has_frequent_stockouts(rows):
        return "before"
    # Deliveries and returns break the balance, but stock still never decreases by more than the sales.
    decreases = _compute_stock_decreases(rows)
    before_violations, after_violations = (
        (decreases["fall"] > decreases[key] + TOLERANCE).sum() for key in ("before", "after")
    )
    if max(before_violations, after_violations) >= 3 + 5 * min(before_violations, after_violations):
        return "before" if before_violations < after_violations else "after"
    if timing := _get_header_timing(name):
        return timing
    is_opening_count = not (stock.notna() & rows["cell"].duplicated()).any() and rows["cell"].duplicated().any()
    # Replenished stock that never sells out gives the same fit and the same advice under both timings.
    is_immaterial = not (units == stock).any() and (decreases["fall"] < 0).mean() > 0.2
    if is_immaterial or (is_opening_count and _covers_all_sales(rows)):
        return "before"
    raise _make_timing_error(name, "whether this is stock before or after the sales")


def _get_header_timing(name: str) -> StockTiming | None:
    if headers.has_keyword(name, "opening initial start starting beginning"):
        return "before"
    return "after" if headers.has_keyword(name, "closing ending end left remaining unsold") else None


def _make_timing_error(name: str, question: str) -> InputError:
    return InputError(
        f"Column '{name}': the numbers do not show {question}. Choose which, with --stock-is, "
        "or give --stock '' if stock is no limit."
    )


def _is_constant(rows: pd.DataFrame) -> bool:
    """Return whether each cell repeats one stock on all its rows, although units were sold."""
    changes = np.diff(rows["stock"])[(np.diff(rows["cell"]) == 0) & (rows["units"].to_numpy()[1:] > 0)]
    changes = changes[np.isfinite(changes)]
    return len(changes) >= 3 and not changes.any()


def _covers_all_sales(rows: pd.DataFrame) -> bool:
    totals = rows.groupby("cell").agg({"units": "sum", "stock": "first"})
    return not (totals["units"] > totals["stock"] + TOLERANCE).any()


def _infer_constant_timing(rows: pd.DataFrame, name: str) -> StockTiming:
    """Return 'after' for today's stock, and 'before' for a period's capacity or a season's opening stock."""
    stock, units = rows["stock"], rows["units"]
    is_exceeded = (units > stock).any()
    if not is_exceeded and (_has_frequent_stockouts(rows) or _get_header_timing(name) == "before"):
        return "before"
    totals = rows.groupby("cell").agg({"units": "sum", "stock": "first"})
    is_snapshot = is_exceeded or _get_header_timing(name) == "after" or headers.has_keyword(name, "hand onhand current")
    if is_snapshot and (totals["stock"] / totals["units"]).median() >= MIN_REMAINING_SHARE:
        return "after"
    raise _make_timing_error(
        name,
        "whether the one value on all of a product's rows is all that is left to sell (after the sales) "
        "or what was available (before them)",
    )


def _mask_repeated_stock(survey: ColumnProfile, rows: pd.DataFrame, timing: StockTiming) -> pd.DataFrame:
    """Blank a repeated stock except on the row that it was counted for. A capacity applies to every row."""
    if timing == "after":
        meaning, is_repeat = "today's stock", rows.duplicated(["product", "store", "stock"], keep="last")
    elif _covers_all_sales(rows):
        meaning, is_repeat = "the opening stock", rows.duplicated("cell")
    else:
        return rows
    name = survey.mapping["stock"][0]
    survey.notes.append(f"Column '{name}' is the same on all of a product's rows, so it is read as {meaning}.")
    return rows.assign(stock=rows["stock"].mask(is_repeat))


def _impute_missing_stock(rows: pd.DataFrame) -> pd.DataFrame:
    """Impute missing stock from the previous count (or else the next) and the sales in between.

    An imputed value below the row's units is left missing.
    """
    if not rows["stock"].hasnans:
        return rows
    earlier_sales = rows.groupby("cell")["units"].cumsum() - rows["units"]
    opening = (rows["stock"] + earlier_sales).groupby(rows["cell"])
    imputed = opening.ffill().fillna(opening.bfill()) - earlier_sales
    return rows.assign(stock=rows["stock"].fillna(imputed.where(imputed >= rows["units"])))
