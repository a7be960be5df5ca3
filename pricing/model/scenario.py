"""The scenario schema, and its conversion to a `PricingMDP`."""

import hashlib
import math
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from pricing.model.demand import Demand, Logit, Table
from pricing.model.dynamics import Dynamics
from pricing.model.effects import Effects
from pricing.model.fields import Amount, FrozenModel, Integer, Name, Number
from pricing.model.formatting import format_number
from pricing.model.mdp import PricingMDP, stack_padded_tables
from pricing.model.objective import Target
from pricing.model.price_rules import PriceRules, build_constraint_state
from pricing.model.rival import Rival, build_rival_prices
from pricing.model.ticks import as_fraction, compute_price_tick
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.display import Displayable, DisplaySummary, truncate_rows
from pricing.utils.errors import InputError

MAX_PERIODS = 10_000
MAX_TYPOLOGIES = 200
MAX_TARGETS = 100
MAX_PRICES = 2_000
MAX_UNITS = 100_000
MAX_PRICE_CELLS, MAX_STOCK_CELLS = 20_000_000, 60_000_000
MIN_PRICE = 1e-9
MAX_ATTRACTION = 1e300
# A `level_spread` below MIN_SPREAD changes no displayed value and is treated as 0.
MIN_SPREAD, MAX_SPREAD = 1e-3, 3
_TARGET_FINGERPRINT_FORMAT = "Goal(period={!r}, revenue={!r}, penalty={!r}, ticks={!r}), "


class PriceRange(FrozenModel):
    min: Amount
    max: Amount
    count: Annotated[Integer, Field(ge=1, le=MAX_PRICES)]

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.count == 1 and self.min != self.max:
            raise ValueError("count is 1, so min and max should be equal")
        if self.count > 1 and self.min >= self.max:
            raise ValueError(f"min ({format_number(self.min)}) should be below max ({format_number(self.max)})")
        return self


Prices = Annotated[
    Annotated[PriceRange, Tag("range")]
    | Annotated[tuple[Amount, ...], Field(min_length=1, max_length=MAX_PRICES), Tag("list")],
    Discriminator(lambda raw_value: "range" if isinstance(raw_value, dict | PriceRange) else "list"),
]


@lru_cache(maxsize=256)
def _get_exact_prices(prices: PriceRange | tuple[float, ...]) -> tuple[Fraction, ...]:
    if isinstance(prices, tuple):
        return tuple(map(as_fraction, prices))
    low = as_fraction(prices.min)
    step = (as_fraction(prices.max) - low) / max(prices.count - 1, 1)
    return tuple(low + step * index for index in range(prices.count))


class Typology(FrozenModel):
    name: Name = ""
    inventory: Annotated[Integer, Field(ge=0, le=MAX_UNITS)]
    prices: Prices
    salvage: Amount = 0.0
    unit_cost: Amount = 0.0
    demand: Annotated[Demand, Field(discriminator="kind")]
    price_rules: PriceRules = PriceRules()
    rival: Rival = Rival()

    @field_validator("demand", mode="before")
    @classmethod
    def _normalize_demand_kind(cls, demand: Any) -> Any:
        has_kind = isinstance(demand, dict) and isinstance(demand.get("kind"), str)
        return demand | {"kind": demand["kind"].strip().lower()} if has_kind else demand

    @model_validator(mode="after")
    def _validate_prices(self) -> Self:
        prices = self.listed_prices
        price, occurrences = Counter(prices.tolist()).most_common(1)[0]
        if occurrences > 1:
            raise ValueError(f"prices lists {format_number(price)} more than once")
        if ((prices > 0) & (prices < MIN_PRICE)).any():
            raise ValueError(f"prices should be 0 or at least {MIN_PRICE:g}")
        if isinstance(self.demand, Table):
            self.demand.validate_row_lengths(len(prices))
        opening = self.price_rules.opening
        if opening is not None and self.price_rules.find_opening_index(sorted(_get_exact_prices(self.prices))) is None:
            nearest = format_number(prices[abs(prices - opening).argmin()])
            raise ValueError(
                f"price_rules.opening, {format_number(opening)}, is not among the prices. The nearest is {nearest}"
            )
        return self

    @property
    def listed_prices(self) -> FloatArray:
        """The prices in input order, which is also the order of a demand table's rates."""
        return np.array(_get_exact_prices(self.prices), float)

    def compute_intensity(self, horizon: int) -> FloatArray:
        """Return the mean demand [period, price], in ascending price order."""
        prices = self.listed_prices
        return self.demand.compute_intensity(prices, horizon)[:, np.argsort(prices)]


class TargetEntry(FrozenModel):
    period: Annotated[Integer, Field(ge=1)]
    revenue: Amount
    penalty: Amount = 0.0
    fee: Amount = 0.0


class MarketEntry(FrozenModel):
    level_spread: Annotated[Number, Field(ge=0, le=MAX_SPREAD)] = 0.0
    substitution: Annotated[Number, Field(ge=0, le=1)] = 0.0


class Scenario(Displayable, FrozenModel):
    """An immutable, validated description of one selling season. `load_scenario` reads one from a file.

    Parameters
    ----------
    version : int, default 1
        The file format version.
    name : str, optional
        The display name.
    horizon : int
        The number of periods T.
    discount : float, default 1.0
        The discount factor per period, in (0, 1].
    market : MarketEntry, optional
        The substitution strength and the standard deviation of the latent demand level.
    typologies : tuple of Typology
        The K products, each with its inventory, prices and demand. The file key is ``typology``.
    targets : tuple of TargetEntry, optional
        The revenue targets, at most one per period. The file key is ``target``.

    Raises
    ------
    pydantic.ValidationError
        If a field is invalid or the fields are inconsistent.
    """

    version: Literal[1] = 1
    name: Name = ""
    horizon: Annotated[Integer, Field(ge=1, le=MAX_PERIODS)]
    discount: Annotated[Number, Field(gt=0, le=1)] = 1.0
    market: MarketEntry = MarketEntry()
    typologies: tuple[Typology, ...] = Field(alias="typology", min_length=1, max_length=MAX_TYPOLOGIES)
    targets: tuple[TargetEntry, ...] = Field((), alias="target", max_length=MAX_TARGETS)

    @field_validator("version", mode="before")
    @classmethod
    def _validate_version(cls, version: Any) -> Any:
        if isinstance(version, int) and version > 1:
            raise ValueError(f"this file is version {version} and needs a newer release")
        return version

    @model_validator(mode="after")
    def _validate_horizon(self) -> Self:
        target_periods = set()
        for position, target in enumerate(self.targets, 1):
            if target.period > self.horizon:
                raise ValueError(f"target {position}, period: {target.period} is after the horizon, {self.horizon}")
            if target.period in target_periods:
                raise ValueError(f"target {position}, period: another target is due in period {target.period}")
            target_periods.add(target.period)
        for name, width, max_cells in (
            ("inventory", max(typology.inventory + 1 for typology in self.typologies), MAX_STOCK_CELLS),
            ("prices", max(len(_get_exact_prices(typology.prices)) for typology in self.typologies), MAX_PRICE_CELLS),
        ):
            if self.horizon * len(self.typologies) * width > max_cells:
                raise ValueError(
                    f"horizon x typologies x {name} exceeds the limit of {max_cells:,}. Shrink one of them"
                )
        for position, typology in enumerate(self.typologies, 1):
            season = typology.demand.season
            if season is not None and len(season) != self.horizon:
                raise ValueError(
                    f"typology {position}, demand.season: has {len(season)} factors for {self.horizon} periods"
                )
            demand = typology.demand
            if isinstance(demand, Table) and demand.is_per_period and len(demand.rates) != self.horizon:
                raise ValueError(
                    f"typology {position}, demand.rates: has {len(demand.rates)} rows for {self.horizon} periods"
                )
            if not np.isfinite(typology.compute_intensity(self.horizon)).all():
                raise ValueError(f"typology {position}, demand: is infinite at some price or period")
        return self

    @model_validator(mode="after")
    def _validate_market(self) -> Self:
        for position, typology in enumerate(self.typologies, 1):
            if self.market.substitution and not isinstance(typology.demand, Logit):
                raise ValueError(
                    f"market.substitution: needs logit demand, and typology {position} has {typology.demand.kind}"
                )
            if self.market.substitution and _compute_attraction(typology, self.horizon).max() > MAX_ATTRACTION:
                hint = "Keep beta x (midpoint - price) below 690"
                raise ValueError(f"typology {position}, demand: is too steep for substitution. {hint}")
            if self.market.level_spread >= MIN_SPREAD and typology.demand.customers:
                raise ValueError(
                    f"market.level_spread: cannot be combined with demand.customers, which typology {position} sets"
                )
        return self

    @property
    def world(self) -> PricingMDP:
        """The Markov decision process that this scenario defines."""
        return _build_mdp(self)

    @property
    def dynamics(self) -> Dynamics:
        """The transition and reward function, without the demand model."""
        return self.world.dynamics

    @property
    def stock(self) -> IntArray:
        """The initial inventory [K], in units."""
        return self.dynamics.inventory

    @property
    def prices(self) -> tuple[FloatArray, ...]:
        """Each typology's price grid, in ascending order."""
        return self.dynamics.price_grids

    @property
    def mean_demand(self) -> tuple[FloatArray, ...]:
        """Each typology's mean demand [period - 1, price index], before rival, substitution and level effects."""
        return tuple(self.world.rates[:, k, : len(grid)] for k, grid in enumerate(self.prices))

    def get_display_summary(self) -> DisplaySummary:
        rows, entries = {"Periods": f"{self.horizon:,}"}, zip(self.labels, self.typologies, self.prices, strict=True)
        rows |= truncate_rows(
            {f"{label}:": _format_typology(typology, grid) for label, typology, grid in entries}, "typologies"
        )
        targets = {
            f"Target, period {target.period}": f"{format_number(target.revenue)}, "
            f"with a penalty of {format_number(target.penalty)}"
            + f" and a fee of {format_number(target.fee)}"
            * bool(target.fee)
            for target in self.dynamics.targets
        }
        optional_rows = {
            "Discount": self.discount % 1,
            "Substitution": self.market.substitution,
            "Level spread": self.market.level_spread,
        }
        rows |= truncate_rows(targets, "targets") | {
            name: format_number(value) for name, value in optional_rows.items() if value
        }
        return DisplaySummary(self.name or "A scenario", rows)

    def get_sorted_target_index(self, target_index: int) -> int:
        """Convert a target's index in `targets` to its index in results, which sort targets by period.

        Parameters
        ----------
        target_index : int
            A zero-based index into `targets`.

        Returns
        -------
        int

        Raises
        ------
        InputError
            If `target_index` is out of range.
        """
        if not 0 <= target_index < len(self.targets):
            raise InputError(
                f"The scenario has no target at index {target_index}: it has {len(self.targets)}, counted from 0."
            )
        return sum(other.period < self.targets[target_index].period for other in self.targets)

    @property
    def labels(self) -> list[str]:
        """A unique display name for each typology."""
        names = [typology.name.strip() or f"Typology {k}" for k, typology in enumerate(self.typologies, 1)]
        return names if len(set(names)) == len(names) else [f"{name} ({k})" for k, name in enumerate(names, 1)]

    @property
    def fingerprint(self) -> str:
        """A digest that is equal for scenarios that define the same MDP, regardless of names and notation."""
        mdp, dynamics = self.world, self.dynamics
        # Use single precision, so that platform differences in the last digit of exp() do not change the digest.
        arrays = [dynamics.inventory, dynamics.salvage, dynamics.prices, mdp.rates.astype(np.float32), mdp.dispersion]
        # Stored studies are matched by this digest, so its input format must not change.
        targets = "".join(_TARGET_FINGERPRINT_FORMAT.format(*target) for target in dynamics.targets)
        targets = targets.removesuffix(" ") if len(dynamics.targets) == 1 else targets.removesuffix(", ")
        header = f"({mdp.rates.shape}, ({targets}))".encode()
        constraints, fees = dynamics.constraints, [target.fee for target in dynamics.targets]
        if any(fees) or dynamics.discount < 1 or mdp.customers.any() or not constraints.is_unconstrained:
            header += repr((fees, dynamics.discount)).encode()
            arrays += [
                mdp.customers,
                constraints.opening,
                constraints.lowest,
                constraints.highest,
                constraints.level_counts,
            ]
            # The level counts already determine the first counter.
            counter_texts = (
                f"{counter.name}{counter.max_value.tolist()}"
                for counter in constraints.counters[1:]
                if counter.max_value.any()
            )
            header += "".join(counter_texts).encode()
        if mdp.has_effects:
            effects = mdp.effects
            header += repr((effects.substitution, effects.level_spread)).encode()
            arrays += [] if effects.sensitivity is None else [effects.sensitivity, np.nan_to_num(dynamics.rival_prices)]
            arrays += [] if effects.attraction is None else [np.log1p(effects.attraction).astype(np.float32)]
        if dynamics.unit_cost.any():
            header += f"unit_cost{dynamics.unit_cost.tolist()}".encode()
        # The prefix prevents a spreadsheet from parsing the digest as a number.
        return "s" + hashlib.sha256(b"".join([header, *(array.tobytes() for array in arrays)])).hexdigest()[:16]


def _format_typology(typology: Typology, grid: FloatArray) -> str:
    demand = typology.demand.model_dump(exclude_defaults=True, exclude={"kind"})
    parameter_text = ", ".join(
        f"{name} = {format_number(value, 4)}" if isinstance(value, int | float) else name
        for name, value in demand.items()
    )
    parts = [
        f"{typology.inventory:,} units at {len(grid):,} prices from {format_number(grid[0], 6)} to "
        f"{format_number(grid[-1], 6)}",
        f"{typology.demand.kind} demand ({parameter_text})",
        f"salvage {format_number(typology.salvage)}" * bool(typology.salvage),
        f"unit cost {format_number(typology.unit_cost)}" * bool(typology.unit_cost),
        "price rules" * (typology.price_rules != PriceRules()),
        "a rival" * bool(typology.rival.sensitivity),
    ]
    return "; ".join(filter(None, parts))


@lru_cache(maxsize=16)
def _build_mdp(scenario: Scenario) -> PricingMDP:
    typologies = scenario.typologies
    grids = [sorted(_get_exact_prices(typology.prices)) for typology in typologies]
    max_revenue = sum(grid[-1] * max(typology.inventory, 1) for grid, typology in zip(grids, typologies, strict=True))
    tick = compute_price_tick({price for grid in grids for price in grid}, Fraction(max_revenue))
    max_price_count = max(map(len, grids))
    padded_grids = [grid + grid[-1:] * (max_price_count - len(grid)) for grid in grids]
    unreachable_ticks = math.ceil(max_revenue / tick) + 1
    targets = []
    for entry in scenario.targets:
        ticks = min(math.ceil(as_fraction(entry.revenue) / tick), unreachable_ticks)
        targets.append(Target(entry.period, entry.revenue, entry.penalty, ticks, entry.fee))
    rivals = build_rival_prices([typology.rival for typology in typologies], grids)
    dynamics = Dynamics(
        horizon=scenario.horizon,
        inventory=np.array([typology.inventory for typology in typologies], np.int64),
        salvage=np.array([typology.salvage for typology in typologies]),
        unit_cost=np.array([typology.unit_cost for typology in typologies]),
        price_counts=np.array([len(grid) for grid in grids], np.int64),
        prices=np.array(padded_grids, float),
        price_ticks=np.array([[round(price / tick) for price in grid] for grid in padded_grids], np.int64),
        tick=tick,
        targets=tuple(sorted(targets)),
        constraints=build_constraint_state(
            [typology.price_rules for typology in typologies], grids, scenario.horizon, ~np.isnan(rivals[:, 0])
        ),
        rival_prices=rivals,
        discount=scenario.discount,
        keeps_history=scenario.market.level_spread >= MIN_SPREAD,
    )
    rates = [typology.compute_intensity(scenario.horizon) for typology in typologies]
    demands = [typology.demand for typology in typologies]
    dispersions_and_customers = [demand.dispersion for demand in demands], [demand.customers or 0 for demand in demands]
    return PricingMDP.from_rates(dynamics, rates, *dispersions_and_customers, _build_effects(scenario, dynamics))


def _build_effects(scenario: Scenario, dynamics: Dynamics) -> Effects:
    sensitivity = (
        np.array([typology.rival.sensitivity for typology in scenario.typologies]) if dynamics.has_rival.any() else None
    )
    substitution, attraction = scenario.market.substitution * (dynamics.typology_count > 1), None
    if substitution:
        attraction = stack_padded_tables(
            dynamics, [_compute_attraction(typology, dynamics.horizon) for typology in scenario.typologies]
        )
    return Effects(sensitivity, substitution, attraction, scenario.market.level_spread * dynamics.keeps_history)


def _compute_attraction(typology: Typology, horizon: int) -> FloatArray:
    assert isinstance(typology.demand, Logit)
    return typology.demand.compute_attraction(np.sort(typology.listed_prices), horizon)
