"""The compiled Bellman update for typologies that a revenue target couples.

    V_t(n, r) = max_p E[p.S + W(n - S, r + p.S)],  W = V_{t+1} - penalty_t

W is the continuation value. Price rules add a constraint state to V, which is fixed here; `windows.py` maximizes
over it.

Demands are independent, so the expectation is taken one typology at a time. The partial expectation for the
first typologies' prices is shared by all prices of the later ones. A sale of s units moves s rows back
and a fixed number of cells along the revenue axis, so LANES revenues are computed at once.

`ContinuationValues` are flat, with `top_cell + PADDING` cells per stock row; the padding repeats `top_cell`.

On a coarse axis W is piecewise linear, and a sale shifts it by a fraction f of a cell. Sampling the shifted W
at the cells would truncate its concave kinks, each by at most f (1 - f) times its second difference.
Adding that amount at both ends of the kink's interval keeps the interpolant above the true value at every
revenue, so the result is an upper bound whose error is quadratic in the step.
"""

from typing import NamedTuple

import numpy as np

from pricing.dp.revenue_axis import TableLayout
from pricing.model.sales_distribution import SalesDistribution
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, in_place_kernel, subkernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, multiply_add, select_maximum, store_vector

PADDING = LANES + 2


class TransitionTables(NamedTuple):
    """The reward and the state change that a sale causes."""

    stocks: IntArray  # [rows, K]
    strides: IntArray  # [K]
    counts: IntArray  # [K] prices
    unit_rewards: FloatArray  # [K, P] reward for a unit sold
    whole: IntArray  # [K, P, S] integer part of the revenue shift, in cells; `part` is the fractional part
    part: FloatArray  # [K, P, S]
    coarse: bool


class NextValueTable(NamedTuple):
    """The value table that a Bellman update reads, with the revenue rounding and penalty that apply before it."""

    layout: TableLayout
    values: FloatArray  # [constraint states, cells]
    next_cell: IntArray  # by cell: the cell of `layout` in which that revenue continues
    penalty: FloatArray  # by cell


class UpdateContext(NamedTuple):
    """The inputs of a Bellman update that are the same for all prices."""

    distribution: SalesDistribution
    transitions: TransitionTables
    layout: TableLayout
    tolerance: float
    initial_state_only: bool  # whether to update only the last row, that of full stocks
    windows: IntArray  # [blocks of LANES cells, K, 2]: the range of prices to evaluate; empty for all prices


class ContinuationValues(NamedTuple):
    values: FloatArray
    curvature: FloatArray  # on a coarse axis: the larger concave second difference at the ends of c..c + 1


class ArgmaxBuffer(NamedTuple):
    """Output buffers: a price that is better by `tolerance` writes its value, and `action_offset` plus its index.

    Values are written last, so `values` and `actions` can be the same array if the actions are not needed.
    """

    values: FloatArray
    actions: FloatArray
    row_starts: IntArray
    action_offset: int
    tolerance: float
    windows: IntArray  # as in `UpdateContext`
    preceding_prices: IntArray  # the prices of the typologies before this one


class _Workspace(NamedTuple):
    """The temporary arrays of one thread's Bellman update."""

    rewards: FloatArray  # [K, P, stock]
    is_needed: BoolArray  # [K, P, stock]: whether the price is evaluated in any row with that stock
    row_starts: IntArray  # [rows]: the index of each row's first cell in `ContinuationValues`
    active_rows: IntArray  # [K, rows]: the rows in which the prices of the typologies before k are evaluated
    active_counts: IntArray  # [K]: the number of those rows
    price: IntArray  # [K]: the current price indices


@in_place_kernel  # a subkernel would be compiled once for each depth at which it is called
def _fill_ghost_cells(
    values: FloatArray, curvature: FloatArray, row: int, low: int, high: int, top_cell: int, coarse: bool
) -> None:
    """Fill the cells just outside `low` to `high` that transitions may read."""
    base = row * (top_cell + PADDING)
    if coarse:
        # Any extrapolation keeps the bound valid on feasible revenues; a linear one keeps it tight.
        if low > 0:
            low -= 1
            values[base + low] = 2 * values[base + low + 1] - values[base + low + 2]
        for _ in range(min(2, top_cell - high)):
            high += 1
            values[base + high] = 2 * values[base + high - 1] - values[base + high - 2]
    if high == top_cell:
        top_value = values[base + top_cell]
        for cell in range(1, PADDING):
            values[np.uint64(base + top_cell + cell)] = top_value
    if coarse:
        left_curvature = 0.0
        for cell in range(low, high + 1):
            i = base + cell + 1
            is_interior = cell + 1 < high + (high == top_cell)
            right_curvature = max(0.0, 2 * values[i] - values[i - 1] - values[i + 1]) if is_interior else 0.0
            curvature[i - 1], left_curvature = max(left_curvature, right_curvature), right_curvature


@subkernel
def write_expected_rewards(distribution: SalesDistribution, unit_rewards: FloatArray, rewards: FloatArray) -> None:
    """Write the expected one-period reward [K, P, stock] to `rewards`, which must be zero-initialized."""
    tail, last = distribution.tail, distribution.last
    for k in range(len(unit_rewards)):
        for p in range(unit_rewards.shape[1]):
            for stock in range(1, last[k, p] + 1):
                rewards[k, p, stock] = rewards[k, p, stock - 1] + unit_rewards[k, p] * tail[k, p, stock]


@subkernel
def _mark_needed_prices(
    windows: IntArray, offset: IntArray, stocks: IntArray, rows: IntArray, is_needed: BoolArray
) -> None:
    """Set `is_needed` [K, P, stock] where `windows` contain a typology's price in any of `rows` with that stock."""
    for row in rows:
        for block in range(offset[row] // LANES, offset[row + 1] // LANES):
            for k in range(len(is_needed)):
                for price in range(windows[block, k, 0], windows[block, k, 1] + 1):
                    is_needed[k, price, stocks[row, k]] = True


@subkernel
def write_continuation(
    continuation: ContinuationValues,
    next_table: NextValueTable,
    constraint_index: int,
    layout: TableLayout,
    coarse: bool,
) -> None:
    """Write the continuation value W for the next constraint state `constraint_index`."""
    (values, curvature), (top_cell, lows, highs, _) = continuation, layout
    (_, next_lows, next_highs, next_starts), all_values, next_cell, penalty = next_table
    next_values = all_values[constraint_index]
    for row in range(len(lows)):
        low, high, start = next_lows[row], next_highs[row], next_starts[row]
        for cell in range(lows[row], highs[row] + 1):
            index = start + min(max(next_cell[cell], low), high) - low
            values[np.uint64(row * (top_cell + PADDING) + cell)] = next_values[np.uint64(index)] - penalty[cell]
        _fill_ghost_cells(values, curvature, row, lows[row], highs[row], top_cell, coarse)


@subkernel
def maximize_expected_value(
    context: UpdateContext,
    rewards: FloatArray,
    continuation: ContinuationValues,
    rows: IntArray,
    k: int,
    prices: tuple[int, int],
    out: ArgmaxBuffer,
) -> None:
    """Maximize the expectation over typology k's sales across `prices` (lowest, highest), in descending order."""
    distribution, transitions, layout = context.distribution, context.transitions, context.layout
    pmf, tail, first, last = distribution.pmf[k], distribution.tail[k], distribution.first[k], distribution.last[k]
    cell_shifts, fractions, coarse = transitions.whole[k], transitions.part[k], transitions.coarse
    values, curvature = continuation
    best_values, actions, row_starts, action_offset, _, windows, preceding_prices = out
    stocks, lows, highs = transitions.stocks, layout.low, layout.high
    last_cell, width = layout.top_cell + 1, layout.top_cell + PADDING
    row_stride, tolerance = transitions.strides[k] * width, broadcast_scalar(out.tolerance)
    for row in rows:
        stock, base, low = stocks[row, k], row * width, lows[row]
        for cell in range(low, highs[row] + 1, LANES):
            index = row_starts[row] + cell - low
            lowest, highest = prices[0] if stock else prices[1], prices[1]
            if len(windows):
                block = np.uint64(index // LANES)
                lowest, highest = max(lowest, windows[block, k, 0]), min(highest, windows[block, k, 1])
                for other in range(k):
                    if not windows[block, other, 0] <= preceding_prices[other] <= windows[block, other, 1]:
                        highest = -1
                if highest < lowest:
                    continue
            value, action = load_vector(best_values, index), load_vector(actions, index)
            for price in range(highest, lowest - 1, -1):
                p = np.uint64(price)  # unsigned indexes skip numba's check for negative ones
                max_sold = min(stock, last[p])
                total = broadcast_scalar(rewards[k, p, max_sold])
                if coarse:
                    for sold in range(min(first[p], max_sold), max_sold + 1):
                        probability, fraction = pmf[p, sold] if sold < max_sold else tail[p, sold], fractions[p, sold]
                        source = base - sold * row_stride + min(cell + cell_shifts[p, sold], last_cell)
                        total = multiply_add(
                            broadcast_scalar(probability * (1 - fraction)), load_vector(values, source), total
                        )
                        total = multiply_add(
                            broadcast_scalar(probability * fraction), load_vector(values, source + 1), total
                        )
                        total = multiply_add(
                            broadcast_scalar(probability * fraction * (1 - fraction)),
                            load_vector(curvature, source),
                            total,
                        )
                else:
                    source = base - max_sold * row_stride + min(cell + cell_shifts[p, max_sold], last_cell)
                    total = multiply_add(broadcast_scalar(tail[p, max_sold]), load_vector(values, source), total)
                    for sold in range(np.uint64(first[p]), np.uint64(max_sold)):
                        source = base - np.int64(sold) * row_stride + min(cell + cell_shifts[p, sold], last_cell)
                        total = multiply_add(broadcast_scalar(pmf[p, sold]), load_vector(values, source), total)
                value, action = select_maximum(total, broadcast_scalar(action_offset + price), value, action, tolerance)
            store_vector(actions, index, action)
            store_vector(best_values, index, value)


def apply_joint_bellman_update(
    context: UpdateContext,
    next_table: NextValueTable,
    constraint_indices: IntArray,
    prices: IntArray,
    rows: IntArray,
    scratch: FloatArray,
    out: tuple[FloatArray, FloatArray],
) -> None:
    """Apply the Bellman update to `rows`, for the next constraint states `constraint_indices`.

    `out` receives the values and joint action indices [constraint states, cells]. `prices` [constraint states, K, 2]
    holds the range of prices to evaluate. `scratch` [K, 1 or 2, cells] holds a partial expectation per typology.
    """
    stocks, shape = context.transitions.stocks, context.distribution.tail.shape
    workspace = _Workspace(
        np.zeros(shape),
        np.full((*shape[:2], max(stocks[-1].tolist()) + 1), not len(context.windows)),
        np.empty(len(stocks), np.int64),
        np.empty((shape[0], len(rows)), np.int64),
        *np.empty((2, shape[0]), np.int64),
    )
    workspace.active_rows[0], workspace.active_counts[0] = rows, len(rows)
    run_joint_update(context, next_table, constraint_indices, prices, scratch, workspace, out)


@in_place_kernel
def run_joint_update(
    context: UpdateContext,
    next_table: NextValueTable,
    constraint_indices: IntArray,
    prices: IntArray,
    scratch: FloatArray,
    workspace: _Workspace,
    out: tuple[FloatArray, FloatArray],
) -> None:
    distribution, transitions, layout, tolerance, initial_state_only, windows = context
    (top_cell, lows, highs, offset), (values, actions) = layout, out
    rewards, is_needed, row_starts, active_rows, active_counts, price = workspace
    stocks, coarse, last_typology, rows = transitions.stocks, transitions.coarse, len(price) - 1, active_rows[0]
    write_expected_rewards(distribution, transitions.unit_rewards, rewards)
    if len(windows):
        _mark_needed_prices(windows, offset, stocks, rows, is_needed)
    for row in range(len(lows)):
        row_starts[row] = lows[row] + row * (top_cell + PADDING)

    for constraint_index in constraint_indices:
        for row in rows:
            for cell in range(offset[row], offset[row + 1]):
                values[constraint_index, np.uint64(cell)] = -np.inf
        write_continuation(
            ContinuationValues(scratch[0, 0], scratch[0, -1]), next_table, constraint_index, layout, coarse
        )
        price_ranges, first_changed = prices[constraint_index], 0
        for k in range(len(price)):
            price[k] = price_ranges[k, 1]
        while price[0] >= price_ranges[0, 0]:
            action_offset = 0
            for k in range(last_typology):
                action_offset = (action_offset + price[k]) * transitions.counts[k + 1]
            # scratch[k] is the expectation of W over the sales of the typologies before k.
            for k in range(first_changed, last_typology + 1):
                if k < last_typology:
                    # A sold-out typology's price has no effect, so only the first (highest) is evaluated.
                    min_stock = max(stocks[-1, k] if initial_state_only else 0, int(price[k] < price_ranges[k, 1]))
                    row_count = 0
                    for i in range(active_counts[k]):
                        row = active_rows[k + 1, row_count] = active_rows[k, i]
                        row_count += stocks[row, k] >= min_stock and is_needed[k, price[k], stocks[row, k]]
                    active_counts[k + 1] = row_count
                    selected_rows, price_range = active_rows[k + 1][:row_count], (price[k], price[k])
                    partial = scratch[k + 1, 0]
                    buffer = ArgmaxBuffer(partial, partial, row_starts, 0, -np.inf, windows[:0], price)
                else:
                    selected_rows = active_rows[k][: active_counts[k]]
                    price_range = price_ranges[k, 0], price_ranges[k, 1]
                    buffer = ArgmaxBuffer(
                        values[constraint_index],
                        actions[constraint_index],
                        offset,
                        action_offset,
                        tolerance,
                        windows,
                        price,
                    )
                continuation = ContinuationValues(scratch[k, 0], scratch[k, -1])
                maximize_expected_value(context, rewards, continuation, selected_rows, k, price_range, buffer)
                if k < last_typology:
                    averaged, curvature = scratch[k + 1, 0], scratch[k + 1, -1]
                    for row in selected_rows:
                        _fill_ghost_cells(averaged, curvature, row, lows[row], highs[row], top_cell, coarse)
            if last_typology == 0:
                break
            first_changed = last_typology - 1
            while first_changed > 0 and price[first_changed] == price_ranges[first_changed, 0]:
                price[first_changed] = price_ranges[first_changed, 1]
                first_changed -= 1
            price[first_changed] -= 1
