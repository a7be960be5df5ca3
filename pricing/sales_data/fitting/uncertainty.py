"""Sandwich covariance of a fit's parameters.

The error in theta is about A^-1 sum_r z_r (demand_r - rate_r), where A is the information and z is a
row's gradient, centred within its season. Its covariance is A^-1 B A^-1. B is clustered by season if there
are many seasons, and otherwise comes from an AR(1) noise model. Covariances are inflated so that 1.96
standard errors span the 95% interval of Student's t.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

from pricing.estimation.likelihood import Fit, compute_fit_curvature, linearise_fit
from pricing.evaluation.policy_evaluation import Z_95
from pricing.sales_data.fitting.noise import Panel, fit_noise_model
from pricing.sales_data.reading.sales_log import ProductLog
from pricing.utils.arrays import FloatArray, IntArray

MIN_CLUSTER_COUNT, BLOCK_COUNT, MIN_BLOCKS = 40, 16, 8
MAX_SLOW_PARAMETERS = 2


class ScoreCovariance(NamedTuple):
    """The B of the sandwich estimator, with variance inflation factors relative to Poisson sales."""

    information: FloatArray
    matrix: FloatArray
    degrees_of_freedom: float
    period_factor: float
    level_factor: float

    @property
    def price_factor(self) -> float:
        return (
            float(self.matrix[0, 0] / self.information[0, 0]) if self.information[0, 0] > 1e-9 else self.period_factor
        )


def compute_t_correction(degrees_of_freedom: float) -> float:
    """Return (t_0.975 / z_0.975)^2, the variance factor that turns a normal 95% interval into a t one."""
    return float(stdtrit(max(degrees_of_freedom, 1), 0.975) / Z_95) ** 2


def estimate_covariance(fit: Fit, log: ProductLog, precision: FloatArray) -> tuple[FloatArray, float]:
    """Return the covariance of theta and the variance factor of a level. `precision` is the prior's."""
    score_covariance = estimate_score_covariance(fit, log, precision)
    inverse = np.linalg.pinv(score_covariance.information + np.diag(fit.dispersion * precision), 1e-13, hermitian=True)
    t_correction = compute_t_correction(score_covariance.degrees_of_freedom)
    return t_correction * inverse @ score_covariance.matrix @ inverse, t_correction * score_covariance.level_factor


def add_selection_uncertainty(index: int, fit: Fit, covariance: FloatArray) -> FloatArray:
    """Inflate `covariance` for the possibility that the selected parameter `index` is 0.

    The resulting shift of all estimates is weighted by the BIC posterior probability of that model.
    """
    variance = covariance[index, index] or 1.0
    shift = covariance[index] * fit.theta[index] / variance
    null_probability = expit((np.log(len(fit.records.sales)) - fit.theta[index] ** 2 / variance) / 2)
    return covariance + null_probability * np.outer(shift, shift)


def estimate_score_covariance(fit: Fit, log: ProductLog, precision: FloatArray) -> ScoreCovariance:
    """Estimate B. The first rows of `fit` are those of `log`, and any others are pseudo-observations."""
    records, has_stores = fit.records, log.store.max() > 0
    if records.season_count >= MIN_CLUSTER_COUNT and not has_stores:
        curvature = compute_fit_curvature(fit)
        clustered = _compute_cluster_covariance(curvature.score, len(fit.theta))
        return ScoreCovariance(
            curvature.information, clustered, records.season_count - 1, fit.dispersion, fit.dispersion
        )
    gradients, residuals, weight = _linearize_within_seasons(fit)
    information = gradients.T * weight @ gradients
    inverse = np.linalg.pinv(information + np.diag(fit.dispersion * precision), 1e-13, hermitian=True)
    # Periods with a rate near 0, as when the store is closed, carry no information about the noise.
    row_count = len(log.units)
    rows = np.flatnonzero(weight[:row_count] > 2e-3 * weight[:row_count].mean())
    degrees_of_freedom = max(len(rows) - len(np.unique(log.cell[rows])) - float((inverse * information).sum()), 1.0)
    series = Panel(log.cell[rows], log.period[rows], weight[rows])
    noise = fit_noise_model(series, residuals[rows], gradients[rows, :MAX_SLOW_PARAMETERS], degrees_of_freedom)
    model_covariances = noise.compute_covariances(np.column_stack([gradients[rows], np.ones(len(rows))]))
    score_matrices = (
        model_covariances[:, :-1, :-1]
        + fit.dispersion * gradients[row_count:].T * weight[row_count:] @ gradients[row_count:]
    )
    # Take the geometric mean of the models' variances of the price effect. Their disagreement reduces the degrees of
    # freedom: with f of them, the logarithm of a variance has variance 2 / f.
    log_variances = np.log(np.maximum(score_matrices @ inverse[0] @ inverse[0], 1e-300))
    model_variance = noise.probabilities @ (log_variances - noise.probabilities @ log_variances) ** 2
    matrix = (
        np.tensordot(noise.probabilities, score_matrices, 1)
        * np.exp(noise.probabilities @ log_variances)
        / (noise.probabilities @ np.exp(log_variances))
    )
    level_factor = np.exp(noise.probabilities @ np.log(model_covariances[:, -1, -1])) / weight[rows].sum()
    model_based = ScoreCovariance(
        information, matrix, 1 / (1 / degrees_of_freedom + model_variance / 2), noise.scales[0], level_factor
    )
    if not has_stores:
        return model_based
    # Shocks are correlated across stores, so also cluster by blocks of time that contain all stores.
    blocks_per_season = -(-BLOCK_COUNT // len(log.season_names))
    block_scores = _sum_by_group(
        gradients * residuals[:, None],
        log.season * blocks_per_season + (log.period - 1) * blocks_per_season // log.period_count,
    )
    block_based = model_based._replace(
        matrix=_compute_cluster_covariance(block_scores, 2), degrees_of_freedom=len(block_scores) - 1
    )
    is_wider = inverse[0] @ (block_based.matrix - matrix) @ inverse[0] > 0
    return block_based if is_wider and len(block_scores) >= MIN_BLOCKS else model_based


def compute_common_shock_factor(fit: Fit, log: ProductLog) -> float:
    """Return the variance inflation factor of the price effect from time shocks that all cells share."""
    gradients, residuals, weight = _linearize_within_seasons(fit)
    influence = (
        gradients @ np.linalg.pinv(gradients.T * weight @ gradients, 1e-13, hermitian=True)[:, :1]
    ) * residuals[:, None]
    block = ((log.when - log.when.min()) * BLOCK_COUNT // (np.ptp(log.when) + 1)).astype(np.int64)
    block_sums, cell_block_sums = (_sum_by_group(influence, group) for group in (block, log.cell * BLOCK_COUNT + block))
    return (
        max(float(_compute_cluster_covariance(block_sums, 1)[0, 0] / (cell_block_sums**2).sum()), 1.0)
        if len(block_sums) >= MIN_BLOCKS and cell_block_sums.any()
        else 1.0
    )


def _linearize_within_seasons(fit: Fit) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each row's centred gradient z, its residual and its information."""
    gradients, residuals, weight = linearise_fit(fit)
    season = fit.records.season
    totals = np.maximum(np.bincount(season, weight), 1e-300)
    for column in gradients.T:
        column -= (np.bincount(season, weight * column) / totals)[season]
    return gradients, residuals, weight


def _sum_by_group(values: FloatArray, group: IntArray) -> FloatArray:
    group_indexes = np.unique(group, return_inverse=True)[1]
    return np.column_stack([np.bincount(group_indexes, column) for column in values.T])


def _compute_cluster_covariance(scores: FloatArray, parameter_count: int) -> FloatArray:
    """Sum the outer products of `scores`, with a small-sample correction for the fitted parameters."""
    return scores.T @ scores * len(scores) / max(len(scores) - 1 - min(parameter_count, 2), 1)
