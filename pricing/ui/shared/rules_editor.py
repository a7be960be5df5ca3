"""Controls for the price rules of one typology."""

from typing import Any

import streamlit as st

from pricing.editing import edits
from pricing.editing.parameters import CONTROL_TEXTS
from pricing.model.fields import MAX_NUMBER
from pricing.model.formatting import NumberFormatter, format_number
from pricing.model.price_rules import COUNTER_TYPES
from pricing.model.scenario import MAX_PERIODS
from pricing.ui.shared.editor import Editor
from pricing.ui.shared.inputs import render_action_button, render_number_input
from pricing.views.price_rules import format_step_warning

NO_LIMIT_LABEL, MAX_SLIDER_OPTIONS = "any", 24


def render_price_rules_editor(editor: Editor, k: int) -> None:
    scenario = editor.scenario
    price_rules, grid = scenario.typologies[k].price_rules, scenario.dynamics.price_grids[k]
    editor.render_control(
        st.selectbox,
        CONTROL_TEXTS["direction"][0],
        ("typology", k, "price_rules", "direction"),
        edits.get_price_direction(price_rules),
        lambda current, direction: edits.with_direction(current, k, direction),
        options=list(edits.DIRECTIONS),
        help=CONTROL_TEXTS["direction"][1],
    )
    steps = [float(f"{step:.9g}") for step in (grid - grid[0])[1:-1][:MAX_SLIDER_OPTIONS]]
    for name in ("max_rise", "max_fall"):
        if getattr(price_rules, name) != 0:
            _render_limit_input(editor, k, name, steps)
    if warning := format_step_warning(scenario, k):
        st.warning(warning)
    for name in COUNTER_TYPES:
        _render_limit_input(editor, k, name, list(range(min(scenario.horizon - 1, MAX_SLIDER_OPTIONS))))
    prices: dict[str, float | None] = {"Any price": None}
    prices |= dict(zip(NumberFormatter(scenario.dynamics).format_price_grid(k), grid.tolist(), strict=True))
    opening_index = 0 if price_rules.opening is None else 1 + int(abs(grid - price_rules.opening).argmin())
    editor.render_control(
        st.selectbox,
        CONTROL_TEXTS["opening"][0],
        ("typology", k, "price_rules", "opening"),
        list(prices)[min(opening_index, len(prices) - 1)],
        lambda current, label: edits.with_price_rule(current, k, opening=prices[label]),
        options=list(prices),
        help=CONTROL_TEXTS["opening"][1],
    )
    if len(scenario.typologies) > 1:
        render_action_button(
            "Use for all products",
            "share_rules",
            lambda: editor.session.edit_scenario(edits.with_shared_rules(editor.session.scenario, k)),
            type="tertiary",
            icon=":material/content_copy:",
            help="Give the others this direction, this number of changes, and steps of as many prices.",
        )


def _render_limit_input(editor: Editor, k: int, name: str, default_options: list[Any]) -> None:
    """Render the input for the limit `name`. The slider's last option removes the limit."""
    label, help_text = CONTROL_TEXTS[name]
    path, value = ("typology", k, "price_rules", name), getattr(editor.scenario.typologies[k].price_rules, name)
    if editor.use_number_inputs:
        bounds: Any = (0, MAX_PERIODS) if name in COUNTER_TYPES else (0.0, MAX_NUMBER)

        def apply(new_value: float | None) -> None:
            editor.session.edit_scenario(edits.with_price_rule(editor.session.scenario, k, **{name: new_value}))

        help_text += " Leave it empty for no limit."
        render_number_input(
            label,
            f"rule_{k}_{name}",
            value,
            bounds[0],
            bounds[1],
            apply,
            optional=True,
            placeholder=NO_LIMIT_LABEL,
            help=help_text,
        )
        return
    # A scenario file can set any value. It stays among the options so that they do not shift during a drag.
    extra_options = st.session_state.setdefault(f"stops {editor.session.experiment.opened.fingerprint} {path}", set())
    extra_options |= {value} - {None, *default_options}
    options = {format_number(option, 6): option for option in sorted({*default_options, *extra_options})} | {
        NO_LIMIT_LABEL: None
    }
    if len(options) > 1:
        editor.render_control(
            st.select_slider,
            label,
            path,
            NO_LIMIT_LABEL if value is None else format_number(value, 6),
            lambda scenario, option_label: edits.with_price_rule(scenario, k, **{name: options[option_label]}),
            options=list(options),
            help=help_text,
        )
