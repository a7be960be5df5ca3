"""SQLite storage for rooms. A change is committed before any client is notified of it.

A move stores its sales as well as its prices, so a room loads unchanged if a later release samples differently.
"""

import secrets
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pricing.utils.errors import InputError

SCHEMA_VERSION = 1
Move = tuple[int, int, str, str, int]  # a row of `moves`
_SCHEMA = f"""
BEGIN;
CREATE TABLE host (key TEXT NOT NULL);
CREATE TABLE rooms (
    code TEXT PRIMARY KEY, name TEXT NOT NULL, opened TEXT NOT NULL,
    scenario TEXT NOT NULL, settings TEXT NOT NULL, seed TEXT NOT NULL, agent BLOB,
    phase TEXT NOT NULL DEFAULT 'lobby', turn INTEGER NOT NULL DEFAULT 0, door_open INTEGER NOT NULL DEFAULT 1
);
CREATE TABLE seats (
    id INTEGER PRIMARY KEY AUTOINCREMENT, room TEXT NOT NULL REFERENCES rooms ON DELETE CASCADE,
    name TEXT NOT NULL, method TEXT, token TEXT
);
CREATE INDEX seats_by_token ON seats (room, token);
CREATE TABLE moves (
    seat INTEGER NOT NULL REFERENCES seats ON DELETE CASCADE, turn INTEGER NOT NULL,
    choice TEXT NOT NULL, sold TEXT NOT NULL, missed INTEGER NOT NULL,
    PRIMARY KEY (seat, turn)
) WITHOUT ROWID;
PRAGMA user_version = {SCHEMA_VERSION};
"""


class Store:
    """The rooms database. Callers must hold a lock. `with store.connection:` delimits a transaction."""

    def __init__(self, path: Path) -> None:
        try:
            # The mode is owner-only, because the file holds the host key and the seeds.
            path.touch(0o600)
            self.connection = connection = sqlite3.connect(path, check_same_thread=False)
            connection.row_factory = sqlite3.Row
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > SCHEMA_VERSION:
                raise InputError(f"'{path}' holds rooms of version {version}, and needs a newer release.")
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")
            if not version:
                connection.executescript(f"{_SCHEMA} INSERT INTO host VALUES ('{secrets.token_urlsafe(24)}'); COMMIT;")
            self.purge_log()  # a crash may have come between a deletion and its purge
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot open the rooms in '{path}': {error}. It is left as it is.") from None

    def fetch_rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        return self.connection.execute(query, values).fetchall()

    def execute_statement(self, statement: str, *values: Any) -> int:
        """Execute `statement` and return the id of the last inserted row."""
        return self.connection.execute(statement, values).lastrowid or 0

    def purge_log(self) -> None:
        """Empty the write-ahead log, whose old pages still hold deleted names. Call it outside a transaction."""
        self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def add_moves(self, moves: Iterable[Move]) -> None:
        self.connection.executemany("INSERT INTO moves VALUES (?, ?, ?, ?, ?)", moves)
