import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO

import pricing
from benchmarks.scenarios import build_long_horizon_scenario, build_rescaled_preset
from pricing.model.market import Market
from pricing.rl.algorithms import NumpyA2C, NumpyPPO
from pricing.rl.policies import CRITIC
from pricing.rl.settings import Settings
from pricing.rl.training import build_model
from pricing.rl.vec_env import PricingVecEnv
from pricing.study.scaling import build_scaled_scenario
from tests.helpers.naive import build_random_scenario
from tests.helpers.paths import HARD_MARKETS_DIRECTORY

UNEQUAL_GRID_SCENARIO = pricing.with_value(pricing.load_scenario("env3"), ("typology", 1, "prices", "count"), 5)
SB3_ALGORITHMS = {"dqn": DQN, "a2c": A2C, "ppo": PPO}


def build_model_pair(name):
    """Return this package's model with the paper's settings, and the default Stable-Baselines3 model."""
    env = PricingVecEnv(Market(UNEQUAL_GRID_SCENARIO.world), 4, joint=name == "dqn")
    sb3_model = SB3_ALGORITHMS[name]("MlpPolicy", env, seed=3, device="cpu")
    return build_model(Market(UNEQUAL_GRID_SCENARIO.world), Settings(name), 3), sb3_model


def flatten_gradients(*modules):
    return torch.cat([parameter.grad.ravel() for module in modules for parameter in module.parameters()])


@pytest.mark.parametrize("name", SB3_ALGORITHMS)
def test_paper_settings_match_sb3_defaults(name):
    model, sb3_model = build_model_pair(name)
    hyperparameters = {
        key: value for key, value in vars(sb3_model).items() if isinstance(value, int | float) and key[0] != "_"
    }
    assert len(hyperparameters) > 10 and {key: getattr(model, key) for key in hyperparameters} == hyperparameters
    assert isinstance(model, type(sb3_model)) and type(model.policy.optimizer) is type(sb3_model.policy.optimizer)
    assert model.policy.optimizer.defaults | {"fused": None} == sb3_model.policy.optimizer.defaults | {"fused": None}


def test_custom_actor_critic_matches_sb3_outputs_and_gradients():
    custom, reference = (model.policy for model in build_model_pair("ppo"))
    for policy in (custom, reference):
        policy.action_net.weight.data *= 200  # non-uniform, so that the entropy gradient is nonzero
    observations, actions, loss_weights = 5 * torch.rand(32, 4), torch.randint(5, (32, 2)).float(), torch.randn(3, 32)
    outputs = [policy.evaluate_actions(observations, actions) for policy in (custom, reference)]
    for policy_outputs in outputs:
        sum(weights @ output.ravel() for weights, output in zip(loss_weights, policy_outputs, strict=True)).backward()
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        custom(observations, deterministic=True), reference(observations, deterministic=True), atol=1e-5, rtol=1e-4
    )
    reference_modules = (
        reference.mlp_extractor.policy_net,
        reference.action_net,
        reference.mlp_extractor.value_net,
        reference.value_net,
    )
    torch.testing.assert_close(flatten_gradients(custom), flatten_gradients(*reference_modules), atol=1e-4, rtol=1e-4)
    sampled_actions = custom(observations[:1].repeat(20_000, 1))[0][:, 1]
    probabilities = reference.get_distribution(observations[:1]).distribution[1].probs[0]
    torch.testing.assert_close(torch.bincount(sampled_actions, minlength=5) / 20_000, probabilities, atol=0.015, rtol=0)


def test_custom_q_network_matches_sb3_outputs_and_gradients():
    custom, reference = (model.q_net for model in build_model_pair("dqn"))
    observations, actions, loss_weights = 5 * torch.rand(32, 4), torch.randint(80, (32,)), torch.randn(32)
    (reference(observations)[range(32), actions] @ loss_weights).backward()
    gradient = custom.evaluate_actions(observations.numpy(), actions.numpy())[1](loss_weights.numpy())
    torch.testing.assert_close(custom(observations), reference(observations), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(gradient, flatten_gradients(reference), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"use_rms_prop": False, "ent_coef": 0.03, "normalize_advantage": True, "own_credit": True}]
)
def test_custom_a2c_update_matches_sb3_update(options):
    def train_weights(model_class):
        model = build_model(Market(UNEQUAL_GRID_SCENARIO.world), Settings("a2c", **options), 3)
        model.__class__ = model_class
        return model.learn(200).policy.networks.weights

    torch.testing.assert_close(train_weights(NumpyA2C), train_weights(A2C), atol=1e-6, rtol=0)


@pytest.mark.parametrize("options", [{}, {"ent_coef": 0.03, "own_credit": True, "learning_rate": 0.01}])
def test_custom_ppo_update_matches_sb3_update(options):
    def train_weights(model_class):
        model = build_model(Market(UNEQUAL_GRID_SCENARIO.world), Settings("ppo", n_steps=20, n_epochs=3, **options), 3)
        model.__class__ = model_class
        return model.learn(160).policy.networks.weights

    torch.testing.assert_close(train_weights(NumpyPPO), train_weights(PPO), atol=1e-4, rtol=0)


def test_custom_dqn_trains_to_same_weights_as_sb3():
    def train_weights(model_index):
        model = build_model_pair("dqn")[model_index]
        model.set_random_seed(3)
        model.target_update_interval = 200
        return torch.nn.utils.parameters_to_vector(model.learn(800).q_net_target.parameters())

    torch.testing.assert_close(train_weights(0), train_weights(1), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", SB3_ALGORITHMS)
@pytest.mark.parametrize(
    "scenario",
    [pricing.load_scenario("env4"), build_rescaled_preset("env4"), build_long_horizon_scenario()],
    ids=["env4", "hundreds", "long"],
)
def test_tuned_agents_outperform_fixed_price(method, scenario):
    assert pricing.run(scenario, method).gap < pricing.run(scenario, "fixed-price").gap


@pytest.mark.slow
@pytest.mark.parametrize("method", SB3_ALGORITHMS)
@pytest.mark.parametrize("episodes", [1, 2, 7, 40, 101])
def test_tuned_agents_respect_episode_budget(method, episodes):
    result = pricing.run(build_random_scenario(episodes), method, episodes, cache=False)
    assert 0.85 * episodes - 1 <= result.method_output.episodes_used <= episodes and result.gap >= -1e-9


@pytest.mark.slow
def test_default_ppo_finishes_its_rollout():
    assert pricing.run(pricing.load_scenario("env1"), "ppo-paper", 40).method_output.episodes_used == 819


@pytest.mark.slow
@pytest.mark.parametrize("method", [*SB3_ALGORITHMS, "a2c-paper"])
def test_training_is_deterministic_per_seed(method):
    first, same_seed, other_seed = (
        pricing.run(UNEQUAL_GRID_SCENARIO, method, 60, seed, cache=False).policy.layers[0].weight for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same_seed) and not np.array_equal(first, other_seed)


@pytest.mark.slow
def test_hybrid_gap_is_within_half_percentage_point_of_fitted_dp():
    hybrid, fitted = (pricing.run(pricing.load_scenario("env2"), method, 40) for method in ("hybrid", "fitted-dp"))
    assert hybrid.method_output.episodes_used == 40 and hybrid.gap_share < fitted.gap_share + 0.005


@pytest.mark.parametrize(
    ("scenario", "method", "options", "message"),
    [
        (build_scaled_scenario(4), "dqn", {}, "combination of prices"),
        (UNEQUAL_GRID_SCENARIO, "ppo", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        (UNEQUAL_GRID_SCENARIO, "ppo", {"gamma": 2}, "gamma: should be"),
        (UNEQUAL_GRID_SCENARIO, "ppo", {"target_update_interval": 5}, "has no effect"),
        (UNEQUAL_GRID_SCENARIO, "ppo", {"environments": 100}, "the budget has only"),
    ],
)
def test_invalid_training_config_is_rejected(scenario, method, options, message):
    with pytest.raises(pricing.InputError, match=message):
        pricing.run(scenario, method, 40, options=options)


def test_own_credit_advantage_equals_per_typology_revenue():
    scenario = pricing.with_value(UNEQUAL_GRID_SCENARIO, ("target",), [])
    settings = Settings("ppo", environments=50, n_steps=10, batch_size=500, gamma=1.0, gae_lambda=0.0, own_credit=True)
    model = build_model(Market(scenario.world), settings, 0)
    for parameter in model.policy.networks.layers[CRITIC][-1]:
        parameter[:] = 0
    model._setup_learn(500)
    model.collect_rollouts(model.env, model._init_callback(None), model.rollout_buffer, 10)
    next(model.rollout_buffer.get())  # reorders the buffer by episode
    samples = model.rollout_buffer._get_samples(np.arange(500))
    stock = samples.observations[:, 1:3].reshape(50, 10, 2).numpy()
    prices = scenario.dynamics.prices[[0, 1], samples.actions.numpy()].reshape(50, 10, 2)
    revenue = (stock[:, :-1] - stock[:, 1:]) * prices[:, :-1]
    assert revenue.any() and np.allclose(samples.advantages.reshape(50, 10, 2)[:, :-1], revenue, atol=1e-5)


@pytest.mark.slow
def test_own_credit_improves_ppo_with_many_typologies():
    rewards = [
        pricing.run(build_scaled_scenario(10), "ppo", options={"own_credit": own_credit}).reward.value
        for own_credit in (True, False)
    ]
    assert rewards[0] > 1.01 * rewards[1]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_agents_outperform_fixed_price_with_three_high_penalty_targets(method):
    scenario = pricing.load_scenario(HARD_MARKETS_DIRECTORY / "three-steep-targets.toml")
    gaps = [pricing.run(scenario, method, seed=seed).gap for seed in range(5)]
    assert np.median(gaps) < pricing.run(scenario, "fixed-price").gap


@pytest.mark.parametrize("method", SB3_ALGORITHMS)
@pytest.mark.parametrize(("horizon", "episodes"), [(1, 2), (1, 7), (4, 1), (10, 2)])
def test_small_episode_budget_is_fully_used(method, horizon, episodes):
    scenario = pricing.with_value(pricing.load_scenario("env1"), ("horizon",), horizon)
    assert pricing.run(scenario, method, episodes, cache=False).method_output.episodes_used == episodes


@pytest.mark.slow
@pytest.mark.parametrize(("method", "max_gap_share"), [("ppo", 0.014), ("a2c", 0.018)])
def test_agents_reach_small_gap_on_target_scenario_in_2000_episodes(method, max_gap_share):
    scenario = pricing.load_scenario("env2")
    assert np.mean([pricing.run(scenario, method, 2000, seed).gap_share for seed in (50, 51, 52)]) < max_gap_share
