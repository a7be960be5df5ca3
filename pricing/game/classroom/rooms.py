"""The registry of one server's rooms, with the host key and the limits on guests."""

import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, TTLCache
from filelock import FileLock, Timeout

from pricing.game.classroom import setup
from pricing.game.classroom.grading import Grader
from pricing.game.classroom.room import Room, hash_token
from pricing.game.classroom.setup import Settings
from pricing.game.classroom.store import Store
from pricing.model.files import to_toml
from pricing.model.scenario import Scenario
from pricing.runs.results import Result
from pricing.utils.errors import InputError

HOST_COOKIE = "pricing_host"
# The alphabet omits vowels, so that a code is never a word, and letters that are easily confused.
CODE_ALPHABET, CODE_LENGTH = "BCDFGHJKMNPQRSTVWXZ", 5
MAX_ROOMS, MAX_LOADED_ROOMS, MAX_GRADERS = 200, 30, 6
# The limit is high because a whole class behind NAT shares one IP address.
MAX_WRONG_CODES, WRONG_CODE_WINDOW_SECONDS = 100, 60
MAX_GUEST_UPLOAD_MB = 1


class RoomNotFoundError(InputError):
    pass


class RoomSummary(NamedTuple):
    code: str
    name: str
    opened: str
    phase: str
    players: int


class Rooms:
    def __init__(self, directory: Path, public_url: str = "") -> None:
        """Open and lock the database in `directory`. `public_url` is the server URL that students enter."""
        self.public_url, self.guests_may_compute = public_url, False
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._directory_lock = FileLock(directory / "rooms.lock", timeout=0, thread_local=False).acquire()
        except Timeout:
            raise InputError(f"Another `pricing class` is serving the rooms in '{directory}'. Stop it first.") from None
        except OSError as error:
            raise InputError(f"Cannot keep rooms in '{directory}': {error.strerror}.") from None
        self._store, self._lock = Store(directory / "rooms.sqlite"), threading.RLock()
        self.host_key: str = self._store.fetch_rows("SELECT key FROM host")[0][0]
        self._room_cache: LRUCache[str, Room] = LRUCache(MAX_LOADED_ROOMS)
        self._graders: LRUCache[str, Grader] = LRUCache(MAX_GRADERS)
        self._wrong_code_counts: TTLCache[str, list[int]] = TTLCache(10_000, WRONG_CODE_WINDOW_SECONDS)

    def close(self) -> None:
        self._store.connection.close()
        self._directory_lock.lock.release()

    def is_host(self, key: str | None) -> bool:
        return secrets.compare_digest(str(key).encode(errors="replace"), self.host_key.encode())

    def create_room(
        self,
        scenario: Scenario,
        settings: Settings,
        run_custom_methods: Callable[[Scenario], list[Result]] = lambda _: [],
        on_failure: Callable[[str], object] = print,
    ) -> str:
        """Create a room and return its code. Solving and training take seconds and run outside the lock.

        `run_custom_methods` runs the host's methods on the room's scenario, after any perturbation.
        `on_failure` receives a message for each method that then fails to play.
        """
        setup.check_playable(scenario, settings)
        if len(self.list_rooms()) >= MAX_ROOMS:
            raise InputError(f"There are {MAX_ROOMS} rooms already. Delete one first.")
        room_scenario = setup.perturb_scenario(scenario) if settings.varied else scenario
        agent = setup.load_or_train_agent(room_scenario)
        results = [*setup.run_room_methods(room_scenario, agent), *run_custom_methods(room_scenario)]
        with self._lock, self._store.connection:
            existing_codes, code = {room.code for room in self.list_rooms()}, ""
            while not code or code in existing_codes:
                code = "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_LENGTH))
            self._store.execute_statement(
                "INSERT INTO rooms (code, name, opened, scenario, settings, seed, agent) VALUES (?, ?, ?, ?, ?, ?, ?)",
                code, scenario.name or "A market", f"{datetime.now():%Y-%m-%d %H:%M}", to_toml(room_scenario),
                settings.model_dump_json(), str(secrets.randbits(128)), agent,
            )  # fmt: skip
            for failure in Room(self._store, code).add_method_players(results):
                on_failure(failure)
            self._graders[code] = Grader(room_scenario, agent, results)
        return code

    def list_rooms(self) -> list[RoomSummary]:
        """Return a summary of each room, newest first."""
        player_count_query = "SELECT count(*) FROM seats WHERE room = code AND method IS NULL"
        with self._lock:
            rows = self._store.fetch_rows(
                f"SELECT code, name, opened, phase, ({player_count_query}) FROM rooms ORDER BY rowid DESC"
            )
        return [RoomSummary(*row) for row in rows]

    def delete_room(self, code: str) -> None:
        with self._lock:
            with self._store.connection:
                self._store.execute_statement("DELETE FROM rooms WHERE code = ?", code)
            self._store.purge_log()
            self._room_cache.pop(code, None)
            self._graders.pop(code, None)

    @contextmanager
    def lock_room(self, code: str) -> Iterator[Room]:
        """Yield the room with the lock held, after ending its turn if that is due."""
        with self._lock:
            if code not in self._room_cache:
                if not self._store.fetch_rows("SELECT 1 FROM rooms WHERE code = ?", code):
                    raise RoomNotFoundError("There is no room with that code.")
                self._room_cache[code] = Room(self._store, code)
            try:
                self._room_cache[code].end_turn_if_due()
                yield self._room_cache[code]
            except sqlite3.Error as error:
                # The cached room has uncommitted changes, so it is evicted and later reloaded from the database.
                del self._room_cache[code]
                raise InputError(f"That could not be saved: {error}. Try again.") from None

    def has_player(self, code: str, token: str) -> bool:
        """Return whether `token` belongs to a player of room `code`, without loading the room."""
        with self._lock:
            return bool(
                self._store.fetch_rows("SELECT 1 FROM seats WHERE room = ? AND token = ?", code, hash_token(token))
            )

    def get_grader(self, room: Room) -> Grader:
        with self._lock:
            if room.code not in self._graders:
                self._graders[room.code] = Grader(room.scenario, room.agent)
            return self._graders[room.code]

    def can_attempt_join(self, client_ip: str) -> bool:
        with self._lock:
            return self._wrong_code_counts.get(client_ip, [0])[0] < MAX_WRONG_CODES

    def record_wrong_code(self, client_ip: str) -> None:
        """Increment the count in place, so that its TTL runs from the first wrong code."""
        with self._lock:
            self._wrong_code_counts.setdefault(client_ip, [0])[0] += 1
