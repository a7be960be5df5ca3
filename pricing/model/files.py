"""TOML serialization of scenarios, and the bundled presets."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from pricing.model.demand import CURVES, Curve
from pricing.model.fields import FrozenModel
from pricing.model.price_rules import PriceRules
from pricing.model.rival import Rival
from pricing.model.scenario import MarketEntry, PriceRange, Scenario, TargetEntry, Typology
from pricing.utils.errors import InputError, format_suggestion
from pricing.utils.type_validation import validate_arguments

PAPER_PRESETS = ("env1", "env2", "env3", "env4", "env5", "env5-printed")
PRESETS = (*PAPER_PRESETS, "flats", "airline", "rival", "substitutes", "retailer", "four-prices")
MAX_BYTES = 1_000_000

_MODELS: list[type[FrozenModel]] = [
    Scenario,
    Typology,
    TargetEntry,
    MarketEntry,
    PriceRange,
    PriceRules,
    Rival,
    *CURVES.values(),
]
_KEYS = {field.alias or name for model in _MODELS for name, field in model.model_fields.items()}
_KEY_SYNONYMS = {"mu": "penalty", "stock": "inventory", "periods": "horizon"}
_UNION_TAGS = {"range", "list", "row", "rows", *CURVES}


@validate_arguments
def load_scenario(preset_or_path: str | Path) -> Scenario:
    """Load a bundled preset or a TOML scenario file.

    Parameters
    ----------
    preset_or_path : str or Path
        A case-insensitive preset name, such as ``"env1"``, or the path of a UTF-8 file of at most 1 MB.

    Returns
    -------
    Scenario

    Raises
    ------
    InputError
        If the file is missing, unreadable, too large or not a valid scenario.
    """
    if str(preset_or_path).lower() in PRESETS:
        return _load_preset(str(preset_or_path).lower())
    path = Path(preset_or_path)
    try:
        with path.open("rb") as file:
            return parse_scenario(file.read(MAX_BYTES + 1))
    except FileNotFoundError:
        raise InputError(f"'{path}' is neither a file nor a preset ({', '.join(PRESETS)}).") from None
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


@cache
def _load_preset(name: str) -> Scenario:
    return parse_scenario((Path(__file__).parent / "presets" / f"{name}.toml").read_bytes())


def find_preset_name(scenario: Scenario) -> str | None:
    return next((name for name in PRESETS if _load_preset(name) == scenario), None)


def parse_scenario(content: bytes) -> Scenario:
    fields = parse_toml(content, "scenario")
    if "setup" in fields:
        raise InputError("This is a lesson, not a scenario. Open it on the Lessons page.")
    return scenario_from_dict(fields)


def parse_toml(content: bytes, file_kind: str) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"A {file_kind} file holds at most {MAX_BYTES:,} bytes.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"This is not UTF-8 text. Save the {file_kind} as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not valid TOML: {error}.") from None


def scenario_from_dict(fields: Any) -> Scenario:
    try:
        return Scenario.model_validate(fields)
    except ValidationError as error:
        raise InputError(format_validation_error(error, _KEYS)) from None


def scenario_to_dict(scenario: Scenario) -> dict[str, Any]:
    """Return the file representation, omitting defaults except the version, penalties and sensitivities."""
    fields = {"version": scenario.version, **scenario.model_dump(mode="json", exclude_defaults=True)}
    for entry, typology in zip(fields["typology"], scenario.typologies, strict=True):
        # Links and study rows depend on this key order.
        demand_fields, key_order = entry["demand"], [*Curve.model_fields, *typology.demand.get_response_fields()]
        entry["demand"] = (
            {"kind": typology.demand.kind}
            | {name: demand_fields[name] for name in key_order if name in demand_fields}
            | demand_fields
        )
        if "rival" in entry:
            entry["rival"].setdefault("sensitivity", 0.0)
    for entry in fields.get("target", []):
        entry.setdefault("penalty", 0.0)
    return fields


@validate_arguments
def to_toml(scenario: Scenario) -> str:
    """Serialize a scenario as TOML.

    Parameters
    ----------
    scenario : Scenario
        The scenario to serialize.

    Returns
    -------
    str
        The content of a file that `load_scenario` accepts. Most keys with default values are omitted.

    Raises
    ------
    InputError
        If `scenario` is not a `Scenario`.
    """
    return tomli_w.dumps(scenario_to_dict(scenario))


def format_validation_error(errors: ValidationError, valid_keys: set[str]) -> str:
    """Return a message such as 'typology 2, demand.alpha: should be ...', with list entries numbered from 1."""
    # Report the root cause: a misspelt key also causes `missing`, and an invalid entry also causes `too_short`.
    error = min(errors.errors(), key=lambda detail: {"extra_forbidden": 0, "too_short": 2}.get(detail["type"], 1))
    error_type, raw_value = error["type"], error["input"]
    parts = [part for part in error["loc"][:-1] if part not in _UNION_TAGS]
    parts += [part for part in error["loc"][-1:] if part not in _UNION_TAGS or error_type == "extra_forbidden"]
    location = "".join(f" {part + 1}, " if isinstance(part, int) else f".{part[:60]}" for part in parts)
    location = location.replace(", .", ", ").replace("  ", " ").strip("., ")
    if error_type == "extra_forbidden":
        key = str(parts[-1])
        hint = format_suggestion(_KEY_SYNONYMS.get(key.lower(), key), sorted(valid_keys))
        problem = "does not belong here." if key in valid_keys else f"unknown key. {hint}"
    elif error_type == "union_tag_invalid":
        problem = f"unknown kind. {format_suggestion(str(error['ctx']['tag']), CURVES)}"
    elif error_type == "union_tag_not_found":
        problem = f"needs a kind ({', '.join(CURVES)})."
    elif error_type == "missing":
        problem = "is missing."
    elif error_type in ("too_short", "string_too_short"):
        problem = "should not be empty."
    elif error_type == "too_long":
        problem = f"has more than the limit of {error['ctx']['max_length']:,} entries."
    elif error_type == "tuple_type":
        problem = f"should be a list{f', written [[{location}]]' if len(parts) == 1 else ''}."
    elif error_type == "value_error":
        problem = str(error["ctx"]["error"])
        problem += "" if problem.endswith((".", "?")) else "."
    else:
        problem = f"{error['msg'].removeprefix('Input ')}, not {repr(raw_value)[:60]}."
    return f"{location}: {problem}" if location else problem
