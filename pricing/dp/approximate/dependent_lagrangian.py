"""The Lagrangian bound of `lagrangian.py` for a competitor and substitutes, whose effects it keeps exact.

One backward induction evaluates the dual function at LANES multiplier vectors, scattered around the best so far.
Any multipliers give a bound, so the search runs on a subset of the prices, and only the last step uses them all.
"""

import numpy as np

from pricing.dp.approximate.lagrangian import compute_max_multipliers
from pricing.dp.approximate.price_subset import restrict_prices
from pricing.dp.exact.factored_tables import compute_weighted_optima, estimate_factored_cost
from pricing.model.mdp import PricingMDP
from pricing.utils.arrays import FloatArray
from pricing.utils.simd import LANES

# A radius is the largest change of log(1 + lambda) in one step, as a fraction of its range.
SEARCH_RADII, FINAL_RADIUS, SEARCH_PRICE_COUNT = (1.0, 0.3), 0.12, 4


def _split_typologies(mdp: PricingMDP) -> list[PricingMDP]:
    """Return the MDPs that only the targets couple."""
    return [mdp] if mdp.effects.substitution else [mdp.select_typologies([k]) for k in mdp.dynamics.typology_indexes]


def estimate_dual_cost(mdp: PricingMDP) -> tuple[float, float]:
    """Estimate the work and the cells of evaluating the dual function with all prices."""
    work, _, cells = np.transpose([estimate_factored_cost(part, None) for part in _split_typologies(mdp)])
    return work.sum(), cells.max()


def minimize_dependent_dual(mdp: PricingMDP, multipliers: FloatArray) -> tuple[float, FloatArray]:
    """Return an upper bound on the optimum and its multipliers, from a search that starts at `multipliers`."""
    restricted_mdp, rng = restrict_prices(mdp, SEARCH_PRICE_COUNT)[0], np.random.default_rng(0)
    for radius in SEARCH_RADII if mdp.dynamics.binding_targets else ():
        multipliers = _search_multipliers(restricted_mdp, multipliers, radius, rng)[1]
    return _search_multipliers(mdp, multipliers, FINAL_RADIUS, rng)


def _search_multipliers(
    mdp: PricingMDP, center: FloatArray, radius: float, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """Return the least dual value at `center` and at a Latin hypercube sample around it, with its multipliers."""
    targets, max_multipliers = mdp.dynamics.binding_targets, compute_max_multipliers(mdp.dynamics)
    steps = rng.permuted(np.tile(np.linspace(-1, 1, LANES - 1)[:, None], len(targets)), axis=0)
    steps = np.pad(steps * abs(steps), ((1, 0), (0, 0))) * radius * np.log1p(max_multipliers)
    multipliers = np.clip(np.expm1(np.log1p(center) + steps), 0, max_multipliers)
    is_remaining = np.arange(mdp.dynamics.horizon)[:, None] < [target.period for target in targets]
    values = sum(compute_weighted_optima(part, is_remaining @ multipliers.T) for part in _split_typologies(mdp))
    values = values - multipliers @ np.array([target.revenue for target in targets], float)
    return float(values.min()), multipliers[values.argmin()]
