"""Download buttons, and the one menu that offers the charts and tables of the current view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import cycle
from typing import Any

import pandas as pd
import streamlit as st
from streamlit import runtime

from pricing.charts.bundle import ChartBundle
from pricing.charts.rendering import FORMATS, render_charts
from pricing.tabular_io.writing import to_csv
from pricing.ui.shared.session import get_session

_MIME_TYPES = FORMATS | {"csv": "text/csv", "toml": "application/toml", "html": "text/html", "npz": "application/zip"}
_DOWNLOAD_SLOTS = cycle(range(8))
_is_auto_refreshing = ContextVar("is_auto_refreshing", default=False)
_MENU_STYLE: dict[str, Any] = {"type": "tertiary", "size": "small"}
# Menu titles, where a file's name would not say what it holds.
_TITLES = {
    "belief": "Posterior of the level",
    "budget": "Reward by data budget",
    "cell_states": "States in the cell",
    "demand": "Fitted demand",
    "heatmap": "Heatmaps",
    "learning": "Learning curves",
    "map": "Best method by market",
    "map_row_shares": "One row in detail",
    "own_summary": "Learning curves",
    "summary": "Learning curves",
    "sweep_behind_dp": "Reward behind DP",
    "sweep_cost": "Expected cost",
    "sweep_expected_shortfall": "Expected shortfall",
    "sweep_probability_met": "Target probability",
    "sweep_revenue": "Expected revenue",
    "sweep_reward": "Expected reward",
    "sweep_share": "Share of the optimum",
    "sweep_trade_off": "Revenue by probability",
    "why": "Trade-off by price",
}
type TableSource = pd.DataFrame | Callable[[], pd.DataFrame]


def render_csv_download(name: str, table: TableSource, label: str = "CSV", help: str | None = None) -> None:
    """Render a button that builds a CSV from this run's `table` on click, with a UTF-8 BOM for Excel."""
    render_download_button(
        label,
        f"{name}.csv",
        lambda: b"\xef\xbb\xbf" + to_csv(table() if callable(table) else table),
        key=f"download_{name}",
        help=help,
        **_MENU_STYLE,
    )


def render_download_button(
    label: str, file_name: str, build_content: Callable[[], bytes | str], **options: Any
) -> None:
    """Render a download button whose content is generated on click.

    Streamlit deletes a generated file after any two script runs, often before the browser fetches it. The
    file is therefore also registered in a slot, where it stays until the slot is reused.
    """
    mime_type = _MIME_TYPES[file_name.rpartition(".")[2]]

    def generate_file() -> bytes:
        content = build_content()
        content = content.encode(errors="replace") if isinstance(content, str) else content
        runtime.get_instance().media_file_mgr.add(
            content, mime_type, f"download-{next(_DOWNLOAD_SLOTS)}", file_name, True
        )
        return content

    if _is_auto_refreshing.get():
        options |= {"disabled": True, "help": "Ready when the work ends, or when you stop it."}
    options.setdefault("icon", ":material/download:")
    st.download_button(label, generate_file, file_name, mime_type, on_click="ignore", **options)


@contextmanager
def mark_auto_refresh() -> Iterator[None]:
    """Disable downloads in a block that reruns on a timer, since each rerun invalidates their files."""
    token = _is_auto_refreshing.set(True)
    try:
        yield
    finally:
        _is_auto_refreshing.reset(token)


def offer_download(title: str, render_buttons: Callable[[], None]) -> None:
    """Add a row to the view's download menu. `title` is Markdown."""
    if not _is_auto_refreshing.get():
        get_session().downloads.append((title, render_buttons))


def offer_table(title: str, name: str, table: TableSource) -> None:
    offer_download(title, partial(render_csv_download, name, table))


def offer_bundle(bundle: ChartBundle) -> None:
    """Offer the table of `bundle`, and its panels as one figure with a legend and a caption."""

    def export_figure(file_format: str) -> bytes:
        return render_charts([bundle.build_spec()], file_format)[0]

    def render_buttons() -> None:
        render_csv_download(bundle.name, bundle.table)
        for file_format in FORMATS if bundle.panels else ():
            file_name, build_content = f"{bundle.name}.{file_format}", partial(export_figure, file_format)
            render_download_button(
                file_format.upper(), file_name, build_content, key=f"download_{file_name}", icon=None, **_MENU_STYLE
            )

    offer_download(_TITLES.get(bundle.name) or bundle.name.replace("_", " ").capitalize(), render_buttons)


def render_download_menu() -> None:
    """Render everything that this run has offered. Call it after the view."""
    session = get_session()
    rows, session.downloads = session.downloads, []
    if not rows:
        return
    with session.download_container.popover("Download", key="downloads", icon=":material/download:", size="small"):
        for title, render_buttons in rows:
            with st.container(horizontal=True, vertical_alignment="center", width=400):
                st.markdown(title, width="stretch")
                render_buttons()
