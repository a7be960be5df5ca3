"""Solver entry points. Each returns the most accurate solution within the compute budget, with its accuracy."""

from pricing.dp import dependent_demand, independent_demand
from pricing.dp.approximate.fluid_bound import estimate_fluid_work
from pricing.dp.cost_model import check_problem_size, choose_table_config, estimate_independent_demand_runtime
from pricing.dp.exact.grid_tables import PENALTY_OBJECTIVE, solve_grid
from pricing.dp.exact.grids import choose_grid, has_gamma_posterior
from pricing.dp.exact.joint import solve_target_probability
from pricing.dp.solution import Solution
from pricing.model.mdp import PricingMDP
from pricing.model.objective import Target
from pricing.utils.compute_budget import BATCH_BUDGET, INTERACTIVE_BUDGET, ComputeBudget
from pricing.utils.errors import InputError


def solve_mdp(mdp: PricingMDP, compute_budget: ComputeBudget = BATCH_BUDGET) -> Solution:
    if not mdp.has_effects:
        return independent_demand.solve_independent_demand(mdp, compute_budget)
    check_solvable(mdp, compute_budget)
    return dependent_demand.solve_dependent_demand(mdp, compute_budget, solve_mdp, estimate_solve_runtime)


def estimate_solve_runtime(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    """Estimate the runtime of `solve_mdp` on two cores, in seconds."""
    if not mdp.has_effects:
        return estimate_independent_demand_runtime(mdp, compute_budget)
    return dependent_demand.estimate_dependent_demand_runtime(mdp, compute_budget, estimate_solve_runtime)


def solve_decomposed(mdp: PricingMDP, compute_budget: ComputeBudget) -> Solution:
    """Solve by decomposition, which is always fast: joint actions are searched in the first period at most."""
    if not mdp.has_effects:
        return independent_demand.solve_with_singleton_groups(mdp, compute_budget)
    check_solvable(mdp, compute_budget)
    decomposition_budget = independent_demand.get_decomposition_budget(compute_budget)._replace(
        max_exact_work=INTERACTIVE_BUDGET.max_exact_work
    )
    return dependent_demand.solve_dependent_demand(
        mdp, decomposition_budget, solve_decomposed, estimate_decomposed_runtime, allow_joint_actions=False
    )


def estimate_decomposed_runtime(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    decomposition_budget = independent_demand.get_decomposition_budget(compute_budget)
    if not mdp.has_effects:
        return estimate_independent_demand_runtime(mdp, decomposition_budget, singleton_groups=True)
    return dependent_demand.estimate_dependent_demand_runtime(
        mdp,
        decomposition_budget._replace(max_exact_work=INTERACTIVE_BUDGET.max_exact_work),
        estimate_decomposed_runtime,
        allow_joint_actions=False,
    )


def solve_thompson(mdp: PricingMDP, compute_budget: ComputeBudget) -> Solution:
    """Return a Thompson sampling policy over the clairvoyant policies, each of which knows the latent level."""
    check_solvable(mdp, compute_budget)
    return dependent_demand.solve_clairvoyant(
        mdp, _cap_quick_budget(compute_budget), solve_mdp, estimate_solve_runtime, thompson_sampling=True
    )


def estimate_thompson_runtime(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    return dependent_demand.estimate_clairvoyant_runtime(mdp, _cap_quick_budget(compute_budget), estimate_solve_runtime)


def _cap_quick_budget(compute_budget: ComputeBudget) -> ComputeBudget:
    return compute_budget._replace(max_quick_work=min(compute_budget.max_quick_work, INTERACTIVE_BUDGET.max_quick_work))


def check_solvable(mdp: PricingMDP, compute_budget: ComputeBudget) -> None:
    """Raise `InputError` if even the fallback exceeds the budget: the MDP without effects, solved at a few levels."""
    if mdp.has_latent_level:
        compute_budget = compute_budget._replace(
            max_solve_work=compute_budget.max_solve_work / dependent_demand.MIN_LEVEL_BINS
        )
    check_problem_size(
        mdp.steady_state, compute_budget, use_lagrangian=choose_table_config(mdp.steady_state, compute_budget) is None
    )
    if mdp.has_effects and estimate_fluid_work(mdp) > compute_budget.max_solve_work:
        raise InputError(
            "This scenario is too large to solve with its rivals. Shrink the horizon or the number of prices."
        )


def compute_max_target_probability(
    mdp: PricingMDP, target: Target, compute_budget: ComputeBudget
) -> tuple[float, bool] | None:
    """Return the maximum probability of meeting `target`, and whether it is exact rather than an upper bound.

    Return None if the computation exceeds `compute_budget`.
    """
    if target.ticks == 0:
        return 1.0, True
    single_target_mdp = mdp.with_targets((target._replace(penalty=1.0),))
    if not mdp.has_effects:
        table_config = choose_table_config(single_target_mdp, compute_budget)
        return table_config and (
            solve_target_probability(single_target_mdp, table_config.axis, table_config.group_count, target),
            table_config.exact,
        )
    # With a fee of 1 and no income, the value is minus the probability of missing the target.
    fee_only_mdp = mdp.with_targets(
        (target._replace(penalty=0.0, fee=1 / mdp.dynamics.get_discount_factor(target.period)),)
    )
    grid = choose_grid(fee_only_mdp, compute_budget) if has_gamma_posterior(mdp) else None
    return (
        (min(max(1 + solve_grid(fee_only_mdp, grid, PENALTY_OBJECTIVE)[0], 0.0), 1.0), not grid.revenue_step)
        if grid and grid.fine
        else None
    )
