"""The state transition and reward function of the Markov decision process, batched over B episodes.

`Dynamics.step` is the only definition of a period. In period t, each typology sells S = min(Q, N) units, for
demand Q and stock N, at a price that its constraint state allows. The reward of period t is

    discount^(t - 1) (sum of S (price - unit cost) - target penalty and fee + salvage value)

A target is charged after its period's sales and compares undiscounted revenue. Salvage applies to the stock
left after period T. `Dynamics.get_unit_rewards` gives the reward per unit sold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pricing.model.objective import Target
from pricing.model.state_space import StateSpace
from pricing.model.states import States
from pricing.utils.arrays import BoolArray, FloatArray, IntArray, set_read_only


class Transition(NamedTuple):
    """The result of one period for a batch of episodes."""

    next_states: States
    action: IntArray  # [B, K]
    sold: IntArray  # [B, K]
    revenue: FloatArray  # [B], as are the rest
    cost: FloatArray  # the unit costs of the units sold
    penalty: FloatArray  # including any fee
    reward: FloatArray  # the only discounted field


@dataclass(frozen=True, eq=False)
class Dynamics(StateSpace):
    """The deterministic part of the MDP: a state space with its transitions, targets and reward."""

    salvage: FloatArray  # [K]
    unit_cost: FloatArray  # [K]
    targets: tuple[Target, ...]  # sorted by period
    discount: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_read_only(self.salvage, self.unit_cost)

    @property
    def depends_on_revenue(self) -> bool:
        """Whether cumulative revenue can affect the action, through a target or as evidence of past prices."""
        return bool(self.targets) or self.keeps_history

    def with_rivals(self, mask: BoolArray | bool) -> Dynamics:
        """Return a copy that keeps only the rivals of the typologies in `mask`."""
        mask = self.has_rival & mask
        if np.array_equal(mask, self.has_rival):
            return self
        prices = np.where(mask[:, None], self.rival_prices, np.nan)
        return replace(self, constraints=self.constraints.restrict_to_rivals(mask), rival_prices=prices)

    @property
    def without_history(self) -> Dynamics:
        return replace(self, keeps_history=False) if self.keeps_history else self

    def select_typologies(self, typologies: Sequence[int]) -> Dynamics:
        """Return the dynamics of `typologies` alone, with a recomputed tick and no targets."""
        typologies, max_price_count = list(typologies), self.price_counts[list(typologies)].max()
        ticks = self.price_ticks[typologies, :max_price_count]
        tick_gcd = int(np.gcd.reduce(ticks, axis=None)) or 1
        changes = {
            name: getattr(self, name)[typologies] for name in ("inventory", "salvage", "unit_cost", "price_counts")
        }
        changes |= {
            "prices": self.prices[typologies, :max_price_count],
            "rival_prices": self.rival_prices[typologies, : 1 + max_price_count],
        }
        changes |= {"constraints": self.constraints.select_typologies(typologies, max_price_count)}
        return replace(self, **changes, price_ticks=ticks // tick_gcd, tick=self.tick * tick_gcd, targets=())

    @property
    def binding_targets(self) -> tuple[Target, ...]:
        """The targets that can incur a cost."""
        return tuple(target for target in self.targets if target.is_binding)

    def get_discount_factor(self, period: int) -> float:
        """Return discount^(period - 1), bounded below because underflow would make all prices tie."""
        return max(self.discount ** (period - 1), 1e-250)

    def get_unit_rewards(self, period: int) -> FloatArray:
        """Return the discounted reward [K, P] for one unit sold at each price in `period`. It can be negative.

        This and `unit_salvage` define the reward before penalties, for every solver, bound and evaluator.
        """
        return self.get_discount_factor(period) * (self.prices - self.unit_cost[:, None])

    def get_unit_revenues(self, period: int) -> FloatArray:
        """Return the discounted prices [K, P] of `period`."""
        return self.get_discount_factor(period) * self.prices

    def get_unit_costs(self, period: int) -> FloatArray:
        """Return unit revenues less unit rewards [K, P], which is exactly 0 for a typology without costs."""
        return self.get_unit_revenues(period) - self.get_unit_rewards(period)

    @property
    def unit_salvage(self) -> FloatArray:
        """The discounted reward [K] for one unit left after period T."""
        return self.get_discount_factor(self.horizon) * self.salvage

    def compute_salvage_value(self, stock: IntArray) -> FloatArray:
        """Return the discounted salvage value of the terminal `stock`."""
        return stock @ self.unit_salvage

    def compute_typology_salvage(self) -> FloatArray:
        """Return the discounted salvage value of each row of the concatenated typology table."""
        k = self.typology_indexes.repeat(self.typology_row_counts)
        stock = (np.arange(len(k)) - self.typology_offsets[k]) % (self.inventory[k] + 1)
        return self.unit_salvage[k] * stock

    def compute_shortfall(self, target: Target, ticks: IntArray) -> FloatArray:
        return np.where(ticks >= target.ticks, 0.0, target.revenue - self.ticks_to_money(ticks))

    def compute_target_cost(self, target: Target, ticks: IntArray) -> FloatArray:
        """Return the undiscounted cost of `target` for a cumulative revenue of `ticks`."""
        return target.compute_cost(self.compute_shortfall(target, ticks), ticks < target.ticks)

    def compute_penalty(self, period: int, ticks: IntArray) -> FloatArray:
        """Return the undiscounted target cost that is due at the end of `period`."""
        for target in self.targets:
            if target.period == period:
                return self.compute_target_cost(target, ticks)
        return np.zeros(len(ticks))

    def make_states(
        self, period: int, stock: IntArray, ticks: IntArray, constraint_state: IntArray | None = None
    ) -> States:
        states = States(
            self,
            period,
            stock,
            ticks,
            np.zeros(stock.shape, np.int64) if constraint_state is None else constraint_state,
        )
        return states.start_history() if self.keeps_history else states

    def make_initial_states(self, episode_count: int = 1) -> States:
        return self.make_states(1, np.tile(self.inventory, (episode_count, 1)), np.zeros(episode_count, np.int64))

    def enumerate_typology_states(self, period: int) -> States:
        """Return states whose row i puts each typology in its table row i (or its last), with revenue 0."""
        counts = np.array(self.typology_row_counts)
        rows = np.minimum(np.arange(counts.max())[:, None], counts - 1)
        constraint_state, stock = np.divmod(rows, self.inventory + 1)
        return self.make_states(period, stock, np.zeros(len(rows), np.int64), constraint_state)

    def step(self, states: States, action: IntArray, demand: IntArray) -> Transition:
        """Return one period's next states and reward, for feasible price indexes `action` and `demand` [B, K]."""
        period, sold = states.period, np.minimum(demand, states.stock)
        revenue_ticks = np.einsum("bk,bk->b", sold, self.price_ticks[self.typology_indexes, action])
        constraint_state, history = (
            self.constraints.get_next_state(period, states.constraint_state, action),
            states.extend_history(action, sold),
        )
        next_states = States(
            self, period + 1, states.stock - sold, states.ticks + revenue_ticks, constraint_state, history
        )
        revenue, penalty = self.ticks_to_money(revenue_ticks), self.compute_penalty(period, next_states.ticks)
        # Revenue comes from integer ticks, so that without costs equal revenues give bitwise equal rewards.
        reward = self.get_discount_factor(period) * (revenue - penalty)
        if (unit_costs := self.get_unit_costs(period)).any():
            reward -= np.einsum("bk,bk->b", sold, unit_costs[self.typology_indexes, action])
        if period == self.horizon:
            reward += self.compute_salvage_value(next_states.stock)
        return Transition(next_states, action, sold, revenue, sold @ self.unit_cost, penalty, reward)


def enumerate_combinations(sizes: IntArray) -> IntArray:
    """Return the Cartesian product [rows, K] of range(size) over `sizes`, in row-major order."""
    # NumPy's grid functions support at most 64 axes, and most sizes may be 1.
    return np.arange(math.prod(sizes.tolist()))[:, None] // compute_strides(sizes) % sizes


def compute_strides(sizes: IntArray) -> IntArray:
    """Return row-major strides, so that `combination @ strides` is the combination's row index."""
    return np.append(np.cumprod(sizes[:0:-1])[::-1], 1).astype(np.int64)
