"""Behaviour that needs a browser. See `test_random_walk.py` for controls and `test_layout.py` for layout."""

import re
import tomllib
from urllib.parse import urlencode

import pandas as pd
import psutil
import pytest

import pricing
from pricing.rl.storage import BUNDLED_DIRECTORY
from pricing.sales_data.example import generate_example_log
from pricing.ui.shared.links import Experiment, to_query
from pricing.ui.shared.page import MENU
from tests.helpers.browser_driver import (
    STREAMLIT_COMMAND,
    click_and_wait,
    click_option,
    click_toggle,
    double_click,
    download_file,
    download_from_menu,
    drag_slider,
    fill_input,
    find_button,
    find_charts,
    get_main_text,
    get_screen_state,
    get_slider_range,
    is_in_viewport,
    open_expander,
    open_in_new_context,
    run_app_server,
    select_dropdown_option,
    upload_file,
    wait_until_idle,
)

pytestmark = pytest.mark.xdist_group("browser")
ENV4 = pricing.load_scenario("env4")


def download_csv(page, name):
    return pd.read_csv(download_from_menu(page, name))


def click_cell(page, period, stock):
    box = page.locator(f"[aria-label*='Period t: {period}; Stock N: {stock}']").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    wait_until_idle(page)


def test_penalty_drag_updates_charts_and_immediate_download(open_page):
    page = open_page()
    before = find_charts(page).all_inner_texts()
    drag_slider(page, "Penalty μ", 0.0)
    page.get_by_text("17.28").first.wait_for()
    table = download_csv(page, "headline")
    assert table["expected_reward"][0] == pytest.approx(17.275, abs=1e-3)
    assert table["scenario"][0] == "Env 2 with Penalty μ = 0" and "Trained on Env 2" in table["caveat"][2]
    wait_until_idle(page)
    after = find_charts(page).all_inner_texts()
    assert len(after) == 5 and after[0] != before[0] and after[-1] != before[-1]
    click_option(page, "Fix the rest of the state")
    wait_until_idle(page)
    cells = download_csv(page, "heatmap").iloc[0]
    assert (cells["typology"], cells["state"]) == ("Typology 1", "stock of Typology 2 = 3; revenue so far = 6")


def test_extended_slider_range_is_stable_during_drag(open_page):
    page = open_page("?preset=env4&typed=on")
    fill_input(page, "Penalty μ", 50)
    wait_until_idle(page)
    click_toggle(page, "Type exact values")
    wait_until_idle(page)
    assert drag_slider(page, "Penalty μ", 0.215) == "10"
    wait_until_idle(page)
    assert (
        get_slider_range(page, "Penalty μ")[:2] == ["0", "50"]
        and get_screen_state(page)["sidebar"]["Penalty μ"] == "10"
    )


def test_url_stores_tab_baseline_and_lesson_and_back_reverts_each(open_page):
    page = open_page("lessons")
    page.locator(".st-key-what-a-penalty-does button:visible").click()
    wait_until_idle(page)
    drag_slider(page, "Penalty μ", 0.5)
    wait_until_idle(page)
    click_and_wait(page, "Revenue curves", "tab")
    linked_screen = get_screen_state(open_page(page.url))
    assert (
        linked_screen == get_screen_state(page)
        and linked_screen["tab"] == "Revenue curves"
        and "Δ" in linked_screen["cards"][0]
    )
    assert "Does a larger penalty" in get_main_text(open_page(page.url))
    select_dropdown_option(page, "Scenario", "One product (Env 1)")
    wait_until_idle(page)
    assert "Does a larger penalty" not in get_main_text(page)
    for _ in range(3):
        page.go_back()
        wait_until_idle(page)
    assert (get_screen_state(page)["sidebar"]["Penalty μ"], get_screen_state(page)["tab"]) == (
        "4",
        "Policy and outcome",
    )
    page.go_back()
    wait_until_idle(page)
    assert get_screen_state(page)["title"] == "Lessons"


def test_starting_lesson_resets_game_and_view_state(open_page):
    page = open_page("play?preset=env1&typed=on&baseline_preset=env4")
    click_and_wait(page, "Sell in period 1")
    click_and_wait(page, "Lessons", "link")
    page.locator(".st-key-beat-the-optimum button:visible").click()
    wait_until_idle(page)
    assert (
        get_screen_state(page)["scoreboard"][0] == "1 of 10" and "baseline" not in page.url and "typed" not in page.url
    )


def test_heatmap_cell_lists_states_and_explains_selected_state(open_page):
    page, optimal_policy = open_page(), pricing.solve(pricing.load_scenario("env2")).policy
    click_cell(page, 7, 3)
    assert "in 165 states, at an average price of 1.32" in get_main_text(page)
    for index in (0, 3):
        option = page.get_by_test_id("stRadio").get_by_text("stocks 3 +").nth(index)
        other_stock, revenue, price = re.search(r"\+ (\d), revenue (\S+), price (\S+)", option.inner_text()).groups()
        option.click()
        wait_until_idle(page)
        assert optimal_policy(7, [3, int(other_stock)], float(revenue))[0] == pytest.approx(float(price))
        assert f"stocks 3 + {other_stock}, revenue {revenue}. Optimal comes here" in get_main_text(page)
        assert re.search(rf"{price} by Optimal", get_main_text(page))
    states = download_csv(page, "cell_states")
    assert len(states) == 165 and states["weight"] @ states["price"] == pytest.approx(1.32, abs=0.005)
    fill_input(page, "Period t", 1)
    wait_until_idle(page)
    assert "Optimal never reaches this state" in get_main_text(page)


def test_button_applies_minimum_penalty(open_page):
    scenario = pricing.with_value(ENV4, ("target", 0, "revenue"), 6)
    page = open_page(f"what_if?{urlencode(to_query(Experiment(scenario, ('optimal',))))}&often=57")
    assert "μ = 1.1 is the least" in get_main_text(page)
    click_and_wait(page, "Set μ = 1.1")
    click_and_wait(page, "Explore", "link")
    assert (
        get_screen_state(page)["sidebar"]["Penalty μ"] == "1.1"
        and "meets target 57.4%" in get_screen_state(page)["cards"][0]
    )


def test_debrief_attributes_moves_and_decomposes_reward(open_page):
    page = open_page("play?preset=env4&methods=myopic&guide=myopic")
    for period in (1, 2):
        click_and_wait(page, f"Sell in period {period}")
    click_and_wait(page, "Step")
    assert "Period 3: Myopic, playing for you, sold" in get_main_text(page)
    click_toggle(page, "Autoplay")
    page.get_by_text("Reward, with help").wait_for()
    wait_until_idle(page)
    game = download_csv(page, "game")
    assert game.groupby("player").size().to_dict() == {"You, with help": 10, "Optimal": 10, "Myopic": 10}
    pattern = r"help: (\S+)\s+Optimal expects (\S+)\. On average your 2 decisions cost (\S+) "
    pattern += r"and Myopic's 5 decisions cost (\S+), and luck gave (\S+)\."
    reward, optimal_value, player_regret, guide_regret, noise = (
        float(x.replace("−", "-")) for x in re.search(pattern, get_main_text(page)).groups()
    )
    assert (
        reward
        == pytest.approx(optimal_value - player_regret - guide_regret + noise)
        == pytest.approx(game["reward_so_far"][9], abs=0.0051)
    )


def test_game_and_agent_persist_across_sessions_per_client(open_page):
    page = open_page("train?preset=env4&methods=optimal&train_episodes=200")
    double_click(page, page.locator(".st-key-train button:visible"), 300)
    page.get_by_text("Trained in").wait_for()
    click_and_wait(page, "Play", "link")
    click_and_wait(page, "Sell in period 1")
    url, scoreboard, context = page.url, get_screen_state(page)["scoreboard"], page.context
    page.close()
    page = context.new_page()
    page.goto(url)
    wait_until_idle(page)
    assert get_screen_state(page)["scoreboard"] == scoreboard and scoreboard[0] == "2 of 10"
    assert "PPO #1" in get_main_text(page) and "PPO #2" not in get_main_text(page)
    other_client = open_page(url)
    assert get_screen_state(other_client)["scoreboard"][0] == "1 of 10" and "PPO #1" not in get_main_text(other_client)
    assert "not among yours" in get_main_text(other_client)


@pytest.mark.parametrize("is_session_retained", [True, False])
def test_page_resumes_after_reconnect(site, tmp_path, is_session_retained):
    flags = () if is_session_retained else ("--server.disconnectedSessionTTL", "1")
    with run_app_server(tmp_path, (*STREAMLIT_COMMAND, *flags)) as (base_url, _):
        page = site[0].new_context().new_page()
        page.add_init_script("WebSocket = class extends WebSocket {constructor(...a) {super(...a); self.last = this}}")
        page.goto(f"{base_url}/play?preset=env4")
        wait_until_idle(page)
        mu = drag_slider(page, "Penalty μ", 0.5)
        wait_until_idle(page)
        click_and_wait(page, "Sell in period 1")
        page.evaluate("last.close()")
        page.context.set_offline(True)
        page.wait_for_timeout(2500)
        page.context.set_offline(False)
        page.wait_for_function("last.readyState == 1")
        wait_until_idle(page)
        # A new session has none of the old widget IDs, so its first click only reruns the page.
        for _ in range(1 if is_session_retained else 2):
            click_and_wait(page, "Sell in period 2")
        assert (get_screen_state(page)["scoreboard"][0], get_screen_state(page)["sidebar"]["Penalty μ"]) == (
            "3 of 10",
            mu,
        )
        page.context.close()


def test_scenario_too_large_for_url_persists_and_warns_other_clients(open_page):
    page = open_page("?methods=fixed-price")
    rates = [round(2 / (1 + i / 37), 10) for i in range(1500)]
    large_scenario = pricing.Scenario(
        horizon=2,
        typology=[
            {
                "inventory": 2,
                "prices": {"min": 1, "max": 1500, "count": 1500},
                "demand": {"kind": "table", "rates": rates},
            }
        ],
    )
    open_expander(page, "Save, open and share")
    upload_file(page, "large.toml", pricing.to_toml(large_scenario).encode())
    wait_until_idle(page)
    page.reload()
    wait_until_idle(page)
    assert get_screen_state(page)["sidebar"]["Periods T"] == "2" and "too large for a link" in get_main_text(
        open_page(page.url)
    )


def test_scenario_upload_escapes_names_and_shows_validation_error(open_page):
    page, name = open_page(), "<b>x</b> [a](b) :smile:"
    scenario = pricing.with_value(pricing.load_scenario("env3"), ("typology", 1, "name"), name)
    open_expander(page, "Save, open and share")
    upload_file(page, "mine.toml", pricing.to_toml(scenario).encode())
    wait_until_idle(page)
    click_option(page, "Fix the rest of the state")
    wait_until_idle(page)
    assert name in get_main_text(page)
    upload_file(page, "broken.toml", b"horizon = -1")
    wait_until_idle(page)
    error_alert = page.get_by_test_id("stSidebar").get_by_test_id("stAlert")
    assert (
        "horizon: should be greater" in error_alert.inner_text()
        and is_in_viewport(page, error_alert)
        and "25.08" in get_main_text(page)
    )
    saved_path = download_file(page, page.get_by_role("button", name="Save scenario"))
    assert tomllib.loads(saved_path.read_text())["typology"][1]["name"] == name


def test_agent_upload_shows_error_or_loads_agent_and_scenario(open_page):
    page = open_page("train?preset=env1&methods=optimal")
    upload_file(page, "agent.npz", b"not an agent", "Open an agent")
    wait_until_idle(page)
    error_alert = page.get_by_test_id("stAlert").filter(has_text="not an agent")
    assert is_in_viewport(page, error_alert)
    drag_slider(page, "Stock N", 0.3)
    wait_until_idle(page)
    assert error_alert.count()
    upload_file(page, "agent.npz", (BUNDLED_DIRECTORY / "env4.dqn.npz").read_bytes(), "Open an agent")
    wait_until_idle(page)
    assert "DQN #1 on Env 4" in get_main_text(page) and not error_alert.count()
    click_and_wait(page, "Open its market")
    assert get_screen_state(page)["sidebar"]["Scenario"] == "One product, a target (Env 4)"


def test_retraining_fine_tunes_agent_and_adds_card(open_page):
    page = open_page("?preset=env1&methods=ppo&typed=on")
    fill_input(page, "Demand level α", 1.5)
    wait_until_idle(page)
    double_click(page, find_button(page, "Retrain"), 300)
    page.locator(".card").nth(1).wait_for()
    wait_until_idle(page)
    frozen_card, retrained_card = get_screen_state(page)["cards"]
    assert (
        "Frozen PPO reward 5.46" in frozen_card
        and "PPO #1 reward 7.6" in retrained_card
        and "after 199,948 elsewhere" in retrained_card
    )


def test_price_table_is_hidden_while_uploader_holds_invalid_log(open_page):
    page = open_page("your_data")
    upload_file(page, "sales.csv", generate_example_log().to_csv(sep=";", decimal=",", index=False).encode())
    wait_until_idle(page)
    click_and_wait(page, "One product", "tab")
    select_dropdown_option(page, "Level of demand", "The median season")
    wait_until_idle(page)
    assert download_csv(page, "price_table")["stock"].max() == 240 and "Today's price" in get_main_text(page)
    upload_file(page, "empty.csv", b"\n")
    wait_until_idle(page)
    assert "empty.csv is not opened" in get_main_text(page) and "Today's price" not in get_main_text(page)
    page.get_by_test_id("stFileUploader").get_by_role("button", name=re.compile("empty.csv")).click()
    wait_until_idle(page)
    assert "sales.csv" in get_main_text(page) and "Today's price" in get_main_text(page)


def test_legacy_scaling_url_opens_scaling_tab(open_page):
    screen_state = get_screen_state(open_page("scaling?preset=env4&methods=ppo&episodes=400&seed=7"))
    assert (screen_state["title"], screen_state["tab"], screen_state["sidebar"]["Seed"]) == ("Study", "Scaling", "7")


def test_streamlit_skills_promotion_is_hidden(site, tmp_path):
    (tmp_path / ".cursor").mkdir()
    desktop_options = {"headless": False, "HOME": str(tmp_path), "BROWSER": "true"}
    for hidden in (False, True):
        flags = () if hidden else ("--logger.hideWelcomeMessage", "false")
        with run_app_server(tmp_path, (*STREAMLIT_COMMAND, *flags), **desktop_options) as (base_url, _):
            page = open_in_new_context(site[0], f"{base_url}/lessons")
            assert ("skills" in page.locator("body").inner_text().lower()) != hidden
            page.context.close()


def test_app_requests_and_listens_only_on_loopback(site, open_page):
    _, base_url, process = site
    page, requested_urls = open_page("lessons"), []
    page.on("request", lambda request: requested_urls.append(request.url))
    for name in MENU:
        click_and_wait(page, name, "link")
    assert requested_urls and all(url.startswith((base_url, "data:", "blob:")) for url in requested_urls)
    listening_ips = [
        connection.laddr.ip
        for connection in psutil.Process(process.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    assert listening_ips == ["127.0.0.1"]


def test_lines_are_drawn_in_descending_width_after_slider_drag(open_page):
    page = open_page("?methods=fitted-dp,fitted-dp-paper&tab=fitted-demand&demand_period=8")
    for fraction in (0.3, 1.0):
        drag_slider(page, "Data budget (episodes)", fraction)
        wait_until_idle(page)
        widths = (
            find_charts(page)
            .locator(".mark-line path")
            .evaluate_all("lines => lines.map(l => +l.getAttribute('stroke-width'))")
        )
        assert len(widths) == 3 and widths == sorted(widths, reverse=True)
    assert widths[0] > widths[1]


def test_expander_stays_open_when_demand_kind_changes(open_page):
    page = open_page("?preset=env1&methods=optimal")
    open_expander(page, "Prices, form of demand")
    for demand_kind in ("shifted-exponential", "table", "linear"):
        select_dropdown_option(page, "Response to price", demand_kind)
        wait_until_idle(page)
        assert get_screen_state(page)["sidebar"]["Response to price"] == demand_kind
