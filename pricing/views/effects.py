"""User-facing descriptions of market effects."""

import numpy as np

from pricing.model.effects import Effects
from pricing.model.formatting import format_number
from pricing.model.scenario import Scenario

MAX_RIVALS = 4


def format_effect_strengths(effects: Effects, k: int) -> str:
    """Format typology `k`'s effects, as in 'a cross-price sensitivity of 5.9, a level spread of 0.31'."""
    strengths = {
        "a cross-price sensitivity": 0 if effects.sensitivity is None else effects.sensitivity[k],
        "a substitution": effects.substitution,
        "a level spread": effects.level_spread,
    }
    return (
        ", ".join(f"{name} of {format_number(value, 2)}" for name, value in strengths.items() if value)
        or "none of the effects"
    )


def format_demand_curve_note(effects: Effects) -> str:
    """Explain why the true demand curve may differ from the observed sales."""
    fixed_conditions = {
        "a rival": "a competitor at our own price",
        "substitutes": "no other product",
        "a hidden level": "a level of 1",
    }
    if not effects.names:
        return ""
    return (
        f"The true curve is for {' and '.join(fixed_conditions[name] for name in effects.names)}. The dots had others, "
        "so a blind fit that follows them is right only for a seller who prices at random."
    )


def describe_effects_to_player(scenario: Scenario) -> list[str]:
    """Describe each active effect, without revealing the season's latent demand level."""
    mdp, sentences = scenario.world, []
    for k in np.flatnonzero(mdp.dynamics.has_rival)[:MAX_RIVALS]:
        rival = scenario.typologies[k].rival
        undercut = format_number(abs(rival.undercut), 6)
        floor = format_number(rival.get_opening_and_floor(mdp.dynamics.price_grids[k])[1], 6)
        response = f"goes {undercut} {'below' if rival.undercut > 0 else 'above'}" if rival.undercut else "matches"
        typology_suffix = f" for {scenario.labels[k]}" * (mdp.dynamics.typology_count > 1)
        sentences.append(f"A competitor {response} your last price{typology_suffix}, down to {floor}.")
    sentences += ["A lower price also takes customers from your other products."] * bool(mdp.effects.substitution)
    return sentences + ["This season may be a hit or a flop: only your sales will tell."] * mdp.has_latent_level


def format_demand_level(level: float) -> str:
    comparison = f"{abs(level - 1):.0%} {'above' if level > 1 else 'below'}" if round(level, 2) != 1 else "just at"
    return f"The latent demand level was **{level:.2f}**: demand ran {comparison} an average season's."
