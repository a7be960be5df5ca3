"""The minimum penalty mu at which the optimal policy meets a target with a given probability."""

from functools import lru_cache
from typing import NamedTuple

from pricing.dp.solve import compute_max_target_probability, solve_mdp
from pricing.editing.parameters import MAX_PENALTY
from pricing.evaluation.policy_evaluation import Estimate, evaluate_policy
from pricing.model.paths import with_value
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ProgressCallback
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

# Every value that the slider for mu can take. The step size increases with the range.
PENALTY_GRID = (*(tenths / 10 for tenths in range(250)), *map(float, range(25, 250)), *map(float, range(250, 1001, 10)))
# Beyond the slider's default range, these values decide whether the full grid is searched.
PROBE_PENALTIES = (25.0, 30.0, 40.0, 60.0, 100.0, 200.0, 500.0, 1000.0)


class LeastPenalty(NamedTuple):
    penalty: float | None  # None if no evaluated mu reaches the probability
    probability: float  # at that mu, or else the maximum over the evaluated values
    highest_possible: float | None  # over all policies; None if the scenario is too large to compute it
    highest_is_exact: bool  # if False, `highest_possible` is an upper bound
    margin: float = 0.0  # half-width of the probability's 95% confidence interval, if simulated


@validate_arguments
def least_penalty(
    scenario: Scenario, probability: float, target: int = 0, progress: ProgressCallback | None = None
) -> LeastPenalty:
    """Find the minimum penalty mu at which the optimal policy meets a target with `probability`.

    The probability is not monotone in mu, so the search over the grid from 0 to 1,000 is linear.

    Parameters
    ----------
    scenario
        The pricing problem. The target's current penalty is ignored.
    probability
        The required probability, from 0 to 1.
    target
        The index into `scenario.targets`.
    progress
        A callback that receives the completed fraction.

    Returns
    -------
    LeastPenalty
        The `penalty`, or None if no evaluated value suffices, and the `probability` that is reached.

    Raises
    ------
    InputError
        If `probability` or `target` is out of range, or the scenario is too large.
    """
    if not 0 <= probability <= 1:
        raise InputError(f"probability: should be from 0 to 1, not {probability}.")
    scenario.get_sorted_target_index(target)
    # The result is independent of the current mu, so remove mu from the cache key.
    base_scenario = with_value(scenario, ("target", target, "penalty"), 0)
    max_probability, is_exact = _compute_max_probability(base_scenario, target) or (None, False)
    is_reachable = max_probability is None or max_probability >= probability - 1e-12
    default_grid = [value for value in PENALTY_GRID if value <= MAX_PENALTY]
    first_pass = [*(default_grid if is_reachable else default_grid[::40]), *PROBE_PENALTIES]
    estimates: dict[float, Estimate] = {}

    def is_sufficient(penalty: float) -> bool:
        estimates[penalty] = _compute_probability_met(base_scenario, target, penalty)
        if progress:
            progress(min(len(estimates) / len(first_pass), 1))
        return estimates[penalty].value >= probability

    if any(map(is_sufficient, first_pass)):
        min_penalty = next(filter(is_sufficient, PENALTY_GRID))
        return LeastPenalty(
            min_penalty, estimates[min_penalty].value, max_probability, is_exact, estimates[min_penalty].margin
        )
    best_estimate = max(estimates.values())
    return LeastPenalty(None, best_estimate.value, max_probability, is_exact, best_estimate.margin)


@lru_cache(maxsize=4096)
def _compute_probability_met(scenario: Scenario, target: int, penalty: float) -> Estimate:
    mdp = with_value(scenario, ("target", target, "penalty"), penalty).world
    return evaluate_policy(
        mdp, solve_mdp(mdp, INTERACTIVE_BUDGET).policy, INTERACTIVE_BUDGET
    ).estimate_target_probability(scenario.get_sorted_target_index(target))


@lru_cache(maxsize=32)
def _compute_max_probability(scenario: Scenario, target: int) -> tuple[float, bool] | None:
    return compute_max_target_probability(
        scenario.world, scenario.dynamics.targets[scenario.get_sorted_target_index(target)], INTERACTIVE_BUDGET
    )
