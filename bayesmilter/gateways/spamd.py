"""The spamd gateway. It serves one request on each connection.

TELL is confirmed only once the store has the vote, and gets status 75 if the store cannot take it.
A large message waits in a temporary file, so that many clients cannot fill the memory.
"""

import asyncio
import logging
import os
import stat
from contextlib import nullcontext
from tempfile import SpooledTemporaryFile

from bayesmilter.delivery import Delivery
from bayesmilter.errors import BayesmilterError, DataError
from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.connection import TimedConnection
from bayesmilter.gateways.overflow import PIECE_BYTES
from bayesmilter.gateways.services import Services
from bayesmilter.gateways.spamd_wire import (
    Request,
    RequestReader,
    SpamdError,
    reply,
    scoring_reply,
)
from bayesmilter.learner import normalize_reporter
from bayesmilter.lesson import LABEL_NAMES, Basis, Vote
from bayesmilter.message.mime import MAX_MESSAGE_BYTES
from bayesmilter.settings import SpamdSettings

log = logging.getLogger(__name__)


class SpamdConnection(TimedConnection):
    def __init__(self, services: Services, settings: SpamdSettings, admission: Admission) -> None:
        super().__init__(settings.timeout_seconds, admission)
        self._services = services
        self._settings = settings
        self._message = SpooledTemporaryFile(PIECE_BYTES)  # noqa: SIM115
        self._reader = RequestReader(self._message)
        self._has_request = self._is_full = False

    def received(self, data: bytes) -> None:
        if self._has_request:
            return
        try:
            request = self._reader.feed(data)
        except SpamdError as error:
            self.transport.write(error.reply)
            self.transport.close()
        else:
            if request:
                self._has_request = True
                self.answer_later(self._answer(request), bytes)

    def answered(self) -> None:
        """Send the rest of the message, as fast as the client takes it."""
        while not (self._is_full or self.transport.is_closing()):
            if piece := self._message.read(PIECE_BYTES):
                self._deadline.renew(self._loop.time())
                self.transport.write(piece)
            else:
                self.transport.close()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._loop.call_soon(self.answered)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.is_busy:  # or else it goes with this object
            self._message.close()

    def eof_received(self) -> bool:
        """Clients close their side to mark the end of the request, and then wait."""
        self.received(b"")
        return True

    async def _answer(self, request: Request) -> bytes:
        if request.command == "PING":
            return b"SPAMD/1.5 0 PONG\r\n"
        if request.command == "SKIP":
            return b""
        is_large = request.size > PIECE_BYTES
        if request.command != "TELL":
            return await self._judge(request, is_large)
        async with self._services.dispatcher.room_for_large if is_large else nullcontext():
            return await self._tell(request, self._read_message())

    def _read_message(self) -> bytes:
        """Return the bytes that are scanned, and leave the file at its end."""
        self._message.seek(0)
        raw = self._message.read(MAX_MESSAGE_BYTES)
        self._message.seek(0, os.SEEK_END)
        return raw

    async def _judge(self, request: Request, is_large: bool) -> bytes:
        user = request.fields.get("user", "")
        dispatcher = self._services.dispatcher

        def read_delivery() -> Delivery:
            return Delivery(self._read_message(), recipients=[user.encode()] if user else [])

        decision = await (
            dispatcher.judge_from_disk(read_delivery)
            if is_large
            else dispatcher.judge(read_delivery())
        )
        self._services.deliveries.note("spamd", b"", decision)
        return scoring_reply(request, self._message, decision.shared, self._services.header_name)

    async def _tell(self, request: Request, raw: bytes) -> bytes:
        if not (self._settings.allow_tell or self._socket_is_private()):
            log.warning(
                "spamd: refused TELL; use a Unix socket closed to others, or set allow_tell"
            )
            return reply(os.EX_NOPERM)
        fields = request.fields
        sets, removes = ("local" in fields.get(name, "").lower() for name in ("set", "remove"))
        named = fields.get("message-class", "").lower()
        if sets == removes or (sets and named not in LABEL_NAMES) or not raw.strip():
            return reply(os.EX_PROTOCOL)
        label = LABEL_NAMES.index(named) if sets else None
        vote = Vote.now(normalize_reporter(fields.get("user", "")), label, Basis.STATED, "tell")

        def cast() -> list[str]:
            learner = self._services.learner
            return learner.cast([learner.read(raw, vote, origin=f"TELL by {vote.person!r}")])

        try:
            outcomes = await asyncio.to_thread(cast)
        except DataError as error:
            log.warning("spamd: refused TELL: %s", error)
            return reply(os.EX_DATAERR)
        except BayesmilterError as error:
            log.warning("spamd: told a client to teach again later: %s", error)
            return reply(os.EX_TEMPFAIL)
        if "refused" in outcomes:
            return reply(os.EX_DATAERR)
        if set(outcomes) <= {"unchanged", "skipped"}:
            return reply(os.EX_OK)
        return reply(os.EX_OK, "DidSet: local" if sets else "DidRemove: local")

    def _socket_is_private(self) -> bool:
        path = self.transport.get_extra_info("sockname")
        return (
            isinstance(path, str)
            and os.path.exists(path)
            and not os.stat(path).st_mode & stat.S_IWOTH
        )
