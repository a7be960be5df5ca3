"""The compiled Bellman update for a single typology, with constraint state m and stock n.

v_t(m, n) = max over the prices p that m allows of E[w p S + v_{t+1}(m', n - S)],  S = min(Q, n)
"""

import numpy as np

from pricing.dp.kernels.windows import write_window_maxima
from pricing.model.sales_distribution import ROUNDING_ERROR, SalesDistribution, fill_pmf
from pricing.model.typology_rows import PriceWindow, TypologyRows, get_price_window
from pricing.utils.arrays import FloatArray, IntArray, in_place_kernel, kernel, subkernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, multiply_add, select_maximum, store_vector

# Compiled without reference counts, as its caller is.
_get_price_window = subkernel(get_price_window.py_func)


def apply_separable_bellman_update(
    distribution: SalesDistribution,
    unit_rewards: FloatArray,
    rows: TypologyRows,
    next_values: FloatArray,
    tolerance: float,
) -> tuple[FloatArray, IntArray]:
    """Return the value and the optimal price index of each typology row, given `unit_rewards` [K, P]."""
    values, actions = np.empty(len(next_values)), np.empty(len(next_values), np.int16)
    scratch = allocate_scratch(distribution, rows)
    _run_separable_update(distribution, unit_rewards, rows, next_values, tolerance, scratch, (values, actions))
    return values, actions


def allocate_scratch(distribution: SalesDistribution, rows: TypologyRows) -> FloatArray:
    # An upper bound on any typology's table, with each constraint state's stock levels padded to a multiple of LANES.
    cell_count = rows.offsets.item(-1) + LANES * rows.lowest.shape[1] * rows.next_levels.shape[2]
    return np.empty((4, 2, cell_count + distribution.pmf.shape[2]))


@kernel
def run_separable_induction(
    demand: tuple[FloatArray, FloatArray, IntArray, IntArray],
    unit_rewards: FloatArray,
    tolerances: FloatArray,
    rows: TypologyRows,
    distribution: SalesDistribution,
    scratch: FloatArray,
    out: tuple[FloatArray, IntArray],
) -> None:
    """Apply the update to n consecutive periods with the same `rows`, from the last to the first.

    `demand` holds the rates [n, K, P] and each typology's dispersion, customers and inventory. `unit_rewards` is
    [n, K, P]. `out` holds the values [n + 1, rows], whose last entry is the input, and the actions [n, rows].
    `distribution` is overwritten, and must be wide enough for every period.
    """
    (rates, dispersion, customers, inventory), (pmf, tail, first, last), (values, actions) = demand, distribution, out
    for t in range(len(rates) - 1, -1, -1):
        for k in range(rates.shape[1]):
            for p in range(rates.shape[2]):
                first[k, p], last[k, p] = fill_pmf(
                    pmf[k, p], rates[t, k, p], dispersion[k], customers[k], inventory[k], ROUNDING_ERROR
                )
                total = 0.0
                for sold in range(last[k, p], -1, -1):
                    total += pmf[k, p, sold] if sold >= first[k, p] else 0.0
                    tail[k, p, sold] = total
        _run_separable_update(
            distribution, unit_rewards[t], rows, values[t + 1], tolerances[t], scratch, (values[t], actions[t])
        )


@in_place_kernel
def _run_separable_update(
    distribution: SalesDistribution,
    unit_rewards: FloatArray,
    rows: TypologyRows,
    next_values: FloatArray,
    tolerance: float,
    scratch: FloatArray,
    out: tuple[FloatArray, IntArray],
) -> None:
    (values, actions), q_table, window_maxima, suffixes, buffers = out, scratch[0], scratch[1], scratch[2], scratch[3]
    for k in range(len(unit_rewards)):
        window, start, end = _get_price_window(rows, k), rows.offsets[k], rows.offsets[k + 1]
        constraint_count = len(window.lowest) * window.level_count
        stock_count = (end - start) // constraint_count
        width, best = -(-stock_count // LANES) * LANES, q_table
        _write_q_values(
            distribution, k, unit_rewards[k], window, tolerance, next_values[start:end], width, buffers, q_table
        )
        if constraint_count > 1:
            q_values, best = q_table[0][: constraint_count * width], window_maxima
            write_window_maxima(q_values, q_table[1], width, window, tolerance, suffixes, best)
        for constraint_index in range(constraint_count):
            for stock in range(stock_count):
                row = np.uint64(start + constraint_index * stock_count + stock)
                cell = np.uint64(constraint_index * width + stock)
                values[row], actions[row] = best[0, cell], best[1, cell]


@subkernel
def _write_q_values(
    distribution: SalesDistribution,
    k: int,
    unit_rewards: FloatArray,
    window: PriceWindow,
    tolerance: float,
    next_values: FloatArray,
    width: int,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write typology k's best value and price index by next constraint state and stock to the two rows of `out`."""
    constraint_count = len(window.lowest) * window.level_count
    stock_count, support_size = len(next_values) // constraint_count, distribution.pmf.shape[2]
    best_values, best_actions, padded, revenue = out[0], out[1], scratch[0], scratch[1]
    for index in range(0, constraint_count * width, LANES):
        store_vector(best_values, index, broadcast_scalar(-np.inf))
        store_vector(best_actions, index, broadcast_scalar(0.0))
    store_vector(padded, support_size + width - LANES, broadcast_scalar(0.0))
    revenue[0] = 0.0
    for constraint_index in range(constraint_count):
        # Demand beyond the stock leaves stock 0, so padding with v(0) makes the expectation a convolution.
        for index in range(0, support_size, LANES):
            store_vector(padded, index, broadcast_scalar(next_values[constraint_index * stock_count]))
        for stock in range(stock_count):
            padded[np.uint64(support_size + stock)] = next_values[np.uint64(constraint_index * stock_count + stock)]
        # The next constraint state determines the price. Without constraint states, maximize over all feasible prices.
        last_price = constraint_index % len(window.lowest)
        lowest, highest = (last_price, last_price) if constraint_count > 1 else (window.lowest[0], window.highest[0])
        for p in range(highest, lowest - 1, -1):
            first, last = distribution.first[k, p], distribution.last[k, p]
            for stock in range(1, last + 1):
                revenue[stock] = revenue[stock - 1] + unit_rewards[p] * distribution.tail[k, p, stock]
            store_vector(revenue, last, broadcast_scalar(revenue[last]))
            for start in range(0, stock_count, LANES):
                total, index = load_vector(revenue, min(start, last)), constraint_index * width + start
                for sold in range(first, last + 1):
                    total = multiply_add(
                        broadcast_scalar(distribution.pmf[k, p, sold]),
                        load_vector(padded, support_size + start - sold),
                        total,
                    )
                value, action = select_maximum(
                    total,
                    broadcast_scalar(p),
                    load_vector(best_values, index),
                    load_vector(best_actions, index),
                    broadcast_scalar(tolerance),
                )
                store_vector(best_values, index, value)
                store_vector(best_actions, index, action)
