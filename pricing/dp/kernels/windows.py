"""Sliding-window maximum of the action values over the feasible prices of each constraint state.

The action value Q(next level, price) does not depend on the previous price. So Q is computed once, and the value
of a constraint state is a maximum over a window of prices. Both window ends are nondecreasing in the previous price,
so a running maximum and the suffix maxima of lower prices give each window in amortized constant time.
"""

import numpy as np

from pricing.model.constraint_state import FORBIDDEN
from pricing.model.typology_rows import PriceWindow
from pricing.utils.arrays import FloatArray, kernel, subkernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, select_maximum, store_vector


@kernel
def maximize_over_windows(
    q_values: FloatArray, actions: FloatArray, width: int, window: PriceWindow, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Return values and actions by current constraint state, given `q_values` and `actions` by next state.

    All four arrays are flat, in the order [any, level, price, width]. `width` is a multiple of LANES.
    """
    out, suffixes = np.empty((2, len(q_values))), np.empty((2, len(window.lowest) * LANES))
    write_window_maxima(q_values, actions, width, window, tolerance, suffixes, out)
    return out[0], out[1]


@subkernel
def write_window_maxima(
    q_values: FloatArray,
    actions: FloatArray,
    width: int,
    window: PriceWindow,
    tolerance: float,
    suffixes: FloatArray,
    out: FloatArray,
) -> None:
    """Write the result of `maximize_over_windows` to the two rows of `out`. `suffixes` [2, P x LANES] is scratch."""
    price_count, tolerances = len(window.lowest), broadcast_scalar(tolerance)
    values, best_actions, suffix_max, suffix_action = out[0], out[1], suffixes[0], suffixes[1]
    for block in range(len(q_values) // (price_count * width)):
        level, out_start = block % window.level_count, block * price_count * width
        # The first period transitions to level 0.
        held_level, changed_level = (
            (0, 0) if window.opening else (window.next_levels[0, level], window.next_levels[1, level])
        )
        held_start = (block - level + held_level) * price_count * width
        changed_start = (block - level + changed_level) * price_count * width
        if changed_level == FORBIDDEN:
            for index in range(price_count * width):
                values[out_start + index] = q_values[held_start + index]
                best_actions[out_start + index] = actions[held_start + index]
            continue
        for lane in range(0, width, LANES):
            window_end = split = window.lowest[0]
            running_max, running_action = broadcast_scalar(-np.inf), broadcast_scalar(0.0)
            for last_price in range(price_count):
                low = window.lowest[last_price]
                while window_end <= window.highest[last_price]:
                    index = changed_start + window_end * width + lane
                    running_max, running_action = select_maximum(
                        running_max,
                        running_action,
                        load_vector(q_values, index),
                        load_vector(actions, index),
                        tolerances,
                    )
                    window_end += 1
                if low >= split:
                    best, action = broadcast_scalar(-np.inf), broadcast_scalar(0.0)
                    for price in range(window_end - 1, low - 1, -1):
                        index = changed_start + price * width + lane
                        best, action = select_maximum(
                            load_vector(q_values, index), load_vector(actions, index), best, action, tolerances
                        )
                        store_vector(suffix_max, price * LANES, best)
                        store_vector(suffix_action, price * LANES, action)
                    split, running_max = window_end, broadcast_scalar(-np.inf)
                left_max, left_action = load_vector(suffix_max, low * LANES), load_vector(suffix_action, low * LANES)
                best, action = select_maximum(left_max, left_action, running_max, running_action, tolerances)
                index = last_price * width + lane
                if held_level != changed_level:
                    best, action = select_maximum(
                        best,
                        action,
                        load_vector(q_values, held_start + index),
                        load_vector(actions, held_start + index),
                        tolerances,
                    )
                store_vector(values, out_start + index, best)
                store_vector(best_actions, out_start + index, action)
