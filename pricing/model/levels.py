"""Sampling and discretization of the latent demand level."""

from functools import lru_cache

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtr, ndtri

from pricing.model.mdp import PricingMDP
from pricing.model.states import States
from pricing.utils.arrays import FloatArray

# Sampled levels are rounded to this relative precision, so that many episodes share one sales distribution.
_RELATIVE_PRECISION = 0.01
_Z_SCORES = np.linspace(-5.5, 5.5, 441)


def sample_prior_levels(level_std: float, episode_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw a stratified sample of the prior in random order, which reduces the variance of a sample mean."""
    z_scores = ndtri((rng.permutation(episode_count) + rng.random(episode_count)) / episode_count)
    return _quantize_levels(np.interp(z_scores, _Z_SCORES, _compute_log_quantiles(level_std)), level_std)


@lru_cache(maxsize=8)
def _compute_log_quantiles(level_std: float) -> FloatArray:
    return np.log(gammaincinv(level_std**-2, ndtr(_Z_SCORES)) * level_std**2)


def sample_posterior_levels(mdp: PricingMDP, states: States, rng: np.random.Generator) -> FloatArray | None:
    """Draw one level per episode [B] from its posterior, or return None if there is no latent level."""
    if not mdp.has_latent_level:
        return None
    shape, rate = states.get_summary(mdp.posterior).T
    return _quantize_levels(np.log(rng.gamma(shape) / rate + 1e-300), mdp.effects.level_spread)


def _quantize_levels(log_levels: FloatArray, level_std: float) -> FloatArray:
    step = _RELATIVE_PRECISION * min(4 * level_std, 1)
    return np.exp(step * np.rint(np.maximum(log_levels, -20) / step))


def discretize_level(level_std: float, bin_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the conditional mean level and the probability of each bin. Bins are equally spaced in z-scores."""
    shape, max_z_score = level_std**-2, 0.6 + 0.65 * np.log(bin_count)
    cdf = np.array([0, *ndtr(np.linspace(-max_z_score, max_z_score, bin_count - 1)), 1])
    # E[level; level < x] is the CDF at x of a gamma distribution with shape + 1.
    return np.diff(gammainc(shape + 1, gammaincinv(shape, cdf))) / np.diff(cdf), np.diff(cdf)
