"""Fitting and summarising all products of a sales log."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pricing.sales_data.fitting.catalogue import fit_catalogue
from pricing.sales_data.fitting.curves import FittedCurve, SalesHistory, build_posterior_curve, build_season_curve
from pricing.sales_data.fitting.design import Modelling
from pricing.sales_data.fitting.hidden_level import build_latent_level_curve
from pricing.sales_data.fitting.levels import compute_demand_and_exposure
from pricing.sales_data.fitting.product import (
    WRONG_SIGN_MESSAGE,
    ProductFit,
    UninformativeLogError,
    fit_product,
    mark_confounded,
    validate_sales,
)
from pricing.sales_data.fitting.promotions import add_dip_control
from pricing.sales_data.reading.columns import Reading
from pricing.sales_data.reading.headers import is_known_header
from pricing.sales_data.reading.sales_log import ProductLog, SalesLog, build_sales_log
from pricing.tabular_io.layout import Sheet
from pricing.tabular_io.reading import read_file, read_sheet
from pricing.utils.compute_budget import ProgressCallback, ignore_progress
from pricing.utils.errors import InputError, format_suggestion
from pricing.utils.type_validation import validate_arguments

# Fewer products cannot estimate the between-product variance, so each keeps its own fit if it has one.
MIN_CATALOGUE_SIZE = 5
MAX_PRICES_LISTED, MAX_NAMES_LISTED = 200, 5
WEAK_EFFECT_WARNING = "The log hardly shows a price effect: it could be zero. Treat any recommended price with care."


@dataclass(frozen=True, eq=False)
class LogFit:
    log: SalesLog
    modelling: Modelling
    fits: dict[str, ProductFit]
    rejection_reasons: dict[str, str]  # why no price can be recommended, by product

    def find_product(self, name: str) -> str:
        """Return the identifier of the product whose identifier or description is `name`."""
        if name in self.fits or name in self.rejection_reasons:
            return name
        matches = [log.name for log in self.log.products if log.description == name]
        if len(matches) > 1:
            raise InputError(f"Several products are called '{name}'. Choose from: {', '.join(matches[:20])}.")
        if not matches:
            raise InputError(
                f"There is no product '{name}'. {format_suggestion(name, [*self.fits, *self.rejection_reasons][:200])}"
            )
        return matches[0]

    def curve(
        self, product: str | None = None, season: str | None = None, so_far: SalesHistory = (), hidden: bool = False
    ) -> FittedCurve:
        """Return the demand curve of `product` (default: the first) at the median season's level.

        `season` selects that season's level. `so_far`, the current season's (price, units sold) by period,
        gives the posterior level. With `hidden`, the level is latent and a plan learns it from sales.
        """
        name = next(iter(self.fits)) if product is None else self.find_product(str(product))
        if name in self.rejection_reasons:
            raise InputError(f"{name}: {self.rejection_reasons[name]}")
        if hidden and (season is not None or len(so_far)):
            raise InputError(
                "A latent demand level (hidden) is learnt while selling, so neither a season nor sales so far "
                "can set it."
            )
        if hidden:
            return build_latent_level_curve(self.fits[name])
        if len(so_far):
            return build_posterior_curve(self.fits[name], so_far)
        return build_season_curve(self.fits[name], None if season is None else str(season))

    @property
    def controls(self) -> dict[str, str]:
        """The controls in any product's fit, each with the future value that a plan assumes."""
        return {control.name: control.assumption for fit in self.fits.values() for control in fit.structure.controls}

    @property
    def column_roles(self) -> dict[str, str]:
        """Each column's role, or why it is unused. A candidate control that no fit needed is unused."""
        confounders = {fit.structure.confounder for fit in self.fits.values() if fit.structure.is_confounded}
        roles = dict.fromkeys(confounders, "confounder: it changed only with the price") | dict.fromkeys(
            self.controls, "control"
        )
        return {
            name: roles.get(name, "unused: explains neither the sales nor the price") if role == "control" else role
            for name, role in self.log.column_roles.items()
        }

    def tabulate_problems(self, rejection_reasons: dict[str, str] | None = None) -> pd.DataFrame:
        """Tabulate skipped rows, unread sheets and products without a recommendation, one row per reason."""
        rows = [
            (f"{count:,} row{'s' * (count > 1)}", f"Not used: {reason}.") for reason, count in self.log.skipped.items()
        ]
        rows += [("The file", note) for note in self.log.notes]
        names_by_reason = defaultdict(list)
        for name, reason in (self.rejection_reasons if rejection_reasons is None else rejection_reasons).items():
            names_by_reason[re.sub(r",? from [\d.,]+( to [\d.,]+)?(?=,)", "", reason)].append(name)
        for reason, names in names_by_reason.items():
            suffix = f" and {len(names) - MAX_NAMES_LISTED:,} more" * (len(names) > MAX_NAMES_LISTED)
            rows.append((", ".join(names[:MAX_NAMES_LISTED]) + suffix, reason))
        return pd.DataFrame(rows, columns=["where", "problem"])

    def tabulate_lifts(self) -> pd.DataFrame:
        """Tabulate sales by markdown depth over all products, as a multiple of sales at the highest price."""
        product_rows = []
        for product in self.fits.values():
            records, response = product.fit.records, product.fit.compute_factors()[0]
            fitted = product.design.unit_scale * records.count * product.fit.predict_rates(records)
            fitted_at_max_price = fitted * response[-1] / np.maximum(response[records.price], 1e-9)
            markdown_depths = 1 - product.log.price / product.log.prices[-1]
            product_rows.append(
                np.column_stack(
                    [
                        markdown_depths,
                        product.design.unit_scale * compute_demand_and_exposure(product.fit)[0],
                        fitted,
                        fitted_at_max_price,
                    ]
                )
            )
        rows = pd.DataFrame(np.vstack(product_rows), columns=["off", "observed", "fitted", "at_top"])
        bins = rows.groupby(np.rint(rows["off"] * 12 / (rows["off"].max() or 1)))
        sums = bins.sum()
        return (
            (sums[["observed", "fitted"]].div(sums["at_top"], axis=0).assign(off=bins["off"].mean()))
            .replace(np.inf, np.nan)
            .dropna()
        )

    def build_summary(self, curves: list[FittedCurve] | None = None) -> dict[str, Any]:
        log = self.log
        curve_summaries = [
            _summarize_curve(curve) for curve in (map(self.curve, self.fits) if curves is None else curves)
        ]
        return {
            "mapping": log.mapping,
            "columns": self.column_roles,
            "stock_is": log.stock_is,
            "rows_read": log.rows_read,
            "rows_used": log.rows_used,
            "rows_skipped": log.skipped,
            "summed_by": log.summed_by,
            "periods": log.period_count,
            "controls": self.controls,
            "columns_left_out": log.exclusion_reasons,
            "warnings": log.notes,
            "products": curve_summaries
            + [{"product": name, "form": None, "refusal": reason} for name, reason in self.rejection_reasons.items()],
        }


def read_log_sheet(content: bytes, sheet: str | None = None) -> Sheet:
    return read_sheet(content, is_known_header, sheet)


def fit_sales(sales: SalesLog, modelling: Modelling, progress: ProgressCallback = ignore_progress) -> LogFit:
    """Fit every product. Record why a product cannot be fitted, and raise `InputError` if none can."""
    sales = add_dip_control(sales)
    modelling = modelling if sales.has_time else replace(modelling, trend="none")
    fits: dict[str, ProductFit] = {}
    errors: dict[str, InputError] = {}
    for log in sales.products:
        try:
            validate_sales(log)
        except InputError as error:
            errors[log.name] = error
    logs = [log for log in sales.products if log.name not in errors]
    can_pool = not modelling.alone and modelling.form not in ("table", "logit")
    pooled_fits = (
        _try_partial_pooling(sales, logs, modelling, progress) if can_pool and len(logs) >= MIN_CATALOGUE_SIZE else {}
    )
    for index, log in enumerate([] if pooled_fits else logs):
        try:
            fits[log.name] = fit_product(sales, log, modelling)
        except InputError as error:
            errors[log.name] = error
        progress(index / len(logs))
    if (
        can_pool
        and fits
        and (
            uninformative_names := [name for name, error in errors.items() if isinstance(error, UninformativeLogError)]
        )
    ):
        pooled_fits = {
            name: fit
            for name, fit in _try_partial_pooling(sales, logs, modelling, progress).items()
            if name in uninformative_names
        }
    for name, fit in pooled_fits.items():
        with suppress(InputError):
            fits[name] = fit if fit.fit.theta[0] > 1e-6 else mark_confounded(fit)
    names = [log.name for log in sales.products]
    reasons = {name: str(errors.get(name, WRONG_SIGN_MESSAGE)) for name in names if name not in fits}
    if not fits:
        name, reason = next(iter(reasons.items()))
        columns = " ".join(
            f"{role.capitalize()}: column '{sales.mapping[role]}'."
            for role in ("price", "units", "revenue")
            if sales.mapping[role]
        )
        raise InputError(f"{f'None of {len(names):,} products fits. {name}: ' * (len(names) > 1)}{reason} ({columns})")
    return LogFit(sales, modelling, {name: fits[name] for name in names if name in fits}, reasons)


def _try_partial_pooling(
    sales: SalesLog, logs: list[ProductLog], modelling: Modelling, progress: ProgressCallback
) -> dict[str, ProductFit]:
    """Return the partially pooled fits by product, or {} if the pooled log shows no price response."""
    with suppress(InputError):
        return {fit.log.name: fit for fit in fit_catalogue(sales, logs, modelling, progress)}
    return {}


@validate_arguments
def fit_log(path: str | Path, reading: Reading | None = None, modelling: Modelling | None = None) -> LogFit:
    """Fit demand to a CSV, TSV or Excel file of sales.

    Parameters
    ----------
    path : str or Path
        The sales log.
    reading : Reading, optional
        Column roles and parsing options. By default they are inferred from the file.
    modelling : Modelling, optional
        Model options. By default the model is selected from the data.

    Returns
    -------
    LogFit
        The fit of each product. Its `curve` method returns a product's demand curve.

    Raises
    ------
    InputError
        If the file cannot be read or no product can be fitted.
    """
    reading = reading or Reading()
    return fit_sales(build_sales_log(read_log_sheet(read_file(path), reading.sheet), reading), modelling or Modelling())


def format_warning(product: ProductFit) -> str:
    if product.rejection_reason:
        return f"No price can be recommended: {product.rejection_reason}."
    return WEAK_EFFECT_WARNING * product.is_weak


def _summarize_curve(curve: FittedCurve) -> dict[str, Any]:
    product, log = curve.product, curve.product.log
    prices = log.prices[np.unique(np.linspace(0, len(log.prices) - 1, MAX_PRICES_LISTED).round().astype(int))]
    return {
        "product": log.name,
        "rows": len(log.units),
        "seasons": len(log.season_names),
        "stores": int(log.store.max()) + 1,
        "sell_outs": int(log.sold_out.sum()),
        "form": product.fit.response.name,
        "trend": product.fit.trend.name,
        "level": curve.level_name,
        "level_spread": product.level_distribution and round(product.level_distribution.spread, 3),
        "dispersion": product.dispersion,
        "borrowed": product.is_borrowed,
        "parameters": {
            name: {"estimate": estimate, "low": low, "high": high}
            for name, estimate, low, high in curve.compute_interval_rows()
        },
        "controls": curve.controls(),
        "rates": [
            {"price": price, "rate": rate}
            for price, rate in zip(prices.tolist(), curve.compute_mean_rates(prices).tolist(), strict=True)
        ],
        "elasticity": curve.estimate_elasticity(),
        "warning": format_warning(product) or None,
    }
