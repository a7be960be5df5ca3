"""Advantages for a batch of synchronous episodes, in which each step of the buffer is one period."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from pricing.utils.arrays import BoolArray, FloatArray

MIN_BALANCED_EPISODES = 8
# A period's variance counts as at least this fraction of the mean, so that noise is not amplified.
VARIANCE_FLOOR = 0.02


class PeriodRolloutBuffer(RolloutBuffer):
    """The critic's targets use `critic_lambda`, and the actor's advantages `gae_lambda` (decoupled GAE).

    One period's price has a small effect beside the noise of all later sales, so the actor needs a short lookahead.
    The critic needs a long one, because its bias accumulates over the horizon.
    """

    def __init__(self, *args: Any, critic_lambda: float | None, balances_periods: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._critic_lambda = self.gae_lambda if critic_lambda is None else critic_lambda
        self._balances_periods = balances_periods and self.n_envs >= MIN_BALANCED_EPISODES

    def compute_returns_and_advantage(self, last_values: torch.Tensor, dones: BoolArray) -> None:
        actor_lambda, self.gae_lambda = self.gae_lambda, self._critic_lambda
        super().compute_returns_and_advantage(last_values, dones)
        returns, self.gae_lambda = self.returns, actor_lambda
        super().compute_returns_and_advantage(last_values, dones)
        self.returns = returns
        self._finish_advantages(last_values, dones)

    def _finish_advantages(self, last_values: torch.Tensor, dones: BoolArray) -> None:
        self.advantages = self._balance_periods(self.advantages)

    def _balance_periods(self, advantages: FloatArray) -> FloatArray:
        """Centre `advantages` [steps, episodes, ...] in each period, and halve their differences in log scale.

        Otherwise the periods before a steep penalty would dominate the gradient.
        """
        if not self._balances_periods:
            return advantages
        advantages = advantages - advantages.mean(axis=1, keepdims=True)
        variances = (advantages**2).mean(axis=1, keepdims=True)
        return (advantages / (variances / (variances.mean() or 1) + VARIANCE_FLOOR) ** 0.25).astype(np.float32)
