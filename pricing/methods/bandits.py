"""Bandit learners with an inventory constraint: each price is an arm, and each typology is a separate bandit.

Both papers cover one season. Here the statistics carry over between seasons, a unit's reward is its price less its
unit cost and salvage value, and a sell-out is a censored observation. A `Market` has no shut-off price, at which
demand is 0, so the highest feasible price replaces it.
"""

import math
import time
from abc import abstractmethod

import numpy as np
lazy from scipy.special import gammainc

from pricing.estimation.data_collection import check_budget
from pricing.methods.base import BatchLearner
from pricing.methods.rate_policies import GreedyRatePolicy, compute_margins, solve_pricing_lp
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.utils.arrays import FloatArray, IntArray, kernel

# The confidence radius has alpha = CONFIDENCE_SCALE x log(periods played). The paper leaves this constant open.
CONFIDENCE_SCALE = 0.5
SECONDS_PER_PERIOD, SECONDS_PER_TYPOLOGY, SECONDS_PER_ARM = 4e-5, 5e-5, 1e-7


class ArmStatistics:
    """The number of periods in stock and the total sales at each price, [K, P] each."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.margins = compute_margins(dynamics)
        self.period_counts, self.sales, self._lost_sales = np.zeros((3, *dynamics.prices.shape))
        self.is_bernoulli = np.ones((dynamics.typology_count, 1), bool)  # whether every sale so far was 0 or 1
        self.observed_periods = 0

    @property
    def demand(self) -> FloatArray:
        """The total demand [K, P]: the sales, and the expected lost sales of sell-outs unless demand is Bernoulli."""
        return np.where(self.is_bernoulli, self.sales, self.sales + self._lost_sales)

    def update(self, stock: IntArray, action: IntArray, sold: IntArray) -> None:
        """Add one period, given arrays [K]. A typology without stock gives no observation."""
        self.observed_periods += 1
        for k, (units, p, sales) in enumerate(zip(stock.tolist(), action.tolist(), sold.tolist(), strict=True)):
            if not units:
                continue
            self.period_counts[k, p] += 1
            self.sales[k, p] += sales
            if sales > 1:
                self.is_bernoulli[k] = False
            if sales == units:
                rate = (self.sales[k, p] + self._lost_sales[k, p]) / self.period_counts[k, p]
                self._lost_sales[k, p] += _compute_expected_lost_sales(rate, units)


def _compute_expected_lost_sales(rate: float, stock: int) -> float:
    """Return E[Q - stock | Q >= stock] for Poisson demand Q with mean `rate`."""
    tail = gammainc(stock, rate)
    return float(rate - stock + stock * (1 - gammainc(stock + 1, rate) / tail)) if tail > 1e-200 else 0.0


class BanditLearner(BatchLearner):
    is_slow = True

    @abstractmethod
    def _select_prices(
        self, statistics: ArmStatistics, capacity: FloatArray, low: IntArray, high: IntArray, rng: np.random.Generator
    ) -> IntArray:
        """Return price indexes from `low` to `high`, given the stock per remaining period. All are [K]."""

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        super().validate_run(scenario, config)
        check_budget(scenario.dynamics, config.episodes)

    def get_caveat(self, scenario: Scenario) -> str:
        mdp = scenario.world
        ignored = [
            *["the targets"] * bool(mdp.dynamics.binding_targets),
            *["changes in demand over time"] * bool((mdp.rates != mdp.rates[0]).any()),
            *["the discount"] * (scenario.discount < 1),
            *mdp.effects.names,
        ]
        return f"Does not allow for {' or '.join(ignored)}." if ignored else ""

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        typology_count, price_count = scenario.dynamics.prices.shape
        typology_seconds = typology_count * (SECONDS_PER_TYPOLOGY + SECONDS_PER_ARM * price_count)
        return config.episodes * scenario.horizon * (SECONDS_PER_PERIOD + typology_seconds)

    def learn(self, market: Market, config: RunConfig) -> MethodOutput:
        start_time, statistics = time.perf_counter(), ArmStatistics(market.dynamics)
        rng, checkpoints = np.random.default_rng([config.seed, 1]), set(config.checkpoints)
        for episode in range(1, config.episodes + 1):
            self._play_episode(market, statistics, rng)
            if config.callback and episode in checkpoints:
                elapsed_seconds = time.perf_counter() - start_time
                should_continue = config.callback(Snapshot(_build_greedy_policy(statistics), episode, elapsed_seconds))
                start_time = time.perf_counter() - elapsed_seconds
                if not should_continue:
                    break
        return MethodOutput(_build_greedy_policy(statistics), market.episodes_used, time.perf_counter() - start_time)

    def _play_episode(self, market: Market, statistics: ArmStatistics, rng: np.random.Generator) -> None:
        dynamics, states = market.dynamics, market.start_episodes(1)
        low, high = np.zeros_like(dynamics.price_counts), dynamics.price_counts - 1
        for remaining_periods in range(dynamics.horizon, 0, -1):
            if not dynamics.constraints.is_unconstrained:
                # Clip the candidates and not the selected price, or a price that is never feasible stays the best arm.
                low, high = (np.array(bounds[0], np.int64) for bounds in states.action_bounds)
            stock = states.stock[0]
            action = self._select_prices(statistics, stock / remaining_periods, low, high, rng)
            transition = market.step(states, action[None])
            statistics.update(stock, transition.action[0], transition.sold[0])
            states = transition.next_states


def _build_greedy_policy(statistics: ArmStatistics) -> Policy:
    # The extra period shrinks the estimates of rarely tried prices towards 0, so that noise does not select them.
    rates = statistics.demand / (statistics.period_counts + 1)
    return GreedyRatePolicy(statistics.dynamics, statistics.margins, rates)


class ThompsonSamplingUpdate(BanditLearner):
    """TS-update: Algorithm 2 of Ferreira, Simchi-Levi and Wang (2018), Operations Research 66(6).

    Each period samples every price's mean demand from its posterior, solves the LP for the stock per remaining period,
    and draws a price from the solution. The prior is Beta(1, 1), as in the paper's experiment, until a sale exceeds 1.
    Then demand is Poisson, with an exponential prior whose mean is the inventory per period, or 1 if that is larger.
    """

    def _select_prices(
        self, statistics: ArmStatistics, capacity: FloatArray, low: IntArray, high: IntArray, rng: np.random.Generator
    ) -> IntArray:
        dynamics, action = statistics.dynamics, np.empty(len(capacity), np.int64)
        for k, (counts, demand) in enumerate(zip(statistics.period_counts, statistics.demand, strict=True)):
            rates = rng.standard_gamma(1 + demand)
            if statistics.is_bernoulli[k, 0]:
                rates /= rates + rng.standard_gamma(1 + counts - demand)  # a beta variate
            else:
                rates /= counts + min(dynamics.horizon / dynamics.inventory[k], 1)
            first, second, probability = solve_pricing_lp(statistics.margins[k], rates, low[k], high[k], capacity[k])
            action[k] = second if rng.random() < probability else first
        return action


class CappedUCB(BanditLearner):
    """CappedUCB of Babaioff, Dughmi, Kleinberg and Slivkins (2015), ACM Transactions on Economics and Computation 3(1).

    A price's index is its margin x min(stock, periods x the upper confidence bound of its mean demand). The paper
    uses the initial stock and the horizon; the remaining stock and periods, used here, also correct the sales rate.
    """

    def _select_prices(
        self, statistics: ArmStatistics, capacity: FloatArray, low: IntArray, high: IntArray, rng: np.random.Generator
    ) -> IntArray:
        alpha = CONFIDENCE_SCALE * math.log(2 + statistics.observed_periods)
        return _maximize_capped_index(
            statistics.margins, statistics.demand, statistics.period_counts, alpha, capacity, low, high
        )


@kernel
def _maximize_capped_index(
    margins: FloatArray,
    demand: FloatArray,
    period_counts: FloatArray,
    alpha: float,
    capacity: FloatArray,
    low: IntArray,
    high: IntArray,
) -> IntArray:
    """Return each typology's price index with the largest positive UCB index, or else `high`."""
    action = high.copy()
    for k in range(len(action)):
        max_index = 0.0
        for p in range(high[k], low[k] - 1, -1):
            upper_bound, count = np.inf, period_counts[k, p]
            if count:
                mean = demand[k, p] / count
                upper_bound = mean + alpha / (count + 1) + math.sqrt(alpha * mean / (count + 1))
            index = margins[k, p] * min(capacity[k], upper_bound)
            if index > max_index:
                action[k], max_index = p, index
    return action
