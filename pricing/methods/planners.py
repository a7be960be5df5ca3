"""Built-in methods that plan on the true demand model."""

from dataclasses import replace

import numpy as np

from pricing.dp.approximate.fixed_price import optimize_fixed_prices
from pricing.dp.cost_model import check_problem_size
from pricing.dp.exact.grid_tables import MYOPIC_OBJECTIVE, solve_grid
from pricing.dp.exact.grids import choose_grid
from pricing.dp.exact.separable import compute_tie_tolerance
from pricing.dp.kernels.single import apply_separable_bellman_update
from pricing.dp.refinement import solve_with_refinement
from pricing.dp.solve import (
    estimate_decomposed_runtime,
    estimate_solve_runtime,
    estimate_thompson_runtime,
    solve_decomposed,
    solve_mdp,
    solve_thompson,
)
from pricing.methods.base import Planner
from pricing.methods.run_config import MethodOutput, RunConfig
from pricing.model.policy import StockPolicy
from pricing.model.scenario import Scenario


class OptimalPlanner(Planner):
    is_reference = True

    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        solution = solve_with_refinement(scenario.world, config.compute_budget)
        return replace(MethodOutput.from_solution(solution), note=f"{solution.note} {solution.bound_note}".strip())

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        return super().estimate_runtime(scenario, config) + estimate_solve_runtime(
            scenario.world, config.compute_budget
        )


class DecomposedPlanner(Planner):
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        return MethodOutput.from_solution(solve_decomposed(scenario.world, config.compute_budget))

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        return super().estimate_runtime(scenario, config) + estimate_decomposed_runtime(
            scenario.world, config.compute_budget
        )


class ThompsonPlanner(Planner):
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        has_latent_level = scenario.world.has_latent_level
        solution = (solve_thompson if has_latent_level else solve_mdp)(scenario.world, config.compute_budget)
        return MethodOutput(
            solution.policy,
            note=("No level is hidden, so this is DP. " * (not has_latent_level) + solution.note).strip(),
        )

    def estimate_runtime(self, scenario: Scenario, config: RunConfig) -> float:
        estimate_solver_runtime = (
            estimate_thompson_runtime if scenario.world.has_latent_level else estimate_solve_runtime
        )
        return super().estimate_runtime(scenario, config) + estimate_solver_runtime(
            scenario.world, config.compute_budget
        )


class FixedPricePlanner(Planner):
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        policy, note = optimize_fixed_prices(scenario.world, config.compute_budget)
        return MethodOutput(policy, note=note)


class MyopicPlanner(Planner):
    def plan(self, scenario: Scenario, config: RunConfig) -> MethodOutput:
        """Choose the feasible price that maximises the current period's expected reward at the current stock."""
        untargeted_mdp = scenario.world.with_targets(())
        if untargeted_mdp.has_effects and (
            grid := choose_grid(untargeted_mdp, config.compute_budget.limit_to_quick_work())
        ):
            return MethodOutput(solve_grid(untargeted_mdp, grid, MYOPIC_OBJECTIVE)[1])
        mdp, dynamics = untargeted_mdp.steady_state, untargeted_mdp.steady_state.dynamics
        check_problem_size(mdp, config.compute_budget)
        zero_values = np.zeros(dynamics.typology_offsets[-1])
        price_indexes = [
            apply_separable_bellman_update(
                mdp.get_sales_distribution(t),
                dynamics.get_unit_rewards(t),
                dynamics.get_typology_rows(t),
                zero_values,
                compute_tie_tolerance(dynamics, t),
            )[1]
            for t in range(1, dynamics.horizon + 1)
        ]
        note = "Too large to follow the market's effects, it takes them as they are at steady prices."
        return MethodOutput(StockPolicy(dynamics, np.array(price_indexes)), note=note * untargeted_mdp.has_effects)
