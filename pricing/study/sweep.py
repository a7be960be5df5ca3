"""Sensitivity analysis: results as a function of one parameter."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pricing.dp.approximate.fluid_policy import compute_fluid_value
from pricing.dp.solve import check_solvable
from pricing.editing.edits import SCALE_PATH, with_scale
from pricing.evaluation.policy_evaluation import Distribution, Estimate
from pricing.methods.registry import OPTIMAL, MethodSpec, deduplicate_methods, load_method
from pricing.methods.run_config import RunConfig
from pricing.model.paths import KeyPath, with_value
from pricing.model.scenario import Scenario
from pricing.runs.results import Result
from pricing.runs.runner import run_method
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

ComparisonFunction = Callable[[Scenario], Iterable[Result]]
Rows = list[dict[str, Any]]


@validate_arguments
def sweep(
    scenario: Scenario,
    path: KeyPath,
    values: Sequence[float],
    methods: Sequence[MethodSpec] = (OPTIMAL.name,),
    episodes: int = 2000,
    seed: int = 0,
    target: int = 0,
) -> pd.DataFrame:
    """Run each method at each value of one parameter, without the cache.

    Parameters
    ----------
    scenario
        The base scenario.
    path
        The parameter, as in `with_value`. ("scale",) multiplies stock, demand, targets and fees together.
    values
        The parameter's values. A value that gives an invalid or unsolvable scenario is skipped.
    methods
        Methods as in `run`.
    episodes
        The budget of each learner's run, in seasons.
    seed
        The seed of each learner's run.
    target
        The index into `scenario.targets` for `expected_shortfall` and `probability_met`.

    Returns
    -------
    pandas.DataFrame
        One row for each value and method. A `_margin` column is the half-width of a 95% confidence interval.

    Raises
    ------
    InputError
        If an argument is invalid, or every value is skipped.
    """
    config = RunConfig(episodes, seed, INTERACTIVE_BUDGET)
    loaded_methods = deduplicate_methods(map(load_method, methods))

    def run_methods(variant: Scenario) -> Iterable[Result]:
        optimum = run_method(OPTIMAL, variant, config, use_cache=False)
        return [run_method(method, variant, config, False, lambda: optimum) for method in loaded_methods]

    return pd.DataFrame(
        [row for rows in iterate_sweep_rows(run_methods, scenario, path, values, target) for row in rows]
    )


def iterate_sweep_rows(
    run_methods: ComparisonFunction, scenario: Scenario, path: KeyPath, values: Sequence[float], target: int
) -> Iterator[Rows]:
    """Yield the rows of each value, or an empty list if it is invalid, such as another target's period."""
    errors = []
    for value in np.asarray(values).tolist():
        try:
            variant = with_scale(scenario, value) if tuple(path) == SCALE_PATH else with_value(scenario, path, value)
            check_solvable(variant.world, INTERACTIVE_BUDGET)
        except InputError as error:
            errors.append(error)
            yield []
            continue
        bound = {"fluid_bound": compute_fluid_value(variant.world)}
        yield [{"value": value} | _compute_metrics(result, target) | bound for result in run_methods(variant)]
    if len(errors) == len(values):
        raise errors[-1] if errors else InputError("There are no values to sweep.")


def _compute_reward_share(result: Result) -> Estimate:
    """Return the reward as a fraction of the optimum, or of its upper bound."""
    if result.gap_share is None:
        return Estimate(np.nan)
    return Estimate(1 - result.gap_share, result.reward.margin / result.reference.value)


def _compute_metrics(result: Result, target: int) -> dict[str, Any]:
    """Return each metric with the half-width of its 95% confidence interval, which is 0 unless simulated."""
    scenario, evaluation = result.scenario, result.evaluation
    shortfall = probability_met = Estimate(np.nan)
    if scenario.targets:
        target_index = scenario.get_sorted_target_index(target)
        selected_target = scenario.dynamics.targets[target_index]
        revenues, probabilities = evaluation.revenue[selected_target.period]
        shortfall_distribution = Distribution(np.maximum(selected_target.revenue - revenues, 0), probabilities)
        shortfall = Estimate(
            evaluation.expected_shortfall[target_index], evaluation.compute_ci_half_width(shortfall_distribution)
        )
        probability_met = evaluation.estimate_target_probability(target_index)
    estimates = {
        "reward": result.reward,
        "share": _compute_reward_share(result),
        "revenue": Estimate(evaluation.expected_revenue, evaluation.compute_ci_half_width(evaluation.revenue[-1])),
        "cost": Estimate(evaluation.expected_cost, evaluation.cost_margin),
        "expected_shortfall": shortfall,
        "probability_met": probability_met,
    }
    gap_to_dp = result.shortfall or Estimate(np.nan, np.nan)
    return {
        "method": result.method,
        "title": result.title,
        **{name: estimate.value for name, estimate in estimates.items()},
        "exact": result.exact,
        **{f"{name}_margin": estimate.margin for name, estimate in estimates.items()},
        "behind_dp": gap_to_dp.value,
        "behind_dp_margin": gap_to_dp.margin,
        "name": result.name,
        "frozen": result.frozen,
        "caveat": result.method_caveat,
    }
