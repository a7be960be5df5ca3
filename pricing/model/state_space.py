"""The state and action spaces of the Markov decision process, and their array encodings."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from pricing.model.constraint_state import ConstraintState
from pricing.model.typology_rows import TypologyRows
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, set_read_only
from pricing.utils.thread_safety import ThreadSafePickleMixin


@dataclass(frozen=True, eq=False)
class StateSpace(ThreadSafePickleMixin):
    """The horizon, inventory, price grids and constraints. Revenue is counted in integer multiples of `tick`."""

    horizon: int
    inventory: IntArray  # [K]
    price_counts: IntArray  # [K]
    prices: FloatArray  # [K, P], ascending; shorter grids repeat their top price
    price_ticks: IntArray  # [K, P]
    tick: Fraction
    constraints: ConstraintState
    rival_prices: FloatArray  # [K, 1 + P]: opening price, then response to each last price; NaN without a rival
    keeps_history: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        set_read_only(
            self.inventory, self.price_counts, self.prices, self.price_ticks, self.rival_prices, self.typology_indexes
        )

    @property
    def typology_count(self) -> int:
        """K, the number of typologies."""
        return len(self.inventory)

    @cached_property
    def typology_indexes(self) -> IntArray:
        return np.arange(self.typology_count)

    @cached_property
    def price_grids(self) -> tuple[FloatArray, ...]:
        return tuple(row[:count] for row, count in zip(self.prices, self.price_counts, strict=True))

    @cached_property
    def has_rival(self) -> BoolArray:
        has_rival = ~np.isnan(self.rival_prices[:, 0])
        set_read_only(has_rival)
        return has_rival

    @property
    def max_revenue(self) -> float:
        return float(self.inventory @ self.prices[:, -1])

    @property
    def stock_combination_count(self) -> float:
        return float(min(math.prod((self.inventory + 1).tolist()), 10**100))

    @property
    def feasible_state_count(self) -> float:
        """The approximate number of (period, stock, revenue) states within the stock and price limits."""
        revenue_count = float(self.inventory @ (self.price_ticks[:, -1] - self.price_ticks[:, 0])) / 2 + 1
        return self.horizon * self.stock_combination_count * revenue_count

    @cached_property
    def typology_row_counts(self) -> list[int]:
        """The number of rows in each typology's table: constraint states times stock levels."""
        counts: list[int] = (self.constraints.state_counts * (self.inventory + 1)).tolist()
        return counts

    @cached_property
    def typology_offsets(self) -> IntArray:
        """The offset [K + 1] of each typology's rows in the concatenated table."""
        offsets = np.cumsum([0, *self.typology_row_counts])
        set_read_only(offsets)
        return offsets

    def get_typology_rows(self, period: int) -> TypologyRows:
        constraints = self.constraints
        return TypologyRows(
            self.typology_offsets,
            *constraints.get_price_windows(period),
            constraints.last_price_counts,
            constraints.level_counts,
            constraints.next_levels,
            period == 1,
        )

    @cached_property
    def _ticks_per_unit(self) -> float:
        return float(1 / self.tick)

    def describe_price_mismatch(self, other: StateSpace) -> str | None:
        """Return why these price indexes are invalid under `other`, or None if the price grids match."""
        if self.typology_count != other.typology_count:
            return (
                f"it prices {self.typology_count} typolog{'y' if self.typology_count == 1 else 'ies'}, "
                f"not {other.typology_count}"
            )
        if self.prices.shape != other.prices.shape or not np.allclose(self.prices, other.prices, 1e-12, 0):
            return "it was made for another price grid"
        return None

    def ticks_to_money(self, ticks: IntArray) -> FloatArray:
        # Division rounds decimal amounts correctly: 3 / 10 == 0.3, but 3 * 0.1 != 0.3.
        return ticks / self._ticks_per_unit

    def to_ticks(self, money: FloatArray | float) -> IntArray:
        return np.rint(np.multiply(money, self._ticks_per_unit)).astype(np.int64)

    def to_fractional_ticks(self, money: FloatArray) -> FloatArray:
        """Convert `money` to ticks, rounding only values within floating-point error of an integer."""
        ticks = money * self._ticks_per_unit
        return np.where(np.isclose(ticks, np.rint(ticks), 1e-14, 0), np.rint(ticks), ticks)

    def get_revenue_range(self, stock: IntArray) -> tuple[IntArray, IntArray]:
        """Return the minimum and maximum cumulative revenue, in ticks, that is consistent with `stock`."""
        sold = self.inventory - stock
        return sold @ self.price_ticks[:, 0], sold @ self.price_ticks[:, -1]

    def to_typology_table(self, by_state: IntArray) -> IntArray:
        """Convert values [B, K] at `enumerate_typology_states` to the concatenated typology table."""
        return by_state.T[np.arange(len(by_state)) < np.diff(self.typology_offsets)[:, None]]
