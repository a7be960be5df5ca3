"""Partial pooling across the products of a catalogue.

All products share one model specification, selected on their pooled log. Their parameters are random
effects, theta_k ~ N(m, diag(tau^2)), with m and tau estimated by empirical Bayes. A product with an
informative log keeps its own estimate. One without price variation gets m, with standard deviation tau.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from pricing.estimation.likelihood import Fit, Prior, compute_fit_curvature, fit_form
from pricing.estimation.records import Records
from pricing.evaluation.policy_evaluation import Z_95
from pricing.model.demand import MAX_DISPERSION
from pricing.sales_data.fitting import levels
from pricing.sales_data.fitting.design import (
    Design,
    Modelling,
    ModelSpecification,
    estimate_robust_dispersion,
    list_candidate_controls,
)
from pricing.sales_data.fitting.product import (
    ProductFit,
    estimate_season_levels,
    fit_fixed_effects,
    fit_random_effects,
    is_price_effect_weak,
    subsample_log,
    validate_price_variation,
)
from pricing.sales_data.fitting.selection import select_model
from pricing.sales_data.fitting.uncertainty import compute_common_shock_factor, estimate_score_covariance
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.utils.arrays import BoolArray, FloatArray
from pricing.utils.compute_budget import ProgressCallback

# The prior standard deviation of price effects relative to their mean, and that prior's weight in products.
PRIOR_RELATIVE_STD, PRIOR_PRODUCT_COUNT = 0.5, 1
# The weight, in periods, of the catalogue's dispersion at a product's volume.
PRIOR_PERIOD_COUNT = 8
MIN_STD, INITIAL_STD = 0.01, 0.1
ITERATION_COUNT, MIN_OUTLIER_Z = 2, 2.5


class _QuadraticLikelihood(NamedTuple):
    """Each product's log-likelihood near its fit is score . theta - theta' information theta / 2."""

    score: FloatArray  # [K, M]
    information: FloatArray  # [K, M, M]


class _VarianceFactors(NamedTuple):
    """Each product's variance inflation factors, as in `ScoreCovariance`."""

    period_factor: FloatArray
    price_factor: FloatArray
    level_factor: FloatArray


class _Population(NamedTuple):
    mean: FloatArray
    variances: FloatArray  # tau^2
    mean_covariance: FloatArray


def fit_catalogue(
    sales: SalesLog, logs: list[ProductLog], modelling: Modelling, progress: ProgressCallback
) -> list[ProductFit]:
    """Return the partially pooled fits, omitting outliers whose price effect has the wrong sign."""
    trend_periods = max(log.period_count for log in logs)
    designs = [Design.from_log(log, modelling.pooled, float(log.prices[-1]), trend_periods) for log in logs]
    volumes = np.log([log.units.mean() for log in logs])
    dispersions = _fit_dispersion_power_law(
        np.array([max(estimate_robust_dispersion(design.log), design.unit_scale) for design in designs]), volumes
    )
    pool = Design(subsample_log(_build_pooled_log(designs, dispersions)), 1.0, trend_periods, 1.0)
    validate_price_variation(pool.log, pooled=False)
    has_repeated_seasons = bool(np.median([len(log.season_names) for log in logs]) > 1)
    structure = select_model(
        pool, list_candidate_controls(sales, pool.log, modelling), modelling, has_repeated_seasons, allow_table=False
    )
    fixed_effects = fit_fixed_effects(pool, structure)
    records, population = _initialize_catalogue(designs, pool, structure, fixed_effects)

    # An initial fit under a wide prior estimates each product's noise and identifies outliers.
    initial_factors = np.clip(dispersions / [design.unit_scale for design in designs], 1, MAX_DISPERSION)
    fits = _fit_products(
        records, structure, population, _VarianceFactors(initial_factors, initial_factors, initial_factors), None
    )
    factors = _estimate_variance_factors(designs, fits, population, volumes)
    records = list(map(_scale_pseudo_observations, records, logs, factors.period_factor, strict=True))
    likelihood = _approximate_likelihoods(fits, factors.price_factor)
    is_inlier = ~_find_outliers(likelihood, np.array([fit.theta for fit in fits]))
    for iteration in range(1, ITERATION_COUNT + 1):
        progress(iteration / (ITERATION_COUNT + 1))
        population = _fit_population(_QuadraticLikelihood(*(part[is_inlier] for part in likelihood)), population)
        fits = _fit_products(records, structure, population, factors, fits)
        likelihood = _approximate_likelihoods(fits, factors.price_factor)

    min_price_ratios = np.array([log.prices[0] / log.prices[-1] for log in logs])
    typical_ratio = float(np.median(min_price_ratios[min_price_ratios <= max(min_price_ratios.min(), 0.98)]))
    shared_variance = (compute_common_shock_factor(fixed_effects, pool.log) - 1) * population.mean_covariance[0, 0]
    products, catalogue_shares = [], pool.find_anchor_shares(structure)
    for k in np.flatnonzero(is_inlier):
        product = _build_product_fit(
            designs[k],
            structure,
            fits[k],
            likelihood.information[k],
            population,
            factors.level_factor[k],
            shared_variance,
        )
        products.append(replace(product, typical_min_price_ratio=typical_ratio, catalogue_shares=catalogue_shares))
    return products


def _fit_products(
    records: list[Records],
    structure: ModelSpecification,
    population: _Population,
    factors: _VarianceFactors,
    starts: list[Fit] | None,
) -> list[Fit]:
    fits = []
    for k, product_records in enumerate(records):
        # Autocorrelation reduces a product's information, which is equivalent to a stronger prior.
        prior = Prior(population.mean, factors.price_factor[k] / factors.period_factor[k] / population.variances)
        fits.append(
            fit_form(
                product_records, *structure[:2], factors.period_factor[k], starts[k] if starts else None, prior=prior
            )
        )
    return fits


def _estimate_variance_factors(
    designs: list[Design], fits: list[Fit], population: _Population, volumes: FloatArray
) -> _VarianceFactors:
    """Return each product's variance factors, shrunk toward the catalogue's at its volume."""
    score_covariances = [
        estimate_score_covariance(fit, design.log, 1 / population.variances)
        for fit, design in zip(fits, designs, strict=True)
    ]
    unit_scales = np.array([design.unit_scale for design in designs])
    degrees_of_freedom = np.array([covariance.degrees_of_freedom for covariance in score_covariances])
    raw_factors = np.array(
        [
            (covariance.period_factor, covariance.price_factor, covariance.level_factor)
            for covariance in score_covariances
        ]
    ).T
    period_factor, price_factor, level_factor = (
        _shrink_dispersions(factors * unit_scales, degrees_of_freedom, volumes) / unit_scales for factors in raw_factors
    )
    return _VarianceFactors(np.clip(period_factor, 1, MAX_DISPERSION), price_factor, level_factor)


def _find_outliers(likelihood: _QuadraticLikelihood, thetas: FloatArray) -> BoolArray:
    """Mark products whose sales rise significantly with price, if they are few. They would inflate tau."""
    price_information = np.maximum(likelihood.information[:, 0, 0], 1e-9)
    slopes = (
        likelihood.score[:, 0] - (likelihood.information[:, 0, 1:] * thetas[:, 1:]).sum(axis=1)
    ) / price_information
    z = slopes * np.sqrt(price_information)
    is_increasing, is_decreasing = z < -MIN_OUTLIER_Z, z > MIN_OUTLIER_Z
    return is_increasing & (3 * is_increasing.sum() <= is_decreasing.sum())


def _fit_dispersion_power_law(
    dispersions: FloatArray, volumes: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Return the fitted dispersions of a power law in volume. `volumes` are logarithms."""
    weights = np.ones(len(volumes)) if weights is None else weights
    log_dispersions = np.log(np.maximum(dispersions, 1e-12))
    centred_volumes = volumes - np.average(volumes, weights=weights)
    power = np.clip(weights @ (centred_volumes * log_dispersions) / (weights @ centred_volumes**2 + 1e-9), 0, 1)
    return np.exp(power * centred_volumes) * np.average(dispersions / np.exp(power * centred_volumes), weights=weights)


def _shrink_dispersions(dispersions: FloatArray, degrees_of_freedom: FloatArray, volumes: FloatArray) -> FloatArray:
    weights = np.maximum(degrees_of_freedom - 1, 0.01)
    return (weights * dispersions + PRIOR_PERIOD_COUNT * _fit_dispersion_power_law(dispersions, volumes, weights)) / (
        weights + PRIOR_PERIOD_COUNT
    )


def _build_pooled_log(designs: list[Design], dispersions: FloatArray) -> ProductLog:
    """Concatenate the logs as one product's seasons, with relative prices and unit dispersion."""
    logs = [design.log for design in designs]

    def concatenate_field(name: str, scales: FloatArray | None = None) -> FloatArray:
        return np.concatenate(
            [getattr(log, name) if scales is None else getattr(log, name) / scales[k] for k, log in enumerate(logs)]
        )

    def concatenate_indexes(name: str) -> FloatArray:
        offsets = np.cumsum([0, *(getattr(log, name).max() + 1 for log in logs)])
        return np.concatenate([getattr(log, name) + offset for log, offset in zip(logs, offsets, strict=False)])

    price = concatenate_field("price", np.array([design.reference_price for design in designs])).round(4)
    entries: dict[str, Any] = {
        name: concatenate_field(name) for name in ("store", "period", "when", "exposure", "drivers")
    }
    entries |= {name: concatenate_indexes(name) for name in ("season", "cell")}
    entries |= {name: concatenate_field(name, dispersions) for name in ("units", "stock")}
    names = [name for log in logs for name in log.season_names]
    return replace(logs[0], season_names=names, price=np.maximum(price, 1e-4), posted=price, **entries)


def _initialize_catalogue(
    designs: list[Design], pool: Design, structure: ModelSpecification, fixed_effects: Fit
) -> tuple[list[Records], _Population]:
    """Return each product's records and the initial population.

    Levels are random effects if the pooled log supports that and every season's stock is known.
    """
    records, mean = [design.build_records(structure) for design in designs], fixed_effects.theta
    stds = np.append(PRIOR_RELATIVE_STD * abs(mean[0]) + 0.3, np.full(len(mean) - 1, INITIAL_STD))
    has_stocks = all(
        levels.compute_log_stocks(design.log).any() and not design.log.store.any() and not design.pooled
        for design in designs
    )
    if (
        has_stocks
        and (random_effects := fit_random_effects(pool, fixed_effects))
        and random_effects.weight.mean >= levels.MIN_RANDOM_EFFECTS_WEIGHT
    ):
        log_stocks = [levels.compute_log_stocks(design.log) - np.log(design.unit_scale) for design in designs]
        centre, weight = np.concatenate(log_stocks).mean(), random_effects.spread**-2
        records = [
            levels.add_pseudo_observations(product_records, log_stock - centre, weight)
            for product_records, log_stock in zip(records, log_stocks, strict=True)
        ]
        mean_log_volume = np.mean([np.log(design.log.units.mean() / design.unit_scale) for design in designs])
        mean = np.append(random_effects.fit.theta[:-2], [mean_log_volume, random_effects.fit.theta[-1]])
        stds = np.append(stds, [1, 1])
    return records, _Population(mean, stds**2, np.zeros((len(mean), len(mean))))


def _scale_pseudo_observations(records: Records, log: ProductLog, dispersion: float) -> Records:
    observed_counts, pseudo_counts = np.split(records.count, [len(log.units)])
    return replace(records, count=np.append(observed_counts, dispersion * pseudo_counts))


def _approximate_likelihoods(fits: list[Fit], factors: FloatArray) -> _QuadraticLikelihood:
    curvatures = list(map(compute_fit_curvature, fits))
    information = np.array([curvature.information for curvature in curvatures])
    score_at_fit = np.array([curvature.score.sum(axis=0) for curvature in curvatures])
    score = score_at_fit + np.einsum("kij,kj->ki", information, np.array([fit.theta for fit in fits]))
    return _QuadraticLikelihood(score / factors[:, None], information / factors[:, None, None])


def _fit_population(likelihood: _QuadraticLikelihood, start: _Population) -> _Population:
    """Run Fisher scoring for a linear mixed model: m by GLS, and tau^2 by matching squared scores."""
    (score, information), (mean, variances, mean_covariance) = likelihood, start
    identity, informative_count = np.eye(len(mean)), np.count_nonzero(information[:, 0, 0] > 1e-6)
    for _ in range(6):
        damping = np.linalg.inv(identity + information * variances)
        precision, damped = damping @ information, np.einsum("kij,kj->ki", damping, score)
        mean_covariance = np.linalg.inv(precision.sum(axis=0) + 0.01 * identity)
        mean = mean_covariance @ (damped.sum(axis=0) + 0.01 * start.mean)
        squares = ((damped - precision @ mean) ** 2).sum(axis=0)
        expected = np.diagonal(precision - precision @ mean_covariance @ precision, axis1=1, axis2=2).sum(axis=0)
        gradient = (precision**2).sum(axis=0) + 1e-9 * identity
        scale = np.sqrt(np.diagonal(gradient))
        variances = (
            nnls(gradient / scale / scale[:, None], (squares - expected + gradient @ variances) / scale)[0] / scale
        )
        variances[0] = (
            informative_count * variances[0] + PRIOR_PRODUCT_COUNT * (PRIOR_RELATIVE_STD * max(mean[0], 1)) ** 2
        ) / (informative_count + PRIOR_PRODUCT_COUNT)
        variances = np.clip(variances, MIN_STD**2, 25)
    # Short logs estimate tau poorly, and an underestimate narrows every interval, so add up to one standard error.
    variances[0] += min(np.sqrt(2 / gradient[0, 0]), variances[0])
    return _Population(mean, variances, mean_covariance)


def _build_product_fit(
    design: Design,
    structure: ModelSpecification,
    fit: Fit,
    information: FloatArray,
    population: _Population,
    level_factor: float,
    shared_variance: float,
) -> ProductFit:
    """Build one product's fit. `shared_variance` is what common time shocks add to every price effect."""
    conditional_covariance = np.linalg.inv(information + np.diag(1 / population.variances))
    shrinkage = conditional_covariance / population.variances
    covariance = conditional_covariance + shrinkage @ population.mean_covariance @ shrinkage.T
    covariance[0, 0] += shared_variance
    own_precision, mean_effect = 1 / conditional_covariance[0, 0] - 1 / population.variances[0], population.mean[0]
    is_mean_significant = mean_effect > Z_95 * np.sqrt(population.mean_covariance[0, 0] + shared_variance)
    return ProductFit(
        design,
        structure,
        levels.drop_pseudo_observations(fit, len(design.log.units)),
        covariance,
        estimate_season_levels(design, fit, level_factor),
        is_weak=is_price_effect_weak(fit, covariance),
        # Its own log would not have detected an effect of the mean size.
        is_borrowed=bool(shrinkage[0, 0] > 0.5 and own_precision * mean_effect**2 < Z_95**2),
        has_catalogue_support=bool(is_mean_significant and fit.theta[0] > np.sqrt(covariance[0, 0])),
        shared_variance_share=float(1 - conditional_covariance[0, 0] / covariance[0, 0]),
    )
