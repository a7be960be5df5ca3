"""Generate catalogues whose true demand is known, including in the weeks after the log."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import poisson

from benchmarks.sales_logs import draw_ar1_factors, draw_counts

WEEKS_AHEAD = 8
GERMAN_HEADERS = {"Week": "Datum", "SKU": "Artikel", "Price": "Preis", "Units": "Menge", "Promotion": "Prospekt"}
FRENCH_HEADERS = {"Week": "Jour", "SKU": "Produit", "Price": "Prix", "Units": "Qté", "Promotion": "Tête de gondole"}


@dataclass(frozen=True)
class Family:
    """The parameters of a family of weekly sales logs. Prices are ratios to each product's list price."""

    pricing: Literal["spells", "dips", "rises", "seasonal", "markdowns"] = "spells"
    price_ratios: tuple[float, ...] = (0.8, 0.9, 1.0, 1.1, 1.2)
    form: Literal["elasticity", "linear", "exponential", "logit"] = "elasticity"
    elasticity: tuple[float, float] = (2.2, 0.6)  # the mean and the standard deviation over products
    product_count: int = 40
    week_count: int = 52
    store_count: int = 1
    dispersion: float = 1.5
    has_cost: bool = False
    promotion_lift: float = 1.0  # promotions come with most low prices, and with every dip
    records_promotions: bool = False
    weekly_growth: float = 0.0
    yearly_amplitude: float = 0.0
    ar1_std: float = 0.0
    is_supply_capped: bool = False
    is_single_sales: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    is_clean: bool = False


DEVELOPMENT_FAMILIES = {
    "Clean, for revenue": Family(elasticity=(1.6, 0.7), is_clean=True),
    "Clean, with a cost column": Family(has_cost=True, is_clean=True),
    "Clean, linear and noisy": Family(form="linear", has_cost=True, dispersion=4, is_clean=True),
    "Cuts of several depths, with a cost column": Family("dips", (0.7, 0.8, 0.9), elasticity=(3.5, 0.4), has_cost=True),
    "Deliveries that often sell out": Family(is_supply_capped=True),
    "A promotion column named Newsletter": Family(
        "dips",
        (0.8,),
        elasticity=(0.5, 0.1),
        promotion_lift=1.6,
        records_promotions=True,
        headers={"Promotion": "Newsletter"},
    ),
    "Unrecorded promotions": Family("dips", (0.8,), elasticity=(0.5, 0.1), promotion_lift=1.6),
    "An offer flag in single sales": Family(
        elasticity=(0.6, 0.1),
        product_count=8,
        promotion_lift=2,
        records_promotions=True,
        is_single_sales=True,
        headers={"Promotion": "On offer"},
    ),
    "Prices rise while demand drifts down": Family("rises", elasticity=(0.5, 0.1), weekly_growth=-0.012),
    "Markdowns": Family("markdowns", week_count=10, weekly_growth=-0.025),
}
HELD_OUT_FAMILIES = {
    "Clean, logit with slow swings": Family(form="logit", has_cost=True, ar1_std=0.1, week_count=78, is_clean=True),
    "Clean, three products": Family(form="exponential", has_cost=True, product_count=3, week_count=104, is_clean=True),
    "Clean, four stores at their own prices": Family(store_count=4, product_count=12, has_cost=True, is_clean=True),
    "German headers, leaflets and drift": Family(
        elasticity=(0.8, 0.3), promotion_lift=1.8, records_promotions=True, weekly_growth=-0.006, headers=GERMAN_HEADERS
    ),
    "French single sales, end caps and a yearly cycle": Family(
        elasticity=(1.1, 0.4),
        product_count=8,
        promotion_lift=1.5,
        records_promotions=True,
        yearly_amplitude=0.25,
        is_single_sales=True,
        headers=FRENCH_HEADERS,
    ),
    "Prices follow the yearly cycle": Family("seasonal", has_cost=True, yearly_amplitude=0.35),
    "Sell-outs and unrecorded promotions": Family(
        "dips", (0.75, 0.85), elasticity=(0.9, 0.3), promotion_lift=1.5, is_supply_capped=True
    ),
    "Markdowns, exponential with slow swings": Family("markdowns", form="exponential", week_count=12, ar1_std=0.12),
}


class TrueDemand(NamedTuple):
    """One product's demand in the weeks after the log, without promotions."""

    form: str
    list_price: float
    elasticity: float
    unit_cost: float
    levels: np.ndarray  # [stores, WEEKS_AHEAD], at the list price
    supplies: np.ndarray | None  # the equally likely weekly deliveries

    def compute_rates(self, prices: np.ndarray, stores: list[int]) -> np.ndarray:
        """Return the mean demand as [prices, weeks]."""
        return np.outer(
            compute_response(self.form, prices / self.list_price, self.elasticity), self.levels[stores].sum(axis=0)
        )

    def compute_profits(self, prices: np.ndarray, stores: list[int]) -> np.ndarray:
        """Return the expected profit at each constant price, with sales capped only by `supplies`."""
        sales = self.compute_rates(prices, stores)
        if self.supplies is not None:
            rates = sales[..., None]
            sales = (
                rates * poisson.cdf(self.supplies - 2, rates) + self.supplies * poisson.sf(self.supplies - 1, rates)
            ).mean(axis=-1)
        return (prices - self.unit_cost) * sales.sum(axis=1)


def compute_response(form: str, price_ratios: np.ndarray, elasticity: float) -> np.ndarray:
    """Return demand relative to demand at the list price, where the point elasticity is `elasticity`."""
    return {
        "elasticity": lambda: price_ratios**-elasticity,
        "linear": lambda: np.maximum(1 + elasticity * (1 - price_ratios), 0),
        "exponential": lambda: np.exp(elasticity * (1 - price_ratios)),
        "logit": lambda: 2 / (1 + np.exp(2 * elasticity * (price_ratios - 1))),
    }[form]()


def generate_catalogue(family: Family, seed: int) -> tuple[pd.DataFrame, dict[str, TrueDemand]]:
    rng, tables, true_demands = np.random.default_rng(seed), [], {}
    for name in (f"P{index:03}" for index in range(family.product_count)):
        table, true_demands[name] = _generate_product(family, rng)
        tables.append(table.assign(SKU=name))
    table = pd.concat(tables, ignore_index=True)
    if family.is_single_sales:
        table = table.loc[table.index.repeat(table["Units"])].assign(Units=1)
        table["Week"] += pd.to_timedelta(rng.integers(0, 7 * 24 * 60, len(table)), "min")
        table = table.sort_values("Week")
    return table.rename(columns=family.headers), true_demands


def _generate_product(family: Family, rng: np.random.Generator) -> tuple[pd.DataFrame, TrueDemand]:
    list_price, elasticity = float(rng.choice([20, 30, 50, 80, 120])), max(rng.normal(*family.elasticity), 0.2)
    unit_cost = round(list_price * rng.uniform(0.3, 0.7), 2) * family.has_cost
    weeks, shape = np.arange(family.week_count + WEEKS_AHEAD), (family.store_count, family.week_count)
    cycle = np.sin(2 * np.pi * weeks / 52.18 + 1)
    levels = rng.lognormal(3.4, 0.5, (family.store_count, 1)) * np.exp(
        family.weekly_growth * weeks + family.yearly_amplitude * cycle
    )
    levels = levels * draw_ar1_factors(rng, levels.shape, family.ar1_std, 0.8)
    past_levels, columns, supplies = levels[:, : family.week_count], {}, None

    def compute_prices(price_ratios: np.ndarray) -> np.ndarray:
        return (np.rint(list_price * price_ratios) - 0.01).round(2)

    def draw_demands(price_ratios: np.ndarray, demand_levels: np.ndarray) -> np.ndarray:
        rates = demand_levels * compute_response(family.form, compute_prices(price_ratios) / list_price, elasticity)
        return draw_counts(rng, np.maximum(rates, 1e-6), 1 if family.is_supply_capped else family.dispersion)

    if family.pricing == "markdowns":
        price_ratios, units, stocks = np.ones(shape), np.zeros(shape, int), np.zeros(shape, int)
        stock = initial_stock = int(levels.sum() * rng.lognormal(0.35, 0.4))
        markdown_index = 0
        for week in range(family.week_count):
            is_behind_schedule = stock / initial_stock > 1.08 - week / len(weeks)
            markdown_index = min(markdown_index + (is_behind_schedule and rng.random() < 0.4), 3)
            price_ratios[0, week] = [1, 0.8, 0.7, 0.6][markdown_index]
            units[0, week] = min(draw_demands(price_ratios[:, week], past_levels[:, week])[0], stock)
            stock = stocks[0, week] = stock - units[0, week]
        columns["Stock left"] = stocks
    else:
        price_ratios = _draw_price_ratios(family, rng, cycle[: family.week_count], shape)
        is_promoted = (
            price_ratios < 1
            if family.pricing == "dips"
            else rng.random(shape) < np.where(price_ratios < 0.95, 0.7, 0.1)
        )
        units = draw_demands(price_ratios, past_levels * family.promotion_lift**is_promoted)
        if family.is_supply_capped:
            supplies = np.rint(past_levels.mean() * np.linspace(0.8, 1.3, 11)).astype(int)
            columns["Opening stock"] = rng.choice(supplies, shape)
            units = np.minimum(units, columns["Opening stock"])
        if family.records_promotions:
            columns["Promotion"] = 1 * is_promoted
    store, week = np.indices(shape)
    columns |= {"Store": store} if family.store_count > 1 else {}
    columns |= {"Unit cost": np.full(shape, unit_cost)} if family.has_cost else {}
    columns = {"Price": compute_prices(price_ratios), "Units": units} | columns
    dates = pd.Timestamp("2025-01-06") + pd.to_timedelta(7 * week.ravel(), "D")
    table = pd.DataFrame({"Week": dates} | {name: values.ravel() for name, values in columns.items()})
    return table, TrueDemand(family.form, list_price, elasticity, unit_cost, levels[:, family.week_count :], supplies)


def _draw_price_ratios(
    family: Family, rng: np.random.Generator, cycle: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    weeks = np.arange(family.week_count)
    if family.pricing == "rises":
        return np.broadcast_to(1 + 0.05 * (weeks // 13), shape)
    if family.pricing == "dips":
        is_dip = (rng.random(shape) < 0.25) & (weeks < weeks[-1])
        return np.where(is_dip, rng.choice(family.price_ratios, shape), 1)
    block_ratios = rng.choice(family.price_ratios, shape)[:, weeks // 4]
    if family.pricing == "seasonal":
        return (1 + 0.15 * cycle[weeks // 4 * 4] + 0.25 * (block_ratios - 1)).round(2)
    return block_ratios
