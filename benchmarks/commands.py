"""Each command is timed with its start-up and without a cache, on the same three sizes as the functions."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

import pricing
from benchmarks.scenarios import INVENTORY_SIZES, LOG_ROW_COUNTS, build_resort_scenario, write_sales_log
from benchmarks.timing import ResultRow, format_duration, time_call

STUDENT_COUNT = 10


def _run_command(*arguments: object) -> int:
    """Run `pricing` with `arguments` and return its peak resident memory in bytes."""
    process = psutil.Popen(
        [sys.executable, "-m", "pricing", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak_bytes = 0
    while True:
        try:
            assert process.wait(0.01) == 0
            return peak_bytes
        except psutil.TimeoutExpired:
            peak_bytes = max(peak_bytes, process.memory_info().rss)


def measure_commands(case: str, commands: list[tuple[object, ...]], repeats: int = 3) -> ResultRow:
    measurements = [time_call(lambda command=command: _run_command(*command), repeats, 2) for command in commands]
    return (
        case,
        f"{' / '.join(format_duration(duration) for duration, _ in measurements)}; "
        f"at most {max(peak_bytes for _, peak_bytes in measurements) / 1e6:.0f} MB",
    )


def measure() -> Iterator[ResultRow]:
    for command in ("compile", "--help", "methods"):
        yield measure_commands(f"`pricing {command}`", [(command,)])
    with tempfile.TemporaryDirectory() as temp_directory:
        scenario_paths = [Path(temp_directory) / f"{units}.toml" for units in INVENTORY_SIZES]
        for path, units in zip(scenario_paths, INVENTORY_SIZES, strict=True):
            path.write_text(pricing.to_toml(build_resort_scenario(units)))
        for method in ("optimal", "fitted-dp", "ppo"):
            yield measure_commands(
                f"`pricing run --method {method}`",
                [("run", path, "--method", method, "--no-cache") for path in scenario_paths],
            )
        pretrain_commands = [("pretrain", "--methods", "a2c", "--presets", "env1", "--out", temp_directory)]
        yield measure_commands("`pricing pretrain`, one agent", pretrain_commands, 1)
        grid_options = ("--methods", "fitted-dp", "--episodes", 40, 400, "--seeds", 2)
        yield measure_commands(
            "`pricing study`, 4 runs of `fitted-dp`",
            [
                ("study", "--scenarios", path, *grid_options, "--out", path.with_suffix(".csv"))
                for path in scenario_paths
            ],
            1,
        )
        yield measure_commands(
            "`pricing plot`",
            [("plot", path.with_suffix(".csv"), "--out", Path(temp_directory) / "figures") for path in scenario_paths],
        )
        (submission_directory := Path(temp_directory) / "class").mkdir()
        for student_index in range(STUDENT_COUNT):
            (submission_directory / f"{student_index}.py").write_text(
                f"import pricing\nmine = pricing.planner(lambda _: lambda *_: {70 + 5 * student_index})"
            )
        output_options = ("--out", Path(temp_directory) / "marks.csv")
        yield measure_commands(
            f"`pricing grade`, {STUDENT_COUNT} students",
            [("grade", submission_directory, "--scenarios", path, *output_options) for path in scenario_paths],
            1,
        )
        yield measure_commands(
            "`pricing fit`",
            [
                ("fit", write_sales_log(Path(tempfile.mkdtemp(dir=temp_directory)), row_count))
                for row_count in LOG_ROW_COUNTS
            ],
        )
