"""The states in one heatmap cell. The cell's price is their probability-weighted mean."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.rollouts import roll_out_policy
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray, IntArray
from pricing.views.heatmap import HeatmapGrid, is_averaged
from pricing.views.states import build_constraint_columns


class HeatmapCell(NamedTuple):
    """A cell's states in descending order of probability. It is empty if the policy never reaches the cell."""

    states: States
    probability: FloatArray  # of visiting each state
    price: FloatArray  # of the displayed typology
    by_revenue: bool  # if False, each state represents all revenues and holds the most probable one

    @property
    def weight(self) -> FloatArray:
        return self.probability / self.probability.sum()

    @property
    def mean_price(self) -> float:
        return float(self.weight @ self.price)

    def get_price_distribution(self) -> pd.Series:
        return pd.Series(self.weight).groupby(self.price).sum()

    def find_state_index(self, state: States) -> int | None:
        is_match = ((self.states.stock == state.stock) & (self.states.constraint_state == state.constraint_state)).all(
            axis=1
        )
        if self.by_revenue:
            is_match &= self.states.ticks == state.ticks
        if state.history and self.states.history and state.history.node is self.states.history.node:
            is_match &= self.states.history.rows == state.history.rows
        return int(is_match.argmax()) if is_match.any() else None

    def build_table(self, labels: list[str]) -> pd.DataFrame:
        stocks = {f"stock of {label}": column for label, column in zip(labels, self.states.stock.T, strict=True)}
        revenue = self.states.revenue if self.by_revenue else "any"
        state_columns = {"revenue_so_far": revenue} | build_constraint_columns(
            self.states, [f" of {label}" for label in labels]
        )
        value_columns = {"chance": self.probability, "weight": self.weight, "price": self.price}
        return pd.DataFrame({"period": self.states.period} | stocks | state_columns | value_columns)


def build_heatmap_cell(result: Result, k: int, period: int, units: int) -> HeatmapCell:
    """Return the cell at `period` and stock `units`, from the same trajectories as the heatmap."""
    dynamics = result.scenario.dynamics
    steps = roll_out_policy(result.scenario.world, result.policy, result.evaluation.seasons)
    states, probability, actions, _ = next(step for step in steps if step.states.period == period)
    assert actions is not None
    grid = HeatmapGrid(dynamics, k)
    # If the price depends only on the typology's stock, a heatmap row is one stock level, not a bin.
    is_single_stock = not is_averaged(result, "price")
    in_cell = (
        states.stock[:, k] == units
        if is_single_stock
        else grid.get_row_index(states.stock[:, k]) == grid.get_row_index(units)
    )
    order = np.flatnonzero(in_cell)[np.argsort(-probability[in_cell], kind="stable")]
    states, price_indexes = states.take(order), actions[order, k]
    state_keys = states.typology_rows
    # After the last target revenue is irrelevant, but an agent's price may still depend on it.
    by_revenue = (
        any(target.period >= period for target in dynamics.targets)
        or dynamics.keeps_history
        or _depends_on_revenue(state_keys, price_indexes)
    )
    # Equal states may have different posteriors of the latent level, and therefore different prices.
    _, first_indexes, group = np.unique(
        np.column_stack([state_keys, states.ticks * by_revenue, price_indexes]),
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    group_probabilities = np.bincount(group, probability[order], len(first_indexes))
    group_order = np.argsort(-group_probabilities, kind="stable")
    representatives = first_indexes[group_order]
    return HeatmapCell(
        states.take(representatives),
        group_probabilities[group_order],
        dynamics.prices[k, price_indexes[representatives]],
        by_revenue,
    )


def _depends_on_revenue(state_keys: IntArray, price_indexes: IntArray) -> bool:
    """Return whether states that differ only in revenue have different prices."""
    return len(np.unique(np.column_stack([state_keys, price_indexes]), axis=0)) > len(np.unique(state_keys, axis=0))
