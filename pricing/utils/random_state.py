"""Isolation of the global random number generators, which Stable-Baselines3 and user code use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def preserve_rng_state(seed: int | None = None) -> Iterator[None]:
    """Restore the global Python and NumPy RNG states on exit. A `seed` makes the block reproducible."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    if seed is not None:
        random.seed(int(seed))
        np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
