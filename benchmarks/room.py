"""`pricing class` on loopback, with the projector open in Chromium, on Env 2 with its demand varied.

In each of ten turns, every student moves at a random moment within five seconds. Phones speak plain HTTP and
poll once a second, as real ones do. They run on the server's two cores.
"""

import http.client
import json
import os
import random
import re
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.timing import ResultRow, format_duration
from tests.helpers.browser_driver import (
    CLASS_COMMAND,
    click_and_wait,
    get_host_url,
    launch_chromium,
    open_in_new_context,
    run_app_server,
)

TURN_COUNT, MOVE_WINDOW_SECONDS = 10, 5


class PlayerClient:
    def __init__(self, base_url: str, code: str, player_index: int) -> None:
        self.connection, self.code = http.client.HTTPConnection(base_url.removeprefix("http://"), timeout=60), code
        self.rng, self.cookie, self.version = random.Random(player_index), "", ""
        self.send_request("/join/player", {"code": code, "name": f"Student {player_index}"})
        # Each entry is a move's turn, request time and response time.
        self.moves: list[tuple[int, float, float]] = []

    def send_request(self, path: str, body: Any = None) -> None:
        headers = {"Content-Type": "application/json", "Cookie": self.cookie}
        self.connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = self.connection.getresponse()
        self.cookie, self.version = (
            (response.getheader("Set-Cookie") or self.cookie).split(";")[0],
            json.load(response)["version"],
        )
        assert response.status == 200

    def poll_until(self, deadline: float) -> None:
        while (remaining_seconds := deadline - time.time()) > 0:
            time.sleep(min(remaining_seconds, 1))
            if remaining_seconds > 1:
                self.send_request(f"/join/view?code={self.code}&version={self.version}")

    def play_season(self, start_time: float) -> None:
        self.connection.close()  # The idle connection may have timed out.
        for turn in range(TURN_COUNT):
            self.poll_until(start_time + turn * (MOVE_WINDOW_SECONDS + 2.5) + self.rng.uniform(0, MOVE_WINDOW_SECONDS))
            # Use high prices, because a turn does not wait for players who have sold out.
            request_time, move = time.time(), {"turn": turn, "action": self.rng.choices(range(13, 16), k=2)}
            self.send_request(f"/join/{self.code}/move", move)
            self.moves.append((turn, request_time, time.time()))
            if self.rng.random() < 0.1:
                self.send_request(f"/join/{self.code}/move", move)  # Simulate a duplicate submission.


_STATUS_RECORDER_SCRIPT = """() => {
    window.seen = [];
    setInterval(() => seen.push([Date.now() / 1000, document.querySelector('.room h2')?.innerText ?? '']), 50);
}"""


def _parse_move_count(status: str, student_count: int) -> int:
    if match := re.search(r"Period (\d+) of \d+ · (\d+) of", status):
        return (int(match[1]) - 1) * student_count + int(match[2])
    return TURN_COUNT * student_count * status.startswith("All")


def _measure_class(browser: Any, directory: Path, student_count: int) -> Iterator[ResultRow]:
    with run_app_server(directory, CLASS_COMMAND) as (base_url, process):
        host, get_memory_info = (
            open_in_new_context(browser, get_host_url(base_url, directory)),
            psutil.Process(process.pid).memory_info,
        )
        click_and_wait(host, "Open a room")
        code = host.locator(".room .code").inner_text()
        clients = [PlayerClient(base_url, code, player_index) for player_index in range(student_count)]
        click_and_wait(host, "Start")
        host.evaluate(_STATUS_RECORDER_SCRIPT)
        start_time, peak_bytes = time.time(), 0
        with ThreadPoolExecutor(student_count) as executor:
            futures = [executor.submit(client.play_season, start_time) for client in clients]
            while not all(future.done() for future in futures):
                host.wait_for_timeout(250)
                peak_bytes = max(peak_bytes, get_memory_info().rss)
        for future in futures:
            future.result()
        host.get_by_text("have finished").wait_for()
        times, statuses = zip(*host.evaluate("new Promise(done => setTimeout(() => done(seen), 200))"), strict=True)
        reveal_start_time = time.perf_counter()
        host.get_by_role("button", name="Reveal").first.click()
        host.get_by_text("costliest common mistake").wait_for()
        reveal_latency, peak_bytes = time.perf_counter() - reveal_start_time, max(peak_bytes, get_memory_info().rss)
        host.context.close()
    with closing(sqlite3.connect(directory / "data" / "rooms.sqlite")) as connection:
        (stored_move_count,) = connection.execute(
            "SELECT count(*) FROM moves JOIN seats ON id = seat WHERE method IS NULL AND NOT missed"
        ).fetchone()
    _, request_times, response_times = np.array([move for client in clients for move in client.moves]).T
    displayed_move_counts = np.maximum.accumulate([_parse_move_count(status, student_count) for status in statuses])
    lag = np.array(times)[np.searchsorted(displayed_move_counts, np.arange(1, len(request_times) + 1))] - np.sort(
        response_times
    )
    median, p95 = np.quantile(response_times - request_times, [0.5, 0.95])
    yield (
        f"{student_count} students: a move",
        f"median {format_duration(median)}; 95% within {format_duration(p95)}; "
        f"slowest {format_duration((response_times - request_times).max())}",
    )
    yield (
        "The board behind a move; the reveal",
        f"at most {format_duration(lag.max())}; {format_duration(reveal_latency)}",
    )
    yield (
        "Moves on disk; the server's memory",
        f"{stored_move_count:,} of {len(request_times):,}; at most {peak_bytes / 1e6:.0f} MB",
    )


def measure() -> Iterator[ResultRow]:
    with launch_chromium(optimize_scripts=True) as browser:
        for student_count in (100, 300):
            yield from _measure_class(browser, Path(os.environ["PRICING_CACHE"]) / str(student_count), student_count)
