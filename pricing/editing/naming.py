"""Display names that distinguish an edited scenario from its original."""

from contextlib import suppress

from pricing.editing.parameters import format_parameter_label, get_parameters
from pricing.model.files import PRESETS, load_scenario
from pricing.model.formatting import format_number
from pricing.model.paths import with_value
from pricing.model.scenario import Scenario
from pricing.utils.errors import InputError

UNNAMED = "an unnamed market"
MAX_DIFFERENCES = 2


def format_market_name(scenario: Scenario, reference: Scenario | None = None) -> str:
    """Return 'Env 2', 'Env 2 with Penalty μ = 5', 'Env 2, edited', or the user-defined name.

    If `reference` is another scenario with the same name, the result also states the difference from it.
    """
    for preset in map(load_scenario, PRESETS):
        if preset.name == scenario.name:
            return preset.name.partition(":")[0] + _format_difference(scenario, preset)
    name = scenario.name.strip() or UNNAMED
    return name + _format_difference(scenario, reference) if reference and reference.name == scenario.name else name


def get_full_name(scenario: Scenario) -> str:
    """Return the scenario's name, which may be empty, or `format_market_name` for an edited preset."""
    presets = (preset for preset in map(load_scenario, PRESETS) if preset.name == scenario.name)
    is_edited = any(preset.fingerprint != scenario.fingerprint for preset in presets)
    return format_market_name(scenario) if is_edited else scenario.name


def get_table_label(scenario: Scenario) -> str:
    return get_full_name(scenario) or UNNAMED


def _format_difference(scenario: Scenario, other: Scenario) -> str:
    if scenario.fingerprint == other.fingerprint:
        return ""
    other_parameters = get_parameters(other)
    changed = [
        parameter
        for path, parameter in get_parameters(scenario).items()
        if path in other_parameters and parameter.value != other_parameters[path].value
    ]
    if 0 < len(changed) <= MAX_DIFFERENCES:
        with suppress(InputError):
            for parameter in changed:
                other = with_value(other, parameter.path, parameter.value)
            if other.fingerprint == scenario.fingerprint:
                return " with " + " and ".join(
                    f"{format_parameter_label(scenario, parameter)} = {format_number(parameter.value, 6)}"
                    for parameter in changed
                )
    return ", edited"
