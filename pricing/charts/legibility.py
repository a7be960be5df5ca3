"""Layout heuristics that keep overlapping lines visible and stop outliers from compressing the y scale."""

import numpy as np
import pandas as pd

from pricing.utils.arrays import FloatArray

MIN_STROKE_WIDTH, MAX_STROKE_WIDTH, MAX_STROKE_INCREMENT = 2.5, 13.0, 3.5
# Lines overlap if they are closer than this fraction of the chart's height.
OVERLAP_THRESHOLD = 0.012


def compute_overlap_depths(
    rows: pd.DataFrame, series: str, order: list[str], x: str, y: str, y_range: float
) -> dict[str, int]:
    """Return each series' depth: 0, or 1 + the largest depth of the overlapping series later in `order`.

    `y_range` is the range of y over all of the chart's tables.
    """
    codes, names = pd.factorize(rows[series])
    x_values, y_values = rows[x].to_numpy(float), rows[y].to_numpy(float)
    paths = {name: (x_values[codes == code], y_values[codes == code]) for code, name in enumerate(names.tolist())}
    tolerance = OVERLAP_THRESHOLD * y_range
    depths: dict[str, int] = {}
    for name in filter(paths.__contains__, reversed(order)):
        overlapping_depths = (
            depth for other, depth in depths.items() if _is_overlapping(paths[name], paths[other], tolerance)
        )
        depths[name] = 1 + max(overlapping_depths, default=-1)
    return depths


def compute_stroke_widths(depths: FloatArray) -> FloatArray:
    """Return a stroke width that grows with depth, so a line stays visible behind those that overlap it."""
    return MIN_STROKE_WIDTH + depths * min(
        MAX_STROKE_INCREMENT, (MAX_STROKE_WIDTH - MIN_STROKE_WIDTH) / np.nanmax(depths, initial=1)
    )


def _is_overlapping(
    path: tuple[FloatArray, FloatArray], other_path: tuple[FloatArray, FloatArray], tolerance: float
) -> bool:
    order = np.argsort(other_path[0])
    is_close = (
        abs(np.interp(path[0], other_path[0][order], other_path[1][order], np.nan, np.nan) - path[1]) <= tolerance
    )
    # Lines that only cross or share a first point do not count as overlapping.
    return bool((is_close[1:] & is_close[:-1]).mean() >= 0.2 if len(is_close) > 1 else is_close.all())


def compute_lower_limit(rows: pd.DataFrame, series: str, y: str) -> float | None:
    """Return a lower limit for the y scale, or None unless it reduces the range by more than half.

    The scale still includes half of the points, all of the series with the highest minimum, each series'
    maximum unless it is negative, and all values above half of the overall maximum.
    """
    values, groups = rows[y].dropna(), rows.groupby(series)[y]
    if len(values) < 3 or not groups.ngroups:
        return None
    maximum = values.max()
    lower_limit = min(maximum - abs(maximum) / 2, values.median(), groups.min().max(), max(groups.max().min(), 0))
    return float(lower_limit) if maximum - values.min() > 2 * (maximum - lower_limit) > 0 else None
