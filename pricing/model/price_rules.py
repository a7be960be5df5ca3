"""The schema of a typology's price rules, and the `ConstraintState` that they require."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

import numpy as np
from pydantic import Field

from pricing.model.constraint_counters import ChangesLeft, ConstraintCounter
from pricing.model.constraint_state import ConstraintState
from pricing.model.fields import Amount, FrozenModel, Integer
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import BoolArray

# Relative tolerance, so that a price or step with truncated digits, such as 0.333333, matches its grid value.
_TOLERANCE = Fraction(1, 10**6)
Limit = Annotated[Integer, Field(ge=0, le=10**9)] | None


class PriceRules(FrozenModel):
    opening: Amount | None = None
    max_rise: Amount | None = None
    max_fall: Amount | None = None
    # A rule that needs a counter is annotated with the counter's class.
    max_changes: Annotated[Limit, ChangesLeft] = None

    def find_opening_index(self, grid: Sequence[Fraction]) -> int | None:
        """Return the opening price's index in the ascending `grid`, or None if it is unset or not on the grid."""
        if self.opening is None:
            return None
        opening = as_fraction(self.opening)
        nearest = min(range(len(grid)), key=lambda index: abs(grid[index] - opening))
        return nearest if abs(grid[nearest] - opening) <= 2 * _TOLERANCE * opening else None

    def compute_price_windows(self, grid: Sequence[Fraction]) -> tuple[list[int], list[int]]:
        """Return the lowest and highest price index that may follow each price."""
        max_fall, max_rise = (
            Fraction(0) if self.max_changes == 0 else None if step is None else as_fraction(step) * (1 + 2 * _TOLERANCE)
            for step in (self.max_fall, self.max_rise)
        )
        lowest = [0] * len(grid) if max_fall is None else [bisect_left(grid, price - max_fall) for price in grid]
        last_index = len(grid) - 1
        return lowest, [last_index] * len(grid) if max_rise is None else [
            bisect_right(grid, price + max_rise) - 1 for price in grid
        ]


COUNTER_TYPES: dict[str, type[ConstraintCounter]] = {
    rule: counter_class
    for rule, field in PriceRules.model_fields.items()
    for counter_class in field.metadata
    if isinstance(counter_class, type)
}


def build_constraint_state(
    price_rules: Sequence[PriceRules], grids: Sequence[Sequence[Fraction]], horizon: int, has_rival: BoolArray
) -> ConstraintState:
    """Build a state that tracks the last price for any limit or rival, and a counter only where it can bind."""
    opening = np.zeros((len(grids), 2), np.int64)
    lowest, highest = np.zeros((2, len(grids), max(map(len, grids))), np.int64)
    last_price_counts = np.ones(len(grids), np.int64)
    max_values = {rule: np.zeros(len(grids), np.int64) for rule in COUNTER_TYPES}
    for k, (rules, grid) in enumerate(zip(price_rules, grids, strict=True)):
        price_count, opening_index = len(grid), rules.find_opening_index(grid)
        opening[k] = (0, price_count - 1) if opening_index is None else opening_index
        lowest[k, :price_count], highest[k, :price_count] = low, high = rules.compute_price_windows(grid)
        for rule, limit in rules.model_dump(exclude={"opening"}, exclude_none=True).items():
            last_price_counts[k] = price_count
            if rule in COUNTER_TYPES and low != high:
                max_values[rule][k] = COUNTER_TYPES[rule].get_max_value(limit, horizon)
    counters = tuple(COUNTER_TYPES[rule](max_value) for rule, max_value in max_values.items())
    return ConstraintState(
        opening,
        lowest,
        highest,
        np.where(has_rival, list(map(len, grids)), last_price_counts),
        counters,
        last_price_counts > 1,
    )
