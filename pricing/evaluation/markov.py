"""Test of whether a policy is a deterministic function of the state, as exact evaluation and policy tables assume."""

from collections.abc import Iterator

import numpy as np

from pricing.evaluation.rollouts import TrajectoryStep, choose_season_count, propagate_distribution, sample_trajectories
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

PROBE_ACTION_COUNT, MIN_SEASONS, REPEATED_CALLS = 10_000, 20, 500
_PROBE_SEED = 1_000_033


def is_markov(mdp: PricingMDP, policy: Policy) -> bool:
    """Return `policy.markov` if it is set; otherwise query the same states again and compare the actions.

    A stochastic or stateful policy then returns different actions.
    """
    if policy.markov is not None:
        return policy.markov
    return all(_is_action_repeated(policy, step, rows) for step, rows in _generate_probes(mdp, policy))


def _generate_probes(mdp: PricingMDP, policy: Policy) -> Iterator[tuple[TrajectoryStep, slice]]:
    dynamics, reversed_rows = mdp.dynamics, slice(None, None, -1)
    season_count = max(PROBE_ACTION_COUNT // (dynamics.horizon * dynamics.typology_count), MIN_SEASONS)
    *steps, _ = sample_trajectories(mdp, policy, season_count, _PROBE_SEED)
    # Query in reverse order, then forward from the second period: state left by the previous call is wrong in at least
    # one order.
    yield from ((step, reversed_rows) for step in [*steps[:0:-1], *steps[1::2], steps[0]])
    # One random draw may be shared by a whole batch or season, which only many calls reveal.
    yield from ((step, slice(2)) for step in steps * (REPEATED_CALLS // dynamics.horizon))
    if choose_season_count(mdp, INTERACTIVE_BUDGET) is None and not policy.reads_history:
        # Include the low-probability states.
        yield from ((step, reversed_rows) for step in propagate_distribution(mdp, policy) if step.action is not None)


def _is_action_repeated(policy: Policy, step: TrajectoryStep, rows: slice) -> bool:
    repeated_action = policy.select_action(step.states.take(rows))
    return step.action is not None and np.array_equal(repeated_action, step.action[rows])
