"""Number formatting without scientific notation, at a precision that depends on the scenario."""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np

from pricing.model.state_space import StateSpace
from pricing.utils.arrays import FloatArray

# Amounts have no decimals from this maximum revenue on. The threshold is lower if all prices are integers.
_NO_DECIMALS_REVENUE, _NO_DECIMALS_REVENUE_INTEGER_PRICES = 100_000, 20_000


def format_number(value: float, significant_digits: int = 12) -> str:
    """Format `value` as in 1,299.99 or 340,000. Digits of the integer part are never rounded off."""
    significant_digits = max(significant_digits, len(f"{abs(value):.0f}"))
    return f"{Decimal(f'{value + 0.0:.{significant_digits}g}'):,f}".replace("-", "−")


def format_fixed(value: float, decimals: int, signed: bool = False) -> str:
    # Adding 0.0 turns a rounded -0.0 into 0.0.
    return f"{round(value, decimals) + 0.0:{'+' * signed},.{decimals}f}".replace("-", "−")


def format_half_width(half_width: float, decimals: int) -> str:
    """Return ' ± 0.03', rounded up so that sampling error never shows as 0, or '' if `half_width` is 0."""
    return (
        f" ±\N{NO-BREAK SPACE}{format_fixed(math.ceil(half_width * 10**decimals) / 10**decimals, decimals)}"
        if half_width
        else ""
    )


def get_price_decimals(grid: FloatArray) -> int:
    """Return the decimals that show every price exactly or, failing that, distinguish adjacent prices."""
    for decimals in range(5):
        if np.allclose(grid, grid.round(decimals), rtol=1e-12, atol=0):
            return 2 if decimals == 1 and grid[-1] >= 10 else decimals
    step = np.diff(grid).min() if len(grid) > 1 else grid[0]
    return max(2, 1 - math.floor(math.log10(step)))


def round_preserving_sum(parts: Sequence[float] | FloatArray, decimals: int) -> FloatArray:
    """Round `parts` by the largest remainder method, so that they add up to their rounded sum."""
    scaled = np.asarray(parts, float) * 10**decimals
    floored = np.floor(scaled)
    deficit = round(float(scaled.sum())) - int(floored.sum())
    floored[np.argsort(floored - scaled, kind="stable")[:deficit]] += 1
    return floored / 10**decimals


class NumberFormatter:
    """Formats one scenario's amounts and prices. All amounts have the same decimals, so that they add up."""

    def __init__(self, space: StateSpace) -> None:
        max_revenue = space.max_revenue or 1
        omit_decimals = max_revenue >= (
            _NO_DECIMALS_REVENUE_INTEGER_PRICES if space.tick.denominator == 1 else _NO_DECIMALS_REVENUE
        )
        self.decimals = 0 if omit_decimals else max(2, 2 - math.floor(math.log10(max_revenue)))
        self._grids = space.price_grids

    @cached_property
    def price_decimals(self) -> list[int]:
        return [get_price_decimals(grid) for grid in self._grids]

    def round_money(self, amount: float) -> float:
        return round(float(amount), self.decimals)

    def format_money(self, amount: float, signed: bool = False) -> str:
        return format_fixed(float(amount), self.decimals, signed)

    def format_price(self, k: int, price: float) -> str:
        return format_fixed(float(price), self.price_decimals[k])

    def format_price_grid(self, k: int) -> list[str]:
        """Return every price of typology `k`, formatted."""
        return [self.format_price(k, price) for price in self._grids[k]]
