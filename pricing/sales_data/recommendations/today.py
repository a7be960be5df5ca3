"""The optimal price in an arbitrary state of a season."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pricing.dp.solve import solve_mdp
from pricing.model.files import scenario_from_dict
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.price_rules import COUNTER_TYPES
from pricing.model.scenario import Scenario
from pricing.model.state_parsing import encode_constraint_inputs, parse_per_typology, validate_revenue_given
from pricing.model.states import States
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

ByTypology = Sequence[float | None] | float | None


def get_planned_price(
    scenario: Scenario,
    plan: Policy,
    period: int,
    stock: Sequence[int],
    revenue: float,
    last_price: ByTypology = None,
    changes_left: ByTypology = None,
) -> FloatArray:
    """Return the price of `plan` if its table covers the state, and otherwise that of `price_today`."""
    dynamics = scenario.dynamics
    if len(stock) == dynamics.typology_count and all(
        0 <= units <= inventory for units, inventory in zip(stock, dynamics.inventory, strict=True)
    ):
        min_revenue, max_revenue = map(dynamics.ticks_to_money, dynamics.get_revenue_range(np.array(stock)))
        if min_revenue - 1e-9 <= revenue <= max_revenue + 1e-9 or not dynamics.depends_on_revenue:
            return plan(period, stock, revenue, last_price, changes_left)
    return price_today(scenario, period, stock, revenue, last_price, changes_left)


@validate_arguments
def price_today(
    scenario: Scenario,
    period: int,
    stock: Sequence[int] | int,
    revenue: float = 0.0,
    last_price: ByTypology = None,
    changes_left: ByTypology = None,
    **counts: Any,
) -> FloatArray:
    """Return the optimal price of each typology in any state, by solving the rest of the season.

    Parameters
    ----------
    scenario : Scenario
        The market to price.
    period : int
        The current period, from 1 to the horizon.
    stock : int or sequence of int
        The units left of each typology.
    revenue : float, default 0
        The cumulative revenue before this period.
    last_price : float or sequence of float, optional
        Each typology's previous price. After period 1, price rules and rivals require it.
    changes_left : int or sequence of int, optional
        Each typology's remaining price changes, if `max_changes` limits them.
    **counts
        Any other price-rule counters, by name.

    Returns
    -------
    numpy.ndarray
        The prices, with shape (typologies,).

    Raises
    ------
    InputError
        If an argument is out of range or has the wrong length, or a required one is missing.
    """
    if not 1 <= period <= scenario.horizon:
        raise InputError(f"period: should be from 1 to {scenario.horizon}, not {period}.")
    stocks, dynamics = np.atleast_1d(stock)[None], scenario.dynamics
    if stocks.shape[1] != dynamics.typology_count:
        raise InputError(
            f"stock: give one number for each of the {dynamics.typology_count} typologies, not {stocks.shape[1]}."
        )
    if not 0 <= revenue < math.inf:
        raise InputError(f"revenue: should be a finite number of at least 0, not {revenue}.")
    counts |= {"changes_left": changes_left}
    constraint_state = encode_constraint_inputs(dynamics, period, stocks, last_price, counts)
    current_state = dynamics.make_states(
        period, stocks, dynamics.to_fractional_ticks(np.array([revenue])), constraint_state
    )
    validate_revenue_given(current_state)
    # The state does not track a limit that cannot bind, but a count that the caller passes still applies.
    effective_counts = {}
    for name, tracked_count in current_state.counts.items():
        user_count = parse_per_typology(name, np.nan if counts.get(name) is None else counts[name], stocks < 0, "")
        effective_counts[name] = np.fmin(tracked_count, np.where(user_count >= 0, user_count, np.nan))[0]
    remaining_mdp = _build_remaining_mdp(scenario, current_state, revenue, effective_counts)
    policy, states = solve_mdp(remaining_mdp, INTERACTIVE_BUDGET).policy, remaining_mdp.dynamics.make_initial_states()
    if remaining_mdp.dynamics.horizon > scenario.horizon - period + 1:
        states = remaining_mdp.dynamics.step(states, policy.select_action(states), 0 * states.stock).next_states
        current_counts = {
            name: np.minimum(count, scenario.horizon).astype(np.int64) for name, count in effective_counts.items()
        }
        states = replace(
            states, constraint_state=remaining_mdp.dynamics.constraints.encode(states.last_action, current_counts)
        )
    return dynamics.prices[dynamics.typology_indexes, policy.select_action(states)[0]]


def _build_remaining_mdp(
    scenario: Scenario, current_state: States, revenue: float, counts: dict[str, FloatArray]
) -> PricingMDP:
    """Build the MDP of the remaining periods.

    If price rules or a rival depend on the last price, it starts one period early, with zero demand.
    """
    dynamics, mdp = scenario.dynamics, scenario.world
    needs_last_price = current_state.period > 1 and not dynamics.constraints.is_empty
    skipped_periods = current_state.period - 1 - needs_last_price
    typologies = []
    for k, typology in enumerate(scenario.typologies):
        price_rules = typology.price_rules.model_dump()
        if current_state.period > 1:
            price_rules["opening"] = (
                float(current_state.last_price[0, k]) if dynamics.constraints.tracks_last_price[k] else None
            )
            for rule, counter_type in COUNTER_TYPES.items():
                if price_rules[rule] is not None:
                    price_rules[rule] = counter_type.get_remaining_limit(
                        price_rules[rule], counts[counter_type.name][k]
                    )
        entry = {"inventory": current_state.stock[0, k].item(), "prices": typology.prices, "salvage": typology.salvage}
        if dynamics.has_rival[k]:
            entry["rival"] = typology.rival.model_dump() | {"opening": float(current_state.rival_price[0, k])}
        typologies.append(entry | {"demand": {"kind": "linear", "alpha": 0, "beta": 0}, "price_rules": price_rules})
    targets = [
        target.model_dump()
        | {"period": target.period - skipped_periods, "revenue": max(round(target.revenue - revenue, 9), 0)}
        for target in scenario.targets
        if target.period >= current_state.period
    ]
    scenario_fields = {"horizon": scenario.horizon - skipped_periods, "discount": scenario.discount}
    level, spread = _compute_level_posterior(mdp, current_state)
    remaining_scenario = scenario_from_dict(
        scenario_fields | {"typology": typologies, "target": targets, "market": {"level_spread": spread}}
    )
    rates, attraction = level * mdp.rates[skipped_periods:], mdp.effects.attraction
    rates[: int(needs_last_price)] = 0
    effects = remaining_scenario.world.effects
    if attraction is not None:
        effects = replace(effects, substitution=mdp.effects.substitution, attraction=attraction[skipped_periods:])
    return PricingMDP(remaining_scenario.dynamics, rates, mdp.dispersion, mdp.customers, effects)


def _compute_level_posterior(mdp: PricingMDP, current_state: States) -> tuple[float, float]:
    """Return the level's posterior mean and coefficient of variation: the prior of the remaining periods."""
    if not mdp.has_latent_level:
        return 1.0, 0.0
    # Stock above the opening inventory is treated as no sales.
    clipped_state = mdp.dynamics.make_states(
        current_state.period,
        np.minimum(current_state.stock, mdp.dynamics.inventory),
        current_state.ticks,
        current_state.constraint_state,
    )
    shape, rate = clipped_state.get_summary(mdp.posterior)[0].tolist()
    return shape / rate, shape**-0.5
