"""The projector view of a room, with the host's controls."""

from collections.abc import Callable
from functools import lru_cache
from html import escape
from typing import Any, NamedTuple

import segno
import streamlit as st

from pricing.game.classroom.grading import PlayerSnapshot, build_ranking, snapshot_players
from pricing.game.classroom.room import MAX_NAME_LENGTH, Phase, Room
from pricing.game.classroom.rooms import RoomNotFoundError, Rooms
from pricing.ui.classroom import debrief, ranking
from pricing.ui.classroom.lobby import ROOM_KEY
from pricing.ui.shared import controls, inputs
from pricing.ui.shared.session import Session
from pricing.ui.shared.widgets import escape_markdown

REFRESH_SECONDS, MAX_NAMES = 1.0, 120


class _ControlState(NamedTuple):
    """The room state that the host's controls depend on. A change triggers a rerun."""

    phase: Phase
    is_join_open: bool
    has_open_turn: bool
    is_finished: bool


def render_projector(session: Session, rooms: Rooms, code: str) -> None:
    def make_callback(update: Callable[[Room], object]) -> Callable[[], None]:
        def callback() -> None:
            with rooms.lock_room(code) as room:
                update(room)

        return callback

    with rooms.lock_room(code) as room:
        control_state = _get_control_state(room)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="host"):
        _render_host_controls(control_state, make_callback)
        with st.popover("Players", key="players", on_change="rerun"):
            _render_player_controls(session, rooms, code, make_callback)
        inputs.render_action_button(
            "All rooms", "leave", lambda: session.view.pop(ROOM_KEY), help="The room stays as it is.", type="tertiary"
        )
        if control_state.phase == "revealed":
            st.caption(escape_markdown(f"{code} · {room.name}"), width="content")
    for name in ("phase", "next_turn", "reveal", "door"):
        inputs.render_message(name)
    if control_state.phase == "revealed":
        debrief.render_debrief(rooms, code)
        return

    @st.fragment(run_every=REFRESH_SECONDS)
    def render_fragment() -> None:
        try:
            with rooms.lock_room(code) as current_room:
                players = snapshot_players(current_room)
                status = _format_status(current_room)
                has_changed = _get_control_state(current_room) != control_state
                moved_ids = {
                    player.id
                    for player in current_room.students
                    if current_room.is_ahead(player) or player.turn_count == current_room.total_turns
                }
        except RoomNotFoundError:
            has_changed = True
        if has_changed:
            st.rerun()
        grader = rooms.get_grader(current_room)
        grader.grade_seasons(players)
        ranking_html = (
            ranking.format_ranking_html(build_ranking(players, grader), current_room)
            if current_room.phase != "lobby"
            else ""
        )
        section_html = f"<section><h2>{status}</h2>{ranking_html}{_format_names_html(players, moved_ids)}</section>"
        st.html(
            f'<div class="room {current_room.phase}">'
            f"{_format_invitation_html(rooms.public_url, code, current_room.door_open)}{section_html}</div>"
        )

    render_fragment()


def _get_control_state(room: Room) -> _ControlState:
    return _ControlState(
        room.phase, room.door_open, room.is_synchronous and room.turn < room.total_turns, _is_finished(room)
    )


def _is_finished(room: Room) -> bool:
    return bool(room.students) and all(player.turn_count == room.total_turns for player in room.students)


def _render_host_controls(
    control_state: _ControlState, make_callback: Callable[[Callable[[Room], object]], Callable[[], None]]
) -> None:
    def render_button(label: str, name: str, update: Callable[[Room], object], help_text: str, **options: Any) -> None:
        inputs.render_action_button(
            label, name, make_callback(update), on=label, report=False, help=help_text, **options
        )

    if control_state.phase == "revealed":
        return
    if control_state.phase == "playing":
        render_button("Pause", "phase", lambda room: room.set_phase("paused"), "Nobody can move, and the timer stops.")
    else:
        render_button(
            "Start" if control_state.phase == "lobby" else "Resume",
            "phase",
            lambda room: room.set_phase("playing"),
            "Students can still join later.",
            type="primary",
        )
    if control_state.phase != "lobby" and control_state.has_open_turn:
        render_button("End this turn", "next_turn", Room.end_turn, "Whoever has not moved keeps their last price.")
    if control_state.is_finished:
        render_button("Reveal", "reveal", Room.reveal_results, "Show the answer and the debrief.", type="primary")
    elif control_state.phase != "lobby":
        with st.popover("Reveal early"):
            st.markdown("This ends the game. The rest of the season is played at everyone's last price.")
            render_button(
                "End the game and reveal", "reveal", Room.reveal_results, "It cannot be undone.", type="primary"
            )
    is_open = control_state.is_join_open
    render_button(
        "Close the door" if is_open else "Open the door",
        "door",
        lambda room: room.set_join_open(not is_open),
        "Whether new players can join.",
    )


def _render_player_controls(
    session: Session, rooms: Rooms, code: str, make_callback: Callable[[Callable[[Room], object]], Callable[[], None]]
) -> None:
    with rooms.lock_room(code) as room:
        names = {
            str(player.id): player.name for player in sorted(room.students, key=lambda player: player.name.casefold())
        }
        has_started = any(player.turn_count for player in room.students)
    if not names:
        st.markdown("Nobody has joined yet.")
        return
    if has_started:
        inputs.render_action_button(
            "Remove all who never moved",
            "remove_idle",
            make_callback(Room.remove_idle_players),
            help="It cannot be undone.",
        )
    # The default selection is empty, so a click cannot act on a player who replaced a removed one.
    if not (
        selected_id := controls.render_select(
            "Player", "class_player", {"": " "} | names, "Type to search.", store=session.private_view, width=280
        )
    ):
        return
    player_id = int(selected_id)
    name = controls.render_text_input(
        "New name",
        f"class_name_{player_id}",
        "It shows on their phone too.",
        session.private_view,
        max_chars=MAX_NAME_LENGTH,
    )
    with st.container(horizontal=True):
        inputs.render_action_button(
            "Rename",
            "rename",
            make_callback(
                lambda room: room.rename_player(player_id, session.private_view.get(f"class_name_{player_id}", name))
            ),
            on=player_id,
            report=False,
        )
        help_text = "For a phone that has lost its seat: whoever next joins under this name takes it, with its moves."
        inputs.render_action_button(
            "Free the seat",
            "free",
            make_callback(lambda room: room.release_player(player_id)),
            on=player_id,
            report=False,
            help=help_text,
        )
        with st.popover("Remove", key=f"removing-{player_id}"):
            remove = make_callback(lambda room: room.remove_player(player_id))
            inputs.render_action_button(
                f"Remove {escape_markdown(names[selected_id])} and their moves",
                "remove",
                remove,
                player_id,
                False,
                type="primary",
            )
    for control in ("rename", "free", "remove"):
        inputs.render_message(control)


def _format_status(room: Room) -> str:
    students, horizon = room.students, room.scenario.horizon
    if room.phase == "lobby":
        return f"{len(students)} joined"
    if _is_finished(room):
        return f"All {len(students)} have finished"
    paused_suffix = " · paused" * (room.phase == "paused")
    if not room.is_synchronous or room.turn == room.total_turns:
        return (
            f"{sum(player.turn_count == room.total_turns for player in students)} "
            f"of {len(students)} have finished{paused_suffix}"
        )
    season, period = divmod(room.turn, horizon)
    period_label = f"Season {season + 1}, period" if room.settings.seasons > 1 else "Period"
    timer = "" if room.seconds_left is None else f" · {room.seconds_left:.0f} s"
    moved_count = sum(map(room.is_ahead, students))
    return f"{period_label} {period + 1} of {horizon} · {moved_count} of {len(students)} moved{timer}{paused_suffix}"


@lru_cache(maxsize=8)
def _format_invitation_html(base_url: str, code: str, is_join_open: bool) -> str:
    if not is_join_open:
        return f'<aside><p>The door is closed.</p><p class="code">{code}</p></aside>'
    qr_data_uri = segno.make(f"{base_url}/join/{code}", micro=False).png_data_uri(scale=10, border=3)
    display_url = escape(base_url.removeprefix("http://"))
    text_html = f'<p class="address">{display_url}/join</p><p class="code">{code}</p>'
    return f'<aside><img alt="QR code to join" src="{qr_data_uri}">{text_html}</aside>'


def _format_names_html(players: list[PlayerSnapshot], moved_ids: set[int]) -> str:
    """Return the students' names as HTML, with those who have not moved first."""
    students = sorted(
        (player for player in players if not player.method), key=lambda player: (player.id in moved_ids, -player.id)
    )
    chips = [
        f'<bdi class="{"moved" * (player.id in moved_ids)}">'
        f"{'✓ ' * (player.id in moved_ids)}{escape(player.name)}</bdi>"
        for player in students[:MAX_NAMES]
    ]
    overflow_html = f"<bdi>and {len(students) - MAX_NAMES} more</bdi>" * (len(students) > MAX_NAMES)
    return f'<p class="names">{" ".join(chips)}{overflow_html}</p>'
