"""A classroom game with a host and three mobile clients in Chromium, including a restart after SIGKILL."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from pricing.game.classroom.room import END_TURN_DEBOUNCE_SECONDS
from tests.helpers.browser_driver import (
    CHROMIUM_PATH,
    CLASS_COMMAND,
    click_and_wait,
    download_file,
    fill_input,
    find_button,
    find_charts,
    find_free_port,
    find_layout_defects,
    get_host_url,
    get_main_text,
    launch_chromium,
    open_in_new_context,
    run_app_server,
    select_dropdown_option,
    wait_until_idle,
)

PLAYER_NAMES = ["Ada", "<b>Bo</b>", "=1+1"]


def join_from_mobile(browser, base_url, code, name):
    page = browser.new_context(viewport={"width": 360, "height": 640}).new_page()
    page.goto(f"{base_url}/class")
    page.get_by_label("Room code").fill(code.lower())
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Join").click()
    return page


def get_metric_text(page, label):
    return page.locator("dl div", has_text=label).locator("dd").inner_text()


def submit_price(page, period, steps=0):
    """Raise the price by `steps` grid points, submit it, and return the displayed price, or None."""
    page.locator("dd", has_text=f"{period} of 10").first.wait_for()
    expect(page.locator("main")).to_contain_text("Sell", timeout=30_000)
    for _ in range(steps if page.locator("output").count() else 0):
        page.get_by_role("button", name="Higher").click()
    price = float(page.locator("output b").inner_text()) if page.locator("output").count() else None
    page.wait_for_timeout(0 if steps else 170)
    page.get_by_role("button", name="Sell").click()
    page.get_by_text(f"Period {period}: you ").wait_for()
    return price


@pytest.mark.skipif(not CHROMIUM_PATH, reason="Chromium is not installed")
def test_classroom_game_end_to_end_with_server_restart(tmp_path):
    port = find_free_port()
    with launch_chromium() as browser:
        with run_app_server(tmp_path, CLASS_COMMAND, port=port) as (base_url, _):
            host_url = get_host_url(base_url, tmp_path)
            host = open_in_new_context(browser, host_url)
            select_dropdown_option(host, "Market", "Env 1: one typology")
            fill_input(host, "Seconds a turn", 600)
            host.get_by_text("Keep the demand as it is").click()
            wait_until_idle(host)
            click_and_wait(host, "Open a room")
            code = host.locator(".room .code").inner_text()
            ada, bo = (join_from_mobile(browser, base_url, code, name) for name in PLAYER_NAMES[:2])
            host.get_by_text("2 joined").wait_for()
            assert host_url.split("=")[1] not in host.url + host.content() and PLAYER_NAMES[1] in get_main_text(host)
            click_and_wait(host, "Start")
            # These prices are high enough that no value of the secret seed causes a stockout.
            submitted_prices = [submit_price(ada, 1, steps=5)]
            submit_price(bo, 1, steps=6)
            submitted_prices.append(submit_price(ada, 2))
            host.get_by_text("Period 2 of 10 · 1 of 2 moved").wait_for()
            assert "Cost" not in get_main_text(host) and not find_layout_defects(host)
            revenue = get_metric_text(ada, "Revenue so far")
        bo.get_by_text("No connection").wait_for()
        with run_app_server(tmp_path, CLASS_COMMAND, port=port):
            ada.reload()
            assert get_metric_text(ada, "Revenue so far") == revenue and "Waiting for the others" in ada.inner_text(
                "main"
            )
            host.reload()
            wait_until_idle(host)
            host.wait_for_timeout(1000 * END_TURN_DEBOUNCE_SECONDS)
            click_and_wait(host, "End this turn")
            bo.get_by_text("You missed the turn").wait_for()
            late_joiner = join_from_mobile(browser, base_url, code, PLAYER_NAMES[2])
            for period in (1, 2):
                submit_price(late_joiner, period, steps=3)
                late_joiner.wait_for_timeout(500)
            for period in range(3, 5):
                submitted_prices.append(submit_price(ada, period))
                submit_price(bo, period)
                submit_price(late_joiner, period)
            box = ada.get_by_role("button", name="Sell").bounding_box()
            assert box["y"] + box["height"] < 640
            click_and_wait(host, "Reveal early")
            click_and_wait(host, "End the game and reveal")
            ada.get_by_text("Your costliest moves").wait_for()
            assert "of that cost is from turns that you never came to" in ada.inner_text("main")
            grades = pd.read_csv(download_file(host, find_button(host, "Gradebook"))).set_index("name")
            moves = pd.read_csv(download_file(host, find_button(host, "All moves")))
            assert grades["missed_turns"].to_dict() == {"Ada": 0, "<b>Bo</b>": 1, "'=1+1": 0}
            assert get_metric_text(ada, "Your reward").endswith(f"rank {grades['rank_by_reward']['Ada']} of 3")
            assert moves.query("player == 'Ada'")["price"].head(4).tolist() == submitted_prices
            for label, column in (("Your reward", "reward"), ("Cost of your decisions", "cost_of_decisions")):
                assert get_metric_text(ada, label).startswith(f"{grades[column]['Ada']:.2f},")
            assert re.search(
                rf"Ada\s+{grades['reward']['Ada']:.2f}\s+{grades['cost_of_decisions']['Ada']:.2f}", get_main_text(host)
            )
            assert {"Optimal", "Fitted DP", "PPO", "Fixed price"} < set(moves["player"])
            assert "The costliest common mistake was" in get_main_text(host)
            for tab, chart_count in (("Price paths", 1), ("Heatmaps", 2), ("Violins", 1)):
                click_and_wait(host, tab, "tab")
                assert find_charts(host).count() == chart_count and "The class" in host.content()
                assert not find_layout_defects(host)
            bo.get_by_role("link", name="Join another room").click()
            assert bo.get_by_label("Room code").input_value() == ""
            click_and_wait(host, "All rooms")
            click_and_wait(host, "Delete")
            click_and_wait(host, f"Delete {code} and all")
            ada.get_by_label("Room code").wait_for()

            guest = open_in_new_context(browser, f"{base_url}/train")
            click_and_wait(guest, "Train")
            assert "the host's alone" in get_main_text(guest)
            click_and_wait(guest, "Class", "link")
            assert "Join a room" in get_main_text(guest) and "Open a room" not in get_main_text(guest)
