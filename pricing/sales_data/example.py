"""A synthetic sales log of a seller who marks down when sales are behind schedule."""

import numpy as np
import pandas as pd

PRICES, WEEKS, STOCK = np.array([80.0, 68.0, 56.0, 44.0]), 12, 240
ALPHA, BETA, DISPERSION = 130.0, 0.03, 2.0


def generate_example_log(seasons: int = 24, seed: int = 0, level_spread: float = 0.3) -> pd.DataFrame:
    """Simulate a log with mean demand level * ALPHA * exp(-BETA * price) and twice the Poisson variance."""
    rng = np.random.default_rng(seed)
    levels, stock = rng.lognormal(0, level_spread, seasons), np.full(seasons, STOCK)
    price_indexes, weekly_tables = np.zeros(seasons, int), []
    for week in range(1, WEEKS + 1):
        is_behind_schedule = stock / STOCK > (WEEKS + 1 - week) / WEEKS + 0.06
        price_indexes = np.minimum(price_indexes + (is_behind_schedule & (rng.random(seasons) < 0.6)), len(PRICES) - 1)
        rates = levels * ALPHA * np.exp(-BETA * PRICES[price_indexes])
        sold = np.minimum(rng.negative_binomial(rates / (DISPERSION - 1), 1 / DISPERSION), stock)
        stock = stock - sold
        columns = {"Week": week, "Price": PRICES[price_indexes], "Units sold": sold, "Stock left": stock}
        weekly_tables.append(pd.DataFrame({"Season": np.arange(1, seasons + 1), **columns}))
    return pd.concat(weekly_tables).sort_values(["Season", "Week"], ignore_index=True)
