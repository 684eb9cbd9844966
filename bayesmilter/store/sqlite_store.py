"""The embedded store: one SQLite file that many processes can share, and one for the history."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from bayesmilter.store import sqlite_history
from bayesmilter.store.contract import Contents, Store
from bayesmilter.store.sqlite_database import TEMPORARY, VALUE_AS_BYTES, Database

_TABLES = ("state", "lessons", "journal", "notes", "people")
_SCHEMA = (
    "PRAGMA page_size = 16384",
    "PRAGMA journal_mode = WAL",
    *(f"CREATE TABLE IF NOT EXISTS {name} (key BLOB PRIMARY KEY, value BLOB)" for name in _TABLES),
    "CREATE TABLE IF NOT EXISTS people_changes (number INTEGER PRIMARY KEY, key BLOB UNIQUE)",
    "CREATE TABLE IF NOT EXISTS daemons (key BLOB PRIMARY KEY, value BLOB, until REAL)",
)
_HEAD, _SNAPSHOT = b"head", b"snapshot"
_PAGE = 250
_PROBE_BYTES = 64 << 10


class SqliteStore(Store):
    def __init__(self, path: Path, timeout: float, state_folder: Path | None = None) -> None:
        self.name = str(path)
        self._file = Database(path, _SCHEMA, timeout, state_folder)
        beside = path if path == TEMPORARY else Path(f"{path}.history")
        self._history_file = Database(beside, sqlite_history.SCHEMA, timeout, state_folder)
        self.history = sqlite_history.SqliteHistory(self._history_file)

    def head(self) -> bytes:
        return self._get("state", _HEAD) or b""

    def lessons(self, identities: Sequence[bytes]) -> list[bytes | None]:
        with self._file.transaction("DEFERRED"):
            return [self._get("lessons", identity) for identity in identities]

    def has_lessons(self) -> bool:
        with self._file.connected() as database:
            return database.execute("SELECT 1 FROM lessons LIMIT 1").fetchone() is not None

    def scan_lessons(self) -> Iterator[tuple[bytes, bytes]]:
        return self._scan("lessons")

    def commit(
        self,
        expected: bytes,
        head: bytes,
        lessons: dict[bytes, bytes | None],
        number: int,
        entry: bytes,
    ) -> bool:
        with self._file.transaction():
            if self.head() != expected:
                return False
            self._put("lessons", lessons)
            self._put("journal", {b"%d" % number: entry})
            self._put("state", {_HEAD: head})
            return True

    def entry(self, number: int) -> bytes | None:
        return self._get("journal", b"%d" % number)

    def snapshot(self) -> bytes:
        return self._get("state", _SNAPSHOT) or b""

    def publish(self, expected: bytes, head: bytes, snapshot: bytes, obsolete: range) -> bool:
        with self._file.transaction():
            if self.head() != expected:
                return False
            self._put("journal", {b"%d" % number: None for number in obsolete})
            self._put("state", {_HEAD: head, _SNAPSHOT: snapshot})
            return True

    def note(self, key: bytes) -> bytes:
        return self._get("notes", key) or b""

    def put_note(self, key: bytes, expected: bytes, value: bytes) -> bool:
        with self._file.transaction():
            if self.note(key) != expected:
                return False
            self._put("notes", {key: value})
            return True

    def scan_notes(self) -> Iterator[tuple[bytes, bytes]]:
        return self._scan("notes")

    def people(self, keys: Sequence[bytes]) -> list[bytes]:
        with self._file.transaction("DEFERRED"):
            return [self._get("people", key) or b"" for key in keys]

    def put_people(self, changes: Mapping[bytes, tuple[bytes, bytes]]) -> bool:
        with self._file.transaction() as database:
            if any((self._get("people", key) or b"") != old for key, (old, _) in changes.items()):
                return False
            self._put("people", {key: new or None for key, (_, new) in changes.items()})
            [last] = database.execute("SELECT max(number) FROM people_changes").fetchone()
            numbered = enumerate(changes, max((last or 0) + 1, time.time_ns() // 1_000_000))
            database.executemany("REPLACE INTO people_changes VALUES (?, ?)", numbered)
            return True

    def people_changes(self, shard: int, since: int | None) -> list[tuple[int, bytes]]:
        first = "coalesce(?, (SELECT max(number) FROM people_changes))"
        query = f"SELECT number, key FROM people_changes WHERE number >= {first} ORDER BY number"
        with self._file.connected() as database:
            return database.execute(query, (since,)).fetchall()

    def scan_people(self, letter: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return takewhile(lambda row: row[0].startswith(letter), self._scan("people", letter))

    def announce(self, daemon: bytes, news: bytes, seconds: float) -> dict[bytes, bytes]:
        with self._file.transaction() as database:
            now = time.time()
            database.execute("DELETE FROM daemons WHERE until < ?", (now,))
            database.execute("REPLACE INTO daemons VALUES (?, ?, ?)", (daemon, news, now + seconds))
        return self.announcements()

    def announcements(self) -> dict[bytes, bytes]:
        with self._file.connected() as database:
            return dict(
                database.execute("SELECT key, value FROM daemons WHERE until > ?", [time.time()])
            )

    def replace(self, expected: bytes, contents: Contents) -> bool:
        with self._file.transaction() as database:
            if self.head() != expected:
                return False
            for table in (*_TABLES, "people_changes"):
                database.execute(f"DELETE FROM {table}")
            for table in ("lessons", "notes", "people"):
                database.executemany(
                    f"REPLACE INTO {table} VALUES (?, ?)", getattr(contents, table)
                )
            self._put("state", {_HEAD: contents.head, _SNAPSHOT: contents.snapshot})
            return True

    def probe_write(self) -> None:
        # One commit would free the pages before they are written, so a full disk would pass.
        for value in (bytes(_PROBE_BYTES), None):
            with self._file.transaction():
                self._put("state", {b"write-probe": value})

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()
        self._history_file.close()

    def _scan(self, table: str, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        query = f"SELECT key, {VALUE_AS_BYTES} FROM {table} WHERE key > ? ORDER BY key LIMIT ?"
        while True:
            with self._file.connected() as database:
                page = database.execute(query, (after, _PAGE)).fetchall()
            if not page:
                return
            yield from page
            after = page[-1][0]

    def _get(self, table: str, key: bytes) -> bytes | None:
        with self._file.connected() as database:
            query = f"SELECT {VALUE_AS_BYTES} FROM {table} WHERE key = ?"
            row = database.execute(query, (key,)).fetchone()
        return row[0] if row else None

    def _put(self, table: str, values: Mapping[bytes, bytes | None]) -> None:
        with self._file.connected() as database:
            gone = [(key,) for key, value in values.items() if value is None]
            database.executemany(f"DELETE FROM {table} WHERE key = ?", gone)
            kept = [item for item in values.items() if item[1] is not None]
            database.executemany(f"REPLACE INTO {table} VALUES (?, ?)", kept)
