"""The mean share of the optimum that each method loses (at K = 10 and 20, of the bound).

Nothing was tuned on these seeds.
"""

from collections.abc import Iterator

import numpy as np
from joblib import Parallel, delayed

import pricing
from benchmarks.scenarios import build_long_horizon_scenario, build_rescaled_preset
from pricing.methods.generalist import GENERALIST_PRESETS, list_context_parameters
from pricing.model.scenario import Scenario
from pricing.study.scaling import build_scaled_scenario

ENVIRONMENTS = {f"env{number}": pricing.load_scenario(f"env{number}") for number in range(1, 6)}


def compute_generalist_gaps(preset_name: str, sample_count: int = 200) -> list[float]:
    """Return gaps relative to the optimum without targets, for parameters uniform on the slider ranges."""
    preset, rng, gaps = pricing.load_scenario(preset_name), np.random.default_rng(2), []
    for _ in range(sample_count):
        scenario = preset
        for parameter in list_context_parameters(preset):
            scenario = pricing.with_value(scenario, parameter.path, rng.uniform(parameter.low, parameter.high))
        untargeted_value = pricing.solve(pricing.with_value(scenario, ("target",), [])).value
        gaps.append(pricing.run(scenario, "ppo-generalist", cache=False).gap / untargeted_value)
    return gaps


def _compute_gap_share(scenario: Scenario, method: str, episodes: int, seed: int) -> float:
    return pricing.run(scenario, method, episodes, seed, cache=False, progress=False).gap_share


def _measure_method(scenarios: dict[str, Scenario], method: str, episodes: int, seed_count: int) -> tuple[str, str]:
    mean_gaps = {
        name: np.mean(
            Parallel(-1)(delayed(_compute_gap_share)(scenario, method, episodes, seed) for seed in range(seed_count))
        )
        for name, scenario in scenarios.items()
    }
    return f"`{method}`, {episodes:,} episodes, {seed_count} seeds", ", ".join(
        f"{name} {mean_gap:.3%}" for name, mean_gap in mean_gaps.items()
    )


def measure() -> Iterator[tuple[str, str]]:
    for episodes in (40, 2000):
        yield _measure_method(ENVIRONMENTS, "fitted-dp", episodes, 50)
    yield _measure_method(ENVIRONMENTS, "ppo", 20_000, 10)
    for method in ("dqn", "a2c", "ppo"):
        yield _measure_method({"env2": ENVIRONMENTS["env2"]}, method, 2000, 30)
    rescaled_scenarios = {
        "env2 in hundreds": build_rescaled_preset("env2"),
        "horizon 30": build_long_horizon_scenario(),
    }
    for method in ("fixed-price", "dqn", "a2c", "ppo"):
        yield _measure_method(rescaled_scenarios, method, 2000, 5)
    presets = {name: ENVIRONMENTS[name] for name in GENERALIST_PRESETS}
    for method in ("fitted-dp", "hybrid"):
        yield _measure_method(
            presets | {"K = 10": build_scaled_scenario(10), "K = 20": build_scaled_scenario(20)}, method, 40, 3
        )
    for preset_name, gaps in zip(
        GENERALIST_PRESETS, Parallel(-1)(map(delayed(compute_generalist_gaps), GENERALIST_PRESETS)), strict=True
    ):
        yield (
            f"`ppo-generalist`, {preset_name}, 200 settings",
            "median {:.2%}, 90th percentile {:.2%}".format(*np.quantile(gaps, [0.5, 0.9])),
        )
