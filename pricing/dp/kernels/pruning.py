"""Action elimination kernels for `dp/exact/pruning.py`. A window is the range of prices to evaluate in a block."""

import numpy as np

from pricing.dp.kernels.joint import (
    ArgmaxBuffer,
    ContinuationValues,
    NextValueTable,
    UpdateContext,
    maximize_expected_value,
    write_continuation,
    write_expected_rewards,
)
from pricing.dp.revenue_axis import TableLayout
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, kernel
from pricing.utils.simd import LANES

EMPTY_WINDOW = 0, -1


@kernel
def _get_row_cells(layout: TableLayout, row: int) -> range:
    """Return the flat indices of the cells in `row`, without the padding."""
    return range(layout.offset[row], layout.offset[row] + layout.high[row] - layout.low[row] + 1)


@kernel
def compute_enclosing_windows(layout: TableLayout, actions: IntArray) -> IntArray:
    """Return the narrowest windows [blocks, 2] that contain one typology's `actions`."""
    block_count = layout.offset[-1] // LANES
    windows = np.zeros((block_count, 2), np.int64)
    windows[:, 0] = np.iinfo(np.int64).max
    for row in range(len(layout.low)):
        for cell in _get_row_cells(layout, row):
            block = cell // LANES
            windows[block, 0] = min(windows[block, 0], actions[cell])
            windows[block, 1] = max(windows[block, 1], actions[cell])
    return windows


@kernel
def find_blocks_with_gap(
    layout: TableLayout, lower_bound: FloatArray, upper_bound: FloatArray, tolerance: float
) -> BoolArray:
    """Return a mask [blocks] of whether `upper_bound` exceeds `lower_bound` by more than `tolerance` in any cell."""
    has_gap = np.zeros(layout.offset[-1] // LANES, np.bool_)
    for row in range(len(layout.low)):
        for cell in _get_row_cells(layout, row):
            has_gap[cell // LANES] |= lower_bound[cell] < upper_bound[cell] - tolerance
    return has_gap


@kernel
def widen_price_windows(
    context: UpdateContext,
    next_table: NextValueTable,
    rows: IntArray,
    lower_bound: FloatArray,
    scratch: FloatArray,
    values: FloatArray,
    windows: IntArray,
) -> None:
    """Add to one typology's `windows` each price whose value reaches `lower_bound`, in the blocks of `context`.

    `scratch` and `values` are scratch buffers.
    """
    layout = context.layout
    rewards = np.zeros(context.distribution.tail.shape)
    write_expected_rewards(context.distribution, context.transitions.unit_rewards, rewards)
    continuation = ContinuationValues(scratch[0, 0], scratch[0, 0])
    write_continuation(continuation, next_table, 0, layout, False)
    in_stock_rows = rows[context.transitions.stocks[rows, 0] > 0]
    for price in range(context.transitions.counts[0]):
        maximize_expected_value(
            context,
            rewards,
            continuation,
            in_stock_rows,
            0,
            (price, price),
            ArgmaxBuffer(values, values, layout.offset, 0, -np.inf, context.windows, rows[:0]),
        )
        for row in in_stock_rows:
            cells = _get_row_cells(layout, row)
            for block_start in range(cells.start, cells.stop, LANES):
                block = block_start // LANES
                if context.windows[block, 0, 1] < 0 or windows[block, 0] <= price <= windows[block, 1]:
                    continue
                for cell in range(block_start, min(block_start + LANES, cells.stop)):
                    if values[cell] >= lower_bound[cell] - 2 * context.tolerance:
                        windows[block, 0], windows[block, 1] = (
                            min(windows[block, 0], price),
                            max(windows[block, 1], price),
                        )
                        break
