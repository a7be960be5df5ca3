"""Price rules, fees and the revenue-probability frontier, in Chromium."""

import pandas as pd
import pytest

import pricing
from tests.helpers.browser_driver import (
    click_and_wait,
    click_option,
    download_from_menu,
    drag_slider,
    fill_input,
    find_layout_defects,
    find_widget,
    get_card_text,
    get_main_text,
    get_screen_state,
    hold_slider,
    open_expander,
    select_dropdown_option,
    wait_until_idle,
)

pytestmark = pytest.mark.xdist_group("browser")


def select_and_wait(page, label, option):
    select_dropdown_option(page, label, option)
    wait_until_idle(page)


def test_sidebar_price_rules_apply_to_cards_url_and_game(open_page):
    page = open_page("?preset=env1&methods=optimal,ppo")
    assert (
        not find_widget(page, "stSelectbox", "Prices move").is_visible()
        and not page.locator(".st-key-card-rules").count()
    )
    open_expander(page, "Price rules")
    select_and_wait(page, "Prices move", "Only down")
    assert "reward 12.04" in get_card_text(page, 0) and "Frozen PPO" in get_card_text(page, 1)
    assert "cost 0.10 (0.80%)" in get_card_text(page, "rules") and "instead: reward 12.14 Only down." in get_card_text(
        page, "rules"
    )
    select_and_wait(page, "Prices move", "Only up")
    assert "reward 11.98" in get_card_text(page, 0)
    select_and_wait(page, "Prices move", "Free")
    assert drag_slider(page, "Number of changes", 2 / 9) == "2"
    wait_until_idle(page)
    assert "reward 12.09" in get_card_text(page, 0)
    table = pd.read_csv(download_from_menu(page, "headline"))
    assert table["price_rules_cost"][0] == pytest.approx(12.1399881368 - 12.0881923063)

    select_and_wait(page, "Opening price", "1.5")
    linked_page = open_page(page.url)
    assert (
        get_card_text(linked_page, 0) == get_card_text(page, 0)
        and get_screen_state(linked_page)["sidebar"]["Opening price"] == "1.5"
    )
    click_and_wait(page, "Play", "link")
    assert "Your price: 1.5, by the rules" in get_main_text(
        page
    ) and "At most 2 changes, opens at 1.5." in get_main_text(page)
    click_and_wait(page, "Sell in period 1")
    for period, changes_left, fraction in ((2, "2 changes", 1.0), (3, "1 change", 0.8)):
        drag_slider(page, f"Your price ({changes_left} left)", fraction)
        wait_until_idle(page)
        click_and_wait(page, f"Sell in period {period}")
    assert "Your price: 1.7, by the rules" in get_main_text(page)


def test_why_this_price_tab_lists_only_feasible_prices(open_page):
    page = open_page("?preset=env1&methods=optimal&tab=why-this-price")
    open_expander(page, "Price rules")
    select_and_wait(page, "Prices move", "Only down")
    click_and_wait(page, "Any state")
    select_and_wait(page, "Last price", "0.8")
    assert "Period 5, stock 5, last price 0.8." in get_main_text(page) and "Chosen: 0.8 by Optimal" in get_main_text(
        page
    )
    assert page.locator(".figures td:first-child").all_inner_texts() == ["0.5", "0.6", "0.7", "0.8"]


def test_fee_discount_and_frontier_match_reference_values(open_page):
    page = open_page("?preset=env4&methods=optimal&typed=on")
    open_expander(page, "Fee and discount")
    fill_input(page, "Discount factor", 0.95)
    wait_until_idle(page)
    assert "reward 9.02" in get_card_text(page, 0)
    for label, value in (("Discount factor", 1), ("Penalty μ", 0), ("Fee for a miss", 3)):
        fill_input(page, label, value)
        wait_until_idle(page)
    assert "reward 10.84" in get_card_text(page, 0)
    click_and_wait(page, "What if", "link")
    click_and_wait(page, "Revenue against probability", "tab")
    assert "A fee of 5.5 takes that to 68.8%" in get_main_text(page) and not find_layout_defects(page)
    table = pd.read_csv(download_from_menu(page, "frontier"))
    assert table["revenue"][:-1].tolist() == pytest.approx(
        pricing.frontier(pricing.load_scenario("env4"))["revenue"].tolist()
    )


def test_flats_preset_shows_preview_then_full_result(open_page):
    page = open_page("?preset=flats")
    before = get_card_text(page, 0)
    assert (
        "Approximate DP" in before and "Frozen" not in get_card_text(page, 2) and "cost" in get_card_text(page, "rules")
    )
    assert not find_layout_defects(page)
    page.route(lambda url: "live-frame" in url and "preview" not in url, lambda route: route.abort())
    hold_slider(page, "Fee for a miss", 0.9)
    page.get_by_text("Preview").wait_for()
    page.locator(".st-key-card-0 .dimmed").wait_for()
    page.mouse.up()
    wait_until_idle(page)
    assert get_card_text(page, 0) != before and "Preview" not in get_main_text(page)
    click_option(page, "Fix the rest of the state")
    wait_until_idle(page)
    cells = pd.read_csv(download_from_menu(page, "heatmap"))
    assert "last prices 180 / 260 / 350 / 490" in cells["state"][0] and cells.query("period > 1")["value"].min() >= 180


def test_recommended_price_from_log_satisfies_price_rules(open_page):
    page = open_page("your_data")
    click_and_wait(page, "Try the example")
    click_and_wait(page, "One product", "tab")
    open_expander(page, "Price rules and discounting")
    for label, value in (("Period t", 5), ("Stock left", 3)):
        fill_input(page, label, value)
        wait_until_idle(page)
    last_price = find_widget(page, "stSelectbox", "Last price").locator("input").input_value()
    assert page.get_by_test_id("stMetricValue").first.inner_text() == last_price
    for opening_price, expected_price in ((71, "71"), ("", last_price)):
        fill_input(page, "Opening price", opening_price)
        wait_until_idle(page)
        assert page.get_by_test_id("stMetricValue").first.inner_text() == expected_price
    fill_input(page, "Largest step", 0.5)
    wait_until_idle(page)
    assert "The price can never fall" in get_main_text(page)
