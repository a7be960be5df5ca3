"""The layout of per-typology tables.

A typology's table lists its stock levels for each constraint state (`States.typology_rows`). The tables of all
typologies are concatenated, so that one kernel call processes them all.
"""

from typing import NamedTuple

from pricing.utils.arrays import IntArray, kernel


class PriceWindow(NamedTuple):
    """One typology's price constraints in one period."""

    lowest: IntArray  # feasible bounds after each tracked last price
    highest: IntArray
    level_count: int
    next_levels: IntArray  # [2, levels], as in `ConstraintState`
    opening: bool  # whether this is period 1, in which no price counts as a change


class TypologyRows(NamedTuple):
    """The table offsets and all typologies' price constraints in one period, in a form that kernels accept."""

    offsets: IntArray  # [K + 1]
    lowest: IntArray  # as in `ConstraintState`
    highest: IntArray
    last_price_counts: IntArray
    level_counts: IntArray
    next_levels: IntArray
    opening: bool


@kernel
def get_price_window(rows: TypologyRows, k: int) -> PriceWindow:
    count = rows.last_price_counts[k]
    return PriceWindow(
        rows.lowest[k, :count], rows.highest[k, :count], rows.level_counts[k], rows.next_levels[k], rows.opening
    )
