"""The distribution of one period's sales.

Demand is Poisson, negative binomial if overdispersed, or binomial if customers are limited. The three differ
only in their variance-to-mean ratio, which for the binomial is 1 minus the purchase probability.
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.utils.arrays import FloatArray, IntArray, kernel

ROUNDING_ERROR = 1e-16
_SAMPLING_TAIL_TOLERANCE = 1e-9  # tail probability that is negligible in simulation


class SalesDistribution(NamedTuple):
    """Sales S from full stock. Sales from stock n are min(S, n), with stockout probability `tail[..., n]`."""

    pmf: FloatArray  # [K, P, S]: P(S = s)
    tail: FloatArray  # [K, P, S]: P(S >= s)
    first: IntArray  # [K, P]: pmf is zero outside first..last
    last: IntArray


def build_sales_distribution(
    rates: FloatArray,
    dispersion: FloatArray,
    customers: IntArray,
    inventory: IntArray,
    tail_tolerance: float = ROUNDING_ERROR,
) -> SalesDistribution:
    """Tabulate sales for `rates` [K, P] and `dispersion` [K] or [K, P], truncating tails at `tail_tolerance`."""
    dispersions = np.empty(rates.shape)
    dispersions[:] = dispersion.reshape(len(rates), -1)
    shape = (
        *rates.shape,
        max(map(_compute_pmf_length, rates.max(axis=1), dispersions.max(axis=1), inventory, strict=True)),
    )
    distribution = SalesDistribution(
        np.zeros(shape), np.zeros(shape), np.zeros(rates.shape, np.int64), np.zeros(rates.shape, np.int64)
    )
    # Copy `rates`, because a read-only array would compile a second kernel specialization.
    _fill_distribution(rates.copy(), dispersions, customers, inventory, tail_tolerance, distribution)
    return distribution


def get_expected_sales(distribution: SalesDistribution, index: IntArray, stock: IntArray) -> FloatArray:
    """Return E[min(S, stock)] [B, K], where `index` [B, K] selects each typology's entry of `distribution`."""
    by_stock = np.cumsum(distribution.tail, axis=2) - distribution.tail[:, :, :1]
    return by_stock[np.arange(len(by_stock)), index, np.minimum(stock, by_stock.shape[2] - 1)]


def convolve_distributions(
    earlier: SalesDistribution, later: SalesDistribution, inventory: IntArray
) -> SalesDistribution:
    """Return the distribution of the total sales of two intervals at the same prices, capped at `inventory`."""
    width = np.minimum(earlier.last + later.last, inventory[:, None]).max() + 1
    pmf = np.zeros((*earlier.first.shape, width))
    _convolve_pmfs(earlier, later, inventory, pmf)
    in_support = pmf > ROUNDING_ERROR**1.5
    pmf *= in_support
    tail = np.ascontiguousarray(pmf[:, :, ::-1].cumsum(axis=2)[:, :, ::-1])
    return SalesDistribution(pmf, tail, in_support.argmax(axis=2), width - 1 - in_support[:, :, ::-1].argmax(axis=2))


@kernel
def _convolve_pmfs(earlier: SalesDistribution, later: SalesDistribution, inventory: IntArray, pmf: FloatArray) -> None:
    for k, p in np.ndindex(earlier.first.shape):
        for earlier_sales in range(earlier.first[k, p], earlier.last[k, p] + 1):
            for later_sales in range(later.first[k, p], later.last[k, p] + 1):
                pmf[k, p, min(earlier_sales + later_sales, int(inventory[k]))] += (
                    earlier.pmf[k, p, earlier_sales] * later.pmf[k, p, later_sales]
                )


@kernel
def _compute_log_pmf(count: int, rate: float, dispersion: float, customers: int) -> float:
    if count == 0:
        return -rate * (math.log(dispersion) / (dispersion - 1) if dispersion != 1 else 1)
    if customers:
        log_coefficient = math.lgamma(customers + 1) - math.lgamma(count + 1) - math.lgamma(customers - count + 1)
        return (
            log_coefficient + count * math.log(rate / customers) + (customers - count) * math.log1p(-rate / customers)
        )
    if dispersion == 1:
        return count * math.log(rate) - rate - math.lgamma(count + 1)
    shape = rate / (dispersion - 1)
    log_coefficient = math.lgamma(count + shape) - math.lgamma(shape) - math.lgamma(count + 1)
    return log_coefficient - shape * math.log(dispersion) + count * math.log1p(-1 / dispersion)


@kernel
def fill_pmf(
    pmf: FloatArray, rate: float, dispersion: float, customers: int, stock: int, tail_tolerance: float
) -> tuple[int, int]:
    """Write the pmf of sales from `stock` and return its support bounds. Other entries are not modified."""
    if rate < ROUNDING_ERROR or stock == 0:
        pmf[0] = 1.0
        return 0, 0
    if customers:
        dispersion, stock = 1 - rate / customers, min(stock, customers)
        if dispersion < 1e-14:
            pmf[stock] = 1.0
            return stock, stock
    # P(s + 1) / P(s) = (base + growth s) / (s + 1) for all three distributions.
    base, growth = rate / dispersion, 1 - 1 / dispersion
    # Start at 0 if P(0) is large enough, which avoids lgamma; otherwise at the mode, which cannot underflow.
    first = last = 0 if base < 10 else int(min(max(rate - dispersion + 1, 0), stock))
    pmf[first] = total = math.exp(_compute_log_pmf(first, rate, dispersion, customers))
    while first > 0 and pmf[first] * first > tail_tolerance:
        pmf[first - 1] = pmf[first] * (first / (base + growth * (first - 1)))
        first, total = first - 1, total + pmf[first - 1]
    probability = pmf[last]
    while last < min(stock, len(pmf) - 1):
        ratio = (base + growth * last) / (last + 1)
        if probability * ratio < tail_tolerance * (1 - max(ratio, growth)):
            break
        last, probability = last + 1, probability * ratio
        pmf[last], total = probability, total + probability
    if last == stock and total < 1:
        pmf[last], total = pmf[last] + (1 - total), 1.0
    scale = 1 / total
    for sold in range(first, last + 1):
        pmf[sold] *= scale
    return first, last


@kernel
def compute_censored_mean(pmf: FloatArray, first: int, last: int, stock: int, mean: float) -> float:
    """Return E[Q | Q >= stock], given the `pmf` of sales from `stock` and the `mean` of demand Q."""
    if last < stock or pmf[stock] < 1e-9:
        return stock
    for sold in range(first, stock):
        mean -= sold * pmf[sold]
    return max(mean / pmf[stock], stock)


@kernel
def _compute_pmf_length(rate: float, dispersion: float, stock: int) -> int:
    """Return the number of pmf entries that covers all non-negligible probability."""
    return int(min(rate + 10 * math.sqrt(rate * dispersion) + 40 * dispersion, stock)) + 1


@kernel
def _fill_distribution(
    rates: FloatArray,
    dispersion: FloatArray,
    customers: IntArray,
    inventory: IntArray,
    tail_tolerance: float,
    out: SalesDistribution,
) -> None:
    pmf, tail, first, last = out
    for k in range(rates.shape[0]):
        for p in range(rates.shape[1]):
            first[k, p], last[k, p] = fill_pmf(
                pmf[k, p], rates[k, p], dispersion[k, p], customers[k], inventory[k], tail_tolerance
            )
            _fill_tail(tail[k, p], pmf[k, p], first[k, p], last[k, p])
            tail[k, p, : first[k, p]] = tail[k, p, first[k, p]]


@kernel
def _fill_tail(tail: FloatArray, pmf: FloatArray, first: int, last: int) -> None:
    total = 0.0
    for sold in range(last, first - 1, -1):
        total += pmf[sold]
        tail[sold] = total


@kernel
def _find_quantile(tail: FloatArray, start: int, low: int, high: int, uniform: float) -> int:
    """Return the largest sales count whose tail probability exceeds `uniform`. `start` is an offset in `tail`."""
    while low < high:
        middle = (low + high + 1) // 2
        if tail[start + middle] > uniform:
            low = middle
        else:
            high = middle - 1
    return low


@kernel
def sample_from_distribution(distribution: SalesDistribution, action: IntArray, uniforms: FloatArray) -> IntArray:
    """Return demand [B, K] by inverse transform. For fixed `uniforms`, it is nondecreasing in the mean."""
    demand = np.empty(action.shape, np.int64)
    tails = distribution.tail.ravel()
    _, price_count, width = distribution.tail.shape
    for episode in range(action.shape[0]):
        for k in range(action.shape[1]):
            p = action[episode, k]
            start = (k * price_count + p) * width
            demand[episode, k] = _find_quantile(
                tails, start, distribution.first[k, p], distribution.last[k, p], uniforms[episode, k]
            )
    return demand


def sample_from_means(
    means: FloatArray, dispersion: FloatArray, customers: IntArray, inventory: IntArray, uniforms: FloatArray
) -> IntArray:
    """Return demand [B, K] by inverse transform, where each episode has its own `means` [B, K]."""
    return _sample_in_order(np.argsort(means.T), means, dispersion, customers, inventory, uniforms)


@kernel
def _sample_in_order(
    order: IntArray,
    means: FloatArray,
    dispersion: FloatArray,
    customers: IntArray,
    inventory: IntArray,
    uniforms: FloatArray,
) -> IntArray:
    """Sample in ascending `order` of the means, so that episodes with equal means share one pmf."""
    demand = np.empty(means.shape, np.int64)
    for k in range(means.shape[1]):
        pmf, tail = np.empty((2, _compute_pmf_length(means[order[k, -1], k], dispersion[k], inventory[k])))
        cached_mean, first, last = -1.0, 0, 0
        for episode in order[k]:
            if means[episode, k] != cached_mean:
                cached_mean = means[episode, k]
                first, last = fill_pmf(
                    pmf, cached_mean, dispersion[k], customers[k], inventory[k], _SAMPLING_TAIL_TOLERANCE
                )
                _fill_tail(tail, pmf, first, last)
            demand[episode, k] = _find_quantile(tail, 0, first, last, uniforms[episode, k])
    return demand
