"""The `pricing grade` command, which ranks students' submitted methods."""

import math
from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

from pricing.commands.outputs import OutputFiles, load_named_scenario
from pricing.study.gradebook import grade, list_submitted_files
from pricing.tabular_io.writing import to_csv


def main(args: Namespace) -> None:
    submitted_files = [
        path for path in list_submitted_files(args.directory) if path.resolve() != Path(args.out).resolve()
    ]
    input_paths = [*args.scenarios, args.train_on, *submitted_files]
    outputs = OutputFiles(args, {"gradebook": args.out}, input_paths, map(str, submitted_files))
    scenarios = [load_named_scenario(name) for name in args.scenarios]
    with tqdm(unit=" students", disable=None, leave=False) as bar:

        def update_progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        table = grade(
            args.directory,
            scenarios,
            args.episodes,
            args.seeds,
            args.time_limit,
            load_named_scenario(args.train_on) if args.train_on else None,
            args.function,
            args.learners_only,
            args.workers,
            update_progress,
            not args.no_sandbox,
        )
    outputs.write("gradebook", to_csv(table))
    for row in table.itertuples():
        rank, outcome = (
            ("", row.error) if row.error else (row.rank, f"{row.score:.2f}% of the optimum, as a {row.kind}")
        )
        if not (row.error or math.isnan(row.learning_regret)):
            outcome += f", with a learning regret of {row.learning_regret:,.2f}"
        line = f"{rank:>4}  {f'{row.student} {row.method}':30}  {outcome}"
        print("".join(filter(str.isprintable, line)))
    print(f"{args.out} has {table['rank'].count():,} ranked, and {table['rank'].isna().sum():,} with an error.")
