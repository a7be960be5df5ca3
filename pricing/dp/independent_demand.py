"""Solver for independent demand, which depends only on the period and a typology's own price, as in the paper."""

from fractions import Fraction

from pricing.dp.approximate.decomposed import solve_lagrangian_decomposition
from pricing.dp.approximate.partial_decomposition import solve_partial_decomposition
from pricing.dp.cost_model import (
    TableConfig,
    check_problem_size,
    choose_rounded_table_config,
    choose_table_config,
    is_separable_within_budget,
)
from pricing.dp.exact.joint import solve_joint_tables
from pricing.dp.solution import Solution, compute_validation_reward, select_best_solution
from pricing.model.formatting import format_number
from pricing.model.mdp import PricingMDP
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget

OPTIMALITY_GAP_TOLERANCE = 0.005


def solve_independent_demand(mdp: PricingMDP, compute_budget: ComputeBudget) -> Solution:
    table_config = choose_table_config(mdp, compute_budget)
    if (
        table_config
        and table_config.group_count > 1
        and compute_budget.max_coarse_work > INTERACTIVE_BUDGET.max_coarse_work
    ):
        # Larger groups are not exact either, and cannot improve on a decomposed policy with a small optimality gap.
        decomposed = solve_with_singleton_groups(mdp, compute_budget)
        if decomposed.value - compute_validation_reward(mdp, decomposed) < OPTIMALITY_GAP_TOLERANCE * abs(
            decomposed.value
        ):
            return decomposed
    return solve_with_table_config(mdp, table_config, compute_budget)


def solve_with_rounded_revenue(mdp: PricingMDP, step: Fraction, compute_budget: ComputeBudget) -> Solution:
    """Solve with revenue rounded to the nearest multiple of `step` after each period, as in the paper."""
    return solve_with_table_config(mdp, choose_rounded_table_config(mdp, step, compute_budget), compute_budget)


def solve_with_singleton_groups(mdp: PricingMDP, compute_budget: ComputeBudget) -> Solution:
    return solve_with_table_config(
        mdp, choose_table_config(mdp, get_decomposition_budget(compute_budget), singleton_groups=True), compute_budget
    )


def get_decomposition_budget(compute_budget: ComputeBudget) -> ComputeBudget:
    return compute_budget._replace(
        max_quick_work=INTERACTIVE_BUDGET.max_quick_work, max_coarse_work=INTERACTIVE_BUDGET.max_coarse_work
    )


def solve_with_table_config(
    mdp: PricingMDP, table_config: TableConfig | None, compute_budget: ComputeBudget
) -> Solution:
    check_problem_size(mdp, compute_budget, use_lagrangian=table_config is None)
    candidates = []
    if table_config:
        candidates.append(solve_tables(mdp, table_config))
        if table_config.group_count == 1 and not table_config.is_underresolved:
            return candidates[0]
    if (table_config is None or table_config.is_underresolved) and is_separable_within_budget(
        mdp, compute_budget, use_lagrangian=True
    ):
        candidates.append(
            Solution(
                *solve_lagrangian_decomposition(mdp),
                False,
                "Each typology is solved alone, with the targets priced in.",
            )
        )
        if partial_decomposition := solve_partial_decomposition(mdp, candidates[-1].policy):
            candidates.append(
                Solution(
                    *partial_decomposition, False, "The dearest typologies are solved jointly, and the others alone."
                )
            )
    return select_best_solution(mdp, candidates, compute_budget)


def solve_tables(mdp: PricingMDP, table_config: TableConfig) -> Solution:
    value, policy = solve_joint_tables(mdp, table_config.axis, table_config.group_count)
    return Solution(value, policy, table_config.exact, _format_approximation_note(table_config))


def _format_approximation_note(table_config: TableConfig) -> str:
    axis = table_config.axis
    if axis.rounding_cells:
        return f"Plans with revenue rounded to {format_number(float(axis.step * axis.rounding_cells))}."
    coarse_note = f"Plans on a coarser revenue axis, in steps of {format_number(float(axis.step))}."
    groups_note = f"Typologies are priced in {table_config.group_count} separate groups."
    return " ".join([groups_note] * (table_config.group_count > 1) + [coarse_note] * axis.coarse)
