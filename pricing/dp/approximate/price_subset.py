"""Restriction of an MDP to evenly spaced prices. Its policies are feasible, but its value is not an upper bound."""

from dataclasses import replace

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import IntArray


class PriceSubsetPolicy(Policy):
    """Follows a restricted MDP's policy. A last price outside the subset counts as the next higher one in it."""

    markov = True

    def __init__(self, dynamics: Dynamics, subset: IntArray, subpolicy: Policy) -> None:
        self.dynamics, self.subset, self.subpolicy = dynamics, subset, subpolicy
        self.separable = subpolicy.separable

    def choose(self, states: States) -> IntArray:
        local_states, subset_dynamics = self._convert_states(states), self.subpolicy.dynamics
        level, last_action = np.divmod(local_states.constraint_state, self.dynamics.constraints.last_price_counts)
        constraint_state = level * subset_dynamics.constraints.last_price_counts
        constraint_state += (self.subset < last_action[..., None]).sum(axis=2)
        action = self.subpolicy.choose(
            States(subset_dynamics, local_states.period, local_states.stock, local_states.ticks, constraint_state)
        )
        return self.subset[self.dynamics.typology_indexes, action]


def restrict_prices(mdp: PricingMDP, max_price_count: int) -> tuple[PricingMDP, IntArray]:
    """Return the restricted MDP and its price indexes [K, P] in `mdp`, padded with the highest.

    Each typology keeps `max_price_count` prices, including its lowest and highest, and also any fixed opening price.
    """
    dynamics, constraints = mdp.dynamics, mdp.dynamics.constraints
    grids = [
        np.union1d(np.linspace(0, count - 1, max_price_count).round().astype(np.int64), opening)
        for count, opening in zip(dynamics.price_counts, constraints.opening, strict=True)
    ]
    counts, typologies = np.array([len(grid) for grid in grids]), dynamics.typology_indexes[:, None]
    subset = np.array([np.pad(grid, (0, counts.max() - len(grid)), "edge") for grid in grids])

    def find_indexes(indexes: IntArray, is_upper_limit: bool = False) -> IntArray:
        return np.array(
            [
                np.searchsorted(grid, row + is_upper_limit) - is_upper_limit
                for grid, row in zip(grids, indexes, strict=True)
            ]
        )

    subset_constraints = replace(
        constraints,
        opening=find_indexes(constraints.opening),
        lowest=find_indexes(constraints.lowest[typologies, subset]),
        highest=find_indexes(constraints.highest[typologies, subset], True),
        last_price_counts=np.where(constraints.tracks_last_price, counts, 1),
    )
    subset_dynamics = replace(
        dynamics,
        price_counts=counts,
        prices=dynamics.prices[typologies, subset],
        price_ticks=dynamics.price_ticks[typologies, subset],
        rival_prices=dynamics.rival_prices[typologies, np.pad(subset + 1, ((0, 0), (1, 0)))],
        constraints=subset_constraints,
    )
    attraction = mdp.effects.attraction
    effects = replace(mdp.effects, attraction=None if attraction is None else attraction[:, typologies, subset].copy())
    rates = np.ascontiguousarray(mdp.rates[:, typologies, subset] * (np.arange(counts.max()) < counts[:, None]))
    return replace(mdp, dynamics=subset_dynamics, rates=rates, effects=effects), subset
