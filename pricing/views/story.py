"""Sentences that introduce a scenario to a newcomer, and state what dynamic pricing gains in it."""

from pricing.editing.naming import get_full_name
from pricing.editing.presets import PRESET_TEXTS
from pricing.model.files import find_preset_name
from pricing.model.formatting import NumberFormatter, format_fixed, format_number
from pricing.model.paths import KeyPath
from pricing.model.scenario import Scenario
from pricing.runs.results import Result

# A smaller gain, as a fraction of the fixed price's reward, is reported as none.
_MIN_GAIN_SHARE = 0.0005


def format_title(scenario: Scenario, opened: Scenario) -> str:
    preset = find_preset_name(opened)
    name = PRESET_TEXTS[preset].title if preset and scenario.name == opened.name else get_full_name(scenario)
    return f"Dynamic pricing: {name}" if name.strip() else "Dynamic pricing"


def format_introduction(scenario: Scenario, opened: Scenario) -> str:
    """Say what is sold, over how long, with what target, and what a reward is."""
    preset, dynamics = find_preset_name(opened), scenario.dynamics
    units = PRESET_TEXTS[preset].units if preset else "lots" if ", in lots of " in scenario.name else "units"
    stock = _format_count(int(dynamics.inventory.sum()), units)
    periods = _format_count(scenario.horizon, "periods")
    products = f" across {dynamics.typology_count} products (typologies)" * (dynamics.typology_count > 1)
    setting = "customers arrive at random" + " and a competitor responds" * bool(dynamics.has_rival.any())
    setting += ", at a rate that you must learn" * scenario.world.has_latent_level
    additions = " plus salvage" * any(typology.salvage for typology in scenario.typologies)
    deductions = " and ".join(["costs"] * bool(dynamics.unit_cost.any()) + ["penalties"] * bool(scenario.targets))
    return (
        f"You have {stock}{products} to sell in a season of {periods}, and {setting}. "
        f"{_format_targets(scenario)}Reward is average {'discounted ' * (scenario.discount < 1)}"
        f"revenue{additions}{deductions and f' less {deductions}'}."
    )


def _format_count(count: int, plural: str) -> str:
    return f"{count:,} {plural[:-1] if count == 1 else plural}"


def _format_targets(scenario: Scenario) -> str:
    if len(scenario.targets) != 1:
        return f"Revenue must reach {len(scenario.targets)} targets on the way. " * bool(scenario.targets)
    (target,) = scenario.targets
    costs = [f"a fee of {format_number(target.fee, 6)}"] * bool(target.fee)
    costs += [f"a penalty of μ = {format_number(target.penalty, 6)} times the shortfall"] * bool(
        target.penalty or not target.fee
    )
    return (
        f"Revenue must reach {format_number(target.revenue, 6)} by period {target.period}, "
        f"or you pay {' and '.join(costs)}. "
    )


def choose_featured_parameter(scenario: Scenario, opened: Scenario) -> KeyPath:
    """Return the parameter to try first. It does not change while a slider moves."""
    if scenario.targets:
        return "target", 0, "fee" if opened.targets and opened.targets[0].fee else "penalty"
    if opened.dynamics.has_rival[0]:
        return "typology", 0, "rival", "sensitivity"
    return "typology", 0, "inventory"


def format_finding(optimal: Result) -> str:
    """Compare DP's policy with the best fixed price, by reward and by the probability of any single target."""
    fixed, formatter = optimal.evaluate_fixed_price(), NumberFormatter(optimal.scenario.dynamics)
    gain, fixed_reward = optimal.reward.value - fixed.reward.value, fixed.reward.value
    if gain <= max(fixed.shortfall.margin if fixed.shortfall else 0, _MIN_GAIN_SHARE * abs(fixed_reward)):
        return "Here, changing prices earns no more than the best fixed price."
    # A percentage of a reward near or below zero would be meaningless.
    amount = f"{format_fixed(100 * gain / fixed_reward, 1)}%" if gain < fixed_reward else formatter.format_money(gain)
    finding = f"Changing prices earns {'about ' * (not fixed.exact)}{amount} more than the best fixed price"
    if len(optimal.scenario.targets) != 1:
        return f"{finding}."
    dynamic_share, fixed_share = (result.evaluation.probability_met[0] for result in (optimal, fixed))
    return f"{finding}, and meets the target in {dynamic_share:.0%} of seasons against {fixed_share:.0%}."
