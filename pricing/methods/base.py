"""Base classes of methods: a planner receives the true demand model, and a learner only samples a market."""

import time
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.utils.errors import InputError


@dataclass(frozen=True)
class Method(ABC):
    name: str
    title: str
    colour: str  # from colour-blind-safe palettes; a paper variant has a lighter shade
    summary: str
    _: KW_ONLY
    is_user_defined: bool = False  # user-defined code can change without changing any cache key

    is_reference: ClassVar[bool] = False  # whether its result is the reference value for all other results
    is_slow: ClassVar[bool] = False  # whether a server runs it in a worker process, not on each slider change

    @property
    def is_paper_variant(self) -> bool:
        return self.name.endswith("-paper") and not self.is_user_defined

    @property
    def code_digest(self) -> str:
        """The digest of a user-defined method's code, or "" for a built-in method."""
        return ""

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        """Raise InputError for an unsupported scenario, option or budget, without running the method."""
        if config.options:
            raise InputError(f"The method {self.name} takes no options.")

    def get_caveat(self, scenario: Scenario) -> str:
        """Return the method's limitation in `scenario`, which holds for any of its runs, or ""."""
        return ""

    def transfer_output(
        self, output: MethodOutput, source_scenario: Scenario, dynamics: Dynamics, config: RunConfig
    ) -> MethodOutput:
        """Adapt `output` from `source_scenario` to another market's `dynamics`, without new data."""
        return output

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        """Return the approximate seconds of a run on two cores, calibrated by the benchmarks."""
        return 0.02 * scenario.dynamics.typology_count

    def run(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        start_time = time.perf_counter()
        self.validate_run(scenario, config)
        output = self._compute_output(scenario, config)
        return replace(output, elapsed_seconds=output.elapsed_seconds or time.perf_counter() - start_time)

    @abstractmethod
    def _compute_output(self, scenario: Scenario, config: RunConfig) -> MethodOutput: ...


class Planner(Method):
    @abstractmethod
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput: ...

    def _compute_output(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        return self.plan(scenario, config)


class Learner(Method):
    @property
    def has_prefix_runs(self) -> bool:
        """Whether a shorter run is an exact prefix of a longer run with the same seed."""
        return False


class BatchLearner(Learner):
    """A learner that samples many seasons in one batch, which a Gymnasium environment does not support."""

    @abstractmethod
    def learn(self, market: Market, config: RunConfig) -> MethodOutput: ...

    def get_default_options(self, scenario: Scenario) -> dict[str, Any]:
        """Return the option defaults that depend on `scenario`."""
        return {}

    def apply_default_options(self, scenario: Scenario, config: RunConfig) -> RunConfig:
        return replace(config, options=self.get_default_options(scenario) | config.options)

    def _compute_output(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        market = Market(scenario.world, config.seed)
        output = self.learn(market, self.apply_default_options(scenario, config))
        record = market.recorder.build_record()
        # A checkpoint of a longer run counts whole episodes, and this run must equal it.
        return replace(output, episode_record=record.truncate(output.episodes_used) if self.has_prefix_runs else record)


class Trainer(BatchLearner):
    """A learner whose policy is a neural network that can be saved to a file."""

    is_slow = True
