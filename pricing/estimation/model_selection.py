"""Selection of the demand model by BIC, from records at random prices."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pricing.estimation import splines
from pricing.estimation.forms import CONSTANT, GROWTH, RESPONSES, TRENDS, Form
from pricing.estimation.likelihood import Fit, Prior, estimate_dispersion, fit_form, impute_demand
from pricing.estimation.records import Records
from pricing.model.demand import MAX_CUSTOMERS, MAX_DISPERSION

MAX_SELECTION_ITERATIONS = 3
MIN_EXCESS_DISPERSION_SHARE = 0.4  # of the tolerance; a smaller excess is not refitted


def fit_demand(records: Records) -> Fit:
    """Select and fit the demand model. It is Poisson unless sales are significantly over- or underdispersed."""
    fit = select_best_form(records, 1.0)
    dispersion, degrees_of_freedom = estimate_dispersion(fit)
    tolerance = compute_dispersion_tolerance(
        records.count @ records.sales / max(records.count.sum(), 1), degrees_of_freedom
    )
    if dispersion > 1 + tolerance * MIN_EXCESS_DISPERSION_SHARE:
        # Censored demand was imputed as Poisson, so `dispersion - 1` is a fraction f of the converged excess, whose
        # standard error grows by 1 / sqrt(f). The geometric mean of the two has the uncensored standard error.
        converged_dispersion = refit_with_dispersion(fit).dispersion
        if (dispersion - 1) * (converged_dispersion - 1) > tolerance**2:
            return refit_with_dispersion(select_best_form(records, converged_dispersion))
    return _refit_with_customers(fit) if dispersion < 1 - tolerance else fit


def compute_dispersion_tolerance(mean: float, degrees_of_freedom: float) -> float:
    """Return the largest plausible deviation from 1 of the estimated dispersion of Poisson sales with this `mean`."""
    return 0.03 + 3.5 * math.sqrt((2 + 1 / max(mean, 1e-3)) / (degrees_of_freedom + 1))


def estimate_customer_count(mean: float, dispersion: float, max_sales: float) -> int:
    """Solve variance = mean - mean^2 / m for the customer count m. `mean` is sum(rate^2) / sum(rate)."""
    return int(np.clip(round(mean / max(1 - dispersion, 1e-3)), max(math.ceil(max_sales), 1), MAX_CUSTOMERS))


def _refit_with_customers(fit: Fit) -> Fit:
    """Refit until the customer count used for imputation equals the one estimated from the residuals."""
    records = fit.records
    for _ in range(8):
        rates = fit.predict_rates(records)
        mean = records.count @ rates**2 / (records.count @ rates)
        customers = estimate_customer_count(mean, estimate_dispersion(fit)[0], records.sales.max())
        if customers == fit.customers:
            break
        fit = fit_form(records, fit.response, fit.trend, start=fit, customers=customers)
    return fit


def refit_with_dispersion(fit: Fit, prior: Prior | None = None) -> Fit:
    """Refit until the dispersion used for imputation equals the one estimated from the residuals."""
    previous = None
    for _ in range(8):
        dispersion = fit.dispersion
        change = min(max(estimate_dispersion(fit)[0], 1.0), MAX_DISPERSION) - dispersion
        if abs(change) < 0.002 * dispersion:
            break
        # Fixed-point iteration converges slowly under heavy censoring, so take a secant step.
        slope = (change - previous[1]) / (dispersion - previous[0]) if previous else -1.0
        previous, step = (dispersion, change), change / min(max(-slope, 0.1), 1)
        fit = fit_form(
            fit.records, fit.response, fit.trend, min(max(dispersion + step, 1.0), MAX_DISPERSION), fit, prior=prior
        )
    return fit


def select_best_form(
    records: Records, dispersion: float, fixed_response: Form | None = None, allow_splines: bool = True
) -> Fit:
    """Select forms one axis at a time: parametric forms, then with `allow_splines` splines fitted to the residuals.

    A `fixed_response` is not replaced, but may gain drift parameters.
    """
    bic_penalty = math.log(records.count.sum() + 2) / 2

    def compute_penalised_likelihood(fit: Fit) -> float:
        return fit.log_likelihood - bic_penalty * len(fit.theta)

    def fit_best(pairs: Iterable[tuple[Form, Form]], *incumbents: Fit) -> Fit:
        return max(
            [*incumbents, *(fit_form(records, response, trend, dispersion) for response, trend in pairs)],
            key=compute_penalised_likelihood,
        )

    responses = [form for form in RESPONSES if form.is_identifiable(records.prices, records.price)] or [CONSTANT]
    responses = [fixed_response] if fixed_response and fixed_response in responses else responses
    trends = [form for form in TRENDS if form.is_identifiable(records.times, records.time)]
    default_trend = GROWTH if GROWTH in trends else CONSTANT
    fit = fit_best((response, default_trend) for response in responses)
    fit = fit_best(((fit.response, trend) for trend in trends if trend != default_trend), fit)
    if not allow_splines:
        return fit
    for iteration in range(MAX_SELECTION_ITERATIONS):
        previous = fit
        fit = max(fit, _refit_axis_shape(fit, bic_penalty, is_time_axis=True), key=compute_penalised_likelihood)
        if iteration == 0 and fit.trend != default_trend:
            # Reselect the response, because the trend has changed.
            fit = fit_best(((response, fit.trend) for response in responses if response != fit.response), fit)
        if fit.response != fixed_response:
            fit = max(fit, _refit_axis_shape(fit, bic_penalty, is_time_axis=False), key=compute_penalised_likelihood)
        if compute_penalised_likelihood(fit) < compute_penalised_likelihood(previous) + bic_penalty:
            break
    if compute_penalised_likelihood(drift_fit := _refit_with_drift(fit)) <= compute_penalised_likelihood(fit):
        return fit
    # A spline may have absorbed the drift, so test the parametric forms again with drift.
    return fit_best(
        ((_add_drift(response), trend) for response in responses for trend in dict.fromkeys([*trends, fit.trend])),
        drift_fit,
    )


def _refit_axis_shape(fit: Fit, bic_penalty: float, is_time_axis: bool) -> Fit:
    """Return the fit with a better shape along one axis, or `fit` if there is none."""
    records, (response, trend) = fit.records, fit.compute_factors()
    points, indices, other_factor = (
        (records.times, records.time, response[records.price])
        if is_time_axis
        else (records.prices, records.price, trend[records.time])
    )
    rates = np.maximum(fit.predict_rates(records), 1e-12)
    # Dividing by the dispersion gives the equivalent Poisson counts.
    totals, exposure, fitted = (
        np.bincount(indices, records.count * values / fit.dispersion, len(points))
        for values in (impute_demand(records, rates, fit.dispersion), np.maximum(other_factor, 1e-9), rates)
    )
    response_theta, trend_theta = np.split(fit.theta, [fit.response.build_design(records.prices).shape[1]])
    # Require a gain of 1, so that a spline does not replace an equivalent parametric form.
    threshold = (
        splines.compute_poisson_log_likelihood(totals, fitted)
        - bic_penalty * len(trend_theta if is_time_axis else response_theta)
        + 1
    )
    if not (shape := splines.find_better_shape(points, totals, exposure, bic_penalty, threshold, is_time_axis)):
        return fit
    forms = (fit.response, shape.form) if is_time_axis else (shape.form, fit.trend)
    theta = np.append(response_theta, shape.theta) if is_time_axis else np.append(shape.theta, trend_theta)
    return fit_form(records, *forms, fit.dispersion, replace(fit, theta=theta, levels=np.array([shape.level])))


def _refit_with_drift(fit: Fit) -> Fit:
    """Refit the same forms with a price sensitivity that is linear in time."""
    parameter_count = fit.response.build_design(fit.records.prices).shape[1]
    if not parameter_count or fit.response.saturated or len(fit.records.times) < 2:
        return fit
    response = _add_drift(fit.response)
    start = replace(fit, theta=np.insert(fit.theta, parameter_count, np.zeros(response.drift_parameter_count)))
    return fit_form(fit.records, response, fit.trend, fit.dispersion, start)


def _add_drift(response: Form) -> Form:
    return replace(response, name=f"drifting {response.name}", drifts=True)
