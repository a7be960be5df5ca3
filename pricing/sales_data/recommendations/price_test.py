"""Design of a price experiment for a product whose log does not identify the price response."""

import math

import numpy as np

from pricing.model.formatting import format_number
from pricing.sales_data.fitting.design import estimate_robust_dispersion
from pricing.sales_data.fitting.promotions import count_brief_periods
from pricing.sales_data.reading.sales_log import ProductLog
from pricing.sales_data.recommendations.endings import Endings
from pricing.sales_data.recommendations.product_state import ProductState

PRICE_FACTORS, TARGET_STANDARD_ERROR, MIN_SPELL_COUNT = np.array([0.9, 1.1]), 0.4, 4
MAX_TEST_DAYS = 366
_PERIOD_NAMES = {1: "day", 7: "week", 30: "month", 91: "quarter", 365: "year"}


def get_period_name(log: ProductLog) -> str:
    return _PERIOD_NAMES.get(round(log.step or 0), "period")


def propose_price_test(log: ProductLog, state: ProductState, unit_cost: float, endings: Endings) -> str:
    """Describe a test that measures the elasticity to within TARGET_STANDARD_ERROR."""
    # A spell is longer than a promotional dip, and is a whole number of weeks if periods are days.
    spell_length = count_brief_periods(log) + (7 if log.step == 1 else 1)
    prices = max(state.price, unit_cost / PRICE_FACTORS[0]) * PRICE_FACTORS
    low, high = endings.round_prices(prices, state.price, tolerance=0.05).tolist()
    rate = max(log.units.sum() / log.exposure.sum() * len(state.last_rows), 1e-9)
    # Half of n periods at each price give the elasticity a variance of 4 dispersion / (n rate log(high / low)^2).
    period_count = (
        4 * max(estimate_robust_dispersion(log), 1) / (rate * (TARGET_STANDARD_ERROR * math.log(high / low)) ** 2)
    )
    spell_count = max(2 * math.ceil(period_count / spell_length / 2), MIN_SPELL_COUNT)
    period_count, name = spell_count * spell_length, get_period_name(log)
    if period_count * (log.step or 7) > MAX_TEST_DAYS:
        return "Sales are too few for a price test to settle it within a year"
    interval = f"{spell_length} {name}s" if spell_length > 1 else name
    return (
        f"Alternate {format_number(low)} and {format_number(high)} every {interval} for {period_count} {name}s, "
        f"with no promotion"
    )
