"""HTML rendering of the phone pages. These hold all the game state that a student receives."""

from copy import copy
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from pricing.game import messages
from pricing.game.classroom import review
from pricing.game.classroom.grading import Grader, PlayerSnapshot, build_ranking
from pricing.game.classroom.room import MAX_NAME_LENGTH, MISSED, Player, Room
from pricing.game.debrief import format_turn_prices
from pricing.game.season import Game
from pricing.model.formatting import NumberFormatter, format_number
from pricing.views.effects import format_demand_level

_FILES = files("pricing.game.classroom")
_TEMPLATES: Any = jinja2.Template(_FILES.joinpath("phone.html").read_text("utf-8"), autoescape=True).module
SCRIPT, STYLE = (_FILES.joinpath(name).read_text("utf-8") for name in ("phone.js", "phone.css"))
_DOWNLOAD_LABELS = {"curve": "The demand curve", "history": "Past sales"}


def render_page(code: str) -> str:
    return str(_TEMPLATES.render_page(code))


def render_join_form(code: str) -> str:
    return str(_TEMPLATES.render_join_form(code, MAX_NAME_LENGTH))


def render_grading_notice() -> str:
    return '<p class="waiting">Working out what each move cost…</p>'


def compute_view_version(room: Room, player: Player) -> str:
    """Return a key that changes only when the view must be re-rendered, which resets any unsent price."""
    flags = f"{room.can_move(player):d}{room.is_ahead(player):d}"
    return f"{room.phase}-{player.turn_count}-{flags}-{player.name.encode().hex()}"


def render_play_view(room: Room, player: Player) -> str:
    game, notices = _get_visible_state(room, player)
    can_move = room.can_move(player)
    return str(
        _TEMPLATES.render_play_view(
            name=player.name,
            season=f"Season {game.season} of {room.settings.seasons}" * (room.settings.seasons > 1),
            metrics=messages.build_scoreboard(game),
            notices=notices,
            turn=player.turn_count,
            button_label="Sell" if game.state.stock.any() else "Next period",
            prices=[_build_price_control(room, game, k) for k in game.scenario.dynamics.typology_indexes]
            if can_move
            else [],
            waiting_message="" if can_move else _format_waiting_message(room, player),
            is_behind=room.is_synchronous and player.turn_count < room.turn,
            terms=messages.format_game_terms(game),
            download_label=_DOWNLOAD_LABELS.get(room.settings.knows),
            code=room.code,
        )
    )


def _get_visible_state(room: Room, player: Player) -> tuple[Game, list[str]]:
    """Return the game and notices, omitting the open turn's sales, which would leak its demand to other players."""
    if room.is_ahead(player):
        game = copy(player.games[room.turn // room.scenario.horizon])
        *game.turns, turn = game.turns
        price_text = format_turn_prices(turn, turn.action[0]) if turn.state.stock.any() else "nothing"
        return game, [f"Period {turn.state.period}: you charged {price_text}."]
    game, format_money = room.get_current_game(player), NumberFormatter(room.scenario.dynamics).format_money
    if not (last_game := game if game.turns else player.games[-2] if len(player.games) > 1 else None):
        return game, []
    notices = ["You missed the turn, so it was played for you."] * (last_game.turns[-1].chosen_by == MISSED) + [
        messages.format_last_turn(last_game)
    ]
    return game, notices + [
        f"Season {last_game.season} is over, with a reward of {format_money(last_game.reward)}."
    ] * last_game.is_over


def _format_waiting_message(room: Room, player: Player) -> str:
    if player.turn_count == room.total_turns and not room.is_ahead(player):
        return "You have finished. Wait for the reveal."
    return {"lobby": "You are in. Wait for the start.", "paused": "The game is paused."}.get(
        room.phase, "Waiting for the others…"
    )


def _build_price_control(room: Room, game: Game, k: int) -> dict[str, Any]:
    state, formatter = game.state, NumberFormatter(game.scenario.dynamics)
    min_index, max_index = (int(bounds[0, k]) for bounds in state.action_bounds)
    default_action = state.clip_to_feasible(game.turns[-1].action)[0] if game.turns else np.array(game.pending_action)
    hints = [""] * (max_index - min_index + 1)
    if room.settings.knows == "curve":
        means = game.compute_mean_demand(k, np.arange(min_index, max_index + 1), default_action)
        hints = [f"demand ≈ {format_number(round(mean, 2), 3)}" for mean in means.tolist()]
    return {
        "label": messages.format_price_label(game, k),
        "min_index": min_index,
        "max_index": max_index,
        "default_index": int(default_action[k]),
        "sold_out": not state.stock[0, k],
        "prices": formatter.format_price_grid(k)[min_index : max_index + 1],
        "hints": hints,
    }


def render_results_view(player: PlayerSnapshot, players: list[PlayerSnapshot], grader: Grader) -> str:
    optimal, table = grader.results[0], build_ranking(players, grader)
    dynamics, row = optimal.scenario.dynamics, table[table["seat"] == player.id].iloc[0]
    format_money = NumberFormatter(dynamics).format_money
    optimal_reward = table.loc[table["method"] == optimal.method, "reward"].iloc[0]
    student_count = (table["method"] == "").sum()
    metrics = {
        "Your reward": f"{format_money(row['reward'])}, rank {row['rank_by_reward']} of {student_count}",
        f"{optimal.title}, on the same customers": format_money(optimal_reward),
        "Cost of your decisions": f"{format_money(row['cost_of_decisions'])}, rank {row['rank_by_decisions']}",
    }
    notes = [format_demand_level(game.level).replace("**", "") for game in player.seasons if dynamics.keeps_history]
    if dynamics.unit_cost.any():
        notes.append(
            f"Rewards are after unit costs. You paid {format_money(sum(game.cost for game in player.seasons))}."
        )
    moves = review.describe_costliest_moves(player, grader)
    return str(
        _TEMPLATES.render_results_view(
            player.name, metrics, notes + review.describe_unplayed_cost(player, grader), moves, grader.is_exact
        )
    )
