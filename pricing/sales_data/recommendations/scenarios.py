"""Construction of a scenario from fitted curves."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pricing.model.fields import MAX_NUMBER
from pricing.model.files import scenario_from_dict
from pricing.model.formatting import format_number
from pricing.model.scenario import MAX_UNITS, Scenario
from pricing.sales_data.fitting.curves import FittedCurve
from pricing.sales_data.reading.amounts import round_prices
from pricing.sales_data.recommendations.lots import choose_lot_size, count_lots
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

GRID_STEPS, DEFAULT_HORIZON, MAX_DEFAULT_HORIZON = 20, 30, 120
MAX_LOTS = 5000
FITTED_SCENARIO_NAME = "Fitted to a sales log"


class Offer(NamedTuple):
    """A product to sell, for `build_scenario`.

    Parameters
    ----------
    curve : FittedCurve
        The demand curve, from `fit_log(...).curve()`.
    inventory : float
        The opening stock, in the log's units.
    salvage : float, default 0
        The value of an unsold unit.
    prices : (min, max, count), optional
        The price grid. By default it spans the observed range.
    price_rules : dict, optional
        The price rules, as in a scenario file.
    last_price : float, optional
        A price to add to the default grid, as an opening price is.
    unit_cost : float, optional
        The cost of a unit sold. The default is the log's, or 0 for a limited stock, whose cost is sunk.
    """

    curve: FittedCurve
    inventory: float
    salvage: float = 0.0
    prices: tuple[float, float, int] | None = None
    price_rules: dict[str, Any] | None = None
    last_price: float | None = None
    unit_cost: float | None = None


def get_default_horizon(curve: FittedCurve) -> int:
    log = curve.product.log
    return DEFAULT_HORIZON if log.is_ongoing or log.period_count > MAX_DEFAULT_HORIZON else log.period_count


def get_default_inventory(curve: FittedCurve, horizon: int) -> int:
    """Return the log's median opening stock, or else the expected demand at the mid-range price."""
    log = curve.product.log
    if log.is_ongoing or np.isnan(log.opening_stocks).all():
        return math.ceil(
            min(horizon * float(curve.compute_mean_rates(log.prices[[0, -1]].mean(keepdims=True))[0]), MAX_NUMBER)
        )
    return int(np.nanmedian(log.opening_stocks))


@validate_arguments
def usual_lot(offers: Sequence[Offer]) -> float:
    """Return a lot size at which the scenario of `offers` is solved quickly.

    Parameters
    ----------
    offers : sequence of Offer
        The products to sell.

    Returns
    -------
    float
        Units per lot, for `build_scenario`. It is 1 for whole-unit stocks of up to 5,000.

    Raises
    ------
    InputError
        If an inventory is negative or too large.
    """
    stocks = [offer.inventory for offer in offers]
    if not all(0 <= stock <= MAX_NUMBER for stock in stocks):
        raise InputError(f"inventory: should be from 0 to {format_number(MAX_NUMBER)}.")
    # If lots are needed anyway, larger lots lose little additional accuracy.
    max_lots = MAX_LOTS if max(stocks, default=0) <= MAX_LOTS else MAX_LOTS // 4
    return max((choose_lot_size(offer.curve.product, offer.inventory, max_lots) for offer in offers), default=1)


def build_round_price_grid(low: float, high: float) -> list[float]:
    """Return about GRID_STEPS round prices between `low` and `high`, including both endpoints."""
    if high <= low * (1 + 1e-9):
        return [low]
    raw_step = (high - low) / GRID_STEPS
    digits = -math.floor(math.log10(raw_step))
    digits = min(digits, 2) if low >= 1 else digits
    step = max(round(raw_step, digits), 10.0**-digits)
    interior_prices = np.arange(math.ceil(low / step + 0.01), math.floor(high / step - 0.01) + 1) * step
    return [low, *interior_prices.round(digits).tolist(), high]


def _build_prices_entry(offer: Offer) -> Any:
    product = offer.curve.product
    if product.fit.response.name == "table":
        if offer.prices:
            raise InputError(
                "Per-price demand is defined only at the observed prices. Choose another form to use others."
            )
        return product.log.prices.tolist()
    if offer.prices:
        return dict(zip(("min", "max", "count"), offer.prices, strict=True))
    required_prices: set[Any] = {offer.last_price, (offer.price_rules or {}).get("opening")} - {None}
    return sorted(
        {*build_round_price_grid(*round_prices(np.array(product.supported_price_range)).tolist()), *required_prices}
    )


def _get_unit_cost(offer: Offer) -> float:
    log = offer.curve.product.log
    if offer.unit_cost is not None:
        return offer.unit_cost
    return (log.unit_cost or 0.0) if log.is_restocked or np.isnan(log.stock).all() else 0.0


@validate_arguments
def build_scenario(
    offers: Sequence[Offer], horizon: int, targets: Sequence[dict[str, Any]] = (), discount: float = 1.0, lot: float = 1
) -> Scenario:
    """Build a scenario with one typology for each offer.

    Parameters
    ----------
    offers : sequence of Offer
        The products to sell.
    horizon : int
        The number of periods.
    targets : sequence of dict, optional
        Revenue targets, as in a scenario file, in the log's currency.
    discount : float, default 1
        The discount factor per period.
    lot : float, default 1
        Units per lot; see `usual_lot`. It divides stock, demand and monetary totals, but not prices.

    Returns
    -------
    Scenario
        The validated scenario.

    Raises
    ------
    InputError
        If `lot` is not positive, an inventory needs lots, a price effect is confounded or implausible,
        a table demand is given `prices`, or the scenario is invalid.
    """
    if not 0 < lot < math.inf:
        raise InputError(f"lot: should be above 0, not {lot}.")
    if lot == 1 and any(offer.inventory > MAX_UNITS for offer in offers):
        raise InputError(f"inventory: exceeds {MAX_UNITS:,}. Plan in lots: pass lot=pricing.usual_lot(offers).")
    for product in (offer.curve.product for offer in offers if offer.curve.product.rejection_reason):
        raise InputError(
            f"{product.log.name}: no price is recommended, because {product.rejection_reason}. "
            f"A price list proposes a test."
            + " To credit the price with the whole effect, give --control '' --trend none."
            * product.structure.is_confounded
        )
    typologies = [
        {
            "name": offer.curve.product.log.name[:120],
            "inventory": count_lots(offer.inventory, lot),
            "prices": _build_prices_entry(offer),
            "salvage": offer.salvage,
            "unit_cost": _get_unit_cost(offer),
            "demand": offer.curve.build_demand_entry(horizon, lot),
            "price_rules": offer.price_rules or {},
        }
        for offer in offers
    ]
    if lot != 1:
        targets = [
            target | {name: target[name] / lot for name in target.keys() & {"revenue", "fee"}} for target in targets
        ]
    market = {"level_spread": max((offer.curve.level_spread for offer in offers), default=0)}
    name = FITTED_SCENARIO_NAME + f", in lots of {format_number(lot)}" * (lot != 1)
    scenario_fields = {"name": name, "horizon": horizon, "discount": discount, "market": market}
    return scenario_from_dict(scenario_fields | {"typology": typologies, "target": targets})
