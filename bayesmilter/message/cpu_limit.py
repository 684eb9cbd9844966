"""Cooperative cancellation of parsing that exceeds a limit on CPU time.

Parsers call `check_cpu_time` before each expensive step. The limit never changes a result: the
caller of `limit_cpu_time` gets either the complete result or `CpuTimeExceeded`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic, thread_time


class CpuTimeExceeded(BaseException):
    """Like `asyncio.CancelledError`, this passes through handlers of `Exception`."""


@dataclass(slots=True)
class _Limit:
    cpu_deadline: float
    # CPU time never advances faster than the monotonic clock, which needs no system call.
    monotonic_deadline: float
    allows_blocking: bool


_current_limit: ContextVar[_Limit | None] = ContextVar("cpu_limit", default=None)


@contextmanager
def limit_cpu_time(seconds: float, allows_blocking: bool = True) -> Iterator[None]:
    """Limit this thread to `seconds`. Without `allows_blocking`, it waits for no child process."""
    limit = _Limit(thread_time() + seconds, monotonic() + seconds, allows_blocking)
    token = _current_limit.set(limit)
    try:
        yield
    finally:
        _current_limit.reset(token)


def check_cpu_time(expected_seconds: float = 0) -> None:
    """Raise `CpuTimeExceeded` if a step of `expected_seconds` would end past the limit."""
    limit = _current_limit.get()
    if (
        limit
        and monotonic() + expected_seconds > limit.monotonic_deadline
        and thread_time() + expected_seconds > limit.cpu_deadline
    ):
        raise CpuTimeExceeded


def get_child_allowance() -> float:
    """Return the CPU seconds that a child process may use, or raise `CpuTimeExceeded` if none."""
    if not (limit := _current_limit.get()):
        return math.inf
    seconds = limit.cpu_deadline - thread_time()
    if seconds <= 0 or not limit.allows_blocking:
        raise CpuTimeExceeded
    return seconds


def charge_child_time(seconds: float) -> None:
    """Count the CPU `seconds` that a child process used against this thread's limit."""
    if limit := _current_limit.get():
        limit.cpu_deadline -= seconds
        limit.monotonic_deadline -= seconds
