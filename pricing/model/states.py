"""Batches of MDP states, with their histories. `Dynamics` constructs them.

An episode's earlier periods are the only evidence of a latent demand level. No single statistic is sufficient for all
policies, because each has its own demand model. The periods are therefore stored as a linked list, and each
`HistoryStatistic` is computed once per period and cached.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from pricing.model.state_space import StateSpace
from pricing.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False, slots=True)
class States:
    """A batch of B episodes with K typologies, at the start of one period.

    Attributes
    ----------
    space : StateSpace
        The inventory, the price grids, the tick and the constraints.
    period : int
        The current period, from 1. T + 1 is terminal.
    stock : ndarray of int, shape (B, K)
        Remaining units.
    ticks : ndarray, shape (B,)
        Cumulative revenue in ticks. It is fractional only in a query for a revenue between ticks.
    constraint_state : ndarray of int, shape (B, K)
        The encoded constraint state; see `constraint_state.py`.
    history : History or None
        The earlier periods, if the demand level is latent or the policy reads them.
    """

    space: StateSpace
    period: int
    stock: IntArray  # [B, K]
    ticks: IntArray  # [B]
    constraint_state: IntArray  # [B, K]
    history: History | None = None

    def __len__(self) -> int:
        return len(self.ticks)

    def take(self, rows: IntArray | BoolArray | slice | list[int]) -> States:
        """Return the states that `rows` (indexes, a mask or a slice) selects."""
        history = self.history and History(self.history.node, self.history.rows[rows])
        return States(self.space, self.period, self.stock[rows], self.ticks[rows], self.constraint_state[rows], history)

    def repeat(self, repeat_count: int) -> States:
        """Return a batch with each state repeated `repeat_count` times consecutively."""
        return self.take(np.arange(len(self)).repeat(repeat_count))

    def decrement_stock(self, k: int) -> States:
        """Return a copy with one unit less of typology `k`, bounded below by 0."""
        return replace(self, stock=np.maximum(self.stock - (self.space.typology_indexes == k), 0))

    @staticmethod
    def concatenate(batches: Sequence[States]) -> States:
        """Concatenate `batches` of one period. Their histories, if any, must derive from the same batch."""
        stock, ticks, constraint_state = (
            np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("stock", "ticks", "constraint_state")
        )
        histories = [batch.history for batch in batches if batch.history]
        assert len({item.node for item in histories}) <= 1
        history = History(histories[0].node, np.concatenate([item.rows for item in histories])) if histories else None
        return States(batches[0].space, batches[0].period, stock, ticks, constraint_state, history)

    def start_history(self, mean_price: FloatArray | None = None, policy_uniforms: FloatArray | None = None) -> States:
        """Return the same states with a new history that starts at them."""
        initial_states = replace(self, history=None)
        root = HistoryNode(
            initial_states,
            np.full(len(self), 0.5) if policy_uniforms is None else policy_uniforms,
            mean_price=mean_price,
        )
        return replace(self, history=History(root, np.arange(len(self))))

    def extend_history(self, action: IntArray, sold: IntArray) -> History | None:
        """Return the history extended by `action` and `sold` [B, K], or None if no history is recorded."""
        return self.history and History(HistoryNode(self, self.policy_uniforms, (action, sold)), np.arange(len(self)))

    def get_summary(self, statistic: HistoryStatistic) -> FloatArray:
        """Return the value [B, any] of `statistic` for the earlier periods, imputed if there is no history."""
        if self.history is None:
            return statistic.impute_summary(self, self.implied_price)
        return self.history.node.get_summary(statistic).take(self.history.rows, axis=0)

    @property
    def policy_uniforms(self) -> FloatArray:
        """One uniform draw per episode [B] for stochastic policies; 0.5 without a history."""
        return self.history.node.policy_uniforms[self.history.rows] if self.history else np.full(len(self), 0.5)

    @property
    def implied_price(self) -> FloatArray:
        """The prices [B, K], at equal fractions of their ranges, that explain the revenue of the units sold."""
        min_ticks, max_ticks = self.space.get_revenue_range(self.stock)
        min_price, max_price = self.space.prices[:, [0, -1]].T
        fraction = np.where(max_ticks > min_ticks, (self.ticks - min_ticks) / np.maximum(max_ticks - min_ticks, 1), 0.5)
        return min_price + np.clip(fraction, 0, 1)[:, None] * (max_price - min_price)

    @property
    def mean_price(self) -> FloatArray:
        """The mean price [B, K] of the earlier periods; NaN in period 1."""
        return self.get_summary(CUMULATIVE_PRICE) / (self.period - 1 or np.nan)

    @property
    def rival_price(self) -> FloatArray:
        """The rival's price [B, K] in this period; NaN without a rival."""
        return self.space.rival_prices[self.space.typology_indexes, (self.period > 1) * (1 + self.last_action)]

    @property
    def revenue(self) -> FloatArray:
        """The cumulative revenue [B], in currency units."""
        return self.space.ticks_to_money(self.ticks)

    @property
    def typology_rows(self) -> IntArray:
        """The row index [B, K] in each typology's table, which lists stock levels per constraint state."""
        return (
            self.stock
            if self.space.constraints.is_empty
            else self.constraint_state * (self.space.inventory + 1) + self.stock
        )

    @property
    def table_rows(self) -> IntArray:
        """The row index [B, K] in the concatenated table of all typologies."""
        return self.typology_rows + self.space.typology_offsets[:-1]

    @property
    def last_action(self) -> IntArray:
        """The previous price index [B, K], or 0 where it is not tracked."""
        return self.space.constraints.decode_last_action(self.constraint_state)

    @property
    def last_price(self) -> FloatArray:
        """The previous price [B, K]; NaN in period 1 and where no price rule or rival depends on it."""
        space = self.space
        is_tracked = space.constraints.tracks_last_price & (self.period > 1)
        return np.where(is_tracked, space.prices[space.typology_indexes, self.last_action], np.nan)

    @property
    def counts(self) -> dict[str, FloatArray]:
        """The constraint counters [B, K] by name, such as `changes_left`; infinite where not tracked."""
        constraints = self.space.constraints
        values = constraints.decode_counters(self.constraint_state)
        return {
            counter.name: np.where(counter.max_value > 0, values[counter.name], np.inf)
            for counter in constraints.counters
        }

    @property
    def action_bounds(self) -> tuple[IntArray, IntArray]:
        """The lowest and highest feasible price index, each [B, K]."""
        return self.space.constraints.get_action_bounds(self.period, self.constraint_state)

    def clip_to_feasible(self, action: IntArray) -> IntArray:
        """Return `action` [B, K] with each price index clipped to `action_bounds`."""
        return action if self.space.constraints.is_unconstrained else np.clip(action, *self.action_bounds)


class HistoryStatistic(Protocol):
    """A recursively updated summary [B, any] of each episode's history."""

    def impute_summary(self, states: States, mean_price: FloatArray) -> FloatArray:
        """Return the summary of `states` without a history, assuming a constant price of `mean_price`."""

    def update_summary(self, summary: FloatArray, states: States, action: IntArray, sold: IntArray) -> FloatArray:
        """Return `summary` updated with one period that started in `states`."""


@dataclass(frozen=True, eq=False)
class HistoryNode:
    """One period in the linked list. The root node holds only the initial states."""

    states: States
    policy_uniforms: FloatArray  # [B]: one uniform draw per episode, for stochastic policies
    outcome: tuple[IntArray, IntArray] | None = None  # the actions and the units sold
    mean_price: FloatArray | None = None  # [B, K]: in a root node, overrides the price implied by revenue
    summaries: dict[HistoryStatistic, FloatArray] = field(default_factory=dict)

    def get_summary(self, statistic: HistoryStatistic) -> FloatArray:
        # Iterate, because the horizon may exceed Python's recursion limit.
        pending, node = [], self
        while statistic not in node.summaries and node.outcome and node.states.history:
            pending.append(node)
            node = node.states.history.node
        if statistic not in node.summaries:
            initial_states = node.states
            node.summaries[statistic] = statistic.impute_summary(
                initial_states, initial_states.implied_price if node.mean_price is None else node.mean_price
            )
        for node in reversed(pending):
            assert node.outcome
            node.summaries[statistic] = statistic.update_summary(
                node.states.get_summary(statistic), node.states, *node.outcome
            )
        return self.summaries[statistic]


class History(NamedTuple):
    node: HistoryNode
    rows: IntArray  # each state's episode index in the node


class _CumulativePrice:
    """The sum of each typology's prices so far."""

    def impute_summary(self, states: States, mean_price: FloatArray) -> FloatArray:
        return mean_price * (states.period - 1)

    def update_summary(self, summary: FloatArray, states: States, action: IntArray, sold: IntArray) -> FloatArray:
        return summary + states.space.prices[states.space.typology_indexes, action]


CUMULATIVE_PRICE = _CumulativePrice()
