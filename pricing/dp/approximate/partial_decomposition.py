"""Partial decomposition, for revenue variance that is concentrated in a few high-priced typologies (the core).

The Lagrangian policy's normal approximation is then inaccurate. So the core is solved with joint tables, with the
targets reduced by the expected revenue of the other typologies (the fringe). Reducing them by the fringe's maximum
revenue, and adding the fringe's optimal value, gives an upper bound.
"""

import math

import numpy as np

from pricing.dp.cost_model import TableConfig, choose_table_config
from pricing.dp.exact.joint import solve_joint_tables
from pricing.evaluation.rollouts import sample_trajectories
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

MAX_CORE_SIZE, MIN_RISK = 4, 0.6
_SEASON_COUNT, _SEED = 200, 1_000_037


class PartialDecompositionPolicy(Policy):
    markov = True

    def __init__(
        self,
        dynamics: Dynamics,
        core: list[int],
        core_policy: Policy,
        fringe_policy: Policy,
        fringe_revenue: FloatArray,
    ) -> None:
        self.dynamics, self.core, self.core_policy, self.fringe_policy = dynamics, core, core_policy, fringe_policy
        self.fringe_revenue = fringe_revenue  # [T + 1]: expected by the start of each period

    def choose(self, states: States) -> IntArray:
        action = self.fringe_policy.choose(states)
        local_states = self._convert_states(states)
        core_dynamics = self.core_policy.dynamics
        # The fringe's deviation from its expected revenue is added to the core's revenue.
        ticks = core_dynamics.to_fractional_ticks(
            np.maximum(local_states.revenue - self.fringe_revenue[local_states.period - 1], 0)
        )
        action[:, self.core] = self.core_policy.choose(
            core_dynamics.make_states(
                local_states.period,
                local_states.stock[:, self.core],
                ticks,
                local_states.constraint_state[:, self.core],
            )
        )
        return action


def solve_partial_decomposition(
    mdp: PricingMDP, fringe_policy: Policy
) -> tuple[float, PartialDecompositionPolicy] | None:
    """Return an upper bound and a policy whose fringe follows `fringe_policy`.

    Return None if no core that is fast to solve holds more than `MIN_RISK` of the revenue variance.
    """
    dynamics = mdp.dynamics
    # Approximate the variance of each typology's total revenue.
    variances = np.minimum(dynamics.inventory, mdp.rates.mean(axis=2).sum(axis=0)) * dynamics.prices.mean(axis=1) ** 2
    order = np.argsort(-variances, kind="stable").tolist()
    for core_size in range(min(MAX_CORE_SIZE, dynamics.typology_count // 2), 0, -1):
        core, fringe = sorted(order[:core_size]), sorted(order[core_size:])
        if variances[core].sum() <= MIN_RISK * variances.sum():
            break
        if not (table_config := _choose_fine_table_config(_build_sub_mdp(mdp, core, np.zeros(dynamics.horizon + 1)))):
            continue
        fringe_revenue = _estimate_cumulative_revenue(mdp, fringe_policy, fringe)
        max_fringe_revenue = np.full(dynamics.horizon + 1, dynamics.inventory[fringe] @ dynamics.prices[fringe, -1])
        core_policy = solve_joint_tables(_build_sub_mdp(mdp, core, fringe_revenue), table_config.axis)[1]
        bound = solve_joint_tables(_build_sub_mdp(mdp, core, max_fringe_revenue), table_config.axis)[0]
        bound += solve_joint_tables(
            _build_sub_mdp(mdp.with_targets(()), fringe, max_fringe_revenue), table_config.axis
        )[0]
        return bound, PartialDecompositionPolicy(dynamics, core, core_policy, fringe_policy, fringe_revenue)
    return None


def _choose_fine_table_config(mdp: PricingMDP) -> TableConfig | None:
    table_config = choose_table_config(mdp, INTERACTIVE_BUDGET.limit_to_quick_work())
    return (
        table_config if table_config and table_config.group_count == 1 and not table_config.is_underresolved else None
    )


def _estimate_cumulative_revenue(mdp: PricingMDP, policy: Policy, members: list[int]) -> FloatArray:
    steps = list(sample_trajectories(mdp, policy, _SEASON_COUNT, _SEED))
    stock = np.array([step.states.stock for step in steps])
    prices = mdp.dynamics.prices[mdp.dynamics.typology_indexes, np.array([step.action for step in steps[:-1]])]
    period_revenue = ((stock[:-1] - stock[1:]) * prices)[:, :, members].sum(axis=2).mean(axis=1)
    return np.append(0, period_revenue.cumsum())


def _build_sub_mdp(mdp: PricingMDP, members: list[int], external_revenue: FloatArray) -> PricingMDP:
    """Return the MDP of the typologies `members`, with each target reduced by `external_revenue` [T + 1]."""
    sub_mdp, targets = mdp.select_typologies(members), []
    for target in mdp.dynamics.targets:
        residual = max(target.revenue - float(external_revenue[target.period]), 0.0)
        ticks = min(math.ceil(as_fraction(residual) / sub_mdp.dynamics.tick), target.ticks)
        targets.append(target._replace(revenue=residual, ticks=ticks))
    return sub_mdp.with_targets(tuple(targets))
