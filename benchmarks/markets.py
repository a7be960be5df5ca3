"""Generate seeded random markets unlike the presets: realistic prices, peaks, cycles, kinks, high penalties."""

import numpy as np

from pricing.dp.solve import solve_mdp
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.scenario import Scenario

# Methods were developed on the first seed range. Results are reported only for the second.
DEVELOPMENT_SEEDS, REPORTED_SEEDS = range(10_000, 10_200), range(200)


def _draw_price_response(rng: np.random.Generator, position: np.ndarray) -> np.ndarray:
    """Return the relative demand at each `position` on the price grid, from 0 (lowest price) to 1."""
    steepness, kink_position = rng.uniform(1, 3.5), rng.uniform(0.25, 0.75)
    curves = (
        np.maximum(1 - position * rng.uniform(0.6, 1.2), 0),
        np.exp(-steepness * position),
        (1 + 1.5 * position) ** -steepness,
        1 / (1 + np.exp(3 * steepness * (position - kink_position))),
        np.interp(position, [0, kink_position, 1], [1, rng.uniform(0.7, 0.95), 0.05]),
        (1 - 0.3 * position) * np.where(position < kink_position, 1, rng.uniform(0.15, 0.6)),
    )
    return curves[rng.integers(len(curves))]


def _draw_seasonality(rng: np.random.Generator, horizon: int) -> np.ndarray:
    time = np.arange(1, horizon + 1) / horizon
    peak_time, peak_width, peak_height = rng.uniform(0.2, 1), rng.uniform(0.03, 0.15), rng.uniform(2, 9)
    trends = (
        1 + rng.uniform(-0.7, 2) * time,
        1 + peak_height * np.exp(-(((time - peak_time) / peak_width) ** 2)),
        1 + peak_height * (abs(time - peak_time) < peak_width),
        np.exp(rng.uniform(-2, 2) * time),
        np.exp(0.3 * rng.standard_normal(horizon)),
    )
    weekly_factors = np.resize(np.exp(0.4 * rng.standard_normal(7)), horizon) if rng.random() < 0.35 else 1
    return trends[rng.integers(len(trends))] * weekly_factors


def generate_random_market(
    seed: int, typologies: int | None = None, penalty: float | None = None, max_periods: int = 120
) -> Scenario:
    """Return a random market. Horizon, price count and inventory shrink as `typologies` grows.

    A nonzero `penalty` guarantees at least one target.
    """
    rng = np.random.default_rng([12, seed])
    typology_count = typologies or int(rng.choice([1, 1, 1, 2, 2, 3, 4, 5, 6, 7]))
    max_horizon, max_price_count, max_units = {1: (120, 100, 150), 2: (60, 30, 25), 3: (24, 12, 9)}.get(
        typology_count, (12, 10, 5)
    )
    # A quarter of the markets with over four typologies have too many stock combinations to enumerate.
    max_units *= 4 if typology_count > 4 and rng.random() < 0.25 else 1
    horizon, price_scale = int(rng.integers(4, min(max_horizon, max_periods) + 1)), 10 ** rng.uniform(0.7, 5)
    typology_entries = []
    for _ in range(typology_count):
        units, count = (
            int(rng.integers(max(max_units // 8, 1), max_units + 1)),
            int(rng.integers(4, max_price_count + 1)),
        )
        position, min_price = np.linspace(0, 1, count), price_scale * rng.uniform(0.4, 2.5)
        prices = (min_price * (1 + position * rng.uniform(0.6, 2))).round(2)
        rates, season = _draw_price_response(rng, position), _draw_seasonality(rng, horizon)
        rates *= rng.uniform(0.6, 2.5) * units / (rates.mean() * season.sum())
        demand = {"kind": "table", "rates": rates.tolist(), "season": season.tolist()}
        demand |= {"dispersion": rng.uniform(1.5, 3)} if rng.random() < 0.15 else {}
        salvage = round(min_price * rng.uniform(0, 0.8), 2) if rng.random() < 0.3 else 0
        typology_entries.append({"inventory": units, "prices": prices.tolist(), "salvage": salvage, "demand": demand})
    untargeted_scenario = scenario_from_dict({"horizon": horizon, "typology": typology_entries})
    cumulative_revenue = evaluate_policy(
        untargeted_scenario.world, solve_mdp(untargeted_scenario.world).policy, seasons=500
    ).revenue
    count = int(rng.choice([1, 1, 2, 3] if penalty else [0, 1, 1, 2, 3]))
    targets = [
        {
            "period": int(period),
            "revenue": round(cumulative_revenue[period].mean * rng.uniform(0.6, 1.05), 2),
            "penalty": penalty or float(rng.choice([0.5, 1, 2, 4, 8, 20] if rng.random() < 0.95 else [100, 500])),
        }
        for period in rng.choice(np.arange(1, horizon + 1), count, replace=False)
    ]
    return scenario_from_dict(
        {"name": f"Market {seed}", "horizon": horizon, "typology": typology_entries, "target": targets}
    )


def generate_market_with_rules(seed: int) -> Scenario:
    """Return a random market with price rules, discounting, and fees of up to 20% of each target."""
    rng = np.random.default_rng([13, seed])
    fields = scenario_to_dict(generate_random_market(seed, int(rng.choice([1, 2, 2, 3])), penalty=1.0))
    for entry in fields["typology"]:
        max_step, max_changes = (
            (entry["prices"][-1] - entry["prices"][0]) * rng.uniform(0.15, 0.5),
            int(rng.integers(1, 4)),
        )
        rule_sets = (
            {"max_fall": 0},
            {"max_rise": 0},
            {"max_rise": max_step, "max_fall": max_step},
            {"max_changes": max_changes},
            {},
        )
        entry["price_rules"] = rule_sets[rng.integers(len(rule_sets))]
    for target in fields["target"]:
        target |= {"penalty": float(rng.choice([0, 0, 1])), "fee": round(target["revenue"] * rng.uniform(0.02, 0.2), 2)}
    return scenario_from_dict(fields | {"discount": rng.choice([1, 1 - 0.2 / fields["horizon"]])})


def generate_market_with_effects(seed: int) -> Scenario:
    """Return a random market of up to three typologies with at least one effect. Some only mark down."""
    rng = np.random.default_rng([14, seed])
    fields = scenario_to_dict(generate_random_market(seed, int(rng.choice([1, 1, 2, 2, 3]))))
    typology_entries = fields["typology"]
    while not any(effect_mask := rng.random(3) < [0.45, 0.45, 0.6 * (len(typology_entries) > 1)]):
        pass
    has_rival, has_latent_level, has_substitution = effect_mask
    fields["market"] = {
        "level_spread": has_latent_level * rng.uniform(0.1, 0.8),
        "substitution": has_substitution * rng.uniform(0.2, 1),
    }
    for index, entry in enumerate(typology_entries):
        min_price, price_range = entry["prices"][0], np.ptp(entry["prices"])
        if has_substitution:
            logit_parameters = {
                "beta": rng.uniform(2, 8) / price_range,
                "midpoint": min_price + price_range * rng.uniform(0.2, 0.8),
            }
            rates = entry["demand"].pop("rates")
            entry["demand"] |= {"kind": "logit", "alpha": 1.5 * max(rates), **logit_parameters}
        if has_rival and (index == 0 or rng.random() < 0.3):
            rival_prices = {
                "opening": min_price + price_range * rng.random(),
                "undercut": price_range * rng.uniform(0, 0.15),
            }
            entry["rival"] = rival_prices | {"sensitivity": rng.uniform(1, 10)}
        if rng.random() < 0.15:
            entry["price_rules"] = {"max_rise": 0}
    return scenario_from_dict(fields)
