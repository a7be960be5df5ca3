"""Row-major integer indexes of a period's states, over (constraint state, stock, revenue in ticks)."""

import numpy as np

from pricing.model.dynamics import Dynamics, compute_strides, enumerate_combinations
from pricing.model.states import States
from pricing.utils.arrays import IntArray


class StateIndex:
    def __init__(self, dynamics: Dynamics, with_revenue: bool = True) -> None:
        self._dynamics, self._with_revenue = dynamics, with_revenue
        self._stocks = enumerate_combinations(dynamics.inventory + 1)
        self._constraint_states = enumerate_combinations(dynamics.constraints.state_counts)
        self._revenue_count = int(dynamics.inventory @ dynamics.price_ticks[:, -1]) * with_revenue + 1
        self.stock_strides = compute_strides(dynamics.inventory + 1) * self._revenue_count
        self._constraint_strides = (
            compute_strides(dynamics.constraints.state_counts) * self._revenue_count * len(self._stocks)
        )
        self.size = len(self._constraint_states) * len(self._stocks) * self._revenue_count

    def encode_states(self, states: States, constraint_state: IntArray | None = None) -> IntArray:
        """Return the index of each state. `constraint_state`, if given, overrides that of `states`."""
        index = states.stock @ self.stock_strides + (states.ticks if self._with_revenue else 0)
        if self._dynamics.constraints.is_empty:
            return index
        return (
            index
            + (states.constraint_state if constraint_state is None else constraint_state) @ self._constraint_strides
        )

    def decode_states(self, period: int, indexes: IntArray) -> States:
        rows, ticks = np.divmod(indexes, self._revenue_count)
        if self._dynamics.constraints.is_empty:
            return self._dynamics.make_states(period, self._stocks.take(rows, axis=0), ticks)
        constraint_rows, rows = np.divmod(rows, len(self._stocks))
        return self._dynamics.make_states(
            period, self._stocks.take(rows, axis=0), ticks, self._constraint_states.take(constraint_rows, axis=0)
        )

    def enumerate_feasible_states(self, period: int) -> States:
        """Return every constraint state and stock, with every revenue in the range that the units sold allow."""
        states = self.decode_states(period, np.arange(self.size))
        min_ticks, max_ticks = self._dynamics.get_revenue_range(states.stock)
        return states.take((min_ticks <= states.ticks) & (states.ticks <= max_ticks)) if self._with_revenue else states
