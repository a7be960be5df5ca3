"""Learners that earn while they learn: each keeps a posterior over demand, and plans on it by dynamic programming.

They differ in the demand that they plan on, and in when they replan.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from pricing.dp.solve import estimate_solve_runtime, solve_mdp
from pricing.estimation.data_collection import check_budget
from pricing.estimation.demand_posterior import DemandPosterior
from pricing.methods.base import BatchLearner
from pricing.methods.rate_policies import MixedRatePolicy
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.rl.agent import Snapshot
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget
from pricing.utils.errors import InputError

# A learner replans when its data have grown by this fraction, or by up to the maximum where solves are slow.
MIN_DATA_GROWTH, MAX_DATA_GROWTH, GROWTH_PER_SOLVE_SECOND = 0.15, 0.6, 3.0
MAX_BATCH_DRAWS = 1_000_000
# In a long first season, the fluid LP replaces DP until this many periods remain, and is refitted at this data growth.
DP_PERIODS, FLUID_DATA_GROWTH = 100, 0.08
# Optimism is min(MAX_OPTIMISM, OPTIMISM_SLOPE x log(1 + INFORMATION_WEIGHT x s)) standard deviations, where s is the
# information that the remaining periods can give about a price, relative to the posterior's.
MAX_OPTIMISM, OPTIMISM_SLOPE, INFORMATION_WEIGHT = 1.5, 0.6, 0.05
_MODELS = "flexible", "polynomial"


class _LearningRun:
    """The posteriors of one run, and the sales that they have not yet seen."""

    def __init__(self, dynamics: Dynamics, config: RunConfig, is_flexible: bool) -> None:
        # The model has no effects, so it needs neither a rival's price nor a history.
        self.dynamics = dynamics.with_rivals(False).without_history
        self.posteriors = [
            DemandPosterior(prices, dynamics.horizon, int(inventory), is_flexible)
            for prices, inventory in zip(dynamics.price_grids, dynamics.inventory, strict=True)
        ]
        self.rng = np.random.default_rng([config.seed, 1])
        self.observed_periods, self.total_periods = 0, config.episodes * dynamics.horizon
        # What one period at each price [K, P] adds to the posterior's relative precision, and its sum since the plan.
        self.information_rates, self.information_gain = np.zeros(dynamics.prices.shape), 0.0
        self._pending: list[tuple[IntArray, ...]] = []

    def observe(self, states: States, action: IntArray, sold: IntArray) -> None:
        self._pending.append((np.full(len(states), states.period), action, states.stock, sold))
        self.observed_periods += len(states)
        gains = self.information_rates[self.dynamics.typology_indexes, action]
        self.information_gain += float(np.vdot(gains, states.stock > 0)) / self.dynamics.typology_count

    def update_posteriors(self) -> None:
        if self._pending:
            periods, *by_typology = map(np.concatenate, zip(*self._pending, strict=True))
            for k, posterior in enumerate(self.posteriors):
                posterior.update(periods, *(array[:, k] for array in by_typology))
            self._pending = []

    def compute_bands(self) -> list[FloatArray]:
        self.update_posteriors()
        return [posterior.compute_season_band() for posterior in self.posteriors]

    def plan(self, rates: list[FloatArray], compute_budget: ComputeBudget) -> Policy:
        dispersions = [max(posterior.dispersion, 1.0) for posterior in self.posteriors]
        customers = [posterior.customers for posterior in self.posteriors]
        return solve_mdp(PricingMDP.from_rates(self.dynamics, rates, dispersions, customers), compute_budget).policy

    def plan_on_mode(self, compute_budget: ComputeBudget) -> Policy:
        self.update_posteriors()
        return self.plan([posterior.compute_modal_rates() for posterior in self.posteriors], compute_budget)


class PosteriorLearner(BatchLearner):
    is_slow = True
    default_model: ClassVar[str] = "polynomial"
    replans_in_season: ClassVar[bool] = True

    @abstractmethod
    def _get_planning_rates(self, run: _LearningRun, k: int) -> FloatArray:
        """Return typology k's mean demand [T, P] to plan on while learning."""

    def _get_data_growth(self, mdp: PricingMDP) -> float:
        seconds = estimate_solve_runtime(mdp, INTERACTIVE_BUDGET) + 5e-5 * mdp.dynamics.horizon
        return float(np.clip(GROWTH_PER_SOLVE_SECOND * seconds, MIN_DATA_GROWTH, MAX_DATA_GROWTH))

    def _plan(self, run: _LearningRun, policy: Policy | None, compute_budget: ComputeBudget) -> Policy:
        run.update_posteriors()
        return run.plan([self._get_planning_rates(run, k) for k in range(len(run.posteriors))], compute_budget)

    def _schedule_next_plan(self, run: _LearningRun, growth: float) -> float:
        """Return the number of observed periods at which the plan that was just made expires."""
        return (1 + growth) * run.observed_periods

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        self._get_model(config)
        check_budget(scenario.dynamics, config.episodes)

    def _get_model(self, config: RunConfig) -> str:
        if (model := config.merge_options(model=self.default_model)["model"]) not in _MODELS:
            raise InputError(f"model: should be {' or '.join(_MODELS)}, not {model!r}.")
        return str(model)

    def get_caveat(self, scenario: Scenario) -> str:
        return f"Does not allow for {' or '.join(names)}." if (names := scenario.world.effects.names) else ""

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        mdp = scenario.world.steady_state
        growth = self._get_data_growth(mdp)
        plan_count = np.log1p(
            growth * config.episodes * (scenario.horizon if self.replans_in_season else 1)
        ) / np.log1p(growth)
        seconds_per_plan = (
            estimate_solve_runtime(mdp, INTERACTIVE_BUDGET) + 3e-4 * scenario.horizon + 0.002 * len(scenario.typologies)
        )
        return float(plan_count * seconds_per_plan)

    def learn(self, market: Market, config: RunConfig) -> MethodOutput:
        start_time, run = (
            time.perf_counter(),
            _LearningRun(market.dynamics, config, self._get_model(config) == "flexible"),
        )
        checkpoints = sorted(config.checkpoints, reverse=True) if config.callback else []
        bands = {0: run.compute_bands()}
        for _ in self._play_episodes(market, config, run):
            bands[market.episodes_used] = run.compute_bands()
            if config.callback and checkpoints and checkpoints[-1] <= market.episodes_used:
                checkpoints = [episodes for episodes in checkpoints if episodes > market.episodes_used]
                snapshot = Snapshot(
                    run.plan_on_mode(config.compute_budget.limit_to_quick_work()),
                    market.episodes_used,
                    time.perf_counter() - start_time,
                )
                if not config.callback(snapshot):
                    break
                start_time = time.perf_counter() - snapshot.seconds
        policy = run.plan_on_mode(config.compute_budget)
        return MethodOutput(policy, market.episodes_used, time.perf_counter() - start_time, demand_bands=bands)

    def _play_episodes(self, market: Market, config: RunConfig, run: _LearningRun) -> Iterator[None]:
        """Yield after each batch of episodes. A plan expires when the data have grown, or its exploration is done.

        A new plan plays one episode, and then batches that triple in size until it is expected to expire.
        """
        dynamics, policy = market.dynamics, None
        prior_rates = [posterior.compute_modal_rates() for posterior in run.posteriors]
        no_noise = [1.0] * dynamics.typology_count, [0] * dynamics.typology_count
        growth = self._get_data_growth(PricingMDP.from_rates(run.dynamics, prior_rates, *no_noise))
        # Only the final plan gets the full budget. The size limits stay, so that no scenario is refused midway.
        limits = config.compute_budget
        budget = INTERACTIVE_BUDGET._replace(max_solve_work=limits.max_solve_work, max_cells=limits.max_cells)
        max_batch_size = MAX_BATCH_DRAWS // dynamics.inventory.size // dynamics.horizon
        next_plan, max_information_gain, batch_size = 0.0, growth / MIN_DATA_GROWTH, 1
        while (remaining := config.episodes - market.episodes_used) > 0:
            states = market.start_episodes(max(min(batch_size, remaining, max_batch_size), 1))
            start_gain = run.information_gain
            for t in range(dynamics.horizon):
                is_expired = run.observed_periods >= next_plan or run.information_gain >= max_information_gain
                can_replan = t == 0 or (self.replans_in_season and len(states) == 1 and states.stock.any())
                if policy is None or (is_expired and can_replan):
                    policy = self._plan(run, policy, budget)
                    next_plan, run.information_gain, start_gain = self._schedule_next_plan(run, growth), 0.0, 0.0
                transition = market.step(states, policy.select_action(states))
                run.observe(states, transition.action, transition.sold)
                states = transition.next_states
            gain_per_episode = (run.information_gain - start_gain) / len(states) + 1e-9
            batch_size = min(
                3 * len(states),
                round((next_plan - run.observed_periods) / dynamics.horizon),
                int((max_information_gain - run.information_gain) / gain_per_episode),
            )
            if next_plan - run.observed_periods < dynamics.horizon / 2:
                next_plan = 0.0  # Replan before the next episode, and not early in it.
            yield


class OnlineDP(PosteriorLearner):
    """DP on the posterior's mode, with optimism about prices that have hardly been tried."""

    default_model = "flexible"

    def _uses_fluid_plan(self, run: _LearningRun) -> bool:
        """Return whether the fluid LP replaces DP.

        Far from the end of a season, DP gains little over it, but postpones one of two equally good prices, and so
        learns of an error about that price too late. The LP mixes both from the start, and is quick to refit.
        """
        dynamics = run.dynamics
        is_stationary = np.array_equal(dynamics.get_unit_rewards(1), dynamics.get_unit_rewards(dynamics.horizon))
        is_early = run.observed_periods < dynamics.horizon - DP_PERIODS
        return is_early and is_stationary and dynamics.constraints.is_unconstrained and not dynamics.binding_targets

    def _plan(self, run: _LearningRun, policy: Policy | None, compute_budget: ComputeBudget) -> Policy:
        if not self._uses_fluid_plan(run):
            return super()._plan(run, policy, compute_budget)
        run.update_posteriors()
        rates = [
            self._add_optimism(run, k, posterior.forecast_rates(run.observed_periods))
            for k, posterior in enumerate(run.posteriors)
        ]
        return MixedRatePolicy(run.dynamics, rates, run.rng)

    def _schedule_next_plan(self, run: _LearningRun, growth: float) -> float:
        if not self._uses_fluid_plan(run):
            return super()._schedule_next_plan(run, growth)
        return min((1 + FLUID_DATA_GROWTH) * run.observed_periods, run.dynamics.horizon - DP_PERIODS)

    def _get_planning_rates(self, run: _LearningRun, k: int) -> FloatArray:
        posterior = run.posteriors[k]
        rates = posterior.compute_modal_rates()
        if run.observed_periods >= run.dynamics.horizon:
            # Otherwise a learner that always sells out early would never see the demand that comes later.
            optimism = 2 * math.sqrt(1 - run.observed_periods / run.total_periods)
            rates *= np.exp(optimism * posterior.compute_unobserved_period_std())[:, None]
        return self._add_optimism(run, k, rates)

    def _add_optimism(self, run: _LearningRun, k: int, rates: FloatArray) -> FloatArray:
        """Return an upper confidence bound on typology k's `rates` [..., P], and set its information rates.

        As in a Gittins index, the bound grows with what can still be learnt and used. It covers only the effect of
        price, because optimism about the level of demand would merely raise all prices.
        """
        posterior, dynamics = run.posteriors[k], run.dynamics
        std, mean_rates = posterior.compute_price_effect_std(), posterior.compute_modal_rates().mean(axis=0)
        information = mean_rates / posterior.compute_dispersions(mean_rates)
        information = std**2 * information.clip(max=2 * dynamics.inventory[k] / dynamics.horizon)
        run.information_rates[k, : len(std)] = information
        remaining_periods = run.total_periods - run.observed_periods
        if not dynamics.constraints.is_unconstrained:
            # A price rule can make a trial last for the rest of the season, so only later seasons gain from it.
            remaining_periods = max(remaining_periods - 1, 0) // dynamics.horizon * dynamics.horizon
        remaining_information = information * remaining_periods
        optimism = np.minimum(OPTIMISM_SLOPE * np.log1p(INFORMATION_WEIGHT * remaining_information), MAX_OPTIMISM)
        return np.minimum.accumulate(rates * np.exp(optimism * std), axis=-1)  # a higher price never sells more


class CertaintyEquivalence(PosteriorLearner):
    """DP on the current estimate, with no deliberate exploration (den Boer and Zwart, 2015)."""

    def _get_planning_rates(self, run: _LearningRun, k: int) -> FloatArray:
        return run.posteriors[k].compute_modal_rates()


class PosteriorSampling(PosteriorLearner):
    """DP on one draw from the posterior in each episode (Osband, Russo and Van Roy, 2013)."""

    replans_in_season = False

    def _get_data_growth(self, mdp: PricingMDP) -> float:
        """With fast solves, each of the first 150 episodes gets its own draw. Later ones share a draw in batches."""
        return super()._get_data_growth(mdp) / 15

    def _get_planning_rates(self, run: _LearningRun, k: int) -> FloatArray:
        return run.posteriors[k].sample_rates(run.rng)


class _UniformPolicy(Policy):
    is_stochastic, tabular = True, False

    def __init__(self, dynamics: Dynamics, rng: np.random.Generator) -> None:
        self.dynamics, self._rng = dynamics, rng

    def choose(self, states: States) -> IntArray:
        return self._rng.integers(self.dynamics.price_counts, size=states.stock.shape)


class ExploreThenCommit(CertaintyEquivalence):
    """Random prices for n^(2/3) of the n periods, and then DP on that one fit (Besbes and Zeevi, 2009)."""

    def _plan(self, run: _LearningRun, policy: Policy | None, compute_budget: ComputeBudget) -> Policy:
        if run.observed_periods < run.total_periods ** (2 / 3):
            return _UniformPolicy(run.dynamics, run.rng)
        return run.plan_on_mode(compute_budget) if policy is None or isinstance(policy, _UniformPolicy) else policy
