"""Estimation of each effect's size, with the other parameters of the fit held fixed."""

import numpy as np
lazy from scipy.optimize import minimize, minimize_scalar

from pricing.estimation.seasons import SeasonFit
from pricing.model.effects import compute_rival_factor
from pricing.model.rival import MAX_SENSITIVITY
from pricing.model.scenario import MAX_SPREAD
from pricing.utils.arrays import FloatArray, IntArray

PRICE_BIN_COUNT = 16


def estimate_rival_sensitivity(fit: SeasonFit, k: int) -> float:
    """Maximise the Poisson likelihood. A fixed effect per price bin makes it robust to a misspecified curve."""
    dynamics, action = fit.mdp.dynamics, fit.seasons.action[:, :, k]
    rival_index = np.column_stack([np.zeros(len(action), np.int64), 1 + action[:, :-1]])
    pairs, pair_index = np.unique(rival_index * dynamics.price_counts[k] + action, return_inverse=True)
    rival_price_index, price_index = np.divmod(pairs, dynamics.price_counts[k])
    exposures = fit.base_rates * fit.substitution_factors * fit.levels
    demand, exposure = (np.bincount(pair_index.ravel(), values[:, :, k].ravel()) for values in (fit.demand, exposures))
    price_bin = price_index * min(PRICE_BIN_COUNT, dynamics.price_counts[k]) // dynamics.price_counts[k]

    def compute_loss(log1p_sensitivity: float) -> float:
        factor = (
            compute_rival_factor(
                dynamics.prices[k, price_index],
                dynamics.rival_prices[k, rival_price_index],
                np.expm1(log1p_sensitivity),
            )
            + 1e-9
        )
        totals = np.bincount(price_bin, exposure * factor) + 1e-300
        return float(np.bincount(price_bin, demand) @ np.log(totals) - demand @ np.log(factor))

    bounds = 0, np.log1p(MAX_SENSITIVITY)
    return float(np.expm1(minimize_scalar(compute_loss, bounds=bounds, method="bounded", options={"xatol": 2e-3}).x))


def estimate_level_spread(fit: SeasonFit) -> float:
    """Return the levels' standard deviation: the variance of their posterior means is divided by the reliability."""
    shape, rate = fit.posterior.T
    levels = shape / rate
    reliability = 1 - (levels / rate).mean() / levels.mean() * fit.mdp.effects.level_shape
    return float(np.clip(np.sqrt(np.var(levels / levels.mean()) / max(reliability, 1e-3)), 0.01, MAX_SPREAD))


class SubstitutionEstimator:
    """Joint Poisson maximum likelihood of all typologies' logits and the substitution, grouped by price combination.

    Only the cross-typology effect is used. Each typology's curve is selected separately afterwards.
    """

    def __init__(self, fit: SeasonFit) -> None:
        dynamics = fit.mdp.dynamics
        offered = ((fit.seasons.action + 1) * fit.in_stock).reshape(-1, dynamics.typology_count)
        hash_multipliers = np.random.default_rng(0).integers(2**62, size=dynamics.typology_count)
        _, first_rows, self._group = np.unique(offered @ hash_multipliers, return_index=True, return_inverse=True)
        self._grid_positions = (dynamics.prices - dynamics.prices[:, :1]) / np.maximum(
            np.ptp(dynamics.prices, axis=1), 1e-300
        )[:, None]
        self._in_stock, self._group_positions = (
            offered[first_rows] > 0,
            self._grid_positions[dynamics.typology_indexes, offered[first_rows] - 1],
        )
        # Layout: each typology's log attraction at its lowest price, its decrease over the grid, then the substitution.
        self._theta = np.concatenate(
            [np.full(dynamics.typology_count, 2.0), np.full(dynamics.typology_count, 4.0), [0.5]]
        )

    def refit(self, fit: SeasonFit) -> tuple[float, FloatArray]:
        """Return the substitution and the attractions [T, K, P]."""
        typology_count, trends = fit.mdp.dynamics.typology_count, fit.mdp.rates.sum(axis=2) + 1e-9
        demand, exposure = (
            _sum_by_group(self._group, values)
            for values in (fit.demand, trends * fit.rival_factors * fit.levels * fit.in_stock)
        )
        bounds = [(-10, 30)] * typology_count + [(0, 60)] * typology_count + [(0, 1)]
        options = {"maxiter": 60, "ftol": 1e-10}
        self._theta = minimize(
            self._compute_loss, self._theta, (demand, exposure), "L-BFGS-B", True, bounds=bounds, options=options
        ).x
        attraction = np.exp(
            self._theta[:typology_count, None] - self._theta[typology_count:-1, None] * self._grid_positions
        )
        return float(self._theta[-1]), np.tile(attraction, (len(trends), 1, 1))

    def _compute_loss(self, theta: FloatArray, demand: FloatArray, exposure: FloatArray) -> tuple[float, FloatArray]:
        """Return the negative log-likelihood per unit of demand and its gradient, with each alpha profiled out."""
        (intercepts, slopes), substitution = theta[:-1].reshape(2, -1), theta[-1]
        attraction = np.exp(intercepts - slopes * self._group_positions) * self._in_stock
        other_attraction = np.maximum(attraction.sum(axis=1, keepdims=True) - attraction, 0)
        denominators = 1 + attraction + substitution * other_attraction
        means = exposure * attraction / denominators
        means *= demand.sum(axis=0) / (means.sum(axis=0) + 1e-300)
        scaled_residuals = (demand - means) / denominators
        utility_gradient = (
            demand
            - means
            - attraction
            * ((1 - substitution) * scaled_residuals + substitution * scaled_residuals.sum(axis=1, keepdims=True))
        )
        gradient = np.concatenate(
            [
                utility_gradient.sum(axis=0),
                -(utility_gradient * self._group_positions).sum(axis=0),
                [-(scaled_residuals * other_attraction).sum()],
            ]
        )
        scale = -1 / (demand.sum() + 1)
        return scale * float((demand * np.log(means / (exposure + 1e-300) + 1e-300)).sum()), scale * gradient


def _sum_by_group(group: IntArray, values: FloatArray) -> FloatArray:
    """Return the sums of `values` with shape [groups, K]."""
    return np.column_stack([np.bincount(group, column) for column in values.reshape(len(group), -1).T])
