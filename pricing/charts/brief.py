"""A price list as one printable HTML page, without network requests or scripts."""

from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from pricing.charts import sales
from pricing.charts.figure import Figure
from pricing.charts.rendering import render_charts
from pricing.sales_data.recommendations import assumptions, formatting
from pricing.sales_data.recommendations.price_list import PriceList
from pricing.tabular_io.writing import format_column_titles
from pricing.utils.type_validation import validate_arguments


@validate_arguments
def brief(prices: PriceList, source: str = "a sales log") -> str:
    """Render a price list as a self-contained, printable HTML page.

    Parameters
    ----------
    prices : PriceList
        The output of `price_list`.
    source : str
        The name of the sales log, which the page displays.

    Returns
    -------
    str
        The HTML, with inline SVG charts.

    Raises
    ------
    InputError
        If an argument has the wrong type or the chart renderer fails.
    """
    template = jinja2.Template(files("pricing.charts").joinpath("brief.html").read_text("utf-8"), autoescape=True)
    figures = sales.build_outlook_chart(prices), sales.build_lift_chart(prices.log_fit.tabulate_lifts())
    outlook, lifts = render_charts(list(map(_embed_data, figures)), "svg")
    return template.render(
        source=source,
        headline=formatting.format_headline(prices),
        prices=formatting.format_price_table(prices),
        targets=formatting.format_target_table(prices),
        problems=format_column_titles(prices.problems),
        assumptions=assumptions.describe_price_list_assumptions(prices),
        outlook=outlook.decode(),
        lifts=lifts.decode(),
    )


def _embed_data(figure: Figure) -> dict[str, Any]:
    datasets = {name: pd.DataFrame(table).to_dict("records") for name, table in figure.tables.items()}
    return figure.spec | {"datasets": datasets, "width": 400}
