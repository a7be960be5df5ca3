"""Planning in lots, for large stocks and for products sold by weight.

A scenario in lots keeps the unit price. Its stock, demand and monetary totals are divided by the lot size.
"""

import math
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from pricing.sales_data.fitting.product import ProductFit

_LOT_COLUMN_PATTERN = r"stock(_\d+)?|revenue_so_far|revenue_step|planned_value"


def choose_lot_size(product: ProductFit, stock: float, max_lots: int) -> float:
    """Return the smallest size 1, 2 or 5 x 10^n that fits `max_lots`. Only weights allow a size below 1."""
    min_size = max(stock / max_lots, 1e-6 if (product.log.units % 1).any() else 1)
    power = 10.0 ** math.floor(math.log10(min_size))
    return next(round(lead * power, 9) for lead in (1, 2, 5, 10) if lead * power >= min_size * (1 - 1e-9))


def count_lots(units: float, lot_size: float) -> int:
    """Round `units` to the nearest number of lots, and to at least 1 if `units` is positive."""
    return max(round(units / lot_size), 1) if units > 0 else math.floor(units)


def convert_to_units(table: pd.DataFrame, lot_size: float) -> pd.DataFrame:
    """Convert a policy table's stock and money columns from lots to the log's units."""
    names = table.columns[table.columns.str.fullmatch(_LOT_COLUMN_PATTERN)]
    return table if lot_size == 1 else table.assign(**{name: table[name] * lot_size for name in names})
