"""Output components for all pages: text, charts and tables."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import streamlit as st

from pricing.charts.bundle import ChartBundle
from pricing.runs.compare import Comparison, Unavailable
from pricing.tabular_io.writing import format_column_titles
from pricing.ui.shared import downloads, live
from pricing.ui.shared.session import Session
from pricing.utils.compute_budget import ProgressCallback
from pricing.utils.errors import InputError

MAX_ROWS = 400


def escape_markdown(text: str) -> str:
    """Escape `text` for Markdown. Word joiners also prevent the detection of emoji, arrows and URLs."""
    joined = re.sub(
        r"(?<=[:@])(?=\S)|(?<=www)(?=\.)|(?<=[-<>~])(?=[-=>])", "\u2060", " ".join(text.split()), flags=re.IGNORECASE
    )
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", joined)


def escape_label(label: str) -> str:
    """Escape a button label only if it needs it, as a function name with underscores does."""
    return label if re.fullmatch(r"[A-Za-z0-9 ()#-]+", label) else escape_markdown(label)


def render_bundle(bundle: ChartBundle) -> None:
    render_bundle_grid(bundle, 1, 0)


def render_bundle_grid(bundle: ChartBundle, columns: int, min_column_width: int) -> None:
    live.render_part(bundle.name, bundle, live.Layout(columns, min_column_width))
    downloads.offer_bundle(bundle)


def render_live_bundle(name: str, build: Callable[[Session], ChartBundle | str], **options: Any) -> None:
    """Render the result of `build` so that it follows a drag. It returns HTML where there is nothing to plot."""
    if isinstance(content := live.render_live_part(name, build, **options), ChartBundle):
        downloads.offer_bundle(content)


def render_table_footer(caption: str, name: str, table: downloads.TableSource) -> None:
    st.caption(escape_markdown(caption))
    downloads.offer_bundle(ChartBundle((), caption, name, table))


def render_table(table: pd.DataFrame, **formats: Callable[[Any], str]) -> None:
    """Render `table` as HTML that wraps on narrow screens. `formats` maps columns to number formatters."""
    rows = table.head(MAX_ROWS)
    formatted = rows.assign(
        **{name: rows[name].map(formatter, na_action="ignore") for name, formatter in formats.items()}
    )
    footnote = f"<p>The first {MAX_ROWS} of {len(table):,} rows.</p>" if len(table) > MAX_ROWS else ""
    st.html(
        f"<div "
        f'class="figures">{format_column_titles(formatted).to_html(index=False, border=0, na_rep="")}{footnote}</div>'
    )


@contextmanager
def show_progress(session: Session, text: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback whose bar appears only for slow work. A rerun or a newer frame interrupts it."""
    if session.frame_number:
        yield lambda _: session.check_cancelled()
        return
    placeholder, last_update = st.empty(), time.monotonic()

    def update(fraction: float) -> None:
        nonlocal last_update
        if time.monotonic() - last_update > 0.2:
            placeholder.progress(fraction, text)
            last_update = time.monotonic()

    yield update
    placeholder.empty()


@contextmanager
def catch_input_errors() -> Iterator[None]:
    """Display an `InputError` raised in the block as a message, and continue after the block."""
    try:
        yield
    except InputError as error:
        st.error(escape_markdown(str(error)))


def render_failures(comparison: Comparison) -> None:
    """List the unavailable methods, for a page that has no method cards."""
    with st.container(key="failures"):
        if failures := [
            f"{entry.name}: {entry.reason}" for entry in comparison.entries if isinstance(entry, Unavailable)
        ]:
            st.info(escape_markdown(" ".join(failures)))
