"""Sequential information relaxation: groups of typologies set their prices one after another within a period.

Evaluating every combination of prices costs the product of the price counts. Suppose instead that each group
observes the sales of the preceding groups before it sets its prices. The Bellman update then factors as

    V_t = B_1 B_2 ... B_G W,   (B_g W)(n, r) = max over group g's prices of E[p.S + W(n - S, r + p.S)]

which costs only the sum over groups. The extra information makes V an upper bound on the optimum. Unlike the
Lagrangian bound, it includes the full risk of missing a target.

A feasible policy sets all prices simultaneously, so each group charges the prices that are optimal if it moves first.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pricing.dp.kernels.joint import NextValueTable
from pricing.model.dynamics import Dynamics
from pricing.utils.arrays import IntArray

TypologyGroup = tuple[int, ...]  # typology indices
# The operator B_g: maps the values after a group's sales to the values before them and the group's joint actions.
GroupUpdate = Callable[[TypologyGroup, NextValueTable], tuple[NextValueTable, IntArray]]


def partition_typologies(dynamics: Dynamics, group_count: int) -> tuple[TypologyGroup, ...]:
    """Partition the typologies into `group_count` groups with about equal numbers of price combinations."""
    groups: list[list[int]] = [[] for _ in range(group_count)]
    for k in np.argsort(-dynamics.price_counts, kind="stable").tolist():
        min(groups, key=lambda group: (math.prod(dynamics.price_counts[group].tolist()), len(group))).append(k)
    # Later groups can compensate for earlier sales, which loosens the bound, so the groups with the least revenue come
    # last.
    max_revenues = dynamics.inventory * dynamics.prices[:, -1]
    return tuple(tuple(sorted(group)) for group in sorted(groups, key=lambda group: -max_revenues[group].sum()))


def count_group_updates(group_count: int) -> list[int]:
    """Return how many times each group's update is applied when every group moves first once."""
    if group_count == 1:
        return [1]
    return [
        1 + update_count
        for half in (group_count // 2, group_count - group_count // 2)
        for update_count in count_group_updates(half)
    ]


def generate_first_mover_tables(
    groups: tuple[TypologyGroup, ...], next_table: NextValueTable, update: GroupUpdate
) -> Iterator[tuple[TypologyGroup, NextValueTable]]:
    """Yield each group with its continuation table as the first mover, starting with the order of `groups`.

    Each half of the groups shares the other half's updates, so G groups need about G log G updates rather than G^2.
    """
    if len(groups) == 1:
        yield groups[0], next_table
        return
    halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    for leading, following in (halves, halves[::-1]):
        values = next_table
        for group in reversed(following):
            values, _ = update(group, values)
        yield from generate_first_mover_tables(leading, values, update)
