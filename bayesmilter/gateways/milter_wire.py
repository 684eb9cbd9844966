"""Milter protocol 6, without network I/O: packets in, messages out, and our edits as packets."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from bayesmilter.delivery import Delivery
from bayesmilter.gateways.overflow import PIECE_BYTES, Overflow
from bayesmilter.message.headers import BORDER_FIELD as BORDER_FIELD
from bayesmilter.message.headers import Fields, Header, our_names
from bayesmilter.message.mime import MAX_MESSAGE_BYTES

MAX_PACKET = 2 << 20  # a body chunk is 64 KB, and Postfix cuts a header field at 100 KB
MAX_RECIPIENTS = 10_000
# Postfix reads the header from its start for each field that a milter deletes.
MAX_DELETED_FIELDS = 100
MAX_REREAD_BYTES = 100 << 20
# Postfix hides its own Received field from a milter. BORDER_RESTRICTION prepends a field just above
# it, which separates the verifiers' fields from the sender's, and BORDER_MACRO says that it does.
# SPACER_RESTRICTION prepends one above that, for verifiers that insert their field at index 1.
BORDER_MACRO = "{bayesmilter_border}"
BORDER_RESTRICTION = f"check_client_access static:{{PREPEND {BORDER_FIELD}: 1}}"
SPACER_RESTRICTION = f"check_client_access static:{{PREPEND {BORDER_FIELD}: 0}}"

_MAX_PATH = 4096  # an address with its parameters
_LENGTH = struct.Struct(">I")
_OPTIONS = struct.Struct(">III")

_ADD_HEADERS, _ADD_RECIPIENTS, _DELETE_RECIPIENTS, _CHANGE_HEADERS = 0x1, 0x4, 0x8, 0x10
_ADD_RECIPIENTS_WITH_PARAMETERS, _CHOOSE_MACROS = 0x80, 0x100
_ACTIONS = (
    _ADD_HEADERS | _ADD_RECIPIENTS | _DELETE_RECIPIENTS | _CHANGE_HEADERS
    | _ADD_RECIPIENTS_WITH_PARAMETERS | _CHOOSE_MACROS
)  # fmt: skip
_SKIP_UNUSED = 0x1 | 0x2 | 0x40 | 0x100 | 0x200  # connect, HELO, end of header, unknown, DATA
_NO_REPLY = {
    ord("L"): 0x80, ord("C"): 0x1000, ord("H"): 0x2000, ord("M"): 0x4000, ord("R"): 0x8000,
    ord("T"): 0x10000, ord("U"): 0x20000, ord("N"): 0x40000, ord("B"): 0x80000,
}  # fmt: skip
_MAIL_STAGE, _END_STAGE, _STAGES = 2, 5, 7
_MACROS = (
    b"i",
    b"{auth_authen}",
    b"{client_addr}",
    b"{client_name}",
    b"{client_port}",
    BORDER_MACRO.encode(),
)
_BORDER = BORDER_FIELD.lower().encode()
_HEADER, _BODY, _MACRO, _END, _RECIPIENT, _MAIL, _ABORT, _OPTIONS_COMMAND, _QUIT, _NEXT = (
    b"LBDERMAOQK"
)


class MilterError(Exception):
    """The peer is not speaking the milter protocol."""


@dataclass(slots=True)
class Envelope:
    """A message as the milter sees it."""

    raw: bytearray = field(default_factory=bytearray)  # with `overflow`, as much as is scanned
    overflow: Overflow | None = None
    in_body: bool = False
    border: int | None = None  # the offset in `raw` of the field that BORDER_RESTRICTION added
    header_bytes: int = 0
    forged: Counter[bytes] = field(default_factory=Counter)
    sender: bytes = b""  # address NUL parameter NUL ...
    recipients: list[bytes] = field(default_factory=list)  # likewise
    macros: dict[bytes, bytes] = field(default_factory=dict)

    @property
    def queue_id(self) -> bytes:
        return self.macros.get(b"i", b"")

    @property
    def exceeds_deletion_limit(self) -> bool:
        field_count = self.forged.total()
        return (
            field_count > MAX_DELETED_FIELDS or field_count * self.header_bytes > MAX_REREAD_BYTES
        )

    def add_body(self, chunk: bytes) -> None:
        if len(self.raw) < PIECE_BYTES:
            self.raw += chunk
            return
        self.overflow = self.overflow or Overflow()
        if len(self.raw) + self.overflow.size < MAX_MESSAGE_BYTES:
            self.overflow.append(chunk)

    def delivery(self) -> Delivery:
        macro = self.macros.get
        is_queued = macro(b"{client_port}") == b"0"  # as Postfix says of mail from `sendmail`
        raw = b"".join([self.raw, *self.overflow.pieces()]) if self.overflow else bytes(self.raw)
        match macro(BORDER_MACRO.encode()):
            case None:
                border = -1
            case b"top":  # for an MTA that cannot prepend a field, and whose verifier always runs
                border = Header(raw).unmarked_border()
            case _:
                border = self.border or 0
        return Delivery(
            raw,
            address_of(self.sender),
            list(map(address_of, self.recipients)),
            client=macro(b"{client_addr}", b"").decode(errors="replace").removeprefix("IPv6:"),
            client_name=macro(b"{client_name}", b"").decode(errors="replace"),
            login=macro(b"{auth_authen}", b"").decode(errors="replace"),
            queue_id=self.queue_id,
            may_reject=not is_queued,
            may_redirect=True,
            border=0 if is_queued else border,
        )


def packet(command: bytes, payload: bytes = b"") -> bytes:
    return _LENGTH.pack(len(payload) + 1) + command + payload


CONTINUE = packet(b"c")


class MilterSession:
    def __init__(self, header_name: str) -> None:
        self._our_names = our_names(header_name)
        self.is_negotiated = False
        self.has_quit = False
        self.in_message = False
        self._pending = b""
        self._actions = 0
        self._answered: frozenset[int] = frozenset()
        self._envelope = Envelope()

    @property
    def is_between_packets(self) -> bool:
        return not self._pending

    def feed(self, data: bytes) -> Iterator[bytes | Envelope]:
        """Yields bytes to send at once, and messages that wait for an answer."""
        data = self._pending + data
        start = 0
        while len(data) - start > _LENGTH.size and not self.has_quit:
            [length] = _LENGTH.unpack_from(data, start)
            command = data[start + 4]
            if not 0 < length <= MAX_PACKET or not (
                self.is_negotiated or command == _OPTIONS_COMMAND
            ):
                raise MilterError
            end = start + 4 + length
            if end > len(data):
                break
            result = self._handle(command, data[start + 5 : end])
            start = end
            if result:
                yield result
        self._pending = data[start:]

    def _handle(self, command: int, payload: bytes) -> bytes | Envelope | None:
        envelope = self._envelope
        if command == _HEADER:
            name, _, value = payload[:-1].partition(b"\0")
            envelope.header_bytes += len(payload)
            if name.lower() in self._our_names:
                envelope.forged[name.lower()] += 1
                if envelope.border is None and name.lower() == _BORDER and value.strip() == b"1":
                    envelope.border = len(envelope.raw)
            elif len(envelope.raw) < MAX_MESSAGE_BYTES:
                envelope.raw += b"%s: %s\r\n" % (name, value)
        elif command == _MACRO:
            if len(payload) > 1 and payload[0] in (_MAIL, _END):
                words = payload[1:].split(b"\0")
                named = zip(words[::2], words[1::2], strict=False)
                envelope.macros.update(pair for pair in named if pair[0] in _MACROS and pair[1])
        elif command in (_BODY, _END):
            if not envelope.in_body:
                envelope.raw += b"\r\n"
                envelope.in_body = True
            envelope.add_body(payload)
            if command == _END:
                self._start_over()
                return envelope
        elif command == _MAIL:
            self.in_message = True
            envelope.sender = payload[:_MAX_PATH]
        elif command == _RECIPIENT:
            if len(envelope.recipients) < MAX_RECIPIENTS:
                envelope.recipients.append(payload[:_MAX_PATH])
        elif command in (_ABORT, _NEXT, _QUIT):
            self.has_quit = command == _QUIT
            self._start_over()
        elif command == _OPTIONS_COMMAND:
            return self._negotiate(payload)
        elif command not in _NO_REPLY:
            raise MilterError
        return CONTINUE if command in self._answered else None

    def _start_over(self) -> None:
        self._envelope = Envelope()
        self.in_message = False

    def _negotiate(self, payload: bytes) -> bytes:
        if len(payload) < _OPTIONS.size:
            raise MilterError
        version, actions, offered = _OPTIONS.unpack_from(payload)
        self.is_negotiated = True
        self._actions = actions & _ACTIONS
        protocol = offered & (_SKIP_UNUSED | sum(_NO_REPLY.values()))
        self._answered = frozenset(
            command for command, bit in _NO_REPLY.items() if not protocol & bit
        )
        reply = _OPTIONS.pack(min(version, 6), self._actions, protocol)
        if self._actions & _CHOOSE_MACROS:
            for stage in range(_STAGES):
                wanted = _MACROS if stage in (_MAIL_STAGE, _END_STAGE) else ()
                reply += _LENGTH.pack(stage) + b" ".join(wanted) + b"\0"
        return packet(b"O", reply)

    def header_edits(self, envelope: Envelope, fields: Fields) -> list[bytes]:
        """Postfix renumbers fields after each deletion, so the last goes first."""
        edits = [
            packet(b"m", _LENGTH.pack(number) + name + b"\0\0")
            for name, count in envelope.forged.items()
            for number in range(count, 0, -1)
        ]
        for name, value in reversed(fields):
            edits.append(packet(b"i", f"\0\0\0\0{name}\0{value}\0".encode()))
        return edits

    def redirection(self, recipient: bytes, address: bytes) -> bytes:
        old, *parameters = recipient.rstrip(b"\0").split(b"\0")
        added = packet(b"+", b"<%s>\0" % address)
        if parameters and self._actions & _ADD_RECIPIENTS_WITH_PARAMETERS:
            added = packet(b"2", b"<%s>\0%s\0" % (address, b" ".join(parameters)))
        return packet(b"-", old + b"\0") + added


def address_of(path: bytes) -> bytes:
    return path.partition(b"\0")[0].removeprefix(b"<").removesuffix(b">")
