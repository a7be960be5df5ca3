"""Loading of a stored agent's weights into a policy, to continue training from them."""

from dataclasses import replace

import numpy as np

from pricing.model.dynamics import Dynamics
from pricing.model.market import Market
from pricing.rl.agent import Agent, Layer
from pricing.rl.imitation import clone_behaviour, collect_demonstrations
from pricing.rl.observation import View, compute_price_positions, get_feature_group_sizes
from pricing.rl.policies import ACTOR, NumpyActorCriticPolicy, NumpyDQNPolicy
from pricing.rl.settings import Settings
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

CRITIC_STEPS = 1000


def restore_policy(
    policy: NumpyActorCriticPolicy | NumpyDQNPolicy, agent: Agent, market: Market, settings: Settings, season_count: int
) -> None:
    """Load the weights of `agent`, then fit the critic on `season_count` seasons of its rollouts in `market`."""
    _load_weights(policy, _adapt_input_layer(agent, market.dynamics, settings.view))
    if season_count and isinstance(policy, NumpyActorCriticPolicy):
        loaded_agent = Agent(market.dynamics, policy.export_layers(), agent.activation, settings.view, settings.joint)
        clone_behaviour(
            policy, collect_demonstrations(loaded_agent, market, settings, season_count), CRITIC_STEPS, critic_only=True
        )


def _adapt_input_layer(agent: Agent, dynamics: Dynamics, view: View) -> Agent:
    """Resize the input layer for `dynamics` and `view`. New inputs, as of a target or price rule, get zero weights."""
    (weight, bias), *other_layers = agent.layers
    old_blocks = np.split(weight, np.cumsum(get_feature_group_sizes(agent.view, agent.dynamics))[:-1], axis=1)
    view = view if "raw" not in (view, agent.view) else agent.view
    sizes = get_feature_group_sizes(view, dynamics)
    new_blocks = [np.pad(block, ((0, 0), (0, size)))[:, :size] for block, size in zip(old_blocks, sizes, strict=True)]
    return replace(agent, dynamics=dynamics, view=view, layers=[Layer(np.hstack(new_blocks), bias), *other_layers])


def _load_weights(policy: NumpyActorCriticPolicy | NumpyDQNPolicy, agent: Agent) -> None:
    """Copy the weights, so that `policy` selects the same actions as `agent` on the same observations."""
    *hidden, head = agent.layers
    if isinstance(policy, NumpyDQNPolicy):
        layers, basis = policy.q_net.networks.layers[0], policy.q_net.basis
        if basis is not None and len(head.bias) == basis.shape[1]:
            head = Layer(*(np.linalg.lstsq(basis.T, array)[0] for array in head))
    else:
        layers = policy.networks.layers[ACTOR]
        if policy.basis is not None and len(head.bias) == policy.price_counts.sum():
            head = _recover_actor_head(head, policy.price_counts, policy.unit_basis)
    stored_layers = [*hidden, head]
    if [layer.weight.shape for layer in layers] != [layer.weight.shape for layer in stored_layers]:
        raise InputError("This agent's network architecture differs from its method's, so training cannot resume.")
    for layer, (weight, bias) in zip(layers, stored_layers, strict=True):
        layer.weight[:], layer.bias[:] = weight, bias


def _recover_actor_head(head: Layer, counts: IntArray, unit_basis: FloatArray) -> Layer:
    """Invert an ordinal actor's export, whose logits are c (outputs @ unit_basis - x^2 / 2) at grid positions x.

    Any precision c > 0 gives the same greedy actions. It is estimated by a quadratic fit, as if there were no steps.
    """
    logits, outputs = np.column_stack(head), np.zeros((len(unit_basis), head.weight.shape[1] + 1))
    for k, rows in enumerate(np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])):
        x, constant = compute_price_positions(len(rows)), np.ones(len(rows))
        precision = np.linalg.lstsq(np.column_stack([-(x**2) / 2, x, constant]), head.bias[rows])[0][0]
        scores = logits[rows] / max(precision, 1)
        scores[:, -1] += x**2 / 2
        # The minimum-norm solution assigns to the enlarged mean and constant all that they can represent.
        functions = unit_basis[:, rows].copy()
        functions[k] *= 1e3
        outputs += np.linalg.lstsq(np.vstack([functions, 1e3 * constant]).T, scores)[0][:-1]
        outputs[k] *= 1e3
    return Layer(outputs[:, :-1], outputs[:, -1])
