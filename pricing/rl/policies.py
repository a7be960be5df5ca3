"""Stable-Baselines3 policies with the default policies' weights, outputs and gradients, and less call overhead.

With `ordered`, the output layer is ordinal. The actor outputs the mean of a discretised Gaussian on each price
grid, and DQN's Q is a cubic in each grid position. Adjacent prices then share parameters, whereas the default
network learns each price independently. Both add step functions of the price, which can represent a kink in demand.
The actor's step weights are the same in all states, or they would fit the noise of each period.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from pricing.model.dynamics import enumerate_combinations
from pricing.rl.agent import Layer
from pricing.rl.backprop import (
    Networks,
    NumpyAutogradFunction,
    compute_logit_gradient,
    compute_softmaxes,
    gather_log_probs,
    sample_actions,
)
from pricing.rl.observation import compute_price_positions
from pricing.utils.arrays import FloatArray, IntArray

ACTOR, CRITIC = 0, 1
Q_DEGREE, MAX_STEP_COUNT = 3, 24
# The scales of the step functions, beside the Gaussian's exponent and beside Q.
ACTOR_STEP_SCALE, Q_STEP_SCALE = 0.4, 0.01
# The lasso penalty on the actor's steps, which keeps them at 0 where demand is smooth.
STEP_PENALTY = 0.04
# The weight of the squared excess of an action mean over its bound, in the loss.
MEAN_BOUND_WEIGHT = 0.3
# The lower bound of the exploration standard deviation, as a fraction of the grid spacing.
MIN_EXPLORATION_STD = 0.45


def _list_linear_layers(*modules: nn.Module) -> list[nn.Linear]:
    return [submodule for module in modules for submodule in module.modules() if isinstance(submodule, nn.Linear)]


def _build_output_layer(input_size: int, output_size: int) -> nn.Linear:
    head = nn.Linear(input_size, output_size)
    ActorCriticPolicy.init_weights(head, gain=0.01)
    return head


def _fold_output_basis(layers: list[Layer], basis: FloatArray | None, offset: FloatArray | float = 0.0) -> list[Layer]:
    """Return a copy of `layers` whose last layer includes the fixed affine map to one score per action."""
    *hidden, (weight, bias) = [Layer(layer.weight.copy(), layer.bias.copy()) for layer in layers]
    return [*hidden, Layer(weight, bias) if basis is None else Layer(basis.T @ weight, bias @ basis + offset)]


def _build_step_basis(price_count: int) -> FloatArray:
    """Return evenly spaced step functions [steps, prices]. On a fine grid they shrink, so that their sum is bounded."""
    step_count = min(price_count - 1, MAX_STEP_COUNT)
    boundaries = (np.arange(step_count) + 0.5) * (price_count - 1) // max(step_count, 1)
    return ((np.arange(price_count) > boundaries[:, None]) - 0.5) * min(8 / (step_count + 1), 1)


class NumpyActorCriticPolicy(ActorCriticPolicy):
    """With `own_credit`, log-probabilities are per typology, and the critic has heads for difference rewards."""

    def __init__(
        self, *args: Any, ordered: bool = False, reach: float | None = None, own_credit: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.price_counts: IntArray = np.asarray(self.action_space.nvec, np.int64)  # type: ignore[attr-defined]
        self._action_mean_bound = reach if ordered else None
        self.basis: FloatArray | None = None
        self._offset: FloatArray | float = 0.0
        self._grid_positions = np.concatenate([compute_price_positions(count) for count in self.price_counts])
        if ordered:
            # The actor's outputs are each typology's mean, and then the weights of all step functions.
            self.unit_basis = np.vstack(
                [
                    block_diag(*map(compute_price_positions, self.price_counts)),
                    ACTOR_STEP_SCALE * block_diag(*map(_build_step_basis, self.price_counts)),
                ]
            )
            self.action_net = _build_output_layer(self.mlp_extractor.latent_dim_pi, len(self.unit_basis))
            self.set_exploration_std(1.0)
        self._uses_difference_rewards, extractor = own_credit, self.mlp_extractor
        if own_credit:
            self.value_net = nn.Linear(extractor.latent_dim_vf, 1 + len(self.price_counts))
            self.init_weights(self.value_net, gain=0.3)
        stacks = [
            _list_linear_layers(extractor.policy_net, self.action_net),
            _list_linear_layers(extractor.value_net, self.value_net),
        ]
        step_count = len(self.unit_basis) - len(self.price_counts) if ordered else 0
        self.networks = Networks(stacks, "tanh", step_count, STEP_PENALTY / len(self.price_counts))
        self.optimizer.param_groups[0]["params"] = [self.networks.weights]
        self._rng = np.random.default_rng(torch.initial_seed() + 1)

    def set_exploration_std(self, std: float) -> None:
        """Set the logits to (m x - x^2 / 2 + steps) / std^2, for grid positions x and the actor's mean m."""
        counts = self.price_counts.tolist()
        precisions = [max(std, MIN_EXPLORATION_STD * 2 / max(count - 1, 1)) ** -2 for count in counts]
        precision_by_price = np.repeat(precisions, counts)
        self.basis = (precision_by_price * self.unit_basis).astype(np.float32)
        self._offset = (-precision_by_price * self._grid_positions**2 / 2).astype(np.float32)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return iter([self.networks.weights]) if hasattr(self, "networks") else super().parameters(recurse)

    def set_training_mode(self, mode: bool) -> None:
        """Do nothing: no layer has a training mode, and setting it traverses every module."""

    def export_layers(self) -> list[Layer]:
        return _fold_output_basis(self.networks.layers[ACTOR], self.basis, self._offset)

    def _compute_distribution(self, outputs: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        logits = outputs if self.basis is None else np.dot(outputs, self.basis) + self._offset
        return compute_softmaxes(logits, self.price_counts)

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        log_probs, probabilities, _ = self._compute_distribution(self.networks.run_forward(ACTOR, obs.numpy())[-1])
        if deterministic:
            actions = np.stack(
                [segment.argmax(1) for segment in np.split(log_probs, np.cumsum(self.price_counts)[:-1], 1)], 1
            )
        else:
            actions = sample_actions(
                probabilities, self.price_counts, self._rng.random((len(log_probs), len(self.price_counts)))
            )
        joint_log_prob = gather_log_probs(log_probs, self.price_counts, actions).sum(axis=1)
        return torch.from_numpy(actions), self.predict_values(obs), torch.from_numpy(joint_log_prob)

    def _predict(self, observation: Any, deterministic: bool = False) -> torch.Tensor:
        return self.forward(observation, deterministic)[0]

    def predict_values(self, obs: Any) -> torch.Tensor:
        return torch.from_numpy(self.networks.run_forward(CRITIC, obs.numpy())[-1][:, :1])

    def evaluate_actions(self, obs: Any, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        outputs, backward = self.run_evaluation(obs, actions)
        return NumpyAutogradFunction.apply(self.networks.weights, backward, *outputs)

    def run_evaluation(
        self, obs: Any, actions: torch.Tensor
    ) -> tuple[tuple[FloatArray, FloatArray, FloatArray], Callable[..., torch.Tensor]]:
        """Return the values, log-probabilities and entropy, and the function from their gradients to the weights'."""
        observations, action_indices, counts = obs.numpy(), actions.numpy().astype(np.int64), self.price_counts
        actor, critic = self.networks.run_forward(ACTOR, observations), self.networks.run_forward(CRITIC, observations)
        log_probs, probabilities, entropy = self._compute_distribution(actor[-1])

        def backward(value_grad: FloatArray, log_prob_grad: FloatArray, entropy_grad: FloatArray) -> torch.Tensor:
            log_prob_grad = (
                log_prob_grad.reshape(action_indices.shape)
                if self._uses_difference_rewards
                else log_prob_grad[:, None].repeat(len(counts), axis=1)
            )
            logit_grad = compute_logit_gradient(
                log_probs, probabilities, entropy, counts, action_indices, log_prob_grad, entropy_grad
            )
            output_grad = logit_grad if self.basis is None else logit_grad @ self.basis.T
            if bound := self._action_mean_bound:
                # A mean far outside the grid would stop exploration.
                means = actor[-1][:, : len(counts)]
                output_grad[:, : len(counts)] += MEAN_BOUND_WEIGHT / len(means) * (means - means.clip(-bound, bound))
            return self.networks.compute_gradient((actor, output_grad), (critic, value_grad))

        action_log_probs = gather_log_probs(log_probs, counts, action_indices)
        outputs = (
            critic[-1],
            action_log_probs.ravel() if self._uses_difference_rewards else action_log_probs.sum(axis=1),
            entropy.sum(axis=1),
        )
        return outputs, backward


class NumpyQNetwork(QNetwork):
    def __init__(self, basis: FloatArray | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.basis = basis
        if basis is not None:
            self.q_net[-1] = _build_output_layer(self.net_arch[-1], len(basis))
        self.networks = Networks([_list_linear_layers(self.q_net)], "relu")

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return iter([self.networks.weights])

    def export_layers(self) -> list[Layer]:
        return _fold_output_basis(self.networks.layers[0], self.basis)

    def compute_q_values(self, observations: FloatArray) -> FloatArray:
        outputs = self.networks.run_forward(0, observations)[-1]
        return outputs if self.basis is None else outputs @ self.basis

    def evaluate_actions(
        self, observations: FloatArray, actions: IntArray
    ) -> tuple[FloatArray, Callable[[FloatArray], torch.Tensor]]:
        """Return Q [B] of `actions`, and the function from its gradient to the weights'."""
        layer_outputs = self.networks.run_forward(0, observations)
        if self.basis is None:
            features = np.zeros_like(layer_outputs[-1], order="C")
            features[np.arange(len(actions)), actions] = 1
        else:
            features = self.basis.T[actions]
        return np.einsum("bf,bf->b", layer_outputs[-1], features), lambda q_grad: self.networks.compute_gradient(
            (layer_outputs, q_grad[:, None] * features)
        )

    def forward(self, obs: Any) -> torch.Tensor:
        return torch.from_numpy(self.compute_q_values(obs.numpy()))


class NumpyDQNPolicy(DQNPolicy):
    q_net: NumpyQNetwork

    def __init__(
        self, *args: Any, ordinal_counts: IntArray | None = None, smoothness: float = 1, **kwargs: Any
    ) -> None:
        """With `ordinal_counts`, the number of prices of each typology, the output layer is ordinal."""
        self.basis = None if ordinal_counts is None else _build_joint_basis(ordinal_counts, smoothness)
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> NumpyQNetwork:
        return NumpyQNetwork(self.basis, **self._update_features_extractor(self.net_args, features_extractor=None))

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return self.q_net.parameters()

    def set_training_mode(self, mode: bool) -> None:
        """Do nothing: no layer has a training mode, and setting it traverses every module."""

    def export_layers(self) -> list[Layer]:
        return self.q_net.export_layers()

    def predict(self, observation: Any, *_args: Any, **_kwargs: Any) -> tuple[IntArray, None]:
        return self.q_net.compute_q_values(np.asarray(observation, np.float32)).argmax(axis=-1), None


def _build_joint_basis(counts: IntArray, smoothness: float) -> FloatArray:
    """Return a constant, all Legendre polynomials and all steps, with shape [functions, joint actions]."""
    # Q varies far less with price than with state, and less in higher degrees. Small scales stabilise learning.
    scales = 0.2 / np.arange(1, Q_DEGREE + 1)[:, None] ** smoothness
    joint_actions = enumerate_combinations(counts)
    polynomials, steps = [], []
    for count, price_indexes in zip(counts, joint_actions.T, strict=True):
        positions = compute_price_positions(count)[price_indexes]
        polynomials.append(scales * np.polynomial.legendre.legvander(positions, Q_DEGREE).T[1:])
        steps.append(Q_STEP_SCALE * _build_step_basis(count)[:, price_indexes])
    return np.vstack([np.ones(len(joint_actions)), *polynomials, *steps]).astype(np.float32)
