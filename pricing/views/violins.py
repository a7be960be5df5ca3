"""The distribution of revenue at a constraint step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.policy_evaluation import Distribution
from pricing.runs.results import Result
from pricing.utils.arrays import FloatArray

GRID_POINTS, TAIL_PROBABILITY = 80, 0.002


class Violins(NamedTuple):
    densities: pd.DataFrame  # method, revenue, density; the same grid for each method, in the order of `markers`
    markers: pd.DataFrame  # method, median, target, share_met


def build_period_violins(results: Sequence[Result], period: int) -> Violins:
    targets = results[0].scenario.dynamics.targets
    target_index = next((index for index, target in enumerate(targets) if target.period == period), None)
    revenues = {result.title: result.evaluation.revenue[period] for result in results}
    if target_index is None:
        return build_violins(revenues, np.nan, [np.nan] * len(results))
    return build_violins(
        revenues, targets[target_index].revenue, [result.evaluation.probability_met[target_index] for result in results]
    )


def build_revenue_pmf_table(results: Sequence[Result], period: int) -> pd.DataFrame:
    """Return the revenue distributions at `period`, without smoothing."""
    revenues = ((result.title, result.evaluation.revenue[period]) for result in results)
    return pd.concat(
        pd.DataFrame({"method": title, "period": period, "revenue": values, "probability": probabilities})
        for title, (values, probabilities) in revenues
    )


def build_violins(
    revenues: Mapping[str, Distribution], target: float, shares_met: Sequence[float], bandwidths_per_range: int = 36
) -> Violins:
    """Return kernel density estimates of `revenues`, with a bandwidth of their range / `bandwidths_per_range`."""
    bounds = np.array(
        [distribution.quantiles((TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)) for distribution in revenues.values()]
    )
    low, high = bounds.min(), bounds.max()
    bandwidth = (high - low) / bandwidths_per_range or 0.01 * (high or 1)
    grid = np.linspace(max(low - 2 * bandwidth, 0), high + 2 * bandwidth, GRID_POINTS)
    if grid[0] < target < grid[-1]:
        grid = np.sort(np.append(grid, [target - 1e-6 * bandwidth, target]))
    density = np.concatenate([_estimate_density(revenue, grid, bandwidth, target) for revenue in revenues.values()])
    densities = pd.DataFrame(
        {"method": np.repeat(list(revenues), len(grid)), "revenue": np.tile(grid, len(revenues)), "density": density}
    )
    medians = [distribution.quantiles((0.5,))[0] for distribution in revenues.values()]
    markers = pd.DataFrame({"method": list(revenues), "median": medians, "target": target, "share_met": shares_met})
    return Violins(densities, markers)


def _estimate_density(distribution: Distribution, grid: FloatArray, bandwidth: float, target: float) -> FloatArray:
    """Return a Gaussian kernel density, reflected at `target` so that the mass on each side is preserved."""
    values, probabilities = distribution

    def evaluate_kernel(centres: FloatArray) -> FloatArray:
        return np.exp(-0.5 * np.minimum(((grid[:, None] - centres) / bandwidth) ** 2, 100)) / (
            bandwidth * np.sqrt(2 * np.pi)
        )

    if np.isnan(target):
        return evaluate_kernel(values) @ probabilities
    same_side = (grid[:, None] >= target) == (values >= target - 1e-9 * bandwidth)
    return ((evaluate_kernel(values) + evaluate_kernel(2 * target - values)) * same_side) @ probabilities
