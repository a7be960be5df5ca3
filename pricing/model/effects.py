"""Three extensions of the paper's demand model, in which demand depends only on the period and the own price.

Each multiplies the mean demand of a typology with price p:

    a rival at price q:   2 / (1 + (p / q)^sensitivity)
    substitutes:          (1 + w) / (1 + w + substitution W)
    the latent level:     one unobserved draw per episode from a gamma distribution with mean 1

Here w is the typology's logit attraction, exp(beta (midpoint - p)), and W is its sum over the others in stock.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pricing.utils.arrays import FloatArray, kernel, set_read_only


@dataclass(frozen=True, eq=False)
class Effects:
    sensitivity: FloatArray | None = None  # [K] cross-price sensitivity; None if there is no rival
    substitution: float = 0.0
    attraction: FloatArray | None = None  # [T, K, P], set if substitution > 0
    level_spread: float = 0.0  # the level's standard deviation

    def __post_init__(self) -> None:
        set_read_only(*(array for array in (self.sensitivity, self.attraction) if array is not None))

    @property
    def names(self) -> list[str]:
        present = (self.sensitivity is not None, self.substitution, self.level_spread)
        return [
            name
            for name, is_present in zip(("a rival", "substitutes", "a hidden level"), present, strict=True)
            if is_present
        ]

    @property
    def level_shape(self) -> float:
        """The gamma distribution's shape, which is also its rate."""
        return self.level_spread**-2

    @property
    def max_level(self) -> float:
        """An upper bound that the level exceeds with probability below 1e-9."""
        return 1 + 7 * self.level_spread + 25 * self.level_spread**2


def compute_rival_factor(price: FloatArray, rival_price: FloatArray, sensitivity: FloatArray | float) -> FloatArray:
    """Return the demand multiplier, which is 1 at equal prices and where `rival_price` is NaN (no rival)."""
    with np.errstate(all="ignore"):
        return 2 / (1 + np.where(np.isnan(ratio := price / rival_price), 1, ratio) ** sensitivity)


@kernel
def compute_substitution_factor(attraction: Any, total_attraction: Any, substitution: float) -> Any:
    """Return the demand multiplier. `total_attraction` is w + W; subtracting a large w would cancel W."""
    return (1 + attraction) / (1 + (1 - substitution) * attraction + substitution * total_attraction)


def compute_substitution_factors(attraction: FloatArray, substitution: float) -> FloatArray:
    """Return each typology's demand multiplier, given `attraction` [B, K, ...] that is 0 where out of stock."""
    return compute_substitution_factor.py_func(attraction, attraction.sum(axis=1, keepdims=True), substitution)
