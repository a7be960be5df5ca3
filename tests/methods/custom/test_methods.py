"""Tests of user-defined methods, loaded from files or defined in Python, in runs and studies."""

import importlib
import json
import os
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest

import pricing
from pricing.methods.custom import reloading
from pricing.methods.registry import find_method
from pricing.study.resume import MixedCodeWarning
from tests.helpers.naive import NaiveSolver

ENV1, ENV2, ENV4 = map(pricing.load_scenario, ("env1", "env2", "env4"))
METHOD_SOURCE = """import numpy as np
import pricing
from helper import PRICE

@pricing.planner
def flat(scenario, lift=0.0):
    print("planning")
    return lambda period, stock, revenue: np.full(stock.shape, PRICE + lift)

@pricing.learner(joint=True)
def Greedy(env, episodes, seed):
    for _ in range(episodes):
        env.reset()
        env.step(0)
    return lambda observation: 5 + seed

@pricing.planner
def wrong(scenario):
    return {}["price"]
"""


def compute_fixed_price_reward(scenario, price):
    return NaiveSolver(scenario).compute_value(lambda *_: [price] * len(scenario.typologies))


@pytest.fixture
def method_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(METHOD_SOURCE)
    (tmp_path / "helper.py").write_text("PRICE = 1.3")
    yield tmp_path
    reloading.register_method_files([])


@pytest.mark.slow
def test_file_method_runs_and_reflects_source_edits(method_directory, cli):
    def run_and_get_reward(*flags):
        return json.loads(cli("run", "env1", "--json", "--method", "mine.py:flat", *flags)[1])["expected_reward"]

    assert run_and_get_reward() == pytest.approx(compute_fixed_price_reward(ENV1, 1.3))
    (method_directory / "helper.py").write_text("PRICE = 1.4")
    assert run_and_get_reward() == pytest.approx(compute_fixed_price_reward(ENV1, 1.4)) and run_and_get_reward(
        "--option", "lift=0.2"
    ) == pytest.approx(compute_fixed_price_reward(ENV1, 1.6))
    assert not (method_directory / "__pycache__").exists()


@pytest.mark.parametrize(
    ("method", "expected_message"),
    [
        ("mine.py:wrong", "mine.py, line 19: KeyError: 'price'. The line is: return {}[\"price\"]"),
        ("mine.py:flta", "Did you mean 'flat'?"),
        ("mine.py", "Name one method: mine.py:flat, mine.py:Greedy, mine.py:wrong."),
        ("helper.py", "has no method"),
        ("gone.py:flat", "Cannot read 'gone.py'"),
    ],
)
def test_invalid_or_failing_method_prints_one_line_error(method_directory, cli, method, expected_message):
    status, _, errors = cli("run", "env1", "--method", method)
    assert status == 2 and expected_message in errors and errors.count("\n") == 1


def test_find_method_does_not_execute_unregistered_files(method_directory):
    (method_directory / "trap.py").write_text("open('ran', 'w')")
    for name in ("trap.py:flat", "trap.py", "mine.py:flat"):
        with pytest.raises(pricing.InputError, match="Unknown method"):
            find_method(name)
    assert not (method_directory / "ran").exists()


def test_registered_file_reloads_and_recovers_from_syntax_error(method_directory):
    reloading.register_method_files(["mine.py"])
    (method_directory / "helper.py").write_text("PRICE = 1.55 - 0.05")
    assert pricing.run(ENV1, find_method("mine.py:flat")).reward.value == pytest.approx(
        compute_fixed_price_reward(ENV1, 1.5)
    )
    (method_directory / "mine.py").write_text(METHOD_SOURCE.replace("lift=0.0):", "lift=0.0)"))
    with pytest.raises(pricing.MethodError, match=r"mine\.py, line 6: SyntaxError"):
        pricing.run(ENV1, find_method("mine.py:flat"))
    (method_directory / "mine.py").write_text(METHOD_SOURCE)
    assert pricing.run(ENV1, find_method("mine.py:flat")).reward.value == pytest.approx(
        compute_fixed_price_reward(ENV1, 1.5)
    )


def test_edit_applies_to_module_already_imported_by_caller(method_directory, monkeypatch):
    monkeypatch.syspath_prepend(method_directory)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    import helper

    (method_directory / "helper.py").write_text("PRICE = 1.0")
    assert pricing.run(ENV1, "mine.py:flat").reward.value == pytest.approx(compute_fixed_price_reward(ENV1, 1.0))
    assert sys.modules.pop("helper") is helper


def test_policy_subclass_is_evaluated_and_its_actions_are_validated():
    class Steady(pricing.Policy):
        def __init__(self, index):
            self.index = index

        def choose(self, states):
            return np.full(states.stock.shape, self.index)

    assert pricing.evaluate(ENV1, Steady(8)).expected_reward == pytest.approx(compute_fixed_price_reward(ENV1, 1.3))
    for index in (16, -1, 1.3):
        with pytest.raises(pricing.MethodError, match=r"line \d+: choose should return indexes"):
            pricing.run(ENV1, pricing.planner(lambda _, index=index: Steady(index)))


def test_learner_return_value_takes_precedence_over_yielded_policy():
    @pricing.learner(joint=True)
    def improving(env, episodes, seed):
        yield lambda _: 0
        return lambda observation, epsilon=0.0, greedy=True: 8

    assert pricing.run(ENV1, improving).reward.value == pytest.approx(compute_fixed_price_reward(ENV1, 1.3))


def test_learner_environment_hides_scenario_and_counts_all_episodes():
    @pricing.learner
    def greedy(env, episodes, seed):
        import copy

        assert not hasattr(env, "scenario") and env.prices[1][8] == 1.3 and env.horizon == 10
        for environment in [env] * episodes + [copy.deepcopy(env)] * 7:
            environment.reset()
            environment.step([0, 0])
        return lambda observation: [8, 9]

    result = pricing.run(ENV2, greedy, 20)
    assert result.method_output.episodes_used == 27 and "Over its budget of 20" in repr(result)
    assert result.reward.value == pytest.approx(NaiveSolver(ENV2).compute_value(lambda *_: [1.3, 1.4]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "view", "joint", "normalized"), [("A2C", "raw", False, True), ("DQN", "scaled", True, False)]
)
def test_sb3_model_evaluation_matches_rollouts_in_its_environment(algorithm, view, joint, normalized):
    import stable_baselines3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = DummyVecEnv([lambda: gymnasium.make("pricing.rl.gym_env:Pricing-v0", scenario=ENV4, view=view, joint=joint)])
    env = VecNormalize(env, norm_reward=False) if normalized else env
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=3).learn(200)
    env.training, rewards = False, []
    for _ in range(300):
        observation, episode_reward = env.reset(), 0
        for _ in range(10):
            observation, reward, *_ = env.step(model.predict(observation, deterministic=True)[0])
            episode_reward += float(reward[0])
        rewards.append(episode_reward)
    evaluation = pricing.evaluate(ENV4, model)
    assert evaluation.exact and evaluation.expected_reward == pytest.approx(
        np.mean(rewards), abs=3 * np.std(rewards) / 300**0.5
    )
    with pytest.raises(pricing.InputError):
        pricing.evaluate(ENV2, model)


def test_model_with_unsupported_observation_wrapper_is_rejected():
    from stable_baselines3 import A2C

    @pricing.learner
    def halved(env, episodes, seed):
        return A2C("MlpPolicy", gymnasium.wrappers.TransformObservation(env, lambda observation: observation / 2, None))

    with pytest.raises(pricing.MethodError, match="with the wrapper TransformObservation"):
        pricing.run(ENV1, halved)


@pytest.mark.slow
def test_study_runs_files_and_functions_on_workers_and_isolates_failures(method_directory):
    price, generator = 1.2, (item for item in ())
    local = pricing.planner(lambda scenario: lambda *_: price, name="local")
    unpicklable = pricing.planner(lambda scenario: generator, name="unpicklable")
    (method_directory / "slip.py").write_text("import pricing\ndef (")
    grid = pricing.Grid([ENV1], ["mine.py", "mine.py:flat:lift=0.1", "slip.py:x", local, unpicklable], [5], range(2))
    runs = pricing.run_study(grid, "runs.csv", workers=2).set_index(["method", "options", "seed"])
    for key, expected in {
        ("mine.py:flat", "", 0): 1.3,
        ("mine.py:flat", "lift=0.1", 0): 1.4,
        ("python:local", "", 0): 1.2,
        ("mine.py:Greedy", "", 1): 1.1,
    }.items():
        assert runs.loc[key, "reward"] == pytest.approx(compute_fixed_price_reward(ENV1, expected))
    errors = runs.loc[runs["error"] != "", "error"].droplevel([1, 2])
    assert (
        len(errors) == 3
        and "mine.py, line 19: KeyError: 'price'. The line" in errors["mine.py:wrong"]
        and "slip.py, line 2" in errors["slip.py:x"]
    )
    assert "cannot be sent" in errors["python:unpicklable"]


@pytest.mark.slow
def test_resume_reruns_only_the_edited_method(method_directory):
    def resume_study():
        new_rows = []
        grid = pricing.Grid([ENV1], ["mine.py:flat", "myopic"])
        runs = pricing.run_study(grid, "runs.csv", 1, progress=lambda *step: new_rows.extend(step[2]))
        return [row["method"] for row in new_rows], runs.set_index("method")["reward"]["mine.py:flat"]

    assert len(resume_study()[0]) == 2 and resume_study()[0] == []
    (method_directory / "helper.py").write_text("PRICE = 1.4")
    with pytest.warns(MixedCodeWarning, match="mine.py:flat has changed"):
        assert resume_study() == (["mine.py:flat"], pytest.approx(compute_fixed_price_reward(ENV1, 1.4)))


@pytest.mark.slow
def test_resume_detects_edit_to_memoised_recursive_helper(method_directory, monkeypatch):
    monkeypatch.syspath_prepend(method_directory)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    source_template = "import functools\n@functools.cache\ndef price(n):\n    return price(n - 1) if n else {}"
    (method_directory / "helper.py").write_text(source_template.format(1.2))
    import helper

    grid = pricing.Grid([ENV1], [pricing.planner(lambda _: lambda period, *_: helper.price(period))])
    assert pricing.run_study(grid, "runs.csv", 2)["reward"][0] == pytest.approx(compute_fixed_price_reward(ENV1, 1.2))
    (method_directory / "helper.py").write_text(source_template.format(1.5))
    importlib.reload(helper)
    with pytest.warns(MixedCodeWarning, match="has changed"):
        assert pricing.run_study(grid, "runs.csv", 2)["reward"][0] == pytest.approx(
            compute_fixed_price_reward(ENV1, 1.5)
        )
    del sys.modules["helper"]


@pytest.mark.slow
def test_study_trains_on_one_scenario_and_evaluates_on_others(tmp_path):
    low_demand = pricing.with_value(ENV1, ("typology", 0, "demand", "alpha"), 1.5)
    grid = pricing.Grid([ENV1, low_demand], ["optimal", "fitted-dp"], [400], [0], train_on=ENV1)
    pricing.run_study(pricing.Grid([low_demand], ["optimal"]), tmp_path / "runs.csv", 1)
    runs = pricing.run_study(grid, tmp_path / "runs.csv", 1)
    transfer_runs, optimum = runs[runs["trained_on"] != ""].set_index("method"), pricing.solve(low_demand).value
    assert (
        len(runs) == 5
        and set(transfer_runs["fingerprint"]) == {low_demand.fingerprint}
        and set(transfer_runs["trained_definition"]) == {"env1"}
    )
    assert transfer_runs["reward"]["optimal"] == pytest.approx(
        NaiveSolver(low_demand).compute_value(pricing.solve(ENV1).policy)
    )
    assert (
        transfer_runs["upper_bound"].tolist() == pytest.approx([optimum, optimum])
        and (transfer_runs["gap_share"] > 0.2).all()
    )
    assert "= 1.5, trained on Env 1" in " ".join(pricing.plot(runs)["curves"].to_dict()["title"]["text"])
    with pytest.raises(pricing.InputError, match="cannot be scored on Env 2"):
        pricing.Grid([ENV2], ["ppo"], train_on=ENV1).build_tasks()


def run_flat_study(method="mine.py:flat", workers=1):
    """Return the rows that were run, and the reward in the file afterwards."""
    new_rows = []
    with warnings.catch_warnings(action="ignore", category=MixedCodeWarning):
        grid = pricing.Grid([ENV1], [method])
        runs = pricing.run_study(grid, "runs.csv", workers, progress=lambda *step: new_rows.extend(step[2]))
    return new_rows, runs["reward"].item()


@pytest.mark.slow
@pytest.mark.parametrize(("original", "typo"), [("np.full", "np.ful"), ("lift=0.0):", "lift=0.0)")])
def test_typo_in_a_method_keeps_its_finished_rows(method_directory, original, typo):
    run_flat_study()
    (method_directory / "mine.py").write_text(METHOD_SOURCE.replace(original, typo))
    (new_row,), reward = run_flat_study()
    assert "mine.py, line" in new_row["error"] and reward == pytest.approx(compute_fixed_price_reward(ENV1, 1.3))
    (method_directory / "mine.py").write_text(METHOD_SOURCE)
    assert run_flat_study() == ([], reward)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "workers"),
    [
        ("PRICE = read_price()\nflat = pricing.planner(lambda _: lambda *_: PRICE)", 1),
        ("flat = pricing.planner(lambda _: lambda *_, price=read_price(): price)", 2),
        ("flat = pricing.planner(lambda _: lambda *_: read_price())", 1),
    ],
    ids=["at import", "in the planner", "in the rule"],
)
def test_resume_reruns_a_method_whose_data_file_changed(method_directory, source, workers):
    reader = """@functools.cache
def read_price():
    open('log.txt', 'a').write('x')
    return float(numpy.loadtxt('price.txt'))"""
    (method_directory / "mine.py").write_text(f"import functools, numpy, pricing\n{reader}\n{source}")
    for price in (1.3, 0.5):
        (method_directory / "price.txt").write_text(str(price))
        assert run_flat_study(workers=workers)[1] == pytest.approx(compute_fixed_price_reward(ENV1, price))
        assert not run_flat_study(workers=workers)[0]


def test_function_digest_is_equal_between_processes_and_follows_values():
    program = (
        "import sys, numpy as np; from pricing.methods.custom.digest import compute_function_digest\n"
        "import cloudpickle; cloudpickle.Pickler = cloudpickle.dumps = None\n"
        "table = {'names': {'a', 'b', 'c', 'd'}, 'prices': np.full(3, float(sys.argv[1]))}\n"
        "def plan(scenario): return lambda *_: plan and np.mean(table['prices'])\n"
        "print(compute_function_digest(plan))"
    )
    first, second, edited = (
        subprocess.check_output([sys.executable, "-c", program, price], env=os.environ | {"PYTHONHASHSEED": seed})
        for price, seed in (("1.3", "1"), ("1.3", "2"), ("1.4", "1"))
    )
    assert first == second != edited
