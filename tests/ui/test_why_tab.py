"""The "Why this price?" tab's claims agree with its table."""

import pytest

import pricing
from pricing.views.bellman_terms import compute_bellman_terms
from tests.helpers.app_driver import get_app_text, open_app_page


def open_why_tab(preset, **view):
    return open_app_page(scenario=pricing.load_scenario(preset), methods=("optimal",), tab="Why this price?", **view)


def test_approximate_price_is_not_called_the_maximum():
    stock = pricing.load_scenario("flats").stock[0]
    text = get_app_text(open_why_tab("flats", why_period=1, why_stock=stock))
    assert "max_p" not in text and "more here: DP's price is approximate" in text


def test_revenue_of_several_products_is_labelled():
    text = get_app_text(open_why_tab("env2"))
    assert "max_p" in text and "more here" not in text and "revenue now, all products" in text


def test_product_revenues_sum_to_revenue_now():
    optimal = pricing.run(pricing.load_scenario("env2"), "optimal")
    state = optimal.scenario.dynamics.make_initial_states()
    first, second = (compute_bellman_terms(optimal, [], k, state) for k in (0, 1))
    assert first.best_row == first.optimal_row
    total = first.prices["revenue_now"][first.optimal_row]
    assert first.product_revenue + second.product_revenue == pytest.approx(total)
