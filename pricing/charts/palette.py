"""The colour of each method, consistent across all charts."""

import re
from collections.abc import Iterable

import pandas as pd

from pricing.charts.figure import FOREGROUND_COLOUR, Palette
from pricing.methods.custom.reloading import USER_METHOD_COLOURS
from pricing.methods.registry import METHODS, get_available_methods
from pricing.runs.results import APPROXIMATE_DP_TITLE, Result

# Okabe and Ito's colours, for series that are not methods.
NEUTRAL_COLOURS = (FOREGROUND_COLOUR, "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
# Colours from Tol's schemes, for user-trained agents and for methods with several lines.
AGENT_COLOURS = ("#aa4499", "#44aa99", "#cc6677", "#6699cc", "#b58900", "#228833", "#9970ab", "#ee8866")
APPROXIMATE_DP_COLOUR = "#e478cc"  # beside exact DP, which has the same method name
PLAYER_COLOUR = "#c0392b"  # for a human player or a class


def get_method_colour(method: str, title: str) -> str:
    """Return the colour of `method`, or "" if it has none. A title such as 'PPO #2' selects one by its number."""
    if number_match := re.search(r"#(\d+)$", title):
        return AGENT_COLOURS[(int(number_match[1]) - 1) % len(AGENT_COLOURS)]
    registered = METHODS.get(method) or get_available_methods().get(method)
    return registered.colour if registered else ""


def build_method_palette(series: Iterable[tuple[str, str]]) -> Palette:
    """Assign a colour to each (method, title) in `series`. Colours are distinct while unused ones remain."""
    preferred = [(title, get_method_colour(method, title)) for method, title in series]
    unused_colours = (colour for colour in USER_METHOD_COLOURS if colour not in dict(preferred).values())
    colours: dict[str, str] = {}
    for title, colour in preferred:
        if title == APPROXIMATE_DP_TITLE and colour in colours.values():
            colour = APPROXIMATE_DP_COLOUR
        colours[title] = (
            colour if colour and colour not in colours.values() else next(unused_colours, colour or FOREGROUND_COLOUR)
        )
    return tuple(colours.items())


def build_result_palette(results: Iterable[Result]) -> Palette:
    return build_method_palette((result.method, result.title) for result in results)


def build_run_palette(runs: pd.DataFrame) -> Palette:
    """Assign colours in registry order to `runs`, a table with the columns `method` and `title`."""
    order = {name: index for index, name in enumerate(METHODS)}
    pairs = sorted(
        set(zip(runs["method"], runs["title"], strict=True)),
        key=lambda pair: (order.get(pair[0], 99), pair[1] == APPROXIMATE_DP_TITLE, pair[1]),
    )
    return build_method_palette(pairs)


def build_neutral_palette(names: Iterable[str]) -> Palette:
    return tuple((name, NEUTRAL_COLOURS[index % len(NEUTRAL_COLOURS)]) for index, name in enumerate(names))
