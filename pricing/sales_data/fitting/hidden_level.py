"""A product's curve for a new season whose latent level is learnt from sales (`model/posterior.py`)."""

from dataclasses import replace

import numpy as np

from pricing.estimation.likelihood import Fit
from pricing.model.scenario import MAX_SPREAD
from pricing.sales_data.fitting.curves import FittedCurve, build_curve
from pricing.sales_data.fitting.levels import MIN_SEASONS, LevelDistribution, compute_forecasts
from pricing.sales_data.fitting.product import ProductFit
from pricing.sales_data.fitting.uncertainty import compute_t_correction
from pricing.utils.errors import InputError

# Multiples of the fitted dispersion. Any but the first must forecast better by MIN_IMPROVEMENT_Z standard errors.
DISPERSION_MULTIPLES, MIN_IMPROVEMENT_Z = np.array([1, *np.geomspace(1 / 8, 8, 25)]), 2
# Below this spread, learning the level would not change a price.
MIN_USEFUL_SPREAD = 0.02


def build_latent_level_curve(product: ProductFit) -> FittedCurve:
    """Return the curve with the mean and spread of the distribution of season levels."""
    distribution, (levels, variances, slopes) = product.level_distribution, product.seasons
    if not distribution:
        raise InputError(f"A latent demand level needs at least {MIN_SEASONS} seasons, and a fit that is not pooled.")
    fit, spread = product.fit, min(distribution.spread, MAX_SPREAD) * (distribution.spread >= MIN_USEFUL_SPREAD)
    if spread and not product.log.store.any():
        fit = replace(fit, dispersion=_select_forecast_dispersion(fit, distribution))
    variance = (spread**2 + np.median(variances)) / len(levels) * compute_t_correction(len(levels) - 1)
    slope, name = np.average(slopes, axis=0, weights=levels), "hidden, about the seasons' mean"
    curve = build_curve(replace(product, fit=fit), name, np.log(distribution.mean[0]), slope, variance)
    return replace(curve, level_spread=round(float(spread), 3))


def _select_forecast_dispersion(fit: Fit, distribution: LevelDistribution) -> float:
    """Return the dispersion whose posterior gives the best one-step-ahead forecasts.

    It sets how fast the posterior follows sales, and equals the fitted dispersion if the model holds.
    With heteroscedastic or autocorrelated noise, early sales are more or less informative than that.
    """
    dispersions = np.maximum(fit.dispersion * DISPERSION_MULTIPLES, 1)
    demand, predictions = compute_forecasts(fit, distribution, dispersions)
    deviances = np.array(
        [np.bincount(fit.records.season, forecast - demand * np.log(forecast)) for forecast in predictions]
    )
    best = int(deviances.sum(axis=1).argmin())
    improvements = deviances[0] - deviances[best]
    return float(dispersions[best * (improvements.sum() > MIN_IMPROVEMENT_Z * np.sqrt(improvements @ improvements))])
