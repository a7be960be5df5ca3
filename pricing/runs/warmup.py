"""Warm-up of imports and JIT compilation, so that they are excluded from a method's measured time."""

import gc
import os
import subprocess
import sys
import threading
from functools import cache

from pricing.dp.approximate.fluid_bound import compute_fluid_bound
from pricing.dp.exact.separable import solve_separable
from pricing.dp.kernels.joint import run_joint_update
from pricing.estimation.data_collection import collect_data
from pricing.estimation.model_selection import fit_demand
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.evaluation.value_function import ValueQuery, compute_values_to_go
from pricing.methods.base import Trainer
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.model.files import scenario_from_dict
from pricing.model.market import Market
from pricing.rl.storage import load_bundled_agent
from pricing.runs.processes import start_module
from pricing.runs.solver_compilation import SOLVER_ONLY_FLAG, start_solver_compilation, wait_for_solver_compilation
from pricing.utils.arrays import is_kernel_cached
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

_TYPOLOGY = {"inventory": 2, "prices": [1, 2], "demand": {"kind": "linear", "alpha": 2, "beta": 0.5}}
_MINIMAL_SCENARIO = scenario_from_dict(
    {"horizon": 2, "typology": [_TYPOLOGY] * 2, "target": [{"period": 2, "revenue": 3, "penalty": 1}]}
)
_PRUNING_SCENARIO = scenario_from_dict(
    {
        "horizon": 2,
        "typology": [_TYPOLOGY | {"inventory": 8, "prices": {"min": 0.5, "max": 2, "count": 16}}] * 3,
        "target": [{"period": 2, "revenue": 6, "penalty": 1}],
    }
)
_LOGIT = {"kind": "logit", "alpha": 2, "beta": 1, "midpoint": 1}
_EFFECTS_SCENARIO = scenario_from_dict(
    {"horizon": 2, "market": {"level_spread": 0.5, "substitution": 1}, "typology": [_TYPOLOGY | {"demand": _LOGIT}] * 2}
)
# The paper's settings have long rollouts, and the hybrid uses the code of Fitted DP and PPO.
_WARMUP_SUBSTITUTES = {
    "hybrid": ("fitted-dp", "ppo"),
    "ppo-paper": ("ppo",),
    "a2c-paper": ("a2c",),
    "ppo-generalist": (),
}


@cache
def warm_up_method(method: str, with_effects: bool = False) -> None:
    """Run `method` once on a minimal scenario. The kernels for effects load only if `with_effects`."""
    wait_for_solver_compilation()
    for name in _WARMUP_SUBSTITUTES.get(method, (method,)) if method in METHODS else ():
        METHODS[name].run(
            _EFFECTS_SCENARIO if with_effects else _MINIMAL_SCENARIO,
            RunConfig(episodes=8, compute_budget=INTERACTIVE_BUDGET),
        )


def is_compiled() -> bool:
    return is_kernel_cached(run_joint_update)


@cache
def compile_in_background() -> None:
    """If the kernel cache is empty, compile the first page's kernels on two cores, and then the others at low priority.

    Numba compiles one function at a time in a process, so a child process compiles the joint Bellman update.
    """
    if not is_compiled():
        start_solver_compilation()
        threading.Thread(target=_compile_remaining_kernels, daemon=True).start()


def _compile_remaining_kernels() -> None:
    gc.disable()  # the compiler's allocations trigger collections that free almost nothing
    try:
        agent = load_bundled_agent("env4", "ppo")
        fit_demand(collect_data(Market(agent.scenario.world, 0), 8, 0, False)[0][0])
        evaluate_policy(agent.scenario.world, agent.agent)
        solve_separable(agent.scenario.world)
        wait_for_solver_compilation()
    finally:
        gc.enable()
    process = start_module(__name__, pipes=subprocess.DEVNULL)
    if hasattr(os, "setpriority"):
        os.setpriority(os.PRIO_PROCESS, process.pid, 19)  # interactive requests have priority
    process.wait()


def compile_kernels(include_training: bool) -> None:
    """Run every kernel once. Numba caches the machine code on disk."""
    agent = load_bundled_agent("env1", "ppo")
    METHODS["fitted-dp"].run(agent.scenario, RunConfig(episodes=8, compute_budget=INTERACTIVE_BUDGET))
    evaluate_policy(agent.scenario.world, agent.agent)
    for name, method in METHODS.items():
        if include_training or not isinstance(method, Trainer):
            warm_up_method(name)
    METHODS["optimal"].run(_PRUNING_SCENARIO, RunConfig())
    mdp = _MINIMAL_SCENARIO.world
    evaluate_policy(_EFFECTS_SCENARIO.world, METHODS["optimal"].run(_EFFECTS_SCENARIO, RunConfig()).policy, seasons=2)
    compute_fluid_bound(mdp)
    for name in ("optimal", "decomposed-dp"):
        policy = METHODS[name].run(_MINIMAL_SCENARIO, RunConfig()).policy
        evaluate_policy(mdp, policy)
        evaluate_policy(mdp, policy, seasons=2)
        compute_values_to_go(mdp, policy, [ValueQuery(mdp.dynamics.make_initial_states())], INTERACTIVE_BUDGET)


if __name__ == "__main__":
    if SOLVER_ONLY_FLAG in sys.argv:
        gc.disable()
        warm_up_method("optimal")
        os._exit(0)  # the parent is waiting, so skip the interpreter's finalization
    compile_kernels(include_training=False)
