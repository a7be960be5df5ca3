"""Solve Env 2 with QuantEcon: one sparse model per period, with revenue capped at the target and then dropped."""

import itertools
import warnings

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse, stats

STOCK, HORIZON, TARGET_PERIOD, TARGET, PENALTY = 6, 10, 7, 120, 4  # revenue and prices in units of 0.1
PRICES = np.arange(5, 21)


def _build_transitions(
    period: int, stock: int, revenue_level_count: int, last_price_count: int
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the rewards and the transition matrix, with a row for each (stocks, revenue, price pair).

    If `last_price_count` is above 1, the next state also stores the price pair.
    """
    pair_count, blocks, rewards = len(PRICES) ** 2, [], []
    demand = stats.poisson(((2 - PRICES / 10) * (1 + period / HORIZON))[:, None])
    sales_pmfs = [np.hstack([demand.pmf(np.arange(n)), demand.sf(n - 1)]) for n in range(stock + 1)]
    for first_stock, second_stock in itertools.product(range(stock + 1), repeat=2):
        first_sales, second_sales = np.indices((first_stock + 1, second_stock + 1)).reshape(2, -1)
        probabilities = (
            sales_pmfs[first_stock][:, None, first_sales] * sales_pmfs[second_stock][None, :, second_sales]
        ).reshape(pair_count, -1)
        revenues = (PRICES[:, None, None] * first_sales + PRICES[None, :, None] * second_sales).reshape(pair_count, -1)
        next_stock_index = (first_stock - first_sales) * (stock + 1) + second_stock - second_sales
        next_cell_index = next_stock_index * revenue_level_count + np.minimum(
            np.arange(revenue_level_count)[:, None, None] + revenues, revenue_level_count - 1
        )
        next_state_index = next_cell_index * last_price_count + np.arange(pair_count)[:, None] % last_price_count
        row_offsets = np.arange(0, next_state_index.size + 1, len(first_sales), dtype=np.int32)
        csr_arrays = (
            np.tile(probabilities.ravel(), revenue_level_count),
            next_state_index.ravel().astype(np.int32),
            row_offsets,
        )
        blocks.append(
            sparse.csr_matrix(
                csr_arrays,
                shape=(revenue_level_count * pair_count, (stock + 1) ** 2 * revenue_level_count * last_price_count),
            )
        )
        rewards.append(np.tile((probabilities * revenues).sum(axis=1) / 10, revenue_level_count))
    transitions = sparse.vstack(blocks, format="csr")
    transitions.eliminate_zeros()
    return np.concatenate(rewards), transitions


def _build_model(period: int) -> DiscreteDP:
    rewards, transitions = _build_transitions(period, STOCK, TARGET + 1 if period <= TARGET_PERIOD else 1, 1)
    with warnings.catch_warnings(action="ignore"):
        return DiscreteDP(rewards, transitions, 1, *np.divmod(np.arange(len(rewards)), len(PRICES) ** 2))


def build_models() -> list[DiscreteDP]:
    return [_build_model(period) for period in range(1, HORIZON + 1)]


def solve_models(models: list[DiscreteDP]) -> float:
    values = np.zeros((STOCK + 1) ** 2)
    for period in range(HORIZON, 0, -1):
        if period == TARGET_PERIOD:
            values = (values[:, None] - PENALTY * (TARGET - np.arange(TARGET + 1)) / 10).ravel()
        values = backward_induction(models[period - 1], 1, values)[0][0]
    return float(values[-(TARGET + 1)])


def build_rising_price_models(stock: int) -> list[DiscreteDP]:
    """Return the models with price rises of 0 to 0.2, `stock` units per typology and a target of 1 per unit.

    A state is the two last prices, the stocks and the revenue. An action is a rise for each typology.
    """
    return [_build_rising_price_model(period, stock) for period in range(1, HORIZON + 1)]


def _build_rising_price_model(period: int, stock: int) -> DiscreteDP:
    price_count, revenue_level_count = len(PRICES), 20 * stock + 1 if period <= TARGET_PERIOD else 1
    stock_state_count, (rewards, transitions) = (
        (stock + 1) ** 2,
        _build_transitions(period, stock, revenue_level_count, price_count**2),
    )
    # Every pair of last prices gets a copy of the rows that it allows.
    rise = np.subtract.outer(np.arange(price_count), np.arange(price_count)).T
    is_allowed = (rise >= 0) & (rise <= 2)
    last_pairs, action_pairs = np.nonzero(np.kron(is_allowed, is_allowed))
    if period == 1:
        # Period 1 is unconstrained: each state represents one opening pair, and the solver maximises over them.
        last_pairs, action_pairs = np.arange(price_count**2), np.arange(price_count**2)
    offsets = np.arange(stock_state_count * revenue_level_count)[:, None] * price_count**2
    states, row_indices = (offsets + last_pairs).ravel(), (offsets + action_pairs).ravel()
    with warnings.catch_warnings(action="ignore"):
        return DiscreteDP(
            rewards[row_indices],
            transitions[row_indices],
            1,
            states,
            np.tile(action_pairs, stock_state_count * revenue_level_count),
        )


def solve_rising_price_models(models: list[DiscreteDP], stock: int) -> float:
    pair_count, target = len(PRICES) ** 2, 20 * stock
    values = np.zeros((stock + 1) ** 2 * pair_count)
    for period in range(HORIZON, 0, -1):
        if period == TARGET_PERIOD:
            values = (
                values.reshape(-1, 1, pair_count) - PENALTY * (target - np.arange(target + 1))[:, None] / 10
            ).ravel()
        values = backward_induction(models[period - 1], 1, values)[0][0]
    return float(values.reshape(-1, target + 1, pair_count)[-1, 0].max())
