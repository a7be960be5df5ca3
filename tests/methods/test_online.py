"""The learners that plan on a posterior over demand, and that posterior."""

import time

import numpy as np
import pytest
from scipy import optimize, stats

import pricing
from pricing.estimation.demand_posterior import DemandPosterior
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.files import scenario_from_dict
from tests.helpers.app_driver import get_app_charts, get_app_text, open_app_page
from tests.helpers.naive import build_random_scenario, build_single_typology_scenario

LEARNERS = "online-dp", "certainty-equivalence", "psrl", "explore-then-commit"


@pytest.mark.parametrize("is_flexible", [True, False])
def test_posterior_mode_matches_censored_maximum_likelihood(is_flexible):
    rng = np.random.default_rng(0)
    stock = rng.integers(1, 6, 4000)
    sold = np.minimum(rng.poisson(4.0, 4000), stock)

    def compute_loss(rate):
        return -np.where(sold < stock, stats.poisson.logpmf(sold, rate), stats.poisson.logsf(stock - 1, rate)).sum()

    posterior = DemandPosterior(np.array([1.0]), 1, 3, is_flexible)
    posterior.update(np.ones(4000, int), np.zeros(4000, int), stock, sold)
    expected_rate = optimize.minimize_scalar(compute_loss, bounds=(1, 9)).x
    assert posterior.compute_modal_rates().item() == pytest.approx(expected_rate, rel=0.003) and sold.mean() < 2.7


@pytest.mark.parametrize(("dispersion", "customers"), [(3.0, 0), (0.5, 4)])
def test_posterior_detects_noise_model(dispersion, customers):
    rng, posterior = np.random.default_rng(1), DemandPosterior(np.array([1.0]), 1, 2)
    sold = rng.binomial(4, 0.5, 4000) if customers else rng.negative_binomial(1, 1 / 3, 4000)
    posterior.update(np.ones(4000, int), np.zeros(4000, int), np.full(4000, 100), sold)
    assert (posterior.dispersion, posterior.customers) == (pytest.approx(dispersion, rel=0.15), customers)


def test_band_narrows_and_covers_true_demand_at_charged_prices():
    scenario = pricing.load_scenario("env1")
    true_rates, is_covered = scenario.mean_demand[0].mean(axis=0)[7:10], []
    for seed in range(10):
        bands = METHODS["online-dp"].run(scenario, RunConfig(60, seed)).demand_bands
        (prior_low, _, prior_high), (low, _, high) = bands[0][0][:, 7:10], bands[60][0][:, 7:10]
        assert (high - low < (prior_high - prior_low) / 5).all()
        is_covered += list((low < true_rates) & (true_rates < high))
    assert np.mean(is_covered) > 0.7


@pytest.mark.parametrize(("inventory", "horizon"), [(400, 10), (10, 400), (20, 30)])
def test_online_dp_leaves_low_prices_under_ample_or_scarce_stock(inventory, horizon):
    prices, rates = [8, 9, 10, 11, 12, 13, 14, 15], [7.5, 7.3, 7.1, 6.8, 6.6, 6.4, 1.4, 1.3]
    scenario = build_single_typology_scenario(inventory, horizon, prices, [], kind="table", rates=rates)
    results = [pricing.run(scenario, "online-dp", episodes=100, seed=seed, cache=False) for seed in range(3)]
    # With ample stock, the price just below the best one loses 4.8%, and the next one 11%.
    assert all(result.gap_share < (0.05 if inventory == 400 else 0.01) for result in results)


def test_online_dp_does_not_try_an_irreversible_price_in_its_last_season():
    demand = {"kind": "exponential", "alpha": 2.0, "beta": 0.2}
    typology = {"inventory": 100, "prices": [4, 6, 8, 10, 12], "demand": demand, "price_rules": {"max_fall": 0}}
    scenario = scenario_from_dict({"horizon": 200, "typology": [typology]})
    results = [pricing.run(scenario, "online-dp", episodes=1, seed=seed, cache=False) for seed in range(4)]
    # The highest price, charged from the start, loses 35%.
    assert np.mean([result.learning_regret / result.reference.value for result in results]) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("inventory", [500, 1000])
def test_online_dp_beats_ts_update_in_one_long_season(inventory):
    prices, rates = [29.9, 34.9, 39.9, 44.9], [0.8, 0.6, 0.3, 0.1]
    scenario = build_single_typology_scenario(inventory, 2000, prices, [], kind="table", rates=rates, customers=1)
    online, thompson = (
        sum(pricing.run(scenario, method, episodes=1, seed=seed, cache=False).learning_regret for seed in range(4))
        for method in ("online-dp", "ts-update")
    )
    assert online < thompson


@pytest.mark.parametrize(("trend", "is_extrapolated"), [(0.0, False), (1.5, True)])
def test_forecast_extrapolates_only_a_significant_trend(trend, is_extrapolated):
    periods, posterior = np.arange(1, 501), DemandPosterior(np.array([1.0]), 1000, 5000)
    sold = np.random.default_rng(0).poisson(5 * np.exp(trend * periods / 1000))
    posterior.update(periods, np.zeros(500, int), np.full(500, 100), sold)
    ratio = posterior.forecast_rates(500).item() / sold.mean()
    assert ratio > 1.5 if is_extrapolated else ratio == pytest.approx(1, abs=0.01)


def test_online_dp_replans_within_one_season():
    scenario = build_single_typology_scenario(3000, 300, [1, 2, 3, 4, 5], [], kind="table", rates=[5, 4.5, 4, 1, 0.2])
    result = pricing.run(scenario, "online-dp", episodes=1, cache=False)
    assert result.method_output.episodes_used == 1 and result.learning_regret < 0.1 * result.reference.value


@pytest.mark.parametrize("method", LEARNERS)
def test_learner_is_seeded_and_uses_its_budget(method):
    first, second = (pricing.run(pricing.load_scenario("env4"), method, episodes=30, cache=False) for _ in range(2))
    assert first.learning_regret == second.learning_regret > 0
    assert first.method_output.episodes_used == 30 and first.gap_share < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_learners_run_on_random_scenarios(seed):
    for method in LEARNERS:
        result = pricing.run(build_random_scenario(seed), method, episodes=5, seed=seed, cache=False)
        assert result.learning_regret >= -1e-9 and result.gap >= -1e-9


def test_unknown_model_is_rejected():
    with pytest.raises(pricing.InputError, match="model: should be flexible or polynomial"):
        METHODS["psrl"].run(pricing.load_scenario("env1"), RunConfig(options={"model": "linear"}))


@pytest.mark.slow
def test_learning_tab_plots_regret_and_posterior():
    query = {"preset": "env1", "methods": "fitted-dp,online-dp", "episodes": "20", "tab": "cost-of-learning"}
    app = open_app_page(query=query)
    deadline = time.monotonic() + 100
    while len(get_app_charts(app.run())) < 2 and time.monotonic() < deadline:
        time.sleep(0.3)
    expected_regret = pricing.run(pricing.load_scenario("env1"), "online-dp", episodes=20).learning_regret
    assert len(get_app_charts(app)) == 2 and f"Online DP {expected_regret:,.1f}" in get_app_text(app)
