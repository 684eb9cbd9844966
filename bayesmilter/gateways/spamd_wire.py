"""SpamAssassin's spamd protocol, without network I/O. A message goes into a file as it comes."""

import os
import re
import zlib
from typing import IO, NamedTuple

from bayesmilter.gateways.overflow import PIECE_BYTES
from bayesmilter.message import headers, mime
from bayesmilter.verdict import Verdict

MAX_HEAD_BYTES = 8 << 10
MAX_MESSAGE_BYTES = 64 << 20  # spamc's own default is 500 KB

SCORING_COMMANDS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS")

_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/(\d\.\d)\s*")
_STATUS_NAMES = {
    os.EX_OK: "EX_OK",
    os.EX_DATAERR: "EX_DATAERR",
    os.EX_TEMPFAIL: "EX_TEMPFAIL",
    os.EX_PROTOCOL: "EX_PROTOCOL",
    os.EX_NOPERM: "EX_NOPERM",
}


class SpamdError(Exception):
    def __init__(self, status: int) -> None:
        self.reply = reply(status)


class Request(NamedTuple):
    command: str
    version: str
    fields: dict[str, str]
    size: int = 0  # of the whole message


class RequestReader:
    """`message` gets all of a message that is to be sent back, and otherwise what is scanned."""

    def __init__(self, message: IO[bytes]) -> None:
        self._message = message
        self._head_bytes = b""
        self._head: Request | None = None
        self._length: int | None = None
        self._received = self._size = 0
        self._inflater: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Request | None:
        """Empty `data` means that the client has finished, which ends a request with no length."""
        is_final = not data
        if self._head is None:
            self._head_bytes += data
            data = self._read_head(is_final)
        if self._head is None:
            return None
        if self._length is not None:
            data = data[: self._length - self._received]
        self._received += len(data)
        self._take(data, is_whole=self._head.command in ("PROCESS", "HEADERS"))
        if not is_final and self._received != self._length:
            return None
        if self._received < (self._length or 0):
            raise SpamdError(os.EX_PROTOCOL)
        if self._inflater and not self._inflater.eof:
            raise SpamdError(os.EX_DATAERR)
        self._message.seek(0)
        return self._head._replace(size=self._size)

    def _take(self, data: bytes, is_whole: bool) -> None:
        if self._inflater and self._inflater.eof:
            data = b""  # zlib would keep it, and copy all that it has kept at each call
        try:
            while piece := self._inflater.decompress(data, PIECE_BYTES) if self._inflater else data:
                data = self._inflater.unconsumed_tail if self._inflater else b""
                if is_whole or self._size < mime.MAX_MESSAGE_BYTES:
                    self._message.write(piece)
                self._size += len(piece)
                if self._size > MAX_MESSAGE_BYTES:
                    break
        except zlib.error:
            raise SpamdError(os.EX_DATAERR) from None
        except OSError:  # the disk is full
            raise SpamdError(os.EX_TEMPFAIL) from None
        if max(self._size, self._received) > MAX_MESSAGE_BYTES:
            raise SpamdError(os.EX_TEMPFAIL)

    def _read_head(self, is_final: bool) -> bytes:
        """Returns what follows the head, once that is whole."""
        start = self._head_bytes[:MAX_HEAD_BYTES]
        first_line, has_line, _ = start.partition(b"\n")
        request = _REQUEST_LINE.fullmatch(first_line.decode("latin-1"))
        has_no_message = request and has_line and request[1] in ("PING", "SKIP")
        end = headers.header_end(start)
        if end is None and not has_no_message:
            if is_final or len(start) == MAX_HEAD_BYTES or (has_line and not request):
                raise SpamdError(os.EX_PROTOCOL)
            return b""
        if not request or request[1] not in (*SCORING_COMMANDS, "TELL", "PING", "SKIP"):
            raise SpamdError(os.EX_PROTOCOL)
        lines = (
            line.partition(":") for line in start[:end].decode(errors="replace").split("\n")[1:]
        )
        fields = {name.lower(): value.strip() for name, _, value in lines}
        self._head = Request(request[1], request[2], fields)
        self._length = 0 if has_no_message else _length(fields)
        if "compress" in fields and not has_no_message:
            self._inflater = zlib.decompressobj()
        rest, self._head_bytes = self._head_bytes[start.find(b"\n", end) + 1 :], b""
        return rest


def _length(fields: dict[str, str]) -> int | None:
    length = fields.get("content-length")
    if length is None:
        return None
    if not (length.isascii() and length.isdigit() and len(length) < 20):
        raise SpamdError(os.EX_PROTOCOL)
    if int(length) > MAX_MESSAGE_BYTES:
        raise SpamdError(os.EX_TEMPFAIL)
    return int(length)


def reply(status: int, *fields: str, body: bytes = b"") -> bytes:
    lines = [f"SPAMD/1.1 {status} {_STATUS_NAMES[status]}", *fields, ""]
    # spamc ignores TELL's status, and sees a failure only if the blank line is missing.
    return "\r\n".join(lines).encode() + (b"\r\n" + body if status == os.EX_OK else b"")


def scoring_reply(request: Request, message: IO[bytes], verdict: Verdict, name: str) -> bytes:
    """Whatever is left to read in `message` is to be sent after this."""
    body, unread = _report(request, verdict), 0
    if request.command in ("PROCESS", "HEADERS"):
        start = _with_whole_header(message)
        body = headers.stamp(start, name, verdict.header_fields(name))
        if request.command == "PROCESS":
            unread = request.size - len(start)
        elif (end := headers.header_end(body)) is not None:
            body = body[: body.index(b"\n", end) + 1]
    if not unread:
        message.seek(0, os.SEEK_END)
    fields = [f"Spam: {verdict.is_spam} ; {verdict.shown_score} / {verdict.required:.1f}"]
    # Exim speaks version 1.2, and fails on a length that it does not expect.
    if request.command != "CHECK" and (request.version > "1.2" or request.command == "PROCESS"):
        fields.insert(0, f"Content-length: {len(body) + unread}")
    return reply(os.EX_OK, *fields, body=body)


def _with_whole_header(message: IO[bytes]) -> bytes:
    message.seek(0)
    start = message.read(PIECE_BYTES)
    while headers.header_end(start) is None and (more := message.read(len(start))):
        start += more
    return start


def _report(request: Request, verdict: Verdict) -> bytes:
    if request.command == "SYMBOLS":
        return f"BAYES_{verdict.kind.upper()}".encode()
    if request.command == "REPORT" or (request.command == "REPORT_IFSPAM" and verdict.is_spam):
        summary = f"bayesmilter: {verdict.kind}, probability {verdict.probability:.4f}"
        summary += f", reason {verdict.reason}" * (verdict.reason not in ("words", verdict.kind))
        return "\n ".join([summary, *verdict.quoted_words]).encode() + b"\n"
    return b""
