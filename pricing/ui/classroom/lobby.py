"""The host's start screen, which creates a room or reopens an existing one."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from pricing.editing.naming import format_market_name
from pricing.game.classroom.rooms import Rooms
from pricing.game.classroom.setup import EPISODES, MAX_SEASONS, TRAINING_TIMEOUT_SECONDS, Settings
from pricing.methods.base import Method
from pricing.methods.registry import get_available_methods
from pricing.model.files import PRESETS, load_scenario
from pricing.model.scenario import Scenario
from pricing.runs.compare import compare
from pricing.runs.results import Result, TrainedMethod
from pricing.ui.classroom import debrief
from pricing.ui.shared import controls, inputs, learners
from pricing.ui.shared.session import URL_MESSAGE_KEY, Message, Session
from pricing.ui.shared.widgets import catch_input_errors, escape_markdown
from pricing.utils.errors import InputError

ROOM_KEY = "room"  # stored in the link, so that a reload or a restart restores the room
_KNOWLEDGE_LABELS = {"curve": "The demand curve", "history": "Past sales", "nothing": "Nothing"}
_PHASE_LABELS = {"lobby": "not started", "playing": "under way", "paused": "paused", "revealed": "revealed"}


def get_selected_room_code(session: Session, rooms: Rooms) -> str:
    """Return the code of the room in the link, or an empty string if there is no such room."""
    code = session.view.get(ROOM_KEY, "")
    return code if any(room.code == code for room in rooms.list_rooms()) else ""


def render_lobby(session: Session, rooms: Rooms) -> None:
    st.subheader("Open a room", anchor=False)
    store = session.private_view
    with st.container(horizontal=True, vertical_alignment="bottom"):
        markets = {"": format_market_name(session.scenario)}
        markets |= {
            name: load_scenario(name).name
            for name in PRESETS
            if load_scenario(name) != session.scenario and load_scenario(name).name != markets[""]
        }
        preset = controls.render_select(
            "Market",
            "class_market",
            markets,
            "The first is the one in the explorer, with your edits.",
            store=store,
            width=280,
        )
        seasons = controls.render_number(
            "Seasons", "class_seasons", 1, 1, MAX_SEASONS, "More seasons leave less to luck.", store, width=120
        )
        knowledge: Any = controls.render_select(
            "Students know",
            "class_knows",
            _KNOWLEDGE_LABELS,
            "The curve and the past sales can be downloaded.",
            store=store,
            width=200,
        )
        paces = {"together": "Together, on a timer", "own": "At their own pace"}
        pace = controls.render_select(
            "They move", "class_pace", paces, "A turn also ends when everyone has moved.", store=store, width=210
        )
        turn_seconds = (
            0
            if pace == "own"
            else controls.render_number(
                "Seconds a turn", "class_seconds", 20, 3, 600, "A missed turn keeps the last price.", store, width=140
            )
        )
    help_text = (
        "Otherwise demand is secretly made higher or lower, and steeper or flatter, so the explorer gives nothing away."
    )
    keep_demand = controls.render_toggle("Keep the demand as it is", "class_same", help_text, store)
    if st.button("Open a room", type="primary", help="It shows a code for the students."):
        with catch_input_errors(), st.spinner("Solving the market, and training PPO on it…"):
            settings = Settings(seasons=seasons, knows=knowledge, seconds=turn_seconds, varied=not keep_demand)
            scenario = load_scenario(preset) if preset else session.scenario
            failures: list[str] = []
            session.view.pop(debrief.TABS_KEY, None)
            session.view[ROOM_KEY] = rooms.create_room(
                scenario, settings, partial(_evaluate_user_methods, failures.append), failures.append
            )
            if failures:
                session.messages[URL_MESSAGE_KEY] = Message(" ".join(failures), is_error=False)
            st.rerun()
    help_text = "Otherwise they are yours alone while this server runs, so that moves stay quick."
    inputs.render_bound_widget(
        st.toggle,
        "Let guests train, run studies and upload large files",
        "class_guests",
        rooms.guests_may_compute,
        partial(setattr, rooms, "guests_may_compute"),
        help=help_text,
    )
    _render_room_list(session, rooms)


def _evaluate_user_methods(report_failure: Callable[[str], object], scenario: Scenario) -> list[Result]:
    """Evaluate the server's user-defined methods, training on `EPISODES` for at most `TRAINING_TIMEOUT_SECONDS`."""
    methods = [method for method in get_available_methods().values() if method.is_user_defined]
    deadline = time.monotonic() + TRAINING_TIMEOUT_SECONDS
    trainings: dict[Method, learners.SharedTraining] = {}
    for method in (method for method in methods if method.is_slow):
        with suppress(InputError):  # raised again and reported below
            trainings[method] = learners.get_shared_training(method, scenario, EPISODES, 0)
            trainings[method].subscribers["room"] = lambda: True

    def wait_for_training(method: Method) -> TrainedMethod:
        training = trainings.get(method) or learners.get_shared_training(method, scenario, EPISODES, 0)
        while training.job.is_active and time.monotonic() < deadline:
            time.sleep(0.1)
        if training.job.is_active:
            training.job.stop()
            raise InputError(f"It was still learning after {TRAINING_TIMEOUT_SECONDS} s.")
        return training.get_result()

    comparison = (
        compare(scenario, methods, EPISODES, 0, use_cache=False, get_trained=wait_for_training) if methods else None
    )
    for entry in comparison.entries if comparison else ():
        if not isinstance(entry, Result):
            report_failure(f"{entry.name} has no seat. {entry.reason}")
    return comparison.results if comparison else []


def _render_room_list(session: Session, rooms: Rooms) -> None:
    if summaries := rooms.list_rooms():
        st.subheader("Your rooms", anchor=False)
    for room in summaries:
        with st.container(horizontal=True, vertical_alignment="center", key=f"room-{room.code}"):
            players = f"{room.players} player{'s' * (room.players != 1)}"
            st.markdown(
                f"**{room.code}** · {escape_markdown(room.name)} · {room.opened} · {players} · "
                f"{_PHASE_LABELS[room.phase]}",
                width="content",
            )
            inputs.render_action_button(
                "Reopen",
                f"reopen_{room.code}",
                partial(session.view.update, {ROOM_KEY: room.code}),
                help="Show it as it was left.",
            )
            with st.popover("Delete", key=f"deleting-{room.code}"):
                inputs.render_action_button(
                    f"Delete {room.code} and all its moves",
                    f"delete_{room.code}",
                    partial(rooms.delete_room, room.code),
                    type="primary",
                )
