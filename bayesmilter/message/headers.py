"""Put our header fields into a message's original bytes, and read them back from a mailbox copy."""

import re
from functools import cache
from typing import NamedTuple

Fields = list[tuple[str, str]]

# Postfix prepends this field to mark the trust boundary: see `gateways.milter_wire`.
BORDER_FIELD = "X-Bayesmilter-Border"

_HEADER_END = re.compile(rb"\n\r?\n")
# A mailbox's "From " line has to stay first, and an indented line would continue our last field.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*:)[^\n]*\n)?(?:[ \t][^\n]*\n)*+")
_SAYS_SPAM = re.compile(rb"^x-spam(?:-flag|-status)?:\s*yes", re.IGNORECASE | re.MULTILINE)
_NUMBER = rb"(-?\d{1,9}(?:\.\d{1,9})?)"
_OUR_STATUS = re.compile(
    rb"^X-[\w-]+-Status: \w+, score=%s required=%s verdict=(\w{1,20})" % (_NUMBER, _NUMBER)
    + rb"(?:\s+probability=\S+\s+reason=(\w{1,20}))?",
    re.IGNORECASE | re.MULTILINE,
)
_TOP_RECEIVED = re.compile(rb"^received:[^\n]*+(?:\n[ \t][^\n]*+)*+", re.IGNORECASE | re.MULTILINE)
_REST_OF_FIELD = re.compile(rb"[ \t]*:[ \t]*+([^\n]*+(?:\n[ \t][^\n]*+)*+)\n?")
_SENDERS_FIELD = re.compile(rb"\n(?:received|dkim-signature|from|to|subject|date|message-id):")
_MAX_SEARCHED_BYTES = 1 << 20
_MAX_HOPS = 20


class Field(NamedTuple):
    start: int
    end: int
    value: bytes

    @property
    def unfolded(self) -> bytes:
        return b" ".join(self.value.split())


class Status(NamedTuple):
    """As we stamped it."""

    score: float
    required: float
    verdict: str
    reason: str


class Header:
    """A few fields as they were written, and where they stand. Names are given in lower case."""

    def __init__(self, raw: bytes) -> None:
        self._bytes = header_of(raw)[:_MAX_SEARCHED_BYTES].removeprefix(b"\xef\xbb\xbf")
        self._lower = b"\n" + self._bytes.lower()  # so a field's start is its newline's place
        self._received: list[Field] | None = None
        self._first_values: dict[str, bytes] = {}

    def find(self, name: str, most: int, end: int = _MAX_SEARCHED_BYTES) -> list[Field]:
        """Return the first `most` fields called `name` that start before the offset `end`."""
        prefix = b"\n" + name.encode()
        fields: list[Field] = []
        start = -1
        while (
            len(fields) < most
            and (start := self._lower.find(prefix, start + 1, end + len(name))) >= 0
        ):
            if rest := _REST_OF_FIELD.match(self._bytes, start + len(name)):
                fields.append(Field(start, rest.end(), rest[1]))
        return fields

    @property
    def received(self) -> list[Field]:
        if self._received is None:
            self._received = self.find("received", _MAX_HOPS)
        return self._received

    def first(self, name: str) -> bytes:
        """Return the unfolded value of the first field called `name`, or b"" if there is none."""
        if name not in self._first_values:  # callers ask once for each recipient
            fields = self.find(name, 1)
            self._first_values[name] = fields[0].unfolded if fields else b""
        return self._first_values[name]

    def unmarked_border(self) -> int:
        """Where nothing shows which fields the site added, only a verifier's topmost one can be."""
        results = self.find("authentication-results", 1)
        is_on_top = results and not _SENDERS_FIELD.search(self._lower, 0, results[0].start + 1)
        return results[0].end if is_on_top else 0


def header_end(raw: bytes | bytearray) -> int | None:
    """Where the blank line after the header starts."""
    if raw.startswith((b"\n", b"\r\n")):
        return 0
    blank = _HEADER_END.search(raw)
    return blank.start() + 1 if blank else None


def header_of(raw: bytes) -> bytes:
    return raw[: header_end(raw)]


@cache
def our_names(name: str) -> frozenset[bytes]:
    """In lower case. Incoming copies of these are removed, and other filters' fields stay."""
    names = [name + suffix for suffix in ("", "-Flag", "-Status", "-Words", "-Handoff")]
    return frozenset(field_name.lower().encode() for field_name in (*names, BORDER_FIELD))


@cache
def _our_fields(name: str) -> re.Pattern[bytes]:
    pattern = rb"^(?:%s)[ \t]*:[^\n]*+(?:\n[ \t][^\n]*+)*+\n?" % b"|".join(our_names(name))
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


def stamp(raw: bytes, name: str, fields: Fields, newline: bytes | None = None) -> bytes:
    """Add `fields` at the top and remove forged copies. Every other byte stays."""
    header = header_of(raw)
    if newline is None:
        newline = b"\r\n" if raw[: raw.find(b"\n") + 1].endswith(b"\r\n") else b"\n"
    preamble = _PREAMBLE.match(header)
    assert preamble is not None
    kept = header[preamble.end() :]
    lower_case = kept.lower()
    if name.lower().encode() in lower_case or BORDER_FIELD.lower().encode() in lower_case:
        kept = _our_fields(name).sub(b"", kept)
    ours = "".join([f"{field}: {value}\n" for field, value in fields]).encode("ascii")
    return b"".join(
        [preamble[0], ours.replace(b"\n", newline), kept, memoryview(raw)[len(header) :]]
    )


def is_marked_spam(header: bytes) -> bool:
    """By us, or by another filter under the usual names."""
    return _SAYS_SPAM.search(header) is not None or stamped_verdict(header) == "spam"


def stamped_status(header: bytes) -> Status | None:
    if not (found := _OUR_STATUS.search(header)):
        return None
    score, required, verdict, reason = found.groups(b"")
    return Status(float(score), float(required), verdict.decode(), reason.decode())


def stamped_verdict(header: bytes) -> str:
    status = stamped_status(header)
    return status.verdict if status else ""


def latest_hop(header: bytes) -> bytes:
    """The topmost Received field, on one line."""
    found = _TOP_RECEIVED.search(header)
    return b" ".join(found[0].split()) if found else b""
