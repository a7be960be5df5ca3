"""The seller's price endings, such as .99 or whole tens, and rounding new prices to them."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from pricing.sales_data.reading.amounts import round_prices
from pricing.sales_data.reading.sales_log import SalesLog
from pricing.utils.arrays import FloatArray

TICKS_PER_UNIT = 10_000
MIN_PATTERN_SHARE, MAX_STEP_SHARE, MAX_GRID_SIZE = 0.8, 0.11, 24
_CHARM_ENDINGS = (4900, 9000, 9500, 9900)
_MODULI = [lead * 10**power for power in range(12, 1, -1) for lead in (5, 1)]


class Pattern(NamedTuple):
    """The prices that are `residue` more than a multiple of `modulus`, in ticks."""

    modulus: int
    residue: int


class Endings:
    def __init__(self, sales: SalesLog) -> None:
        prices = np.unique(np.concatenate([log.posted for log in sales.products]))
        self._ticks = np.rint(prices * TICKS_PER_UNIT).astype(np.int64)
        self._find_patterns = cache(self._find_patterns_in_octave)

    def list_prices(self, low: float, high: float, reference_price: float) -> FloatArray:
        """Return up to MAX_GRID_SIZE prices from `low` to `high`, with the endings near `reference_price`."""
        modulus, residue = next(
            (
                pattern
                for pattern in self._get_patterns(reference_price)
                if pattern.modulus <= MAX_STEP_SHARE * reference_price * TICKS_PER_UNIT
            ),
            Pattern(100 if reference_price >= 1 else 1, 0),
        )
        first = math.ceil((low * TICKS_PER_UNIT - residue) / modulus - 1e-6)
        last = math.floor((high * TICKS_PER_UNIT - residue) / modulus + 1e-6)
        multiples = np.unique(np.rint(np.linspace(first, last, min(max(last - first + 1, 0), MAX_GRID_SIZE))))
        return (multiples * modulus + residue) / TICKS_PER_UNIT

    def round_prices(self, prices: FloatArray, reference_price: float, tolerance: float) -> FloatArray:
        """Give each price the coarsest ending that moves it by at most the share `tolerance` or a cent."""
        rounded = round_prices(prices)
        for modulus, residue in reversed(self._get_patterns(reference_price)):
            nearest = (np.rint((prices * TICKS_PER_UNIT - residue) / modulus) * modulus + residue) / TICKS_PER_UNIT
            is_close = np.abs(nearest - prices) <= np.maximum(tolerance * prices, 0.0101 * (prices >= 1))
            rounded = np.where(is_close, nearest, rounded)
        return rounded

    def _get_patterns(self, reference_price: float) -> list[Pattern]:
        """Return the log's patterns near `reference_price` or, if there are none, those of its own ending."""
        patterns = self._find_patterns(math.floor(math.log2(reference_price)))
        ending = round(reference_price * TICKS_PER_UNIT) % TICKS_PER_UNIT
        if len(patterns) <= 1 and ending in _CHARM_ENDINGS:
            return [Pattern(modulus, ending % modulus) for modulus in (10_000, 5000, 1000)]
        return patterns

    def _find_patterns_in_octave(self, octave: int) -> list[Pattern]:
        """Return the patterns that most prices of about 2^octave follow, the coarsest first."""
        low, high = np.searchsorted(self._ticks, np.array([0.5, 4]) * 2.0**octave * TICKS_PER_UNIT)
        ticks, patterns = self._ticks[low:high], []
        for modulus in (modulus for modulus in _MODULI if len(ticks) and modulus <= ticks[0]):
            residues, counts = np.unique(ticks % modulus, return_counts=True)
            if counts.max() >= MIN_PATTERN_SHARE * len(ticks):
                patterns.append(Pattern(modulus, int(residues[counts.argmax()])))
        return patterns
