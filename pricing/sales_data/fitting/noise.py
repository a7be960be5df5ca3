"""A noise model for autocorrelated residuals.

A period's relative error is white noise of variance s / w, for information w, plus an AR(1) component with
coefficient rho. Restricted likelihood (Patterson and Thompson, 1971) weights a grid of such models. Unlike
raw residuals, it accounts for the part of the AR(1) component that the level and the price absorb.
"""

from typing import NamedTuple

import numpy as np

from pricing.utils.arrays import FloatArray, IntArray, kernel

_RHOS, _RATIOS = np.array([0.0, 0.5, 0.75, 0.9, 0.97]), np.array([0.1, 0.3, 1, 3, 10, 40])
# Each model's rho, and its ratio of AR(1) variance to mean white-noise variance. The first model is white noise.
MODEL_RHOS, MODEL_RATIOS = np.append(0.0, np.repeat(_RHOS, len(_RATIOS))), np.append(0.0, np.tile(_RATIOS, len(_RHOS)))
WHITE_NOISE_PRIOR = 0.5
_LOG_PRIOR = np.log(
    np.append(WHITE_NOISE_PRIOR, np.full(len(MODEL_RHOS) - 1, (1 - WHITE_NOISE_PRIOR) / (len(MODEL_RHOS) - 1)))
)


class Panel(NamedTuple):
    """Rows sorted by cell and period."""

    cell: IntArray
    period: IntArray
    weight: FloatArray


class NoiseModel(NamedTuple):
    panel: Panel
    probabilities: FloatArray  # the posterior probability of each model
    scales: FloatArray  # each model's s

    def compute_covariances(self, loadings: FloatArray) -> FloatArray:
        """Return the covariances [models, M, M] of the sum over rows of `loadings` [rows, M] x residual."""
        weighted, mean_weight = loadings * self.panel.weight[:, None], self.panel.weight.mean()
        ar1_covariances = {}
        for rho in _RHOS:
            cross_products = weighted.T @ _apply_ar1_filter(weighted, self.panel.cell, self.panel.period, rho)
            ar1_covariances[rho] = (cross_products + cross_products.T - weighted.T @ weighted) / mean_weight
        unscaled = loadings.T @ weighted + MODEL_RATIOS[:, None, None] * np.array(
            [ar1_covariances[rho] for rho in MODEL_RHOS]
        )
        return self.scales[:, None, None] * unscaled


def fit_noise_model(
    panel: Panel, residuals: FloatArray, gradients: FloatArray, degrees_of_freedom: float
) -> NoiseModel:
    """Weight the noise models. `gradients` [rows, M] are of the parameters that can absorb AR(1) noise."""
    columns = np.column_stack([np.ones(len(residuals)), gradients, residuals / panel.weight])
    grams, log_determinants = _compute_whitened_grams(columns, *panel, MODEL_RHOS, MODEL_RATIOS / panel.weight.mean())
    regressor_grams = (
        grams[:, :-1, :-1]
        + 1e-9 * grams[:, :-1, :-1].max() * np.eye(gradients.shape[1])
        + 1e-12 * np.eye(gradients.shape[1])
    )
    explained = (grams[:, -1:, :-1] @ np.linalg.solve(regressor_grams, grams[:, :-1, -1:]))[:, 0, 0]
    residual_squares = np.maximum(grams[:, -1, -1] - explained, 1e-12)
    log_posterior = (
        _LOG_PRIOR
        - (log_determinants + np.linalg.slogdet(regressor_grams)[1] + degrees_of_freedom * np.log(residual_squares)) / 2
    )
    probabilities = np.exp(log_posterior - log_posterior.max())
    return NoiseModel(panel, probabilities / probabilities.sum(), residual_squares / degrees_of_freedom)


@kernel
def _compute_whitened_grams(
    columns: FloatArray,
    cell: IntArray,
    period: IntArray,
    weight: FloatArray,
    rhos: FloatArray,
    ar1_variances: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Whiten `columns` with a Kalman filter, and return each model's Gram matrix and log determinant.

    Each cell's level (the first column) is projected out.
    """
    row_count, column_count = columns.shape
    grams, log_determinants = np.zeros((len(rhos), column_count - 1, column_count - 1)), np.zeros(len(rhos))
    state = np.zeros(column_count)
    innovation = np.zeros(column_count)
    cell_gram = np.zeros((column_count, column_count))
    for model in range(len(rhos)):
        variance = 0.0
        for row in range(row_count):
            ar_coefficient = _compute_ar_coefficient(cell, period, row, rhos[model])
            variance = ar_coefficient**2 * variance + (1 - ar_coefficient**2) * ar1_variances[model]
            innovation_variance = variance + 1 / weight[row]
            for i in range(column_count):
                innovation[i] = columns[row, i] - ar_coefficient * state[i]
                state[i] = ar_coefficient * state[i] + variance / innovation_variance * innovation[i]
                for j in range(i + 1):
                    cell_gram[i, j] += innovation[i] * innovation[j] / innovation_variance
            variance -= variance**2 / innovation_variance
            log_determinants[model] += np.log(innovation_variance)
            if row == row_count - 1 or cell[row + 1] != cell[row]:
                for i in range(1, column_count):
                    for j in range(1, column_count):
                        grams[model, i - 1, j - 1] += (
                            cell_gram[max(i, j), min(i, j)] - cell_gram[i, 0] * cell_gram[j, 0] / cell_gram[0, 0]
                        )
                log_determinants[model] += np.log(cell_gram[0, 0])
                cell_gram[:] = 0
    return grams, log_determinants


@kernel
def _compute_ar_coefficient(cell: IntArray, period: IntArray, row: int, rho: float) -> float:
    """Return the AR(1) coefficient between `row` and the previous row, or 0 at the start of a cell."""
    if row == 0 or cell[row] != cell[row - 1]:
        return 0.0
    gap = period[row] - period[row - 1]
    return rho if gap <= 1 else rho**gap


@kernel
def _apply_ar1_filter(values: FloatArray, cell: IntArray, period: IntArray, rho: float) -> FloatArray:
    sums = values.copy()
    for row in range(1, len(values)):
        ar_coefficient = _compute_ar_coefficient(cell, period, row, rho)
        for i in range(values.shape[1]):
            sums[row, i] += ar_coefficient * sums[row - 1, i]
    return sums
