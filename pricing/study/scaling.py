"""The scaling study: runtime, memory and reward by problem size, and the recommended method at each size."""

import pandas as pd

from pricing.methods.base import Learner
from pricing.methods.registry import AGENT_METHOD_NAMES, METHODS, OPTIMAL
from pricing.model.files import load_scenario, scenario_from_dict, scenario_to_dict
from pricing.model.formatting import format_number
from pricing.model.scenario import Scenario
from pricing.runs.results import APPROXIMATE_DP_TITLE

SCALING_METHODS = ("optimal", "decomposed-dp", "fitted-dp", "ppo", "a2c", "dqn", "hybrid")
EXACT_DP_TITLE = "Exact DP"
SHARE_TOLERANCE = 0.25  # percentage points of the upper bound
NEGLIGIBLE_SECONDS = 1.0


def build_scaled_scenario(typologies: int = 1, units: int = 6, horizon: int = 10) -> Scenario:
    """Resize Env 2. Total demand is proportional to `units`, and the target is 1 per unit at 70% of `horizon`."""
    typology, demand_scale = scenario_to_dict(load_scenario("env2"))["typology"][0], units / 6 * 10 / horizon
    typology["inventory"] = units
    typology["demand"] |= {"alpha": 2 * demand_scale, "beta": demand_scale}
    target = {"period": round(0.7 * horizon), "revenue": typologies * units, "penalty": 4}
    name = f"K={typologies} N={units} T={horizon}"
    return scenario_from_dict(
        {"name": name, "horizon": horizon, "typology": [typology] * typologies, "target": [target]}
    )


SCALE_LABELS = {"typologies-k": "Products K", "stock-n": "Stock N", "periods-t": "Periods T"}
SCALES = {
    "typologies-k": {size: build_scaled_scenario(typologies=size) for size in (1, 2, 3, 4, 5, 10, 20)},
    "stock-n": {size: build_scaled_scenario(2, units=size) for size in (6, 20, 60, 200)},
    "periods-t": {size: build_scaled_scenario(2, horizon=size) for size in (10, 20, 40, 80)},
}


def summarize_by_size(runs: pd.DataFrame, scale: str) -> pd.DataFrame:
    """Average the output of `prepare_runs` over seeds, for each size of `scale`."""
    sizes = {scenario.name: size for size, scenario in SCALES[scale].items()}
    scale_runs = runs[runs["scenario"].isin(sizes)]
    dp_titles = scale_runs["bound_is_optimum"].map({True: EXACT_DP_TITLE, False: APPROXIMATE_DP_TITLE})
    scale_runs = scale_runs.assign(
        size=scale_runs["scenario"].map(sizes),
        title=scale_runs["title"].mask(scale_runs["method"] == OPTIMAL.name, dp_titles),
    )
    # A simulated reward exceeds its upper bound only by Monte Carlo error.
    return scale_runs.assign(share=scale_runs["share"].clip(upper=100)).groupby(
        ["size", "method", "title"], as_index=False
    ).agg(
        seconds=("seconds", "mean"), megabytes=("megabytes", "max"), share=("share", "mean"), reward=("reward", "mean"),
        reward_margin=("reward_margin", "mean"), bound_is_optimum=("bound_is_optimum", "first"), runs=("seed", "size"),
    )  # fmt: skip


def recommend_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Recommend, for each size, the fastest method within `SHARE_TOLERANCE` of the best share.

    Runtimes below `NEGLIGIBLE_SECONDS` tie, and the higher share is preferred.
    """

    def format_best_method(rows: pd.DataFrame) -> str:
        if rows.empty:
            return ""
        candidates = rows[rows["share"] >= rows["share"].max() - SHARE_TOLERANCE]
        # The decomposition ties with Exact DP on one typology, and with Approximate DP where it is that method.
        tie_break_rank = (candidates["title"] != EXACT_DP_TITLE) * 1 + (candidates["title"] == APPROXIMATE_DP_TITLE)
        ranks = candidates.assign(
            wait=candidates["seconds"].clip(lower=NEGLIGIBLE_SECONDS),
            loss=-candidates["share"].round(6),
            vague=tie_break_rank,
        )
        best = ranks.sort_values(["wait", "loss", "vague"]).iloc[0]
        return f"{best['title']}: {best['share']:.2f}% in {format_number(best['seconds'], 2)} s"

    rows = []
    for size, group in table.groupby("size"):
        is_learner = group["method"].map(lambda name: isinstance(METHODS[name], Learner))
        is_agent = group["method"].isin(AGENT_METHOD_NAMES)
        reference_label = "the optimum" if group["bound_is_optimum"].all() else "an upper bound"
        rows.append(
            (
                size,
                format_best_method(group[~is_learner]),
                format_best_method(group[is_learner]),
                format_best_method(group[is_agent]),
                reference_label,
            )
        )
    return pd.DataFrame(rows, columns=["size", "if_demand_is_known", "if_it_must_be_learnt", "best_agent", "share_of"])
