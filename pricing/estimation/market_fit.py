"""Market estimation from seasons at random prices: each typology's demand curve, and any detected effects.

With effects, the fit uses expectation-maximisation. Given the other parameters, a period's demand is Poisson with
mean curve x known exposure, so the standard model selection applies to the sums of demand and of exposure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pricing.estimation import detection, effect_sizes
from pricing.estimation.detection import EFFECT_Z_THRESHOLD, RIVAL_Z_THRESHOLD
from pricing.estimation.forms import LOGIT
from pricing.estimation.likelihood import Fit, fit_form
from pricing.estimation.model_selection import (
    compute_dispersion_tolerance,
    estimate_customer_count,
    fit_demand,
    select_best_form,
)
from pricing.estimation.records import Records
from pricing.estimation.residuals import compute_corrected_rates
from pricing.estimation.seasons import SeasonFit, Seasons
from pricing.model.demand import MAX_DISPERSION
from pricing.model.dynamics import Dynamics
from pricing.model.effects import Effects
from pricing.model.mdp import NO_EFFECTS, PricingMDP
from pricing.utils.arrays import FloatArray

STRONG_EFFECT_Z_SCORE = 8
MAX_EM_ITERATIONS, CONVERGENCE_TOLERANCE = 14, 0.004
# Weaker effects change no price, and would only slow the solver down.
MIN_SPREAD, MIN_SUBSTITUTION, INITIAL_SPREAD = 0.04, 0.02, 0.3


class FittedDemand(NamedTuple):
    """The fitted demand of one typology, excluding effects."""

    rates: FloatArray  # [T, P]
    form: str
    records: Records
    dispersion: float = 1.0
    customers: int = 0

    @classmethod
    def from_fit(cls, fit: Fit) -> FittedDemand:
        form = f"{fit.response.name} in price, {fit.trend.name} in time"
        form += f", {fit.customers:,} customer{'s' * (fit.customers > 1)} a period" if fit.customers else ""
        return cls(compute_corrected_rates(fit), form, fit.records, fit.dispersion, fit.customers)


class MarketFit(NamedTuple):
    demands: Sequence[FittedDemand]
    effects: Effects = NO_EFFECTS

    def build_mdp(self, dynamics: Dynamics) -> PricingMDP:
        """Build the fitted MDP with only the state variables that it needs. `dynamics` may have a shorter horizon."""
        effects = self.effects
        dynamics = dynamics.with_rivals(effects.sensitivity is not None and effects.sensitivity > 0)
        effects = replace(
            effects,
            sensitivity=effects.sensitivity if dynamics.has_rival.any() else None,
            attraction=None if effects.attraction is None else effects.attraction[: dynamics.horizon],
        )
        rates, _, _, dispersion, customers = map(list, zip(*self.demands, strict=True))
        dynamics = replace(dynamics, keeps_history=True) if effects.level_spread else dynamics.without_history
        return PricingMDP.from_rates(
            dynamics, [typology_rates[: dynamics.horizon] for typology_rates in rates], dispersion, customers, effects
        )


@dataclass
class _IncludedEffects:
    level: bool = False
    substitution: effect_sizes.SubstitutionEstimator | None = None
    rivals: set[int] = field(default_factory=set)


def fit_market(records: Sequence[Records], seasons: Seasons | None, dynamics: Dynamics) -> MarketFit:
    """Fit each typology's demand and any effects. If `seasons` is None, skip effect detection."""
    # A curve that omits a strong effect is slow to fit and biased, and mean sales suffice to detect such an effect.
    if seasons and (
        fit_with_effects := _fit_effects(
            MarketFit(list(map(_fit_mean_sales, records))), seasons, dynamics, STRONG_EFFECT_Z_SCORE
        )
    ):
        return fit_with_effects
    baseline = MarketFit([FittedDemand.from_fit(fit_demand(typology_records)) for typology_records in records])
    return (seasons and _fit_effects(baseline, seasons, dynamics, 0)) or baseline


def _fit_mean_sales(records: Records) -> FittedDemand:
    overall_mean = (records.count @ records.sales + 1e-9) / (records.count.sum() + 1)
    by_time, by_price = (
        (np.bincount(indices, records.count * records.sales, len(points)) + overall_mean)
        / (np.bincount(indices, records.count, len(points)) + 1)
        for indices, points in ((records.time, records.times), (records.price, records.prices))
    )
    return FittedDemand(np.outer(by_time, by_price) / overall_mean, "mean sales", records)


def _fit_effects(baseline: MarketFit, seasons: Seasons, dynamics: Dynamics, min_z_score: float) -> MarketFit | None:
    """Add effects by forward selection, the most significant first, because they confound each other.

    The first must exceed `min_z_score`. Effects that the others make redundant are then removed.
    Return None if no effect remains.
    """
    fitter, included, added_count = _EMFitter(baseline, seasons, dynamics), _IncludedEffects(), 0
    while _add_most_significant_effect(included, fitter.season_fit, dynamics, 0 if added_count else min_z_score):
        fitter.refit(included)
        added_count += 1
    mdp, effects = fitter.season_fit.mdp, fitter.fit.effects
    if included.level and (
        effects.level_spread < MIN_SPREAD
        or (
            added_count > 1
            and detection.compute_level_z_score(SeasonFit(seasons, mdp.condition_on_level(1.0))) < EFFECT_Z_THRESHOLD
        )
    ):
        included.level = False
        fitter.refit(included)
    if included.substitution and fitter.fit.effects.substitution < MIN_SUBSTITUTION * added_count:
        included.substitution = None
        fitter.refit(included)
    # Keep the observed sales records for display, not the imputed ones.
    demands = [new._replace(records=old.records) for new, old in zip(fitter.fit.demands, baseline.demands, strict=True)]
    return MarketFit(demands, fitter.fit.effects) if fitter.season_fit.mdp.has_effects else None


def _add_most_significant_effect(
    included: _IncludedEffects, fit: SeasonFit, dynamics: Dynamics, min_z_score: float
) -> bool:
    """Add the effect with the largest significant z-score to `included`, and return whether there was one."""
    candidate_rivals = [k for k in np.flatnonzero(dynamics.has_rival).tolist() if k not in included.rivals]
    rival_z_scores = {
        k: z_score for k in candidate_rivals if (z_score := detection.compute_rival_z_score(fit, k)) > RIVAL_Z_THRESHOLD
    }
    level_z_score = 0.0 if included.level else detection.compute_level_z_score(fit)
    substitution_z_score = 0.0 if included.substitution else detection.compute_substitution_z_score(fit)
    max_z_score = max(
        [
            min_z_score,
            *rival_z_scores.values(),
            *(z_score for z_score in (level_z_score, substitution_z_score) if z_score > EFFECT_Z_THRESHOLD),
        ]
    )
    if max_z_score == min_z_score:
        return False
    if max_z_score == level_z_score:
        included.level = True
    elif max_z_score == substitution_z_score:
        included.substitution = effect_sizes.SubstitutionEstimator(fit)
    else:
        included.rivals |= rival_z_scores.keys()
    return True


class _EMFitter:
    def __init__(self, fit: MarketFit, seasons: Seasons, dynamics: Dynamics) -> None:
        self._seasons, self._dynamics = seasons, dynamics
        self._set_fit(fit)

    def _set_fit(self, fit: MarketFit) -> None:
        self.fit, self.season_fit = fit, SeasonFit(self._seasons, fit.build_mdp(self._dynamics))

    def refit(self, included: _IncludedEffects) -> None:
        """Run EM to convergence, first with parametric forms only: a spline would retain the initial errors."""
        effects = (
            self.fit.effects if included.substitution else replace(self.fit.effects, substitution=0.0, attraction=None)
        )
        effects = replace(effects, level_spread=(effects.level_spread or INITIAL_SPREAD) * included.level)
        # Reset the dispersion: an estimate made without the new effect includes that effect's variance.
        self._set_fit(MarketFit([demand._replace(dispersion=1.0, customers=0) for demand in self.fit.demands], effects))
        for allow_splines in (False, True):
            curves: list[Fit] = []
            for _ in range(MAX_EM_ITERATIONS):
                previous = self.season_fit
                curves = self._run_iteration(included, curves, allow_splines)
                relative_change = np.abs(self.season_fit.unit_level_rates - previous.unit_level_rates).sum() / (
                    previous.unit_level_rates.sum() + 1e-9
                )
                if relative_change < CONVERGENCE_TOLERANCE and np.allclose(
                    self.season_fit.mdp.dispersion, previous.mdp.dispersion, 0.03
                ):
                    break
        self._set_fit(self.fit._replace(demands=list(map(FittedDemand.from_fit, curves))))

    def _run_iteration(self, included: _IncludedEffects, curves: list[Fit], allow_splines: bool) -> list[Fit]:
        """Update each effect size and then each curve. The forms of the previous iteration's `curves` are kept."""
        fit, effects, typologies = self.season_fit, self.fit.effects, self._dynamics.typology_indexes
        if included.level:
            effects = replace(effects, level_spread=effect_sizes.estimate_level_spread(fit))
        if included.rivals:
            sensitivities = [
                effect_sizes.estimate_rival_sensitivity(fit, k) if k in included.rivals else 0.0 for k in typologies
            ]
            effects = replace(effects, sensitivity=np.array(sensitivities))
        if included.substitution:
            substitution, attraction = included.substitution.refit(fit)
            effects = replace(effects, substitution=substitution, attraction=attraction)
        factors = SeasonFit(self._seasons, replace(fit.mdp, effects=effects))
        exposures = factors.rival_factors * factors.substitution_factors * fit.levels * fit.in_stock
        demands = []
        refitted = []
        for k, previous in enumerate(self.fit.demands):
            records = _aggregate_records(previous.records, fit, exposures, k)
            dispersion, customers = _estimate_noise_model(fit, k)
            if curves:
                curve = fit_form(records, curves[k].response, curves[k].trend, dispersion, curves[k])
            else:
                # The substitution model is a logit, so no other response is a candidate.
                curve = select_best_form(records, dispersion, LOGIT if included.substitution else None, allow_splines)
            refitted.append(replace(curve, customers=customers))
            demands.append(FittedDemand(curve.compute_rate_table(), "", records, dispersion, customers))
        self._set_fit(MarketFit(demands, effects))
        return refitted


def _aggregate_records(template: Records, fit: SeasonFit, exposures: FloatArray, k: int) -> Records:
    """Return typology `k`'s records with one row per period and price, each period weighted by its exposure."""
    cells = (np.arange(len(template.times)) * len(template.prices) + fit.seasons.action[:, :, k]).ravel()
    count, demand = (np.bincount(cells, values[:, :, k].ravel()) for values in (exposures, fit.demand))
    nonempty_cells = np.flatnonzero(count > 1e-9)
    (time, price), zeros = np.divmod(nonempty_cells, len(template.prices)), np.zeros(len(nonempty_cells))
    return Records(
        template.prices,
        template.times,
        1,
        price,
        time,
        0 * time,
        count[nonempty_cells],
        demand[nonempty_cells] / count[nonempty_cells],
        zeros,
        zeros > 0,
    )


def _estimate_noise_model(fit: SeasonFit, k: int) -> tuple[float, int]:
    """Return the dispersion and the customer count. Demand is Poisson unless significantly over- or underdispersed."""
    means, sold, sold_out = fit.predictive_mean[:, :, k], fit.seasons.sold[:, :, k], fit.sold_out[:, :, k]
    squared_errors, (mean, second_moment) = (sold - means) ** 2, fit.compute_sell_out_moments(k)
    squared_errors[sold_out] = second_moment - 2 * mean * means[sold_out] + means[sold_out] ** 2
    # Uncertainty about the level adds variance, mostly early in a season, so early periods get lower weights.
    level_dispersion, weights = fit.dispersion[:, :, k] - fit.mdp.dispersion[k], fit.dispersion[:, :, k] ** -2.0
    dispersion = float((weights * (squared_errors - level_dispersion * means)).sum() / ((weights * means).sum() + 1e-9))
    period_count = int(fit.in_stock[:, :, k].sum())
    tolerance = compute_dispersion_tolerance(means.sum() / max(period_count, 1), period_count)
    if dispersion < 1 - tolerance and not fit.mdp.has_latent_level:
        return 1.0, estimate_customer_count((means**2).sum() / means.sum(), dispersion, sold.max())
    return min(dispersion, MAX_DISPERSION) if dispersion > 1 + tolerance else 1.0, 0
