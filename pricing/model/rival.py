"""A competitor (`rival`) that responds to the seller's last price: its schema and its price table."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from pricing.model.fields import Amount, FrozenModel, Number
from pricing.model.ticks import as_fraction
from pricing.utils.arrays import FloatArray

MAX_SENSITIVITY = 100


class Rival(FrozenModel):
    """A competitor's pricing rule. A cross-price `sensitivity` of 0 means that there is no competitor."""

    opening: Amount | None = None  # defaults to the middle price of the seller's grid
    undercut: Number = 0.0
    floor: Amount | None = None  # defaults to the seller's lowest price
    sensitivity: Annotated[Number, Field(ge=0, le=MAX_SENSITIVITY)] = 0.0

    @model_validator(mode="after")
    def _validate_sensitivity(self) -> Self:
        if self.model_fields_set and "sensitivity" not in self.model_fields_set:
            raise ValueError("needs a sensitivity, the cross-price sensitivity of demand to the rival's price")
        return self

    def get_opening_and_floor(self, grid: Sequence[Fraction] | FloatArray) -> tuple[float, float]:
        """Return the opening and floor prices, with defaults from the seller's ascending price `grid`."""
        opening = float(grid[len(grid) // 2]) if self.opening is None else self.opening
        return opening, float(grid[0]) if self.floor is None else self.floor


def build_rival_prices(rivals: Sequence[Rival], grids: Sequence[Sequence[Fraction]]) -> FloatArray:
    """Return [K, 1 + P]: each rival's opening price, then its response to each price. NaN without a rival."""
    prices = np.full((len(grids), 1 + max(map(len, grids))), np.nan)
    for k, (rival, grid) in enumerate(zip(rivals, grids, strict=True)):
        if rival.sensitivity:
            (opening, floor), undercut = rival.get_opening_and_floor(grid), as_fraction(rival.undercut)
            responses = [max(floor, float(price - undercut)) for price in grid]
            prices[k] = [opening, *responses, *responses[-1:] * (prices.shape[1] - 1 - len(grid))]
    return prices
