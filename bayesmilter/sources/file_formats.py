"""The messages in one file's bytes, as mail programs and servers write them. No I/O."""

import codecs
import re
from itertools import pairwise

from bayesmilter.errors import DataError
from bayesmilter.message.headers import Header, header_of
from bayesmilter.sources.compression import decompressed
from bayesmilter.sources.mbox import KNOWN_FIELD, find_message_starts, is_mbox

_QUOTED_FROM = re.compile(rb"\n>(>*From )")
_MMDF = b"\x01\x01\x01\x01\n"
_DOVEADM = re.compile(rb"(?m)^(?:\f\n)?text:\n(?=[!-9;-~]+:|From )")
_SDBOX = re.compile(rb"2 M1e C[0-9a-f]+\n\x01\x02N +([0-9A-F]{16})\n")
_EMLX = re.compile(rb"(\d{1,10}) *\n")
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(?:[!-9;-~]{1,200}[ \t]*:|>?From )")
_MAX_HEADER_BYTES = 1 << 20
_THUNDERBIRD_EXPUNGED = re.compile(rb"[0-9a-f]{3}[89a-f]", re.IGNORECASE)
_THUNDERBIRD_DELETED = re.compile(rb"[0-9a-f]{2}[2367abef][0-9a-f]{5}", re.IGNORECASE)

FETCH = "`doveadm fetch -u USER text mailbox Junk | bayesmilter learn --spam -`"
_REFUSED = {
    b"CRYPTED": f"Dovecot has encrypted it; use {FETCH}, and INBOX likewise",
    b"!BDN": "it is an Outlook data file; convert it with `readpst -e`",
    b"\xd0\xcf\x11\xe0": "it is an Outlook .msg or an Office file; convert mail with `msgconvert`",
    b"PK\x03\x04": "it is a zip archive; unpack it first",
}


def messages_in(content: bytes) -> list[bytes]:
    """Raises `DataError`, with the cure, for what cannot be read. `is_mail` has the last word."""
    content = opened(content)
    if _DOVEADM.match(content):
        return _DOVEADM.split(content)[1:]
    if content.startswith(_MMDF):
        return list(filter(bytes.strip, content.split(_MMDF)))
    if not is_mbox(content):
        return [content]
    bounds = pairwise([*find_message_starts(content), len(content)])
    return [_QUOTED_FROM.sub(rb"\n\1", content[start:end].lstrip()) for start, end in bounds]


def opened(content: bytes) -> bytes:
    """Without what is wrapped around a file's one message, or around its mbox."""
    if framed := _SDBOX.match(content):
        content = content[framed.end() :][: int(framed[1], 16)]
    elif framed := _EMLX.match(content):
        content = content[framed.end() :][: int(framed[1])]
    content = decompressed(content)
    for start, cure in _REFUSED.items():
        if content.startswith(start):
            raise DataError(cure)
    if content[257:262] == b"ustar" and b"\0" in content[:257]:
        raise DataError("it is a tar archive; unpack it first")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    if is_mbox(content) and b"\n" not in content:  # the line ends of classic Mac OS
        content = content.replace(b"\r", b"\n")
    return content.lstrip(b"\r\n")


def is_mail(raw: bytes) -> bool:
    """It starts with a header, which has one of the fields that every message has some of."""
    start = raw[:_MAX_HEADER_BYTES]
    return bool(_FIRST_LINE.match(start) and KNOWN_FIELD.search(header_of(start)))


def is_deleted(header: Header) -> bool:
    """An mbox keeps a message that was deleted or moved, until it is compacted."""
    return bool(
        _THUNDERBIRD_EXPUNGED.fullmatch(header.first("x-mozilla-status"))
        or _THUNDERBIRD_DELETED.fullmatch(header.first("x-mozilla-status2"))
        or re.fullmatch(rb"[AFT]*D[AFT]*", header.first("x-status"))
    )
