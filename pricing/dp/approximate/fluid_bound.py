"""The fluid upper bound in its dual (bid price) form, for an MDP of any size whose demand level is known.

Let the bid price nu of a unit in stock be at least its salvage value. Sales never exceed demand and penalties are
nonnegative, so for any such nu, the expected reward from a typology is at most

    nu N + the maximum over price paths of the sum over t of (unit reward - nu)+ x mean demand.

Paths include the competitor's response and obey the price rules' step limits. Substitutes are assumed sold out.
"""

import numpy as np
lazy from scipy.optimize import minimize_scalar

from pricing.model.effects import compute_rival_factor
from pricing.model.mdp import PricingMDP
from pricing.utils.arrays import FloatArray, IntArray, kernel

MAX_BID_PRICE_ITERATIONS = 20


def compute_fluid_bound(mdp: PricingMDP) -> float:
    dynamics = mdp.dynamics
    unit_rewards = np.array([dynamics.get_unit_rewards(period) for period in range(1, dynamics.horizon + 1)])
    return sum(
        _compute_typology_bound(mdp, k, unit_rewards[:, k, :price_count])
        for k, price_count in enumerate(dynamics.price_counts)
    )


def estimate_fluid_work(mdp: PricingMDP) -> float:
    dynamics = mdp.dynamics
    return (
        20.0
        * MAX_BID_PRICE_ITERATIONS
        * dynamics.horizon
        * float(dynamics.price_counts @ dynamics.constraints.last_price_counts)
    )


def _compute_typology_bound(mdp: PricingMDP, k: int, unit_rewards: FloatArray) -> float:
    """Return the bound for typology k, whose `unit_rewards` are [T, prices]."""
    dynamics, grid, sensitivity = mdp.dynamics, mdp.dynamics.price_grids[k], mdp.effects.sensitivity
    last_price_count = dynamics.constraints.last_price_counts[k]
    # Row 0 is the first period, and row 1 + i follows price i.
    factors = compute_rival_factor(
        grid, dynamics.rival_prices[k, : 1 + last_price_count, None], 0 if sensitivity is None else sensitivity[k]
    )
    windows = np.vstack(
        [
            dynamics.constraints.opening[k],
            np.column_stack([dynamics.constraints.lowest[k], dynamics.constraints.highest[k]]),
        ]
    )
    rates = np.ascontiguousarray(mdp.rates[:, k, : len(grid)])

    def evaluate_dual(bid_price: float) -> float:
        net_rewards = np.maximum(unit_rewards - bid_price, 0) * rates
        return float(bid_price * dynamics.inventory[k] + _maximize_path_reward(net_rewards, factors, windows))

    min_bid_price = dynamics.unit_salvage[k]
    bid_price_range = min_bid_price, max(min_bid_price, unit_rewards.max())
    return min(
        minimize_scalar(
            evaluate_dual, bounds=bid_price_range, method="bounded", options={"maxiter": MAX_BID_PRICE_ITERATIONS}
        ).fun,
        *map(evaluate_dual, bid_price_range),
    )


@kernel
def _maximize_path_reward(net_rewards: FloatArray, factors: FloatArray, windows: IntArray) -> float:
    next_values, has_last_price = np.zeros(len(factors)), len(factors) > 2
    for t in range(len(net_rewards) - 1, -1, -1):
        values = np.zeros(len(factors))
        for row in range(len(factors)):
            for p in range(windows[row, 0], windows[row, 1] + 1):
                values[row] = max(
                    values[row], net_rewards[t, p] * factors[row, p] + next_values[1 + p * has_last_price]
                )
        next_values = values
    return next_values[0]
