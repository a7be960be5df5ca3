"""Network settings that must be in force before the server accepts its first connection."""

import ipaddress
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from streamlit import config, net_util

from pricing.runs.solver_compilation import is_kernel_cache_empty, start_solver_compilation
lazy from pricing.runs.warmup import compile_in_background
lazy from pricing.ui.shared import live

WILDCARD_ADDRESSES = ("0.0.0.0", "::")
# Streamlit asks an outside service for the public address when another site's page connects, and has no option for it.
net_util.get_external_ip = lambda: None  # type: ignore[assignment]

# Adapters of containers, virtual machines and tunnels, by their names on Linux, macOS and Windows.
_VIRTUAL_PREFIXES = ("br-", "docker", "feth", "lxc", "lxd", "podman", "tap", "tun", "utun", "veth", "virbr", "wg", "zt")
_VIRTUAL_WORDS = (
    "bridge",
    "virtual",
    "vbox",
    "vmenet",
    "vmnet",
    "vmware",
    "vnic",
    "vpn",
    "tailscale",
    "wireguard",
    "zerotier",
    "connection*",
)
# Windows may call a VirtualBox adapter "Ethernet 2", so the hypervisors' MAC prefixes count too.
_VIRTUAL_MAC_PREFIXES = ("0a:00:27", "08:00:27", "00:50:56", "00:0c:29", "00:15:5d", "00:1c:42")
_WIRELESS_PREFIXES = ("wi-fi", "wifi", "wl", "en0")


@asynccontextmanager
async def prepare_server(_app: object) -> AsyncIterator[None]:
    """Announce the URL when the server starts, because Streamlit does not with our settings."""
    allow_local_hosts()
    address = config.get_option("server.address")
    host = "127.0.0.1" if not address or address in WILDCARD_ADDRESSES else address
    url = f"{format_url(host, config.get_option('server.port'))}/{config.get_option('server.baseUrlPath')}"
    print(f"The explorer is at {url}. Stop it with Ctrl+C.", flush=True)
    if not config.get_option("server.headless"):
        open_browser(url)
    if is_kernel_cache_empty():
        start_solver_compilation()  # before this process imports Numba, so that both cores are busy
    compile_in_background()
    yield


def _serve_frame(request: Request) -> Response:
    return live.serve_frame(request)


# The prefix is `server.baseUrlPath`, which Streamlit does not apply to an app's own routes.
FRAME_ROUTE = Route("/{prefix:path}live-frame", _serve_frame)


def open_browser(url: str) -> None:
    threading.Timer(0.5, webbrowser.open, [url]).start()


def format_url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def allow_local_hosts(*extra_hosts: str) -> None:
    """Add this machine's names and addresses to `server.allowedHosts`, which rejects DNS rebinding."""
    name = socket.gethostname()
    addresses = [
        entry.address.partition("%")[0]
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
    configured_hosts = [*config.get_option("server.allowedHosts"), config.get_option("server.address")]
    hosts = [*configured_hosts, "localhost", name, f"{name.partition('.')[0]}.local", *addresses, *extra_hosts]
    config.set_option("server.allowedHosts", list(dict.fromkeys(filter(None, hosts))))


def find_lan_address() -> str:
    """Return the IPv4 address that phones most likely reach, without sending a packet."""
    candidates, statistics = [], psutil.net_if_stats()
    for adapter, entries in psutil.net_if_addrs().items():
        name = adapter.lower()
        mac_addresses = [entry.address.lower().replace("-", ":") for entry in entries if entry.family == psutil.AF_LINK]
        has_virtual_name = name.startswith(_VIRTUAL_PREFIXES) or any(word in name for word in _VIRTUAL_WORDS)
        has_virtual_mac = any(mac.startswith(_VIRTUAL_MAC_PREFIXES) for mac in mac_addresses)
        is_wired = not name.startswith(_WIRELESS_PREFIXES)
        for address in (ipaddress.IPv4Address(entry.address) for entry in entries if entry.family == socket.AF_INET):
            if (
                adapter in statistics
                and statistics[adapter].isup
                and not (address.is_loopback or address.is_link_local)
            ):
                # A host usually takes the first address of a network that it creates for its guests.
                is_gateway = address.packed[-1] == 1
                rank = has_virtual_name, has_virtual_mac, is_gateway, is_wired, not address.is_private
                candidates.append((rank, str(address)))
    return min(candidates)[1] if candidates else "127.0.0.1"
