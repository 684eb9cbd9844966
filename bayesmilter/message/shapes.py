"""How a header's values are written, which tells what program wrote them."""

import re
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from bayesmilter.message.mime import first

_MAX_VALUE = 200
_CHARACTER_KINDS = bytes.maketrans(
    (ascii_lowercase + ascii_uppercase + digits).encode(), b"a" * 26 + b"A" * 26 + b"0" * 10
)
_ALL_ALIKE = _CHARACTER_KINDS.translate(bytes.maketrans(b"A0", b"aa"))
_REPEATS = re.compile(rb"(?<=a)a+|(?<=A)A+|(?<=0)0+")
_RUNS = re.compile(rb"a+")
_NOT_ADDRESS_SYNTAX = re.compile(r'[^<>"@,:;()]+')
_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)


def of_fields(headers: dict[str, list[str]], subject: str) -> list[str]:
    shapes = ["subject " + _outline(_kinds(subject[:12]))[:4]]
    if message_id := first(headers, "message-id"):
        shapes.append("id " + _lengths(_kinds(message_id.partition("@")[0], _ALL_ALIKE)))
    if boundary := _BOUNDARY.search(first(headers, "content-type")):
        shapes.append("boundary " + _lengths(_kinds(boundary[1], _ALL_ALIKE)))
    if date := first(headers, "date"):
        shapes += "date " + _outline(_kinds(date)), "zone " + date[:60].rpartition(":")[2][2:]
    return shapes


def of_addresses(headers: dict[str, list[str]]) -> list[str]:
    """How the addresses are written, and how many there are, but not whose they are."""
    shapes = []
    for name, length in (("from", 9), ("to", 7)):
        if value := first(headers, name):
            shapes.append(f"{name} {_NOT_ADDRESS_SYNTAX.sub('a', value[:_MAX_VALUE])[:length]}")
    for name in ("to", "cc"):
        if value := first(headers, name):
            shapes.append(f"{name} {roughly(min(value.count('@'), 8))}")
    return shapes


def roughly(count: int) -> int:
    """The power of two at or below it."""
    return 1 << count.bit_length() >> 1


def _kinds(value: str, table: bytes = _CHARACTER_KINDS) -> bytes:
    return value[:_MAX_VALUE].encode("ascii", "replace").translate(table)


@lru_cache(maxsize=4096)
def _outline(kinds: bytes) -> str:
    return _REPEATS.sub(b"", kinds).decode()


@lru_cache(maxsize=4096)
def _lengths(kinds: bytes) -> str:
    return _RUNS.sub(lambda run: b"%d" % len(run[0]), kinds).decode()
