"""One client's mail transactions, as they stand at the next hop.

The envelope is relayed in lockstep and remembered as typed, so that it can be sent again: with
Junk addresses, or on a new connection if the next hop gave up on a slow client. Nothing is ever
sent again to a recipient for whom DATA has begun there.

The next hop is told who the client is by XFORWARD, which only its log sees. If it offers XCLIENT
in place of that, its milters see the client too. Without it they take all mail for the site's own.
"""

from collections.abc import AsyncIterator

from bayesmilter.gateways.relay import Relay, RelayError, Reply
from bayesmilter.gateways.smtp_wire import address_of, with_recipient
from bayesmilter.settings import ProxySettings

_MAX_XFORWARD_LINE = 500
_POSED = (b"NAME", b"ADDR", b"PORT", b"LOGIN")


class Transaction:
    def __init__(self, settings: ProxySettings, hostname: bytes) -> None:
        self._settings = settings
        self._hostname = hostname
        self._relay: Relay | None = None
        self._in_data = False
        self.forwarded: dict[bytes, bytes] = {}  # XFORWARD's attributes
        self.sender = b""  # the MAIL line, once the next hop has accepted it
        self.recipients: list[bytes] = []  # likewise the RCPT lines

    async def connect(self) -> Relay:
        if not (self._relay and self._relay.is_usable):
            self.hang_up()
            timeout = self._settings.next_hop_timeout_seconds
            self._relay = await Relay.open(self._settings, self._hostname, timeout)
        return self._relay

    async def mail(self, line: bytes) -> Reply:
        reply = await (await self._begin()).command(line)
        if reply.is_success:
            self.sender = line
        return reply

    async def rcpt(self, line: bytes) -> Reply:
        reply = await (await self._resume()).command(line)
        if reply.is_success:
            self.recipients.append(line)
        return reply

    async def redirect(self, redirections: dict[bytes, bytes]) -> None:
        await self._abandon()
        await self._replay(redirections)

    async def narrow(
        self, sender: bytes, lines: dict[int, bytes], redirections: dict[bytes, bytes]
    ) -> dict[int, Reply]:
        """Start again for some recipients. Returns the refusals, as LMTP can pass those on."""
        await self._abandon()
        self.sender, self.recipients = sender, []
        relay = await self._begin()
        await relay.expect(sender)
        refusals = {}
        for number, line in lines.items():
            if await self._take_redirected(relay, line, redirections):
                self.recipients.append(line)
            elif not (reply := await self.rcpt(line)).is_success:
                refusals[number] = reply
        return refusals

    async def vouch_for_login(self) -> None:
        """The client had logged in, so a milter at the next hop should sign its mail."""
        if self._relay and self._relay.poses_as:
            self.forwarded[b"LOGIN"] = b"authenticated"
            await self._replay({})

    async def start_data(self) -> Reply | None:
        """Returns the next hop's refusal, if it refuses."""
        reply = await (await self._resume()).command(b"DATA")
        if reply.code < 400 and reply.code != 354:
            raise RelayError(f"it answered {reply.code} to DATA")
        self._in_data = reply.code == 354
        return None if self._in_data else reply

    async def send(self, wire: bytes) -> None:
        assert self._relay is not None
        await self._relay.send(wire)

    async def finish_data(self, wire: bytes, replies: int = 1) -> AsyncIterator[Reply]:
        """LMTP has a reply for each recipient."""
        assert self._relay is not None
        for number in range(replies):
            reply = await (self._relay.reply() if number else self._relay.end_data(wire))
            if 300 <= reply.code < 400:
                raise RelayError(f"it answered {reply.code} to the message")
            yield reply
        self._in_data = False
        self.sender = b""

    async def reset(self) -> None:
        if self.sender:
            await self._abandon()
        self.forwarded, self.sender, self.recipients = {}, b"", []

    def hang_up(self) -> None:
        relay, self._relay = self._relay, None
        if relay and self._in_data:
            relay.abort()
        elif relay:
            relay.quit()
        self._in_data = False

    async def _abandon(self) -> None:
        try:
            if self._relay and not self._in_data:
                return await self._relay.expect(b"RSET")
        except RelayError:
            pass
        return self.hang_up()

    async def _begin(self) -> Relay:
        relay = await self.connect()
        if relay.poses_as or (
            b"XCLIENT" in relay.extensions and b"XFORWARD" not in relay.extensions
        ):
            return await self._pose_as_client(relay)
        understood = relay.extensions.get(b"XFORWARD", b"").upper().split()[1:]
        lines: list[bytes] = []
        for name, value in self.forwarded.items():
            if name in understood:
                attribute = b" %s=%s" % (name, value)
                if not lines or len(lines[-1]) + len(attribute) > _MAX_XFORWARD_LINE:
                    lines.append(b"XFORWARD")
                lines[-1] += attribute
        for line in lines:
            await relay.expect(line)
        return relay

    async def _pose_as_client(self, relay: Relay) -> Relay:
        known = self.forwarded
        attributes = b"".join(b" %s=%s" % (name, known[name]) for name in _POSED if name in known)
        if relay.poses_as not in (b"", attributes):
            self.hang_up()
            relay = await self.connect()
        if attributes != relay.poses_as:
            helo = known.get(b"HELO") or b"[UNAVAILABLE]"
            await relay.pose_as(attributes, b"unknown" if helo == b"[UNAVAILABLE]" else helo)
        return relay

    async def _resume(self) -> Relay:
        if self._relay and self._relay.is_usable:
            return self._relay
        return await self._replay({})

    async def _replay(self, redirections: dict[bytes, bytes]) -> Relay:
        """Every recipient was accepted once, so losing one now defers the whole message."""
        relay = await self._begin()
        await relay.expect(self.sender)
        for line in self.recipients:
            if not await self._take_redirected(relay, line, redirections):
                await relay.expect(line)
        return relay

    @staticmethod
    async def _take_redirected(relay: Relay, line: bytes, redirections: dict[bytes, bytes]) -> bool:
        other = redirections.get(address_of(line))
        return bool(other and (await relay.command(with_recipient(line, other))).is_success)
