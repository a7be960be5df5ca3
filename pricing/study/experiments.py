"""Controlled experiments, which each vary one setting at a time to test a hypothesis."""

from typing import NamedTuple

import pandas as pd

from pricing.study.claims import compute_mean_interval


class Experiment(NamedTuple):
    label: str
    question: str
    variants: dict[str, str]  # method specifications by label, with the control first


EXPERIMENTS = {
    "ppos-rollout": Experiment(
        "PPO's rollout",
        "Is PPO good at small budgets only because its first rollout takes 819 episodes, whatever the budget?",
        {"Default rollout": "ppo-paper", "Rollout of 40 episodes": "ppo-paper:n_steps=100"},
    ),
    "dqns-target-sync": Experiment(
        "DQN's target sync",
        "Is DQN poor because its target network is first updated after 1,000 episodes?",
        {"Sync every 10,000 steps": "dqn-paper", "Sync every 200 steps": "dqn-paper:target_update_interval=200"},
    ),
    "fitted-dps-recipe": Experiment(
        "Fitted DP's recipe",
        "Does the paper's Fitted DP lose more to its estimator or to its rounded revenue?",
        {
            "Least squares, rounded": "fitted-dp-paper",
            "Least squares, exact": "fitted-dp-paper:revenue=exact",
            "Likelihood, rounded": "fitted-dp-paper:estimator=likelihood",
            "Likelihood, exact, paced prices": "fitted-dp",
        },
    ),
}


def select_experiment_runs(runs: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """Return the runs of `experiment`, titled by its labels, on the scenarios that have every variant."""
    labels = {variant: label for label, variant in experiment.variants.items()}
    method_specs = (runs["method"] + ":" + runs["options"]).str.rstrip(":")
    experiment_runs = runs.assign(title=method_specs.map(labels))[runs["trained_on"] == ""].dropna(subset="title")
    return experiment_runs[experiment_runs.groupby("fingerprint")["title"].transform("nunique") == len(labels)]


def compute_treatment_effects(experiment_runs: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """Return each variant minus the control, in percentage points of the optimum, with a paired 95% interval."""
    control, *variants = experiment.variants
    rows = []
    for (scenario, episodes), group in experiment_runs.groupby(["scenario", "episodes"]):
        shares = group.pivot(index="seed", columns="title", values="share").reindex(columns=list(experiment.variants))
        for label in variants:
            if len(changes := (shares[label] - shares[control]).dropna()) > 1:
                rows.append((scenario, episodes, label, *compute_mean_interval(changes.to_numpy())[:3]))
    return pd.DataFrame(rows, columns=["scenario", "episodes", "variant", "change", "low", "high"])
