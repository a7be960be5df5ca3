"""The bundled pretrained agents: selection for a scenario, and retraining."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from joblib import Parallel, delayed

from pricing.methods import generalist
from pricing.methods.registry import AGENT_METHOD_NAMES, METHODS
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.files import PAPER_PRESETS, PRESETS, load_scenario
from pricing.model.scenario import Scenario
from pricing.rl.agent import Agent
from pricing.rl.observation import check_joint_actions
from pricing.rl.settings import Settings
from pricing.rl.storage import StoredAgent, load_bundled_agent
from pricing.runs.results import store_agent
from pricing.runs.runner import run_method
from pricing.utils.errors import InputError
lazy from pricing.rl.training import train

# Each is (episodes, seeds). With several seeds, the agent with the median reward is bundled.
PAPER_PLAN, TUNED_PLAN, HYBRID_PLAN = (2000, range(10)), (200_000, range(1)), (2000, range(1))
GENERALIST_EPISODES = {"env1": 300_000, "env2": 5_000_000, "env3": 1_500_000, "env4": 1_000_000}
BUNDLED_METHODS = (*AGENT_METHOD_NAMES, "hybrid")
# The `flats` preset has too many joint actions for DQN, and `four-prices` is a benchmark for online learners.
_METHOD_OVERRIDES = {"flats": ("a2c", "ppo"), "four-prices": ()}


def is_bundled(preset: str, method: str) -> bool:
    if method == generalist.GENERALIST_NAME:
        return preset in generalist.GENERALIST_PRESETS
    return method in (
        BUNDLED_METHODS if preset in PAPER_PRESETS else _METHOD_OVERRIDES.get(preset, ("dqn", "a2c", "ppo"))
    )


def find_pretrained_agent(method: str, scenario: Scenario, opened: Scenario | None = None) -> StoredAgent:
    """Return the bundled agent trained on `scenario` if there is one, else the nearest compatible agent.

    If `scenario` is an edit of `opened`, the distance is to `opened`, so that moving a slider keeps the agent. Only
    adding the first target, removing the last, or an incompatible edit selects another.
    """
    if method not in BUNDLED_METHODS:
        raise InputError(f"No pre-trained agent is bundled for {method}. Choose from: {', '.join(BUNDLED_METHODS)}.")
    presets = _rank_presets(opened or scenario, bool(scenario.targets))
    candidates = [load_bundled_agent(name, method) for name in presets if is_bundled(name, method)]
    for stored in candidates:
        if not stored.agent.describe_incompatibility(scenario.dynamics):
            return stored
    if method.startswith("dqn"):
        check_joint_actions(scenario.dynamics)
    closest = min(
        candidates, key=lambda stored: stored.scenario.dynamics.typology_count != scenario.dynamics.typology_count
    )
    raise InputError(
        f"The pre-trained agent is incompatible: {closest.agent.describe_incompatibility(scenario.dynamics)}."
    )


@lru_cache(maxsize=32)
def _rank_presets(scenario: Scenario, has_targets: bool) -> list[str]:
    """Return the presets, nearest to `scenario` first. Those that agree with `has_targets` are preferred."""

    def get_demand_form(market: Scenario) -> tuple[str, bool]:
        demand = market.typologies[0].demand
        return demand.kind, demand.log_quadratic is None

    def compute_distance(name: str) -> tuple[bool, ...]:
        preset = load_scenario(name)
        has_other_objective = bool(preset.targets) != has_targets
        return (
            preset.fingerprint != scenario.fingerprint or has_other_objective,
            not set(preset.world.effects.names) <= set(scenario.world.effects.names),
            has_other_objective,
            not preset.world.has_effects,
            get_demand_form(preset) != get_demand_form(scenario),
        )

    return sorted(PRESETS, key=compute_distance)


def list_bundled_agents(methods: list[str], presets: list[str]) -> list[tuple[str, str]]:
    """Return the (preset, method) pairs that have a bundled agent, with the slowest to train first."""
    ordered_methods = sorted(methods, key=lambda name: name != generalist.GENERALIST_NAME)
    return [(preset, method) for method in ordered_methods for preset in presets if is_bundled(preset, method)]


def train_agents(pairs: list[tuple[str, str]]) -> Iterator[tuple[str, StoredAgent]]:
    """Train an agent for each (preset, method) on all cores, and yield it with its preset when it is done."""
    yield from Parallel(-1, return_as="generator_unordered")(delayed(_train_bundled_agent)(*pair) for pair in pairs)


def _train_bundled_agent(preset: str, method: str) -> tuple[str, StoredAgent]:
    scenario = load_scenario(preset)
    if method == generalist.GENERALIST_NAME:
        return preset, _train_generalist(scenario, GENERALIST_EPISODES[preset])
    episodes, seeds = (
        HYBRID_PLAN if method == "hybrid" else PAPER_PLAN if METHODS[method].is_paper_variant else TUNED_PLAN
    )
    results = [run_method(METHODS[method], scenario, RunConfig(episodes, seed), use_cache=False) for seed in seeds]
    results.sort(key=lambda result: result.evaluation.expected_reward)
    return preset, results[len(results) // 2].stored_agent()


def _train_generalist(scenario: Scenario, episodes: int) -> StoredAgent:

    settings = Settings(
        "ppo",
        tuned=True,
        environments=1000,
        reward_gain=4.5,
        shaping=True,
        # Under low demand few prices sell at all, and a large exploration std would not resolve them.
        first_spread=0.3,
        last_spread=0.06,
        learning_rate=1.5e-3,
        gamma=1.0,
        batch_size=1000,
        n_steps=scenario.horizon,
        gae_lambda=0.5,
        n_epochs=3,
        clip_range=0.15,
    )
    snapshot = train(generalist.RandomizedMarket(scenario, 0), settings, episodes, 0)
    assert isinstance(snapshot.agent, Agent)
    output = MethodOutput(replace(snapshot.agent, dynamics=scenario.dynamics), snapshot.episodes_used, snapshot.seconds)
    return store_agent(generalist.GENERALIST_NAME, scenario, RunConfig(episodes), output)
