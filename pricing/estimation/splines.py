"""Adaptive regression splines, built by forward selection for any number of prices or periods.

Along one axis, with the other held at its current fit, demand is a Poisson regression of the totals Y at each point
on the exposures E:  Y ~ Poisson(E exp(X theta)). The design matrix X starts as a line. The term with the best
score test (polynomial, hinge, step or cycle) is added while its log-likelihood gain exceeds its BIC penalty.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pricing.estimation.forms import SEASONAL, TABLE, Form
from pricing.utils.arrays import FloatArray

MAX_TERMS, MAX_KNOTS, MAX_SATURATED_POINTS = 24, 200, 400
_DEGREE = 4
CYCLE_LENGTHS = (*range(2, 32), 52, 365)


class Shape(NamedTuple):
    form: Form
    theta: FloatArray
    level: float


class _Regression(NamedTuple):
    design: FloatArray  # [points, 1 + terms]; the first column is the intercept
    theta: FloatArray
    mean: FloatArray
    log_likelihood: float


def compute_poisson_log_likelihood(totals: FloatArray, mean: FloatArray) -> float:
    return float(totals @ np.log(np.maximum(mean, 1e-300)) - mean.sum())


def find_better_shape(
    points: FloatArray,
    totals: FloatArray,
    exposure: FloatArray,
    bic_penalty: float,
    threshold: float,
    is_time_axis: bool,
) -> Shape | None:
    """Return the best shape if its log-likelihood minus `bic_penalty` per parameter exceeds `threshold`, else None."""
    # The saturated model bounds the likelihood, and every shape has at least two parameters.
    saturated_likelihood = compute_poisson_log_likelihood(totals, totals)
    if len(points) < 3 or saturated_likelihood - 2 * bic_penalty <= threshold:
        return None
    fit, name = _select_terms(points, totals, exposure, bic_penalty, is_time_axis)
    spline_score = fit.log_likelihood - bic_penalty * (len(fit.theta) - 1)
    saturated_score = (
        saturated_likelihood - bic_penalty * (len(points) - 1)
        if len(points) <= MAX_SATURATED_POINTS and exposure.all()
        else -np.inf
    )
    if max(spline_score, saturated_score) <= threshold:
        return None
    if saturated_score > spline_score:
        log_rates = np.log((totals + 0.1) / exposure)
        return Shape(SEASONAL if is_time_axis else TABLE, log_rates[1:] - log_rates[0], math.exp(log_rates[0]))
    return Shape(Form(name, lambda _: fit.design[:, 1:]), fit.theta[1:], math.exp(fit.theta[0]))


def _select_terms(
    points: FloatArray, totals: FloatArray, exposure: FloatArray, bic_penalty: float, is_time_axis: bool
) -> tuple[_Regression, str]:
    terms, names = _build_candidate_terms(tuple(points.tolist())), {"smooth": None}
    linear_design = np.column_stack([np.ones(len(points)), terms[:, 0]])
    fit = _fit_poisson_regression(
        linear_design, np.array([math.log((totals.sum() + 0.1) / exposure.sum()), 0]), totals, exposure
    )
    # Correct for multiple comparisons among the candidate terms.
    selection_penalty = bic_penalty + 0.5 * math.log(terms.shape[1])
    cycles = [length for length in CYCLE_LENGTHS if is_time_axis and 2 * length <= len(points)]
    for _ in range(MAX_TERMS):
        gains = _estimate_term_gains(fit, terms, totals)
        best_index = int(gains.argmax())
        new_columns = terms[:, [best_index]]
        penalty = selection_penalty
        name = "smooth" if best_index < _DEGREE else "piecewise"
        net_gain = gains[best_index] - penalty
        for length in cycles:
            if (gain := _compute_cycle_gain(fit, totals, length) - bic_penalty * length) > net_gain:
                net_gain, penalty, name = gain, bic_penalty * length, f"a cycle of {length}"
                new_columns = np.eye(length)[np.arange(len(points)) % length, 1:]
        if net_gain < -penalty / 3:
            break
        extended_fit = _fit_poisson_regression(
            np.hstack([fit.design, new_columns]), np.append(fit.theta, np.zeros(new_columns.shape[1])), totals, exposure
        )
        if extended_fit.log_likelihood - fit.log_likelihood < penalty:
            break
        fit, names = extended_fit, names | {name: None}
        cycles = [] if name.startswith("a cycle") else cycles
    return fit, " and ".join(name for name in names if name != "smooth" or "piecewise" not in names)


@lru_cache(maxsize=16)
def _build_candidate_terms(points: tuple[float, ...]) -> FloatArray:
    """Return polynomial, hinge and step terms [points, terms], 0 at the first point. Term 0 is a decreasing line."""
    x = (np.array(points) - points[0]) / (points[-1] - points[0])
    knots = x[np.unique(np.linspace(1, len(x) - 1, MAX_KNOTS).round().astype(int))]
    powers = np.polynomial.legendre.legvander(1 - 2 * x, _DEGREE)[:, 1:] / 2
    return np.hstack([powers - powers[0], np.maximum(x[:, None] - knots[:-1], 0), x[:, None] >= knots])


def _estimate_term_gains(fit: _Regression, terms: FloatArray, totals: FloatArray) -> FloatArray:
    """Approximate each term's log-likelihood gain by its score statistic."""
    weighted = fit.design * ((fit.mean + totals) / 2)[:, None]
    projection = np.linalg.solve(weighted.T @ fit.design + 1e-6 * np.eye(len(fit.theta)), weighted.T @ terms)
    orthogonal_terms = terms - fit.design @ projection
    return ((totals - fit.mean) @ orthogonal_terms) ** 2 / ((fit.mean + totals) @ orthogonal_terms**2 + 1e-3)


def _compute_cycle_gain(fit: _Regression, totals: FloatArray, length: int) -> float:
    phase = np.arange(len(totals)) % length
    observed, expected = np.bincount(phase, totals), np.bincount(phase, fit.mean)
    return compute_poisson_log_likelihood(observed, observed) - compute_poisson_log_likelihood(observed, expected)


def _fit_poisson_regression(
    design: FloatArray, theta: FloatArray, totals: FloatArray, exposure: FloatArray
) -> _Regression:
    """Fit by Newton's method with step halving."""

    def evaluate_theta(theta: FloatArray) -> _Regression:
        mean = exposure * np.exp(np.clip(design @ theta, -50, 50))
        return _Regression(design, theta, mean, compute_poisson_log_likelihood(totals, mean))

    fit = evaluate_theta(theta)
    for _ in range(30):
        information = (design * fit.mean[:, None]).T @ design + 1e-6 * np.eye(len(theta))
        step = np.linalg.solve(information, (totals - fit.mean) @ design)
        candidates = (evaluate_theta(fit.theta + step / 2**halvings) for halvings in range(12))
        previous = fit
        fit = next((candidate for candidate in candidates if candidate.log_likelihood > fit.log_likelihood), fit)
        if fit.log_likelihood - previous.log_likelihood < 0.02:
            break
    return fit
