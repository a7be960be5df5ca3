"""Background computation of each finished season's decision costs, and the ranking of players."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.game.classroom.room import MISSED, UNPLAYED, Player, Room
from pricing.game.classroom.setup import run_room_methods
from pricing.game.debrief import DecisionCosts, compute_decision_costs, has_exact_costs
from pricing.game.season import Game
from pricing.model.scenario import Scenario
from pricing.runs.results import Result
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

# With simulated costs, this budget must grade a hundred seasons in a few seconds.
GRADING_BUDGET = INTERACTIVE_BUDGET._replace(max_draws=45_000)
# All rooms share one thread, so that grading takes at most one core from request handling.
_GRADING_EXECUTOR = ThreadPoolExecutor(1, "grading")


class PlayerSnapshot(NamedTuple):
    """A snapshot of a player, which can be read without the room's lock."""

    id: int
    name: str
    method: str | None
    turn_count: int
    reward: float
    seasons: list[Game]  # the seasons finished within `turn_count` turns


def snapshot_players(room: Room) -> list[PlayerSnapshot]:
    """Return a snapshot of each player. Synchronous play omits the open turn, whose sales would leak its demand.

    In self-paced play, the methods stop at the slowest student's turn, as their rewards would leak good prices.
    They also finish each season that half of the class has finished, so an absent student cannot block them.
    """
    if room.is_synchronous or room.phase == "revealed":
        return [_snapshot_player(room, player, min(player.turn_count, room.turn)) for player in room.players.values()]
    turn_counts = [player.turn_count for player in room.students if player.turn_count] or [0]
    horizon = room.scenario.horizon
    method_turn_count = max(min(turn_counts), median_low(turn_counts) // horizon * horizon)
    return [
        _snapshot_player(room, player, method_turn_count if player.method else player.turn_count)
        for player in room.players.values()
    ]


def _snapshot_player(room: Room, player: Player, turn_count: int) -> PlayerSnapshot:
    return PlayerSnapshot(
        player.id,
        player.name,
        player.method,
        turn_count,
        player.rewards[turn_count],
        player.games[: turn_count // room.scenario.horizon],
    )


class Grader:
    def __init__(self, scenario: Scenario, agent: bytes | None, results: list[Result] | None = None) -> None:
        self.scenario, self._agent, self._lock = scenario, agent, threading.Lock()
        self._costs: dict[tuple[int, int], DecisionCosts] = {}
        self._job: Future[None] | None = None
        if results:
            self.results = results

    @cached_property
    def results(self) -> list[Result]:
        """The results of the room's methods, with the optimal policy first."""
        return run_room_methods(self.scenario, self._agent)

    @property
    def is_exact(self) -> bool:
        return has_exact_costs(self.results[0], GRADING_BUDGET)

    def get_costs(self, player: PlayerSnapshot) -> list[DecisionCosts] | None:
        """Return the costs of `player`'s finished seasons, or None until all of them are graded."""
        keys = [(player.id, game.season) for game in player.seasons]
        return [self._costs[key] for key in keys] if all(key in self._costs for key in keys) else None

    def grade_seasons(self, players: Sequence[PlayerSnapshot], wait: bool = False) -> None:
        """Submit the ungraded seasons of `players` for grading, and block until they are done if `wait` is true."""
        while pending := {
            (player.id, game.season): game
            for player in players
            for game in player.seasons
            if (player.id, game.season) not in self._costs
        }:
            with self._lock:
                if self._job is None or self._job.done():
                    previous_job, self._job = self._job, _GRADING_EXECUTOR.submit(self._compute_costs, pending)
                    if previous_job:
                        previous_job.result()  # re-raises an exception that would otherwise be lost
                job = self._job
            if not wait:
                return
            job.result()

    def _compute_costs(self, pending: dict[tuple[int, int], Game]) -> None:
        keys, batch_size = list(pending), 500 if self.is_exact else 1
        for start in range(0, len(keys), batch_size):
            batch = keys[start : start + batch_size]
            self._costs.update(
                zip(
                    batch,
                    compute_decision_costs([pending[key] for key in batch], self.results[0], GRADING_BUDGET),
                    strict=True,
                )
            )


def build_ranking(players: Sequence[PlayerSnapshot], grader: Grader) -> pd.DataFrame:
    """Return `players` sorted by reward. Methods are included, but only students have ranks.

    `cost_of_decisions` covers only finished seasons, because one move's cost would leak the optimal price.
    """
    rows = []
    for player in players:
        costs = grader.get_costs(player)
        cost = sum(float(season.total.sum()) for season in costs) if costs else np.nan
        source_counts = Counter(turn.chosen_by for game in player.seasons for turn in game.turns)
        rows.append(
            {
                "seat": player.id,
                "name": player.name,
                "method": player.method or "",
                "turns": player.turn_count,
                "missed_turns": source_counts[MISSED],
                "unplayed_turns": source_counts[UNPLAYED],
                "reward": round(player.reward, 9),
                "cost_of_decisions": round(cost, 9),
                "seasons": len(player.seasons),
            }
        )
    table = pd.DataFrame(rows)
    for name, values in compute_rank_keys(table).items():
        table[name] = values.where(table["method"] == "").rank(method="min").astype("Int64")
    return table.sort_values(["reward", "cost_of_decisions", "name"], ascending=[False, True, True], ignore_index=True)


def compute_rank_keys(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the ascending sort key of each rank. Costs are per season, as players' season counts may differ."""
    return {"rank_by_reward": -table["reward"], "rank_by_decisions": table["cost_of_decisions"] / table["seasons"]}
