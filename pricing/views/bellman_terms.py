"""The terms of the Bellman equation for each price in one state."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.value_function import (
    ValueQuery,
    can_evaluate_exactly,
    compute_values_to_go,
    get_revenue_and_cost,
)
from pricing.model.sales_distribution import get_expected_sales
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.utils.errors import InputError
from pricing.views.paths import subsample_indexes

MAX_PRICES = 41


class BellmanTerms(NamedTuple):
    prices: pd.DataFrame  # price, revenue_now, any cost_now, future_value, expected_penalty, total, chosen_by
    optimal_row: int  # the row of the price that DP chooses
    unit_value: float  # V(N) - V(N - 1)
    is_exact: bool
    product_revenue: float  # the explained product's part of `revenue_now` in `optimal_row`

    @property
    def best_row(self) -> int:
        """The row with the highest total. Only approximate values can make it differ from `optimal_row`."""
        totals = self.prices["total"].to_numpy()
        return self.optimal_row if np.isclose(totals.max(), totals[self.optimal_row], 1e-9) else int(totals.argmax())


def compute_bellman_terms(optimal: Result, others: Sequence[Result], k: int, state: States) -> BellmanTerms:
    """Evaluate typology `k`'s feasible prices in `state`. All other and later prices follow `optimal`."""
    mdp, dynamics, compute_budget = optimal.scenario.world, optimal.scenario.dynamics, optimal.config.compute_budget
    optimal_action = optimal.policy.select_action(state)
    actions_by_title = {}
    for result in (candidate for candidate in (optimal, *others) if not candidate.policy.is_stateful):
        with suppress(InputError):  # a user's rule may have no price for another method's state
            actions_by_title[result.title] = int(result.policy.select_action(state)[0, k])
    lowest, highest = (int(bound[0, k]) for bound in state.action_bounds)
    price_indexes = np.union1d(
        lowest + subsample_indexes(highest - lowest + 1, MAX_PRICES), list(actions_by_title.values())
    )
    # The last row is the same state with one unit fewer.
    decremented_state = state.decrement_stock(k)
    states = States.concatenate([state.repeat(len(price_indexes)), decremented_state])
    actions = np.vstack(
        [
            np.where(dynamics.typology_indexes == k, price_indexes[:, None], optimal_action),
            optimal.policy.select_action(decremented_state),
        ]
    )
    (values,) = compute_values_to_go(mdp, optimal.policy, [ValueQuery(states, actions)], compute_budget)
    expected_sales = get_expected_sales(*mdp.get_state_distributions(states, actions), states.stock)
    revenue, cost = get_revenue_and_cost(dynamics, state.period, actions, expected_sales)
    prices = pd.DataFrame(
        {
            "price": dynamics.prices[k, price_indexes],
            "revenue_now": revenue[:-1],
            **({"cost_now": cost[:-1]} if dynamics.unit_cost.any() else {}),
            "future_value": (values.income - revenue + cost)[:-1],
            "expected_penalty": values.penalty[:-1],
            "total": values.reward[:-1],
            "chosen_by": [
                ", ".join(title for title, action in actions_by_title.items() if action == price_index)
                for price_index in price_indexes
            ],
        }
    )
    row = int(np.searchsorted(price_indexes, optimal_action[0, k]))
    exact = optimal.reference.exact and can_evaluate_exactly(mdp, optimal.policy, compute_budget)
    product_revenue = expected_sales[row, k] * dynamics.get_unit_revenues(state.period)[k, optimal_action[0, k]]
    return BellmanTerms(prices, row, float(values.reward[row] - values.reward[-1]), exact, float(product_revenue))


def round_bellman_terms(prices: pd.DataFrame, decimals: int) -> pd.DataFrame:
    """Round the terms so that each row still sums to its total. `future_value` absorbs the rounding error."""
    terms = prices.round(dict.fromkeys(("revenue_now", "cost_now", "expected_penalty", "total"), decimals))
    reward_now = terms["revenue_now"] - terms.get("cost_now", 0)
    return terms.assign(future_value=terms["total"] - reward_now + terms["expected_penalty"])
