"""Tune hyperparameters by the cross-entropy method: `python -m benchmarks.tune_agents ppo env2 env3`.

The search starts from the current hyperparameters and evaluates on all scenarios. Training
seeds start at 1,000; reported results use lower seeds.
"""

import sys

import numpy as np
from joblib import Parallel, delayed

from pricing.dp.solve import solve_mdp
from pricing.evaluation.policy_evaluation import evaluate_policy
from pricing.model.files import load_scenario
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.rl.hyperparameters import BASE_HYPERPARAMETERS, build_tuned_settings
from pricing.rl.settings import Algorithm
from pricing.rl.training import train

GENERATION_COUNT, POPULATION_SIZE, ELITE_COUNT = 6, 20, 5
EPISODES, FIRST_SEED = 2000, 1000
MAX_SECONDS_PER_PERIOD = {"dqn": 0.2, "a2c": 0.4, "ppo": 0.5}  # Longer training is penalised.


def compute_objective(
    algorithm: Algorithm, scenarios: list[Scenario], hyperparameters: dict[str, float], seed: int
) -> float:
    """Return the mean of log(relative gap) plus a time penalty. The log weights all scenarios equally."""
    losses = []
    for scenario in scenarios:
        mdp, seed = scenario.world, seed + 1
        training_result = train(
            Market(mdp),
            build_tuned_settings(algorithm, mdp.dynamics, EPISODES, not mdp.has_effects, hyperparameters),
            EPISODES,
            seed,
        )
        relative_gap = 1 - evaluate_policy(mdp, training_result.agent).expected_reward / solve_mdp(mdp).value
        time_penalty = min(
            max(training_result.seconds / (MAX_SECONDS_PER_PERIOD[algorithm] * scenario.horizon) - 1, 0), 1
        )
        losses.append(np.log(relative_gap + 0.002) + time_penalty)
    return float(np.mean(losses))


def search_hyperparameters(algorithm: Algorithm, scenarios: list[Scenario]) -> None:
    initial_values = BASE_HYPERPARAMETERS[algorithm]
    names, rng = list(initial_values), np.random.default_rng(0)
    log_mean, log_std = np.log(list(initial_values.values())), np.full(len(names), 0.4)
    for generation in range(GENERATION_COUNT):
        samples = log_mean + log_std * rng.standard_normal((POPULATION_SIZE, len(names)))
        seed = FIRST_SEED + 10 * generation
        candidates = [dict(zip(names, np.exp(row).tolist(), strict=True)) for row in samples]
        objectives = Parallel(n_jobs=-1)(
            delayed(compute_objective)(algorithm, scenarios, candidate, seed) for candidate in candidates
        )
        elite_samples = samples[np.argsort(objectives)[:ELITE_COUNT]]
        log_mean, log_std = (
            elite_samples.mean(axis=0),
            np.maximum(0.6 * log_std + 0.4 * elite_samples.std(axis=0), 0.25),
        )
        summary = ", ".join(f"{name}={value:.3g}" for name, value in zip(names, np.exp(log_mean), strict=True))
        print(
            f"{algorithm} {generation}: median loss {np.exp(np.median(objectives)) - 0.002:.2%}; {summary}", flush=True
        )


if __name__ == "__main__":
    search_hyperparameters(sys.argv[1], list(map(load_scenario, sys.argv[2:])))  # type: ignore[arg-type]
