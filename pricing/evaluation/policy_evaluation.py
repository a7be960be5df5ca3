"""Policy evaluation: a policy's expected reward and state distributions under a known demand model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pricing.evaluation.markov import is_markov
from pricing.evaluation.rollouts import (
    TrajectoryStep,
    choose_season_count,
    compute_max_season_count,
    propagate_distribution,
    sample_trajectories,
)
from pricing.evaluation.value_function import can_evaluate_separably, evaluate_separable, get_revenue_and_cost
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.utils.arrays import FloatArray, IntArray, kernel
from pricing.utils.compute_budget import BATCH_BUDGET, ComputeBudget
from pricing.utils.display import Displayable, DisplaySummary, truncate_rows
from pricing.utils.errors import InputError
from pricing.utils.random_state import preserve_rng_state

Z_95 = 1.959964
# A simulated revenue distribution is stored as this many bins of equal probability.
_QUANTILE_BIN_COUNT = 1000
# A simulation batch holds at most this many stock entries, including those in histories.
MAX_BATCH_CELLS = 2_000_000
# Larger histograms of the stock use single precision. No reward is computed from them.
MAX_FLOAT64_CELLS = 20_000_000
# A stochastic policy may use one random draw per batch, so its confidence interval needs many batches, within a limit
# on policy calls.
MIN_BATCHES, MAX_BATCHES, MAX_POLICY_CALLS = 30, 200, 20_000


class Estimate(NamedTuple):
    value: float
    margin: float = 0.0  # half-width of the 95% confidence interval; 0 if the value is exact

    @classmethod
    def from_sample_mean(cls, sample: FloatArray) -> Estimate:
        return cls(float(sample.mean()), Z_95 * float(sample.std(ddof=1) / np.sqrt(len(sample))))


class Distribution(NamedTuple):
    values: FloatArray  # ascending
    probabilities: FloatArray

    @property
    def mean(self) -> float:
        return float(self.values @ self.probabilities)

    def quantiles(self, levels: tuple[float, ...]) -> FloatArray:
        quantile_levels = np.asarray(levels)
        if quantile_levels.dtype.kind not in "iuf" or not ((quantile_levels >= 0) & (quantile_levels <= 1)).all():
            raise InputError(f"levels: should be numbers from 0 to 1, not {levels!r}.")
        cdf = np.cumsum(self.probabilities)
        return self.values[np.minimum(np.searchsorted(cdf, levels), len(cdf) - 1)]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayable):
    """The result of policy evaluation: the expected reward, its components and the state distributions.

    Amounts are in currency units. The first four attributes are discounted and make up `expected_reward`; shortfalls
    and `revenue` are undiscounted. Arrays by period start at t = 1, and entry T + 1 is the end of the season.
    K is the number of typologies, N the largest inventory and P the largest number of prices.

    Attributes
    ----------
    expected_revenue, expected_cost, expected_salvage, expected_penalty : float
        Revenue, cost of the units sold, salvage value, and penalties including fees.
    probability_met, expected_shortfall : tuple of float
        One entry per target, in order of period.
    exact : bool
        Whether the attributes above are exact rather than Monte Carlo estimates.
    margin, cost_margin : float
        Half-widths of the 95% confidence intervals of `expected_reward` and `expected_cost`; 0 if `exact`.
    seasons : int or None
        The number of simulated seasons behind the distributions, or None if they are exact.
    rewards : ndarray of shape (seasons,) or None
        Each simulated season's reward, for paired comparisons.
    revenue : list of Distribution
        Cumulative revenue at the start of each period; T + 1 entries.
    stock : ndarray of shape (T + 1, K, N + 1)
        The probability of each stock.
    price : ndarray of shape (T, K, P)
        The probability that each price is charged while stock remains.
    mean_price : ndarray of shape (T, K, N + 1)
        The mean price given the stock; NaN if that stock does not occur.
    design_effect : float
        The factor by which random draws that seasons share inflate the variance of the mean reward.
    """

    expected_revenue: float
    expected_cost: float
    expected_salvage: float
    expected_penalty: float
    probability_met: tuple[float, ...]
    expected_shortfall: tuple[float, ...]
    exact: bool
    margin: float
    cost_margin: float
    seasons: int | None
    rewards: FloatArray | None
    revenue: list[Distribution]
    stock: FloatArray
    price: FloatArray
    mean_price: FloatArray
    design_effect: float = 1.0

    @property
    def expected_reward(self) -> float:
        """The expected discounted reward: revenue - cost + salvage - penalty."""
        return self.expected_revenue - self.expected_cost + self.expected_salvage - self.expected_penalty

    def format_reward_breakdown(self) -> dict[str, str]:
        """Format the expected reward and its components for display.

        Returns
        -------
        dict of str to str
            Formatted amounts by row label. The cost is omitted if it is 0.
        """
        accuracy_note = "exact" if self.exact else f"+/- {self.margin:,.4f} (95%, {self.seasons:,} simulated seasons)"
        components = {
            "  revenue": self.expected_revenue,
            **({"  cost": self.expected_cost} if self.expected_cost else {}),
            "  salvage": self.expected_salvage,
            "  penalty": self.expected_penalty,
        }
        return {"Expected reward": f"{self.expected_reward:,.4f}  {accuracy_note}"} | {
            name: f"{amount:,.4f}" for name, amount in components.items()
        }

    def get_display_summary(self) -> DisplaySummary:
        target_rows = {
            f"Target {j}": f"is met {probability:.1%} of the time"
            for j, probability in enumerate(self.probability_met, 1)
        }
        return DisplaySummary(
            "A policy's evaluation", self.format_reward_breakdown() | truncate_rows(target_rows, "targets")
        )

    def compute_ci_half_width(self, outcomes: Distribution) -> float:
        """Return the half-width of the 95% confidence interval of a simulated quantity's mean.

        Parameters
        ----------
        outcomes : Distribution
            The quantity's empirical distribution over this evaluation's seasons.

        Returns
        -------
        float
            The half-width, in the units of `outcomes`; 0 if the evaluation is exact.
        """
        if self.exact or not self.seasons:
            return 0.0
        variance = outcomes.probabilities @ (outcomes.values - outcomes.mean) ** 2
        return Z_95 * float(np.sqrt(self.design_effect * variance / self.seasons))

    def estimate_reward_difference(self, other: Evaluation) -> Estimate:
        """Estimate this policy's expected reward minus that of `other`.

        Parameters
        ----------
        other : Evaluation
            If both are simulated with equally many seasons, they are paired, so common random numbers reduce the
            variance. Otherwise the two half-widths are added.

        Returns
        -------
        Estimate
            The difference and the half-width of its 95% confidence interval, in currency units.
        """
        if self.exact or other.exact or self.rewards is None or other.rewards is None or self.seasons != other.seasons:
            return Estimate(self.expected_reward - other.expected_reward, self.margin + other.margin)
        return Estimate.from_sample_mean(self.rewards - other.rewards)

    def estimate_target_probability(self, target_index: int) -> Estimate:
        """Estimate the probability of meeting a target.

        Parameters
        ----------
        target_index : int
            A zero-based index into `probability_met`.

        Returns
        -------
        Estimate
            The probability and the half-width of its 95% confidence interval.
        """
        probability = self.probability_met[target_index]
        return Estimate(
            probability,
            self.compute_ci_half_width(Distribution(np.array([0.0, 1.0]), np.array([1 - probability, probability]))),
        )


def evaluate_policy(
    mdp: PricingMDP,
    policy: Policy,
    compute_budget: ComputeBudget = BATCH_BUDGET,
    seasons: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Run policy evaluation: compute the expected reward and the state distributions of `policy` in `mdp`.

    The result is exact if the policy is Markov, `seasons` is None and `compute_budget` allows. Otherwise it is a Monte
    Carlo estimate.
    """
    policy.validate_compatibility(mdp.dynamics)
    if policy.markov:
        return _evaluate_policy(mdp, policy, policy.limit_compute_budget(compute_budget), seasons, seed)
    with preserve_rng_state(seed):
        return _evaluate_policy(mdp, policy, policy.limit_compute_budget(compute_budget), seasons, seed)


def _evaluate_policy(
    mdp: PricingMDP, policy: Policy, compute_budget: ComputeBudget, season_count: int | None, seed: int
) -> Evaluation:
    dynamics, markov = mdp.dynamics, is_markov(mdp, policy)
    is_independent = markov or not policy.is_batched
    may_be_exact = (
        season_count is None
        and markov
        and not (policy.reads_history or (policy.is_stochastic and mdp.has_latent_level))
    )
    season_count = (
        choose_season_count(mdp, compute_budget)
        if may_be_exact
        else season_count or compute_max_season_count(mdp, compute_budget)
    )
    accumulator = _TrajectoryAccumulator(mdp, season_count)
    if season_count is None:
        accumulator.add_trajectories(propagate_distribution(mdp, policy), 1.0)
    else:
        batch_count = (
            1 if is_independent else int(np.clip(MAX_POLICY_CALLS // dynamics.horizon, MIN_BATCHES, MAX_BATCHES))
        )
        cells_per_season = dynamics.typology_count * (
            dynamics.horizon if dynamics.keeps_history or policy.reads_history else 1
        )
        max_batch_size = max(min(MAX_BATCH_CELLS // cells_per_season, season_count // batch_count), 1)
        for batch, start in enumerate(range(0, season_count, max_batch_size)):
            batch_size = min(max_batch_size, season_count - start)
            accumulator.add_trajectories(
                sample_trajectories(mdp, policy, batch_size, seed, batch), batch_size / season_count
            )
    rewards, exact = np.concatenate(accumulator.rewards) if season_count else None, season_count is None
    revenue, cost, salvage = accumulator.total_revenue, accumulator.cost, accumulator.salvage
    design_effect = 1.0 if is_independent else _compute_design_effect(accumulator.rewards)
    if season_count and may_be_exact and not dynamics.targets and can_evaluate_separably(mdp, policy):
        (revenue, cost, salvage), exact = evaluate_separable(mdp, policy), True

    def compute_half_width(batches: list[FloatArray]) -> float:
        return 0.0 if exact else Estimate.from_sample_mean(np.concatenate(batches)).margin * design_effect**0.5

    return Evaluation(
        expected_revenue=revenue,
        expected_cost=cost,
        expected_salvage=salvage,
        expected_penalty=accumulator.penalty,
        probability_met=tuple(np.minimum(accumulator.probability_met, 1).tolist()),
        expected_shortfall=tuple(accumulator.shortfall.tolist()),
        exact=exact,
        margin=compute_half_width(accumulator.rewards),
        cost_margin=compute_half_width(accumulator.costs),
        seasons=season_count,
        rewards=rewards,
        revenue=accumulator.revenue,
        stock=accumulator.stock,
        price=accumulator.price,
        mean_price=accumulator.compute_mean_price(),
        design_effect=design_effect,
    )


def _compute_design_effect(batches: list[FloatArray]) -> float:
    """Return the batch-means variance of the mean reward over its variance for independent seasons, at least 1."""
    rewards = np.concatenate(batches)
    between_batch_variance = (
        sum((batch - rewards.mean()).sum() ** 2 for batch in batches) / (len(batches) - 1) * len(batches)
    )
    return max(float(between_batch_variance / (len(rewards) * rewards.var(ddof=1))), 1.0) if rewards.var() else 1.0


def get_histogram_layout(dynamics: Dynamics) -> tuple[tuple[int, int, int], np.dtype]:
    """Return the shape and dtype of `Evaluation.stock`. `Evaluation.mean_price` has the same dtype."""
    shape = dynamics.horizon + 1, dynamics.typology_count, int(dynamics.inventory.max()) + 1
    return shape, np.dtype(np.float64 if math.prod(shape) <= MAX_FLOAT64_CELLS else np.float32)


class _TrajectoryAccumulator:
    """Weighted sums over batches of trajectories, each weighted by its fraction of all seasons."""

    def __init__(self, mdp: PricingMDP, season_count: int | None) -> None:
        self.dynamics, self.simulated = mdp.dynamics, season_count is not None
        self.stock = np.zeros(*get_histogram_layout(self.dynamics))
        self.price, self._price_sum = np.zeros(mdp.rates.shape), np.zeros(self.stock[1:].shape, self.stock.dtype)
        self.probability_met, self.shortfall = np.zeros((2, len(self.dynamics.targets)))
        self.revenue: list[Distribution] = []
        self.rewards: list[FloatArray] = []
        self.costs: list[FloatArray] = []
        self.total_revenue = self.cost = self.salvage = self.penalty = 0.0

    def add_trajectories(self, steps: Iterable[TrajectoryStep], weight: float) -> None:
        dynamics, rewards, costs = self.dynamics, np.zeros(1), np.zeros(1)
        for t, (states, probability, action, sold) in enumerate(steps):
            probability = weight * probability
            self._add_revenue(t, states.ticks, probability)
            if action is not None and sold is not None:
                _accumulate_histograms(
                    states.stock, action, probability, dynamics.prices, self.stock[t], self.price[t], self._price_sum[t]
                )
                revenue, cost = get_revenue_and_cost(dynamics, t + 1, action, sold)
                self.total_revenue += float(probability @ revenue)
                self.cost += float(probability @ cost)
                # Only in a simulation is each row the same season in every period.
                if self.simulated:
                    rewards, costs = rewards + revenue - cost, costs + cost
            for j, target in enumerate(dynamics.targets):
                if target.period == t:
                    self.probability_met[j] += probability[states.ticks >= target.ticks].sum()
                    self.shortfall[j] += probability @ dynamics.compute_shortfall(target, states.ticks)
                    penalties = dynamics.get_discount_factor(t) * dynamics.compute_target_cost(target, states.ticks)
                    self.penalty += float(probability @ penalties)
                    rewards = rewards - penalties if self.simulated else rewards
        for k in range(dynamics.typology_count):
            self.stock[-1, k] += np.bincount(states.stock[:, k], probability, self.stock.shape[2])
        salvage = dynamics.compute_salvage_value(states.stock)
        self.salvage += float(probability @ salvage)
        self.rewards.append(rewards + salvage)
        self.costs.append(costs)

    def _add_revenue(self, t: int, ticks: IntArray, weights: FloatArray) -> None:
        if not self.simulated:
            probabilities = np.bincount(ticks, weights)
            support = np.flatnonzero(probabilities)
            self.revenue.append(Distribution(self.dynamics.ticks_to_money(support), probabilities[support]))
            return
        binned = _bin_by_quantile(Distribution(self.dynamics.ticks_to_money(np.sort(ticks)), weights))
        if t < len(self.revenue):
            values, probabilities = np.hstack([self.revenue[t], binned])
            order = np.argsort(values)
            binned = _bin_by_quantile(Distribution(values[order], probabilities[order]))
        self.revenue[t : t + 1] = [binned]

    def compute_mean_price(self) -> FloatArray:
        """Return the mean price by stock. The division is in place, because the tables can be large."""
        with np.errstate(invalid="ignore"):
            return np.divide(self._price_sum, self.stock[:-1], out=self._price_sum)


def _bin_by_quantile(sample: Distribution) -> Distribution:
    """Merge adjacent values at their mean, into bins of about equal probability."""
    if len(sample.values) <= _QUANTILE_BIN_COUNT:
        return sample
    midpoint_cdf = np.cumsum(sample.probabilities) - sample.probabilities / 2
    starts = np.unique(
        np.searchsorted(
            midpoint_cdf, np.arange(_QUANTILE_BIN_COUNT) * (sample.probabilities.sum() / _QUANTILE_BIN_COUNT)
        )
    )
    starts = starts[starts < len(midpoint_cdf)]
    probabilities = np.add.reduceat(sample.probabilities, starts)
    return Distribution(np.add.reduceat(sample.values * sample.probabilities, starts) / probabilities, probabilities)


@kernel
def _accumulate_histograms(
    stock: IntArray,
    action: IntArray,
    probability: FloatArray,
    prices: FloatArray,
    stock_histogram: FloatArray,
    price_histogram: FloatArray,
    price_sum: FloatArray,
) -> None:
    for i in range(len(probability)):
        for k in range(stock.shape[1]):
            units, p = stock[i, k], action[i, k]
            stock_histogram[k, units] += probability[i]
            price_sum[k, units] += probability[i] * prices[k, p]
            if units:
                price_histogram[k, p] += probability[i]
