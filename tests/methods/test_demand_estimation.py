"""Tests of Fitted DP's estimator on kinked and on heavily censored demand."""

import numpy as np
import pytest

from pricing.estimation.breakpoints import average_over_breakpoints
from pricing.estimation.data_collection import collect_data
from pricing.estimation.forms import GROWTH, LINEAR, QUADRATIC
from pricing.estimation.likelihood import compute_censored_log_likelihood, fit_form
from pricing.estimation.model_selection import fit_demand
from pricing.model.market import Market
from tests.helpers.naive import build_single_typology_scenario


def collect_records(rates, inventory=20, horizon=10, episodes=2000, seed=0, dispersion=1.0):
    prices = {"min": 50, "max": 150, "count": len(rates)}
    scenario = build_single_typology_scenario(
        inventory, horizon, prices, kind="table", rates=list(rates), dispersion=dispersion
    )
    return collect_data(Market(scenario.world, seed), episodes, seed, paced=True)[0][0]


def test_breakpoint_average_removes_bias_of_quadratic_at_kink():
    rates = np.interp(np.arange(21), [0, 10, 20], [1, 0.8, 0.05])
    fits = [fit_form(collect_records(rates, seed=seed), QUADRATIC, GROWTH) for seed in range(6)]
    assert np.mean([fit.compute_rate_table()[:, 10] for fit in fits]) < 0.95 * rates[10]
    assert np.mean([average_over_breakpoints(fit)[:, 10] for fit in fits]) == pytest.approx(rates[10], rel=0.025)


@pytest.mark.parametrize("episodes", [40, 2000])
def test_breakpoint_average_preserves_correct_linear_fit(episodes):
    fit = fit_form(collect_records(np.linspace(2, 0, 16), episodes=episodes), LINEAR, GROWTH)
    assert average_over_breakpoints(fit) == pytest.approx(fit.compute_rate_table(), abs=0.02)


@pytest.mark.parametrize("rates", [np.zeros(8), np.linspace(0.1, 1, 8), np.full(8, 1e4)])
@pytest.mark.parametrize("episodes", [1, 100])
def test_breakpoint_average_is_finite_on_degenerate_records(rates, episodes):
    table = average_over_breakpoints(fit_demand(collect_records(rates, episodes=episodes)))
    assert np.isfinite(table).all() and (table >= 0).all()


@pytest.mark.parametrize("dispersion", [1.0, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_dispersion_is_estimated_with_inventory_of_two(dispersion, seed):
    records = collect_records(np.linspace(2, 0.7, 4), inventory=2, horizon=4, seed=seed, dispersion=dispersion)
    assert fit_demand(records).dispersion == pytest.approx(dispersion, rel=0.25)


@pytest.mark.parametrize(("dispersion", "customers"), [(1.0, 0), (2.0, 0), (1.0, 30)])
def test_fit_reports_censored_log_likelihood_of_final_parameters(dispersion, customers):
    records = collect_records(np.linspace(2, 0.7, 4), inventory=8, episodes=100)
    fit = fit_form(records, LINEAR, GROWTH, dispersion, customers=customers)
    expected = compute_censored_log_likelihood(records, fit.predict_rates(records), dispersion).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.01)
