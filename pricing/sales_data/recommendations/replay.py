"""Backtest of a plan on the log's past seasons.

A period's sales, scaled by the fitted response, give its counterfactual demand at any other price. A
censored or missing period gets at least its season's average. Each season's plan is fitted out of sample
and observes demand only through sales. Perfect foresight knows all demand and obeys the same price rules.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pricing.dp.kernels.single import apply_separable_bellman_update
from pricing.dp.solve import solve_mdp
from pricing.editing.edits import with_prices
from pricing.evaluation.rollouts import iter_transitions
from pricing.model.dynamics import Dynamics
from pricing.model.paths import with_value
from pricing.model.policy import Policy
from pricing.model.sales_distribution import SalesDistribution
from pricing.sales_data.analysis import LogFit
from pricing.sales_data.fitting.curves import FittedCurve, build_season_curve
from pricing.sales_data.fitting.hidden_level import build_latent_level_curve
from pricing.sales_data.fitting.product import ProductFit, fit_product
from pricing.sales_data.reading.amounts import round_prices
from pricing.sales_data.recommendations.lots import choose_lot_size
from pricing.sales_data.recommendations.product_state import is_season_in_progress
from pricing.sales_data.recommendations.scenarios import Offer, build_round_price_grid, build_scenario
from pricing.sales_data.recommendations.terms import Terms
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ProgressCallback, ignore_progress
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

COLUMNS = ["product", "season", "earned", "plan", "perfect_foresight"]
MIN_SEASONS, FOLD_COUNT, MAX_SEASONS = 3, 10, 2000
MAX_LOTS, MAX_OBSERVED_PRICES = 2500, 21


@validate_arguments
def replay(log_fit: LogFit, terms: Terms | None = None, progress: ProgressCallback = ignore_progress) -> pd.DataFrame:
    """Backtest the plan on past seasons, with 10-fold cross-validation.

    Parameters
    ----------
    log_fit : LogFit
        The result of `fit_log`.
    terms : Terms, optional
        The products, horizon, salvage, ladder and price rules. Targets and discounting are ignored.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    pandas.DataFrame
        A row per `product` and `season`, for at most 2,000 seasons of each product. `earned`, `plan` and
        `perfect_foresight` are revenue plus salvage, in the log's currency.

    Raises
    ------
    InputError
        If `terms.only` names an unknown or unfitted product, no product has 3 past seasons, or no
        training fold identifies a price effect.
    """
    terms = terms or Terms()
    products = [log_fit.curve(name).product for name in terms.only or log_fit.fits]
    products = [product for product in products if _count_past_seasons(product, terms) >= MIN_SEASONS]
    if not products:
        raise InputError(
            f"A replay needs a product with at least {MIN_SEASONS} past seasons. "
            "If a column marks them, choose it with --season."
        )
    rows, season_count = [], sum(min(_count_past_seasons(product, terms), MAX_SEASONS) for product in products)
    for product in products:
        for row in _backtest_product(log_fit, product, terms):
            rows.append(row)
            progress(len(rows) / season_count)
    if not rows:
        raise InputError("No season can be replayed: without it, the others do not show a price effect.")
    return pd.DataFrame(rows, columns=["place", *COLUMNS]).sort_values(["product", "place"], ignore_index=True)[COLUMNS]


def aggregate_by_product(seasons: pd.DataFrame) -> pd.DataFrame:
    """Return each product's totals and its mean relative shortfall from perfect foresight."""
    shortfalls = {f"{name}_short": 1 - seasons[name] / seasons["perfect_foresight"] for name in ("earned", "plan")}
    aggregations = {name: (name, "sum") for name in COLUMNS[2:]} | {name: (name, "mean") for name in shortfalls}
    return (
        seasons.assign(**shortfalls).groupby("product", as_index=False).agg(seasons=("season", "size"), **aggregations)
    )


def _count_past_seasons(product: ProductFit, terms: Terms) -> int:
    return len(product.log.season_names) - is_season_in_progress(product.log, replace(terms, periods_left=None))


def _backtest_product(log_fit: LogFit, product: ProductFit, terms: Terms) -> Iterator[tuple[Any, ...]]:
    log, reference_curve, season_count = product.log, build_season_curve(product), _count_past_seasons(product, terms)
    max_price = float(log.prices[-1])
    salvage = terms.resolve_amount("salvage", max_price) or 0.0
    prices, price_rules = _infer_prices_and_rules(product, terms, log_fit.log.is_markdown_only)
    starts = np.searchsorted(log.season, np.arange(season_count + 1))
    for fold in range(min(FOLD_COUNT, season_count)):
        try:
            training_fit = fit_product(log_fit.log, log.select_rows(log.season % FOLD_COUNT != fold), log_fit.modelling)
        except InputError:
            continue
        if training_fit.rejection_reason:
            continue
        curve = (
            build_latent_level_curve(training_fit)
            if training_fit.level_distribution
            else build_season_curve(training_fit)
        )

        @cache
        def solve_policy(stock: float, horizon: int, lot_size: float, curve: FittedCurve = curve) -> Policy:
            scenario = build_scenario([Offer(curve, stock, salvage, unit_cost=0)], horizon, lot=lot_size)
            scenario = with_value(
                with_prices(scenario, 0, prices.tolist()), ("typology", 0, "price_rules"), price_rules
            )
            return solve_mdp(scenario.world, INTERACTIVE_BUDGET).policy

        for season in range(season_count)[-MAX_SEASONS:]:
            if season % FOLD_COUNT != fold:
                continue
            season_rows = slice(*starts[season : season + 2])
            demand = _estimate_base_demand(reference_curve, season_rows, terms.horizon or log.period_count)[
                :, None
            ] * reference_curve.compute_response(prices)
            is_limited = np.isfinite(log.opening_stocks[season]) and not log.is_restocked
            # A non-binding stock is rounded up to a power of 2, so that many seasons share a cached policy.
            stock = (
                float(log.opening_stocks[season])
                if is_limited
                else 2.0 ** np.ceil(np.log2(3 * demand[:, 0].sum() + 10))
            )
            lot_size = choose_lot_size(product, stock, MAX_LOTS)
            policy = solve_policy(stock, len(demand), lot_size)
            demand_in_lots = np.rint(demand / lot_size).astype(np.int64)
            # For unlimited stock, salvage acts as the cost of each unit sold.
            salvage_offset = 0 if is_limited else salvage * policy.dynamics.inventory[0] * lot_size
            sold = log.units[season_rows] * (log.period[season_rows] <= len(demand))
            earned = float(sold @ (log.price[season_rows] - salvage) + salvage * stock * is_limited)
            amounts = (
                earned,
                lot_size * _compute_policy_reward(policy, demand_in_lots) - salvage_offset,
                lot_size * _compute_foresight_value(policy.dynamics, demand_in_lots) - salvage_offset,
            )
            yield season, log.name, log.season_names[season], *(round(amount, 2) for amount in amounts)


def _infer_prices_and_rules(product: ProductFit, terms: Terms, marks_down: bool) -> tuple[FloatArray, dict[str, Any]]:
    """Return the prices and price rules that the log shows, unless `terms` overrides them."""
    log, max_price = product.log, float(product.log.prices[-1])
    if terms.ladder is not None:
        prices = round_prices(max_price * (1 - np.array([0, *terms.ladder]) / 100))
    else:
        prices = (
            log.prices
            if len(log.prices) <= MAX_OBSERVED_PRICES
            else np.array(build_round_price_grid(*log.prices[[0, -1]].tolist()))
        )
    price_rules: dict[str, Any] = {name: terms.resolve_amount(name, max_price) for name in ("max_rise", "max_fall")}
    price_rules |= {"max_changes": terms.max_changes, "opening": terms.opening.get(log.name)}
    if marks_down and terms.max_rise is None:
        price_rules["max_rise"] = 0
    if marks_down and not price_rules["opening"] and (log.price[log.first_rows] == max_price).mean() >= 0.9:
        price_rules["opening"] = float(prices.max())
    return np.unique([*prices, price_rules["opening"] or prices[0]]), price_rules


def _estimate_base_demand(curve: FittedCurve, rows: slice, period_count: int) -> FloatArray:
    """Return each period's demand divided by the price response.

    A season that ended early with stock left is not extended to `period_count`.
    """
    log = curve.product.log
    period, sold_out = log.period[rows] - 1, log.sold_out[rows]
    period_count = period_count if sold_out[-1] else min(period_count, int(period.max()) + 1)
    base = np.bincount(
        period, log.units[rows] / np.maximum(curve.compute_response(log.price[rows]), 1e-9), period_count
    )[:period_count]
    is_observed = (
        (np.bincount(period, minlength=period_count) > 0) & (np.bincount(period, sold_out, period_count) == 0)
    )[:period_count]
    factors = curve.compute_time_factors(np.arange(1, period_count + 1))
    imputed = factors * base[is_observed].sum() / factors[is_observed].sum() if is_observed.any() else base.max()
    return np.where(is_observed, base, np.maximum(base, imputed))


def _compute_policy_reward(policy: Policy, demand: IntArray) -> float:
    """Return the total reward of `policy` under the deterministic `demand` [period, price]."""
    dynamics = policy.dynamics
    rollout = iter_transitions(
        dynamics.make_initial_states(),
        policy.select_action,
        lambda states, action: dynamics.step(states, action, demand[states.period - 1, action]),
    )
    return sum(float(transition.reward[0]) for _, transition in rollout)


def _compute_foresight_value(dynamics: Dynamics, demand: IntArray) -> float:
    """Return the optimal value under the deterministic `demand`, by backward induction."""
    values = dynamics.compute_typology_salvage()
    for period in range(dynamics.horizon, 0, -1):
        sold = np.minimum(demand[None, period - 1], dynamics.inventory[0])
        units = np.arange(sold.max() + 1)
        distribution = SalesDistribution(
            (units == sold[:, :, None]) * 1.0, (units <= sold[:, :, None]) * 1.0, sold, sold
        )
        values = apply_separable_bellman_update(
            distribution, dynamics.get_unit_rewards(period), dynamics.get_typology_rows(period), values, 0.0
        )[0]
    return float(values[dynamics.make_initial_states().table_rows[0, 0]])
