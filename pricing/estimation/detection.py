"""Score tests for a rival effect, substitution or a latent demand level that a fit omits.

If the fit is correct, a period's residual is uncorrelated with every covariate known before it. The statistic
sum(residual x covariate) / sqrt(sum((residual x covariate)^2)) is then approximately standard normal under any
noise. Covariates are centred by period and by price, so that a slightly misspecified curve is not a false positive.
"""

import numpy as np

from pricing.estimation.seasons import SeasonFit, compute_exclusive_cumsum
from pricing.utils.arrays import FloatArray

# An observed rival probably has an effect. The other two are tested in every market, so their threshold is higher.
RIVAL_Z_THRESHOLD, EFFECT_Z_THRESHOLD = 1.6, 3.4


def compute_rival_z_score(fit: SeasonFit, k: int) -> float:
    return _compute_score_statistic(fit, np.nan_to_num(fit.seasons.rival_price), [k])


def compute_substitution_z_score(fit: SeasonFit) -> float:
    """Return the score statistic whose covariate is minus the other typologies' total attraction."""
    if fit.mdp.dynamics.typology_count == 1:
        return 0.0
    responses = fit.mdp.rates.mean(axis=0)
    relative_responses = responses / np.maximum(responses.max(axis=1, keepdims=True), 1e-9)
    attractions = fit.select_at_actions(np.broadcast_to(relative_responses, fit.mdp.rates.shape))
    return _compute_score_statistic(fit, attractions - attractions.sum(axis=2, keepdims=True))


def compute_level_z_score(fit: SeasonFit) -> float:
    """Return the score statistic whose covariate is the sum of the season's earlier residuals."""
    return _compute_score_statistic(fit, compute_exclusive_cumsum((fit.demand - fit.predictive_mean) / fit.dispersion))


def _compute_score_statistic(fit: SeasonFit, covariates: FloatArray, typologies: list[int] | None = None) -> float:
    total = sum_of_squares = 0.0
    for k in typologies or range(fit.mdp.dynamics.typology_count):
        mean, dispersion, price = fit.predictive_mean[:, :, k], fit.dispersion[:, :, k], fit.seasons.action[:, :, k]
        weights, covariate = mean / dispersion, covariates[:, :, k]
        covariate = covariate - (weights * covariate).sum(axis=0) / (weights.sum(axis=0) + 1e-12)
        price_means = np.bincount(price.ravel(), (weights * covariate).ravel()) / (
            np.bincount(price.ravel(), weights.ravel()) + 1e-12
        )
        terms = ((fit.demand[:, :, k] - mean) / dispersion * (covariate - price_means[price])).ravel()
        total, sum_of_squares = total + terms.sum(), sum_of_squares + terms @ terms
    # The floor handles a covariate that period and price determine completely.
    return total / np.sqrt(sum_of_squares + 1e-12 * float((covariates**2).sum()) + 1e-300)
