"""The grid chart of the best method for each data budget and effect strength."""

from typing import Any

import altair as alt
import pandas as pd

from pricing.charts.figure import Figure, Palette, build_tooltips, cache_spec, create_base_chart, encode_colour


def build_winners_chart(cells: pd.DataFrame, strength_title: str, palette: Palette, height: int) -> Figure:
    """Plot `cells`: `episodes`, `strength`, the winner's `title` and lead, and the labels `figure` and `tie`."""
    return Figure(_build_winners_spec(strength_title, palette, height), {"main": cells})


@cache_spec
def _build_winners_spec(strength_title: str, palette: Palette, height: int) -> Any:
    axis = {"labelAngle": 0, "ticks": False, "domain": False}
    grid = create_base_chart().encode(
        x=alt.X("episodes:O", title="Episodes of data", axis=axis | {"format": ",d"}),
        y=alt.Y("strength:O", title=strength_title, sort="descending", axis=axis),
    )
    cells = grid.mark_rect(stroke="white").encode(
        color=encode_colour("title", palette, legend=False),
        tooltip=build_tooltips(["title", "runner_up"], ["share", "low", "high", "lead", "lead_low", "lead_high"]),
    )
    text_colour = alt.expr("luminance(scale('color', datum.title)) > 0.2 ? 'black' : 'white'")
    text_style: dict[str, Any] = {
        "color": text_colour,
        "tooltip": False,
        "fontSize": alt.expr("clamp(width / 20, 11, 14)"),
    }
    labels = [
        grid.mark_text(dy=-15, fontWeight="bold", **text_style).encode(text="title:N"),
        grid.mark_text(**text_style).encode(text="figure:N"),
        grid.mark_text(dy=15, **text_style).encode(text="tie:N"),
    ]
    return alt.layer(cells, *labels).properties(height=height)
