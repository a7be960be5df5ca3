"""A posterior over one typology's demand that is updated as sales come in, by Laplace's approximation.

    log mean demand(t, p) = f(p) + g(t) + c x(p) z(t),    x and z centred, and linear in price and period

f and g are sums of Gaussian processes, written as features with independent normal weights. Each process has a
scale that the evidence adjusts (MacKay, 1992), so a smooth market gets a smooth fit and a kink or a peak can appear.
A sell-out is a censored observation: demand was at least the stock.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import gammainc, gammaln

from pricing.estimation.model_selection import compute_dispersion_tolerance, estimate_customer_count
from pricing.model.demand import MAX_DISPERSION
from pricing.utils.arrays import FloatArray, IntArray

MAX_TIME_BINS, MAX_FEATURES_PER_PROCESS, DAYS_PER_WEEK = 120, 20, 7
# The prior's centre: the stock sells out at the middle price, where demand has this price elasticity.
PRIOR_ELASTICITY = 1.6
# The weight of a process's initial scale against the evidence, in well-determined parameters.
SCALE_PRIOR_WEIGHT = 2.0
# There is one customer a period if no sale exceeded 1, and Poisson demand gives that event a lower log probability.
SINGLE_CUSTOMER_LOG_PROBABILITY = -4.0
MAX_NEWTON_STEPS, MAX_LOG_STEP, LOG_TOLERANCE, MAX_LOG_RATE = 30, 1.5, 0.02, 30.0


class _Process(NamedTuple):
    features: FloatArray  # [points, weights]
    scale: float  # the prior standard deviation of each weight
    is_adaptive: bool = True


def _compute_kernel_features(covariance: FloatArray) -> FloatArray:
    """Return the leading eigenvectors of the centred `covariance`, scaled so that weights have unit variance."""
    centred = covariance - covariance.mean(axis=0) - covariance.mean(axis=1, keepdims=True) + covariance.mean()
    eigenvalues, eigenvectors = (array[..., -MAX_FEATURES_PER_PROCESS:] for array in np.linalg.eigh(centred))
    is_relevant = eigenvalues > 1e-3 * len(covariance) ** 0.5
    return eigenvectors[:, is_relevant] * np.sqrt(eigenvalues[is_relevant])


def _build_flexible_processes(x: FloatArray, z: FloatArray, horizon: int) -> tuple[list[_Process], list[_Process]]:
    """Return the processes over prices `x` and time bins `z`, which both span -1/2 to 1/2.

    Each axis has a smooth and a rough process. Time also has a trend, and effects of each period and weekday.
    """
    price_distance, time_distance = abs(x[:, None] - x), abs(z[:, None] - z)
    price_processes = [
        _Process(_compute_kernel_features(np.exp(-0.5 * (price_distance / 0.35) ** 2)), 0.5),
        _Process(_compute_kernel_features(np.exp(-price_distance / 0.5)), 0.25),
    ]
    time_processes = [
        _Process(z[:, None], 0.7),
        _Process(_compute_kernel_features(np.exp(-0.5 * (time_distance / 0.3) ** 2)), 0.25),
        _Process(_compute_kernel_features(np.exp(-time_distance / 0.2)), 0.2),
    ]
    if horizon <= MAX_TIME_BINS:
        time_processes.append(_Process(np.eye(horizon), 0.1))
        if horizon >= 2 * DAYS_PER_WEEK:
            time_processes.append(_Process(np.eye(DAYS_PER_WEEK)[np.arange(horizon) % DAYS_PER_WEEK], 0.1))
    return price_processes, time_processes


def _build_polynomial_processes(x: FloatArray, z: FloatArray) -> tuple[list[_Process], list[_Process]]:
    return [_Process(x[:, None] ** np.array([2, 3]), 3.0, False)], [
        _Process(z[:, None] ** np.array([1, 2]), 2.0, False)
    ]


class DemandPosterior:
    """With `is_flexible` false, log demand is cubic in price and quadratic in time, with fixed prior scales."""

    def __init__(self, prices: FloatArray, horizon: int, inventory: int, is_flexible: bool = True) -> None:
        bin_count, middle_price = min(horizon, MAX_TIME_BINS), (prices[0] + prices[-1]) / 2
        self._time_bins = np.arange(horizon) * bin_count // horizon
        self._x, self._z = (
            (prices - middle_price) / (np.ptp(prices) or 1),
            (np.arange(bin_count) + 0.5) / bin_count - 0.5,
        )
        relative_prices = (prices - middle_price) / (middle_price or 1)
        self._prior_log_rates = np.log(max(inventory, 1) / horizon) - PRIOR_ELASTICITY * relative_prices
        price_processes, time_processes = (
            _build_flexible_processes(self._x, self._z, horizon)
            if is_flexible
            else _build_polynomial_processes(self._x, self._z)
        )
        price_processes += [
            _Process(np.ones((len(prices), 1)), 2.0, False),
            _Process(relative_prices[:, None], 1.3, False),
        ]
        self._price_features, self._time_features = (
            np.hstack([process.features for process in processes]) for processes in (price_processes, time_processes)
        )
        processes = [*price_processes, *time_processes, _Process(np.ones((1, 1)), 0.3)]
        self._process_indexes = np.repeat(
            np.arange(len(processes)), [process.features.shape[1] for process in processes]
        )
        self._initial_variances = self._variances = np.array([process.scale**2 for process in processes])
        self._is_adaptive = np.array([process.is_adaptive and is_flexible for process in processes])
        self._weights, self._covariance = (
            np.zeros(len(self._process_indexes)),
            np.diag(self._variances[self._process_indexes]),
        )
        cell_count = bin_count * len(prices)
        # By cell: the count and sum of uncensored sales, and the first three moments of sales that stock did not limit.
        self._sums, self._unlimited_sums = np.zeros((2, cell_count)), np.zeros((3, cell_count))
        self._sell_outs, self._sell_out_counts = np.zeros((0, 2), np.int64), np.zeros(0)  # distinct (cell, stock)
        self._max_sales, self.dispersion, self.customers = 0, 1.0, 0

    def update(self, periods: IntArray, action: IntArray, stock: IntArray, sold: IntArray) -> None:
        """Add observations, each [n], and refit."""
        cells, rates = self._time_bins[periods - 1] * len(self._x) + action, self._compute_cell_rates(self._weights)
        is_uncensored, is_sell_out = sold < stock, (sold == stock) & (stock > 0)
        is_unlimited = stock > rates[cells] + 3 * np.sqrt(self.dispersion * rates[cells]) + 1
        for sums, mask in ((self._sums, is_uncensored), (self._unlimited_sums, is_unlimited)):
            for power in range(len(sums)):
                sums[power] += np.bincount(cells[mask], sold[mask].astype(float) ** power, len(rates))
        sell_outs = np.vstack([self._sell_outs, np.column_stack([cells, stock])[is_sell_out]])
        self._sell_outs, inverse = np.unique(sell_outs, axis=0, return_inverse=True)
        self._sell_out_counts = np.bincount(inverse, np.append(self._sell_out_counts, np.ones(is_sell_out.sum())))
        self._max_sales = max(self._max_sales, int(sold.max()))
        self._find_mode()
        self._update_hyperparameters()

    def _compute_log_rates(self, weights: FloatArray) -> FloatArray:
        """Return the deviation [time bins, prices] of log mean demand from the prior's centre."""
        price_weights, time_weights = np.split(weights[:-1], [self._price_features.shape[1]])
        return (
            self._price_features @ price_weights
            + (self._time_features @ time_weights)[:, None]
            + weights[-1] * np.outer(self._z, self._x)
        )

    def _compute_cell_rates(self, weights: FloatArray) -> FloatArray:
        log_rates = self._prior_log_rates + self._compute_log_rates(weights)
        return np.exp(log_rates.clip(-MAX_LOG_RATE, MAX_LOG_RATE)).ravel()

    def compute_dispersions(self, rates: FloatArray) -> FloatArray:
        """Return the ratio of demand's variance to its mean, for each mean in `rates`."""
        return (1 - rates / self.customers).clip(0.25) if self.customers else np.full(rates.shape, self.dispersion)

    def _compute_cell_derivatives(self) -> tuple[FloatArray, FloatArray]:
        """Return the quasi-likelihood's gradient and negated curvature [time bins, prices] in log mean demand."""
        rates = self._compute_cell_rates(self._weights)
        dispersion = self.compute_dispersions(rates)
        curvature = self._sums[0] * rates / dispersion
        gradient = self._sums[1] / dispersion - curvature
        cells, stock = self._sell_outs.T
        mean, count = rates[cells] / dispersion[cells], stock / dispersion[cells]
        # The derivative of log P(Q >= count), which tends to count - mean far in the tail.
        tail = gammainc(count, mean)
        slope = np.exp(count * np.log(mean) - mean - gammaln(count)) / np.maximum(tail, 1e-280)
        slope = np.where(tail > 1e-280, slope, count - mean)
        gradient += np.bincount(cells, self._sell_out_counts * slope, len(rates))
        curvature += np.bincount(cells, self._sell_out_counts * (slope * (slope + mean - count)).clip(0), len(rates))
        return gradient.reshape(len(self._z), -1), curvature.reshape(len(self._z), -1)

    def _project(self, cell_values: FloatArray) -> FloatArray:
        """Return X' v for the design matrix X, without building X."""
        price_terms, time_terms = (
            cell_values.sum(axis=0) @ self._price_features,
            cell_values.sum(axis=1) @ self._time_features,
        )
        return np.concatenate([price_terms, time_terms, [self._z @ cell_values @ self._x]])

    def _find_mode(self) -> None:
        """Run Newton's method on the log posterior, which is concave."""
        by_price, by_time = self._price_features, self._time_features
        precisions, split = 1 / self._variances[self._process_indexes], by_price.shape[1]
        for _ in range(MAX_NEWTON_STEPS):
            gradient, curvature = self._compute_cell_derivatives()
            hessian = np.diag(precisions)  # only its upper triangle is used
            hessian[:split, :split] += by_price.T * curvature.sum(axis=0) @ by_price
            hessian[:split, split:-1] = by_price.T @ curvature.T @ by_time
            hessian[split:-1, split:-1] += by_time.T * curvature.sum(axis=1) @ by_time
            hessian[:, -1] += self._project(curvature * np.outer(self._z, self._x))
            factor = cho_factor(hessian, check_finite=False)
            step = cho_solve(factor, self._project(gradient) - precisions * self._weights, check_finite=False)
            step_size = abs(self._compute_log_rates(step)).max()
            self._weights = self._weights + step / max(step_size / MAX_LOG_STEP, 1)
            if step_size < LOG_TOLERANCE:
                break
        self._covariance = cho_solve(factor, np.eye(len(step)), check_finite=False)

    def _update_hyperparameters(self) -> None:
        indexes, process_count = self._process_indexes, len(self._variances)
        determined = np.bincount(indexes, 1 - self._covariance.diagonal() / self._variances[indexes], process_count)
        squared_weights = np.bincount(indexes, self._weights**2, process_count)
        variances = (squared_weights + SCALE_PRIOR_WEIGHT * self._initial_variances) / (determined + SCALE_PRIOR_WEIGHT)
        self._variances = np.where(self._is_adaptive, variances, self._variances)
        rates, (count, total, squares) = self._compute_cell_rates(self._weights), self._unlimited_sums
        if self._max_sales == 1 and self._sums[0] @ (np.log1p(rates) - rates) < SINGLE_CUSTOMER_LOG_PROBABILITY:
            self.dispersion, self.customers = 1.0, 1
        elif (expected_sales := float(count @ rates)) > 0:
            dispersion = (squares - 2 * total * rates + count * rates**2).sum() / expected_sales
            degrees_of_freedom = max(count.sum() - determined.sum(), 0)
            is_poisson = abs(dispersion - 1) <= compute_dispersion_tolerance(
                expected_sales / count.sum(), degrees_of_freedom
            )
            self.dispersion = 1.0 if is_poisson else min(dispersion, MAX_DISPERSION)
            weighted_mean = count @ rates**2 / expected_sales
            self.customers = (
                estimate_customer_count(weighted_mean, dispersion, self._max_sales) if self.dispersion < 1 else 0
            )

    def _compute_rates(self, weights: FloatArray) -> FloatArray:
        return self._compute_cell_rates(weights).reshape(len(self._z), -1)[self._time_bins]

    def compute_modal_rates(self) -> FloatArray:
        """Return the mean demand [T, P] at the posterior's mode."""
        return self._compute_rates(self._weights)

    def sample_rates(self, rng: np.random.Generator) -> FloatArray:
        return self._compute_rates(rng.multivariate_normal(self._weights, self._covariance, method="cholesky"))

    def compute_price_effect_std(self) -> FloatArray:
        """Return the standard deviation [P] of log demand at each price, relative to the prices charged so far.

        A smooth fit spreads a kink over the prices around it. So each price also has an independent error, whose
        prior standard deviation is the fit's change from the price below, and which only its own sales reduce.
        """
        sales = self._sums[1].reshape(len(self._z), -1).sum(axis=0) + 1e-9
        contrasts = self._price_features - sales @ self._price_features / sales.sum()
        rates = self.compute_modal_rates().mean(axis=0)
        lower_price_rates = np.append(rates[0], rates[:-1])
        kink_variances, counts = np.log(rates / lower_price_rates) ** 2, self._sums[0].reshape(len(self._z), -1).sum(0)
        information = counts * lower_price_rates / self.compute_dispersions(rates)
        return np.sqrt(self._compute_std(contrasts) ** 2 + kink_variances / (1 + kink_variances * information))

    def forecast_rates(self, elapsed_periods: int) -> FloatArray:
        """Return the mean demand [P] per remaining period, during the first season.

        The fitted trend counts only as far as the two halves of the past differ by over 2.5 standard deviations
        (the non-negative garrote). Otherwise a constant demand would be paced for a trend that is noise.
        """
        past, future = slice(elapsed_periods + 1), slice(elapsed_periods, None)
        rates, features = self.compute_modal_rates(), self._time_features[self._time_bins]
        contrast = features[elapsed_periods // 2 : elapsed_periods + 1].mean(axis=0) - features[past].mean(axis=0)
        contrast = np.append(np.zeros(self._price_features.shape[1]), contrast)
        change, threshold = abs(contrast @ self._weights[:-1]), 2.5 * self._compute_std(contrast[None]).item()
        weight = 1 - (threshold / change) ** 2 if change > threshold else 0.0
        return (1 - weight) * rates[past].mean(axis=0) + weight * rates[future].mean(axis=0)

    def compute_unobserved_period_std(self) -> FloatArray:
        """Return the standard deviation [T] of log demand in periods that have never begun with stock, and else 0."""
        counts = self._sums[0] + np.bincount(self._sell_outs[:, 0], self._sell_out_counts, self._sums.shape[1])
        counts = counts.reshape(len(self._z), -1).sum(axis=1)
        contrasts = self._time_features - counts @ self._time_features / max(counts.sum(), 1)
        std = self._compute_std(np.column_stack([np.zeros((len(counts), self._price_features.shape[1])), contrasts]))
        return np.where(counts > 0, 0.0, std)[self._time_bins]

    def compute_season_band(self) -> FloatArray:
        """Return the 5th, 50th and 95th percentiles [3, P] of mean demand per period, averaged over the season."""
        rates = self.compute_modal_rates()
        time_weights = np.bincount(self._time_bins, rates.sum(axis=1)) / rates.sum()
        time_features = np.tile(time_weights @ self._time_features, (len(self._x), 1))
        std = self._compute_std(
            np.column_stack([self._price_features, time_features, time_weights @ self._z * self._x])
        )
        return rates.mean(axis=0) * np.exp(np.outer([-1.645, 0, 1.645], std))

    def _compute_std(self, features: FloatArray) -> FloatArray:
        """Return the standard deviation of each row's combination of the leading weights."""
        count = features.shape[1]
        return np.sqrt((features @ self._covariance[:count, :count] * features).sum(axis=1).clip(0))
