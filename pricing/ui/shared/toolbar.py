"""The method selector and the options that apply to all methods."""

from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st

from pricing.editing.naming import format_market_name
from pricing.methods.custom.reloading import get_registered_methods
from pricing.methods.fitted import FittedDP
from pricing.methods.registry import METHODS, get_available_methods
from pricing.ui.shared import controls, inputs
from pricing.ui.shared.links import MAIN_METHODS
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_label, escape_markdown

MAX_VISIBLE_USER_METHODS = 2


def render_method_picker(session: Session) -> None:
    """Render the main methods inline and the others in a popover. Call it in a horizontal container."""
    available_methods, user_methods = get_available_methods(), list(get_registered_methods())
    main_methods = [*MAIN_METHODS, *user_methods[:MAX_VISIBLE_USER_METHODS]]
    # Methods that only reproduce the paper or the study are offered once a link has selected them.
    session.offered_methods |= set(session.experiment.methods)
    other_methods = {
        name: method
        for name, method in available_methods.items()
        if name not in main_methods
        and (name in session.offered_methods or not (method.is_paper_variant or name == "hybrid"))
    }
    groups = {
        "Your agents": {agent_id: agent.label for agent_id, agent in session.client_state.agents.items()},
        "Your methods": {name: method.title for name, method in other_methods.items() if method.is_user_defined},
        "The paper's settings": {
            name: method.title for name, method in other_methods.items() if method.is_paper_variant
        },
        "Other methods": {
            name: method.title
            for name, method in other_methods.items()
            if not (method.is_paper_variant or method.is_user_defined)
        },
    }
    _render_method_group(
        session, "Methods", {name: available_methods[name].title for name in main_methods}, "collapsed"
    )
    with st.popover("More", size="small", key="more_methods", help="Other methods, and your own agents."):
        for title, members in groups.items():
            if members:
                _render_method_group(session, title, members, "visible")


def _render_method_group(session: Session, title: str, members: Mapping[str, str], label_visibility: str) -> None:
    def apply(selected_labels: list[str]) -> None:
        selected = [name for name, label in members.items() if label in selected_labels]
        retained = [name for name in session.experiment.methods if name in selected or name not in members]
        session.update_experiment(methods=tuple(dict.fromkeys([*retained, *selected])))

    inputs.render_bound_widget(
        st.pills,
        title,
        controls.slugify(title),
        [label for name, label in members.items() if name in session.experiment.methods],
        apply,
        options=list(members.values()),
        format_func=escape_label,
        selection_mode="multi",
        size="small",
        wrap=True,
        label_visibility=label_visibility,
        help="The methods that every chart compares.",
    )


def render_toolbar(session: Session, render_actions: Callable[[], None] = lambda: None) -> Any:
    """Render the method picker, any actions and the options. Return the options' container, for a view to add to."""
    is_pinned = session.link.baseline is not None
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="toolbar"):
        render_method_picker(session)
        st.space("stretch")
        with st.container(horizontal=True, width="content"):
            render_actions()
        options_container = st.popover("Options", size="small", key="options", icon=":material/tune:")
    with options_container:
        render_freeze_toggle(session)
        inputs.render_action_button(
            "Unpin" if is_pinned else "Pin baseline",
            "pin",
            lambda: session.update_link(baseline=None if is_pinned else session.experiment),
            on=is_pinned,
            icon=":material/push_pin:",
            type="tertiary",
            size="small",
            help="Keep these results, and show the differences from them as the sliders move.",
        )
    return options_container


def render_freeze_toggle(session: Session) -> None:
    if any(name in METHODS and isinstance(METHODS[name], FittedDP) for name in session.experiment.methods):
        inputs.render_bound_widget(
            st.toggle,
            "Freeze Fitted DP",
            "frozen",
            session.experiment.frozen,
            lambda enabled: session.update_experiment(frozen=enabled),
            help=f"When on, it keeps the demand that it fitted on "
            f"{escape_markdown(format_market_name(session.experiment.opened))}, as a "
            "trained agent keeps its weights. When off, it gets new seasons of the market at every edit.",
        )
