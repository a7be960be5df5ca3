"""Model selection for the regression of a sales log.

A control or a trend that is correlated with the price is always included, because omitting it would bias
the price effect however weak its own evidence is (double selection: Belloni, Chernozhukov and Hansen,
2014). Any other control, trend or peak needs a significant F test.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, gammaincc

from pricing.estimation.forms import CONSTANT, GROWTH, RELATIVE_EXPONENTIAL, SEASONAL, TABLE, Form
from pricing.estimation.likelihood import (
    Fit,
    compute_censored_log_likelihood,
    compute_fit_curvature,
    estimate_dispersion,
    impute_demand,
)
from pricing.sales_data.fitting.design import (
    FORMS,
    PARAMETRIC_FORMS,
    TIME,
    Control,
    Design,
    Modelling,
    ModelSpecification,
    build_peak_control,
)
from pricing.sales_data.fitting.levels import MIN_SEASONS
from pricing.utils.errors import InputError

# Significance levels. The trend's is high, because it costs one parameter and omitting it biases the price effect.
TREND_ALPHA, CONTROL_ALPHA, SEASONAL_ALPHA, PEAK_ALPHA = 0.1, 0.01, 0.001, 1e-4
# A separate rate for a price with one or two observations would fit noise or a data-entry error.
MIN_ROWS_PER_PRICE = 10
MIN_PEAK_LIFT, MAX_PEAKS = 2.0, 12
MIN_ROWS_PER_PARAMETER = 3
# Shares of the variance of the log price that a control explains: to be included, to be named, and to be inseparable.
MIN_CORRELATED_SHARE, MIN_CONFOUNDER_SHARE, MIN_INSEPARABLE_SHARE = 0.05, 0.5, 0.99


class CandidateModel(NamedTuple):
    structure: ModelSpecification
    fit: Fit
    dispersion: float  # estimated from the residuals
    degrees_of_freedom: float


def select_model(
    design: Design, controls: list[Control], modelling: Modelling, has_repeated_seasons: bool, allow_table: bool
) -> ModelSpecification:
    """Select the form, trend and controls. With `has_repeated_seasons`, a peak may recur in each season."""
    search = _ModelSearch(design)
    records = design.build_records(ModelSpecification(CONSTANT, CONSTANT))
    response = FORMS[modelling.form] if modelling.form else RELATIVE_EXPONENTIAL
    can_grow = GROWTH.is_identifiable(records.times, records.time)
    trend = GROWTH if modelling.trend == "growth" and can_grow else CONSTANT
    if not response.is_identifiable(records.prices, records.price) or not (
        best := search.fit_candidate(ModelSpecification(response, trend))
    ):
        raise InputError("This log cannot tell the chosen form's parameters apart. Choose another form or no trend.")
    controls = [control for control in controls if search.has_within_variation(control)]
    candidates: list[Control | Form] = [*controls, *[GROWTH] * (modelling.trend is None and can_grow)]
    # With repeated seasons, cuts that follow negative shocks can cause a spurious trend, so it needs a test.
    best = search.add_correlated(
        best, [candidate for candidate in candidates if not (has_repeated_seasons and candidate is GROWTH)]
    )
    candidates = [candidate for candidate in candidates if _get_name(candidate) != best.structure.confounder]
    best = search.add_significant_terms(best, candidates)
    if modelling.trend != "none":
        best = search.add_peaks(best, is_recurring=True) if has_repeated_seasons else best
        best = search.add_peaks(best, is_recurring=False) if not has_repeated_seasons or design.log.step else best
    if (
        modelling.trend is None
        and records.season_count >= MIN_SEASONS
        and SEASONAL.is_identifiable(records.times, records.time)
    ):
        candidates.append(SEASONAL)
    # Modelling the peaks lowers the dispersion, so a rejected candidate may now be significant.
    best = search.add_significant_terms(best, candidates)
    return best.structure if modelling.form else search.select_form(best, allow_table)


def _add_term(structure: ModelSpecification, term: Control | Form) -> ModelSpecification:
    if isinstance(term, Control):
        return structure._replace(controls=(*structure.controls, term))
    # A factor for every period subsumes recurring peaks.
    controls = tuple(control for control in structure.controls if not (term is SEASONAL and control.name == "peaks"))
    return structure._replace(trend=term, controls=controls)


def _get_name(term: Control | Form) -> str:
    return term.name if isinstance(term, Control) else TIME


def _get_significance_level(term: Control | Form) -> float:
    if isinstance(term, Control):
        return CONTROL_ALPHA
    return TREND_ALPHA if term is GROWTH else SEASONAL_ALPHA


class _ModelSearch:
    def __init__(self, design: Design) -> None:
        self.design = design

    def has_within_variation(self, control: Control) -> bool:
        records = self.design.build_records(ModelSpecification(CONSTANT, CONSTANT, (control,)))
        assert records.controls is not None
        return bool(np.diff(records.controls, axis=0)[np.diff(records.season) == 0].any())

    def fit_candidate(self, structure: ModelSpecification, dispersion: float = 1.0) -> CandidateModel | None:
        """Fit `structure`, or return None if its other terms are collinear with the price."""
        fit = self.design.fit(structure, dispersion)
        information = compute_fit_curvature(fit).information
        explained = information[0, 1:] @ np.linalg.pinv(information[1:, 1:], 1e-10, hermitian=True) @ information[1:, 0]
        if not information[0, 0] - explained > 1e-6 * information[0, 0] > 0:
            return None
        return CandidateModel(structure, fit, *estimate_dispersion(fit))

    def fit_with_term(self, restricted: CandidateModel, term: Control | Form) -> CandidateModel | None:
        return self.fit_candidate(_add_term(restricted.structure, term), max(restricted.dispersion, 1))

    def add_correlated(self, best: CandidateModel, terms: list[Control | Form]) -> CandidateModel:
        """Add each term that is required or correlated with the price, and record the main confounder."""
        shares = [self._compute_explained_share(_add_term(best.structure, term)) for term in terms]
        confounder, is_confounded = "", False
        for index in np.argsort(-np.round(shares, 6), kind="stable"):
            term, share = terms[index], shares[index]
            is_required = isinstance(term, Control) and term.is_required
            if share < MIN_CORRELATED_SHARE and not is_required:
                continue
            full = self.fit_with_term(best, term) if share < MIN_INSEPARABLE_SHARE else None
            if full and (is_required or full.degrees_of_freedom >= (MIN_ROWS_PER_PARAMETER - 1) * len(full.fit.theta)):
                best, confounder = full, confounder or _get_name(term) * (share >= MIN_CONFOUNDER_SHARE)
            elif not is_confounded and (not full or share >= MIN_CONFOUNDER_SHARE):
                confounder, is_confounded = _get_name(term), True
        return best._replace(structure=best.structure._replace(confounder=confounder, is_confounded=is_confounded))

    def _compute_explained_share(self, structure: ModelSpecification) -> float:
        """Return the adjusted R^2 of the log price on the structure's trend and controls, within each level."""
        log_prices, residuals, rank = self.design.regress_log_price(structure)
        if len(residuals) <= rank:
            return 0.0
        level_count = self.design.build_records(structure).season_count
        unexplained = residuals @ residuals / (log_prices @ log_prices or 1)
        return float(1 - unexplained * (len(residuals) - level_count) / (len(residuals) - rank))

    def compute_f_test_p_value(self, restricted: CandidateModel, full: CandidateModel | None) -> float:
        """Return the F-test p-value of `full` against `restricted`, or 1.0 if `full` is not estimable."""
        if not full or full.degrees_of_freedom < (MIN_ROWS_PER_PARAMETER - 1) * len(full.fit.theta):
            return 1.0
        log_likelihood_ratio = _compute_quasi_log_likelihood(full, full.dispersion) - _compute_quasi_log_likelihood(
            restricted, full.dispersion
        )
        added_count = max(len(full.fit.theta) - len(restricted.fit.theta), 1)
        return float(fdtrc(added_count, full.degrees_of_freedom, max(2 * log_likelihood_ratio / added_count, 0)))

    def add_significant_terms(self, best: CandidateModel, terms: list[Control | Form]) -> CandidateModel:
        """Run forward selection over `terms`, in order of the dispersion that each explains alone."""
        terms = [term for term in terms if term not in (best.structure.trend, *best.structure.controls)]
        initial, single_term_models = best, [self.fit_with_term(best, term) for term in terms]
        for index in np.argsort([full.dispersion if full else np.inf for full in single_term_models]):
            term = terms[index]
            if not single_term_models[index] or (term is GROWTH and best.structure.trend is SEASONAL):
                continue
            full = single_term_models[index] if best is initial else self.fit_with_term(best, term)
            if full and self.compute_f_test_p_value(best, full) < _get_significance_level(term):
                best = full
        return best

    def add_peaks(self, best: CandidateModel, is_recurring: bool) -> CandidateModel:
        """Add significant peaks. Outliers inflate the dispersion and mask each other, so fit them jointly."""
        log, records = self.design.log, best.fit.records
        times, time_indexes = np.unique(log.period if is_recurring else log.when, return_inverse=True)
        rates = np.maximum(best.fit.predict_rates(records), 1e-12)
        sold = np.bincount(time_indexes, records.count * impute_demand(records, rates, best.fit.dispersion))
        expected = np.bincount(time_indexes, records.count * rates)
        z_scores = (sold - expected) / np.sqrt(best.dispersion * expected + 1e-12) * (sold > 1.5 * expected)
        outliers = np.argsort(-z_scores)[: min(MAX_PEAKS, max(len(times) // 5, 1))]
        outliers = np.sort(outliers[z_scores[outliers] > 2.5])
        while len(outliers) and (
            full := self.fit_with_term(best, build_peak_control(log, times[outliers], is_recurring))
        ):
            lifts, dispersion = np.exp(full.fit.theta[-len(outliers) :]), max(full.dispersion, 1)
            # The tail of a gamma with the mean and variance that the period would have without a peak.
            p_values = gammaincc(sold[outliers] / lifts / dispersion, (sold[outliers] - 1).clip(0) / dispersion)
            is_significant = (lifts >= MIN_PEAK_LIFT) & (p_values < PEAK_ALPHA / len(times))
            if is_significant.all():
                return full if self.compute_f_test_p_value(best, full) < PEAK_ALPHA else best
            outliers = outliers[is_significant]
        return best

    def select_form(self, best: CandidateModel, allow_table: bool) -> ModelSpecification:
        """Select the price response. Few logs identify a logit, so it is fitted only on request."""
        records, dispersion = best.fit.records, max(best.dispersion, 1)

        def fit_with_form(form: Form) -> CandidateModel | None:
            return self.fit_candidate(best.structure._replace(response=form), dispersion)

        candidates = list(map(fit_with_form, PARAMETRIC_FORMS))
        log_likelihoods = np.array(
            [
                _compute_quasi_log_likelihood(candidate, best.dispersion) if candidate else -1e300
                for candidate in candidates
            ]
        )
        # Ties, which always occur with two prices, go to the earlier and simpler form.
        best_parametric = candidates[np.argmax(log_likelihoods > log_likelihoods.max() - 0.01)] or best
        has_enough_rows = len(records.prices) > 2 and np.bincount(records.price).min() >= MIN_ROWS_PER_PRICE
        table = (
            fit_with_form(TABLE)
            if allow_table and has_enough_rows and TABLE.is_identifiable(records.prices, records.price)
            else None
        )
        if table and self.compute_f_test_p_value(best_parametric, table) < CONTROL_ALPHA:
            return table.structure
        # The likelihood is tempered, because periods are not independent and every form is misspecified.
        weights = np.exp((log_likelihoods - log_likelihoods.max()) / 2)
        return best_parametric.structure._replace(form_weights=tuple((weights / weights.sum()).tolist()))


def _compute_quasi_log_likelihood(candidate: CandidateModel, dispersion: float) -> float:
    """Return the log-likelihood, scaled up by at most a factor of 4 for underdispersed sales."""
    records = candidate.fit.records
    total = compute_censored_log_likelihood(records, candidate.fit.predict_rates(records), max(dispersion, 1)).sum()
    return float(total / np.clip(dispersion, 0.25, 1))
