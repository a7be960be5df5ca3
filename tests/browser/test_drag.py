"""Charts and cards follow a slider before it is released, and never show an old figure as current."""

import pytest

import pricing
from tests.helpers.browser_driver import (
    find_charts,
    find_widget,
    get_card_text,
    get_screen_state,
    hold_slider,
    wait_until_idle,
)

pytestmark = pytest.mark.xdist_group("browser")


def read_charts(page):
    return [sorted(text.split()) for text in find_charts(page).all_inner_texts()]


def format_optimum(penalty):
    scenario = pricing.with_value(pricing.load_scenario("env2"), ("target", 0, "penalty"), penalty)
    return f"reward {pricing.solve(scenario).value:.2f}"


def test_page_follows_drag_and_release_adds_one_history_entry(open_page):
    page = open_page()
    url, history_length, charts = page.url, page.evaluate("history.length"), read_charts(page)
    penalty = hold_slider(page, "Penalty μ", 0.9, 0.6)
    page.wait_for_function("!document.querySelector('.part[aria-busy=true]')")
    assert format_optimum(penalty) in get_card_text(page, 0) and find_charts(page).locator("canvas").count() == 5
    assert f"μ = {penalty:g} times" in page.locator(".introduction").inner_text() and page.url == url
    page.mouse.up()
    wait_until_idle(page)
    assert read_charts(page) == read_charts(open_page(page.url)) != charts
    assert page.evaluate("history.length") == history_length + 1
    page.go_back()
    wait_until_idle(page)
    assert read_charts(page) == charts and format_optimum(4) in get_card_text(page, 0)
    find_widget(page, "stSlider", "Penalty μ").locator("input").press("ArrowRight")
    wait_until_idle(page)
    assert get_screen_state(page)["sidebar"]["Penalty μ"] == "4.1" and format_optimum(4.1) in get_card_text(page, 0)


def test_parts_are_marked_stale_until_release_if_frames_fail(open_page):
    page = open_page()
    page.route("**/live-frame*", lambda route: route.abort())
    penalty = hold_slider(page, "Penalty μ", 0.7)
    assert not page.locator(".part[aria-busy=false]").count()
    page.mouse.up()
    wait_until_idle(page)
    assert format_optimum(penalty) in get_card_text(page, 0)
