"""Forward and backward passes of small networks in NumPy. At these sizes, dispatch overhead dominates torch's time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from pricing.rl.agent import Activation, Layer, compute_activations
from pricing.utils.arrays import FloatArray, IntArray, kernel

BIAS_NOISE_SCALE = 0.4


class Networks:
    """Feed-forward networks whose weights are views of one tensor, so the optimiser takes a single step.

    The last `constant_count` outputs of the first network are learnt constants, which do not depend on the inputs.
    The loss includes their absolute values, times `constant_penalty` (the lasso).
    """

    def __init__(
        self,
        stacks: list[list[nn.Linear]],
        activation: Activation,
        constant_count: int = 0,
        constant_penalty: float = 0.0,
    ) -> None:
        self._constant_penalty = constant_penalty
        self.activation, self._constant_rows = activation, slice(stacks[0][-1].out_features - constant_count, None)
        stacks[0][-1].weight.data[self._constant_rows] = 0
        parameters = [parameter for stack in stacks for linear in stack for parameter in (linear.weight, linear.bias)]
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(parameters).detach())
        nn.utils.vector_to_parameters(self.weights.data, parameters)
        self._gradient = np.zeros(len(self.weights), np.float32)
        gradient_views = iter(np.split(self._gradient, np.cumsum([parameter.numel() for parameter in parameters])))
        self.layers = [
            [Layer(linear.weight.detach().numpy(), linear.bias.detach().numpy()) for linear in stack]
            for stack in stacks
        ]
        self._layer_gradients = [
            [Layer(next(gradient_views).reshape(layer.weight.shape), next(gradient_views)) for layer in stack]
            for stack in self.layers
        ]

    def scale_first_layers(self, factor: float, seed: int) -> None:
        """Scale first-layer weights by `factor` and perturb the biases, to fit a target's kink from less data."""
        rng = np.random.default_rng(seed)
        for (weight, bias), *_ in self.layers:
            weight *= factor
            bias += BIAS_NOISE_SCALE * (factor - 1) ** 0.5 * rng.standard_normal(len(bias))

    def run_forward(self, network_index: int, inputs: FloatArray) -> list[FloatArray]:
        return compute_activations(self.layers[network_index], self.activation, inputs)

    def compute_gradient(self, *passes: tuple[list[FloatArray], FloatArray]) -> torch.Tensor:
        """Return the loss gradient of all weights, given each network's activations and output gradient."""
        for layers, gradients, (layer_outputs, output_grad) in zip(
            self.layers, self._layer_gradients, passes, strict=True
        ):
            ones = np.ones(len(output_grad), np.float32)
            for depth in range(len(layers) - 1, -1, -1):
                np.dot(output_grad.T, layer_outputs[depth], out=gradients[depth].weight)
                np.dot(ones, output_grad, out=gradients[depth].bias)
                if depth:
                    output_grad = np.dot(output_grad, layers[depth].weight)
                    _backpropagate_activation(output_grad, layer_outputs[depth], self.activation == "tanh")
        self._layer_gradients[0][-1].weight[self._constant_rows] = 0
        constants = self.layers[0][-1].bias[self._constant_rows]
        self._layer_gradients[0][-1].bias[self._constant_rows] += self._constant_penalty * np.sign(constants)
        return torch.from_numpy(self._gradient.copy())


class NumpyAutogradFunction(torch.autograd.Function):
    """Adds NumPy outputs to the autograd graph as one node. `backward` returns the gradient of `weights`."""

    @staticmethod
    def forward(ctx: Any, weights: torch.Tensor, backward: Callable[..., torch.Tensor], *outputs: FloatArray) -> Any:
        ctx.to_weights, ctx.count = backward, len(outputs)
        return tuple(map(torch.from_numpy, outputs))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: torch.Tensor) -> Any:
        return ctx.to_weights(*(grad.contiguous().numpy() for grad in grad_outputs)), None, *[None] * ctx.count


@kernel
def _backpropagate_activation(gradient: FloatArray, outputs: FloatArray, is_tanh: bool) -> None:
    one = np.float32(1)
    for row in range(gradient.shape[0]):
        for unit in range(gradient.shape[1]):
            output = outputs[row, unit]
            gradient[row, unit] *= one - output * output if is_tanh else np.float32(output > 0)


@kernel
def _subtract_max_logit(logits: FloatArray, counts: IntArray) -> None:
    for row in range(len(logits)):
        start = 0
        for count in counts:
            max_logit = logits[row, start]
            for i in range(start + 1, start + count):
                max_logit = max(max_logit, logits[row, i])
            for i in range(start, start + count):
                # The floor keeps exp() out of denormal numbers, which are slow.
                logits[row, i] = max(logits[row, i] - max_logit, np.float32(-60))
            start += count


@kernel
def _normalise_probabilities(log_probs: FloatArray, probabilities: FloatArray, counts: IntArray) -> FloatArray:
    entropy = np.zeros((len(log_probs), len(counts)), np.float32)
    for row in range(len(log_probs)):
        start = 0
        for k, count in enumerate(counts):
            total, weighted = np.float32(0), np.float32(0)
            for i in range(start, start + count):
                total += probabilities[row, i]
                weighted += probabilities[row, i] * log_probs[row, i]
            shift, scale = np.float32(math.log(total)), np.float32(1) / total
            for i in range(start, start + count):
                log_probs[row, i] -= shift
                probabilities[row, i] *= scale
            entropy[row, k] = shift - weighted * scale
            start += count
    return entropy


def compute_softmaxes(logits: FloatArray, counts: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each typology's log-probabilities, probabilities and entropy. `logits` is overwritten."""
    _subtract_max_logit(logits, counts)
    probabilities = np.exp(logits)
    return logits, probabilities, _normalise_probabilities(logits, probabilities, counts)


@kernel
def sample_actions(probabilities: FloatArray, counts: IntArray, uniforms: FloatArray) -> IntArray:
    actions = np.empty(uniforms.shape, np.int64)
    for row in range(len(probabilities)):
        start = 0
        for k, count in enumerate(counts):
            action, cumulative = 0, probabilities[row, start]
            while cumulative < uniforms[row, k] and action < count - 1:
                action += 1
                cumulative += probabilities[row, start + action]
            actions[row, k] = action
            start += count
    return actions


@kernel
def gather_log_probs(log_probs: FloatArray, counts: IntArray, actions: IntArray) -> FloatArray:
    """Return the log-probability of each typology's action, with shape [B, K]."""
    action_log_probs = np.empty(actions.shape, np.float32)
    for row in range(len(log_probs)):
        start = 0
        for k, count in enumerate(counts):
            action_log_probs[row, k] = log_probs[row, start + actions[row, k]]
            start += count
    return action_log_probs


@kernel
def compute_logit_gradient(
    log_probs: FloatArray,
    probabilities: FloatArray,
    entropy: FloatArray,
    counts: IntArray,
    actions: IntArray,
    log_prob_grad: FloatArray,
    entropy_grad: FloatArray,
) -> FloatArray:
    """Return the loss gradient of the logits, from those of the action log-probabilities and of the entropy."""
    gradient = np.empty_like(log_probs)
    for row in range(len(log_probs)):
        start = 0
        for k, count in enumerate(counts):
            for i in range(start, start + count):
                coefficient = log_prob_grad[row, k] + entropy_grad[row] * (log_probs[row, i] + entropy[row, k])
                gradient[row, i] = -probabilities[row, i] * coefficient
            gradient[row, start + actions[row, k]] += log_prob_grad[row, k]
            start += count
    return gradient
