"""Loading a trained agent into a new model."""

import numpy as np
import pytest

import pricing
from pricing.model.market import Market
from pricing.rl.agent import Agent
from pricing.rl.hyperparameters import build_tuned_settings
from pricing.rl.resume import restore_policy
from pricing.rl.storage import load_bundled_agent
from pricing.rl.training import build_model


@pytest.mark.parametrize("is_bundled", [True, False])
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_restored_policy_selects_the_stored_actions(algorithm, is_bundled):
    scenario = pricing.load_scenario("env2")
    dynamics, market = scenario.dynamics, Market(scenario.world)
    agent = load_bundled_agent("env2", algorithm).agent if is_bundled else pricing.run(scenario, algorithm, 40).policy
    settings = build_tuned_settings(algorithm, dynamics, 40)
    policy = build_model(market, settings, 0).policy
    restore_policy(policy, agent, market, settings, 0)
    restored_agent = Agent(dynamics, policy.export_layers(), agent.activation, settings.view, settings.joint)
    rng = np.random.default_rng(0)
    states = dynamics.make_states(4, rng.integers(6, size=(500, 2)), rng.integers(80, size=500))
    assert np.mean(restored_agent.choose(states) == agent.choose(states)) > 0.995  # all but ties in float32
