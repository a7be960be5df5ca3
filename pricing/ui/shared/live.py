"""Page parts that follow a slider while it is dragged.

Streamlit reports a slider only on release, and then reruns the page. During the drag, `live.js` requests frames
from `serve_frame`, which applies the slider's value to a draft of the session and calls each part's builder again.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import Figure
from pricing.charts.heatmaps import VIRIDIS
from pricing.model.formatting import format_fixed
from pricing.ui.shared.live_state import FrameCancelledError, PreviewOnlyError
from pricing.ui.shared.session import Session, find_session, get_session
from pricing.utils.errors import InputError

_SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")
# Streamlit's own build of Vega, so that charts work offline.
_VEGA_LOADER = next((Path(st.__file__).parent / "static/static/js").glob("loadVegaEmbed.*.js")).name

type Content = ChartBundle | str  # charts with their caption, or HTML in which users' text is escaped


class Layout(NamedTuple):
    """The grid of a bundle's panels. Narrow screens get fewer columns."""

    columns: int = 1
    min_column_width: int = 200  # in pixels
    hint: str = ""  # appended to the caption on the page, but not in an exported figure


ONE_COLUMN = Layout()


def render_part(
    name: str,
    content: Content,
    layout: Layout = ONE_COLUMN,
    on_click: Callable[[int, dict[str, Any]], None] | None = None,
    is_live: bool = False,
) -> None:
    """Render `content`, which is dimmed during a drag. `on_click` gets a panel's index and the clicked row."""
    state, key = get_session().live, f"part-{name}".replace("__", "-")
    data = _serialize(content, layout) | {
        "name": name,
        "isLive": is_live,
        "isClickable": on_click is not None,
        "run": state.run_started_at,
        "sentAt": time.time(),
        "sliders": {slider.key: slider.value for slider in state.sliders.values()},
        "token": state.token,
        "vegaLoader": _VEGA_LOADER,
    }

    def forward_click() -> None:
        if on_click and (click := st.session_state[key].get("click")):
            on_click(int(click["panel"]), click["row"])

    # The registry belongs to the runtime, which starts after this module is imported.
    component = st.components.v2.component("pricing_part", js=_SCRIPT, isolate_styles=False)
    component(key=key, data=data, on_click_change=forward_click)


def render_live_part[C: Content](
    name: str, build: Callable[[Session], C], layout: Layout = ONE_COLUMN, **options: Any
) -> C:
    """Render and return `build(session)`. During a drag it runs on another thread, so it must not call Streamlit."""
    session = get_session()
    session.live.builders[name] = lambda draft: _serialize(build(draft), layout)
    content = build(session)
    render_part(name, content, layout, is_live=True, **options)
    return content


def _serialize(content: Content, layout: Layout) -> dict[str, Any]:
    if isinstance(content, str):
        return {"html": content, "panels": []}
    return {
        "html": _format_caption(content, layout.hint),
        "panels": list(map(_serialize_figure, content.panels)),
        "headings": list(content.headings),
        "columns": min(layout.columns, len(content.panels)),
        "minColumnWidth": layout.min_column_width,
    }


def _serialize_figure(figure: Figure) -> dict[str, Any]:
    """Return the specification and tables as JSON strings, which the browser compares to skip unchanged ones."""
    tables = {
        name: _to_json(
            {column: values if isinstance(values, list) else values.tolist() for column, values in table.items()}
        )
        for name, table in figure.tables.items()
    }
    return {"spec": _to_json(figure.spec), "tables": tables, "signals": dict(figure.signals)}


def _to_json(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def _format_caption(bundle: ChartBundle, hint: str) -> str:
    colour_key = ""
    if scale := bundle.scale:
        low, high = (format_fixed(limit, scale.decimals) for limit in (scale.low, scale.high))
        gradient = f'<i style="background:linear-gradient(90deg,{",".join(VIRIDIS)})"></i>'
        colour_key = f'<span class="colour-key">{escape(scale.name)} {low}{gradient}{high}</span> '
    text = colour_key + escape(bundle.full_description + hint)
    return text and f'<p class="caption">{text}</p>'


def serve_frame(request: Request) -> Response:
    """Return the requested `parts` for the `sliders` values. The session itself does not change."""
    query = request.query_params
    if not (session := find_session(query.get("token", ""))):
        return Response(status_code=404)
    try:
        values = {key: float(value) for key, value in dict(json.loads(query["sliders"])).items()}
        names = query["parts"].split(",")
    except KeyError, ValueError, TypeError, OverflowError, RecursionError:
        return Response(status_code=400)
    try:
        frame = build_frame(session.create_draft(allows_preview="preview" in query), values, names)
    except FrameCancelledError:
        return Response(status_code=409)
    return JSONResponse(frame, headers={"Cache-Control": "no-store"})


def build_frame(draft: Session, values: dict[str, float], names: list[str]) -> dict[str, Any]:
    """Apply `values`, by widget key, to `draft` and build the parts `names`. An omitted part stays dimmed."""
    parts = {}
    # A rejected value builds nothing. The rerun on release reverts the slider and gives the reason.
    with suppress(InputError):
        for slider in list(draft.live.sliders.values()):
            if slider.key in values:
                slider.apply(draft, values[slider.key])
        for name in draft.live.builders.keys() & names:
            draft.check_cancelled()
            with suppress(InputError, PreviewOnlyError):
                parts[name] = draft.live.builders[name](draft)
    return {"parts": parts, "isFinal": not draft.is_preview}
