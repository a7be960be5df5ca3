"""An evaluated policy and its optimality gap."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

lazy import pandas as pd

from pricing.dp.approximate.fixed_price import optimize_fixed_prices
from pricing.editing.naming import format_market_name, get_full_name
from pricing.evaluation.learning_regret import RegretCurve
from pricing.evaluation.policy_evaluation import Estimate, Evaluation, evaluate_policy
from pricing.methods.base import Learner, Method
from pricing.methods.custom.decorators import ExternalPolicyMethod
from pricing.methods.registry import FIXED_PRICE, find_method
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.formatting import format_number
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.rl.agent import Agent
from pricing.rl.storage import StoredAgent, build_stored_agent
from pricing.runs.regret import measure_regret
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import ComputeBudget
from pricing.utils.display import Displayable, DisplaySummary
from pricing.utils.errors import InputError

# A relative gap is not reported if the optimum is below this fraction of the maximum revenue.
_MIN_OPTIMUM_SHARE = 0.01
APPROXIMATE_DP_TITLE, BELOW_FIXED_PRICE_WARNING = "Approximate DP", "Earns less than a fixed price."
BELIEF_DP_TITLE, NEAR_OPTIMAL_TITLE = "Belief DP", "Near-optimal DP"
_MIN_DIFFERENCE_SHARE = 1e-4  # fraction of the maximum revenue


@dataclass(frozen=True, eq=False)
class ReferenceValue:
    value: float
    is_optimum: bool  # if False, `value` is an upper bound on the optimum
    exact: bool  # False for an optimum computed on a fine grid
    policy_reward: float | None = None  # expected reward of DP's policy, if it was evaluated
    rewards: FloatArray | None = None  # that policy's reward in each season, if simulated
    grid_margin: float = 0.0  # the amount by which the optimum can exceed a `value` from a fine grid


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayable):
    """A method's policy, its evaluation on a scenario, and its gap to the optimum. `pricing.run` returns one.

    Attributes
    ----------
    implementation : Method
        The method that produced the policy. `method` is its name.
    scenario : Scenario
        The scenario on which the policy was evaluated.
    config : RunConfig
        The episode budget, seed, compute budget and options of the run.
    method_output : MethodOutput
        The policy, with the episodes and seconds used to produce it.
    evaluation : Evaluation
        The policy's expected reward and distributions under the true demand.
    reference : ReferenceValue
        The optimal expected reward, or an upper bound on it.
    label : str
        If not empty, it replaces the method's title.
    learnt_on : Scenario or None
        The training scenario, if the policy was produced without new data from `scenario`.
    """

    implementation: Method
    scenario: Scenario
    config: RunConfig
    method_output: MethodOutput
    evaluation: Evaluation
    reference: ReferenceValue
    label: str = ""
    learnt_on: Scenario | None = None

    @property
    def method(self) -> str:
        return self.implementation.name

    @property
    def name(self) -> str:
        """The display name, independent of the scenario."""
        return self.label or self.implementation.title

    @property
    def is_reference(self) -> bool:
        """Whether this is DP's result for `scenario` itself. A DP policy for another scenario is not the reference."""
        return self.implementation.is_reference and not self.frozen

    @cached_property
    def frozen(self) -> bool:
        """Whether the policy was trained on another scenario, with no data from this one."""
        return self.learnt_on is not None and self.learnt_on.fingerprint != self.scenario.fingerprint

    @property
    def title(self) -> str:
        if self.is_reference and not self.reference.is_optimum:
            return APPROXIMATE_DP_TITLE
        if self.is_reference and not self.reference.exact:
            return BELIEF_DP_TITLE if self.scenario.world.has_latent_level else NEAR_OPTIMAL_TITLE
        return f"Frozen {self.name}" if self.frozen else self.name

    @property
    def exact(self) -> bool:
        """Whether the evaluation is exact and, for the reference, the solution is exact too."""
        return self.evaluation.exact and (not self.is_reference or self.reference.exact)

    @property
    def policy(self) -> Policy:
        return self.method_output.policy

    @cached_property
    def shortfall(self) -> Estimate | None:
        """The expected reward lost against DP's policy, or None if that was not evaluated.

        Simulations of equal length are paired by common random numbers.
        """
        evaluation, reference = self.evaluation, self.reference
        if reference.policy_reward is None:
            return None
        if evaluation.exact or evaluation.rewards is None or reference.rewards is None:
            return Estimate(reference.policy_reward - evaluation.expected_reward, evaluation.margin)
        if len(evaluation.rewards) != len(reference.rewards):
            ci_half_width = math.hypot(evaluation.margin, Estimate.from_sample_mean(reference.rewards).margin)
            return Estimate(reference.policy_reward - evaluation.expected_reward, ci_half_width)
        return Estimate.from_sample_mean(reference.rewards - evaluation.rewards)

    @property
    def reward(self) -> Estimate:
        """The lowest-variance estimate of the expected reward, capped at the reference value."""
        evaluation, reference = self.evaluation, self.reference
        if evaluation.exact:
            return Estimate(evaluation.expected_reward)
        value, ci_half_width = evaluation.expected_reward, evaluation.margin
        if self.shortfall and reference.is_optimum:
            value, ci_half_width = reference.value - self.shortfall.value, self.shortfall.margin
        elif self.shortfall:
            value = min(value + self.shortfall.value, reference.value) - self.shortfall.value
        return Estimate(float(min(value, reference.value)), ci_half_width)

    @property
    def gap(self) -> float:
        """The reference value minus `reward`, in currency units. It has the confidence interval of `reward`."""
        if self.is_reference and self.reference.is_optimum:
            return 0.0
        gap = self.reference.value - self.reward.value
        return 0.0 if abs(gap) < 1e-10 * abs(self.reference.value) else gap

    @property
    def gap_share(self) -> float | None:
        """`gap` as a fraction of the reference value, or None if that value is near or below zero."""
        is_meaningful = self.reference.value > _MIN_OPTIMUM_SHARE * self.scenario.dynamics.max_revenue
        return self.gap / self.reference.value if is_meaningful else None

    @cached_property
    def _regret_curve(self) -> RegretCurve | None:
        record = self.method_output.episode_record
        if not record or self.frozen:
            return None
        return measure_regret(self.scenario, record, self.config.compute_budget, self.reference.policy_reward is None)

    @property
    def learning_regret(self) -> float | None:
        """The expected reward lost against the optimum over the episodes played, computed on first access.

        It is None if this run played no episode on `scenario`: for a planner, a stored agent or a frozen policy.
        """
        return float(curve.regret[-1]) if (curve := self._regret_curve) else None

    @property
    def learning_curve(self) -> pd.DataFrame | None:
        """The cumulative `regret` by `episodes`, from episode 1, or None if `learning_regret` is None."""
        curve = self._regret_curve
        return pd.DataFrame({"episodes": curve.episodes, "regret": curve.regret}) if curve else None

    @property
    def learning_regret_note(self) -> str:
        """What `learning_regret` is measured from, or "" if it is the exact sum of V*(s) - Q*(s, a)."""
        return curve.note if (curve := self._regret_curve) else ""

    @cached_property
    def below_fixed_price(self) -> bool:
        """Whether the best constant prices earn significantly more."""
        if self.is_reference or self.method == FIXED_PRICE.name or not self.gap:
            return False
        difference = self.evaluate_fixed_price().evaluation.estimate_reward_difference(self.evaluation)
        return difference.value > difference.margin + _MIN_DIFFERENCE_SHARE * self.scenario.dynamics.max_revenue

    def evaluate_fixed_price(self) -> Result:
        """Return the result of the best constant prices, with the same scenario and reference value."""
        output, evaluation = _evaluate_fixed_price(self.scenario, self.config.compute_budget)
        return Result(FIXED_PRICE, self.scenario, self.config, output, evaluation, self.reference)

    @property
    def origin(self) -> str:
        """A sentence that states the source of the policy's demand information."""
        method = self.implementation
        if self.learnt_on is not None:
            market = format_market_name(self.learnt_on, reference=self.scenario)
            if not isinstance(method, Learner):
                return f"Planned for {market}."
            training_summary = format_training_data(self.method_output, self.config)
            return f"{'Trained' if method.is_slow else 'Fitted'} on {market}: {training_summary}."
        if isinstance(method, ExternalPolicyMethod):
            return "Given ready-made."
        if isinstance(method, Learner):
            return f"Learnt from {self.method_output.episodes_used:,} episodes here."
        return "Knows all but the season's level." if self.scenario.world.has_latent_level else "Knows the true demand."

    @property
    def caveat(self) -> str:
        """All qualifications of the figures, for display outside the result's card."""
        return f"{self.method_caveat} {BELOW_FIXED_PRICE_WARNING * self.below_fixed_price}".strip()

    @property
    def method_caveat(self) -> str:
        simulated = "" if self.evaluation.exact else f"Simulated on {self.evaluation.seasons:,} seasons."
        if simulated and not self.reference.is_optimum and self.evaluation.expected_reward > self.reference.value:
            simulated += " Capped at the bound."
        if simulated and self.is_reference and self.reference.is_optimum and not self.reference.exact:
            simulated = f"Its charts are from {self.evaluation.seasons:,} seasons."
        notes = self.method_output.note, self.implementation.get_caveat(self.scenario), simulated
        return " ".join(filter(None, [self.origin if self.learnt_on else "", *notes]))

    def get_display_summary(self) -> DisplaySummary:
        scenario, output, reference = self.scenario, self.method_output, self.reference
        rows = self.evaluation.format_reward_breakdown()
        if scenario.discount < 1:
            rows["  discount"] = f"{scenario.discount:g} a period, in all of these"
        rows["Optimum" if reference.is_optimum else "Upper bound"] = f"{reference.value:,.4f}"
        share = "" if self.gap_share is None else f" ({self.gap_share:.3%})"
        rows["Gap"] = f"{self.gap:,.4f}" + f" +/- {self.reward.margin:,.4f}" * bool(self.reward.margin) + share
        for target, probability in zip(scenario.dynamics.targets, self.evaluation.probability_met, strict=True):
            rows[f"Target, period {target.period}"] = (
                f"{format_number(target.revenue)} is met {probability:.1%} of the time"
            )
        if self.learning_regret is not None:
            rows["Learning regret"] = f"{self.learning_regret:,.4f}"
        rows |= {"Episodes used": f"{output.episodes_used:,}", "Seconds": f"{output.elapsed_seconds:.3f}"}
        knowledge_suffix = (
            ""
            if isinstance(self.implementation, Learner | ExternalPolicyMethod) or self.frozen
            else ", told the true demand"
        )
        notes = (
            self.origin if self.learnt_on else output.note,
            self.implementation.get_caveat(scenario),
            BELOW_FIXED_PRICE_WARNING * self.below_fixed_price,
            self.learning_regret_note,
        )
        return DisplaySummary(
            f"{self.title} on {get_full_name(scenario) or 'the scenario'}{knowledge_suffix}", rows, notes
        )

    def to_summary(self) -> dict[str, Any]:
        """Return the figures that `pricing run --json` prints.

        Returns
        -------
        dict
            JSON-serialisable values, with amounts in currency units. docs/library.md defines the keys.
        """
        evaluation, solution = self.evaluation, self.method_output.solution
        return {
            "method": self.method,
            "expected_reward": evaluation.expected_reward,
            "expected_revenue": evaluation.expected_revenue,
            "expected_cost": evaluation.expected_cost,
            "expected_salvage": evaluation.expected_salvage,
            "expected_penalty": evaluation.expected_penalty,
            "probability_met": list(evaluation.probability_met),
            "exact": self.exact,
            "evaluation_exact": evaluation.exact,
            "solution_exact": solution.exact if solution else None,
            "reward_margin": evaluation.margin,
            "upper_bound": self.reference.value + self.reference.grid_margin,
            "bound_is_optimum": self.reference.is_optimum,
            "gap": self.gap,
            "gap_margin": self.reward.margin,
            "gap_share": self.gap_share,
            "below_fixed_price": self.below_fixed_price,
            "episodes_used": self.method_output.episodes_used,
            "learning_regret": self.learning_regret,
            "learning_regret_note": self.learning_regret_note,
            "seconds": self.method_output.elapsed_seconds,
            "note": self.origin if self.frozen else self.method_output.note,
        }

    def stored_agent(self) -> StoredAgent:
        """Return the trained agent with its metadata, for saving with `to_bytes`.

        Returns
        -------
        StoredAgent

        Raises
        ------
        InputError
            If the policy is not a built-in method's network, or is the generalist.
        """
        policy, config, output = self.policy, self.config, self.method_output
        if not isinstance(policy, Agent) or policy.context is not None or self.implementation.is_user_defined:
            raise InputError(f"The method {self.method} trains no agent to save.")
        return store_agent(self.method, self.scenario, config, output)


def format_training_data(output: MethodOutput, config: RunConfig, seed: int | None = None) -> str:
    """Return text such as '2,000 episodes after 400 elsewhere, seed 1, gamma = 0.9'."""
    earlier_text = f" after {output.prior_episodes:,} elsewhere" if output.prior_episodes else ""
    options_text = "".join(f", {name} = {value}" for name, value in config.options.items())
    return f"{output.episodes_used:,} episodes{earlier_text}{f', seed {seed}' * (seed is not None)}{options_text}"


class TrainedMethod(NamedTuple):
    """A method's output for one scenario. Unlike a `StoredAgent`, it may contain code, so it has no file format."""

    implementation: Method
    scenario: Scenario
    config: RunConfig
    method_output: MethodOutput


def to_trained_method(source: TrainedMethod | StoredAgent | Result) -> TrainedMethod:
    if not isinstance(source, StoredAgent):
        return TrainedMethod(
            source.implementation,
            getattr(source, "learnt_on", None) or source.scenario,
            source.config,
            source.method_output,
        )
    metadata = source.description
    output = MethodOutput(
        source.agent, metadata.episodes_used, metadata.seconds, prior_episodes=metadata.earlier_episodes
    )
    return TrainedMethod(find_method(metadata.method), source.scenario, RunConfig(options=metadata.options), output)


@lru_cache(maxsize=4)
def _evaluate_fixed_price(scenario: Scenario, compute_budget: ComputeBudget) -> tuple[MethodOutput, Evaluation]:
    policy = optimize_fixed_prices(scenario.world, compute_budget)[0]
    return MethodOutput(policy), evaluate_policy(scenario.world, policy, compute_budget)


def store_agent(method: str, scenario: Scenario, config: RunConfig, output: MethodOutput) -> StoredAgent:
    assert isinstance(output.policy, Agent)
    run_settings = {"episodes": config.episodes, "seed": config.seed, "options": config.options}
    usage = {"episodes_used": output.episodes_used, "seconds": output.elapsed_seconds}
    return build_stored_agent(output.policy, scenario, method=method, **run_settings, **usage)
