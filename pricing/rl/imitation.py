"""Behaviour cloning: regression of an ordinal actor-critic on an expert policy's actions and returns."""

from typing import NamedTuple

import numpy as np
import torch

from pricing.model.market import Market
from pricing.model.policy import Policy
from pricing.rl.policies import ACTOR, CRITIC, NumpyActorCriticPolicy
from pricing.rl.settings import Settings
from pricing.rl.vec_env import PricingVecEnv
from pricing.utils.arrays import FloatArray, IntArray

DEMONSTRATION_STATES, GRADIENT_STEPS, BATCH_SIZE, LEARNING_RATE = 200_000, 3000, 256, 6e-3


class Demonstrations(NamedTuple):
    """One row for each state that the expert policy visited."""

    observations: FloatArray
    actions: IntArray  # [B, K]
    in_stock: FloatArray  # [B, K]: 0 where the action had no effect
    returns: FloatArray  # [B, 1]: the scaled return from this state


def collect_demonstrations(
    expert_policy: Policy, simulator: Market, settings: Settings, season_count: int | None = None
) -> Demonstrations:
    dynamics = simulator.dynamics
    season_count = season_count or max(DEMONSTRATION_STATES // dynamics.horizon, 1)
    reward_options = settings.reward_gain, settings.shaping, settings.stock_credit
    env = PricingVecEnv(simulator, season_count, settings.view, False, *reward_options)
    observations, steps = env.reset(), []
    for _ in range(dynamics.horizon):
        previous_observations = observations
        action = expert_policy.select_action(env.states)
        in_stock = env.states.stock > 0
        env.step_async(action)
        observations, reward, _, _ = env.step_wait()
        steps.append((previous_observations, action, in_stock.astype(np.float32), reward))
    observation_batches, action_batches, stock_masks, rewards = zip(*steps, strict=True)
    returns = np.cumsum(rewards[::-1], axis=0)[::-1].reshape(-1, 1)
    return Demonstrations(np.vstack(observation_batches), np.vstack(action_batches), np.vstack(stock_masks), returns)


def clone_behaviour(
    policy: NumpyActorCriticPolicy,
    demonstrations: Demonstrations,
    steps: int = GRADIENT_STEPS,
    critic_only: bool = False,
) -> None:
    """Fit `policy` to `demonstrations`. The critic is fitted too, or PPO's first updates would undo the cloning."""
    networks, rng = policy.networks, np.random.default_rng(torch.initial_seed())
    positions = (2 * demonstrations.actions / np.maximum(policy.price_counts - 1, 1) - 1).astype(np.float32)
    optimiser = torch.optim.Adam([networks.weights], fused=True)
    for step in range(steps):
        rows = rng.integers(len(positions), size=BATCH_SIZE)
        actor, critic = (
            networks.run_forward(network_index, demonstrations.observations[rows]) for network_index in (ACTOR, CRITIC)
        )
        action_error = 0 * actor[-1] if critic_only else actor[-1].copy()  # the target of each step's weight is 0
        if not critic_only:
            mean_error = action_error[:, : positions.shape[1]]
            mean_error[:] = (mean_error - positions[rows]) * demonstrations.in_stock[rows]
        value_error = np.zeros_like(critic[-1])
        value_error[:, :1] = critic[-1][:, :1] - demonstrations.returns[rows]
        networks.weights.grad = networks.compute_gradient(
            (actor, action_error / BATCH_SIZE), (critic, value_error / BATCH_SIZE)
        )
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        optimiser.step()
