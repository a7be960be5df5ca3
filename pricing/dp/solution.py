"""The solvers' result type, and selection among candidate policies that have no optimality guarantee."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pricing.dp.approximate.fixed_price import optimize_fixed_prices
from pricing.evaluation.policy_evaluation import Evaluation, evaluate_policy
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget
from pricing.utils.display import Displayable, DisplaySummary

# Candidates are compared on different random seasons from those that evaluate the selected policy.
_VALIDATION_SEED = 1_000_003
_SCREENING_BUDGET = INTERACTIVE_BUDGET._replace(max_draws=INTERACTIVE_BUDGET.max_draws // 10)
MAX_ACCEPTED_GAP = 0.05  # relative to the larger of the absolute reward and a quarter of the revenue


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Displayable):
    """A dynamic programming policy, with the optimal expected reward or an upper bound on it.

    Attributes
    ----------
    value : float
        The optimal expected discounted reward, in currency units, if `exact` or `near`. Otherwise an
        upper bound on it, unless the solver rounded revenue.
    policy : Policy
        The pricing policy.
    exact : bool
        Whether the solver used no approximation.
    note : str
        A description of the approximation, if any.
    near : bool
        Whether `value` is the optimum up to the discretization error of a fine grid.
    bound_note : str
        The source of the upper bound, if it needs an explanation.
    grid_margin : float
        If `near`, the amount by which the optimum can exceed `value`. Their sum is `upper_bound`.
    has_small_gap : bool
        Whether the solver has shown by simulation that the policy is near the upper bound.
    """

    value: float
    policy: Policy
    exact: bool
    note: str = ""
    near: bool = False
    bound_note: str = ""
    grid_margin: float = 0.0
    has_small_gap: bool = False

    @property
    def upper_bound(self) -> float:
        """A value that no policy's expected reward exceeds."""
        return self.value + self.grid_margin

    def get_display_summary(self) -> DisplaySummary:
        value_label = "Optimum" if self.exact else "Optimum, on a grid" if self.near else "Upper bound"
        return DisplaySummary(
            "DP's solution",
            {value_label: f"{self.value:,.4f}"} | self.policy.get_display_summary().rows,
            (self.note, self.bound_note),
        )


def select_best_solution(mdp: PricingMDP, solutions: Sequence[Solution], compute_budget: ComputeBudget) -> Solution:
    """Return the best policy among `solutions` and a fixed-price baseline, with the least of the upper bounds."""
    tightest = min(solutions, key=lambda solution: solution.value)
    fixed_price_policy = optimize_fixed_prices(
        mdp,
        INTERACTIVE_BUDGET._replace(max_solve_work=compute_budget.max_solve_work, max_cells=compute_budget.max_cells),
    )[0]
    baseline = Solution(
        tightest.value, fixed_price_policy, False, "Keeps fixed prices: no plan that was in reach earns more."
    )
    candidates = [*solutions, baseline]
    # A small sample eliminates the clearly inferior candidates, and usually leaves one.
    evaluations = [
        evaluate_policy(mdp, candidate.policy, _SCREENING_BUDGET, seed=_VALIDATION_SEED) for candidate in candidates
    ]
    best_evaluation = max(evaluations, key=lambda evaluation: evaluation.expected_reward)
    differences = map(best_evaluation.estimate_reward_difference, evaluations)
    unobserved_cost = _bound_unobserved_miss_cost(mdp, best_evaluation.seasons)
    finalists = [
        candidate
        for candidate, difference in zip(candidates, differences, strict=True)
        if difference.value <= 2 * difference.margin + unobserved_cost
    ]
    best = (
        max(finalists, key=lambda candidate: compute_validation_reward(mdp, candidate))
        if len(finalists) > 1
        else finalists[0]
    )
    has_small_gap = _compute_excess_gap(tightest.value, best_evaluation) < -best_evaluation.margin
    return replace(best, value=tightest.value, bound_note=tightest.bound_note, has_small_gap=bool(has_small_gap))


def _bound_unobserved_miss_cost(mdp: PricingMDP, season_count: int | None) -> float:
    """Bound the expected cost of target misses that n seasons do not show, by the rule of three (p <= 3 / n)."""
    shortfall = mdp.revenue_std * mdp.dynamics.typology_count
    return (
        3 / season_count * sum(target.fee + target.penalty * shortfall for target in mdp.dynamics.targets)
        if season_count
        else 0.0
    )


def compute_validation_reward(mdp: PricingMDP, solution: Solution) -> float:
    return evaluate_policy(mdp, solution.policy, INTERACTIVE_BUDGET, seed=_VALIDATION_SEED).expected_reward


def has_large_gap(mdp: PricingMDP, solution: Solution) -> bool:
    """Return whether the estimated gap from the policy to the bound exceeds `MAX_ACCEPTED_GAP`."""
    if solution.exact or solution.near or solution.has_small_gap:
        return False
    for budget in (_SCREENING_BUDGET, INTERACTIVE_BUDGET):
        evaluation = evaluate_policy(mdp, solution.policy, budget, seed=_VALIDATION_SEED)
        if abs(excess_gap := _compute_excess_gap(solution.value, evaluation)) > evaluation.margin:
            break
    return excess_gap > 0


def _compute_excess_gap(bound: float, evaluation: Evaluation) -> float:
    scale = max(abs(evaluation.expected_reward), evaluation.expected_revenue / 4)
    return bound - evaluation.expected_reward - MAX_ACCEPTED_GAP * scale
