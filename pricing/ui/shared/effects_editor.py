"""Sliders for the market effects that extend the paper's model. A value of 0 disables an effect."""

from pricing.editing import edits
from pricing.model.paths import KeyPath
from pricing.ui.shared.editor import Editor

SUBSTITUTION, LEVEL_SPREAD = ("market", "substitution"), ("market", "level_spread")


def _get_effect_paths(k: int) -> list[KeyPath]:
    return [("typology", k, "rival", "sensitivity"), SUBSTITUTION, LEVEL_SPREAD]


def render_initial_effects(editor: Editor, k: int) -> None:
    """Render the sliders of the effects that were active when the scenario was opened."""
    for path in filter(editor.is_initially_active, _get_effect_paths(k)):
        _render_effect_slider(editor, path)


def render_effects_expander(editor: Editor, k: int) -> None:
    """Render the other effects and the rival parameters of typology `k` in an expander."""
    paths = [
        path for path in _get_effect_paths(k) if path in editor.parameters and not editor.is_initially_active(path)
    ]
    with editor.create_expander("Competitor, substitutes, latent level", "effects", any(map(editor.is_active, paths))):
        rival_paths = [("typology", k, "rival", name) for name in ("undercut", "floor", "opening")]
        # Sort so that the rival's sliders are adjacent.
        for path in sorted([*paths, *filter(editor.parameters.get, rival_paths)], key=lambda path: path[0] == "market"):
            _render_effect_slider(editor, path)


def _render_effect_slider(editor: Editor, path: KeyPath) -> None:
    editor.render_slider(path, edits.with_substitution if path == SUBSTITUTION else None)
