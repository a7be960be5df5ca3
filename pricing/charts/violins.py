"""Violin plots of revenue with a target line. Violins are stacked vertically so that long names fit."""

from typing import Any

import altair as alt
import numpy as np

from pricing.charts.figure import (
    FOREGROUND_COLOUR,
    NUMBER_FORMAT,
    TARGET_COLOUR,
    Figure,
    Palette,
    build_tooltips,
    cache_spec,
    create_base_chart,
)
from pricing.views.violins import Violins

LABEL_PIXELS, MIN_ROW_PIXELS = 19, 42


def build_violin_chart(outlines: Violins, palette: Palette, title: str, height: int = 250) -> Figure:
    height = max(height, MIN_ROW_PIXELS * len(palette))
    # The y unit is one row. A method's name is at the top of its row, and its violin fills the rest.
    label_height = LABEL_PIXELS * len(palette) / height
    tops = {name: index for index, (name, _) in enumerate(palette)}
    densities, markers = outlines.densities, outlines.markers
    method_count = len(markers)
    top = np.array([tops[name] for name in markers["method"]])
    centre = top + (1 + label_height) / 2
    density = densities["density"].to_numpy().reshape(method_count, -1)
    half_width = 0.48 * (1 - label_height) * density / np.maximum(density.max(axis=1, keepdims=True), 1e-300)
    edges = {"upper": (centre[:, None] - half_width).ravel(), "lower": (centre[:, None] + half_width).ravel()}
    shapes = {"top": top.repeat(density.shape[1]), "revenue": densities["revenue"].to_numpy()} | edges
    share_labels = [f"{share:.1%}" if share == share else "" for share in markers["share_met"]]
    marks = {**markers, "top": top, "centre": centre, "label": share_labels}
    spec = _build_violin_spec(tuple(colour for _, colour in palette), bool(title))
    return Figure(spec, {"main": shapes, "marks": marks}, {"title_text": title, "height": height})


@cache_spec
def _build_violin_spec(colours: tuple[str, ...], has_title: bool) -> Any:
    def encode_y(column: str) -> alt.Y:
        return alt.Y(f"{column}:Q", scale=alt.Scale(domain=[len(colours), 0], nice=False), axis=None)

    def encode_x(column: str) -> alt.X:
        axis = alt.Axis(tickCount=5, format=NUMBER_FORMAT, labelOverlap="greedy", labelSeparation=6, grid=False)
        return alt.X(f"{column}:Q", title="Revenue so far", scale=alt.Scale(zero=False, nice=False), axis=axis)

    colour = alt.Color("top:N", scale=alt.Scale(domain=list(range(len(colours))), range=list(colours)), legend=None)
    marks = create_base_chart("marks")
    text_layer = marks.encode(y=encode_y("top"))
    text_style: dict[str, Any] = {"baseline": "top", "dy": 3, "color": "currentColor"}
    return alt.layer(
        create_base_chart()
        .mark_area(orient="vertical", opacity=0.8, aria=False)
        .encode(x=encode_x("revenue"), y=encode_y("upper"), y2="lower:Q", color=colour),
        marks.transform_calculate(below="datum.top + 1", above="2 * datum.centre - datum.top - 1")
        .mark_rule(color=TARGET_COLOUR, strokeDash=[5, 3], strokeWidth=2.5)
        .encode(x=encode_x("target"), y=encode_y("above"), y2="below:Q"),
        marks.mark_circle(size=60, color="white", stroke=FOREGROUND_COLOUR, opacity=1).encode(
            x=encode_x("median"), y=encode_y("centre"), tooltip=build_tooltips(["method"], ["median"])
        ),
        text_layer.mark_text(x=0, align="left", fontSize=14, limit=alt.expr("width - 48"), **text_style).encode(
            text="method:N"
        ),
        text_layer.mark_text(x="width", align="right", fontSize=15, **text_style).encode(text="label:N"),
    ).properties(**{"title": alt.Title(alt.expr("title_text"))} if has_title else {})
