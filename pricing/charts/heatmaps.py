"""Heatmaps over period and stock."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import pandas as pd

from pricing.charts.figure import FOREGROUND_COLOUR, MUTED_COLOUR, Figure, build_tooltips, cache_spec, create_base_chart
from pricing.model.formatting import format_fixed, get_price_decimals
from pricing.utils.arrays import FloatArray
from pricing.views.heatmap import SOLD_OUT, UNREACHABLE

VIRIDIS = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725")
# The widths of a digit and of a point or comma, as fractions of the font size.
_DIGIT_WIDTH, _SEPARATOR_WIDTH = 0.52, 0.26
_MIN_FONT_SIZE, _MAX_FONT_SIZE = 11, 16
# From this value up, three digits and a suffix are too wide for a cell.
_THOUSANDS_THRESHOLD = 100_000


class ColourScale(NamedTuple):
    """The value range and number format of a heatmap's colours. Heatmaps that are compared share one."""

    name: str
    low: float
    high: float
    decimals: int


def build_price_scale(grid: FloatArray) -> ColourScale:
    return ColourScale("Price", float(grid[0]), float(grid[-1]) + (len(grid) == 1), get_price_decimals(grid))


def build_value_scale(tables: Iterable[pd.DataFrame], decimals: int, name: str = "Value") -> ColourScale:
    """Return a shared scale. `low` is the median of the tables' minima, so one outlier cannot compress it."""
    values = [valid_values for cells in tables if len(valid_values := cells["value"].dropna())]
    if not values:
        return ColourScale(name, 0.0, 1.0, decimals)
    low = sorted(series.min() for series in values)[len(values) // 2]
    low, high = (round(float(end), decimals) for end in (low, max(series.max() for series in values)))
    return ColourScale(name, low, high if high > low else low + 1, decimals)


def build_heatmap_chart(
    cells: pd.DataFrame,
    title: str,
    scale: ColourScale,
    height: int = 220,
    clickable: bool = False,
    selected_cell: tuple[int, int] | None = None,
    has_period_title: bool = True,
) -> Figure:
    """Plot `cells`. A cell shows its full value if that fits, else an abbreviation, else only a tooltip.

    `selected_cell` is the (period, stock) to outline.
    """
    periods, stocks, values = (cells[column].to_numpy() for column in ("period", "stock", "value"))
    shape = len(np.unique(periods)), len(np.unique(stocks))
    finite_values = values[np.isfinite(values)]
    # An average of prices such as 1.2 and 1.5 needs one more decimal.
    decimals = scale.decimals + int(
        scale.decimals < 2 and scale.high < 10 and not np.allclose(finite_values, finite_values.round(scale.decimals))
    )
    if scale.low >= _THOUSANDS_THRESHOLD:
        values, decimals, title = values / 1000, 0, f"{title}, in thousands"
    full_labels = [format_fixed(value, decimals) if value == value else "" for value in values.tolist()]
    short_labels = [_abbreviate_number(value, scale.decimals) if value == value else "" for value in values.tolist()]
    rows = {"period": periods, "stock": stocks, "value": cells["value"].to_numpy(), "status": cells["status"].tolist()}
    rows |= {"full": full_labels, "short": short_labels}
    rows |= {"chosen": (periods == selected_cell[0]) & (stocks == selected_cell[1])} if selected_cell else {}
    row_height = height / shape[1]
    signals: dict[str, float | str] = {
        "title_text": title,
        "height": height,
        "row_height": row_height,
        "period_count": shape[0],
        "colour_low": scale.low,
        "colour_high": scale.high,
        "full_width": _estimate_label_width(full_labels),
        "short_width": _estimate_label_width(short_labels),
    }
    spec = _build_heatmap_spec(row_height >= _MIN_FONT_SIZE, clickable, selected_cell is not None, has_period_title)
    return Figure(spec, {"main": rows}, signals)


def _abbreviate_number(value: float, decimals: int) -> str:
    """Format `value` with about two significant digits: 1.3, 15, 1.3k."""
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * unit:
            return _abbreviate_number(value / unit, 1) + suffix
    return format_fixed(
        value, decimals if 0 < abs(value) < 0.05 and decimals > 2 else min(decimals, int(-1 < value < 9.95))
    )


def _estimate_label_width(labels: list[str]) -> float:
    """Return the width of the widest of `labels`, as a multiple of the font size."""
    return max(
        sum(_SEPARATOR_WIDTH if character in ".," else _DIGIT_WIDTH for character in label) for label in {*labels, "0"}
    )


@cache_spec
def _build_heatmap_spec(has_labels: bool, clickable: bool, outlined: bool, has_period_title: bool) -> Any:
    axis = {
        "labelAngle": 0,
        "labelOverlap": True,
        "labelSeparation": 1,
        "labelFlush": False,
        "labelFontSize": 13,
        "labelPadding": 2,
        "titleFontSize": 14,
        "titlePadding": 1,
        "ticks": False,
        "domain": False,
    }
    grid = create_base_chart().encode(
        x=alt.X(
            "period:O",
            title="Period t",
            axis=axis | {"labelSeparation": 4} | ({} if has_period_title else {"title": None}),
        ),
        y=alt.Y("stock:O", title="Stock N", sort="descending", axis=axis),
    )
    missing_conditions = [
        {"test": f"datum.status == '{SOLD_OUT}' && !isValid(datum.value)", "value": MUTED_COLOUR},
        {"test": "!isValid(datum.value)", "value": "transparent"},
    ]
    scale = alt.Scale(range=list(VIRIDIS), domain=alt.expr("[colour_low, colour_high]"), clamp=True, interpolate="rgb")
    cells = grid.mark_rect(invalid=None, cursor="pointer" if clickable else "default").encode(
        color=alt.Color("value:Q", scale=scale, legend=None, condition=missing_conditions),
        tooltip=build_tooltips(["period", "stock", "status"], ["value"]),
    )
    cell_width = "(width / period_count - 4)"
    fits = {form: f"{cell_width} / {form}_width >= {_MIN_FONT_SIZE}" for form in ("full", "short")}
    value_text = f"{fits['full']} ? datum.full : {fits['short']} ? datum.short : ''"
    status_symbol = f"datum.status == '{UNREACHABLE}' ? '·' : datum.status == '{SOLD_OUT}' ? '×' : ''"
    font_size = f"min({cell_width} / ({fits['full']} ? full_width : short_width), row_height - 2)"
    is_light_cell = "datum.value > colour_low + 0.55 * (colour_high - colour_low)"
    labels = grid.mark_text(
        text=alt.expr(f"isValid(datum.value) ? ({value_text}) : ({status_symbol})"),
        color=alt.expr(f"!isValid(datum.value) ? '{FOREGROUND_COLOUR}' : {is_light_cell} ? 'black' : 'white'"),
        fontSize=alt.expr(f"clamp({font_size}, {_MIN_FONT_SIZE}, {_MAX_FONT_SIZE})"),
        tooltip=False,
        aria=False,
    )
    outline = grid.mark_rect(
        filled=False, stroke="#e4572e", strokeWidth=3, strokeOpacity=alt.expr("datum.chosen ? 1 : 0")
    )
    # The label layer is omitted if no label fits, because even empty labels double the marks to render.
    layers = [cells, *[labels] * has_labels, *[outline] * outlined]
    return alt.layer(*layers).properties(title=alt.Title(alt.expr("title_text"), limit=alt.expr("width + 36")))
