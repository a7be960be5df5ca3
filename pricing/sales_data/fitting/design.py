"""The regression model of a sales log.

    mean demand = exposure x level(store, season) x response(price) x trend(period) x exp(controls . gamma)

Prices are relative to a reference price, so that the response's first parameter approximates the
elasticity at that price and is comparable across products.
"""

import calendar
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pricing.estimation import forms
from pricing.estimation.forms import TABLE, Form
from pricing.estimation.likelihood import Fit, Prior, fit_form
from pricing.estimation.records import Records
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog
from pricing.tabular_io import dates
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError, format_suggestion

PARAMETRIC_FORMS = (forms.RELATIVE_LINEAR, forms.RELATIVE_EXPONENTIAL, forms.RELATIVE_ELASTICITY)
TIME, TIME_OF_YEAR = "time", "time of year"
FORMS = {form.name: form for form in (*PARAMETRIC_FORMS, TABLE, forms.RELATIVE_LOGIT)}
# This prior is too wide to move an estimate, but keeps the coefficient of a day with no sales finite.
CONTROL_PRIOR_STD = 10.0
MAX_UNSCALED_DISPERSION = 1000


@dataclass(frozen=True)
class Modelling:
    """Model options for `fit_log`.

    Parameters
    ----------
    form : {"linear", "exponential", "elasticity", "table", "logit"}, optional
        The price response. By default it is selected from the data, and is never "logit".
    trend : {"growth", "none"}, optional
        The time trend. By default it is selected from the data.
    pooled : bool, default False
        Whether all seasons share one demand level.
    alone : bool, default False
        Whether to disable partial pooling across products.

    Raises
    ------
    InputError
        If `form` or `trend` is unknown.
    """

    form: str | None = None
    trend: Literal["growth", "none"] | None = None
    pooled: bool = False
    alone: bool = False

    def __post_init__(self) -> None:
        if self.trend not in (None, "growth", "none"):
            raise InputError(f"trend: should be 'growth' or 'none', not {self.trend!r}.")
        if self.form not in (None, *FORMS):
            raise InputError(f"Unknown form '{self.form}'. {format_suggestion(str(self.form), FORMS)}")


class ControlInputs(NamedTuple):
    """The inputs from which control columns are computed, for past or future periods."""

    period: IntArray
    timestamps: FloatArray
    covariates: FloatArray


class Control(NamedTuple):
    name: str
    terms: list[str]
    columns: Callable[[ControlInputs], FloatArray]  # [periods, terms]
    assumption: str  # the future value that a plan assumes
    is_recurring: bool = False  # whether the calendar determines its future values
    is_required: bool = False


class ModelSpecification(NamedTuple):
    response: Form
    trend: Form
    controls: tuple[Control, ...] = ()
    confounder: str = ""  # the control, or TIME, most correlated with the price, if any is strongly correlated
    is_confounded: bool = False  # whether its effect and the price's are not separately identified
    form_weights: tuple[float, ...] = ()  # model weights of PARAMETRIC_FORMS, unless the user chose the form

    @property
    def terms(self) -> list[str]:
        return [term for control in self.controls for term in control.terms]


@dataclass(frozen=True, eq=False)
class Design:
    """A product's log in the estimator's units."""

    log: ProductLog
    reference_price: float
    trend_periods: int  # the number of periods that the trend covers
    unit_scale: float  # the log's units per estimator unit
    pooled: bool = False

    @classmethod
    def from_log(
        cls, log: ProductLog, pooled: bool, reference_price: float | None = None, trend_periods: int | None = None
    ) -> Design:
        """Build the design, rescaling weights and large volumes so that their dispersion resembles counts'."""
        dispersion = estimate_robust_dispersion(log)
        is_count_data = not (log.units % 1).any() and dispersion <= MAX_UNSCALED_DISPERSION
        unit_scale = 1.0 if is_count_data else 10.0 ** math.floor(math.log10(dispersion / 10))
        return cls(log, reference_price or float(log.prices[0]), trend_periods or log.period_count, unit_scale, pooled)

    def build_records(self, structure: ModelSpecification) -> Records:
        log = self.log
        periods, level = ControlInputs(log.period, log.when, log.drivers), log.store if self.pooled else log.cell
        columns = [np.empty((len(level), 0)), *(control.columns(periods) for control in structure.controls)]
        return Records(
            prices=log.prices / self.reference_price,
            times=np.arange(1, self.trend_periods + 1) / self.trend_periods,
            season_count=int(level.max()) + 1,
            price=np.searchsorted(log.prices, log.price),
            time=log.period - 1,
            season=level,
            count=log.exposure,
            sales=log.units / (self.unit_scale * log.exposure),
            scatter=np.zeros(len(level)),
            sold_out=log.sold_out,
            controls=np.hstack(columns),
        )

    def regress_log_price(self, structure: ModelSpecification) -> tuple[FloatArray, FloatArray, int]:
        """Return the log price about each level's mean, its residuals on the trend and controls, and their rank."""
        records = self.build_records(structure)
        assert records.controls is not None
        trend_columns = structure.trend.build_design(records.times)[records.time]
        columns = np.column_stack([np.log(records.prices[records.price]), trend_columns, records.controls])
        row_counts = np.maximum(np.bincount(records.season), 1)
        for column in columns.T:
            column -= (np.bincount(records.season, column) / row_counts)[records.season]
        coefficients, _, rank, _ = np.linalg.lstsq(columns[:, 1:], columns[:, 0])
        return columns[:, 0], columns[:, 0] - columns[:, 1:] @ coefficients, int(rank) + records.season_count

    def find_anchor_shares(self, structure: ModelSpecification) -> tuple[float, ...]:
        """Return two prices, as shares of the reference, that span those at which the response is measured."""
        log_shares = np.log(self.log.price / self.reference_price)
        weights = abs(self.regress_log_price(structure)[1]) + 1e-9
        mean = np.average(log_shares, weights=weights)
        std = max(np.sqrt(np.average((log_shares - mean) ** 2, weights=weights)), 0.01)
        return math.exp(mean - std), math.exp(mean + std)

    def fit(self, structure: ModelSpecification, dispersion: float) -> Fit:
        records = self.build_records(structure)
        return fit_form(records, *structure[:2], dispersion, prior=build_vague_prior(records, *structure[:2]))


def build_vague_prior(records: Records, response: Form, trend: Form) -> Prior:
    form_parameter_count = response.build_design(records.prices).shape[1] + trend.build_design(records.times).shape[1]
    precision = np.append(np.zeros(form_parameter_count), np.full(records.control_count, CONTROL_PRIOR_STD**-2))
    return Prior(np.zeros(len(precision)), precision)


def estimate_robust_dispersion(log: ProductLog) -> float:
    """Estimate variance / mean from successive differences. The median resists peaks and price changes."""
    previous, current = log.units[:-1], log.units[1:]
    is_valid_pair = (np.diff(log.cell) == 0) & (previous + current > 0)
    ratios = (previous - current)[is_valid_pair] ** 2 / (previous + current)[is_valid_pair]
    median_of_chi_squared = 0.455
    return max(float(np.median(ratios)) / median_of_chi_squared if len(ratios) else 0.0, 1e-4 * log.units.mean(), 1e-9)


def list_candidate_controls(sales: SalesLog, log: ProductLog, modelling: Modelling) -> list[Control]:
    """Return the controls from the log's covariate columns and from the calendar."""
    controls, start = [], 0
    for covariate in sales.drivers:
        term_slice = slice(start, start := start + len(covariate.terms))
        columns = lambda periods, term_slice=term_slice: periods.covariates[:, term_slice]  # noqa: E731
        controls.append(
            Control(
                covariate.name,
                list(covariate.terms.values()),
                columns,
                covariate.baseline,
                is_required=covariate.required,
            )
        )
    if sales.allows_calendar_effects and log.step:
        if log.step < 4 and np.ptp(log.when) >= 20:
            controls.append(_build_calendar_control("weekday", list(calendar.day_name), dates.get_weekday, log))
        if log.step < 100 and np.ptp(log.when) > 540 and modelling.trend != "none":
            controls.append(
                _build_calendar_control(
                    "month",
                    calendar.month_name[1:],
                    lambda day: dates.get_month_index(day + 3 * (log.step == 7)) % 12,
                    log,
                )
            )
        elif log.step < 100 and np.ptp(log.when) > 300 and modelling.trend != "none":
            terms = ["the yearly cycle's cosine", "the yearly cycle's sine"]
            controls.append(
                Control(TIME_OF_YEAR, terms, _compute_yearly_wave, "as the calendar has it", is_recurring=True)
            )
    return [control for control in controls if control.terms]


def _compute_yearly_wave(periods: ControlInputs) -> FloatArray:
    angles = 2 * np.pi * periods.timestamps / 365.25
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _build_calendar_control(
    name: str, names: list[str], get_category: Callable[[FloatArray], IntArray | FloatArray], log: ProductLog
) -> Control:
    """Build an indicator for each weekday or month. The baseline is the one with the median sales."""
    categories, category_indexes = np.unique(get_category(log.when).astype(np.int64), return_inverse=True)
    baseline_index = np.argsort(np.bincount(category_indexes, log.units) / np.bincount(category_indexes))[
        len(categories) // 2
    ]
    other_categories = np.delete(categories, baseline_index)
    terms = [f"{names[category]} against {names[categories[baseline_index]]}" for category in other_categories]
    return Control(
        name,
        terms,
        lambda periods: (get_category(periods.timestamps)[:, None] == other_categories) * 1.0,
        "as the calendar has it",
        is_recurring=True,
    )


def build_peak_control(log: ProductLog, times: FloatArray, is_recurring: bool) -> Control:
    """Build an indicator for each of `times`: periods of every season if recurring, else calendar times."""
    terms = [dates.format_date(time) if log.step and not is_recurring else f"period {abs(time):g}" for time in times]

    def build_columns(periods: ControlInputs) -> FloatArray:
        return ((periods.period if is_recurring else periods.timestamps)[:, None] == times) * 1.0

    return Control(
        "peaks" if is_recurring else "past peaks",
        terms,
        build_columns,
        "they come again" if is_recurring else "none",
        is_recurring,
    )
