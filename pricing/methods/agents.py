"""DQN, A2C and PPO as methods. Torch is imported only when one of them trains."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pricing.methods.base import Trainer
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.rl.hyperparameters import build_fine_tuning_settings, build_tuned_settings
from pricing.rl.importing import import_stable_baselines3
from pricing.rl.settings import Algorithm, Settings
from pricing.utils.errors import InputError
lazy from pricing.rl.resume import restore_policy
lazy from pricing.rl.training import train

MAX_CRITIC_WARMUP_EPISODES = 2000


@dataclass(frozen=True)
class AgentTrainer(Trainer):
    algorithm: Algorithm

    @property
    def has_prefix_runs(self) -> bool:
        return self.is_paper_variant and self.algorithm != "dqn"

    def build_settings(self, dynamics: Dynamics, episodes: int, options: dict[str, Any]) -> Settings:
        """Return the settings before `options` are applied."""
        if self.is_paper_variant:
            return Settings(self.algorithm)
        return build_tuned_settings(self.algorithm, dynamics, episodes, relabels=options.get("relabelling") != 0)

    def get_default_options(self, scenario: Scenario) -> dict[str, Any]:
        """Return the options for substitution, under which a typology's sales depend on the others' prices."""
        if not scenario.world.effects.substitution:
            return {}
        options: dict[str, Any] = {} if self.is_paper_variant else {"relabelling": 0}
        return options if self.algorithm == "dqn" else options | {"own_credit": False}

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        options = self.apply_default_options(scenario, config).options
        settings = self.build_settings(scenario.dynamics, config.episodes, options).apply_options(options)
        if settings.relabelling and (names := scenario.world.effects.names):
            raise InputError(
                f"relabelling: should be 0 with {' and '.join(names)}, as demand then depends on the state."
            )
        step_count = settings.compute_total_timesteps(config.episodes, scenario.horizon)
        if config.options.get("learning_starts", 0) >= step_count:
            raise InputError(
                f"learning_starts: should be below the budget's {step_count:,} steps, or nothing is learnt."
            )
        normalizes_advantage = (
            self.algorithm == "ppo" if settings.normalize_advantage is None else settings.normalize_advantage
        )
        if normalizes_advantage and config.episodes == scenario.horizon == 1 and not self.is_paper_variant:
            raise InputError("episodes: one step has no advantages to compare. Use at least 2 episodes.")
        if normalizes_advantage and settings.n_steps == settings.environments == 1:
            raise InputError(
                "n_steps: a rollout of one step has no advantages to compare. Increase n_steps or environments."
            )

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        step_count = config.episodes * scenario.horizon
        if not self.is_paper_variant:
            return float(2 * (step_count / 20_000 * max(scenario.dynamics.typology_count / 2, 1)) ** 0.5)
        return max(step_count, 8192) / 8500 if self.algorithm == "ppo" else step_count / 22_000

    def learn(self, market: Market, config: RunConfig) -> MethodOutput:
        import_stable_baselines3()

        # A stored agent has no critic, and PPO would degrade a good policy while a new critic is untrained.
        needs_critic = config.initial_agent and self.algorithm == "ppo" and not self.is_paper_variant
        warmup_episodes = min(config.episodes // 5, MAX_CRITIC_WARMUP_EPISODES) if needs_critic else 0
        episodes = config.episodes - warmup_episodes
        settings = self.build_settings(market.dynamics, episodes, config.options)
        settings = (build_fine_tuning_settings(settings) if config.initial_agent else settings).apply_options(
            config.options
        )
        initialize_model = None
        if config.initial_agent:
            initialize_model = partial(
                restore_policy,
                agent=config.initial_agent,
                market=market,
                settings=settings,
                season_count=warmup_episodes,
            )
        snapshot = train(market, settings, episodes, config.seed, config.callback, config.checkpoints, initialize_model)
        return MethodOutput(snapshot.agent, snapshot.episodes_used, snapshot.seconds)
