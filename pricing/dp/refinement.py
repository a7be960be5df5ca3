"""A second, costlier solve, which runs only if the first one's policy is far from its upper bound.

It uses tables over all prices and a fine revenue axis if they are within the budget. Otherwise the bound comes from
a relaxation, and with effects the policy comes from a subset of the prices. A latent level is solved for each bin.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pricing.dp.approximate.clairvoyant import CLAIRVOYANT_BOUND_NOTE, PosteriorLevelPolicy, integrate_level_bounds
from pricing.dp.approximate.dependent_lagrangian import estimate_dual_cost, minimize_dependent_dual
from pricing.dp.approximate.lagrangian import compute_max_multipliers
from pricing.dp.approximate.price_subset import PriceSubsetPolicy, restrict_prices
from pricing.dp.approximate.stock_relaxation import compute_stock_relaxation_bound
from pricing.dp.cost_model import choose_refined_table_config, choose_table_config, is_separable_within_budget
from pricing.dp.exact.factored_tables import estimate_factored_cost, solve_factored_tables
from pricing.dp.independent_demand import solve_tables
from pricing.dp.solution import Solution, has_large_gap, select_best_solution
from pricing.dp.solve import solve_mdp
from pricing.model.formatting import format_number
from pricing.model.levels import discretize_level
from pricing.model.mdp import PricingMDP
from pricing.utils.compute_budget import BATCH_BUDGET, ComputeBudget

REFINEMENT_WORK = 1e11
# Revenue steps are relative to `PricingMDP.revenue_std`. A bound's slack grows with the square of the step.
# Each option is a revenue step and a number of level bins, from the most to the least accurate.
TABLE_OPTIONS = ((1 / 8, 24), (1 / 6, 20), (1 / 4, 16), (1 / 4, 12), (1 / 3, 9), (1 / 3, 7), (1 / 2, 7))
MAX_FINE_STEP = 1 / 3
# Each option is a revenue step and a number of prices per typology.
POLICY_OPTIONS = ((1 / 3, 24), (1 / 2, 16), (1 / 2, 12), (1 / 2, 8), (1 / 2, 6), (1, 6), (1, 5), (1, 4), (1, 3), (2, 3))
DUAL_BIN_COUNTS, POLICY_BIN_COUNT = (12, 9, 7, 5), 7
POSTERIOR_Z_SCORES = (0.0, -0.5, -1.0)


def solve_with_refinement(mdp: PricingMDP, compute_budget: ComputeBudget = BATCH_BUDGET) -> Solution:
    """Return the solution of `solve_mdp`, improved if its gap is large and `compute_budget` allows long solves."""
    solution = solve_mdp(mdp, compute_budget)
    allows_long_solves = compute_budget.max_coarse_work > compute_budget.max_quick_work
    if not allows_long_solves or not has_large_gap(mdp, solution):
        return solution
    if not mdp.has_effects and (config := choose_table_config(mdp, compute_budget)) and not config.is_underresolved:
        return solution  # its revenue axis is already fine
    budget = compute_budget._replace(max_coarse_work=max(compute_budget.max_coarse_work, REFINEMENT_WORK))
    bound, candidates = (_refine_dependent_demand if mdp.has_effects else _refine_independent_demand)(mdp, budget)
    solution = replace(solution, value=min(solution.value, bound))
    return select_best_solution(mdp, [solution, *candidates], compute_budget) if candidates else solution


def _refine_independent_demand(mdp: PricingMDP, compute_budget: ComputeBudget) -> tuple[float, list[Solution]]:
    """Return an upper bound, which may be infinite, and any further solutions."""
    compute_budget = compute_budget._replace(max_coarse_work=compute_budget.max_coarse_work / 2)
    if table_config := choose_refined_table_config(mdp, compute_budget):
        return math.inf, [solve_tables(mdp, table_config)]
    has_lagrangian = is_separable_within_budget(mdp, compute_budget, use_lagrangian=True)
    return compute_stock_relaxation_bound(mdp, compute_budget) if has_lagrangian else math.inf, []


def _refine_dependent_demand(mdp: PricingMDP, compute_budget: ComputeBudget) -> tuple[float, list[Solution]]:
    """Return an upper bound, which may be infinite, and any further solutions."""
    for relative_step, bin_count in TABLE_OPTIONS:
        level_mdps, step = _condition_on_levels(mdp, bin_count), _get_revenue_step(mdp, relative_step)
        # A finer step than needed gets only a part of the budget.
        if _is_within_budget(level_mdps, step, compute_budget, min(16 * relative_step**2, 1)):
            note = f"Plans on a grid, over revenue in steps of {format_number(step, 2)}."
            note *= bool(mdp.dynamics.binding_targets)
            solutions = [Solution(*solve_factored_tables(level_mdp, step), False, note) for level_mdp in level_mdps]
            bound = math.inf if relative_step <= MAX_FINE_STEP else _compute_dual_bound(mdp, compute_budget)
            return bound, list(_combine_levels(mdp, solutions))
    return _compute_dual_bound(mdp, compute_budget), list(_solve_price_subset(mdp, compute_budget))


def _get_revenue_step(mdp: PricingMDP, relative_step: float) -> float:
    return max(relative_step * mdp.revenue_std, float(mdp.dynamics.tick))


def _condition_on_levels(mdp: PricingMDP, bin_count: int) -> list[PricingMDP]:
    """Return the MDP at the mean level of each bin, or only `mdp` if it has no latent level."""
    if not mdp.has_latent_level:
        return [mdp]
    return [mdp.condition_on_level(level) for level in discretize_level(mdp.effects.level_spread, bin_count)[0]]


def _is_within_budget(mdps: list[PricingMDP], step: float, compute_budget: ComputeBudget, work_share: float) -> bool:
    work, policy_cells, working_cells = estimate_factored_cost(mdps[len(mdps) // 2], step)
    return (
        len(mdps) * work <= work_share * compute_budget.max_coarse_work
        and len(mdps) * policy_cells + working_cells <= compute_budget.max_cells
    )


def _compute_dual_bound(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    """Return the Lagrangian bound, or infinity if it exceeds the budget even with the fewest level bins."""
    for bin_count in DUAL_BIN_COUNTS:
        level_mdps = _condition_on_levels(mdp, bin_count)
        work, cells = estimate_dual_cost(level_mdps[len(level_mdps) // 2])
        # The fewest bins may exceed the budget, because the remaining bounds ignore the targets.
        max_work = compute_budget.max_coarse_work * (2 if bin_count == DUAL_BIN_COUNTS[-1] else 0.75)
        if len(level_mdps) * work <= max_work and cells <= compute_budget.max_cells:
            bounds, multipliers = [], compute_max_multipliers(mdp.dynamics) * mdp.has_latent_level
            for level_mdp in level_mdps:
                bound, multipliers = minimize_dependent_dual(level_mdp, multipliers)
                bounds.append(bound)
            return integrate_level_bounds(mdp, bounds)
    return math.inf


def _solve_price_subset(mdp: PricingMDP, compute_budget: ComputeBudget) -> Iterator[Solution]:
    """Yield policies from the largest subset of prices within the budget, if any. Their bounds are infinite."""
    for relative_step, price_count in POLICY_OPTIONS:
        restricted_mdp, subset = restrict_prices(mdp, price_count)
        level_mdps, step = _condition_on_levels(restricted_mdp, POLICY_BIN_COUNT), _get_revenue_step(mdp, relative_step)
        if _is_within_budget(level_mdps, step, compute_budget, 0.3):
            note = f"Plans with up to {subset.shape[1]} prices for each typology."
            subpolicies = [solve_factored_tables(level_mdp, step, is_bound=False)[1] for level_mdp in level_mdps]
            policies = [PriceSubsetPolicy(mdp.dynamics.without_history, subset, policy) for policy in subpolicies]
            yield from _combine_levels(mdp, [Solution(math.inf, policy, False, note) for policy in policies])
            return


def _combine_levels(mdp: PricingMDP, solutions: list[Solution]) -> Iterator[Solution]:
    """Yield the clairvoyant bound with a policy for each posterior quantile, given the solution of each level bin."""
    if not mdp.has_latent_level:
        yield solutions[0]
        return
    bounds, policies = [solution.value for solution in solutions], [solution.policy for solution in solutions]
    bound = integrate_level_bounds(mdp, bounds)
    levels = discretize_level(mdp.effects.level_spread, len(solutions))[0]
    for z_score in POSTERIOR_Z_SCORES:
        note = f"Prices for {'a lower level than' if z_score else 'the level that'} it expects. {solutions[0].note}"
        policy = PosteriorLevelPolicy(mdp, levels, policies, z_score=z_score)
        yield Solution(bound, policy, False, note.strip(), bound_note=CLAIRVOYANT_BOUND_NOTE)
