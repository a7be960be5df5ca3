"""Controlled widgets: they display the session's value and report invalid input next to themselves.

Streamlit stores its own value for each widget, and resets it to the default when the widget is hidden,
changes page or gets another range. The session is therefore the source of truth: its value is each
widget's default, and a widget that holds any other value is recreated under a new key.
"""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st

from pricing.game.classroom.rooms import MAX_GUEST_UPLOAD_MB
from pricing.model.formatting import format_number
from pricing.ui.shared.hosting import can_compute
from pricing.ui.shared.live_state import LiveSlider
from pricing.ui.shared.session import Session, get_session
from pricing.ui.shared.widgets import escape_markdown
from pricing.utils.errors import InputError

# Enough significant digits to display any typed amount without scientific notation.
NUMBER_INPUT_FORMAT = "%.12g"


def get_slider_format(max_value: float) -> str:
    """Return a format with six significant digits, or more if `max_value` needs them for two decimals."""
    return f"%,.{max(6, len(f'{max_value:.0f}') + 2)}g"


def render_bound_widget(
    widget: Callable[..., Any],
    label: str,
    name: str,
    value: Any,
    apply: Callable[[Any], object],
    optional: bool = False,
    apply_to_draft: Callable[[Session, Any], object] | None = None,
    **options: Any,
) -> None:
    """Render a widget that displays `value` and passes changes to `apply`. A rejected change is reverted.

    Live parts follow a slider that has `apply_to_draft`, which makes the same change in a draft session.
    """
    session = get_session()
    key = get_widget_key(name, value, (label, options))
    if apply_to_draft and widget in (st.slider, st.select_slider):
        session.live.sliders[name] = _create_live_slider(key, value, apply_to_draft, options)

    def on_change(rendered_value: Any = value) -> None:
        # A request that was in flight when this widget was replaced resends its old value, which is not an edit.
        if st.session_state["drawn"][name][0] != key and _is_same_value(st.session_state[key], rendered_value):
            return
        with session.report_errors(name):
            apply(st.session_state[key])

    if optional:
        # An input can be cleared only if its default is None, so set its value through `st.session_state`.
        st.session_state.setdefault(key, value)
        value = None
    widget(label, key=key, on_change=on_change, **_get_default_kwargs(widget, value, options), **options)
    render_message(name)


def _create_live_slider(
    key: str, value: Any, apply: Callable[[Session, Any], object], options: Mapping[str, Any]
) -> LiveSlider:
    choices = options.get("options")
    low, high = (0, len(choices) - 1) if choices else (options["min_value"], options["max_value"])

    def apply_position(draft: Session, position: float) -> None:
        if not low <= position <= high:
            raise InputError(f"The slider's position should be from {low} to {high}, not {position}.")
        apply(draft, choices[int(position)] if choices else type(value)(position))

    return LiveSlider(key, choices.index(value) if choices else value, apply_position)


def get_widget_key(name: str, value: Any, signature: object) -> str:
    """Return the rendered widget's key, or a new key if its `value` or `signature` differs."""
    registry, signature = st.session_state.setdefault("drawn", {}), (get_session().page, signature)
    key, previous_signature = registry.get(name, ("", None))
    if (
        previous_signature != signature
        or key not in st.session_state
        or not _is_same_value(st.session_state[key], value)
    ):
        # Random, because a browser that reconnects to a new session still sends the values of its old widgets.
        key = f"{name}-{secrets.token_hex(4)}"
        registry[name] = key, signature
    return str(key)


def _is_same_value(widget_value: Any, value: Any) -> bool:
    """Compare two values, ignoring list order, because a multi-select widget returns click order."""
    return set(widget_value) == set(value) if isinstance(value, list) else bool(widget_value == value)


def _get_default_kwargs(widget: Callable[..., Any], value: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    if widget in (st.selectbox, st.radio):
        return {"index": None if value is None else options["options"].index(value)}
    return {"default" if widget in (st.multiselect, st.pills, st.segmented_control) else "value": value}


def render_action_button(
    label: str, name: str, callback: Callable[[], object], on: object = "", report: bool = True, **options: Any
) -> None:
    """Render a button. A click is valid only for the state `on`, so a double click has no second effect."""
    session = get_session()

    def on_click() -> None:
        with session.report_errors(name):
            callback()

    st.button(label, key=f"{name}-{on}", on_click=on_click, **options)
    if report:
        render_message(name)


def render_message(name: str) -> None:
    if control_message := get_session().messages.get(name):
        with st.container(key=f"message-{name}"):
            (st.error if control_message.is_error else st.info)(escape_markdown(control_message.text))


def render_file_uploader(label: str, name: str, on_upload: Callable[[str, bytes], object], **options: Any) -> bool:
    """Render a file uploader, and return whether it holds a rejected file.

    The error is displayed until the rejected file is removed. An accepted file is cleared.
    """
    if not can_compute():
        options["max_upload_size"] = MAX_GUEST_UPLOAD_MB
    uploaders = st.session_state.setdefault("boxes", {})
    key, error_text = uploaders.setdefault(name, (f"{name}-{secrets.token_hex(4)}", ""))

    def on_change() -> None:
        uploaders[name] = key, ""
        if upload := st.session_state[key]:
            try:
                on_upload(upload.name, upload.getvalue())
            except InputError as error:
                uploaders[name] = key, f"{upload.name} is not opened. {error}"
            else:
                clear_file_uploader(name)

    is_rejected = bool(st.file_uploader(label, key=key, on_change=on_change, **options) and error_text)
    if is_rejected:
        with st.container(key=f"message-{name}"):
            st.error(escape_markdown(error_text))
    return is_rejected


def clear_file_uploader(name: str) -> None:
    st.session_state["boxes"].pop(name, None)


def render_number_input[N: (int, float)](
    label: str, name: str, value: N | None, low: N, high: N, apply: Callable[[Any], object], **options: Any
) -> None:
    """Render a number input. Bounds are checked here, since the browser would keep displaying a bad value."""

    def validate_and_apply(new_value: N | None) -> None:
        if new_value is not None and not low <= new_value <= high:
            raise InputError(
                f"{label}: should be from {format_number(low)} to {format_number(high)}, "
                f"not {format_number(new_value)}."
            )
        apply(new_value)

    format_options: dict[str, Any] = (
        {"step": 1} if isinstance(low, int) else {"step": 1.0, "format": NUMBER_INPUT_FORMAT}
    )
    render_bound_widget(st.number_input, label, name, value, validate_and_apply, **format_options | options)
