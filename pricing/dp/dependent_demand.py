"""Solver for dependent demand: a competitor, substitution between typologies, or a latent demand level.

Joint tables give the optimum if the compute budget allows. Otherwise simpler MDPs approximate this one: the
clairvoyant MDPs with a known level, one MDP per typology, and the steady-state MDP, which has no effects.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pricing.dp.approximate.clairvoyant import CLAIRVOYANT_BOUND_NOTE, PosteriorLevelPolicy, integrate_level_bounds
from pricing.dp.approximate.fluid_bound import compute_fluid_bound, estimate_fluid_work
from pricing.dp.cost_model import MULTIPLICATIONS_PER_SECOND
from pricing.dp.exact.grid_tables import solve_grid
from pricing.dp.exact.grids import StateGrid, choose_grid, compute_grid_margin, estimate_grid_cost, has_gamma_posterior
from pricing.dp.solution import Solution, compute_validation_reward, select_best_solution
from pricing.model.dynamics import Dynamics
from pricing.model.formatting import format_number
from pricing.model.levels import discretize_level
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.utils.arrays import IntArray
from pricing.utils.compute_budget import ComputeBudget

Solver = Callable[[PricingMDP, ComputeBudget], Solution]
RuntimeEstimator = Callable[[PricingMDP, ComputeBudget], float]
MIN_LEVEL_BINS, MAX_LEVEL_BINS = 5, 24
ACCEPTED_OPTIMALITY_GAP = 0.02  # relative to the bound; a grid policy within it is accepted at once


class SeparablePolicy(Policy):
    """One subpolicy per typology, each of which observes only its own typology's state."""

    separable = markov = True

    def __init__(self, dynamics: Dynamics, subpolicies: list[Policy]) -> None:
        self.dynamics, self.subpolicies = dynamics, subpolicies

    def choose(self, states: States) -> IntArray:
        local_states = self._convert_states(states)
        return np.hstack(
            [
                subpolicy.choose(
                    States(
                        subpolicy.dynamics,
                        local_states.period,
                        local_states.stock[:, [k]],
                        0 * local_states.ticks,
                        local_states.constraint_state[:, [k]],
                    )
                )
                for k, subpolicy in enumerate(self.subpolicies)
            ]
        )


def _has_separable_demand(mdp: PricingMDP) -> bool:
    """Return whether the MDP has several typologies that only a revenue target could couple."""
    return mdp.dynamics.typology_count > 1 and not (mdp.has_latent_level or mdp.effects.substitution)


def solve_dependent_demand(
    mdp: PricingMDP,
    compute_budget: ComputeBudget,
    solve: Solver,
    estimate_runtime: RuntimeEstimator,
    allow_joint_actions: bool = True,
) -> Solution:
    """Solve `mdp`, using `solve` and `estimate_runtime` for the simpler MDPs that approximate it.

    Combinations of prices are searched only if `allow_joint_actions` is true.
    """
    if _has_separable_demand(mdp) and not mdp.dynamics.binding_targets:
        return _solve_per_typology(mdp, compute_budget, solve)
    candidates = []
    if (allow_joint_actions or mdp.dynamics.typology_count == 1) and (grid := choose_grid(mdp, compute_budget)):
        value, policy = solve_grid(mdp, grid)
        note, margin = _format_approximation_note(mdp, grid), compute_grid_margin(mdp, grid)
        if _is_grid_near_optimal(mdp, grid):
            return Solution(value, policy, grid.exact, note, near=not grid.exact, grid_margin=margin)
        # Off the lattice, a fine grid's value is an upper bound.
        bound = value + margin if grid.fine and has_gamma_posterior(mdp) else math.inf
        candidates.append(Solution(bound, policy, False, note))
        if bound < math.inf and bound - compute_validation_reward(mdp, candidates[0]) < ACCEPTED_OPTIMALITY_GAP * abs(
            bound
        ):
            return replace(candidates[0], has_small_gap=True)
    if mdp.has_latent_level:
        clairvoyant = solve_clairvoyant(mdp, compute_budget, solve, estimate_runtime)
        if candidates and grid and grid.fine and not grid.revenue_step:
            return replace(candidates[0], value=clairvoyant.value, bound_note=clairvoyant.bound_note)
        return select_best_solution(mdp, [*candidates, clairvoyant], compute_budget)
    note = f"Plans as if {'prices held still for the rival' if mdp.dynamics.has_rival.any() else ''}"
    note += " and " * (len(mdp.effects.names) > 1) + "substitutes moved in step" * bool(mdp.effects.substitution)
    candidates.append(
        Solution(compute_fluid_bound(mdp), solve(mdp.steady_state, compute_budget).policy, False, f"{note}.")
    )
    if _has_separable_demand(mdp):
        separable = _solve_per_typology(mdp, compute_budget.limit_to_quick_work(), solve)
        candidates.append(
            Solution(separable.upper_bound, separable.policy, False, "Each typology is solved alone, with no target.")
        )
    return select_best_solution(mdp, candidates, compute_budget)


def _is_grid_near_optimal(mdp: PricingMDP, grid: StateGrid) -> bool:
    return grid.fine and not grid.revenue_step and has_gamma_posterior(mdp)


def _solve_per_typology(mdp: PricingMDP, compute_budget: ComputeBudget, solve: Solver) -> Solution:
    dynamics = mdp.dynamics
    typology_budget = compute_budget._replace(max_cells=compute_budget.max_cells / mdp.dynamics.typology_count)
    solutions = [solve(mdp.select_typologies([k]), typology_budget) for k in dynamics.typology_indexes]
    exact = all(solution.exact for solution in solutions)
    is_near_optimal = all(solution.exact or solution.near for solution in solutions)
    note = next((solution.note for solution in solutions if solution.note), "")
    policy = SeparablePolicy(dynamics, [solution.policy for solution in solutions])
    value, margin = (sum(amounts) for amounts in zip(*((s.value, s.grid_margin) for s in solutions), strict=True))
    if not is_near_optimal:
        return Solution(value + margin, policy, False, note)
    return Solution(value, policy, exact, note, near=not exact, grid_margin=margin)


def solve_clairvoyant(
    mdp: PricingMDP,
    compute_budget: ComputeBudget,
    solve: Solver,
    estimate_runtime: RuntimeEstimator,
    thompson_sampling: bool = False,
) -> Solution:
    """Return a `PosteriorLevelPolicy` and the clairvoyant (perfect-information relaxation) upper bound."""
    levels, _ = discretize_level(
        mdp.effects.level_spread, _choose_level_bin_count(mdp, compute_budget, estimate_runtime)
    )
    solutions = [
        solve(mdp.condition_on_level(level), _get_level_budget(compute_budget, len(levels))) for level in levels
    ]
    bound = integrate_level_bounds(mdp, [solution.upper_bound for solution in solutions])
    policy_note = (
        "Prices for a level that it draws from its belief."
        if thompson_sampling
        else "Prices for the level that it expects."
    )
    note = f"{policy_note} {solutions[len(levels) // 2].note}".strip()
    policy = PosteriorLevelPolicy(mdp, levels, [solution.policy for solution in solutions], thompson_sampling)
    return Solution(bound, policy, False, note, bound_note=CLAIRVOYANT_BOUND_NOTE)


def _get_level_budget(compute_budget: ComputeBudget, bin_count: int) -> ComputeBudget:
    """Return the budget for one level. Each clairvoyant policy is only a heuristic, so none gets a long solve."""
    return compute_budget._replace(
        max_exact_work=compute_budget.max_quick_work,
        max_coarse_work=max(compute_budget.max_quick_work, compute_budget.max_coarse_work / bin_count),
    )


def _choose_level_bin_count(mdp: PricingMDP, compute_budget: ComputeBudget, estimate_runtime: RuntimeEstimator) -> int:
    seconds_per_level = estimate_runtime(mdp.condition_on_level(1.0), _get_level_budget(compute_budget, MIN_LEVEL_BINS))
    return int(
        np.clip(
            compute_budget.max_coarse_work / MULTIPLICATIONS_PER_SECOND / seconds_per_level,
            MIN_LEVEL_BINS,
            MAX_LEVEL_BINS,
        )
    )


def estimate_clairvoyant_runtime(
    mdp: PricingMDP, compute_budget: ComputeBudget, estimate_runtime: RuntimeEstimator
) -> float:
    bin_count = _choose_level_bin_count(mdp, compute_budget, estimate_runtime)
    return bin_count * estimate_runtime(mdp.condition_on_level(1.0), _get_level_budget(compute_budget, bin_count))


def estimate_dependent_demand_runtime(
    mdp: PricingMDP, compute_budget: ComputeBudget, estimate_runtime: RuntimeEstimator, allow_joint_actions: bool = True
) -> float:
    """Estimate the runtime of `solve_dependent_demand`, in seconds."""
    if _has_separable_demand(mdp) and not mdp.dynamics.binding_targets:
        return sum(estimate_runtime(mdp.select_typologies([k]), compute_budget) for k in mdp.dynamics.typology_indexes)
    grid = choose_grid(mdp, compute_budget) if allow_joint_actions or mdp.dynamics.typology_count == 1 else None
    grid_seconds = estimate_grid_cost(mdp, grid)[0] / MULTIPLICATIONS_PER_SECOND if grid else 0.0
    if grid and _is_grid_near_optimal(mdp, grid):
        return grid_seconds
    validation_seconds = 0.3
    if mdp.has_latent_level:
        return grid_seconds + validation_seconds + estimate_clairvoyant_runtime(mdp, compute_budget, estimate_runtime)
    return (
        grid_seconds
        + validation_seconds
        + estimate_runtime(mdp.steady_state, compute_budget)
        + estimate_fluid_work(mdp) / MULTIPLICATIONS_PER_SECOND
    )


def _format_approximation_note(mdp: PricingMDP, grid: StateGrid) -> str:
    max_lot_size = grid.get_lot_sizes(mdp).max()
    discretized = ["its belief"] * mdp.has_latent_level + [
        f"stock in steps of {format_number(max_lot_size, 2)}"
    ] * bool(max_lot_size > 1)
    discretized += [f"revenue in steps of {format_number(grid.revenue_step, 2)}"] if grid.revenue_step else []
    prefix = "Optimal up to a fine" if _is_grid_near_optimal(mdp, grid) else "Plans on a"
    return f"{prefix} grid, over {' and '.join(discretized)}." if discretized else ""
