"""The Pareto frontier of expected revenue and the probability of meeting a target.

With only a fee f, the optimal policy maximises revenue + f x probability, so varying f traces the
frontier. The penalty mu is proportional to the shortfall, and its curve lies on or inside the frontier.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from pricing.dp.solve import solve_mdp
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.paths import with_value
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ProgressCallback
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

DEFAULT_POINTS, MAX_POINTS = 14, 200
PENALTY_RANGE = (0.05, 50)
# The unit is the standard deviation of revenue at the target, the scale on which prices affect the probability.
FEE_RANGE = (0.1, 100)


@validate_arguments
def frontier(
    scenario: Scenario, target: int = 0, points: int = DEFAULT_POINTS, progress: ProgressCallback | None = None
) -> pd.DataFrame:
    """Compute DP's revenue and probability of meeting a target over a range of fees, and of penalties.

    Parameters
    ----------
    scenario
        The pricing problem. Its other targets keep their fees and penalties.
    target
        The index into `scenario.targets`.
    points
        The number of fees (with no penalty) and of penalties (with no fee), from 2 to 200.
    progress
        A callback that receives the completed fraction.

    Returns
    -------
    pandas.DataFrame
        One row for each `handle` ("fee" or "penalty") and `value`. `net_income` is revenue plus salvage,
        minus unit costs and the other targets' costs. A `_margin` column is a 95% confidence interval's half-width.

    Raises
    ------
    InputError
        If `target` or `points` is out of range, or the scenario is too large.
    """
    if not 2 <= points <= MAX_POINTS:
        raise InputError(f"points: should be from 2 to {MAX_POINTS}, not {points}.")
    scenario.get_sorted_target_index(target)
    base_scenario = _with_costs(scenario, target)
    revenue_std = (
        base_scenario.world.revenue_std
        * (base_scenario.dynamics.typology_count * base_scenario.targets[target].period) ** 0.5
    )
    ranges = {"fee": revenue_std * np.array(FEE_RANGE), "penalty": np.array(PENALTY_RANGE)}
    rows = []
    for parameter_name, (low, high) in ranges.items():
        for value in [0.0, *(float(f"{value:.2g}") for value in np.geomspace(low, min(high, 1e12), points - 1))]:
            point = compute_frontier_point(scenario, target, **{parameter_name: value})
            rows.append({"handle": parameter_name, "value": value} | point)
            if progress:
                progress(len(rows) / (2 * points))
    return pd.DataFrame(rows)


def compute_frontier_point(scenario: Scenario, target: int, fee: float = 0.0, penalty: float = 0.0) -> dict[str, Any]:
    """Return the metrics of DP's policy when `scenario.targets[target]` has this `fee` and `penalty`."""
    return _compute_metrics(_with_costs(scenario, target, fee, penalty), target)


def _with_costs(scenario: Scenario, target: int, fee: float = 0.0, penalty: float = 0.0) -> Scenario:
    return with_value(with_value(scenario, ("target", target, "penalty"), penalty), ("target", target, "fee"), fee)


@lru_cache(maxsize=1024)
def _compute_metrics(scenario: Scenario, target: int) -> dict[str, Any]:
    solution, target_index = solve_mdp(scenario.world, INTERACTIVE_BUDGET), scenario.get_sorted_target_index(target)
    evaluation = evaluate_policy(scenario.world, solution.policy, INTERACTIVE_BUDGET)
    selected_target = scenario.dynamics.targets[target_index]
    probability = evaluation.estimate_target_probability(target_index)
    target_cost = scenario.dynamics.get_discount_factor(selected_target.period) * selected_target.compute_cost(
        evaluation.expected_shortfall[target_index], 1 - probability.value
    )
    net_income_margin = 0.0
    if not evaluation.exact:
        # Without this target's costs the reward is the net income, so its interval excludes their variance.
        net_income_margin = evaluate_policy(
            _with_costs(scenario, target).world, solution.policy, INTERACTIVE_BUDGET
        ).margin
    return {
        "probability_met": probability.value,
        "revenue": evaluation.expected_revenue,
        "net_income": evaluation.expected_reward + float(target_cost),
        "expected_shortfall": evaluation.expected_shortfall[target_index],
        "probability_met_margin": probability.margin,
        "revenue_margin": evaluation.compute_ci_half_width(evaluation.revenue[-1]),
        "net_income_margin": net_income_margin,
        "exact": solution.exact and evaluation.exact,
    }
