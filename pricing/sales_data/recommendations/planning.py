"""The next prices by dynamic programming, for limited stock or revenue targets that couple products.

A plan starts one period early, at the current price and with zero demand, so that price rules apply
relative to that price.
"""

from typing import Any, NamedTuple

import numpy as np

from pricing.dp.solve import solve_mdp
from pricing.model.files import scenario_from_dict
from pricing.model.mdp import PricingMDP
from pricing.model.policy import ConstantPolicy, Policy
from pricing.model.scenario import MAX_TYPOLOGIES
from pricing.sales_data.recommendations.demand_draws import DemandDraws
from pricing.sales_data.recommendations.gain import SimulationResult, remove_sampling_noise, simulate_policy
from pricing.sales_data.recommendations.item import MIN_GAIN_SHARE, Decision, PricingItem, PricingOutcome
from pricing.sales_data.recommendations.ladder import MAX_STEP, PricingConventions, get_step_limits
from pricing.sales_data.recommendations.lots import choose_lot_size, count_lots
from pricing.sales_data.recommendations.terms import Terms
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_LOTS, MAX_TOTAL_LOTS, MIN_LOTS = 1000, 4000, 50
# This is higher than for unlimited stock, because stock that is unsold at the horizon is lost.
MAX_LOSS_PROBABILITY = 0.1
TOTAL_SEASONS, MIN_SEASONS, MAX_SEASONS = 60, 5, 30


class Plan(NamedTuple):
    mdp: PricingMDP
    policy: Policy
    demands: list[DemandDraws]

    def simulate(self, season_count: int) -> tuple[SimulationResult, SimulationResult]:
        """Simulate the policy and the current prices with common random numbers."""
        dynamics = self.mdp.dynamics
        unchanged = ConstantPolicy(dynamics, self.policy.select_action(dynamics.make_initial_states())[0])
        return simulate_policy(self.mdp, self.policy, self.demands, season_count), simulate_policy(
            self.mdp, unchanged, self.demands, season_count
        )


def count_seasons(item_count: int) -> int:
    """Return the number of seasons to simulate for each demand draw."""
    return int(np.clip(TOTAL_SEASONS // max(item_count, 1), MIN_SEASONS, MAX_SEASONS))


def solve_plan(items: list[PricingItem], terms: Terms, conventions: PricingConventions) -> Plan:
    if not 0 < len(items) <= MAX_TYPOLOGIES:
        raise InputError(f"A target needs from 1 to {MAX_TYPOLOGIES} products on sale, and there are {len(items):,}.")
    periods_left = max(len(item.state.periods) for item in items)
    for target in terms.targets:
        if target.get("period") not in range(1, periods_left + 1):
            raise InputError(f"A target's period counts from now, and cannot be past the periods left: {periods_left}.")
    targets = [{**target, "period": target["period"] + 1} for target in terms.targets]
    horizon, max_lots = periods_left + 1, int(np.clip(MAX_TOTAL_LOTS // len(items), MIN_LOTS, MAX_LOTS))
    typologies, demands = zip(
        *(_build_typology(item, terms, conventions, horizon, max_lots) for item in items), strict=True
    )
    mdp = scenario_from_dict(
        {"horizon": horizon, "discount": terms.discount, "typology": typologies, "target": targets}
    ).world
    return Plan(mdp, solve_mdp(mdp, INTERACTIVE_BUDGET).policy, list(demands))


def plan_prices(
    items: list[PricingItem], terms: Terms, conventions: PricingConventions, season_count: int
) -> PricingOutcome:
    """Plan `items` jointly. Without targets there is one item, subject to MAX_LOSS_PROBABILITY.

    If the plan over all prices exceeds that limit, try nearby prices only, and then keep the price.
    """
    outcome = _evaluate_plan(items, terms, conventions, season_count)
    item, current_index = items[0], items[0].current_index
    if terms.targets or outcome.decisions[0].gains.any() or outcome.decisions[0].sell_through_unchanged > 0.99:
        return outcome
    is_near = (np.abs(item.prices / item.state.price - 1) <= MAX_STEP) | (
        np.arange(len(item.prices)) == current_index - 1
    )
    if is_near[:current_index].all():
        return outcome
    return _evaluate_plan([item._replace(prices=item.prices[is_near])], terms, conventions, season_count)


def _evaluate_plan(
    items: list[PricingItem], terms: Terms, conventions: PricingConventions, season_count: int
) -> PricingOutcome:
    plan = solve_plan(items, terms, conventions)
    dynamics, (planned, unchanged) = plan.mdp.dynamics, plan.simulate(season_count)
    initial_states = dynamics.make_initial_states()
    actions = plan.policy.select_action(
        dynamics.step(initial_states, plan.policy.select_action(initial_states), 0 * initial_states.stock).next_states
    )[0]
    decisions = []
    for k, item in enumerate(items):
        price = float(item.prices[actions[k]])
        gains = remove_sampling_noise(planned.income[:, :, k] - unchanged.income[:, :, k]) / terms.discount
        is_trivial = gains.mean() < MIN_GAIN_SHARE * unchanged.income[:, :, k].mean()
        if not terms.targets and (is_trivial or (gains < 0).mean() > MAX_LOSS_PROBABILITY):
            price, gains, planned = item.state.price, 0 * gains, unchanged
        inventory = np.nan if item.state.stock is None else dynamics.inventory[k]
        decisions.append(
            Decision(
                item, price, gains, 1 - planned.final_stock[k] / inventory, 1 - unchanged.final_stock[k] / inventory
            )
        )
    return PricingOutcome(
        decisions,
        planned.revenue,
        unchanged.revenue,
        tuple(zip(planned.target_probabilities, unchanged.target_probabilities, strict=True)),
    )


def _build_typology(
    item: PricingItem, terms: Terms, conventions: PricingConventions, horizon: int, max_lots: int
) -> tuple[dict[str, Any], DemandDraws]:
    """Build a typology whose unit and prices are per lot, so that monetary amounts are unscaled."""
    curve, state = item.curve, item.state
    time_factors = np.zeros(horizon)
    time_factors[1 : len(state.periods) + 1] = curve.compute_time_factors(state.periods)
    stock = _compute_nonbinding_stock(item, time_factors) if state.stock is None else state.stock
    lot_size = choose_lot_size(curve.product, stock, max_lots // 2 if state.stock is None else max_lots)
    rates, demands = item.sample_sales_rates(np.maximum(state.periods[0] - 1 + np.arange(horizon), 1), lot_size)

    # Plan for the model average over the forms, which matters most beyond the observed prices.
    mean_multiples = np.maximum(demands.by_price.mean(axis=0), 1e-12)
    mean_multiples /= mean_multiples[item.current_index]
    rates, demands = rates * mean_multiples, demands._replace(by_price=demands.by_price / mean_multiples)

    def scale_to_lot(amount: float | None) -> float | None:
        return None if amount is None else round(amount * lot_size, 9)

    max_rise, max_fall = map(scale_to_lot, get_step_limits(state, terms, conventions))
    max_changes = None if terms.max_changes is None else max(terms.max_changes - state.change_count, 0)
    demand = {"kind": "table", "rates": (rates / lot_size).tolist(), "season": time_factors.tolist()}
    return {
        "inventory": count_lots(stock, lot_size),
        "prices": list(map(scale_to_lot, item.prices.tolist())),
        "unit_cost": scale_to_lot(item.variable_cost),
        "salvage": 0 if state.stock is None else scale_to_lot(terms.resolve_amount("salvage", state.full_price)),
        "demand": demand | {"dispersion": curve.get_lot_dispersion(lot_size)},
        "price_rules": {
            "opening": scale_to_lot(state.price),
            "max_rise": max_rise,
            "max_fall": max_fall,
            "max_changes": max_changes,
        },
    }, demands


def _compute_nonbinding_stock(item: PricingItem, time_factors: FloatArray) -> float:
    max_demand = float(item.curve.compute_response(item.prices).max() * time_factors.sum())
    dispersion = item.curve.product.dispersion
    return float(2 * max_demand + 8 * np.sqrt(max_demand * dispersion) + 10 * dispersion)
