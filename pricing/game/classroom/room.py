"""One room's game logic: players, turn order and missed turns.

A turn is a 0-based period index across all seasons. Callers must hold the lock of `Rooms`.
"""

import json
import re
import secrets
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal

from pricing.game.classroom.setup import Settings
from pricing.game.classroom.store import Move, Store
from pricing.game.season import PLAYER, Game, play_method
from pricing.model.files import parse_scenario
from pricing.runs.results import Result
from pricing.utils.errors import InputError

MAX_PLAYERS, MAX_NAME_LENGTH = 400, 24
# A move's source, indexed by the column `moves.missed`. UNPLAYED marks turns that `reveal_results` auto-plays.
MOVE_SOURCES = (PLAYER, MISSED := "Missed", UNPLAYED := "Unplayed")
# The projector view lags, so a click at the start of a turn was intended for the previous turn.
END_TURN_DEBOUNCE_SECONDS = 2
# Fillers and variation selectors pass `str.isprintable` but are invisible.
_INVISIBLE_CHARACTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
Phase = Literal["lobby", "playing", "paused", "revealed"]


@dataclass(eq=False)
class Player:
    id: int
    name: str
    method: str | None  # None for a student
    token: str | None  # the hash of the phone's cookie token; None while the player is unclaimed
    games: list[Game] = field(default_factory=list)  # one per started season
    rewards: list[float] = field(default_factory=lambda: [0.0])  # cumulative, indexed by turn count

    @property
    def turn_count(self) -> int:
        return len(self.rewards) - 1


def hash_token(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


class Room:
    def __init__(self, store: Store, code: str) -> None:
        (row,) = store.fetch_rows("SELECT * FROM rooms WHERE code = ?", code)
        self._store = store
        self.code = code
        self.name = row["name"]
        self.seed = int(row["seed"])
        self.agent = row["agent"]
        self.scenario = parse_scenario(row["scenario"].encode())
        self.settings = Settings.model_validate_json(row["settings"])
        self.phase: Phase = row["phase"]
        self.turn: int = row["turn"]  # the open turn, in synchronous mode
        self.door_open, self.total_turns = bool(row["door_open"]), self.settings.seasons * self.scenario.horizon
        self.players = {
            player_row["id"]: Player(*player_row)
            for player_row in store.fetch_rows("SELECT id, name, method, token FROM seats WHERE room = ?", code)
        }
        for move in store.fetch_rows(
            "SELECT moves.* FROM moves JOIN seats ON id = seat WHERE room = ? ORDER BY seat, turn", code
        ):
            player = self.players[move["seat"]]
            self.get_current_game(player).replay_turn(
                json.loads(move["choice"]), json.loads(move["sold"]), MOVE_SOURCES[move["missed"]]
            )
            self._accumulate_reward(player)
        # Server downtime does not count against the turn's time limit.
        self._restart_timer()

    @property
    def students(self) -> list[Player]:
        return [player for player in self.players.values() if player.method is None]

    @property
    def is_synchronous(self) -> bool:
        return self.settings.seconds > 0

    @property
    def seconds_left(self) -> float | None:
        is_timed = self.is_synchronous and self.phase == "playing" and self.turn < self.total_turns
        return max(self.settings.seconds - (time.monotonic() - self._turn_started_at), 0.0) if is_timed else None

    def get_current_game(self, player: Player) -> Game:
        """Return the game of `player`'s next turn, creating it if necessary, or the last game if no turn remains."""
        if not player.games or (player.games[-1].is_over and player.turn_count < self.total_turns):
            player.games.append(Game(self.scenario, len(player.games) + 1, self.seed))
        return player.games[-1]

    def can_move(self, player: Player) -> bool:
        """Return whether `player` can move now. A player who joined late plays earlier turns without waiting."""
        return self.phase == "playing" and player.turn_count < self.total_turns and not self.is_ahead(player)

    def is_ahead(self, player: Player) -> bool:
        """Return whether `player` has already moved in the open turn."""
        return self.is_synchronous and player.turn_count > self.turn

    def find_player(self, token: str) -> Player | None:
        token_hash = hash_token(token)
        return next((player for player in self.players.values() if player.token == token_hash), None)

    # Student actions

    def join_player(self, name: str) -> str:
        """Create a player called `name`, or claim an unclaimed one with that name, and return its token."""
        name, token = _sanitize_name(name), secrets.token_urlsafe(18)
        player = next(
            (player for player in self.students if player.token is None and _is_same_name(player.name, name)), None
        )
        if player is None:
            if not self.door_open or self.phase == "revealed":
                raise InputError("This room is closed to new players.")
            if len(self.students) >= MAX_PLAYERS:
                raise InputError(f"This room is full, with {MAX_PLAYERS} players.")
            self._check_name_available(name, hint=" If that is you, ask the host to free your seat.")
        with self._store.connection:
            player = player or self._add_player(name, None)
            self._store.execute_statement("UPDATE seats SET token = ? WHERE id = ?", hash_token(token), player.id)
        player.token = hash_token(token)
        if len(self.students) == 1:
            self._restart_timer()  # the timer may have expired while the room was empty
        return token

    def submit_move(self, player: Player, turn: int, action: Sequence[int]) -> None:
        """Play `action` for `player`. Ignore a duplicate or late move, whose `turn` is not the player's next."""
        self.end_turn_if_due()
        if turn != player.turn_count or not self.can_move(player):
            return
        state = self.get_current_game(player).state
        ranges = zip(state.action_bounds[0][0], state.action_bounds[1][0], state.stock[0], strict=True)
        if len(action) != state.space.typology_count or any(
            stock and not low <= index <= high for index, (low, high, stock) in zip(action, ranges, strict=True)
        ):
            raise InputError("That price is not allowed now.")
        with self._store.connection:
            self._store.add_moves(
                [
                    self._play_move(
                        player, [index if stock else 0 for index, stock in zip(action, state.stock[0], strict=True)]
                    )
                ]
            )
        self.end_turn_if_due()

    def end_turn_if_due(self) -> None:
        """End the turn on timeout or when all students have moved, except those who are behind or sold out."""
        if self.seconds_left is None or not self.students:
            return
        is_pending = (
            player.turn_count == self.turn and self.get_current_game(player).state.stock.any()
            for player in self.students
        )
        if self.seconds_left == 0 or (not any(is_pending) and any(map(self.is_ahead, self.students))):
            self._advance_turn()

    # Host actions

    def add_method_players(self, results: Sequence[Result]) -> list[str]:
        """Add a player for each of `results`, and return an error message for each that fails.

        The demand draws are fixed by the seed, so all of their moves are computed in advance.
        """
        failures, seasons = [], range(1, self.settings.seasons + 1)
        for result in results:
            try:
                games = [play_method(result, season, self.seed, self.scenario.horizon) for season in seasons]
            except InputError as error:
                failures.append(f"{result.title} has no seat. {error}")
                continue
            player = self._add_player(result.title, result.method)
            self._store.add_moves(
                [self._play_move(player, turn.action[0].tolist()) for game in games for turn in game.turns]
            )
        return failures

    def set_phase(self, phase: Literal["playing", "paused"]) -> None:
        if self.phase in (phase, "revealed"):
            return
        self._save_changes(phase=phase)
        if phase == "paused":
            self._paused_at = time.monotonic()
        else:
            self._turn_started_at += time.monotonic() - self._paused_at

    def end_turn(self) -> None:
        if self.is_synchronous and self.turn < self.total_turns and self.phase in ("playing", "paused"):
            if time.monotonic() - self._turn_started_at < END_TURN_DEBOUNCE_SECONDS:
                raise InputError("A new turn has just begun. To end that one too, press again.")
            self._advance_turn()

    def reveal_results(self) -> None:
        """End play. For comparable results, auto-play all students to the end of the last season that any began."""
        horizon = self.scenario.horizon
        if not (max_turn_count := max((player.turn_count for player in self.students), default=0)):
            raise InputError("Nobody has moved yet, so there is nothing to reveal.")
        final_turn = -(-max_turn_count // horizon) * horizon
        self._save_changes(
            [
                self._play_default_move(player, UNPLAYED)
                for player in self.students
                for _ in range(final_turn - player.turn_count)
            ],
            phase="revealed",
            turn=final_turn,
        )

    def set_join_open(self, is_open: bool) -> None:
        self._save_changes(door_open=is_open)

    def rename_player(self, player_id: int, name: str) -> None:
        player, name = self._get_student(player_id), _sanitize_name(name)
        self._check_name_available(name, player)
        with self._store.connection:
            self._store.execute_statement("UPDATE seats SET name = ? WHERE id = ?", name, player_id)
        self._store.purge_log()
        player.name = name

    def release_player(self, player_id: int) -> None:
        """Clear a student's token, so that the next client to join with that name claims the player."""
        player = self._get_student(player_id)
        with self._store.connection:
            self._store.execute_statement("UPDATE seats SET token = NULL WHERE id = ?", player_id)
        player.token = None

    def remove_player(self, player_id: int) -> None:
        with self._store.connection:
            self._store.execute_statement("DELETE FROM seats WHERE id = ?", self._get_student(player_id).id)
        self._store.purge_log()
        del self.players[player_id]

    def remove_idle_players(self) -> None:
        """Remove the students who have never chosen a price."""
        for player in self.students:
            if not any(
                turn.chosen_by == PLAYER and turn.state.stock.any() for game in player.games for turn in game.turns
            ):
                self.remove_player(player.id)

    def _advance_turn(self) -> None:
        """Open the next turn. Students who did not move repeat their last price, except those who are behind."""
        self._save_changes(
            [self._play_default_move(player) for player in self.students if player.turn_count == self.turn],
            turn=self.turn + 1,
        )
        self._restart_timer()

    def _get_student(self, player_id: int) -> Player:
        if player_id not in self.players or self.players[player_id].method:
            raise InputError("That player is no longer in the room.")
        return self.players[player_id]

    def _check_name_available(self, name: str, excluded: Player | None = None, hint: str = "") -> None:
        for player in self.players.values():
            if player is not excluded and _is_same_name(player.name, name.strip("■ ") if player.method else name):
                raise InputError(f"The name '{name}' is taken.{'' if player.method else hint}")

    def _add_player(self, name: str, method: str | None) -> Player:
        player_id = self._store.execute_statement(
            "INSERT INTO seats (room, name, method) VALUES (?, ?, ?)", self.code, name, method
        )
        return self.players.setdefault(player_id, Player(player_id, name, method, None))

    def _play_default_move(self, player: Player, chosen_by: str = MISSED) -> Move:
        game = self.get_current_game(player)
        chosen_by = chosen_by if game.state.stock.any() else PLAYER  # a turn without stock is not missed
        return self._play_move(
            player, game.turns[-1].action[0].tolist() if game.turns else game.pending_action, chosen_by
        )

    def _play_move(self, player: Player, action: Sequence[int], chosen_by: str = PLAYER) -> Move:
        game, turn = self.get_current_game(player), player.turn_count
        game.play_turn(action, chosen_by)
        self._accumulate_reward(player)
        last_turn = game.turns[-1]
        return (
            player.id,
            turn,
            json.dumps(last_turn.action[0].tolist()),
            json.dumps(last_turn.transition.sold[0].tolist()),
            MOVE_SOURCES.index(chosen_by),
        )

    def _accumulate_reward(self, player: Player) -> None:
        player.rewards.append(player.rewards[-1] + float(player.games[-1].turns[-1].transition.reward[0]))

    def _save_changes(self, moves: Sequence[Move] = (), **changes: object) -> None:
        with self._store.connection:
            self._store.add_moves(moves)
            for name, value in changes.items():
                self._store.execute_statement(f"UPDATE rooms SET {name} = ? WHERE code = ?", value, self.code)
        vars(self).update(changes)

    def _restart_timer(self) -> None:
        self._turn_started_at = self._paused_at = time.monotonic()


def _sanitize_name(name: str) -> str:
    """Remove control, bidirectional and other invisible characters, which would allow look-alike names."""
    normalized = unicodedata.normalize("NFC", " ".join(name[: 10 * MAX_NAME_LENGTH].split()))
    name = " ".join("".join(filter(str.isprintable, _INVISIBLE_CHARACTERS.sub("", normalized))).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"A name has from 1 to {MAX_NAME_LENGTH} letters.")
    return name


def _is_same_name(name: str, other_name: str) -> bool:
    return unicodedata.normalize("NFKC", name).casefold() == unicodedata.normalize("NFKC", other_name).casefold()
