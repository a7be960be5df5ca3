"""Reward as a function of the data budget."""

from collections.abc import Sequence

import pandas as pd

from pricing.methods.base import Planner
from pricing.methods.fitted import FittedDP
from pricing.methods.run_config import PAPER_BUDGETS
from pricing.runs.compare import compare
from pricing.runs.results import Result
from pricing.study.table import load_bundled_runs
from pricing.utils.compute_budget import ProgressCallback

CURRENT_AGENT_LABEL, KNOWN_DEMAND_LABEL = "this agent", "knows the demand"


def build_budget_table(results: Sequence[Result], episodes: int, seed: int, progress: ProgressCallback) -> pd.DataFrame:
    """Rerun the fitted methods at each budget. On a preset, agents use the bundled study's curves."""
    scenario, budgets = results[0].scenario, sorted({*PAPER_BUDGETS, episodes})
    fitted = [result for result in results if isinstance(result.implementation, FittedDP) and not result.label]
    methods = [result.implementation for result in fitted]
    rows = []
    for completed_count, budget in enumerate(budgets if fitted else (), 1):
        for rerun in compare(scenario, methods, budget, seed, fitted_on=fitted[0].learnt_on).results:
            rows.append((rerun.title, budget, *rerun.reward, f"seed {seed}"))
        progress(completed_count / len(budgets))
    agents = [result for result in results if result not in fitted and not isinstance(result.implementation, Planner)]
    for result in agents:
        runs = load_bundled_runs("map" if scenario.world.has_effects else "paper")
        matching_runs = runs[(runs["fingerprint"] == scenario.fingerprint) & (runs["method"] == result.method)]
        means = matching_runs[matching_runs["options"] == ""].groupby("episodes_used")["reward"].mean()
        if not result.label:
            rows += [
                (result.title, episode_counts, reward, 0.0, "mean of 10 seeds")
                for episode_counts, reward in means.items()
            ]
        total_episodes = result.method_output.episodes_used + result.method_output.prior_episodes
        rows.append((result.title, max(total_episodes, 1), *result.reward, CURRENT_AGENT_LABEL))
    episode_count = [*budgets, *(row[1] for row in rows)]
    for result in results:
        if isinstance(result.implementation, Planner):
            rows += [
                (result.title, bound, *result.reward, KNOWN_DEMAND_LABEL)
                for bound in (min(episode_count), max(episode_count))
            ]
    return pd.DataFrame(rows, columns=["method", "episodes", "reward", "reward_margin", "source"])
