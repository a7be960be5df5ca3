"""Limits on computation, as operation counts instead of time, so that results are machine-independent."""

from collections.abc import Callable
from typing import NamedTuple

ProgressCallback = Callable[[float], object]  # receives the completed fraction of a long computation


def ignore_progress(fraction: float) -> None:
    """Discard a progress update."""


class ComputeBudget(NamedTuple):
    """Limits for solving and evaluation. Work is in multiplications; two cores do about 20 billion a second."""

    max_quick_work: float  # an exact solve within this limit is always chosen
    max_coarse_work: float  # for a solve on a coarser revenue grid
    max_exact_work: float  # for an exact solve that a coarser grid would barely speed up
    max_solve_work: float  # a solve above this limit is rejected
    max_cells: float  # stored table entries, about 10 bytes each
    max_transitions: float  # for exact policy evaluation
    max_draws: int  # demand samples in Monte Carlo evaluation
    latent_draw_cost: int = 1  # a draw with a latent level is slower, and counts as this many draws

    def limit_to_quick_work(self) -> ComputeBudget:
        return self._replace(max_exact_work=self.max_quick_work, max_coarse_work=self.max_quick_work)


INTERACTIVE_BUDGET = ComputeBudget(
    max_quick_work=7e8,
    max_coarse_work=6e9,
    max_exact_work=6e9,
    max_solve_work=2e11,
    max_cells=3e7,
    max_transitions=2e8,
    max_draws=300_000,
    latent_draw_cost=3,
)
BATCH_BUDGET = ComputeBudget(
    max_quick_work=3e10,
    max_coarse_work=2e11,
    max_exact_work=1.2e12,
    max_solve_work=1.2e12,
    max_cells=1.2e8,
    max_transitions=6e9,
    max_draws=3_000_000,
)
