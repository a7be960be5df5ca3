"""Charts of what learning costs: cumulative regret, and a posterior over demand beside the true curve."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pricing.charts import palette
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import FOREGROUND_COLOUR
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.runs.results import Result
from pricing.views.context import add_context_columns
from pricing.views.demand import TRUE_DEMAND_LABEL
from pricing.views.paths import subsample_indexes

HEIGHT, MAX_POINTS = 220, 100


def build_learning_regret_chart(results: Sequence[Result]) -> ChartBundle:
    """Plot the cumulative regret of `results`, which must each have a learning curve."""
    curves = {result.title: curve for result in results if (curve := result.learning_curve) is not None}
    table = pd.concat(curve.assign(method=title) for title, curve in curves.items())
    rows = pd.concat(
        curve.iloc[subsample_indexes(len(curve), MAX_POINTS)].assign(method=title) for title, curve in curves.items()
    )
    x = AxisConfig("episodes", "Episodes (seasons) played", zero=True, integer_ticks=True)
    y = AxisConfig("regret", "Reward lost so far", zero=True)
    figure = build_line_chart(
        rows, x, y, palette.build_result_palette(results), height=HEIGHT, points=len(rows) == len(results)
    )
    totals = "; ".join(f"{title} {curve['regret'].iloc[-1]:,.1f}" for title, curve in curves.items())
    notes = dict.fromkeys(result.learning_regret_note for result in results)
    description = (
        f"Learning regret: the expected reward lost against the optimum while learning. {totals}. {' '.join(notes)}"
    )
    return ChartBundle(
        [figure],
        description.strip(),
        "learning_regret",
        lambda: add_context_columns(table, results),
        is_single_season=True,
    )


def build_posterior_band_chart(result: Result, k: int, episodes: int) -> ChartBundle:
    """Plot the last posterior of typology `k` that `result` had after at most `episodes`."""
    bands, scenario = result.method_output.demand_bands, result.scenario
    episodes = max(played for played in bands if played <= episodes)
    prices, true_rates = scenario.prices[k], scenario.mean_demand[k].mean(axis=0)
    # The axis is fixed, so that the band is seen to narrow.
    max_rate = 1.5 * true_rates.max() or 1.0
    low, median, high = bands[episodes][k]
    rows = pd.concat(
        [
            pd.DataFrame({"series": TRUE_DEMAND_LABEL, "price": prices, "units": true_rates}),
            pd.DataFrame({"series": result.title, "price": prices, "units": median, "low": low, "high": high}),
        ]
    )
    colours = (TRUE_DEMAND_LABEL, FOREGROUND_COLOUR), *palette.build_result_palette([result])
    y = AxisConfig("units", "Mean demand a period", domain=(0, float(np.float32(max_rate))))
    figure = build_line_chart(rows, AxisConfig("price", "Price"), y, colours, "series", height=HEIGHT)
    description = (
        f"The band holds 90% of the posterior as last updated, after {episodes:,} episode{'s' * (episodes != 1)}. "
        "It narrows only at prices that the learner charges."
    )
    return ChartBundle(
        [figure],
        description,
        "demand_posterior",
        lambda: add_context_columns(rows, [result], by="series", typology=scenario.labels[k], episodes_played=episodes),
        is_single_season=True,
    )
