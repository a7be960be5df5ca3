"""The compiled Bellman update for dependent demand, where a typology's sales depend on more than its own price.

    V_t(m, b, n, r) = max over the feasible p of E[p.S + W(m', b', n - S, r + p.S)]

The state is the constraint state m, the posterior rate b, the stocks n and the cumulative revenue r. Prices cannot
share partial expectations as in `joint.py`, so each combination's joint sales outcomes are enumerated, one typology
at a time, and then reused for all revenues. W is interpolated in b and r, in r with the curvature correction that
makes the value in `joint.py` an upper bound. Stocks and sales are in lots (`dp/exact/grids.py`).
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.model.effects import compute_substitution_factor
from pricing.model.posterior import update_censored_gamma, update_gamma
from pricing.model.sales_distribution import compute_censored_mean, fill_pmf
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, multiply_add, store_vector

_PROBABILITY, _ROW, _SHIFT, _SHAPE, _RATE = range(5)  # columns of a joint sales outcome


class PeriodStates(NamedTuple):
    """The states of one period."""

    constraint_states: IntArray  # [M, K]
    rates: FloatArray  # [posteriors], log-spaced; length 1 or at least 3; 0 without a latent level
    stocks: IntArray  # [rows, K]
    strides: IntArray  # [K]
    shapes: FloatArray  # [rows]: the posterior's shape parameter, which the stocks determine
    low: IntArray  # [rows]: the range of feasible revenue cells
    high: IntArray


class PriceTables(NamedTuple):
    """The rewards, transitions and demand at each price in one period."""

    counts: IntArray  # [K]
    unit_rewards: FloatArray  # [K, P]: the reward for a lot sold
    shifts: FloatArray  # [K, P]: the revenue shift for a lot sold, in cells
    next_offsets: IntArray  # [K, typology states, P]: term of the next constraint index; -1 if infeasible
    means: FloatArray  # [K, typology states, P]: mean demand at level 1, with the competitor, without substitution
    attraction: FloatArray  # [K, P]


class DemandParameters(NamedTuple):
    substitution: float
    dispersion: FloatArray  # [K]; below 1 where a lot is many units
    inverse_population: FloatArray  # [K]: 1 / number of customers, or 0 if unlimited
    max_means: FloatArray  # [K]
    max_level: float  # caps the posterior mean, which keeps unreachable states cheap
    tail_cutoff: float  # the probability mass that tail truncation may drop


class _Scratch(NamedTuple):
    outcomes: FloatArray  # [2, max outcomes, 5]: double buffer for the joint sales outcomes
    pmf: FloatArray  # [K, max lots + 1]
    cached_means: FloatArray  # [K]: the mean of each cached pmf
    support: IntArray  # [K, 2]
    weights: FloatArray  # [terms]: the weights in the expectation
    offsets: IntArray  # [terms, 2]: each term's row start in W, and its revenue shift in cells


@kernel
def _fill_lot_pmf(pmf: FloatArray, mean: float, dispersion: float, stock: int, tail_cutoff: float) -> tuple[int, int]:
    """Fill `pmf` for sales in lots. If they are underdispersed, use a moment-matched binomial distribution."""
    if dispersion < 1 - 1e-6:
        return fill_pmf(pmf, mean, 1.0, math.ceil(mean / (1 - dispersion) * (1 - 1e-9)), stock, tail_cutoff)
    return fill_pmf(pmf, mean, dispersion if dispersion > 1 + 1e-6 else 1.0, 0, stock, tail_cutoff)


@kernel
def _compute_q_values(
    space: PeriodStates,
    action_parameters: FloatArray,
    demand: DemandParameters,
    posterior_index: int,
    rows: IntArray,
    continuation: tuple[FloatArray, FloatArray],
    scratch: _Scratch,
    q_values: FloatArray,
) -> None:
    """Write `q_values` [rows, width] for one combination of prices.

    `action_parameters` [4, K] holds that combination's entries of `PriceTables`. `continuation` is W [posteriors, rows,
    width] for the next constraint state, and the posteriors' rates. All per-row work is inlined here, because a call
    with array arguments would cost more than the row.
    """
    _, rates, stocks, strides, shapes, lows, highs = space
    unit_rewards, shifts, means, attraction = action_parameters
    substitution, dispersion, inverse_population, max_means, max_level, tail_cutoff = demand
    outcomes, pmfs, cached_means, support, weights, offsets = scratch
    (table, next_rates), is_latent = continuation, rates[posterior_index] > 0
    next_values, values, (rate_count, row_count, width) = table.ravel(), q_values.ravel(), table.shape
    inverse_log_step = (rate_count - 1) / math.log(next_rates[-1] / next_rates[0]) if rate_count > 1 else 0.0
    cached_rate, nearest, deviation = 0.0, 0, 0.0
    for row in rows:
        total_attraction = 0.0
        for k in range(len(means)):
            total_attraction += attraction[k] * (stocks[row, k] > 0)
        buffer, count, income = 0, 1, 0.0
        outcomes[0, 0, _PROBABILITY], outcomes[0, 0, _ROW], outcomes[0, 0, _SHIFT] = 1.0, row, 0.0
        outcomes[0, 0, _SHAPE], outcomes[0, 0, _RATE] = shapes[row], rates[posterior_index]
        for k in range(len(means)):
            stock, new_count = stocks[row, k], 0
            if stock == 0:
                continue
            base_mean = min(
                means[k] * compute_substitution_factor(attraction[k], total_attraction, substitution), max_means[k]
            )
            for i in range(count):
                shape, rate, stockout_mean = outcomes[buffer, i, _SHAPE], outcomes[buffer, i, _RATE], float(stock)
                if is_latent:
                    mean, variance_ratio = base_mean * min(shape / rate, max_level), dispersion[k] + base_mean / rate
                    support[k, 0], support[k, 1] = _fill_lot_pmf(pmfs[k], mean, variance_ratio, stock, tail_cutoff)
                    stockout_mean = compute_censored_mean(pmfs[k], support[k, 0], support[k, 1], stock, mean)
                elif base_mean != cached_means[k]:
                    cached_means[k], variance_ratio = base_mean, dispersion[k] - base_mean * inverse_population[k]
                    support[k, 0], support[k, 1] = _fill_lot_pmf(
                        pmfs[k], base_mean, variance_ratio, stocks[-1, k], tail_cutoff
                    )
                remaining_mass, max_sold = outcomes[buffer, i, _PROBABILITY], min(support[k, 1], stock)
                for sold in range(min(support[k, 0], stock), max_sold + 1):
                    probability = (
                        outcomes[buffer, i, _PROBABILITY] * pmfs[k, sold] if sold < max_sold else remaining_mass
                    )
                    remaining_mass, income = remaining_mass - probability, income + probability * sold * unit_rewards[k]
                    if probability > tail_cutoff:
                        outcomes[1 - buffer, new_count, _PROBABILITY] = probability
                        outcomes[1 - buffer, new_count, _ROW] = outcomes[buffer, i, _ROW] - sold * strides[k]
                        outcomes[1 - buffer, new_count, _SHIFT] = outcomes[buffer, i, _SHIFT] + sold * shifts[k]
                        if is_latent:
                            new_shape, new_rate = (
                                update_gamma(shape, rate, sold, base_mean, dispersion[k])
                                if sold < stock
                                else update_censored_gamma(shape, rate, sold, base_mean, dispersion[k], stockout_mean)
                            )
                            outcomes[1 - buffer, new_count, _SHAPE] = new_shape
                            outcomes[1 - buffer, new_count, _RATE] = new_rate
                        new_count += 1
            buffer, count = 1 - buffer, new_count

        term_count, total_mass = 0, 0.0
        for i in range(count):
            probability, start = outcomes[buffer, i, _PROBABILITY], int(outcomes[buffer, i, _ROW])
            if rate_count > 1 and outcomes[buffer, i, _RATE] != cached_rate:
                cached_rate = outcomes[buffer, i, _RATE]
                position = min(max(math.log(cached_rate / next_rates[0]) * inverse_log_step, 0.0), rate_count - 1.0)
                nearest = min(max(int(position + 0.5), 1), rate_count - 2)
                deviation = position - nearest
            total_mass += probability
            integer_shift = int(min(outcomes[buffer, i, _SHIFT], width))
            fraction = min(outcomes[buffer, i, _SHIFT], width) - integer_shift if width > 1 else 0.0
            for neighbor in range(-1, 2) if rate_count > 1 else range(1):
                # Quadratic interpolation over three rates. Linear interpolation would need four times as many grid
                # points.
                weight = deviation * (deviation + neighbor) / 2 if neighbor else 1 - deviation * deviation
                index = ((nearest + neighbor) * row_count + start) * width
                weights[term_count] = probability * weight * (1 - fraction)
                offsets[term_count, 0] = index
                offsets[term_count, 1] = integer_shift
                term_count += 1
                if fraction:
                    weights[term_count] = probability * weight * fraction
                    offsets[term_count, 0] = index
                    offsets[term_count, 1] = integer_shift + 1
                    term_count += 1
                if fraction and row_count > len(stocks):
                    weights[term_count] = probability * weight * fraction * (1 - fraction)
                    offsets[term_count, 0], offsets[term_count, 1] = index + len(stocks) * width, integer_shift
                    term_count += 1
        if width == 1:
            value = 0.0
            for term in range(term_count):
                value += weights[term] * next_values[np.uint64(offsets[term, 0])]
            values[row] = income + value / total_mass
            continue
        for cell in range(lows[row], highs[row] + 1, LANES):
            accumulator = broadcast_scalar(0.0)
            for term in range(term_count):
                index = offsets[term, 0] + min(cell + offsets[term, 1], width - LANES)
                accumulator = multiply_add(
                    broadcast_scalar(weights[term]), load_vector(next_values, index), accumulator
                )
            store_vector(
                values,
                row * width + cell,
                multiply_add(broadcast_scalar(1 / total_mass), accumulator, broadcast_scalar(income)),
            )


@kernel
def apply_grid_bellman_update(
    space: PeriodStates,
    prices: PriceTables,
    demand: DemandParameters,
    continuation: tuple[FloatArray, FloatArray],
    tolerance: float,
    rows: IntArray,
    out: tuple[FloatArray, IntArray],
) -> None:
    """Apply the Bellman update to `rows`, writing values and action indices [M, posteriors, rows, width] to `out`.

    `continuation` is W, in the same shape, and its posterior rates. With revenue, W's last LANES cells repeat the top
    cell. For an upper bound off the lattice, W has twice the rows, and the second half holds its curvature.
    """
    constraint_states, rates, stocks, _, _, lows, highs = space
    counts, unit_rewards, shifts, next_offsets, means, attraction = prices
    (next_values, next_rates), (values, action_indices), (row_count, typology_count) = continuation, out, stocks.shape
    pmfs, support = np.empty((typology_count, stocks.max() + 1)), np.zeros((typology_count, 2), np.int64)
    terms = np.empty(9 * row_count), np.empty((9 * row_count, 2), np.int64)
    scratch = _Scratch(np.zeros((2, row_count, 5)), pmfs, np.full(typology_count, -1.0), support, *terms)
    q_values = np.empty(values.shape[2:])
    action_parameters = np.empty((4, typology_count))
    price = np.empty(typology_count, np.int64)
    for posterior_index in range(len(rates)):
        for action_index in range(counts.prod() - 1, -1, -1):
            quotient, cached_index = action_index, -1
            for k in range(typology_count - 1, -1, -1):
                quotient, price[k] = divmod(quotient, counts[k])
                action_parameters[0, k] = unit_rewards[k, price[k]]
                action_parameters[1, k] = shifts[k, price[k]]
                action_parameters[3, k] = attraction[k, price[k]]
            for m in range(len(constraint_states)):
                next_index, is_feasible = 0, True
                for k in range(typology_count):
                    next_index += next_offsets[k, constraint_states[m, k], price[k]]
                    is_feasible &= next_offsets[k, constraint_states[m, k], price[k]] >= 0
                if not is_feasible:
                    continue
                # Constraint states with equal competitor effects and equal next states share `q_values`.
                for k in range(typology_count):
                    if action_parameters[2, k] != means[k, constraint_states[m, k], price[k]]:
                        action_parameters[2, k], cached_index = means[k, constraint_states[m, k], price[k]], -1
                if next_index != cached_index:
                    cached_index = next_index
                    _compute_q_values(
                        space,
                        action_parameters,
                        demand,
                        posterior_index,
                        rows,
                        (next_values[next_index], next_rates),
                        scratch,
                        q_values,
                    )
                for row in rows:
                    for cell in range(np.uint64(lows[row]), np.uint64(highs[row] + 1)):
                        if q_values[row, cell] > values[m, posterior_index, row, cell] + tolerance:
                            values[m, posterior_index, row, cell] = q_values[row, cell]
                            action_indices[m, posterior_index, row, cell] = action_index
