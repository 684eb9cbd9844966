"""The proxy as it speaks LMTP (RFC 2033), between the mail server and the mail store.

Each recipient gets the verdict that is theirs, and the store's own reply. Recipients whose header
fields are the same share a transaction there. A fault in one transaction defers only its own.
"""

from collections import defaultdict
from collections.abc import Iterable

from bayesmilter.delivery import Decision, Delivery
from bayesmilter.gateways.overflow import Overflow
from bayesmilter.gateways.proxy import ProxyConnection, parse_queue_id
from bayesmilter.gateways.relay import Reply
from bayesmilter.gateways.smtp_wire import DataStream, address_of
from bayesmilter.message import headers
from bayesmilter.verdict import Verdict

# Offered whatever the store offers. Without the last two, the MTA re-encodes or bounces mail.
_OWN_EXTENSIONS = {name: name for name in (b"ENHANCEDSTATUSCODES", b"8BITMIME", b"SMTPUTF8")}


class LmtpConnection(ProxyConnection):
    verbs = ("LHLO", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY")
    greeting = "LMTP bayesmilter"

    async def smtp_LHLO(self, hostname: str) -> None:
        """With the store away this fails: a guess at its extensions could make mail bounce."""
        await self._transaction.reset()
        store_extensions = (await self._transaction.connect()).extensions
        await self._offer(store_extensions | _OWN_EXTENSIONS, b"PIPELINING")

    async def smtp_DATA(self, arg: str) -> None:
        if self._transaction.recipients:
            await super().smtp_DATA(arg)
        else:  # RFC 2033, 4.2
            await self.push("503 5.5.1 No recipient has been accepted")

    def _queue_id(self, wire: bytes) -> bytes:
        """Milters and the LMTP client put their headers above the MTA's Received."""
        return parse_queue_id(headers.header_of(wire))

    async def _answer_data(self, stream: DataStream) -> list[Reply]:
        lines = self._transaction.recipients
        replies: dict[int, Reply] = {}
        try:
            await self._deliver_to_each(stream, replies)
        except Exception as error:
            deferral = await self._deferral(error)
            return [replies.get(number, deferral) for number in range(len(lines))]
        return [replies[number] for number in range(len(lines))]

    def _delivery(self, wire: bytes, queue_id: bytes) -> Delivery:
        delivery = super()._delivery(wire, queue_id)
        return delivery._replace(may_reject=False, is_final=True, precedes_milters=False)

    async def _deliver_to_each(self, stream: DataStream, replies: dict[int, Reply]) -> None:
        """The message may go out several times, so all of it is read first."""
        sender, lines = self._transaction.sender, self._transaction.recipients
        wire = await self._read_start(stream)
        queue_id = self._queue_id(wire)
        decision, overflow = await self._judge(wire, queue_id, stream)
        while overflow and stream.surplus is None:
            overflow.append(await self._read(stream))

        def codes(numbers: Iterable[int]) -> dict[bytes, int]:
            return {address_of(lines[number]): replies[number].code for number in numbers}

        groups = defaultdict(list)
        for number, line in enumerate(lines):
            verdict = decision.by_recipient[address_of(line)]
            groups[*verdict.header_fields(self._services.header_name),].append(number)
        for numbers in groups.values():
            own = {to: decision.by_recipient[to] for to in (address_of(lines[n]) for n in numbers)}
            part = Decision(own, next(iter(own.values())), seconds=decision.seconds)
            try:
                taken = numbers
                if len(groups) > 1 or part.redirections:
                    offered = {number: lines[number] for number in numbers}
                    replies |= await self._transaction.narrow(sender, offered, part.redirections)
                    taken = [number for number in numbers if number not in replies]
                if taken:
                    await self._send(wire, overflow, part.shared, taken, replies)
            except Exception as error:
                replies |= dict.fromkeys(set(numbers) - replies.keys(), await self._deferral(error))
            self._services.deliveries.write_line("lmtp", queue_id, part, codes(numbers))
        self._services.deliveries.record("lmtp", queue_id, decision, codes(range(len(lines))))

    async def _send(
        self,
        wire: bytes,
        overflow: Overflow | None,
        verdict: Verdict,
        numbers: list[int],
        replies: dict[int, Reply],
    ) -> None:
        self._wait_for_next_hop()
        if refusal := await self._transaction.start_data():
            replies |= dict.fromkeys(numbers, refusal)
            return
        last_piece = await self._send_stamped(wire, overflow, verdict)
        waiting = iter(numbers)
        async for reply in self._transaction.finish_data(last_piece, len(numbers)):
            replies[next(waiting)] = reply
            self._wait_for_next_hop()
