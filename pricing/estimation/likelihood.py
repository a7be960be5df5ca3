"""The censored likelihood of Poisson demand, and its maximisation, with one demand level per season.

In the censored likelihood, a period with sales y below the stock contributes y log(rate) - rate. A period that
sold out c units is right-censored and contributes log P(Q >= c). With dispersion d > 1, censored demand is
imputed as the negative binomial E[Q | Q >= c] instead. The estimating equations stay unbiased, and the
estimated mean does not depend on the rest of the distribution. A finite customer count uses the binomial.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, gammainc, gammaln, xlogy

from pricing.estimation.forms import Form
from pricing.estimation.records import Records
from pricing.utils.arrays import FloatArray, IntArray, kernel

MAX_NEWTON_STEPS = 40
_STEP_LENGTHS = 0.4 ** np.arange(10)
_MIN_PROBABILITY = 1e-300


@dataclass(frozen=True, eq=False)
class Fit:
    records: Records
    response: Form
    trend: Form
    theta: FloatArray  # the response's parameters, then the trend's, then any controls'
    levels: FloatArray  # [seasons]
    dispersion: float
    log_likelihood: float
    customers: int = 0  # the number of binomial trials, or 0 for no limit

    def compute_factors(self, theta: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the response at each distinct price and the trend at each distinct time. Assumes no drift."""
        price_design = self.response.build_design(self.records.prices)
        time_design = self.trend.build_design(self.records.times)
        split_indices = np.cumsum([price_design.shape[1], time_design.shape[1]])
        response_theta, trend_theta, _ = np.split(self.theta if theta is None else theta, split_indices, axis=-1)
        return self.response.compute_values(price_design, response_theta), self.trend.compute_values(
            time_design, trend_theta
        )

    def predict_rates(self, records: Records) -> FloatArray:
        """Return the fitted mean demand of each row of `records`."""
        if self.response.drifts:
            return self.compute_rate_table()[records.time, records.price]
        response, trend = self.compute_factors()
        return (
            self.levels[records.season]
            * response[records.price]
            * trend[records.time]
            * records.compute_control_factor(self.theta)
        )

    def compute_rate_table(self) -> FloatArray:
        """Return the mean demand [time, price]. Requires records with a single level."""
        price_design = self.response.build_design(self.records.prices)
        time_design = self.trend.build_design(self.records.times)
        response_theta, drift_theta, trend_theta = np.split(
            self.theta, price_design.shape[1] + np.array([0, self.response.drift_parameter_count])
        )
        linear_predictor = price_design @ response_theta + np.outer(
            self.records.times, price_design[:, : len(drift_theta)] @ drift_theta
        )
        return (
            self.levels[0]
            * self.trend.compute_values(time_design, trend_theta)[:, None]
            * self.response.apply_inverse_link(linear_predictor)
        )


class Prior(NamedTuple):
    """Independent normal priors on theta. A precision of 0 is a flat prior."""

    mean: FloatArray
    precision: FloatArray

    def compute_log_density(self, theta: FloatArray) -> float:
        return -float(self.precision @ (theta - self.mean) ** 2) / 2


class Curvature(NamedTuple):
    """The score and Fisher information of theta and of each season's log level."""

    score: FloatArray  # [seasons, M]
    information: FloatArray  # [M, M], with the levels profiled out
    level_score: FloatArray  # [seasons]
    level_information: FloatArray  # [seasons]
    level_slope: FloatArray  # [seasons, M]: minus the derivative of the optimal log level by theta


def compute_censored_moments(
    rates: FloatArray, lower_bound: FloatArray, dispersion: Any, customers: int = 0
) -> tuple[FloatArray, FloatArray]:
    """Return E[Q] and E[Q^2] conditional on Q >= `lower_bound`."""
    thresholds = lower_bound - np.arange(3)[:, None]
    if customers:
        rates = np.minimum(rates, customers)
        dispersion = 1 - rates / customers
        tails = betainc(np.maximum(thresholds, 1e-9), np.maximum(customers - lower_bound, 0) + 1, rates / customers)
    elif np.all(dispersion == 1):
        tails = _compute_poisson_tails(rates, thresholds)
    else:
        tails = betainc(
            np.maximum(thresholds, 1e-9), rates / (dispersion - 1) + np.arange(3)[:, None], 1 - 1 / dispersion
        )
    tails = np.where(thresholds > 0, tails, 1)
    # Where the tail probability underflows, the imputed demand equals the units sold.
    tails = tails / np.where(tails[0] > _MIN_PROBABILITY, tails[0], np.inf)
    mean = np.maximum(rates * tails[1], lower_bound)
    second_moment = mean + rates * (rates + dispersion - 1) * tails[2]
    return mean, np.maximum(second_moment, mean**2)


def _compute_poisson_tails(rates: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Return P(Q >= c) for three decreasing consecutive `thresholds`. Adding a pmf term is faster than `gammainc`."""
    thresholds = np.maximum(thresholds, 1e-9)
    masses = np.exp(xlogy(thresholds[1:], rates) - rates - gammaln(thresholds[1:] + 1))
    tail = gammainc(thresholds[0], rates)
    return np.array([tail, tail + masses[0], tail + masses[0] + masses[1]])


def impute_demand(records: Records, rates: FloatArray, dispersion: float, customers: int = 0) -> FloatArray:
    """Return the sales, with each censored row replaced by its conditional expected demand."""
    sold_out, demand = records.sold_out, records.sales.copy()
    if sold_out.any():
        demand[sold_out] = compute_censored_moments(rates[sold_out], demand[sold_out], dispersion, customers)[0]
    return demand


def compute_censored_log_likelihood(records: Records, rates: FloatArray, dispersion: float) -> FloatArray:
    """Return each row's censored log-likelihood, up to a constant. Counts are divided by `dispersion`."""
    rates, sold_out = np.maximum(rates, 1e-12) / dispersion, records.sold_out
    terms = records.sales / dispersion * np.log(rates) - rates
    lower_bound = (records.sales[sold_out] - 0.5) / dispersion + 0.5
    log_pmf = lower_bound * np.log(rates[sold_out]) - rates[sold_out] - gammaln(lower_bound + 1)
    terms[sold_out] = np.maximum(
        np.log(np.maximum(gammainc(lower_bound, rates[sold_out]), _MIN_PROBABILITY)), np.minimum(log_pmf, 0)
    )
    return records.count * terms


def estimate_dispersion(fit: Fit) -> tuple[float, float]:
    """Return the residual variance-to-mean ratio of `fit` and its degrees of freedom."""
    records, rates = fit.records, np.maximum(fit.predict_rates(fit.records), 1e-12)
    sold_out = records.sold_out
    squared_errors = (records.sales - rates) ** 2
    mean, second_moment = compute_censored_moments(
        rates[sold_out], records.sales[sold_out], fit.dispersion, fit.customers
    )
    squared_errors[sold_out] = second_moment - 2 * mean * rates[sold_out] + rates[sold_out] ** 2
    period_count = float(records.count.sum())
    degrees_of_freedom = period_count - len(fit.theta) - len(np.unique(records.season))
    if degrees_of_freedom < 1:
        return 1.0, 0.0
    sum_of_squares = records.count @ squared_errors + records.scatter.sum()
    return float(sum_of_squares / (records.count @ rates) * period_count / degrees_of_freedom), degrees_of_freedom


class _LikelihoodProblem:
    def __init__(self, records: Records, response: Form, trend: Form, dispersion: float) -> None:
        self.records, self.response, self.trend, self.dispersion = records, response, trend, dispersion
        self.price_design, self.time_design = response.build_design(records.prices), trend.build_design(records.times)
        self.price_index = records.price  # each row's index in the price design matrix
        if response.drifts:
            row_design = self.price_design[records.price]
            self.price_design = np.column_stack(
                [row_design, row_design[:, : response.drift_parameter_count] * records.times[records.time, None]]
            )
            self.price_index = np.arange(len(row_design))
        self.control_design = np.empty((len(self.price_index), 0)) if records.controls is None else records.controls
        self.parameter_count = self.price_design.shape[1] + self.time_design.shape[1] + records.control_count

    def compute_rates(self, theta: FloatArray, levels: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each row's rate, and the Jacobians of the log rate at each price and at each time."""
        records, split = self.records, self.price_design.shape[1]
        response, price_jacobian = self.response.compute_smoothed_values(self.price_design, theta[:split])
        trend, time_jacobian = self.trend.compute_smoothed_values(
            self.time_design, theta[split : split + self.time_design.shape[1]]
        )
        rates = (
            levels[records.season]
            * response[self.price_index]
            * trend[records.time]
            * records.compute_control_factor(theta)
        )
        return rates, price_jacobian, time_jacobian

    def compute_objective(self, rates: FloatArray, demand: FloatArray, is_complete_data: bool) -> float:
        if not is_complete_data:
            return float(compute_censored_log_likelihood(self.records, rates, 1.0).sum())
        return float(self.records.count @ (demand * np.log(rates) - rates))

    def impute_censored_rows(self, rates: FloatArray, customers: int = 0) -> tuple[FloatArray, FloatArray]:
        """Return each row's expected demand, and each censored row's information: rate minus conditional variance."""
        sold_out, demand = self.records.sold_out, self.records.sales.copy()
        mean, second_moment = compute_censored_moments(rates[sold_out], demand[sold_out], self.dispersion, customers)
        demand[sold_out] = mean
        return demand, np.maximum(rates[sold_out] - (second_moment - mean**2) / self.dispersion, mean - rates[sold_out])

    def compute_curvature(
        self,
        evaluation: tuple[FloatArray, FloatArray, FloatArray],
        demand: FloatArray,
        censored_weights: FloatArray | None,
    ) -> Curvature:
        """Return the score and information. If `censored_weights` is None, treat `demand` as uncensored."""
        records, (rates, price_jacobian, time_jacobian) = self.records, evaluation
        residuals, weight = demand - rates, (demand + rates) / 2
        if censored_weights is not None:
            weight[records.sold_out] = censored_weights
        score, information, cross_information = _accumulate_derivatives(
            np.ascontiguousarray(price_jacobian), np.ascontiguousarray(time_jacobian),
            np.ascontiguousarray(self.control_design), self.price_index, records.time, records.season,
            records.season_count, records.count * residuals, records.count * weight,
        )  # fmt: skip
        level_information = cross_information[:, -1] + 1e-9
        level_slope = cross_information[:, :-1] / level_information[:, None]
        profile_information = information - cross_information[:, :-1].T @ level_slope
        return Curvature(
            score[:, :-1] - score[:, -1:] * level_slope,
            profile_information,
            score[:, -1],
            level_information,
            level_slope,
        )


def fit_form(
    records: Records,
    response: Form,
    trend: Form,
    dispersion: float = 1.0,
    start: Fit | None = None,
    customers: int = 0,
    prior: Prior | None = None,
) -> Fit:
    """Maximise the censored likelihood by damped Newton steps. `start` is an initial fit of the same forms."""
    problem = _LikelihoodProblem(records, response, trend, dispersion)
    # The objective is Poisson, so it overstates the evidence of `records` by the factor `dispersion`.
    prior = Prior(prior.mean, dispersion * prior.precision) if prior else Prior(*np.zeros((2, problem.parameter_count)))
    if start:
        theta, levels = start.theta, start.levels
    else:
        total_sales, period_counts = (
            np.bincount(records.season, records.count * w, records.season_count) for w in (records.sales, 1)
        )
        theta, levels = prior.mean, (total_sales + 1e-9) / np.maximum(period_counts, 1)
    evaluation, is_complete_data = problem.compute_rates(theta, levels), dispersion > 1 or customers > 0
    objective = None
    for _ in range(MAX_NEWTON_STEPS):
        demand, censored_weights = problem.impute_censored_rows(evaluation[0], customers)
        curvature = problem.compute_curvature(evaluation, demand, None if is_complete_data else censored_weights)
        # The complete-data likelihood changes with the imputed demand. The censored one is reused from the last step.
        if is_complete_data or objective is None:
            objective = problem.compute_objective(evaluation[0], demand, is_complete_data)
        score = curvature.score.sum(axis=0) - prior.precision * (theta - prior.mean)
        step = np.linalg.solve(curvature.information + np.diag(prior.precision + 1e-6), score)
        step /= max(np.abs(step).max(initial=0) / 2, 1)
        level_step = np.clip(curvature.level_score / curvature.level_information - curvature.level_slope @ step, -2, 2)
        for step_length in _STEP_LENGTHS:
            candidate = theta + step_length * step, np.clip(levels * np.exp(step_length * level_step), 1e-12, 1e12)
            candidate_evaluation = problem.compute_rates(*candidate)
            candidate_objective = problem.compute_objective(candidate_evaluation[0], demand, is_complete_data)
            gain = (
                candidate_objective
                - objective
                + (prior.compute_log_density(candidate[0]) - prior.compute_log_density(theta))
            )
            if gain > 0:
                (theta, levels), evaluation, objective = candidate, candidate_evaluation, candidate_objective
                break
        if not gain > 2e-3 * dispersion + 1e-10 * abs(objective):
            break
    if objective is None or dispersion != 1 or customers:
        objective = float(compute_censored_log_likelihood(records, evaluation[0], dispersion).sum())
    return Fit(records, response, trend, theta, levels, dispersion, objective, customers)


def compute_fit_curvature(fit: Fit) -> Curvature:
    problem = _LikelihoodProblem(fit.records, fit.response, fit.trend, fit.dispersion)
    evaluation = problem.compute_rates(fit.theta, fit.levels)
    return problem.compute_curvature(evaluation, *problem.impute_censored_rows(evaluation[0]))


def linearise_fit(fit: Fit) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each row's gradient of the log rate with respect to theta, its residual and its information."""
    records, problem = fit.records, _LikelihoodProblem(fit.records, fit.response, fit.trend, fit.dispersion)
    rates, price_jacobian, time_jacobian = problem.compute_rates(fit.theta, fit.levels)
    (demand, censored_weights), weight = problem.impute_censored_rows(rates), rates.copy()
    weight[records.sold_out] = censored_weights
    jacobian = np.hstack([price_jacobian[problem.price_index], time_jacobian[records.time], problem.control_design])
    return jacobian, records.count * (demand - rates), records.count * weight


@kernel
def _accumulate_derivatives(
    price_jacobian: FloatArray,
    time_jacobian: FloatArray,
    controls: FloatArray,
    price: IntArray,
    time: IntArray,
    season: IntArray,
    season_count: int,
    residuals: FloatArray,
    weight: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Sum residuals x J by season, weight x J J', and weight x J by season. J ends with a 1 for the level."""
    split, control_start = price_jacobian.shape[1], price_jacobian.shape[1] + time_jacobian.shape[1]
    parameter_count = control_start + controls.shape[1]
    score = np.zeros((season_count, parameter_count + 1))
    cross_information = np.zeros((season_count, parameter_count + 1))
    information = np.zeros((parameter_count, parameter_count))
    jacobian = np.ones(parameter_count + 1)
    for row in range(len(price)):
        for i in range(control_start):
            jacobian[i] = price_jacobian[price[row], i] if i < split else time_jacobian[time[row], i - split]
        for i in range(control_start, parameter_count):
            jacobian[i] = controls[row, i - control_start]
        for i in range(parameter_count + 1):
            if jacobian[i]:
                score[season[row], i] += residuals[row] * jacobian[i]
                cross_information[season[row], i] += weight[row] * jacobian[i]
                for j in range(parameter_count if i < parameter_count else 0):
                    information[i, j] += weight[row] * jacobian[i] * jacobian[j]
    return score, information, cross_information
