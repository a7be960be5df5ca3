"""A backtest on the Retailer game's log: the mean gap to perfect foresight, with its 95% confidence interval.

`RETAILER_LOG` names the log. Each fifth of its seasons is played by plans fitted to the other four.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pricing
from benchmarks.timing import ResultRow
from pricing.editing.edits import with_prices
from pricing.evaluation.policy_evaluation import Estimate
from pricing.model.policy import Policy
from pricing.model.scenario import Scenario

LOG_PATH = Path(os.environ.get("RETAILER_LOG", Path(__file__).parents[2] / "shared/data/markdown_seasons.csv"))
PRICES, DEMAND_MULTIPLIERS = np.array([36, 48, 54, 60]), np.array([2.81, 1.73, 1.31, 1.0])
STOCK, WEEK_COUNT, FOLD_COUNT = 2000, 15, 5


def estimate_base_demand(log: pd.DataFrame) -> np.ndarray:
    """Return full-price demand as [season, week]. A censored week gets at least its season's mean."""
    base_demand = (
        (log["Sales"] / DEMAND_MULTIPLIERS[np.searchsorted(PRICES, log["Price"])]).to_numpy().reshape(-1, WEEK_COUNT)
    )
    is_sold_out = log["Remaining"].to_numpy().reshape(-1, WEEK_COUNT) == 0
    season_mean = np.nanmean(np.where(is_sold_out, np.nan, base_demand), axis=1, keepdims=True)
    return np.where(is_sold_out, np.maximum(base_demand, season_mean), base_demand)


def compute_schedule_revenues(base_demand: np.ndarray) -> np.ndarray:
    """Return revenue as [schedule, season] for every non-increasing schedule that opens at full price."""
    revenues = []
    for later_actions in itertools.combinations_with_replacement(range(len(PRICES))[::-1], WEEK_COUNT - 1):
        actions = [len(PRICES) - 1, *later_actions]
        cumulative_sales = np.minimum(np.rint(base_demand * DEMAND_MULTIPLIERS[actions]).cumsum(axis=1), STOCK)
        revenues.append(np.diff(cumulative_sales, prepend=0) @ PRICES[actions])
    return np.array(revenues)


def replay_policy(scenario: Scenario, policy: Policy, base_demand: np.ndarray) -> np.ndarray:
    states = scenario.dynamics.make_initial_states(len(base_demand))
    for week_demand in base_demand.T:
        action = policy.select_action(states)
        states = scenario.dynamics.step(
            states, action, np.rint(week_demand[:, None] * DEMAND_MULTIPLIERS[action]).astype(np.int64)
        ).next_states
    return states.revenue


def fit_scenarios(path: Path) -> tuple[Scenario, Scenario]:
    """Return the scenarios fitted to the log at `path`: with a latent demand level, and at the mean level.

    All settings other than the game's rules keep their defaults.
    """
    price_rules = {"opening": PRICES[-1].item(), "max_rise": 0}
    offer = pricing.Offer(pricing.fit_log(path).curve(hidden=True), STOCK, price_rules=price_rules)
    latent_scenario = with_prices(pricing.build_scenario([offer], WEEK_COUNT), 0, PRICES.tolist())
    return latent_scenario, pricing.with_value(latent_scenario, ("market", "level_spread"), 0)


def measure() -> Iterator[ResultRow]:
    if not LOG_PATH.exists():
        yield "Not run", "the log is not there"
        return
    log, training_path = pd.read_csv(LOG_PATH), Path(os.environ["PRICING_CACHE"]) / "other_seasons.csv"
    full_price_demand = estimate_base_demand(log)
    revenue_by_schedule, fold = (
        compute_schedule_revenues(full_price_demand),
        np.arange(len(full_price_demand)) % FOLD_COUNT,
    )
    clairvoyant_revenue, policy_revenues = revenue_by_schedule.max(axis=0), np.zeros((2, len(full_price_demand)))
    for test_fold in range(FOLD_COUNT):
        log[fold.repeat(WEEK_COUNT) != test_fold].to_csv(training_path, index=False)
        for revenues, scenario in zip(policy_revenues, fit_scenarios(training_path), strict=True):
            revenues[fold == test_fold] = replay_policy(
                scenario, pricing.solve(scenario).policy, full_price_demand[fold == test_fold]
            )
    logged_revenues = log[["revenue", "perfect"]].to_numpy()[::WEEK_COUNT]
    gaps = {
        "DP over the belief about the level": 1 - policy_revenues[0] / clairvoyant_revenue,
        "The logged play, against the log's own foresight": 1 - logged_revenues[:, 0] / logged_revenues[:, 1],
        "DP on the mean level, which never learns": 1 - policy_revenues[1] / clairvoyant_revenue,
        "The best single schedule, in hindsight": min(1 - revenue_by_schedule / clairvoyant_revenue, key=np.mean),
    }
    for name, gap in gaps.items():
        yield name, "{:.2%} ± {:.2%}".format(*Estimate.from_sample_mean(gap))
