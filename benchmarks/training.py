"""Training on 2,000 episodes, against unmodified Stable-Baselines3 (`make_vec_env` with four `MinimalEnv`)."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

import pricing
from benchmarks.timing import ResultRow, format_duration, time_call
from pricing.methods.run_config import PAPER_BUDGETS
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.rl.gym_env import PricingEnv

SB3_ALGORITHMS = {"dqn": DQN, "a2c": A2C, "ppo": PPO}
ENV2 = pricing.load_scenario("env2")
SLICE_SEEDS = range(4)


class MinimalEnv(gymnasium.Env[Any, Any]):
    """The paper's market as a user would write it: Python scalars, no validation and no call to this package."""

    def __init__(self, scenario: Scenario, joint: bool) -> None:
        dynamics = scenario.dynamics
        self.horizon, self.inventory = dynamics.horizon, dynamics.inventory.tolist()
        self.prices, self.rates = dynamics.prices.tolist(), scenario.world.rates.tolist()
        self.targets = {target.period: (target.revenue, target.penalty) for target in dynamics.targets}
        counts = dynamics.price_counts.tolist()
        self.joint_actions = list(itertools.product(*map(range, counts))) if joint else []
        self.action_space = spaces.Discrete(len(self.joint_actions)) if joint else spaces.MultiDiscrete(counts)
        self.observation_space = spaces.Box(0, np.inf, (1 + len(counts) + bool(self.targets),), np.float32)

    def _build_observation(self) -> Any:
        return np.array([self.period, *self.stock, *[self.revenue] * bool(self.targets)], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.period, self.stock, self.revenue = 1, list(self.inventory), 0.0
        return self._build_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        for k, price_index in enumerate(self.joint_actions[action] if self.joint_actions else action.tolist()):
            sold = min(self.np_random.poisson(self.rates[self.period - 1][k][price_index]), self.stock[k])
            self.stock[k] -= sold
            reward += sold * self.prices[k][price_index]
        self.revenue += reward
        if self.period in self.targets:
            target_revenue, penalty = self.targets[self.period]
            reward -= penalty * max(target_revenue - self.revenue, 0)
        self.period += 1
        return self._build_observation(), reward, self.period > self.horizon, False, {}


def _time_step(env: gymnasium.Env[Any, Any], episodes: int = 1000) -> float:
    """Return the seconds per step of `env` on Env 2, including resets."""
    action = np.array([7, 9])

    def run_episodes() -> None:
        for _ in range(episodes):
            env.reset()
            for _ in range(ENV2.horizon):
                env.step(action)

    return time_call(run_episodes)[0] / (episodes * ENV2.horizon)


def _train_sb3(name: str, episodes: int, seed: int = 0, scenario: Scenario = ENV2) -> None:
    env = make_vec_env(lambda: MinimalEnv(scenario, joint=name == "dqn"), 4, seed)
    SB3_ALGORITHMS[name]("MlpPolicy", env, seed=seed, device="cpu").learn(episodes * scenario.horizon)


def _time_method(method: str, scenario: Scenario) -> float:
    return pricing.run(scenario, method, cache=False, progress=False).method_output.elapsed_seconds


def _compare_with_sb3(name: str, method: str, scenario: Scenario) -> tuple[float, float]:
    """Return the median time of `method` and the median ratio of Stable-Baselines3's time to it.

    The runs alternate, so that a load spike affects both.
    """
    time_pairs = [
        (_time_method(method, scenario), time_call(partial(_train_sb3, name, 2000, 0, scenario), 1)[0])
        for _ in range(3)
    ]
    return median(method_time for method_time, _ in time_pairs), median(
        sb3_time / method_time for method_time, sb3_time in time_pairs
    )


def _measure_regret_overhead(method: str) -> str:
    """Return the times of recording and of measuring on Env 2, as shares of the training time of `method`."""
    result = pricing.run(ENV2, method, cache=False, progress=False)
    output, record = result.method_output, result.method_output.episode_record
    assert record and result.learning_regret  # loads the kernels and solves the scenario, as the gap does too
    # An upper bound for the recorder: the episodes are logged in batches of four, the fewest that an agent uses.
    batches = [
        list(
            replace(
                record, **{name: array[start : start + 4] for name, array in vars(record).items()}
            ).replay_transitions(ENV2.dynamics)
        )
        for start in range(0, len(record), 4)
    ]

    def record_episodes() -> None:
        market = Market(ENV2.world)
        for states, transition in itertools.chain(*batches):
            market._record_step(states, transition)
        market.recorder.build_record()

    seconds = time_call(record_episodes)[0], time_call(lambda: replace(result).learning_regret)[0]
    return " + ".join(f"{part / output.elapsed_seconds:.1%}" for part in seconds)


def measure() -> Iterator[ResultRow]:
    step_times = (f"{1e6 * _time_step(env):.1f} µs" for env in (PricingEnv(ENV2), MinimalEnv(ENV2, joint=False)))
    yield "A step of `PricingEnv` / `MinimalEnv` on Env 2", " / ".join(step_times)
    yield (
        "Recording + measuring regret on Env 2, as a share of training: `ppo` / `dqn` / `a2c`",
        " / ".join(map(_measure_regret_overhead, ("ppo", "dqn", "a2c"))),
    )
    _train_sb3("a2c", 4)
    for name in SB3_ALGORITHMS:
        comparisons = [
            _compare_with_sb3(name, f"{name}-paper", pricing.load_scenario(f"env{env_number}"))
            for env_number in range(1, 6)
        ]
        ratios = " / ".join(f"{ratio:.1f}" for _, ratio in comparisons)
        yield (
            f"`{name}-paper` on Env 1 to 5",
            f"{format_duration(comparisons[1][0])} on Env 2; stock takes {ratios} times as long",
        )
        method_time, ratio = _compare_with_sb3(name, name, ENV2)
        yield f"`{name}` on Env 2", f"{format_duration(method_time)}; stock takes {ratio:.1f} times as long"
    yield (
        "`ppo`, 20,000 episodes",
        format_duration(pricing.run(ENV2, "ppo", 20_000, cache=False, progress=False).method_output.elapsed_seconds),
    )
    loop_time, _ = time_call(
        lambda: [
            _train_sb3(algorithm, budget, seed)
            for algorithm in SB3_ALGORITHMS
            for budget in PAPER_BUDGETS
            for seed in SLICE_SEEDS
        ],
        1,
    )
    grid = pricing.Grid([ENV2], [f"{name}-paper" for name in SB3_ALGORITHMS], PAPER_BUDGETS, SLICE_SEEDS)
    with tempfile.TemporaryDirectory() as directory:
        study_time, _ = time_call(lambda: pricing.run_study(grid, Path(directory) / "runs.csv"), 1)
    yield (
        "Study slice: Env 2, 3 agents, 6 budgets, 4 seeds, with start-up and scoring",
        f"{format_duration(study_time)}; a plain loop of stock runs takes {format_duration(loop_time)}, "
        f"{loop_time / study_time:.1f} times as long",
    )
