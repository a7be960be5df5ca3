"""The public API preserves its caller's state, rejects invalid arguments and respects its resource limits."""

import os
import random
import subprocess
import sys
import tracemalloc

import gymnasium
import numpy as np
import pytest
import torch

import pricing
from benchmarks.scenarios import build_apartment_scenario, build_large_stock_scenario, build_resort_scenario
from pricing.dp.cost_model import BYTES_PER_CELL, JointCostModel, choose_table_config
from pricing.dp.exact.joint import solve_joint_tables
from pricing.evaluation import policy_evaluation
from pricing.evaluation.markov import is_markov
from pricing.runs import compare as compare_module
from pricing.study.runner import estimate_study_runtime
from pricing.study.scaling import build_scaled_scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.naive import build_random_scenario

ENV1, ENV2, ENV4 = map(pricing.load_scenario, ("env1", "env2", "env4"))


@pytest.mark.slow
def test_stochastic_rule_is_simulated_and_interval_covers_true_reward():
    rng = np.random.default_rng(0)
    rule = pricing.policy_from_rule(ENV1, lambda t, stock, r: rng.choice([1.0, 2.0], len(stock)))
    evaluation = pricing.evaluate(ENV1, rule)
    # Price 2 sells nothing, so sales are Poisson over the periods that draw price 1, and capped by the stock.
    rates = (np.random.default_rng(1).random((400_000, 10)) < 0.5) @ (1 + np.arange(1, 11) / 10)
    true_reward = np.minimum(np.random.default_rng(2).poisson(rates), 10).mean()
    assert not evaluation.exact and evaluation.expected_reward == pytest.approx(true_reward, abs=2 * evaluation.margin)
    with pytest.raises(pricing.InputError, match="cannot be exported as a table"):
        pricing.policy_table(ENV1, rule)


@pytest.mark.slow
@pytest.mark.parametrize("draw_schedule", ["every period", "period 1"])
@pytest.mark.parametrize("is_vectorized", [True, False])
def test_interval_covers_true_reward_when_rule_stores_its_random_draw(draw_schedule, is_vectorized):
    rng, rule_state = np.random.default_rng(0), {}

    def rule(period, stock, revenue):
        if period == 1 or draw_schedule == "every period":
            rule_state["price"] = rng.choice([1.0, 2.0])
        return np.full(stock.shape, rule_state["price"]) if is_vectorized else rule_state["price"]

    evaluation = pricing.evaluate(ENV1, pricing.policy_from_rule(ENV1, rule))
    is_low_price = np.random.default_rng(1).random((400_000, 1 if draw_schedule == "period 1" else 10)) < 0.5
    true_reward = np.minimum(
        np.random.default_rng(2).poisson((is_low_price * (1 + np.arange(1, 11) / 10)).sum(axis=1)), 10
    ).mean()
    assert not evaluation.exact and 0.1 < evaluation.margin < 1
    assert evaluation.expected_reward == pytest.approx(true_reward, abs=1.5 * evaluation.margin)


@pytest.mark.parametrize("seed", range(5))
def test_is_markov_detects_rarely_stochastic_rule(seed):
    rng = np.random.default_rng(seed)
    for rule in (
        lambda t, stock, r: 0.5 if rng.random() < 0.02 else 1.5,
        lambda t, stock, r: np.where(
            (t == 9) & (stock == 10), rng.choice(ENV1.dynamics.price_grids[0], stock.shape), 0.5
        ),
    ):
        assert not is_markov(ENV1.world, pricing.policy_from_rule(ENV1, rule))


@pytest.mark.slow
def test_first_training_in_process_preserves_global_rng_state():
    program = (
        "import random, pricing; before = random.getstate(); "
        "pricing.run(pricing.load_scenario('env1'), 'dqn', 20, cache=False); assert random.getstate() == before"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("history_kind", ["last stock", "a count of calls"])
def test_history_dependent_rule_is_simulated(history_kind):
    rule_state = {}

    def rule(period, stock, revenue):
        if period == 1:
            rule_state.update(stock=stock + 1, calls=0)
        is_marked_down = (
            stock == rule_state["stock"]
            if history_kind == "last stock"
            else np.full(stock.shape, rule_state["calls"] > 4)
        )
        rule_state.update(stock=stock, calls=rule_state["calls"] + 1)
        return np.where(is_marked_down, 1.0, 1.4)

    policy = pricing.policy_from_rule(ENV1, rule)
    evaluation = pricing.evaluate(ENV1, policy)
    assert (
        not evaluation.exact
        and evaluation.expected_reward == pricing.evaluate(ENV1, policy, evaluation.seasons).expected_reward
    )


def test_training_preserves_global_rng_states():
    def sample_global_rngs(run_training):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        if run_training:
            pricing.run(ENV1, "dqn", 20, cache=False)
        return random.random(), np.random.random(), torch.rand(1).item()

    assert sample_global_rngs(run_training=True) == sample_global_rngs(run_training=False)


def test_shared_arrays_are_read_only():
    mdp = ENV1.world
    pricing.run(ENV1, "optimal", cache=False)
    arrays = [
        value
        for owner in (mdp, mdp.dynamics, mdp.dynamics.constraints)
        for value in vars(owner).values()
        if isinstance(value, np.ndarray)
    ]
    for array in [*arrays, mdp.dynamics.price_grids[0], pricing.pretrained(ENV1, "ppo").agent.layers[0].weight]:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0


@pytest.mark.parametrize(
    ("joint", "action"), [(False, [-1, 0]), (False, [0, 16]), (False, [1.5, 2]), (False, [1]), (True, -1), (True, 256)]
)
def test_gym_env_rejects_action_outside_action_space(joint, action):
    env = gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario="env2", joint=joint, render_mode=None).unwrapped
    with pytest.raises(pricing.InputError, match="is not in"):
        env.step(action)


def test_gym_env_view_is_case_insensitive_and_validated():
    assert gymnasium.make("pricing.rl.gym_env:Pricing-v0", view="Raw").reset()[0].tolist() == [1, 10]
    with pytest.raises(pricing.InputError, match="view"):
        gymnasium.make("pricing.rl.gym_env:Pricing-v0", view="plain")


OPTION_VALUES = {
    "environments": 3, "width": 9, "reward_gain": 2.7, "shaping": True, "stock_credit": 0.1, "momentum": 0.2,
    "first_spread": 0.9, "last_spread": 0.9, "reach": 1.0, "learning_rate": 0.02, "gamma": 0.5, "batch_size": 7,
    "n_steps": 2, "gae_lambda": 0.9, "n_epochs": 5, "clip_range": 0.01, "vf_coef": 5, "train_freq": 2,
    "gradient_steps": 3, "learning_starts": 55, "buffer_size": 100, "target_update_interval": 5, "tau": 0.5,
    "exploration_fraction": 0.9, "exploration_initial_eps": 0.5, "exploration_final_eps": 0.9, "ent_coef": 0.5,
    "max_grad_norm": 0.001, "clip_range_vf": 0.001, "target_kl": 1e-6, "rms_prop_eps": 0.1,
    "weight_decay": 3, "sharpness": 3, "smoothness": 0, "relabelling": 1, "critic_lambda": 0.1,
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dqn", "a2c", "ppo", "a2c-paper"])
def test_every_option_changes_weights_or_is_rejected(method):
    budget = 14 if method == "dqn" else 30  # DQN takes the most gradient steps

    def train_output_weights(**options):
        result = pricing.run(ENV4, method, budget, options=options, cache=False, progress=False)
        assert "paper" in method or result.method_output.episodes_used <= budget
        return result.policy.layers[-1].weight

    default_weights, rejected_options = train_output_weights(), set()
    # The action mean stays within the `reach` bound in a training run this short.
    for name in OPTION_VALUES.keys() - {"reach"}:
        try:
            assert not np.array_equal(train_output_weights(**{name: OPTION_VALUES[name]}), default_weights), name
        except pricing.InputError:
            rejected_options.add(name)
    assert ("momentum" in rejected_options) == (method == "a2c-paper") and ("ent_coef" in rejected_options) == (
        method == "dqn"
    )


def test_single_step_rollout_is_rejected_before_training():
    with pytest.raises(pricing.InputError, match="one step"):
        pricing.run(ENV1, "ppo", 40, options={"n_steps": 1, "environments": 1})


def test_train_freq_cannot_exceed_episode_budget():
    with pytest.raises(pricing.InputError, match="the budget has only"):
        pricing.run(ENV1, "dqn-paper", 40, options={"train_freq": 1000})
    assert pricing.run(ENV1, "dqn", 500, options={"train_freq": 77}).method_output.episodes_used <= 500
    with pytest.raises(pricing.InputError, match="the budget has only"):
        pricing.run(ENV1, "dqn", 100, options={"train_freq": 1000})


@pytest.mark.parametrize(
    "call",
    [
        lambda: pricing.solve("env1"),
        lambda: pricing.run(ENV1, 3),
        lambda: pricing.run(ENV1, "ppo", "many"),
        lambda: pricing.run(ENV1, "ppo", 10.5),
        lambda: pricing.run(ENV1, "ppo", options=["gamma"]),
        lambda: pricing.evaluate(ENV1, 1.0),
        lambda: pricing.evaluate(ENV1, pricing.policy_from_rule(ENV1, lambda *_: "high")),
        lambda: pricing.solve(ENV1).policy("one", [3]),
        lambda: pricing.solve(ENV1).policy(1, ["three"]),
        lambda: pricing.policy_from_rule(ENV1, 1.0),
        lambda: pricing.load_scenario(None),
        lambda: pricing.load_agent(7),
        lambda: pricing.to_toml({}),
        lambda: pricing.with_value(ENV1, "horizon", 3),
        lambda: pricing.sweep(ENV1, ("horizon",), [3], "optimal"),
        lambda: pricing.least_penalty(ENV4, "70%"),
        lambda: pricing.price_today(ENV1, 1, "3"),
        lambda: pricing.Grid(["env1"], ["ppo"]),
        lambda: pricing.Grid([ENV1], ["ppo"], seeds=10),
        lambda: pricing.fit_log(None),
        lambda: pricing.Reading(columns=3),
        lambda: pricing.run(ENV1, "ppo", options={1: 1}),
        lambda: pricing.evaluate(ENV1, pricing.solve(ENV1), seasons=2.5),
        lambda: pricing.evaluate(ENV1, pricing.solve(ENV1)).revenue[-1].quantiles((2,)),
        lambda: pricing.build_scenario([1], 10),
    ],
)
def test_wrong_argument_type_raises_input_error(call):
    with pytest.raises(pricing.InputError, match="should"):
        call()


def test_api_accepts_numpy_scalars_and_arrays():
    assert pricing.run(ENV1, "fitted-dp", np.int64(40), np.int32(1)).gap == pricing.run(ENV1, "fitted-dp", 40, 1).gap
    assert len(pricing.Grid([ENV1], ["fitted-dp"], np.array([10, 20]), np.arange(2)).build_tasks()) == 4


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_batched_simulation_bounds_memory_and_matches_exact_evaluation(monkeypatch):
    policy = pricing.solve(ENV2).policy
    exact = pricing.evaluate(ENV2, policy)
    monkeypatch.setattr(policy_evaluation, "MAX_BATCH_CELLS", 14_000)
    simulated = pricing.evaluate(ENV2, policy, 100_000)
    assert simulated.expected_reward == pytest.approx(exact.expected_reward, abs=1.5 * simulated.margin)
    assert simulated.revenue[7].quantiles((0.1, 0.5, 0.9)) == pytest.approx(
        exact.revenue[7].quantiles((0.1, 0.5, 0.9)), abs=0.11
    )
    np.testing.assert_allclose(simulated.stock, exact.stock, atol=0.006)
    large_scenario = build_large_stock_scenario(5, typologies=50, horizon=3)
    large_policy = pricing.solve(large_scenario).policy
    assert measure_peak_bytes(lambda: pricing.evaluate(large_scenario, large_policy, 40_000)) < 40_000 * 50 * 8 / 4


@pytest.mark.slow
def test_long_policy_table_is_written_in_chunks(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pricing.views.policy_table.ROWS_PER_CHUNK", 2000)
    scenario_path, table_path = tmp_path / "long.toml", tmp_path / "table.csv"
    scenario_path.write_text(pricing.to_toml(build_large_stock_scenario(300, horizon=400)))
    cli("run", scenario_path, "--method", "optimal", "--table", table_path)
    full_table = pricing.policy_table(
        pricing.load_scenario(scenario_path), pricing.solve(pricing.load_scenario(scenario_path))
    )
    assert table_path.read_text().count("\n") == 120_001 and table_path.read_text().count("period") == 1
    assert table_path.read_text().splitlines()[-1].split(",")[1:4] == [
        "400",
        "300",
        f"{full_table['price'].iloc[-1]:g}",
    ]


@pytest.mark.slow
def test_revenue_grid_table_covers_all_states_and_matches_policy():
    scenario = build_resort_scenario(400)
    policy = pricing.solve(scenario).policy
    table = pricing.policy_table(scenario, policy)
    (step,) = table["revenue_step"].unique()
    revenue_ranges = table.groupby(["period", "stock_1"])["revenue_so_far"].agg(["min", "max", "size"]).loc[2:]
    units_sold = 400 - revenue_ranges.index.get_level_values("stock_1")
    assert (
        len(revenue_ranges) == 13 * 401
        and ((revenue_ranges["max"] - revenue_ranges["min"]) / step + 1 == revenue_ranges["size"]).all()
    )
    assert (revenue_ranges["min"] <= 70 * units_sold).all() and (
        revenue_ranges["max"] >= np.minimum(150 * units_sold, 66 * 400)
    ).all()
    for row in table.query("stock_1 > 0").sample(50, random_state=0).itertuples():
        assert policy(row.period, [row.stock_1], row.revenue_so_far)[0] == row.price_1


def test_oversized_policy_table_is_rejected_before_training(cli, tmp_path):
    (tmp_path / "big.toml").write_text(pricing.to_toml(build_scaled_scenario(20)))
    status, _, errors = cli(
        "run", tmp_path / "big.toml", "--method", "ppo", "--episodes", 10**6, "--table", tmp_path / "t.csv"
    )
    assert status == 2 and "No table" in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        build_apartment_scenario(),
        build_scaled_scenario(3, units=9),
        build_scaled_scenario(5),
        build_resort_scenario(400),
    ],
    ids=["building", "three", "five", "resort"],
)
def test_solver_memory_estimate_bounds_peak_usage(scenario):
    mdp = scenario.world
    table_config = choose_table_config(mdp, INTERACTIVE_BUDGET._replace(max_coarse_work=3e10, max_cells=1e8))
    solve_joint_tables(
        build_random_scenario(0, typology_count=2, targets=1).world, table_config.axis, min(table_config.group_count, 2)
    )
    estimated_bytes = JointCostModel(mdp).estimate_cells(table_config.axis, table_config.group_count) * BYTES_PER_CELL
    assert (
        estimated_bytes / 4
        < measure_peak_bytes(lambda: solve_joint_tables(mdp, table_config.axis, table_config.group_count))
        < estimated_bytes
    )


@pytest.mark.slow
def test_result_size_estimate_includes_large_arrays():
    optimal_result = compare_module.compare(build_large_stock_scenario(4000, horizon=300), [], 1, 0).optimal
    assert (
        compare_module._estimate_result_bytes(optimal_result)
        > optimal_result.policy.typology_values.nbytes + 2 * optimal_result.evaluation.stock.nbytes
        > 25e6
    )


def test_study_estimates_solver_runtime_and_rejects_unknown_option_early(tmp_path):
    assert 10 < estimate_study_runtime(pricing.Grid([build_scaled_scenario(4)], ["optimal"]).build_tasks()) < 100
    with pytest.raises(pricing.InputError, match="Did you mean 'gamma'"):
        pricing.run_study(pricing.Grid([ENV1], ["fitted-dp", "ppo:gama=1"]), tmp_path / "runs.csv")
    assert not (tmp_path / "runs.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("file_pattern", ["*.nbi", "*.nbc"])
def test_corrupt_numba_cache_is_rebuilt(tmp_path, file_pattern):
    script = tmp_path / "kernels.py"
    lines = ["from pricing.utils.arrays import kernel", "@kernel", "def f(x):", "    return x + 1"]
    script.write_text("\n".join([*lines, "print(f(1), len(f.stats.cache_hits))"]))

    def run_script():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
        return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True).stdout

    assert run_script() == "2 0\n"
    for path in (tmp_path / "numba").rglob(file_pattern):
        path.write_bytes(path.read_bytes()[:40])
    assert [run_script(), run_script()] == ["2 0\n", "2 1\n"]


@pytest.mark.slow
def test_kernels_compile_with_read_only_package_and_home_directories(tmp_path):
    (tmp_path / "__pycache__").write_text("A file here blocks the directory, for the superuser too.")
    lines = ["from pricing.utils.arrays import kernel", "@kernel", "def f(x):", "    return x + 1"]
    (script := tmp_path / "kernels.py").write_text("\n".join([*lines, "print(f(1), len(f.stats.cache_hits))"]))

    def run_script(cache_directory):
        environment = (
            os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull) | {"PRICING_CACHE": cache_directory}
        )
        return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True).stdout

    writable_directory = str(tmp_path / "cache")
    assert [run_script(writable_directory), run_script(writable_directory), run_script(os.devnull)] == [
        "2 0\n",
        "2 1\n",
        "2 0\n",
    ]
