"""The SMTP proxy: one client's dialog, relayed to the next hop with a verdict added.

It says 250 only when the next hop has, and answers every fault of its own with a 4xx. aiosmtpd runs
the dialog. Its MAIL, RCPT and DATA are replaced, because they parse and limit what must pass as is.
"""

import asyncio
import logging
import re
from typing import ClassVar, cast

from bayesmilter.delivery import Decision, Delivery
from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.overflow import PIECE_BYTES, Overflow
from bayesmilter.gateways.read_deadline import ReadDeadline
from bayesmilter.gateways.relay import RelayError, Reply
from bayesmilter.gateways.services import Services
from bayesmilter.gateways.smtp_server import RawSmtpServer
from bayesmilter.gateways.smtp_wire import REJECTION, DataStream, address_of, unstuff
from bayesmilter.gateways.transaction import Transaction
from bayesmilter.message import headers
from bayesmilter.message.mime import MAX_MESSAGE_BYTES
from bayesmilter.settings import ProxySettings
from bayesmilter.verdict import Verdict

log = logging.getLogger(__name__)

MAX_HEADER_BYTES = 32 << 20
MAX_RECIPIENTS = 10_000

_MIRRORED = (b"8BITMIME", b"SMTPUTF8", b"DSN", b"SIZE", b"ENHANCEDSTATUSCODES")
_FORWARDED = (b"NAME", b"ADDR", b"PORT", b"PROTO", b"HELO", b"IDENT", b"SOURCE")
_QUEUED_BY = re.compile(rb" id ([^\s;]+)")
_QUEUED_AS = re.compile(rb"queued as (\S+)")
_DEFERRAL = "451 4.4.0 The filter could not pass the message on, try again later"
# Not 503: a client that pipelines gets here when we have just deferred its MAIL or RCPT.
_OUT_OF_ORDER = "451 4.5.1 No sender or recipient has been accepted"


class ProxyConnection(RawSmtpServer):
    verbs: ClassVar[tuple[str, ...]] = (
        "HELO",
        "EHLO",
        "XFORWARD",
        "MAIL",
        "RCPT",
        "DATA",
        "RSET",
        "NOOP",
        "QUIT",
        "VRFY",
    )
    greeting = "ESMTP bayesmilter"

    def __init__(self, services: Services, settings: ProxySettings, admission: Admission) -> None:
        super().__init__(self.greeting, settings.timeout_seconds)
        self._services = services
        self._settings = settings
        self._admission = admission
        self._transaction = Transaction(settings, self.hostname.encode())
        self._is_admitted = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._is_admitted = self._admission.admit(self, transport)
        if self._is_admitted:
            super().connection_made(transport)
        else:
            _dismiss(transport, b"Not accepting this connection")

    def connection_lost(self, error: Exception | None) -> None:
        if self._is_admitted:
            self._admission.release(self)
            self._transaction.hang_up()
            super().connection_lost(error)

    def close_if_idle(self) -> None:
        if self.transport and not self._transaction.sender:
            _dismiss(self.transport, b"Shutting down")

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, RelayError):
            log.warning("deferred: next hop %s: %s", self._settings.next_hop, error)
        else:
            log.error("deferred: a fault in the proxy", exc_info=error)
        self._services.meters.add("deferrals")
        self._transaction.hang_up()
        return _DEFERRAL

    async def smtp_HELO(self, hostname: str) -> None:
        await self._transaction.reset()
        await self.push(f"250 {self.hostname}")

    async def smtp_EHLO(self, hostname: str) -> None:
        """A client changes or bounces mail by what we offer, so we offer what the next hop does."""
        await self._transaction.reset()
        try:
            offered = (await self._transaction.connect()).extensions
        except RelayError:
            offered = {keyword: keyword for keyword in _MIRRORED}  # MAIL will defer
        await self._offer(offered, b"XFORWARD " + b" ".join(_FORWARDED))

    async def _offer(self, offered: dict[bytes, bytes], last: bytes) -> None:
        lines = [self.hostname.encode(), *(offered[key] for key in _MIRRORED if key in offered)]
        await self.push(b"".join([b"250-%s\r\n" % line for line in lines]) + b"250 " + last)

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self._transaction.sender:
            await self.push("503 5.5.1 Mail transaction in progress")
            return
        for attribute in self.command_line.split()[1:]:
            name, _, value = attribute.partition(b"=")
            if name.upper() in _FORWARDED:
                self._transaction.forwarded[name.upper()] = value
        await self.push("250 2.0.0 Ok")

    async def smtp_RSET(self, arg: str) -> None:
        await self._transaction.reset()
        await self.push("250 2.0.0 Ok")

    async def smtp_VRFY(self, arg: str) -> None:
        await self.push("252 2.0.0 Send some mail and see")

    async def smtp_MAIL(self, arg: str | None) -> None:
        if self._transaction.sender:
            await self.push("503 5.5.1 Nested MAIL command")
            return
        await self._pass_on(await self._transaction.mail(self._command()))

    async def smtp_RCPT(self, arg: str | None) -> None:
        if not self._transaction.sender:
            await self.push(_OUT_OF_ORDER)
            return
        if len(self._transaction.recipients) >= MAX_RECIPIENTS:
            await self.push("452 4.5.3 Too many recipients")
            return
        await self._pass_on(await self._transaction.rcpt(self._command()))

    async def smtp_DATA(self, arg: str) -> None:
        if not self._transaction.recipients:
            await self.push(_OUT_OF_ORDER)
            return
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        self._deadline = ReadDeadline(self._settings.timeout_seconds, self.loop.time())
        stream = DataStream()
        replies = await self._answer_data(stream)
        while stream.surplus is None:
            await self._read(stream)
        for reply in replies:
            if not await self._pass_on(reply):
                break
        await self._transaction.reset()

    async def _answer_data(self, stream: DataStream) -> list[Reply]:
        try:
            return [await self._relay_message(stream)]
        except Exception as error:
            return [await self._deferral(error)]

    async def _deferral(self, error: Exception) -> Reply:
        return Reply(451, (await self.handle_exception(error)).encode())

    async def _judge(
        self, wire: bytes, queue_id: bytes, stream: DataStream
    ) -> tuple[Decision, Overflow | None]:
        """Reads on for as much as is scanned."""
        dispatcher = self._services.dispatcher
        if stream.surplus is not None:
            return await dispatcher.judge(self._delivery(wire, queue_id)), None
        overflow = Overflow()
        while stream.surplus is None and len(wire) + overflow.size < MAX_MESSAGE_BYTES:
            overflow.append(await self._read(stream))
        decision = await dispatcher.judge_from_disk(
            lambda: self._delivery(b"".join([wire, *overflow.pieces()]), queue_id)
        )
        return decision, overflow

    async def _relay_message(self, stream: DataStream) -> Reply:
        """Judge the start of the message, which is all that is scanned, and stream the rest."""
        wire = await self._read_start(stream)
        queue_id = self._queue_id(wire)
        decision, overflow = await self._judge(wire, queue_id, stream)
        reply = Reply(451, b"")
        try:
            reply = await self._deliver(decision, wire, overflow, stream)
            return reply
        finally:
            queued_as = _QUEUED_AS.search(reply.text)
            queue_id = queue_id or (queued_as[1] if queued_as else b"")
            replies = dict.fromkeys(decision.by_recipient, reply.code)
            self._services.deliveries.note("proxy", queue_id, decision, replies)

    def _delivery(self, wire: bytes, queue_id: bytes) -> Delivery:
        """It has no login: XFORWARD carries none, and anyone can write MAIL's AUTH parameter."""
        transaction = self._transaction
        client = transaction.forwarded.get(b"ADDR", b"").decode("ascii", "replace").lower()
        return Delivery(
            unstuff(wire),
            address_of(transaction.sender),
            list(map(address_of, transaction.recipients)),
            client="" if client == "[unavailable]" else client.removeprefix("ipv6:"),
            queue_id=queue_id,
            may_reject=not queue_id,
            may_redirect=True,
            has_servers_received=True,
            precedes_milters=not queue_id,
        )

    async def _deliver(
        self, decision: Decision, wire: bytes, overflow: Overflow | None, stream: DataStream
    ) -> Reply:
        if decision.shared.action == "reject":
            return Reply(550, REJECTION)
        if decision.shared.reason == "authenticated":
            await self._transaction.vouch_for_login()
        if redirections := decision.redirections:
            await self._transaction.redirect(redirections)
        if refusal := await self._transaction.start_data():
            return refusal
        wire = await self._send_stamped(wire, overflow, decision.shared)
        while stream.surplus is None:
            await self._transaction.send(wire)
            wire = await self._read(stream)
        self._wait_for_next_hop()
        [reply] = [each async for each in self._transaction.finish_data(wire)]
        return reply

    async def _send_stamped(
        self, wire: bytes, overflow: Overflow | None, verdict: Verdict
    ) -> bytes:
        """Returns the last piece, which is not sent yet."""
        name = self._services.header_name
        wire = headers.stamp(wire, name, verdict.header_fields(name), b"\r\n")
        for piece in overflow.pieces() if overflow else ():
            await self._transaction.send(wire)
            wire = piece
        if not overflow and not wire.endswith(b"\r\n"):
            wire = wire[:-1] + b"\r\n"  # a forged field that came last took the only CRLF with it
        return wire

    def _wait_for_next_hop(self) -> None:
        self.time_out_in(self._settings.timeout_seconds + self._settings.next_hop_timeout_seconds)

    async def _read_start(self, stream: DataStream) -> bytes:
        """A small message, or else its whole header, so that no forged field hides past it."""
        start = bytearray()
        wanted = PIECE_BYTES
        while stream.surplus is None:
            if len(start) >= wanted:
                if headers.header_end(start) is not None:
                    break
                if wanted >= MAX_HEADER_BYTES:
                    raise RelayError(f"not tried, as the header exceeds {MAX_HEADER_BYTES} bytes")
                wanted *= 2
            start += await self._read(stream)
        return bytes(start)

    async def _read(self, stream: DataStream) -> bytes:
        chunk = await self.read_some()
        if not chunk:
            raise ConnectionResetError
        self._deadline.extend(len(chunk), self.loop.time())
        self.time_out_in(self._deadline.at - self.loop.time())
        message_data = stream.feed(chunk)
        if stream.surplus:  # pipelined commands: return them before any later bytes are buffered
            self.unread(stream.surplus)
        return message_data

    def _queue_id(self, wire: bytes) -> bytes:
        """Empty before the queue. After it, refusing the message would bounce it."""
        forwarded = self._transaction.forwarded.get(b"IDENT", b"[")
        if not forwarded.startswith(b"["):
            return forwarded
        return parse_queue_id(wire) if wire[:9].lower() == b"received:" else b""

    def _command(self) -> bytes:
        # A next hop that takes a bare CR for a line ending would see two commands.
        return self.command_line.replace(b"\r", b" ")

    async def _pass_on(self, reply: Reply) -> bool:
        """Returns whether the dialog goes on."""
        await self.push(reply.text.rstrip(b"\r\n"))
        if reply.code == 421 and self.transport:
            self.transport.close()
        return reply.code != 421


def parse_queue_id(header: bytes) -> bytes:
    """Return the queue id in the topmost Received field of `header`, or b"" if it has none."""
    match = _QUEUED_BY.search(headers.latest_hop(header))
    return match[1] if match else b""


def _dismiss(transport: asyncio.BaseTransport, reason: bytes) -> None:
    if not transport.is_closing():
        cast(asyncio.Transport, transport).write(b"421 4.3.2 %s\r\n" % reason)
        transport.close()
