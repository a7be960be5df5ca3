"""The summary metrics of each method."""

from collections.abc import Sequence

import pandas as pd

from pricing.runs.results import Result
from pricing.runs.rules_cost import compute_rules_cost
from pricing.views.context import add_context_columns


def build_summary_table(results: Sequence[Result], optimal: Result | None = None) -> pd.DataFrame:
    rows = []
    for result in results:
        summary, targets = result.to_summary(), result.scenario.dynamics.targets
        target_probabilities = zip(targets, summary.pop("probability_met"), strict=True)
        # As on the cards, a simulated reward is paired with DP's. The components sum to the unpaired reward.
        summary |= {"unpaired_reward": summary["expected_reward"]}
        summary |= {"expected_reward": result.reward.value, "reward_margin": result.reward.margin}
        summary |= dict(zip(("behind_dp", "behind_dp_margin"), result.shortfall or (None, None), strict=True))
        summary |= {
            f"probability_met_period_{target.period}": probability for target, probability in target_probabilities
        }
        rows.append({"title": result.title} | summary)
    table = pd.DataFrame(rows)
    if optimal and (constraint_cost := compute_rules_cost(optimal)):
        table = table.assign(
            price_rules_cost=constraint_cost.cost.value, price_rules_cost_margin=constraint_cost.cost.margin
        )
        for target, probability in zip(
            optimal.scenario.dynamics.targets, constraint_cost.unconstrained.evaluation.probability_met, strict=True
        ):
            table[f"free_pricing_probability_met_period_{target.period}"] = probability
    if results and results[0].scenario.discount < 1:
        table["money_discounted_by"] = results[0].scenario.discount
    return add_context_columns(table, results, by="title")
