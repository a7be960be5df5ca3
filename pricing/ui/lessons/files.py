"""A lesson is a configuration with a question and an answer. It is serialized as TOML or in a link."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field, StringConstraints, ValidationError, field_validator

from pricing.dp.solve import check_solvable
from pricing.model.fields import FrozenModel, Integer
from pricing.model.files import (
    PRESETS,
    find_preset_name,
    format_validation_error,
    load_scenario,
    parse_toml,
    scenario_from_dict,
    scenario_to_dict,
)
from pricing.model.scenario import Scenario
from pricing.ui.shared.links import (
    MAX_CHARACTERS,
    USER_AGENT_PREFIX,
    Experiment,
    Link,
    from_query,
    is_view_key,
    pack_fields,
    to_query,
    unpack_fields,
)
from pricing.utils.compute_budget import INTERACTIVE_BUDGET
from pricing.utils.errors import InputError, format_suggestion

PAGES = ("Explore", "Play", "What if", "Train", "Study")
MAX_TEXT_LENGTHS = {"title": 80, "question": 300, "move": 400, "answer": 1500}
USER_LESSON_PREFIX = "own."  # precedes the packed text in a link


def _build_text_constraints(name: str, min_length: int = 1) -> Any:
    return StringConstraints(strip_whitespace=True, min_length=min_length, max_length=MAX_TEXT_LENGTHS[name])


class LessonText(FrozenModel):
    title: Annotated[str, _build_text_constraints("title")]
    question: Annotated[str, _build_text_constraints("question")]
    move: Annotated[str, _build_text_constraints("move", 0)] = ""  # what to do on the page
    answer: Annotated[str, _build_text_constraints("answer", 0)] = ""
    page: str = PAGES[0]

    @field_validator("page")
    @classmethod
    def _validate_page(cls, page: str) -> str:
        by_name = {name.lower(): name for name in PAGES}
        if page.strip().lower() not in by_name:
            raise ValueError(f"unknown page. {format_suggestion(page, by_name)}")
        return by_name[page.strip().lower()]

    @property
    def packed(self) -> str:
        return USER_LESSON_PREFIX + pack_fields(self.model_dump(exclude_defaults=True))


class _SetUp(FrozenModel):
    scenario: Any  # a preset name, or the fields of a scenario file
    opened: Any = None  # the scenario before any edit, in the same format
    methods: tuple[str, ...] = Experiment.methods
    episodes: Integer = Experiment.episodes
    seed: Integer = Experiment.seed
    frozen: bool = False


class _LessonFile(LessonText):
    version: Literal[1] = 1
    setup: _SetUp
    baseline: _SetUp | None = None
    view: dict[str, str | int | float] = Field(default_factory=dict)


_KEYS = {*_LessonFile.model_fields, *_SetUp.model_fields}


@dataclass(frozen=True)
class Lesson:
    text: LessonText
    link: Link

    @classmethod
    def from_link(cls, link: Link, **text_fields: str) -> Lesson:
        """Build a lesson from `link`, omitting the client's agents and the room, which a file cannot store."""

        def remove_user_agents(experiment: Experiment) -> Experiment:
            return replace(
                experiment, methods=tuple(name for name in experiment.methods if not name.startswith(USER_AGENT_PREFIX))
            )

        view = {key: value for key, value in link.view.items() if key != "room"}
        text = _validate_fields(LessonText, text_fields)
        if len(text.packed) > MAX_CHARACTERS:
            raise InputError("Its words are too long for a link. Shorten the answer.")
        return cls(
            text,
            Link(
                remove_user_agents(link.experiment),
                link.baseline and remove_user_agents(link.baseline),
                text.packed,
                view,
            ),
        )

    def to_toml(self) -> str:
        link = self.link
        fields = {"version": 1, **self.text.model_dump(), "setup": _serialize_experiment(link.experiment)}
        fields |= {"baseline": _serialize_experiment(link.baseline)} if link.baseline else {}
        return tomli_w.dumps(fields | ({"view": link.view} if link.view else {}))


def parse_lesson(content: bytes) -> Lesson:
    fields = parse_toml(content, "lesson")
    if "typology" in fields:
        raise InputError("This is a scenario, not a lesson. Open it in the sidebar.")
    if isinstance(fields.get("version"), int) and fields["version"] > 1:
        raise InputError(f"This lesson is version {fields['version']}, and needs a newer release.")
    lesson_file = _validate_fields(_LessonFile, fields)
    for key, value in lesson_file.view.items():
        if not is_view_key(key) or len(str(value)) > MAX_CHARACTERS:
            raise InputError(f"view.{key[:60]}: is no control's key and value.")
    view = {key: str(value) for key, value in lesson_file.view.items()}
    link = Link(
        _parse_experiment("setup", lesson_file.setup),
        lesson_file.baseline and _parse_experiment("baseline", lesson_file.baseline),
        view=view,
    )
    return Lesson.from_link(link, **lesson_file.model_dump(include=set(LessonText.model_fields)))


def decode_lesson_text(code: str) -> LessonText | None:
    """Return the text of a user-defined lesson from its link `code`, or None if `code` is invalid."""
    try:
        return (
            LessonText.model_validate(unpack_fields(code.removeprefix(USER_LESSON_PREFIX)))
            if code.startswith(USER_LESSON_PREFIX)
            else None
        )
    except ValidationError:
        return None


def get_lesson_file_name(text: LessonText) -> str:
    return (re.sub(r"\W+", "-", text.title.lower()).strip("-") or "lesson") + ".toml"


def _validate_fields(model: Any, fields: dict[str, Any]) -> Any:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError(format_validation_error(error, _KEYS)) from None


def _serialize_experiment(experiment: Experiment) -> dict[str, Any]:
    def serialize_scenario(scenario: Scenario) -> object:
        return find_preset_name(scenario) or scenario_to_dict(scenario)

    fields = {"scenario": serialize_scenario(experiment.scenario), "methods": experiment.methods}
    fields |= {"opened": serialize_scenario(experiment.edited_from)} if experiment.edited_from else {}
    non_default_fields = (
        name for name in ("episodes", "seed", "frozen") if getattr(experiment, name) != getattr(Experiment, name)
    )
    return fields | {name: getattr(experiment, name) for name in non_default_fields}


def _parse_experiment(table: str, setup: _SetUp) -> Experiment:
    """Convert `setup` to an experiment through a query round trip, which validates the remaining fields."""

    def resolve_scenario(source: Any) -> Scenario:
        if isinstance(source, str) and source.strip().lower() not in PRESETS:
            raise InputError(f"Unknown preset '{source[:40]}'. {format_suggestion(source, PRESETS)}")
        scenario = load_scenario(source.strip()) if isinstance(source, str) else scenario_from_dict(source)
        check_solvable(scenario.world, INTERACTIVE_BUDGET)
        return scenario

    store: dict[str, Scenario] = {}
    try:
        opened = resolve_scenario(setup.scenario if setup.opened is None else setup.opened)
        experiment = Experiment(opened, setup.methods, setup.episodes, setup.seed, frozen=setup.frozen)
        return from_query(to_query(experiment.with_scenario(resolve_scenario(setup.scenario)), store), store)
    except InputError as error:
        raise InputError(f"{table}: {error}") from None
