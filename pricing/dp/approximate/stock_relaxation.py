"""An upper bound for independent demand that keeps cumulative revenue and only some typologies' stocks in the state.

Typologies move one after another, as in `sequential_relaxation.py`. Those with the most revenue (the exact ones) keep
their stocks. Each other typology k chooses its stock n freely in each period, and pays for it with a penalty from its
value function v in the Lagrangian relaxation:

    U(stocks, r) = max over n and p of E[reward + v_{t+1}(n - S) - v_t(n) + U'(stocks, r + p S)]

The penalties of any real stock path sum to v_{T+1} - v_1, so U + v_1 is an upper bound for any v. Unlike the
Lagrangian bound, it includes the risk of a miss: all of the exact typologies', and part of the other typologies'.
"""

import math

import numpy as np

from pricing.dp.approximate.lagrangian import LagrangianRelaxation
from pricing.dp.exact.factored_tables import FactoredSolver, bound_truncation_error, subtract_target_cost
from pricing.model.mdp import PricingMDP
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import ComputeBudget

RELATIVE_REVENUE_STEP = 1 / 6
CELL_COST, TERM_COST, WORKING_CELLS = 400, 8, 8  # work and memory per table cell of one update


def compute_stock_relaxation_bound(mdp: PricingMDP, compute_budget: ComputeBudget) -> float:
    """Return the bound with the most exact typologies within `compute_budget`, or infinity if none is."""
    dynamics, step = mdp.dynamics, max(RELATIVE_REVENUE_STEP * mdp.revenue_std, float(mdp.dynamics.tick))
    order = np.argsort(-dynamics.inventory * dynamics.prices[:, -1], kind="stable").tolist()
    exact_count = _choose_exact_count(mdp, order, step, compute_budget)
    if exact_count is None:
        return math.inf
    exact_typologies, relaxed_typologies, last_period = (
        order[:exact_count],
        order[exact_count:],
        dynamics.binding_targets[-1].period,
    )
    relaxation = LagrangianRelaxation(mdp)
    typology_values = relaxation.solve_subproblems(relaxation.minimize_dual()[1])[0]

    def get_values(period: int, k: int) -> FloatArray:
        """Return typology k's v [constraint states, stocks] at the start of `period`."""
        start, end = dynamics.typology_offsets[k : k + 2]
        return typology_values[period - 1][start:end].reshape(-1, dynamics.inventory[k] + 1)

    solvers = {k: FactoredSolver(mdp.select_typologies([*exact_typologies, k]), step) for k in relaxed_typologies}
    exact_solver = FactoredSolver(mdp.select_typologies(exact_typologies), step) if exact_typologies else None
    # The table is [constraint states, stock rows, revenue cells]. After the last target, v is exact.
    values = np.zeros((1, 1, 1))
    for k in exact_typologies:
        values = _append_typology(values, get_values(last_period + 1, k))
    for period in range(last_period, 0, -1):
        values = subtract_target_cost(mdp, step, period, values)
        for k in reversed(relaxed_typologies):
            next_values, current_values = get_values(period + 1, k), get_values(period, k)
            table = solvers[k].update_typology(period, exact_count, _append_typology(values, next_values))
            table = table.reshape(len(values), len(next_values), values.shape[1], -1, values.shape[2])
            # Period 1 starts from the known initial state, which needs no penalty.
            values = table[:, 0, :, -1] if period == 1 else (table - current_values[:, None, :, None]).max(axis=(1, 3))
        for index in reversed(range(exact_count)):
            assert exact_solver
            values = exact_solver.update_typology(period, index, values)
    return float(values[0, -1, 0]) + bound_truncation_error(dynamics) * (1 + relaxation.max_multipliers.sum())


def _append_typology(values: FloatArray, typology_values: FloatArray) -> FloatArray:
    """Return the outer sum of a table and one more typology's values [constraint states, stocks]."""
    table = values[:, None, :, None] + typology_values[:, None, :, None]
    return table.reshape(len(values) * len(typology_values), -1, values.shape[2])


def _choose_exact_count(mdp: PricingMDP, order: list[int], step: float, compute_budget: ComputeBudget) -> int | None:
    dynamics, targets = mdp.dynamics, mdp.dynamics.binding_targets
    width = min(max(target.revenue for target in targets), dynamics.max_revenue) / step + 32
    row_counts = np.array(dynamics.typology_row_counts, float)[order]
    cell_costs = (CELL_COST + TERM_COST * dynamics.price_counts * mdp.support_sizes)[order]
    for exact_count in range(len(order), -1, -1):
        cells = width * row_counts[:exact_count].prod() * np.where(np.arange(len(order)) < exact_count, 1, row_counts)
        work = targets[-1].period * cells @ cell_costs
        if work <= compute_budget.max_coarse_work and WORKING_CELLS * cells.max() <= compute_budget.max_cells:
            return exact_count
    return None
