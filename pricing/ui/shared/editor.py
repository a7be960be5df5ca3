"""The scenario editor, with the controls for the horizon and for the selected target."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from pricing.editing import edits
from pricing.editing.parameters import Parameter, get_parameters
from pricing.model.paths import KeyPath, with_value
from pricing.model.scenario import Scenario
from pricing.ui.shared.controls import select_index
from pricing.ui.shared.inputs import NUMBER_INPUT_FORMAT, get_slider_format, render_action_button, render_bound_widget
from pricing.ui.shared.session import Message, Session
from pricing.utils.errors import InputError


def parse_numbers(label: str, text: str) -> list[float]:
    """Parse a list of numbers. With space or semicolon separators, a comma is a decimal separator."""
    parts = re.split(r"\s*;\s*|,?\s+", text.strip(" ,;[]"))
    if len(parts) == 1 and (text.count(",") > 1 or "." in text):
        parts = parts[0].split(",")
    elif (len(parts) == 1 and "," in parts[0]) or any(re.fullmatch(r"[1-9]\d{0,2},\d{3}", part) for part in parts):
        raise InputError(f"{label}: the comma in '{text[:60]}' could be read two ways. Use points and spaces.")
    try:
        return [float(part.replace(",", ".")) for part in parts if part]
    except ValueError:
        raise InputError(f"{label}: '{text[:60]}' is not a list of numbers.") from None


class Editor:
    def __init__(self, session: Session, name_prefix: str = "") -> None:
        """`name_prefix` distinguishes these controls from the sidebar's."""
        self.session, self.scenario, self.name_prefix = session, session.scenario, name_prefix
        self.use_number_inputs = session.view.get("typed") == "on"
        self.parameters = get_parameters(session.scenario, session.experiment.opened)
        self._initial_parameters = get_parameters(session.experiment.opened)
        self._fee_path: KeyPath = ()  # of the selected target

    def render_targets(self) -> None:
        count = len(self.scenario.targets)
        names = [f"Target {n}" for n in range(1, count + 1)]
        j = select_index(
            "Target to edit",
            "report",
            names,
            "Each target has its own penalty μ, the cost per unit of revenue short of it.",
            control_name="edit_target",
        )
        self._fee_path = ("target", j, "fee")
        for name in ("fee", "penalty", "revenue", "period") if count else ():
            if name != "fee" or self.is_initially_active(self._fee_path):
                self.render_slider(("target", j, name))
        self.render_add_remove_buttons("target", j, count, 0, edits.with_new_target)

    def render_season(self) -> None:
        self.render_slider(("horizon",), edits.with_horizon)
        collapsed_paths = self.render_initial_sliders([("discount",)])
        collapsed_paths += [self._fee_path] * (
            self._fee_path in self.parameters and not self.is_initially_active(self._fee_path)
        )
        if collapsed_paths:
            title = " and ".join(str(path[-1]) for path in collapsed_paths[::-1]).capitalize()
            with self.create_expander(title, "money", any(map(self.is_active, collapsed_paths))):
                for path in collapsed_paths[::-1]:
                    self.render_slider(path)

    def render_initial_sliders(self, paths: list[KeyPath]) -> list[KeyPath]:
        """Render the sliders of the initially active parameters, and return the other paths for an expander.

        The position depends on the initial value, because a slider must not move during a drag.
        """
        for path in filter(self.is_initially_active, paths):
            self.render_slider(path)
        return [path for path in paths if path in self.parameters and not self.is_initially_active(path)]

    def is_initially_active(self, path: KeyPath) -> bool:
        return (
            path in self.parameters and path in self._initial_parameters and _has_effect(self._initial_parameters[path])
        )

    def is_active(self, path: KeyPath) -> bool:
        return _has_effect(self.parameters[path])

    def create_expander(self, title: str, name: str, is_active: bool) -> Any:
        """Create an expander that starts expanded if `is_active` when the scenario or the page is opened."""
        context = (self.session.experiment.opened, self.session.page)
        initial_state = st.session_state.get(f"fold {name}")
        if initial_state is None or initial_state[0] != context:
            initial_state = st.session_state[f"fold {name}"] = context, is_active
        return st.expander(title, expanded=initial_state[1], key=f"{name}{'_open' * initial_state[1]}")

    def render_slider(self, path: KeyPath, update: Callable[[Scenario, Any], Scenario] | None = None) -> None:
        parameter, update = self._stabilize_range(self.parameters[path]), update or make_setter(path)
        options = {"help": parameter.help, "step": parameter.step}
        if self.use_number_inputs:
            number_format = "%d" if isinstance(parameter.value, int) else NUMBER_INPUT_FORMAT
            self.render_control(
                st.number_input, parameter.label, path, parameter.value, update, format=number_format, **options
            )
        else:
            limits = {"min_value": parameter.low, "max_value": parameter.high}
            self.render_control(
                st.slider,
                parameter.label,
                path,
                parameter.value,
                update,
                format=get_slider_format(parameter.high),
                **options,
                **limits,
            )

    def _stabilize_range(self, parameter: Parameter) -> Parameter:
        """Return `parameter` with its previous slider range, if that range still contains the value."""
        if parameter.path[-1] == "period":
            return parameter  # its range is the horizon
        key = parameter.path, _get_structure(self.scenario)
        previous = self.session.slider_ranges.get(key, parameter)
        self.session.slider_ranges[key] = (
            previous._replace(value=parameter.value) if previous.low <= parameter.value <= previous.high else parameter
        )
        return self.session.slider_ranges[key]

    def render_text_input(self, label: str, path: KeyPath, value: str, help: str) -> None:
        self.render_control(st.text_input, label, path, value, make_setter(path), max_chars=120, help=help)

    def render_control(
        self,
        widget: Any,
        label: str,
        path: KeyPath,
        value: Any,
        update: Callable[[Scenario, Any], Scenario],
        **options: Any,
    ) -> None:
        name = self.name_prefix + "_".join(map(str, path))

        def apply(session: Session, new_value: Any) -> None:
            # Two controls can change in one run, and the first may add or remove what the second edits.
            before = source = session.scenario
            if _get_structure(before) != _get_structure(self.scenario):
                return
            if path == ("horizon",):
                longest = session.longest_scenario or session.experiment.opened
                source = session.longest_scenario = edits.restore_horizon(before, longest)
            session.edit_scenario(update(source, new_value))
            if (describe := _SIDE_EFFECTS.get(path)) and (note := describe(before, session.scenario)):
                session.messages[name] = Message(note, is_error=False)

        render_bound_widget(widget, label, name, value, partial(apply, self.session), apply_to_draft=apply, **options)

    def render_number_list(
        self, label: str, path: KeyPath, values: Sequence[float], update: Callable[[Scenario, Any], Scenario]
    ) -> None:
        self.render_control(
            st.text_input,
            label,
            path,
            ", ".join(f"{value:.12g}" for value in values),
            lambda scenario, text: update(scenario, parse_numbers(label, text)),
            help="Numbers separated by commas or spaces.",
        )

    def render_add_remove_buttons(
        self, part: str, index: int, count: int, min_count: int, add: Callable[[Scenario], Scenario]
    ) -> None:
        session, noun = self.session, part.replace("typology", "product")

        def on_add() -> None:
            session.edit_scenario(add(session.scenario))
            session.view[_SELECTION_KEYS[part]] = str(count + 1)

        def on_remove() -> None:
            session.edit_scenario(with_value(session.scenario, (part, index), None))
            session.view[_SELECTION_KEYS[part]] = str(max(index, 1))

        button_options: dict[str, Any] = {"type": "tertiary", "on": count}
        with st.container(horizontal=True):
            render_action_button(
                f"Add {noun}",
                f"add_{part}",
                on_add,
                icon=":material/add:",
                help=f"Add another {noun}.",
                **button_options,
            )
            help_text = f"Remove the selected {noun}."
            render_action_button(
                "Remove",
                f"remove_{part}",
                on_remove,
                icon=":material/close:",
                disabled=count <= min_count,
                help=help_text,
                **button_options,
            )


def _describe_moved_targets(before: Scenario, after: Scenario) -> str:
    return " ".join(
        f"{'The target' if len(after.targets) == 1 else f'Target {number}'} moved from period {old.period} to "
        f"{new.period}, to stay inside the season."
        for number, (old, new) in enumerate(zip(before.targets, after.targets, strict=True), 1)
        if old.period > new.period
    )


def _describe_logit_conversion(before: Scenario, after: Scenario) -> str:
    changed = _get_structure(before) != _get_structure(after)
    return (
        "Substitution needs logit demand, so each curve became the logit that resembles it. Reset undoes that."
        * changed
    )


_SELECTION_KEYS = {"typology": "typology", "target": "report"}
_SIDE_EFFECTS: dict[KeyPath, Callable[[Scenario, Scenario], str]] = {
    ("horizon",): _describe_moved_targets,
    ("market", "substitution"): _describe_logit_conversion,
}


def _has_effect(parameter: Parameter) -> bool:
    return parameter.value != (1 if parameter.path == ("discount",) else 0)


def make_setter(path: KeyPath) -> Callable[[Scenario, Any], Scenario]:
    return lambda scenario, value: with_value(scenario, path, value)


def _get_structure(scenario: Scenario) -> tuple[object, ...]:
    return len(scenario.targets), *((type(typology.demand), type(typology.prices)) for typology in scenario.typologies)
