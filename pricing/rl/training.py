"""Training with Stable-Baselines3's DQN, A2C and PPO."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from threadpoolctl import threadpool_limits

from pricing.model.market import Market
from pricing.rl.agent import Agent, Snapshot, SnapshotCallback
from pricing.rl.algorithms import FactoredExplorationDQN, NumpyA2C, NumpyDQN, NumpyPPO
from pricing.rl.backprop import Networks
from pricing.rl.difference_rewards import DifferenceRewardBuffer
from pricing.rl.policies import NumpyActorCriticPolicy, NumpyDQNPolicy
from pricing.rl.relabelling import RelabellingMarket
from pricing.rl.rollout_buffer import PeriodRolloutBuffer
from pricing.rl.settings import Settings
from pricing.rl.vec_env import PricingVecEnv, ScalarVecEnv
from pricing.utils.errors import InputError
from pricing.utils.random_state import preserve_rng_state

_ALGORITHMS: dict[str, Any] = {"dqn": NumpyDQN, "a2c": NumpyA2C, "ppo": PPO}
_TUNED_ALGORITHMS: dict[str, Any] = {"dqn": FactoredExplorationDQN, "a2c": NumpyA2C, "ppo": NumpyPPO}
# Beyond this batch size, array operations are faster than a loop.
MAX_SCALAR_ENVIRONMENTS = 8
# Stable-Baselines3 seeds and draws from the process's global generators.
_TRAINING_LOCK = threading.Lock()
# A truncated final minibatch is harmless.
warnings.filterwarnings("ignore", "You have specified a mini-batch size")


def train(
    market: Market,
    settings: Settings,
    episodes: int,
    seed: int,
    callback: SnapshotCallback | None = None,
    checkpoints: Sequence[int] = (),
    initialise_policy: Callable[[Any], None] | None = None,
) -> Snapshot:
    """Train for a budget of `episodes`. The paper's settings complete their last rollout and may exceed it.

    `callback` receives a snapshot after the first update at or past each of `checkpoints`, and stops training by
    returning False. `initialise_policy` may modify the untrained policy.
    """
    with _isolate_training():
        start_time = time.perf_counter()
        model = build_model(market, settings, seed)
        if initialise_policy:
            initialise_policy(model.policy)
        steps = settings.compute_total_timesteps(episodes, market.dynamics.horizon) * settings.steps_per_real_step
        monitor = _TrainingCallback(market, settings, steps, start_time, callback, checkpoints)
        model.learn(steps, callback=monitor, log_interval=sys.maxsize)
        return monitor.final_snapshot or monitor.take_snapshot()


def build_model(market: Market, settings: Settings, seed: int) -> BaseAlgorithm:
    is_plain = not (settings.tuned or settings.shaping or settings.stock_credit or settings.own_credit)
    is_scalar = is_plain and market.supports_scalar_step and settings.environments <= MAX_SCALAR_ENVIRONMENTS
    env = (ScalarVecEnv if is_scalar else PricingVecEnv)(
        RelabellingMarket(market, settings.environments) if settings.relabelling else market,
        settings.environments * settings.steps_per_real_step,
        settings.view,
        settings.joint,
        settings.reward_gain,
        settings.shaping,
        settings.stock_credit,
    )
    options = settings.to_sb3_kwargs()
    policy_kwargs: dict[str, Any] = {"net_arch": [settings.width] * 2}
    if settings.tuned:
        options["learning_rate"] = LinearSchedule(options["learning_rate"], options["learning_rate"] / 50, 1.0)
    if settings.joint:
        ordinal_counts = market.dynamics.price_counts if settings.tuned else None
        policy_kwargs |= {"ordinal_counts": ordinal_counts, "smoothness": settings.smoothness}
    else:
        policy_kwargs |= {"ordered": settings.tuned, "reach": settings.reach, "own_credit": settings.own_credit}
    if settings.own_credit or (settings.tuned and not settings.joint):
        options["rollout_buffer_class"] = DifferenceRewardBuffer if settings.own_credit else PeriodRolloutBuffer
        options["rollout_buffer_kwargs"] = {"critic_lambda": settings.critic_lambda, "balances_periods": settings.tuned}
    if settings.uses_adam:
        # 1e-5 is what Stable-Baselines3 gives an actor-critic's Adam when no options are passed.
        policy_kwargs["optimizer_kwargs"] = {"fused": True} | ({} if settings.joint else {"eps": 1e-5})
        policy_kwargs["optimizer_kwargs"]["betas"] = (settings.momentum, 0.999)
        if settings.weight_decay:
            policy_kwargs["optimizer_kwargs"] |= {"weight_decay": settings.weight_decay, "decoupled_weight_decay": True}
    policy_class = NumpyDQNPolicy if settings.joint else NumpyActorCriticPolicy
    try:
        model = (_TUNED_ALGORITHMS if settings.tuned else _ALGORITHMS)[settings.algorithm](
            policy_class, env, policy_kwargs=policy_kwargs, seed=seed, device="cpu", **options
        )
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"These training options are invalid for {settings.algorithm.upper()}: {error}") from error
    _get_networks(model.policy).scale_first_layers(settings.sharpness, seed)
    if settings.own_credit:
        model.rollout_buffer.policy, model.rollout_buffer.env = model.policy, env
        model.rollout_buffer.stores_log_probs = settings.algorithm == "ppo"
    if settings.joint:
        model.replay_buffer.to_torch = torch.from_numpy  # a sample is already a copy
    # The default logger leaks a temporary directory on every run.
    model.set_logger(Logger(None, []))
    return model


def _get_networks(policy: NumpyActorCriticPolicy | NumpyDQNPolicy) -> Networks:
    return policy.q_net.networks if isinstance(policy, NumpyDQNPolicy) else policy.networks


@contextmanager
def _isolate_training() -> Iterator[None]:
    """Hold the training lock, use one thread, and restore the global random state on exit.

    One thread is fastest for networks this small, and makes the result deterministic for a seed.
    """
    thread_count = torch.get_num_threads()
    with _TRAINING_LOCK, threadpool_limits(1), torch.random.fork_rng(devices=[]), preserve_rng_state():
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


class _TrainingCallback(BaseCallback):
    """Anneals the exploration and takes snapshots. Both happen between rollouts, after an update."""

    def __init__(
        self,
        market: Market,
        settings: Settings,
        steps: int,
        start_time: float,
        callback: SnapshotCallback | None,
        checkpoints: Sequence[int],
    ) -> None:
        super().__init__()
        self.market = market
        self.settings = settings
        self.steps = steps
        self.start_time = start_time
        self.callback = callback
        self.pending_checkpoints = sorted(checkpoints, reverse=True)
        self.final_snapshot: Snapshot | None = None

    def take_snapshot(self) -> Snapshot:
        settings, policy = self.settings, self.model.policy
        assert isinstance(policy, NumpyActorCriticPolicy | NumpyDQNPolicy)
        networks = _get_networks(policy)
        if not networks.weights.isfinite().all():
            raise InputError("Training diverged. Try a lower learning rate.")
        agent = Agent(self.market.dynamics, policy.export_layers(), networks.activation, settings.view, settings.joint)
        return Snapshot(agent, self.market.episodes_used, time.perf_counter() - self.start_time)

    def _on_rollout_start(self) -> None:
        initial_std, final_std, policy = self.settings.first_spread, self.settings.last_spread, self.model.policy
        if initial_std and final_std and isinstance(policy, NumpyActorCriticPolicy):
            policy.set_exploration_std(
                initial_std * (final_std / initial_std) ** (self.model.num_timesteps / self.steps)
            )
        episodes_used = self.market.episodes_used
        if self.callback and self.pending_checkpoints and self.pending_checkpoints[-1] <= episodes_used:
            self.pending_checkpoints = [episodes for episodes in self.pending_checkpoints if episodes > episodes_used]
            snapshot = self.take_snapshot()
            if not self.callback(snapshot):
                self.final_snapshot = snapshot
            self.start_time = time.perf_counter() - snapshot.seconds

    def _on_step(self) -> bool:
        return self.final_snapshot is None

    def update_locals(self, locals_: dict[str, Any]) -> None:
        """Skip copying the training loop's variables at every step, because this callback never reads them."""
