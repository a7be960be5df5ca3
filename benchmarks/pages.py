"""In Chromium at 1280 x 720, from releasing a control to the last change on the page. Slider values are not cached."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlencode

import psutil

from benchmarks.scenarios import INVENTORY_SIZES, build_resort_scenario, write_catalogue_log, write_sales_log
from benchmarks.timing import ResultRow, format_duration
from pricing.model.files import PRESETS
from pricing.ui.shared.links import Experiment, to_query
from pricing.ui.shared.page import MENU
from tests.helpers.browser_driver import (
    drag_slider,
    launch_chromium,
    open_in_new_context,
    run_app_server,
    select_dropdown_option,
    wait_until_idle,
)

_TIMING_SCRIPT = """() => {
    window.times = {input: 0, change: 0, chart: 0};
    for (const kind of ['pointerup', 'keydown']) addEventListener(kind, () => times.input = performance.now(), true);
    const inMain = change => change.target.parentElement?.closest('[data-testid=stMain]');
    const inChart = change => change.target.parentElement?.closest('.vega-embed');
    new MutationObserver(changes => {
        if (changes.some(inMain)) times.change = performance.now();
        if (times.chart < times.input && changes.some(inChart)) times.chart = performance.now();
    })
        .observe(document.body, {subtree: true, childList: true, characterData: true,
            attributeFilter: ['d', 'fill', 'aria-label']});
}"""
SLIDER_FRACTIONS = (0.8, 0.92)
SLIDER_LABELS = (
    "Cross-price sensitivity",
    "Substitution",
    "Level spread",
    "Penalty μ",
    "Revenue target",
    "Target period τ",
    "Stock N",
    "Demand level α",
    "Price sensitivity β",
    "Growth g",
    "Periods T",
    "Data budget (episodes)",
)


def measure_latency(page: Any, action: Callable[[], object]) -> float:
    if not page.evaluate("'times' in window"):
        page.evaluate(_TIMING_SCRIPT)
    action()
    # Sleep first, because polling the page would occupy one of the two cores.
    time.sleep(0.6)
    wait_until_idle(page, 300)
    return max(page.evaluate("times.change - times.input") / 1000, 0)


def _measure_slider(page: Any, label: str, fractions: tuple[float, ...] = SLIDER_FRACTIONS) -> float:
    return statistics.median(
        measure_latency(page, partial(drag_slider, page, label, fraction)) for fraction in fractions
    )


def _measure_click(page: Any, name: str, role: str | None = None) -> ResultRow:
    locator = (
        page.get_by_role(role, name=re.compile(f"(?<!Help for ){re.escape(name)}"))
        if role
        else page.get_by_text(name, exact=True)
    )
    return name, format_duration(measure_latency(page, locator.first.click))


def _format_rows(rows: list[ResultRow]) -> str:
    return "; ".join(" ".join(row) for row in rows)


def _measure_explorer(browser: Any, base_url: str) -> Iterator[ResultRow]:
    for preset in PRESETS:
        page = open_in_new_context(browser, f"{base_url}/?preset={preset}")
        latencies = {}
        for label in [
            label
            for label in SLIDER_LABELS
            if page.get_by_test_id("stSlider").filter(has_text=label, visible=True).count()
        ]:
            latencies[label] = _measure_slider(page, label)
            reset_scenario(page)
        slowest_label = max(latencies, key=latencies.__getitem__)
        yield (
            f"Sliders on {preset}",
            f"median {format_duration(statistics.median(latencies.values()))}; "
            f"slowest {format_duration(latencies[slowest_label])} ({slowest_label})",
        )
        if preset in ("env2", "env3", "rival", "retailer"):
            rows = [_measure_click(page, name) for name in ("Value", "Bid price", "Price")]
            rows += [
                _measure_click(page, name, "tab")
                for name in (
                    "Why this price?",
                    "Revenue curves",
                    "Regret",
                    "One season",
                    "Fitted demand",
                    "Data budget",
                )
            ]
            yield f"Other controls on {preset}", _format_rows(rows)
        page.context.close()


def _measure_inventory_sizes(browser: Any, base_url: str) -> Iterator[ResultRow]:
    latencies = []
    for units in INVENTORY_SIZES:
        page = open_in_new_context(
            browser,
            f"{base_url}/?{urlencode(to_query(Experiment(build_resort_scenario(units), ('optimal', 'fitted-dp'))))}",
        )
        latencies.append(format_duration(_measure_slider(page, "Penalty μ")))
        page.context.close()
    yield "Penalty μ on 4 / 40 / 400 units", " / ".join(latencies)


def reset_scenario(page: Any) -> None:
    if (button := page.locator("[class*=st-key-reset] button:visible")).is_enabled():
        button.click()
        wait_until_idle(page, 150)


def _measure_other_pages(page: Any, directory: Path) -> Iterator[ResultRow]:
    measurements: dict[str, Callable[[], list[ResultRow]]] = {
        "Play": lambda: [_measure_click(page, name, "button") for name in ("Sell in period 1", "Step", "Restart")],
        "What if": lambda: [
            _read_first_chart_latency(page),
            (
                "How often should the target be met?",
                format_duration(_measure_slider(page, "How often should the target be met?", (0.3,))),
            ),
            ("Demand level α", format_duration(_measure_slider(page, "Demand level α", (0.7,)))),
            _read_first_chart_latency(page),
            (
                "a new parameter",
                format_duration(
                    measure_latency(page, partial(select_dropdown_option, page, "Sweep", "Revenue target"))
                ),
            ),
            _read_first_chart_latency(page),
        ],
        "Class": list,
        "Lessons": list,
        "Study": lambda: [
            _measure_click(page, name)
            for name in (
                "Ours",
                "Really used",
                "Violins",
                "The paper's claims",
                "Experiments",
                "Training time",
                "When RL wins",
                "Scaling",
            )
        ],
        "Your data": lambda: [
            _measure_click(page, "Try the example"),
            *(_measure_click(page, name, "tab") for name in ("One product", "Replay", "Price list")),
            _measure_upload(page, "a log of 100,000 rows", write_sales_log(directory, 100_000)),
            _measure_upload(page, "one of 200 products", write_catalogue_log(directory)),
        ],
        "Train": lambda: [_measure_training_start(page)],
    }
    assert set(measurements) == set(MENU) - {"Explore"}
    for name, measure_controls in measurements.items():
        yield name, _format_rows([("first load", _measure_click(page, name, "link")[1]), *measure_controls()])


def _read_first_chart_latency(page: Any) -> ResultRow:
    return "its first points", format_duration(page.evaluate("times.chart - times.input") / 1000)


def _measure_upload(page: Any, name: str, path: Path) -> ResultRow:
    def upload_file() -> None:
        page.evaluate("times.input = performance.now()")
        page.locator("input[type=file]").set_input_files(path)

    return name, format_duration(measure_latency(page, upload_file))


def _measure_training_start(page: Any) -> ResultRow:
    page.wait_for_timeout(6000)
    start_time = time.perf_counter()
    page.locator(".st-key-train button:visible").click()
    page.get_by_text(re.compile(r"PPO #1, [\d,]+ episodes")).first.wait_for()
    return "from Train to the first point, 6 s after opening", format_duration(time.perf_counter() - start_time)


@contextmanager
def _start_server_and_page(browser: Any, directory: Path) -> Iterator[tuple[Any, str, Any, str]]:
    """Start a server and yield its first page, URL, process and formatted load times."""
    page, start_time = browser.new_page(viewport={"width": 1280, "height": 720}), time.perf_counter()
    with run_app_server(directory) as (base_url, process):
        page.goto(base_url)
        page.get_by_text("meets target").first.wait_for(timeout=120_000)
        metrics_latency = time.perf_counter() - start_time
        page.get_by_text("Revenue after period").first.wait_for()
        yield (
            page,
            base_url,
            process,
            f"figures {format_duration(metrics_latency)}; charts {format_duration(time.perf_counter() - start_time)}",
        )


def measure() -> Iterator[ResultRow]:
    directory = Path(os.environ["PRICING_CACHE"])
    with launch_chromium(optimize_scripts=True) as browser:
        with (
            patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / "numba")),
            _start_server_and_page(browser, directory / "cold") as cold_start,
        ):
            yield "From starting the server with nothing compiled", cold_start[-1]
            cold_start[0].close()
        with _start_server_and_page(browser, directory) as (page, base_url, process, load_times):
            yield "From starting the server", load_times
            yield from _measure_explorer(browser, base_url)
            yield (
                "The server's memory after all presets",
                f"{psutil.Process(process.pid).memory_info().rss / 1e6:.0f} MB",
            )
            yield from _measure_inventory_sizes(browser, base_url)
            yield from _measure_other_pages(page, directory)
