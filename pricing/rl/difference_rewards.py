"""Difference rewards: a per-typology advantage that excludes the variance of the other typologies' sales.

With V the critic, typology k's contribution to a period is

    D_k = [reward + V(next state)] - [the same had k sold nothing]

The second bracket does not depend on k's price, so subtracting it leaves the policy gradient unbiased and removes
the other typologies' noise (Wolpert and Tumer's difference rewards). The critic also learns b_k, the mean of D_k.
The advantage is D_k - b_k, plus the generalised advantage estimate of the later periods.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from pricing.rl.policies import CRITIC, NumpyActorCriticPolicy
from pricing.rl.rollout_buffer import PeriodRolloutBuffer
from pricing.rl.vec_env import Counterfactual, PricingVecEnv
from pricing.utils.arrays import BoolArray, FloatArray, IntArray


class DifferenceRewardBuffer(PeriodRolloutBuffer):
    """A rollout buffer that yields one advantage and one log-probability per typology and step."""

    policy: NumpyActorCriticPolicy
    env: PricingVecEnv
    stores_log_probs = True  # only PPO reads them

    def reset(self) -> None:
        super().reset()
        self._counterfactuals: list[Counterfactual] = []

    def add(self, *args: Any, **kwargs: Any) -> None:
        super().add(*args, **kwargs)
        self._counterfactuals.append(self.env.compute_counterfactual())

    def _finish_advantages(self, last_values: torch.Tensor, dones: BoolArray) -> None:
        # Arrays have shape [steps, seasons, typologies] or [steps, seasons, 1].
        counterfactual_observations, baseline_reward, in_stock = map(np.stack, zip(*self._counterfactuals, strict=True))
        discount = self.gamma * (1 - np.vstack([self.episode_starts[1:], dones]))[..., None]
        next_value = np.vstack([self.values[1:], last_values.numpy().T])[..., None]
        next_advantage = np.vstack([self.advantages[1:], np.zeros(self.n_envs)])[..., None]
        baseline_value = self._evaluate_critic(counterfactual_observations)[..., 0]
        contribution = self.rewards[..., None] - baseline_reward + discount * (next_value - baseline_value)
        predicted = self._evaluate_critic(self.observations)
        advantages = in_stock * (contribution - predicted[..., 1:] + self.gae_lambda * discount * next_advantage)
        advantages = in_stock * self._balance_periods(advantages)
        targets = np.concatenate([self.returns[..., None], contribution], axis=-1)

        observations, actions = (
            torch.from_numpy(self.swap_and_flatten(array)) for array in (self.observations, self.actions)
        )
        log_probs: FloatArray = np.zeros(actions.shape)
        if self.stores_log_probs:
            log_probs = self.policy.run_evaluation(observations, actions)[0][1].reshape(actions.shape)
        predicted, advantages, targets = map(self.swap_and_flatten, (predicted, advantages, targets))
        self._columns = [array.astype(np.float32) for array in (predicted, log_probs, advantages, targets)]

    def _evaluate_critic(self, observations: FloatArray) -> FloatArray:
        outputs = self.policy.networks.run_forward(CRITIC, observations.reshape(-1, observations.shape[-1]))[-1]
        return outputs.reshape(*observations.shape[:-1], -1)

    def _get_samples(self, batch_inds: IntArray, env: Any = None) -> RolloutBufferSamples:
        by_typology = (column[batch_inds].ravel() for column in self._columns)
        arrays = self.observations[batch_inds], self.actions[batch_inds], *by_typology
        return RolloutBufferSamples(*map(torch.from_numpy, arrays))
