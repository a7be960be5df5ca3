"""The numeric scenario parameters that sliders control, and their ranges."""

import math
from typing import NamedTuple

import numpy as np

from pricing.model.demand import CURVES, Sloped
from pricing.model.paths import KeyPath
from pricing.model.price_rules import COUNTER_TYPES
from pricing.model.rival import Rival
from pricing.model.scenario import Scenario

MAX_PENALTY, MAX_SLIDER_SENSITIVITY = 20.0, 12.0
CURVE_RANGE_FACTORS = (0.5, 1.5)
GROWTH_RANGE, BETA_GROWTH_RANGE = (-1.0, 3.0), (-0.9, 1.0)


class Parameter(NamedTuple):
    path: KeyPath
    label: str
    help: str
    value: float
    low: float
    high: float
    step: float  # an int for an integer parameter


# The label and help text of each control.
CONTROL_TEXTS = {
    "horizon": ("Periods T", "The length of the selling season."),
    "inventory": ("Stock N", "The initial inventory of this product. There is no restocking."),
    "salvage": ("Salvage value", "What a unit is worth if it is unsold at the end."),
    "unit_cost": ("Unit cost", "Paid for each unit sold. It lowers the reward, and targets still count revenue."),
    "alpha": ("Demand level α", "Higher means more customers at every price."),
    "beta": ("Price sensitivity β", "Higher means that demand falls faster as the price rises."),
    "choke": ("Choke price", "The price at which demand reaches zero."),
    "midpoint": ("Midpoint price", "The price at which half of those who look will buy."),
    "beta_growth": ("Growth of β", "β in period t is multiplied by 1 + h t/T. Below 0, late buyers pay more."),
    "customers": (
        "Customers a period",
        "Mean demand is unchanged, but is capped at this number. Fewer customers lower the variance of sales.",
    ),
    "direction": ("Prices move", "Only down is a clearance sale. Only up protects those who bought early."),
    "opening": ("Opening price", "The price that must be charged in period 1."),
    "max_rise": ("Largest step up", "From one period to the next, in money."),
    "max_fall": ("Largest step down", "From one period to the next, in money."),
    **{rule: counter_class.rule_control_text for rule, counter_class in COUNTER_TYPES.items()},
    "discount": ("Discount factor", "What next period's money is worth now. Targets count money as it is earned."),
    "fee": ("Fee for a miss", "A fixed cost that is paid once if the target is missed at all, however narrowly."),
    "growth": ("Growth g", "Demand in period t is multiplied by 1 + g t/T."),
    "dispersion": ("Dispersion", "The variance of demand over its mean. 1 is Poisson; more is negative binomial."),
    "rival sensitivity": (
        "Cross-price sensitivity",
        "How much demand falls when our price is above a competitor's. 0 means no competitor.",
    ),
    "rival undercut": ("Competitor undercuts by", "The competitor charges this much less than we did last period."),
    "rival floor": ("Competitor's lowest price", "The competitor never charges less than this."),
    "rival opening": ("Competitor's opening price", "The competitor's price in period 1."),
    "substitution": (
        "Substitution",
        "How far the products share their customers. Above 0, demand follows a logit model.",
    ),
    "level_spread": (
        "Level spread",
        "Each season has a latent demand level: an unobserved multiplier with mean 1 and this standard deviation.",
    ),
    "penalty": (
        "Penalty μ",
        "The penalty μ is the cost per unit of revenue short of the target. With μ = 2, a shortfall of 10 costs 20.",
    ),
    "revenue": ("Revenue target", "The revenue to reach by the end of the target's period."),
    "period": ("Target period τ", "The target is checked once this period's sales are counted."),
}


def get_parameters(scenario: Scenario, reference: Scenario | None = None) -> dict[KeyPath, Parameter]:
    """Return the adjustable parameters by path. Ranges come from `reference`, so that edits do not move them."""
    reference = reference or scenario
    by_path: dict[KeyPath, Parameter] = {}

    def add_parameter(path: KeyPath, value: float, low: float, high: float) -> None:
        name = "rival " * ("rival" in path) + str(path[-1])
        label, help_text = CONTROL_TEXTS.get(name, (name.capitalize(), "A parameter of the demand curve."))
        low, high = min(low, value), max(high, value)
        if isinstance(value, int):
            by_path[path] = Parameter(path, label, help_text, value, int(low), max(int(high), int(low) + 1), 1)
            return
        step = 10.0 ** math.floor(math.log10((high - low or 1) / 25))
        low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
        low, high = min(float(f"{low:.10g}"), value), max(float(f"{high:.10g}"), value)
        by_path[path] = Parameter(path, label, help_text, value, low, max(high, low + step), step)

    for j, target in enumerate(scenario.targets):
        reference_value = reference.targets[j].revenue if j < len(reference.targets) else 0
        reference_fee = reference.targets[j].fee if j < len(reference.targets) else 0
        max_costs = {
            "penalty": MAX_PENALTY,
            "fee": 4 * reference_fee or reference_value or reference.dynamics.max_revenue,
        }
        # The first parameter is the default of a sweep.
        for name in ("fee", "penalty") if reference_fee else ("penalty", "fee"):
            add_parameter(("target", j, name), getattr(target, name), 0, max_costs[name])
        add_parameter(
            ("target", j, "revenue"), target.revenue, 0, 1.5 * reference_value or reference.dynamics.max_revenue
        )
        add_parameter(("target", j, "period"), target.period, 1, scenario.horizon)
    for k, typology in enumerate(scenario.typologies):
        reference_typology = reference.typologies[min(k, len(reference.typologies) - 1)]
        demand = typology.demand
        add_parameter(("typology", k, "inventory"), typology.inventory, 0, max(2 * reference_typology.inventory, 12))
        for name in CURVES[demand.kind].get_response_fields():
            if isinstance(value := getattr(demand, name), float):
                reference_value = getattr(
                    reference_typology.demand if reference_typology.demand.kind == demand.kind else demand, name
                )
                add_parameter(
                    ("typology", k, "demand", name),
                    value,
                    *sorted((CURVE_RANGE_FACTORS[0] * reference_value, CURVE_RANGE_FACTORS[1] * reference_value or 1)),
                )
        if demand.season is None and demand.log_quadratic is None:
            add_parameter(("typology", k, "demand", "growth"), demand.growth or 0.0, *GROWTH_RANGE)
        if isinstance(demand, Sloped):
            add_parameter(("typology", k, "demand", "beta_growth"), demand.beta_growth, *BETA_GROWTH_RANGE)
        if demand.customers:
            add_parameter(
                ("typology", k, "demand", "customers"),
                demand.customers,
                1,
                max(4 * (reference_typology.demand.customers or 0), 30),
            )
        else:
            add_parameter(
                ("typology", k, "demand", "dispersion"),
                demand.dispersion,
                1,
                max(2 * reference_typology.demand.dispersion, 5),
            )
        price_range = float(np.ptp(typology.listed_prices))
        limits = {"max_rise": price_range, "max_fall": price_range} | dict.fromkeys(COUNTER_TYPES, scenario.horizon - 1)
        for name, max_value in limits.items():
            if (limit := getattr(typology.price_rules, name)) is not None:
                add_parameter(("typology", k, "price_rules", name), limit, 0, max_value)
        for name in ("unit_cost", "salvage"):
            add_parameter(
                ("typology", k, name), getattr(typology, name), 0, float(reference_typology.listed_prices.max())
            )
        rival, grid = typology.rival, np.sort(typology.listed_prices)
        add_parameter(("typology", k, "rival", "sensitivity"), rival.sensitivity, 0, MAX_SLIDER_SENSITIVITY)
        if rival != Rival():
            add_parameter(("typology", k, "rival", "undercut"), rival.undercut, 0, price_range / 3)
            for name, price in zip(("opening", "floor"), rival.get_opening_and_floor(grid), strict=True):
                add_parameter(("typology", k, "rival", name), price, float(grid[0]), float(grid[-1]))
    if len(scenario.typologies) > 1:
        add_parameter(("market", "substitution"), scenario.market.substitution, 0, 1)
    if not any(typology.demand.customers for typology in scenario.typologies):
        add_parameter(("market", "level_spread"), scenario.market.level_spread, 0, 1)
    add_parameter(("horizon",), scenario.horizon, 1, max(2 * reference.horizon, 30))
    # At the lower bound, the last period's discount factor is about 0.1.
    add_parameter(("discount",), scenario.discount, max(round(1 - 2 / reference.horizon, 4), 0.5), 1)
    return by_path


def format_parameter_label(scenario: Scenario, parameter: Parameter) -> str:
    """Return the parameter's label, qualified by its typology or target if there are several."""
    section, index = (*parameter.path, 0)[:2]
    if section == "typology" and len(scenario.typologies) > 1:
        return f"{parameter.label} ({scenario.labels[int(index)]})"
    if section == "target" and len(scenario.targets) > 1:
        return f"{parameter.label} (target {int(index) + 1})"
    return parameter.label
