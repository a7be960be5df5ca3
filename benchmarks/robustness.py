"""Losses on 200 random markets unlike the presets (`benchmarks/markets.py`), at the pages' effort and 2,000 episodes.

Nothing was tuned on these markets. A loss is a share of the optimum or, where penalties leave less, of a quarter of
the optimum without targets. Where the optimum is out of reach, it is measured from `optimal` in the same seasons.
"""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.markets import REPORTED_SEEDS, generate_market_with_rules, generate_random_market
from benchmarks.timing import ResultRow
from pricing.dp.cost_model import choose_table_config
from pricing.dp.independent_demand import solve_with_table_config
from pricing.dp.solve import solve_mdp
from pricing.evaluation.policy_evaluation import Estimate, evaluate_policy
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import BATCH_BUDGET, INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

AGENTS = ("ppo", "a2c", "dqn")
# A high-resolution revenue grid over all price combinations is near-optimal, so it counts as a known optimum.
REFERENCE_BUDGET = INTERACTIVE_BUDGET._replace(
    max_quick_work=3e9, max_coarse_work=3e10, max_exact_work=3e10, max_cells=BATCH_BUDGET.max_cells
)
EVALUATION_BUDGET = INTERACTIVE_BUDGET._replace(max_draws=2_000_000, latent_draw_cost=1)


def run_trial(scenario: Scenario, methods: Sequence[str], seed: int = 0) -> list[dict[str, object]]:
    mdp, dynamics = scenario.world, scenario.dynamics
    table_config = choose_table_config(mdp, REFERENCE_BUDGET)
    reference_solution = solve_with_table_config(mdp, table_config, REFERENCE_BUDGET)
    reference_evaluation, fixed_price_evaluation = (
        evaluate_policy(mdp, policy, EVALUATION_BUDGET)
        for policy in (
            reference_solution.policy,
            METHODS["fixed-price"].run(scenario, RunConfig(compute_budget=INTERACTIVE_BUDGET)).policy,
        )
    )
    scale = max(abs(reference_evaluation.expected_reward), solve_mdp(mdp.with_targets(())).value / 4)
    rows = []
    for method in methods:
        start_time = time.perf_counter()
        try:
            method_output = METHODS[method].run(scenario, RunConfig(2000, seed, INTERACTIVE_BUDGET))
        except InputError:
            continue  # DQN rejects a scenario with too many price combinations.
        elapsed_seconds, evaluation = (
            time.perf_counter() - start_time,
            evaluate_policy(mdp, method_output.policy, EVALUATION_BUDGET),
        )
        ci_half_width = (
            0.0
            if evaluation.exact
            else Estimate.from_sample_mean(evaluation.rewards - fixed_price_evaluation.rewards).margin
        )
        rows.append(
            {
                "market": scenario.name,
                "method": method,
                "typologies": dynamics.typology_count,
                "known": bool(table_config and table_config.group_count == 1 and not table_config.is_underresolved),
                "has_target": bool(dynamics.binding_targets),
                "loss": (reference_evaluation.expected_reward - evaluation.expected_reward) / scale,
                "below_fixed": (fixed_price_evaluation.expected_reward - evaluation.expected_reward) / scale,
                "noise": ci_half_width / scale,
                "margin": evaluation.margin / scale,
                "to_bound": (method_output.solution.value - evaluation.expected_reward) / scale
                if method_output.solution
                else np.nan,
                "note": method_output.note,
                "seconds": elapsed_seconds,
            }
        )
    return rows


def run_trials(scenarios: Sequence[Scenario], methods: Sequence[str], seed: int = 0) -> pd.DataFrame:
    return pd.DataFrame(
        row
        for rows in Parallel(-1)(delayed(run_trial)(scenario, methods, seed) for scenario in scenarios)
        for row in rows
    )


def format_quantiles(shares: pd.Series) -> str:
    median, p95, maximum = shares.quantile([0.5, 0.95, 1])
    return f"{len(shares)} markets: median {median:.2%}, 95th percentile {p95:.2%}, worst {maximum:.2%}"


def generate_high_penalty_markets(seeds: range) -> list[Scenario]:
    return [generate_random_market(seed, typologies=5 + seed % 3, penalty=20) for seed in seeds[:40]]


def measure_planners(seeds: range) -> Iterator[ResultRow]:
    runs = run_trials([generate_random_market(seed) for seed in seeds], ["optimal", "decomposed-dp", "fitted-dp"])
    optimal, decomposed, fitted = (runs[runs["method"] == name] for name in ("optimal", "decomposed-dp", "fitted-dp"))
    yield "`fitted-dp`", format_quantiles(fitted["loss"])
    yield (
        "`decomposed-dp`, with a target and a known optimum",
        format_quantiles(decomposed.query("known and has_target and typologies > 1")["loss"]),
    )
    planner_runs = pd.concat([optimal, decomposed])
    yield (
        "`optimal` or `decomposed-dp` below `fixed-price`, beyond noise",
        f"{(planner_runs['below_fixed'] > planner_runs['noise'] + 1e-9).sum()} of {len(planner_runs)}",
    )
    coarse_runs = optimal[optimal["note"].str.contains("coarser")]
    yield "`optimal` on a coarse axis, from its bound", format_quantiles(coarse_runs["to_bound"])
    yield "The same, up to four typologies", format_quantiles(coarse_runs.query("typologies <= 4")["to_bound"])
    yield (
        "`optimal` with 5 to 7 typologies and μ = 20, from its bound",
        format_quantiles(run_trials(generate_high_penalty_markets(seeds), ["optimal"])["to_bound"]),
    )


def measure_agents(seeds: range) -> Iterator[ResultRow]:
    for method, runs in run_trials([generate_random_market(seed) for seed in seeds], AGENTS).groupby("method"):
        share_below_fixed = (runs["below_fixed"] > 0.01).mean()
        yield (
            f"`{method}`",
            f"{format_quantiles(runs['loss'])}; over a point below `fixed-price` on {share_below_fixed:.1%}",
        )


def measure_with_price_rules(seeds: range) -> Iterator[ResultRow]:
    runs = run_trials(
        [generate_market_with_rules(seed) for seed in seeds[:40]], ["optimal", "decomposed-dp", "fitted-dp"]
    )
    for method, method_runs in runs.groupby("method", sort=False):
        yield f"`{method}` with price rules, fees and discounting", format_quantiles(method_runs["loss"])
    yield "`optimal` there, from its bound", format_quantiles(runs.query("method == 'optimal'")["to_bound"])


def measure() -> Iterator[ResultRow]:
    yield from measure_planners(REPORTED_SEEDS)
    yield from measure_with_price_rules(REPORTED_SEEDS)
    yield from measure_agents(REPORTED_SEEDS)
