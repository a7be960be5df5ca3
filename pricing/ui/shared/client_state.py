"""Per-client state that is not in the URL: agents, games in progress, small studies and a sales log.

Streamlit discards a session on reload and some time after a disconnect. This state is stored separately,
in server memory, under a random token that the browser holds in a cookie.
"""

import re
import secrets
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache, TTLCache
from streamlit import runtime

from pricing.game.season import Game
from pricing.model.scenario import Scenario
from pricing.rl.storage import StoredAgent
from pricing.runs.pool import Job
from pricing.runs.results import TrainedMethod
from pricing.study.grid import Grid
from pricing.tabular_io.layout import MAX_BYTES
from pricing.ui.shared.links import USER_AGENT_PREFIX
from pricing.utils.errors import InputError

CLIENT_COOKIE = "pricing_visitor"
CLIENT_TTL_SECONDS, MAX_CLIENTS = 24 * 3600, 5000
MAX_AGENTS, MAX_GAMES, MAX_LARGE_SCENARIOS, MAX_LESSONS = 12, 50, 20, 30


class UserAgent(NamedTuple):
    label: str
    stored: StoredAgent | TrainedMethod
    provenance: str  # a sentence for display


class UploadedLog(NamedTuple):
    name: str
    content: bytes
    choices: dict[str, str]  # parsing and fitting options, by control name


@dataclass
class Training:
    id: str  # of its agent
    label: str
    method: str
    scenario: Scenario
    episodes: int
    job: Job
    key: tuple[object, ...]  # equal keys produce equal agents
    control_name: str  # the control that started it and displays any failure
    collected: bool = False
    select_when_done: bool = True  # whether its agent is added to the selected methods


@dataclass
class ClientState:
    token: str
    agents: dict[str, UserAgent] = field(default_factory=dict)  # by id
    trainings: list[Training] = field(default_factory=list)
    studies: dict[str, tuple[Grid, Job]] = field(default_factory=dict)
    games: dict[tuple[str, int], Game] = field(default_factory=dict)
    large_scenarios: LRUCache[str, Scenario] = field(default_factory=lambda: LRUCache(MAX_LARGE_SCENARIOS))
    lessons: deque[bytes] = field(default_factory=lambda: deque(maxlen=MAX_LESSONS))  # file contents
    created_agent_count: int = 0
    session_ids: frozenset[str] = frozenset()  # one Streamlit session per browser tab

    @property
    def uploaded_log(self) -> UploadedLog | None:
        with _lock:
            return _uploaded_logs.get(self.token)

    @uploaded_log.setter
    def uploaded_log(self, upload: UploadedLog | None) -> None:
        with _lock:
            if upload:
                _uploaded_logs[self.token] = upload
            else:
                _uploaded_logs.pop(self.token, None)

    def register_session(self, session_id: str) -> None:
        self.session_ids = frozenset({session_id, *filter(_is_session_active, self.session_ids)})

    def is_connected(self) -> bool:
        return any(map(_is_session_active, self.session_ids))

    def allocate_agent_id(self, title: str) -> tuple[str, str]:
        """Return a new agent's id and label. The id is random, so a link never matches another client's agent."""
        if len(self.agents) + sum(training.job.is_active for training in self.trainings) >= MAX_AGENTS:
            raise InputError(f"You can keep {MAX_AGENTS} agents. Remove one on the Train page first.")
        self.created_agent_count += 1
        return USER_AGENT_PREFIX + secrets.token_hex(4), f"{title} #{self.created_agent_count}"

    def delete_agent(self, agent_id: str) -> None:
        self.agents.pop(agent_id, None)
        self.trainings = [training for training in self.trainings if training.id != agent_id]

    def get_game(self, scenario: Scenario, season: int) -> Game:
        """Return the game for `scenario` and `season`, creating it if needed. Undoing an edit restores it."""
        key = scenario.fingerprint, season
        if key not in self.games and len(self.games) >= MAX_GAMES:
            # Evict the oldest unstarted game, or else the oldest game.
            del self.games[
                min(self.games, key=lambda other: bool(self.games[other].turns or self.games[other].discarded_turns))
            ]
        game = self.games.setdefault(key, Game(scenario, season))
        game.scenario = scenario  # its names may have changed
        return game


def _is_session_active(session_id: str) -> bool:
    return not runtime.exists() or bool(runtime.get_instance().is_active_session(session_id))


_client_states: TTLCache[str, ClientState] = TTLCache(MAX_CLIENTS, CLIENT_TTL_SECONDS)
# Keyed by client token. All files together take at most MAX_BYTES, with LRU eviction.
_uploaded_logs: TTLCache[str, UploadedLog] = TTLCache(
    MAX_BYTES, CLIENT_TTL_SECONDS, getsizeof=lambda log: len(log.content)
)
_lock = threading.Lock()


def get_client_state(token: str | None) -> ClientState:
    """Return the state for `token`, creating it if needed, and renew its TTL."""
    if not (isinstance(token, str) and re.fullmatch(r"[0-9a-f]{32}", token)):
        token = secrets.token_hex(16)
    with _lock:
        client_state = _client_states[token] = _client_states.get(token) or ClientState(token)
    return client_state
