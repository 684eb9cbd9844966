"""A raw-bytes SMTP and LMTP client for the next hop.

Every fault in reaching it, or in understanding it, raises `RelayError`, which the proxy answers
with a 4xx. Closing before the final dot makes the next hop discard the message.
"""

import asyncio
import re
from typing import NamedTuple, cast

from bayesmilter.gateways.lmtp_envelope import list_command_variants, should_try_next_variant
from bayesmilter.settings import LmtpSettings, ProxySettings

_MAX_REPLY = 64 << 10
_REPLY = re.compile(rb"(?:[2-5]\d\d-[^\n]*\n)*+([2-5]\d\d)(?: [^\n]*|\r)?\n")


class RelayError(Exception):
    pass


class Reply(NamedTuple):
    code: int
    text: bytes  # every line, with its line ending

    @property
    def is_success(self) -> bool:
        return self.code < 300


class Relay(asyncio.Protocol):
    def __init__(self, timeout: float, is_lmtp: bool) -> None:
        self._is_lmtp = is_lmtp
        self.greeting = b""
        self.extensions: dict[bytes, bytes] = {}  # keyword to the whole line of the EHLO reply
        self.poses_as = b""  # the attributes that XCLIENT gave, which hold until we hang up
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._is_lost = False
        self._may_write = True
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, settings: ProxySettings, hostname: bytes, timeout: float) -> Relay:
        address, relay = settings.next_hop, cls(timeout, isinstance(settings, LmtpSettings))
        try:
            async with asyncio.timeout(timeout):
                if address.is_unix:
                    await relay._loop.create_unix_connection(lambda: relay, address.host)
                else:
                    await relay._loop.create_connection(lambda: relay, *address)
        except OSError as error:
            raise RelayError(f"cannot connect: {error.strerror or 'timed out'}") from None
        try:
            await relay._introduce(hostname)
        except BaseException:
            relay.abort()
            raise
        return relay

    @property
    def is_usable(self) -> bool:
        """Anything said unasked is a 421 ahead of closing."""
        return not (self._is_lost or self._received)

    async def command(self, line: bytes) -> Reply:
        """Send `line`. If an LMTP server refuses its envelope, retry with equivalent forms."""
        for variant in list_command_variants(line, self.extensions) if self._is_lmtp else [line]:
            self._write(variant + b"\r\n")
            reply = await self.reply()
            if not should_try_next_variant(line, reply.code):
                break
        return reply

    async def end_data(self, last_chunk: bytes) -> Reply:
        """Send `last_chunk` of the message and the final dot, and return the first reply."""
        self._write(last_chunk + b".\r\n")
        return await self.reply()

    async def expect(self, line: bytes) -> None:
        """For commands of our own, whose refusal is no reason to bounce anything."""
        reply = await self.command(line)
        if not reply.is_success:
            raise RelayError(f"it answered {reply.code} to {line[:8].partition(b' ')[0].decode()}")

    async def pose_as(self, attributes: bytes, hostname: bytes) -> None:
        """XCLIENT starts the session again, as if that client had connected."""
        self._write(b"XCLIENT%s\r\n" % attributes)
        self.poses_as = attributes
        await self._introduce(hostname)

    async def send(self, data: bytes) -> None:
        self._write(data)
        while not self._may_write:
            await self._wait()

    def quit(self) -> None:
        if not self._is_lost:
            self._transport.write(b"QUIT\r\n")
            self._transport.close()
        self._is_lost = True

    def abort(self) -> None:
        self._is_lost = True
        self._transport.abort()

    async def _introduce(self, hostname: bytes) -> None:
        greeting = await self.reply()
        if greeting.code != 220:
            raise RelayError(f"it greeted with {greeting.code}")
        self.greeting = greeting.text
        reply = await self.command((b"LHLO " if self._is_lmtp else b"EHLO ") + hostname)
        if reply.is_success:
            offered = [line[4:] for line in reply.text.splitlines()[1:]]
            self.extensions = {line.partition(b" ")[0].upper(): line for line in offered}
        elif self._is_lmtp:
            raise RelayError(f"it answered {reply.code} to LHLO")
        else:
            await self.expect(b"HELO " + hostname)

    def _write(self, data: bytes) -> None:
        if not self.is_usable:
            raise RelayError("it closed the connection, or spoke out of turn")
        self._transport.write(data)

    async def reply(self) -> Reply:
        while not (found := _REPLY.match(self._received)):
            last_line = self._received[self._received.rfind(b"\n", 0, -1) + 1 :]
            if len(self._received) > _MAX_REPLY or (
                last_line.endswith(b"\n") and last_line[3:4] != b"-"
            ):
                raise RelayError("its reply is not SMTP")
            await self._wait()
        reply = Reply(int(found[1]), bytes(found[0]))
        del self._received[: found.end()]
        return reply

    async def _wait(self) -> None:
        if self._is_lost:
            raise RelayError("it closed the connection")
        if len(self._received) <= _MAX_REPLY and not self._transport.is_closing():
            self._transport.resume_reading()
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(self._timeout, self._wake, RelayError("it timed out"))
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self, error: RelayError | None = None) -> None:
        if self._waiter and not self._waiter.done():
            if error:
                self._waiter.set_exception(error)
            else:
                self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) > _MAX_REPLY:  # LMTP's replies for many recipients come together
            self._transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._wake()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._wake()
