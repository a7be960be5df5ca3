"""Export of a policy as a lookup table that covers every state."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import pandas as pd

from pricing.dp.exact.joint import TablePolicy
from pricing.evaluation.markov import is_markov
from pricing.evaluation.value_function import is_separable_without_targets
from pricing.model.dynamics import Dynamics, enumerate_combinations
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario
from pricing.model.states import States
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError
from pricing.views.states import build_constraint_columns

# A spreadsheet holds about a million rows. A per-typology table may exceed that, and is written in chunks.
MAX_ROWS, MAX_CHUNKED_ROWS, ROWS_PER_CHUNK = 1_000_000, 20_000_000, 200_000
MIN_MEAN_PRICES, MAX_MEAN_PRICES = 4, 16


def select_revenue_step(scenario: Scenario, by_typology: bool, max_rows: int = MAX_CHUNKED_ROWS) -> Fraction | None:
    """Return the step of the table's revenue grid, or None if it needs none.

    Raise `InputError` if no step keeps the table within the row limit.
    """
    dynamics = scenario.dynamics
    if by_typology:
        if (row_count := dynamics.horizon * int(dynamics.inventory @ dynamics.constraints.state_counts)) > max_rows:
            raise InputError(f"The table would have {row_count:,} rows, and the limit here is {max_rows:,}.")
        return None
    max_states = MAX_ROWS / dynamics.constraints.joint_state_count
    if _uses_mean_prices(dynamics):
        _get_mean_price_count(dynamics)
        return None
    if dynamics.feasible_state_count <= max_states:
        return None
    for step in _iter_round_steps(dynamics.tick, 2 * scenario.world.revenue_std):
        if (
            dynamics.horizon * dynamics.stock_combination_count <= max_states
            and _count_rows(dynamics, step) <= max_states
        ):
            return step
    last_prices = "" if dynamics.constraints.is_empty else ", with the last prices"
    raise InputError(
        f"No table of {MAX_ROWS:,} rows covers every combination of period, stocks and revenue{last_prices}. "
        "Ask for one state's price instead, or shrink the scenario."
    )


def _uses_mean_prices(dynamics: Dynamics) -> bool:
    """Return whether mean past prices summarise the history under a latent level. With a target, revenue does."""
    return dynamics.keeps_history and not dynamics.targets


def _get_mean_price_count(dynamics: Dynamics) -> int:
    count = MAX_ROWS // (dynamics.horizon * dynamics.stock_combination_count * dynamics.constraints.joint_state_count)
    if count < MIN_MEAN_PRICES:
        raise InputError(
            f"No table of {MAX_ROWS:,} rows covers every combination of period, stocks and prices so far. "
            "Ask for one state's price instead, or shrink the scenario."
        )
    return int(min(count, MAX_MEAN_PRICES))


def _iter_round_steps(minimum: Fraction, maximum: float) -> Iterator[Fraction]:
    """Yield 1, 2 and 5 times the powers of ten, from `minimum` to `maximum`."""
    for exponent in range(math.floor(math.log10(minimum)), math.ceil(math.log10(maximum)) + 1):
        yield from (
            step for mantissa in (1, 2, 5) if minimum <= (step := mantissa * Fraction(10) ** exponent) <= maximum
        )


def _compute_revenue_ranges(dynamics: Dynamics, step: Fraction | None) -> tuple[IntArray, IntArray, IntArray]:
    """Return every stock combination, and the first and last revenue listed for each, in units of `step`."""
    stocks = enumerate_combinations(dynamics.inventory + 1)
    min_ticks, max_ticks = dynamics.get_revenue_range(stocks)
    if step is None:
        return stocks, min_ticks, max_ticks
    # Revenue above the highest target does not affect the policy.
    target_steps = math.ceil(max((target.revenue for target in dynamics.targets), default=0) / step)
    first, last = np.floor(min_ticks * float(dynamics.tick / step)), np.ceil(max_ticks * float(dynamics.tick / step))
    return stocks, np.minimum(first, target_steps).astype(np.int64), np.minimum(last, target_steps).astype(np.int64)


def _count_rows(dynamics: Dynamics, step: Fraction) -> int:
    _, first, last = _compute_revenue_ranges(dynamics, step)
    return (dynamics.horizon - 1) * int((last - first + 1).sum()) + 1


def iter_table_chunks(scenario: Scenario, policy: Policy) -> Iterator[pd.DataFrame]:
    """Return chunks with one row per feasible state. The column `revenue_step` gives any revenue grid's step.

    If the policy decomposes by typology, a row is one typology's period, stock and constraint state.
    A sold-out typology has no price. DP methods add their planned value.
    """
    policy.validate_compatibility(scenario.dynamics)
    if not policy.is_tabulable or not is_markov(scenario.world, policy):
        raise InputError("This policy is random or reads the season's history, so it cannot be exported as a table.")
    by_typology = is_separable_without_targets(scenario.dynamics, policy)
    step = select_revenue_step(scenario, by_typology)
    if by_typology:
        return _iter_typology_chunks(scenario, policy)
    dynamics = scenario.dynamics
    return (
        _iter_mean_price_chunks(dynamics, policy)
        if _uses_mean_prices(dynamics)
        else _iter_state_chunks(dynamics, policy, step)
    )


def build_policy_table(scenario: Scenario, policy: Policy) -> pd.DataFrame:
    return pd.concat(iter_table_chunks(scenario, policy), ignore_index=True)


def _iter_state_chunks(dynamics: Dynamics, policy: Policy, step: Fraction | None) -> Iterator[pd.DataFrame]:
    stocks, first, last = _compute_revenue_ranges(dynamics, step)
    counts = last - first + 1
    steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts - first, counts)
    ticks = steps if step is None else dynamics.to_fractional_ticks(steps / float(1 / step))
    constraint_states = enumerate_combinations(dynamics.constraints.state_counts)
    rows, constraint_indexes = np.divmod(np.arange(len(ticks) * len(constraint_states)), len(constraint_states))
    state_arrays = np.repeat(stocks, counts, axis=0)[rows], ticks[rows], constraint_states[constraint_indexes]
    for period in range(1, dynamics.horizon + 1):
        chunk = _build_chunk(
            policy, dynamics.make_states(period, *state_arrays) if period > 1 else dynamics.make_initial_states()
        )
        yield chunk if step is None else chunk.assign(revenue_step=float(step))


def _iter_mean_price_chunks(dynamics: Dynamics, policy: Policy) -> Iterator[pd.DataFrame]:
    """Yield states with a constant past price, at the same relative position in each typology's range."""
    count = _get_mean_price_count(dynamics)
    combinations = enumerate_combinations(
        np.concatenate([dynamics.inventory + 1, dynamics.constraints.state_counts, [count]])
    )
    stock, constraint_state, price_level = np.split(
        combinations, [dynamics.typology_count, 2 * dynamics.typology_count], axis=1
    )
    mean_price = dynamics.prices[:, 0] + price_level / (count - 1) * np.ptp(dynamics.prices, axis=1)
    ticks = dynamics.to_fractional_ticks(((dynamics.inventory - stock) * mean_price).sum(axis=1))
    yield _build_chunk(policy, dynamics.make_initial_states())
    for period in range(2, dynamics.horizon + 1):
        yield _build_chunk(
            policy, dynamics.make_states(period, stock, ticks, constraint_state).start_history(mean_price)
        )


def _build_chunk(policy: Policy, states: States) -> pd.DataFrame:
    space, suffixes = states.space, [f"_{index + 1}" for index in states.space.typology_indexes]
    prices = np.where(states.stock > 0, space.prices[space.typology_indexes, policy.select_action(states)], np.nan)
    columns = {"period": states.period} | {
        f"stock{suffix}": column for suffix, column in zip(suffixes, states.stock.T, strict=True)
    }
    columns |= {"revenue_so_far": states.revenue} | build_constraint_columns(states, suffixes)
    if space.keeps_history:
        columns |= {
            f"mean_price_so_far{suffix}": column for suffix, column in zip(suffixes, states.mean_price.T, strict=True)
        }
    if (level := policy.estimate_level(states)) is not None:
        columns["expected_level"] = level
    columns |= {f"price{suffix}": column for suffix, column in zip(suffixes, prices.T, strict=True)}
    if isinstance(policy, TablePolicy):
        columns["planned_value"] = policy.get_values(states)
    return pd.DataFrame(columns)


def _iter_typology_chunks(scenario: Scenario, policy: Policy) -> Iterator[pd.DataFrame]:
    dynamics = scenario.dynamics
    for k, label in enumerate(scenario.labels):
        periods_per_chunk = max(ROWS_PER_CHUNK // dynamics.typology_row_counts[k], 1)
        for start in range(1, dynamics.horizon + 1, periods_per_chunk):
            periods = range(start, min(start + periods_per_chunk, dynamics.horizon + 1))
            period_columns = [_build_typology_columns(policy, dynamics, k, period) for period in periods]
            yield pd.DataFrame(
                {"typology": label}
                | {name: np.concatenate([columns[name] for columns in period_columns]) for name in period_columns[0]}
            )


def _build_typology_columns(policy: Policy, dynamics: Dynamics, k: int, period: int) -> dict[str, FloatArray]:
    """Return typology `k`'s columns. All typologies get the same ones, blank where a rule does not apply."""
    states = dynamics.enumerate_typology_states(period).take(
        slice(dynamics.typology_row_counts[k] if period > 1 else dynamics.inventory[k] + 1)
    )
    has_stock = states.stock[:, k] > 0
    columns = {"period": np.full(len(states), period), "stock": states.stock[:, k]}
    if not dynamics.constraints.is_empty:
        columns["last_price"] = states.last_price[:, k]
    if dynamics.has_rival.any():
        columns["rival_price"] = states.rival_price[:, k]
    for counter in dynamics.constraints.active_counters:
        columns[counter.name] = np.where(counter.max_value[k] > 0, states.counts[counter.name][:, k], np.nan)
    columns["price"] = dynamics.prices[k, policy.select_action(states)[:, k]]
    if isinstance(policy, TablePolicy):
        columns["planned_value"] = policy.get_typology_values(states)[:, k]
    return {name: column[has_stock] for name, column in columns.items()}
