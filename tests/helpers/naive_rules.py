"""A reference recursion on the scenario file's keys, with price rules, fees, discounting and competitors."""

import itertools
import math
from fractions import Fraction
from functools import cache

import numpy as np
from scipy import stats

from pricing.model.files import scenario_from_dict, scenario_to_dict
from tests.helpers.naive import build_random_scenario


def to_fraction(amount):
    return Fraction(amount).limit_denominator(10**5)


def compute_mean_demand(demand, prices, price_index, period, horizon):
    price, beta = prices[price_index], demand.get("beta", 0) * (1 + demand.get("beta_growth", 0) * period / horizon)
    if demand["kind"] == "table":
        rows = demand["rates"]
        response = (rows[period - 1] if isinstance(rows[0], list) else rows)[price_index]
    elif demand["kind"] == "logit":
        odds = math.exp(beta * (demand["midpoint"] - price))
        response = demand["alpha"] * odds / (1 + odds)
    else:
        response = max(demand["alpha"] - beta * price, 0)
    return response * (1 + demand.get("growth", 0) * period / horizon)


def compute_dependent_demand(fields, period, prices, last_prices, stock):
    """Return each typology's mean demand at level 1, including competitor and substitution effects."""
    typologies, horizon, means = fields["typology"], fields["horizon"], []
    substitution = fields.get("market", {}).get("substitution", 0)

    def compute_odds(k):
        demand = typologies[k]["demand"]
        beta = demand["beta"] * (1 + demand.get("beta_growth", 0) * period / horizon)
        return math.exp(beta * (demand["midpoint"] - prices[k]))

    for k, typology in enumerate(typologies):
        price_index = [to_fraction(price) for price in typology["prices"]].index(prices[k])
        mean = compute_mean_demand(typology["demand"], typology["prices"], price_index, period, horizon)
        if substitution:
            substitute_odds = sum(compute_odds(j) for j in range(len(typologies)) if j != k and stock[j])
            mean *= (1 + compute_odds(k)) / (1 + compute_odds(k) + substitution * substitute_odds)
        if rival := typology.get("rival"):
            floor = rival.get("floor", min(typology["prices"]))
            rival_price = (
                rival["opening"] if last_prices[k] is None else max(floor, last_prices[k] - rival.get("undercut", 0))
            )
            mean *= 2 / (1 + (prices[k] / rival_price) ** rival["sensitivity"])
        means.append(float(mean))
    return means


def is_price_feasible(rules, price, last_price, change_count):
    if last_price is None:
        return "opening" not in rules or price == to_fraction(rules["opening"])
    max_rise, max_fall = (to_fraction(rules.get(name, 10**9)) for name in ("max_rise", "max_fall"))
    return price == last_price or (
        -max_fall <= price - last_price <= max_rise and change_count < rules.get("max_changes", math.inf)
    )


def compute_naive_value(scenario, policy=None):
    """Return the optimal value, or the value of `policy`, whose prices must satisfy the price rules."""
    fields = scenario_to_dict(scenario)
    horizon, typologies, discount = fields["horizon"], fields["typology"], fields.get("discount", 1)
    grids = [[to_fraction(price) for price in typology["prices"]] for typology in typologies]
    rules = [typology.get("price_rules", {}) for typology in typologies]

    @cache
    def compute_sales_pmf(k, mean, stock):
        demand = typologies[k]["demand"]
        dispersion, customers = demand.get("dispersion", 1), demand.get("customers")
        if customers:
            distribution = stats.binom(customers, min(mean / customers, 1))
        else:
            distribution = (
                stats.poisson(mean)
                if dispersion == 1 or mean == 0
                else stats.nbinom(mean / (dispersion - 1), 1 / dispersion)
            )
        return [(sold, distribution.pmf(sold)) for sold in range(stock)] + [(stock, distribution.sf(stock - 1))]

    def compute_target_cost(period, revenue):
        missed_targets = [
            t for t in fields.get("target", []) if t["period"] == period and revenue < to_fraction(t["revenue"])
        ]
        return sum(t["penalty"] * (t["revenue"] - revenue) + t.get("fee", 0) for t in missed_targets)

    def compute_q_value(period, stock, revenue, last_prices, change_counts, prices):
        next_change_counts = tuple(
            n + (old is not None and new != old) for n, old, new in zip(change_counts, last_prices, prices, strict=True)
        )
        total, means = 0.0, compute_dependent_demand(fields, period, prices, last_prices, stock)
        for outcome in itertools.product(*(compute_sales_pmf(k, mean, stock[k]) for k, mean in enumerate(means))):
            period_revenue = sum(price * sold for price, (sold, _) in zip(prices, outcome, strict=True))
            next_stock = tuple(units - sold for units, (sold, _) in zip(stock, outcome, strict=True))
            sales_cost = sum(
                typology.get("unit_cost", 0) * sold for typology, (sold, _) in zip(typologies, outcome, strict=True)
            )
            reward = discount ** (period - 1) * (
                period_revenue - sales_cost - compute_target_cost(period, revenue + period_revenue)
            )
            total += math.prod(probability for _, probability in outcome) * (
                reward
                + compute_state_value(period + 1, next_stock, revenue + period_revenue, prices, next_change_counts)
            )
        return total

    @cache
    def compute_state_value(period, stock, revenue, last_prices, change_counts):
        if period > horizon:
            return discount ** (horizon - 1) * sum(
                n * typology.get("salvage", 0) for n, typology in zip(stock, typologies, strict=True)
            )
        feasible_prices = [
            [price for price in grid if is_price_feasible(rules[k], price, last_prices[k], change_counts[k])]
            for k, grid in enumerate(grids)
        ]
        if policy:
            changes_left = [
                typology_rules.get("max_changes", 0) - change_count
                for typology_rules, change_count in zip(rules, change_counts, strict=True)
            ]
            policy_prices = policy(
                period, stock, float(revenue), [float(price or 0) for price in last_prices], changes_left
            )
            assert all(
                to_fraction(p) in feasible
                for p, feasible, units in zip(policy_prices, feasible_prices, stock, strict=True)
                if units
            )
            feasible_prices = [
                [to_fraction(p)] if units else feasible[:1]
                for p, feasible, units in zip(policy_prices, feasible_prices, stock, strict=True)
            ]
        return max(
            compute_q_value(period, stock, revenue, last_prices, change_counts, prices)
            for prices in itertools.product(*feasible_prices)
        )

    stock = tuple(typology["inventory"] for typology in typologies)
    return compute_state_value(1, stock, Fraction(0), (None,) * len(stock), (0,) * len(stock))


def build_random_extended_scenario(seed, typology_count=None, targets=None):
    """Return a random scenario with a random subset of the extensions to the paper's model."""
    rng, fields = (
        np.random.default_rng([13, seed]),
        scenario_to_dict(build_random_scenario(seed, typology_count, targets)),
    )
    fields["horizon"] = horizon = fields["horizon"] + int(len(fields["typology"]) < 3)
    fields["discount"] = rng.choice([1, 0.9, 0.5])
    for target in fields.get("target", []):
        target |= {"fee": rng.choice([0, 0.7, 4]), "penalty": target["penalty"] * rng.integers(2)}
    for typology in fields["typology"]:
        rule_values = {"max_rise": [0, 0.25, 0.5, 1], "max_fall": [0, 0.2, 0.7], "max_changes": [0, 1, 1, 2]}
        rule_values["opening"] = typology["prices"]
        typology["price_rules"] = {
            name: rng.choice(candidates).item() for name, candidates in rule_values.items() if rng.random() < 0.4
        }
        curve_parameters = {
            "alpha": rng.uniform(1, 4),
            "beta": rng.uniform(0.3, 2),
            "beta_growth": rng.uniform(-0.9, 1),
        }
        typology["demand"] = [
            typology["demand"],
            {"kind": "linear", "growth": 1, **curve_parameters},
            {"kind": "logit", "midpoint": rng.uniform(0, 2), **curve_parameters},
            {"kind": "table", "rates": rng.uniform(0, 3, (horizon, len(typology["prices"]))).tolist()},
        ][rng.integers(4)]
        if rng.random() < 0.3:
            typology["demand"] |= {"customers": int(rng.integers(1, 5)), "dispersion": 1}
    return scenario_from_dict(fields)


def add_random_market_effects(scenario, seed, level=False):
    """Return `scenario` with competitors or substitution, and a latent demand level if `level` is true."""
    rng, fields = np.random.default_rng([14, seed]), scenario_to_dict(scenario)
    has_substitution = len(fields["typology"]) > 1 and rng.random() < 0.6
    fields["market"] = {
        "substitution": has_substitution * rng.choice([0.3, 1]),
        "level_spread": level * rng.uniform(0.2, 1),
    }
    for k, typology in enumerate(fields["typology"]):
        typology["prices"] = [price or 0.05 for price in typology["prices"]]
        if typology.get("price_rules", {}).get("opening") == 0:
            typology["price_rules"]["opening"] = 0.05
        if has_substitution and typology["demand"]["kind"] != "logit":
            logit = {"alpha": rng.uniform(1, 4), "beta": rng.uniform(0.5, 3), "midpoint": rng.uniform(0, 2)}
            typology["demand"] = {"kind": "logit", "dispersion": rng.choice([1, 2.5]), **logit}
        if level:
            typology["demand"].pop("customers", None)
        if rng.random() < 0.4 or not (k or has_substitution or level):
            typology["rival"] = {"opening": rng.uniform(0.5, 2), "sensitivity": rng.uniform(0.5, 8)}
            typology["rival"] |= {name: rng.uniform(0.05, 0.6) for name in ("undercut", "floor") if rng.random() < 0.6}
    return scenario_from_dict(fields)
