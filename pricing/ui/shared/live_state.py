"""The record of a page's sliders and live parts, from which `live.py` builds frames between reruns."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class LiveSlider(NamedTuple):
    key: str  # the widget's key
    value: float  # the position that the session holds; an index for a select slider
    apply: Callable[[Any, float], object]  # sets a position in a draft session


@dataclass
class LiveState:
    token: str = field(default_factory=lambda: secrets.token_hex(16))  # authorizes frame requests
    run_started_at: float = 0.0
    latest_frame_number: int = 0
    sliders: dict[str, LiveSlider] = field(default_factory=dict)  # by control name
    builders: dict[str, Callable[[Any], dict[str, Any]]] = field(default_factory=dict)  # by part name


class PreviewOnlyError(Exception):
    """A part is too slow for a preview frame."""


class FrameCancelledError(Exception):
    """The browser has requested a newer frame."""
