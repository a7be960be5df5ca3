"""Simulate sales logs with known parameters. The price elasticity is `BETA` unless stated otherwise."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

BETA = 2.0


def draw_counts(rng: np.random.Generator, rates: np.ndarray, dispersion: float) -> np.ndarray:
    """Draw counts with mean `rates`: binomial if `dispersion` < 1, Poisson at 1, else negative binomial."""
    if dispersion < 1:
        trial_counts = np.ceil(rates / (1 - dispersion)).astype(int)
        return rng.binomial(trial_counts, rates / trial_counts)
    return rng.poisson(rates) if dispersion == 1 else rng.negative_binomial(rates / (dispersion - 1), 1 / dispersion)


def draw_ar1_factors(
    rng: np.random.Generator, shape: tuple[int, int], log_std: float, ar_coefficient: float
) -> np.ndarray:
    """Draw factors with mean 1 whose logarithm is a stationary AR(1) process along the last axis."""
    innovations = rng.standard_normal(shape) * np.sqrt(1 - ar_coefficient**2)
    innovations[:, 0] /= np.sqrt(1 - ar_coefficient**2)
    return np.exp(log_std * lfilter([1], [1, -ar_coefficient], innovations) - log_std**2 / 2)


def generate_block_price_log(
    seed: int,
    seasons: int = 1,
    weeks: int = 104,
    rate: float = 40,
    dispersion: float = 1,
    ar1_std: float = 0,
    ar_coefficient: float = 0.9,
) -> pd.DataFrame:
    """Return a log of random prices, each constant for four weeks."""
    rng = np.random.default_rng(seed)
    price = rng.choice([8.0, 9, 10, 11, 12], (seasons, weeks // 4)).repeat(4, axis=1)
    rates = (
        rate
        * rng.lognormal(0, 0.3, (seasons, 1))
        * (price / 10) ** -BETA
        * draw_ar1_factors(rng, price.shape, ar1_std, ar_coefficient)
    )
    season, week = np.indices(price.shape).reshape(2, -1) + 1
    return pd.DataFrame(
        {"season": season, "week": week, "price": price.ravel(), "units": draw_counts(rng, rates, dispersion).ravel()}
    )


def generate_endogenous_price_log(seed: int, seasons: int = 60) -> pd.DataFrame:
    """Return a log whose seller knows each season's demand level, and marks down earlier if it is low."""
    rng, (season, week) = np.random.default_rng(seed), np.indices((seasons, 8)).reshape(2, -1)
    level = rng.lognormal(0, 0.4, seasons)[season]
    price = np.where(week < 4 * level, 20, 14)
    return pd.DataFrame(
        {
            "season": season,
            "week": week,
            "price": price,
            "units": draw_counts(rng, 10 * level * (price / 20) ** -BETA, 5),
        }
    )


def generate_multi_store_log(seed: int, store_count: int = 12, weeks: int = 60) -> pd.DataFrame:
    """Return a log where larger stores charge more. Promotions, most discounts and shocks are shared."""
    rng = np.random.default_rng(seed)
    store_size, is_promoted = rng.lognormal(0, 0.5, (store_count, 1)), rng.random(weeks) < 0.25
    discount = rng.choice([0, 0.1, 0.2], weeks) + 0.1 * is_promoted + 0.05 * (rng.random((store_count, weeks)) < 0.2)
    price = (10 * store_size**0.2 * (1 - discount)).round(2)
    rates = 30 * store_size * (price / 10) ** -BETA * 1.6**is_promoted * draw_ar1_factors(rng, (1, weeks), 0.1, 0.5)
    store, week = np.indices(price.shape).reshape(2, -1) + 1
    columns = {"store": store, "week": week, "price": price.ravel(), "promo": np.tile(is_promoted * 1, store_count)}
    return pd.DataFrame(columns | {"units": draw_counts(rng, rates, 2).ravel()})


def generate_markdown_catalogue(
    seed: int, products: int = 200, weeks: int = 10, season_length: int = 16
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a partial season's log, in which slow sellers are marked down, and the true elasticities."""
    rng = np.random.default_rng(seed)
    list_price, beta = (
        rng.choice([19.99, 29.99, 49.99, 79.99, 129.0], products),
        rng.normal(BETA, 0.4, products).clip(0.5),
    )
    initial_stock = rng.lognormal(5.5, 0.7, products).round()
    level, stock, markdown_index, rows = (
        initial_stock / season_length * rng.lognormal(-0.3, 0.4, products),
        initial_stock,
        np.zeros(products, int),
        [],
    )
    for week in range(1, weeks + 1):
        is_behind_schedule = stock / initial_stock > (season_length + 1 - week) / season_length + 0.08
        markdown_index = np.minimum(markdown_index + (is_behind_schedule & (rng.random(products) < 0.4)), 3)
        price_ratio = np.array([1, 0.8, 0.7, 0.6])[markdown_index]
        sold = np.minimum(draw_counts(rng, level * price_ratio**-beta * (1.2 - 0.03 * week), 1.5), stock)
        stock = stock - sold
        columns = {
            "Week": week,
            "Price": (list_price * price_ratio).round(2),
            "Units": sold.astype(int),
            "Stock": stock.astype(int),
        }
        rows.append(pd.DataFrame({"SKU": [f"P{index:04}" for index in range(products)], **columns}))
    return pd.concat(rows, ignore_index=True), beta


def generate_order_lines(seed: int, line_count: int, products: int = 200, days: int = 730) -> pd.DataFrame:
    """Return an online store's export of about `line_count` rows. Weekend demand is 50% higher."""
    rng, dates = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days)
    price_ratio = rng.choice([1, 0.9, 0.8, 0.7], (products, days // 10 + 1), p=[0.55, 0.15, 0.15, 0.15]).repeat(
        10, axis=1
    )[:, :days]
    rates = rng.lognormal(0, 0.7, (products, 1)) * price_ratio**-BETA * np.where(dates.day_of_week >= 5, 1.5, 1)
    product, day = (
        np.indices(rates.shape).reshape(2, -1).repeat(rng.poisson(rates * line_count / rates.sum()).ravel(), axis=1)
    )
    price = (rng.uniform(5, 90, products).round()[product] * price_ratio[product, day]).round(2)
    quantity = rng.geometric(0.8, len(day))
    table = pd.DataFrame(
        {
            "Created at": dates[day] + pd.to_timedelta(rng.integers(0, 86_400, len(day)), "s"),
            "Customer": rng.integers(1, line_count // 3, len(day)),
            "SKU": np.array([f"P{index:04}" for index in range(products)])[product],
            "Quantity": quantity,
            "Unit price": price,
            "Total": (price * quantity).round(2),
        }
    )
    return (
        table.sort_values("Created at", ignore_index=True)
        .rename(lambda row: f"#{row + 1001}")
        .reset_index(names="Order")
    )
