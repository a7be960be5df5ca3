"""Detection of a user-defined function's side effects: random draws and mutable state."""

import io
import pickle
import random
from typing import Any

import numpy as np

from pricing.methods.custom.pickling import UserCodePickler


class StateSnapshot(UserCodePickler):
    """A pickle of every object that a function references, with its random generators stored separately.

    The global generators are excluded, because a server's other threads also draw from them.
    """

    def __init__(self, function: object) -> None:
        super().__init__(file := io.BytesIO())
        self._generators: list[Any] = []
        try:
            self.dump(function)
            self._pickled_state: bytes | None = file.getvalue()
        except Exception:
            self._pickled_state = None
        self._pickled_generators = pickle.dumps(self._generators)

    def persistent_id(self, value: Any) -> str | None:
        if type(value) not in (random.Random, np.random.RandomState, np.random.Generator):
            return None
        self._generators.append(value)
        return "generator"

    @property
    def byte_count(self) -> int:
        return len(self._pickled_state or b"")

    def has_drawn_since(self, earlier: StateSnapshot) -> bool:
        """Return whether one of the function's own generators has advanced since `earlier`."""
        return self._pickled_generators != earlier._pickled_generators

    def has_mutated_since(self, earlier: StateSnapshot) -> bool:
        """Return whether the state differs from `earlier`, or True if it cannot be pickled."""
        return self._pickled_state is None or self._pickled_state != earlier._pickled_state
