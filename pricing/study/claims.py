"""Tests of the paper's main claims on a study's runs, with 95% confidence intervals over seeds."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtri
lazy from scipy.stats import binomtest, ttest_ind

from pricing.methods.run_config import PAPER_BUDGETS
from pricing.utils.arrays import FloatArray

ENVIRONMENTS = ("env1", "env2", "env3", "env4", "env5")
NON_INFERIORITY_MARGIN = 3.0  # percentage points of the optimum below Fitted DP
NO_DATA = "No data"


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
    case_label: str = ""


class Finding(NamedTuple):
    claim: str
    verdict: str
    measure: str
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    detail: str = ""


def compute_welch_interval(first: FloatArray, second: FloatArray) -> Interval:
    """Return Welch's 95% confidence interval for the mean of `first` minus the mean of `second`."""
    difference = first.mean() - second.mean()
    # The shift keeps the width, and prevents SciPy's precision warning for a constant sample.
    low, high = ttest_ind(first - first[0], second - second[0], equal_var=False).confidence_interval()
    ci_half_width = (high - low) / 2
    return Interval(float(difference), float(difference - ci_half_width), float(difference + ci_half_width))


def compute_mean_interval(sample: FloatArray) -> Interval:
    return compute_welch_interval(sample, np.zeros(2))


def _compute_std_ratio_interval(first: FloatArray, second: FloatArray) -> Interval:
    variance_ratio = (first.var(ddof=1) + 1e-12) / (second.var(ddof=1) + 1e-12)
    return Interval(
        *np.sqrt(variance_ratio / np.append(1, fdtri(len(first) - 1, len(second) - 1, [0.975, 0.025]))).tolist()
    )


def _aggregate_cases(claim: str, measure: str, cases: list[Interval], threshold: float) -> Finding:
    """Count the cases whose interval is above or below `threshold`, and report the worst case's interval."""
    if not cases:
        return Finding(claim, NO_DATA, measure)
    hold_count, fail_count = sum(case.low > threshold for case in cases), sum(case.high < threshold for case in cases)
    verdicts = {(True, False): "Partly supported", (True, True): "Mixed", (False, True): "Contradicted"}
    verdict = (
        "Supported" if hold_count == len(cases) else verdicts.get((hold_count > 0, fail_count > 0), "Inconclusive")
    )
    worst_case = min(cases)
    detail = (
        f"That is its worst case: {worst_case.case_label}. "
        f"It holds in {hold_count} of {len(cases)} cases and fails in {fail_count}."
    )
    return Finding(claim, verdict, measure, *worst_case[:3], detail)


class _ClaimTester:
    def __init__(self, runs: pd.DataFrame, method_names: tuple[str, ...]) -> None:
        self.method_names = method_names
        default_runs = runs[(runs["options"] == "") & (runs["trained_on"] == "") & runs["share"].notna()].sort_values(
            "seed"
        )
        self._groups = {
            key: group for key, group in default_runs.groupby(["definition", "episodes", "method"]) if len(group) > 1
        }

    def get_samples(self, preset: str, budget: int, column: str) -> list[FloatArray] | None:
        """Return `column` for Fitted DP, DQN, A2C and PPO, or None if one of them has fewer than two runs."""
        groups = [self._groups.get((preset, budget, method)) for method in self.method_names]
        samples = [group[column].to_numpy() for group in groups if group is not None]
        return samples if len(samples) == len(groups) else None

    def compute_case_intervals(
        self,
        compute_interval: Callable[..., Interval],
        budgets: tuple[int, ...],
        presets: tuple[str, ...] = ENVIRONMENTS,
        column: str = "share",
    ) -> list[Interval]:
        return [
            compute_interval(*samples)._replace(case_label=f"Env {preset[-1]}, {budget:,} episodes")
            for preset, budget in product(presets, budgets)
            if (samples := self.get_samples(preset, budget, column))
        ]

    def evaluate_ranking_claims(self) -> Iterator[Finding]:
        def select_best(*samples: FloatArray) -> FloatArray:
            return max(samples, key=lambda sample: sample.mean())

        leads = self.compute_case_intervals(
            lambda dp, *agents: compute_welch_interval(dp, select_best(*agents)), PAPER_BUDGETS
        )
        yield _aggregate_cases(
            "Fitted DP is best at every budget", "Its lead over the best agent, points of the optimum", leads, 0
        )
        leads = self.compute_case_intervals(
            lambda _, dqn, a2c, ppo: compute_welch_interval(ppo, select_best(dqn, a2c)), PAPER_BUDGETS[:2]
        )
        finding = _aggregate_cases(
            "PPO is the best agent at small budgets", "Its lead at 40 and 100 episodes, points", leads, 0
        )
        if episodes_used := self.get_samples("env1", PAPER_BUDGETS[0], "episodes_used"):
            finding = finding._replace(
                detail=f"{finding.detail} Asked for 40 episodes, PPO used {episodes_used[3].mean():,.0f}."
            )
        yield finding
        leads = self.compute_case_intervals(lambda dp, _, a2c, __: compute_welch_interval(a2c, dp), (2000,))
        measure = f"A2C less Fitted DP, points; within {NON_INFERIORITY_MARGIN:g} counts"
        yield _aggregate_cases("A2C catches up at 2,000 episodes", measure, leads, -NON_INFERIORITY_MARGIN)
        lags = self.compute_case_intervals(
            lambda _, dqn, *other_agents: compute_welch_interval(
                min(other_agents, key=lambda sample: sample.mean()), dqn
            ),
            PAPER_BUDGETS,
        )
        yield _aggregate_cases("DQN is worst", "The next worst agent's lead over it, points", lags, 0)
        ratios = self.compute_case_intervals(
            lambda _, dqn, *other_agents: _compute_std_ratio_interval(
                dqn, max(other_agents, key=lambda sample: sample.var())
            ),
            PAPER_BUDGETS,
        )
        yield _aggregate_cases("DQN is least stable", "Its standard deviation over the next largest", ratios, 1)

    def evaluate_target_claims(self) -> Iterator[Finding]:
        probability_met = self.get_samples("env2", 2000, "met")
        claim, measure = ("In Env 2, A2C meets the target 11% less often than DP", "DP less A2C, percentage points")
        if probability_met is None:
            yield Finding(claim, NO_DATA, measure)
        else:
            gap = compute_welch_interval(100 * probability_met[0], 100 * probability_met[2])
            verdict = (
                "Contradicted" if not gap.low <= 11 <= gap.high else "Supported" if gap.low > 0 else "Inconclusive"
            )
            yield Finding(claim, verdict, measure, *gap[:3], "Supported if the interval holds 11 and not 0.")
        claim, measure = "In Env 2, PPO misses the target about half the time", "Seasons missed, %"
        if probability_met is None:
            yield Finding(claim, NO_DATA, measure)
        else:
            miss_rate = compute_mean_interval(100 - 100 * probability_met[3])
            is_within_range = miss_rate.low >= 40 and miss_rate.high <= 60
            is_outside_range = miss_rate.high < 40 or miss_rate.low > 60
            verdict = "Supported" if is_within_range else "Contradicted" if is_outside_range else "Inconclusive"
            yield Finding(claim, verdict, measure, *miss_rate[:3], "About half is read as 40 to 60%.")

    def evaluate_a2c_win_claim(self) -> Finding:
        """Estimate the fraction of seeds in which A2C beats Fitted DP, with a Clopper-Pearson interval."""
        claim, measure = "In Env 3, A2C sometimes beats Fitted DP", "Seeds in which it does, %"
        if (shares := self.get_samples("env3", 2000, "share")) is None:
            return Finding(claim, NO_DATA, measure)
        is_win = [a2c > dp for dp, a2c in zip(shares[0], shares[2], strict=False)]
        win_count, seed_count = sum(is_win), len(is_win)
        low, high = binomtest(win_count, seed_count).proportion_ci()
        percentages = 100 * win_count / seed_count, 100 * low, 100 * high
        return Finding(
            claim,
            "Supported" if win_count else "Not seen",
            measure,
            *percentages,
            f"{win_count} of {seed_count} seeds at 2,000 episodes.",
        )

    def evaluate_runtime_claim(self) -> Finding:
        def compute_runtime_ratio(dp: FloatArray, *agents: FloatArray) -> Interval:
            fastest = min(agents, key=lambda sample: sample.mean())
            return Interval(*np.exp(compute_welch_interval(np.log(dp + 1e-9), np.log(fastest + 1e-9))[:3]).tolist())

        cases = self.compute_case_intervals(compute_runtime_ratio, (2000,), ENVIRONMENTS[1:4], "seconds")
        return _aggregate_cases(
            "With targets, DP is ten times slower than RL", "DP's time over the fastest agent's", cases, 10
        )


def evaluate_claims(runs: pd.DataFrame, method_names: tuple[str, ...]) -> pd.DataFrame:
    """Test each claim on `runs` from `prepare_runs`. `method_names` are Fitted DP, DQN, A2C and PPO, in order."""
    tester = _ClaimTester(runs, method_names)
    return pd.DataFrame(
        [
            *tester.evaluate_ranking_claims(),
            *tester.evaluate_target_claims(),
            tester.evaluate_a2c_win_claim(),
            tester.evaluate_runtime_claim(),
        ]
    )
