"""The upper bound from clairvoyant solutions, which know the latent level, and feasible policies built from them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtri

from pricing.model.levels import discretize_level
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray

CLAIRVOYANT_BOUND_NOTE = "The bound is a seller who is told the level."


def integrate_level_bounds(mdp: PricingMDP, bounds: Sequence[float]) -> float:
    """Return an upper bound for `mdp`, given `bounds` at each level of `discretize_level`, or at a known level."""
    if not mdp.has_latent_level or max(bounds) == math.inf:
        return max(bounds)
    (levels, probabilities), values = discretize_level(mdp.effects.level_spread, len(bounds)), np.array(bounds)
    # The value at a bin's mean level underestimates the bin's value only where the value is convex in the level. If it
    # is convex across three bins, the error is less than its distance below the chord.
    chords = values[:-2] + (values[2:] - values[:-2]) * (levels[1:-1] - levels[:-2]) / (levels[2:] - levels[:-2])
    bound = probabilities @ (values + np.pad(np.maximum(chords - values[1:-1], 0), 1, "edge"))
    return float(bound + _bound_within_bin_error(mdp, levels, probabilities))


def _bound_within_bin_error(mdp: PricingMDP, levels: FloatArray, probabilities: FloatArray) -> float:
    """Bound the quadrature error from the two terms of the value that can be convex inside a single bin.

    A fee is at worst a step in the level. The loss from sales that even the highest feasible price cannot prevent is at
    worst linear up to some level, and then constant. Each error is largest if that level is a bin's mean.
    """
    dynamics, shape = mdp.dynamics, mdp.effects.level_shape
    upper_cdf = np.minimum(probabilities.cumsum(), 1)
    mass_above_mean = upper_cdf - gammainc(shape, shape * levels)
    level_above_mean = gammainc(shape + 1, gammaincinv(shape, upper_cdf)) - gammainc(shape + 1, shape * levels)
    first_rewards, last_rewards = dynamics.get_unit_rewards(1), dynamics.get_unit_rewards(dynamics.horizon)
    opening_rewards = first_rewards[dynamics.typology_indexes, dynamics.constraints.opening[:, 1]]
    unit_losses = np.maximum(dynamics.unit_salvage - np.minimum(opening_rewards, last_rewards[:, -1]), 0)
    unit_losses += first_rewards[:, -1] - opening_rewards
    fees = sum(target.fee for target in dynamics.binding_targets)
    max_loss = dynamics.inventory @ unit_losses
    return float(fees * mass_above_mean.max() + max_loss * (level_above_mean / levels - mass_above_mean).max())


class PosteriorLevelPolicy(Policy):
    """Follows the clairvoyant policy for the level nearest to the posterior mean (certainty-equivalent control).

    If `random`, it samples the level from the posterior in each period instead (Thompson sampling). A negative
    `z_score` lowers the level by that many posterior standard deviations in log scale, which hedges against a penalty.
    """

    markov = True

    def __init__(
        self, mdp: PricingMDP, levels: FloatArray, policies: list[Policy], random: bool = False, z_score: float = 0.0
    ) -> None:
        self.mdp = mdp
        self.dynamics = mdp.dynamics
        self.levels = levels
        self.policies = policies
        self.is_stochastic = random
        self.z_score = z_score

    def choose(self, states: States) -> IntArray:
        shape, rate = states.get_summary(self.mdp.posterior).T
        level = shape / rate * np.exp(self.z_score / np.sqrt(shape))
        if self.is_stochastic:
            # Odd multiples of one uniform variate, modulo 1, serve as independent variates.
            uniforms = states.policy_uniforms * (2 * np.random.default_rng(states.period).integers(2**24) + 1) % 1
            # The error of the Wilson-Hilferty approximation to gamma quantiles is far below the spacing of `levels`.
            level *= np.maximum(1 - 1 / (9 * shape) + ndtri(uniforms) / (3 * np.sqrt(shape)), 0) ** 3
        nearest, action = np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, level), np.empty_like(states.stock)
        for index in np.flatnonzero(np.bincount(nearest)):
            rows = np.flatnonzero(nearest == index)
            action[rows] = self.policies[index].choose(states.take(rows))
        return action

    def estimate_level(self, states: States) -> FloatArray | None:
        return self.mdp.estimate_level(states)
