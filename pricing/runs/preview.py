"""A fast approximate result to display while a slow solve runs."""

from pricing.dp.approximate.decomposed import build_coarse_decomposed_policy
from pricing.dp.cost_model import MULTIPLICATIONS_PER_SECOND, estimate_separable_cost
from pricing.dp.solve import estimate_solve_runtime
from pricing.evaluation.policy_evaluation import Evaluation, evaluate_policy
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

SLOW_THRESHOLD_SECONDS, MAX_PREVIEW_SECONDS = 0.1, 0.6
PREVIEW_DRAWS = 60_000


def is_slow(scenario: Scenario) -> bool:
    """Return whether the estimated solve time at `INTERACTIVE_BUDGET` exceeds `SLOW_THRESHOLD_SECONDS`."""
    return estimate_solve_runtime(scenario.world, INTERACTIVE_BUDGET) > SLOW_THRESHOLD_SECONDS


def compute_preview(scenario: Scenario) -> Evaluation | None:
    """Simulate a coarse policy for a few hundred seasons. Return None if even that would be slow."""
    mdp = scenario.world
    # The coarse policy costs about a tenth of a full Lagrangian relaxation.
    if (
        estimate_separable_cost(mdp.steady_state, use_lagrangian=True)[0]
        > MAX_PREVIEW_SECONDS * MULTIPLICATIONS_PER_SECOND
    ):
        return None
    return evaluate_policy(
        mdp,
        build_coarse_decomposed_policy(mdp.steady_state),
        INTERACTIVE_BUDGET._replace(max_transitions=0, max_draws=PREVIEW_DRAWS),
    )
