"""Comparison of fitted and true demand."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pricing.runs.results import Result

TRUE_DEMAND_LABEL, OBSERVED_LABEL = "True demand", "Mean sales"


def build_demand_table(results: Sequence[Result], k: int, period: int) -> pd.DataFrame:
    """Return the true curve, each method's fit, and the observations in `period`, which all methods share."""
    scenario, grid = results[0].scenario, results[0].scenario.dynamics.price_grids[k]
    curves = {TRUE_DEMAND_LABEL: scenario.world.rates[period - 1, k, : len(grid)]}
    fits = {result.title: result.method_output.fit.demands[k] for result in results if result.method_output.fit}
    curves |= {title: fit.rates[period - 1] for title, fit in fits.items()}
    records = fits[results[0].title].records
    period_records = records.select_rows(records.time == period - 1)
    count, sold, sell_outs = (
        np.bincount(period_records.price, period_records.count * weight, len(grid))
        for weight in (1, period_records.sales, period_records.sold_out)
    )
    observed = pd.DataFrame({"series": OBSERVED_LABEL, "price": grid, "units": sold / np.maximum(count, 1)})
    observed = observed.assign(observations=count, sell_outs=sell_outs)[count > 0]
    lines = [pd.DataFrame({"series": name, "price": grid, "units": rates}) for name, rates in curves.items()]
    return pd.concat([*lines, observed]).assign(period=period)
