"""Find where the messages of an mbox start, in linear time. No I/O.

Some programs do not quote a "From " line in a body, and a single saved message never does, so such
a line is a separator only if nothing shows it to be part of the message before it.
"""

import mmap
import re
from collections.abc import Iterator
from itertools import chain, pairwise

from bayesmilter.message.headers import header_of

Bytes = bytes | mmap.mmap

# Every message has some of these fields.
KNOWN_FIELD = re.compile(
    rb"(?:\A|[\r\n\xbf])[ \t]*"
    rb"(?:from|to|subject|received|return-path|message-id|mime-version|content-type)[ \t]*:",
    re.IGNORECASE,
)

_MAX_HEADER_BYTES = 64 << 10
_MAX_LOOKAHEAD_BYTES = 256 << 10  # for the next delimiter of an open multipart
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,100}(?=From (?![ \t]*:))")
_CANDIDATE = re.compile(
    rb"\nFrom (?:[^\n]{0,300}?\d\d:\d\d[^\n]{0,40}|(?:-|[^\s@]{1,99}@\S{1,99}|MAILER-DAEMON)? *\r?)"
    rb"\n(?=[!-9;-~]+:|>From )"
)
_STANDARD_SEPARATOR = re.compile(rb"From [^\n]{0,300} \w{3} \w{3} +\d\d? \d\d:\d\d")  # RFC 4155
_GIT_SEPARATOR = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001")
_QUOTING_WRITER_SEPARATOR = re.compile(rb"From (?:\d+@xxx|-) \w{3} ")  # Takeout and Thunderbird
_QUOTE_INTRODUCTION = re.compile(
    rb"(?i)(?:(?:wrote|writes|said|schrieb|message|mail):|message ?--+)\r?\n\Z"
)
_CONTENT_LENGTH = re.compile(rb"(?i)\ncontent-length:[ \t]*(\d{1,12})\s")
_BOUNDARY = re.compile(rb'(?i)[;\s]boundary=(?:"([^"\r\n]{1,200})"|([^\s";]{1,200}))')
_LINE_ENDS = re.compile(rb"(?:\r?\n){0,2}")


def is_mbox(content: Bytes) -> bool:
    return _MBOX_START.match(content) is not None


def find_message_starts(mbox: Bytes) -> Iterator[int]:
    """Yield 0, and then the offset of each further separator line."""
    first = _MBOX_START.match(mbox)
    assert first is not None
    yield 0
    offsets = (match.start() + 1 for match in _CANDIDATE.finditer(mbox, first.end()))
    message = None
    for offset, next_offset in pairwise(chain([first.end()], offsets, [len(mbox)])):
        header = header_of(mbox[offset : min(next_offset, offset + _MAX_HEADER_BYTES)])
        if not (message and message.contains_line(offset, header)):
            if message:
                yield offset
            message = _Message(mbox, offset, header)


class _Message:
    """The message whose separator line is at `start`. `header` includes that line."""

    def __init__(self, mbox: Bytes, start: int, header: bytes) -> None:
        self._mbox, self._header = mbox, header
        self._searched_end = start + len(header)  # it has no separator before this offset
        boundary = _BOUNDARY.search(header)
        self._open_boundary = (boundary[1] or boundary[2]) if boundary else b""
        self._declared_end = self._find_declared_end()

    def contains_line(self, offset: int, header: bytes) -> bool:
        """Check whether the "From " line at `offset`, followed by `header`, is body text."""
        if _QUOTING_WRITER_SEPARATOR.match(header):
            return False
        if self._declared_end:
            return offset < self._declared_end
        if _GIT_SEPARATOR.match(header):  # a separator only in the output of `git format-patch`
            return not _GIT_SEPARATOR.match(self._header)
        if not _STANDARD_SEPARATOR.match(header):  # it may be prose: "From 10:00 until noon"
            min_field_count = 2 if _STANDARD_SEPARATOR.match(self._header) else 1
            if len(KNOWN_FIELD.findall(header)) < min_field_count:
                return True
        # Writers put a blank line before a separator, and "Kim wrote:" ends no message.
        if _QUOTE_INTRODUCTION.search(self._mbox[max(offset - 80, 0) : offset]):
            return True
        return self._is_in_multipart(offset)

    def _find_declared_end(self) -> int:
        """Return the end that Content-Length gives, if a separator or the file's end is there."""
        if not (length := _CONTENT_LENGTH.search(self._header)):
            return 0
        header_end = self._searched_end
        body_start = header_end + (2 if self._mbox[header_end : header_end + 1] == b"\r" else 1)
        body_end = body_start + int(length[1])
        line_ends = _LINE_ENDS.match(self._mbox, body_end)
        if not line_ends or body_end > len(self._mbox):
            return 0
        end = line_ends.end()
        return end if end == len(self._mbox) or _CANDIDATE.match(self._mbox, end - 1) else 0

    def _is_in_multipart(self, offset: int) -> bool:
        """A truncated multipart is never closed, so one of its delimiters has to follow."""
        mbox, boundary = self._mbox, self._open_boundary
        if offset < self._searched_end:
            return True
        if not boundary or mbox.rfind(b"\n--%s--" % boundary, self._searched_end, offset) >= 0:
            return False
        # If a later message has the same boundary, its Content-Type is found first.
        next_use = mbox.find(boundary, offset, offset + _MAX_LOOKAHEAD_BYTES)
        if next_use < 0 or mbox[next_use - 3 : next_use] != b"\n--":
            return False
        self._searched_end = next_use - 3
        return True
