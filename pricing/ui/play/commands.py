"""The game of a browser tab, and the button commands that change it.

A value that is typed without Enter arrives with the next click, and Streamlit calls the two callbacks in either order.
A click therefore only queues a command, which `resume_game` applies after all callbacks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import streamlit as st

from pricing.game.season import Game
from pricing.runs.results import Result
from pricing.ui.shared import inputs
from pricing.ui.shared.session import Session

SEASON_INPUT_NAME = "season_number"
type Handler = Callable[[Game, Sequence[Result]], None]


class Command(NamedTuple):
    control_name: str
    state_key: str  # of the game when the button was rendered
    handler: Handler


@dataclass
class PlayState:
    state_key: str = ""  # of the game as last rendered
    displayed_action: list[int] = field(default_factory=list)  # the price indices on this tab's sliders
    command: Command | None = None

    def select_price(self, state_key: str, k: int, price_index: int) -> None:
        if state_key == self.state_key:
            self.displayed_action[k] = price_index


def get_play_state() -> PlayState:
    play_state: PlayState = st.session_state.setdefault("play_state", PlayState())
    return play_state


def _build_state_key(session: Session, game: Game) -> str:
    """Identify the state that a command is valid for.

    Unstarted seasons of one scenario share a key, so their prices and commands apply to a newly typed season number.
    A rejected season number changes the key, so the click that submitted it is discarded.
    """
    season = game.season if game.turns else "unstarted"
    return f"{game.scenario.fingerprint}-{season}-{game.state.period}-{SEASON_INPUT_NAME in session.messages}"


def resume_game(session: Session, results: Sequence[Result]) -> Game:
    """Return the game of the session's scenario and seed, after applying any queued command that is valid for it."""
    play_state, game = get_play_state(), session.client_state.get_game(session.scenario, session.experiment.seed)
    state_key = _build_state_key(session, game)
    if state_key == play_state.state_key:
        game.pending_action = play_state.displayed_action.copy()
    command, play_state.command = play_state.command, None
    if command and command.state_key == state_key:
        with session.report_errors(command.control_name):
            command.handler(game, results)
    if game.turns:
        game.skip_sold_out_periods()
    play_state.state_key, play_state.displayed_action = _build_state_key(session, game), game.pending_action.copy()
    return game


def render_command_button(label: str, name: str, handler: Handler, **options: Any) -> None:
    play_state = get_play_state()
    command = Command(name, play_state.state_key, handler)

    def queue_command() -> None:
        play_state.command = command

    inputs.render_action_button(label, name, queue_command, on=command.state_key, **options)
