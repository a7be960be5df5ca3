"""The `pricing fit` command, which fits demand to a sales log and recommends prices."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from pricing.commands import fit_plan, fit_report
from pricing.commands.outputs import OutputFiles
from pricing.sales_data.analysis import LogFit, fit_sales, read_log_sheet
from pricing.sales_data.fitting.design import Modelling
from pricing.sales_data.reading.columns import ROLES, Reading
from pricing.sales_data.reading.sales_log import build_sales_log
from pricing.sales_data.recommendations import assumptions
from pricing.sales_data.recommendations.price_list import price_list
from pricing.sales_data.recommendations.replay import aggregate_by_product, replay
from pricing.sales_data.recommendations.terms import Terms, parse_ladder
from pricing.tabular_io.reading import read_file
from pricing.tabular_io.writing import to_csv
from pricing.utils.compute_budget import ProgressCallback
from pricing.utils.errors import InputError
lazy from pricing.charts.brief import brief

_TERM_FLAGS = (
    "horizon",
    "salvage",
    "target",
    "discount",
    "max_rise",
    "max_fall",
    "max_changes",
    "inventory",
    "opening",
)
_SINGLE_SEASON_FLAGS = ("today", "prices", "last_price", "changes_left")


def main(args: Namespace) -> None:
    paths = {role: getattr(args, role) for role in ("save", "table", "price_list", "brief")}
    outputs = OutputFiles(args, paths, [args.file])
    is_amount = re.fullmatch(r"[-+]?[\d.]+%?", args.cost or "")
    args.cost, args.cost_amount = (None, args.cost) if is_amount else (args.cost, None)
    needs_price_list, needs_plan = _select_outputs(args)
    log_fit = _fit_log_file(args)
    names = list(map(log_fit.find_product, args.only or log_fit.fits))
    curves = fit_plan.select_curves(args, log_fit, names, needs_plan)
    # Per-product parameters are omitted from the text output of a long price list.
    omit_parameters = needs_price_list and not args.json and len(curves) > fit_report.MAX_DETAILED_PRODUCTS
    summary = log_fit.build_summary([] if omit_parameters else curves)
    lines = fit_report.format_fit(summary, log_fit, not needs_price_list)
    if needs_plan:
        summary["plan"] = fit_plan.build_plan(args, curves, outputs) | {
            "assumptions": assumptions.describe_fit_assumptions(log_fit)
        }
        lines += fit_report.format_plan(summary["plan"])
    if needs_price_list:
        lines += _run_price_list(args, log_fit, _build_terms(args, names), summary, outputs)
    if args.replay:
        with _show_progress("Replaying") as progress:
            seasons = replay(log_fit, _build_terms(args, names), progress)
        summary["replay"] = {
            "products": _to_json_records(aggregate_by_product(seasons)),
            "seasons": _to_json_records(seasons),
        }
        lines += fit_report.format_replay(seasons)
    print(json.dumps(summary) if args.json else fit_report.replace_control_characters("\n".join(lines)))


def _select_outputs(args: Namespace) -> tuple[bool, bool]:
    """Return whether `args` requests a price list, and whether it requests a single-season plan."""

    def find_set_flag(flags: tuple[str, ...]) -> str:
        return next((flag for flag in flags if getattr(args, flag) is not None), "")

    needs_price_list = bool(
        args.price_list or args.brief or (find_set_flag(("ladder", "periods_left")) and not args.replay)
    )
    if not (needs_price_list or args.replay):
        return False, bool(find_set_flag((*_TERM_FLAGS, *_SINGLE_SEASON_FLAGS, "save", "table")))
    if flag := find_set_flag((*_SINGLE_SEASON_FLAGS, "so_far", "level")):
        raise InputError(
            f"--{flag.replace('_', '-')} is for one season's plan. A price list or a replay takes each product's "
            "state from the log, and its prices from --ladder. Ask for the plan in a command of its own."
        )
    return needs_price_list, bool(args.save or args.table)


@contextmanager
def _show_progress(stage: str, delay: float = 0.5) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, which is shown only on a terminal."""
    with tqdm(total=1, desc=stage, bar_format="{l_bar}{bar}| {elapsed}", disable=None, leave=False, delay=delay) as bar:
        yield lambda fraction: bar.update(fraction - bar.n)


def _fit_log_file(args: Namespace) -> LogFit:
    reading = Reading(
        {role: getattr(args, role) or None for role in ROLES if getattr(args, role) is not None},
        args.stock_is,
        args.decimal and ("." if args.decimal == "point" else ","),
        args.dates and args.dates == "day-first",
        args.sum_by,
        args.control and [name for name in args.control if name],
        args.sheet,
    )
    content = read_file(args.file)
    with _show_progress("Reading", delay=0 if len(content) > 2_000_000 else 0.5) as progress:
        sheet = read_log_sheet(content, reading.sheet)
        del content
        progress(0.4)
        sales = build_sales_log(sheet, reading)
    with _show_progress("Fitting", delay=0 if sales.rows_read > 100_000 else 0.5) as progress:
        return fit_sales(sales, Modelling(args.form, args.trend, args.pooled, args.alone), progress)


def _build_terms(args: Namespace, names: list[str]) -> Terms:
    stock, opening = (
        dict(zip(names, fit_plan.get_per_product_values(args, flag, len(names)), strict=False))
        for flag in ("inventory", "opening")
    )
    return Terms(
        horizon=args.horizon,
        periods_left=args.periods_left,
        ladder=args.ladder and parse_ladder(" ".join(args.ladder)),
        salvage=args.salvage or 0.0,
        max_rise=args.max_rise,
        max_fall=args.max_fall,
        max_changes=args.max_changes,
        discount=1.0 if args.discount is None else args.discount,
        targets=fit_plan.parse_targets(args),
        stock=stock,
        opening=opening,
        only=args.only,
        cost=args.cost_amount,
    )


def _to_json_records(table: pd.DataFrame) -> Any:
    """Convert `table` to a list of records, with None for NaN, which JSON cannot represent."""
    return json.loads(table.to_json(orient="records"))


def _run_price_list(
    args: Namespace, log_fit: LogFit, terms: Terms, summary: dict[str, Any], outputs: OutputFiles
) -> list[str]:
    with _show_progress("Pricing", delay=0 if terms.targets else 0.5) as progress:
        prices = price_list(log_fit, terms, progress)
    if args.price_list:
        outputs.write("price_list", to_csv(prices.table))
    if args.brief:
        with _show_progress("Drawing the brief", delay=0):
            outputs.write("brief", brief(prices, Path(args.file).name).encode(errors="replace"))
    summary["price_list"] = {
        "prices": _to_json_records(prices.table),
        "total_gain": prices.total_gain._asdict(),
        "targets": _to_json_records(prices.targets),
        "problems": _to_json_records(prices.problems),
        "assumptions": assumptions.describe_price_list_assumptions(prices),
    }
    return fit_report.format_price_list(prices, is_saved=bool(args.price_list or args.brief))
