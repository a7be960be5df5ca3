"""Player-facing text, shared by the Play page and the phone pages. It must not disclose the demand model."""

from collections.abc import Callable

from pricing.game.season import Game
from pricing.model.formatting import NumberFormatter, format_number
from pricing.views.effects import describe_effects_to_player
from pricing.views.price_rules import format_price_rules
from pricing.views.states import format_rival_price

MAX_SCOREBOARD_STOCKS = 3  # with more typologies, each stock is shown in its price label
MAX_LATER_TARGETS = 5


def build_scoreboard(game: Game) -> dict[str, str]:
    dynamics = game.scenario.dynamics
    state = game.state
    format_money = NumberFormatter(game.scenario.dynamics).format_money
    stocks = state.stock[0] if dynamics.typology_count <= MAX_SCOREBOARD_STOCKS else [state.stock.sum()]
    metrics = {
        "Period": "Season over" if game.is_over else f"{state.period} of {dynamics.horizon}",
        "Stock left": " + ".join(f"{units:,}" for units in stocks),
        "Revenue so far": format_money(dynamics.ticks_to_money(state.ticks)[0]),
    }
    if dynamics.unit_cost.any():
        metrics["Unit costs so far"] = format_money(game.cost)
    if dynamics.has_rival.any() and not game.is_over and dynamics.typology_count <= MAX_SCOREBOARD_STOCKS:
        metrics["Competitor's price"] = " / ".join(format_rival_price(state, k) for k in dynamics.typology_indexes)
    if target := next((target for target in dynamics.targets if target.period >= state.period), None):
        shortfall = dynamics.compute_shortfall(target, state.ticks)[0]
        metrics[f"To target, by period {target.period}"] = format_money(shortfall) if shortfall else "Met"
    elif dynamics.targets:
        metrics["Penalties paid"] = format_money(sum(turn.transition.penalty[0] for turn in game.turns))
    return metrics


def format_price_label(game: Game, k: int) -> str:
    dynamics, state, label = game.scenario.dynamics, game.state, game.scenario.labels[k]
    name = "Your price" if dynamics.typology_count == 1 else f"Your price, {label}"
    if dynamics.typology_count > MAX_SCOREBOARD_STOCKS:
        rival_note = f", competitor at {format_rival_price(state, k)}" * bool(dynamics.has_rival[k])
        name = f"{label} ({state.stock[0, k]:,} left{rival_note})"
    lowest, highest = state.action_bounds
    for counter in dynamics.constraints.active_counters:
        if counter.max_value[k] and state.stock[0, k] and lowest[0, k] < highest[0, k]:
            name += f" ({counter.format_count(f'{state.counts[counter.name][0, k]:.0f}')})"
    return name


def format_game_terms(game: Game) -> str:
    """Describe the rules, penalties and costs that affect pricing and are not on the scoreboard."""
    dynamics, format_money = game.scenario.dynamics, NumberFormatter(game.scenario.dynamics).format_money
    sentences = [] if dynamics.constraints.is_unconstrained else [f"Price rules: {format_price_rules(game.scenario)}"]
    sentences += describe_effects_to_player(game.scenario)
    if target := next((target for target in dynamics.targets if target.period >= game.state.period), None):
        sentences += [f"Each 1 short of the target costs {target.penalty:g}."] * bool(target.penalty)
        sentences += [f"Missing the target costs a fee of {format_money(target.fee)}."] * bool(target.fee)
        later_targets = [
            f"{format_money(other.revenue)} by period {other.period}"
            for other in dynamics.targets
            if other.period > target.period
        ]
        sentences += [
            f"Later targets: "
            f"{'; '.join(later_targets[:MAX_LATER_TARGETS])}{'; and more' * (len(later_targets) > MAX_LATER_TARGETS)}."
        ] * bool(later_targets)
    if dynamics.unit_cost.any():
        sentences.append(
            f"Each unit sold costs you {' / '.join(map(format_number, dynamics.unit_cost[:12].tolist()))}."
        )
        sentences += ["Targets count revenue, before that cost."] * bool(dynamics.targets)
    if dynamics.salvage.any():
        sentences.append(f"An unsold unit is worth {' / '.join(f'{value:g}' for value in dynamics.salvage[:12])}.")
    return " ".join(sentences + [f"Money is discounted by {dynamics.discount:g} a period."] * (dynamics.discount < 1))


def format_last_turn(game: Game, player_name: str = "you", bold: Callable[[str], str] = str) -> str:
    (state, action, transition, _), formatter = game.turns[-1], NumberFormatter(game.scenario.dynamics)
    sales = [
        f"{bold(f'{transition.sold[0, k]:,}')} at "
        f"{formatter.format_price(k, game.scenario.dynamics.prices[k, price_index])}"
        for k, price_index in enumerate(action[0])
        if state.stock[0, k]
    ]
    units = int(transition.sold.sum())
    sales_text = (
        (" and ".join(sales) or "nothing") if len(sales) <= 3 else f"{bold(f'{units:,}')} unit{'s' * (units != 1)}"
    )
    penalty_note = (
        f" The missed target cost {bold(formatter.format_money(transition.penalty[0]))}."
        if transition.penalty[0]
        else ""
    )
    cost_note = f", less unit costs of {bold(formatter.format_money(transition.cost[0]))}" if transition.cost[0] else ""
    return (
        f"Period {state.period}: {player_name} sold {sales_text}, "
        f"for {bold(formatter.format_money(transition.revenue[0]))}{cost_note}.{penalty_note}"
    )
