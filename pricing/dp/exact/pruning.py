"""Exact joint Bellman update with action elimination: only price combinations that can be optimal are evaluated.

Let U_k(p) be a state's value if typology k charges p and moves first, and the others observe its sales before they
choose. That information cannot lower the value, so U_k(p) is an upper bound for every combination in which k
charges p (see `sequential_relaxation.py`). Computing U costs the sum of the price counts, not their product.

1. Evaluate the combinations of the first movers' optimal prices. Their maximum is a lower bound on V.
2. Add each price whose U reaches the lower bound, and evaluate again where any price was added.

The kernel works on blocks of LANES revenues, so each block has one window of prices for each typology.
"""

from functools import partial

import numpy as np

from pricing.dp.approximate.sequential_relaxation import TypologyGroup, generate_first_mover_tables
from pricing.dp.exact.joint_step import JointBellmanOperator
from pricing.dp.kernels.joint import NextValueTable
from pricing.dp.kernels.pruning import EMPTY_WINDOW, compute_enclosing_windows, find_blocks_with_gap
from pricing.dp.revenue_axis import TableLayout
from pricing.utils.arrays import IntArray
from pricing.utils.simd import LANES


def apply_pruned_bellman_update(
    operator: JointBellmanOperator,
    period: int,
    layout: TableLayout,
    typologies: TypologyGroup,
    next_table: NextValueTable,
) -> tuple[NextValueTable, IntArray]:
    """Return the result of `operator.apply_bellman_update`. Requires no constraint state and no interpolation."""
    update = partial(operator.apply_bellman_update, period, layout)
    first_mover_tables = dict(generate_first_mover_tables(tuple((k,) for k in typologies), next_table, update))
    upper_bound, initial_windows = np.full(layout.offset[-1], np.inf), []
    for k in typologies:
        first_mover_bound, actions = update((k,), first_mover_tables[k,])
        np.minimum(upper_bound, first_mover_bound.values[0], out=upper_bound)
        initial_windows.append(compute_enclosing_windows(layout, actions[0]))
    narrow_windows = np.stack(initial_windows, axis=1)
    lower_bound, action_indices = update(typologies, next_table, narrow_windows)

    has_gap = find_blocks_with_gap(layout, lower_bound.values[0], upper_bound, operator.get_tolerance(period))
    wide_windows = narrow_windows.copy()
    for k in typologies:
        operator.widen_windows(
            period, layout, k, first_mover_tables[k,], lower_bound.values[0], has_gap, wide_windows[:, k]
        )
    has_widened = (wide_windows != narrow_windows).any(axis=(1, 2))
    if not has_widened.any():
        return lower_bound, action_indices
    wide_windows[~has_widened] = EMPTY_WINDOW
    widened_table, widened_action_indices = update(typologies, next_table, wide_windows)
    is_reevaluated = has_widened.repeat(LANES)
    np.copyto(lower_bound.values, widened_table.values, where=is_reevaluated)
    np.copyto(action_indices, widened_action_indices, where=is_reevaluated)
    return lower_bound, action_indices
