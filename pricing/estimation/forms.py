"""Functional forms of demand over price and over time.

Demand = level x response(price) x trend(time). Each form is exp(X theta) or max(0, 1 + X theta), for a design
matrix X built from the points. Forms are 1 at a reference price, by default the lowest, and constant at theta = 0.
The logit is 1 / (1 + exp(-X theta)), and has an intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pricing.utils.arrays import FloatArray, IntArray

MAX_FREE_POINTS = 60
# Fitting smooths max(0, z) over this width, so that its gradient is nonzero for z < 0.
HINGE_SMOOTHING = 1e-3


@dataclass(frozen=True)
class Form:
    name: str
    build_design: Callable[..., FloatArray] = field(repr=False)  # distinct points -> [points, parameters]
    clipped: bool = False
    logistic: bool = False
    saturated: bool = False  # one value for each point
    drifts: bool = False  # for a response: whether its leading parameters are linear in time
    # For a form of relative prices: (level, reference price, *theta) -> the fields of the scenario curve of this name.
    to_curve_parameters: Callable[..., dict[str, FloatArray]] | None = field(default=None, repr=False)

    @property
    def drift_parameter_count(self) -> int:
        """The number of time-varying parameters. A logit rotates about its midpoint, so its intercept drifts too."""
        return self.drifts * (1 + self.logistic)

    def compute_values(self, design: FloatArray, theta: FloatArray) -> FloatArray:
        return self.apply_inverse_link(theta @ design.T)

    def apply_inverse_link(self, z: FloatArray) -> FloatArray:
        if self.logistic:
            return 1 / (1 + np.exp(-np.clip(z, -50, 50)))
        return np.maximum(1 + z, 0) if self.clipped else np.exp(np.clip(z, -50, 50))

    def compute_smoothed_values(self, design: FloatArray, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return strictly positive values, and the Jacobian of their logarithms with respect to `theta`."""
        if not self.clipped:
            values = self.compute_values(design, theta)
            return values, design * (1 - values)[:, None] if self.logistic else design
        z = 1 + design @ theta
        radius = np.hypot(z, HINGE_SMOOTHING)
        return np.maximum((z + radius) / 2, 1e-15), design / radius[:, None]

    def is_identifiable(self, points: FloatArray, observed_indices: IntArray) -> bool:
        """Return whether records at `observed_indices` of `points` identify the parameters."""
        distinct_count = np.count_nonzero(np.bincount(observed_indices))
        if self.saturated:
            return bool(1 < distinct_count == len(points) <= MAX_FREE_POINTS)
        design = self.build_design(points)
        return design.shape[1] < max(distinct_count, 1) and bool(np.isfinite(design).all())


def _build_empty_design(points: FloatArray) -> FloatArray:
    return np.zeros((len(points), 0))


def _build_decreasing_design(
    points: FloatArray, reference: float | None = None, scale: float | None = None, powers: tuple[int, ...] = (1,)
) -> FloatArray:
    """Return `powers` of (reference - point) / scale. The defaults are the first point and the points' range."""
    offsets = points - (points[0] if reference is None else reference)
    return (-offsets / (scale or np.ptp(points) or 1))[:, None] ** np.array(powers)


def _build_log_design(points: FloatArray, reference: float | None = None, scale: float | None = None) -> FloatArray:
    with np.errstate(all="ignore"):
        return -np.log(points / (reference or points[0]))[:, None] / (scale or 1)


def _build_increasing_design(points: FloatArray) -> FloatArray:
    return points[:, None]


def _build_indicator_design(points: FloatArray) -> FloatArray:
    return np.eye(len(points))[:, 1:]


def _make_relative_form(form: Form, convert: Callable[..., dict[str, FloatArray]]) -> Form:
    """Return `form` for prices divided by a reference price, at which theta[0] approximates the elasticity."""
    return replace(form, build_design=partial(form.build_design, reference=1, scale=1), to_curve_parameters=convert)


CONSTANT = Form("constant", _build_empty_design)
LINEAR = Form("linear", _build_decreasing_design, clipped=True)
EXPONENTIAL = Form("exponential", _build_decreasing_design)
ELASTICITY = Form("elasticity", _build_log_design)
QUADRATIC = Form("quadratic", partial(_build_decreasing_design, powers=(1, 2)), clipped=True)
LOGIT = Form("logit", partial(_build_decreasing_design, powers=(1, 0)), logistic=True)
TABLE = Form("table", _build_indicator_design, saturated=True)
GROWTH = Form("growth", _build_increasing_design, clipped=True)
SEASONAL = Form("seasonal", _build_indicator_design, saturated=True)

RESPONSES = (LINEAR, EXPONENTIAL, ELASTICITY, QUADRATIC, LOGIT)
# There is no constant trend: with few records, omitting a true trend costs far more than fitting a spurious one.
TRENDS = (GROWTH, Form("log-quadratic", QUADRATIC.build_design))

RELATIVE_LINEAR = _make_relative_form(
    LINEAR, lambda level, price, slope: {"alpha": level * (1 + slope), "beta": level * slope / price}
)
RELATIVE_EXPONENTIAL = _make_relative_form(
    EXPONENTIAL, lambda level, price, slope: {"alpha": level * np.exp(slope), "beta": slope / price}
)
RELATIVE_ELASTICITY = _make_relative_form(
    ELASTICITY, lambda level, price, slope: {"alpha": level * price**slope, "beta": slope}
)
RELATIVE_LOGIT = _make_relative_form(
    LOGIT,
    lambda level, price, slope, bias: {"alpha": level, "beta": slope / price, "midpoint": price * (1 + bias / slope)},
)
