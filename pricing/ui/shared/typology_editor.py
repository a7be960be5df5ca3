"""Controls for the inventory, prices and demand of the selected typology."""

import math
from typing import Any

import streamlit as st

from pricing.editing import edits
from pricing.model.demand import CURVES, MAX_CUSTOMERS, Table
from pricing.model.paths import KeyPath, with_value
from pricing.model.scenario import PriceRange, Scenario, Typology
from pricing.ui.shared import effects_editor, rules_editor
from pricing.ui.shared.controls import select_index
from pricing.ui.shared.editor import Editor, make_setter
from pricing.ui.shared.inputs import NUMBER_INPUT_FORMAT

_TIME_FACTORS = {"growth": "Steady growth", "season": "One factor a period", "log_quadratic": "exp(a t² + b t + c)"}
_BY_PERIOD = "table by period"
_TIME_FACTOR_BY_LABEL = {label: name for name, label in _TIME_FACTORS.items()}


def render_typology_editor(editor: Editor) -> Any:
    """Render the controls, and return the container that the demand curve belongs in."""
    st.subheader("Stock and demand", anchor=False)
    labels = editor.scenario.labels
    help_text = "Each product, which the paper calls a typology, has its own stock, prices and demand."
    k = select_index("Product to edit", "typology", labels, help_text, control_name="edit_typology")
    typology, prefix = editor.scenario.typologies[k], ("typology", k)
    effects_editor.render_initial_effects(editor, k)
    editor.render_slider((*prefix, "inventory"))
    curve_container = st.container()
    for name in (*CURVES[typology.demand.kind].get_response_fields(), "growth", "season", "log_quadratic"):
        path: KeyPath = (*prefix, "demand", name)
        if path in editor.parameters:
            editor.render_slider(path)
        elif name == "rates" and isinstance(typology.demand, Table) and typology.demand.is_per_period:
            _render_period_table(editor, k, typology.demand)
        elif isinstance(values := getattr(typology.demand, name), tuple):
            editor.render_number_list(
                _TIME_FACTORS.get(name, "Mean demand at each price"), path, values, make_setter(path)
            )
    collapsed_paths = editor.render_initial_sliders([(*prefix, "demand", "beta_growth"), (*prefix, "unit_cost")])
    with editor.create_expander(
        "Price rules", "price_rules", not editor.scenario.dynamics.constraints.is_unconstrained
    ):
        rules_editor.render_price_rules_editor(editor, k)
    effects_editor.render_effects_expander(editor, k)
    with editor.create_expander(
        "Prices, form of demand, cost, salvage",
        "more_demand",
        bool(typology.demand.customers) or any(map(editor.is_active, collapsed_paths)),
    ):
        _render_price_inputs(editor, k, typology)
        _render_demand_form_inputs(editor, k, typology)
        for path in collapsed_paths:
            editor.render_slider(path)
        _render_dispersion_inputs(editor, k, typology)
        editor.render_slider((*prefix, "salvage"))
        editor.render_text_input("Product name", (*prefix, "name"), typology.name, "Shown in charts and tables.")
    editor.render_add_remove_buttons(
        "typology", k, len(labels), 1, lambda scenario: edits.with_copy_of_typology(scenario, k)
    )
    return curve_container


def _render_period_table(editor: Editor, k: int, table: Table) -> None:
    names = [f"Period {t}" for t in range(1, len(table.rows) + 1)]
    t = select_index("Row to edit", "edit_row", names, "This demand has a row of means for each period.")
    path = ("typology", k, "demand", "rates", t)
    editor.render_number_list("Mean demand at each price", path, table.rows[t], make_setter(path))


def _render_dispersion_inputs(editor: Editor, k: int, typology: Typology) -> None:
    """Render the dispersion slider, or the customer count if demand is binomial."""
    path, demand = ("typology", k, "demand"), typology.demand
    default_customers = min(
        math.ceil(1.5 * typology.compute_intensity(editor.scenario.horizon).max()) or 1, MAX_CUSTOMERS
    )

    def set_limited(scenario: Scenario, enabled: bool) -> Scenario:
        demand_fields = scenario.typologies[k].demand.model_dump()
        return with_value(
            scenario, path, demand_fields | {"dispersion": 1, "customers": default_customers if enabled else None}
        )

    help_text = "Sales keep their mean but vary less: each of a fixed number of customers buys at most one unit. "
    help_text += "This takes the place of dispersion."
    editor.render_control(
        st.toggle, "Limited customers", (*path, "limited"), bool(demand.customers), set_limited, help=help_text
    )
    editor.render_slider((*path, "customers" if demand.customers else "dispersion"))


def _render_price_inputs(editor: Editor, k: int, typology: Typology) -> None:
    path, prices, listed_prices = ("typology", k, "prices"), typology.prices, typology.listed_prices
    price_range = {"min": listed_prices.min(), "max": listed_prices.max(), "count": len(listed_prices)}
    editor.render_control(
        st.toggle,
        "Evenly spaced prices",
        (*path, "even"),
        isinstance(prices, PriceRange),
        lambda scenario, enabled: edits.with_prices(scenario, k, price_range if enabled else listed_prices.tolist()),
        help="Turn off to list any prices.",
    )
    if not isinstance(prices, PriceRange):
        editor.render_number_list(
            "Prices", path, prices, lambda scenario, new_prices: edits.with_prices(scenario, k, new_prices)
        )
        return
    for name, label in (("min", "Lowest price"), ("max", "Highest price"), ("count", "Number of prices")):

        def update(scenario: Scenario, value: float, name: str = name) -> Scenario:
            return edits.with_prices(scenario, k, scenario.typologies[k].model_dump()["prices"] | {name: value})

        step_options: dict[str, Any] = (
            {"step": 1} if name == "count" else {"step": 0.1 if prices.max < 10 else 1.0, "format": NUMBER_INPUT_FORMAT}
        )
        editor.render_control(
            st.number_input,
            label,
            (*path, name),
            getattr(prices, name),
            update,
            help="The seller chooses from this grid.",
            **step_options,
        )


def _render_demand_form_inputs(editor: Editor, k: int, typology: Typology) -> None:
    demand, path = typology.demand, ("typology", k, "demand")
    editor.render_control(
        st.selectbox,
        "Response to price",
        (*path, "kind"),
        _BY_PERIOD if isinstance(demand, Table) and demand.is_per_period else demand.kind,
        lambda scenario, kind: (
            edits.with_table_by_period(scenario, k) if kind == _BY_PERIOD else edits.with_demand_kind(scenario, k, kind)
        ),
        options=[*CURVES, _BY_PERIOD],
        help="".join(f"- {kind}: {curve.formula}\n" for kind, curve in CURVES.items())
        + "\nA new form starts close to the old.",
    )
    factor = next((name for name in _TIME_FACTORS if getattr(demand, name) is not None), "growth")
    editor.render_control(
        st.selectbox,
        "Change over time",
        (*path, "time"),
        _TIME_FACTORS[factor],
        lambda scenario, label: edits.with_time_factor(scenario, k, _TIME_FACTOR_BY_LABEL[label]),
        options=list(_TIME_FACTOR_BY_LABEL),
        help="The factor that multiplies demand in each period.",
    )
