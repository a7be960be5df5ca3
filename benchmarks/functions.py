"""Functions run on 4 / 40 / 400 units over 14 periods with a target, or on logs of 1,000 / 100,000 / 1,000,000 rows."""

import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import pricing
from benchmarks.scenarios import INVENTORY_SIZES, LOG_ROW_COUNTS, build_resort_scenario, write_sales_log
from benchmarks.timing import ResultRow, format_duration, time_call
from pricing.runs.warmup import compile_kernels
from pricing.study import frontier, penalty

PENALTY_PATH = ("target", 0, "penalty")
POLICY_FUNCTIONS = {
    "for a batch": lambda t, stock, r: np.where(stock > 3, 1.1, 1.4),
    "for one state": lambda t, stock, r: 1.1 if sum(stock) > 5 else 1.4,
    "for one state, random": lambda t, stock, r: random.choice([1.2, 1.4]) if sum(stock) > 5 else 1.5,
    "for one state, with history": lambda t, stock, r, history: 1.1 if history and not history[-1].sold[0] else 1.4,
}


def _run_least_penalty_uncached(scenario: pricing.Scenario) -> None:
    penalty._compute_probability_met.cache_clear()
    penalty._compute_max_probability.cache_clear()
    pricing.least_penalty(scenario, 0.6)


def _run_frontier_uncached(scenario: pricing.Scenario) -> None:
    frontier._compute_metrics.cache_clear()
    pricing.frontier(scenario)


def _run_study_uncached(scenario: pricing.Scenario, path: Path) -> None:
    path.unlink(missing_ok=True)
    pricing.run_study(pricing.Grid([scenario], ["fitted-dp"], [40, 400], range(2)), path, workers=1)


@pricing.planner
def steady(scenario: pricing.Scenario) -> object:
    return lambda *_: 100


@pricing.learner
def aimless(env: pricing.MarketEnv, episodes: int, seed: int) -> object:
    for _ in range(episodes):
        env.reset()
        while not env.step([0])[2]:
            pass
    return lambda *_: 100


def _build_scenario_calls(scenario: pricing.Scenario, directory: Path) -> dict[str, partial]:
    policy, scenario_path, agent_path = (
        pricing.solve(scenario).policy,
        directory / "scenario.toml",
        directory / "agent.npz",
    )
    scenario_path.write_text(pricing.to_toml(scenario))
    agent_path.write_bytes(pricing.run(scenario, "ppo", 10).stored_agent().to_bytes())
    methods = (
        "fitted-dp",
        "fitted-dp-paper",
        "fixed-price",
        "myopic",
        "decomposed-dp",
        "fluid",
        "resolve",
        "q-learning",
        "dqn",
        "a2c",
        "ppo",
        "hybrid",
    )
    rule_policy = pricing.policy_from_rule(scenario, lambda *_: 100)
    (submission_directory := directory / "class").mkdir()
    (submission_directory / "one.py").write_text("import pricing\nmine = pricing.planner(lambda _: lambda *_: 100)")
    markdown_scenario = pricing.with_value(scenario, ("typology", 0, "price_rules"), {"max_rise": 0})
    return {
        "`load_scenario`": partial(pricing.load_scenario, scenario_path),
        "`with_value`, `to_toml`": partial(lambda: pricing.to_toml(pricing.with_value(scenario, PENALTY_PATH, 2))),
        "`solve`": partial(pricing.solve, scenario),
        "`evaluate`": partial(pricing.evaluate, scenario, policy),
        "`evaluate` of a `policy_from_rule`": partial(pricing.evaluate, scenario, rule_policy),
        "`evaluate` of a rule for one state": partial(
            pricing.evaluate, scenario, lambda t, stock, r: 90 if stock > 2 else 120
        ),
        "`simulate`, 1,000 seasons": partial(pricing.simulate, scenario, policy),
        "`compare`, and its heatmaps as SVG": partial(
            lambda: pricing.compare(scenario).heatmaps().save(directory / "maps.svg")
        ),
        **{f"`run`, `{name}`": partial(pricing.run, scenario, name, cache=False, progress=False) for name in methods},
        "`load_agent`": partial(pricing.load_agent, agent_path),
        "`policy_table`": partial(pricing.policy_table, scenario, policy),
        "`price_today`": partial(pricing.price_today, scenario, 3, scenario.dynamics.inventory.tolist()),
        "`sweep`, 25 points": partial(pricing.sweep, scenario, PENALTY_PATH, np.linspace(0, 12, 25)),
        "`least_penalty`": partial(_run_least_penalty_uncached, scenario),
        "`frontier`, 28 points": partial(_run_frontier_uncached, scenario),
        "`run`, `optimal`, prices only down": partial(pricing.run, markdown_scenario, "optimal", cache=False),
        "`run`, a `planner`": partial(pricing.run, scenario, steady),
        "`run`, a `learner` that plays 200 seasons": partial(pricing.run, scenario, aimless, 200, progress=False),
        "`run_study`, 4 runs of `fitted-dp`": partial(_run_study_uncached, scenario, directory / "runs.csv"),
        "`plot`": partial(pricing.plot, directory / "runs.csv"),
        "`grade`, one student": partial(pricing.grade, submission_directory, [scenario]),
    }


def _build_log_calls(path: Path) -> dict[str, partial]:
    log_fit = pricing.fit_log(path)
    curve, price_list = log_fit.curve(), pricing.price_list(log_fit)
    build_scenario = partial(pricing.build_scenario, [pricing.Offer(curve, 240)], 12)
    return {
        "`fit_log`": partial(pricing.fit_log, path),
        "`build_scenario`, `expected_gain`": partial(lambda: pricing.expected_gain(build_scenario(), [curve])),
        "`usual_lot`": partial(pricing.usual_lot, [pricing.Offer(curve, 240)]),
        "`price_list`": partial(pricing.price_list, log_fit),
        "`brief`": partial(pricing.brief, price_list),
        "`replay`": partial(pricing.replay, log_fit),
    }


def measure() -> Iterator[ResultRow]:
    compile_kernels(include_training=True)
    with tempfile.TemporaryDirectory() as temp_directory:
        directories = [Path(tempfile.mkdtemp(dir=temp_directory)) for _ in INVENTORY_SIZES]
        scenario_calls = [
            _build_scenario_calls(build_resort_scenario(units), directory)
            for units, directory in zip(INVENTORY_SIZES, directories, strict=True)
        ]
        for calls_by_size in (
            scenario_calls,
            [_build_log_calls(write_sales_log(Path(temp_directory), row_count)) for row_count in LOG_ROW_COUNTS],
        ):
            for case in calls_by_size[0]:
                yield case, " / ".join(format_duration(time_call(calls[case], 3, 1)[0]) for calls in calls_by_size)
    env2 = pricing.load_scenario("env2")
    yield (
        "`sweep`, 25 points on Env 2",
        format_duration(time_call(partial(pricing.sweep, env2, PENALTY_PATH, np.linspace(0, 12, 25)))[0]),
    )
    for description, policy_function in POLICY_FUNCTIONS.items():
        yield (
            f"`evaluate` on Env 2, a rule {description}",
            format_duration(time_call(partial(pricing.evaluate, env2, policy_function))[0]),
        )
    yield "`pretrained` on Env 2", format_duration(time_call(partial(pricing.pretrained, env2, "ppo"))[0])
