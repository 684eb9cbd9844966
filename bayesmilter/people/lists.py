"""The administrator's allow and block lists. Unlike facts they are text, as they are printed."""

import json
import re
from functools import lru_cache
from typing import Literal, TypedDict

import msgspec

from bayesmilter.errors import UsageError, detect_corruption, printable
from bayesmilter.message.addresses import normalize_pattern
from bayesmilter.people.facts import key_of

Entries = dict[str, str]  # an address or `@domain`, to `ALLOW` or `BLOCK`

ALLOW, BLOCK = "allow", "block"
MOST_ENTRIES = 50_000
LETTER = b"l"  # that the key of a list's record starts with

_ENTRY = re.compile(r'[^\s<>@*,:;"()\[\]\\]*@(?:[\w-]+\.)*[\w-]+')
_IRREGULAR_JSON = re.compile(rb'[\\()\[\]]|[^"]:')  # an escape, or a bracket or colon in an entry


@lru_cache(maxsize=50_000)
def list_record(name: str) -> bytes:
    """An empty name gives the site's."""
    return LETTER + key_of(name)


def is_list(record_key: bytes) -> bool:
    return record_key.startswith(LETTER)


def parse_entry(given: str) -> str:
    """Return the normalized list entry for `given`, or raise `UsageError`."""
    entry = normalize_pattern(given)
    # Normalization replaces a control character with "?", and such an entry would match nothing.
    if not _ENTRY.fullmatch(entry) or entry.count("?") > given.count("?"):
        raise UsageError(
            f"{printable(given)!r} is neither an address nor a domain; "
            "write kim@example.org or @example.org"
        )
    return entry


def outcome(entry: str, before: str | None, ruling: str, remove: bool, person: str) -> str:
    """What an edit did, given the list that the entry was on before."""
    place = f"{person or 'the site'}'s {ruling} list"
    if remove:
        return f"{entry} {'is removed from' if before == ruling else 'was not on'} {place}"
    if before == ruling:
        return f"{entry} is on {place} already"
    return f"{entry} is {f'moved from the {before} list' if before else 'added'} to {place}"


class _ListRecord(TypedDict):
    user: str
    entries: dict[str, Literal["allow", "block"]]


def _decode_record(stored: bytes) -> _ListRecord:
    with detect_corruption("a corrupt allow or block list"):
        return msgspec.convert(json.loads(stored), _ListRecord)


def owner_of(stored: bytes) -> str:
    return _decode_record(stored)["user"]


def decode(stored: bytes) -> Entries:
    """Raises `StoreDamagedError` if `stored` is corrupt."""
    entries: Entries = dict(_decode_record(stored)["entries"]) if stored else {}
    if not _IRREGULAR_JSON.search(stored):
        return entries
    # Stored entries can predate `parse_entry`'s rules. One in the normalized form takes precedence.
    return {
        normalized: list_action
        for entry, list_action in entries.items()
        if _ENTRY.fullmatch(normalized := normalize_pattern(entry))
        and (normalized == entry or normalized not in entries)
    }


def encode(name: str, entries: Entries) -> bytes:
    return json.dumps({"user": name, "entries": entries}).encode() if entries else b""
