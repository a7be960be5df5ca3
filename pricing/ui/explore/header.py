"""The explorer's title, its introduction and its finding."""

from html import escape

import streamlit as st

from pricing.editing.parameters import get_parameters
from pricing.model.formatting import NumberFormatter, format_half_width
from pricing.runs.preview import compute_preview
from pricing.ui.shared import live
from pricing.ui.shared.editor import Editor
from pricing.ui.shared.live_state import PreviewOnlyError
from pricing.ui.shared.session import Session
from pricing.views import story


def render_introduction(session: Session) -> None:
    """Render the title and the introduction, with one slider for screens on which the sidebar is closed."""
    text_container = st.container(key="introduction")
    with st.container(key="featured"):
        path = story.choose_featured_parameter(session.scenario, session.experiment.opened)
        Editor(session, "featured_").render_slider(path)
    with text_container:
        live.render_live_part("introduction", _format_introduction)


def _format_introduction(session: Session) -> str:
    scenarios = session.scenario, session.experiment.opened
    if session.link.lesson:
        return ""  # the lesson's banner has the question and says what to try
    label = get_parameters(session.scenario)[story.choose_featured_parameter(*scenarios)].label
    title, text = escape(story.format_title(*scenarios)), escape(story.format_introduction(*scenarios))
    return f'<div class="introduction"><h1>{title}</h1><p>{text} <b>Try dragging {label}.</b></p></div>'


def render_finding() -> None:
    with st.container(key="finding"):
        live.render_live_part("finding", lambda session: f'<p class="finding">{_format_finding(session)}</p>')


def _format_finding(session: Session) -> str:
    try:
        return story.format_finding(session.get_comparison().optimal)
    except PreviewOnlyError:
        if not (preview := compute_preview(session.scenario)):
            return "Solving…"
    formatter = NumberFormatter(session.scenario.dynamics)
    reward = formatter.format_money(preview.expected_reward) + format_half_width(preview.margin, formatter.decimals)
    probabilities = " / ".join(f"{probability:.0%}" for probability in preview.probability_met[:6])
    return (
        f"<mark>Preview</mark> from a rough plan: reward {reward}{probabilities and ', targets met '}{probabilities}."
    )
