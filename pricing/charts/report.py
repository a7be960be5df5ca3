"""`pricing.compare`, which provides the explorer's tables and charts without Streamlit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Any, get_args

import altair as alt
import pandas as pd

from pricing.charts import explorer
from pricing.charts import why as why_charts
from pricing.editing.naming import get_table_label
from pricing.methods.base import Method
from pricing.methods.custom.decorators import ExternalPolicyMethod
from pricing.methods.registry import MethodSpec, deduplicate_methods, load_methods
from pricing.methods.run_config import MAX_SEED, RunConfig
from pricing.model.formatting import NumberFormatter, format_half_width
from pricing.model.scenario import Scenario
from pricing.rl.storage import StoredAgent
from pricing.runs import compare as method_comparison
from pricing.runs.results import Result, to_trained_method
from pricing.utils.compute_budget import ignore_progress
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments, validate_type
from pricing.views.bellman_terms import compute_bellman_terms
from pricing.views.budget import build_budget_table
from pricing.views.cell import build_heatmap_cell
from pricing.views.headline import build_summary_table
from pricing.views.heatmap import Quantity, build_heatmap
from pricing.views.regret import build_regret_table
from pricing.views.states import format_state


class Report:
    """A comparison of several methods on one scenario, as returned by `compare`.

    Charts are Altair objects, so `chart.save("figure.pdf")` writes one. `typology` is a 0-based index and
    `period` is 1-based. A method raises `InputError` if an argument is out of range or of the wrong type.

    Attributes
    ----------
    scenario : Scenario
        The scenario on which the methods were evaluated.
    results : dict[str, Result]
        The result of each method that succeeded, by name.
    failures : dict[str, str]
        The error message of each method that failed, by name.
    """

    def __init__(self, comparison: method_comparison.Comparison, episodes: int, seed: int) -> None:
        self._comparison, self._episodes, self._seed = comparison, episodes, seed
        self.scenario: Scenario = comparison.optimal.scenario
        self.results: dict[str, Result] = {result.name: result for result in comparison.results}
        self.failures: dict[str, str] = {
            entry.name: entry.reason for entry in comparison.entries if not isinstance(entry, Result)
        }
        self._plotted_results = comparison.results or [comparison.optimal]

    @property
    def table(self) -> pd.DataFrame:
        """The metrics of each method, as in the explorer's CSV. A failed method's row has its `error`."""
        table = build_summary_table(self._comparison.results, self._comparison.optimal)
        if not self.failures:
            return table
        failure_rows = pd.DataFrame({"title": self.failures.keys(), "error": self.failures.values()})
        return pd.concat([table.assign(error=""), failure_rows], ignore_index=True)

    @validate_arguments
    def heatmaps(self, show: str = "price", typology: int = 0) -> alt.ConcatChart:
        """Plot each method's policy or value function over period and stock.

        Parameters
        ----------
        show : {'price', 'value', 'unit value'}
            The quantity in each cell. 'unit value' is the marginal value of inventory (the bid price).
        typology : int
            The index of the typology.

        Returns
        -------
        altair.ConcatChart
            One panel per method, on a shared colour scale.
        """
        if not (quantity := next((option for option in get_args(Quantity) if option == show.lower()), None)):
            raise InputError(f"show: should be 'price', 'value' or 'unit value', not {show!r}.")
        return explorer.build_policy_heatmaps(self._plotted_results, self._validate_typology(typology), quantity)[
            0
        ].to_altair()

    @validate_arguments
    def violins(self, period: int | None = None) -> alt.ConcatChart:
        """Plot each method's distribution of cumulative revenue.

        Parameters
        ----------
        period : int, optional
            The last period included. The default is the first target's period, or the horizon if there is none.

        Returns
        -------
        altair.ConcatChart
            One violin per method, with the target of `period` if there is one.
        """
        default_period = min((target.period for target in self.scenario.targets), default=self.scenario.horizon)
        return explorer.build_revenue_violins(
            self._plotted_results, self._resolve_period(period, default_period)
        ).to_altair()

    def revenue(self) -> alt.ConcatChart:
        """Plot each method's mean cumulative revenue by period, with a 10th to 90th percentile band."""
        return explorer.build_revenue_curves(self._plotted_results).to_altair()

    @validate_arguments
    def prices(self, typology: int = 0) -> alt.ConcatChart:
        """Plot each method's mean price for `typology` by period, with a 10th to 90th percentile band.

        Raises
        ------
        InputError
            If `typology` has no inventory.
        """
        return explorer.build_price_curves(self._plotted_results, self._validate_typology(typology)).to_altair()

    @validate_arguments
    def stock(self, typology: int = 0) -> alt.ConcatChart:
        """Plot each method's mean end-of-period stock of `typology`, with a 10th to 90th percentile band."""
        return explorer.build_stock_curves(self._plotted_results, self._validate_typology(typology)).to_altair()

    def regret(self) -> alt.ConcatChart:
        """Plot each method's cumulative regret against the optimal policy, by period.

        Raises
        ------
        InputError
            If the report has no result other than the optimal policy's.
        """
        optimal, *others = self._comparison.results_with_optimal
        if not others:
            raise InputError("Regret needs a method other than the optimum.")
        return explorer.build_regret_curves(
            build_regret_table(optimal, others, ignore_progress), optimal, others
        ).to_altair()

    def budget(self) -> alt.ConcatChart:
        """Plot expected reward against the number of training episodes, with the fluid bound."""
        rows = build_budget_table(self._plotted_results, self._episodes, self._seed, ignore_progress)
        return explorer.build_budget_curves(rows, self._plotted_results).to_altair()

    @validate_arguments
    def demand(self, period: int | None = None, typology: int = 0) -> alt.ConcatChart:
        """Plot the demand curve that Fitted DP estimated, with the true curve and the observed sales.

        Parameters
        ----------
        period : int, optional
            The period of the curve. The default is the middle of the horizon.
        typology : int
            The index of the typology.

        Returns
        -------
        altair.ConcatChart
            Units per period against price.

        Raises
        ------
        InputError
            If no method in the report fitted a demand model.
        """
        if not (fitted_results := [result for result in self._plotted_results if result.method_output.fit]):
            raise InputError("Add fitted-dp to the methods to see the demand that it fits.")
        return explorer.build_fitted_demand_chart(
            fitted_results, self._validate_typology(typology), self._resolve_period(period)
        ).to_altair()

    @validate_arguments
    def season(self, number: int = 1, typology: int = 0) -> dict[str, alt.ConcatChart]:
        """Plot one season that all methods play with common random numbers.

        Parameters
        ----------
        number : int
            The season number, which seeds the demand.
        typology : int
            The index of the typology.

        Returns
        -------
        dict[str, altair.ConcatChart]
            `prices`; `stock` unless the typology has a rival; and `belief` if the demand level is latent.

        Raises
        ------
        InputError
            If `typology` has no inventory.
        """
        number = _validate_range("number", number, 0, MAX_SEED)
        bundles = explorer.build_season_charts(
            self._plotted_results, self._validate_typology(typology), number, self.scenario.horizon
        )
        return {bundle.name.removeprefix("season_"): bundle.to_altair() for bundle in bundles}

    @validate_arguments
    def why(self, period: int, stock: int, typology: int = 0) -> dict[str, alt.ConcatChart]:
        """Explain the optimal price in the most probable state with the given `period` and `stock`.

        Parameters
        ----------
        period : int
            The period of the state.
        stock : int
            The units of `typology` at the start of `period`.
        typology : int
            The index of the typology.

        Returns
        -------
        dict[str, altair.ConcatChart]
            `trade_off` decomposes each price's Q-value. `induction` is the value function from `period` on.

        Raises
        ------
        InputError
            If the optimal policy never reaches `stock` in `period`.
        """
        optimal, k, period = self._comparison.optimal, self._validate_typology(typology), self._resolve_period(period)
        cell_states = build_heatmap_cell(
            optimal, k, period, _validate_range("stock", stock, 0, int(self.scenario.stock[k]))
        )
        if not len(cell_states.probability):
            raise InputError(f"No season of the optimum has a stock of {stock} in period {period}.")
        state = cell_states.states.take([0])
        state_label = f"Period {period}, {format_state(state, cell_states.by_revenue)}"
        return {
            "trade_off": why_charts.build_trade_off_chart(
                compute_bellman_terms(optimal, self._plotted_results, k, state), optimal, k, state_label
            ).to_altair(),
            "induction": why_charts.build_induction_chart(
                build_heatmap(optimal, k, "value"), optimal, k, period, stock
            ).to_altair(),
        }

    def _validate_typology(self, k: int) -> int:
        return _validate_range("typology", k, 0, len(self.scenario.typologies) - 1)

    def _resolve_period(self, period: int | None, default_period: int = 0) -> int:
        default_period = default_period or (self.scenario.horizon + 1) // 2
        return _validate_range("period", default_period if period is None else period, 1, self.scenario.horizon)

    def _build_summary_table(self) -> pd.DataFrame:
        formatter, rows = NumberFormatter(self.scenario.dynamics), {}
        for result in self._comparison.results:
            (reward, ci_half_width), probabilities = result.reward, result.evaluation.probability_met
            row = {"Reward": formatter.format_money(reward) + format_half_width(ci_half_width, formatter.decimals)}
            gap = formatter.format_money(result.gap) if result.gap_share is None else f"{result.gap_share:.2%}"
            row["Gap" if result.reference.is_optimum else "Gap to the bound"] = gap
            for target, probability in zip(self.scenario.dynamics.targets[:3], probabilities, strict=False):
                row[f"Target, period {target.period}"] = f"{probability:.1%}"
            rows[result.title] = row | {
                "Note": result.caveat if result.learnt_on else f"{result.origin} {result.caveat}".strip()
            }
        return pd.DataFrame.from_dict(
            rows | {name: {"Note": reason} for name, reason in self.failures.items()}, "index"
        ).fillna("")

    def __repr__(self) -> str:
        return f"{get_table_label(self.scenario)}\n{self._build_summary_table().to_string()}"

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = self._build_summary_table().to_html(classes="tex2jax_ignore mathjax_ignore", border=0)
        return f"<b>{escape(get_table_label(self.scenario))}</b>{table}"


def _validate_range(name: str, value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        raise InputError(f"{name}: should be from {low} to {high:,}, not {value}.")
    return int(value)


def compare(
    scenario: Scenario,
    methods: Sequence[MethodSpec | Result] | Mapping[str, Any] = ("optimal", "fitted-dp", "ppo"),
    episodes: int = 2000,
    seed: int = 0,
) -> Report:
    """Evaluate several methods on one scenario, as the explorer does.

    Parameters
    ----------
    scenario : Scenario
        The market on which to evaluate the methods.
    methods : sequence or mapping
        Methods, their names or results of `run`; or a mapping from a title to a method, result, agent,
        policy, rule or model. DQN, A2C and PPO are pre-trained: to retrain one, pass a result of `run`.
    episodes : int
        The data budget, in seasons, of the methods that learn.
    seed : int
        The seed of the training data and the training.

    Returns
    -------
    Report
        The metrics and charts. A method that fails is listed in `Report.failures`.

    Raises
    ------
    InputError
        If an argument is invalid, or a method name is unknown or includes options.
    """
    for name, value, expected_type in (
        ("scenario", scenario, Scenario),
        ("episodes", episodes, int),
        ("seed", seed, int),
    ):
        validate_type(name, value, expected_type)
    validate_type("methods", methods, Sequence[Any] | Mapping[str, Any])
    RunConfig(episodes, seed)
    titled_entries = methods.items() if isinstance(methods, Mapping) else (("", entry) for entry in methods)
    names: list[str | Method] = []
    trained: dict[str, Result | StoredAgent] = {}
    for title, entry in titled_entries:
        if isinstance(entry, Result | StoredAgent):
            title = title or f"{to_trained_method(entry).implementation.title} #{len(trained) + 1}"
            names.append(title)
            trained[title] = entry
        elif title and not isinstance(entry, str | Method):
            names.append(ExternalPolicyMethod.from_policy(title, entry))
        else:
            loaded_methods, options = load_methods(entry)
            if options:
                raise InputError(f"For options, pass pricing.run(..., options=...) in place of '{entry}'.")
            names += [_apply_title(method, title, len(loaded_methods)) for method in loaded_methods]
    methods_by_name = {
        method.name: method for method in deduplicate_methods(entry for entry in names if isinstance(entry, Method))
    }
    names = list(dict.fromkeys(entry if isinstance(entry, str) else methods_by_name[entry.name] for entry in names))
    # Caching is disabled, because a notebook's function may read a variable that has since changed.
    comparison = method_comparison.compare(scenario, names, int(episodes), int(seed), trained, use_cache=False)
    return Report(comparison, int(episodes), int(seed))


def _apply_title(method: Method, title: str, method_count: int) -> Method:
    return replace(method, title=title if method_count == 1 else f"{title}: {method.title}") if title else method
