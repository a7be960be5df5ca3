"""Simulated sales logs (`benchmarks/sales_logs.py`), fitted with no flag but the true form.

Nothing was tuned on these seeds.
Coverage is of the 95% confidence interval for β, over 600 logs or 2,000 products.
Its Monte Carlo error is about two points.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import pricing
from benchmarks import sales_logs
from benchmarks.commands import measure_commands
from benchmarks.sales_logs import BETA, generate_block_price_log
from benchmarks.scenarios import write_catalogue_log, write_sales_log
from benchmarks.timing import ResultRow
from pricing.sales_data import example
from pricing.sales_data.analysis import LogFit, fit_sales, read_log_sheet
from pricing.sales_data.reading.sales_log import build_sales_log
from pricing.tabular_io.writing import to_csv

SEEDS = range(20_000, 20_600)
CASES: dict[str, Callable[[int], pd.DataFrame]] = {
    "One series of 104 weeks": generate_block_price_log,
    "Dispersion 0.4": partial(generate_block_price_log, weeks=52, dispersion=0.4),
    "Dispersion 30": partial(generate_block_price_log, weeks=52, dispersion=30, rate=200),
    "Slow swings": partial(generate_block_price_log, ar1_std=0.25),
    "Three seasons of 12 weeks": partial(generate_block_price_log, seasons=3, weeks=12, dispersion=2),
    "The same with slow swings": partial(generate_block_price_log, seasons=3, weeks=12, ar1_std=0.25),
    "Twelve stores that share promotions and swings": sales_logs.generate_multi_store_log,
    "24 seasons whose levels the seller foresaw": partial(sales_logs.generate_endogenous_price_log, seasons=24),
}


def _fit_table(table: pd.DataFrame, form: str) -> LogFit:
    return fit_sales(build_sales_log(read_log_sheet(to_csv(table)), pricing.Reading()), pricing.Modelling(form))


def _compute_beta_intervals(
    simulate: Callable[[int], pd.DataFrame], form: str, seeds: range
) -> list[tuple[float, ...]]:
    intervals = []
    for seed in seeds:
        try:
            intervals.append(_fit_table(simulate(seed), form).curve().compute_interval_rows()[1][1:])
        except pricing.InputError:
            continue
    return intervals


def _format_coverage(intervals: np.ndarray, true_beta: np.ndarray | float, requested_count: int) -> str:
    estimate, low, high = intervals.T
    rejection_note = f"; {requested_count - len(intervals)} refused" * (requested_count > len(intervals))
    coverage = ((low < true_beta) & (true_beta < high)).mean()
    return f"covers {coverage:.1%}; bias {estimate.mean() / np.mean(true_beta) - 1:+.1%}{rejection_note}"


def _measure_coverage(simulate: Callable[[int], pd.DataFrame], form: str, true_beta: float) -> str:
    batches = Parallel(-1)(delayed(_compute_beta_intervals)(simulate, form, SEEDS[offset::4]) for offset in range(4))
    return _format_coverage(np.vstack(batches), true_beta, len(SEEDS))


def measure() -> Iterator[ResultRow]:
    directory = Path(os.environ["PRICING_CACHE"])
    sales_logs.generate_order_lines(1, 1_000_000).to_csv(order_lines_path := directory / "lines.csv", index=False)
    price_list_options, catalogue_path = (
        ("--price-list", directory / "list.csv", "--force"),
        write_catalogue_log(directory),
    )
    yield measure_commands(
        "`pricing fit --price-list`, 200 / 2,000 products",
        [("fit", path, *price_list_options) for path in (catalogue_path, write_catalogue_log(directory, 2000))],
    )
    yield measure_commands(
        "`pricing fit --price-list`, a million order lines", [("fit", order_lines_path, *price_list_options)]
    )
    yield measure_commands(
        "`pricing fit --brief --target`, 200 products",
        [("fit", catalogue_path, "--brief", directory / "b.html", "--force", "--target", "3:600000:1")],
    )
    yield measure_commands(
        "`pricing fit --replay`, 84 seasons", [("fit", write_sales_log(directory, 1000), "--replay")]
    )
    for case, simulate in CASES.items():
        yield case, _measure_coverage(simulate, "elasticity", BETA)
    yield (
        "24 seasons whose cuts follow bad luck",
        _measure_coverage(partial(example.generate_example_log, 24), "exponential", example.BETA),
    )
    intervals, true_betas = [], []
    for table, betas in map(sales_logs.generate_markdown_catalogue, SEEDS[:10]):
        log_fit = _fit_table(table, "elasticity")
        intervals += [log_fit.curve(name).compute_interval_rows()[1][1:] for name in log_fit.fits]
        true_betas += [betas[int(name[1:])] for name in log_fit.fits]
    yield (
        "Catalogues of 200 products, half never marked down",
        _format_coverage(np.array(intervals), np.array(true_betas), 2000),
    )
