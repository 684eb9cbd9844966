"""What every store does. A store keeps bytes, and knows no rule of scoring or learning.

It holds a head, which describes the rest; the lessons, by message identity; a snapshot of the
counts; a numbered journal of the changes since; the IMAP watcher's notes; and the people's records.
Every write is atomic and names what it expects to replace, so concurrent writers cannot mix their
work. Any method may raise `StoreError`, or `ConfigError` for a fault that trying again will
not cure.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayesmilter.store.history_contract import HistoryStore

Pairs = Iterable[tuple[bytes, bytes]]

ALL_CHANGED = b""  # among the people's changes, in place of a key


class Contents(NamedTuple):
    head: bytes
    snapshot: bytes
    lessons: Pairs  # each key once, and each table is read once
    notes: Pairs
    people: Pairs


class Store(ABC):
    name: str  # for messages, so without any password
    history: HistoryStore
    people_shards = 1

    @abstractmethod
    def head(self) -> bytes:
        """Empty for an empty store."""

    @abstractmethod
    def lessons(self, identities: Sequence[bytes]) -> list[bytes | None]: ...

    @abstractmethod
    def has_lessons(self) -> bool: ...

    @abstractmethod
    def scan_lessons(self) -> Iterator[tuple[bytes, bytes]]:
        """Not atomic: a lesson that changes meanwhile may come in either form, both, or neither."""

    @abstractmethod
    def commit(
        self,
        expected: bytes,
        head: bytes,
        lessons: dict[bytes, bytes | None],
        number: int,
        entry: bytes,
    ) -> bool:
        """Write lessons (None deletes) and one journal entry, unless the head has moved."""

    @abstractmethod
    def entry(self, number: int) -> bytes | None: ...

    @abstractmethod
    def snapshot(self) -> bytes:
        """Empty if there is none."""

    @abstractmethod
    def publish(self, expected: bytes, head: bytes, snapshot: bytes, obsolete: range) -> bool:
        """Replace the snapshot and drop the obsolete journal entries, unless the head has moved."""

    @abstractmethod
    def note(self, key: bytes) -> bytes:
        """Empty if there is none."""

    @abstractmethod
    def put_note(self, key: bytes, expected: bytes, value: bytes) -> bool: ...

    @abstractmethod
    def scan_notes(self) -> Iterator[tuple[bytes, bytes]]: ...

    @abstractmethod
    def people(self, keys: Sequence[bytes]) -> list[bytes]:
        """Empty for each record that is not there."""

    @abstractmethod
    def put_people(self, changes: Mapping[bytes, tuple[bytes, bytes]]) -> bool:
        """Each is the record expected and the new one. An empty one is deleted.

        After False, those of other shards may have been written.
        """

    @abstractmethod
    def people_changes(self, shard: int, since: int | None) -> list[tuple[int, bytes]]:
        """The number of each record's last change and its key, in order, from that number on.

        With no number, only the last. Numbers follow the clock, so that they are not used again
        after a failover.
        """

    @abstractmethod
    def scan_people(self, letter: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """All, or those whose keys start with this."""

    @abstractmethod
    def announce(self, daemon: bytes, news: bytes, seconds: float) -> dict[bytes, bytes]:
        """Keep a daemon's news for that long, by the store's clock. Returns `announcements`."""

    @abstractmethod
    def announcements(self) -> dict[bytes, bytes]: ...

    @abstractmethod
    def replace(self, expected: bytes, contents: Contents) -> bool:
        """Swap everything for `contents` and an empty journal, unless the head has moved."""

    @abstractmethod
    def probe_write(self) -> None:
        """Raise `StoreError` if the store refuses writes. Leaves no data."""

    def find_invalid_keys(self) -> list[str]:
        """Return the store's Redis keys that hold a value of the wrong type."""
        return []

    def delete_invalid_keys(self) -> list[str]:
        """Delete and return the keys of `find_invalid_keys`."""
        return []

    def risks(self) -> list[str]:
        """Ways in which the server is set up to lose data, each with its cure."""
        return []

    def wait_until_durable(self, people: Sequence[bytes] = ()) -> None:  # noqa: B027
        """Wait until earlier writes to the records `people`, or else to the model, are durable."""

    def flush(self) -> None:  # noqa: B027
        """Where the store is a file, make that file whole by itself, whoever wrote to it."""

    @abstractmethod
    def close(self) -> None:
        """Also flushes what this process wrote."""
