"""Demand intensity d(p, t) = response(p) x time factor(t), for periods t = 1..T.

To add a functional form, subclass `Curve` (or `Sloped`, if it has a price sensitivity beta) and add it to `Demand`.
The file schema, links and editor are derived from its fields.
"""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from pricing.model.fields import Amount, FrozenModel, Integer, Number
from pricing.utils.arrays import FloatArray

TIME_FACTORS = ("growth", "season", "log_quadratic")
MAX_DISPERSION, MAX_CUSTOMERS = 10_000, 100_000


class Curve(FrozenModel):
    """The base of all demand curves: at most one time factor, and the dispersion around the mean."""

    formula: ClassVar[str]  # the price response, as shown in the editor's help
    quantity_fields: ClassVar[tuple[str, ...]] = ("alpha",)  # the fields that are proportional to demand
    kind: str
    growth: Annotated[Number, Field(ge=-1)] | None = None
    season: tuple[Amount, ...] | None = None
    log_quadratic: tuple[Number, Number, Number] | None = None
    dispersion: Annotated[Number, Field(ge=1, le=MAX_DISPERSION)] = 1.0
    customers: Annotated[Integer, Field(ge=1, le=MAX_CUSTOMERS)] | None = None

    @model_validator(mode="after")
    def _validate_exclusive_fields(self) -> Self:
        time_factors = [name for name in TIME_FACTORS if getattr(self, name) is not None]
        if len(time_factors) > 1:
            raise ValueError(f"give one time factor, not {' and '.join(time_factors)}")
        if self.customers and self.dispersion > 1:
            raise ValueError("give customers or dispersion, not both")
        return self

    @classmethod
    def get_response_fields(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in (*Curve.model_fields, "beta_growth")]

    @staticmethod
    @abstractmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        """Return field values that approximate the positive `rates`, for converting between functional forms."""

    @abstractmethod
    def compute_response(self, prices: FloatArray) -> FloatArray:
        """Return the mean demand at `prices`, without time dependence."""

    def compute_period_response(self, prices: FloatArray, horizon: int) -> FloatArray:
        """Return the price response [period, price], or [price] if it is constant over time."""
        return self.compute_response(prices)

    def compute_time_factors(self, horizon: int) -> FloatArray:
        periods = np.arange(1, horizon + 1)
        if self.season is not None:
            return np.array(self.season)
        if self.log_quadratic is not None:
            return np.exp(np.polyval(self.log_quadratic, periods))
        return 1 + (self.growth or 0.0) * periods / horizon

    def compute_intensity(self, prices: FloatArray, horizon: int) -> FloatArray:
        """Return the mean demand [period, price]. `Scenario` rejects a non-finite result."""
        with np.errstate(all="ignore"):
            return self.compute_time_factors(horizon)[:, None] * self.compute_period_response(prices, horizon)


class Sloped(Curve):
    """A demand curve with a price sensitivity beta, which in period t is beta (1 + beta_growth t / T)."""

    beta: Amount
    beta_growth: Annotated[Number, Field(gt=-1)] = 0.0

    @abstractmethod
    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        """Return the price response for the sensitivity `beta`."""

    def compute_response(self, prices: FloatArray) -> FloatArray:
        return self.evaluate_curve(prices, self.beta)

    def compute_period_response(self, prices: FloatArray, horizon: int) -> FloatArray:
        if not self.beta_growth:
            return self.compute_response(prices)
        return self.evaluate_curve(prices, self.compute_betas(horizon))

    def compute_betas(self, horizon: int) -> FloatArray:
        """Return the price sensitivity of each period, [period, 1]."""
        return self.beta * (1 + self.beta_growth * np.arange(1, horizon + 1)[:, None] / horizon)

    @classmethod
    def get_response_fields(cls) -> list[str]:
        return sorted(super().get_response_fields(), key=lambda name: name != "alpha")


def _fit_nonincreasing_line(x: FloatArray, y: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the intercept and negated slope of a weighted least-squares line with slope <= 0."""
    x_mean, y_mean = np.average(x, weights=weights), np.average(y, weights=weights)
    negative_slope = max(-float(weights @ ((x - x_mean) * (y - y_mean)) / (weights @ (x - x_mean) ** 2 or 1)), 0.0)
    return float(y_mean + negative_slope * x_mean), negative_slope


class Linear(Sloped):
    formula = "α − βp"
    quantity_fields = ("alpha", "beta")
    kind: Literal["linear"] = "linear"
    alpha: Amount

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        return dict(zip(("alpha", "beta"), _fit_nonincreasing_line(prices, rates, rates), strict=True))

    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        return np.maximum(0, self.alpha - beta * prices)


# In these forms alpha extrapolates demand far outside the price range, so a steep curve needs a very large value.
Intercept = Annotated[float, Field(allow_inf_nan=False, ge=0, strict=True)]


class Exponential(Sloped):
    formula = "α exp(−βp)"
    kind: Literal["exponential"] = "exponential"
    alpha: Intercept

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        intercept, negative_slope = _fit_nonincreasing_line(prices, np.log(rates), rates)
        return {"alpha": np.exp(min(intercept, 600)), "beta": negative_slope}

    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        return self.alpha * np.exp(-beta * prices)


class Elasticity(Sloped):
    formula = "α / p^β"
    kind: Literal["elasticity"] = "elasticity"
    alpha: Intercept

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        return Exponential.fit_parameters(np.log(np.maximum(prices, 1e-9)), rates)

    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        return self.alpha * prices**-beta


class ShiftedExponential(Sloped):
    formula = "α (exp(β (choke − p)) − 1)"
    kind: Literal["shifted-exponential"] = "shifted-exponential"
    alpha: Amount
    choke: Amount

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        intercept, negative_slope = _fit_nonincreasing_line(prices, rates, rates)
        choke = min(intercept / max(negative_slope, 1e-9), 3 * prices.max()) or 1.0
        return {"alpha": intercept / np.expm1(0.4), "beta": 0.4 / choke, "choke": choke}

    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        return np.maximum(0, self.alpha * np.expm1(beta * (self.choke - prices)))


class Logit(Sloped):
    formula = "α / (1 + exp(β (p − midpoint)))"
    kind: Literal["logit"] = "logit"
    alpha: Intercept
    midpoint: Number

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        alpha = 1.25 * rates.max()
        intercept, negative_slope = _fit_nonincreasing_line(prices, np.log(rates / (alpha - rates)), rates)
        return {
            "alpha": alpha,
            "beta": negative_slope,
            "midpoint": intercept / negative_slope if negative_slope > 1e-9 else prices.max(),
        }

    def evaluate_curve(self, prices: FloatArray, beta: FloatArray | float) -> FloatArray:
        return self.alpha * np.exp(-np.logaddexp(0, beta * (prices - self.midpoint)))

    def compute_attraction(self, prices: FloatArray, horizon: int) -> FloatArray:
        """Return the purchase odds [period, price] against no purchase, capped to prevent overflow."""
        return np.exp(np.minimum(self.compute_betas(horizon) * (self.midpoint - prices), 700))


def _get_rates_layout(rates: Any) -> str:
    return "rows" if isinstance(rates, list | tuple) and any(isinstance(row, list | tuple) for row in rates) else "row"


class Table(Curve):
    formula = "a mean for each price"
    quantity_fields = ("rates",)
    kind: Literal["table"] = "table"
    rates: Annotated[
        Annotated[tuple[Amount, ...], Tag("row")] | Annotated[tuple[tuple[Amount, ...], ...], Tag("rows")],
        Discriminator(_get_rates_layout),
    ]

    @property
    def is_per_period(self) -> bool:
        return _get_rates_layout(self.rates[:1]) == "rows"

    @property
    def rows(self) -> tuple[Any, ...]:
        return self.rates if self.is_per_period else (self.rates,)

    def validate_row_lengths(self, price_count: int) -> None:
        for period, row in enumerate(self.rows, 1):
            if len(row) != price_count:
                row_label = f", row {period}," * self.is_per_period
                raise ValueError(f"demand.rates{row_label} has {len(row)} entries for {price_count} prices")

    @staticmethod
    def fit_parameters(prices: FloatArray, rates: FloatArray) -> dict[str, Any]:
        return {"rates": rates}

    def compute_response(self, prices: FloatArray) -> FloatArray:
        return np.mean(self.rows, axis=0)

    def compute_period_response(self, prices: FloatArray, horizon: int) -> FloatArray:
        return np.array(self.rates)


Demand = Linear | Exponential | Elasticity | ShiftedExponential | Logit | Table
CURVES: dict[str, type[Curve]] = {
    curve_class.model_fields["kind"].default: curve_class for curve_class in get_args(Demand)
}
