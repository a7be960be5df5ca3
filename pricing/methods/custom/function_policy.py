"""Policies from user-defined functions: `rule(period, stock, revenue)` returns prices from the grids.

A rule is either vectorised over a batch of states or written for a single state. It does not declare
which, so trial seasons detect it.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pricing.evaluation.markov import is_markov
from pricing.evaluation.rollouts import TrajectoryStep, sample_trajectories
from pricing.methods.custom.introspection import StateSnapshot
from pricing.model.dynamics import Dynamics
from pricing.model.mdp import PricingMDP
from pricing.model.past_periods import Period, get_past_periods
from pricing.model.policy import Policy
from pricing.model.price_rules import COUNTER_TYPES
from pricing.model.state_parsing import parse_grid_prices
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray, find_unique_rows
from pricing.utils.errors import InputError
from pricing.utils.random_state import preserve_rng_state
from pricing.utils.user_errors import MethodError, format_definition_location, get_signature, wrap_user_errors

Rule = Callable[..., Any]
# A rule receives each of these that its signature declares.
OPTIONAL_PARAMETERS = (
    "last_price",
    *(kind.name for kind in COUNTER_TYPES.values()),
    "rival_price",
    "mean_price",
    "history",
)
# TRIAL_SEASONS exceeds any typology count, so the shape of a rule's return value is unambiguous.
TRIAL_SEASONS, SINGLE_STATE_CHECKS, _TRIAL_SEED = 211, 60, 1_000_037
SNAPSHOT_SEASONS, MAX_SNAPSHOT_BYTES = 24, 200_000_000
_ARRAY_ERROR_SUBSTRINGS = "truth value", "scalar", "unhashable", "0-dimensional", "unpack", "shaped", "__round__"


class RulePolicy(Policy):
    tabular = False

    def __init__(self, dynamics: Dynamics, rule: Rule) -> None:
        self.dynamics, self.rule = dynamics, rule
        try:
            signature = get_signature(rule)
        except ValueError:  # a compiled function may have no signature
            signature = get_signature(lambda period, stock, revenue: None)
        self._optional_names = [name for name in OPTIONAL_PARAMETERS if name in signature.parameters]
        self.reads_history = "history" in self._optional_names
        if "mean_price" in self._optional_names and not dynamics.keeps_history:
            raise self._build_error(
                "mean_price: is available only with a latent demand level (market.level_spread). "
                "Give the rule a history parameter."
            )
        try:
            signature.bind(0, 0, 0, **dict.fromkeys(self._optional_names))
        except TypeError:
            raise self._build_error(
                f"The rule should take period, stock and revenue, and then any of {', '.join(OPTIONAL_PARAMETERS)}."
            ) from None

    @abstractmethod
    def compute_prices(self, states: States) -> FloatArray:
        """Return prices [B, K]. The price of a typology without stock is arbitrary."""

    def choose(self, states: States) -> IntArray:
        prices, in_stock = self.compute_prices(states), states.stock > 0
        if np.isnan(prices[in_stock]).any():
            raise self._build_error(f"The rule returned no price in period {states.period}.")
        try:
            return parse_grid_prices(self.dynamics, prices, "The rule chose", in_stock)
        except InputError as error:
            raise self._build_error(f"{error} Choose from scenario.prices, or a learner's env.prices.") from None

    def _get_optional_arguments(self, states: States) -> dict[str, Any]:
        def get_argument(name: str) -> Any:
            if name == "history":
                return get_past_periods(states)
            return getattr(states, name) if hasattr(States, name) else states.counts[name]

        return {name: get_argument(name) for name in self._optional_names}

    def _build_error(self, reason: str) -> MethodError:
        return MethodError(format_definition_location(self.rule) + reason)


class VectorizedRulePolicy(RulePolicy):
    """A policy whose rule receives `stock` [B, K] and `revenue` [B]."""

    def __init__(self, dynamics: Dynamics, rule: Rule) -> None:
        super().__init__(dynamics, rule)
        self.broadcast_periods: set[int] = set()  # periods in which the rule returned one value for the batch

    def compute_prices(self, states: States) -> FloatArray:
        # Copy the stock, so that a rule that retains or mutates its arguments cannot alter the simulation.
        stock, optional_arguments, shape = states.stock.copy(), self._get_optional_arguments(states), states.stock.shape
        with wrap_user_errors():
            return_value = self.rule(states.period, stock, states.revenue, **optional_arguments)
        try:
            prices = np.asarray(return_value, float)
            if prices.shape[:1] != shape[:1]:
                self.broadcast_periods.add(states.period)
            return np.broadcast_to(
                prices[:, None] if self.dynamics.typology_count == 1 == prices.ndim else prices, shape
            )
        except TypeError, ValueError:
            raise self._build_error(f"The rule should return prices shaped {list(shape)}, like the stock.") from None

    def is_state_independent(self, period: int) -> bool:
        sentinel = _AccessSentinel()
        with suppress(Exception):
            self.rule(period, sentinel, sentinel, **dict.fromkeys(self._optional_names, sentinel))
            return not sentinel.was_accessed
        return False


class _AccessSentinel:
    """A sentinel that records any access and raises TypeError, even for operations that `object` supports."""

    was_accessed = False

    def _record_access(self, *_: Any, **__: Any) -> Any:
        self.was_accessed = True
        raise TypeError

    __array__ = __bool__ = __eq__ = __getattr__ = __getitem__ = __hash__ = __repr__ = _record_access


class _ScalarArrayMixin:
    """Lets a rule use a single typology's value either as a scalar or as an array of length 1."""

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        return (self,)[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.array([self.real]), name)


class _IndexableInt(int, _ScalarArrayMixin):
    pass


class _IndexableFloat(float, _ScalarArrayMixin):
    pass


def _split_by_state(column: FloatArray | IntArray) -> Any:
    if column.shape[1] > 1:
        return column.copy()
    return map(_IndexableInt if column.dtype.kind == "i" else _IndexableFloat, column[:, 0].tolist())


class ScalarRulePolicy(RulePolicy):
    """A policy whose rule receives one state per call, and never a state without stock."""

    is_batched = False

    def compute_prices(self, states: States) -> FloatArray:
        prices, in_stock_rows = np.zeros(states.stock.shape), np.flatnonzero(states.stock.any(axis=1))
        query_rows, inverse_indexes = in_stock_rows, np.arange(len(in_stock_rows))
        if self.markov and not states.history:
            unique_indexes, inverse_indexes = find_unique_rows(
                np.column_stack([states.stock, states.constraint_state, states.ticks])[in_stock_rows]
            )
            query_rows = in_stock_rows[unique_indexes]
        prices[in_stock_rows] = self._call_rule(states.take(query_rows))[inverse_indexes]
        return prices

    def _call_rule(self, states: States) -> FloatArray:
        rule, period, optional_arguments = self.rule, states.period, self._get_optional_arguments(states)
        history = optional_arguments.pop("history", None)
        columns = {name: _split_by_state(column) for name, column in optional_arguments.items()}
        if history is not None:
            periods = [
                map(Period, _split_by_state(price), _split_by_state(sold), strict=True) for price, sold in history
            ]
            columns["history"] = map(list, zip(*periods, strict=True)) if periods else ([] for _ in range(len(states)))
        arguments = zip(_split_by_state(states.stock), states.revenue.tolist(), *columns.values(), strict=True)
        with wrap_user_errors():
            return_values = [
                rule(period, stock, revenue, **dict(zip(columns, optional_values, strict=True)))
                if optional_values
                else rule(period, stock, revenue)
                for stock, revenue, *optional_values in arguments
            ]
        prices = np.empty(states.stock.shape)
        for row, return_value in enumerate(return_values):
            try:
                prices[row] = return_value
            except TypeError, ValueError:
                expected = "a price" + " for all typologies, or one for each" * (self.dynamics.typology_count > 1)
                raise self._build_error(f"The rule should return {expected}, not {repr(return_value)[:60]}.") from None
        return prices


def build_rule_policy(mdp: PricingMDP, rule: Rule) -> RulePolicy:
    """Wrap `rule` in a vectorised or a scalar policy, according to its behaviour in trial seasons."""
    with preserve_rng_state(_TRIAL_SEED):
        batch_policy, initial_snapshot = VectorizedRulePolicy(mdp.dynamics, rule), StateSnapshot(rule)
        try:
            *steps, _ = sample_trajectories(mdp, batch_policy, TRIAL_SEASONS, _TRIAL_SEED)
        except MethodError as batch_error:
            try:
                return _build_scalar_policy(mdp, rule)
            except MethodError as error:
                # Both calling conventions fail, so raise the error of the one that the rule was written for.
                relevant_error = (
                    error
                    if any(substring in str(batch_error) for substring in _ARRAY_ERROR_SUBSTRINGS)
                    else batch_error
                )
                raise relevant_error from relevant_error.__cause__
        is_stochastic = StateSnapshot(rule).has_drawn_since(initial_snapshot)
        with suppress(MethodError):
            is_stochastic = is_stochastic or not all(
                (batch_policy.select_action(states) == action).all() for states, _, action, _ in steps * 2
            )
            # `stock[0]`, `stock.sum()` and `random.choice` also accept a batch, but return one value for all of it.
            if any(
                is_stochastic or not batch_policy.is_state_independent(period)
                for period in batch_policy.broadcast_periods
            ):
                return _build_scalar_policy(mdp, rule)
            if (
                not (is_stochastic or _is_batch_invariant(batch_policy, steps))
                and (scalar_policy := _build_scalar_policy(mdp, rule)).markov
            ):
                return scalar_policy
        batch_policy.markov = False if is_stochastic else None
        return batch_policy


def _build_scalar_policy(mdp: PricingMDP, rule: Rule) -> ScalarRulePolicy:
    policy = ScalarRulePolicy(mdp.dynamics, rule)
    detect_policy_traits(mdp, policy, rule)
    return policy


def _is_batch_invariant(policy: VectorizedRulePolicy, steps: list[TrajectoryStep]) -> bool:
    """Return whether sampled states get the same action individually as in their batch."""
    for row in range(max(SINGLE_STATE_CHECKS, len(steps))):
        states, _, action, _ = steps[row % len(steps)]
        single_state = states.take([row % len(states)])
        assert action is not None
        if ((policy.select_action(single_state) != action[row % len(states)]) & (single_state.stock > 0)).any():
            return False
    return True


def detect_policy_traits(mdp: PricingMDP, policy: Policy, function: object) -> None:
    """Set whether `policy` is Markov and, if it is not, whether `function` has mutable state."""
    initial_snapshot = StateSnapshot(function)
    if policy.markov is None:
        policy.markov = is_markov(mdp, policy) and not StateSnapshot(function).has_drawn_since(initial_snapshot)
    policy.is_stateful = not policy.markov and any(
        snapshot.has_mutated_since(initial_snapshot) for snapshot in _iterate_state_snapshots(mdp, policy, function)
    )


def _iterate_state_snapshots(mdp: PricingMDP, policy: Policy, function: object) -> Iterator[StateSnapshot]:
    """Yield a snapshot after each of many calls, because mutable state may return to its initial value."""
    *steps, _ = sample_trajectories(mdp, policy, SNAPSHOT_SEASONS, _TRIAL_SEED)
    total_bytes = 0
    for season in range(SNAPSHOT_SEASONS):
        for step in steps[: len(steps) if season < 3 else 3]:
            policy.select_action(step.states.take([season]))
            yield (snapshot := StateSnapshot(function))
            if (total_bytes := total_bytes + snapshot.byte_count) > MAX_SNAPSHOT_BYTES:
                return
