"""The milter. If it fails, it closes the connection, and Postfix's `default_action` applies."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from functools import partial
from itertools import chain

from bayesmilter.delivery import Decision
from bayesmilter.errors import printable
from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.connection import TimedConnection
from bayesmilter.gateways.milter_wire import (
    CONTINUE,
    MAX_DELETED_FIELDS,
    Envelope,
    MilterError,
    MilterSession,
    address_of,
    packet,
)
from bayesmilter.gateways.services import Services
from bayesmilter.gateways.smtp_wire import REJECTION
from bayesmilter.settings import MilterSettings

log = logging.getLogger(__name__)


class MilterConnection(TimedConnection):
    def __init__(self, services: Services, settings: MilterSettings, admission: Admission) -> None:
        super().__init__(settings.timeout_seconds, admission)
        self._services = services
        self._session = MilterSession(services.header_name)
        self._events: Iterator[bytes | Envelope] = iter(())
        self._has_hung_up = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = transport.get_extra_info("socket")
        self._is_tcp = self._socket.family != socket.AF_UNIX
        super().connection_made(transport)

    def close_if_idle(self) -> None:
        if not (self._session.in_message or self.is_busy):
            self.transport.close()

    def received(self, data: bytes) -> None:
        if self.is_busy:
            self._events = chain(self._events, self._session.feed(data))
            return
        self._events = self._session.feed(data)
        if not self._respond() and self._is_tcp and not self.transport.is_closing():
            # With no reply to carry it, our ACK is delayed, and the sender waits 40 ms for it.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def eof_received(self) -> bool:
        self._has_hung_up = True
        return self.is_busy

    def answered(self) -> None:
        super().answered()
        self._respond()

    def _respond(self) -> bool:
        """Stops at a message, so that replies keep their order. Returns whether any is due."""
        has_replied = False
        try:
            for event in self._events:
                if not isinstance(event, Envelope):
                    self.transport.write(event)
                elif event.exceeds_deletion_limit:
                    self._defer_message(event)
                else:
                    self._answer(event)
                    return True
                has_replied = True
        except MilterError:
            log.warning("milter: closed a connection that spoke another protocol")
            self.transport.abort()
            return False
        except OSError as error:
            log.error("milter: no room for a large message: %s", error.strerror)
            self.transport.abort()
            return False
        if self._session.is_between_packets:
            self._deadline.renew(self._loop.time())
        if self._session.has_quit or self._has_hung_up:
            self.transport.close()
        return has_replied

    def _defer_message(self, envelope: Envelope) -> None:
        """Deleting its fields would stall Postfix, and keeping them would pass a forged verdict."""
        reason = (
            f"Too many {self._services.header_name} header fields: {envelope.forged.total()} "
            f"in {envelope.header_bytes} bytes; the limit is {MAX_DELETED_FIELDS} in 1 MB"
        )
        queue_id = printable(envelope.queue_id.decode("ascii", "replace"), 60)
        log.warning("milter: deferred queue_id=%s: %s", queue_id or "-", reason)
        self.transport.write(packet(b"y", f"451 4.6.0 {reason}\0".encode()))

    def _answer(self, envelope: Envelope) -> None:
        dispatcher = self._services.dispatcher
        decision = (
            dispatcher.judge_from_disk(envelope.delivery)
            if envelope.overflow
            else dispatcher.judge(envelope.delivery())
        )
        self.answer_later(decision, partial(self._edits, envelope))

    def _edits(self, envelope: Envelope, decision: Decision) -> bytes:
        self._services.deliveries.note("milter", envelope.queue_id, decision)
        if decision.shared.action == "reject":
            return packet(b"y", REJECTION + b"\0")
        fields = decision.shared.header_fields(self._services.header_name)
        edits = self._session.header_edits(envelope, fields)
        if redirections := decision.redirections:
            for recipient in envelope.recipients:
                if address := redirections.get(address_of(recipient)):
                    edits.append(self._session.redirection(recipient, address))
        return b"".join([*edits, CONTINUE])
