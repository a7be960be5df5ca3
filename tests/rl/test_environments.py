import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

import pricing
from benchmarks.training import MinimalEnv
from pricing.model.files import PRESETS, scenario_from_dict
from pricing.model.market import Market
from pricing.rl.gym_env import PricingEnv
from pricing.rl.vec_env import PricingVecEnv, ScalarVecEnv
from tests.helpers.naive import build_random_scenario


@pytest.mark.parametrize("scenario", ["env1", "env3", build_random_scenario(3, targets=2)])
@pytest.mark.parametrize("view", ["raw", "scaled"])
@pytest.mark.parametrize("joint", [False, True])
def test_env_passes_gymnasium_and_sb3_checkers(scenario, view, joint):
    env = gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario=scenario, view=view, joint=joint)
    gymnasium_check(env.unwrapped)
    sb3_check(env)
    assert isinstance(env.action_space, gymnasium.spaces.Discrete if joint else gymnasium.spaces.MultiDiscrete)


def test_vec_env_matches_gym_env():
    gym_env = PricingEnv("env2", joint=True)
    vec_env = PricingVecEnv(Market(gym_env.scenario.world), 1, joint=True)
    vec_env.seed(5)
    assert gym_env.reset(seed=5)[0].tolist() == vec_env.reset()[0].tolist() == [1, 6, 6, 0]
    for period, action in enumerate(range(3, 250, 25), 1):
        observation, reward, terminated, truncated, _ = gym_env.step(action)
        observations, rewards, dones, infos = vec_env.step(np.array([action]))
        assert (terminated, truncated, dones[0]) == (period == 10, False, period == 10)
        assert rewards[0] == pytest.approx(reward)
        np.testing.assert_array_equal(observation, infos[0].get("terminal_observation", observations[0]))


def record_trajectory(env):
    env.action_space.seed(1)
    trajectory = []
    for seed in (5, None, None):
        trajectory += [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(env.horizon))]
    return trajectory


def build_scalar_scenario():
    """Return a scenario with every feature that `Market.step_scalar` supports."""
    typology = {"inventory": 9, "salvage": 0.3, "demand": {"kind": "linear", "alpha": 3, "beta": 1}}
    return scenario_from_dict(
        {
            "horizon": 5,
            "discount": 0.9,
            "typology": [typology | {"prices": [0.7, 1.1, 1.9]}, typology | {"prices": [0.3, 2.3]}],
            "target": [{"period": 2, "revenue": 9, "penalty": 2}, {"period": 5, "revenue": 21, "penalty": 1, "fee": 3}],
        }
    )


@pytest.mark.parametrize("view", ["raw", "scaled"])
@pytest.mark.parametrize("joint", [False, True])
def test_scalar_step_equals_batch_step(monkeypatch, view, joint):
    assert Market(build_scalar_scenario().world).supports_scalar_step
    scenarios = [build_scalar_scenario(), *PRESETS] if view == "raw" and not joint else [build_scalar_scenario()]

    def record_all():
        envs = [PricingEnv(scenario, view, joint) for scenario in scenarios]
        return [(record_trajectory(env), env.action_masks(), env.episodes_used) for env in envs]

    actual = record_all()
    monkeypatch.setattr(Market, "supports_scalar_step", False)
    np.testing.assert_equal(actual, record_all())


def test_scalar_vec_env_equals_vec_env():
    def record_steps(env_class):
        env = env_class(Market(build_scalar_scenario().world, 1), 4, joint=True, reward_gain=2)
        return [env.reset(), *map(env.step, np.random.default_rng(0).integers(6, size=(12, 4))), env.market.step_count]

    np.testing.assert_equal(record_steps(ScalarVecEnv), record_steps(PricingVecEnv))


@pytest.mark.parametrize("scenario", ["env1", "env3"])
@pytest.mark.parametrize("joint", [False, True])
def test_benchmark_baseline_simulates_same_market(scenario, joint):
    env = PricingEnv(scenario, joint=joint)
    for actual, expected in zip(*map(record_trajectory, (MinimalEnv(env.scenario, joint), env)), strict=True):
        # The last item is `info`. Revenue in floats can differ from revenue in ticks by rounding.
        np.testing.assert_allclose(np.hstack(actual[:-1]), np.hstack(expected[:-1]), atol=1e-5)


def test_reward_shaping_shifts_every_return_by_same_constant():
    def compute_returns(shaping):
        env = PricingVecEnv(
            Market(pricing.load_scenario("env2").world, 1), 50, shaping=shaping, stock_credit=0.5 * shaping
        )
        env.reset()
        return sum(env.step(np.full((50, 2), 12))[1] for _ in range(10))

    np.testing.assert_allclose(compute_returns(True) - compute_returns(False), 4 * 12 - 0.5 * 24, atol=1e-4)
