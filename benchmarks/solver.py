"""Uncached solve times only. QuantEcon solves the same problems in the same run, and needs 16 GB of memory."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

import pricing
from benchmarks import peer
from benchmarks.scenarios import (
    build_apartment_scenario,
    build_flight_scenario,
    build_heterogeneous_scenario,
    build_large_stock_scenario,
    build_resort_scenario,
    build_rising_price_scenario,
)
from benchmarks.timing import ResultRow, format_duration, time_call
from pricing.runs.warmup import compile_kernels
from pricing.study.scaling import build_scaled_scenario

QUANTECON_STOCK = 6  # QuantEcon needs 16 GB of memory at this stock.


def _compare_with_quantecon() -> Iterator[ResultRow]:
    build_time, models = time_call(peer.build_models, 1)
    peer.solve_models(models)
    quantecon_time, value = time_call(lambda: peer.solve_models(models))
    solve_time, solution = time_call(lambda: pricing.solve(pricing.load_scenario("env2")), 51)
    assert abs(value - solution.value) < 1e-9
    yield "Env 2", format_duration(solve_time)
    yield (
        "QuantEcon's `backward_induction` alone",
        f"{format_duration(quantecon_time)}: {quantecon_time / solve_time:.0f} times as long",
    )
    total_time = quantecon_time + build_time
    yield (
        "QuantEcon with building its matrices",
        f"{format_duration(total_time)}: {total_time / solve_time:.0f} times as long",
    )


def _measure_with_price_rules() -> Iterator[ResultRow]:
    models = peer.build_rising_price_models(QUANTECON_STOCK)
    peer.solve_rising_price_models(models, QUANTECON_STOCK)
    quantecon_time, value = time_call(partial(peer.solve_rising_price_models, models, QUANTECON_STOCK))
    matrix_bytes = sum(model.Q.data.nbytes + model.Q.indices.nbytes for model in models)
    del models
    solve_time, solution = time_call(partial(pricing.solve, build_rising_price_scenario(QUANTECON_STOCK)), 21)
    assert solution.exact and abs(value - solution.value) < 1e-9
    yield "Env 2 with prices that rise by 0 to 0.2", format_duration(solve_time)
    comparison = (
        f"{format_duration(quantecon_time)}: {quantecon_time / solve_time:.0f} times as long, "
        f"on {matrix_bytes / 1e9:.1f} GB of matrices"
    )
    yield "QuantEcon's `backward_induction` alone", comparison
    single_typology_scenarios = {
        "Env 4": pricing.load_scenario("env4"),
        "40 rooms": build_resort_scenario(40),
        "500 units": build_large_stock_scenario(),
    }
    for name, unconstrained in single_typology_scenarios.items():
        max_step = float(np.ptp(unconstrained.dynamics.price_grids[0])) / 5
        rule_sets = {"max_rise": 0}, {"max_fall": 0}, {"max_rise": max_step, "max_fall": max_step}
        constrained_scenarios = [
            pricing.with_value(unconstrained, ("typology", 0, "price_rules"), price_rules) for price_rules in rule_sets
        ]
        baseline_time, *constrained_times = (
            time_call(partial(pricing.solve, scenario), 31, 1)[0]
            for scenario in (unconstrained, *constrained_scenarios)
        )
        ratios = " / ".join(f"{duration / baseline_time:.1f}" for duration in constrained_times)
        yield (
            f"{name}: only down / only up / small steps",
            f"{ratios} times the free solve's {format_duration(baseline_time)}",
        )


def measure() -> Iterator[ResultRow]:
    compile_kernels(include_training=False)
    yield from _compare_with_quantecon()
    yield from _measure_with_price_rules()
    cases = {
        "`flats`": pricing.load_scenario("flats"),
        "Env 3": pricing.load_scenario("env3"),
        "500 units, 90 periods, 41 prices, no target": build_large_stock_scenario(),
        "Fifty Env 2 typologies, no target": pricing.with_value(build_scaled_scenario(50), ("target",), []),
        "Three Env 2 typologies": build_scaled_scenario(3),
        "Four Env 2 typologies": build_scaled_scenario(4),
        "Four unequal typologies": build_heterogeneous_scenario(),
        "Env 2 with ten times the stock": build_scaled_scenario(2, units=60),
        "Twenty Env 2 typologies": build_scaled_scenario(20),
        "300 units, 60 periods, 30 prices, 3 targets": build_flight_scenario(),
        "Two typologies of 60 units, 24 periods, 8 targets": build_apartment_scenario(),
    }
    for name, scenario in cases.items():
        duration, _ = time_call(lambda scenario=scenario: pricing.solve(scenario))
        tracemalloc.start()
        solution = pricing.solve(scenario)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        evaluation = pricing.evaluate(scenario, solution.policy, None if solution.exact else 100_000)
        bound_summary = (
            f"{evaluation.expected_reward / solution.value:.2%} ± {evaluation.margin / solution.value:.2%} of its bound"
        )
        yield (
            name,
            f"{format_duration(duration)}, {peak_bytes / 1e6:.0f} MB, {'exact' if solution.exact else bound_summary}",
        )
        if solution.exact and scenario.targets:
            decomposed_result = pricing.run(scenario, "decomposed-dp", cache=False)
            optimum_share = decomposed_result.evaluation.expected_reward / solution.value
            yield (
                "The same by `decomposed-dp`",
                f"{format_duration(decomposed_result.method_output.elapsed_seconds)}, "
                f"{optimum_share:.2%} of the optimum",
            )
