"""SMTP's DATA stream and envelope lines, without I/O. Bytes stay as the client sent them."""

import re

REJECTION = b"550 5.7.1 This message was judged to be spam"

_END = b"\r\n.\r\n"
# Servers disagree on whether a dot next to a bare CR or LF ends the message.
_LONE_DOT = re.compile(rb"\.(?<=[\r\n]\.)(?=[\r\n])")
_PATH = re.compile(
    rb'(?i)\A((?:rcpt +to|mail +from): *<?)((?:"(?:[^"\\]|\\.)*"|[^<>" ])*)(.*)', re.DOTALL
)
_CONTEXT = 2


class DataStream:
    """Finds the end of DATA, and passes on what precedes it with its dot-stuffing intact.

    Only CRLF.CRLF ends the message. A dot that another server might take for the end is made
    harmless; that is the only change.
    """

    def __init__(self) -> None:
        self._held = b"\r\n"  # the last two bytes passed on, then what is not passed on yet
        self.surplus: bytes | None = None  # once the end is found, what came after it

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        end = data.find(_END)
        if end >= 0:
            self.surplus = data[end + len(_END) :]
            safe_end = end + 2
        else:
            # Hold back what may be the start of the end, and never part a dot from its line.
            safe_end = max(len(data) - 3, _CONTEXT)
            if safe_end > _CONTEXT and data[safe_end : safe_end + 1] == b".":
                safe_end -= 1
            self._held = data[safe_end - _CONTEXT :]
        return _defuse(data, safe_end)


def _defuse(data: bytes, end: int) -> bytes:
    passed = bytearray()
    start = _CONTEXT
    for dot in _LONE_DOT.finditer(data, start, end + 1):
        at = dot.start()
        if at >= end:
            break
        passed += data[start:at]
        if data[at - 1 : at] == b"\r":
            passed[-1:] = b" "  # as Postfix does with any stray CR
        elif data[at - 2 : at] == b"\r\n":
            passed += b"."
        else:
            passed[-1:] = b"\r\n."
        start = at
    return bytes(passed) + data[start:end]


def unstuff(wire: bytes) -> bytes:
    return wire.removeprefix(b".").replace(b"\n.", b"\n")


def address_of(line: bytes) -> bytes:
    """The address in a MAIL or RCPT line."""
    path = _PATH.match(line)
    return path[2] if path else b""


def split_envelope_command(line: bytes) -> tuple[bytes, bytes, bytes] | None:
    """Return the text before the path, the address and the parameters of a MAIL or RCPT `line`.

    A malformed address is returned whole, up to the closing bracket.
    """
    if not (path := _PATH.match(line)):
        return None
    address_suffix, _, parameters = path[3].partition(b">" if path[1].endswith(b"<") else b" ")
    return path[1].removesuffix(b"<"), path[2] + address_suffix, parameters


def with_recipient(line: bytes, address: bytes) -> bytes:
    """The same RCPT line, parameters and all, for another address."""
    return _PATH.sub(lambda path: path[1] + address + path[3], line, count=1)
