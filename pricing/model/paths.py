"""Access to scenario entries by key path, such as ("target", 0, "penalty")."""

from copy import deepcopy
from typing import Any

from pricing.model.files import scenario_from_dict, scenario_to_dict
from pricing.model.scenario import Scenario
from pricing.utils.errors import InputError
from pricing.utils.type_validation import validate_arguments

KeyPath = tuple[str | int, ...]
# Every scenario has these tables, even if its file omits them.
_IMPLICIT_TABLES = {"market", "price_rules", "rival"}


@validate_arguments
def with_value(scenario: Scenario, path: KeyPath, value: Any) -> Scenario:
    """Return a validated copy of `scenario` with one entry replaced.

    Parameters
    ----------
    scenario : Scenario
        The scenario to copy.
    path : tuple of str or int
        TOML keys and zero-based list indexes, such as ``("target", 0, "penalty")``.
    value : object
        The new value. None removes the entry.

    Returns
    -------
    Scenario

    Raises
    ------
    InputError
        If `path` does not exist, or the resulting scenario is invalid.
    """
    fields = scenario_to_dict(scenario)
    container: Any = fields
    try:
        for key in path[:-1]:
            container = container.setdefault(key, {}) if key in _IMPLICIT_TABLES else container[key]
        if value is None and _IMPLICIT_TABLES & set(path):
            container.pop(path[-1], None)
        elif value is None:
            del container[path[-1]]
        else:
            container[path[-1]] = deepcopy(value)
    except LookupError, TypeError, AttributeError:
        raise InputError(
            f"The scenario has no {path!r}. A path follows the file's keys: ('target', 0, 'penalty')."
        ) from None
    return scenario_from_dict(fields)
