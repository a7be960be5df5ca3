"""The decomposition of a played season's reward into decision regret and demand noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.value_function import ValueQuery, can_evaluate_exactly, compute_values_to_go
from pricing.game.season import Game, Turn
from pricing.model.formatting import NumberFormatter, round_preserving_sum
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import ComputeBudget


class Debrief(NamedTuple):
    """The decomposition reward = optimal_value - total_regret + noise."""

    reward: float
    optimal_value: float  # the optimal policy's expected reward
    periods: pd.DataFrame  # period, chosen_by, price, best_price, expected_cost
    exact: bool

    @property
    def total_regret(self) -> float:
        return float(self.periods["expected_cost"].sum())

    @property
    def noise(self) -> float:
        return self.reward - self.optimal_value + self.total_regret

    def round_terms(self, decimals: int) -> Debrief:
        """Round the terms to `decimals` so that the decomposition still holds."""
        periods = self.periods.assign(expected_cost=round_preserving_sum(self.periods["expected_cost"], decimals))
        return Debrief(round(self.reward, decimals), round(self.optimal_value, decimals), periods, self.exact)


class DecisionCosts(NamedTuple):
    """One season's regret by period: Q*(state, optimal action) - Q*(state, chosen action)."""

    optimal_actions: IntArray  # [T, K]
    total: FloatArray  # [T]
    penalty_part: FloatArray  # [T]: the part of `total` that is due to target penalties


def compute_decision_costs(
    games: Sequence[Game], optimal: Result, compute_budget: ComputeBudget
) -> list[DecisionCosts]:
    """Return the regret of finished `games` of one scenario.

    Simulated values are computed for each game separately, so that identical play has identical costs.
    """
    mdp, dynamics, game_count = optimal.scenario.world, optimal.scenario.dynamics, len(games)
    if game_count > 1 and not can_evaluate_exactly(mdp, optimal.policy, compute_budget):
        return [costs for game in games for costs in compute_decision_costs([game], optimal, compute_budget)]
    states, starts, optimal_actions = dynamics.make_initial_states(game_count), [], []
    for turns in zip(*(game.turns for game in games), strict=True):
        actions, sold = np.vstack([turn.action for turn in turns]), np.vstack([turn.transition.sold for turn in turns])
        optimal_actions.append(optimal.policy.select_action(states))
        starts.append(
            ValueQuery(
                states.take(np.tile(np.arange(game_count), 2)), np.vstack([optimal_actions[-1], actions]), game_count
            )
        )
        states = dynamics.step(states, actions, sold).next_states
    values = compute_values_to_go(mdp, optimal.policy, starts, compute_budget)
    total = np.maximum([value.reward[:game_count] - value.reward[game_count:] for value in values], 0)
    penalty_part = np.array([value.penalty[game_count:] - value.penalty[:game_count] for value in values])
    return list(map(DecisionCosts, np.stack(optimal_actions, axis=1), total.T, penalty_part.T, strict=True))


def has_exact_costs(optimal: Result, compute_budget: ComputeBudget) -> bool:
    return optimal.reference.exact and can_evaluate_exactly(optimal.scenario.world, optimal.policy, compute_budget)


def format_turn_prices(turn: Turn, action: IntArray) -> str:
    """Format the prices of `action`, with a dash for each typology that had no stock in `turn`."""
    space = turn.state.space
    formatter, prices = NumberFormatter(space), space.prices[space.typology_indexes, action]
    return " / ".join(
        formatter.format_price(k, price) if turn.state.stock[0, k] else "–" for k, price in enumerate(prices)
    )


def build_debrief(game: Game, optimal: Result) -> Debrief:
    """Decompose the reward of a finished `game`. The noise is the residual after the regret."""
    compute_budget = optimal.config.compute_budget
    (costs,) = compute_decision_costs([game], optimal, compute_budget)
    rows = [
        (
            turn.state.period,
            turn.chosen_by,
            format_turn_prices(turn, turn.action[0]),
            format_turn_prices(turn, optimal_action),
            cost,
        )
        for turn, optimal_action, cost in zip(game.turns, costs.optimal_actions, costs.total.tolist(), strict=True)
    ]
    periods = pd.DataFrame(rows, columns=["period", "chosen_by", "price", "best_price", "expected_cost"])
    return Debrief(game.reward, optimal.reward.value, periods, has_exact_costs(optimal, compute_budget))
