"""The Bellman update of the joint tables: kernel arguments, and the partition of the work among threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count

from pricing.dp.approximate.sequential_relaxation import TypologyGroup
from pricing.dp.kernels.joint import (
    PADDING,
    NextValueTable,
    TransitionTables,
    UpdateContext,
    apply_joint_bellman_update,
)
from pricing.dp.kernels.pruning import EMPTY_WINDOW, widen_price_windows
from pricing.dp.kernels.windows import maximize_over_windows
from pricing.dp.revenue_axis import TableLayout
from pricing.model.dynamics import enumerate_combinations
from pricing.model.mdp import PricingMDP
from pricing.model.sales_distribution import SalesDistribution
from pricing.model.typology_rows import get_price_window
from pricing.utils.arrays import BoolArray, FloatArray, IntArray
from pricing.utils.simd import LANES

# Below this many multiplications per period, starting threads costs more than it saves.
MIN_THREADED_WORK = 2e7
# Action elimination does not pay below this many multiplications, or with fewer combinations per price.
MIN_PRUNED_WORK, MIN_COMBINATIONS_PER_PRICE = 2e7, 5
PRUNING_SPEEDUP = 16  # approximate ratio of all price combinations to those left after action elimination
MAX_SCRATCH_CELLS = 2_000_000
CPU_COUNT = cpu_count()
_ALL_PRICES = np.zeros((0, 0, 2), np.int64)
_PER_TYPOLOGY_FIELDS = ("strides", "counts", "whole", "part")
UnitRewards = Callable[[int], FloatArray]  # as `Dynamics.get_unit_rewards`


class JointBellmanOperator:
    def __init__(
        self,
        mdp: PricingMDP,
        transitions: TransitionTables,
        get_unit_rewards: UnitRewards,
        tolerance: float,
        tail_cutoff: float,
    ) -> None:
        """`get_unit_rewards(period)` replaces `transitions.unit_rewards` in each period."""
        self._get_unit_rewards = get_unit_rewards
        self._mdp, self._tolerance, self._tail_cutoff = mdp, tolerance, tail_cutoff
        self._transitions, self._rows = transitions, np.arange(len(transitions.stocks))
        self._constraint_states = enumerate_combinations(mdp.dynamics.constraints.state_counts)
        self._transitions_by_group: dict[TypologyGroup, TransitionTables] = {}
        self._period, self._scratch = 0, np.zeros(0)

    def should_prune(self, layout: TableLayout) -> bool:
        dynamics = self._mdp.dynamics
        combinations = math.prod(dynamics.price_counts.tolist())
        # A sold-out typology has one price to evaluate, and small stocks are sold out in many rows.
        mean_combinations_per_row = np.prod(
            1 + (dynamics.price_counts - 1) * dynamics.inventory / (dynamics.inventory + 1)
        )
        return bool(
            dynamics.constraints.is_empty
            and not self._transitions.coarse
            and mean_combinations_per_row >= MIN_COMBINATIONS_PER_PRICE * dynamics.price_counts.sum()
            and combinations * float(layout.offset[-1]) * self._mdp.support_sizes[-1] >= MIN_PRUNED_WORK
        )

    def get_tolerance(self, period: int) -> float:
        return self._mdp.dynamics.get_discount_factor(period) * self._tolerance

    def apply_bellman_update(
        self,
        period: int,
        layout: TableLayout,
        group: TypologyGroup,
        next_table: NextValueTable,
        windows: IntArray = _ALL_PRICES,
    ) -> tuple[NextValueTable, IntArray]:
        """Apply the Bellman update of `group` to `next_table`; return the new table and joint action indices."""
        constraint_state = self._mdp.dynamics.constraints
        context = self._build_context(period, layout, group)._replace(windows=windows)
        price_ranges = self._get_price_ranges(group)
        values, action_indices = self._run_update_kernel(
            context, next_table, price_ranges, self._choose_thread_count(context, group, price_ranges)
        )
        for k in group:
            if constraint_state.tracks_last_price[k]:
                width = int(layout.offset[-1] * constraint_state.state_counts[k + 1 :].prod())
                window = get_price_window(self._mdp.dynamics.get_typology_rows(period), k)
                maxima = maximize_over_windows(values.ravel(), action_indices.ravel(), width, window, context.tolerance)
                values, action_indices = (array.reshape(values.shape) for array in maxima)
        cells = np.arange(layout.top_cell + 1)
        index_dtype = np.min_scalar_type(math.prod(context.transitions.counts.tolist()) - 1)
        return NextValueTable(layout, values, cells, np.zeros(len(cells))), action_indices.astype(index_dtype)

    def widen_windows(
        self,
        period: int,
        layout: TableLayout,
        k: int,
        next_table: NextValueTable,
        lower_bound: FloatArray,
        has_gap: BoolArray,
        windows: IntArray,
    ) -> None:
        """In the blocks where `has_gap`, add to typology k's `windows` each price whose value reaches `lower_bound`."""
        search_windows = np.where(has_gap[:, None, None], (0, self._mdp.dynamics.price_counts[k] - 1), EMPTY_WINDOW)
        context = self._build_context(period, layout, (k,))._replace(windows=search_windows)
        thread_count = self._choose_thread_count(context, (k,), self._get_price_ranges((k,)))
        values = np.zeros(len(lower_bound))
        partitions = self._partition_rows(context, thread_count)
        scratch = self._get_scratch_buffers(context, thread_count)
        _run_in_threads(
            lambda thread: widen_price_windows(
                context, next_table, partitions[thread], lower_bound, scratch[thread], values, windows
            ),
            thread_count,
        )

    def solve_initial_state(self, layout: TableLayout, next_table: NextValueTable) -> tuple[float, IntArray]:
        """Return the initial state's value and action over all price combinations. Requires no constraint state."""
        typologies = tuple(self._mdp.dynamics.typology_indexes.tolist())
        context = self._build_context(1, layout, typologies)._replace(initial_state_only=True)
        value, action_index = (
            array[0, layout.offset[-2]]
            for array in self._run_update_kernel(context, next_table, self._get_price_ranges(typologies), 1)
        )
        return value, np.array(np.unravel_index(int(action_index), context.transitions.counts))

    def _build_context(self, period: int, layout: TableLayout, group: TypologyGroup) -> UpdateContext:
        members = list(group)
        if period != self._period:
            self._period, self._distribution = period, self._mdp.get_sales_distribution(period, self._tail_cutoff)
        if group not in self._transitions_by_group:
            member_fields = {name: getattr(self._transitions, name)[members] for name in _PER_TYPOLOGY_FIELDS}
            stocks = np.ascontiguousarray(self._transitions.stocks[:, members])
            self._transitions_by_group[group] = self._transitions._replace(stocks=stocks, **member_fields)
        transitions = self._transitions_by_group[group]._replace(unit_rewards=self._get_unit_rewards(period)[members])
        distribution = SalesDistribution(*(array[members] for array in self._distribution))
        return UpdateContext(distribution, transitions, layout, self.get_tolerance(period), False, _ALL_PRICES)

    def _get_price_ranges(self, group: TypologyGroup) -> IntArray:
        """Return the price ranges [constraint states, members, 2]. A next constraint state determines its price."""
        constraint_state, members = self._mdp.dynamics.constraints, list(group)
        full_range = np.column_stack([limit[members, 0] for limit in constraint_state.get_price_windows(self._period)])
        last_prices = constraint_state.decode_last_action(self._constraint_states)[:, members, None]
        return np.ascontiguousarray(
            np.where(constraint_state.tracks_last_price[members, None], last_prices, full_range)
        )

    def _choose_thread_count(self, context: UpdateContext, group: TypologyGroup, price_ranges: IntArray) -> int:
        layout, action_count = context.layout, math.prod((price_ranges[0, :, 1] - price_ranges[0, :, 0] + 1).tolist())
        work = len(price_ranges) * layout.offset[-1] * action_count * self._mdp.support_sizes[group[-1]]
        work /= PRUNING_SPEEDUP if len(context.windows) and len(group) > 1 else 1
        # Each thread stores its own continuation values, and the memory estimate assumes two threads.
        cells_per_thread = len(group) * len(self._rows) * (layout.top_cell + PADDING)
        return min(CPU_COUNT, max(2, MAX_SCRATCH_CELLS // cells_per_thread)) if work > MIN_THREADED_WORK else 1

    def _partition_rows(self, context: UpdateContext, thread_count: int) -> list[IntArray]:
        """Partition the rows by the first typology's stock, since rows of equal stock share its partial expectation."""
        stocks = context.transitions.stocks
        thread_of_row = (self._rows if stocks.shape[1] == 1 else stocks[:, 0]) % thread_count
        return [np.flatnonzero(thread_of_row == thread) for thread in range(thread_count)]

    def _run_update_kernel(
        self, context: UpdateContext, next_table: NextValueTable, price_ranges: IntArray, thread_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Run the kernel in threads, partitioned by constraint state if there are several and by row otherwise."""
        constraint_states, shape = np.arange(len(price_ranges)), (len(price_ranges), context.layout.offset[-1])
        out = np.empty(shape), np.zeros(shape)
        if len(constraint_states) > 1:
            partitions = [(partition, self._rows) for partition in np.array_split(constraint_states, thread_count)]
        else:
            partitions = [(constraint_states, rows) for rows in self._partition_rows(context, thread_count)]
        scratch = self._get_scratch_buffers(context, thread_count)
        _run_in_threads(
            lambda thread: apply_joint_bellman_update(
                context, next_table, partitions[thread][0], price_ranges, partitions[thread][1], scratch[thread], out
            ),
            thread_count,
        )
        return out

    def _get_scratch_buffers(self, context: UpdateContext, thread_count: int) -> FloatArray:
        """Return each thread's scratch buffer. It is reused, as new memory pages cost as much as a pruned update."""
        length = len(self._rows) * (context.layout.top_cell + PADDING) + LANES
        shape = thread_count, len(context.transitions.counts), 1 + context.transitions.coarse, length
        # Curvature beyond a row's top cell must stay 0, so the buffer is reallocated when the row length changes.
        if self._scratch.shape[-1] != length or len(self._scratch) < thread_count * shape[1]:
            self._scratch = np.zeros((thread_count * shape[1], *shape[2:]))
        return self._scratch[: thread_count * shape[1]].reshape(shape)


def _run_in_threads(task: Callable[[int], None], thread_count: int) -> None:
    if thread_count == 1:
        task(0)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(task, range(thread_count)))
