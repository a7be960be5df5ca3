"""Finite-horizon dynamic pricing: exact and Fitted DP against DQN, A2C and PPO.

The imports are lazy, so `import pricing` and `pricing --help` load no numerical library.
"""

lazy from pricing.api import evaluate, policy_from_rule, policy_table, pretrained, run, simulate, solve
lazy from pricing.charts.brief import brief
lazy from pricing.charts.report import Report, compare
lazy from pricing.charts.study import plot
lazy from pricing.dp.solution import Solution
lazy from pricing.evaluation.policy_evaluation import Evaluation
lazy from pricing.methods.custom.decorators import learner, planner
lazy from pricing.model.files import load_scenario, to_toml
lazy from pricing.model.paths import with_value
lazy from pricing.model.policy import Policy
lazy from pricing.model.scenario import Scenario
lazy from pricing.model.states import States
lazy from pricing.rl.gym_env import MarketEnv
lazy from pricing.rl.storage import load_agent
lazy from pricing.runs.results import Result
lazy from pricing.sales_data.analysis import fit_log
lazy from pricing.sales_data.fitting.design import Modelling
lazy from pricing.sales_data.reading.columns import Reading
lazy from pricing.sales_data.recommendations.gain import expected_gain
lazy from pricing.sales_data.recommendations.price_list import price_list
lazy from pricing.sales_data.recommendations.replay import replay
lazy from pricing.sales_data.recommendations.scenarios import Offer, build_scenario, usual_lot
lazy from pricing.sales_data.recommendations.terms import Terms
lazy from pricing.sales_data.recommendations.today import price_today
lazy from pricing.study.frontier import frontier
lazy from pricing.study.gradebook import grade
lazy from pricing.study.grid import Grid
lazy from pricing.study.penalty import least_penalty
lazy from pricing.study.runner import run_study
lazy from pricing.study.summary_table import Summary, summarize
lazy from pricing.study.sweep import sweep
lazy from pricing.utils.errors import InputError
lazy from pricing.utils.user_errors import MethodError

__all__ = [
    "Evaluation",
    "Grid",
    "InputError",
    "MarketEnv",
    "MethodError",
    "Modelling",
    "Offer",
    "Policy",
    "Reading",
    "Report",
    "Result",
    "Scenario",
    "Solution",
    "States",
    "Summary",
    "Terms",
    "brief",
    "build_scenario",
    "compare",
    "evaluate",
    "expected_gain",
    "fit_log",
    "frontier",
    "grade",
    "learner",
    "least_penalty",
    "load_agent",
    "load_scenario",
    "planner",
    "plot",
    "policy_from_rule",
    "policy_table",
    "pretrained",
    "price_list",
    "price_today",
    "replay",
    "run",
    "run_study",
    "simulate",
    "solve",
    "summarize",
    "sweep",
    "to_toml",
    "usual_lot",
    "with_value",
]
