"""Frames of a drag, and the explorer's introduction."""

import json
from urllib.parse import urlencode

import pytest
from starlette.requests import Request

import pricing
from pricing.model.files import PRESETS
from pricing.runs.compare import compare
from pricing.ui.shared.links import decode_link
from pricing.ui.shared.live import serve_frame
from pricing.views import story
from tests.helpers.app_driver import find_app_widget, get_app_parts, get_app_scenario, get_app_text, open_app_page


def request_frame(app, positions, **query):
    live = app.session_state["session"].live
    sliders = json.dumps({live.sliders[name].key: position for name, position in positions.items()})
    query = {"token": live.token, "sliders": sliders, "parts": ",".join(live.builders)} | query
    response = serve_frame(Request({"type": "http", "query_string": urlencode(query).encode()}))
    return json.loads(response.body) if response.status_code == 200 else response.status_code


def set_slider(app, label, value):
    return find_app_widget(app.sidebar, "slider", label).set_value(value).run()


@pytest.mark.parametrize(
    "tab", ["policy-and-outcome", "why-this-price", "revenue-curves", "regret", "one-season", "fitted-demand"]
)
def test_frame_equals_page_after_release_and_leaves_session_unchanged(tab):
    app = open_app_page(scenario=pricing.load_scenario("env4"), query={"preset": "env4", "tab": tab, "up_to": "9"})
    frame = request_frame(app, {"horizon": 3})
    assert frame["isFinal"] and get_app_scenario(app) == pricing.load_scenario("env4")
    parts = [part for part in get_app_parts(set_slider(app, "Periods T", 3)) if part["isLive"]]
    assert len(parts) > 7
    for part in parts:
        assert frame["parts"][part["name"]].items() <= part.items(), part["name"]


def test_slow_scenario_gets_marked_preview_without_old_cards():
    app = open_app_page(scenario=pricing.load_scenario("flats"), methods=["fixed-price"])
    frame = request_frame(app, {"target_0_fee": 1230}, preview="")
    assert not frame["isFinal"] and "Preview" in frame["parts"]["finding"]["html"] and "card-0" not in frame["parts"]


def test_invalid_frame_requests_build_nothing():
    app = open_app_page(methods=["optimal"])
    assert request_frame(app, {}, token="other") == 404 and request_frame(app, {}, sliders="[1]") == 400
    assert all(request_frame(app, {"horizon": value})["parts"] == {} for value in (10**6, float("nan")))


def test_shortening_and_restoring_horizon_restores_target_and_season():
    season = [1.0, 2.0, 1.5, 1.0, 0.5, 1.0, 2.0, 1.5, 1.0, 0.5]
    scenario = pricing.with_value(
        pricing.load_scenario("env4"),
        ("typology", 0, "demand"),
        {"kind": "linear", "alpha": 2, "beta": 1, "season": season},
    )
    app = set_slider(open_app_page(scenario=scenario, methods=["optimal"]), "Target period", 8)
    assert "moved from period 8 to 1" in set_slider(app, "Periods T", 1).info[0].value
    set_slider(app, "Penalty", 3.0)
    assert get_app_scenario(set_slider(app, "Periods T", 6)).targets[0].period == 6
    restored = get_app_scenario(set_slider(app, "Periods T", 10))
    assert (restored.targets[0].period, restored.targets[0].penalty) == (8, 3)
    assert list(restored.typologies[0].demand.season) == season


@pytest.mark.parametrize(("preset", "sensitivity"), [("env1", 0.1), ("rival", 0.0)])
def test_agent_stays_while_slider_moves(preset, sensitivity):
    opened = pricing.load_scenario(preset)
    edited = pricing.with_value(opened, ("typology", 0, "rival", "sensitivity"), sensitivity)
    assert compare(edited, ["ppo"], 40, 0, opened=opened).results[0].learnt_on == opened


def test_sidebar_and_charts_share_product_and_old_links_select_it():
    app = open_app_page(scenario=pricing.load_scenario("env3"), methods=["optimal"])
    find_app_widget(app.sidebar, "selectbox", "Product to edit").select("Typology 2").run()
    assert find_app_widget(app.main, "selectbox", "Product").value == "Typology 2"
    assert decode_link({"edit_typology": "2", "edit_target": "3"}, {}).view == {"typology": "2", "report": "3"}


def test_methods_have_fixed_order_and_paper_variants_need_a_link():
    app = open_app_page(methods=["fixed-price", "ppo-paper", "optimal"])
    titles = [entry.name for entry in app.session_state["session"].get_comparison().entries]
    assert titles == ["Optimal", "Fixed price", "PPO (paper)"]
    options = [option for group in app.get("button_group") for option in group.options]
    assert [option for option in options if "paper" in option or option == "Hybrid"] == ["PPO (paper)"]


def test_file_in_lots_is_named_in_title_and_introduction():
    scenario = pricing.with_value(pricing.load_scenario("env1"), ("name",), "Coats, in lots of 20")
    text = get_app_text(open_app_page(scenario=scenario, methods=["optimal"]))
    assert (
        "Dynamic pricing: Coats, in lots of 20" in text and "You have 10 lots to sell in a season of 10 periods" in text
    )


def test_finding_matches_separate_runs():
    scenario = pricing.load_scenario("env4")
    optimal, fixed = (pricing.run(scenario, method).evaluation for method in ("optimal", "fixed-price"))
    finding = story.format_finding(compare(scenario, [], 40, 0).optimal)
    assert f"{100 * (optimal.expected_reward / fixed.expected_reward - 1):.1f}% more" in finding
    assert f"in {optimal.probability_met[0]:.0%} of seasons against {fixed.probability_met[0]:.0%}" in finding
    empty = pricing.with_value(scenario, ("typology", 0, "inventory"), 0)
    assert "no more than" in story.format_finding(compare(empty, [], 40, 0).optimal)


@pytest.mark.parametrize("preset", PRESETS)
def test_introduction_states_stock_and_horizon(preset):
    scenario = pricing.load_scenario(preset)
    text = story.format_introduction(scenario, scenario)
    assert f"You have {sum(scenario.stock):,} " in text and f"season of {scenario.horizon} periods" in text
