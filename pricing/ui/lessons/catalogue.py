"""The bundled lessons, lesson startup, and the banner that displays a lesson's question."""

from dataclasses import replace
from pathlib import Path

import streamlit as st

from pricing.ui.lessons.files import Lesson, decode_lesson_text, parse_lesson
from pricing.ui.shared.inputs import render_action_button
from pricing.ui.shared.links import encode_link
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown

_ANSWER_VISIBLE_KEY, _ANSWER_HELP = "answered lesson", "The answer, for when the class has guessed."


def _load_bundled_lesson(name: str, path: Path) -> Lesson:
    lesson = parse_lesson(path.read_bytes())
    return replace(lesson, link=replace(lesson.link, lesson=name))


# The numeric prefix of a file name sets the order. The remainder is the lesson's key in stored links.
_FILES = {path.stem.partition("-")[2]: path for path in sorted((Path(__file__).parent / "bundled").glob("*.toml"))}
LESSONS = {name: _load_bundled_lesson(name, path) for name, path in _FILES.items()}


def start_lesson(session: Session, lesson: Lesson) -> None:
    """Load `lesson`, resetting edits, the baseline, controls, its game and the selection of pending agents."""
    session.load_query(encode_link(lesson.link, session.client_state.large_scenarios))
    session.slider_ranges.clear()
    session.private_view.pop(_ANSWER_VISIBLE_KEY, None)
    for training in session.client_state.trainings:
        training.select_when_done = False
    if lesson.text.page == "Play":
        session.client_state.get_game(session.scenario, session.experiment.seed).restart()
        session.private_view.pop("autoplay", None)


def render_lesson_banner(session: Session) -> None:
    code = session.link.lesson
    text = LESSONS[code].text if code in LESSONS else decode_lesson_text(code)
    if code and text is None:
        st.info("This link's lesson is cut off or unknown, so only its set-up is shown.")
    if text is None or text.page != session.page:
        return
    if code in LESSONS and LESSONS[code].link.experiment.opened.fingerprint != session.experiment.opened.fingerprint:
        return
    with st.container(border=True, horizontal=True, vertical_alignment="center", key="lesson"):
        # The answer replaces the instruction, so that it does not cover the figures that support it.
        is_open = session.private_view.get(_ANSWER_VISIBLE_KEY) == code
        body = "\n\n".join(map(escape_markdown, text.answer.splitlines())) if is_open else escape_markdown(text.move)
        st.markdown(f"**{escape_markdown(text.question)}** {body}", width="stretch")
        if text.answer:
            label, next_value = ("Hide", "") if is_open else ("What to notice", code)
            render_action_button(
                label,
                "answer_lesson",
                lambda: session.private_view.update({_ANSWER_VISIBLE_KEY: next_value}),
                help=_ANSWER_HELP,
                size="small",
            )
        help_text = "Hide the lesson and keep its set-up."
        render_action_button(
            "End", "end_lesson", lambda: session.update_link(lesson=""), help=help_text, type="tertiary", size="small"
        )
