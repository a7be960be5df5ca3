"""Charts of a fitted sales log and of its price list."""

import numpy as np
import pandas as pd

from pricing.charts.figure import FOREGROUND_COLOUR, Figure
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.charts.palette import PLAYER_COLOUR
from pricing.sales_data.fitting.curves import FittedCurve
from pricing.sales_data.recommendations.assumptions import get_log_period_name
from pricing.sales_data.recommendations.price_list import PriceList

_FIT_PALETTE = (("Fitted", "#0072b2"), ("Observed", PLAYER_COLOUR))
_OUTLOOK_SERIES = {"planned": ("The plan", "#0072b2"), "at_current_prices": ("Current prices", FOREGROUND_COLOUR)}
HEIGHT = 220


def build_demand_curve_chart(curve: FittedCurve, observations: pd.DataFrame) -> Figure:
    prices = np.union1d(np.linspace(*curve.product.supported_price_range, 60), observations["price"])
    line = pd.DataFrame({"series": "Fitted", "price": prices, "units": curve.compute_mean_rates(prices)})
    points = observations.assign(series="Observed", units=observations["observed"])
    units_axis = AxisConfig("units", "Units a period", zero=True)
    return build_line_chart(
        line, AxisConfig("price", "Price"), units_axis, _FIT_PALETTE, "series", dots=points, height=HEIGHT
    )


def build_lift_chart(table: pd.DataFrame) -> Figure:
    """Plot fitted and observed sales lift against the discount. `table` is the output of `LogFit.tabulate_lifts`."""
    line, points = (table.assign(series=name, lift=table[name.lower()]) for name, _ in _FIT_PALETTE)
    discount_axis = AxisConfig("off", "Below the highest price", format=".0%")
    lift_axis = AxisConfig("lift", "Times the sales at that price", zero=True)
    return build_line_chart(line, discount_axis, lift_axis, _FIT_PALETTE, "series", dots=points, height=HEIGHT)


def build_outlook_chart(prices: PriceList) -> Figure:
    rows = prices.revenue_forecast.melt("period", var_name="series", value_name="revenue")
    rows["series"] = rows["series"].map({column: name for column, (name, _) in _OUTLOOK_SERIES.items()})
    period_axis = AxisConfig(
        "period", f"{get_log_period_name(prices.log_fit).capitalize()}s from now", integer_ticks=True
    )
    revenue_axis = AxisConfig("revenue", "Expected revenue", zero=True)
    target_markers = prices.targets.assign(label="Target")
    return build_line_chart(
        rows, period_axis, revenue_axis, tuple(_OUTLOOK_SERIES.values()), "series", flags=target_markers, height=HEIGHT
    )
