"""The simulator that learners sample: it returns sales and records episodes, but does not expose its demand model."""

from typing import Any, NamedTuple

import numpy as np

from pricing.model.dynamics import Transition
from pricing.model.episode_record import BatchLog, EpisodeRecorder, ScalarLog
from pricing.model.mdp import PricingMDP
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray


class ScalarState(NamedTuple):
    """One episode of `States` in Python scalars, for a market without price rules, rivals or a history."""

    period: int
    stock: list[int]
    ticks: Any  # an int, which the array methods of `Dynamics` also accept
    log: ScalarLog | None = None  # the earlier periods, if the episode is recorded


class ScalarTransition(NamedTuple):
    """One episode of a `Transition` without unit costs."""

    next_state: ScalarState
    sold: list[int]
    revenue: float
    penalty: float
    reward: float


class Market:
    def __init__(self, mdp: PricingMDP, seed: int | np.random.Generator | None = None) -> None:
        self.dynamics = mdp.dynamics
        self.step_count = 0
        self.recorder = EpisodeRecorder(mdp.dynamics)
        self._batch_log: BatchLog | None = None
        self._mdp = mdp
        self._is_overdispersed = bool((mdp.dispersion > 1).any())
        self._has_customer_limit = bool(mdp.customers.any())
        self._rng = np.random.default_rng(seed)
        self._levels: FloatArray | float = 1.0

    @property
    def episodes_used(self) -> int:
        """The number of steps taken so far, in whole episodes."""
        return self.step_count // self.dynamics.horizon

    def reseed(self, seed: int | np.random.Generator) -> None:
        self._rng = np.random.default_rng(seed)

    def start_episodes(self, episode_count: int) -> States:
        if self._mdp.has_latent_level:
            shape = self._mdp.effects.level_shape
            self._levels = self._rng.gamma(shape, 1 / shape, (episode_count, 1))
        return self.dynamics.make_initial_states(episode_count)

    def get_context_features(self) -> FloatArray | None:
        """Return observable features [B, features] of the current episodes, or None if there are none."""
        return None

    def step(self, states: States, action: IntArray) -> Transition:
        """Sample one period. An infeasible `action` is clipped to the nearest feasible price."""
        self.step_count += len(action)
        action = states.clip_to_feasible(action)
        rates = self._compute_rates(states, action)
        if self._is_overdispersed:
            # A Poisson count with a gamma-distributed mean is negative binomial.
            excess = self._mdp.dispersion - 1
            rates = np.where(excess > 0, self._rng.gamma(rates / np.where(excess > 0, excess, 1), excess), rates)
        demand = self._rng.poisson(rates)
        if self._has_customer_limit:
            customers = self._mdp.customers
            buyer_counts = self._rng.binomial(customers, np.minimum(rates / np.maximum(customers, 1), 1))
            demand = np.where(customers > 0, buyer_counts, demand)
        transition = self.dynamics.step(states, action, demand)
        self._record_step(states, transition)
        return transition

    def _record_step(self, states: States, transition: Transition) -> None:
        """Record a step of the latest batch. A step that does not continue that batch ends its log."""
        log = self.recorder.open_batch_log(len(states)) if states.period == 1 else self._batch_log
        if log and (log.batch_size, len(log.steps)) == (len(states), states.period - 1):
            self.recorder.append_batch_step(log, transition)
            self._batch_log = log
        else:
            self._batch_log = None

    @property
    def supports_scalar_step(self) -> bool:
        """Whether demand is independent and Poisson, with no price rule, unit cost or context, as in the paper."""
        dynamics = self.dynamics
        has_other_demand = self._mdp.has_effects or self._is_overdispersed or self._has_customer_limit
        has_other_state = dynamics.keeps_history or not dynamics.constraints.is_empty
        return (
            dynamics.constraints.is_unconstrained
            and self.get_context_features() is None
            and not (has_other_demand or has_other_state or dynamics.unit_cost.any())
        )

    def start_scalar_episode(self) -> ScalarState:
        return ScalarState(1, self.dynamics.inventory.tolist(), 0)

    def step_scalar(self, state: ScalarState, action: list[int]) -> ScalarTransition:
        """Return what `step` does for one episode, without NumPy's call overhead. Requires `supports_scalar_step`."""
        self.step_count += 1
        dynamics, (period, stock, ticks, log) = self.dynamics, state
        sold, next_stock = [], []
        revenue_ticks: Any = 0
        for k, price_index in enumerate(action):
            units = min(self._rng.poisson(self._mdp.rates.item(period - 1, k, price_index)), stock[k])
            sold.append(units)
            next_stock.append(stock[k] - units)
            revenue_ticks += units * dynamics.price_ticks.item(k, price_index)
        if period == 1:
            log = self.recorder.open_scalar_log()
        if log is not None and len(log) == 2 * len(action) * (period - 1):
            log.fromlist(action + sold)
        else:
            log = None
        ticks += revenue_ticks
        revenue, penalty = float(dynamics.ticks_to_money(revenue_ticks)), 0.0
        for target in dynamics.targets:
            if target.period == period:
                penalty = float(dynamics.compute_target_cost(target, ticks))
        reward = dynamics.get_discount_factor(period) * (revenue - penalty)
        if period == dynamics.horizon:
            reward += dynamics.compute_salvage_value(np.array([next_stock])).item()
        return ScalarTransition(ScalarState(period + 1, next_stock, ticks, log), sold, revenue, penalty, reward)

    def _compute_rates(self, states: States, action: IntArray) -> FloatArray:
        return self._levels * self._mdp.compute_mean_demand(states, action)
