"""The Lessons page: one card per lesson, and controls to create, upload, edit and remove the user's lessons."""

from functools import partial
from typing import Any

import streamlit as st

from pricing.editing.naming import format_market_name
from pricing.ui.lessons.catalogue import LESSONS, start_lesson
from pricing.ui.lessons.files import MAX_TEXT_LENGTHS, PAGES, Lesson, get_lesson_file_name, parse_lesson
from pricing.ui.shared import controls, inputs, page
from pricing.ui.shared.downloads import render_download_button
from pricing.ui.shared.links import USER_AGENT_PREFIX
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import catch_input_errors, escape_markdown

# Keys in `Session.private_view`, whose values are the TOML text of a lesson.
_EDITED_LESSON_KEY, _REMOVED_LESSON_KEY = "edited lesson", "removed lesson"


def render_lessons_page(session: Session) -> None:
    with st.expander("Your own lesson: save the present set-up, or open a file", key="own_lesson"):
        left, right = st.columns([3, 1])
        with left:
            _render_lesson_form(session)
        with right:
            help_text = "A TOML file saved here or written by hand."
            inputs.render_file_uploader(
                "Open a lesson",
                "lesson_file",
                lambda _, content: _store_lesson(session, parse_lesson(content)),
                max_upload_size=1,
                help=help_text,
            )
    if removed_toml := session.private_view.get(_REMOVED_LESSON_KEY):
        _render_undo_button(session, parse_lesson(removed_toml.encode()))
    grid = st.grid(3, min_column_width=280, border=True)
    for index, content in reversed(list(enumerate(session.client_state.lessons))):
        with grid.cell():
            if session.private_view.get(_EDITED_LESSON_KEY) == content.decode():
                _render_edit_form(session, content)
            else:
                _render_lesson_card(session, f"own_{index}", parse_lesson(content), content)
    for name, lesson in LESSONS.items():
        with grid.cell():
            _render_lesson_card(session, name, lesson)


def _store_lesson(session: Session, lesson: Lesson, replaced_content: bytes | None = None) -> None:
    """Add `lesson` to the client's lessons, at the index of any `replaced_content`. A duplicate is stored once."""
    lessons, content = session.client_state.lessons, lesson.to_toml().encode()
    parse_lesson(content)  # raises if the configuration exceeds the file size limit
    index = len(lessons)
    if replaced_content and replaced_content in lessons:
        index = lessons.index(replaced_content)
        del lessons[index]
    if content not in lessons:
        lessons.append(content) if index == len(lessons) else lessons.insert(index, content)


def _remove_lesson(session: Session, content: bytes) -> None:
    if content in session.client_state.lessons:
        session.client_state.lessons.remove(content)
        session.private_view[_REMOVED_LESSON_KEY] = content.decode()
        if session.link.lesson == parse_lesson(content).link.lesson:
            session.update_link(lesson="")


def _render_undo_button(session: Session, removed_lesson: Lesson) -> None:
    def restore_lesson() -> None:
        _store_lesson(session, removed_lesson)
        session.private_view.pop(_REMOVED_LESSON_KEY, None)

    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"Removed **{escape_markdown(removed_lesson.text.title)}**.", width="content")
        inputs.render_action_button("Undo", "restore_lesson", restore_lesson, help="Restore this lesson.")


def _render_text_fields(session: Session, prefix: str, default_page: str | None = None) -> dict[str, str]:
    """Render and return the fields of a `LessonText`. Their draft is in `private_view`, under `prefix`."""

    def render_field(label: str, name: str, help_text: str, **options: Any) -> str:
        return controls.render_text_input(
            label, f"{prefix}_{name}", help_text, session.private_view, max_chars=MAX_TEXT_LENGTHS[name], **options
        )

    with st.container(horizontal=True):
        title = render_field("Title", "title", "Its card's heading.")
        pages = {name: name for name in PAGES}
        options: dict[str, Any] = {"default": default_page, "store": session.private_view, "width": 160}
        page_name = controls.render_select("Page", f"{prefix}_page", pages, "Where it opens.", **options)
    return {
        "title": title,
        "page": page_name,
        "question": render_field("Question", "question", "Shown above the charts."),
        "move": render_field("What to move", "move", "Shown after the question."),
        "answer": render_field(
            "Answer", "answer", "It stays collapsed until you open it.", widget=st.text_area, height=68
        ),
    }


def _start_editing(session: Session, content: bytes) -> None:
    draft = {f"edit_{name}": value for name, value in parse_lesson(content).text.model_dump().items()}
    session.private_view |= draft | {_EDITED_LESSON_KEY: content.decode(), "edit_setup": ""}


def _render_edit_form(session: Session, content: bytes) -> None:
    lesson, text_fields = parse_lesson(content), _render_text_fields(session, "edit")
    help_text = f"Replace its set-up with {format_market_name(session.scenario)} and the present methods and controls."
    replaces_setup = controls.render_toggle(
        "Use the present set-up", "edit_setup", escape_markdown(help_text), session.private_view
    )
    with st.container(horizontal=True):
        is_submitted = st.button("Apply changes", type="primary", help="Replace the lesson with this version.")
        close_form = partial(session.private_view.pop, _EDITED_LESSON_KEY, None)
        inputs.render_action_button("Cancel", "cancel_edit", close_form, help="Keep the lesson as it was.")
    # Not a callback: text entered just before the click is available only at this point in the run.
    if is_submitted:
        with catch_input_errors():
            edited_lesson = Lesson.from_link(session.link if replaces_setup else lesson.link, **text_fields)
            _store_lesson(session, edited_lesson, content)
            if session.link.lesson == lesson.link.lesson:
                session.update_link(lesson=edited_lesson.link.lesson)
            close_form()
            st.rerun()


def _render_lesson_form(session: Session) -> None:
    """Render the form for a new lesson. The draft persists across page changes."""
    with st.container():
        default_page = session.previous_page if session.previous_page in PAGES else None
        text_fields = _render_text_fields(session, "lesson", default_page)
        has_user_agents = any(name.startswith(USER_AGENT_PREFIX) for name in session.experiment.methods)
        st.caption(
            escape_markdown(
                f"It keeps {format_market_name(session.scenario)}, the methods, any baseline, "
                f"the tab and every control."
            )
            + " Agents that you trained are left out." * has_user_agents
        )
        # Not a callback: text entered just before the click is available only at this point in the run.
        if st.button("Make the lesson", type="primary", help="It joins the cards below."):
            with catch_input_errors():
                _store_lesson(session, Lesson.from_link(session.link, **text_fields))


def _render_lesson_card(session: Session, name: str, lesson: Lesson, content: bytes | None = None) -> None:
    """Render a card. `content` is the stored file of a user-defined lesson, and None for a bundled one."""
    text = lesson.text
    st.subheader(escape_markdown(text.title), anchor=False)
    st.markdown(f"**{escape_markdown(text.question)}**\n\n{escape_markdown(text.move)}")
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Start", key=name, type="primary", help="Set up the scenario and the methods."):
            start_lesson(session, lesson)
            page.switch_page(text.page, session)
        render_download_button(
            "Save",
            get_lesson_file_name(text),
            lesson.to_toml,
            key=f"save_{name}",
            help="A TOML file, to edit or to open here later.",
            type="secondary" if content else "tertiary",
        )
        if content:
            # A removal shifts the indices in `name`, so these buttons are keyed by `content`.
            options: dict[str, Any] = {"on": hash(content), "type": "tertiary"}
            start_editing, remove = (partial(action, session, content) for action in (_start_editing, _remove_lesson))
            inputs.render_action_button("Edit", "edit_lesson", start_editing, help="Change this lesson.", **options)
            inputs.render_action_button("Remove", "remove_lesson", remove, help="Delete this lesson.", **options)
    if content:
        st.caption("Save it to keep it. Once it is started, the page's address is its link.")
