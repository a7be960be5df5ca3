"""A batch of synchronous seasons as a Stable-Baselines3 `VecEnv`."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pricing.model.dynamics import Transition
from pricing.model.market import Market
from pricing.model.objective import Target
from pricing.model.states import States
from pricing.rl.gym_env import Encoding
from pricing.rl.observation import View, build_observations
from pricing.rl.relabelling import RelabellingMarket
from pricing.utils.arrays import BoolArray, FloatArray, IntArray

# A steeper penalty hardly changes the best policy, but a critic that must fit it cannot resolve revenue.
MAX_SCALED_PENALTY = 20.0


class Counterfactual(NamedTuple):
    """The outcome of the last step if typology k had sold nothing, for each k."""

    observations: FloatArray  # [B, K, features]
    reward: FloatArray  # [B, K]
    in_stock: BoolArray  # [B, K]: whether typology k had stock


class PricingVecEnv(VecEnv):
    """A vectorised `PricingEnv`.

    With `reward_gain`, rewards are scaled so that a season's return is of that order, and each penalty is capped at
    `MAX_SCALED_PENALTY`. `shaping` adds potential-based shaping toward revenue targets. `stock_credit` values a unit
    in stock at that fraction of the highest price's reward, decaying to 0 at the horizon.
    """

    def __init__(
        self,
        market: Market | RelabellingMarket,
        seasons: int,
        view: View = "raw",
        joint: bool = False,
        reward_gain: float | None = None,
        shaping: bool = False,
        stock_credit: float = 0.0,
    ) -> None:
        self.market, self.render_mode, self._shaping = market, None, shaping
        self._stock_credit = stock_credit
        self._encoding = Encoding(market.dynamics, view, joint, market.get_context_features())
        self._reward_gain = reward_gain
        super().__init__(seasons, self._encoding.observation_space, self._encoding.action_space)
        self._empty_infos: list[dict[str, Any]] = [{} for _ in range(seasons)]

    def reset(self) -> FloatArray:
        if self._seeds[0] is not None:
            self.market.reseed(self._seeds[0])
            self._reset_seeds()
        observations = self._start_episodes()
        self._targets = list(map(self._cap_penalty, self.market.dynamics.targets))
        self._reward_scale = 1.0 if self._reward_gain is None else self._reward_gain / self._compute_return_scale()
        return observations

    def _start_episodes(self) -> FloatArray:
        self.states = self.market.start_episodes(self.num_envs)
        return self._build_observations(self.states)

    def _compute_return_scale(self) -> Any:
        dynamics = self.market.dynamics
        # Penalties scale with revenue, and the rest with the largest gain or loss on the stock.
        max_revenue = dynamics.max_revenue or 1
        max_abs_reward = float(dynamics.inventory @ abs(dynamics.get_unit_rewards(1)).max(axis=1)) or max_revenue
        reward_magnitude = max_revenue * np.sqrt(
            (max_abs_reward / max_revenue) ** 2 + sum(target.penalty for target in self._targets)
        )
        fees = sum(target.fee for target in dynamics.targets)
        return reward_magnitude + fees + dynamics.inventory @ dynamics.salvage

    def step_async(self, actions: IntArray) -> None:
        self._actions = np.asarray(actions)

    def step_wait(self) -> tuple[FloatArray, FloatArray, BoolArray, list[dict[str, Any]]]:
        observations, rewards, next_period = self._step_market()
        if next_period <= self.market.dynamics.horizon:
            return observations, rewards, np.zeros(self.num_envs, bool), self._empty_infos
        # The episode terminates and is not truncated, so no value is bootstrapped past it.
        infos = [{"terminal_observation": observation, "TimeLimit.truncated": False} for observation in observations]
        return self.reset(), rewards, np.ones(self.num_envs, bool), infos

    def _step_market(self) -> tuple[FloatArray, FloatArray, int]:
        """Return the next observations, the rewards and the next period."""
        transition = self.market.step(self.states, self._encoding.decode_actions(self._actions))
        rewards = self._compute_rewards(self.states, transition)
        self._last_step, self.states = (self.states, transition.action, transition.sold), transition.next_states
        return self._build_observations(self.states), rewards, self.states.period

    def compute_counterfactual(self) -> Counterfactual:
        """Compute the last step's counterfactuals from the dynamics alone, without sampling or using an episode."""
        (states, action, sold), dynamics = self._last_step, self.market.dynamics
        shape, is_excluded = sold.shape, np.eye(dynamics.typology_count, dtype=bool)
        repeated_states = states.repeat(dynamics.typology_count)
        others_sold = np.where(is_excluded, 0, sold[:, None]).reshape(-1, dynamics.typology_count)
        # Typology k's action must not affect the constraint state either, so it repeats its last price.
        counterfactual_actions = np.where(
            is_excluded, states.clip_to_feasible(states.last_action)[:, None], action[:, None]
        ).reshape(-1, dynamics.typology_count)
        transition = dynamics.step(repeated_states, counterfactual_actions, others_sold)
        observations = self._build_observations(transition.next_states)
        reward = self._compute_rewards(repeated_states, transition)
        return Counterfactual(observations.reshape(*shape, -1), reward.reshape(shape), states.stock > 0)

    def _build_observations(self, states: States) -> FloatArray:
        """Encode `states` with the market's current dynamics, which for a generalist change every season."""
        return build_observations(self._encoding.view, self.market.dynamics, states, self.market.get_context_features())

    def _compute_rewards(self, states: States, transition: Transition) -> FloatArray:
        reward = transition.reward + self._compute_potential(transition.next_states) - self._compute_potential(states)
        for target, capped_target in zip(self.market.dynamics.targets, self._targets, strict=True):
            if target.period == states.period and capped_target is not target:
                reward += self._compute_cost(target, transition.next_states)
                reward -= self._compute_cost(capped_target, transition.next_states)
        return (reward * self._reward_scale).astype(np.float32)

    def _cap_penalty(self, target: Target) -> Target:
        is_capped = self._reward_gain and np.any(target.penalty > MAX_SCALED_PENALTY)
        return target._replace(penalty=np.minimum(target.penalty, MAX_SCALED_PENALTY)) if is_capped else target

    def _compute_cost(self, target: Target, states: States) -> FloatArray:
        dynamics = self.market.dynamics
        return dynamics.get_discount_factor(target.period) * dynamics.compute_target_cost(target, states.ticks)

    def _compute_potential(self, states: States) -> Any:
        """Return the shaping potential. It is 0 after the horizon, so shaping preserves the optimal policy."""
        dynamics = self.market.dynamics
        potential = self._stock_credit * ((dynamics.horizon + 1 - states.period) / dynamics.horizon) ** 0.3
        potential = potential and potential * (states.stock @ dynamics.get_unit_rewards(states.period)[:, -1].clip(0))
        for target in self._targets if self._shaping else ():
            if target.period >= states.period:
                potential = potential - self._compute_cost(target, states)
        return potential

    def close(self) -> None:
        """Do nothing: the environment holds no resources."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The batch has no separate environments to call.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class ScalarVecEnv(PricingVecEnv):
    """Loops over `Market.step_scalar`, which is faster for a few seasons. It has no shaping and no counterfactuals."""

    market: Market

    def _start_episodes(self) -> FloatArray:
        self._scalar_states = [self.market.start_scalar_episode()] * self.num_envs
        return self._encode_states()

    def _step_market(self) -> tuple[FloatArray, FloatArray, int]:
        transitions = [
            self.market.step_scalar(state, self._encoding.decode_action(action))
            for state, action in zip(self._scalar_states, self._actions, strict=True)
        ]
        self._scalar_states = [transition.next_state for transition in transitions]
        rewards = np.array([transition.reward * self._reward_scale for transition in transitions], np.float32)
        return self._encode_states(), rewards, self._scalar_states[0].period

    def _encode_states(self) -> FloatArray:
        # The memory order of `build_observations`, on which the rounding of a matrix product depends.
        return np.array([self._encoding.encode_scalar_state(state) for state in self._scalar_states], order="F")
