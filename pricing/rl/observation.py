"""Observation features and action encoding, shared by training and by stored agents."""

import math
from itertools import chain
from typing import Literal

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

View = Literal["raw", "scaled", "seasonal"]
MAX_OBSERVED_TARGETS, SEASON_SEGMENT_COUNT = 3, 9
MAX_JOINT_ACTIONS = 10_000
Column = FloatArray | float


def build_observations(view: View, dynamics: Dynamics, states: States, context: FloatArray | None = None) -> FloatArray:
    """Return float32 observations [B, features]. The agent's training `dynamics` determine the features."""
    columns = [*chain(*build_feature_groups(view, dynamics, states)), *(() if context is None else context.T)]
    features = np.empty((len(columns), len(states)), np.float32)
    for row, column in enumerate(columns):
        features[row] = column
    return features.T


def get_observation_size(view: View, dynamics: Dynamics, context: FloatArray | None = None) -> int:
    return sum(get_feature_group_sizes(view, dynamics)) + (0 if context is None else context.shape[1])


def get_feature_group_sizes(view: View, dynamics: Dynamics) -> list[int]:
    season_count = np.size(dynamics.targets[0].revenue) if dynamics.targets else 1
    return [len(group) for group in build_feature_groups(view, dynamics, dynamics.make_initial_states(season_count))]


def build_feature_groups(view: View, dynamics: Dynamics, states: States) -> tuple[list[Column], ...]:
    """Return the groups time and stock, targets, last prices, counters, rivals, history and, unless raw, season."""
    if view == "raw":
        return _build_raw_features(dynamics, states)
    return (
        *_build_scaled_features(dynamics, states),
        *_build_constraint_features(dynamics, states),
        *_build_effect_features(dynamics, states),
        _build_season_features(dynamics, states.period) if view == "seasonal" else [],
    )


def _build_season_features(dynamics: Dynamics, period: int) -> list[Column]:
    """Return one ramp for each segment of the season. A network can represent a peak in demand with them."""
    position = (period - 1) / max(dynamics.horizon - 1, 1) * SEASON_SEGMENT_COUNT
    return [min(max(position - segment, 0), 1) - 0.5 for segment in range(SEASON_SEGMENT_COUNT)]


def _build_raw_features(dynamics: Dynamics, states: States) -> tuple[list[Column], ...]:
    """Return the paper's state, plus the features of price rules and effects. A missing price is 0."""
    constraints = dynamics.constraints
    last_prices = list(np.nan_to_num(states.last_price).T) if constraints.has_price_rule.any() else []
    counts: list[Column] = [np.minimum(column, dynamics.horizon) for column in _get_counter_columns(dynamics, states)]
    rival_prices = list(np.nan_to_num(states.rival_price).T) if dynamics.has_rival.any() else []
    mean_prices = list(np.nan_to_num(states.mean_price).T) if dynamics.keeps_history else []
    return (
        [states.period, *states.stock.T],
        [states.revenue] if dynamics.targets else [],
        last_prices,
        counts,
        rival_prices,
        mean_prices,
    )


def _get_counter_columns(dynamics: Dynamics, states: States) -> list[FloatArray]:
    return [column for counter in dynamics.constraints.active_counters for column in states.counts[counter.name].T]


def _build_scaled_features(dynamics: Dynamics, states: States) -> tuple[list[Column], list[Column]]:
    """Return ratios near [-1, 1] that are invariant to the currency and the horizon."""
    period, periods_left = states.period, max(dynamics.horizon + 1 - states.period, 1)
    stock_share = states.stock / np.maximum(dynamics.inventory, 1)
    log_stock_cover = np.log((stock_share * (dynamics.horizon / periods_left)).clip(0.15, 6))
    upcoming_targets = [target for target in dynamics.targets if target.period >= period][:MAX_OBSERVED_TARGETS]
    targets: list[Column] = []
    for target in upcoming_targets:
        periods_to_target = target.period + 1 - period
        shortfall = np.maximum(target.revenue - states.revenue, 0)
        required_pace = shortfall / np.maximum(target.revenue, 1e-9) * (target.period / periods_to_target)
        targets += [
            1 / periods_to_target,
            shortfall > 0,
            np.minimum(required_pace, 3),
            shortfall * (3 / (dynamics.max_revenue or 1)),
        ]
    targets += [0.0] * 4 * (min(len(dynamics.targets), MAX_OBSERVED_TARGETS) - len(upcoming_targets))
    return [
        1 - 2 * periods_left / dynamics.horizon,
        1 / periods_left,
        *(2 * stock_share - 1).T,
        *log_stock_cover.T,
    ], targets


def _build_constraint_features(dynamics: Dynamics, states: States) -> tuple[list[Column], list[Column]]:
    """Return the feasible range and the last price as grid positions, which stay valid under other price rules."""
    if not dynamics.constraints.has_price_rule.any():
        return [], []
    max_index = np.maximum(dynamics.price_counts - 1, 1)
    lowest, highest, last_position = (
        2 * index / max_index - 1 for index in (*states.action_bounds, states.last_action)
    )
    last_position = last_position * (states.space.constraints.tracks_last_price & (states.period > 1))
    return [*lowest.T, *highest.T, *last_position.T], [
        2 / (1 + column) for column in _get_counter_columns(dynamics, states)
    ]


def _build_effect_features(dynamics: Dynamics, states: States) -> tuple[list[Column], list[Column]]:
    """Return the rivals' prices, and the mean prices and sales rate so far, which identify a latent level."""

    def scale_prices(prices: FloatArray) -> list[Column]:
        low, high = dynamics.prices[:, [0, -1]].T
        return list(np.nan_to_num(np.clip((2 * prices - low - high) / np.maximum(high - low, 1e-12), -3, 3)).T)

    # Scaled by 2, because the optimal price can be discontinuous in the rival's price.
    rivals = [2 * position for position in scale_prices(states.rival_price)] if dynamics.has_rival.any() else []
    if not dynamics.keeps_history:
        return rivals, []
    # Add-one smoothing keeps the ratio near 1 in the first periods.
    uniform_sales = states.space.inventory * ((states.period - 1) / dynamics.horizon)
    log_sales_ratio = np.log((states.space.inventory - states.stock + 1) / (uniform_sales + 1))
    return rivals, [*scale_prices(states.mean_price), *np.clip(2 * log_sales_ratio, -3, 3).T]


def count_joint_actions(dynamics: Dynamics) -> int:
    return math.prod(dynamics.price_counts.tolist())


def check_joint_actions(dynamics: Dynamics) -> None:
    if count_joint_actions(dynamics) > MAX_JOINT_ACTIONS:
        raise InputError(
            "A joint action space, as in DQN, needs one action for each combination of prices, and the limit is "
            f"{MAX_JOINT_ACTIONS:,}. Use fewer prices or typologies, or A2C or PPO."
        )


def decode_joint_action(dynamics: Dynamics, action: IntArray) -> IntArray:
    """Convert each season's joint action to one price index per typology."""
    if dynamics.typology_count == 1:
        return action[:, None]
    return np.stack(np.unravel_index(action, tuple(dynamics.price_counts)), axis=1)


def compute_price_positions(count: int) -> FloatArray:
    """Return `count` evenly spaced grid positions from -1 to 1, or 0 for a single price."""
    return np.linspace(-1, 1, count) if count > 1 else np.zeros(1)
