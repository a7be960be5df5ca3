"""On a real loopback server, thirty clients each move a slider about every ten seconds, while two of them train.

Clients use Streamlit's protocol without a browser. A move is a short drag: three frames, the frame of the released
value, whose time is the result, and then the rerun. A baseline (PRICING_BASELINE) without frames is timed by its rerun.
"""

import asyncio
import json
import os
import random
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import numpy as np
import psutil
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.asyncio.client import connect

import pricing
from benchmarks.timing import ResultRow, format_duration, format_ratio, get_checkouts
from pricing.ui.shared.links import Experiment, from_query, to_query
from tests.helpers.browser_driver import run_app_server

CLIENT_COUNT, TRAINING_CLIENT_COUNT, DURATION_SECONDS, MEAN_INTERVAL_SECONDS = 30, 2, 100, 10


class SimulatedClient:
    def __init__(self, client_index: int, socket: Any, base_url: str) -> None:
        self.base_url = base_url
        self.parts: dict[str, Any] = {}
        self.socket, self.is_training, self.name = (
            socket,
            client_index < TRAINING_CLIENT_COUNT,
            f"Visitor {client_index}",
        )
        scenario = pricing.with_value(pricing.load_scenario(f"env{2 + client_index % 3}"), ("name",), self.name)
        self.query, self.widget_ids, self.fragment_id, self.error_count = (
            urlencode(to_query(Experiment(scenario, ("optimal", "fitted-dp", "ppo")))),
            {},
            "",
            0,
        )

    async def rerun_script(self, *widget_states: WidgetState, fragment: str = "") -> float:
        request, start_time = BackMsg(), time.perf_counter()
        rerun = request.rerun_script
        rerun.query_string, rerun.page_name, rerun.fragment_id = self.query, "train" * self.is_training, fragment
        rerun.widget_states.widgets.extend(widget_states)
        self.fragment_id = fragment
        await self.socket.send(request.SerializeToString())
        while True:
            message = ForwardMsg.FromString(await asyncio.wait_for(self.socket.recv(), 60))
            message_type, element = message.WhichOneof("type"), message.delta.new_element
            if message_type == "script_finished" and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                return time.perf_counter() - start_time
            if message_type == "script_finished":
                self.fragment_id = ""
            self.fragment_id = message.auto_rerun.fragment_id or self.fragment_id
            self.query = message.page_info_changed.query_string or self.query
            self.error_count += element.HasField("exception")
            if element.HasField("bidi_component"):
                part = json.loads(element.bidi_component.json)
                self.parts[part["name"]] = part
            for widget in (element.slider, element.button):
                self.widget_ids[widget.label] = widget.id

    async def move_slider(self, rng: random.Random) -> float:
        mu, widget_state = round(rng.uniform(0, 20), 3), WidgetState(id=self.widget_ids["Penalty μ"])
        widget_state.double_array_value.data.append(mu)
        values = [mu * fraction for fraction in (0.25, 0.5, 0.75, 1)] if self.parts else []
        frame_latencies = [await asyncio.to_thread(self._request_frame, value) for value in values]
        rerun_latency = await self.rerun_script(widget_state)
        url_scenario = from_query(dict(parse_qsl(self.query))).scenario
        self.error_count += (url_scenario.name, url_scenario.targets[0].penalty) != (self.name, mu)
        return frame_latencies[-1] if frame_latencies else rerun_latency

    def _request_frame(self, penalty: float) -> float:
        part, start_time = self.parts["demand_curve"], time.perf_counter()
        key = next(key for key in part["sliders"] if key.startswith("target_0_penalty"))
        query = {"token": part["token"], "sliders": json.dumps({key: penalty}), "parts": ",".join(self.parts)}
        with urllib.request.urlopen(f"{self.base_url}/live-frame?{urlencode(query)}") as response:
            self.error_count += not json.load(response)["parts"]
        return time.perf_counter() - start_time

    async def train_until(self, deadline: float) -> None:
        """Start training and poll the learning curve twice a second, as the browser does, until `deadline`."""
        while time.monotonic() < deadline:
            if self.fragment_id:
                await self.rerun_script(fragment=self.fragment_id)
            else:
                episodes_state = WidgetState(id=self.widget_ids["Episodes"])
                episodes_state.string_array_value.data.append("100,000")
                await self.rerun_script(episodes_state, WidgetState(id=self.widget_ids["Train"], trigger_value=True))
                self.error_count += not self.fragment_id
            await asyncio.sleep(0.5)


async def _run_client(base_url: str, client_index: int, latencies: list[float]) -> int:
    rng, deadline = random.Random(client_index), time.monotonic() + DURATION_SECONDS
    await asyncio.sleep(rng.uniform(0, MEAN_INTERVAL_SECONDS))
    async with connect(
        f"{base_url.replace('http', 'ws')}/_stcore/stream", subprotocols=["streamlit"], max_size=None, proxy=None
    ) as socket:
        client = SimulatedClient(client_index, socket, base_url)
        await client.rerun_script()
        while time.monotonic() < deadline:
            interval = MEAN_INTERVAL_SECONDS * rng.uniform(0.5, 1.5)
            await (client.train_until(time.monotonic() + interval) if client.is_training else asyncio.sleep(interval))
            latencies.append(await client.move_slider(rng))
        return client.error_count


async def _measure_class(base_url: str, process: psutil.Process, latencies: list[float]) -> list[ResultRow]:
    all_clients, memory_samples = (
        asyncio.gather(*(_run_client(base_url, client_index, latencies) for client_index in range(CLIENT_COUNT))),
        [],
    )
    for _ in range(5):
        if (await asyncio.wait([all_clients], timeout=DURATION_SECONDS / 5))[0]:
            break
        memory_samples.append(f"{process.memory_info().rss / 1e6:.0f}")
    worker_bytes = sum(child.memory_info().rss for child in process.children())
    error_count, (median, p95) = sum(await all_clients), np.quantile(latencies, [0.5, 0.95])
    return [
        (
            f"{len(latencies)} updates on Env 2, 3 and 4",
            f"median {format_duration(median)}; 95% within {format_duration(p95)}; "
            f"slowest {format_duration(max(latencies))}",
        ),
        ("Errors, or another visitor's scenario", str(error_count)),
        (
            f"The server's memory every {DURATION_SECONDS // 5} s",
            f"{', '.join(memory_samples)} MB; its two workers {worker_bytes / 1e6:.0f} MB",
        ),
    ]


def measure() -> Iterator[ResultRow]:
    percentiles = []
    for index, checkout in enumerate(get_checkouts()):
        latencies: list[float] = []
        directory = Path(os.environ["PRICING_CACHE"]) / str(index)
        with run_app_server(directory, cwd=checkout, PYTHONPATH=str(checkout)) as (base_url, process):
            rows = asyncio.run(_measure_class(base_url, psutil.Process(process.pid), latencies))
        yield from ((f"Baseline: {case}" if index else case, result) for case, result in rows)
        percentiles.append(float(np.quantile(latencies, 0.95)))
    yield "95th percentile", format_ratio(*percentiles)
