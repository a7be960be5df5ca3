"""Competitors, substitutes and latent demand levels, in Chromium."""

from urllib.parse import urlencode

import pandas as pd
import pytest

import pricing
from pricing.editing.edits import with_horizon
from pricing.game.season import Game
from pricing.ui.shared.links import Experiment, to_query
from tests.helpers.browser_driver import (
    click_and_wait,
    download_from_menu,
    drag_slider,
    fill_input,
    find_layout_defects,
    find_widget,
    get_card_text,
    get_main_text,
    get_screen_state,
    open_expander,
    select_button_option,
    wait_until_idle,
)

pytestmark = pytest.mark.xdist_group("browser")


def download_csv(page, name):
    return pd.read_csv(download_from_menu(page, name))


def fill_inputs(page, **values):
    for label, value in values.items():
        fill_input(page, label, value)
        wait_until_idle(page, 250)


def test_effect_controls_default_to_zero_and_reproduce_reference_values(open_page):
    page = open_page("?preset=env1&methods=optimal,fitted-dp,fitted-dp-blind&typed=on")
    open_expander(page, "Competitor, substitutes, latent level")
    assert (
        get_screen_state(page)["sidebar"]["Cross-price sensitivity"],
        get_screen_state(page)["sidebar"]["Level spread"],
    ) == ("0", "0")
    fill_inputs(page, **{"Level spread": 0.6})
    assert "Belief DP reward 10.55" in get_card_text(page, 0) and "Found a hidden level." in get_card_text(page, 1)
    fill_inputs(
        page,
        **{
            "Level spread": 0,
            "Cross-price sensitivity": 6,
            "Competitor undercuts by": 0.1,
            "Competitor's lowest price": 0.7,
        },
    )
    assert "Optimal reward 12.31" in get_card_text(page, 0) and "Found a rival." in get_card_text(page, 1)
    assert "Blind DP reward 11.13" in get_card_text(page, 2) and get_card_text(open_page(page.url), 2) == get_card_text(
        page, 2
    )
    click_and_wait(page, "Regret", "tab")
    assert download_csv(page, "regret").groupby("method")["regret"].last()["Blind DP"] == pytest.approx(1.180, abs=1e-3)
    click_and_wait(page, "Fitted demand", "tab")
    assert "The truth has a cross-price sensitivity of 6." in get_main_text(page) and "Blind DP: " in get_main_text(
        page
    )


def test_substitution_converts_demand_to_logit_with_notice(open_page):
    page = open_page("?preset=env2&methods=optimal")
    open_expander(page, "Competitor, substitutes, latent level")
    drag_slider(page, "Substitution", 0.5)
    wait_until_idle(page)
    assert "each curve became the logit" in page.get_by_test_id("stSidebar").inner_text()
    assert find_widget(page, "stSlider", "Midpoint price").is_visible() and "reward 15.39" not in get_card_text(page, 0)
    click_and_wait(page, "Reset")
    assert "reward 15.39" in get_card_text(page, 0)


def test_rival_prices_appear_in_season_view_and_game(open_page):
    page = open_page("?preset=rival&methods=optimal,fitted-dp-blind&tab=one-season")
    drag_slider(page, "Up to period", 2 / 9)
    wait_until_idle(page)
    season_prices = download_csv(page, "season_prices").query("player == 'Optimal'")
    assert (
        season_prices[["price", "rival_price"]].to_numpy()[:2].tolist() == [[1.2, 1.3], [2.0, 1.1]]
        and len(season_prices) == 3
    )
    click_and_wait(page, "Play", "link")
    assert "Competitor's price 1.3" in " ".join(
        get_main_text(page).split()
    ) and "goes 0.1 below your last price" in get_main_text(page)
    drag_slider(page, "Your price", 1.0)
    wait_until_idle(page)
    click_and_wait(page, "Sell in period 1")
    assert "Competitor's price 1.9" in " ".join(get_main_text(page).split()) and not find_layout_defects(page)


def test_latent_level_is_hidden_until_debrief(open_page):
    short_scenario = with_horizon(pricing.load_scenario("retailer"), 3)
    query = urlencode(to_query(Experiment(short_scenario, ("optimal",), seed=1)))
    page, level = open_page(f"?{query}&tab=one-season", width=390, height=844), Game(short_scenario, 1).level
    assert abs(download_csv(page, "belief")["true_level"][0] - level) > 0.02
    click_and_wait(page, "Play", "link")
    for period in (1, 2):
        click_and_wait(page, f"Sell in period {period}")
    assert (
        "Sell in period 3" in get_main_text(page)
        and f"{level:.2f}" not in get_main_text(page)
        and "True level" not in get_main_text(page)
    )
    assert not any("level" in column for column in download_csv(page, "game"))
    click_and_wait(page, "Sell in period 3")
    assert f"The latent demand level was {level:.2f}" in get_main_text(
        page
    ) and f"True level, {level:.2f}" in get_main_text(page)


def test_when_rl_wins_tab_shows_best_method(open_page):
    page = open_page("study?study_tab=when-rl-wins")

    def get_best_method_row():
        return download_csv(page, "map").query("effect == 'Rival' and strength == 6 and episodes == 20000").iloc[0]

    assert get_best_method_row()["title"] == "PPO" and f"{get_best_method_row()['share']:.1f}%" in get_main_text(page)
    select_button_option(page, "Who competes", "With Fitted DP")
    wait_until_idle(page)
    assert get_best_method_row()["title"] == "Fitted DP" and not find_layout_defects(page)
