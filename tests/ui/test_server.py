"""The server's network behaviour: accepted hosts, outbound requests and the displayed LAN address."""

import http.client
import socket
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from pricing.ui.shared.server import find_lan_address
from tests.helpers.browser_driver import CLASS_COMMAND, STREAMLIT_COMMAND, run_app_server

# Replaces Streamlit's public IP lookup with a stub that logs the URL.
STARTUP_SCRIPT = """import os, streamlit.net_util as net_util
net_util._make_blocking_http_get = lambda url, **_: open(os.environ["LOOKUP_LOG"], "a").write(url) and None
net_util.get_internal_ip = lambda: None
"""


def request_websocket(base_url, host, origin):
    connection = http.client.HTTPConnection(urlsplit(base_url).netloc, timeout=20)
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers |= {"Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==", "Host": host, "Origin": f"http://{origin}"}
    connection.request("GET", "/_stcore/stream", headers=headers)
    return connection.getresponse().status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "allowed_host"),
    [
        (STREAMLIT_COMMAND, "localhost"),
        ((sys.executable, "-m", "pricing", "app"), socket.gethostname()),
        ((*CLASS_COMMAND, "--shown-address", "class.test:80"), "class.test"),
    ],
    ids=["streamlit", "app", "class"],
)
def test_server_rejects_foreign_origins_without_public_ip_lookup(tmp_path, command, allowed_host):
    (tmp_path / "sitecustomize.py").write_text(STARTUP_SCRIPT)
    lookup_log = tmp_path / "lookups"
    with run_app_server(tmp_path, command, PYTHONPATH=str(tmp_path), LOOKUP_LOG=str(lookup_log)) as (base_url, _):
        assert request_websocket(base_url, "localhost", "other.test") == 403
        assert request_websocket(base_url, "rebound.test", "rebound.test") == 403
        assert request_websocket(base_url, allowed_host, allowed_host) == 101
    assert not lookup_log.exists()


@pytest.mark.parametrize(
    "adapters",
    [
        {"VMware Network Adapter VMnet8": "192.168.10.1", "vEthernet (WSL)": "172.20.0.1", "Wi-Fi": "192.168.20.57"},
        {"VirtualBox Host-Only Network": "192.168.56.1", "WLAN": "192.168.20.57"},
        {"Ethernet 2": "10.0.5.5 0A-00-27-00-00-0C", "Ethernet": "192.168.20.57"},
        {"Local Area Connection* 2": "192.168.137.1", "无线网络": "192.168.20.57"},
        {"bridge100": "192.168.2.1", "vmenet0": "10.2.0.4", "utun3": "10.8.0.2", "en1": "192.168.20.57"},
        {"docker0": "172.17.0.1", "enp3s0": "10.0.0.9", "wlp2s0": "192.168.20.57"},
    ],
)
def test_lan_address_prefers_the_physical_adapter(monkeypatch, adapters):
    def list_entries(addresses):
        pairs = zip((socket.AF_INET, psutil.AF_LINK), addresses.split(), strict=False)
        return [SimpleNamespace(family=family, address=address) for family, address in pairs]

    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {name: list_entries(text) for name, text in adapters.items()})
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(adapters, SimpleNamespace(isup=True)))
    assert find_lan_address() == "192.168.20.57"
