"""Bayesian model averaging of the selected price response with piecewise linear responses of one breakpoint.

The optimal price is often at a kink in demand. A smooth form has its largest bias there, and a log-linear spline needs
several terms for one kink. The data seldom locate the breakpoint, so the result is the posterior mean over its
locations. As in `splines.py`, the totals at each price are Poisson, with exposures from the fitted trend.
"""

import math

import numpy as np

from pricing.estimation.likelihood import Fit, impute_demand
from pricing.utils.arrays import FloatArray

MIN_PRICE_COUNT, MAX_BREAKPOINTS, IRLS_ITERATIONS = 4, 50, 3
# The prior odds of the piecewise linear responses against a selected response with equally many parameters.
BREAKPOINT_PRIOR_ODDS = 5.0
# The log evidence that a parameter costs. BIC's penalty would admit spurious breakpoints in small samples.
PARAMETER_PENALTY = 5.0


def average_over_breakpoints(fit: Fit) -> FloatArray:
    """Return the posterior mean demand [time, price]."""
    records, table = fit.records, fit.compute_rate_table()
    if len(records.prices) < MIN_PRICE_COUNT:
        return table
    trend, rates = table.mean(axis=1), np.maximum(table[records.time, records.price], 1e-9)
    totals, fitted, exposure = (
        np.bincount(records.price, records.count * values / fit.dispersion, len(records.prices)) + 1e-12
        for values in (impute_demand(records, rates, fit.dispersion, fit.customers), rates, trend[records.time])
    )
    designs = _build_hinge_designs(records.prices)
    responses = np.vstack([fitted / exposure, _fit_linear_poisson_regressions(designs, totals, exposure)])
    log_posterior = np.log(responses) @ totals - responses @ exposure
    log_posterior[0] -= PARAMETER_PENALTY * (1 + fit.response.build_design(records.prices).shape[1])
    log_posterior[1:] += math.log(BREAKPOINT_PRIOR_ODDS / len(designs)) - PARAMETER_PENALTY * designs.shape[2]
    # The prior excludes a piecewise linear response that increases with the price.
    log_posterior[1:][(np.diff(responses[1:]) > 0).any(axis=1)] = -np.inf
    weights = np.exp(log_posterior - log_posterior.max())
    return np.maximum(table + np.outer(trend, weights @ responses / weights.sum() - responses[0]), 0)


def _build_hinge_designs(prices: FloatArray) -> FloatArray:
    """Return the design matrices [breakpoints, prices, 3] of an intercept, a slope and a hinge."""
    x = (prices - prices[0]) / (prices[-1] - prices[0])
    breakpoints = np.linspace(0, 1, min(2 * len(x), MAX_BREAKPOINTS) + 1)[1:-1, None]
    return np.stack(np.broadcast_arrays(1.0, x, np.maximum(x - breakpoints, 0)), axis=2)


def _fit_linear_poisson_regressions(designs: FloatArray, totals: FloatArray, exposure: FloatArray) -> FloatArray:
    """Return the rates [breakpoints, prices] under the identity link, by iteratively reweighted least squares."""
    mean_rate = totals.sum() / exposure.sum()
    rates = np.full(designs.shape[:2], mean_rate)
    for _ in range(IRLS_ITERATIONS):
        # The floor bounds the weight of a price whose fitted rate is near 0.
        weighted = designs.mT / np.maximum(rates, 0.02 * mean_rate)[:, None]
        information = weighted * exposure @ designs
        ridge = 1e-9 * information[:, :1, :1] * np.eye(designs.shape[2])
        theta = np.linalg.solve(information + ridge, (weighted @ totals)[..., None])
        rates = np.maximum((designs @ theta)[..., 0], 1e-6 * mean_rate)
    return rates
