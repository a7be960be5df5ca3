"""The effects map: the method with the highest reward for each effect strength and episode budget."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.model.files import load_scenario
from pricing.model.formatting import format_number
from pricing.model.paths import KeyPath, with_value
from pricing.model.scenario import Scenario
from pricing.study.claims import compute_mean_interval

MAP_BUDGETS = (40, 200, 2000, 20_000)
RANKED_METHODS = ("fitted-dp", "fitted-dp-blind", "dqn", "a2c", "ppo")
MAP_METHODS = (*RANKED_METHODS, "hybrid")


class Effect(NamedTuple):
    key: str  # the value in URLs
    preset: str
    path: KeyPath
    strength_label: str
    strengths: tuple[float, ...]

    def build_scenario(self, strength: float) -> Scenario:
        preset = load_scenario(self.preset)
        name = f"{self.strength_label} {format_number(strength)}"
        return with_value(with_value(preset, self.path, strength), ("name",), name)


EFFECTS = {
    "Rival": Effect(
        "rivals-pull", "rival", ("typology", 0, "rival", "sensitivity"), "Cross-price sensitivity", (0, 2, 6, 10)
    ),
    "Substitutes": Effect("substitution", "substitutes", ("market", "substitution"), "Substitution", (0, 0.5, 1)),
    "Hidden level": Effect("level-spread", "retailer", ("market", "level_spread"), "Level spread", (0, 0.15, 0.3, 0.6)),
}


def build_map_scenarios() -> list[Scenario]:
    return [effect.build_scenario(strength) for effect in EFFECTS.values() for strength in effect.strengths]


def select_map_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Select the map's runs from the output of `prepare_runs`, and add their effect and strength."""
    map_scenarios = pd.DataFrame(
        [
            (effect.build_scenario(strength).fingerprint, name, strength)
            for name, effect in EFFECTS.items()
            for strength in effect.strengths
        ],
        columns=["fingerprint", "effect", "strength"],
    )
    return map_scenarios.merge(runs[runs["options"] == ""])


def compute_mean_shares(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean share of the optimum per cell, with a 95% confidence interval over seeds."""
    group_columns = ["effect", "strength", "episodes", "method", "title"]
    rows = [
        (*key, *compute_mean_interval(group["share"].to_numpy())[:3], len(group))
        for key, group in runs.groupby(group_columns, sort=False)
    ]
    return pd.DataFrame(rows, columns=[*group_columns, "share", "low", "high", "seeds"])


def find_best_methods(runs: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """Return the best of `methods` in each cell, and its lead in percentage points, paired by seed.

    A lead is `clear` if its 95% confidence interval is above 0.
    """
    group_columns, rows = ["effect", "strength", "episodes"], []
    for key, group in runs[runs["method"].isin(methods)].groupby(group_columns, sort=False):
        shares_by_seed = group.pivot(index="seed", columns="method", values="share").dropna()
        if min(shares_by_seed.shape) > 1:
            # The sort is stable, so ties keep their order, as both Fitted DPs do when there is no effect.
            best_method, runner_up = sorted(
                (name for name in methods if name in shares_by_seed), key=lambda name: -shares_by_seed[name].mean()
            )[:2]
            share, lead = (
                compute_mean_interval(np.asarray(sample))[:3]
                for sample in (shares_by_seed[best_method], shares_by_seed[best_method] - shares_by_seed[runner_up])
            )
            rows.append((*key, best_method, *share, runner_up, *lead, lead[1] > 0))
    metric_columns = ["share", "low", "high", "runner_up", "lead", "lead_low", "lead_high", "clear"]
    return pd.DataFrame(rows, columns=[*group_columns, "method", *metric_columns])
