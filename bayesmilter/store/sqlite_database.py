"""One SQLite file that many processes and threads can share. It is opened when first used."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bayesmilter.errors import ConfigError, StoreError

TEMPORARY = Path(":temporary:")  # in memory, and past a few megabytes in a nameless file
# SQLite does not enforce column types, so a manual edit can leave text, a number or NULL.
VALUE_AS_BYTES = "coalesce(CAST(value AS BLOB), x'')"

_LEAST_BUSY_WAIT = 30.0  # SQLite's lock is not fair, so one of ten learners can wait a while


class Database:
    def __init__(
        self, path: Path, schema: Sequence[str], timeout: float, state_folder: Path | None
    ) -> None:
        self.path = path
        self._schema = schema
        self._state_folder = state_folder
        self._timeout = max(timeout, _LEAST_BUSY_WAIT)
        self._lock = threading.RLock()
        self._database: sqlite3.Connection | None = None

    def flush(self) -> None:
        if self._database or self.path.exists():
            with self.connected() as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._disconnect()

    def close(self) -> None:
        # SQLite itself does this only for the last connection, and a daemon may hold others.
        if self._database and self._database.total_changes:
            self.flush()
        self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
                self._database = None

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self.connected() as database, database:
            database.execute(f"BEGIN {kind}")
            yield database

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._database = self._database or self._connect()
                yield self._database
            except sqlite3.Error as error:
                error_name = getattr(error, "sqlite_errorname", "")
                is_bad_history = error_name == "SQLITE_NOTADB" and self.path.suffix == ".history"
                if error_name.startswith("SQLITE_CORRUPT") or is_bad_history:
                    raise ConfigError(
                        f"{self.path} is corrupt; stop the daemon, move the file away, and, "
                        "unless it is the history, run `bayesmilter restore` on a dump"
                    ) from None
                if error_name == "SQLITE_NOTADB":
                    raise ConfigError(
                        f"{self.path} is not a store; correct the store URL"
                    ) from None
                raise StoreError(
                    f"cannot use {self.path}: {error}; check for a full disk, and its owner"
                ) from None

    def _connect(self) -> sqlite3.Connection:
        if self.path == TEMPORARY:
            return self._open()
        try:
            if not self.path.parent.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self._give_to_daemon(self.path.parent, self._state_folder)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                # Switching a new file to WAL does not wait for other processes, so take turns.
                fcntl.flock(folder, fcntl.LOCK_EX)
                if not self.path.exists():
                    self.path.touch(mode=0o600, exist_ok=False)
                    self._give_to_daemon(self.path, self.path.parent)
                return self._open()
            finally:
                os.close(folder)
        except OSError as error:
            raise ConfigError(
                f"cannot open {self.path}: {error.strerror}; run this as root, "
                "or choose another place with --store"
            ) from None

    @staticmethod
    def _give_to_daemon(made: Path, its_folder: Path | None) -> None:
        """What root makes goes to the owner of that folder. SQLite does so for its side files."""
        if os.geteuid() == 0 and its_folder and its_folder.exists():
            owner = its_folder.stat()
            os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _open(self) -> sqlite3.Connection:
        name = "" if self.path == TEMPORARY else self.path
        database = sqlite3.connect(
            name,
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=32,
        )
        try:
            for statement in (*self._schema, "PRAGMA journal_size_limit = 8388608"):
                database.execute(statement)
        except sqlite3.Error:
            database.close()
            raise
        return database
