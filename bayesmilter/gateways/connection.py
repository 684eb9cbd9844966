"""The base of the milter's and spamd's connections: admission, timeouts and delayed answers.

A fault in working out an answer closes the connection, and never sends a wrong answer.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import cast

from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.read_deadline import ReadDeadline

log = logging.getLogger(__name__)


_FIRST_BYTES_SECONDS = 30


class TimedConnection(asyncio.Protocol):
    """Admitted or closed at once, and closed when the client is silent or too slow."""

    def __init__(self, timeout: float, admission: Admission) -> None:
        self._admission = admission
        self._loop = asyncio.get_running_loop()
        self._deadline = ReadDeadline(timeout, self._loop.time())
        self._has_spoken = False
        self._timer: asyncio.TimerHandle | None = None
        self._unanswered = 0

    def received(self, data: bytes) -> None:
        raise NotImplementedError

    def answered(self) -> None:
        self.transport.resume_reading()

    def close_if_idle(self) -> None:
        """Left open by default."""

    @property
    def is_busy(self) -> bool:
        return self._unanswered > 0

    def answer_later[T](self, pending: Awaitable[T], answer: Callable[[T], bytes]) -> None:
        """Send `answer` of the result. The client has to wait, so one that does not is paused."""

        def send(done: asyncio.Future[T]) -> None:
            self._unanswered -= 1
            try:
                data = answer(done.result())
            except Exception:
                log.exception("a fault in answering")
                self.transport.abort()
            if not self.transport.is_closing():
                self.transport.write(data)
                self.answered()

        self._unanswered += 1
        asyncio.ensure_future(pending).add_done_callback(send)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._admission.admit(self, transport):
            first_look = min(self._deadline.at, self._loop.time() + _FIRST_BYTES_SECONDS)
            self._timer = self._loop.call_at(first_look, self._expire)
        else:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._has_spoken = True
        self._deadline.extend(len(data), self._loop.time())
        if self.is_busy:
            self.transport.pause_reading()  # only now, as pausing costs two system calls
        self.received(data)

    def pause_writing(self) -> None:
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._admission.release(self)
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        left = self._deadline.at - self._loop.time() if self._has_spoken else 0
        if left > 0 or self.is_busy:
            self._timer = self._loop.call_later(max(left, 0.05), self._expire)
        else:
            self.transport.abort()
