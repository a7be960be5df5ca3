"""Demand draws that cover parameter uncertainty, model uncertainty and future drift."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from pricing.sales_data.fitting.curves import SHARED_SEED, FittedCurve, get_normal_scores
from pricing.utils.arrays import FloatArray, IntArray

DRAW_COUNT, MAX_LOT_SUBDIVISIONS = 128, 100
# Log-scale standard deviations of the misspecification error in the elasticity, and of the drift in the level after the
# log ends. Each applies once per product and once in common to all products.
ELASTICITY_ERROR, LEVEL_DRIFT = 0.03, 0.06
MAX_TREND_SHARE = 1.3  # a trend continues past the log at a share of its rate, uniform from 0 to this


class DemandDraws(NamedTuple):
    """One product's demand draws, as multiples of the fitted demand."""

    by_price: FloatArray  # [D, P]
    by_period: FloatArray  # [D, T]
    lot_subdivisions: float = 1.0  # demand is sampled in fractions of a lot if whole lots would be overdispersed

    @classmethod
    def from_points(
        cls, curve: FittedCurve, points: FloatArray, prices: FloatArray, periods: IntArray, lot_size: float = 0
    ) -> DemandDraws:
        all_points = np.vstack([curve.centre, points])
        by_price, by_period = map(
            _divide_by_first,
            (curve.compute_response(prices, all_points), curve.compute_time_factors(periods, all_points)),
        )
        return cls(by_price, by_period, min(max(lot_size / curve.product.dispersion, 1), MAX_LOT_SUBDIVISIONS))


def sample_demands(
    curve: FittedCurve, prices: FloatArray, periods: IntArray, seed: int, lot_size: float = 0
) -> DemandDraws:
    """Sample DRAW_COUNT demands. Draw d has the same form and common errors for every `seed`."""
    points, product = curve.sample_points(DRAW_COUNT, seed), curve.product
    form_score, trend_score, *shared_scores = get_normal_scores(DRAW_COUNT, 4, SHARED_SEED + 1).T
    slope_scores, level_scores = get_normal_scores(DRAW_COUNT, 2, SHARED_SEED + 2 + seed).T + shared_scores
    shares = product.catalogue_shares if product.is_borrowed else product.design.find_anchor_shares(product.structure)
    anchors = product.design.reference_price * np.asarray(shares)
    rates, anchor_rates = (np.maximum(curve.compute_response(grid, points), 1e-12) for grid in (prices, anchors))
    if weights := product.structure.form_weights:
        form_indexes = np.searchsorted(np.cumsum(weights)[:-1], ndtr(form_score))
        rates = np.choose(form_indexes[:, None], _interpolate_formulas(anchors, anchor_rates, prices))
    geometric_mean = np.sqrt(anchor_rates.prod(axis=1, keepdims=True))
    rates = geometric_mean * (rates / geometric_mean) ** np.exp(ELASTICITY_ERROR * slope_scores[:, None])
    demands = DemandDraws.from_points(curve, points, prices, periods, lot_size)
    drift = np.exp(LEVEL_DRIFT * level_scores[:, None] - LEVEL_DRIFT**2)
    return demands._replace(
        by_price=_divide_by_first(np.vstack([curve.compute_response(prices), rates])),
        by_period=demands.by_period
        * drift
        * curve.extrapolate_trend(periods, points, MAX_TREND_SHARE * ndtr(trend_score)),
    )


def _divide_by_first(rows: FloatArray) -> FloatArray:
    return np.minimum(rows[1:] / np.maximum(rows[0], 1e-12), 1e3)


def _interpolate_formulas(anchors: FloatArray, anchor_rates: FloatArray, prices: FloatArray) -> list[FloatArray]:
    """Return the linear, exponential and constant-elasticity curves through `anchor_rates` [D, 2], each as [D, P]."""
    low_rates, high_rates = anchor_rates[:, :1], anchor_rates[:, 1:]
    linear_weights = (prices - anchors[0]) / np.diff(anchors)
    log_weights = np.log(prices / anchors[0]) / np.diff(np.log(anchors))
    log_ratios = np.log(high_rates / low_rates)
    return [
        np.maximum(low_rates + linear_weights * (high_rates - low_rates), 0),
        *(low_rates * np.exp(np.clip(weights * log_ratios, -50, 50)) for weights in (linear_weights, log_weights)),
    ]
