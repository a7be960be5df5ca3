"""The `pricing class` command, which serves the multiplayer game."""

import socket
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import streamlit as st
from starlette.middleware import Middleware

from pricing.commands.app import get_script_path
from pricing.game.classroom.rooms import Rooms
from pricing.game.classroom.web import GuestMiddleware, PhoneEndpoints
from pricing.methods.custom.reloading import register_method_files
from pricing.ui.shared import hosting
from pricing.ui.shared.server import (
    FRAME_ROUTE,
    WILDCARD_ADDRESSES,
    allow_local_hosts,
    find_lan_address,
    format_url,
    open_browser,
)
from pricing.utils.directories import get_data_directory
from pricing.utils.errors import InputError


def _check_port_available(address: str, port: int) -> None:
    try:
        socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {address}, port {port}: {error}. Choose another with --port.") from None


def main(args: Namespace) -> None:
    _check_port_available(args.address, args.port)
    register_method_files(args.methods)
    is_wildcard = args.address in WILDCARD_ADDRESSES
    public_url = args.shown_address or format_url(find_lan_address() if is_wildcard else args.address, args.port)
    rooms = hosting.rooms = Rooms(
        get_data_directory(), public_url.rstrip("/") if "://" in public_url else f"http://{public_url.rstrip('/')}"
    )
    host_url = f"{format_url('127.0.0.1' if is_wildcard else args.address, args.port)}/host?key={rooms.host_key}"

    @asynccontextmanager
    async def manage_lifespan(_: object) -> AsyncIterator[None]:
        allow_local_hosts(urlsplit(rooms.public_url).hostname or "")
        print(f"The host's link, which is for you alone:\n  {host_url}\nStudents join at {rooms.public_url}/join")
        print(f"Rooms are kept in {get_data_directory()}. Stop with Ctrl+C.", flush=True)
        if args.no_browser.lower() != "true":
            open_browser(host_url)
        yield
        rooms.close()

    script = get_script_path()
    sys.argv = [str(script)]  # Streamlit loads its configuration from this script's directory
    app = st.App(
        script,
        routes=[*PhoneEndpoints(rooms).build_routes(), FRAME_ROUTE],
        middleware=[Middleware(GuestMiddleware, rooms)],
        lifespan=manage_lifespan,
    )
    app.run(config={"server.address": args.address, "server.port": args.port, "server.headless": True})
