"""The history in SQLite. It has a file of its own, so its writes never keep a lesson waiting."""

import shutil
import sqlite3
import struct
from collections import Counter
from collections.abc import Sequence

from bayesmilter.store.history_contract import (
    EVERY_ROW,
    TABLES,
    Counts,
    Found,
    HistoryStore,
    Row,
    Table,
)
from bayesmilter.store.sqlite_database import TEMPORARY, VALUE_AS_BYTES, Database

_SIZES = -1  # the sheet that counts each table's bytes
_ROWS_AT_ONCE = 300
_FREE_DISK_BYTES = 500e6  # are left for lessons, and for the mail queue

SCHEMA = (
    "PRAGMA auto_vacuum = FULL",
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",
    "PRAGMA secure_delete = ON",
    *(
        f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, terms BLOB, value BLOB)"
        for table in TABLES
    ),
    *(
        f"CREATE TABLE IF NOT EXISTS {table}_index "
        "(term INTEGER, id INTEGER, PRIMARY KEY (term, id)) WITHOUT ROWID"
        for table in TABLES
    ),
    "CREATE TABLE IF NOT EXISTS counters "
    "(sheet INTEGER, name TEXT, count INTEGER, PRIMARY KEY (sheet, name)) WITHOUT ROWID",
)


class SqliteHistory(HistoryStore):
    def __init__(self, file: Database) -> None:
        self._file = file

    def add(self, table: Table, rows: Sequence[Row], seconds: int) -> None:
        with self._file.transaction() as database:
            known = f"SELECT 1 FROM {table} WHERE id = ?"
            if not rows or database.execute(known, (rows[0].id,)).fetchone():
                return
            stored = [(r.id, struct.pack(f"<{len(r.terms)}I", *r.terms), r.value) for r in rows]
            _insert(database, f"INSERT OR IGNORE INTO {table} VALUES {{}}", stored)
            places = [(term, row.id) for row in rows for term in row.terms]
            _insert(database, f"INSERT OR IGNORE INTO {table}_index VALUES {{}}", places)
            counts = Counter([name for row in rows for name in row.counts])
            counts[_SIZES, table] = sum(_size(terms, value) for _, terms, value in stored)
            _count(database, counts)

    def newest(self, table: Table, terms: Sequence[int], ids: range, most: int) -> Found:
        latest = "id >= :start AND id < :stop ORDER BY id DESC LIMIT :most"
        of_all = f"SELECT id, {VALUE_AS_BYTES} FROM {table} WHERE {latest}"
        of_one = (
            f"SELECT id, {VALUE_AS_BYTES} FROM {table}_index JOIN {table} USING (id) "
            f"WHERE term = :term AND {latest}"
        )
        found: dict[int, bytes] = {}
        with self._file.transaction("DEFERRED") as database:
            for term in terms:
                given = {"term": term, "start": ids.start, "stop": ids.stop, "most": most}
                found.update(database.execute(of_all if term == EVERY_ROW else of_one, given))
        return sorted(found.items(), reverse=True)[:most]

    def change(self, id_: int, expected: bytes, value: bytes, counts: Counts) -> bool:
        update = "UPDATE entries SET value = ? WHERE id = ? AND value = ?"
        with self._file.transaction() as database:
            if not database.execute(update, (value, id_, expected)).rowcount:
                return False
            growth = _size(b"", value) - _size(b"", expected)
            _count(database, {**counts, (_SIZES, "entries"): growth})
            return True

    def remove(self, table: Table, ids: Sequence[int]) -> None:
        delete = f"DELETE FROM {table} WHERE id = ? RETURNING terms, {VALUE_AS_BYTES}"
        with self._file.transaction() as database:
            places, size = [], 0
            for id_ in ids:
                for terms, value in database.execute(delete, (id_,)).fetchall():
                    places += [(term, id_) for [term] in struct.iter_unpack("<I", terms)]
                    size += _size(terms, value)
            database.executemany(f"DELETE FROM {table}_index WHERE term = ? AND id = ?", places)
            _count(database, {(_SIZES, table): -size})

    def oldest(self, table: Table, below: int, most: int) -> list[int]:
        query = f"SELECT id FROM {table} WHERE id < ? ORDER BY id LIMIT ?"
        with self._file.connected() as database:
            return [id_ for [id_] in database.execute(query, (below, most))]

    def size(self, table: Table) -> int:
        return self.counters(_SIZES).get(table, 0)

    def room(self) -> float:
        with self._file.connected():
            if self._file.path == TEMPORARY:
                return float("inf")
            disk = shutil.disk_usage(self._file.path)
        return disk.free - min(_FREE_DISK_BYTES, disk.total / 4)

    def counters(self, sheet: int) -> dict[str, int]:
        with self._file.connected() as database:
            query = "SELECT name, coalesce(CAST(count AS INTEGER), 0) FROM counters WHERE sheet = ?"
            return dict(database.execute(query, (sheet,)))

    def counters_in(self, sheet: int) -> int:
        with self._file.connected() as database:
            query = "SELECT count(*) FROM counters WHERE sheet = ?"
            return int(database.execute(query, (sheet,)).fetchone()[0])

    def remove_counters(self, sheet: int, names: Sequence[str]) -> None:
        with self._file.transaction() as database:
            delete = "DELETE FROM counters WHERE sheet = ? AND name = ?"
            database.executemany(delete, [(sheet, name) for name in names])

    def remove_sheets(self, sheets: Sequence[int]) -> None:
        with self._file.transaction() as database:
            database.executemany("DELETE FROM counters WHERE sheet = ?", zip(sheets, strict=True))

    def wipe(self) -> None:
        self._file.flush()


def _size(terms: bytes, value: bytes) -> int:
    return len(value) * 9 // 8 + 8 * len(terms) + 20


def _count(database: sqlite3.Connection, counts: Counts) -> None:
    add = "ON CONFLICT (sheet, name) DO UPDATE SET count = count + excluded.count"
    rows = [(*key, count) for key, count in counts.items()]
    _insert(database, f"INSERT INTO counters VALUES {{}} {add}", rows)


def _insert(database: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """Many rows in one step. After each, this thread has to win the GIL back from a busy worker."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        page = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(page[0]))})"] * len(page))
        database.execute(statement.format(marks), [value for row in page for value in row])
