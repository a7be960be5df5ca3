"""The inputs and the pricing decision of one row of a price list."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pricing.model.formatting import format_number
from pricing.sales_data.fitting.curves import FittedCurve, build_season_curve
from pricing.sales_data.fitting.product import ProductFit
from pricing.sales_data.recommendations.demand_draws import DemandDraws, sample_demands
from pricing.sales_data.recommendations.ladder import (
    MAX_STEP,
    PricingConventions,
    list_candidate_prices,
    select_reachable,
)
from pricing.sales_data.recommendations.product_state import ProductState
from pricing.sales_data.recommendations.supply import compute_fill_rates
from pricing.sales_data.recommendations.terms import Terms
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

MIN_GAIN_SHARE = 0.002  # of the reward at the current price


class PricingItem(NamedTuple):
    curve: FittedCurve
    state: ProductState
    prices: FloatArray  # the candidates, ascending, with the current price
    unit_cost: float | None
    is_blocked: bool  # whether the price rules forbid every lower candidate in the next period
    row_index: int  # in the price list, which also seeds its draws

    @property
    def current_index(self) -> int:
        return int(np.searchsorted(self.prices, self.state.price))

    @property
    def variable_cost(self) -> float:
        """The cost that a sale incurs. The cost of a limited stock is sunk."""
        return (self.unit_cost or 0.0) if self.state.stock is None else 0.0

    def sample_sales_rates(self, periods: IntArray, lot_size: float = 0) -> tuple[FloatArray, DemandDraws]:
        """Return the fitted rate at each price, limited by recurring supply, and sampled multiples of it."""
        rates = self.curve.compute_response(self.prices)
        demands = sample_demands(self.curve, self.prices, periods, self.row_index, lot_size)
        if self.state.stock is not None:
            return rates, demands
        multiples = np.vstack([np.ones(len(rates)), demands.by_price])
        relative_demands = multiples * rates / max(rates[self.current_index], 1e-12)
        fill_rates = compute_fill_rates(self.curve, self.state.price, relative_demands, self.current_index)
        by_price = demands.by_price * fill_rates[1:] / np.maximum(fill_rates[0], 1e-12)
        return rates * fill_rates[0], demands._replace(by_price=by_price)


class Decision(NamedTuple):
    item: PricingItem
    price: float
    gains: FloatArray  # [D]: the expected gain under each demand draw
    sell_through: float = np.nan
    sell_through_unchanged: float = np.nan
    break_even_cost: float = np.nan  # of a cut whose unit cost is unknown


class PricingOutcome(NamedTuple):
    decisions: list[Decision]
    planned_revenue: FloatArray  # expected cumulative revenue, from period 0
    unchanged_revenue: FloatArray
    target_probabilities: tuple[tuple[float, float], ...] = ()  # under the plan, and at the current prices


def build_item(
    product: ProductFit, state: ProductState, terms: Terms, conventions: PricingConventions, row_index: int
) -> PricingItem:
    """Build a row's inputs. Raise `InputError` if stock is unlimited and no allowed price covers the cost."""
    log = product.log
    curve = build_season_curve(
        product, None if state.is_new or len(product.seasons.level) == 1 else log.season_names[-1]
    )
    unit_cost = state.unit_cost
    if state.stock is None and unit_cost is None:
        unit_cost = terms.resolve_amount("salvage", state.full_price) or None
    prices = (
        list_candidate_prices(product, state, terms, conventions)
        if product.supports_price_change
        else np.array([state.price])
    )
    reachable = select_reachable(prices, state, terms, conventions)
    is_blocked = bool(prices[0] < state.price == reachable[0])
    if state.stock is None:
        prices = _select_cost_covering_prices(reachable, state, unit_cost or 0.0, terms, conventions)
    return PricingItem(_restrict_to_stores(curve, state), state, prices, unit_cost, is_blocked, row_index)


def _select_cost_covering_prices(
    prices: FloatArray, state: ProductState, unit_cost: float, terms: Terms, conventions: PricingConventions
) -> FloatArray:
    """Return the current price and those that cover `unit_cost`. Ending a loss gains under any demand."""
    covering = prices[prices >= unit_cost]
    if not len(covering) and terms.ladder is None:
        grid = conventions.endings.list_prices(unit_cost, (1 + MAX_STEP) * unit_cost, state.price)
        covering = select_reachable(grid[:1], state, terms, conventions)
    if not len(covering):
        raise InputError(
            f"No allowed price covers the unit cost of {format_number(unit_cost)}. Check the cost and the rules."
        )
    return np.union1d(covering, state.price)


def _restrict_to_stores(curve: FittedCurve, state: ProductState) -> FittedCurve:
    """Scale the level of all stores down to that of the stores in `state`."""
    if not state.store_label:
        return curve
    product, log = curve.product, curve.product.log
    levels = product.fit.levels[log.store if product.design.pooled else log.cell]
    share = float(np.clip(levels[state.last_rows].sum() / product.seasons.level[-1], 1e-9, 1))
    centre, covariance = curve.centre.copy(), curve.covariance.copy()
    centre[-1] += np.log(share)
    covariance[-1, -1] += min(product.seasons.variance[-1] * (1 / share - 1), 4.0)
    return replace(curve, centre=centre, covariance=covariance)
