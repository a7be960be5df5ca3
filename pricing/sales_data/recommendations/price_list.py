"""The next period's price for every product, from its state at the end of the log.

Products are priced independently, unless revenue targets couple them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.sales_data.analysis import LogFit
from pricing.sales_data.recommendations.demand_draws import DRAW_COUNT
from pricing.sales_data.recommendations.gain import compute_interval
from pricing.sales_data.recommendations.item import Decision, PricingItem, PricingOutcome, build_item
from pricing.sales_data.recommendations.ladder import PricingConventions
from pricing.sales_data.recommendations.planning import count_seasons, plan_prices
from pricing.sales_data.recommendations.price_test import propose_price_test
from pricing.sales_data.recommendations.product_state import ProductState, list_product_states
from pricing.sales_data.recommendations.reasons import format_reason
from pricing.sales_data.recommendations.repricing import reprice_item
from pricing.sales_data.recommendations.terms import Terms
from pricing.utils.compute_budget import ProgressCallback, ignore_progress
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

COLUMNS = [
    "product", "name", "store", "stock", "current_price", "new_price", "unit_cost", "margin", "below_cost",
    "break_even_cost", "elasticity", "expected_sell_through", "gain", "gain_low", "gain_high", "periods_left",
    "borrowed", "beyond_observed", "reason", "price_test",
]  # fmt: skip


class TotalGain(NamedTuple):
    """The gain over all products, with a 95% interval that includes their common errors."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class PriceList:
    log_fit: LogFit
    terms: Terms
    table: pd.DataFrame  # a row for each product, or for each of its current prices, with COLUMNS
    total_gain: TotalGain
    targets: pd.DataFrame  # each target's period, revenue and probability under the plan and at current prices
    revenue_forecast: pd.DataFrame  # expected cumulative revenue under both, by period from now
    problems: pd.DataFrame  # each problem and its location
    product_states: list[ProductState]  # one per row of `table`


@validate_arguments
def price_list(log_fit: LogFit, terms: Terms | None = None, progress: ProgressCallback = ignore_progress) -> PriceList:
    """Recommend each product's next price.

    Without targets, a price changes only if that gains on at least 90% of the demand draws (95% for
    unlimited stock), or if it ends sales below cost.

    Parameters
    ----------
    log_fit : LogFit
        The result of `fit_log`.
    terms : Terms, optional
        The horizon, costs, price rules and targets. By default they are inferred from the log.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    PriceList
        `table` has a row per product and current price, `total_gain` the expected gain with its 95%
        interval, `targets` each target's probability, and `problems` the unused rows and products.

    Raises
    ------
    InputError
        If `terms` names an unknown product or conflicts with the log, or if the joint plan for the
        targets, or the only product's plan, cannot be solved.
    """
    terms = (terms or Terms()).resolve_products(log_fit.find_product)
    conventions, states = PricingConventions.from_log(log_fit.log), list_product_states(log_fit.log, terms)
    items: list[PricingItem] = []
    rejection_reasons: dict[int, str] = {}  # by row
    for index, state in enumerate(states):
        if state.stock == 0:
            continue
        # Period numbers may count from each product's launch, so only dates show that it is discontinued.
        if state.last_seen and log_fit.log.products[0].step:
            rejection_reasons[index] = "Its rows end before the log does, so it is taken to be off sale."
        elif state.product in log_fit.rejection_reasons:
            rejection_reasons[index] = log_fit.rejection_reasons[state.product]
        else:
            try:
                items.append(build_item(log_fit.fits[state.product], state, terms, conventions, index))
            except InputError as error:
                rejection_reasons[index] = str(error)
    outcomes, season_count = [], count_seasons(len(items))
    for done_count, group in enumerate([items] if terms.targets else [[item] for item in items]):
        try:
            is_static = not terms.targets and group[0].state.stock is None
            outcomes.append(
                reprice_item(group[0], terms.discount)
                if is_static
                else plan_prices(group, terms, conventions, season_count)
            )
        except InputError as error:
            if terms.targets or len(items) == 1:
                raise
            rejection_reasons[group[0].row_index] = str(error)
        progress(done_count / len(items))
    decisions = {decision.item.row_index: decision for outcome in outcomes for decision in outcome.decisions}
    return PriceList(
        log_fit,
        terms,
        _build_table(log_fit, states, decisions, rejection_reasons, conventions),
        TotalGain(*compute_interval(sum((decision.gains for decision in decisions.values()), np.zeros(DRAW_COUNT)))),
        _tabulate_targets(terms, outcomes),
        _tabulate_outlook(outcomes),
        log_fit.tabulate_problems({states[index].product: reason for index, reason in rejection_reasons.items()}),
        states,
    )


def _build_table(
    log_fit: LogFit,
    states: list[ProductState],
    decisions: dict[int, Decision],
    rejection_reasons: dict[int, str],
    conventions: PricingConventions,
) -> pd.DataFrame:
    logs, rows = {log.name: log for log in log_fit.log.products}, []
    for index, state in enumerate(states):
        log, decision = logs[state.product], decisions.get(index)
        row = {"product": log.name, "name": log.description, "store": state.store_label, "stock": state.stock}
        row |= {"current_price": state.price, "below_cost": False, "borrowed": False, "beyond_observed": False}
        if decision:
            row |= _describe_decision(decision)
            product = decision.item.curve.product
            needs_test = decision.price == state.price and bool(
                product.rejection_reason or (product.is_weak and state.stock is None)
            )
        else:
            cause = rejection_reasons.get(index, "").split(", so ")[0].split(". ")[0]
            row["reason"] = "Sold out" if state.stock == 0 else f"No advice. {cause}"
            is_unfitted = state.product in log_fit.rejection_reasons and bool(log.units.any())
            needs_test = is_unfitted and state.stock is None and not state.last_seen
        if needs_test:
            unit_cost = (state.unit_cost or 0.0) * (state.stock is None)
            row["price_test"] = propose_price_test(log, state, unit_cost, conventions.endings)
        rows.append({"price_test": ""} | row)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"stock": float, "unit_cost": float, "periods_left": "Int64"})


def _describe_decision(decision: Decision) -> dict[str, Any]:
    item, price = decision.item, decision.price
    product, unit_cost = item.curve.product, np.nan if item.unit_cost is None else item.unit_cost
    gains = np.round(compute_interval(decision.gains), 2) + 0.0
    return {
        "new_price": price,
        "unit_cost": unit_cost,
        "margin": round(1 - unit_cost / price, 3),
        "below_cost": price < unit_cost,
        "break_even_cost": round(decision.break_even_cost, 4),
        "elasticity": np.nan
        if product.rejection_reason
        else round(float(item.curve.compute_elasticity(item.state.price)), 2),
        "expected_sell_through": round(decision.sell_through, 3),
        **dict(zip(("gain", "gain_low", "gain_high"), gains.tolist(), strict=True)),
        "periods_left": len(item.state.periods),
        "borrowed": product.is_borrowed,
        "beyond_observed": price != item.state.price and not product.log.is_in_price_range(price),
        "reason": format_reason(decision),
    }


def _tabulate_targets(terms: Terms, outcomes: list[PricingOutcome]) -> pd.DataFrame:
    rows = [
        (target["period"], target["revenue"], *outcomes[0].target_probabilities[index])
        for index, target in enumerate(sorted(terms.targets, key=lambda target: target["period"]))
    ]
    return pd.DataFrame(rows, columns=["period", "revenue", "chance", "chance_at_current_prices"])


def _tabulate_outlook(outcomes: list[PricingOutcome]) -> pd.DataFrame:
    periods = np.arange(max((len(outcome.planned_revenue) for outcome in outcomes), default=1))
    planned = sum(outcome.planned_revenue.take(periods, mode="clip") for outcome in outcomes)
    unchanged = sum(outcome.unchanged_revenue.take(periods, mode="clip") for outcome in outcomes)
    return pd.DataFrame({"period": periods, "planned": planned, "at_current_prices": unchanged})
