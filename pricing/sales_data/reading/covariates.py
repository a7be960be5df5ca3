"""Encoding of covariates, such as a promotion or the weather, as regression terms.

Each term is 0 at its baseline, which planning assumes. Every column that varies is a candidate unless
`control_screening` rejects it. The user's selection overrides the screening.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.sales_data.reading import headers
from pricing.sales_data.reading.columns import ColumnProfile
from pricing.sales_data.reading.control_screening import MAX_LEVELS, REDUNDANT_REASON, ControlScreen
from pricing.tabular_io import cells
from pricing.utils.arrays import FloatArray, IntArray
from pricing.utils.errors import InputError

MAX_TERMS = 30
# A column that is 0 or blank on this share of the rows is a promotion's size or name, and 0 is its baseline.
MIN_ZERO_SHARE = 0.3
_FALSE_LABELS = {"", "0", "no", "n", "false", "none", "nein", "non"}


class Covariate(NamedTuple):
    name: str
    terms: dict[str, str]  # column name in the rows -> label of the term
    baseline: str
    required: bool  # whether the model includes it even if its effect is not significant


class Covariates(NamedTuple):
    candidates: list[Covariate]
    values: dict[str, FloatArray]  # by term
    exclusion_reasons: dict[str, str]  # column name -> reason for exclusion


def find_covariates(
    survey: ColumnProfile, rows: pd.DataFrame, selected_names: Sequence[str] | None, is_transactional: bool
) -> Covariates:
    """Encode `selected_names`, or all eligible columns. Record each rejection in `survey.unused`."""
    covariates = Covariates([], {}, {})
    names = (
        _resolve_control_names(survey, selected_names)
        if selected_names is not None
        else survey.get_unassigned_columns()
    )
    if not names:
        return covariates
    screen, row_indexes = ControlScreen(survey, rows, is_transactional), survey.cells.index.get_indexer(rows.index)
    for name in sorted(names, key=lambda name: not headers.COVARIATE.matches_header(name)):
        codes = survey.get_codes(name)[row_indexes]
        if reason := _check_variation(survey, screen, name, codes, is_selected=selected_names is not None):
            survey.unused[name] = reason
            continue
        is_continuous = name in survey.numeric_samples and survey.distinct_counts[name] > 2
        terms, baseline = (_encode_numbers if is_continuous else _encode_labels)(survey, name, rows)
        if not terms:
            survey.unused[name] = f"has only one label, or more than {MAX_LEVELS}"
        elif selected_names is None and (reason := screen.find_exclusion_reason(name, terms)):
            survey.unused[name] = covariates.exclusion_reasons[name] = reason
        elif selected_names is None and len(covariates.values) >= MAX_TERMS:
            survey.unused[name] = covariates.exclusion_reasons[name] = f"is past the limit of {MAX_TERMS} control terms"
        else:
            if required := selected_names is not None or headers.PROMOTION.matches_header(name):
                cells.reject_formula_errors(survey.cells[name])
            keys = {f"term {len(covariates.values) + index}": label for index, label in enumerate(terms)}
            covariates.values.update(zip(keys, terms.values(), strict=True))
            covariates.candidates.append(Covariate(name, keys, baseline, required))
    return covariates


def _resolve_control_names(survey: ColumnProfile, selected_names: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(survey.resolve_column_name(name, "control") for name in selected_names))
    if conflicts := [name for name in names if name in survey.assigned_columns]:
        raise InputError(f"The column '{conflicts[0]}' is chosen for two roles.")
    return names


def _check_variation(
    survey: ColumnProfile, screen: ControlScreen, name: str, codes: IntArray, is_selected: bool
) -> str:
    """Return why column `name` does not distinguish one period of a product from another, or ''."""
    if not (np.diff(codes) != 0)[screen.is_same_cell].any():
        return "never varies within a product, store and season"
    if is_selected:
        return ""
    if name in survey.date_columns and name not in survey.numeric_samples:
        return REDUNDANT_REASON
    if not headers.COVARIATE.matches_header(name) and screen.is_transaction_attribute(codes):
        return "describes a single sale, not its period"
    return ""


def _encode_numbers(survey: ColumnProfile, name: str, rows: pd.DataFrame) -> tuple[dict[str, FloatArray], str]:
    values = pd.Series(survey.parse_numbers(name, rows.index))
    min_zero_share = 0.1 if headers.PROMOTION.matches_header(name) else MIN_ZERO_SHARE
    is_often_zero = (values.fillna(0) == 0).mean() > min_zero_share and not headers.has_keyword(
        name, headers.PRICE.tiers[0]
    )
    if is_often_zero and values.min() >= 0 < values.max():
        return {f"{name} = {values.max():g}": (values.fillna(0) / values.max()).to_numpy()}, "0"
    by_product = values.groupby(rows["product"].to_numpy())
    scaled = (values - by_product.transform("mean")) / by_product.transform("std")
    return {f"{name}, one deviation up": np.nan_to_num(scaled.to_numpy(), posinf=0, neginf=0)}, "its mean"


def _encode_labels(survey: ColumnProfile, name: str, rows: pd.DataFrame) -> tuple[dict[str, FloatArray], str]:
    """Return an indicator for each label except the baseline, and the baseline label."""
    column = survey.cells[name].loc[rows.index]
    if survey.distinct_counts[name] > (1 - MIN_ZERO_SHARE) * len(survey.cells) > MAX_LEVELS:
        return {}, ""
    labels = cells.parse_labels(column)
    labels = labels.cat.reorder_categories(sorted(labels.cat.categories))
    texts, codes = ["none", *labels.cat.categories], labels.cat.codes.to_numpy(np.int64) + 1
    codes[np.array([text.lower() in _FALSE_LABELS or cells.is_missing(text) for text in texts])[codes]] = 0
    shares = np.bincount(codes) / len(codes)
    if np.count_nonzero(shares) > MAX_LEVELS:
        # Too many levels, as with holiday or campaign names: encode only their presence.
        baseline = int(shares.argmax())
        return ({name: (codes != baseline) * 1.0}, texts[baseline]) if shares[baseline] > MIN_ZERO_SHARE else ({}, "")
    baseline = _find_baseline_level(
        codes, rows, headers.COVARIATE.matches_header(name), has_time=bool(survey.mapping["period"])
    )
    levels = [code for code in np.flatnonzero(shares) if code != baseline]
    return {f"{name} = {texts[code]}": (codes == code) * 1.0 for code in levels}, texts[baseline]


def _find_baseline_level(codes: IntArray, rows: pd.DataFrame, has_covariate_header: bool, has_time: bool) -> int:
    """Return the level that planning assumes. Code 0 is 'no' or blank.

    A level counts as promoted if it has a lower price and higher sales.
    """
    counts, cell = np.bincount(codes), rows["cell"].to_numpy()
    if counts[0] and has_covariate_header:
        return 0
    amounts = pd.DataFrame({"price": np.log(rows["price"].to_numpy()), "units": rows["units"].to_numpy()})
    amounts -= amounts.groupby(cell).transform("mean")
    means = amounts.groupby(codes).mean()
    price, units, min_difference = means["price"], means["units"], 0.5 * amounts["price"].std()

    def is_promoted(level: int, reference_level: int) -> bool:
        return bool(
            price[level] < price[reference_level] - min_difference and units[level] >= units[reference_level] - 1e-9
        )

    modal_level = int(counts.argmax())
    highest_price_level = int(price[counts[price.index] >= 0.05 * len(codes)].idxmax())
    if counts[0]:
        baseline = modal_level if is_promoted(0, modal_level) else 0
    else:
        baseline = highest_price_level if is_promoted(modal_level, highest_price_level) else modal_level
    # A change that was never reversed, such as a new shop front, is assumed to be permanent.
    run_count = 1 + np.count_nonzero((np.diff(codes) != 0) | (np.diff(cell) != 0))
    is_permanent = has_time and not has_covariate_header and run_count == len(pd.unique(cell * len(counts) + codes))
    latest_level = int(codes[rows["when"].argmax()])
    return latest_level if is_permanent and not is_promoted(latest_level, baseline) else baseline
