"""One numbered season, played by a person and by each method with common random numbers."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.rollouts import sample_initial_states, simulate_period
from pricing.model.dynamics import Transition
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.random_state import preserve_rng_state
from pricing.views.seasons import build_seasons_table

PLAYER, ASSISTED_PLAYER = "You", "You, with help"
# Play and the explorer share this stream, so a season number gives the same demand draws in both.
SEASON_RNG_STREAM = 2


class Turn(NamedTuple):
    state: States
    action: IntArray  # [1, K]
    transition: Transition
    chosen_by: str  # the player or method that chose `action`


class Game:
    """One season in progress.

    (`stream`, `season`) seeds any latent level and one uniform draw per period and typology, for any prices.
    """

    def __init__(self, scenario: Scenario, season: int, stream: int = SEASON_RNG_STREAM) -> None:
        self.scenario, self.season, self.stream = scenario, season, stream
        self._initial_state, self._levels = sample_initial_states(
            scenario.world, 1, self._make_rng(0), with_history=True
        )
        self.turns: list[Turn] = []
        self.discarded_turns: list[Turn] = []  # by the last restart
        self.restart()

    def _make_rng(self, period: int) -> np.random.Generator:
        return np.random.default_rng([self.stream, self.season, period])

    @property
    def level(self) -> float:
        """The latent demand level. It must not be shown to a player before the season is over."""
        return 1.0 if self._levels is None else float(self._levels[0])

    def restart(self) -> None:
        self.discarded_turns, self.turns = self.turns or self.discarded_turns, []
        self._set_pending_action(self.scenario.dynamics.price_counts // 2)

    @property
    def can_undo_restart(self) -> bool:
        return bool(self.discarded_turns) and not self.turns

    def undo_restart(self) -> None:
        if self.can_undo_restart:
            self.turns, self.discarded_turns = self.discarded_turns, []
            self._set_pending_action(self.turns[-1].action[0])

    @property
    def state(self) -> States:
        return self.turns[-1].transition.next_states if self.turns else self._initial_state

    @property
    def is_over(self) -> bool:
        return len(self.turns) == self.scenario.horizon

    @property
    def reward(self) -> float:
        return float(sum(turn.transition.reward[0] for turn in self.turns))

    @property
    def cost(self) -> float:
        """The unit costs paid so far, before discounting."""
        return float(sum(turn.transition.cost[0] for turn in self.turns))

    @property
    def player(self) -> str:
        return PLAYER if all(turn.chosen_by == PLAYER for turn in self.turns) else ASSISTED_PLAYER

    def compute_mean_demand(self, k: int, price_indices: IntArray, base_action: IntArray) -> FloatArray:
        """Return typology `k`'s mean demand at level 1 for each of `price_indices`, the rest at `base_action`."""
        actions = np.tile(base_action, (len(price_indices), 1))
        actions[:, k] = price_indices
        return self.scenario.world.compute_mean_demand(self.state.repeat(len(price_indices)), actions)[:, k]

    def play_turn(self, action: Sequence[int] | IntArray, chosen_by: str = PLAYER) -> None:
        if self.is_over:
            return
        state, actions = self.state, np.array(action, np.int64).reshape(1, -1)
        uniforms = self._make_rng(state.period).random(actions.shape)
        self._record_turn(simulate_period(self.scenario.world, state, actions, uniforms, self._levels), chosen_by)

    def skip_sold_out_periods(self) -> None:
        """Play the remaining periods if no stock is left, so that later targets still charge their penalties."""
        while not (self.is_over or self.state.stock.any()):
            self.play_turn(self.pending_action, self.turns[-1].chosen_by if self.turns else PLAYER)

    def replay_turn(self, action: Sequence[int], sold: Sequence[int], chosen_by: str) -> None:
        """Apply a recorded turn, with its sales `sold` instead of sampled ones."""
        self._record_turn(
            self.scenario.dynamics.step(self.state, np.array([action], np.int64), np.array([sold], np.int64)), chosen_by
        )

    def _record_turn(self, transition: Transition, chosen_by: str) -> None:
        self.turns.append(Turn(self.state, transition.action, transition, chosen_by))
        # Under price rules, the pending price defaults to the last one, so that it uses no price change.
        self._set_pending_action(
            np.where(self.scenario.dynamics.constraints.has_price_rule, transition.action[0], self.pending_action)
        )

    def _set_pending_action(self, action: IntArray) -> None:
        """Set `pending_action` to `action`, clipped to the feasible prices."""
        self.pending_action: list[int] = self.state.clip_to_feasible(action[None])[0].tolist()

    def follow_policy(self, result: Result, periods: int = 1) -> None:
        for _ in range(min(periods, self.scenario.horizon - len(self.turns))):
            self.play_turn(result.policy.select_action(self.state), result.title)

    def build_table(self, player: str) -> pd.DataFrame:
        """Return the `build_seasons_table` of this game, with the columns `player` and `chosen_by`."""
        table = build_seasons_table(self.scenario, ((turn.state, turn.transition) for turn in self.turns)).drop(
            columns="revenue"
        )
        table.insert(
            3,
            "chosen_by",
            pd.Index([turn.chosen_by for turn in self.turns], str).repeat(self.scenario.dynamics.typology_count),
        )
        table.insert(0, "player", player)
        return table.assign(season=self.season)


def play_method(result: Result, season: int, stream: int, periods: int) -> Game:
    """Return the game in which the policy of `result` has played the first `periods` periods."""
    game = Game(result.scenario, season, stream)
    if result.policy.markov:
        game.follow_policy(result, periods)
    else:
        game.turns = _play_full_season(result, season, stream).turns[:periods]
    return game


@lru_cache(maxsize=64)
def _play_full_season(result: Result, season: int, stream: int) -> Game:
    """Play a whole season. It is cached so that a stochastic policy's past turns stay the same across calls."""
    game = Game(result.scenario, season, stream)
    with preserve_rng_state(season):
        game.follow_policy(result, result.scenario.horizon)
    return game


def build_comparison_table(game: Game, results: Sequence[Result]) -> pd.DataFrame:
    method_tables = [
        play_method(result, game.season, game.stream, len(game.turns)).build_table(result.title) for result in results
    ]
    return pd.concat([game.build_table(game.player), *method_tables], ignore_index=True)
