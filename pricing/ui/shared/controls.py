"""Inputs that persist their value as a string, in the link's `view` or in a given `store`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from pricing.methods.registry import METHODS
from pricing.model.scenario import Scenario
from pricing.ui.shared.inputs import get_widget_key, render_bound_widget, render_number_input
from pricing.ui.shared.session import Session, get_session

Store = dict[str, str]
# A label and a value for each key. Links and lessons store the key, so a label may change and a key may not.
type Choices[T] = Mapping[str, tuple[str, T]]


def _resolve_store(store: Store | None) -> Store:
    return get_session().view if store is None else store


def _save_value(store: Store | None, name: str, text: str, default: str | None = None) -> None:
    if text == default:
        _resolve_store(store).pop(name, None)
    else:
        _resolve_store(store)[name] = text


def _load_value(store: Store | None, name: str) -> str:
    return _resolve_store(store).get(name, "")


def render_select(
    label: str,
    name: str,
    choices: Mapping[str, str],
    help: str,
    widget: Callable[..., Any] = st.selectbox,
    default: str | None = None,
    store: Store | None = None,
    control_name: str = "",
    **options: Any,
) -> str:
    """Return the selected key of `choices`, which maps keys to labels. A single choice renders no widget.

    A second control for the same stored value needs its own `control_name`.
    """
    default_code = next(iter(choices)) if default is None else default
    code = _resolve_store(store).get(name, default_code)
    code = code if code in choices else default_code
    if len(choices) > 1:
        codes = {choice_label: code for code, choice_label in choices.items()}

        def apply(choice_label: str | None) -> None:
            _save_value(store, name, default_code if choice_label is None else codes[choice_label], default_code)

        render_bound_widget(
            widget, label, control_name or name, choices[code], apply, options=list(codes), help=help, **options
        )
    return code


def render_segmented_control[T](label: str, name: str, choices: Choices[T], help: str, **options: Any) -> T:
    """Render a segmented control, and return the value of the selected choice."""
    labels = {key: choice_label for key, (choice_label, _) in choices.items()}
    return choices[render_select(label, name, labels, help, st.segmented_control, required=True, **options)][1]


def select_index(label: str, name: str, names: Sequence[str], help: str, **options: Any) -> int:
    """Return the index of the selected name. The index is stored, so a rename keeps the selection."""
    choices = {str(number): choice_label for number, choice_label in enumerate(names or [""], 1)}
    return int(render_select(label, name, choices, help, **options)) - 1


def load_index(session: Session, name: str, count: int) -> int:
    """Return the index that `select_index` returns for `count` names."""
    return next((index for index in range(count) if session.view.get(name) == str(index + 1)), 0)


def select_typology(scenario: Scenario, name: str = "typology", **options: Any) -> int:
    help_text = "The product whose price and stock are shown. The paper calls a product a typology."
    return select_index("Product", name, scenario.labels, help_text, width=170, **options)


def render_multiselect(
    label: str,
    name: str,
    choices: Mapping[str, str],
    default: Sequence[str],
    help: str,
    widget: Callable[..., Any] = st.multiselect,
    **options: Any,
) -> list[str]:
    """Return the selected keys of `choices`, which maps keys to labels."""
    stored_codes = get_session().view.get(name, ",".join(default)).split(",")
    selected = [code for code in choices if code in stored_codes]
    codes = {choice_label: code for code, choice_label in choices.items()}

    def apply(selected_labels: list[str]) -> None:
        _save_value(None, name, ",".join(codes[choice_label] for choice_label in selected_labels), ",".join(default))

    render_bound_widget(
        widget, label, name, [choices[code] for code in selected], apply, options=list(codes), help=help, **options
    )
    return selected


def render_toggle(label: str, name: str, help: str, store: Store | None = None, **options: Any) -> bool:
    enabled = _load_value(store, name) == "on"
    render_bound_widget(
        st.toggle,
        label,
        name,
        enabled,
        lambda new_value: _save_value(store, name, "on" * new_value, ""),
        help=help,
        **options,
    )
    return enabled


def render_text_input(
    label: str,
    name: str,
    help: str,
    store: Store | None = None,
    widget: Callable[..., Any] = st.text_input,
    **options: Any,
) -> str:
    value = _load_value(store, name)
    render_bound_widget(
        widget, label, name, value, lambda new_value: _save_value(store, name, new_value, ""), help=help, **options
    )
    return value


def load_number[N: (int, float)](name: str, low: N, high: N, store: Store | None = None) -> N | None:
    """Return the stored number clipped to [`low`, `high`], or None if it is missing or invalid."""
    try:
        stored = float(_load_value(store, name))
    except ValueError:
        return None
    return None if stored != stored else type(low)(min(max(stored, low), high))


def render_number[N: (int, float)](
    label: str, name: str, default: N, low: N, high: N, help: str, store: Store | None = None, **options: Any
) -> N:
    stored = load_number(name, low, high, store)
    value = min(max(default, low), high) if stored is None else stored
    _render_stored_number_input(label, name, value, low, high, store, help=help, **{"width": 150} | options)
    return value


def render_optional_number[N: (int, float)](
    label: str, name: str, low: N, high: N, help: str, store: Store | None = None, **options: Any
) -> N | None:
    value = load_number(name, low, high, store)
    _render_stored_number_input(label, name, value, low, high, store, help=help, optional=True, **options)
    return value


def _render_stored_number_input[N: (int, float)](
    label: str, name: str, value: N | None, low: N, high: N, store: Store | None, **options: Any
) -> None:
    render_number_input(
        label, name, value, low, high, lambda new_value: _save_value(store, name, str(new_value), "None"), **options
    )


def load_integer(session: Session, name: str, default: int, low: int, high: int) -> int:
    stored = load_number(name, low, high, session.view)
    return default if stored is None else stored


def render_slider(label: str, name: str, default: int, low: int, high: int, help: str, **options: Any) -> int:
    value = load_integer(get_session(), name, default, low, high)
    if low < high:
        limits: dict[str, Any] = {"min_value": low, "max_value": high}
        render_bound_widget(
            st.slider,
            label,
            name,
            value,
            lambda new_value: _save_value(None, name, str(new_value)),
            apply_to_draft=lambda draft, new_value: _save_value(draft.view, name, str(new_value)),
            help=help,
            **limits,
            **options,
        )
    return value


def create_tabs[T](name: str, choices: Choices[T]) -> tuple[T, Any]:
    """Render tabs, and return the active tab's value and its container."""
    keys = {label: key for key, (label, _) in choices.items()}
    default_key = next(iter(choices))
    open_label, value = choices.get(_load_value(None, name), choices[default_key])
    # Streamlit treats tabs with a different default as a different widget.
    state_key = get_widget_key(name, open_label, open_label)

    def store_key() -> None:
        _save_value(None, name, keys[st.session_state[state_key]], default_key)

    containers = st.tabs(list(keys), default=open_label, key=state_key, on_change=store_key)
    return value, containers[list(keys).index(open_label)]


def get_method_key(title: str) -> str:
    """Return a method's URL key. User functions are not slugified: they may differ only in `_` or case."""
    is_built_in = re.sub(r" #\d+$", "", title) in (method.title for method in METHODS.values())
    return slugify(title) if is_built_in else f"own-{title}"


def slugify(label: str) -> str:
    return "-".join("".join(filter(str.isalnum, word)) for word in label.lower().split())
