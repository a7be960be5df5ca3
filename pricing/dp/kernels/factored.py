"""The compiled Bellman update for a competitor and substitutes at a known level, one typology at a time.

Given all prices and the set of typologies in stock, sales are independent. So the expectation is a sequence of
convolutions, one per typology, and costs the sum of their support sizes where `enumerated.py` costs the product.

Tables are [constraint states, rows, width]. The last axis holds revenue cells, or LANES Lagrange multiplier vectors
if all revenue shifts are 0. Each convolution keeps the linear interpolant over the cells at or above the true value:
a shift by a fraction f of a cell puts a kink between two cells, so both are raised by f (1 - f) times its curvature.
"""

from typing import NamedTuple

import numpy as np

from pricing.dp.kernels.enumerated import PeriodStates, PriceTables
from pricing.model.effects import compute_substitution_factor
from pricing.model.mdp import MAX_DEMAND
from pricing.model.sales_distribution import fill_pmf
from pricing.utils.arrays import FloatArray, IntArray, kernel, subkernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, multiply_add, select_maximum, store_vector

TAIL_CUTOFF = 1e-8
ROW_PADDING = LANES + 3  # cells after the top cell


class StockPattern(NamedTuple):
    """The states of one update. In them, only the typologies `members` sell."""

    members: IntArray  # in the order of their convolutions
    rows: IntArray  # the rows that each member's convolution writes, concatenated
    row_offsets: IntArray  # [members + 1]
    constraint_indices: IntArray  # the joint constraint states to update, with that of the last member set to 0
    actions: IntArray  # [joint actions, K], in descending order
    action_indices: FloatArray  # [joint actions]


class FactoredParameters(NamedTuple):
    substitution: float
    dispersion: FloatArray  # [K]
    customers: IntArray  # [K]
    inventory: IntArray  # [K]
    state_counts: IntArray  # [K]: of constraint states
    state_strides: IntArray  # [K]
    is_bound: bool  # if False, interpolation is not corrected, which gives a better policy on a coarse axis


class FactoredScratch(NamedTuple):
    stages: FloatArray  # [2, 2, rows x width]: a double buffer of values and curvatures
    pmf: FloatArray  # [K, typology states, max stock + 1], as is `tail`
    tail: FloatArray
    max_sold: IntArray  # [K, typology states]
    terms: FloatArray  # [(max stock + 1) x LANES]: the reward plus the continuation value, by units sold


@kernel
def extend_rows(table: FloatArray, curvature: FloatArray, space: PeriodStates, rows: IntArray, is_bound: bool) -> None:
    """Extrapolate `rows` of the flat `table` beyond their feasible cells, and write their curvature if `is_bound`."""
    top_cell = len(table) // len(space.low) - ROW_PADDING
    for row in rows:
        start = row * (top_cell + ROW_PADDING)
        low, high = start + space.low[row], start + space.high[row]
        if low > start:
            table[low - 1], curvature[low - 1] = 2 * table[low] - table[low + 1], 0.0
        # From the top cell up, every target is met and the value is constant.
        is_top = space.high[row] == top_cell
        slope = 0.0 if is_top else table[high] - table[high - 1]
        for cell in range(high + 1, high + (ROW_PADDING if is_top else 3)):
            table[cell], curvature[cell] = table[cell - 1] + slope, 0.0
        previous = 0.0
        for cell in range(low, high + 1 if is_bound else low):
            kink = 2 * table[np.uint64(cell + 1)] - table[np.uint64(cell)] - table[np.uint64(cell + 2)]
            curvature[np.uint64(cell)], previous = max(previous, kink, 0.0), kink


@subkernel
def _convolve(
    space: PeriodStates,
    rows: IntArray,
    k: int,
    shift: float,
    unit_rewards: FloatArray,
    source: FloatArray,
    states: tuple[int, int],
    scratch: FactoredScratch,
    action_index: float,
    out: tuple[FloatArray, FloatArray, int, int],
) -> None:
    """Take the expectation of `source` over typology k's sales, for the range `states` of its constraint states.

    `out` holds values, action indices, and the start and stride of each state's table in them. If `action_index` is
    negative, the values are overwritten. Otherwise the maximum and its action are kept.
    """
    pmf, tail, max_sold, terms = scratch.pmf[k], scratch.tail[k], scratch.max_sold[k], scratch.terms
    table, curvature, reward = source[0], source[1], load_vector(unit_rewards, 0)
    (values, action_indices, out_start, out_stride), width = out, len(table) // len(space.low)
    sales_limit, row_stride, zero = 0, space.strides[k] * width, broadcast_scalar(0.0)
    for state in range(states[0], states[1]):
        sales_limit = max(sales_limit, max_sold[state])
    for row in rows:
        stock = space.stocks[row, k]
        for cell in range(space.low[row], space.high[row] + 1, LANES):
            income = zero
            for sold in range(min(stock, sales_limit) + 1):
                start = row * width - sold * row_stride
                if shift and sold:
                    integer_shift = int(min(sold * shift, width))
                    fraction = min(sold * shift, width) - integer_shift
                    start += min(cell + integer_shift, width - LANES - 1)
                    term = multiply_add(broadcast_scalar(1 - fraction), load_vector(table, start), income)
                    term = multiply_add(broadcast_scalar(fraction), load_vector(table, start + 1), term)
                    weight = broadcast_scalar(fraction * (1 - fraction))
                    term = multiply_add(weight, load_vector(curvature, start), term)
                else:
                    term = multiply_add(broadcast_scalar(1.0), load_vector(table, start + cell), income)
                store_vector(terms, sold * LANES, term)
                income = multiply_add(broadcast_scalar(1.0), reward, income)
            for state in range(np.uint64(states[0]), np.uint64(states[1])):
                last = min(stock, max_sold[state])
                probability = broadcast_scalar(tail[state, np.uint64(last)])
                total = multiply_add(probability, load_vector(terms, last * LANES), zero)
                for sold in range(last):
                    probability = broadcast_scalar(pmf[state, np.uint64(sold)])
                    total = multiply_add(probability, load_vector(terms, sold * LANES), total)
                start = out_start + np.int64(state) * out_stride + row * width + cell
                if action_index >= 0:
                    total, best_action = select_maximum(
                        total,
                        broadcast_scalar(action_index),
                        load_vector(values, start),
                        load_vector(action_indices, start),
                        zero,
                    )
                    store_vector(action_indices, start, best_action)
                store_vector(values, start, total)


@kernel
def _write_distributions(
    members: IntArray, action: IntArray, prices: PriceTables, parameters: FactoredParameters, scratch: FactoredScratch
) -> None:
    """Write the sales distribution of each of `members` at `action`, in each of its constraint states."""
    total_attraction = 0.0
    for k in members:
        total_attraction += prices.attraction[k, action[k]]
    for k in members:
        factor = compute_substitution_factor(prices.attraction[k, action[k]], total_attraction, parameters.substitution)
        customers, stock = parameters.customers[k], parameters.inventory[k]
        for state in range(parameters.state_counts[k]):
            pmf, mean, total = scratch.pmf[k, state], factor * prices.means[k, state, action[k]], 0.0
            mean = min(mean, customers or MAX_DEMAND)
            first, last = fill_pmf(pmf, mean, parameters.dispersion[k], customers, stock, TAIL_CUTOFF)
            scratch.max_sold[k, state] = last
            for sold in range(last, -1, -1):
                if sold < first:
                    pmf[sold] = 0.0
                scratch.tail[k, state, sold] = total = total + pmf[sold]


@kernel
def apply_factored_bellman_update(
    space: PeriodStates,
    pattern: StockPattern,
    prices: PriceTables,
    parameters: FactoredParameters,
    continuation: FloatArray,
    scratch: FactoredScratch,
    out: tuple[FloatArray, FloatArray],
) -> None:
    """Maximize over `pattern.actions`, and write the flat values and action indices of its states to `out`.

    `continuation` is [constraint states, 2, rows x width], from `extend_rows`. `prices.unit_rewards` is [K, P, LANES].
    """
    members, last, table_size = pattern.members, pattern.members[-1], continuation.shape[2]
    last_state_count, last_stride = parameters.state_counts[last], parameters.state_strides[last] * table_size
    for action_position in range(len(pattern.actions)):
        action = pattern.actions[action_position]
        _write_distributions(members, action, prices, parameters, scratch)
        last_offsets = prices.next_offsets[last, :, action[last]]
        for constraint_index in pattern.constraint_indices:
            states, next_index = space.constraint_states[constraint_index], constraint_index
            for k in members[:-1]:
                offset = prices.next_offsets[k, states[k], action[k]]
                is_feasible = min(next_index, offset) >= 0
                next_index = next_index + offset - states[k] * parameters.state_strides[k] if is_feasible else -1
            # The last member's constraint states with an equal next state share the other members' convolutions.
            end = 0
            while next_index >= 0 and end < last_state_count:
                begin = end
                while end < last_state_count and last_offsets[end] == last_offsets[begin]:
                    end += 1
                if last_offsets[begin] < 0:
                    continue
                source = continuation[next_index + last_offsets[begin]]
                for stage in range(len(members)):
                    k, buffer = members[stage], scratch.stages[stage % 2]
                    rows = pattern.rows[pattern.row_offsets[stage] : pattern.row_offsets[stage + 1]]
                    if k == last:
                        state_range, action_index = (begin, end), pattern.action_indices[action_position]
                        stage_out = out[0], out[1], constraint_index * table_size, last_stride
                    else:
                        state_range, action_index = (states[k], states[k] + 1), -1.0
                        stage_out = buffer[0], buffer[1], 0 * k, 0 * k
                    shift, unit_rewards = prices.shifts[k, action[k]], prices.unit_rewards[k, action[k]]
                    _convolve(
                        space, rows, k, shift, unit_rewards, source, state_range, scratch, action_index, stage_out
                    )
                    source = buffer
                    if k != last and prices.shifts[members[stage + 1], action[members[stage + 1]]]:
                        extend_rows(buffer[0], buffer[1], space, rows, parameters.is_bound)
