"""The Bayesian posterior of an episode's latent demand level, given a known demand curve.

The posterior is a gamma distribution with shape a and rate b. Selling S units where the mean demand at level 1
is m updates them to

    a + S / d,    b + m / d

This is the conjugate update for Poisson demand (d = 1), and the best linear estimate for a dispersion d.
Predictive demand has mean m a / b and dispersion d + m / b. Typologies are processed sequentially.

A stockout censors demand Q: it shows only that Q >= S. The posterior mean is then updated as if E[Q | Q >= S]
had been sold, which is exact for Poisson demand, and the shape still increases by S / d. The stock therefore
determines the shape, and a solver needs only the rate as an additional state variable.
"""

import numpy as np
from numba.extending import register_jitable

from pricing.model.sales_distribution import ROUNDING_ERROR, compute_censored_mean, fill_pmf
from pricing.utils.arrays import FloatArray, IntArray, kernel


@register_jitable
def update_gamma[T: (float, FloatArray)](
    shape: float, rate: float, sold: T, expected_demand: T, dispersion: float
) -> tuple[T, T]:
    """Return the gamma posterior's shape and rate after uncensored sales. Kernels and NumPy code both call it."""
    return shape + sold / dispersion, rate + expected_demand / dispersion


@kernel
def update_censored_gamma(
    shape: float, rate: float, sold: float, expected_demand: float, dispersion: float, demand: float
) -> tuple[float, float]:
    """Return the updated shape and rate. `demand` equals `sold`, or E[Q | Q >= sold] if it is censored."""
    new_shape, new_rate = update_gamma(shape, rate, sold, expected_demand, dispersion)
    return new_shape, new_rate * (new_shape / (shape + demand / dispersion))


@kernel
def update_posterior(
    posterior: FloatArray, expected_demand: FloatArray, dispersion: FloatArray, stock: IntArray, sold: IntArray
) -> FloatArray:
    """Update `posterior` [B, 2] in place with one period's sales [B, K], and return the imputed demand."""
    pmf, demand = np.empty(stock.max() + 1 if stock.size else 0), sold.astype(np.float64)
    for i in range(len(sold)):
        for k in range(sold.shape[1]):
            shape, rate, units = posterior[i, 0], posterior[i, 1], stock[i, k]
            if units == 0:
                continue
            if sold[i, k] == units:
                mean = expected_demand[i, k] * shape / rate
                predictive_dispersion = dispersion[k] + expected_demand[i, k] / rate
                first, last = fill_pmf(pmf, mean, predictive_dispersion, 0, units, ROUNDING_ERROR)
                demand[i, k] = compute_censored_mean(pmf, first, last, units, mean)
            posterior[i, 0], posterior[i, 1] = update_censored_gamma(
                shape, rate, sold[i, k], expected_demand[i, k], dispersion[k], demand[i, k]
            )
    return demand
