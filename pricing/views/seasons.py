"""Simulated or played seasons as a table by period."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from pricing.evaluation.rollouts import TrajectoryStep
from pricing.model.dynamics import Dynamics, Transition
from pricing.model.scenario import Scenario
from pricing.model.states import States


def iter_transitions(dynamics: Dynamics, steps: Iterable[TrajectoryStep]) -> Iterator[tuple[States, Transition]]:
    """Yield the states and the transition of each period in sampled trajectories."""
    for states, _, actions, sold in steps:
        if actions is not None and sold is not None:
            yield states, dynamics.step(states, actions, sold)


def build_seasons_table(scenario: Scenario, transitions: Iterable[tuple[States, Transition]]) -> pd.DataFrame:
    """Return a row per season, period and typology. The last three columns are totals over the typologies."""
    dynamics, reward = scenario.dynamics, np.zeros(1)
    names: tuple[str, ...] = ("price", "rival_price", "sold", "stock_left", "revenue", "cost")
    names += ("revenue_so_far", "penalty", "reward_so_far")
    by_period = []
    for states, transition in transitions:
        price, reward = dynamics.prices[dynamics.typology_indexes, transition.action], reward + transition.reward
        per_typology = (
            np.where(states.stock > 0, price, np.nan),
            states.rival_price,
            transition.sold,
            transition.next_states.stock,
        )
        revenue = dynamics.ticks_to_money(
            transition.sold * dynamics.price_ticks[dynamics.typology_indexes, transition.action]
        )
        totals = (
            np.broadcast_to(total[:, None], price.shape)
            for total in (transition.next_states.revenue, transition.penalty, reward)
        )
        by_period.append((*per_typology, revenue, transition.sold * dynamics.unit_cost, *totals))
    columns = [np.stack(column, axis=1) for column in zip(*by_period, strict=True)] or [np.zeros((0, 0, 0))] * len(
        names
    )
    season, period, k = np.indices(columns[0].shape).reshape(3, -1)
    index = {"season": season + 1, "period": period + 1, "typology": pd.Index(scenario.labels)[k]}
    table = pd.DataFrame(index | {name: column.ravel() for name, column in zip(names, columns, strict=True)})
    return table.drop(
        columns=["rival_price"] * (not dynamics.has_rival.any()) + ["cost"] * (not dynamics.unit_cost.any())
    )
