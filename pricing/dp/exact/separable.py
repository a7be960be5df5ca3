"""Backward induction for each typology separately, which is exact if no target remains."""

import numpy as np

from pricing.dp.kernels.single import allocate_scratch, run_separable_induction
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.sales_distribution import build_sales_distribution
from pricing.utils.arrays import FloatArray, IntArray

# Prices are evaluated in descending order. A lower price must be better by this fraction of the maximum income.
TIE_TOLERANCE = 1e-13


def compute_tie_tolerance(dynamics: Dynamics, period: int = 1) -> float:
    return (
        TIE_TOLERANCE
        * dynamics.get_discount_factor(period)
        * (dynamics.max_revenue + float(dynamics.inventory @ dynamics.salvage))
    )


def solve_separable(mdp: PricingMDP, first_period: int = 1) -> tuple[FloatArray, IntArray]:
    """Return the values [T + 1, typology rows] and actions [T, typology rows], filled from `first_period` on."""
    dynamics = mdp.dynamics
    values = np.zeros((dynamics.horizon + 1, dynamics.typology_offsets[-1]))
    actions = np.zeros(values[1:].shape, np.int16)
    values[-1] = dynamics.compute_typology_salvage()
    periods = range(1, dynamics.horizon + 1)
    discounts = np.array([dynamics.get_discount_factor(period) for period in periods])
    unit_rewards = np.array([dynamics.get_unit_rewards(period) for period in periods])
    tolerances = discounts * compute_tie_tolerance(dynamics)
    demand_parameters = mdp.dispersion, mdp.customers, dynamics.inventory
    distribution = build_sales_distribution(mdp.rates.max(axis=0), *demand_parameters)
    # Period 1 has its own feasible prices, and all later periods share theirs.
    for start, stop in (max(first_period - 1, 1), dynamics.horizon), (first_period - 1, 1):
        if start < stop:
            rows = dynamics.get_typology_rows(start + 1)
            run_separable_induction(
                (mdp.rates[start:stop], *demand_parameters),
                unit_rewards[start:stop],
                tolerances[start:stop],
                rows,
                distribution,
                allocate_scratch(distribution, rows),
                (values[start : stop + 1], actions[start:stop]),
            )
    return values, actions
