"""Gaussian process correction of a fit by the part of its residuals that exceeds sampling noise.

Model selection drops a term that narrowly fails its test. To recover it, along each axis the relative residuals
r = (Y - M) / M of the totals are modelled as a true error plus noise of variance 1 / M. The error has a Gaussian
prior with covariance tau^2 exp(-distance / length). The correction is its posterior mean, averaged over tau and
length. The same model over both axes captures any other interaction of price and period.
"""

import numpy as np

from pricing.estimation.breakpoints import average_over_breakpoints
from pricing.estimation.likelihood import Fit, impute_demand
from pricing.model.dynamics import enumerate_combinations
from pricing.utils.arrays import FloatArray, IntArray

# The prior favours tau = 0: the selected form is probably correct.
TAUS, TAU_PRIOR_WEIGHTS = np.array([0, 0.02, 0.04, 0.08, 0.16, 0.3]), np.array([30, 1, 1, 1, 1, 1])
LENGTH_SCALES = (1e-6, 1 / 15, 1 / 4)  # as fractions of the axis
MAX_AXIS_BLOCKS, MAX_JOINT_BLOCKS = 200, 14  # above these, adjacent points share a correction


def compute_corrected_rates(fit: Fit) -> FloatArray:
    """Return the corrected mean demand [time, price]."""
    table = average_over_breakpoints(fit)
    for max_blocks in ((MAX_AXIS_BLOCKS, 1), (1, MAX_AXIS_BLOCKS), (MAX_JOINT_BLOCKS, MAX_JOINT_BLOCKS)):
        table = table * _compute_correction_factors(
            fit, table, np.minimum(table.shape, max_blocks), test_first=min(max_blocks) > 1
        )
    return table


def _compute_correction_factors(
    fit: Fit, table: FloatArray, block_counts: IntArray, test_first: bool
) -> FloatArray | float:
    """Partition `table` into `block_counts` blocks along each axis, and return each cell's block factor."""
    records, block_count = fit.records, int(block_counts.prod())
    time_block, price_block = (
        np.arange(length) * size // length for length, size in zip(table.shape, block_counts, strict=True)
    )
    block = time_block[:, None] * block_counts[1] + price_block
    rates = np.maximum(table[records.time, records.price], 1e-9)
    totals, fitted = (
        np.bincount(block[records.time, records.price], records.count * values / fit.dispersion, block_count)
        for values in (impute_demand(records, rates, fit.dispersion, fit.customers), rates)
    )
    if test_first:
        # The joint correction is slow and rarely needed, so Pearson's chi-squared test runs first.
        pearson_terms = ((totals - fitted) ** 2 / (fitted + 1e-9))[fitted > 5]
        variance = 1 - fitted.sum() / records.count.sum() / fit.customers if fit.customers else 1
        if pearson_terms.sum() <= variance * (len(pearson_terms) + 3 * np.sqrt(2 * len(pearson_terms))):
            return 1.0
    coordinates = enumerate_combinations(block_counts) / block_counts
    return _compute_posterior_correction(totals, fitted, abs(coordinates[:, None] - coordinates).sum(axis=2))[block]


def _compute_posterior_correction(totals: FloatArray, fitted: FloatArray, distances: FloatArray) -> FloatArray:
    sqrt_fitted = np.sqrt(fitted + 1e-9)
    log_evidence, posterior_means = [], []
    for length_scale in LENGTH_SCALES:
        correlation = np.exp(-distances / length_scale)
        # In the eigenbasis, the standardised residuals are independent for every tau.
        eigenvalues, eigenvectors = np.linalg.eigh(correlation * np.outer(sqrt_fitted, sqrt_fitted))
        residuals = eigenvectors.T @ ((totals - fitted) / sqrt_fitted)
        variances = 1 + np.outer(TAUS**2, np.maximum(eigenvalues, 0))
        log_evidence.append(np.log(TAU_PRIOR_WEIGHTS) - (residuals**2 / variances + np.log(variances)).sum(axis=1) / 2)
        posterior_means.append(
            TAUS[:, None] ** 2 * ((residuals / variances) @ eigenvectors.T * sqrt_fitted) @ correlation
        )
    weights = np.exp(np.concatenate(log_evidence) - np.max(log_evidence))
    return np.clip(1 + weights @ np.vstack(posterior_means) / weights.sum(), 0.3, 3)
