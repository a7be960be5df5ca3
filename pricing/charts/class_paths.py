"""The chart of a class's price paths over the optimal policy's percentile band."""

from typing import Any

import altair as alt
import pandas as pd

from pricing.charts.figure import Figure, Palette, build_tooltips, cache_spec, create_base_chart, encode_colour
from pricing.charts.lines import AxisConfig
from pricing.charts.palette import PLAYER_COLOUR
from pricing.charts.season import build_season_axis
from pricing.game.classroom.review import CLASS_LABEL
from pricing.model.dynamics import Dynamics

MAX_PATHS = 150


def build_class_paths_chart(
    student_paths: pd.DataFrame,
    optimal_paths: pd.DataFrame,
    optimal_series: tuple[str, str],
    dynamics: Dynamics,
    k: int,
    height: int,
) -> Figure:
    """Plot up to `MAX_PATHS` of `student_paths` and their mean. `optimal_series` is (name, colour)."""
    means = student_paths.groupby("period", as_index=False)["price"].mean().assign(method=CLASS_LABEL)
    means = pd.concat([means, optimal_paths.assign(price=optimal_paths["mean"])[["method", "period", "price"]]])
    path_count = student_paths["path"].nunique()
    sampled_paths = student_paths[student_paths["path"] % -(-max(path_count, 1) // MAX_PATHS) == 0]
    y = AxisConfig("price", "Price", domain=(float(dynamics.price_grids[k][0]), float(dynamics.price_grids[k][-1])))
    opacity = round(min(0.7, 2 / max(min(path_count, MAX_PATHS), 1) ** 0.5), 2)
    spec = _build_class_paths_spec(
        build_season_axis(dynamics.horizon), y, ((CLASS_LABEL, PLAYER_COLOUR), optimal_series), opacity, height
    )
    return Figure(spec, {"main": means, "paths": sampled_paths, "band": optimal_paths})


@cache_spec
def _build_class_paths_spec(x: AxisConfig, y: AxisConfig, palette: Palette, opacity: float, height: int) -> Any:
    position: dict[str, Any] = {"x": x.build_channel(alt.X), "y": y.build_channel(alt.Y)}
    band = create_base_chart("band").mark_area(opacity=0.25, color=palette[1][1])
    return alt.layer(
        band.encode(x=position["x"], y=y.build_channel(alt.Y, "low"), y2="high:Q"),
        create_base_chart("paths")
        .mark_line(color=PLAYER_COLOUR, opacity=opacity, strokeWidth=1 + 2 * opacity)
        .encode(**position, detail="path:N"),
        create_base_chart()
        .mark_line(strokeWidth=4, point=True)
        .encode(
            **position, color=encode_colour("method", palette), tooltip=build_tooltips(["method"], ["period", "price"])
        ),
    ).properties(height=height)
