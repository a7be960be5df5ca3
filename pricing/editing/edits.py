"""Scenario edits that change more than one entry. Each returns a validated copy."""

from contextlib import suppress
from typing import Any

import numpy as np

from pricing.model.demand import CURVES, TIME_FACTORS, Table
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.paths import with_value
from pricing.model.price_rules import PriceRules
from pricing.model.scenario import Scenario
from pricing.utils.errors import InputError

# The (max_rise, max_fall) of each direction. None sets no limit, and preserves an existing positive one.
DIRECTIONS: dict[str, tuple[float | None, float | None]] = {
    "Free": (None, None),
    "Only down": (0, None),
    "Only up": (None, 0),
    "Not at all": (0, 0),
}
# The key path that selects `with_scale` in a sweep. It is not a file key.
SCALE_PATH = ("scale",)


def _round_significant(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.4g}") if abs(value) > 1e-8 else 0.0)(values).tolist()


def with_horizon(scenario: Scenario, horizon: int) -> Scenario:
    """Set the horizon. Per-period rows are truncated or padded with the last; late targets move up in order."""
    fields = scenario_to_dict(scenario)
    fields["horizon"] = max_period = horizon
    if 0 < horizon < len(scenario.targets):
        raise InputError(f"{len(scenario.targets)} targets need as many periods. Remove a target first.")
    for target in sorted(fields.get("target", []), key=lambda target: -target["period"]):
        target["period"] = max(min(target["period"], max_period), 1)
        max_period = target["period"] - 1
    for entry, typology in zip(fields["typology"], scenario.typologies, strict=True):
        by_period = isinstance(typology.demand, Table) and typology.demand.is_per_period
        for name in ("season", "rates") if by_period else ("season",):
            if rows := entry["demand"].get(name):
                entry["demand"][name] = (rows + rows[-1:] * min(horizon, 100_000))[: max(horizon, 1)]
    return scenario_from_dict(fields)


def restore_horizon(scenario: Scenario, longer: Scenario) -> Scenario:
    """Undo `with_horizon(longer, scenario.horizon)`: restore the periods and rows that have not been edited since.

    Return `scenario` if it has other targets or typologies, or if restored periods would collide.
    """
    with suppress(InputError, ValueError):
        if longer.horizon > scenario.horizon:
            current, shortened, original, restored = map(
                _get_period_entries,
                (
                    scenario_to_dict(scenario),
                    scenario_to_dict(with_horizon(longer, scenario.horizon)),
                    scenario_to_dict(longer),
                    fields := scenario_to_dict(with_horizon(scenario, longer.horizon)),
                ),
            )
            for entry, shortened_entry, original_entry, result in zip(
                current, shortened, original, restored, strict=True
            ):
                for name in entry.keys() & {"period", "season", "rates"}:
                    if entry[name] == shortened_entry.get(name):
                        result[name] = original_entry[name]
            return scenario_from_dict(fields)
    return scenario


def _get_period_entries(fields: dict[str, Any]) -> list[dict[str, Any]]:
    return [*fields.get("target", []), *(entry["demand"] for entry in fields["typology"])]


def with_scale(scenario: Scenario, factor: float) -> Scenario:
    """Multiply inventory, demand, customers, targets and fees by `factor`. Prices and periods are unchanged."""
    if not factor > 0:
        raise InputError(f"scale: should be above 0, not {factor}.")
    fields = scenario_to_dict(scenario)
    for entry, typology in zip(fields["typology"], scenario.typologies, strict=True):
        demand = {name: value for name, value in entry["demand"].items() if name not in TIME_FACTORS}
        demand["season"] = (factor * typology.demand.compute_time_factors(scenario.horizon)).tolist()
        demand |= {"customers": round(factor * demand["customers"])} if "customers" in demand else {}
        entry |= {"inventory": round(factor * typology.inventory), "demand": demand}
    for target in fields.get("target", []):
        target |= {name: float(f"{factor * target[name]:.12g}") for name in target.keys() & {"revenue", "fee"}}
    return scenario_from_dict(fields)


def with_prices(scenario: Scenario, k: int, prices: Any) -> Scenario:
    """Set typology `k`'s prices, interpolating table rates and moving the opening price to the nearest one."""
    typology, path = scenario.typologies[k], ("typology", k)
    entry = typology.model_dump() | {"prices": prices}
    placeholder_entry = entry | {"demand": {"kind": "logit", "alpha": 0, "beta": 0, "midpoint": 0}, "price_rules": {}}
    new_prices = with_value(scenario, path, placeholder_entry).typologies[k].listed_prices
    if isinstance(typology.demand, Table):
        order = np.argsort(typology.listed_prices)
        rows = [
            np.interp(new_prices, typology.listed_prices[order], np.array(row)[order]).tolist()
            for row in typology.demand.rows
        ]
        entry["demand"]["rates"] = rows if typology.demand.is_per_period else rows[0]
    if typology.price_rules.opening is not None:
        entry["price_rules"]["opening"] = float(new_prices[abs(new_prices - typology.price_rules.opening).argmin()])
    return with_value(scenario, path, entry)


def with_demand_kind(scenario: Scenario, k: int, kind: str) -> Scenario:
    """Replace typology `k`'s demand curve with one of `kind` that is fitted to it."""
    typology = scenario.typologies[k]
    fields = CURVES[kind].fit_parameters(
        typology.listed_prices, np.maximum(typology.demand.compute_response(typology.listed_prices), 1e-9)
    )
    retained_fields = typology.demand.model_dump(include=CURVES[kind].model_fields.keys() - fields.keys())
    demand = retained_fields | {"kind": kind} | {name: _round_significant(value) for name, value in fields.items()}
    return with_value(scenario, ("typology", k, "demand"), demand)


def with_substitution(scenario: Scenario, substitution: float) -> Scenario:
    """Set `substitution`. It requires logit demand, so other curves are replaced with a fitted logit."""
    for k, typology in enumerate(scenario.typologies):
        if substitution and typology.demand.kind != "logit":
            scenario = with_demand_kind(scenario, k, "logit")
    return with_value(scenario, ("market", "substitution"), substitution)


def with_table_by_period(scenario: Scenario, k: int) -> Scenario:
    """Replace typology `k`'s demand curve with an equivalent table of rates by period."""
    typology = scenario.typologies[k]
    rates = _round_significant(typology.demand.compute_intensity(typology.listed_prices, scenario.horizon))
    demand = typology.demand.model_dump(include={"dispersion", "customers"}) | {"kind": "table", "rates": rates}
    return with_value(scenario, ("typology", k, "demand"), demand)


def with_price_rule(scenario: Scenario, k: int, **changes: float | None) -> Scenario:
    """Update typology `k`'s price rules. A value of None removes the rule."""
    rules = scenario.typologies[k].price_rules.model_dump() | changes
    return with_value(scenario, ("typology", k, "price_rules"), rules)


def get_price_direction(rules: PriceRules) -> str:
    forbidden = tuple(0 if step == 0 else None for step in (rules.max_rise, rules.max_fall))
    return next(name for name, steps in DIRECTIONS.items() if steps == forbidden)


def with_direction(scenario: Scenario, k: int, direction: str) -> Scenario:
    price_rules, (rise, fall) = scenario.typologies[k].price_rules, DIRECTIONS[direction]
    rise, fall = (
        current_limit or None if new_limit is None else new_limit
        for new_limit, current_limit in ((rise, price_rules.max_rise), (fall, price_rules.max_fall))
    )
    return with_price_rule(scenario, k, max_rise=rise, max_fall=fall)


def with_shared_rules(scenario: Scenario, k: int) -> Scenario:
    """Copy typology `k`'s price rules, except the opening, to all typologies, scaling steps by grid spacing."""
    shared_rules = scenario.typologies[k].price_rules.model_dump(exclude={"opening"})
    fields = scenario_to_dict(scenario)
    mean_spacings = [float(np.diff(grid).mean()) if len(grid) > 1 else 0.0 for grid in scenario.dynamics.price_grids]
    for entry, spacing in zip(fields["typology"], mean_spacings, strict=True):
        scale = spacing / mean_spacings[k] if spacing and mean_spacings[k] else 1
        steps = {
            name: float(f"{shared_rules[name] * scale:.9g}") for name in ("max_rise", "max_fall") if shared_rules[name]
        }
        entry["price_rules"] = entry.get("price_rules", {}) | shared_rules | steps
    return scenario_from_dict(fields)


def without_price_rules(scenario: Scenario) -> Scenario:
    fields = scenario_to_dict(scenario)
    return scenario_from_dict(fields | {"typology": [entry | {"price_rules": {}} for entry in fields["typology"]]})


def with_time_factor(scenario: Scenario, k: int, name: str) -> Scenario:
    """Replace typology `k`'s time factor with one of type `name` that is fitted to it."""
    curve = scenario.typologies[k].demand
    factors, periods = curve.compute_time_factors(scenario.horizon), np.arange(1, scenario.horizon + 1)
    log_factors = np.log(np.maximum(factors, 1e-3))
    fitted_values = {
        "growth": round(float(factors[-1]) - 1, 2),
        "season": _round_significant(factors),
        "log_quadratic": np.linalg.lstsq(np.vander(periods, 3), log_factors)[0].round(6).tolist(),
    }
    demand = curve.model_dump(exclude=set(TIME_FACTORS)) | {name: fitted_values[name]}
    return with_value(scenario, ("typology", k, "demand"), demand)


def with_copy_of_typology(scenario: Scenario, k: int) -> Scenario:
    typologies = scenario_to_dict(scenario)["typology"]
    return with_value(scenario, ("typology",), [*typologies, typologies[k] | {"name": ""}])


def with_new_target(scenario: Scenario) -> Scenario:
    """Add a target in the unused period nearest 70% of the horizon, at the pro-rata revenue of mean prices."""
    unused_periods = set(range(1, scenario.horizon + 1)) - {target.period for target in scenario.targets}
    if not unused_periods:
        raise InputError("Every period has a target already.")
    period, dynamics = min(unused_periods, key=lambda t: (abs(t - 0.7 * scenario.horizon), t)), scenario.dynamics
    revenue = float(f"{dynamics.inventory @ dynamics.prices.mean(axis=1) * period / scenario.horizon:.2g}")
    target = {"period": period, "revenue": revenue, "penalty": 1.0}
    return with_value(scenario, ("target",), [*scenario_to_dict(scenario).get("target", []), target])
