"""Serialization of the page state to and from URL query parameters."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from pricing.dp.solve import check_solvable
from pricing.methods.custom.reloading import get_registered_methods
from pricing.methods.registry import METHODS, find_method
from pricing.methods.run_config import RunConfig
from pricing.model.files import (
    MAX_BYTES,
    PRESETS,
    find_preset_name,
    load_scenario,
    scenario_from_dict,
    scenario_to_dict,
)
from pricing.model.scenario import Scenario
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError, format_suggestion

DEFAULT_PRESET = "env2"
MAX_CHARACTERS, MAX_EPISODES = 6000, 20_000
# Prefixes of the ids that only one client can resolve: its agents, and scenarios too large for a URL.
USER_AGENT_PREFIX, STORED_SCENARIO_PREFIX = "own-", "own."
MAX_DEFAULT_USER_METHODS = 4
MAIN_METHODS = ("optimal", "fitted-dp", "dqn", "a2c", "ppo", "fixed-price")
# The sidebar and the charts share one selection, for which version 2 of links had separate keys.
_MERGED_VIEW_KEYS = {"edit_typology": "typology", "edit_target": "report"}
_BASELINE_PREFIX = "baseline_"
_EXPERIMENT_KEYS = ("preset", "scenario", "opened", "methods", "episodes", "seed", "frozen")
ScenarioStore = MutableMapping[str, Scenario]


@dataclass(frozen=True)
class Experiment:
    scenario: Scenario
    methods: tuple[str, ...] = ("optimal", "fitted-dp", "ppo", "fixed-price")
    episodes: int = 2000
    seed: int = 0
    edited_from: Scenario | None = None
    frozen: bool = False  # whether Fitted DP keeps the demand that it fitted on the scenario as opened

    @property
    def opened(self) -> Scenario:
        """The scenario before any edit. Reset restores it, and slider ranges are derived from it."""
        return self.edited_from or self.scenario

    def with_scenario(self, scenario: Scenario) -> Experiment:
        return replace(self, scenario=scenario, edited_from=None if scenario == self.opened else self.opened)


@dataclass(frozen=True)
class Link:
    experiment: Experiment
    baseline: Experiment | None = None
    lesson: str = ""
    view: dict[str, str] = field(default_factory=dict)  # the active tab and other non-default control values


def sort_methods(names: Iterable[str]) -> list[str]:
    """Return `names` in a fixed order: the main methods, the other built-in ones, and then the user's as given."""
    order = [*MAIN_METHODS, *METHODS]
    return sorted(names, key=lambda name: order.index(name) if name in order else len(order))


def encode_link(link: Link, store: ScenarioStore) -> dict[str, str]:
    baseline = to_query(link.baseline, store) if link.baseline else {}
    lesson = {"lesson": link.lesson} if link.lesson else {}
    baseline_query = {_BASELINE_PREFIX + key: value for key, value in baseline.items()}
    return to_query(link.experiment, store) | lesson | dict(sorted(link.view.items())) | baseline_query


def decode_link(query: Mapping[str, str], store: ScenarioStore) -> Link:
    baseline_query = {key: query[_BASELINE_PREFIX + key] for key in _EXPERIMENT_KEYS if _BASELINE_PREFIX + key in query}
    view = {key: query[key] for key in query if is_view_key(key)}
    for old_key in view.keys() & _MERGED_VIEW_KEYS:
        view.setdefault(_MERGED_VIEW_KEYS[old_key], view.pop(old_key))
    return Link(
        from_query(query, store),
        from_query(baseline_query, store) if baseline_query else None,
        query.get("lesson", ""),
        view,
    )


def is_view_key(key: str) -> bool:
    return key.removeprefix(_BASELINE_PREFIX) not in (*_EXPERIMENT_KEYS, "lesson") and bool(
        re.fullmatch(r"\w{1,40}", key)
    )


def to_query(experiment: Experiment, store: ScenarioStore | None = None) -> dict[str, str]:
    """Encode `experiment` as query parameters. A scenario too large for a URL is added to `store`."""
    code = _encode_scenario(experiment.scenario, store)
    query = {"preset" if code in PRESETS else "scenario": code}
    query |= {"opened": _encode_scenario(experiment.edited_from, store)} if experiment.edited_from else {}
    query |= {"methods": ",".join(experiment.methods), "episodes": str(experiment.episodes)}
    return query | {"seed": str(experiment.seed)} | ({"frozen": "on"} if experiment.frozen else {})


def from_query(query: Mapping[str, str], store: ScenarioStore | None = None) -> Experiment:
    if any(len(value) > MAX_CHARACTERS for value in query.values()):
        raise InputError(f"It is longer than {MAX_CHARACTERS:,} characters.")
    preset = query.get("preset", DEFAULT_PRESET).lower()
    if preset not in PRESETS:
        raise InputError(f"Unknown preset '{preset[:40]}'. {format_suggestion(preset, PRESETS)}")
    scenario = _decode_scenario(query.get("scenario", preset), store)
    defaults = Experiment(_decode_scenario(query["opened"], store) if "opened" in query else scenario).with_scenario(
        scenario
    )
    try:
        episodes, seed = int(query.get("episodes", defaults.episodes)), int(query.get("seed", defaults.seed))
    except ValueError:
        raise InputError("Its episodes and seed should be whole numbers.") from None
    if RunConfig(episodes, seed).episodes > MAX_EPISODES:
        raise InputError(f"episodes: at most {MAX_EPISODES:,} here.")
    user_methods = list(get_registered_methods())[:MAX_DEFAULT_USER_METHODS]
    names = filter(
        None,
        query.get(
            "methods", ",".join([*defaults.methods[:2], *user_methods] if user_methods else defaults.methods)
        ).split(","),
    )
    # A user-defined method is not resolved here. It is available only if the server has loaded its file.
    methods = dict.fromkeys(
        name if name.startswith(USER_AGENT_PREFIX) or ":" in name else find_method(name).name for name in names
    )
    return replace(defaults, methods=tuple(methods), episodes=episodes, seed=seed, frozen=query.get("frozen") == "on")


def fits_in_link(scenario: Scenario) -> bool:
    return len(_pack_scenario(scenario)) <= MAX_CHARACTERS


def _encode_scenario(scenario: Scenario, store: ScenarioStore | None) -> str:
    if fits_in_link(scenario):
        return find_preset_name(scenario) or _pack_scenario(scenario)
    code = STORED_SCENARIO_PREFIX + hashlib.sha256(_pack_scenario(scenario).encode()).hexdigest()[:16]
    if store is not None:
        store[code] = scenario
    return code


@lru_cache(maxsize=64)
def _pack_scenario(scenario: Scenario) -> str:
    return pack_fields(scenario_to_dict(scenario))


def pack_fields(fields: dict[str, Any]) -> str:
    packed = zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 9)
    return base64.urlsafe_b64encode(packed).decode().rstrip("=")


def unpack_fields(code: str) -> Any:
    """Decode the output of `pack_fields`, or return None if `code` is truncated or corrupt."""
    try:
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(base64.urlsafe_b64decode(f"{code}=="), MAX_BYTES)
        return json.loads(content) if decompressor.eof else None
    except ValueError, zlib.error, RecursionError:
        return None


def _decode_scenario(code: str, store: ScenarioStore | None) -> Scenario:
    if code in PRESETS:
        return load_scenario(code)
    if code.startswith(STORED_SCENARIO_PREFIX):
        if store is None or code not in store:
            raise InputError("Its scenario is too large for a link. Ask for its file, and open that in the sidebar.")
        return store[code]
    if not isinstance(fields := unpack_fields(code), dict):
        raise InputError("Its scenario is cut off or damaged.")
    scenario = scenario_from_dict(fields)
    check_solvable(scenario.world, INTERACTIVE_BUDGET)
    return scenario
