"""Counters that price rules add to the state, in addition to the last price.

A counter equals `max_value` after period 1. Each later period holds or changes the price, and updates the counter
within 0..max_value. Its meaning must not depend on the horizon, so that the remaining periods can be solved alone.
A change must never permit more actions than a hold, which lets the solver use a sliding-window maximum.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pricing.utils.arrays import BoolArray, IntArray

LabelAndHelp = tuple[str, str]  # a control's label and help text


@dataclass(frozen=True, eq=False)
class ConstraintCounter(ABC):
    max_value: IntArray  # [K]; 0 for a typology that does not track this counter

    name: ClassVar[str]  # the table column name and the keyword argument
    control_text: ClassVar[LabelAndHelp]
    rule_control_text: ClassVar[LabelAndHelp]

    @staticmethod
    @abstractmethod
    def get_max_value(limit: int, horizon: int) -> int:
        """Return the counter's maximum for the rule's `limit`, or 0 if `limit` cannot bind within `horizon`."""

    @abstractmethod
    def allows_change(self, count: IntArray) -> BoolArray: ...

    @abstractmethod
    def get_next_count(self, count: IntArray, changed: bool) -> IntArray: ...

    @staticmethod
    @abstractmethod
    def format_count(count: str) -> str: ...

    @staticmethod
    @abstractmethod
    def format_rule(limit: int) -> str: ...

    def get_max_changes(self, count: IntArray, period_count: int) -> IntArray:
        """Return the maximum number of price changes in `period_count` periods that is consistent with `count`."""
        return np.full(count.shape, period_count)

    @staticmethod
    def get_remaining_limit(limit: int, count: float) -> int:
        """Return the rule's limit for the subproblem of the remaining periods."""
        return limit


class ChangesLeft(ConstraintCounter):
    name = "changes_left"
    control_text = "Changes left", "How many more times the price may change."
    rule_control_text = "Number of changes", "How often the price may change in a season."

    @staticmethod
    def get_max_value(limit: int, horizon: int) -> int:
        return limit if limit < horizon - 1 else 0

    def allows_change(self, count: IntArray) -> BoolArray:
        return count > 0

    def get_next_count(self, count: IntArray, changed: bool) -> IntArray:
        return count - changed

    @staticmethod
    def format_count(count: str) -> str:
        return f"{count} change{'s' * (count != '1')} left"

    @staticmethod
    def format_rule(limit: int) -> str:
        return f"at most {limit:,} change{'s' * (limit != 1)}"

    def get_max_changes(self, count: IntArray, period_count: int) -> IntArray:
        return self.max_value - count

    @staticmethod
    def get_remaining_limit(limit: int, count: float) -> int:
        return int(min(limit, count))
