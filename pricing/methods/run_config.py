"""The input and the output of a method's run."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pricing.dp.solution import Solution
from pricing.estimation.market_fit import MarketFit
from pricing.model.episode_record import EpisodeRecord
from pricing.model.policy import Policy
from pricing.rl.agent import Agent, SnapshotCallback
from pricing.utils.arrays import FloatArray
from pricing.utils.compute_budget import BATCH_BUDGET, ComputeBudget
from pricing.utils.errors import InputError, format_suggestion

MAX_EPISODES = 5_000_000
MAX_SEED = 2**31 - 1
PAPER_BUDGETS = (40, 100, 200, 400, 1000, 2000)


@dataclass(frozen=True)
class RunConfig:
    episodes: int = 2000
    seed: int = 0
    compute_budget: ComputeBudget = BATCH_BUDGET
    options: dict[str, Any] = field(default_factory=dict)
    callback: SnapshotCallback | None = (
        None  # receives a snapshot at each checkpoint, and returns False to stop training
    )
    checkpoints: Sequence[int] = ()
    initial_agent: Agent | None = None  # an agent of the same method, whose weights initialise training

    def __post_init__(self) -> None:
        if not 1 <= self.episodes <= MAX_EPISODES:
            raise InputError(f"episodes: should be from 1 to {MAX_EPISODES:,}, not {self.episodes}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"seed: should be from 0 to {MAX_SEED:,}, not {self.seed}.")

    def merge_options(self, **defaults: Any) -> dict[str, Any]:
        """Return `defaults` overridden by `options`. Raise InputError for an option that has no default."""
        for name in self.options.keys() - defaults.keys():
            raise InputError(f"Unknown option '{name}'. {format_suggestion(name, defaults)}")
        return defaults | self.options


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        name, separator, text = (part.strip() for part in pair.partition("="))
        if not separator:
            raise InputError(f"Write the option '{pair}' as NAME=VALUE.")
        try:
            options[name] = json.loads(text.lower())
        except ValueError:
            options[name] = text
    return options


@dataclass(frozen=True, eq=False)
class MethodOutput:
    """A method's policy and the metadata of its run, before evaluation."""

    policy: Policy
    episodes_used: int = 0
    elapsed_seconds: float = 0.0  # covers only fitting, solving or training
    solution: Solution | None = None
    fit: MarketFit | None = None
    note: str = ""
    prior_episodes: int = 0  # the episodes that the initial agent was trained for
    episode_record: EpisodeRecord | None = None  # the episodes that a learner played in this run
    # By episodes played: each typology's posterior, as `DemandPosterior.compute_season_band` gives it.
    demand_bands: dict[int, list[FloatArray]] = field(default_factory=dict)

    @classmethod
    def from_solution(cls, solution: Solution) -> MethodOutput:
        return cls(solution.policy, solution=solution, note=solution.note)
