"""The `pricing study` command, which runs or resumes a grid of experiments."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace

from tqdm import tqdm

from pricing.commands.outputs import load_named_scenario
from pricing.study.grid import build_named_grid
from pricing.study.measure import Row
from pricing.study.resume import MixedCodeWarning
from pricing.study.runner import run_study
from pricing.study.summary_table import format_overview


def main(args: Namespace) -> int:
    grid = build_named_grid(args.grid)
    grid = replace(
        grid,
        scenarios=[load_named_scenario(name) for name in args.scenarios] if args.scenarios else grid.scenarios,
        methods=args.methods or grid.methods,
        budgets=args.episodes or grid.budgets,
        seeds=grid.seeds if args.seeds is None else range(args.seeds),
        train_on=load_named_scenario(args.train_on) if args.train_on else None,
    )
    finished_rows: list[Row] = []
    bar_format = "{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}"
    with tqdm(
        total=1, bar_format=bar_format, delay=0.5, smoothing=0, mininterval=0.2 if sys.stderr.isatty() else 10
    ) as bar:

        def print_line(text: str) -> None:
            bar.delay = 0  # writing draws the bar, and tqdm ends a bar's line only after its delay
            bar.write(text, sys.stderr)

        def update_progress(done: float, total: float, rows: list[Row]) -> None:
            finished_rows.extend(rows)
            for row in rows:
                if row.get("error"):
                    run_label = f"{row['scenario']}, {row['method']}, {row['episodes']} episodes, seed {row['seed']}"
                    print_line(f"Failed: {run_label}: {row['error']}")
            bar.set_postfix_str(f"{len(finished_rows):,} runs", refresh=False)
            bar.update(min(done / total, 1) - bar.n)

        try:
            with warnings.catch_warnings(action="once", category=MixedCodeWarning):
                warnings.showwarning = lambda message, *_, **__: print_line(f"pricing: {message}")
                runs = run_study(grid, args.out, args.workers, args.scheduler, update_progress, args.force)
        except KeyboardInterrupt:
            print_line(f"Interrupted. Finished runs are in {args.out}; the same command resumes.")
            raise
    failure_count = sum(bool(row.get("error")) for row in finished_rows)
    if overview := format_overview(runs):
        print(f"{overview}'pricing summarize' gives every budget, and differences from a baseline.\n")
    print(
        f"{args.out} holds {len(runs):,} runs. "
        f"This command ran {len(finished_rows):,}, of which {failure_count:,} failed."
    )
    return 1 if failure_count else 0
