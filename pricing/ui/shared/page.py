"""Common page setup: the session, the URL state, the menu and the sidebar."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st
from threadpoolctl import threadpool_limits

from pricing.runs.compare import Comparison
from pricing.runs.warmup import compile_in_background, is_compiled
from pricing.ui.lessons import catalogue
from pricing.ui.shared import controls, downloads, inputs, jobs, sidebar
from pricing.ui.shared.client_state import CLIENT_COOKIE, CLIENT_TTL_SECONDS
from pricing.ui.shared.session import URL_MESSAGE_KEY, Session, resume_session
from pricing.ui.shared.widgets import catch_input_errors

MENU = {
    "Explore": ("app.py", "Policies and outcomes of each method, as the sliders move."),
    "Play": ("pages/play.py", "Sell one season yourself, against the methods."),
    "Class": ("pages/class.py", "A whole class plays one market on their phones."),
    "What if": ("pages/what_if.py", "Sweep a parameter, or find the penalty that meets a target."),
    "Train": ("pages/train.py", "Watch DQN, A2C and PPO learn."),
    "Lessons": ("pages/lessons.py", "Ready set-ups, each with a question for the class."),
    "Study": ("pages/study.py", "The paper's experiments rerun, and which method to use at which size."),
    "Your data": ("pages/your_data.py", "From a sales log to a price list."),
}
SIDEBAR_PIXELS = 280
# Idle BLAS threads busy-wait and take a core from the browser or another client. All matrices here are small.
threadpool_limits(1, "blas")
_STYLE, _SCRIPT = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".css", ".js"))


def start_page(title: str, with_sidebar: bool = True) -> Session:
    compile_in_background()
    st.set_page_config(f"{title} · Dynamic pricing", layout="wide", initial_sidebar_state=SIDEBAR_PIXELS)
    st.html(f"<style>{_STYLE}</style>")
    session = resume_session(title)
    jobs.collect_trainings(session)
    query = session.sync_url()
    with st.container(key="script"):
        cookie = (
            f"{CLIENT_COOKIE}={session.client_state.token}; path=/; max-age={30 * CLIENT_TTL_SECONDS}; samesite=strict"
        )
        st.html(f'<script>document.cookie = "{cookie}";\n{_SCRIPT}</script>', unsafe_allow_javascript=True)
    with st.container(horizontal=True, gap="xsmall", key="menu"):
        for name, (script, description) in MENU.items():
            # The active page's link has no tooltip: the pointer is over it, so one would cover the controls.
            label, tooltip = (f"**{name}**", None) if name == title else (name, description)
            st.page_link(script, label=label, help=tooltip, query_params=query)
        st.space("stretch")
        session.download_container = st.container(width="content", key="download_menu")
    # All notices share one container, so the charts below keep their element indices and are not remounted.
    with st.container(key="notices"):
        inputs.render_message(URL_MESSAGE_KEY)
        catalogue.render_lesson_banner(session)
    if with_sidebar:
        with st.sidebar:
            sidebar.render_sidebar(session)
    return session


def switch_page(title: str, session: Session) -> None:
    st.switch_page(MENU[title][0], query_params=session.build_query())


def solve_comparison(session: Session) -> Comparison:
    jobs.poll_learners(session)
    is_first_solve = not st.session_state.get("has_solved")
    text = "Compiling the solver, once. It takes a few seconds." if is_first_solve and not is_compiled() else "Solving…"
    with st.container(key="solving"), st.spinner(text):
        comparison = session.get_comparison()
    st.session_state["has_solved"] = True
    return comparison


def render_tabs(name: str, views: controls.Choices[Callable[[], None]]) -> None:
    """Render tabs, and evaluate only the view of the active tab."""
    render_view, container = controls.create_tabs(name, views)
    with container, catch_input_errors():
        render_view()
    downloads.render_download_menu()
