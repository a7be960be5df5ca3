"""Classroom mode and the permissions of the current client."""

import streamlit as st

from pricing.game.classroom.rooms import HOST_COOKIE, Rooms
from pricing.utils.errors import InputError

rooms: Rooms | None = None  # set by `pricing class`


def is_host() -> bool:
    return rooms is not None and rooms.is_host(st.context.cookies.get(HOST_COOKIE))


def can_compute() -> bool:
    """Return whether the client may train, run studies or upload large files, which slow a live class."""
    return rooms is None or rooms.guests_may_compute or is_host()


def check_compute_permission() -> None:
    if not can_compute():
        raise InputError("During a class, training and studies are the host's alone. The host can open them to all.")
