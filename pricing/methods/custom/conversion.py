"""Conversion of a user-defined method's return value to a policy."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from pricing.dp.solution import Solution
from pricing.methods.base import Method
from pricing.methods.custom.function_policy import build_rule_policy, detect_policy_traits
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.rl.external_policies import ModelPolicy, ObservationPolicy, is_model
from pricing.rl.gym_env import Encoding
from pricing.rl.storage import StoredAgent
from pricing.utils.arrays import IntArray
from pricing.utils.errors import InputError
from pricing.utils.user_errors import MethodError, format_definition_location, get_signature, wrap_user_errors


def convert_to_policy(source: Any, mdp: PricingMDP, encoding: Encoding | None = None) -> Policy:
    """Convert a rule, a model or an object with a policy. With `encoding`, a rule may take an observation."""
    unwrapped: Any = source.agent if isinstance(source, StoredAgent) else source
    unwrapped = (
        unwrapped.policy if isinstance(unwrapped, Solution) or hasattr(unwrapped, "method_output") else unwrapped
    )
    if isinstance(unwrapped, Policy):
        return (
            unwrapped if type(unwrapped).__module__.startswith("pricing.") else ValidatedPolicy(unwrapped, mdp.dynamics)
        )
    if is_model(unwrapped):
        return ModelPolicy(unwrapped, mdp.dynamics)
    if not callable(unwrapped) or isinstance(unwrapped, Method):
        hint = " Is a return missing?" * (unwrapped is None)
        raise InputError(
            f"A policy should be a rule, a Policy or a Stable-Baselines3 model, not {repr(unwrapped)[:60]}.{hint}"
        )
    if encoding and _is_observation_function(unwrapped):
        return ObservationPolicy(unwrapped, encoding)
    return build_rule_policy(mdp, unwrapped)


def prepare_policy(policy: Policy, mdp: PricingMDP) -> Policy:
    """Validate `policy` against `mdp`, and detect its traits once, because a page queries it many times."""
    policy.validate_compatibility(mdp.dynamics)
    if not (policy.markov or policy.is_stateful):
        detect_policy_traits(mdp, policy, getattr(policy, "rule", policy))
    return policy


def _is_observation_function(function: Callable[..., Any]) -> bool:
    """Return whether `function` requires exactly one argument, which is not named `period`."""
    try:
        first_parameter, *other_parameters = get_signature(function).parameters.values()
    except ValueError:
        return False
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    has_more_required = any(
        parameter.default is parameter.empty and parameter.kind not in variadic_kinds for parameter in other_parameters
    )
    return first_parameter.kind not in variadic_kinds and first_parameter.name != "period" and not has_more_required


class ValidatedPolicy(Policy):
    """A wrapper that validates the actions of a user-defined subclass, because the kernels check no bounds."""

    def __init__(self, policy: Policy, dynamics: Dynamics) -> None:
        self.rule, self.dynamics = policy, getattr(policy, "dynamics", dynamics)
        for trait in ("separable", "tabular", "markov", "reads_history"):
            setattr(self, trait, getattr(policy, trait))

    def choose(self, states: States) -> IntArray:
        with wrap_user_errors():
            action = np.asarray(self.rule.choose(states))
        is_index_array = action.shape == states.stock.shape and action.dtype.kind in "iu"
        if not (is_index_array and ((action >= 0) & (action < self.dynamics.price_counts)).all()):
            expected = "indexes into the price grids, shaped like states.stock"
            raise MethodError(f"{format_definition_location(self.rule.choose)}choose should return {expected}.")
        return action
