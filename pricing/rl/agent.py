"""A trained network stored as arrays. Inference needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.policy import Policy
from pricing.model.states import States
from pricing.rl.observation import View, build_observations, decode_joint_action
from pricing.utils.arrays import FloatArray, IntArray, kernel

Activation = Literal["tanh", "relu"]
# Batches of this size keep the hidden layers in the processor's cache.
_BATCH_SIZE = 2048


class Layer(NamedTuple):
    weight: FloatArray  # [outputs, inputs]
    bias: FloatArray


def compute_activations(layers: list[Layer], activation: Activation, inputs: FloatArray) -> list[FloatArray]:
    """Return the inputs, each hidden layer's activations and the linear output, in that order."""
    layer_outputs = [inputs]
    for depth, (weight, bias) in enumerate(layers, 1):
        outputs = layer_outputs[-1] @ weight.T
        outputs += bias
        if depth < len(layers):
            np.tanh(outputs, out=outputs) if activation == "tanh" else np.maximum(outputs, 0, out=outputs)
        layer_outputs.append(outputs)
    return layer_outputs


@dataclass(eq=False, repr=False)
class Agent(Policy):
    """A greedy policy over a network's scores. Observations are encoded with the dynamics it was trained on."""

    dynamics: Dynamics
    layers: list[Layer]
    activation: Activation
    view: View
    joint: bool  # one score for each combination of prices, or one for each price of each typology
    context: FloatArray | None = None  # [1, features]: a generalist's market parameters

    tabular, markov = False, True

    def __post_init__(self) -> None:
        self.separable = self.dynamics.typology_count == 1 and not self.dynamics.depends_on_revenue

    def choose(self, states: States) -> IntArray:
        observations = build_observations(self.view, self.dynamics, states, self.context)
        counts = np.array([len(self.layers[-1].bias)]) if self.joint else self.dynamics.price_counts
        best_actions = np.empty((len(observations), len(counts)), np.int64)
        for start in range(0, len(observations), _BATCH_SIZE):
            scores = compute_activations(self.layers, self.activation, observations[start : start + _BATCH_SIZE])[-1]
            _compute_segment_argmax(scores, counts, best_actions[start : start + _BATCH_SIZE])
        return decode_joint_action(self.dynamics, best_actions[:, 0]) if self.joint else best_actions


class Snapshot(NamedTuple):
    """A learner's policy at some point of its training."""

    agent: Policy
    episodes_used: int
    seconds: float


SnapshotCallback = Callable[[Snapshot], bool]


@kernel
def _compute_segment_argmax(scores: FloatArray, counts: IntArray, best_actions: IntArray) -> None:
    for row in range(len(scores)):
        start = 0
        for k, count in enumerate(counts):
            best_index, best_score = 0, scores[row, start]
            for p in range(1, count):
                if scores[row, start + p] > best_score:
                    best_index, best_score = p, scores[row, start + p]
            best_actions[row, k] = best_index
            start += count
