"""A product's fit at one season's level, as scenario parameters: alpha, beta, growth and rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pricing.estimation.forms import GROWTH, SEASONAL, TABLE
from pricing.evaluation.policy_evaluation import Z_95
from pricing.model.demand import CURVES, MAX_DISPERSION
from pricing.model.formatting import format_number
from pricing.model.posterior import update_gamma
from pricing.sales_data.fitting import levels
from pricing.sales_data.fitting.design import ControlInputs
from pricing.sales_data.fitting.product import ProductFit
from pricing.sales_data.fitting.uncertainty import compute_t_correction
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError, format_suggestion

INTERVAL_DRAW_COUNT, DEFAULT_PERIODS, SHARED_SEED = 2000, 28, 2**31
SalesHistory = Sequence[tuple[float, float]]  # (price, units sold) in periods 1, 2, ... of this season


@lru_cache(maxsize=64)
def get_normal_scores(count: int, dimension: int, seed: int) -> FloatArray:
    """Return a Latin hypercube of normal scores: each column samples `count` equiprobable strata once."""
    strata = np.tile(ndtri((np.arange(count) + 0.5) / count), (dimension, 1))
    return np.random.default_rng(seed).permuted(strata, axis=1).T


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A demand curve with a normal posterior over points (theta, log level).

    Methods accept one point, or an array with one point per row.
    """

    product: ProductFit
    level_name: str
    centre: FloatArray
    covariance: FloatArray
    level_spread: float = 0.0  # the spread of a new season's latent level, or 0 if the level is known

    def sample_points(self, count: int, seed: int = 0) -> FloatArray:
        """Sample `count` posterior points. All seeds share the catalogue's common error component."""
        jitter = np.diag(1e-9 * np.diagonal(self.covariance) + 1e-18)
        try:
            covariance_root = np.linalg.cholesky(self.covariance + jitter)
        except np.linalg.LinAlgError:
            variances, eigenvectors = np.linalg.eigh(self.covariance)
            covariance_root = eigenvectors * np.sqrt(np.maximum(variances, 0))
        scores, shared_share = get_normal_scores(count, len(self.centre), seed), self.product.shared_variance_share
        if shared_share > 0:
            shared_scores = get_normal_scores(count, len(self.centre), SHARED_SEED)
            scores = np.sqrt(1 - shared_share) * scores + np.sqrt(shared_share) * shared_scores
        return self.centre + scores @ covariance_root.T

    def get_extreme_point(self, is_strongest: bool) -> FloatArray:
        """Return the most likely point with no price response or, if `is_strongest`, with its 95% limit."""
        parameter_count, centre = len(self._split_point(self.centre)[0]), self.centre
        response_covariance = self.covariance[:parameter_count, :parameter_count]
        shift = (
            Z_95
            * response_covariance[0]
            / np.sqrt(response_covariance[0, 0] or 1)
            * (-1 if self.product.fit.response is TABLE else 1)
            if is_strongest
            else -centre[:parameter_count]
        )
        return centre + self.covariance[:, :parameter_count] @ np.linalg.lstsq(response_covariance, shift)[0]

    def _split_point(self, point: FloatArray) -> list[FloatArray]:
        """Split `point` into response, trend and control parameters, and the level in the log's units."""
        fit = self.product.fit
        sizes = [
            fit.response.build_design(fit.records.prices).shape[1],
            fit.trend.build_design(fit.records.times[:61]).shape[1],
        ]
        ends = np.cumsum([*sizes, len(self.product.structure.terms)])
        return [
            *np.split(point, ends, axis=-1)[:3],
            self.product.design.unit_scale * np.exp(np.minimum(point[..., -1], 100)),
        ]

    def compute_response(self, prices: FloatArray, point: FloatArray | None = None) -> FloatArray:
        """Return mean demand before trend and controls. A table is interpolated at constant elasticity.

        Beyond its range, it is extrapolated from the nearest two prices.
        """
        fit, shares = self.product.fit, np.maximum(prices, 1e-9) / self.product.design.reference_price
        theta, _, _, level = self._split_point(self.centre if point is None else point)
        if fit.response is not TABLE:
            return level[..., None] * fit.response.compute_values(fit.response.build_design(shares), theta)
        log_prices, log_rates = np.log(fit.records.prices), np.insert(theta, 0, 0, axis=-1)
        left = np.clip(np.searchsorted(log_prices, np.log(shares)) - 1, 0, len(log_prices) - 2)
        weight = (np.log(shares) - log_prices[left]) / np.diff(log_prices)[left]
        return level[..., None] * np.exp(
            np.clip((1 - weight) * log_rates[..., left] + weight * log_rates[..., left + 1], -50, 50)
        )

    def compute_time_factors(self, periods: IntArray, point: FloatArray | None = None) -> FloatArray:
        """Return the trend and recurring-control factors in `periods`. The trend is flat beyond the log."""
        product, log, trend_periods = self.product, self.product.log, self.product.design.trend_periods
        _, theta, gamma, _ = self._split_point(self.centre if point is None else point)
        trend = product.fit.trend
        if trend is SEASONAL:
            by_period = trend.compute_values(trend.build_design(product.fit.records.times), theta)
            by_period = np.concatenate([by_period, by_period[..., -3:].mean(axis=-1, keepdims=True)], axis=-1)
            factors = by_period[..., np.minimum(periods, trend_periods + 1) - 1]
        else:
            factors = trend.compute_values(
                trend.build_design(
                    np.minimum(periods, log.period_count if log.is_ongoing else trend_periods) / trend_periods
                ),
                theta,
            )
        timestamps = log.when[-1] + (periods - log.period[-1]) * (log.step or 1)
        future = ControlInputs(
            periods, timestamps + (log.step or 0) // 20, np.zeros((len(periods), log.drivers.shape[1]))
        )
        columns = [control.is_recurring * control.columns(future) for control in product.structure.controls]
        return factors * np.exp(np.clip(gamma @ np.hstack([np.empty((len(periods), 0)), *columns]).T, -50, 50))

    def extrapolate_trend(self, periods: IntArray, points: FloatArray, shares: FloatArray) -> FloatArray:
        """Return demand factors [points, periods] if growth continues past the log at `shares` of its rate."""
        product, log = self.product, self.product.log
        if product.fit.trend is not GROWTH:
            return np.ones((len(points), len(periods)))
        last_period = log.period_count if log.is_ongoing else product.design.trend_periods
        growth = self._split_point(points)[1]
        rates = growth / np.maximum(product.design.trend_periods + growth * last_period, 1e-9)
        return np.clip(1 + shares[:, None] * rates * np.maximum(periods - last_period, 0), 0.2, 2)

    def compute_elasticity(self, price: float, points: FloatArray | None = None) -> FloatArray:
        """Return the percentage of demand that is lost for each percent added to `price`."""
        lower, upper = np.maximum(self.compute_response(price * np.array([0.99, 1.01]), points), 1e-300).T
        return 2 * (lower - upper) / (lower + upper) / 0.02

    def estimate_elasticity(self) -> dict[str, float]:
        """Return the elasticity at the log's last price, with its 95% interval."""
        price = float(self.product.log.posted[-1])
        low, high = np.quantile(
            self.compute_elasticity(price, self.sample_points(INTERVAL_DRAW_COUNT)), [0.025, 0.975]
        ).tolist()
        return {"price": price, "estimate": float(self.compute_elasticity(price)), "low": low, "high": high}

    def get_plan_periods(self, horizon: int) -> IntArray:
        """Return a plan's period numbers, which continue an ongoing log and otherwise start at 1."""
        log = self.product.log
        return np.arange(1, horizon + 1) + log.period_count * log.is_ongoing

    def _compute_past_growth(self, point: FloatArray) -> FloatArray:
        """Return the accumulated growth factor of an ongoing log, which is part of its level."""
        product, growth = self.product, self._split_point(point)[1]
        is_past = product.fit.trend is GROWTH and product.log.is_ongoing
        return (
            np.maximum(1 + growth[..., 0] * product.log.period_count / product.design.trend_periods, 1e-9)
            if is_past
            else np.ones(point.shape[:-1])
        )

    def compute_parameters(self, point: FloatArray) -> dict[str, Any]:
        product, reference = self.product, self.product.design.reference_price
        theta, growth, _, level = self._split_point(point)
        level = level * self._compute_past_growth(point)
        trend = {}
        if product.fit.trend is GROWTH and not product.log.is_ongoing:
            trend["growth"] = growth[..., 0] * product.log.period_count / product.design.trend_periods
        if convert := product.fit.response.to_curve_parameters:
            with np.errstate(over="ignore"):
                return convert(level, reference, *theta.T) | trend
        return {"rates": level[..., None] * product.fit.compute_factors(point[..., :-1])[0], **trend}

    def build_demand_entry(self, horizon: int, lot_size: float = 1) -> dict[str, Any]:
        """Return the scenario's `demand` entry, in lots. Growth per period is independent of `horizon`."""
        product, estimates = self.product, self.compute_parameters(self.centre)
        entry = {name: float(value) if name != "rates" else value for name, value in estimates.items()}
        for name in CURVES[product.fit.response.name].quantity_fields:
            entry[name] = np.clip(entry[name] / lot_size, 0, 1e300).tolist()
        if product.fit.trend is SEASONAL or any(control.is_recurring for control in product.structure.controls):
            entry.pop("growth", None)
            entry["season"] = (
                (self.compute_time_factors(self.get_plan_periods(horizon)) / self._compute_past_growth(self.centre))
                .round(6)
                .tolist()
            )
        elif "growth" in entry:
            entry["growth"] = max(entry["growth"] * horizon / product.log.period_count, -1.0)
        return {"kind": product.fit.response.name, **entry, "dispersion": self.get_lot_dispersion(lot_size)}

    def get_lot_dispersion(self, lot_size: float) -> float:
        return round(min(max(self.product.dispersion / lot_size, 1), MAX_DISPERSION), 3)

    def compute_mean_rates(self, prices: FloatArray) -> FloatArray:
        """Return the mean demand per period over the season, at each of `prices`."""
        log = self.product.log
        return (
            self.compute_response(prices)
            * self.compute_time_factors(
                self.get_plan_periods(DEFAULT_PERIODS if log.is_ongoing else log.period_count)
            ).mean()
        )

    def intervals(self) -> pd.DataFrame:
        """Return each parameter with its 95% confidence interval."""
        return pd.DataFrame(self.compute_interval_rows(), columns=["parameter", "estimate", "low", "high"])

    def compute_interval_rows(self) -> list[tuple[str, float, float, float]]:
        samples = self.compute_parameters(self.sample_points(INTERVAL_DRAW_COUNT))
        rows: list[tuple[str, float, float, float]] = []
        for name, estimate in self.compute_parameters(self.centre).items():
            names = (
                [f"rate at {format_number(price)}" for price in self.product.log.prices] if name == "rates" else [name]
            )
            low, high = np.quantile(
                np.clip(samples[name], -1e300, 1e300).reshape(INTERVAL_DRAW_COUNT, -1), [0.025, 0.975], axis=0
            )
            rows += zip(
                names, np.minimum(np.atleast_1d(estimate), 1e300).tolist(), low.tolist(), high.tolist(), strict=True
            )
        return rows

    def controls(self) -> list[dict[str, Any]]:
        """Return the multiplicative effect of each control term on sales, with its 95% confidence interval."""
        gamma = self._split_point(self.centre)[2]
        standard_errors = self._split_point(np.sqrt(np.abs(np.diagonal(self.covariance))))[2]
        factors = iter(np.exp(np.minimum(gamma[:, None] + Z_95 * standard_errors[:, None] * [0, -1, 1], 50)).tolist())
        return [
            {
                "name": control.name,
                "term": term,
                **dict(zip(("factor", "low", "high"), next(factors), strict=True)),
                "assumed": control.assumption,
            }
            for control in self.product.structure.controls
            for term in control.terms
        ]

    def tabulate_observations(self, max_bins: int = 40) -> pd.DataFrame:
        """Tabulate observed and fitted sales by price bin, adjusted for level, trend and controls."""
        fit, records, prices = self.product.fit, self.product.fit.records, self.product.log.prices
        bins = records.price * min(max_bins, len(prices)) // len(prices)
        row_counts = np.bincount(bins)
        price = np.bincount(bins, prices[records.price]) / row_counts
        lift = np.bincount(bins, levels.compute_demand_and_exposure(fit)[0]) / np.maximum(
            np.bincount(bins, records.count * fit.predict_rates(records)), 1e-12
        )
        observed = lift * np.bincount(bins, self.compute_mean_rates(prices)[records.price]) / row_counts
        return pd.DataFrame(
            {"price": price, "observed": observed, "fitted": self.compute_mean_rates(price), "periods": row_counts}
        )


def build_season_curve(product: ProductFit, season: str | None = None) -> FittedCurve:
    """Return the curve at the level of `season`, by default the median season."""
    names, (level, variances, _) = product.log.season_names, product.seasons
    if season is not None and season not in names:
        raise InputError(f"There is no season '{season}'. {format_suggestion(season, names[:20])}")
    if season is not None and len(level) < len(names):
        raise InputError("A pooled fit has one level for all seasons, so none can be chosen.")
    index = int(np.argsort(level, kind="stable")[len(level) // 2]) if season is None else names.index(season)
    variance = variances[index]
    if len(level) == 1:
        name = (
            "that at the log's end"
            if product.log.is_ongoing and product.fit.trend is GROWTH
            else "that of the whole log"
        )
    elif season is None:
        name = f"the median season's (season {names[index]})"
        if distribution := product.level_distribution:
            # The sample median has a lower variance than the estimate of the median season alone.
            variance = (
                np.pi / 2 * (distribution.spread**2 + variance) / len(level) * compute_t_correction(len(level) - 1)
            )
    else:
        name = f"season {season}'s"
    return build_curve(product, name, np.log(level[index]), product.seasons.slope[index], variance)


def build_posterior_curve(product: ProductFit, sales_history: SalesHistory) -> FittedCurve:
    """Return the curve at the posterior level given `sales_history`, with earlier seasons as the prior."""
    curve, distribution = build_season_curve(product), product.level_distribution
    prices, units = np.array(sales_history, float).T
    if not (
        np.isfinite(sales_history).all() and (prices > 0).all() and (units >= 0).all() and (units.any() or distribution)
    ):
        raise InputError("Sales so far need prices above 0, no negative units, and at least one unit sold.")
    weight, mean = (product.dispersion / distribution.spread**2, distribution.mean[0]) if distribution else (0.0, 1.0)
    points = np.vstack([curve.centre, curve.centre + 1e-6 * np.eye(len(curve.centre))[:-1]])
    points[:, -1] = 0
    expected = (
        curve.compute_response(prices, points) * curve.compute_time_factors(curve.get_plan_periods(len(prices)), points)
    ).sum(axis=1)
    if not expected[0] > 0:
        raise InputError("The fit expects no sales at the prices given for this season.")
    shape, rate = update_gamma(weight, weight / mean, units.sum(), expected, 1.0)
    level = np.log(shape / rate)
    return build_curve(
        product, "this season's so far", level[0], (level[0] - level[1:]) / 1e-6, product.dispersion / shape
    )


def build_curve(product: ProductFit, name: str, log_level: float, slope: FloatArray, variance: float) -> FittedCurve:
    jacobian = np.vstack([np.eye(len(slope)), -slope])
    covariance = jacobian @ product.covariance @ jacobian.T
    covariance[-1, -1] += min(variance, 4.0)
    return FittedCurve(product, name, np.append(product.fit.theta, log_level), covariance)
