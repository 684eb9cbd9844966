"""A process's view of the people's records, so that judging needs no round trip.

A daemon's processes share a file of them, and each holds in memory only what has changed since.
Without a file, all of them are in memory.
"""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bayesmilter.errors import CannotWriteError, StoreDamagedError
from bayesmilter.files import turn_at
from bayesmilter.people import facts, lists
from bayesmilter.people.facts import Fact
from bayesmilter.people.record_file import Cursor, RecordFile, write_records
from bayesmilter.store.contract import ALL_CHANGED, Store

log = logging.getLogger(__name__)

_PAGE = 100
_UNREADABLE = (OSError, ValueError, OverflowError)


class _Records:
    """As of one point in the store's changes. `epoch` is None unless they came from the store."""

    def __init__(self, epoch: str | None, cursor: Cursor, file: RecordFile | None = None) -> None:
        self.epoch, self.cursor, self.file = epoch, cursor, file
        self.held: dict[bytes, bytes] = {}  # an empty one has been deleted
        self.lists: dict[bytes, lists.Entries] = {}
        if file:  # any message may need these
            common = (key for key in file.places if lists.is_list(key) or key in facts.SITE_RECORDS)
            self.hold((key, file.get(key)) for key in common)

    def get(self, key: bytes) -> bytes:
        held = self.held.get(key)
        return self.file.get(key) if held is None and self.file else held or b""

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        keys = dict.fromkeys([*(self.file.places if self.file else ()), *self.held])
        return ((key, stored) for key in keys if (stored := self.get(key)))

    def hold(self, records: Iterable[tuple[bytes, bytes]]) -> None:
        for key, stored in records:
            if lists.is_list(key):
                try:
                    self.lists[key] = lists.decode(stored)
                except StoreDamagedError as error:
                    log.error("%s", error)
                    continue
            self.held[key] = stored

    def read(self, store: Store, keys: Sequence[bytes]) -> None:
        for start in range(0, len(keys), _PAGE):
            page = keys[start : start + _PAGE]
            self.hold(zip(page, store.people(page), strict=True))

    def follow(self, store: Store) -> bool:
        """False if the store has gone back in time, or its records have been replaced."""
        if len(self.cursor) != store.people_shards:
            return False
        for shard, (seen, last_key) in enumerate(self.cursor):
            changes = store.people_changes(shard, seen)
            changed = [key for number, key in changes if number > seen]
            has_lost = seen and bytes.fromhex(last_key) not in (key for _, key in changes)
            if has_lost or ALL_CHANGED in changed:
                return False
            self.read(store, changed)
            self.cursor[shard] = _last_of(changes)
        return True


class PeopleCopy:
    """One thread may refresh it while others read it. Each record is replaced whole."""

    def __init__(self, store: Store, shared_file: Path | None = None) -> None:
        self._store = store
        self._path = shared_file
        self._records = _Records(None, [])
        self._file_tried: tuple[int, int] | None = None

    @property
    def is_loaded(self) -> bool:
        return self._records.epoch is not None

    @property
    def is_empty(self) -> bool:
        return not (self._records.held or (self._records.file and self._records.file.places))

    def refresh(self, epoch: str) -> None:
        """A new `epoch` means that the store was replaced. Raises `StoreError` if it is away."""
        if self._take_up_file(epoch):
            return
        if self._records.epoch != epoch or not self._records.follow(self._store):
            self.reload(epoch)

    def reload(self, epoch: str) -> None:
        store = self._store

        def cursor() -> Cursor:
            return [_last_of(store.people_changes(n, None)) for n in range(store.people_shards)]

        try:
            if self._path:
                with turn_at(self._path):
                    if self._take_up_file(epoch):  # another process has just done it
                        return
                    write_records(self._path, epoch, cursor(), self._scan_store())
                    if self._take_up_file(epoch):
                        return
        except (OSError, CannotWriteError) as error:
            log.warning("this process keeps a copy of people's senders of its own: %s", error)
        records = _Records(epoch, cursor())
        records.hold(self._scan_store())
        self._records = records

    def save(self) -> None:
        """Put what has changed into the shared file. Raises `OSError` or `CannotWriteError`."""
        records = self._records
        is_news = not records.file or records.file.cursor != records.cursor
        if self._path and records.epoch is not None and is_news:
            with turn_at(self._path):
                write_records(self._path, records.epoch, records.cursor, records.items())

    def stand_in(self, path: Path) -> None:
        """Judge by that file until the store can be read."""
        with contextlib.suppress(*_UNREADABLE):
            records = _Records(None, [], RecordFile(path))
            if not self.is_loaded:
                self._records = records

    def read_for(self, names: list[str]) -> None:
        """In place of `refresh`, for a command that judges only for these."""
        keys = list(map(lists.list_record, ["", *names]))
        keys += [*map(facts.person_record, names), *facts.SITE_RECORDS] * bool(names)
        self._records.read(self._store, keys)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return self._records.items()

    def records_of(self, names: Iterable[str]) -> list[bytes]:
        return list(filter(None, map(self._records.get, map(facts.person_record, names))))

    def lists_of(self, names: Iterable[str]) -> list[lists.Entries]:
        known = self._records.lists
        return list(filter(None, map(known.get, map(lists.list_record, names)))) if known else []

    def site_facts(self, key: bytes, today: int) -> list[Fact]:
        return facts.find(self._records.get(facts.site_record(key)), key, today)

    def _scan_store(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the store's records, with this copy's version in place of a corrupt list."""
        for key, stored in self._store.scan_people():
            try:
                if lists.is_list(key):
                    lists.decode(stored)
            except StoreDamagedError as error:
                log.error("%s", error)
                stored = self._records.get(key)
            yield key, stored

    def _take_up_file(self, epoch: str) -> bool:
        """Whether there is a new file, and it leads to the store as that is now."""
        if not self._path:
            return False
        try:
            status = os.stat(self._path)
            if (stamp := (status.st_ino, status.st_mtime_ns)) == self._file_tried:
                return False
            file = RecordFile(self._path)
            records = _Records(file.epoch, file.cursor.copy(), file)
        except _UNREADABLE:
            return False
        is_sound = records.epoch == epoch and records.follow(self._store)
        self._file_tried = stamp
        if is_sound:
            self._records = records
        return is_sound


def _last_of(changes: list[tuple[int, bytes]]) -> tuple[int, str]:
    return (changes[-1][0], changes[-1][1].hex()) if changes else (0, "")
