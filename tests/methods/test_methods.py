from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.stats import poisson

import pricing
from pricing.dp.approximate import fixed_price
from pricing.estimation.data_collection import collect_data
from pricing.estimation.forms import EXPONENTIAL, GROWTH
from pricing.estimation.least_squares import regress_sales
from pricing.estimation.likelihood import compute_censored_moments, fit_form
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.market import Market
from pricing.rl.settings import Settings
from pricing.study.scaling import build_scaled_scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from tests.helpers.naive import build_random_scenario, build_single_typology_scenario

PRICE_GRID = {"min": 0.5, "max": 2.0, "count": 16}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["env1", "env2", "env3", "env4", "env5"])
@pytest.mark.parametrize(("episodes", "seed_count", "max_gap"), [(40, 50, 0.01), (2000, 10, 0.001)])
def test_fitted_dp_mean_gap_is_below_threshold(preset, episodes, seed_count, max_gap):
    scenario = pricing.load_scenario(preset)
    results = [pricing.run(scenario, "fitted-dp", episodes, seed, cache=False) for seed in range(seed_count)]
    assert 0 <= np.mean([result.gap_share for result in results]) < max_gap
    assert {result.method_output.episodes_used for result in results} == {episodes}


@pytest.mark.parametrize(
    ("demand", "form"),
    [
        ({"kind": "linear", "alpha": 3, "beta": 2.3}, "linear in price"),
        ({"kind": "exponential", "alpha": 6, "beta": 1.6}, "exponential in price"),
        ({"kind": "elasticity", "alpha": 1, "beta": 1.8}, "elasticity in price"),
        ({"kind": "table", "rates": [2, 2, 2, 2, 2, 2, 0.4, 0.4] * 2}, "piecewise in price"),
        ({"kind": "linear", "alpha": 2, "beta": 1, "season": [1, 2] * 5}, "a cycle of 2 in time"),
    ],
)
def test_fitted_dp_selects_true_demand_form(demand, form):
    result = pricing.run(build_single_typology_scenario(10, 10, PRICE_GRID, **demand), "fitted-dp", 3000)
    assert form in result.method_output.fit.demands[0].form and result.gap_share < 0.003


def test_fitted_dp_estimates_overdispersion():
    result = pricing.run(
        build_single_typology_scenario(30, 10, PRICE_GRID, kind="linear", alpha=6, beta=2.5, dispersion=4), "fitted-dp"
    )
    assert result.method_output.fit.demands[0].dispersion == pytest.approx(4, rel=0.08) and result.gap_share < 0.002


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("method", ["fitted-dp", "fitted-dp-paper", "decomposed-dp", "myopic"])
@pytest.mark.filterwarnings("error")
def test_methods_handle_few_episodes_on_random_scenarios(method, seed):
    result = pricing.run(build_random_scenario(seed), method, 1 + seed % 2 * 30, seed, cache=False)
    assert np.isfinite(result.evaluation.expected_reward) and result.gap >= -1e-9


def test_likelihood_fit_matches_nelder_mead():
    records = collect_data(Market(pricing.load_scenario("env2").world, 0), 300, 0)[0][0]
    fit = fit_form(records, EXPONENTIAL, GROWTH)

    def compute_rates(parameters):
        return np.exp(parameters[0] - parameters[1] * records.prices) * (1 + parameters[2] * records.times[:, None])

    def compute_loss(parameters):
        rates = compute_rates(parameters)[records.time, records.price]
        censored_log_likelihood = stats.poisson.logsf(records.sales - 1, rates)
        return -records.count @ np.where(
            records.sold_out, censored_log_likelihood, records.sales * np.log(rates) - rates
        )

    optimum = optimize.minimize(compute_loss, [1, 1, 1], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9})
    np.testing.assert_allclose(fit.compute_rate_table(), compute_rates(optimum.x), rtol=0.01)


def test_least_squares_is_biased_low_only_under_censoring():
    def compute_bias(inventory):
        scenario = pricing.with_value(pricing.load_scenario("env1"), ("typology", 0, "inventory"), inventory)
        records = collect_data(Market(scenario.world, 0), 5000, 0)[0][0]
        return (regress_sales(records, quadratic=False) - scenario.world.rates[:, 0]).mean()

    assert abs(compute_bias(100)) < 0.02 and compute_bias(6) < -0.15


@pytest.mark.parametrize(("preset", "share"), [("env1", 97.4), ("env2", 94.1), ("env4", 96.9), ("env5", 97.2)])
def test_fixed_price_matches_the_reference(preset, share):
    assert round(100 - 100 * pricing.run(pricing.load_scenario(preset), "fixed-price").gap_share, 1) == share


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_fixed_price_matches_exhaustive_search(seed):
    scenario = build_random_scenario(seed)
    dynamics = scenario.dynamics
    price_vectors = [
        dynamics.prices[dynamics.typology_indexes, action] for action in np.ndindex(*dynamics.price_counts)
    ]
    rewards = [
        pricing.evaluate(scenario, pricing.policy_from_rule(scenario, lambda *_, p=p: p)).expected_reward
        for p in price_vectors
    ]
    assert pricing.run(scenario, "fixed-price").evaluation.expected_reward == pytest.approx(max(rewards), abs=1e-9)


def test_coordinate_search_is_labelled_and_close_to_enumeration(monkeypatch):
    enumerated = pricing.run(build_scaled_scenario(3), "fixed-price", cache=False)
    monkeypatch.setattr(fixed_price, "MAX_ENUMERATED", 0)
    searched = pricing.run(build_scaled_scenario(3), "fixed-price", cache=False)
    assert "coordinate search" in searched.method_output.note and not enumerated.method_output.note
    assert searched.gap == pytest.approx(enumerated.gap, abs=0.05)


def test_myopic_price_is_half_choke_price_when_stock_does_not_bind():
    policy = pricing.run(
        build_single_typology_scenario(60, 3, PRICE_GRID, kind="linear", alpha=2, beta=1), "myopic"
    ).policy
    assert policy(1, [60]) == [1.0] and policy(1, [1]) > 1.0


def test_cached_interactive_fit_matches_uncached_fit():
    scenario, config = pricing.load_scenario("env4"), RunConfig(200, 3, INTERACTIVE_BUDGET)
    method, fits = METHODS["fitted-dp"], []
    edits = {("target", 0, "penalty"): 1, ("discount",): 0.9, ("typology", 0, "inventory"): 7, ("horizon",): 12}
    for path, value in edits.items():
        scenario = pricing.with_value(scenario, path, value)
        cached, uncached = method.run(scenario, config), method.learn(Market(scenario.world, 3), config)
        assert (cached.solution.value, cached.episodes_used) == (uncached.solution.value, 200)
        fits.append(cached.fit)
    assert [current is previous for previous, current in pairwise(fits)] == [True, False, False]


def test_cached_fit_is_not_reused_for_latent_level_scenario():
    base_scenario, config = pricing.load_scenario("env1"), RunConfig(400, 1, INTERACTIVE_BUDGET)
    latent_scenario = pricing.with_value(base_scenario, ("market", "level_spread"), 0.6)
    level_spreads = [
        METHODS["fitted-dp"].run(scenario, config).fit.effects.level_spread
        for scenario in (base_scenario, latent_scenario)
    ]
    assert level_spreads == [0, pytest.approx(0.6, abs=0.15)]


@pytest.mark.parametrize("censoring_threshold", [1, 2, 3, 9])
def test_censored_moments_match_truncated_poisson(censoring_threshold):
    units = np.arange(censoring_threshold, 100)
    pmf = poisson.pmf(units, 2.5) / poisson.sf(censoring_threshold - 1, 2.5)
    moments = compute_censored_moments(np.array([2.5]), np.array([float(censoring_threshold)]), 1.0)
    np.testing.assert_allclose(np.ravel(moments), [pmf @ units, pmf @ units**2])


@pytest.mark.parametrize("value", [0, 101, 2.5, True, None])
def test_invalid_training_option_error_names_the_option(value):
    with pytest.raises(pricing.InputError, match=r"^n_epochs: should"):
        Settings("ppo").apply_options({"n_epochs": value})
