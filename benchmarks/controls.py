"""Every slider, list, switch, box and row of buttons that a page opens with, each used once, timed as for the pages.

Controls are discovered in the browser, so a new one needs no code here. The sidebar's expanders are opened first.
A control that changes nothing else on the page counts as 0.
"""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.pages import measure_latency, reset_scenario
from benchmarks.scenarios import INVENTORY_SIZES, build_resort_scenario
from benchmarks.timing import ResultRow, format_duration
from pricing.ui.shared.links import Experiment, to_query
from pricing.ui.shared.page import MENU
from tests.helpers.browser_driver import (
    click_toggle,
    drag_slider,
    find_widget,
    launch_chromium,
    open_in_new_context,
    run_app_server,
    wait_until_idle,
)

SLOWEST_REPORTED_COUNT = 3
AUTOPLAY_LABEL = "Autoplay"


def _select_other_option(page: Any, test_id: str, label: str) -> None:
    select_box = find_widget(page, test_id, label)
    select_box.evaluate("box => box.scrollIntoView({block: 'center'})")
    page.wait_for_timeout(200)
    select_box.get_by_role("button", name="Open", exact=True).click()
    page.locator("[role=option]:not([aria-selected=true])").last.click()
    if test_id == "stMultiSelect":
        page.evaluate("document.activeElement.blur()")


def _increment_number_input(page: Any, label: str) -> None:
    number_input = find_widget(page, "stNumberInput", label).locator("input")
    number_input.press("ArrowUp")
    number_input.press("Enter")


_WIDGET_ACTIONS: dict[str, Callable[[Any, str], object]] = {
    "stSlider": lambda page, label: drag_slider(page, label, 0.62),
    "stNumberInput": _increment_number_input,
    "stButtonGroup": lambda page, label: find_widget(page, "stButtonGroup", label).locator("button").last.click(),
    "stCheckbox": click_toggle,
    "stMultiSelect": lambda page, label: _select_other_option(page, "stMultiSelect", label),
    "stSelectbox": lambda page, label: _select_other_option(page, "stSelectbox", label),
}


def _measure_control_latencies(page: Any, region: str) -> dict[str, float]:
    """Return each control's latency. Controls are used in reverse order, so the scenario changes last."""
    latencies = {}
    for test_id, action in _WIDGET_ACTIONS.items():
        visible_widgets = page.get_by_test_id(region).get_by_test_id(test_id).filter(visible=True)
        for label in reversed(visible_widgets.get_by_test_id("stWidgetLabel").locator("p").all_text_contents()):
            control = find_widget(page, test_id, label)
            if label != AUTOPLAY_LABEL and control.is_visible() and not control.locator(":disabled").count():
                latencies[label] = measure_latency(page, partial(action, page, label))
                if label == "Type exact values":
                    measure_latency(page, partial(action, page, label))
                if region == "stSidebar":
                    reset_scenario(page)
    return latencies


def _format_latencies(latencies: dict[str, float]) -> str:
    slowest = ", ".join(
        f"{name} {format_duration(latencies[name])}"
        for name in sorted(latencies, key=latencies.get)[::-1][:SLOWEST_REPORTED_COUNT]
    )
    return f"{len(latencies)} used: median {format_duration(statistics.median(latencies.values()))}; slowest {slowest}"


def measure() -> Iterator[ResultRow]:
    queries = {
        "Env 2": "preset=env2",
        f"{INVENTORY_SIZES[-1]} units": urlencode(to_query(Experiment(build_resort_scenario(INVENTORY_SIZES[-1])))),
    }
    with (
        run_app_server(Path(os.environ["PRICING_CACHE"])) as (base_url, _),
        launch_chromium(optimize_scripts=True) as browser,
    ):
        for market, query in queries.items():
            page = open_in_new_context(browser, f"{base_url}/?{query}")
            for expander in page.locator("[data-testid=stSidebar] details:not([open]) > summary").element_handles():
                expander.click()
            wait_until_idle(page)
            yield f"The sidebar, on {market}", _format_latencies(_measure_control_latencies(page, "stSidebar"))
            page.context.close()
            for name, (script, _) in MENU.items():
                page = open_in_new_context(
                    browser, f"{base_url}/{'' if name == 'Explore' else Path(script).stem}?{query}"
                )
                if latencies := _measure_control_latencies(page, "stMain"):
                    yield f"{name}, on {market}", _format_latencies(latencies)
                page.context.close()
