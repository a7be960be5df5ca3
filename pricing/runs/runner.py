"""Execution and evaluation of a method, shared by pages, sweeps, studies and commands.

The reference value is DP on the true demand. If the caller passes `get_optimum`, which may block, other results
are paired with that one season by season. Otherwise the gap is secondary, and a fast solve gives an upper bound.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from pricing.dp.solve import check_solvable, estimate_solve_runtime
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.rollouts import estimate_evaluation_runtime
from pricing.methods import generalist
from pricing.methods.base import Learner, Method
from pricing.methods.registry import OPTIMAL
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.rl.storage import StoredAgent
from pricing.runs.cache import get_or_compute
from pricing.runs.results import ReferenceValue, Result, TrainedMethod, to_trained_method
from pricing.runs.warmup import warm_up_method
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget

OptimumProvider = Callable[[], Result]


def check_run(method: Method, scenario: Scenario, config: RunConfig) -> None:
    """Raise `InputError` before the run if `method` cannot run on `scenario` with `config`."""
    method.validate_run(scenario, config)
    check_solvable(
        scenario.world, config.compute_budget if method.is_reference else config.compute_budget.limit_to_quick_work()
    )


def estimate_run_seconds(method: Method, scenario: Scenario, config: RunConfig) -> float:
    """Estimate the time of a run and its evaluation, excluding the reference value."""
    return method.estimate_runtime(scenario, config) + estimate_evaluation_runtime(
        scenario.world, config.compute_budget
    )


def estimate_reference_seconds(scenario: Scenario, compute_budget: ComputeBudget) -> float:
    return estimate_solve_runtime(scenario.world, compute_budget.limit_to_quick_work())


def run_method(
    method: Method,
    scenario: Scenario,
    config: RunConfig,
    use_cache: bool = True,
    get_optimum: OptimumProvider | None = None,
) -> Result:
    if get_optimum and method.is_reference:
        return get_optimum()
    if not get_optimum:
        check_run(method, scenario, config)
    return build_result(
        method, scenario, config, compute_method_output(method, scenario, config, use_cache), use_cache, get_optimum
    )


def evaluate_trained_method(
    trained: TrainedMethod | StoredAgent | Result,
    scenario: Scenario,
    compute_budget: ComputeBudget,
    use_cache: bool = True,
    get_optimum: OptimumProvider | None = None,
) -> Result:
    """Evaluate `trained` on `scenario`, which may differ from its training scenario."""
    method, training_scenario, config, output = to_trained_method(trained)
    config = replace(config, compute_budget=compute_budget)
    if training_scenario.fingerprint != scenario.fingerprint:
        output = method.transfer_output(output, training_scenario, scenario.dynamics, config)
    evaluation = evaluate_policy(scenario.world, output.policy, compute_budget)
    reference = get_optimum().reference if get_optimum else _compute_fast_reference(scenario, compute_budget, use_cache)
    return Result(method, scenario, config, output, evaluation, reference, learnt_on=training_scenario)


def build_result(
    method: Method,
    scenario: Scenario,
    config: RunConfig,
    output: MethodOutput,
    use_cache: bool,
    get_optimum: OptimumProvider | None = None,
) -> Result:
    evaluation = evaluate_policy(scenario.world, output.policy, config.compute_budget)
    if method.is_reference:
        reference = replace(
            _get_reference_value(output), policy_reward=evaluation.expected_reward, rewards=evaluation.rewards
        )
    else:
        reference = (
            get_optimum().reference
            if get_optimum
            else _compute_fast_reference(scenario, config.compute_budget, use_cache)
        )
    return Result(method, scenario, replace(config, callback=None), output, evaluation, reference)


def _get_reference_value(optimal: MethodOutput) -> ReferenceValue:
    solution = optimal.solution
    assert solution
    is_optimum = solution.exact or solution.near
    return ReferenceValue(solution.value, is_optimum, solution.exact, grid_margin=solution.grid_margin)


@lru_cache(maxsize=32)
def _compute_fast_reference(scenario: Scenario, compute_budget: ComputeBudget, use_cache: bool) -> ReferenceValue:
    return _get_reference_value(
        compute_method_output(
            OPTIMAL, scenario, RunConfig(compute_budget=compute_budget.limit_to_quick_work()), use_cache
        )
    )


def build_run_key(method: Method, scenario: Scenario, config: RunConfig) -> tuple[object, ...]:
    """Return the cache key of a method's output. It omits names, and settings that `method` ignores."""
    market = scenario.model_dump(exclude={"name": True, "typologies": {"__all__": {"name"}}})
    episodes_and_seed = (config.episodes, config.seed) if isinstance(method, Learner) else ()
    weights_digest = (
        config.initial_agent
        and hashlib.sha256(b"".join(array.tobytes() for array in chain(*config.initial_agent.layers))).digest()
    )
    return method.name, market, episodes_and_seed, config.compute_budget, sorted(config.options.items()), weights_digest


def is_cacheable(method: Method) -> bool:
    """Return whether the output may be cached. A user's method may read files or modules that no key covers."""
    return not method.is_user_defined and method.name != generalist.GENERALIST_NAME


def compute_method_output(
    method: Method, scenario: Scenario, config: RunConfig, use_cache: bool = True
) -> MethodOutput:
    stopped = False

    def forward_snapshot(snapshot: Snapshot) -> bool:
        nonlocal stopped
        stopped = config.callback is not None and not config.callback(snapshot)
        return not stopped

    def compute_output() -> MethodOutput:
        warm_up_method(method.name, scenario.world.has_effects)
        return method.run(scenario, replace(config, callback=forward_snapshot))

    def should_cache(output: MethodOutput) -> bool:
        """Reject stopped runs, and interactive approximate solutions, which cost about as much to store as to solve."""
        is_approximate = config.compute_budget == INTERACTIVE_BUDGET and output.solution and not output.solution.exact
        return not (stopped or is_approximate)

    if use_cache and is_cacheable(method):
        return get_or_compute(build_run_key(method, scenario, config), compute_output, should_cache)
    return compute_output()
