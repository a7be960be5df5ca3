"""Monte Carlo estimation of a plan's gain over fixed prices, under parameter uncertainty.

Both policies are optimised for the fitted demand. Each of D demand draws simulates S seasons under both,
with common random numbers. A draw's mean gain is its expected gain plus noise, whose variance (the
within-draw variance / S) is subtracted from the variance between draws.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pricing.editing.edits import without_price_rules
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.rollouts import iter_transitions, make_evaluation_rng, sample_initial_states
from pricing.methods.registry import FIXED_PRICE, OPTIMAL
from pricing.methods.run_config import RunConfig
from pricing.model.dynamics import Transition
from pricing.model.mdp import PricingMDP
from pricing.model.policy import ConstantPolicy, Policy
from pricing.model.sales_distribution import sample_from_means
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.sales_data.fitting.curves import FittedCurve
from pricing.sales_data.recommendations.demand_draws import DemandDraws
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

DEMAND_DRAW_COUNT, MAX_SEASONS, MIN_SEASONS, SIMULATION_BUDGET = 200, 60, 4, 100_000


class Gain(NamedTuple):
    """A season's expected reward minus that of the best fixed price, with a 95% interval."""

    estimate: float
    low: float
    high: float
    on_fit: float  # the gain under the fitted demand, which favours the fixed price: it cannot react to an error
    fixed_reward: float
    fixed_prices: list[float]

    def scale_to_units(self, lot_size: float) -> Gain:
        return Gain._make([*(lot_size * amount for amount in self[:5]), self.fixed_prices])


class SimulationResult(NamedTuple):
    income: FloatArray  # [D, S, K]: revenue and salvage less costs, discounted
    penalty: FloatArray  # [D, S]
    final_stock: FloatArray  # [K]: the mean over seasons
    revenue: FloatArray  # [T]: the mean cumulative revenue after each period
    target_probabilities: list[float]

    @property
    def reward(self) -> FloatArray:
        return self.income.sum(axis=2) - self.penalty


def simulate_policy(
    mdp: PricingMDP, policy: Policy, demands: Sequence[DemandDraws], season_count: int
) -> SimulationResult:
    dynamics, rng, draw_count = mdp.dynamics, make_evaluation_rng(0), len(demands[0].by_price)
    initial_states, levels = sample_initial_states(mdp, draw_count * season_count, rng)
    draw_indexes = np.arange(draw_count).repeat(season_count)
    income = np.zeros(initial_states.stock.shape)
    penalty = np.zeros(len(initial_states))
    revenue, target_probabilities = np.zeros(dynamics.horizon), []
    lot_subdivisions = np.array([demand.lot_subdivisions for demand in demands])
    cumulative_demand = np.zeros(income.shape)
    max_demand = np.ceil(lot_subdivisions * dynamics.inventory).astype(np.int64)

    def step(states: States, action: IntArray) -> Transition:
        nonlocal cumulative_demand
        means = mdp.compute_mean_demand(states, action) * (1 if levels is None else levels[:, None])
        for k, (by_price, by_period, _) in enumerate(demands):
            means[:, k] *= by_price[draw_indexes, action[:, k]] * by_period[draw_indexes, states.period - 1]
        sampled_demand = sample_from_means(
            lot_subdivisions * means, mdp.dispersion, mdp.customers, max_demand, rng.random(means.shape)
        )
        # A fractional lot carries over to the next period.
        previous_demand, cumulative_demand = cumulative_demand, cumulative_demand + sampled_demand / lot_subdivisions
        return dynamics.step(
            states, action, (np.floor(cumulative_demand + 0.5) - np.floor(previous_demand + 0.5)).astype(np.int64)
        )

    for period, (_, transition) in enumerate(iter_transitions(initial_states, policy.select_action, step), 1):
        income += transition.sold * dynamics.get_unit_rewards(period)[dynamics.typology_indexes, transition.action]
        states, penalty = transition.next_states, penalty + dynamics.get_discount_factor(period) * transition.penalty
        revenue[period - 1] = states.revenue.mean()
        target_probabilities += [
            float((states.ticks >= target.ticks).mean()) for target in dynamics.targets if target.period == period
        ]
    income += dynamics.compute_typology_salvage()[states.table_rows]
    return SimulationResult(
        income.reshape(draw_count, season_count, -1),
        penalty.reshape(draw_count, season_count),
        states.stock.mean(axis=0),
        revenue,
        target_probabilities,
    )


def remove_sampling_noise(gains: FloatArray) -> FloatArray:
    """Return each draw's expected gain from `gains` [D, S], shrunk to remove the Monte Carlo variance."""
    means, is_noisy = gains.mean(axis=1), np.ptp(gains, axis=1) > 0
    if not is_noisy.any():
        return means
    # Where both policies always chose the same actions, the gain is exactly 0 and is not shrunk.
    noisy_means, noise_variance = means[is_noisy], gains[is_noisy].var(axis=1, ddof=1).mean() / gains.shape[1]
    # The lower bound retains the sampling variance of the overall mean.
    shrinkage = np.sqrt(np.clip(1 - noise_variance / (noisy_means.var() or 1), 1 / len(noisy_means), 1))
    means[is_noisy] = noisy_means.mean() + shrinkage * (noisy_means - noisy_means.mean())
    return means


def compute_interval(expected_gains: FloatArray) -> tuple[float, float, float]:
    """Return the mean of `expected_gains` [D] and their central 95% range."""
    mean, (low, high) = expected_gains.mean(), np.quantile(expected_gains, [0.025, 0.975], method="hazen")
    return float(mean), float(min(low, mean)), float(max(high, mean))


@validate_arguments
def expected_gain(scenario: Scenario, curves: Sequence[FittedCurve]) -> Gain:
    """Estimate the optimal policy's gain over the best fixed price, under parameter uncertainty.

    Parameters
    ----------
    scenario : Scenario
        A scenario from `build_scenario`.
    curves : sequence of FittedCurve
        The curves that `scenario` was built from, one per typology.

    Returns
    -------
    Gain
        The gain over a whole season (`estimate`) and its 95% interval (`low`, `high`), the gain under the
        fitted demand (`on_fit`), and the baseline's `fixed_reward` and `fixed_prices`. Rewards are in
        the scenario's money, which is divided by the lot size.

    Raises
    ------
    InputError
        If the number of curves differs from the number of typologies.
    """
    if len(curves) != scenario.dynamics.typology_count:
        raise InputError(
            f"curves: give one for each of the {scenario.dynamics.typology_count} typologies, not {len(curves)}."
        )
    # The fixed-price baseline is not constrained by the opening price.
    config, unconstrained = RunConfig(compute_budget=INTERACTIVE_BUDGET), without_price_rules(scenario)
    dynamic_policy, fixed_policy = OPTIMAL.run(scenario, config).policy, FIXED_PRICE.run(unconstrained, config).policy
    mdp, dynamics = scenario.world, scenario.dynamics
    season_count = int(
        np.clip(
            SIMULATION_BUDGET // (DEMAND_DRAW_COUNT * dynamics.horizon * dynamics.typology_count),
            MIN_SEASONS,
            MAX_SEASONS,
        )
    )

    periods = [curve.get_plan_periods(dynamics.horizon) for curve in curves]
    lot_size = _infer_lot_size(scenario, curves)
    unconstrained_mdp = replace(mdp, dynamics=unconstrained.dynamics)

    def compute_rewards(
        points: list[FloatArray], baseline_policy: Policy, season_count: int
    ) -> tuple[FloatArray, FloatArray]:
        demands = [
            DemandDraws.from_points(*args, lot_size)
            for args in zip(curves, points, dynamics.prices, periods, strict=True)
        ]
        return simulate_policy(mdp, dynamic_policy, demands, season_count).reward, simulate_policy(
            unconstrained_mdp, baseline_policy, demands, season_count
        ).reward

    def compute_gains(points: list[FloatArray], baseline_policy: Policy, season_count: int) -> FloatArray:
        return np.subtract(*compute_rewards(points, baseline_policy, season_count))

    sampled_points = [curve.sample_points(DEMAND_DRAW_COUNT, k) for k, curve in enumerate(curves)]
    estimate, low, high = compute_interval(
        remove_sampling_noise(compute_gains(sampled_points, fixed_policy, season_count))
    )
    if any(curve.product.is_weak for curve in curves):
        # With no price effect the best fixed price is the highest, and with the strongest effect the lowest.
        for is_strongest, extreme_action in ((False, dynamics.price_counts - 1), (True, 0 * dynamics.price_counts)):
            points = [
                curve.get_extreme_point(is_strongest)[None] if curve.product.is_weak else curve.centre[None]
                for curve in curves
            ]
            fixed_action = fixed_policy.select_action(unconstrained.dynamics.make_initial_states())[0]
            extreme_policy = ConstantPolicy(
                unconstrained.dynamics,
                np.where([curve.product.is_weak for curve in curves], extreme_action, fixed_action).tolist(),
            )
            low = min(low, float(compute_gains(points, extreme_policy, 10 * season_count).mean()))
    prices = fixed_policy(1, dynamics.inventory).tolist()
    if any(lot_size > curve.product.dispersion for curve in curves):
        # The scenario's own evaluation would count whole lots, whose variance is too large.
        planned, unchanged = compute_rewards(
            [curve.centre[None] for curve in curves], fixed_policy, DEMAND_DRAW_COUNT * season_count
        )
        return Gain(estimate, low, high, float((planned - unchanged).mean()), float(unchanged.mean()), prices)
    best = evaluate_policy(mdp, dynamic_policy, INTERACTIVE_BUDGET)
    baseline = evaluate_policy(unconstrained.world, fixed_policy, INTERACTIVE_BUDGET)
    return Gain(estimate, low, high, best.estimate_reward_difference(baseline).value, baseline.expected_reward, prices)


def _infer_lot_size(scenario: Scenario, curves: Sequence[FittedCurve]) -> float:
    """Return the lot size that was passed to `build_scenario`, which divides every rate."""
    curve, dynamics = curves[0], scenario.dynamics
    rate = (
        curve.compute_response(dynamics.prices[0, :1])[0]
        * curve.compute_time_factors(curve.get_plan_periods(dynamics.horizon))[0]
    )
    return float(f"{rate / (scenario.world.rates[0, 0, 0] or np.inf):.1g}")
