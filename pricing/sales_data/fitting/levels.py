"""Season levels as random effects, gamma-distributed with mean m and shape k = 1 / spread^2.

Fixed effects attribute regression to the mean to a cut that follows a negative shock, and that bias does
not vanish with more seasons. Random effects avoid it if prices depend only on earlier sales. If the seller
anticipated the level, prices are endogenous: random effects attribute a weak season to its low prices,
and fixed effects are correct. Two specification tests weight the two models.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, softmax

from pricing.estimation.likelihood import Fit, impute_demand
from pricing.estimation.records import Records
from pricing.model.posterior import update_gamma
from pricing.model.scenario import MAX_SPREAD
from pricing.sales_data.reading.sales_log import ProductLog
from pricing.utils.arrays import FloatArray

MIN_SEASONS, MIN_FITTED_SPREAD = 5, 0.01
# The share of markdowns that react to earlier sales rather than anticipate the level, and its prior probabilities.
_REACTIVE_SHARES, _PRIOR_PROBABILITIES = np.linspace(0, 1, 11), np.array([0.35, *[0.015] * 9, 0.515])
# A lower weight is strong evidence that the seller anticipated the levels.
MIN_RANDOM_EFFECTS_WEIGHT = 0.15


class LevelDistribution(NamedTuple):
    mean: FloatArray  # the prior mean of each season's level
    spread: float


class RandomEffectsWeight(NamedTuple):
    """The posterior of the weight that interpolates from fixed effects (0) to random effects (1)."""

    mean: float
    variance: float


def fit_level_distribution(
    sold: FloatArray, exposure: FloatArray, dispersion: float, log_stocks: FloatArray | None = None
) -> LevelDistribution:
    """Maximise the negative binomial likelihood of each season's total sales.

    `exposure` is a season's expected sales at level 1. The log mean is linear in `log_stocks`.
    """
    sold, exposure = sold / dispersion, np.maximum(exposure, 1e-12) / dispersion
    scale = np.ones(len(sold))
    if log_stocks is not None and np.ptp(log_stocks) > 0:
        scale = np.exp(np.polyfit(log_stocks, np.log((sold + 0.5) / exposure), 1)[0] * (log_stocks - log_stocks.mean()))
    exposure = exposure * scale

    def estimate_mean(shape: float) -> float:
        mean = float(sold.sum() / exposure.sum())
        for _ in range(6):
            weights = 1 / (shape + mean * exposure)
            mean = float((weights @ sold) / (weights @ exposure))
        return mean

    def negative_log_likelihood(log_spread: float) -> float:
        shape = np.exp(-2 * log_spread)
        odds = estimate_mean(shape) * exposure / shape
        return -float(
            (gammaln(sold + shape) - gammaln(shape) + sold * np.log(odds) - (sold + shape) * np.log1p(odds)).sum()
        )

    bounds = np.log([MIN_FITTED_SPREAD, MAX_SPREAD])
    spread = np.exp(minimize_scalar(negative_log_likelihood, bounds=bounds, options={"xatol": 0.005}).x)
    # Apply Bessel's correction, because the mean was estimated from the same seasons.
    return LevelDistribution(estimate_mean(spread**-2) * scale, float(spread * np.sqrt(len(sold) / (len(sold) - 1))))


def compute_demand_and_exposure(fit: Fit) -> tuple[FloatArray, FloatArray]:
    """Return each row's demand, imputed where censored, and its mean at level 1."""
    records = fit.records
    rates = np.maximum(fit.predict_rates(records), 1e-12)
    unit_level_rates = replace(fit, levels=np.ones(records.season_count)).predict_rates(records)
    return records.count * impute_demand(records, rates, fit.dispersion), records.count * np.maximum(
        unit_level_rates, 1e-12
    )


def compute_log_stocks(log: ProductLog) -> FloatArray:
    """Return the log opening stock of each season, which predicts its level, or zeros if it is unknown."""
    is_known = np.isfinite(log.opening_stocks).all() and not log.is_restocked
    return np.log(log.opening_stocks) if is_known else np.zeros(len(log.season_names))


def add_pseudo_observations(records: Records, log_stocks: FloatArray, weight: float) -> Records:
    """Encode the gamma density as one extra Poisson row per season: `weight` periods that sold 1 each.

    Two extra controls, nonzero only in those rows, model the mean level and its slope in `log_stocks`.
    """
    assert records.controls is not None
    season_count, reference_index = records.season_count, int(np.abs(records.prices - 1).argmin())
    ones, zeros = np.ones(season_count), np.zeros(season_count, np.int64)
    rows: dict[str, Any] = {"price": zeros + reference_index, "time": zeros, "season": np.arange(season_count)}
    rows |= {"count": weight * ones, "sales": ones, "scatter": 0 * ones, "sold_out": zeros > 0}
    joined: dict[str, Any] = {name: np.append(getattr(records, name), values) for name, values in rows.items()}
    controls = np.zeros((len(records.sales) + season_count, records.control_count + 2))
    controls[:-season_count, :-2] = records.controls
    controls[-season_count:, -2] = -1
    controls[-season_count:, -1] = -log_stocks
    return replace(records, **joined, controls=controls)


def drop_pseudo_observations(fit: Fit, row_count: int) -> Fit:
    return replace(fit, records=fit.records.select_rows(np.arange(len(fit.records.sales)) < row_count))


def sum_earlier_rows(amounts: FloatArray, records: Records) -> FloatArray:
    """Return, for each row, the sum of `amounts` over the earlier rows of its season."""
    cumulative = amounts.cumsum() - amounts
    return cumulative - cumulative[np.searchsorted(records.season, records.season)]


def compute_forecasts(
    fit: Fit, distribution: LevelDistribution, dispersions: FloatArray
) -> tuple[FloatArray, Iterator[FloatArray]]:
    """Return each row's demand and, for each of `dispersions`, its one-step-ahead forecast."""
    records, (demand, exposure) = fit.records, compute_demand_and_exposure(fit)
    expected = exposure * distribution.mean[records.season]
    sold, expected_so_far = sum_earlier_rows(demand, records), sum_earlier_rows(expected, records)
    posteriors = (
        update_gamma(weight, weight, sold, expected_so_far, 1.0) for weight in dispersions / distribution.spread**2
    )
    return demand, (expected * shape / rate for shape, rate in posteriors)


def estimate_random_effects_weight(
    fixed_effects: Fit, random_effects: Fit, distribution: LevelDistribution
) -> RandomEffectsWeight:
    """Return the posterior weight of random effects, from a z test of misspecification for each model."""
    records = fixed_effects.records
    log_price = np.log(records.prices)[records.price]
    # Evidence against fixed effects: prices fall after a negative residual.
    residuals = np.where(records.sold_out, 0, records.sales - fixed_effects.predict_rates(records))[:-1]
    reaction_z = _compute_z_statistic(
        np.bincount(records.season[:-1], residuals * np.diff(log_price) * (np.diff(records.season) == 0))
    )
    # Evidence against random effects: earlier prices predict the next sales, conditional on earlier sales.
    demand, (forecast,) = compute_forecasts(random_effects, distribution, np.array([random_effects.dispersion]))
    earlier_counts = sum_earlier_rows(np.ones(len(demand)), records)
    past_price = np.where(
        earlier_counts > 0, sum_earlier_rows(log_price, records) / np.maximum(earlier_counts, 1), log_price
    )
    regressors = np.column_stack([np.ones(len(demand)), log_price, records.times[records.time]])
    price_residuals = (
        past_price
        - regressors @ np.linalg.lstsq(regressors.T * forecast @ regressors, regressors.T * forecast @ past_price)[0]
    )
    anticipation_z = _compute_z_statistic(np.bincount(records.season, price_residuals * (demand - forecast)))
    # A seller who both reacts and anticipates contributes to both statistics.
    total_z = max(reaction_z + abs(anticipation_z), 1.5)
    probabilities = _PRIOR_PROBABILITIES * softmax(
        -(
            (reaction_z - _REACTIVE_SHARES * total_z) ** 2
            + (abs(anticipation_z) - (1 - _REACTIVE_SHARES) * total_z) ** 2
        )
        / 2
    )
    weight = float(np.average(_REACTIVE_SHARES, weights=probabilities))
    return RandomEffectsWeight(weight, float(np.average((_REACTIVE_SHARES - weight) ** 2, weights=probabilities)))


def _compute_z_statistic(by_season: FloatArray) -> float:
    return float(by_season.mean() / (by_season.std(ddof=1) or np.inf) * np.sqrt(len(by_season)))
