"""The messages that a message carries: SpamAssassin's original, or those that someone forwards.

They come out byte for byte, at any size, so each has the identity that it had by itself.
"""

import re
from collections.abc import Iterator
from itertools import islice

from bayesmilter.message.headers import Header, header_of
from bayesmilter.message.mime import MAX_MESSAGE_BYTES, MAX_PARTS, Mail, decode_leniently

_MAX_DEPTH = 3
_BOUNDARY = re.compile(rb'boundary="?([^";]{1,200})', re.IGNORECASE)
_MAY_ENCLOSE = re.compile(
    rb"(?i)multipart/(?:mixed|alternative|related|digest|signed)|message/rfc822"
)
_EML = re.compile(rb'(?i)\.eml(?:[";\s]|$)')
_ORIGINAL = b"x-spam-type=original"


def may_be_wrapped(raw: bytes) -> bool:
    return _ORIGINAL in raw


def may_forward(raw: bytes, mail: Mail) -> bool:
    """The parts are a quicker test than the bytes."""
    has_parts = mail.attachments or len(raw) > MAX_MESSAGE_BYTES
    return mail.has_message or (bool(has_parts) and may_enclose(raw))


def may_enclose(raw: bytes) -> bool:
    """Nearly all mail fails this."""
    return any(map(raw.__contains__, (b"/rfc822", b"/RFC822", b".eml", b".EML", _ORIGINAL)))


def original_in(raw: bytes) -> bytes | None:
    """What SpamAssassin's `report_safe` wrapped."""
    return next((body for kind, body in _enclosed(raw) if _ORIGINAL in kind), None)


def forwarded_in(raw: bytes) -> list[bytes]:
    """A bounce forwards nothing: it is a `multipart/report`."""
    return [body for kind, body in _enclosed(raw) if _ORIGINAL not in kind]


def _enclosed(raw: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the Content-Type and the bytes of each message among the first `MAX_PARTS` parts."""
    for header, kind, body in islice(_iterate_parts(raw, 0), MAX_PARTS):
        if kind[:10].lower() != b"multipart/" and (
            _MAY_ENCLOSE.match(kind)
            or _ORIGINAL in kind
            or _EML.search(kind + b";" + header.first("content-disposition"))
        ):
            encoding = header.first("content-transfer-encoding").lower().decode("latin-1")
            if (message := decode_leniently(body, encoding)).strip():
                yield kind, message


def _iterate_parts(part: bytes, depth: int) -> Iterator[tuple[Header, bytes, bytes]]:
    """Yield the header, Content-Type and body of `part` and of each part inside it."""
    header = Header(part)
    kind = header.first("content-type")
    body = part[len(header_of(part)) :].partition(b"\n")[2]
    yield header, kind, body
    is_opened = depth < _MAX_DEPTH and kind[:10].lower() == b"multipart/"
    if is_opened and _MAY_ENCLOSE.match(kind) and (boundary := _BOUNDARY.search(kind)):
        for piece in (b"\n" + body).split(b"\n--" + boundary[1], MAX_PARTS)[1:]:
            yield from _iterate_parts(piece.partition(b"\n")[2].removesuffix(b"\r"), depth + 1)
