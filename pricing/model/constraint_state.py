"""The state that price rules and rivals require, its transition, and the feasible prices that it implies.

Each typology's constraint state is one integer, `level * P + last price index`, for a grid of P prices.
`level` enumerates the combinations of its counters (`constraint_counters.py`); at level 0 all are at their maximum.
A component that no rule or rival depends on stays 0, so an unconstrained typology adds no states.
The feasible prices are always a contiguous range of the grid.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pricing.model.constraint_counters import ConstraintCounter
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, set_read_only
from pricing.utils.thread_safety import ThreadSafePickleMixin

FORBIDDEN = -1


@dataclass(frozen=True, eq=False)
class ConstraintState(ThreadSafePickleMixin):
    opening: IntArray  # [K, 2]: the lowest and highest price index in period 1
    lowest: IntArray  # [K, P]: feasible bounds after each last price
    highest: IntArray
    last_price_counts: IntArray  # [K]: the number of distinguished last prices, P or 1
    counters: tuple[ConstraintCounter, ...]  # one per counter type
    has_price_rule: BoolArray  # [K]: whether a price rule, not only a rival, depends on the last price

    def __post_init__(self) -> None:
        set_read_only(self.opening, self.lowest, self.highest, self.last_price_counts, self.has_price_rule)
        set_read_only(self.level_counts, self.state_counts, self.tracks_last_price)

    @cached_property
    def level_counts(self) -> IntArray:
        """The number of counter combinations of each typology."""
        return np.prod([counter.max_value + 1 for counter in self.counters], axis=0)

    @cached_property
    def state_counts(self) -> IntArray:
        """The number of constraint states of each typology."""
        return self.last_price_counts * self.level_counts

    @cached_property
    def tracks_last_price(self) -> BoolArray:
        return self.last_price_counts > 1

    @cached_property
    def active_counters(self) -> tuple[ConstraintCounter, ...]:
        """The counters that at least one typology tracks."""
        return tuple(counter for counter in self.counters if counter.max_value.any())

    @cached_property
    def next_levels(self) -> IntArray:
        """The next level [K, 2, levels] after a hold and after a change, or `FORBIDDEN` for an infeasible change."""
        values = self.decode_counters(
            np.minimum(np.arange(self.level_counts.max())[:, None], self.level_counts - 1) * self.last_price_counts
        )
        held, changed = (
            self._encode_level(
                {counter.name: counter.get_next_count(values[counter.name], change) for counter in self.counters}
            )
            for change in (False, True)
        )
        for counter in self.active_counters:
            changed[(counter.max_value > 0) & ~counter.allows_change(values[counter.name])] = FORBIDDEN
        table = np.ascontiguousarray(np.stack([held.T, changed.T], axis=1))
        set_read_only(table)
        return table

    @cached_property
    def is_empty(self) -> bool:
        return not self.tracks_last_price.any()

    @cached_property
    def is_unconstrained(self) -> bool:
        return not self.has_price_rule.any() and np.array_equal(self.opening.T, [self.lowest[:, 0], self.highest[:, 0]])

    @cached_property
    def joint_state_count(self) -> float:
        return float(min(math.prod(self.state_counts.tolist()), 10**100))

    def is_compatible_with(self, other: ConstraintState) -> bool:
        """Return whether a table over these states is valid for `other`. Openings and ignored rivals may differ."""
        mask = self.tracks_last_price | other.has_price_rule
        arrays, other_arrays = (
            [
                constraints.lowest,
                constraints.highest,
                constraints.last_price_counts,
                *(counter.max_value for counter in constraints.counters),
            ]
            for constraints in (self, other)
        )
        return self.is_empty or all(np.array_equal(a[mask], b[mask]) for a, b in zip(arrays, other_arrays, strict=True))

    def select_typologies(self, typologies: Sequence[int], max_price_count: int) -> ConstraintState:
        rows = list(typologies)
        bounds = self.lowest[rows, :max_price_count], self.highest[rows, :max_price_count]
        counters = tuple(replace(counter, max_value=counter.max_value[rows]) for counter in self.counters)
        return ConstraintState(
            self.opening[rows], *bounds, self.last_price_counts[rows], counters, self.has_price_rule[rows]
        )

    def restrict_to_rivals(self, rival_mask: BoolArray) -> ConstraintState:
        """Return a copy that tracks the last price only for price rules and for the rivals in `rival_mask`."""
        return replace(self, last_price_counts=np.where(self.has_price_rule | rival_mask, self.last_price_counts, 1))

    def decode_last_action(self, constraint_state: IntArray) -> IntArray:
        return constraint_state % self.last_price_counts

    def decode_counters(self, constraint_state: IntArray) -> dict[str, IntArray]:
        """Return each counter's value by name, or 0 where it is not tracked."""
        level, counts = constraint_state // self.last_price_counts, {}
        for counter in self.counters:
            level, decrement = np.divmod(level, counter.max_value + 1)
            counts[counter.name] = counter.max_value - decrement
        return counts

    def encode(self, last_action: IntArray, counts: Mapping[str, IntArray]) -> IntArray:
        """Return the encoded constraint state. A counter that is missing from `counts` is at its maximum."""
        return self._encode_level(counts) * self.last_price_counts + last_action * self.tracks_last_price

    def _encode_level(self, counts: Mapping[str, IntArray]) -> IntArray:
        level = 0 * self.last_price_counts
        for counter in reversed(self.counters):
            level = level * (counter.max_value + 1) + np.clip(
                counter.max_value - counts.get(counter.name, counter.max_value), 0, counter.max_value
            )
        return level

    def get_action_bounds(self, period: int, constraint_state: IntArray) -> tuple[IntArray, IntArray]:
        """Return the lowest and highest feasible price index, each [B, K]."""
        if period == 1:
            return 0 * constraint_state + self.opening[:, 0], 0 * constraint_state + self.opening[:, 1]
        level, last_action = np.divmod(constraint_state, self.last_price_counts)
        typologies = np.arange(len(self.last_price_counts))
        lowest, highest = self.lowest[typologies, last_action], self.highest[typologies, last_action]
        if not self.active_counters:
            return lowest, highest
        must_hold = self.next_levels[typologies, 1, level] == FORBIDDEN
        return np.where(must_hold, last_action, lowest), np.where(must_hold, last_action, highest)

    def get_next_state(self, period: int, constraint_state: IntArray, action: IntArray) -> IntArray:
        """Return the constraint state after the feasible `action`."""
        if self.is_empty:
            return constraint_state
        if period == 1 or not self.active_counters:
            return 0 * constraint_state + action * self.tracks_last_price
        level, last_action = np.divmod(constraint_state, self.last_price_counts)
        level = self.next_levels[np.arange(len(self.last_price_counts)), (action != last_action).astype(np.intp), level]
        return np.maximum(level, 0) * self.last_price_counts + action * self.tracks_last_price

    def is_reachable(self, period: int, constraint_state: IntArray) -> bool:
        """Return whether `constraint_state` [K] is reachable by the start of `period`."""
        typologies = np.arange(len(self.last_price_counts))
        values = self.decode_counters(constraint_state)
        low, high = self.opening.T
        max_changes = np.full(len(typologies), period - 2)
        for counter in self.active_counters:
            counter_limit = counter.get_max_changes(values[counter.name], period - 2)
            max_changes = np.where(counter.max_value > 0, np.minimum(max_changes, counter_limit), max_changes)
        for change_count in range(min(period - 2, self.lowest.shape[1])):
            low = np.where(change_count < max_changes, self.lowest[typologies, low], low)
            high = np.where(change_count < max_changes, self.highest[typologies, high], high)
        level, last_action = np.divmod(constraint_state, self.last_price_counts)
        is_level_reachable = self._level_distances[typologies, level] <= period - 2
        return period == 1 or bool(
            (is_level_reachable & (~self.tracks_last_price | (low <= last_action) & (last_action <= high))).all()
        )

    @cached_property
    def _level_distances(self) -> FloatArray:
        """The minimum number of periods [K, levels] from level 0 to each level, by breadth-first search."""
        distances = np.full(self.next_levels[:, 0].shape, np.inf)
        for k, (held, changed) in enumerate(self.next_levels.tolist()):
            frontier, depth = {0}, 0
            while frontier := {level for level in frontier if level != FORBIDDEN and distances[k, level] == np.inf}:
                distances[k, list(frontier)], depth = depth, depth + 1
                frontier = {table[level] for level in frontier for table in (held, changed)}
        return distances

    def get_price_windows(self, period: int) -> tuple[IntArray, IntArray]:
        """Return the lowest and highest price index [K, P] after each last price, ignoring the counters."""
        if period > 1:
            return self.lowest, self.highest
        lowest, highest = (bound[:, None].repeat(self.lowest.shape[1], axis=1) for bound in self.opening.T)
        set_read_only(lowest, highest)
        return lowest, highest
