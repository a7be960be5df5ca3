"""Contextual PPO agents, which observe the demand parameters, the target and mu, and need no retraining.

Each agent supports one preset's structure, and is trained on markets sampled from its slider ranges.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pricing.editing.naming import format_market_name
from pricing.editing.parameters import Parameter, format_parameter_label, get_parameters
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.methods.base import Planner
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.files import load_scenario
from pricing.model.market import Market
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.rl.agent import Agent
from pricing.rl.storage import load_bundled_agent
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

GENERALIST_NAME = "ppo-generalist"
GENERALIST_PRESETS = ("env1", "env2", "env3", "env4")
_CONTEXT_NAMES = ("alpha", "beta", "growth", "revenue", "penalty")
_BETA_SHAPES = {"alpha": (0.7, 1), "beta": (1, 0.7), "penalty": (1, 0.75)}  # for sampling within a range
# A target with multiplier lambda makes a unit earn (1 + lambda) p - c, so only a share of c belongs in the price.
COST_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
_SELECTION_SEED = 1_000_081


class MarketContext(NamedTuple):
    """The parameters that vary within a preset: [B, K] for demand, and [B, targets] for the others."""

    alpha: FloatArray
    beta: FloatArray
    growth: FloatArray
    revenue: FloatArray
    penalty: FloatArray


def list_context_parameters(scenario: Scenario) -> list[Parameter]:
    return [parameter for parameter in get_parameters(scenario).values() if parameter.path[-1] in _CONTEXT_NAMES]


def _build_context(context_parameters: list[Parameter], values: FloatArray) -> MarketContext:
    return MarketContext(
        *(values[:, [parameter.path[-1] == name for parameter in context_parameters]] for name in _CONTEXT_NAMES)
    )


def _encode_context(dynamics: Dynamics, context: MarketContext) -> FloatArray:
    """Return `context` as normalised network inputs."""
    alpha, beta, growth, revenue, penalty = context
    low, high = dynamics.prices[:, 0], dynamics.prices[:, -1]
    choke_price = alpha / np.maximum(beta, 1e-9)
    demand_per_unit = alpha * dynamics.horizon * (1 + growth / 2) / np.maximum(dynamics.inventory, 1)

    def normalize_price(price: FloatArray) -> FloatArray:
        return np.clip(2 * (price - low) / (high - low) - 1, -2, 2)

    # Under linear demand, half the choke price maximises one period's revenue, and the clearing price makes expected
    # demand equal the inventory.
    clearing_price = choke_price * (1 - 1 / np.maximum(demand_per_unit, 0.5))
    demand_features = [
        np.log(demand_per_unit + 0.1) - 1.5,
        normalize_price(choke_price),
        normalize_price(choke_price / 2),
        normalize_price(clearing_price),
        growth / 2 - 0.5,
    ]
    return np.hstack([*demand_features, 3 * revenue / dynamics.max_revenue - 1, np.log1p(penalty) - 2])


class RandomizedMarket(Market):
    """A market that samples new parameters of the preset for each season (domain randomisation)."""

    def __init__(self, preset: Scenario, seed: int) -> None:
        super().__init__(preset.world, seed)
        self._parameters = list_context_parameters(preset)
        self.start_episodes(1)

    def start_episodes(self, seasons: int) -> States:
        low, high = np.array([(parameter.low, parameter.high) for parameter in self._parameters]).T
        # Low demand with a high penalty is the hardest to learn and has the lowest reward, so it is oversampled.
        beta_shapes = np.array([_BETA_SHAPES.get(str(parameter.path[-1]), (1, 1)) for parameter in self._parameters])
        range_fractions = self._rng.beta(beta_shapes[:, 0], beta_shapes[:, 1], (seasons, len(low)))
        self._context = context = _build_context(self._parameters, low + range_fractions * (high - low))
        dynamics = self._mdp.dynamics
        targets = [
            target._replace(revenue=revenue, penalty=penalty, ticks=np.ceil(revenue / float(dynamics.tick)))
            for target, revenue, penalty in zip(dynamics.targets, context.revenue.T, context.penalty.T, strict=True)
        ]
        self.dynamics = replace(dynamics, targets=tuple(targets))
        self._context_features = _encode_context(dynamics, context)
        return super().start_episodes(seasons)

    def get_context_features(self) -> FloatArray:
        return self._context_features

    def _compute_rates(self, states: States, action: IntArray) -> FloatArray:
        context, prices = self._context, self.dynamics.prices[self.dynamics.typology_indexes, action]
        trend = 1 + context.growth * states.period / self.dynamics.horizon
        return np.maximum(context.alpha - context.beta * prices, 0) * trend


class MarkupPolicy(Policy):
    """Applies an agent that was trained without costs to a market with unit `costs` [K].

    At a markup m over a cost c, linear demand is (alpha - beta c) - beta m. The agent chooses m in that market, and
    the policy charges the grid price nearest to m + c.
    """

    tabular, markov = False, True

    def __init__(self, agent: Agent, context: MarketContext, costs: FloatArray) -> None:
        self.dynamics, self.separable = agent.dynamics, agent.separable
        markup_context = context._replace(alpha=np.maximum(context.alpha - context.beta * costs, 0))
        self.agent = replace(agent, context=_encode_context(self.dynamics, markup_context))
        prices = self.dynamics.prices
        self._price_indexes = abs((prices + costs[:, None])[:, :, None] - prices[:, None]).argmin(axis=2)

    def choose(self, states: States) -> IntArray:
        return self._price_indexes[self.dynamics.typology_indexes, self.agent.choose(states)]


class GeneralistPlanner(Planner):
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        return _load_generalist(scenario)


def _load_generalist(scenario: Scenario) -> MethodOutput:
    """Return the bundled agent for the structure of `scenario`, without training."""
    context_parameters, dynamics = list_context_parameters(scenario), scenario.dynamics
    for preset_name in GENERALIST_PRESETS:
        preset, stored_agent = load_scenario(preset_name), load_bundled_agent(preset_name, GENERALIST_NAME)
        has_same_paths = [parameter.path for parameter in context_parameters] == [
            parameter.path for parameter in list_context_parameters(preset)
        ]
        is_linear = all(typology.demand.kind == "linear" for typology in scenario.typologies)
        if has_same_paths and is_linear and not stored_agent.agent.describe_incompatibility(dynamics):
            break
    else:
        raise InputError(
            "The generalist supports only the shapes of Env 1 to 4: their prices and number of targets, "
            "with linear demand and growth."
        )
    context = _build_context(context_parameters, np.array([[parameter.value for parameter in context_parameters]]))
    # The agent was trained without price rules or effects, so it does not observe them. They still apply.
    observed_dynamics = replace(
        dynamics.with_rivals(False), constraints=preset.dynamics.constraints, keeps_history=False
    )
    agent = replace(stored_agent.agent, dynamics=observed_dynamics, context=_encode_context(dynamics, context))
    preset_parameters = get_parameters(preset)

    def is_out_of_range(parameter: Parameter) -> bool:
        if (preset_parameter := preset_parameters.get(parameter.path)) is None:
            return False
        return (
            not preset_parameter.low <= parameter.value <= preset_parameter.high
            if parameter.path[-1] in _CONTEXT_NAMES
            else parameter.value != preset_parameter.value
        )

    out_of_range_labels = [
        format_parameter_label(scenario, parameter)
        for parameter in get_parameters(scenario).values()
        if is_out_of_range(parameter)
    ]
    out_of_range_labels += ["price rules"] * (not dynamics.constraints.is_unconstrained) + ["limited customers"] * bool(
        scenario.world.customers.any()
    )
    note = f"Trained across the slider ranges of {format_market_name(preset)}."
    if out_of_range_labels:
        note += f" Outside them: {'; '.join(out_of_range_labels)}."
    if not dynamics.unit_cost.any():
        return MethodOutput(agent, stored_agent.description.episodes_used, note=note)
    policies = {share: MarkupPolicy(agent, context, share * dynamics.unit_cost) for share in COST_SHARES}
    evaluations = {
        share: evaluate_policy(scenario.world, policies[share], INTERACTIVE_BUDGET, seed=_SELECTION_SEED)
        for share in COST_SHARES
    }
    best_share = max(COST_SHARES, key=lambda share: evaluations[share].expected_reward)
    note += f" It prices as a markup over {best_share:.0%} of the unit cost, the share that earns most here."
    return MethodOutput(policies[best_share], stored_agent.description.episodes_used, note=note)
