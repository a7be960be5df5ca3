"""Line charts, with optional bands, points, marked targets and dashed references."""

from typing import Any, NamedTuple

import altair as alt
import numpy as np
import pandas as pd

from pricing.charts.bound import FLUID_BOUND
from pricing.charts.figure import (
    FOREGROUND_COLOUR,
    NUMBER_FORMAT,
    TARGET_COLOUR,
    Figure,
    Palette,
    build_tooltips,
    cache_spec,
    create_base_chart,
    encode_colour,
)
from pricing.charts.legibility import compute_lower_limit, compute_overlap_depths, compute_stroke_widths
from pricing.model.formatting import format_number

Channels = dict[str, Any]
# With unused layers, lines can overlap and separate as a slider moves without a new specification.
MIN_LAYERS = 3
# Labels stay outside the area that lines can reach, so they overlap none at any width or for any data. Keys are
# centred at `KEY_Y`, above the plot, and outliers' values use `OUTLIER_MARGIN` pixels below the y scale.
KEY_Y, OUTLIER_MARGIN = -16, 26
MIN_LABEL_DISTANCE = 0.2  # between outliers' values, as a fraction of the x range


class AxisConfig(NamedTuple):
    """A data column and the configuration of its axis."""

    column: str
    title: str
    log: bool = False
    zero: bool = False
    format: str = NUMBER_FORMAT
    domain: tuple[float, float] | None = None
    integer_ticks: bool = False
    ticks: tuple[float, ...] = ()
    clip_outliers: bool = False  # whether low outliers are clipped to the bottom of the scale and marked

    def build_channel(self, channel_type: Any, column: str | None = None) -> Any:
        scale: dict[str, Any] = {"type": "log"} if self.log else {"zero": self.zero}
        axis: dict[str, Any] = {
            "format": self.format,
            "tickCount": 4 if self.log else 6,
            "labelOverlap": "greedy",
            "labelSeparation": 6,
            "labelAngle": 0,
            "labelPadding": 9,  # the radius of the largest dot, which may be centred on the axis
        }
        scale |= {"domain": list(self.domain)} if self.domain else {}
        scale |= {"nice": False} if channel_type is alt.X else {}
        axis |= {"tickMinStep": 1} if self.integer_ticks else {}
        axis |= {"values": list(self.ticks), "tickCount": len(self.ticks)} if self.ticks else {}
        return channel_type(f"{column or self.column}:Q", title=self.title, scale=scale, axis=axis)


PERIOD_AXIS = AxisConfig("period", "Period t", integer_ticks=True)


def build_line_chart(
    rows: pd.DataFrame,
    x: AxisConfig,
    y: AxisConfig,
    palette: Palette,
    series: str = "method",
    *,
    points: bool = False,
    order: str | None = None,
    height: int = 250,
    **extras: pd.DataFrame | None,
) -> Figure:
    """Plot one line per `series`, with a band if `rows` has the columns `low` and `high`.

    `extras` are optional tables. `dashed` (lines) and `dots` have the columns of `rows`. `levels`
    (horizontal rules) has y, `label` and optionally `at_right`. `flags` (diamonds) has x, y and one shared
    `label`. `error_bars` has `series`, x, y and their half-widths, in columns with the suffix `_margin`.
    """
    tables = {"main": rows} | {name: extra for name, extra in extras.items() if extra is not None and len(extra)}
    if y.clip_outliers:
        tables = _clip_low_outliers(tables, x, y.column, series)
    y_values = np.concatenate([layer_rows[y.column].to_numpy(float) for layer_rows in tables.values()])
    y_values = y_values[~np.isnan(y_values)]
    layer_count, y_range = MIN_LAYERS, float(np.ptp(np.log(y_values) if y.log else y_values)) if len(y_values) else 0.0
    for name in tables.keys() & {"main", "dashed"}:
        layer_rows = tables[name]
        log_columns = {axis.column: np.log(layer_rows[axis.column]) for axis in (x, y) if axis.log}
        scaled_rows = layer_rows.assign(**log_columns) if log_columns else layer_rows
        depths = compute_overlap_depths(
            scaled_rows, series, [label for label, _ in palette], order or x.column, y.column, y_range
        )
        depth = np.array([depths.get(label, np.nan) for label in layer_rows[series].tolist()], float)
        tables[name] = layer_rows.assign(depth=depth, stroke_width=compute_stroke_widths(depth))
        layer_count = max([layer_count, *(depth + 1 for depth in depths.values())])
    has_band = {"low", "high"} <= set(rows.columns)
    return Figure(
        _build_line_spec(x, y, palette, series, has_band, points, order, height, tuple(tables), layer_count), tables
    )


def add_confidence_band(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add the 95% confidence interval of `column` as `low` and `high`, if any row was simulated."""
    ci_half_width = rows[f"{column}_margin"]
    return (
        rows.assign(low=rows[column] - ci_half_width, high=rows[column] + ci_half_width)
        if (ci_half_width > 0).any()
        else rows
    )


def _clip_low_outliers(tables: dict[str, pd.DataFrame], x: AxisConfig, y: str, series: str) -> dict[str, pd.DataFrame]:
    all_rows = pd.concat(rows.reindex(columns=[series, y]) for rows in tables.values())
    # The constant fluid bound is masked. Otherwise it has the highest minimum, and every method is clipped.
    lower_limit = compute_lower_limit(
        all_rows.assign(**{series: all_rows[series].mask(all_rows[series] == FLUID_BOUND)}), series, y
    )
    if lower_limit is None:
        return tables
    outliers = pd.concat(rows[rows[y] < lower_limit] for name, rows in tables.items() if name != "levels")
    outliers = outliers.sort_values(y, kind="stable", ignore_index=True)
    scale = np.log if x.log else np.asarray
    x_range = np.ptp(scale(np.concatenate([rows[x.column] for rows in tables.values() if x.column in rows])))
    # Label each series' minimum, lowest first, unless it is too close to an earlier label.
    labels, labelled_positions = [], list[float]()
    for position, value, is_repeat in zip(
        scale(outliers[x.column].to_numpy(float)), outliers[y], outliers[series].duplicated(), strict=True
    ):
        is_labelled = not is_repeat and all(
            abs(position - other) > MIN_LABEL_DISTANCE * x_range for other in labelled_positions
        )
        labels.append(format_number(value, 3) if is_labelled else "")
        labelled_positions += [position] * is_labelled
    outliers = outliers.assign(label=labels, actual=outliers[y])
    return {
        name: rows.assign(
            **{
                column: rows[column].clip(lower=lower_limit) for column in rows.columns.intersection([y, "low", "high"])
            },
            actual=rows[y],
        )
        for name, rows in tables.items()
    } | {"under": outliers.assign(**{y: lower_limit})[[series, x.column, y, "actual", "label"]]}


@cache_spec
def _build_line_spec(
    x: AxisConfig,
    y: AxisConfig,
    palette: Palette,
    series: str,
    has_band: bool,
    points: bool,
    order: str | None,
    height: int,
    table_names: tuple[str, ...],
    layer_count: int,
) -> Any:
    position: Channels = {"x": x.build_channel(alt.X), "y": y.build_channel(alt.Y)}
    if "under" in table_names:
        position["y"]["scale"]["range"] = [alt.expr(f"height - {OUTLIER_MARGIN}"), 0]
    colour: Channels = {"color": encode_colour(series, palette)}
    tooltip_column = "actual" if "under" in table_names else y.column
    tooltip: Channels = {
        "tooltip": build_tooltips([series], dict.fromkeys([x.column, tooltip_column, order or x.column]))
    }
    width: Channels = {"strokeWidth": alt.StrokeWidth("stroke_width:Q", scale=None)}
    point_order: Channels = {"order": alt.Order(f"{order}:Q")} if order else {}

    def build_depth_layers(name: str, **stroke: Any) -> list[Any]:
        """Return one layer per depth, deepest first, because Vega reorders lines when their data changes."""
        line = (
            create_base_chart(name)
            .mark_line(clip=True, strokeJoin="round", **stroke)
            .encode(**position, **colour, **tooltip, **point_order, **width)
        )
        return [line.transform_filter(f"datum.depth == {depth}") for depth in reversed(range(layer_count))]

    layers = []
    if has_band:
        edges = {"x": position["x"], "y": y.build_channel(alt.Y, "low"), "y2": alt.Y2("high:Q")}
        # Overlapping bands must stay lighter than the lines, and a single band must show on a dark background.
        opacity = 0.3 if len(palette) <= 2 else 0.13 if len(palette) == 3 else 0.08
        layers.append(create_base_chart().mark_area(opacity=opacity, clip=True).encode(**edges, **colour))
    if "error_bars" in table_names:
        for axis, channel in ((x, "x"), (y, "y")):
            limits = {
                "start": f"datum.{axis.column} - datum.{axis.column}_margin",
                "end": f"datum.{axis.column} + datum.{axis.column}_margin",
            }
            ends = {channel: axis.build_channel(type(position[channel]), "start"), f"{channel}2": "end:Q"}
            bars = create_base_chart("error_bars").transform_calculate(**limits)
            layers.append(bars.mark_rule(opacity=0.5, strokeWidth=1.5).encode(**position | ends, **colour))
    layers += build_depth_layers("main")
    if points:
        size, deepest_first = alt.Size("dot_area:Q", scale=None), alt.Order("depth:Q", sort="descending")
        layers.append(
            create_base_chart()
            .transform_calculate(dot_area="pow(datum.stroke_width + 4, 2)")
            .mark_circle(opacity=1)
            .encode(**position, **colour, **tooltip, size=size, order=deepest_first)
        )
    if "dashed" in table_names:
        layers += build_depth_layers("dashed", strokeDash=[7, 6])
    if "levels" in table_names:
        layers += _build_level_layers(position["y"])
    if "dots" in table_names:
        layers.append(
            create_base_chart("dots").mark_circle(size=130, opacity=0.9).encode(**position, **colour, **tooltip)
        )
    if "under" in table_names:
        outliers = create_base_chart("under").encode(**position, **colour)
        layers.append(outliers.mark_point(shape="triangle-down", size=200, filled=True, opacity=1).encode(**tooltip))
        labelled_outliers = outliers.transform_filter("datum.label")
        layers.append(
            labelled_outliers.mark_text(fontSize=13).encode(y=alt.value(alt.expr("height - 8")), text="label:N")
        )
    if "flags" in table_names:
        layers += _build_flag_layers(position)
    return alt.layer(*layers).properties(height=height)


def _build_level_layers(y: alt.Y) -> list[Any]:
    """Return the horizontal rules, and their keys at the top left or right."""
    levels = create_base_chart("levels")
    stroke: Channels = {
        "color": FOREGROUND_COLOUR,
        "strokeDash": alt.expr("datum.at_right ? [2, 3] : [6, 4]"),
        "strokeWidth": 2,
    }

    def offset_from_edge(pixels: int) -> Any:
        return alt.expr(f"datum.at_right ? width - {pixels} : {pixels}")

    alignment = alt.expr("datum.at_right ? 'right' : 'left'")
    return [
        levels.mark_rule(**stroke).encode(y=y),
        levels.mark_rule(**stroke).encode(
            x=alt.value(offset_from_edge(0)), x2=alt.value(offset_from_edge(16)), y=alt.value(KEY_Y)
        ),
        levels.mark_text(color=FOREGROUND_COLOUR, fontSize=13, x=offset_from_edge(20), y=KEY_Y, align=alignment).encode(
            text="label:N"
        ),
    ]


def _build_flag_layers(position: Channels) -> list[Any]:
    """Return the diamonds, and their key at the top left."""
    flags = create_base_chart("flags")
    diamond: Channels = {"shape": "diamond", "filled": True, "color": TARGET_COLOUR, "opacity": 1}
    key = flags.transform_aggregate(flag_count="count()", groupby=["label"])
    return [
        flags.mark_point(size=220, stroke="white", strokeWidth=1, **diamond).encode(**position),
        key.mark_point(size=130, x=6, y=KEY_Y, **diamond),
        key.mark_text(color=FOREGROUND_COLOUR, fontSize=14, x=16, y=KEY_Y, align="left").encode(text="label:N"),
    ]
