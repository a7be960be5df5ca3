"""Discretization of cumulative revenue, and the range of cells that each stock vector needs."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pricing.model.dynamics import Dynamics, enumerate_combinations
from pricing.model.objective import Target
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.simd import LANES


class TableLayout(NamedTuple):
    """Ragged layout of one period's value table: each stock row stores the revenue cells `low` to `high`."""

    top_cell: int  # represents all revenue from this cell up, where every remaining target is met
    low: IntArray  # [rows]
    high: IntArray  # [rows]
    offset: IntArray  # [rows + 1]: start index of each row; rows are padded to a multiple of LANES

    def get_flat_indices(self, rows: IntArray, cells: IntArray) -> IntArray:
        low = self.low[rows]
        return self.offset[rows] + np.clip(cells, low, self.high[rows]) - low


@dataclass(frozen=True)
class RevenueAxis:
    """Cumulative revenue, discretized into cells of width `step`.

    On the price lattice nothing is rounded. A `coarse` axis interpolates between cells so that values remain
    upper bounds. If `rounding_cells` > 0, revenue is rounded to that many cells after each period, as in the paper.
    """

    step: Fraction
    coarse: bool = False
    rounding_cells: int = 0

    def get_cell_indices(self, revenue: FloatArray) -> IntArray:
        cell_stride = self.rounding_cells or 1
        steps = np.minimum(revenue / float(self.step * cell_stride), 2.0**52)
        return np.floor(steps + (0.5 + 1e-9)).astype(np.int64) * cell_stride

    def compute_top_cell(self, dynamics: Dynamics, targets: tuple[Target, ...]) -> int:
        """Return the last cell needed: that of the largest of `targets`, or of the maximum revenue if that is lower."""
        if not targets:
            return 0
        cell_stride = self.rounding_cells or 1
        max_target = max(as_fraction(target.revenue) for target in targets) / (self.step * cell_stride)
        # Rounding can add half a step a period, and interpolation reads two cells past the last.
        max_reachable = (
            dynamics.max_revenue / float(self.step * cell_stride) + 3 + (dynamics.horizon if self.rounding_cells else 0)
        )
        # A coarse axis raises the values of the cells around a target, so it needs one more cell.
        return min(math.ceil(max_target), math.ceil(max_reachable)) * cell_stride + self.coarse

    def compute_target_cost(self, target: Target, cells: IntArray) -> FloatArray:
        """Return the cost of `target` at `cells`. On a coarse axis, its interpolant never exceeds the true cost."""
        step, target_position = float(self.step), as_fraction(target.revenue) / self.step
        shortfall = np.maximum(target.revenue - cells * step, 0)
        if not self.coarse:
            return target.compute_cost(shortfall, cells < min(math.ceil(target_position), 2**62))
        # The cost has a kink between two cells. Lower both until their chord is not above the kink.
        lower_cell, fraction = divmod(target.revenue / step, 1)
        shortfall -= fraction * (1 - fraction) * step * ((cells == lower_cell) | (cells == lower_cell + 1))
        return target.compute_cost(shortfall, cells < min(math.floor(target_position), 2**62))

    def build_layout(self, dynamics: Dynamics, top_cell: int) -> TableLayout:
        """Return the layout that covers every feasible revenue of each stock row, however improbable."""
        min_ticks, max_ticks = dynamics.get_revenue_range(enumerate_combinations(dynamics.inventory + 1))
        # Allow one unit sold at price 0, so that the bid price V(n) - V(n - 1) is defined at every feasible state.
        min_ticks = np.maximum(min_ticks - dynamics.price_ticks[:, 0].max(), 0)
        cells_per_tick = float(dynamics.tick / self.step)
        low = np.minimum(np.floor(min_ticks * cells_per_tick), max(top_cell - self.coarse, 0)).astype(np.int64)
        high = np.minimum(np.maximum(np.ceil(max_ticks * cells_per_tick), low + self.coarse), top_cell).astype(np.int64)
        if self.rounding_cells:
            low[:], high[:] = 0, top_cell
        return TableLayout(top_cell, low, high, np.append(0, np.cumsum(((high - low) // LANES + 1) * LANES)))

    def compute_cell_shifts(self, dynamics: Dynamics, sales_limit: int) -> tuple[IntArray, FloatArray]:
        """Return the integer and fractional cell shifts [K, P, sales_limit] from selling s units at each price."""
        shifts = dynamics.price_ticks[:, :, None] * np.arange(sales_limit) * float(dynamics.tick / self.step)
        integer_shifts = np.floor(shifts) if self.coarse else np.rint(shifts)
        return integer_shifts.astype(np.int64), shifts - integer_shifts
