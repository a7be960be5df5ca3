"""The demand curve that the sidebar edits."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import NUMBER_FORMAT, Figure, cache_spec, create_base_chart
from pricing.model.scenario import Scenario

HEIGHT, MAX_POINTS = 84, 40
_COLOUR = "#2b8fcb"


def build_demand_curve(scenario: Scenario, opened: Scenario, k: int) -> ChartBundle:
    """Plot mean demand in the first and last periods. The axis covers `opened` too, so an edit moves the curve."""
    prices, rates = _get_end_rates(scenario, k)
    opened_rates = _get_end_rates(opened, min(k, len(opened.typologies) - 1))[1]
    rows = {"price": prices, "first": rates[0], "last": rates[1]}
    signals = {"height": HEIGHT, "max_rate": max(1.5 * opened_rates.max(), rates.max()) or 1.0}
    figure = Figure(_build_demand_curve_spec(len(prices) == 1), {"main": rows}, signals)
    return ChartBundle(
        [figure], "Solid is the first period, dashed the last.", "demand_curve", lambda: pd.DataFrame(rows)
    )


def _get_end_rates(scenario: Scenario, k: int) -> tuple[Any, Any]:
    grid = scenario.dynamics.price_grids[k]
    columns = np.unique(np.linspace(0, len(grid) - 1, MAX_POINTS).round().astype(int))
    return grid[columns], scenario.world.rates[[0, -1], k][:, columns]


@cache_spec
def _build_demand_curve_spec(has_points: bool) -> Any:
    axis: dict[str, Any] = {"format": NUMBER_FORMAT, "labelFontSize": 13, "titleFontSize": 13, "labelOverlap": "greedy"}
    x = alt.X("price:Q", title="Price", scale=alt.Scale(zero=False, nice=False), axis=axis | {"tickCount": 4})
    scale = alt.Scale(domain=alt.expr("[0, max_rate]"))
    return alt.layer(
        *(
            create_base_chart()
            .mark_line(color=_COLOUR, strokeWidth=2.5, strokeDash=dash, point=has_points)
            .encode(x=x, y=alt.Y(f"{column}:Q", title="Mean demand", scale=scale, axis=axis | {"tickCount": 3}))
            for column, dash in (("first", []), ("last", [5, 4]))
        )
    )
