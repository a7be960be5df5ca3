"""The expected reward lost to price rules, relative to unconstrained pricing."""

from typing import NamedTuple

from pricing.editing.edits import without_price_rules
from pricing.evaluation.policy_evaluation import Estimate
from pricing.runs.compare import compare
from pricing.runs.results import Result


class RulesCost(NamedTuple):
    cost: Estimate  # in expected reward
    unconstrained: Result  # DP without the rules


def compute_rules_cost(optimal: Result) -> RulesCost | None:
    """Return the cost of the price rules in the scenario of `optimal`, or None if it has none."""
    if optimal.scenario.dynamics.constraints.is_unconstrained:
        return None
    unconstrained = compare(without_price_rules(optimal.scenario), (), 1, 0).optimal
    if unconstrained.reference.is_optimum and optimal.reference.is_optimum:
        return RulesCost(Estimate(max(unconstrained.reference.value - optimal.reference.value, 0.0)), unconstrained)
    return RulesCost(unconstrained.evaluation.estimate_reward_difference(optimal.evaluation), unconstrained)
