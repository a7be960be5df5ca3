"""The explorer's charts, for its pages and for `pricing.compare`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pricing.charts import heatmaps, palette, season
from pricing.charts.bound import build_fluid_bound_annotation
from pricing.charts.bundle import ChartBundle
from pricing.charts.figure import FOREGROUND_COLOUR
from pricing.charts.lines import PERIOD_AXIS, AxisConfig, add_confidence_band, build_line_chart
from pricing.charts.violins import build_violin_chart
from pricing.editing.naming import get_table_label
from pricing.game import trajectories
from pricing.game.season import SEASON_RNG_STREAM, play_method
from pricing.model.formatting import NumberFormatter, format_number
from pricing.runs.results import Result
from pricing.utils.errors import InputError
from pricing.views import paths
from pricing.views import violins as violin_view
from pricing.views.budget import CURRENT_AGENT_LABEL, KNOWN_DEMAND_LABEL
from pricing.views.context import add_context_columns
from pricing.views.demand import OBSERVED_LABEL, TRUE_DEMAND_LABEL, build_demand_table
from pricing.views.effects import format_demand_curve_note, format_effect_strengths
from pricing.views.heatmap import FixedState, Quantity, build_heatmap, is_averaged
from pricing.views.states import format_constraint_state

MAP_HEIGHT, HEIGHT, SEASON_HEIGHT, MAX_LABELLED_ROWS = 250, 230, 160, 21
NO_STOCK_MESSAGE = "This product has no stock, and so no price."
_QUANTITY_DESCRIPTIONS = {
    "price": "Prices",
    "value": "The expected future reward",
    "unit value": "Bid price: the value of the Nth unit",
}
_AVERAGED_STATE_LABEL = "averaged over the states that seasons reach"


def build_policy_heatmaps(
    results: Sequence[Result], k: int, quantity: Quantity, fixed: FixedState | None = None, height: int = MAP_HEIGHT
) -> tuple[ChartBundle, list[Result]]:
    """Return the heatmaps and the results that have one. A user's rule may fail in states that it never visits."""
    scenario, tables, failures = results[0].scenario, {}, []
    with ThreadPoolExecutor(2) as pool:
        # Values may need simulation. A user-defined method runs on this thread, because it may use a global RNG.
        parallel_results = [
            result for result in results if quantity != "price" and not result.implementation.is_user_defined
        ]
        futures = {result: pool.submit(build_heatmap, result, k, quantity, fixed) for result in parallel_results}
        for result in results:
            try:
                tables[result] = (
                    futures[result].result() if result in futures else build_heatmap(result, k, quantity, fixed)
                )
            except InputError as error:
                failures.append(f" {result.title} has no map. {error}")
    if not tables:
        raise InputError("".join(failures).strip())
    if quantity == "price":
        scale = heatmaps.build_price_scale(scenario.dynamics.price_grids[k])
    else:
        name = "Value" if quantity == "value" else "Bid price"
        scale = heatmaps.build_value_scale(tables.values(), NumberFormatter(scenario.dynamics).decimals, name)
    # Up to MAX_LABELLED_ROWS rows, the height grows so that each row fits a label.
    row_count = int(scenario.dynamics.inventory[k]) + 1
    has_period_title = height >= MAP_HEIGHT
    height = max(height, 11 * row_count) if row_count <= MAX_LABELLED_ROWS else height
    panels = [
        heatmaps.build_heatmap_chart(
            cells, result.title, scale, height, clickable=True, has_period_title=has_period_title
        )
        for result, cells in tables.items()
    ]
    state_labels = [_format_fixed_state(result, k, quantity, fixed) for result in tables]
    averaging_note = ", averaged over the seasons that reach each cell" if _AVERAGED_STATE_LABEL in state_labels else ""
    blank_meaning = "cannot be reached" if fixed or not averaging_note else "is never reached"
    # With more rows, the status symbols do not fit.
    sold_out_symbol, blank_symbol = ("×", "·") if row_count <= MAX_LABELLED_ROWS else ("Grey", "blank")
    description = (
        f"{_QUANTITY_DESCRIPTIONS[quantity]}{averaging_note}. "
        + "Columns are periods. " * (not has_period_title)
        + f"{sold_out_symbol} is sold out and {blank_symbol} {blank_meaning}."
    )
    is_simulated = not all(result.evaluation.exact for result in tables)
    if (is_simulated and averaging_note) or ((is_simulated or scenario.world.has_latent_level) and quantity != "price"):
        description += " Rarely reached cells have Monte Carlo noise."

    def build_table() -> pd.DataFrame:
        labelled_cells = pd.concat(
            cells.assign(state=state) for cells, state in zip(tables.values(), state_labels, strict=True)
        )
        return add_context_columns(labelled_cells, results, typology=scenario.labels[k], quantity=quantity)

    return ChartBundle(panels, description + "".join(failures), "heatmap", build_table, scale), list(tables)


def _format_fixed_state(result: Result, k: int, quantity: Quantity, fixed: FixedState | None) -> str:
    if fixed is None:
        return _AVERAGED_STATE_LABEL if is_averaged(result, quantity) else "any"
    parts = [f"stock of {label} = {fixed.stock[i]}" for i, label in enumerate(result.scenario.labels) if i != k]
    parts += [] if fixed.revenue is None else [f"revenue so far = {format_number(fixed.revenue)}"]
    if fixed.memory:
        dynamics = result.scenario.dynamics
        start = dynamics.make_initial_states()
        parts += format_constraint_state(dynamics.make_states(2, start.stock, start.ticks, np.array([fixed.memory])))
    return "; ".join(parts)


def build_revenue_violins(results: Sequence[Result], period: int, height: int = MAP_HEIGHT) -> ChartBundle:
    has_target = any(target.period == period for target in results[0].scenario.targets)
    seasons = results[0].evaluation.seasons
    outlines, title = violin_view.build_period_violins(results, period), f"Revenue after period {period}"
    description = "Thicker is likelier. " + (
        "Percentages are seasons that meet the dashed target." if has_target else "The dot is the median."
    )
    return ChartBundle(
        [build_violin_chart(outlines, palette.build_result_palette(results), title, height)],
        description + (f" From {seasons:,} simulated seasons." if seasons else ""),
        "violins",
        lambda: add_context_columns(
            violin_view.build_revenue_pmf_table(results, period), results, simulated_seasons=seasons
        ),
    )


def _get_band_metadata(results: Sequence[Result], k: int | None = None) -> dict[str, Any]:
    metadata = {"band": "the 10th to the 90th percentile", "simulated_seasons": results[0].evaluation.seasons}
    return metadata | ({} if k is None else {"typology": results[0].scenario.labels[k]})


def build_revenue_curves(results: Sequence[Result]) -> ChartBundle:
    scenario, rows = results[0].scenario, paths.build_revenue_paths(results)
    target_markers = paths.build_target_table(scenario).rename(columns={"target": "mean"}).assign(label="target")
    y = AxisConfig("mean", "Revenue so far", zero=True)
    description = "Lines are means; each band holds the middle 80% of seasons."
    description += " Unit costs are not deducted." * bool(scenario.dynamics.unit_cost.any())
    table = rows.merge(paths.build_target_table(scenario).astype({"period": int}), how="left")
    return ChartBundle(
        [
            build_line_chart(
                rows, PERIOD_AXIS, y, palette.build_result_palette(results), flags=target_markers, height=HEIGHT
            )
        ],
        description + " Revenue is before discounting." * (scenario.discount < 1),
        "revenue",
        lambda: add_context_columns(table, results, **_get_band_metadata(results)),
    )


def build_price_curves(results: Sequence[Result], k: int) -> ChartBundle:
    if not len(rows := paths.build_price_paths(results, k)):
        raise InputError(NO_STOCK_MESSAGE)
    description = "The price, in seasons that still have stock."
    # Without this note, the mean would seem to violate a rule that the price never falls.
    description += " The mean can fall as high-priced ones sell out." * bool(
        results[0].scenario.dynamics.constraints.has_price_rule.any()
    )
    figure = build_line_chart(
        rows,
        PERIOD_AXIS,
        AxisConfig("mean", "Price"),
        palette.build_result_palette(results),
        points=rows["period"].max() == 1,
        height=HEIGHT,
    )
    return ChartBundle(
        [figure], description, "prices", lambda: add_context_columns(rows, results, **_get_band_metadata(results, k))
    )


def build_stock_curves(results: Sequence[Result], k: int) -> ChartBundle:
    rows = paths.build_stock_paths(results, k)
    figure = build_line_chart(
        rows,
        PERIOD_AXIS,
        AxisConfig("mean", "Stock left", zero=True),
        palette.build_result_palette(results),
        height=HEIGHT,
    )
    description = "Stock at the end of each period."
    return ChartBundle(
        [figure], description, "stock", lambda: add_context_columns(rows, results, **_get_band_metadata(results, k))
    )


def build_regret_curves(rows: pd.DataFrame, optimal: Result, others: Sequence[Result]) -> ChartBundle:
    """Plot `rows`, the output of `build_regret_table`."""
    y = AxisConfig("regret", "Regret so far", zero=True)
    figure = build_line_chart(
        add_confidence_band(rows, "regret"),
        PERIOD_AXIS,
        y,
        palette.build_result_palette(others),
        points=True,
        height=HEIGHT + 40,
    )
    description = (
        f"What a method's decisions up to each period cost, if {optimal.title} takes over from there. "
        "A line is steep where the method errs, and ends at its gap."
    )
    description += " Bands are 95% confidence intervals." * bool(rows["regret_margin"].any())
    return ChartBundle(
        [figure], description, "regret", lambda: add_context_columns(rows, others, against=optimal.title)
    )


def build_budget_curves(rows: pd.DataFrame, results: Sequence[Result]) -> ChartBundle:
    """Plot `rows`, the output of `build_budget_table`."""
    is_planner, is_current_agent = rows["source"] == KNOWN_DEMAND_LABEL, rows["source"] == CURRENT_AGENT_LABEL
    bound = build_fluid_bound_annotation(results[0].scenario, "reward", results[0].reference.value)
    figure = build_line_chart(
        add_confidence_band(rows[~is_planner & ~is_current_agent], "reward"),
        AxisConfig("episodes", "Episodes of data used (log scale)", log=True),
        AxisConfig("reward", "Expected reward", clip_outliers=True),
        palette.build_result_palette(results),
        points=True,
        dashed=rows[is_planner],
        dots=rows[is_current_agent],
        levels=bound.line,
        height=HEIGHT + 40,
    )
    description = (
        "Dashed methods know the demand. A large dot is the agent shown; any line of its colour averages ten runs."
    )
    return ChartBundle(
        [figure],
        description + bound.note,
        "budget",
        lambda: add_context_columns(rows, results, fluid_bound=bound.value),
    )


def build_fitted_demand_chart(fitted_results: Sequence[Result], k: int, period: int) -> ChartBundle:
    scenario, rows = fitted_results[0].scenario, build_demand_table(fitted_results, k, period)
    is_observed = rows["series"] == OBSERVED_LABEL
    colours = (
        (TRUE_DEMAND_LABEL, FOREGROUND_COLOUR),
        *palette.build_result_palette(fitted_results),
        (OBSERVED_LABEL, palette.PLAYER_COLOUR),
    )
    x, y = AxisConfig("price", "Price"), AxisConfig("units", f"Units in period {period}", zero=True)
    figure = build_line_chart(rows[~is_observed], x, y, colours, "series", dots=rows[is_observed], height=HEIGHT - 20)
    effects = scenario.world.effects
    notes = [format_demand_curve_note(effects)]
    for result in fitted_results:
        fit = result.method_output.fit
        assert fit
        effects_note = f", with {format_effect_strengths(fit.effects, k)}" * bool(effects.names or fit.effects.names)
        notes.append(f"{result.title}: {fit.demands[k].form}{effects_note}.")
    if effects.names:
        notes.append(f"The truth has {format_effect_strengths(effects, k)}.")
    market_note = " on the market as it was opened" if fitted_results[0].frozen else ""
    description = f"Dots are observed sales{market_note}, censored where stock ran out. {' '.join(notes).strip()}"
    table = add_context_columns(rows, fitted_results, by="series", typology=scenario.labels[k])
    return ChartBundle([figure], description, "demand", table)


def build_season_charts(results: Sequence[Result], k: int, season_number: int, periods: int) -> list[ChartBundle]:
    """Plot the posterior of any latent level, then each method's and its rival's prices, or prices and stock."""
    scenario = results[0].scenario
    dynamics = results[0].scenario.dynamics
    colours = palette.build_result_palette(results)
    games = {result.title: play_method(result, season_number, SEASON_RNG_STREAM, periods) for result in results}
    if (prices := trajectories.build_price_trajectories(games, k)).empty:
        raise InputError(NO_STOCK_MESSAGE)
    table = add_context_columns(
        prices.dropna(axis=1), results, by="player", typology=scenario.labels[k], season=season_number
    )
    bundles = []
    make_bundle = partial(
        ChartBundle, subject=f"{get_table_label(scenario)}, season {season_number}", is_single_season=True
    )
    if scenario.world.has_latent_level:
        first_result, posteriors = results[0], trajectories.build_posterior_trajectory(games[results[0].title])
        description = f"The latent level, given {first_result.title}'s sales. The band holds 90% of the posterior."
        figure = season.build_posterior_chart(posteriors, colours[0], dynamics.horizon, SEASON_HEIGHT)
        bundles.append(
            make_bundle(
                [figure], description, "belief", add_context_columns(posteriors, [first_result], season=season_number)
            )
        )
    if dynamics.has_rival[k]:
        rival_panels = [
            season.build_price_paths_chart(
                prices[prices["player"] == title], ((title, colour),), dynamics, k, SEASON_HEIGHT
            )
            for title, colour in colours
        ]
        description = "The competitor follows each method's last price. A line ends where its stock does."
        return [*bundles, make_bundle(rival_panels, description, "season_prices", table)]
    x = season.build_season_axis(dynamics.horizon)
    y = AxisConfig("stock_left", "Stock left", domain=(0, int(dynamics.inventory[k])))
    price_figure = season.build_price_paths_chart(prices, colours, dynamics, k, SEASON_HEIGHT)
    stock_figure = build_line_chart(prices, x, y, colours, "player", points=True, height=SEASON_HEIGHT)
    return [
        *bundles,
        make_bundle([price_figure], "A line ends where its stock does.", "season_prices", table),
        make_bundle([stock_figure], "Everyone sells to the same customers.", "season_stock", table),
    ]
