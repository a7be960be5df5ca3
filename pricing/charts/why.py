"""The charts of the "Why this price" tab: partial backward induction and the Q-value decomposition."""

import pandas as pd

from pricing.charts import heatmaps, palette
from pricing.charts.bundle import ChartBundle
from pricing.charts.lines import AxisConfig, build_line_chart
from pricing.model.formatting import NumberFormatter
from pricing.runs.results import Result
from pricing.views.bellman_terms import BellmanTerms
from pricing.views.context import add_context_columns
from pricing.views.heatmap import HeatmapGrid, is_averaged

HEIGHT = 180
TERM_LABELS = {
    "revenue_now": "Revenue now",
    "cost_now": "− Cost now",
    "future_value": "Future value",
    "expected_penalty": "− Expected penalty",
    "total": "Total",
}


def build_induction_chart(values: pd.DataFrame, optimal: Result, k: int, period: int, units: int) -> ChartBundle:
    """Plot `values`, the optimal policy's value heatmap, with the periods before `period` masked."""
    scenario = optimal.scenario
    is_solved = values["period"] >= period
    cell_grid = HeatmapGrid(optimal.scenario.dynamics, k)
    solved_values = values.assign(
        value=values["value"].where(is_solved), status=values["status"].where(is_solved, "not solved yet")
    )
    scale = heatmaps.build_value_scale([values], NumberFormatter(scenario.dynamics).decimals)
    selected_cell = (period, int(cell_grid.stocks[cell_grid.get_row_index(units)]))
    averaged = is_averaged(optimal, "value")
    title = "Mean value, solved from the end" if averaged else "Value V(t, N), solved from the end"
    return ChartBundle(
        [
            heatmaps.build_heatmap_chart(
                solved_values, title, scale, HEIGHT, clickable=True, selected_cell=selected_cell
            )
        ],
        "Each column needs only the one to its right." + averaged * " A cell averages over its states.",
        "backward_induction",
        lambda: add_context_columns(
            solved_values, [optimal], typology=scenario.labels[k], state="averaged" if averaged else "any"
        ),
        scale,
    )


def build_trade_off_chart(explanation: BellmanTerms, optimal: Result, k: int, state: str) -> ChartBundle:
    terms = explanation.prices.set_index("price").filter(list(TERM_LABELS))
    terms[terms.columns.intersection(["cost_now", "expected_penalty"])] *= -1
    differences = (terms - terms.iloc[explanation.optimal_row]).rename(columns=TERM_LABELS).reset_index()
    differences = differences.melt("price", var_name="term", value_name="change")
    label = "best" if explanation.is_exact else "chosen"
    marker = pd.DataFrame({"price": [terms.index[explanation.optimal_row]], "change": 0.0, "label": label})
    colours = palette.build_neutral_palette(["Total", *(TERM_LABELS[term] for term in terms.columns.drop("total"))])
    x = AxisConfig("price", "Price")
    y = AxisConfig("change", f"Change from the {label}")
    typology = optimal.scenario.labels[k]
    return ChartBundle(
        [build_line_chart(differences, x, y, colours, "term", flags=marker, height=HEIGHT)],
        f"Each price trades {'profit' if 'cost_now' in terms else 'revenue'} now against stock kept for later and the "
        "risk of a penalty."
        + f" Amounts are for all products, and only the price of {typology} varies."
        * (len(optimal.scenario.labels) > 1),
        "why",
        lambda: add_context_columns(
            explanation.prices, [optimal], typology=typology, state=state, exact=explanation.is_exact
        ),
    )
