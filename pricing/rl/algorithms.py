"""Stable-Baselines3's algorithms with the loss gradient in NumPy. At these sizes, autograd's overhead dominates.

Each `train` performs the same float32 operations as the method that it overrides, but logs no statistics.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from torch.optim.adam import adam

from pricing.model.dynamics import compute_strides
from pricing.rl.observation import decode_joint_action
from pricing.rl.policies import NumpyActorCriticPolicy, NumpyQNetwork
from pricing.rl.vec_env import PricingVecEnv
from pricing.utils.arrays import IntArray

_ADAM_OPTIONS = ("lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize", "fused")


class NumpyDQN(DQN):
    q_net: NumpyQNetwork
    q_net_target: NumpyQNetwork

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        assert self.replay_buffer
        self._update_learning_rate(self.policy.optimizer)
        rows = np.arange(batch_size)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size)
            discounts = self.gamma if batch.discounts is None else batch.discounts.numpy()
            next_values = self.q_net_target.compute_q_values(batch.next_observations.numpy())
            max_values = next_values[rows, next_values.argmax(axis=1), None]  # faster than max() on short rows
            targets = batch.rewards.numpy() + (1 - batch.dones.numpy()) * discounts * max_values
            values, backward = self.q_net.evaluate_actions(batch.observations.numpy(), batch.actions.numpy()[:, 0])
            # The gradient of the mean Huber loss.
            gradient = backward((values - targets[:, 0]).clip(-1, 1) * np.float32(1 / batch_size))
            _apply_gradient(self.policy.optimizer, gradient, self.max_grad_norm)
        self._n_updates += gradient_steps


class FactoredExplorationDQN(NumpyDQN):
    """Epsilon-greedy for each episode and typology. Stable-Baselines3 draws once for the whole batch."""

    def _update_info_buffer(self, *_args: Any) -> None:
        """Do nothing: no episode statistics are logged, and the loop over all episodes is slow."""

    def _sample_action(self, learning_starts: int, *_args: Any) -> tuple[IntArray, IntArray]:
        assert isinstance(self.env, PricingVecEnv) and isinstance(self._last_obs, np.ndarray)
        dynamics = self.env.market.dynamics
        action = decode_joint_action(dynamics, self.policy.predict(self._last_obs)[0])
        epsilon = 1 if self.num_timesteps < learning_starts else self.exploration_rate
        random_action = np.random.randint(dynamics.price_counts, size=action.shape)
        action = np.where(np.random.random(action.shape) < epsilon, random_action, action)
        joint_action = action @ compute_strides(dynamics.price_counts)
        return joint_action, joint_action


class NumpyA2C(A2C):
    policy: NumpyActorCriticPolicy

    def train(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        for batch in self.rollout_buffer.get(batch_size=None):
            (values, _, entropy), backward = self.policy.run_evaluation(batch.observations, batch.actions)
            advantages = batch.advantages
            if self.normalize_advantage:
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            errors = values - batch.returns.numpy().reshape(values.shape)
            # The gradients of the mean squared error, the policy loss and the entropy bonus.
            gradient = backward(
                np.float32(2 / errors.size) * errors * np.float32(self.vf_coef),
                np.float32(-1 / len(advantages)) * advantages.numpy(),
                np.full(len(entropy), np.float32(-self.ent_coef) / len(entropy)),
            )
            _apply_gradient(self.policy.optimizer, gradient, self.max_grad_norm)
        self._n_updates += 1


class NumpyPPO(PPO):
    policy: NumpyActorCriticPolicy

    def train(self) -> None:
        if self.target_kl is not None or self.clip_range_vf is not None:
            super().train()
            return
        self._update_learning_rate(self.policy.optimizer)
        clip_range = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        for _ in range(self.n_epochs):
            for batch in self.rollout_buffer.get(self.batch_size):
                (values, log_probs, entropy), backward = self.policy.run_evaluation(batch.observations, batch.actions)
                advantages = batch.advantages.numpy()
                if self.normalize_advantage and len(advantages) > 1:
                    advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + np.float32(1e-8))
                ratios = np.exp(log_probs - batch.old_log_prob.numpy())
                is_unclipped = np.sign(advantages) * (ratios - 1) <= clip_range
                errors = values - batch.returns.numpy().reshape(values.shape)
                # The gradients of the mean squared error, the clipped surrogate loss and the entropy bonus.
                gradient = backward(
                    np.float32(2 / errors.size * self.vf_coef) * errors,
                    np.float32(-1 / len(advantages)) * advantages * ratios * is_unclipped,
                    np.full(len(entropy), np.float32(-self.ent_coef) / len(entropy)),
                )
                _apply_gradient(self.policy.optimizer, gradient, self.max_grad_norm)
        self._n_updates += self.n_epochs


def _apply_gradient(optimizer: torch.optim.Optimizer, gradient: torch.Tensor, max_norm: float) -> None:
    """Clip `gradient` as `clip_grad_norm_` does, and take a step on the optimizer's only parameter."""
    norm = torch.linalg.vector_norm(gradient).numpy()
    gradient.numpy()[:] *= min(1 / (norm + np.float32(1e-6)) * np.float32(max_norm), np.float32(1))
    group = optimizer.param_groups[0]
    (weights,) = group["params"]
    if not (isinstance(optimizer, torch.optim.Adam) and (state := optimizer.state[weights])):
        weights.grad = gradient
        optimizer.step()
        return
    # Once `step` has created the state, the functional form skips its hooks and checks.
    adam(
        [weights.data], [gradient], [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]],
        beta1=group["betas"][0], beta2=group["betas"][1], **{name: group[name] for name in _ADAM_OPTIONS},
    )  # fmt: skip
