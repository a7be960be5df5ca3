"""Sales records of one typology."""

from dataclasses import dataclass, replace

import numpy as np

from pricing.utils.arrays import BoolArray, FloatArray, IntArray

_ROW_FIELDS = ("price", "time", "season", "count", "sales", "scatter", "sold_out")


@dataclass(frozen=True, eq=False)
class Records:
    """Aggregated sales. A row represents `count` periods that began with stock and share a price, time and season."""

    prices: FloatArray  # the distinct prices, ascending
    times: FloatArray  # the distinct t / T, ascending
    season_count: int
    price: IntArray  # indices into the prices, the times and the seasons
    time: IntArray
    season: IntArray
    count: FloatArray
    sales: FloatArray  # the mean over those periods
    scatter: FloatArray  # the sum of squared deviations from that mean
    sold_out: BoolArray  # whether demand is censored: at least `sales`
    controls: FloatArray | None = None  # [rows, C]: covariates of demand, such as a promotion

    def select_rows(self, mask: BoolArray) -> Records:
        controls = None if self.controls is None else self.controls[mask]
        return replace(self, **{name: getattr(self, name)[mask] for name in _ROW_FIELDS}, controls=controls)

    @property
    def control_count(self) -> int:
        return 0 if self.controls is None else self.controls.shape[1]

    def compute_control_factor(self, theta: FloatArray) -> FloatArray | float:
        """Return the controls' multiplicative effect on each row. Their coefficients are the last in `theta`."""
        if self.controls is None or not self.control_count:
            return 1.0
        return np.exp(np.clip(self.controls @ theta[-self.control_count :], -50, 50))
