"""Every page at projector and phone sizes: no clipped or overlapping text, and no scientific notation."""

import os
from pathlib import Path
from urllib.parse import urlencode

import pytest

import pricing
from benchmarks.scenarios import build_apartment_scenario
from pricing.model.files import PRESETS
from pricing.ui.shared.controls import slugify
from pricing.ui.shared.links import Experiment, to_query
from pricing.ui.shared.page import MENU
from tests.helpers.browser_driver import (
    click_and_wait,
    find_button,
    find_charts,
    find_layout_defects,
    is_in_viewport,
    wait_until_idle,
)
from tests.helpers.expected_ui import TABS
from tests.helpers.naive import build_single_typology_scenario

pytestmark = pytest.mark.xdist_group("layout")
PROJECTOR_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 720}, {"width": 390, "height": 664, "theme": "dark"}
SIX_METHODS_QUERY = "methods=optimal,fitted-dp,fitted-dp-paper,dqn-paper,ppo,ppo-generalist"
LARGE_PRICES_SCENARIO = build_single_typology_scenario(
    12, 8, [310_000, 325_000, 340_000, 399_999], [(5, 2_100_000, 2)], kind="linear", alpha=5, beta=1e-5
)
LARGE_PRICES_QUERY = urlencode(to_query(Experiment(LARGE_PRICES_SCENARIO, ("optimal", "fitted-dp", "fixed-price"))))
MANY_TARGETS_QUERY = urlencode(to_query(Experiment(build_apartment_scenario(), ("fixed-price", "myopic", "ppo"))))
VIEW_PATHS = [
    *(f"{Path(script).stem.removeprefix('app')}?{SIX_METHODS_QUERY}" for script, _ in MENU.values()),
    *(
        f"?{query}&tab={slugify(tab)}"
        for tab in TABS["Explore"][1:]
        for query in (SIX_METHODS_QUERY, LARGE_PRICES_QUERY)
    ),
    *(f"study?study_tab={slugify(tab)}" for tab in [*TABS["Study"][1:], "Your scenario"]),
    *(f"{page}?preset={name}" for page in ("", "play") for name in ("flats", "airline")),
    "?preset=flats&tab=why-this-price",
    "your_data?data_tab=one-product",
    *(f"{page}preset={name}" for page in ("?", "?tab=one-season&", "play?") for name in ("rival", "retailer")),
    *(f"{page}?{LARGE_PRICES_QUERY}" for page in ("", "play", "what_if")),
    f"?{MANY_TARGETS_QUERY}&baseline_preset=env2&baseline_methods=myopic&lesson=a-changed-market",
]


@pytest.mark.parametrize("viewport", [PROJECTOR_VIEWPORT, PHONE_VIEWPORT], ids=["projector", "phone"])
def test_views_have_no_layout_defects(open_page, site, viewport):
    page, defects_by_view = open_page("lessons", **viewport), {}
    # Each viewport checks every third view, to limit the run time. `make walk` checks all views in both.
    for view in VIEW_PATHS if os.environ.get("ALL_VIEWS") else VIEW_PATHS[viewport is PHONE_VIEWPORT :: 3]:
        page.goto(f"{site[1]}/{view}")
        wait_until_idle(page, 250)
        if view.startswith("your_data"):
            click_and_wait(page, "Try the example")
        defects_by_view[view[:20] + view[-30:]] = (
            find_layout_defects(page) + page.get_by_test_id("stException").all_inner_texts()
        )
    assert not {view: defects for view, defects in defects_by_view.items() if defects}


def test_layout_check_detects_clipped_and_overlapping_text(open_page):
    page = open_page("lessons")
    page.add_style_tag(content="h3 {white-space: nowrap; width: 60px; overflow: hidden} .stButton {translate: 0 -50px}")
    assert {defect.split(":")[0] for defect in find_layout_defects(page)} == {"clipped", "overlapping"}


@pytest.mark.parametrize(
    ("preset", "methods"),
    [("env2", "methods=optimal,fitted-dp,ppo,fixed-price")]
    + [(preset, "methods=optimal,fitted-dp,dqn,a2c,ppo") for preset in PRESETS[:3]],
)
def test_charts_fit_projector_viewport_and_heatmaps_show_prices(open_page, preset, methods):
    page, scenario = open_page(f"?preset={preset}&{methods}"), pricing.load_scenario(preset)
    charts = find_charts(page).all()
    assert len(charts) == methods.count(",") + 2 and all(is_in_viewport(page, chart) for chart in charts)
    opening_price = pricing.solve(scenario).policy(1, scenario.dynamics.inventory)[0]
    assert f"{opening_price:.1f}" in charts[0].inner_text()
    assert all(chart.inner_text().count(".") > 50 for chart in charts[:-1])


def test_phone_shows_introduction_slider_and_chart_on_first_screen(open_page):
    page = open_page(**PHONE_VIEWPORT)
    for target in (page.locator(".introduction"), page.locator(".st-key-featured .stSlider"), find_charts(page)):
        assert is_in_viewport(page, target)


def test_sell_button_and_debrief_fit_phone_viewport(open_page):
    page = open_page("play?preset=env2", **PHONE_VIEWPORT)
    assert is_in_viewport(page, find_button(page, "Sell in period 1"))
    page = open_page("play?preset=env1&lesson=beat-the-optimum", **PHONE_VIEWPORT)
    for period in range(1, 10):  # the stock sells out in period 9
        assert is_in_viewport(page, find_button(page, f"Sell in period {period}"))
        click_and_wait(page, f"Sell in period {period}")
    assert page.get_by_text("luck gave").count() and not find_layout_defects(page)


@pytest.mark.parametrize("viewport", [PROJECTOR_VIEWPORT, PHONE_VIEWPORT], ids=["projector", "phone"])
def test_mouse_wheel_scrolls_page_and_header(open_page, viewport):
    page = open_page("what_if", **viewport)
    header, last_caption = page.get_by_test_id("stMainMenu"), page.get_by_text("Each dot is one value")
    assert is_in_viewport(page, header) and not is_in_viewport(page, last_caption)
    page.mouse.move(viewport["width"] - 5, 300)
    page.mouse.wheel(0, 5000)
    wait_until_idle(page)
    assert is_in_viewport(page, last_caption) and not is_in_viewport(page, header)


def test_phone_sidebar_overlays_page_without_resizing_it(open_page):
    page = open_page(**PHONE_VIEWPORT)
    page.get_by_test_id("stExpandSidebarButton").click()
    wait_until_idle(page)
    assert page.get_by_test_id("stMain").bounding_box()["width"] >= 375


def test_heatmaps_show_large_prices_in_thousands(open_page):
    chart_text = find_charts(open_page(f"?{LARGE_PRICES_QUERY}")).nth(2).inner_text()
    assert "Fixed price, in thousands" in chart_text and chart_text.count("325") > 50
