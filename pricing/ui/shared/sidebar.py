"""The sidebar: presets, the scenario's editor, the data budget, and files."""

from typing import Any

import streamlit as st

from pricing.charts.bundle import ChartBundle
from pricing.charts.demand_curve import build_demand_curve
from pricing.editing.naming import get_full_name
from pricing.editing.presets import PRESET_TEXTS, UNLISTED_PRESETS, format_preset_label
from pricing.methods.run_config import MAX_SEED, PAPER_BUDGETS
from pricing.model.files import PRESETS, find_preset_name, load_scenario, parse_scenario, to_toml
from pricing.ui.shared import controls, inputs, live, typology_editor
from pricing.ui.shared.downloads import render_download_button
from pricing.ui.shared.editor import Editor
from pricing.ui.shared.links import MAX_EPISODES, fits_in_link
from pricing.ui.shared.session import Session


def render_sidebar(session: Session) -> None:
    _render_preset_selector(session)
    editor = Editor(session)
    editor.render_targets()
    curve_container = typology_editor.render_typology_editor(editor)
    editor.render_season()
    _render_data_inputs(session)
    controls.render_toggle(
        "Type exact values", "typed", "Replace the sliders with number inputs, which have no slider range."
    )
    _render_file_controls(session, editor)
    # It is rendered last, because a part tells the browser about the sliders that precede it.
    with curve_container:
        live.render_live_part("demand_curve", _build_demand_curve)


def _build_demand_curve(session: Session) -> ChartBundle:
    k = controls.load_index(session, "typology", len(session.scenario.labels))
    return build_demand_curve(session.scenario, session.experiment.opened, k)


def _render_preset_selector(session: Session) -> None:
    opened, is_edited = session.experiment.opened, session.experiment.edited_from is not None
    preset = find_preset_name(opened)
    choices = {format_preset_label(name): name for name in PRESETS if name == preset or name not in UNLISTED_PRESETS}

    def open_preset(label: str | None) -> None:
        if label:
            session.open_scenario(load_scenario(choices[label]))

    with st.container(gap="xxsmall", key="presets"):
        with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
            st.markdown("**Scenario**" + is_edited * ", edited", width="content")
            style: dict[str, Any] = {"type": "tertiary", "size": "small", "icon": ":material/restart_alt:"}
            help_text = "Undo all edits to this scenario."
            inputs.render_action_button(
                "Reset", "reset", lambda: session.open_scenario(opened), help=help_text, disabled=not is_edited, **style
            )
        inputs.render_bound_widget(
            st.selectbox,
            "Scenario",
            "preset",
            format_preset_label(preset) if preset else None,
            open_preset,
            options=list(choices),
            placeholder=get_full_name(opened) or "Your own",
            label_visibility="collapsed",
            help="The paper's environments, and markets beyond them. Everything below can be edited.",
        )
        if preset:
            st.caption(PRESET_TEXTS[preset].description)


def _render_data_inputs(session: Session) -> None:
    experiment = session.experiment
    st.subheader("Data for learners", anchor=False)
    budgets = {
        f"{n:,}": n for n in sorted({1, 4, 10, *PAPER_BUDGETS, 5000, MAX_EPISODES, *_record_budget_options(session)})
    }
    inputs.render_bound_widget(
        st.select_slider,
        "Data budget (episodes)",
        "episodes",
        f"{experiment.episodes:,}",
        lambda label: session.update_experiment(episodes=budgets[label]),
        apply_to_draft=lambda draft, label: draft.update_experiment(episodes=budgets[label]),
        options=list(budgets),
        help="Seasons that Fitted DP learns from, and that Retrain gives an agent. Other agents keep their own budget.",
    )
    render_seed_input(session, "Seed", "seed", help="The random seed. A different seed generates different seasons.")


def _record_budget_options(session: Session) -> set[int]:
    """Record and return the budgets that links have set, so slider options do not shift during a drag."""
    budgets: set[int] = st.session_state.setdefault("budgets", set())
    budgets.add(session.experiment.episodes)
    return budgets


def render_seed_input(session: Session, label: str, name: str, **options: Any) -> None:
    seed = session.experiment.seed
    inputs.render_number_input(
        label, name, seed, 0, MAX_SEED, lambda value: session.update_experiment(seed=value), **options
    )


def _render_file_controls(session: Session, editor: Editor) -> None:
    scenario = session.scenario
    with st.expander("Save, open and share", key="files"):
        editor.render_text_input("Scenario name", ("name",), scenario.name, "Saved with the scenario.")
        render_download_button(
            "Save scenario",
            "scenario.toml",
            lambda: to_toml(scenario),
            help="A TOML file that this page and the command line open.",
        )
        inputs.render_file_uploader(
            "Open a scenario",
            "scenario_file",
            lambda _, content: session.open_scenario(parse_scenario(content)),
            max_upload_size=1,
            help="A TOML file saved here or written by hand.",
        )
        fits_in_url = fits_in_link(scenario) and fits_in_link(session.experiment.opened)
        st.caption(
            "To share, copy the page's address."
            if fits_in_url
            else "This scenario is too large for a link. Share its file."
        )
