"""Take deliveries from the event loop to the filter, without holding the loop up.

What a message costs is known only by parsing it, so it passes through up to three queues. Small
messages that arrive in one iteration of the loop are scanned on it together, under a CPU limit. One
that exceeds the limit or has a PDF starts again in the fast thread, where large messages start too.
One that exceeds that thread's limit starts again in the slow thread, which has none. So a message
delays a cheaper one by at most the limit of the cheaper one's queue.

An address is changed only once Postfix's tables allow that.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bayesmilter.bayes.model import AT_ONCE
from bayesmilter.delivery import Decision, Delivery
from bayesmilter.errors import BayesmilterError
from bayesmilter.filter import Filter
from bayesmilter.logs import describe_fault
from bayesmilter.message.cpu_limit import CpuTimeExceeded, limit_cpu_time
from bayesmilter.servers.mailboxes import Mailboxes
from bayesmilter.settings import Settings
from bayesmilter.sources import spool

log = logging.getLogger(__name__)

_MAX_LOOP_BYTES = 128 << 10  # of one batch
_MAX_LOOP_SECONDS = 0.015
_SECONDS_PER_BATCHED_MESSAGE = 0.002  # about four times the cost of an ordinary message
_MAX_FAST_THREAD_SECONDS = 0.1
_LOOKUP_SECONDS = 10
_NAMES_LOGIN = b"(Authenticated sender: "  # only a hint that there may be a file to write

_Request = tuple[Delivery, asyncio.Future[Decision]]


class Dispatcher:
    def __init__(self, filter_: Filter, settings: Settings) -> None:
        self.room_for_large = asyncio.Semaphore(2)  # to be read back from disk
        self._slow_slot = asyncio.Lock()
        self._filter = filter_
        self._settings = settings
        self._may_redirect = settings.uses_folder_action
        self._mailboxes = Mailboxes(settings)
        self._lookups = ThreadPoolExecutor(1)
        self._fast_thread = ThreadPoolExecutor(1)
        self._slow_thread = ThreadPoolExecutor(1)
        self._waiting: deque[_Request] = deque()

    def judge(self, delivery: Delivery) -> Awaitable[Decision]:
        if len(delivery.raw) >= _MAX_LOOP_BYTES:
            return self._add_follow_up(delivery, self._scan_in_threads(delivery))
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._scan_next_batch)
        self._waiting.append((delivery, future := loop.create_future()))
        return self._add_follow_up(delivery, future)

    async def judge_from_disk(self, read: Callable[[], Delivery]) -> Decision:
        """Scan the result of `read`, which is called again so that a slow message waits on disk."""
        with contextlib.suppress(CpuTimeExceeded):
            async with self.room_for_large:
                return await self._read_and_scan(read, self._scan_in_fast_thread)
        async with self._slow_slot:
            return await self._read_and_scan(read, self._scan_in_slow_thread)

    def _read_and_scan(
        self, read: Callable[[], Delivery], scan: Callable[[Delivery], Awaitable[Decision]]
    ) -> Awaitable[Decision]:
        delivery = read()
        return self._add_follow_up(delivery, scan(delivery))

    def _add_follow_up(
        self, delivery: Delivery, pending: Awaitable[Decision]
    ) -> Awaitable[Decision]:
        """Wrap `pending` in the steps that `delivery` needs after its scan."""
        if delivery.login or (
            delivery.has_servers_received and _NAMES_LOGIN in delivery.raw[:2000]
        ):
            pending = self._spool_after_scan(delivery, pending)
        is_in_doubt = self._may_redirect and not delivery.is_final
        return self._with_safe_addresses(pending) if is_in_doubt else pending

    async def _with_safe_addresses(self, pending: Awaitable[Decision]) -> Decision:
        decision = await pending
        if not (wanted := decision.redirections):
            return decision
        loop = asyncio.get_running_loop()
        lookup = loop.run_in_executor(self._lookups, self._mailboxes.plain, wanted)
        try:
            return decision.redirecting_only(await asyncio.wait_for(lookup, _LOOKUP_SECONDS))
        except Exception as error:
            log.warning("spam is only marked, as a lookup failed with %s", describe_fault(error))
            return decision.redirecting_only(())

    def _scan_next_batch(self) -> None:
        batch: list[_Request] = []
        byte_count = 0
        while self._waiting and len(batch) < AT_ONCE:
            byte_count += len(self._waiting[0][0].raw)
            if byte_count > _MAX_LOOP_BYTES:
                break
            batch.append(self._waiting.popleft())
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._scan_next_batch)
        self._scan_on_loop(batch)

    def _scan_on_loop(self, batch: list[_Request]) -> None:
        max_seconds = _MAX_LOOP_SECONDS + _SECONDS_PER_BATCHED_MESSAGE * (len(batch) - 1)
        try:
            with limit_cpu_time(max_seconds, allows_blocking=False):
                decisions = self._filter.judge_all([delivery for delivery, _ in batch])
        except CpuTimeExceeded:
            if len(batch) > 1:
                for request in batch:
                    asyncio.get_running_loop().call_soon(self._scan_on_loop, [request])
            else:
                [(delivery, future)] = batch
                task = asyncio.ensure_future(self._scan_in_threads(delivery))
                task.add_done_callback(partial(_copy_outcome, future))
            return
        for (_, future), decision in zip(batch, decisions, strict=True):
            if not future.cancelled():
                future.set_result(decision)

    async def _scan_in_threads(self, delivery: Delivery) -> Decision:
        with contextlib.suppress(CpuTimeExceeded):
            return await self._scan_in_fast_thread(delivery)
        return await self._scan_in_slow_thread(delivery)

    def _scan_in_fast_thread(self, delivery: Delivery) -> Awaitable[Decision]:
        def scan_with_limit() -> Decision:
            with limit_cpu_time(_MAX_FAST_THREAD_SECONDS):
                return self._filter.judge(delivery)

        return asyncio.get_running_loop().run_in_executor(self._fast_thread, scan_with_limit)

    def _scan_in_slow_thread(self, delivery: Delivery) -> Awaitable[Decision]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._slow_thread, self._filter.judge, delivery)

    async def _spool_after_scan(self, delivery: Delivery, pending: Awaitable[Decision]) -> Decision:
        decision = await pending
        await asyncio.to_thread(self._spool_sent_message, delivery, decision)
        return decision

    def _spool_sent_message(self, delivery: Delivery, decision: Decision) -> None:
        """Write a user's outgoing message to the spool, which keeps it while the store is down."""
        folder, milter = self._settings.spool_folder, self._settings.milter
        try:
            if decision.author and delivery.sender:
                spool.leave_submitted(folder, decision.author, delivery.recipients, delivery.raw)
            if delivery.login and milter and milter.learn_authenticated:
                spool.leave(folder, "sent", delivery.login, delivery.raw)
        except BayesmilterError as error:
            log.error("a sent message was not learned: %s", error)


def _copy_outcome(target: asyncio.Future[Decision], source: asyncio.Future[Decision]) -> None:
    if target.cancelled() or source.cancelled():
        target.cancel()
    elif error := source.exception():
        target.set_exception(error)
    else:
        target.set_result(source.result())
