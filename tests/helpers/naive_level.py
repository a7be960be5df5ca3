"""A reference solver for a latent demand level: Bayes's rule by quadrature, over all sales histories."""

import itertools
from functools import cache

import numpy as np
from scipy import special, stats

from pricing.model.files import scenario_to_dict
from tests.helpers.naive_rules import compute_dependent_demand, is_price_feasible, to_fraction

QUADRATURE_NODE_COUNT = 60


def compute_prior_quadrature(level_spread):
    shape = level_spread**-2
    nodes, weights = special.roots_genlaguerre(QUADRATURE_NODE_COUNT, shape - 1)
    return nodes / shape, weights / weights.sum()


def compute_sales_likelihood(mean, dispersion, stock):
    """Return probabilities indexed by [sold, level]. The last row is censored: P(demand >= stock)."""
    mean = np.maximum(mean, 1e-300)
    distribution = stats.poisson(mean) if dispersion == 1 else stats.nbinom(mean / (dispersion - 1), 1 / dispersion)
    return np.vstack([distribution.pmf(np.arange(stock)[:, None]), distribution.sf(stock - 1)])


def compute_naive_latent_level_value(scenario, policy=None):
    """Return the value of `policy`, or of the optimal policy that observes only prices and sales."""
    fields = scenario_to_dict(scenario)
    horizon, typologies, discount = fields["horizon"], fields["typology"], fields.get("discount", 1)
    levels, weights = compute_prior_quadrature(fields["market"]["level_spread"])
    grids = [[to_fraction(price) for price in typology["prices"]] for typology in typologies]

    @cache
    def get_likelihood(k, mean, stock):
        return compute_sales_likelihood(levels * mean, typologies[k]["demand"].get("dispersion", 1), stock)

    def compute_target_cost(period, revenue):
        missed_targets = [
            t for t in fields.get("target", []) if t["period"] == period and revenue < to_fraction(t["revenue"])
        ]
        return sum(t["penalty"] * (t["revenue"] - revenue) + t.get("fee", 0) for t in missed_targets)

    def compute_weighted_value(history, stock, revenue, joint):
        """Return the value times the probability of `history`; `joint` is that probability jointly with each level."""
        period = len(history) + 1
        if period > horizon:
            remainder = sum(n * typology.get("salvage", 0) for n, typology in zip(stock, typologies, strict=True))
            return joint.sum() * discount ** (horizon - 1) * remainder
        last_prices, feasible_prices = history[-1][0] if history else (None,) * len(stock), []
        for k, grid in enumerate(grids):
            change_count = sum(previous[0][k] != current[0][k] for previous, current in itertools.pairwise(history))
            feasible = [
                p
                for p in grid
                if is_price_feasible(typologies[k].get("price_rules", {}), p, last_prices[k], change_count)
            ]
            feasible_prices.append(feasible if stock[k] else feasible[:1])
        if policy:
            policy_prices = policy.after([([float(p) for p in prices], sold) for prices, sold in history])
            feasible_prices = [
                [to_fraction(p)] if units else feasible
                for p, feasible, units in zip(policy_prices, feasible_prices, stock, strict=True)
            ]
        totals = []
        for prices in itertools.product(*feasible_prices):
            means, total = compute_dependent_demand(fields, period, prices, last_prices, stock), 0.0
            for sold in itertools.product(*(range(units + 1) for units in stock)):
                next_joint = joint * np.prod(
                    [get_likelihood(k, mean, stock[k])[sold[k]] for k, mean in enumerate(means)], axis=0
                )
                if next_joint.sum() > 1e-14:
                    period_revenue = sum(price * units for price, units in zip(prices, sold, strict=True))
                    remainder = tuple(np.subtract(stock, sold).tolist())
                    sales_cost = sum(
                        typology.get("unit_cost", 0) * units for typology, units in zip(typologies, sold, strict=True)
                    )
                    total += (
                        next_joint.sum()
                        * discount ** (period - 1)
                        * float(period_revenue - sales_cost - compute_target_cost(period, revenue + period_revenue))
                    )
                    total += compute_weighted_value(
                        [*history, (prices, sold)], remainder, revenue + period_revenue, next_joint
                    )
            totals.append(total)
        return max(totals)

    return compute_weighted_value([], tuple(typology["inventory"] for typology in typologies), 0, weights)
