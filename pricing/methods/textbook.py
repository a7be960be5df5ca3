"""Textbook methods, implemented with the public `planner` and `learner` decorators."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pricing.dp.approximate.fluid_policy import ResolvingPolicy, build_open_loop_policy
from pricing.methods.custom.decorators import learner, planner
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.gym_env import MarketEnv
from pricing.utils.arrays import FloatArray
from pricing.utils.errors import InputError


@planner
def fluid(scenario: Scenario) -> Policy:
    """The best prices if every period sold exactly its mean demand. It never looks at the stock."""
    return build_open_loop_policy(scenario.world.steady_state)


@planner
def resolve(scenario: Scenario) -> Policy:
    """The deterministic plan, solved again in each period for the stock and revenue in hand."""
    return ResolvingPolicy(scenario.world.steady_state, scenario.horizon)


class QTable:
    """Q(s, a) for the visited actions, keyed by the observation's bytes."""

    def __init__(self) -> None:
        self.values: defaultdict[bytes, dict[int, float]] = defaultdict(dict)

    def __call__(self, observation: FloatArray) -> int | None:
        action_values = self.values.get(observation.tobytes())
        return max(action_values, key=action_values.__getitem__) if action_values else None


@learner(joint=True)
def q_learning(
    env: MarketEnv, episodes: int, seed: int, exploration: float = 0.3, forgetting: float = 0.7
) -> Iterator[QTable]:
    """Learns a table of values by trial, one entry for each state and price, and carries nothing over between them.

    Q(s, a) moves toward r + max Q(s', .) by 1 / n^forgetting on its nth visit. The chance of a random price falls
    from `exploration` to 0 over the budget.
    """
    for name, value in (("exploration", exploration), ("forgetting", forgetting)):
        if not (isinstance(value, int | float) and 0 <= value <= 1):
            raise InputError(f"{name}: should be a number from 0 to 1, not {value!r}.")
    rng, table = np.random.default_rng([seed, 1]), QTable()
    visit_counts: defaultdict[tuple[bytes, int], int] = defaultdict(int)
    for episode in range(episodes):
        observation, steps = env.reset()[0], []
        for uniform in rng.random(env.horizon):
            action = table(observation)
            if action is None or uniform < exploration * (1 - episode / episodes):
                action = int(env.action_space.sample())
            next_observation, reward, *_ = env.step(action)
            steps.append((observation.tobytes(), action, reward))
            observation = next_observation
        # Updating in reverse order propagates an episode's rewards to its first period.
        next_value = 0.0
        for state, action, reward in reversed(steps):
            visit_counts[state, action] += 1
            action_values = table.values[state]
            old_value = action_values.get(action, 0.0)
            action_values[action] = (
                old_value + (reward + next_value - old_value) / visit_counts[state, action] ** forgetting
            )
            next_value = max(action_values.values())
        yield table
