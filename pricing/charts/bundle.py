"""A chart's panels, description and data table, and their export as one captioned figure."""

import json
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

from pricing.charts.figure import Figure, Spec
from pricing.charts.heatmaps import ColourScale

OFF_SCALE_NOTE = " ▼ lies below the scale."
# The panel width by column count, and the additional width of a panel's axis, in pixels.
PANEL_WIDTHS, AXIS_PIXELS = {1: 520, 2: 380, 3: 300}, 60
CAPTION_FONT_SIZE = 14


class ChartBundle(NamedTuple):
    panels: Sequence[Figure]
    description: str  # plain text that explains the chart
    name: str  # the stem of exported files
    table: pd.DataFrame | Callable[[], pd.DataFrame]
    scale: ColourScale | None = None  # only for heatmaps
    subject: str = ""  # the caption's subject, if `table` has no `scenario` column
    headings: Sequence[str] = ()  # titles for untitled panels
    is_single_season: bool = False  # if true, the caption omits the caveats about expected reward

    @property
    def full_description(self) -> str:
        return self.description + any("under" in panel.tables for panel in self.panels) * OFF_SCALE_NOTE

    def format_caption(self) -> str:
        """Return a self-contained caption: the scenario, the state, the description and each method's caveat."""
        table = self.table() if callable(self.table) else self.table

        def get_unique_value(column: str) -> str:
            return str(table[column].iloc[0]) if column in table and table[column].nunique() == 1 else ""

        subject = (self.subject or get_unique_value("scenario")) + f" ({get_unique_value('typology')})" * bool(
            get_unique_value("typology")
        )
        state = "" if get_unique_value("state").startswith(("any", "averaged")) else get_unique_value("state")
        prefixes = [f"{part[:1].upper()}{part[1:]}." for part in (subject, state) if part]
        return " ".join([*prefixes, self.full_description, *([] if self.is_single_season else _format_caveats(table))])

    def build_spec(self) -> Spec:
        panel_count = len(self.panels)
        column_count = 2 if panel_count == 4 else min(panel_count, 3)
        width, total_width = PANEL_WIDTHS[column_count], column_count * (PANEL_WIDTHS[column_count] + AXIS_PIXELS)
        panels: list[Spec] = []
        datasets: Spec = {}
        for index, figure in enumerate(self.panels):
            panel_spec = {key: value for key, value in figure.spec.items() if key not in _TOP_LEVEL_KEYS}
            signals = {"width": width, "height": figure.spec.get("height"), **figure.signals}
            size = {"width": width, "height": signals["height"]}
            panels.append(_convert_for_export(panel_spec, index, signals, total_width, self.scale) | size)
            panels[-1] |= {"title": {"text": textwrap.wrap(self.headings[index], width // 8)}} if self.headings else {}
            datasets |= {
                f"{name}{index}": alt.to_values(pd.DataFrame(rows))["values"] for name, rows in figure.tables.items()
            }
        caption = textwrap.wrap(self.format_caption(), int(total_width / (0.48 * CAPTION_FONT_SIZE)))
        caption_style = {
            "orient": "bottom",
            "anchor": "start",
            "fontSize": CAPTION_FONT_SIZE,
            "fontWeight": "normal",
            "offset": 12,
        }
        return {
            "$schema": self.panels[0].spec["$schema"],
            "config": self.panels[0].spec["config"] | {"view": {"stroke": None}},
            "background": "white",
            "padding": 10,
            "title": {"text": caption} | caption_style,
            "concat": panels,
            "columns": column_count,
            "datasets": datasets,
        }

    def to_altair(self) -> alt.ConcatChart:
        return alt.ConcatChart.from_dict(self.build_spec(), validate=False)


_TOP_LEVEL_KEYS = ("$schema", "config", "padding", "autosize")


def _format_caveats(table: pd.DataFrame) -> list[str]:
    name_column = next((column for column in ("title", "method", "player", "series") if column in table), None)
    if not (name_column and "caveat" in table):
        return []
    caveat_rows = table.loc[table["caveat"] != "", [name_column, "caveat"]].drop_duplicates(name_column)
    return [f"{', '.join(names)}: {caveat}" for caveat, names in caveat_rows.groupby("caveat", sort=False)[name_column]]


def _convert_for_export(node: Any, panel_index: int, signals: Spec, total_width: int, scale: ColourScale | None) -> Any:
    """Rewrite a spec with constants for `signals`, per-panel dataset names and a heatmap's colour legend."""
    if isinstance(node, list):
        return [_convert_for_export(child, panel_index, signals, total_width, scale) for child in node]
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("expr"), str):
        expression = node["expr"].replace("containerSize()[0]", str(total_width))
        return {
            "expr": re.sub(rf"(?<![\w.])({'|'.join(signals)})\b", lambda name: json.dumps(signals[name[0]]), expression)
        }
    converted = {
        key: _convert_for_export(child, panel_index, signals, total_width, scale)
        for key, child in node.items()
        if key != "name"
    }
    if "data" in node:
        converted["data"] = {"name": f"{node['data']['name']}{panel_index}"}
    if scale and node.get("field") == "value" and "legend" in node:
        converted["legend"] = {
            "title": scale.name,
            "titleOrient": "left",
            "format": f",.{scale.decimals}f",
            "gradientLength": 240,
        }
    return converted
