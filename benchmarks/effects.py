"""Markets with competitors, substitution and latent demand levels. `hidden` is Env 1 with a level spread of 0.6.

Nothing was tuned on these seeds or random markets.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pricing
from benchmarks.markets import REPORTED_SEEDS, generate_market_with_effects
from benchmarks.robustness import format_quantiles
from benchmarks.timing import ResultRow, format_duration, time_call
from pricing.model.scenario import Scenario
from pricing.runs.compare import compare
from pricing.runs.warmup import compile_kernels
from pricing.utils.errors import InputError

MARKETS = {
    "rival": pricing.load_scenario("rival"),
    "substitutes": pricing.load_scenario("substitutes"),
    "hidden": pricing.with_value(pricing.load_scenario("env1"), ("market", "level_spread"), 0.6),
    "retailer": pricing.load_scenario("retailer"),
}
LEARNERS = (("fitted-dp", 2000), ("fitted-dp-blind", 2000), ("ppo", 20_000))
SEEDS, RANDOM_MARKET_COUNT = range(10), 60


def compute_gap_share(scenario: Scenario, method: str, episodes: int, seed: int) -> float | None:
    return pricing.run(scenario, method, episodes, seed, cache=False, progress=False).gap_share


def run_trial(seed: int) -> dict[str, object] | None:
    """Return losses relative to the larger of DP's absolute reward and a quarter of its revenue."""
    scenario = generate_market_with_effects(seed)
    try:
        comparison = compare(scenario, ["fitted-dp", "fitted-dp-blind"], 2000, 0, use_cache=False)
    except InputError:
        return None  # The scenario exceeds the interactive compute budget.
    optimal_result, fitted_result = comparison.optimal, comparison.results[0]
    scale = max(abs(optimal_result.reward.value), optimal_result.evaluation.expected_revenue / 4)
    return {result.method: result.shortfall.value / scale for result in comparison.results} | {
        "found": fitted_result.method_output.fit.effects.names == scenario.world.effects.names,
        "to_bound": optimal_result.gap / scale,
        "seconds": optimal_result.method_output.elapsed_seconds,
    }


def measure() -> Iterator[ResultRow]:
    compile_kernels(include_training=False)
    for name, scenario in MARKETS.items():
        solve, run_fitted_dp = (
            partial(pricing.solve, scenario),
            partial(pricing.run, scenario, "fitted-dp", cache=False),
        )
        yield (
            f"`{name}`: `solve` / `run`, `fitted-dp`",
            f"{format_duration(time_call(solve, 21)[0])} / {format_duration(time_call(run_fitted_dp)[0])}",
        )
    for method, episodes in LEARNERS:
        losses = {
            name: Parallel(-1)(delayed(compute_gap_share)(scenario, method, episodes, seed) for seed in SEEDS)
            for name, scenario in list(MARKETS.items())[:3]
        }
        summaries = (
            f"{name} {np.mean(seed_losses):.2%} ({max(seed_losses):.2%})" for name, seed_losses in losses.items()
        )
        yield f"`{method}`, {episodes:,} episodes: mean (worst) loss of {len(SEEDS)} seeds", ", ".join(summaries)
    runs = pd.DataFrame(
        filter(None, Parallel(-1)(delayed(run_trial)(seed) for seed in REPORTED_SEEDS[:RANDOM_MARKET_COUNT]))
    )
    yield (
        "Random markets with effects that the pages refuse",
        f"{RANDOM_MARKET_COUNT - len(runs)} of {RANDOM_MARKET_COUNT}",
    )
    for method in ("fitted-dp", "fitted-dp-blind"):
        yield f"`{method}` behind `optimal`, on the others", format_quantiles(runs[method])
    yield "`fitted-dp` finds just the effects that are there", f"{runs['found'].sum()} of {len(runs)}"
    yield "`optimal` there, from its bound, at the pages' effort", format_quantiles(runs["to_bound"])
    yield (
        "Its time",
        f"median {format_duration(runs['seconds'].median())}; slowest {format_duration(runs['seconds'].max())}",
    )
