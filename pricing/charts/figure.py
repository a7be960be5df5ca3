"""A chart as a cached Vega-Lite specification and the tables that it references.

Building and validating an Altair chart takes tens of milliseconds, and a browser redraws faster when only
the data changes. Each builder therefore depends only on labels and scales, and is memoized on them.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

Spec = dict[str, Any]
# A dict of columns is several times faster to build than a small DataFrame.
type Table = pd.DataFrame | dict[str, Any]
Palette = tuple[tuple[str, str], ...]  # (series, colour), in the legend's order
# These greys are legible in both the light and the dark theme.
FOREGROUND_COLOUR, MUTED_COLOUR = "#80858c", "#80858c33"
TARGET_COLOUR = "#c0392b"
# Vega's default format uses scientific notation for large and small numbers.
NUMBER_FORMAT = ",.9~r"


class Figure(NamedTuple):
    spec: Spec
    tables: Mapping[str, Table]
    signals: Mapping[str, float | str] = frozendict()  # values that `spec` names in expressions, and any `height`


def cache_spec[**P](build: Callable[P, Any]) -> Callable[P, Spec]:
    @lru_cache(maxsize=128)
    @wraps(build)
    def build_cached(*args: Any, **kwargs: Any) -> Spec:
        chart = build(*args, **kwargs).configure(
            axis={"labelFontSize": 14, "titleFontSize": 15, "titlePadding": 3, "labelPadding": 4, "labelLimit": 160},
            legend={"labelFontSize": 14, "titleFontSize": 14, "orient": "bottom", "labelLimit": 260, "offset": 6},
            title={"fontSize": 15, "offset": 3},
        )
        spec: Spec = chart.to_dict(validate=False)
        spec["config"].pop("view", None)
        spec["padding"] = {"left": 2, "right": 6, "top": 4, "bottom": 2}
        # With "fit-x", `height` excludes the legend, so a legend that wraps does not shrink the plot area.
        spec["autosize"] = {"type": "fit-x", "contains": "padding"}
        return spec

    return build_cached  # type: ignore[return-value]


def create_base_chart(name: str = "main") -> alt.Chart:
    return alt.Chart(alt.NamedData(name=name))


def build_legend(palette: Palette) -> alt.Legend:
    """Return a legend with as many columns as fit the container's width."""
    entry_width = 34 + 6.5 * max((len(name) for name, _ in palette), default=0)
    # The reference to `width` makes Vega re-evaluate `containerSize()` on every resize.
    columns = alt.expr(f"max(1, floor((containerSize()[0] + 0 * width - 60) / {entry_width}))")
    return alt.Legend(
        title=None,
        symbolType="stroke",
        symbolStrokeWidth=3,
        symbolSize=350,
        symbolOpacity=1,
        columns=columns,
        columnPadding=8,
    )


def encode_colour(field: str, palette: Palette, legend: bool = True) -> alt.Color:
    scale = alt.Scale(domain=[name for name, _ in palette], range=[colour for _, colour in palette])
    return alt.Color(f"{field}:N", scale=scale, legend=build_legend(palette) if legend else None)


def build_tooltips(nominal_fields: Iterable[str], numeric_fields: Iterable[str]) -> list[alt.Tooltip]:
    return [
        *(alt.Tooltip(f"{name}:N") for name in nominal_fields),
        *(alt.Tooltip(f"{name}:Q", format=",.4~f") for name in numeric_fields),
    ]
