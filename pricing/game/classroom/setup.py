"""Room setup: the host's settings, the perturbed scenario and the competing methods."""

import secrets
import tempfile
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from pricing.dp.solve import check_solvable
from pricing.game.season import PLAYER, Game
from pricing.model.fields import FrozenModel
from pricing.model.files import scenario_from_dict, scenario_to_dict, to_toml
from pricing.model.scenario import Scenario
from pricing.rl.storage import parse_agent
from pricing.runs.compare import compare
from pricing.runs.pretrained import find_pretrained_agent
from pricing.runs.processes import start_module
from pricing.runs.results import Result
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError

MAX_SEASONS, MAX_TURNS, MAX_TYPOLOGIES, MAX_PRICES = 10, 200, 6, 200
EPISODES, PAST_SEASONS, TRAINING_TIMEOUT_SECONDS = 2000, 30, 120
PPO = "PPO"


class Settings(FrozenModel):
    seasons: Annotated[int, Field(ge=1, le=MAX_SEASONS)] = 1
    knows: Literal["curve", "history", "nothing"] = "curve"
    seconds: Annotated[int, Field(ge=0, le=600)] = 20  # the time limit of a synchronous turn; 0 for self-paced play
    varied: bool = True


def check_playable(scenario: Scenario, settings: Settings) -> None:
    dynamics = scenario.dynamics
    if settings.seasons * dynamics.horizon > MAX_TURNS:
        raise InputError(
            f"A room has at most {MAX_TURNS} turns, and this is {settings.seasons} × {dynamics.horizon}. "
            "Play fewer seasons or periods."
        )
    if dynamics.typology_count > MAX_TYPOLOGIES or dynamics.price_counts.max() > MAX_PRICES:
        raise InputError(f"A phone has room for {MAX_TYPOLOGIES} products of {MAX_PRICES} prices each.")
    check_solvable(scenario.world, INTERACTIVE_BUDGET)


def perturb_scenario(scenario: Scenario) -> Scenario:
    """Scale demand up or down by 10 to 30% and shift its price sensitivity. The random seed is not stored."""
    rng, fields = np.random.default_rng(secrets.randbits(128)), scenario_to_dict(scenario)
    for entry, typology in zip(fields["typology"], scenario.typologies, strict=True):
        scale = 1 + rng.uniform(0.1, 0.3) * rng.choice([-1, 1])
        elasticity_shift = rng.uniform(-0.5, 0.5)
        prices = typology.listed_prices
        demand: dict[str, Any] = entry["demand"]
        if scenario.market.substitution:
            # Substitution requires logit demand, so only the logit parameters are perturbed.
            demand |= {"alpha": demand["alpha"] * float(scale), "beta": demand["beta"] * (1 + elasticity_shift / 2)}
            continue
        relative_prices = np.maximum(prices, 0.1 * prices.max() or 1) / (prices.mean() or 1)
        rates = typology.demand.compute_intensity(prices, scenario.horizon) * scale * relative_prices**-elasticity_shift
        # Demand must remain non-increasing in price.
        order = np.argsort(prices)
        rates[:, order] = np.minimum.accumulate(rates[:, order], axis=1)
        entry["demand"] = {name: demand[name] for name in demand.keys() & {"dispersion", "customers"}}
        entry["demand"] |= {"kind": "table", "rates": rates.round(6).tolist()}
    return scenario_from_dict(fields)


def load_or_train_agent(scenario: Scenario) -> bytes | None:
    """Return a serialized PPO agent for exactly `scenario`, or None if its training subprocess fails."""
    try:
        if (bundled := find_pretrained_agent("ppo", scenario)).scenario.fingerprint == scenario.fingerprint:
            return bundled.to_bytes()
    except InputError:
        pass
    with tempfile.TemporaryDirectory() as directory:
        scenario_path, agent_path = Path(directory) / "market.toml", Path(directory) / "agent.npz"
        scenario_path.write_text(to_toml(scenario), "utf-8")
        flags = "--method", "ppo", "--episodes", str(EPISODES), "--no-cache", "--save-agent", str(agent_path)
        with start_module("pricing", "run", str(scenario_path), *flags, pipes=DEVNULL, stderr=DEVNULL) as process:
            try:
                return None if process.wait(TRAINING_TIMEOUT_SECONDS) else agent_path.read_bytes()
            except TimeoutExpired:
                process.kill()
                return None


def run_room_methods(scenario: Scenario, agent: bytes | None) -> list[Result]:
    """Return the results of a room's built-in methods, with the optimal policy first."""
    agents = {PPO: parse_agent(agent)} if agent else {}
    return compare(
        scenario, ["optimal", "fitted-dp", *agents, "fixed-price"], EPISODES, 0, agents, use_cache=False
    ).results


def simulate_sales_history(scenario: Scenario, seed: int) -> pd.DataFrame:
    """Simulate seasons at random prices, independent of the room's, in a format that `pricing fit` reads."""
    rng, tables = np.random.default_rng([seed, 1]), []
    for season in range(1, PAST_SEASONS + 1):
        game = Game(scenario, MAX_SEASONS + season, seed)
        while not game.is_over:
            lowest, highest = game.state.action_bounds
            # Under price rules, changing the price in every period would soon leave no feasible change.
            changes_price = rng.random(lowest.shape) < np.where(scenario.dynamics.constraints.has_price_rule, 0.25, 1)
            game.play_turn(np.where(changes_price, rng.integers(lowest, highest + 1), game.pending_action))
        tables.append(game.build_table("").assign(season=season))
    table = pd.concat(tables).dropna(subset="price").rename(columns={"sold": "units_sold"})
    return table.filter(["season", "period", "typology", "price", "rival_price", "units_sold", "stock_left"])


def build_demand_curve_table(scenario: Scenario) -> pd.DataFrame:
    """Tabulate mean demand at level 1, conditional on the columns `rival_price` and `other_prices`."""
    game, dynamics, rows = Game(scenario, 0), scenario.dynamics, []
    while not game.is_over:
        state, current_prices = game.state, dynamics.prices[dynamics.typology_indexes, game.pending_action]
        for k, label in enumerate(scenario.labels):
            means = game.compute_mean_demand(
                k, np.arange(dynamics.price_counts[k]), np.array(game.pending_action)
            ).round(4)
            other_prices = (
                " / ".join(f"{price:g}" for price in np.delete(current_prices, k))
                if scenario.market.substitution
                else None
            )
            rows += [
                (label, state.period, price, state.rival_price[0, k], other_prices, mean)
                for price, mean in zip(dynamics.price_grids[k], means, strict=True)
            ]
        game.replay_turn(game.pending_action, [0] * dynamics.typology_count, PLAYER)
    columns = ["typology", "period", "price", "rival_price", "other_prices", "mean_demand"]
    return pd.DataFrame(rows, columns=columns).dropna(axis="columns", how="all")
