"""A record of facts about senders, as it is stored and searched. No I/O.

Facts have one size, and start with their key, so a search of the bytes finds them with no decoding.
They hold hashes, and no address.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DAY = 86400

_FACT = struct.Struct("<8sIIIHBB")
_COLUMNS = np.dtype(
    [
        ("key", "V8"),
        ("network", "<u4"),
        ("subject", "<u4"),
        ("time", "<u4"),
        ("noted", "<u2"),
        ("kind", "u1"),
        ("check", "u1"),
    ]
)
_MAX_KEYS_FOR_SCANS = 20  # with more keys, one pass over the key column is faster than a scan each
_SITE_SHARDS = 16  # so that one more fact does not make every worker read them all again


class Kind(IntEnum):
    """The numbers are stored."""

    WROTE = 0  # the person wrote to this address
    SENT = 1  # the person sent this Message-ID to this address or domain
    KEPT = 2  # good mail came from this sender
    RESCUED = 3  # in a site record: some user rescued this sender's mail
    JUNKED = 4  # in a site record: the administrator labelled this sender's message as spam
    REPORTED = 5  # the site's: someone junked mail in this name that the words had let through
    # In a site record: this sender's authenticated mail reached an Inbox from `subject` to `time`.
    # It shares the number and the limits of a kind that only users' records have.
    DELIVERED = WROTE


# By `Kind`: how many one record keeps, and for how many days.
MOST = (5000, 2000, 2000, 1000, 2000, 2000)
LIFETIMES = (730, 180, 365, 730, 730, 365)


class Fact(NamedTuple):
    key: bytes
    network: int = 0
    subject: int = 0  # a hash of the message; for the site's `REPORTED` and `RESCUED`, of the user
    time: int = 0  # of the act
    noted: int = 0  # the day on which we learned of it, from which it expires
    kind: int = Kind.WROTE
    check: int = 0


def key_of(*parts: str) -> bytes:
    return blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).digest()


@lru_cache(maxsize=50_000)
def person_record(name: str) -> bytes:
    return b"p" + key_of(name)


def site_record(key: bytes) -> bytes:
    """The one that holds the site's facts of this key."""
    return SITE_RECORDS[key[0] % _SITE_SHARDS]


SITE_RECORDS = [b"s%x" % shard for shard in range(_SITE_SHARDS)]


def find(record: bytes, key: bytes, today: int) -> list[Fact]:
    """Those that have not expired, in the order in which they were added."""
    found = (Fact._make(_FACT.unpack_from(record, at)) for at in _places(record, key))
    found = (fact for fact in found if fact.kind < len(LIFETIMES))  # else it is corrupt
    return [fact for fact in found if fact.noted + LIFETIMES[fact.kind] >= today]


def find_all(record: bytes, keys: Sequence[bytes], today: int) -> list[Fact]:
    """Return the unexpired facts of all `keys`."""
    if len(keys) > _MAX_KEYS_FOR_SCANS:
        sorted_keys = np.sort(np.frombuffer(b"".join(keys), "u8"))
        stored_keys = np.frombuffer(record, _COLUMNS, len(record) // _FACT.size)["key"].view("u8")
        nearest_keys = sorted_keys.take(sorted_keys.searchsorted(stored_keys), mode="clip")
        keys = [key.tobytes() for key in np.unique(stored_keys[nearest_keys == stored_keys])]
    return [fact for key in keys for fact in find(record, key, today)]


def drop_corrupt_facts(record: bytes) -> bytes:
    """Return `record` without a truncated last fact, and without facts of an unknown kind."""
    rows = np.frombuffer(record, _COLUMNS, len(record) // _FACT.size)
    is_valid = rows["kind"] < len(Kind)
    return record[: rows.nbytes] if is_valid.all() else rows[is_valid].tobytes()


def subjects_in(record: bytes) -> set[int]:
    return set(np.frombuffer(drop_corrupt_facts(record), _COLUMNS)["subject"].tolist())


def count_kinds(record: bytes) -> Counter[int]:
    return Counter(np.frombuffer(drop_corrupt_facts(record), _COLUMNS)["kind"].tolist())


def _places(record: bytes, start: bytes) -> Iterator[int]:
    at = -1
    while (at := record.find(start, at + 1)) >= 0:
        if not at % _FACT.size and at + _FACT.size <= len(record):
            yield at


class Record:
    """A record that is being edited. An edit takes time only for the facts of its key."""

    def __init__(self, stored: bytes, today: int) -> None:
        self._bytes = bytearray(drop_corrupt_facts(stored))
        self._today = today
        self._removed_indexes: list[int] = []

    @cached_property
    def _indexes_by_key(self) -> defaultdict[bytes, list[int]]:
        indexes_by_key = defaultdict(list)
        for index, key in enumerate(np.frombuffer(bytes(self._bytes), _COLUMNS)["key"].tolist()):
            indexes_by_key[key].append(index)
        return indexes_by_key

    def _get_fact(self, index: int) -> Fact:
        return Fact._make(_FACT.unpack_from(self._bytes, index * _FACT.size))

    def find(self, key: bytes) -> list[Fact]:
        key_facts = map(self._get_fact, self._indexes_by_key[key])
        return [fact for fact in key_facts if fact.noted + LIFETIMES[fact.kind] >= self._today]

    def add(self, fact: Fact) -> None:
        self._indexes_by_key[fact.key].append(len(self._bytes) // _FACT.size)
        self._bytes += _FACT.pack(*fact)

    def remove(self, fact: Fact) -> None:
        indexes = self._indexes_by_key[fact.key]
        index = next(index for index in indexes if self._get_fact(index) == fact)
        indexes.remove(index)
        self._removed_indexes.append(index)

    def remove_where(self, is_unwanted: Callable[[NDArray[Any]], NDArray[np.bool_]]) -> None:
        """`is_unwanted` gets all the facts, with a column for each of `Fact`'s fields."""
        rows = self._get_rows()
        self._bytes, self._removed_indexes = bytearray(rows[~is_unwanted(rows)].tobytes()), []
        self.__dict__.pop("_indexes_by_key", None)

    def _get_rows(self) -> NDArray[Any]:
        return np.delete(np.frombuffer(bytes(self._bytes), _COLUMNS), self._removed_indexes)

    def encode(self) -> bytes:
        """Without what has expired, and without the oldest of a kind that has too many."""
        rows = self._get_rows()
        is_kept = rows["noted"] + np.take(LIFETIMES, rows["kind"]) >= self._today
        for kind in Kind if len(rows) > min(MOST) else ():
            [own] = np.nonzero(is_kept & (rows["kind"] == kind))
            is_kept[own[rows["time"][own].argsort(kind="stable")[: -MOST[kind]]]] = False
        return (rows if is_kept.all() else rows[is_kept]).tobytes()
