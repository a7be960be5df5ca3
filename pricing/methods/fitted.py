"""Fitted DP: collect sales at random prices, fit demand, and solve the fitted model (certainty equivalence)."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from pricing.dp.independent_demand import solve_with_rounded_revenue
from pricing.dp.solve import estimate_solve_runtime, solve_mdp
from pricing.estimation.data_collection import check_budget, collect_data
from pricing.estimation.least_squares import regress_sales
from pricing.estimation.market_fit import FittedDemand, MarketFit, fit_market
from pricing.methods.base import BatchLearner
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.dynamics import Dynamics
from pricing.model.episode_record import EpisodeRecord
from pricing.model.market import Market
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_CACHED_FITS = 16
# The first value of each option is its default.
_OPTION_VALUES = {
    "estimator": ("likelihood", "least-squares"),
    "revenue": ("exact", "rounded"),
    "quadratic": (False, True),
    "prices": ("paced", "random"),
    "effects": ("detected", "ignored"),
}


@dataclass(frozen=True)
class FittedDP(BatchLearner):
    ignores_effects: bool = False  # the paper's assumptions: no competitor, substitution or latent demand level

    def get_default_options(self, scenario: Scenario) -> dict[str, Any]:
        return (_get_paper_options(scenario) if self.is_paper_variant else {}) | (
            {"effects": "ignored"} if self.ignores_effects else {}
        )

    def validate_run(self, scenario: Scenario, config: RunConfig) -> None:
        check_budget(scenario.dynamics, config.episodes)
        _resolve_options(config)

    def get_caveat(self, scenario: Scenario) -> str:
        if self.ignores_effects and (effects := scenario.world.effects.names):
            return f"Does not allow for {' or '.join(effects)}."
        return "Is told how the rival answers." * bool(scenario.dynamics.has_rival.any())

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        exploration_seconds = config.episodes * scenario.horizon * scenario.dynamics.typology_count / 5e6
        mdp = scenario.world.steady_state if self.ignores_effects else scenario.world
        exploration_seconds *= 10 if mdp.has_effects else 1
        return (
            super().estimate_runtime(scenario, config)
            + exploration_seconds
            + estimate_solve_runtime(mdp, config.compute_budget)
        )

    def learn(self, market: Market, config: RunConfig) -> MethodOutput:
        return run_fitted_dp(market, config)

    def _compute_output(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        if config.compute_budget != INTERACTIVE_BUDGET:
            return super()._compute_output(scenario, config)
        # Targets do not affect sales at random prices, so a change of target reuses the cached fit.
        config = self.apply_default_options(scenario, config)
        fit, episodes_used, record = _get_cached_fit(scenario, config)
        return replace(_solve_fitted_model(fit, episodes_used, scenario.dynamics, config), episode_record=record)

    def transfer_output(
        self, output: MethodOutput, source_scenario: Scenario, dynamics: Dynamics, config: RunConfig
    ) -> MethodOutput:
        """Solve the demand fitted on `source_scenario` under the stock, targets and rules of `dynamics`."""
        if reason := source_scenario.dynamics.describe_price_mismatch(dynamics):
            raise InputError(f"The frozen fit is incompatible with this market: {reason}.")
        if dynamics.horizon > source_scenario.horizon:
            raise InputError(f"The frozen fit covers {source_scenario.horizon} periods, not {dynamics.horizon}.")
        assert output.fit
        return _solve_fitted_model(
            output.fit, output.episodes_used, dynamics, self.apply_default_options(source_scenario, config)
        )


def run_fitted_dp(market: Market, config: RunConfig) -> MethodOutput:
    fit = _explore_and_fit(market, config)
    return _solve_fitted_model(fit, market.episodes_used, market.dynamics, config)


def _explore_and_fit(market: Market, config: RunConfig) -> MarketFit:
    options = _resolve_options(config)
    records, seasons = collect_data(market, config.episodes, config.seed, options["prices"] == "paced")
    if options["estimator"] == "least-squares":
        return MarketFit(
            [
                FittedDemand(regress_sales(typology_records, options["quadratic"]), "least squares", typology_records)
                for typology_records in records
            ]
        )
    return fit_market(records, seasons if options["effects"] == "detected" else None, market.dynamics)


def _build_fit_key(scenario: Scenario, config: RunConfig) -> tuple[object, ...]:
    return (
        scenario.typologies,
        scenario.market,
        scenario.horizon,
        config.episodes,
        config.seed,
        *_resolve_options(config).values(),
    )


@cached(LRUCache(MAX_CACHED_FITS), _build_fit_key, Lock())
def _get_cached_fit(scenario: Scenario, config: RunConfig) -> tuple[MarketFit, int, EpisodeRecord]:
    """Return the fit, with the number and the record of the episodes that it used."""
    market = Market(scenario.world, config.seed)
    return _explore_and_fit(market, config), market.episodes_used, market.recorder.build_record()


def _solve_fitted_model(fit: MarketFit, episodes_used: int, dynamics: Dynamics, config: RunConfig) -> MethodOutput:
    mdp = fit.build_mdp(dynamics)
    if _resolve_options(config)["revenue"] == "rounded" and not mdp.has_effects:
        solution = solve_with_rounded_revenue(mdp, _compute_paper_revenue_step(dynamics), config.compute_budget)
    else:
        solution = solve_mdp(mdp, config.compute_budget)
    # A fine grid's discretisation error is negligible relative to the estimation error.
    notes = [f"Found {' and '.join(mdp.effects.names)}." * mdp.has_effects, "" if solution.near else solution.note]
    return MethodOutput(solution.policy, episodes_used, solution=solution, fit=fit, note=" ".join(filter(None, notes)))


def _resolve_options(config: RunConfig) -> dict[str, Any]:
    options = config.merge_options(**{name: choices[0] for name, choices in _OPTION_VALUES.items()})
    for name, value in options.items():
        if value not in _OPTION_VALUES[name]:
            raise InputError(f"{name}: should be {' or '.join(map(str, _OPTION_VALUES[name])).lower()}, not {value!r}.")
    return options


def _get_paper_options(scenario: Scenario) -> dict[str, Any]:
    """Return the paper's options, which add quadratic terms if the true demand is nonlinear."""
    is_nonlinear = any(typology.demand.kind != "linear" for typology in scenario.typologies)
    return {"estimator": "least-squares", "revenue": "rounded", "quadratic": is_nonlinear, "prices": "random"}


def _compute_paper_revenue_step(dynamics: Dynamics) -> Fraction:
    """Return 0.1 for one typology and 0.5 for more, scaled by the mean price's order of magnitude."""
    magnitude = math.floor(math.log10(max(float(dynamics.prices.mean()), 1)))
    return Fraction(1, 10 if dynamics.typology_count == 1 else 2) * 10**magnitude
