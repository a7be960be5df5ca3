"""Season trajectories evaluated under a fitted market. Unlike `Records`, they link typologies and periods."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pricing.estimation.likelihood import compute_censored_moments
from pricing.model.effects import compute_rival_factor, compute_substitution_factors
from pricing.model.mdp import PricingMDP
from pricing.model.posterior import update_posterior
from pricing.utils.arrays import BoolArray, FloatArray, IntArray


class Seasons(NamedTuple):
    """Season trajectories. Each array has shape [season, period, typology]."""

    action: IntArray
    stock: IntArray
    sold: IntArray
    rival_price: FloatArray


@dataclass(frozen=True, eq=False)
class SeasonFit:
    """An MDP's fitted values for `seasons`. Arrays are [season, period, typology], and means are 0 without stock."""

    seasons: Seasons
    mdp: PricingMDP

    @cached_property
    def in_stock(self) -> BoolArray:
        return self.seasons.stock > 0

    @cached_property
    def sold_out(self) -> BoolArray:
        return self.in_stock & (self.seasons.sold == self.seasons.stock)

    def select_at_actions(self, table: FloatArray) -> FloatArray:
        """Return the entries of `table` [T, K, P] at the charged prices, or 0 without stock."""
        offsets = np.arange(0, table.size, table.shape[2]).reshape(table.shape[:2])
        return table.take(offsets + self.seasons.action) * self.in_stock

    @cached_property
    def base_rates(self) -> FloatArray:
        return self.select_at_actions(np.maximum(self.mdp.rates, 1e-9))

    @cached_property
    def prices(self) -> FloatArray:
        return self.mdp.dynamics.prices[self.mdp.dynamics.typology_indexes, self.seasons.action]

    @cached_property
    def rival_factors(self) -> FloatArray | float:
        sensitivity = self.mdp.effects.sensitivity
        return 1.0 if sensitivity is None else compute_rival_factor(self.prices, self.seasons.rival_price, sensitivity)

    @cached_property
    def substitution_factors(self) -> FloatArray | float:
        effects = self.mdp.effects
        if effects.attraction is None:
            return 1.0
        attractions = self.select_at_actions(effects.attraction).reshape(-1, self.mdp.dynamics.typology_count)
        return compute_substitution_factors(attractions, effects.substitution).reshape(self.base_rates.shape)

    @cached_property
    def unit_level_rates(self) -> FloatArray:
        """The mean demand at level 1."""
        return self.base_rates * self.rival_factors * self.substitution_factors

    @cached_property
    def demand(self) -> FloatArray:
        """The sales, with censored values replaced by their conditional expected demand."""
        if self.mdp.has_latent_level:
            return self._demand_and_posterior[0]
        demand = self.seasons.sold.astype(float)
        for k in self.mdp.dynamics.typology_indexes:
            demand[:, :, k][self.sold_out[:, :, k]] = self.compute_sell_out_moments(k)[0]
        return demand

    def compute_sell_out_moments(self, k: int) -> tuple[FloatArray, FloatArray]:
        """Return the first two conditional moments of demand in each of typology `k`'s censored periods."""
        sold_out, mdp = self.sold_out[:, :, k], self.mdp
        dispersion = (
            np.maximum(self.dispersion[:, :, k][sold_out], 1 + 1e-6) if mdp.has_latent_level else mdp.dispersion[k]
        )
        means = np.maximum(self.predictive_mean[:, :, k][sold_out], 1e-9)
        lower_bound = self.seasons.sold[:, :, k][sold_out]
        return compute_censored_moments(means, lower_bound, dispersion, mdp.customers[k])

    @cached_property
    def _demand_and_posterior(self) -> tuple[FloatArray, FloatArray]:
        seasons, mdp, season_count = self.seasons, self.mdp, len(self.base_rates)
        posterior = np.full((season_count, 2), mdp.effects.level_shape)
        expected, stock, sold = (
            values.reshape(season_count, -1) for values in (self.unit_level_rates, seasons.stock, seasons.sold)
        )
        demand = update_posterior(posterior, expected, np.tile(mdp.dispersion, mdp.dynamics.horizon), stock, sold)
        return demand.reshape(self.base_rates.shape), posterior

    @property
    def posterior(self) -> FloatArray:
        """The shape and rate [season, 2] of the level's gamma posterior at the end of each season."""
        return self._demand_and_posterior[1]

    @cached_property
    def levels(self) -> FloatArray | float:
        """Each season's posterior mean level, normalised to the true mean of 1, which speeds up convergence."""
        if not self.mdp.has_latent_level:
            return 1.0
        levels = np.divide(*self.posterior.T)
        return (levels / levels.mean())[:, None, None]

    @cached_property
    def _running_posterior_rate(self) -> FloatArray:
        return self.mdp.effects.level_shape + compute_exclusive_cumsum(self.unit_level_rates / self.mdp.dispersion)

    @cached_property
    def predictive_mean(self) -> FloatArray:
        """The mean demand conditional on the season's earlier sales."""
        mdp = self.mdp
        if not mdp.has_latent_level:
            return np.minimum(self.unit_level_rates, np.where(mdp.customers > 0, mdp.customers, np.inf))
        return (
            self.unit_level_rates
            * (mdp.effects.level_shape + compute_exclusive_cumsum(self.demand / mdp.dispersion))
            / self._running_posterior_rate
        )

    @cached_property
    def dispersion(self) -> FloatArray:
        """The variance-to-mean ratio of the predictive distribution."""
        return self.mdp.dispersion + (
            self.unit_level_rates / self._running_posterior_rate if self.mdp.has_latent_level else 0 * self.base_rates
        )


def compute_exclusive_cumsum(values: FloatArray) -> FloatArray:
    """Return the exclusive cumulative sum within each season, ordered by period and then by typology."""
    return values.reshape(len(values), -1).cumsum(axis=1).reshape(values.shape) - values
