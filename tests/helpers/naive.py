"""A reference Bellman recursion with revenue in exact fractions, and random scenarios to test it on."""

import itertools
import math
from fractions import Fraction
from functools import cache
from types import FunctionType

import numpy as np
from scipy import stats

from pricing.model.files import scenario_from_dict
from pricing.model.state_parsing import parse_states


class NaiveSolver:
    def __init__(self, scenario):
        self.scenario = scenario
        self.prices = [
            [Fraction(p).limit_denominator(10**5) for p in sorted(t.listed_prices)] for t in scenario.typologies
        ]
        self.rates = [typology.compute_intensity(scenario.horizon) for typology in scenario.typologies]
        self.initial_state = (1, tuple(typology.inventory for typology in scenario.typologies), Fraction(0))
        self.get_sales_pmf = cache(self._compute_sales_pmf)

    def _compute_sales_pmf(self, k, period, price_index, stock):
        rate, dispersion = self.rates[k][period - 1, price_index], self.scenario.typologies[k].demand.dispersion
        distribution = (
            stats.poisson(rate)
            if dispersion == 1 or rate == 0
            else stats.nbinom(rate / (dispersion - 1), 1 / dispersion)
        )
        return [(sold, distribution.pmf(sold)) for sold in range(stock)] + [(stock, distribution.sf(stock - 1))]

    def compute_q_value(self, value_function, period, stock, revenue, action):
        total = 0.0
        for outcome in itertools.product(*(self.get_sales_pmf(k, period, p, stock[k]) for k, p in enumerate(action))):
            period_revenue = sum(
                self.prices[k][p] * sold for k, (p, (sold, _)) in enumerate(zip(action, outcome, strict=True))
            )
            next_stock = tuple(units - sold for units, (sold, _) in zip(stock, outcome, strict=True))
            cost = sum(t.unit_cost * sold for t, (sold, _) in zip(self.scenario.typologies, outcome, strict=True))
            penalty = sum(
                target.penalty * max(0, target.revenue - float(revenue + period_revenue))
                for target in self.scenario.targets
                if target.period == period
            )
            total += math.prod(probability for _, probability in outcome) * (
                period_revenue - cost - penalty + value_function(period + 1, next_stock, revenue + period_revenue)
            )
        return total

    def build_value_function(self, policy=None):
        """Return V(period, stock, revenue) for `policy`, or for the optimal policy if it is None."""

        @cache
        def compute_state_value(period, stock, revenue):
            if period > self.scenario.horizon:
                return sum(
                    units * typology.salvage for units, typology in zip(stock, self.scenario.typologies, strict=True)
                )
            if isinstance(policy, FunctionType):
                prices_and_grids = zip(policy(period, stock, float(revenue)), self.prices, strict=True)
                actions = [
                    [min(range(len(grid)), key=lambda p: abs(grid[p] - price)) for price, grid in prices_and_grids]
                ]
            elif policy:
                actions = policy.select_action(
                    parse_states(self.scenario.dynamics, period, stock, float(revenue))
                ).tolist()
            else:
                actions = itertools.product(*(range(len(grid)) for grid in self.prices))
            return max(self.compute_q_value(compute_state_value, period, stock, revenue, action) for action in actions)

        return compute_state_value

    def compute_value(self, policy=None):
        return self.build_value_function(policy)(*self.initial_state)


def build_random_scenario(seed, typology_count=None, targets=None):
    """Return a small scenario with unequal price grids and targets off the revenue lattice.

    Some seeds give zero stock, zero demand or very large demand.
    """
    rng = np.random.default_rng(seed)
    typology_count, horizon = typology_count or int(rng.integers(1, 4)), int(rng.integers(1, 5))
    typologies = []
    for _ in range(typology_count):
        prices = rng.choice(
            [0, 0.3, 0.5, 0.75, 1, 1.2, 2, 2.5], rng.integers(1, 5 if typology_count < 3 else 3), replace=False
        )
        rates = rng.uniform(0, 3, len(prices)) * rng.choice([0, 1, 1, 1, 1, 1, 1e6], len(prices))
        demand = {
            "kind": "table",
            "rates": rates.tolist(),
            "growth": rng.uniform(-1, 1),
            "dispersion": rng.choice([1, 1, 2.5]),
        }
        inventory, salvage = int(rng.integers(0, [7, 5, 3][typology_count - 1])), rng.choice([0, 0.4])
        typologies.append({"inventory": inventory, "prices": prices.tolist(), "salvage": salvage, "demand": demand})
    target_count = min(rng.integers(0, 4) if targets is None else targets, horizon)
    targets = [
        {
            "period": int(period) + 1,
            "revenue": round(rng.uniform(0.5, 6), rng.choice([0, 3])),
            "penalty": rng.uniform(0.1, 5),
        }
        for period in rng.choice(horizon, target_count, replace=False)
    ]
    return scenario_from_dict({"horizon": horizon, "typology": typologies, "target": targets})


def build_single_typology_scenario(inventory, horizon, prices, targets=(), **demand):
    typology = {"inventory": inventory, "prices": prices, "demand": demand}
    targets = [dict(zip(("period", "revenue", "penalty"), target, strict=True)) for target in targets]
    return scenario_from_dict({"horizon": horizon, "typology": [typology], "target": targets})
