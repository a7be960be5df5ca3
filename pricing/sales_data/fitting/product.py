"""Demand estimation for one product, without pooling across products."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pricing.estimation.forms import CONSTANT, GROWTH, RELATIVE_EXPONENTIAL, TABLE
from pricing.estimation.likelihood import Fit, Prior, compute_fit_curvature, fit_form
from pricing.estimation.model_selection import refit_with_dispersion
from pricing.evaluation.policy_evaluation import Z_95
from pricing.model.formatting import format_number
from pricing.sales_data.fitting import levels
from pricing.sales_data.fitting.design import (
    PARAMETRIC_FORMS,
    TIME,
    Design,
    Modelling,
    ModelSpecification,
    build_vague_prior,
    list_candidate_controls,
)
from pricing.sales_data.fitting.promotions import DIP_CONTROL
from pricing.sales_data.fitting.selection import select_model
from pricing.sales_data.fitting.uncertainty import add_selection_uncertainty, estimate_covariance
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.utils.arrays import FloatArray
from pricing.utils.errors import InputError

# Outside this range, an omitted variable is more likely than a causal price effect.
MIN_PLAUSIBLE_ELASTICITY, MAX_PLAUSIBLE_ELASTICITY = 0.1, 15
MIN_ROWS, MIN_PRICE_VARIATION, SELECTION_SAMPLE_SIZE = 5, 0.015, 30_000
WRONG_SIGN_MESSAGE = (
    "Sales do not fall as the price rises, so no price can be recommended. Either price matters little, or prices "
    "followed demand, high in busy times and low in quiet ones. Then mark the seasons, or vary prices at random."
)


class UninformativeLogError(InputError):
    """The log identifies a product's demand level but not its price response."""


class SeasonLevels(NamedTuple):
    """Each season's demand level, summed over the stores that were open at the season's end."""

    level: FloatArray
    variance: FloatArray  # of the log level, conditional on theta
    slope: FloatArray  # [seasons, M]: minus the gradient of the log level with respect to theta


@dataclass(frozen=True, eq=False)
class ProductFit:
    design: Design
    structure: ModelSpecification
    fit: Fit
    covariance: FloatArray  # of theta
    seasons: SeasonLevels
    is_weak: bool  # whether the price effect's 95% confidence interval includes zero
    is_borrowed: bool = False  # whether partial pooling supplies most of the price effect
    typical_min_price_ratio: float = 1.0  # the catalogue's median ratio of lowest to highest price
    has_catalogue_support: bool = False  # whether the mean effect is significant and this product's z > 1
    catalogue_shares: tuple[float, ...] = ()  # the anchor shares of the pooled log
    shared_variance_share: float = 0.0  # the share of the price effect's variance that is common to the catalogue

    @property
    def is_implausible(self) -> bool:
        """Whether the elasticity is so large that an omitted variable is the more likely cause."""
        return self.fit.response in PARAMETRIC_FORMS and bool(self.fit.theta[0] > MAX_PLAUSIBLE_ELASTICITY)

    @property
    def supports_price_change(self) -> bool:
        is_negligible = self.fit.response in PARAMETRIC_FORMS and self.fit.theta[0] < MIN_PLAUSIBLE_ELASTICITY
        return (self.has_catalogue_support or not self.is_weak) and not (self.rejection_reason or is_negligible)

    @property
    def rejection_reason(self) -> str:
        """Why the fitted response must not be used to set a price, or "" if it may."""
        if self.structure.is_confounded:
            return describe_confounding(self.structure)
        return "the fitted elasticity is too large to be the price's effect" * self.is_implausible

    @property
    def log(self) -> ProductLog:
        return self.design.log

    @property
    def dispersion(self) -> float:
        """The variance-to-mean ratio, in the log's units."""
        return self.fit.dispersion * self.design.unit_scale

    @property
    def supported_price_range(self) -> tuple[float, float]:
        """The price range in which the fit is valid. Partial pooling extends it to the catalogue's range."""
        low, high = self.log.prices[[0, -1]].tolist()
        return (min(low, high * self.typical_min_price_ratio) if self.is_borrowed else low), high

    @cached_property
    def level_distribution(self) -> levels.LevelDistribution | None:
        """The estimated distribution of season levels, or None if there are too few seasons."""
        if len(self.seasons.level) < levels.MIN_SEASONS:
            return None
        sold = np.bincount(self.log.season, levels.compute_demand_and_exposure(self.fit)[0])
        expected = np.bincount(self.log.season, self.fit.records.count * self.fit.predict_rates(self.fit.records))
        return levels.fit_level_distribution(sold, np.maximum(expected, 0.5) / self.seasons.level, self.fit.dispersion)


class RandomEffectsFit(NamedTuple):
    fit: Fit  # includes the pseudo-observations
    prior: Prior
    spread: float
    weight: levels.RandomEffectsWeight


def fit_product(sales: SalesLog, log: ProductLog, modelling: Modelling) -> ProductFit:
    """Select and fit one product's model. Raise `InputError` if `log` supports no recommendation."""
    validate_sales(log)
    validate_price_variation(log, modelling.pooled)
    design = Design.from_log(log, modelling.pooled)
    sample = replace(design, log=subsample_log(log))
    candidate_controls = list_candidate_controls(sales, log, modelling)
    has_every_price = len(sample.log.prices) == len(log.prices)
    structure = select_model(
        sample, candidate_controls, modelling, len(log.season_names) > 1, allow_table=has_every_price
    )
    if structure.trend is GROWTH and modelling.trend is None and _is_trend_spurious(sample, structure):
        structure = structure._replace(trend=CONSTANT)
    fit, covariance, seasons = _fit_averaged_model(design, structure)
    if structure.trend is GROWTH and modelling.trend is None and len(log.season_names) > 1:
        covariance = add_selection_uncertainty(_get_growth_index(fit, structure), fit, covariance)
    slope_fit, slope_covariance = fit, covariance
    if fit.response is TABLE:
        # No single parameter of a table gives the sign of the price effect.
        slope_fit, slope_covariance, _ = _fit_averaged_model(sample, structure._replace(response=RELATIVE_EXPONENTIAL))
    product = ProductFit(design, structure, fit, covariance, seasons, is_price_effect_weak(slope_fit, slope_covariance))
    return product if slope_fit.theta[0] > 1e-6 else mark_confounded(product)


def mark_confounded(product: ProductFit) -> ProductFit:
    """Attribute a response of the wrong sign to the confounder, or raise `InputError` if there is none."""
    if not product.structure.confounder:
        raise InputError(WRONG_SIGN_MESSAGE)
    return replace(product, structure=product.structure._replace(is_confounded=True))


def describe_confounding(structure: ModelSpecification) -> str:
    if structure.confounder == DIP_CONTROL:
        return "the lower prices were brief dips, whose effect cannot be told apart from a promotion's"
    name = structure.confounder if structure.confounder == TIME else f"'{structure.confounder}'"
    return f"the effects of the price and of {name} cannot be told apart"


def _get_growth_index(fit: Fit, structure: ModelSpecification) -> int:
    return len(fit.theta) - len(structure.terms) - 1


def _is_trend_spurious(design: Design, structure: ModelSpecification) -> bool:
    """Return whether the trend is insignificant under credible random effects.

    Fixed effects overstate cuts that follow negative shocks, and compensate with a spurious decline.
    """
    fixed_effects = fit_fixed_effects(design, structure)
    if not (random_effects := fit_random_effects(design, fixed_effects)):
        return False
    growth_index = _get_growth_index(fixed_effects, structure)
    variance = estimate_covariance(random_effects.fit, design.log, random_effects.prior.precision)[0][
        growth_index, growth_index
    ]
    return bool(
        random_effects.weight.mean >= levels.MIN_RANDOM_EFFECTS_WEIGHT
        and random_effects.fit.theta[growth_index] ** 2 < Z_95**2 * variance
    )


def is_price_effect_weak(fit: Fit, covariance: FloatArray) -> bool:
    return bool(fit.theta[0] ** 2 < Z_95**2 * covariance[0, 0])


def fit_fixed_effects(design: Design, structure: ModelSpecification) -> Fit:
    fit = design.fit(structure, 1.0)
    return refit_with_dispersion(fit, build_vague_prior(fit.records, fit.response, fit.trend))


def _fit_averaged_model(design: Design, structure: ModelSpecification) -> tuple[Fit, FloatArray, SeasonLevels]:
    """Average the fixed-effects and random-effects fits by the posterior weight of random effects."""
    log, fixed_effects = design.log, fit_fixed_effects(design, structure)
    parameter_count = len(fixed_effects.theta)
    covariance, level_factor = estimate_covariance(
        fixed_effects,
        log,
        build_vague_prior(fixed_effects.records, fixed_effects.response, fixed_effects.trend).precision,
    )
    if not (random_effects := fit_random_effects(design, fixed_effects)):
        return fixed_effects, covariance, estimate_season_levels(design, fixed_effects, level_factor)
    weight, weight_variance = random_effects.weight
    difference = random_effects.fit.theta[:parameter_count] - fixed_effects.theta
    random_covariance = estimate_covariance(random_effects.fit, log, random_effects.prior.precision)[0][
        :parameter_count, :parameter_count
    ]
    covariance = (
        weight * random_covariance + (1 - weight) * covariance + weight_variance * np.outer(difference, difference)
    )
    fit = replace(
        fixed_effects,
        theta=fixed_effects.theta + weight * difference,
        levels=fixed_effects.levels ** (1 - weight) * random_effects.fit.levels**weight,
    )
    return (
        fit,
        covariance,
        estimate_season_levels(design, fit, level_factor, weight * fit.dispersion / random_effects.spread**2),
    )


def fit_random_effects(design: Design, fixed_effects: Fit) -> RandomEffectsFit | None:
    """Fit random season levels. Return None for too few seasons, or for stores, whose levels are fixed."""
    records, log = fixed_effects.records, design.log
    if records.season_count < levels.MIN_SEASONS or log.store.max() > 0:
        return None
    log_stocks = levels.compute_log_stocks(log)
    log_stocks, fit = log_stocks - log_stocks.mean(), fixed_effects
    for _ in range(2):
        sold, exposure = (np.bincount(records.season, amounts) for amounts in levels.compute_demand_and_exposure(fit))
        distribution = levels.fit_level_distribution(sold, exposure, fixed_effects.dispersion, log_stocks)
        weight = fixed_effects.dispersion / distribution.spread**2
        augmented = levels.add_pseudo_observations(records, log_stocks, weight)
        log_means = np.log(distribution.mean)
        theta = np.append(
            fit.theta[: len(fixed_effects.theta)],
            [log_means.mean(), log_means @ log_stocks / (log_stocks @ log_stocks or 1)],
        )
        prior = build_vague_prior(augmented, fixed_effects.response, fixed_effects.trend)
        prior.mean[-2:] = theta[-2:]
        start = replace(fit, theta=theta, levels=(weight + sold) / (weight / distribution.mean + exposure))
        augmented_fit = fit_form(
            augmented, fixed_effects.response, fixed_effects.trend, fixed_effects.dispersion, start, prior=prior
        )
        fit = levels.drop_pseudo_observations(augmented_fit, len(records.sales))
    return RandomEffectsFit(
        augmented_fit,
        prior,
        distribution.spread,
        levels.estimate_random_effects_weight(fixed_effects, fit, distribution),
    )


def estimate_season_levels(design: Design, fit: Fit, level_factor: float, prior_weight: float = 0.0) -> SeasonLevels:
    """Estimate each season's level. `prior_weight` is the information that the level distribution adds."""
    log, curvature = design.log, compute_fit_curvature(fit)
    information = curvature.level_information + prior_weight
    slope = curvature.level_slope * (curvature.level_information / information)[:, None]
    # A cell with no sales gets half a unit, because a level of 0 would rule out any sale.
    level = np.maximum(fit.levels, 0.5 / np.bincount(fit.records.season, levels.compute_demand_and_exposure(fit)[1]))
    season = np.zeros(len(level), np.int64) if design.pooled else log.season[log.last_rows]
    if log.store.max() > 0 and not design.pooled:
        last_periods, season_ends = log.period[log.last_rows], np.zeros(len(log.season_names))
        np.maximum.at(season_ends, season, last_periods)
        has_sold_out = log.sold_out[log.last_rows]
        level = level * ((last_periods >= season_ends[season] - np.maximum(4, season_ends[season] / 10)) | has_sold_out)
    total = np.bincount(season, level)
    share = level / total[season]
    slopes = np.column_stack([np.bincount(season, share * column) for column in slope.T])
    return SeasonLevels(total, np.bincount(season, share**2 * level_factor / np.maximum(information, 0.5)), slopes)


def validate_sales(log: ProductLog) -> None:
    if not log.units.any():
        raise InputError("Nothing was sold, so no price can be recommended.")
    if log.sold_out.all():
        raise InputError("Every period sold out, so demand is unknown and no price can be recommended.")


def validate_price_variation(log: ProductLog, pooled: bool) -> None:
    low, high = log.prices[[0, -1]]
    if high < (1 + MIN_PRICE_VARIATION) * low:
        description = f"never varied from {format_number(low)}"
        if low < high:
            description = f"hardly varied, from {format_number(low)} to {format_number(high)}"
        raise UninformativeLogError(
            f"The price {description}, so the log cannot show how sales respond to it and no price can be recommended."
        )
    if len(log.units) < MIN_ROWS:
        raise UninformativeLogError(f"A fit needs at least {MIN_ROWS} periods, so no price can be recommended.")
    if not pooled and not (np.diff(log.price) != 0)[np.diff(log.cell) == 0].any():
        group_name, remedy = ("store", "give --store ''") if log.store.any() else ("season", "fit one level for all")
        raise UninformativeLogError(
            f"The price never varied within a {group_name}, so its effect cannot be told from the {group_name}'s and "
            f"no price can be recommended. If the {group_name}s were alike, {remedy}."
        )


def subsample_log(log: ProductLog) -> ProductLog:
    """Sample whole cells, or rows if cells are few, so that model selection takes bounded time."""
    share, cell_count, rng = SELECTION_SAMPLE_SIZE / len(log.units), len(log.first_rows), np.random.default_rng(0)
    if share >= 1:
        return log
    draws = rng.random(len(log.units)) if share * cell_count < 20 else rng.random(cell_count)[log.cell]
    return log.select_rows(draws < share)
