"""The hybrid method: fit demand, imitate Fitted DP's policy, then fine-tune with PPO in the fitted simulator."""

import time
from dataclasses import replace
from functools import partial

from pricing.estimation.data_collection import check_budget
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.methods.base import Trainer
from pricing.methods.fitted import run_fitted_dp
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.rl.agent import Snapshot
from pricing.rl.hyperparameters import build_tuned_settings
from pricing.rl.importing import import_stable_baselines3
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError
lazy from pricing.rl.imitation import clone_behaviour, collect_demonstrations
lazy from pricing.rl.training import train

DEFAULT_FINE_TUNING_STEPS, MAX_FINE_TUNING_EPISODES, CHECKPOINT_COUNT = 200_000, 5_000_000, 4


class HybridTrainer(Trainer):
    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        _get_fine_tuning_episodes(scenario.dynamics, config)

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        return float(5 * max(scenario.dynamics.typology_count / 2, 1) ** 0.5)

    def learn(self, market: Market, config: RunConfig) -> MethodOutput:
        return _imitate_and_fine_tune(market, config)


def _get_fine_tuning_episodes(dynamics: Dynamics, config: RunConfig) -> int:
    check_budget(dynamics, config.episodes)
    episodes = config.merge_options(practice=max(DEFAULT_FINE_TUNING_STEPS // dynamics.horizon, 100))["practice"]
    if not isinstance(episodes, int) or not 1 <= episodes <= MAX_FINE_TUNING_EPISODES:
        raise InputError(
            f"practice: should be a whole number of episodes from 1 to {MAX_FINE_TUNING_EPISODES:,}, not {episodes!r}."
        )
    return episodes


def _imitate_and_fine_tune(market: Market, config: RunConfig) -> MethodOutput:
    import_stable_baselines3()

    start_time = time.perf_counter()
    episodes = _get_fine_tuning_episodes(market.dynamics, config)
    fitted_output = run_fitted_dp(market, RunConfig(config.episodes, config.seed, INTERACTIVE_BUDGET))
    assert fitted_output.fit
    # The observation must match the real market's, even where the fitted model does not use a feature.
    mdp = replace(fitted_output.fit.build_mdp(market.dynamics), dynamics=market.dynamics)
    # The initial policy is already good, so exploration noise and learning rate are far below the defaults.
    default_settings = build_tuned_settings("ppo", mdp.dynamics, episodes, relabels=False)
    conservative_settings = replace(
        default_settings, first_spread=0.1, last_spread=0.07, learning_rate=1e-4, n_epochs=2
    )
    settings = replace(conservative_settings, width=128, own_credit=False, sharpness=1.0, weight_decay=0.0)
    simulator = Market(mdp, config.seed + 1)
    demonstrations = collect_demonstrations(fitted_output.policy, simulator, settings)
    candidates: list[Snapshot] = []

    def record_snapshot(snapshot: Snapshot) -> bool:
        candidates.append(snapshot)
        return True

    checkpoints = range(0, episodes, max(episodes // CHECKPOINT_COUNT, 1))
    record_snapshot(
        train(
            Market(mdp),
            settings,
            episodes,
            config.seed,
            record_snapshot,
            checkpoints,
            partial(clone_behaviour, demonstrations=demonstrations),
        )
    )
    # Fine-tuning can degrade the policy. Selecting a checkpoint in the fitted simulator uses no real episodes.
    best_snapshot = max(
        candidates,
        key=lambda candidate: (
            evaluate_policy(mdp, candidate.agent, INTERACTIVE_BUDGET, seed=config.seed + 1).expected_reward
        ),
    )
    note = f"Practised for {best_snapshot.episodes_used:,} episodes in the fitted simulator."
    note = note if best_snapshot.episodes_used else "Imitates the fitted plan: practice in the simulator added nothing."
    return MethodOutput(
        best_snapshot.agent,
        fitted_output.episodes_used,
        time.perf_counter() - start_time,
        fit=fitted_output.fit,
        note=note,
    )
