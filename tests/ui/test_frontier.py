"""The frontier's summary, current point and confidence intervals."""

import pytest

import pricing
from pricing.study.frontier import compute_frontier_point
from tests.helpers.app_driver import get_app_text, open_app_page

ENV4 = pricing.load_scenario("env4")


def test_summary_quotes_a_fee_that_the_slider_can_set():
    text = get_app_text(open_app_page("What if", ENV4, ("optimal",), what_if_tab="Revenue against chance"))
    assert "A fee of 5.5 takes that to **68.8%**" in text and "needs a higher fee than the slider allows" in text


def test_current_point_matches_the_scenario():
    point = compute_frontier_point(ENV4, 0, ENV4.targets[0].fee, ENV4.targets[0].penalty)
    assert point["probability_met"] == pytest.approx(pricing.run(ENV4, "optimal").evaluation.probability_met[0])
    assert point["net_income_margin"] == point["probability_met_margin"] == 0


def test_net_income_interval_excludes_the_variance_of_the_fee():
    point = compute_frontier_point(pricing.load_scenario("flats"), 0, fee=240_000.0)
    assert 0 < point["net_income_margin"] < point["revenue_margin"] and point["probability_met_margin"] > 0
