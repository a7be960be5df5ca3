"""The policy interface that DP tables, agents, baselines and user-defined functions implement."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from pricing.model.dynamics import Dynamics
from pricing.model.formatting import format_number
from pricing.model.state_parsing import PerTypology, PriceSalesPairs, parse_states, replay_history
from pricing.model.states import States
from pricing.utils.arrays import BoolArray, FloatArray, IntArray
from pricing.utils.compute_budget import INTERACTIVE_BUDGET, ComputeBudget
from pricing.utils.display import MAX_ROWS, Displayable, DisplaySummary
from pricing.utils.errors import InputError

# The simulation budget for a stateful policy, whose episodes must run sequentially.
MAX_SEQUENTIAL_DRAWS = 12_000


class Policy(Displayable, ABC):
    """A mapping from a batch of states to one price per typology.

    Call a policy to get the prices for a state, or use `after` to get them for a sales history.
    A subclass sets `dynamics` and implements `choose`.
    """

    dynamics: Dynamics  # the dynamics that the policy was built for
    separable = False  # whether each price depends only on the period and its typology's stock and constraint state
    tabular = True  # whether it is defined only on the periods, stocks and constraint states of `dynamics`
    markov: bool | None = None  # whether the action depends only on the state; None if that must be tested
    is_stochastic = False  # whether the action also depends on `States.policy_uniforms`
    reads_history = False  # whether the action also depends on earlier periods, which a rollout must then record
    is_stateful = False  # whether it keeps mutable state between calls, and so supports only complete episodes
    is_batched = True  # False if it evaluates one state at a time

    @abstractmethod
    def choose(self, states: States) -> IntArray:
        """Return the price indexes that the policy selects, before price rules are applied.

        Parameters
        ----------
        states : States
            B states of any dynamics that the policy is compatible with.

        Returns
        -------
        ndarray of int, shape (B, K)
        """

    def select_action(self, states: States) -> IntArray:
        """Return the result of `choose` [B, K], clipped to the feasible price indexes of `states`."""
        return np.ascontiguousarray(states.clip_to_feasible(self.choose(states)), np.int64)

    def __call__(
        self,
        period: int,
        stock: ArrayLike,
        revenue: ArrayLike = 0.0,
        last_price: PerTypology = None,
        changes_left: PerTypology = None,
        **counts: PerTypology,
    ) -> FloatArray:
        """Return the prices for one state or a batch of states.

        Parameters
        ----------
        period : int
            The current period, from 1 to the horizon.
        stock : array_like of int, shape (K,) or (B, K)
            The remaining units of each typology.
        revenue : float or array_like of shape (B,), default 0.0
            The cumulative revenue, in currency units.
        last_price : array_like, optional
            Each typology's previous price. Required after period 1 if a price rule or rival depends on it.
        changes_left : array_like, optional
            Each typology's remaining price changes. Required after period 2 if `max_changes` can bind.
        **counts : array_like
            Any other constraint counters, by name.

        Returns
        -------
        ndarray, shape (K,) or (B, K)
            Prices in currency units, with the batch dimension of `stock`.

        Raises
        ------
        InputError
            If a value is out of range, or a required value is missing.
        """
        dynamics = self.dynamics
        states = parse_states(dynamics, period, stock, revenue, last_price, changes_left=changes_left, **counts)
        prices = dynamics.prices[dynamics.typology_indexes, self.select_action(states)]
        return prices if np.ndim(stock) == 2 else prices[0]

    @property
    def is_tabulable(self) -> bool:
        """Whether one action per state may represent the policy completely."""
        return not (self.is_stochastic or self.reads_history or self.markov is False)

    def limit_compute_budget(self, compute_budget: ComputeBudget) -> ComputeBudget:
        """Return the evaluation budget: `compute_budget`, reduced for a policy that is not batched."""
        if self.is_batched:
            return compute_budget
        if self.is_tabulable:
            return compute_budget._replace(
                max_transitions=min(compute_budget.max_transitions, INTERACTIVE_BUDGET.max_transitions)
            )
        max_draws = MAX_SEQUENTIAL_DRAWS if self.is_stateful else INTERACTIVE_BUDGET.max_draws
        # The history is rebuilt for each call.
        max_draws //= math.ceil(self.dynamics.horizon / 20) if self.reads_history else 1
        return compute_budget._replace(max_draws=min(compute_budget.max_draws, max_draws))

    def has_visited(self, states: States) -> BoolArray:
        """Return a mask [B] of the `states` that have an entry in a partially filled table."""
        return np.ones(len(states), bool)

    def estimate_level(self, states: States) -> FloatArray | None:
        """Return the posterior mean [B] of the latent demand level, or None if the policy has no posterior."""
        return None

    def after(self, so_far: PriceSalesPairs) -> FloatArray:
        """Return the prices for the period that follows a sales history.

        Parameters
        ----------
        so_far : iterable of (prices, units sold)
            One pair per earlier period, from period 1, each with one value per typology.

        Returns
        -------
        ndarray, shape (K,)
            Prices in currency units.

        Raises
        ------
        InputError
            If `so_far` is malformed, covers the whole horizon, or has infeasible prices or sales.
        """
        return self.dynamics.prices[
            self.dynamics.typology_indexes, self.select_action(replay_history(self.dynamics, so_far))[0]
        ]

    def get_display_summary(self) -> DisplaySummary:
        """Return the display summary. Only a deterministic Markov policy is queried, to avoid side effects."""
        rows = {}
        if self.markov and not self.is_stochastic:
            with suppress(InputError):
                prices = [format_number(price, 6) for price in self.after([])]
                rows["Opens at"] = " / ".join(prices[:MAX_ROWS]) + " / …" * (len(prices) > MAX_ROWS)
        return DisplaySummary("A policy", rows, ("Call it with a period, the stock and the revenue so far.",))

    def _convert_states(self, states: States) -> States:
        """Return `states` in the encoding of `self.rules`. Only a `tabular` policy needs this."""
        if states.space is self.dynamics:
            return states
        constraint_state = states.constraint_state * self.dynamics.constraints.tracks_last_price
        same_ticks = states.space.tick == self.dynamics.tick
        ticks = states.ticks if same_ticks else self.dynamics.to_fractional_ticks(states.revenue)
        return States(self.dynamics, states.period, states.stock, ticks, constraint_state, states.history)

    def validate_compatibility(self, dynamics: Dynamics) -> None:
        """Raise `InputError` if the policy is incompatible with `dynamics`."""
        if reason := self.describe_incompatibility(dynamics):
            raise InputError(f"This policy is incompatible with the scenario: {reason}.")

    def describe_incompatibility(self, dynamics: Dynamics) -> str | None:
        """Return why the policy is incompatible with `dynamics`, or None if it is compatible."""
        policy_dynamics = self.dynamics
        if reason := policy_dynamics.describe_price_mismatch(dynamics):
            return reason
        if self.tabular and (
            dynamics.horizon > policy_dynamics.horizon or (dynamics.inventory > policy_dynamics.inventory).any()
        ):
            return "it was made for a shorter season or less stock"
        if self.tabular and not policy_dynamics.constraints.is_compatible_with(dynamics.constraints):
            return "it was made for other price rules" + " or rivals" * bool(policy_dynamics.has_rival.any())
        return None


class StockPolicy(Policy):
    """A lookup table of price indexes by period and typology row."""

    separable = markov = True

    def __init__(self, dynamics: Dynamics, table: IntArray) -> None:
        self.dynamics = dynamics
        self.table = table  # [T, typology rows]

    def choose(self, states: States) -> IntArray:
        return self.table[states.period - 1][self._convert_states(states).table_rows]


class ConstantPolicy(Policy):
    separable = markov = True
    tabular = False

    def __init__(self, dynamics: Dynamics, action: Sequence[int]) -> None:
        self.dynamics, self.action = dynamics, np.array(action, np.int64)

    def choose(self, states: States) -> IntArray:
        return np.tile(self.action, (len(states), 1))
