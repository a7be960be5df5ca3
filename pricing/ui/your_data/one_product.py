"""The Your data page's view of one product: its fitted demand and the plan for one season."""

from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd
import streamlit as st

from pricing.charts.bundle import ChartBundle
from pricing.charts.sales import build_demand_curve_chart
from pricing.editing.edits import DIRECTIONS
from pricing.editing.parameters import CONTROL_TEXTS
from pricing.model.files import to_toml
from pricing.model.formatting import NumberFormatter, format_fixed, format_number
from pricing.model.policy import Policy
from pricing.model.scenario import MAX_PERIODS, MAX_PRICES, Scenario
from pricing.runs.compare import compare
from pricing.sales_data.analysis import LogFit, format_warning
from pricing.sales_data.fitting.curves import FittedCurve, SalesHistory
from pricing.sales_data.recommendations import assumptions, formatting
from pricing.sales_data.recommendations.gain import expected_gain
from pricing.sales_data.recommendations.lots import count_lots
from pricing.sales_data.recommendations.scenarios import (
    Offer,
    build_scenario,
    get_default_horizon,
    get_default_inventory,
    usual_lot,
)
from pricing.sales_data.recommendations.today import get_planned_price
from pricing.ui.shared import constraint_inputs, controls, page, widgets
from pricing.ui.shared.downloads import render_download_button
from pricing.ui.shared.editor import parse_numbers
from pricing.ui.shared.policy_download import render_policy_download
from pricing.ui.shared.session import Session, get_session
from pricing.ui.shared.widgets import escape_markdown, render_table, render_table_footer
from pricing.ui.your_data.price_list import compute_price_list
from pricing.ui.your_data.reading import get_control_key, get_file_control_key
from pricing.utils.errors import InputError
from pricing.views.price_rules import format_step_warning

_LATENT_LEVEL_LABEL = "Learn it while selling"
_MEDIAN_LEVEL_LABEL = "The median season"
_CURRENT_SEASON_LABEL = "This season's sales so far"
MAX_STOCK, MAX_STORE_ROWS = 10**12, 8


class _Plan(NamedTuple):
    scenario: Scenario
    stock: int
    lot: float


def render_product_tab(session: Session, log_fit: LogFit) -> None:
    curve, sales_history = _select_curve(log_fit)
    _render_current_price(log_fit, curve.product.log.name)
    _render_fit(curve)
    if notes := assumptions.describe_fit_assumptions(log_fit):
        st.caption(escape_markdown(" ".join(notes)))
    _render_plan_results(
        session, curve, _select_plan(curve, sales_history, log_fit.log.is_markdown_only), sales_history
    )


def _render_current_price(log_fit: LogFit, name: str) -> None:
    prices = compute_price_list(log_fit)
    rows = formatting.format_price_table(prices).loc[prices.table.index[prices.table["product"] == name]]
    for row in rows.to_dict("records")[:MAX_STORE_ROWS]:
        stores = f" in {row['Store']}" if row.get("Store") else ""
        headline = escape_markdown(f"Today's price{stores}: {row['New price'] or 'none'}")
        st.markdown(f"**{headline}** " + escape_markdown(f"(now {row['Price now']}). {row['Reason']}."))


def _render_number(label: str, name: str, low: Any, high: Any, default: Any, help: str, **options: Any) -> Any:
    return controls.render_number(
        label, get_control_key(name), default, low, high, help, get_session().private_view, **options
    )


def _select_curve(log_fit: LogFit) -> tuple[FittedCurve, SalesHistory]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text, store = "The product whose fit and plan are shown.", get_session().private_view
        name = controls.render_select(
            "Product",
            get_file_control_key("shown"),
            {name: name for name in log_fit.fits},
            help_text,
            store=store,
            width=200,
        )
        product = log_fit.fits[name]
        seasons = product.log.season_names[:2000] if len(product.seasons.level) > 1 else []
        default_levels = [_LATENT_LEVEL_LABEL] * bool(product.level_distribution) + [
            _MEDIAN_LEVEL_LABEL if seasons else "The log's own",
            _CURRENT_SEASON_LABEL,
        ]
        levels = [*default_levels, *(f"Season {season}" for season in seasons)]
        help_text = "Seasons differ in demand level. Choose the one to plan for."
        level = controls.select_index(
            "Level of demand", get_control_key(f"{name} level"), levels, help_text, store=store, width=260
        )
        sales_history = _select_sales_history() if levels[level] == _CURRENT_SEASON_LABEL else []
    season = seasons[level - len(default_levels)] if level >= len(default_levels) else None
    return get_session().get_or_compute(
        ("curve", product, level, *sales_history),
        lambda: log_fit.curve(name, season, sales_history, levels[level] == _LATENT_LEVEL_LABEL),
    ), sales_history


def _select_sales_history() -> list[tuple[float, float]]:
    help_text = "One number a period, from the first, with spaces between."
    prices, units = (
        parse_numbers(
            label,
            controls.render_text_input(
                label, get_control_key(label), help_text, get_session().private_view, placeholder=example, width=220
            ),
        )
        for label, example in (("Prices so far", "80 80 68"), ("Units so far", "14 9 21"))
    )
    if not (prices and units):
        return []
    if len(prices) != len(units):
        raise InputError(f"Give as many units as prices: there are {len(prices)} prices and {len(units)} units.")
    return list(zip(prices, units, strict=True))


def _render_fit(curve: FittedCurve) -> None:
    fitted, observations = curve.product.fit, curve.tabulate_observations()
    metadata = {"product": curve.product.log.name, "level": curve.level_name}
    left, right = st.columns([3, 2])
    with left:
        caption = "Dots are mean sales at each price, adjusted for censored demand and the other fitted effects."
        subject = f"Demand fitted to a sales log: {curve.product.log.name}. The level is {curve.level_name}"
        widgets.render_bundle(
            ChartBundle(
                [build_demand_curve_chart(curve, observations)],
                caption,
                "fit",
                observations.assign(**metadata),
                subject=subject,
            )
        )
    with right:
        st.markdown(
            f"**{fitted.response.name.capitalize()} demand**, {fitted.trend.name} trend. "
            f"Sales vary **{format_fixed(curve.product.dispersion, 1)}** times as much as Poisson's."
            + " The elasticity comes from **partial pooling** across products."
            * curve.product.is_borrowed
        )
        if warning := format_warning(curve.product):
            st.warning(escape_markdown(warning))
        price, *elasticity = curve.estimate_elasticity().values()
        rows = [
            (f"elasticity at {format_number(price)}", *elasticity),
            *(row for row in curve.compute_interval_rows() if row[0] not in ("alpha", "beta")),
        ]
        intervals = pd.DataFrame(rows, columns=["parameter", "estimate", "low", "high"])
        for covariate in curve.controls():
            intervals.loc[len(intervals)] = (
                f"factor for {covariate['term']}",
                covariate["factor"],
                covariate["low"],
                covariate["high"],
            )
        render_table(intervals, **dict.fromkeys(["estimate", "low", "high"], lambda value: format_number(value, 4)))
        render_table_footer(
            f"95% confidence intervals. The level is {curve.level_name}.", "parameters", intervals.assign(**metadata)
        )


def _select_plan(curve: FittedCurve, sales_history: SalesHistory, marks_down: bool) -> _Plan:
    name, observed_prices, prices = curve.product.log.name, curve.product.supported_price_range, None
    default_horizon = get_default_horizon(curve)
    st.subheader("Plan a whole season", anchor=False)
    st.caption(
        "A what-if from a season's first period, with a stock that you choose. It does not change today's price."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        stock = _render_number(
            "Stock N",
            f"{name} stock",
            0,
            MAX_STOCK,
            get_default_inventory(curve, default_horizon),
            "Units at the start of the season.",
        )
        horizon = _render_number(
            "Periods T", f"{name} horizon", 1, MAX_PERIODS, default_horizon, "Each is as long as one period of the log."
        )
        salvage = _render_number(
            "Salvage value", f"{name} salvage", 0.0, 1e9, 0.0, "What an unsold unit is worth at the end."
        )
        help_text = "Otherwise they stay inside the observed range. Outside it, the fit is a guess."
        if controls.render_toggle("Choose the prices", get_control_key("widen"), help_text, get_session().private_view):
            help_text = "The seller chooses from this grid."
            low, high = (
                _render_number(label, f"{name} {label}", 0.0, 1e9, float(p), help_text)
                for label, p in (("Lowest", observed_prices[0]), ("Highest", observed_prices[-1]))
            )
            if low >= high:
                raise InputError(f"Lowest ({format_number(low)}) should be below Highest ({format_number(high)}).")
            prices = (low, high, _render_number("How many", f"{name} count", 2, MAX_PRICES, 21, help_text))
        target_count = _render_number(
            "Revenue targets",
            "targets",
            0,
            12,
            0,
            "Amounts to reach by given periods, with a penalty for missing them.",
        )
    targets = []
    for j in range(target_count):
        with st.container(horizontal=True):
            targets.append(
                {
                    "period": _render_number(
                        "By period τ", f"period {j}", 1, MAX_PERIODS, horizon - j, "Checked after this period's sales."
                    ),
                    "revenue": _render_number(
                        "Revenue", f"revenue {j}", 0.0, 1e12, float(stock * observed_prices[0]), "To reach by then."
                    ),
                    "penalty": _render_number(
                        "Penalty μ",
                        f"penalty {j}",
                        0.0,
                        1e6,
                        1.0,
                        "The penalty μ is the cost per unit of revenue short of the target.",
                    ),
                    "fee": _render_number(
                        "Fee", f"fee {j}", 0.0, 1e12, 0.0, "Paid once if the target is missed at all."
                    ),
                }
            )
    with st.expander("Price rules and discounting"), st.container(horizontal=True, vertical_alignment="bottom"):
        price_rules = _select_price_rules(name, marks_down)
        discount = _render_number(
            "Discount factor",
            "discount",
            0.01,
            1.0,
            1.0,
            "The present value of one unit of next period's money.",
            step=0.01,
        )
    offers = [Offer(curve, stock, salvage, prices, price_rules, sales_history[-1][0] if sales_history else None)]
    lot = usual_lot(offers)
    return _Plan(build_scenario(offers, horizon, targets, discount, lot), stock, lot)


def _select_price_rules(name: str, marks_down: bool) -> dict[str, Any]:
    store, (label, help_text) = get_session().private_view, CONTROL_TEXTS["direction"]
    choices = {direction: direction for direction in DIRECTIONS}
    max_rise, max_fall = DIRECTIONS[
        controls.render_select(
            label,
            get_control_key("direction"),
            choices,
            help_text,
            default="Only down" if marks_down else "Free",
            store=store,
            width=150,
        )
    ]

    def render_limit(label: str, help_text: str, low: Any, high: Any) -> Any:
        return controls.render_optional_number(
            label, get_control_key(f"{name} {label}"), low, high, help_text, store, placeholder="any", width=150
        )

    step = render_limit("Largest step", CONTROL_TEXTS["max_rise"][1], 0.0, 1e9)
    return {
        "max_rise": step if max_rise is None else max_rise,
        "max_fall": step if max_fall is None else max_fall,
        "max_changes": render_limit(*CONTROL_TEXTS["max_changes"], 0, MAX_PERIODS),
        "opening": render_limit(*CONTROL_TEXTS["opening"], 0.01, 1e9),
    }


def _select_constraint_state(
    scenario: Scenario, period: int, sales_history: SalesHistory, name: str
) -> tuple[Any, Any]:
    """Return the last price and the remaining changes, or None for both if the price depends on neither."""
    dynamics, store, name = scenario.dynamics, get_session().private_view, get_control_key(f"{name} memory")
    if period == 1 or dynamics.constraints.is_empty:
        return None, None
    if period == len(sales_history) + 1:
        change_count = sum(previous_price != price for (previous_price, _), (price, _) in pairwise(sales_history))
        limit = scenario.typologies[0].price_rules.max_changes
        return [sales_history[-1][0]], None if limit is None else [max(limit - change_count, 0)]
    constraint_state = constraint_inputs.parse_constraint_state(
        dynamics, store.get(name, ""), constraint_inputs.get_default_constraint_state(dynamics)
    )
    constraint_inputs.render_constraint_inputs(
        scenario,
        "today",
        constraint_state,
        lambda new_state: store.update({name: constraint_inputs.format_constraint_state(new_state)}),
    )
    return dynamics.price_grids[0][
        dynamics.constraints.decode_last_action(constraint_state)
    ].tolist(), dynamics.constraints.decode_counters(constraint_state)["changes_left"].tolist()


def _render_planned_price(curve: FittedCurve, plan: _Plan, policy: Policy, sales_history: SalesHistory) -> None:
    """Render the plan's price in a selected state. A change to `sales_history` resets the state inputs."""
    (scenario, units, lot), (low, high) = plan, curve.product.log.prices[[0, -1]]
    name, placeholder = f"{curve.product.log.name} {hash(tuple(sales_history))}", st.empty()
    sold, earned = round(sum(units for _, units in sales_history)), sum(price * units for price, units in sales_history)
    if len(sales_history) >= scenario.horizon:
        raise InputError(
            f"The sales so far fill all {scenario.horizon} periods, so the season is over. Raise Periods T."
        )
    if sold > units:
        raise InputError(f"The {sold:,} units sold so far are more than the stock of {units:,}. Raise Stock N.")
    with st.container(horizontal=True):
        period = _render_number(
            "Period t", f"{name} today", 1, scenario.horizon, len(sales_history) + 1, "The period about to start."
        )
        stock = _render_number("Stock left", f"{name} left", 0, MAX_STOCK, units - sold, "Units in hand now.")
        revenue = 0.0
        if scenario.targets or (scenario.world.has_latent_level and stock < units):
            default_revenue = earned or float(max(units - stock, 0) * high)
            revenue = _render_number(
                "Revenue so far",
                f"{name} earned",
                0.0,
                1e12,
                float(default_revenue),
                "It counts toward targets, and updates the posterior of the latent demand level.",
            )
        constraint_state = _select_constraint_state(scenario, period, sales_history, name)
    price = get_planned_price(scenario, policy, period, [count_lots(stock, lot)], revenue / lot, *constraint_state)[0]
    placeholder.metric(
        "This plan's price in that state",
        NumberFormatter(scenario.dynamics).format_price(0, price) if stock else "Sold out",
    )
    if stock and not curve.product.log.is_in_price_range(price):
        side = f"below {format_number(low)}" if price < low else f"above {format_number(high)}"
        st.warning(f"The log has no price {side}. Out here, the fit is a guess.")


def _render_plan_results(session: Session, curve: FittedCurve, plan: _Plan, sales_history: SalesHistory) -> None:
    scenario, formatter = plan.scenario, NumberFormatter(plan.scenario.dynamics)
    if warning := format_step_warning(scenario, 0):
        st.warning(warning)
    with st.spinner("Solving…"):
        optimal = session.get_or_compute(
            ("plan", scenario), lambda: compare(scenario, (), 1, 0, use_cache=False).optimal
        )
    format_money = formatter.format_money
    price_column, gain_column = st.columns(2, border=True)
    with price_column, widgets.catch_input_errors():
        _render_planned_price(curve, plan, optimal.policy, sales_history)
    if plan.lot != 1:
        st.caption(f"Planned in lots of {format_number(plan.lot)}: the scenario's stock and money are divided by that.")
    with st.container(horizontal=True, vertical_alignment="center"):
        help_text = "Every page then works on this scenario, and the address holds it."
        if st.button("Open in the explorer", type="primary", help=help_text):
            session.open_scenario(scenario)
            session.update_experiment(methods=("optimal", "fixed-price"))
            session.update_link(lesson="", baseline=None, view={})
            page.switch_page("Explore", session)
        render_download_button(
            "Save scenario",
            "scenario.toml",
            lambda: to_toml(scenario),
            help="A TOML file for the other pages and the command line.",
            icon=None,
        )
        render_policy_download(optimal, "price_table", "Price table", plan.lot, level=curve.level_name)
    with gain_column, st.spinner("Working out the gain…"):
        gain = session.get_or_compute(
            ("gain", scenario, curve), lambda: expected_gain(scenario, [curve]).scale_to_units(plan.lot)
        )
        st.metric("Expected gain over the best fixed price", format_money(gain.estimate, signed=True))
        interval = (
            f"A season's gain, with the fit's uncertainty: {format_money(gain.low)} to {format_money(gain.high)} (95%)."
        )
        interval += (
            f" If the fit is exactly right: {format_money(gain.on_fit)}. Where it is off, only moving prices can react."
        )
        baseline = (
            f"The best fixed price, {formatter.format_price(0, gain.fixed_prices[0])}, "
            f"earns {format_money(gain.fixed_reward)}."
        )
        st.caption(escape_markdown(f"{interval} {baseline} {optimal.method_output.note}"))
