"""Any scenario as a Gymnasium environment: `gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario="env2")`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

import gymnasium
import numpy as np
from gymnasium import spaces

from pricing.model.dynamics import Dynamics, enumerate_combinations
from pricing.model.files import load_scenario
from pricing.model.market import Market, ScalarState
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.rl.observation import (
    View,
    build_observations,
    check_joint_actions,
    count_joint_actions,
    decode_joint_action,
    get_observation_size,
)
from pricing.utils.arrays import BoolArray, FloatArray, IntArray
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_type


class Encoding:
    """Converts a market's states to Gymnasium observations, and Gymnasium actions to price indices."""

    def __init__(self, dynamics: Dynamics, view: View, joint: bool, context: FloatArray | None = None) -> None:
        validate_type("joint", joint, bool)
        if str(view).lower() not in get_args(View):
            raise InputError(f"view: should be 'raw', 'scaled' or 'seasonal', not {view!r}.")
        view = cast(View, view.lower())
        self.dynamics, self.view, self.joint = dynamics, view, joint
        self.action_space = _build_action_space(dynamics, joint)
        self._action_counts = count_joint_actions(dynamics) if joint else dynamics.price_counts
        self._price_counts: list[int] = dynamics.price_counts.tolist()
        max_amount = 1.001 * max(
            dynamics.max_revenue, dynamics.prices.max(), np.nan_to_num(dynamics.rival_prices).max()
        )
        high = max(dynamics.horizon + 1, dynamics.inventory.max(), max_amount) if view == "raw" else 1e6
        size = get_observation_size(view, dynamics, context)
        self.observation_space = spaces.Box(0 if view == "raw" else -high, high, (size,), np.float32)

    def encode_states(self, states: States) -> FloatArray:
        return build_observations(self.view, self.dynamics, states)

    def encode_scalar_state(self, state: ScalarState) -> FloatArray:
        """Return the row of `encode_states` for one episode."""
        period, stock, ticks, _ = state
        if self.view != "raw":
            return self.encode_states(self.dynamics.make_states(period, np.array([stock]), np.array([ticks])))[0]
        revenue = [self.dynamics.ticks_to_money(ticks)] if self.dynamics.targets else []
        return np.array([period, *stock, *revenue], np.float32)

    def decode_action(self, action: Any) -> list[int]:
        """Return the row of `decode_actions` for one action."""
        array, counts = np.asarray(action), self._price_counts
        if array.dtype.kind in "iu":
            indices = array.tolist()
            if self.joint and array.ndim == 0 and 0 <= indices < self._action_counts:
                joint_index, indices = indices, []
                for count in reversed(counts):
                    joint_index, price_index = divmod(joint_index, count)
                    indices.append(price_index)
                return indices[::-1]
            if (
                not self.joint
                and array.shape == (len(counts),)
                and all(0 <= index < count for index, count in zip(indices, counts, strict=True))
            ):
                return indices
        return self.decode_actions((array if self.joint else np.atleast_1d(array))[None])[0].tolist()

    def decode_actions(self, actions: IntArray) -> IntArray:
        """Validate `actions` ([B] if joint, else [B, K]) and return price indices [B, K]."""
        is_well_formed = actions.dtype.kind in "iu" and actions.shape[1:] == np.shape(self._action_counts)
        if not is_well_formed or ((actions < 0) | (actions >= self._action_counts)).any():
            invalid_action = next(
                action
                for action in actions
                if not is_well_formed or np.any((action < 0) | (action >= self._action_counts))
            )
            raise InputError(f"The action {invalid_action} is not in {self.action_space}.")
        return decode_joint_action(self.dynamics, actions) if self.joint else actions

    def compute_action_masks(self, states: States) -> BoolArray:
        """Return the feasibility mask [B, actions], in the order of `MarketEnv.action_masks`."""
        counts, (lowest, highest) = self.dynamics.price_counts, states.action_bounds
        if self.joint:
            prices = enumerate_combinations(counts)
            return np.all((lowest[:, None] <= prices) & (prices <= highest[:, None]), axis=2)
        prices = np.concatenate([np.arange(count) for count in counts])
        return (lowest.repeat(counts, axis=1) <= prices) & (prices <= highest.repeat(counts, axis=1))


def _build_action_space(dynamics: Dynamics, joint: bool) -> spaces.Space[Any]:
    if not joint:
        return spaces.MultiDiscrete(dynamics.price_counts)
    check_joint_actions(dynamics)
    return spaces.Discrete(count_joint_actions(dynamics))


@dataclass
class _SharedEpisodeCounter:
    seasons: int = 0

    def __deepcopy__(self, _: Any) -> _SharedEpisodeCounter:
        return self


class MarketEnv(gymnasium.Env[FloatArray, Any]):
    """A Gymnasium environment whose episode is one selling season of T periods.

    Parameters
    ----------
    market : Market
        The simulator that samples demand.
    view : {"raw", "scaled", "seasonal"}
        The observation encoding. "raw" has the period 1..T, each typology's stock, and revenue so far if the
        scenario has a target. Price rules add each typology's last price (0 if there is none) and any changes left.
        Rivals add their prices, and a latent level adds each typology's mean price so far.
        "scaled" has ratios that are invariant to the currency and the horizon. "seasonal" adds nine ramps over time.
    joint : bool
        If False, an action is each typology's price index, lowest price first (`MultiDiscrete`). If True, it is one
        index into all combinations, the last typology varying fastest (`Discrete`).

    Raises
    ------
    InputError
        If `view` or `joint` is invalid, or `joint` needs more than 10,000 actions.

    Notes
    -----
    A price that the price rules forbid is clipped to the nearest feasible one; see `action_masks`.
    The reward is the period's revenue, minus unit costs and the penalty and fee of a target due then, plus salvage
    after period T. It includes the scenario's discount, so an algorithm's own discount factor should be 1.
    """

    def __init__(self, market: Market, view: View, joint: bool) -> None:
        self._market, self._encoding = market, Encoding(market.dynamics, view, joint)
        self.observation_space = self._encoding.observation_space
        self.action_space = self._encoding.action_space
        self._is_scalar, self._episode_counter = market.supports_scalar_step, _SharedEpisodeCounter()
        self._start_episode()

    def _start_episode(self) -> FloatArray:
        """Set the initial state and return its observation."""
        self._state: ScalarState | States
        if self._is_scalar:
            self._state = self._market.start_scalar_episode()
            return self._encoding.encode_scalar_state(self._state)
        self._state = self._market.start_episodes(1)
        return self._encoding.encode_states(self._state)[0]

    @property
    def episodes_used(self) -> int:
        """The number of seasons with at least one step, in this environment or any deep copy of it."""
        return self._episode_counter.seasons

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Start a season.

        Parameters
        ----------
        seed : int, optional
            The seed of the demand generator. None continues the current stream.
        options : dict, optional
            Ignored.

        Returns
        -------
        observation : ndarray of float32, shape (features,)
        info : dict
            Always empty.
        """
        super().reset(seed=seed)
        self._market.reseed(self.np_random)
        return self._start_episode(), {}

    def step(self, action: Any) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Simulate one period.

        Parameters
        ----------
        action : int or array_like of int, shape (K,)
            An element of `action_space`.

        Returns
        -------
        observation : ndarray of float32, shape (features,)
        reward : float
            The discounted reward, in currency units.
        terminated : bool
            True after period T, and never earlier, even when sold out.
        truncated : bool
            Always False.
        info : dict
            `price` and `sold`, of shape (K,), and the totals `revenue`, `cost` and `penalty`.

        Raises
        ------
        InputError
            If `action` is not in `action_space`.
        gymnasium.error.ResetNeeded
            If the season has ended.
        """
        state, dynamics = self._state, self._market.dynamics
        if state.period > dynamics.horizon:
            raise gymnasium.error.ResetNeeded("The season is over: call reset().")
        indices = self._encoding.decode_action(action)
        if isinstance(state, ScalarState):
            self._state, sold, revenue, penalty, reward = self._market.step_scalar(state, indices)
            observation, cost = self._encoding.encode_scalar_state(self._state), 0.0
        else:
            self._state, actions, sales, *totals = self._market.step(state, np.array([indices]))
            observation, indices, sold = self._encoding.encode_states(self._state)[0], actions[0], sales[0]
            revenue, cost, penalty, reward = (total.item() for total in totals)
        self._episode_counter.seasons += state.period == 1
        prices = np.array([dynamics.prices.item(k, price_index) for k, price_index in enumerate(indices)])
        info = {"price": prices, "sold": np.array(sold), "revenue": revenue, "cost": cost, "penalty": penalty}
        return observation, reward, state.period == dynamics.horizon, False, info

    def action_masks(self) -> BoolArray:
        """Return which actions the price rules allow in the current state.

        Returns
        -------
        ndarray of bool
            One entry per joint action if `joint`, else one per price, concatenated over the typologies.
        """
        # Without price rules, every state has the same mask.
        states = self._state if isinstance(self._state, States) else self._market.dynamics.make_initial_states()
        return self._encoding.compute_action_masks(states)[0]

    @property
    def horizon(self) -> int:
        return self._market.dynamics.horizon

    @property
    def stock(self) -> IntArray:
        """The initial stock of each typology, with shape (K,)."""
        return self._market.dynamics.inventory

    @property
    def prices(self) -> tuple[FloatArray, ...]:
        """Each typology's price grid, which its actions index."""
        return self._market.dynamics.price_grids


class PricingEnv(MarketEnv):
    """A `MarketEnv` built from a preset name, a scenario file or a `Scenario`."""

    def __init__(
        self,
        scenario: Scenario | str | Path = "env1",
        view: View = "raw",
        joint: bool = False,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError(f"render_mode: should be None, not {render_mode!r}. Rendering is not supported.")
        self.scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        super().__init__(Market(self.scenario.world), view, joint)


gymnasium.register("Pricing-v0", entry_point=f"{__name__}:PricingEnv")
