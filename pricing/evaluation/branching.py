"""Exact forward propagation under a latent demand level. Distinct histories never merge, so all are enumerated."""

import math

import numpy as np

from pricing.evaluation.lattice import MAX_CELLS
from pricing.model.mdp import PricingMDP, StateDistributions
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray


def count_histories(mdp: PricingMDP) -> float:
    """Return the number of histories of any length.

    It is infinite unless the posterior is exact, which requires one typology with Poisson demand.
    """
    dynamics = mdp.dynamics
    units = int(dynamics.inventory[0])
    if dynamics.typology_count > 1 or mdp.dispersion[0] > 1 or units * dynamics.price_ticks[0, -1] > MAX_CELLS:
        return math.inf
    # Count the ways to distribute at most N sales over t periods, summed over t.
    log_count = math.lgamma(units + dynamics.horizon + 2) - math.lgamma(units + 2) - math.lgamma(dynamics.horizon + 1)
    return math.exp(min(log_count, 100))


def expand_histories(
    mdp: PricingMDP, states: States, action: IntArray, distributions: StateDistributions, probability: FloatArray
) -> tuple[States, FloatArray]:
    """Return the successor states after one period, and their probabilities."""
    distribution, _ = distributions
    min_sold, max_sold = (np.minimum(limit[0], states.stock[:, 0]) for limit in (distribution.first, distribution.last))
    counts = max_sold - min_sold + 1
    rows = np.arange(len(states)).repeat(counts)
    sold = np.arange(len(rows)) - (counts.cumsum() - counts - min_sold)[rows]
    sales_probabilities = np.where(
        sold < max_sold[rows], distribution.pmf[0, rows, sold], distribution.tail[0, rows, sold]
    )
    return mdp.dynamics.step(states.take(rows), action[rows], sold[:, None]).next_states, probability[
        rows
    ] * sales_probabilities
