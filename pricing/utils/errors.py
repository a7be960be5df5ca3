"""The exception type for user-facing errors."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input. The message states the cause and can be shown to the user unchanged."""


def format_suggestion(value: str, valid_values: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `value`, or else lists `valid_values`."""
    choices = list(valid_values)
    matches = get_close_matches(value.lower(), choices, n=1, cutoff=0.7)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
