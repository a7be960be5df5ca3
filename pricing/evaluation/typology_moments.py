"""One-period policy evaluation for each typology separately, on typology rows (`model/typology_rows.py`)."""

from typing import NamedTuple

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.sales_distribution import ROUNDING_ERROR, SalesDistribution
from pricing.model.typology_rows import PriceWindow, TypologyRows, get_price_window
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.simd import LANES, broadcast_scalar, load_vector, multiply_add, store_vector


class DecisionRule(NamedTuple):
    """One period's action in each typology row, with the sales distribution."""

    distribution: SalesDistribution
    rows: TypologyRows
    action: IntArray  # a feasible price index for each typology row

    @classmethod
    def from_actions(cls, mdp: PricingMDP, period: int, actions: IntArray) -> DecisionRule:
        """Build the rule from `actions`, which has one row for each state of `Dynamics.enumerate_typology_states`."""
        dynamics = mdp.dynamics
        return cls(
            mdp.get_sales_distribution(period),
            dynamics.get_typology_rows(period),
            dynamics.to_typology_table(actions).astype(np.int16),
        )


@kernel
def _get_next_constraint_index(window: PriceWindow, constraint_index: int, p: int) -> int:
    """Return the next constraint state of one typology; the compiled equivalent of `ConstraintState.get_next_state`."""
    price_count = len(window.lowest)
    if price_count == 1:
        return 0
    level = (
        0
        if window.opening
        else window.next_levels[int(p != constraint_index % price_count), constraint_index // price_count]
    )
    return max(level, 0) * price_count + p


@kernel
def propagate_moments_backward(
    decision_rule: DecisionRule, unit_amounts: FloatArray, moments: FloatArray
) -> FloatArray:
    """Propagate the first two moments of J cumulative amounts one period backward.

    For each unit sold, sum j adds `unit_amounts[j]` [K, P] to a later amount. `moments` is [typology rows, 2 J]: the
    means of those amounts, and then the means of their squares.
    """
    next_moments, out = np.concatenate((moments.ravel(), np.zeros(LANES))), np.empty(moments.shape)
    starts = decision_rule.rows.offsets
    for k in range(len(starts) - 1):
        start, end = starts[k], starts[k + 1]
        _propagate_typology_moments(
            decision_rule, k, unit_amounts, next_moments[start * moments.shape[1] :], out[start:end]
        )
    return out


@kernel
def _propagate_typology_moments(
    decision_rule: DecisionRule, k: int, unit_amounts: FloatArray, next_moments: FloatArray, out: FloatArray
) -> None:
    distribution, window = decision_rule.distribution, get_price_window(decision_rule.rows, k)
    action = decision_rule.action[decision_rule.rows.offsets[k] :]
    sum_count, width, constraint_count = len(unit_amounts), out.shape[1], len(window.lowest) * window.level_count
    stock_count = len(out) // constraint_count
    # E[M] and E[S M], for the sales S and the later moments M.
    means, cross_moments = np.empty(width + LANES), np.empty(width + LANES)
    for stock in range(stock_count):
        previous = -1
        for constraint_index in range(constraint_count):
            row = constraint_index * stock_count + stock
            p = action[row]
            next_index = _get_next_constraint_index(window, constraint_index, p)
            if next_index == previous:
                # Adjacent constraint states often choose the same price, and then have the same moments.
                for j in range(width):
                    out[row, j] = out[row - stock_count, j]
                continue
            previous = next_index
            min_sold = min(distribution.first[k, p], stock)
            max_sold = min(distribution.last[k, p], stock)
            for start in range(0, width, LANES):
                total, cross_total, sales, squares = broadcast_scalar(0.0), broadcast_scalar(0.0), 0.0, 0.0
                for sold in range(min_sold, max_sold + 1):
                    probability = distribution.pmf[k, p, sold] if sold < stock else distribution.tail[k, p, sold]
                    successor = load_vector(next_moments, (next_index * stock_count + stock - sold) * width + start)
                    total = multiply_add(broadcast_scalar(probability), successor, total)
                    cross_total = multiply_add(broadcast_scalar(probability * sold), successor, cross_total)
                    sales, squares = sales + probability * sold, squares + probability * sold * sold
                store_vector(means, start, total)
                store_vector(cross_moments, start, cross_total)
            for j in range(sum_count):
                amount = unit_amounts[j, k, p]
                out[row, j] = amount * sales + means[j]
                out[row, sum_count + j] = amount * (amount * squares + 2 * cross_moments[j]) + means[sum_count + j]


@kernel
def propagate_typology_distribution(
    decision_rule: DecisionRule, probabilities: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the period's expected units sold at each price [K, P], and each typology row's next probability."""
    distribution, rows, action = decision_rule
    sales, next_probabilities = np.zeros(distribution.first.shape), np.zeros(len(probabilities))
    for k in range(len(sales)):
        window, start, end = get_price_window(rows, k), rows.offsets[k], rows.offsets[k + 1]
        stock_count = (end - start) // (len(window.lowest) * window.level_count)
        for row in np.flatnonzero(probabilities[start:end] > ROUNDING_ERROR**1.5):
            p, stock = action[start + row], row % stock_count
            no_sale_row = start + _get_next_constraint_index(window, row // stock_count, p) * stock_count + stock
            for sold in range(min(distribution.first[k, p], stock), min(distribution.last[k, p], stock) + 1):
                probability = probabilities[start + row] * (
                    distribution.pmf[k, p, sold] if sold < stock else distribution.tail[k, p, sold]
                )
                next_probabilities[no_sale_row - sold] += probability
                sales[k, p] += probability * sold
    return sales, next_probabilities


def build_initial_distribution(dynamics: Dynamics) -> FloatArray:
    probabilities = np.zeros(dynamics.typology_offsets[-1])
    probabilities[dynamics.make_initial_states().table_rows] = 1
    return probabilities
