"""The analysis of a revealed room: the class's prices against the optimal ones, and its costliest mistakes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pricing.evaluation.policy_evaluation import Distribution
from pricing.game.classroom.grading import Grader, PlayerSnapshot
from pricing.game.classroom.room import MISSED, UNPLAYED
from pricing.game.season import PLAYER, Game, Turn
from pricing.model.dynamics import Dynamics
from pricing.model.formatting import NumberFormatter, format_number
from pricing.model.scenario import Scenario
from pricing.runs.results import Result
from pricing.utils.arrays import IntArray
from pricing.views.heatmap import build_mean_price_table
from pricing.views.states import format_rival_price
from pricing.views.violins import Violins, build_violins

CLASS_LABEL, MAX_COSTLIEST_MOVES = "The class", 3
# A mistake is common if at least this fraction of the players made it.
COMMON_MISTAKE_SHARE = 0.2


def _find_largest_deviation(turn: Turn, optimal_action: IntArray) -> tuple[int, str]:
    """Return the typology whose price deviates most from optimal, relative to its grid size, and the direction."""
    deviations = (turn.action[0] - optimal_action) * (turn.state.stock[0] > 0) / turn.state.space.price_counts
    k = int(np.abs(deviations).argmax())
    return k, "high" if deviations[k] > 0 else "low"


def _format_deviation(direction: str, k: int, scenario: Scenario) -> str:
    return f"too {direction}" + f" for {scenario.labels[k]}" * (scenario.dynamics.typology_count > 1)


def build_decision_table(players: Sequence[PlayerSnapshot], grader: Grader) -> pd.DataFrame:
    """Return a row for each turn of each graded season."""
    rows = [
        (
            player.name,
            game.season,
            turn.state.period,
            turn.chosen_by,
            *_find_largest_deviation(turn, optimal_action),
            cost,
            penalty_cost,
            turn,
            optimal_action,
        )
        for player in players
        for game, costs in zip(player.seasons, grader.get_costs(player) or [], strict=False)
        for turn, (optimal_action, cost, penalty_cost) in zip(game.turns, zip(*costs, strict=True), strict=True)
    ]
    columns = ["player", "season", "period", "chosen_by", "typology", "direction", "cost", "penalty_cost"]
    return pd.DataFrame(rows, columns=[*columns, "turn", "optimal_action"])


def describe_common_mistake(students: Sequence[PlayerSnapshot], grader: Grader) -> str:
    formatter, moves = NumberFormatter(grader.scenario.dynamics), build_decision_table(students, grader)
    costly_moves = moves[moves["cost"] > 1e-9]
    if (moves := costly_moves[costly_moves["chosen_by"] == PLAYER]).empty:
        return "Nobody chose a wrong price." + " All costs come from turns that nobody played." * bool(
            len(costly_moves)
        )
    mistakes = moves.groupby(["period", "typology", "direction"]).agg(
        players=("player", "nunique"),
        cost=("cost", "sum"),
        penalty_cost=("penalty_cost", "sum"),
        moves=("cost", "size"),
    )
    common = mistakes[mistakes["players"] >= min(COMMON_MISTAKE_SHARE * len(students), mistakes["players"].max())]
    (period, k, direction), costliest = common["cost"].idxmax(), common.loc[common["cost"].idxmax()]
    explanation = _explain_mistake(
        direction, costliest["penalty_cost"] > costliest["cost"] / 2, grader.scenario.dynamics, k, period
    )
    return (
        f"The costliest common mistake was a price {_format_deviation(direction, k, grader.scenario)} in period "
        f"{period}: "
        f"{costliest['players']:.0f} of {len(students)} players made it, "
        f"at a mean cost of {formatter.format_money(costliest['cost'] / costliest['moves'])}. {explanation}"
    )


def _explain_mistake(direction: str, is_penalty_driven: bool, dynamics: Dynamics, k: int, period: int) -> str:
    if is_penalty_driven:
        cause = "selling too little" if direction == "high" else "earning too little on each unit"
        return f"It put the target at risk, by {cause}."
    if direction == "high":
        return "Too few buy at that price, and stock is left to sell for less, or not at all."
    if dynamics.has_rival[k] and period < dynamics.horizon:
        return "Each unit fetches less, and the competitor's next price follows yours, so later periods can suffer too."
    if cost := dynamics.unit_cost[k]:
        return f"Each unit left too little margin over its cost of {format_number(cost)}."
    return "Units went for less than they could have fetched, then or later."


def describe_costliest_moves(player: PlayerSnapshot, grader: Grader) -> list[str]:
    """Describe `player`'s costliest turns, except unplayed ones, by the typology with the largest deviation."""
    scenario, moves, sentences = grader.scenario, build_decision_table([player], grader), []
    dynamics, formatter = scenario.dynamics, NumberFormatter(scenario.dynamics)
    moves = moves[(moves["chosen_by"] != UNPLAYED) & (moves["cost"].map(formatter.round_money) > 0)]
    for move in moves.nlargest(MAX_COSTLIEST_MOVES, "cost").itertuples():
        k, state = move.typology, move.turn.state
        context = f"Season {move.season}, period {move.period}" if len(player.seasons) > 1 else f"Period {move.period}"
        context += f", {scenario.labels[k]}" * (dynamics.typology_count > 1) + f", with {state.stock[0, k]:,} left"
        context += f" and the competitor at {format_rival_price(state, k)}" * bool(dynamics.has_rival[k])
        chosen_price, optimal_price = (
            formatter.format_price(k, dynamics.prices[k, action[k]])
            for action in (move.turn.action[0], move.optimal_action)
        )
        verb_phrase = "a missed turn kept" if move.chosen_by == MISSED else "you charged"
        cost_source = "the difference" if dynamics.typology_count == 1 else "that turn's prices"
        explanation = _explain_mistake(move.direction, move.penalty_cost > move.cost / 2, dynamics, k, move.period)
        sentences.append(
            f"{context}: {verb_phrase} {chosen_price}, too {move.direction}. The best was {optimal_price}, "
            f"and {cost_source} cost {formatter.format_money(move.cost)}. {explanation}"
        )
    return sentences


def describe_unplayed_cost(player: PlayerSnapshot, grader: Grader) -> list[str]:
    """Return a sentence on the cost of the turns auto-played at the reveal, or an empty list if it rounds to 0."""
    formatter, moves = NumberFormatter(grader.scenario.dynamics), build_decision_table([player], grader)
    cost = moves.loc[moves["chosen_by"] == UNPLAYED, "cost"].sum()
    message = (
        f"{formatter.format_money(cost)} of that cost is from turns that you never came to, which were played for you."
    )
    return [message] * bool(formatter.round_money(cost))


def build_moves_table(players: Sequence[PlayerSnapshot], grader: Grader) -> pd.DataFrame:
    """Return a row for each turn and typology. A turn's cost is in its first row."""
    tables = []
    for player in players:
        for game, costs in zip(player.seasons, grader.get_costs(player) or [], strict=False):
            dynamics, table = game.scenario.dynamics, game.build_table(player.name)
            optimal_prices = np.where(
                table["price"].notna(),
                dynamics.prices[dynamics.typology_indexes, costs.optimal_actions].ravel(),
                np.nan,
            )
            cost = np.outer(costs.total, np.where(dynamics.typology_indexes == 0, 1, np.nan)).ravel()
            chosen_by = table.pop("chosen_by")
            table = table.assign(method=player.method or "", missed=chosen_by == MISSED, unplayed=chosen_by == UNPLAYED)
            tables.append(table.assign(best_price=optimal_prices, cost_of_decision=cost))
    return pd.concat(tables, ignore_index=True)


def _list_games(students: Sequence[PlayerSnapshot]) -> list[Game]:
    return [game for player in students for game in player.seasons]


def _get_stocks_and_prices(
    students: Sequence[PlayerSnapshot], dynamics: Dynamics, k: int
) -> tuple[IntArray, np.ndarray]:
    """Return the stock and the price of typology `k`, each with shape [seasons, T]."""
    stock = np.array([[turn.state.stock[0, k] for turn in game.turns] for game in _list_games(students)])
    return stock, dynamics.prices[k, [[turn.action[0, k] for turn in game.turns] for game in _list_games(students)]]


def build_student_price_paths(students: Sequence[PlayerSnapshot], dynamics: Dynamics, k: int) -> pd.DataFrame:
    """Return a row for each student season (`path`) and period in which typology `k` had stock."""
    stock, price = _get_stocks_and_prices(students, dynamics, k)
    path, period = np.nonzero(stock)
    return pd.DataFrame({"path": path, "period": period + 1, "price": price[path, period]})


def build_class_heatmap(students: Sequence[PlayerSnapshot], dynamics: Dynamics, k: int) -> pd.DataFrame:
    """Return the class's mean price in each (period, stock) cell that it visited."""
    stock, price = _get_stocks_and_prices(students, dynamics, k)
    counts, sums = np.zeros((2, dynamics.horizon, dynamics.typology_count, dynamics.inventory[k] + 1))
    cells = np.broadcast_to(np.arange(dynamics.horizon), stock.shape), np.full(stock.shape, k), stock
    np.add.at(counts, cells, 1)
    np.add.at(sums, cells, price)
    return build_mean_price_table(dynamics, k, counts, sums / np.maximum(counts, 1)).assign(method=CLASS_LABEL)


def count_target_met(player: PlayerSnapshot, period: int) -> int:
    """Return the number of seasons in which `player` met the target of `period`."""
    (target,) = (target for target in player.seasons[0].scenario.dynamics.targets if target.period == period)
    return sum(int(game.turns[period - 1].transition.next_states.ticks[0] >= target.ticks) for game in player.seasons)


def build_class_violins(students: Sequence[PlayerSnapshot], results: Sequence[Result], period: int) -> Violins:
    """Return the class's empirical revenue distribution after `period`, with each method's distribution."""
    dynamics = results[0].scenario.dynamics
    ticks = np.sort([game.turns[period - 1].transition.next_states.ticks[0] for game in _list_games(students)])
    distributions = {CLASS_LABEL: Distribution(dynamics.ticks_to_money(ticks), np.full(len(ticks), 1 / len(ticks)))}
    distributions |= {result.title: result.evaluation.revenue[period] for result in results}
    for index, target in enumerate(dynamics.targets):
        if target.period == period:
            probabilities = [
                float((ticks >= target.ticks).mean()),
                *(result.evaluation.probability_met[index] for result in results),
            ]
            return build_violins(distributions, target.revenue, probabilities)
    return build_violins(distributions, np.nan, [np.nan] * len(distributions))
