"""In Chromium at 1280 x 720, how the charts follow a slider, with Optimal, Fitted DP and PPO. No value is cached.

If PRICING_BASELINE names a checkout of another version, each measurement is repeated there, and the ratio is given.
"""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.timing import ResultRow, format_ratio, get_checkouts
from tests.helpers.browser_driver import find_widget, launch_chromium, load_page, run_app_server, wait_until_idle

# Records the release, when charts become current, and how often the violins are drawn. Streamlit's own charts,
# which a baseline may have, are current after their last change.
_TIMING_SCRIPT = """() => {
    window.times = {release: 0, updates: [], violinCount: 0};
    addEventListener('pointerdown', () => times.updates = [0], true);
    const isCurrent = ({target, attributeName, oldValue}) => attributeName == 'aria-busy'
        ? oldValue == 'true' && target.ariaBusy == 'false' && target.querySelector('.chart')
        : target.parentElement?.closest('[data-testid=stVegaLiteChart]');
    new MutationObserver(changes => changes.some(isCurrent)
        && requestAnimationFrame(() => setTimeout(() => times.updates.push(performance.now()))))
        .observe(document.querySelector('[data-testid=stMain]'),
            {subtree: true, childList: true, attributeOldValue: true, attributeFilter: ['d', 'fill', 'aria-busy']});
    const {clearRect} = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.clearRect = function (...area) {
        times.violinCount += !!this.canvas.closest('.st-key-part-violins');
        clearRect.apply(this, area);
    };
}"""
_RELEASE_SCRIPT = "addEventListener('pointerup', event => event.isTrusted && (times.release = event.timeStamp), true)"
_METHODS = "methods=optimal,fitted-dp,ppo"
_CASES = {
    "Env 1": ("?preset=env1", ("Demand level α", "Stock N")),
    "Env 2": ("?preset=env2", ("Penalty μ", "Demand level α")),
    "Env 3": ("?preset=env3", ("Penalty μ", "Demand level α")),
    "Env 4": ("?preset=env4", ("Penalty μ", "Demand level α")),
    "Env 5": ("?preset=env5", ("Demand level α", "Stock N")),
    "flats": ("?preset=flats", ("Fee for a miss",)),
    "retailer": ("?preset=retailer", ("Level spread",)),
    "What if": ("what_if?preset=env2", ("Revenue target",)),
}
FRACTIONS, POINTER_INTERVAL_SECONDS = (0.62, 0.36, 0.75), 1 / 60


def _drag(page: Any, label: str, fraction: float, step_count: int) -> None:
    """Move a slider's thumb at 60 pointer events a second, and release it at once."""
    slider = find_widget(page, "stSlider", label)
    slider.evaluate("slider => slider.scrollIntoView({block: 'center'})")
    box, thumb = slider.bounding_box(), slider.get_by_test_id("stSliderThumbValue").locator("..").bounding_box()
    start_x, y = thumb["x"] + thumb["width"] / 2, thumb["y"] + thumb["height"] / 2
    page.mouse.move(start_x, y)
    page.mouse.down()
    for step in range(1, step_count + 1):
        deadline = time.perf_counter() + POINTER_INTERVAL_SECONDS
        page.mouse.move(start_x + (box["x"] + fraction * box["width"] - start_x) * step / step_count, y)
        time.sleep(max(deadline - time.perf_counter(), 0) * (step < step_count))
    page.mouse.up()


def _measure_release(page: Any, labels: tuple[str, ...]) -> float:
    latencies = []
    for label in labels:
        for fraction in FRACTIONS:
            _drag(page, label, fraction, 20)
            time.sleep(1.5)  # polling the page would occupy one of the two cores
            wait_until_idle(page, 150)
            latencies.append(max(page.evaluate("times.updates.at(-1) - times.release") / 1000, 0))
    return statistics.median(latencies)


def _measure_update_rate(page: Any) -> float:
    """Return complete updates a second while Penalty μ crosses its range in three seconds."""
    start_time = time.perf_counter()
    _drag(page, "Penalty μ", 0.98, 160)
    return float(page.evaluate("times.violinCount") / (time.perf_counter() - start_time))


def _open_page(browser: Any, url: str) -> Any:
    page = browser.new_context().new_page()
    page.add_init_script(_RELEASE_SCRIPT)
    load_page(page, f"{url}&{_METHODS}")
    page.evaluate(_TIMING_SCRIPT)
    return page


def _measure_first_start(browser: Any, checkout: Path, directory: Path) -> float:
    page, start_time = browser.new_page(viewport={"width": 1280, "height": 720}), time.perf_counter()
    with run_app_server(
        directory, cwd=checkout, PYTHONPATH=str(checkout), NUMBA_CACHE_DIR=str(directory / "numba")
    ) as (url, _):
        page.goto(url)
        page.get_by_text("Revenue after period").first.wait_for(timeout=120_000)
        elapsed_seconds = time.perf_counter() - start_time
    page.close()
    return elapsed_seconds


def measure() -> Iterator[ResultRow]:
    directory, checkouts = Path(os.environ["PRICING_CACHE"]), get_checkouts()
    with launch_chromium(optimize_scripts=True) as browser, ExitStack() as stack:
        urls = [
            stack.enter_context(run_app_server(directory / str(index), cwd=path, PYTHONPATH=str(path)))[0]
            for index, path in enumerate(checkouts)
        ]
        page = _open_page(browser, f"{urls[0]}/?preset=env2")
        yield "Updates during a drag of Penalty μ on Env 2", f"{_measure_update_rate(page):.1f} a second"
        page.context.close()
        for name, (query, labels) in _CASES.items():
            latencies = []
            for url in urls:
                page = _open_page(browser, f"{url}/{query}")
                latencies.append(_measure_release(page, labels))
                page.context.close()
            yield f"Release to final chart, {name}", format_ratio(*latencies)
        stack.close()
        durations = [
            _measure_first_start(browser, path, directory / f"cold{index}") for index, path in enumerate(checkouts)
        ]
        yield "First charts after a first start", format_ratio(*durations)
