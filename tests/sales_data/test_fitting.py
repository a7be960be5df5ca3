import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pricing
from benchmarks import sales_logs
from benchmarks.sales_logs import BETA
from pricing.sales_data import example
from pricing.sales_data.example import generate_example_log
from pricing.sales_data.fitting.noise import MODEL_RATIOS, MODEL_RHOS, Panel, fit_noise_model
from tests.helpers.sales_logs import (
    BASIC_MODEL_OPTIONS,
    NOISY_LOG,
    PUBLIC_LOGS_DIRECTORY,
    fit_reference_glm,
    fit_test_log,
    get_parameter_estimates,
    needs_public_logs,
)


def simulate_overdispersed_log(seed, rate, row_count=300, dispersion=3):
    """Return one long season with random prices and an independent, often binding stock in each period."""
    rng = np.random.default_rng(seed)
    price, stock = rng.choice(np.linspace(10, 20, 6), row_count), rng.integers(10, 60, row_count)
    demand = rng.negative_binomial(rate(price) / (dispersion - 1), 1 / dispersion)
    return pd.DataFrame({"price": price, "units": np.minimum(demand, stock), "stock": stock})


TRUE_DEMAND_MODELS = {
    "linear": (lambda p: 60 - 2.5 * p, 60, 2.5),
    "exponential": (lambda p: 200 * np.exp(-0.15 * p), 200, 0.15),
    "elasticity": (lambda p: 12_000 * p**-2.4, 12_000, 2.4),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", TRUE_DEMAND_MODELS)
def test_fit_recovers_form_parameters_and_dispersion(form):
    rate, alpha, beta = TRUE_DEMAND_MODELS[form]
    log_fit = fit_test_log(simulate_overdispersed_log(0, rate, 20_000))
    assert log_fit.curve().product.fit.response.name == form
    assert get_parameter_estimates(log_fit)["estimate"][["alpha", "beta"]].tolist() == pytest.approx(
        [alpha, beta], rel=0.06
    )
    assert log_fit.curve().product.fit.dispersion == pytest.approx(3, rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulate",
    [
        partial(sales_logs.generate_block_price_log, weeks=52, dispersion=30, rate=200),
        partial(sales_logs.generate_block_price_log, ar1_std=0.25),
        partial(sales_logs.generate_block_price_log, seasons=3, weeks=12, ar1_std=0.25),
    ],
    ids=["dispersion 30", "slow swings", "three seasons"],
)
def test_confidence_intervals_have_nominal_coverage(simulate):
    """The benchmarks measure coverage precisely. With 120 logs, its sampling error is about 4 points."""
    beta_estimates = pd.DataFrame(
        [
            get_parameter_estimates(fit_test_log(simulate(seed), **BASIC_MODEL_OPTIONS)).loc["beta"]
            for seed in range(120)
        ]
    )
    assert 0.9 < ((beta_estimates["low"] < BETA) & (beta_estimates["high"] > BETA)).mean() < 0.995
    assert (beta_estimates["high"] - beta_estimates["low"]).mean() / 3.92 == pytest.approx(
        beta_estimates["estimate"].std(), rel=0.25
    )


def test_noise_models_are_weighted_by_restricted_likelihood():
    rng, cell, period = np.random.default_rng(0), np.repeat([0, 1], 9), np.tile([1, 2, 3, 5, 6, 7, 8, 11, 12], 2)
    weight, jacobian, residuals = rng.uniform(5, 30, 18), rng.normal(size=(18, 1)), rng.normal(size=18).cumsum() / 6
    noise_model, design_matrix = (
        fit_noise_model(Panel(cell, period, weight), weight * residuals, jacobian, 15),
        np.c_[jacobian, cell, 1 - cell],
    )
    likelihoods = []
    for rho, ratio, scale, score_covariance in zip(
        MODEL_RHOS, MODEL_RATIOS, noise_model.scales, noise_model.compute_covariances(jacobian), strict=True
    ):
        ar1_correlation = (cell == cell[:, None]) * rho ** np.abs(period - period[:, None])
        covariance = np.diag(1 / weight) + ratio / weight.mean() * ar1_correlation
        precision = np.linalg.inv(covariance)
        information = design_matrix.T @ precision @ design_matrix
        residual_sum_of_squares = (
            residuals
            @ (precision - precision @ design_matrix @ np.linalg.solve(information, design_matrix.T @ precision))
            @ residuals
        )
        likelihoods.append(
            (np.linalg.det(covariance) * np.linalg.det(information) * residual_sum_of_squares**15) ** -0.5
        )
        assert (scale, score_covariance[0, 0]) == pytest.approx(
            (residual_sum_of_squares / 15, scale * (weight * jacobian.T @ covariance @ (weight * jacobian.T).T)[0, 0]),
            rel=1e-5,
        )
    assert noise_model.probabilities[1:] / noise_model.probabilities[1] == pytest.approx(
        np.divide(likelihoods[1:], likelihoods[1]), rel=1e-4
    )


@pytest.mark.slow
def test_random_effects_remove_bias_of_endogenous_markdowns():
    log = generate_example_log(1500)
    unpooled, pooled = (
        fit_test_log(log, form="exponential", trend="none", pooled=is_pooled) for is_pooled in (False, True)
    )
    assert get_parameter_estimates(unpooled)["estimate"]["beta"] == pytest.approx(example.BETA, rel=0.02)
    assert unpooled.curve(hidden=True).level_spread == pytest.approx(0.3, abs=0.02)
    assert get_parameter_estimates(pooled)["estimate"]["beta"] < 0.75 * example.BETA


@pytest.mark.slow
def test_low_demand_level_is_not_estimated_as_trend():
    fits = [fit_test_log(generate_example_log(24, seed), form="exponential") for seed in range(40)]
    assert np.mean([get_parameter_estimates(log_fit)["estimate"]["beta"] for log_fit in fits]) == pytest.approx(
        example.BETA, rel=0.035
    )
    assert sum("growth" in get_parameter_estimates(log_fit).index for log_fit in fits) <= 5


def test_fixed_effects_are_used_when_prices_correlate_with_levels():
    log = sales_logs.generate_endogenous_price_log(0, 200)
    fixed_effects_beta = fit_reference_glm(log, "+ C(season)").params["fall"]
    assert get_parameter_estimates(fit_test_log(log, **BASIC_MODEL_OPTIONS))["estimate"]["beta"] == pytest.approx(
        fixed_effects_beta, rel=0.01
    )


def test_fit_with_stores_and_promotion_matches_statsmodels():
    log = sales_logs.generate_multi_store_log(0)
    log_fit, expected = fit_test_log(log, **BASIC_MODEL_OPTIONS), fit_reference_glm(log, "+ C(store) + promo")
    assert get_parameter_estimates(log_fit)["estimate"]["beta"] == pytest.approx(expected.params["fall"], abs=0.002)
    assert log_fit.curve().controls()[0]["factor"] == pytest.approx(np.exp(expected.params["promo"]), abs=0.002)
    total_rate = expected.predict(pd.DataFrame({"store": range(1, 13), "fall": -np.log(10), "promo": 0})).sum()
    assert log_fit.curve().compute_mean_rates(np.array([10.0]))[0] == pytest.approx(total_rate, rel=0.002)
    fit_without_controls = fit_test_log(
        log, {"columns": {"store": None}, "controls": [], "sum_by": None}, **BASIC_MODEL_OPTIONS
    )
    assert not fit_without_controls.controls and fit_without_controls.build_summary()["products"][0]["stores"] == 1


def test_interval_for_independent_periods_approximates_statsmodels():
    log = sales_logs.generate_block_price_log(1, weeks=400, dispersion=6)
    beta_estimate = get_parameter_estimates(fit_test_log(log, **BASIC_MODEL_OPTIONS)).loc["beta"]
    assert beta_estimate[["low", "high"]].tolist() == pytest.approx(
        fit_reference_glm(log).conf_int().loc["fall"].tolist(), abs=0.02
    )


def simulate_daily_log(seed=0, day_count=280):
    rng, date = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=day_count)
    is_weekend, is_holiday, temperature = (
        date.day_of_week >= 5,
        rng.random(day_count) < 0.05,
        rng.normal(20, 5, day_count),
    )
    price = np.where(rng.random(day_count) < 0.55 + 0.4 * is_weekend, 8.0, 10.0)
    units = rng.poisson(
        40 * (price / 10) ** -BETA * 1.5**is_weekend * 1.8**is_holiday * np.exp(0.02 * (temperature - 20))
    )
    columns = {
        "holiday": np.where(is_holiday, "Yes", ""),
        "heat": temperature,
        "shelf": rng.choice(["top", "low"], day_count),
    }
    return pd.DataFrame({"date": date, "price": price, "units": units, **columns})


def test_explanatory_columns_are_controls_and_outcome_columns_are_excluded():
    log = simulate_daily_log().eval("revenue = price * units\nx1 = (price - 3) * units\nx2 = units // 3")
    log_fit = fit_test_log(log.assign(band=pd.qcut(log["units"], 3, ["slow", "fair", "fast"])), **BASIC_MODEL_OPTIONS)
    assert set(log_fit.controls) == {"weekday", "holiday", "heat"}
    assert set(log_fit.log.exclusion_reasons) == {"revenue", "x1", "x2", "band"}
    expected = fit_reference_glm(log.assign(day=log["date"].dt.day_of_week), "+ C(day) + holiday + heat")
    assert get_parameter_estimates(log_fit)["estimate"]["beta"] == pytest.approx(expected.params["fall"], abs=0.003)
    assert set(fit_test_log(log, {"controls": ["SHELF"]}, **BASIC_MODEL_OPTIONS).controls) == {"shelf", "weekday"}


def test_plan_applies_weekday_effects_of_upcoming_periods():
    curve = fit_test_log(
        simulate_daily_log(day_count=283), **BASIC_MODEL_OPTIONS
    ).curve()  # the log ends on a Wednesday
    rates = pricing.build_scenario([pricing.Offer(curve, 100)], 7).world.rates[:, 0, -1]
    assert rates == pytest.approx([40, 40, 60, 60, 40, 40, 40], rel=0.08)


def test_collinear_promotion_blocks_recommendation_unless_excluded():
    log = simulate_daily_log()[["date", "price", "units"]].eval("promo = price < 9")
    assert "of 'promo' cannot be told apart" in fit_test_log(log).build_summary()["products"][0]["warning"]
    assert fit_test_log(log, {"controls": []}).curve().product.supports_price_change


def test_demand_spike_in_single_series_is_not_attributed_to_price():
    log = sales_logs.generate_block_price_log(0, weeks=52)
    log.loc[30:31, ["price", "units"]] = 8.0, 450
    log_fit = fit_test_log(log, form="elasticity")
    assert [control["term"] for control in log_fit.curve().controls()] == ["period 31", "period 32"]
    assert get_parameter_estimates(log_fit)["estimate"]["beta"] == pytest.approx(
        fit_reference_glm(log.drop([30, 31])).params["fall"], abs=0.05
    )


@pytest.mark.slow
def test_partial_pooling_estimates_products_without_price_variation():
    log, true_betas = sales_logs.generate_markdown_catalogue(0)
    pooled, unpooled = fit_test_log(log, form="elasticity"), fit_test_log(log, form="elasticity", alone=True)
    constant_price_skus = log.groupby("SKU")["Price"].nunique().loc[lambda count: count == 1].index
    assert (
        len(pooled.fits) == 200
        and set(constant_price_skus) <= set(unpooled.rejection_reasons)
        and all(pooled.fits[name].is_borrowed for name in constant_price_skus)
    )
    table = pd.DataFrame([get_parameter_estimates(pooled, name).loc["beta"] for name in pooled.fits])
    assert table["estimate"].mean() == pytest.approx(true_betas.mean(), abs=0.3)
    assert ((table["low"] < true_betas) & (true_betas < table["high"])).mean() > 0.88
    errors = [
        [log_fit.fits[name].fit.theta[0] - true_betas[int(name[1:])] for name in unpooled.fits]
        for log_fit in (pooled, unpooled)
    ]
    assert np.abs(errors[0]).mean() < 0.6 * np.abs(errors[1]).mean()


@pytest.mark.parametrize("product_count", [3, 7])
def test_pooling_preserves_identified_effects_and_isolates_rejections(product_count):
    rng, price = np.random.default_rng(0), np.tile([8.0, 10, 12], 60)
    betas = np.linspace(1, 3, product_count)
    product_series = {f"own {k}": (price, rng.poisson(200 * (price / 10) ** -beta)) for k, beta in enumerate(betas)}
    product_series |= {
        "steady": (20 + 0 * price, rng.poisson(9, 180)),
        "unsold": (price, 0),
        "odd": (price, rng.poisson(20 * price)),
    }
    log = pd.concat(
        pd.DataFrame({"sku": name, "week": range(180), "price": prices, "units": units})
        for name, (prices, units) in product_series.items()
    )
    log_fit = fit_test_log(log, **BASIC_MODEL_OPTIONS)
    assert [
        get_parameter_estimates(log_fit, f"own {k}")["estimate"]["beta"] for k in range(product_count)
    ] == pytest.approx(betas, abs=0.1)
    assert [name for name, product_fit in log_fit.fits.items() if product_fit.is_borrowed] == ["steady"]
    assert set(log_fit.rejection_reasons) == {"unsold", "odd"} and log_fit.fits["steady"].supports_price_change


@pytest.mark.slow
@pytest.mark.parametrize("stock", [100, 300, 1000])
def test_gain_interval_includes_loss_when_price_effect_is_insignificant(stock):
    curve = fit_test_log(NOISY_LOG, {"controls": []}, **BASIC_MODEL_OPTIONS).curve()
    gain = pricing.expected_gain(pricing.build_scenario([pricing.Offer(curve, stock)], 10), [curve])
    assert curve.product.is_weak and (gain.low < 0 or gain.low == gain.high == 0)


def test_demand_level_is_median_named_season_or_posterior_mean():
    log_fit, price = fit_test_log(generate_example_log(), form="exponential", trend="none"), np.array([80.0])
    rates = sorted(log_fit.curve(season=str(season)).compute_mean_rates(price)[0] for season in range(1, 25))
    assert log_fit.curve().compute_mean_rates(price)[0] == rates[12]
    # The posterior mean under a gamma prior, with each Poisson observation weighted by 1 / dispersion.
    prior_curve = log_fit.curve(hidden=True)
    prior_shape = log_fit.curve().product.dispersion / prior_curve.level_spread**2
    expected = (prior_shape + 64) / (prior_shape / prior_curve.compute_mean_rates(price)[0] + 2)
    assert log_fit.curve(so_far=[(80, 30), (80, 34)]).compute_mean_rates(price)[0] == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": 5}, "never varied from 5"),
        ({"units": lambda log: log["price"] ** 3}, "do not fall as the price rises"),
        ({"season": lambda log: log["price"]}, "never varied within a season"),
        ({"units": 0}, "Nothing was sold"),
    ],
)
def test_uninformative_log_raises_input_error(change, message):
    with pytest.raises(pricing.InputError, match=message):
        fit_test_log(
            simulate_overdispersed_log(0, TRUE_DEMAND_MODELS["linear"][0]).drop(columns="stock").assign(**change)
        )


def test_table_form_is_not_selected_when_price_is_observed_once():
    log = simulate_overdispersed_log(0, lambda p: np.where(p < 15, 30, 10))
    assert fit_test_log(log).curve().product.fit.response.name == "table"
    log.loc[len(log)] = 25, 50, 99
    assert fit_test_log(log).curve().product.fit.response.name != "table"


def test_plan_uses_observed_price_range_and_matches_solved_policy():
    curve = fit_test_log(generate_example_log(), form="exponential").curve()
    scenario = pricing.build_scenario([pricing.Offer(curve, 30)], 3, [{"period": 2, "revenue": 1800, "penalty": 1}])
    solution = pricing.solve(scenario)
    assert scenario.dynamics.prices[0, [0, -1]].tolist() == [44, 80] and scenario.world.dispersion[0] > 1.5
    for period, stock, revenue in [(1, 30, 0), (2, 22, 600), (3, 15, 1100)]:
        assert pricing.price_today(scenario, period, [stock], revenue) == solution.policy(period, [stock], revenue)
    gain = pricing.expected_gain(scenario, [curve])
    assert (
        gain.on_fit == pytest.approx(pricing.run(scenario, "fixed-price").gap) and gain.low < gain.estimate < gain.high
    )


def test_fit_command_writes_runnable_scenario(tmp_path, cli):
    log_path, scenario_path, table_path = (tmp_path / name for name in ("sales é.csv", "plan.toml", "prices.csv"))
    generate_example_log().assign(Product="=1+1").to_csv(log_path, index=False)
    status, output, _ = cli(
        "fit", log_path, "--json", "--inventory", 100, "--save", scenario_path, "--table", table_path
    )
    summary = json.loads(output)
    assert status == 0 and [row["price"] for row in summary["products"][0]["rates"]] == [44, 56, 68, 80]
    initial_row = pd.read_csv(table_path).query("period == 1 and stock == 100").iloc[0]
    assert [initial_row["price"]] == summary["plan"]["today"]["prices"] and initial_row["typology"] == "'=1+1"
    assert cli("run", scenario_path, "--method", "optimal")[0] == 0
    assert cli("fit", log_path, "--table", log_path)[0] == 2


@needs_public_logs
def test_retailer_game_fit_matches_published_lifts():
    log_fit = pricing.fit_log(PUBLIC_LOGS_DIRECTORY / "markdown_seasons.csv")
    rates = log_fit.curve().compute_mean_rates(np.array([60.0, 54, 48, 36]))
    assert (rates[1:] / rates[0]).tolist() == pytest.approx([1.31, 1.73, 2.81], rel=0.03)
    assert log_fit.build_summary()["products"][0]["seasons"] == 910


@needs_public_logs
def test_cafe_elasticities_match_reference_regression():
    log_fit = pricing.fit_log(
        PUBLIC_LOGS_DIRECTORY / "cafe.csv", pricing.Reading(controls=[]), pricing.Modelling("elasticity", "none")
    )
    elasticities = [product["parameters"]["beta"]["estimate"] for product in log_fit.build_summary()["products"]]
    assert elasticities == pytest.approx([1.307, 0.867, 1.210, 1.312], abs=0.002)
