"""Curves of a loss on a log axis, with confidence bands. Values below the axis, such as zero, are marked."""

import math

import pandas as pd

from pricing.charts.figure import Figure, Palette
from pricing.charts.lines import AxisConfig, build_line_chart

MAX_DECADES, MAX_TICKS = 6, 7


def build_log_curve_panel(
    learners: pd.DataFrame, planners: pd.DataFrame, x_axis: AxisConfig, y_title: str, colours: Palette
) -> Figure:
    """Plot `mean` by `title`: `learners` as lines with a band from `low` to `high`, and `planners` as dashed lines."""
    ticks = _compute_ticks(pd.concat([learners, planners]))
    learners, planners = (_clip_to_axis(rows, ticks[0]) for rows in (learners, planners))
    clipped = pd.concat([learners, planners]).loc[lambda rows: rows["actual"] < ticks[0]]
    # A band needs two budgets, so a method with one gets an error bar, given by its centre and half-width.
    bars = learners[~learners["title"].duplicated(keep=False) & (learners["low"] < learners["high"])]
    bars = bars.assign(
        mean=(bars["low"] + bars["high"]) / 2,
        mean_margin=(bars["high"] - bars["low"]) / 2,
        **{f"{x_axis.column}_margin": 0},
    )
    return build_line_chart(
        learners,
        x_axis,
        AxisConfig("mean", f"{y_title} (log scale)", log=True, ticks=ticks, domain=(ticks[0], ticks[-1])),
        colours,
        "title",
        points=True,
        height=220,
        dashed=planners,
        error_bars=bars,
        under=clipped.assign(label=["0" if value == 0 else "" for value in clipped["actual"]]),
    )


def _compute_ticks(rows: pd.DataFrame) -> tuple[float, ...]:
    """Return ticks that enclose the positive means and limits within `MAX_DECADES` of the largest."""
    values = rows[["mean", "low", "high"]].melt()["value"]
    if not (maximum := values.max()) > 0:
        return 0.01, 0.1, 1.0
    minimum = values[values > maximum / 10**MAX_DECADES].min()
    # Clipped means are drawn on the lowest tick, which must be distinct from every unclipped value.
    minimum /= 2 if (rows["mean"] < minimum).any() else 1.01
    exponents = range(math.floor(math.log10(minimum)), math.floor(math.log10(maximum)) + 2)
    for mantissas in ((1, 2, 5), (1,)):
        ticks = [float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in mantissas]
        first, last = max(tick for tick in ticks if tick <= minimum), min(tick for tick in ticks if tick >= maximum)
        if len(ticks := [tick for tick in ticks if first <= tick <= last]) <= MAX_TICKS:
            break
    return tuple(ticks)


def _clip_to_axis(rows: pd.DataFrame, lower_limit: float) -> pd.DataFrame:
    """Clip to `lower_limit`, and keep the mean in `actual`. A missing interval becomes a band of zero width."""
    clipped = {name: rows[name].fillna(rows["mean"]).clip(lower=lower_limit) for name in ("mean", "low", "high")}
    return rows.assign(actual=rows["mean"], **clipped)
