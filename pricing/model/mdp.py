"""The finite-horizon Markov decision process (MDP) that the solvers and evaluators operate on.

Array shapes use T periods, K typologies, P prices and a batch of B episodes (selling seasons).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.effects import Effects, compute_rival_factor, compute_substitution_factors
from pricing.model.objective import Target
from pricing.model.posterior import update_posterior
from pricing.model.sales_distribution import (
    ROUNDING_ERROR,
    SalesDistribution,
    build_sales_distribution,
    convolve_distributions,
    sample_from_distribution,
    sample_from_means,
)
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, set_read_only
from pricing.utils.thread_safety import ThreadSafePickleMixin

MAX_DEMAND = 1e15
NO_EFFECTS = Effects()
StateDistributions = tuple[SalesDistribution, IntArray]  # the result of `PricingMDP.get_state_distributions`


@dataclass(frozen=True, eq=False)
class PricingMDP(ThreadSafePickleMixin):
    """A Markov decision process: `Dynamics` combined with a true or fitted demand model.

    The state is a row of `States`, and the action is one price index per typology. Demand determines the
    transition probabilities, and `Dynamics.step` defines the next state and the reward. With a latent demand
    level the process is partially observable, and `LevelPosterior` is its belief state.
    """

    dynamics: Dynamics
    rates: FloatArray  # [T, K, P] mean demand, before any effects
    dispersion: FloatArray  # [K] variance-to-mean ratio
    customers: IntArray  # [K] binomial trial count, or 0 where demand is unbounded
    effects: Effects = NO_EFFECTS

    def __post_init__(self) -> None:
        set_read_only(self.rates, self.dispersion, self.customers)

    @classmethod
    def from_rates(
        cls,
        dynamics: Dynamics,
        rates: list[FloatArray],
        dispersion: list[float],
        customers: list[int],
        effects: Effects = NO_EFFECTS,
    ) -> PricingMDP:
        """Build an MDP from one [period, price] table of mean demand per typology."""
        # With effects, the customer limit applies after they multiply the rates.
        limits = [(not effects.names and limit) or MAX_DEMAND for limit in customers]
        table = stack_padded_tables(
            dynamics, [np.minimum(typology_rates, limit) for typology_rates, limit in zip(rates, limits, strict=True)]
        )
        # Within 1e-6 of 1, the negative binomial's rounding error exceeds its difference from the Poisson.
        dispersions = np.array(dispersion, float)
        return cls(
            dynamics, table, np.where(dispersions < 1 + 1e-6, 1.0, dispersions), np.array(customers, np.int64), effects
        )

    @cached_property
    def has_effects(self) -> bool:
        """Whether a typology's demand depends on more than the period and its own price."""
        return bool(self.effects.names)

    @property
    def has_latent_level(self) -> bool:
        return self.effects.level_spread > 0

    @cached_property
    def posterior(self) -> LevelPosterior:
        return LevelPosterior(self)

    def estimate_level(self, states: States) -> FloatArray | None:
        """Return the posterior mean [B] of the latent demand level, or None if there is no latent level."""
        return np.divide(*states.get_summary(self.posterior).T) if self.has_latent_level else None

    def compute_mean_demand(self, states: States, action: IntArray) -> FloatArray:
        """Return the mean demand [B, K] at demand level 1."""
        dynamics, effects, t = self.dynamics, self.effects, states.period - 1
        means = self.rates[t][dynamics.typology_indexes, action]
        if effects.sensitivity is not None:
            means *= compute_rival_factor(
                dynamics.prices[dynamics.typology_indexes, action], states.rival_price, effects.sensitivity
            )
        if effects.attraction is not None:
            in_stock_attraction = effects.attraction[t][dynamics.typology_indexes, action] * (states.stock > 0)
            means *= compute_substitution_factors(in_stock_attraction, effects.substitution)
        return np.minimum(means, self._demand_limits) if self.has_effects else means

    @cached_property
    def _demand_limits(self) -> FloatArray:
        return np.where(self.customers > 0, self.customers, MAX_DEMAND)

    def get_sales_distribution(self, period: int, tail_tolerance: float = ROUNDING_ERROR) -> SalesDistribution:
        """Return the sales distribution at each price in `period`. The MDP must have no effects."""
        assert not self.has_effects
        return build_sales_distribution(
            self.rates[period - 1], self.dispersion, self.customers, self.dynamics.inventory, tail_tolerance
        )

    def get_state_distributions(self, states: States, action: IntArray) -> StateDistributions:
        """Return the predictive sales distributions in `states`, and each state's index [B, K] into them."""
        if not self.has_effects:
            return self.get_sales_distribution(states.period), action
        means, dispersion = self.compute_mean_demand(states, action).T, self.dispersion
        if self.has_latent_level:
            shape, rate = states.get_summary(self.posterior).T
            means, dispersion = means * (shape / rate), dispersion[:, None] + means / rate
            index = np.arange(len(states))[:, None].repeat(self.dynamics.typology_count, axis=1)
        else:
            unique_means, inverse_indexes = zip(*(np.unique(row, return_inverse=True) for row in means), strict=True)
            max_count = max(*map(len, unique_means), 1)
            means = np.array([np.resize(row, max_count) for row in unique_means])
            index = np.column_stack(inverse_indexes)
        return build_sales_distribution(means, dispersion, self.customers, self.dynamics.inventory), index

    def sample_demand(
        self, states: States, action: IntArray, uniforms: FloatArray, levels: FloatArray | None
    ) -> IntArray:
        """Return demand [B, K] by inverse transform of `uniforms`, given the latent `levels` [B]."""
        if not self.has_effects:
            return sample_from_distribution(self.get_sales_distribution(states.period), action, uniforms)
        means = (
            self.compute_mean_demand(states, action) * (states.stock > 0) * (1 if levels is None else levels[:, None])
        )
        return sample_from_means(means, self.dispersion, self.customers, self.dynamics.inventory, uniforms)

    def condition_on_level(self, level: float) -> PricingMDP:
        """Return the MDP in which the demand level is known to equal `level`."""
        effects = replace(self.effects, level_spread=0.0)
        return replace(self, dynamics=self.dynamics.without_history, rates=level * self.rates, effects=effects)

    @cached_property
    def steady_state(self) -> PricingMDP:
        """The closest MDP without effects.

        The level is 1, the rival has responded to a constant price, and all substitutes are in stock at the
        same relative position on their price grids.
        """
        if not self.has_effects:
            return self
        dynamics, effects, rates = self.dynamics, self.effects, self.rates.copy()
        if effects.sensitivity is not None:
            rates[0] *= compute_rival_factor(
                dynamics.prices, dynamics.rival_prices[:, :1], effects.sensitivity[:, None]
            )
            rates[1:] *= compute_rival_factor(
                dynamics.prices, dynamics.rival_prices[:, 1:], effects.sensitivity[:, None]
            )
        for k, price_count in enumerate(dynamics.price_counts if effects.attraction is not None else ()):
            assert effects.attraction is not None
            matching_actions = np.rint(np.outer(dynamics.price_counts - 1, np.linspace(0, 1, price_count))).astype(
                np.int64
            )
            in_stock_attraction = (
                effects.attraction[:, dynamics.typology_indexes[:, None], matching_actions]
                * (dynamics.inventory > 0)[:, None]
            )
            rates[:, k, :price_count] *= compute_substitution_factors(in_stock_attraction, effects.substitution)[:, k]
        base_dynamics = dynamics.with_rivals(False).without_history
        return PricingMDP(
            base_dynamics, np.minimum(rates, self._demand_limits[:, None]), self.dispersion, self.customers
        )

    def select_typologies(self, typologies: Sequence[int]) -> PricingMDP:
        """Return the sub-MDP of `typologies`, with their rivals but no other effects and no targets."""
        typologies, sensitivity = list(typologies), self.effects.sensitivity
        dynamics = self.dynamics.select_typologies(typologies).without_history
        effects = (
            Effects(sensitivity[typologies]) if sensitivity is not None and dynamics.has_rival.any() else NO_EFFECTS
        )
        rates = [self.rates[:, k, : self.dynamics.price_counts[k]] for k in typologies]
        return PricingMDP.from_rates(
            dynamics, rates, self.dispersion[typologies].tolist(), self.customers[typologies].tolist(), effects
        )

    def iter_cumulative_distributions(self, periods: Sequence[int]) -> Iterator[SalesDistribution]:
        """Yield the distribution of cumulative sales through each of `periods`, at constant prices."""
        if self.customers.any():
            # A sum of binomials with different success probabilities is not binomial.
            distributions = (self.get_sales_distribution(period) for period in range(1, periods[-1] + 1))
            cumulative = accumulate(distributions, partial(convolve_distributions, inventory=self.dynamics.inventory))
            yield from (distribution for period, distribution in enumerate(cumulative, 1) if period in periods)
            return
        rates, previous_period = np.zeros(self.rates.shape[1:]), 0
        for period in periods:
            rates, previous_period = rates + self.rates[previous_period:period].sum(axis=0), period
            yield build_sales_distribution(rates, self.dispersion, self.customers, self.dynamics.inventory)

    def with_targets(self, targets: tuple[Target, ...]) -> PricingMDP:
        return replace(self, dynamics=replace(self.dynamics, targets=targets))

    @cached_property
    def support_sizes(self) -> FloatArray:
        """The approximate support size [K] of one period's sales, for estimates of computational cost."""
        mean = self.rates.mean(axis=0)
        dispersion = self.dispersion[:, None]
        half_width = 8 * np.sqrt(mean * dispersion)
        support = np.minimum(mean, half_width) + half_width + 10 * dispersion
        support_sizes = np.minimum(support, self.dynamics.inventory[:, None] / 2 + 1).mean(axis=1)
        set_read_only(support_sizes)
        return support_sizes

    @cached_property
    def revenue_std(self) -> float:
        """The approximate standard deviation of a typology's revenue per period, which a grid must resolve."""
        dynamics = self.dynamics
        sales = np.minimum(self.rates.mean(axis=(0, 2)), 2 * dynamics.inventory / dynamics.horizon)
        stds = dynamics.prices.mean(axis=1) * np.sqrt(np.maximum(sales * self.dispersion, 1))
        return float(stds.mean()) or 1.0


class LevelPosterior(ThreadSafePickleMixin):
    """A `HistoryStatistic` that holds the gamma posterior's shape and rate, [B, 2]. See `posterior.py`."""

    def __init__(self, mdp: PricingMDP) -> None:
        self._mdp = mdp

    def impute_summary(self, states: States, mean_price: FloatArray) -> FloatArray:
        mdp = self._mdp
        posterior = np.full((len(states), 2), mdp.effects.level_shape)
        if states.period > 1:
            posterior[:, 0] += (states.space.inventory - states.stock) @ (1 / mdp.dispersion)
            for k, grid in enumerate(mdp.dynamics.price_grids):
                expected_demand = self._cumulative_mean_demand[states.period - 2, k, : len(grid)]
                posterior[:, 1] += np.interp(mean_price[:, k], grid, expected_demand) / mdp.dispersion[k]
        return posterior

    @cached_property
    def _cumulative_mean_demand(self) -> FloatArray:
        return self._mdp.steady_state.rates.cumsum(axis=0)

    def update_summary(self, summary: FloatArray, states: States, action: IntArray, sold: IntArray) -> FloatArray:
        mdp, posterior = self._mdp, summary.copy()
        expected_demand, sold_out = mdp.compute_mean_demand(states, action), sold == states.stock
        # Process censored observations last, where only the resulting posterior mean must be exact.
        for mask in (~sold_out, sold_out):
            update_posterior(posterior, expected_demand, mdp.dispersion, states.stock * mask, sold)
        return posterior


def stack_padded_tables(dynamics: Dynamics, tables: Sequence[FloatArray]) -> FloatArray:
    """Stack one [period, price] table per typology into [T, K, P], zero-padding shorter price grids."""
    table = np.zeros((dynamics.horizon, *dynamics.prices.shape))
    for k, typology_table in enumerate(tables):
        table[:, k, : typology_table.shape[1]] = typology_table
    return table
