"""Command-line argument parsing. The commands are implemented in `pricing.commands`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from pricing.utils.errors import InputError

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 2, 130
_COMMAND_MODULES = {"class": "classroom"}  # `class` is a Python keyword
_FORCE_HELP = "overwrite an existing file, even if it was edited or another job wrote it"
_TRAIN_ON_HELP = "train or plan on this scenario only, and evaluate on --scenarios"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def _add_run_arguments(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument(
        "scenario",
        metavar="PRESET_OR_FILE",
        help="env1 to env5, env5-printed, flats, airline, rival, substitutes, retailer, or a TOML file",
    )
    source = subparser.add_mutually_exclusive_group()
    source.add_argument(
        "--method", default="fitted-dp", help="see 'pricing methods', or FILE.py:FUNCTION (default: %(default)s)"
    )
    source.add_argument("--agent", metavar="FILE", help="evaluate a saved agent instead of a method")
    subparser.add_argument(
        "--pretrained", action="store_true", help="evaluate the method's bundled agent without training"
    )
    subparser.add_argument("--episodes", type=int, default=2000, help="the data budget (default: %(default)s)")
    subparser.add_argument(
        "--seed", type=int, default=0, help="the random seed of the data and the training (default: %(default)s)"
    )
    subparser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="a setting of the method"
    )
    subparser.add_argument("--save-agent", metavar="FILE", help="write the trained agent")
    subparser.add_argument("--table", metavar="FILE", help="write the policy table as CSV")
    subparser.add_argument("--force", action="store_true", help=_FORCE_HELP)
    subparser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    subparser.add_argument("--json", action="store_true", help="print one JSON object")


def _add_study_arguments(subparser: argparse.ArgumentParser) -> None:
    grids = ("paper", "full", "experiments", "scaling", "map")
    subparser.add_argument(
        "--grid",
        choices=grids,
        default="paper",
        help="the base grid, which --scenarios, --methods, --episodes and --seeds override",
    )
    subparser.add_argument("--scenarios", nargs="+", metavar="PRESET_OR_FILE")
    subparser.add_argument(
        "--methods", nargs="+", metavar="NAME[:OPTION=VALUE,...]", help="a name may be FILE.py[:FUNCTION]"
    )
    subparser.add_argument("--train-on", metavar="PRESET_OR_FILE", help=_TRAIN_ON_HELP)
    subparser.add_argument("--episodes", nargs="+", type=int, metavar="N", help="the data budgets, in episodes")
    subparser.add_argument("--seeds", type=int, metavar="N", help="run seeds 0 to N - 1")
    subparser.add_argument(
        "--out",
        default="study.csv",
        metavar="FILE",
        help="the results file, which is resumed if it exists (default: %(default)s)",
    )
    subparser.add_argument(
        "--force", action="store_true", help="overwrite a file that is write-protected or is not a study"
    )
    subparser.add_argument(
        "--workers", type=int, default=-1, metavar="N", help="the number of worker processes (default: all cores)"
    )
    subparser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _add_grade_arguments(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument(
        "directory", metavar="DIRECTORY", help="a directory with one Python file or subdirectory for each student"
    )
    subparser.add_argument("--scenarios", nargs="+", default=["env1"], metavar="PRESET_OR_FILE", help="default: env1")
    subparser.add_argument("--train-on", metavar="PRESET_OR_FILE", help=_TRAIN_ON_HELP)
    subparser.add_argument("--episodes", type=int, default=2000, help="a learner's data budget (default: %(default)s)")
    subparser.add_argument("--seeds", type=int, default=1, metavar="N", help="run learners on seeds 0 to N - 1")
    subparser.add_argument(
        "--time-limit",
        type=float,
        default=60,
        metavar="SECONDS",
        help="the timeout for each student (default: %(default)s)",
    )
    subparser.add_argument("--function", metavar="NAME", help="grade only the method of this name")
    subparser.add_argument(
        "--learners-only", action="store_true", help="do not rank planners, which receive the true demand model"
    )
    subparser.add_argument("--out", default="gradebook.csv", metavar="FILE", help="default: %(default)s")
    subparser.add_argument("--force", action="store_true", help=_FORCE_HELP)
    subparser.add_argument(
        "--no-sandbox", action="store_true", help="let students' code read and write all that you can"
    )
    subparser.add_argument(
        "--workers",
        type=int,
        default=-1,
        metavar="N",
        help="the number of students graded in parallel (default: all cores)",
    )


def _add_measure_argument(subparser: argparse.ArgumentParser, choices: tuple[str, ...]) -> None:
    subparser.add_argument(
        "--measure",
        type=lambda name: name.replace("-", "_"),
        choices=choices,
        default="reward",
        help="default: %(default)s",
    )


def _add_summarize_arguments(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument("file", metavar="FILE", help="a CSV from 'pricing study'")
    _add_measure_argument(subparser, ("reward", "gap", "learning_regret"))
    subparser.add_argument(
        "--baseline", metavar="NAME[:OPTION=VALUE,...]", help="add paired differences from this method"
    )
    subparser.add_argument("--episodes", nargs="+", type=int, metavar="N", help="include only these budgets")
    subparser.add_argument(
        "--format",
        type=str.lower,
        choices=("text", "csv", "latex"),
        help="default: csv or latex if --out ends in .csv or .tex, otherwise text",
    )
    subparser.add_argument("--out", metavar="FILE", help="write the table instead of printing it")
    subparser.add_argument("--force", action="store_true", help=_FORCE_HELP)


def _add_plot_arguments(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument("file", metavar="FILE", help="a CSV from 'pricing study'")
    subparser.add_argument("--out", default="figures", metavar="DIRECTORY", help="default: %(default)s")
    subparser.add_argument(
        "--format", type=str.lower, choices=("pdf", "svg", "png"), default="pdf", help="default: %(default)s"
    )
    _add_measure_argument(subparser, ("reward", "revenue", "gap", "learning_regret"))
    subparser.add_argument(
        "--episodes-used", action="store_true", help="plot the episodes actually used instead of the requested budgets"
    )
    subparser.add_argument("--force", action="store_true", help=_FORCE_HELP)


def _add_custom_methods_argument(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument("--methods", nargs="+", default=[], metavar="FILE.py", help="add the methods in these files")


def _add_fit_arguments(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel file")
    subparser.add_argument("--json", action="store_true", help="print one JSON object")
    input_group = subparser.add_argument_group("reading the file (inferred unless given; '' leaves a column unused)")
    for role in ("price", "units", "revenue", "period", "product", "store", "season", "stock"):
        input_group.add_argument(f"--{role}", metavar="COLUMN")
    input_group.add_argument("--name", metavar="COLUMN", help="the product's description, beside its SKU")
    input_group.add_argument("--full-price", metavar="COLUMN", help="the price before any markdown")
    input_group.add_argument(
        "--cost", metavar="COLUMN_OR_AMOUNT", help="the unit cost; an amount may be a percentage, such as 40%%"
    )
    for form in ("percent", "amount"):
        input_group.add_argument(
            f"--{form}-off", metavar="COLUMN", help="a discount that is still to come off the price"
        )
    input_group.add_argument(
        "--control", nargs="+", action="extend", metavar="COLUMN", help="use only these columns as control variables"
    )
    input_group.add_argument(
        "--sum-by", choices=("day", "week", "month"), help="aggregate the rows into periods of this length"
    )
    input_group.add_argument("--sheet", metavar="NAME", help="the sheet to read from an Excel workbook")
    input_group.add_argument(
        "--stock-is", choices=("before", "after"), help="whether stock is counted before or after the sales in its row"
    )
    input_group.add_argument("--decimal", choices=("point", "comma"))
    input_group.add_argument("--dates", choices=("day-first", "month-first"))
    model_group = subparser.add_argument_group("the fit")
    model_group.add_argument("--form", choices=("linear", "exponential", "elasticity", "logit", "table"))
    model_group.add_argument("--trend", choices=("growth", "none"))
    model_group.add_argument("--pooled", action="store_true", help="fit one demand level for all seasons")
    model_group.add_argument(
        "--alone", action="store_true", help="fit each product separately, without partial pooling"
    )
    model_group.add_argument("--only", nargs="+", metavar="PRODUCT", help="use only these products")
    level_group = model_group.add_mutually_exclusive_group()
    level_group.add_argument("--level", metavar="SEASON", help="plan for the demand level of SEASON, or for 'median'")
    level_group.add_argument(
        "--so-far", nargs="+", metavar="PRICE:UNITS", help="estimate the demand level from the current season's sales"
    )
    model_group.add_argument(
        "--hidden-level", action="store_true", help="learn the latent demand level while selling, also for --table"
    )
    list_group = subparser.add_argument_group("every product, from where the log ends")
    list_group.add_argument("--price-list", metavar="FILE", help="write each product's next price as CSV")
    list_group.add_argument("--brief", metavar="FILE", help="write the price list as one printable HTML page")
    list_group.add_argument(
        "--replay", action="store_true", help="backtest the pricing policy on the log's past seasons"
    )
    list_group.add_argument("--periods-left", type=int, metavar="N", help="the number of periods until selling ends")
    list_group.add_argument(
        "--ladder", nargs="+", metavar="PERCENT", help="the allowed prices, as percentages off the full one"
    )
    plan_group = subparser.add_argument_group(
        "settings of the price list, or of one season's plan (an AMOUNT may be a percentage: 10%)"
    )
    plan_group.add_argument("--inventory", nargs="+", type=float, metavar="N", help="the stock of each product")
    plan_group.add_argument("--horizon", type=int, metavar="T")
    plan_group.add_argument("--salvage", metavar="AMOUNT", help="the salvage value of an unsold unit")
    plan_group.add_argument("--target", action="append", metavar="PERIOD:REVENUE:MU[:FEE]")
    plan_group.add_argument(
        "--prices", metavar="MIN:MAX:COUNT", help="the price grid, which may be wider than the observed range"
    )
    plan_group.add_argument(
        "--today", metavar="PERIOD:STOCK:REVENUE", help="the current state, with one STOCK for each product"
    )
    plan_group.add_argument("--discount", type=float, help="the discount factor per period, at most 1")
    plan_group.add_argument(
        "--opening", nargs="+", type=float, metavar="PRICE", help="the price in period 1, for each product"
    )
    plan_group.add_argument(
        "--max-rise", metavar="AMOUNT", help="the largest price rise from one period to the next; 0 forbids rises"
    )
    plan_group.add_argument(
        "--max-fall", metavar="AMOUNT", help="the largest price cut from one period to the next; 0 forbids cuts"
    )
    plan_group.add_argument(
        "--max-changes", type=int, metavar="N", help="the maximum number of price changes in a season"
    )
    plan_group.add_argument(
        "--last-price",
        nargs="+",
        type=float,
        metavar="PRICE",
        help="the price in the period before --today, for each product",
    )
    plan_group.add_argument(
        "--changes-left",
        nargs="+",
        type=int,
        metavar="N",
        help="the number of price changes left at --today, for each product",
    )
    plan_group.add_argument("--save", metavar="FILE", help="write the scenario as TOML")
    plan_group.add_argument("--table", metavar="FILE", help="write the price table as CSV")
    plan_group.add_argument("--force", action="store_true", help=_FORCE_HELP)


def _add_class_arguments(subparser: argparse.ArgumentParser) -> None:
    _add_custom_methods_argument(subparser)
    subparser.add_argument("--port", "--server.port", type=int, default=8501, help="default: %(default)s")
    subparser.add_argument(
        "--address", "--server.address", default="0.0.0.0", help="the address to listen on (default: all interfaces)"
    )
    subparser.add_argument(
        "--shown-address", metavar="URL", help="the URL that students type, if the detected one is wrong"
    )
    subparser.add_argument(
        "--no-browser", "--server.headless", nargs="?", const="true", default="false", metavar="true"
    )


def build_parser() -> argparse.ArgumentParser:
    root_parser = _Parser(
        prog="pricing",
        description="Finite-horizon dynamic pricing: dynamic programming (DP) against reinforcement learning."
        " A scenario has one or more typologies. A typology is a product type with its own stock,"
        " prices and demand. The penalty μ is the cost per unit of revenue short of a target.",
    )
    commands = root_parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_custom_methods_argument(
        commands.add_parser("app", help="open the explorer; other flags go to 'streamlit run'")
    )
    _add_class_arguments(
        commands.add_parser("class", help="serve a live class on the local network, and print the host's link")
    )
    _add_run_arguments(commands.add_parser("run", help="fit, solve or train one method, and evaluate it"))
    _add_study_arguments(commands.add_parser("study", help="run a grid of scenarios, methods, budgets and seeds"))
    _add_fit_arguments(commands.add_parser("fit", help="fit demand to a sales log, and price from it"))
    _add_plot_arguments(commands.add_parser("plot", help="draw the paper's figures from a study"))
    _add_summarize_arguments(commands.add_parser("summarize", help="tabulate a study, with confidence intervals"))
    _add_grade_arguments(commands.add_parser("grade", help="rank a directory of students' methods"))
    _add_custom_methods_argument(commands.add_parser("methods", help="list the methods"))
    pretrain = commands.add_parser("pretrain", help="rebuild the bundled agents")
    pretrain.add_argument("--methods", nargs="+", metavar="NAME")
    pretrain.add_argument("--presets", nargs="+", metavar="NAME")
    pretrain.add_argument(
        "--out", metavar="DIRECTORY", help="the output directory (default: overwrite the bundled agents)"
    )
    pretrain.add_argument("--force", action="store_true", help=_FORCE_HELP)
    commands.add_parser("compile", help="compile the kernels now, so that the first answer is quick")
    return root_parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        # On Windows, redirected output defaults to a code page that cannot encode Greek letters.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        args, unknown_args = build_parser().parse_known_args(argv)
        if unknown_args and args.command != "app":
            raise InputError(f"unrecognised arguments: {' '.join(unknown_args)} (see 'pricing {args.command} --help')")
        args.extra = unknown_args
        return int(
            import_module(f"pricing.commands.{_COMMAND_MODULES.get(args.command, args.command)}").main(args) or 0
        )
    except InputError as error:
        print(f"pricing: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
