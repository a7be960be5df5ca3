"""The fluid bound as a line on a chart of rewards."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.dp.approximate.fluid_policy import compute_fluid_value
from pricing.model.formatting import NumberFormatter
from pricing.model.scenario import Scenario

FLUID_BOUND = "Fluid bound"
# A bound that exceeds the optimum by more than this fraction is omitted, as it would compress the y scale.
MAX_RELATIVE_GAP = 0.3


class BoundAnnotation(NamedTuple):
    value: float
    line: pd.DataFrame | None  # the `levels` table of a line chart
    note: str  # caption text for a bound that is off the scale


def is_near_optimum(bound: float, optimum: float) -> bool:
    return bool(bound - optimum <= MAX_RELATIVE_GAP * abs(optimum))


def build_fluid_bound_annotation(scenario: Scenario, column: str, optimum: float) -> BoundAnnotation:
    value = compute_fluid_value(scenario.world)
    if np.isnan(value):
        return BoundAnnotation(value, None, "")
    amount = NumberFormatter(scenario.dynamics).format_money(value)
    if not is_near_optimum(value, optimum):
        return BoundAnnotation(value, None, f" The fluid bound, {amount}, lies above the scale.")
    return BoundAnnotation(
        value, pd.DataFrame({column: [value], "label": f"{FLUID_BOUND}, {amount}", "at_right": True}), ""
    )
