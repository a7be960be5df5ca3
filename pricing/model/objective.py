"""Revenue targets and their penalty term in the reward."""

from typing import Any, NamedTuple

from pricing.utils.arrays import BoolArray, FloatArray


class Target(NamedTuple):
    """A revenue target. `revenue`, `penalty` and `ticks` are scalars, or arrays with one entry per episode."""

    period: int
    revenue: Any
    penalty: Any  # mu
    ticks: Any  # the minimum revenue, in ticks, that meets the target
    fee: float = 0.0

    @property
    def is_binding(self) -> bool:
        """Whether the target can incur a cost."""
        return bool((self.penalty > 0 or self.fee > 0) and self.revenue > 0)

    def compute_cost(self, shortfall: FloatArray | float, missed: BoolArray | FloatArray | float) -> Any:
        """Return the undiscounted cost mu max(0, G - R) + fee 1[R < G]. It is linear, so means are valid inputs."""
        return self.penalty * shortfall + self.fee * missed
