"""Metadata columns that make an exported table self-describing."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from pricing.editing.naming import get_table_label
from pricing.runs.results import Result


def add_context_columns(
    table: pd.DataFrame, results: Sequence[Result], by: str = "method", **state: Any
) -> pd.DataFrame:
    """Add the scenario, the `state` that the values apply to, and the caveat of each row's method."""
    if not results:
        return table
    caveats = {result.title: result.caveat for result in results}
    caveat = table[by].map(caveats).fillna("") if by in table else results[0].caveat
    return table.assign(scenario=get_table_label(results[0].scenario), **state, caveat=caveat)
