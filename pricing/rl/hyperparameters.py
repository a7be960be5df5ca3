"""Tuned hyperparameters. They depend on the episode budget and the scenario's structure, never on its demand."""

import math
from dataclasses import replace

from pricing.model.dynamics import Dynamics
from pricing.rl.settings import Algorithm, Settings

MAX_BATCH_SIZE = 800
# Relabelled episodes raise the number of steps to about this, by a factor of 2 to 1 + `relabelling`.
RELABELLED_STEP_COUNT = 250_000
# For 2,000 episodes of ten periods and two typologies. `benchmarks/tune_agents.py` searches around these.
# `first` and `last` are the exploration at the start and the end, and `lookahead` is the critic's, in periods.
_ACTOR_CRITIC = {
    "relabelling": 8,
    "credit": 0.65,
    "decay": 0.05,
    "sharpness": 1.5,
    "first": 0.6,
    "last": 0.2,
    "lookahead": 1.5,
}
BASE_HYPERPARAMETERS: dict[str, dict[str, float]] = {
    "dqn": {"environments": 36, "gain": 2, "rate": 4e-3, "batch": 330, "sync": 3, "last": 0.16, "updates": 2}
    | {"relabelling": 6, "credit": 0.65, "sharpness": 1.4, "decay": 0.2},
    "a2c": _ACTOR_CRITIC | {"environments": 7, "gain": 7, "rate": 7.5e-3, "critic": 0.5},
    "ppo": _ACTOR_CRITIC | {"environments": 20, "gain": 9, "rate": 4e-3, "critic": 1.1, "batch": 400},
}
# With a small budget, each update uses few seasons. More sample reuse requires a lower learning rate.
_SMALL_BUDGET_EXPONENTS = {"dqn": 0.15, "a2c": 0.3, "ppo": 0.55}
# The exponents of the horizon ratio for the number of parallel environments and for the learning rate.
_HORIZON_EXPONENTS = {"dqn": (0.3, 0.0), "a2c": (0.4, 0.1), "ppo": (0.0, -0.3)}


def can_relabel(dynamics: Dynamics) -> bool:
    """Return whether demand may be independent of the state. Substitution, which `dynamics` omit, also rules it out."""
    return not (dynamics.has_rival.any() or dynamics.keeps_history)


def build_tuned_settings(
    algorithm: Algorithm,
    dynamics: Dynamics,
    episodes: int,
    relabels: bool = True,
    hyperparameters: dict[str, float] | None = None,
) -> Settings:
    """Scale the hyperparameters to `episodes`: a larger budget gives larger and more updates at a lower rate."""
    hyperparameters = hyperparameters or BASE_HYPERPARAMETERS[algorithm]
    relabelling = min(max(RELABELLED_STEP_COUNT / (episodes * dynamics.horizon) - 1, 1), hyperparameters["relabelling"])
    budget_ratio, horizon_ratio = episodes / 2000, _compute_horizon_ratio(dynamics)
    # With many typologies, each price determines a small share of a noisy reward.
    reward_share = min(2 / dynamics.typology_count, 1)
    environment_factor, rate_factor = (horizon_ratio**exponent for exponent in _HORIZON_EXPONENTS[algorithm])
    # A short horizon gives PPO few steps per rollout, too few to sample rare, costly target misses.
    short_horizon_factor = min(max(10 / dynamics.horizon, 1), 2.5) if algorithm == "ppo" else 1
    base_settings = Settings(
        algorithm,
        tuned=True,
        environments=_compute_environment_count(
            episodes,
            min(hyperparameters["environments"] * environment_factor * short_horizon_factor * budget_ratio**0.65, 1024),
        ),
        relabelling=round(relabelling) if relabels and can_relabel(dynamics) else 0,
        reward_gain=hyperparameters["gain"],
        stock_credit=min(hyperparameters["credit"] / reward_share, 0.8),
        learning_rate=hyperparameters["rate"]
        * rate_factor
        * budget_ratio ** (_SMALL_BUDGET_EXPONENTS[algorithm] if budget_ratio < 1 else -0.1)
        * reward_share**0.8,
        gamma=1.0,
        sharpness=max(hyperparameters["sharpness"], 1),
        # Weight decay prevents overfitting on few seasons, and only adds bias on many.
        weight_decay=hyperparameters.get("decay", 0) / max(budget_ratio, 1),
    )
    if algorithm == "dqn":
        return _build_dqn_settings(base_settings, hyperparameters, episodes, dynamics)
    actor_settings = _build_actor_settings(base_settings, hyperparameters, dynamics)
    if algorithm == "a2c":
        return _build_a2c_settings(actor_settings, episodes, dynamics)
    return _build_ppo_settings(actor_settings, hyperparameters, episodes, dynamics.horizon, short_horizon_factor)


def _compute_horizon_ratio(dynamics: Dynamics) -> float:
    return max(dynamics.horizon / 10, 1)


def _build_actor_settings(base_settings: Settings, hyperparameters: dict[str, float], dynamics: Dynamics) -> Settings:
    # On a coarse grid, an exploration std below the grid spacing never samples the adjacent price.
    grid_spacing = min(2 / (float(dynamics.price_counts.mean()) - 0.5), 0.45)
    final_std = max(hyperparameters["last"] / _compute_horizon_ratio(dynamics) ** 0.15, grid_spacing)
    # With a rival or a latent level, the best action mean depends on the exploration std, so reduce the std.
    final_std *= 0.62 if dynamics.has_rival.any() or dynamics.keeps_history else 1
    initial_std = max(hyperparameters["first"] * min(2 / dynamics.typology_count, 1) ** 0.3, 1.8 * final_std)
    # GAE looks lambda / (1 - lambda) periods ahead. A longer lookahead reduces the critic's bias, which accumulates
    # over a long horizon, and adds the variance of every typology's sales.
    lookahead = hyperparameters["lookahead"] * dynamics.horizon / 10 * 2 / dynamics.typology_count
    settings = replace(base_settings, reach=1.35, own_credit=dynamics.typology_count > 1, momentum=0.7)
    # With a latent level, the observation is not the full state, so the actor cannot rely on the critic alone.
    actor_lookahead = 0.15 * lookahead * dynamics.keeps_history
    if dynamics.constraints.has_price_rule.any():
        # Price rules make exploratory actions irreversible: increase the lookahead and reduce the exploration.
        initial_std, final_std = 0.6 * initial_std, 0.06
        actor_lookahead = lookahead = dynamics.horizon / 4
        settings = replace(settings, reach=1.0, stock_credit=min(settings.stock_credit, 0.5))
    return replace(
        settings,
        first_spread=initial_std,
        last_spread=final_std,
        gae_lambda=actor_lookahead / (1 + actor_lookahead),
        critic_lambda=lookahead / (1 + lookahead),
        vf_coef=hyperparameters["critic"],
    )


def _build_a2c_settings(settings: Settings, episodes: int, dynamics: Dynamics) -> Settings:
    settings = replace(settings, use_rms_prop=False, max_grad_norm=0.7)
    if episodes < 20 or dynamics.horizon == 1:
        return replace(settings, n_steps=1)  # so that whole rollouts complete every season
    step_count = min(round(10 * _compute_horizon_ratio(dynamics) ** 0.7), dynamics.horizon)
    is_irreversible = dynamics.constraints.has_price_rule.any()
    return replace(settings, n_steps=dynamics.horizon if is_irreversible else step_count, normalize_advantage=True)


def _build_ppo_settings(
    settings: Settings, hyperparameters: dict[str, float], episodes: int, horizon: int, short_horizon_factor: float
) -> Settings:
    if horizon == 1 and settings.environments == 1:
        settings = replace(settings, environments=episodes)  # advantage normalisation needs at least two steps
    rollout_steps = settings.environments * horizon * settings.steps_per_real_step
    max_batch_size = min(
        hyperparameters["batch"] * max(episodes / 2000, 1) ** 0.65 * max(horizon / 10, 1), MAX_BATCH_SIZE
    )
    return replace(
        settings,
        n_steps=horizon,
        batch_size=max(math.ceil(rollout_steps / math.ceil(rollout_steps / max_batch_size)), 2),
        # Relabelled episodes replace passes over the same ones.
        n_epochs=round(max(7 / settings.steps_per_real_step, 3) * short_horizon_factor**0.9),
        clip_range=0.2 * short_horizon_factor**0.5,
        max_grad_norm=2.0,
    )


def _build_dqn_settings(
    base_settings: Settings, hyperparameters: dict[str, float], episodes: int, dynamics: Dynamics
) -> Settings:
    horizon, penalty_slope = dynamics.horizon, 1 + sum(target.penalty for target in dynamics.targets)
    return replace(
        base_settings,
        # The Huber loss downweights errors above 1, so scale rewards to keep even a large penalty below 1.
        reward_gain=hyperparameters["gain"] * min(max(3 / penalty_slope, 0.15), 1),
        batch_size=round(hyperparameters["batch"] * min(max(episodes / 2000, 1) ** 0.35, 4)),
        n_steps=max(round(0.8 * (horizon / 10) ** 0.8), 1),
        train_freq=1,
        gradient_steps=max(round(hyperparameters["updates"]), 1),
        learning_starts=base_settings.environments * horizon,
        buffer_size=min(episodes * horizon, 1_000_000 // base_settings.steps_per_real_step),
        target_update_interval=max(round(hyperparameters["sync"]), 1) * base_settings.environments,
        smoothness=2.9,
        exploration_fraction=0.25,
        exploration_final_eps=min(hyperparameters["last"], 1),
        max_grad_norm=2.0,
    )


def _compute_environment_count(episodes: int, target_count: float) -> int:
    """Return a count near `target_count` such that whole batches of seasons use nearly all `episodes`."""
    batch_count = max(round(episodes / max(target_count, 1)), 1)
    return max(episodes // batch_count, 1)


def build_fine_tuning_settings(settings: Settings) -> Settings:
    """Reduce the learning rate and exploration for a trained agent. The paper's settings are returned unchanged."""
    if settings.learning_rate is None:
        return settings
    initial_std, final_std = (
        std and min(std, max_std) for std, max_std in ((settings.first_spread, 0.3), (settings.last_spread, 0.2))
    )
    learning_rate = 0.3 * settings.learning_rate
    return replace(
        settings, learning_rate=learning_rate, weight_decay=0.0, first_spread=initial_std, last_spread=final_std
    )
