"""Estimates over seeds, with bootstrap confidence intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.stats import bootstrap, trim_mean

from pricing.utils.arrays import FloatArray

CONFIDENCE_LEVEL, RESAMPLE_COUNT, BOOTSTRAP_SEED = 0.95, 9999, 0
INTERVAL_DESCRIPTION = f"{CONFIDENCE_LEVEL:.0%} percentile bootstrap confidence intervals over seeds"
_MAX_BATCH_VALUES = 2_000_000  # limits the memory of one batch of resamples


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def compute_interquartile_mean(values: FloatArray, axis: int = -1) -> FloatArray:
    """Return the mean without the n // 4 lowest and the n // 4 highest of n values."""
    return np.asarray(trim_mean(values, 0.25, axis=axis))


def estimate_statistic(samples: pd.Series, statistic: Callable[..., FloatArray] = np.mean) -> Estimate:
    """Return `statistic` of the non-missing `samples`, and its interval, which is NaN for fewer than two.

    The samples are sorted and each call has its own generator, so neither row order nor other rows affect the result.
    """
    values = np.sort(samples.dropna().to_numpy(float))
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else np.nan, np.nan, np.nan)
    if values[0] == values[-1]:
        return Estimate(*[float(values[0])] * 3)
    interval = bootstrap(
        (values,),
        statistic,
        n_resamples=RESAMPLE_COUNT,
        batch=max(1, _MAX_BATCH_VALUES // len(values)),
        confidence_level=CONFIDENCE_LEVEL,
        method="percentile",  # BCa is undefined if the jackknife values are equal, as with a trimmed mean of ties
        rng=np.random.default_rng(BOOTSTRAP_SEED),
    ).confidence_interval
    return Estimate(float(statistic(values)), float(interval.low), float(interval.high))
