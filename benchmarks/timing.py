"""Time function calls and format durations."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ResultRow = tuple[str, str]


def time_call(function: Callable[[], Any], repeats: int = 5, time_budget: float = 3.0) -> tuple[float, Any]:
    """Return the median seconds of up to `repeats` calls, and the last call's result.

    No further call starts once the calls have taken `time_budget` seconds in total.
    """
    durations: list[float] = []
    while len(durations) < repeats and sum(durations) < time_budget:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def get_checkouts() -> list[Path]:
    """Return this checkout, and the one that PRICING_BASELINE names, if any."""
    return [Path(__file__).parents[1], *map(Path, filter(None, [os.environ.get("PRICING_BASELINE")]))]


def format_ratio(seconds: float, baseline_seconds: float | None = None) -> str:
    if baseline_seconds is None:
        return format_duration(seconds)
    ratio = f"{baseline_seconds / seconds:.1f} times as fast as" if seconds else "before the release, against"
    return f"{format_duration(seconds)}: {ratio} the baseline's {format_duration(baseline_seconds)}"
