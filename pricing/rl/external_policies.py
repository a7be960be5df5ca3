"""Policy adapters for what a user's learner returns: a trained model, or a function of the observation."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import gymnasium
import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.rl.gym_env import Encoding
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, find_unique_rows
from pricing.utils.errors import InputError
from pricing.utils.user_errors import MethodError, format_definition_location, wrap_user_errors

# Batching bounds the memory that a network's prediction uses.
_PREDICTION_BATCH_SIZE = 4096
_WORKAROUND_HINT = "Return a function that takes the environment's own observation, and returns its action."


def is_model(candidate: object) -> bool:
    """Return whether `candidate` has the Stable-Baselines3 model interface. `isinstance` would import torch."""
    return all(hasattr(candidate, name) for name in ("predict", "observation_space", "action_space"))


class ModelPolicy(Policy):
    """Selects the model's deterministic action."""

    tabular, markov = False, True

    def __init__(self, model: Any, dynamics: Dynamics) -> None:
        """Wrap `model`. `dynamics` are those of its training market, used unless it still holds its environment."""
        # Keep only the network, without the training buffers and log files.
        self._network = getattr(model, "policy", model)
        if hasattr(self._network, "lstm_actor"):
            raise InputError("A recurrent model is not supported. Return a rule that takes history, and replays it.")
        self._encoding = _infer_encoding(model, dynamics)
        self.dynamics = self._encoding.dynamics
        self._normalizer = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
        self._accepts_masks = "action_masks" in signature(self._network.predict).parameters

    def choose(self, states: States) -> IntArray:
        batches = (
            states.take(slice(start, start + _PREDICTION_BATCH_SIZE))
            for start in range(0, len(states), _PREDICTION_BATCH_SIZE)
        )
        return np.concatenate([self._predict(batch) for batch in batches] or [states.stock])

    def _predict(self, states: States) -> IntArray:
        observations = self._encoding.encode_states(states)
        observations = self._normalizer.normalize_obs(observations) if self._normalizer else observations
        masks = {"action_masks": self._encoding.compute_action_masks(states)} if self._accepts_masks else {}
        with wrap_user_errors():
            return self._encoding.decode_actions(
                np.asarray(self._network.predict(observations, deterministic=True, **masks)[0])
            )


def _infer_encoding(model: Any, dynamics: Dynamics) -> Encoding:
    vec_env = model.get_env() if hasattr(model, "get_env") else None
    env = getattr(vec_env, "envs", [vec_env])[0]
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.ObservationWrapper | gymnasium.ActionWrapper):
            raise InputError(
                f"The model was trained with the wrapper {type(env).__name__}, which is not applied here. "
                f"{_WORKAROUND_HINT}"
            )
        env = env.env
    env_encoding = getattr(getattr(env, "unwrapped", None), "_encoding", None)
    dynamics = env_encoding.dynamics if isinstance(env_encoding, Encoding) else dynamics
    is_raw = not np.min(getattr(model.observation_space, "low", 0))
    encoding = Encoding(
        dynamics, "raw" if is_raw else "scaled", isinstance(model.action_space, gymnasium.spaces.Discrete)
    )
    if model.action_space != encoding.action_space or model.observation_space.shape != encoding.observation_space.shape:
        raise InputError(
            f"The model has observation shape {model.observation_space.shape} and action space {model.action_space}, "
            f"but this scenario has {encoding.observation_space.shape} and {encoding.action_space}. {_WORKAROUND_HINT}"
        )
    return encoding


class ObservationPolicy(Policy):
    """Wraps `rule(observation) -> action`. A result of None marks an unvisited state and selects the middle prices."""

    tabular = is_batched = False

    def __init__(self, rule: Callable[[FloatArray], Any], encoding: Encoding) -> None:
        self.dynamics, self.rule, self._encoding = encoding.dynamics, rule, encoding

    def choose(self, states: States) -> IntArray:
        actions, inverse = self._compute_unique_actions(states)
        has_action = np.array([action is not None for action in actions], bool)
        price_indices = np.tile(self.dynamics.price_counts // 2, (len(actions), 1))
        if has_action.any():
            try:
                defined_actions = np.array([action for action in actions if action is not None])
                price_indices[has_action] = self._encoding.decode_actions(
                    defined_actions.reshape(len(defined_actions), *self._encoding.action_space.shape or ())
                )
            except ValueError as error:
                reason = (
                    error if isinstance(error, InputError) else f"Return an action in {self._encoding.action_space}."
                )
                raise MethodError(f"{format_definition_location(self.rule)}{reason}") from None
        return price_indices[inverse]

    def has_visited(self, states: States) -> BoolArray:
        actions, inverse = self._compute_unique_actions(states)
        return np.array([action is not None for action in actions], bool)[inverse]

    def _compute_unique_actions(self, states: States) -> tuple[list[Any], IntArray]:
        """Return the action for each distinct observation, and each state's index into that list."""
        observations = np.ascontiguousarray(self._encoding.encode_states(states))
        unique_rows, inverse = find_unique_rows(observations) if self.markov else (np.arange(len(observations)),) * 2
        with wrap_user_errors():
            return [self.rule(observation) for observation in observations[unique_rows]], inverse
