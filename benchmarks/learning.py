"""Regret while learning, in multiples of one season's optimum, on random markets that no method was developed on."""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np
from joblib import Parallel, delayed

import pricing
from benchmarks.markets import generate_random_market
from benchmarks.timing import ResultRow, format_duration, time_call
from pricing.dp.solve import estimate_solve_runtime, solve_mdp
from pricing.evaluation.rollouts import choose_season_count
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.scenario import Scenario
from pricing.runs.regret import measure_regret
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

MAX_SOLVE_SECONDS, MAX_HORIZON, MARKET_COUNT = 0.002, 40, 60
FIRST_SEED = 4000  # methods were developed on markets and seeds below 3,000, and from 10,000 up
_RUNS = [
    ("fitted-dp", {}, 40),
    ("online-dp", {}, 40),
    *((method, {}, 200) for method in ("online-dp", "certainty-equivalence", "psrl", "explore-then-commit", "ucb")),
    *((method, {"model": "flexible"}, 200) for method in ("certainty-equivalence", "psrl")),
]
SEED_COUNTS = {100: 100, 1000: 60, 10_000: 20}  # by the horizon of the four-price instance


def generate_markets(first_seed: int, market_count: int) -> list[Scenario]:
    """Return random markets that are quick to solve exactly, as posterior sampling solves one in every episode.

    Prices are rounded to a coarse lattice. A third of the markets have ample stock: four times the usual.
    """

    def generate_candidates() -> Iterator[Scenario]:
        for seed in count(first_seed):
            fields = scenario_to_dict(generate_random_market(seed, 1 + (seed % 4 == 0), max_periods=MAX_HORIZON))
            tick = float(f"{max(entry['prices'][-1] for entry in fields['typology']) / 40:.1g}")
            for entry in fields["typology"]:
                ticks = {
                    round(price / tick): rate
                    for price, rate in zip(entry["prices"], entry["demand"]["rates"], strict=True)
                }
                entry["prices"], entry["demand"]["rates"] = [round(n * tick, 6) for n in ticks], list(ticks.values())
                entry["inventory"] *= 4 if seed % 3 == 0 else 1
            scenario = scenario_from_dict(fields)
            mdp = scenario.world
            if (
                estimate_solve_runtime(mdp, INTERACTIVE_BUDGET) <= MAX_SOLVE_SECONDS
                and not (scenario.targets and choose_season_count(mdp, INTERACTIVE_BUDGET))
                and (solution := solve_mdp(mdp, INTERACTIVE_BUDGET)).exact
                and solution.value > 0.05 * scenario.dynamics.max_revenue
            ):
                yield scenario

    return list(islice(generate_candidates(), market_count))


def _measure_regrets(scenario: Scenario, runs: list[tuple[str, dict[str, str], int]], seed: int) -> list[float]:
    regrets = []
    for method, options, episodes in runs:
        config = RunConfig(episodes, FIRST_SEED + seed, options=options)
        record = METHODS[method].run(scenario, config).episode_record
        regrets.append(float(measure_regret(scenario, record, config.compute_budget, False).regret[-1]))
    return regrets


def _measure_random_markets() -> Iterator[ResultRow]:
    markets = generate_markets(FIRST_SEED, MARKET_COUNT)
    regrets = Parallel(-1)(delayed(_measure_regrets)(market, _RUNS, seed) for seed, market in enumerate(markets))
    optima = np.array([solve_mdp(market.world).value for market in markets])
    yield "Markets", f"{len(markets)}, of which {sum(bool(market.targets) for market in markets)} have targets"
    for (method, options, episodes), column in zip(_RUNS, np.transpose(regrets) / optima, strict=True):
        worst_tenth = np.sort(column)[-MARKET_COUNT // 10 :].mean()
        yield (
            f"{method}{':model=flexible' * bool(options)}, {episodes} episodes",
            f"mean {column.mean():.2f}; median {np.median(column):.2f}; its worst tenth {worst_tenth:.2f}",
        )


def _measure_four_prices() -> Iterator[ResultRow]:
    runs: list[tuple[str, dict[str, str], int]] = [("online-dp", {}, 1), ("ts-update", {}, 1)]
    for horizon, seed_count in SEED_COUNTS.items():
        for stock in (horizon // 4, horizon // 2):
            scenario = pricing.with_value(pricing.load_scenario("four-prices"), ("horizon",), horizon)
            scenario = pricing.with_value(scenario, ("typology", 0, "inventory"), stock)
            regrets = np.array(
                Parallel(-1)(delayed(_measure_regrets)(scenario, runs, seed) for seed in range(seed_count))
            )
            estimates = zip(regrets.mean(axis=0), regrets.std(axis=0, ddof=1) / seed_count**0.5, strict=True)
            yield (
                f"Four prices, T = {horizon:,}, stock {stock:,}: online-dp / ts-update, in money, ± standard error",
                " / ".join(f"{mean:.0f} ± {error:.0f}" for mean, error in estimates),
            )


def measure() -> Iterator[ResultRow]:
    for preset in ("env1", "env2"):
        run = partial(METHODS["online-dp"].run, pricing.load_scenario(preset), RunConfig(200))
        yield f"200 episodes of {preset}", format_duration(time_call(run)[0])
    yield from _measure_random_markets()
    yield from _measure_four_prices()
