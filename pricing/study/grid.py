"""Grids of runs, and the named grids: paper, full, experiments, scaling and map."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from pricing.dp.solve import check_solvable
from pricing.editing.naming import format_market_name
from pricing.methods.base import Learner, Method
from pricing.methods.custom.decorators import BROKEN_DIGEST, BrokenFunction, FunctionPlanner
from pricing.methods.custom.serialization import pack_method
from pricing.methods.registry import MethodSpec, deduplicate_methods, load_methods
from pricing.methods.run_config import PAPER_BUDGETS, RunConfig, parse_options
from pricing.model.files import PAPER_PRESETS, load_scenario
from pricing.model.scenario import Scenario
from pricing.runs.runner import check_run
from pricing.study.effects_map import MAP_BUDGETS, MAP_METHODS, build_map_scenarios
from pricing.study.experiments import EXPERIMENTS
from pricing.study.scaling import SCALES, SCALING_METHODS
from pricing.utils.compute_budget import BATCH_BUDGET
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_type
from pricing.utils.user_errors import MethodError

MAX_RUNS = 200_000
PAPER_METHODS = ("fitted-dp-paper", "dqn-paper", "a2c-paper", "ppo-paper")
TUNED_METHODS = ("fitted-dp", "dqn", "a2c", "ppo")


class Variant(NamedTuple):
    """A method and its options, written `ppo-paper:n_steps=100,gamma=1`."""

    method: Method
    options: str = ""

    @classmethod
    def parse(cls, spec: MethodSpec) -> list[Variant]:
        """Return one variant for each method of `spec`. A file that fails to load gives one failing variant."""
        try:
            methods, options = load_methods(spec)
        except MethodError as error:
            return [
                cls(
                    FunctionPlanner(
                        f"{spec}", f"{spec}", "", "", BrokenFunction(str(error)), BROKEN_DIGEST, is_user_defined=True
                    )
                )
            ]
        pairs = sorted(parse_options(options.split(",") if options else []).items())
        canonical_options = ",".join(
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in pairs
        )
        return [cls(pack_method(method), canonical_options) for method in methods]

    def build_config(self, episodes: int, seed: int) -> RunConfig:
        return RunConfig(max(episodes, 1), seed, options=parse_options(self.options.split(",") if self.options else []))


class Task(NamedTuple):
    """One training run. It covers several budgets if the shorter runs are prefixes of the longest."""

    scenario: Scenario
    variant: Variant
    budgets: tuple[int, ...]
    seed: int
    transfer_scenarios: tuple[Scenario, ...] = ()  # if empty, the policy is evaluated on `scenario`

    @property
    def evaluation_scenarios(self) -> tuple[Scenario, ...]:
        return self.transfer_scenarios or (self.scenario,)

    def get_training_fingerprint(self, evaluation_scenario: Scenario) -> str:
        """Return the fingerprint of the training scenario, or "" if it equals `evaluation_scenario`."""
        return "" if evaluation_scenario.fingerprint == self.scenario.fingerprint else self.scenario.fingerprint


def validate_transfer(trained_on: Scenario | None, scenario: Scenario) -> None:
    if trained_on and (reason := trained_on.dynamics.describe_price_mismatch(scenario.dynamics)):
        raise InputError(
            f"A policy for {format_market_name(trained_on)} cannot be scored on {format_market_name(scenario)}: "
            f"{reason}."
        )


@dataclass(frozen=True)
class Grid:
    """The runs of a study: every combination of scenario, method, budget and seed, at most 200,000.

    Parameters
    ----------
    scenarios
        The scenarios to evaluate on.
    methods
        Methods as in `run`. A name may end with options, as in "ppo-paper:n_steps=100,gamma=1".
    budgets
        The learners' budgets, in episodes.
    seeds
        The learners' seeds.
    train_on
        If given, each method runs only on this scenario, and is evaluated on `scenarios`.

    Raises
    ------
    InputError
        If an argument has the wrong type.
    """

    scenarios: Sequence[Scenario]
    methods: Sequence[MethodSpec]
    budgets: Sequence[int] = PAPER_BUDGETS
    seeds: Sequence[int] = range(10)
    train_on: Scenario | None = None

    def __post_init__(self) -> None:
        for grid_field in fields(self):
            validate_type(grid_field.name, getattr(self, grid_field.name), grid_field.type)

    def build_tasks(self) -> list[Task]:
        """Expand the grid into tasks.

        Returns
        -------
        list of Task
            The distinct training runs. A planner needs no data, so it runs once, with a budget of 0.

        Raises
        ------
        InputError
            If the grid is empty or too large, or one of its runs is invalid.
        """
        axes = self.scenarios, self.methods, self.budgets, self.seeds
        # Slice each range first, because len() overflows on a very long one.
        lengths = (len(values[: MAX_RUNS + 1]) if isinstance(values, range) else len(values) for values in axes)
        if (run_count := math.prod(lengths)) > MAX_RUNS:
            raise InputError(f"A study holds at most {MAX_RUNS:,} runs.")
        if not run_count:
            raise InputError("A study needs at least one scenario, method, budget and seed.")
        budgets = tuple(sorted(set(self.budgets)))
        RunConfig(budgets[0], min(self.seeds)), RunConfig(budgets[-1], max(self.seeds))
        parsed_variants = [variant for spec in self.methods for variant in Variant.parse(spec)]
        methods_by_name = {
            method.name: method for method in deduplicate_methods(variant.method for variant in parsed_variants)
        }
        variants = dict.fromkeys(Variant(methods_by_name[method.name], options) for method, options in parsed_variants)
        unique_scenarios = tuple({scenario.fingerprint: scenario for scenario in self.scenarios}.values())
        for evaluation_scenario in unique_scenarios if self.train_on else ():
            validate_transfer(self.train_on, evaluation_scenario)
            check_solvable(evaluation_scenario.world, BATCH_BUDGET.limit_to_quick_work())
        tasks, transfer_scenarios = [], unique_scenarios if self.train_on else ()
        for scenario in [self.train_on] if self.train_on else unique_scenarios:
            for variant in variants:
                for budget in budgets:
                    check_run(variant.method, scenario, variant.build_config(budget, 0))
                if not isinstance(variant.method, Learner):
                    tasks.append(Task(scenario, variant, (0,), 0, transfer_scenarios))
                    continue
                budget_groups = [budgets] if variant.method.has_prefix_runs else [(budget,) for budget in budgets]
                seeds = dict.fromkeys(self.seeds)
                tasks += [
                    Task(scenario, variant, group, seed, transfer_scenarios)
                    for seed in seeds
                    for group in budget_groups
                ]
        return tasks


def build_named_grid(name: str) -> Grid:
    presets = [load_scenario(preset) for preset in PAPER_PRESETS]
    variants = [variant for experiment in EXPERIMENTS.values() for variant in experiment.variants.values()]
    scaling_scenarios = [scenario for scale in SCALES.values() for scenario in scale.values()]
    return {
        "paper": Grid(presets[:5], PAPER_METHODS),
        "full": Grid(presets, (*PAPER_METHODS, *TUNED_METHODS, "fixed-price")),
        "experiments": Grid(presets[:4], variants),
        "scaling": Grid(scaling_scenarios, SCALING_METHODS, (2000,), range(3)),
        "map": Grid(build_map_scenarios(), MAP_METHODS, MAP_BUDGETS),
    }[name]
