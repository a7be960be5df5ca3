"""Policy rollouts: exact forward propagation of the state distribution, or Monte Carlo sampling of trajectories."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pricing.evaluation.branching import count_histories, expand_histories
from pricing.evaluation.lattice import LatticeTransitions, estimate_exact_work
from pricing.model.dynamics import Transition
from pricing.model.levels import sample_prior_levels
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.sales_distribution import get_expected_sales
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import ComputeBudget

# Methods are trained with the user's seed alone, so their samples are independent of the evaluation stream.
_EVALUATION_STREAM = 7919
MIN_SEASONS, MAX_SEASONS = 200, 200_000


class TrajectoryStep(NamedTuple):
    """A batch of states at the start of a period, with their probabilities and actions."""

    states: States
    probability: FloatArray
    action: IntArray | None = None  # None at the season's end, as is `sold`
    sold: FloatArray | IntArray | None = None  # [B, K] in this period; the expectation in exact propagation


def make_evaluation_rng(seed: int, batch: int = 0) -> np.random.Generator:
    """Return the generator of common random numbers: policies with the same `seed` face the same demand draws."""
    return np.random.default_rng([_EVALUATION_STREAM, seed, batch])


def sample_initial_states(
    mdp: PricingMDP, season_count: int, rng: np.random.Generator, with_history: bool = False
) -> tuple[States, FloatArray | None]:
    """Return the initial states and any latent levels. Levels use a spawned stream, so `rng` does not advance."""
    states = mdp.dynamics.make_initial_states(season_count)
    if not mdp.has_latent_level:
        return states.start_history() if with_history else states, None
    level_rng = rng.spawn(1)[0]
    states = states.start_history(policy_uniforms=level_rng.random(season_count))
    return states, sample_prior_levels(mdp.effects.level_spread, season_count, level_rng)


def simulate_period(
    mdp: PricingMDP, states: States, action: IntArray, uniforms: FloatArray, levels: FloatArray | None
) -> Transition:
    """Simulate one period by inverse transform sampling at `uniforms` [B, K], given the latent `levels` [B]."""
    action = states.clip_to_feasible(action)
    return mdp.dynamics.step(states, action, mdp.sample_demand(states, action, uniforms, levels))


def iter_transitions(
    states: States, select_action: Callable[[States], IntArray], step: Callable[[States, IntArray], Transition]
) -> Iterator[tuple[States, Transition]]:
    """Roll out from `states` to the horizon, and yield each period's initial states and transition."""
    while states.period <= states.space.horizon:
        transition = step(states, select_action(states))
        yield states, transition
        states = transition.next_states


def propagate_distribution(mdp: PricingMDP, policy: Policy) -> Iterator[TrajectoryStep]:
    """Yield every reachable state with its exact probability, for each of the periods 1 to T + 1."""
    dynamics = mdp.dynamics
    states, probability = dynamics.make_initial_states(), np.ones(1)
    step = partial(expand_histories, mdp) if mdp.has_latent_level else LatticeTransitions(mdp).step
    for _ in range(dynamics.horizon):
        action = policy.select_action(states)
        distributions = mdp.get_state_distributions(states, action)
        yield TrajectoryStep(states, probability, action, get_expected_sales(*distributions, states.stock))
        states, probability = step(states, action, distributions, probability)
    yield TrajectoryStep(states, probability)


def sample_trajectories(
    mdp: PricingMDP, policy: Policy, season_count: int, seed: int = 0, batch: int = 0
) -> Iterator[TrajectoryStep]:
    """Yield Monte Carlo samples of the periods 1 to T + 1. Row b of every step belongs to season b."""
    dynamics, rng = mdp.dynamics, make_evaluation_rng(seed, batch)
    initial_states, levels = sample_initial_states(mdp, season_count, rng, policy.reads_history)
    probability = np.full(season_count, 1 / season_count)
    draws: Iterable[FloatArray] = (rng.random((season_count, dynamics.typology_count)) for _ in range(dynamics.horizon))
    actions = None
    if policy.is_stateful and not policy.is_batched:
        draws = np.array(list(draws))
        actions = _compute_actions_sequentially(mdp, policy, initial_states, draws, levels)
    select_action = policy.select_action if actions is None else lambda states: actions[states.period - 1]
    for states, transition in iter_transitions(initial_states, select_action, _make_simulator(mdp, draws, levels)):
        yield TrajectoryStep(states, probability, transition.action, transition.sold)
    yield TrajectoryStep(transition.next_states, probability)


def _make_simulator(
    mdp: PricingMDP, draws: Iterable[FloatArray], levels: FloatArray | None
) -> Callable[[States, IntArray], Transition]:
    """Return a step function that uses one element of `draws` per period."""
    uniforms = iter(draws)
    return lambda states, action: simulate_period(mdp, states, action, next(uniforms), levels)


def _compute_actions_sequentially(
    mdp: PricingMDP, policy: Policy, initial_states: States, draws: FloatArray, levels: FloatArray | None
) -> IntArray:
    """Return the actions [T, B, K], one season at a time, so that a stateful unbatched policy never mixes seasons."""
    actions = np.empty(draws.shape, np.int64)
    for season in range(len(initial_states)):
        row = slice(season, season + 1)
        step = _make_simulator(mdp, draws[:, row], None if levels is None else levels[row])
        rollout = iter_transitions(initial_states.take(row), policy.select_action, step)
        actions[:, row] = [transition.action for _, transition in rollout]
    return actions


def choose_season_count(mdp: PricingMDP, compute_budget: ComputeBudget) -> int | None:
    """Return the number of seasons to simulate, or None if exact propagation fits `compute_budget`."""
    if mdp.has_latent_level:
        is_within_budget = count_histories(mdp) <= 1.2 * compute_budget.max_draws
    else:
        is_within_budget = estimate_exact_work(mdp) <= compute_budget.max_transitions
    return None if is_within_budget else compute_max_season_count(mdp, compute_budget)


def compute_max_season_count(mdp: PricingMDP, compute_budget: ComputeBudget) -> int:
    cost_per_draw = compute_budget.latent_draw_cost if mdp.has_latent_level else 1
    season_count = compute_budget.max_draws // (cost_per_draw * mdp.dynamics.horizon * mdp.dynamics.typology_count)
    return int(np.clip(season_count // 100 * 100, MIN_SEASONS, MAX_SEASONS))


def roll_out_policy(
    mdp: PricingMDP, policy: Policy, season_count: int | None, seed: int = 0
) -> Iterator[TrajectoryStep]:
    return (
        propagate_distribution(mdp, policy)
        if season_count is None
        else sample_trajectories(mdp, policy, season_count, seed)
    )


def estimate_evaluation_runtime(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    """Estimate the runtime of one policy evaluation, in seconds."""
    if season_count := choose_season_count(mdp, compute_budget):
        return season_count * mdp.dynamics.horizon * mdp.dynamics.typology_count / (4e6 if mdp.has_effects else 1e7)
    return count_histories(mdp) / 4e6 if mdp.has_latent_level else estimate_exact_work(mdp) / 3e9
