"""User-facing descriptions of price rules."""

import numpy as np

from pricing.editing.edits import get_price_direction
from pricing.model.formatting import format_number
from pricing.model.price_rules import COUNTER_TYPES
from pricing.model.scenario import Scenario


def format_price_rules(scenario: Scenario) -> str:
    """Format the rules, as in 'Only down, opens at 1.5.' Typologies are named if their rules differ."""
    descriptions = [", ".join(_format_rule_clauses(scenario, k)) or "free" for k in range(len(scenario.typologies))]
    if len(set(descriptions)) == 1:
        return f"{descriptions[0].capitalize()}."
    labelled = [
        f"{label}: {description}."
        for label, description in zip(scenario.labels, descriptions, strict=True)
        if description != "free"
    ]
    return " ".join(labelled) if len(labelled) <= 2 else "They differ by typology."


def _format_rule_clauses(scenario: Scenario, k: int) -> list[str]:
    rules = scenario.typologies[k].price_rules
    clauses = {"Free": [], "Not at all": ["never moves"]}.get(
        direction := get_price_direction(rules), [direction.lower()]
    )
    for move, step in (("rises", rules.max_rise), ("cuts", rules.max_fall)):
        clauses += [f"{move} of at most {format_number(step, 6)}"] if step else []
    for rule, counter_type in COUNTER_TYPES.items():
        clauses += [] if (limit := getattr(rules, rule)) is None else [counter_type.format_rule(limit)]
    return clauses + ([] if rules.opening is None else [f"opens at {format_number(rules.opening, 6)}"])


def format_step_warning(scenario: Scenario, k: int) -> str:
    """Return a warning if a step limit is below every gap between prices, and so forbids the move, or ''."""
    rules = scenario.typologies[k].price_rules
    constraint_state = scenario.dynamics.constraints
    grid = scenario.dynamics.price_grids[k]
    price_indexes = np.arange(len(grid))
    moves = ("rise", rules.max_rise, constraint_state.highest), ("fall", rules.max_fall, constraint_state.lowest)
    blocked_moves = [move for move, step, bounds in moves if step and (bounds[k, price_indexes] == price_indexes).all()]
    if not blocked_moves or len(grid) == 1 or rules.max_changes == 0:
        return ""
    gap = format_number(np.diff(grid).min(), 4)
    return (
        f"The price can never {' or '.join(blocked_moves)}: the nearest two prices are {gap} apart, more than the step."
    )
