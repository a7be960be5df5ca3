"""The episodes that a learner played, as actions and units sold, from which `Dynamics.step` replays the states.

Memory is bounded by stratified sampling. Each of the first episodes is a stratum of its own. Later strata double in
size whenever the episode count doubles, and one random episode represents each.
"""

import random
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pricing.model.dynamics import Dynamics, Transition
from pricing.model.states import States
from pricing.utils.arrays import BoolArray, IntArray

MAX_UNSAMPLED_EPISODES, MAX_UNSAMPLED_CELLS = 2000, 1_000_000
_FIRST_STRATUM_SIZE = 4

type ScalarLog = array[int]  # for each period of one episode: K actions, then K units sold


@dataclass(frozen=True, eq=False)
class EpisodeRecord:
    """N episodes in the order of their first steps. Entries after an episode's last step are 0."""

    actions: IntArray  # [N, T, K], in the smallest integer type, as is `sold`
    sold: IntArray  # [N, T, K]
    period_counts: IntArray  # [N]: the periods played, below T for an abandoned episode
    episode_counts: IntArray  # [N]: the episodes played through the end of each episode's stratum

    def __len__(self) -> int:
        return len(self.episode_counts)

    @property
    def weights(self) -> IntArray:
        """The number of played episodes [N] that each recorded episode represents."""
        return np.diff(self.episode_counts, prepend=0)

    @property
    def is_played(self) -> BoolArray:
        """A mask [N, T] of the periods that were played."""
        return np.arange(self.actions.shape[1]) < self.period_counts[:, None]

    def truncate(self, episode_count: int) -> EpisodeRecord:
        """Return the record of the first `episode_count` episodes."""
        rows = slice(np.count_nonzero(self.episode_counts - self.weights < episode_count))
        episode_counts = np.minimum(self.episode_counts[rows], episode_count)
        return EpisodeRecord(self.actions[rows], self.sold[rows], self.period_counts[rows], episode_counts)

    def replay_transitions(self, dynamics: Dynamics) -> Iterator[tuple[States, Transition]]:
        """Yield the N states and transitions of each period. An abandoned episode continues without sales."""
        states = dynamics.without_history.make_initial_states(len(self))
        for t in range(dynamics.horizon):
            action = states.clip_to_feasible(self.actions[:, t].astype(np.int64))
            transition = dynamics.step(states, action, self.sold[:, t].astype(np.int64))
            yield states, transition
            states = transition.next_states


class BatchLog(NamedTuple):
    """The sampled episodes of one batch."""

    batch_size: int
    rows: IntArray | slice  # their indexes in the batch
    steps: list[tuple[IntArray, IntArray]]  # for each period: their actions and units sold


class EpisodeRecorder:
    """Opens a log at the first step of each sampled episode. Deep copies of a market share one recorder.

    A copy that is made in mid-episode writes to a copy of the log, so its remaining periods are not recorded.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        self._shape = dynamics.horizon, dynamics.typology_count
        self._dtype = np.min_scalar_type(max(dynamics.inventory.max(), dynamics.price_counts.max()))
        self._unsampled_count = max(
            min(MAX_UNSAMPLED_EPISODES, MAX_UNSAMPLED_CELLS // (dynamics.horizon * dynamics.typology_count)), 1
        )
        self._rng = random.Random(0)  # separate from the demand's generator, which recording must not advance
        self._logs: list[BatchLog | ScalarLog] = []
        self._stratum_ends: list[int] = []
        self._episode_count, self._next_sample_index, self._next_stratum_end = 0, 0, 1

    def __deepcopy__(self, _: Any) -> EpisodeRecorder:
        return self

    def _sample_episodes(self, batch_size: int) -> list[int]:
        """Count `batch_size` new episodes, and return the batch indexes of those to record."""
        first_index, rows = self._episode_count, []
        self._episode_count += batch_size
        if (count := min(self._episode_count, self._unsampled_count - 1) - first_index) > 0:
            rows = list(range(count))
            self._stratum_ends += range(first_index + 1, first_index + count + 1)
            self._next_sample_index, self._next_stratum_end = first_index + count, first_index + count + 1
        while self._next_sample_index < self._episode_count:
            rows.append(self._next_sample_index - first_index)
            self._stratum_ends.append(start := self._next_stratum_end)
            size = _FIRST_STRATUM_SIZE << (start // self._unsampled_count).bit_length() - 1
            self._next_sample_index, self._next_stratum_end = start + int(self._rng.random() * size), start + size
        return rows

    def open_scalar_log(self) -> ScalarLog | None:
        """Count one episode, and return its log if it is sampled."""
        if not self._sample_episodes(1):
            return None
        self._logs.append(log := array("i"))
        return log

    def open_batch_log(self, batch_size: int) -> BatchLog | None:
        """Count `batch_size` episodes, and return their log if any is sampled."""
        if not (rows := self._sample_episodes(batch_size)):
            return None
        self._logs.append(log := BatchLog(batch_size, slice(None) if len(rows) == batch_size else np.array(rows), []))
        return log

    def append_batch_step(self, log: BatchLog, transition: Transition) -> None:
        log.steps.append(
            (transition.action[log.rows].astype(self._dtype), transition.sold[log.rows].astype(self._dtype))
        )

    def build_record(self) -> EpisodeRecord:
        (horizon, typology_count), episode_counts = self._shape, np.array(self._stratum_ends, np.int64)
        # The last stratum is incomplete, or its sample is still to come and the previous one represents it too.
        episode_counts[-1:] = self._episode_count
        table = np.zeros((2, len(episode_counts), horizon, typology_count), self._dtype)
        period_counts, start = np.zeros(len(episode_counts), np.int64), 0
        for log in self._logs:
            steps = np.array(log.steps) if isinstance(log, BatchLog) else np.reshape(log, (-1, 2, 1, typology_count))
            rows = slice(start, start + steps.shape[2])
            table[:, rows, : len(steps)], period_counts[rows] = steps.transpose(1, 2, 0, 3), len(steps)
            start = rows.stop
        return EpisodeRecord(table[0], table[1], period_counts, episode_counts)
