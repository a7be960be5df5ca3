"""User options for a price list or a backtest."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pricing.model.scenario import MAX_PERIODS
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_type

MAX_LADDER_SIZE = 50
Amount = float | str  # money, or a percentage of each product's full price, such as "10%"


@dataclass(frozen=True)
class Terms:
    """Options for `price_list` and `replay`. Omitted values are inferred from the log.

    An amount is money per unit, or a percentage of each product's full price, such as "10%".

    Parameters
    ----------
    horizon, periods_left : int, optional
        The length of a season, and the number of periods that remain.
    ladder : sequence of float, optional
        Up to 50 allowed markdowns, in percent off the full price.
    salvage : amount, default 0
        The value of an unsold unit.
    max_rise, max_fall : amount, optional
        The largest price change in one period. On a markdown log, `max_rise` defaults to 0.
    max_changes : int, optional
        The maximum number of price changes in a season, including those made so far.
    discount : float, default 1
        The discount factor per period, in (0, 1].
    targets : sequence of mapping, optional
        Revenue targets as in a scenario file, with periods and revenue counted from now.
    stock, opening : mapping of str to float, optional
        By product, the stock that replaces the log's, and the opening price of a new season.
    only : sequence of str, optional
        The identifiers or names of the products to include.
    cost : amount, optional
        The unit cost that replaces the log's.

    Raises
    ------
    InputError
        If a value has the wrong type or is out of range.
    """

    horizon: int | None = None
    periods_left: int | None = None
    ladder: Sequence[float] | None = None
    salvage: Amount = 0.0
    max_rise: Amount | None = None
    max_fall: Amount | None = None
    max_changes: int | None = None
    discount: float = 1.0
    targets: Sequence[Mapping[str, Any]] = ()
    stock: Mapping[str, float] = field(default_factory=dict)
    opening: Mapping[str, float] = field(default_factory=dict)
    only: Sequence[str] | None = None
    cost: Amount | None = None

    def __post_init__(self) -> None:
        for dataclass_field in fields(self):
            validate_type(dataclass_field.name, getattr(self, dataclass_field.name), dataclass_field.type)
        for name in ("horizon", "periods_left"):
            if (count := getattr(self, name)) is not None and not 1 <= count < MAX_PERIODS:
                raise InputError(f"{name}: should be from 1 to {MAX_PERIODS - 1:,}, not {count}.")
        if self.ladder is not None and not (
            0 < len(self.ladder) <= MAX_LADDER_SIZE and all(0 <= percentage < 100 for percentage in self.ladder)
        ):
            raise InputError(
                f"ladder: should list up to {MAX_LADDER_SIZE} percentages off the full price, each from 0 to below 100."
            )
        if self.ladder is not None and 0 < max(self.ladder) < 1:
            raise InputError("ladder: should be in percent, such as 0 20 40.")
        for name in ("salvage", "max_rise", "max_fall", "cost"):
            self.resolve_amount(name, 1.0)
        if (self.max_changes or 0) < 0:
            raise InputError(f"max_changes: should be at least 0, not {self.max_changes}.")
        if not 0 < self.discount <= 1:
            raise InputError(f"discount: should be above 0 and at most 1, not {self.discount}.")
        if not all(0 <= units < math.inf for units in self.stock.values()) or not all(
            0 < price < math.inf for price in self.opening.values()
        ):
            raise InputError("A stock should be at least 0, and an opening price above 0.")

    def resolve_products(self, find_product: Callable[[str], str]) -> Terms:
        """Return these terms with each product named by its identifier, which `find_product` returns."""
        return replace(
            self,
            stock={find_product(name): units for name, units in self.stock.items()},
            opening={find_product(name): price for name, price in self.opening.items()},
            only=self.only and list(dict.fromkeys(map(find_product, self.only))),
        )

    def resolve_amount(self, name: str, full_price: float) -> float | None:
        """Return the field `name` in money, with a percentage taken of `full_price`, or None if it is unset."""
        return parse_money(name, getattr(self, name), full_price)


def parse_money(name: str, amount: Amount | None, full_price: float) -> float | None:
    if amount is None:
        return None
    text = str(amount).strip()
    try:
        value = float(text.removesuffix("%")) * (full_price / 100 if text.endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{name}: should be an amount of at least 0, or a percentage such as 10%, not '{text[:40]}'.")
    return round(value, 9)


def parse_ladder(text: str) -> list[float]:
    """Parse '0 20 40', '0,20,40', '20%, 40%' or, with a decimal comma, '12,5 25'."""
    if re.search(r"[\d%][\s;]+\d", text) or re.fullmatch(r"\d+,\d%?", text.strip()):
        text = re.sub(r"(?<=\d),(?=\d\b)", ".", text)
    try:
        return [abs(float(part)) for part in re.split(r"[\s,;:%]+", text) if part]
    except ValueError:
        raise InputError(
            f"ladder: '{text[:40]}' should list percentages off the full price, such as 0 20 40."
        ) from None
