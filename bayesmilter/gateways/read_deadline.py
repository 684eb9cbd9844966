"""The time by which a client must send more, or be dropped.

Each byte moves the deadline on a little, but never past the timeout. So a client that trickles runs
out of time as a silent one does.
"""

_LEAST_BYTES_A_SECOND = 100


class ReadDeadline:
    def __init__(self, timeout: float, now: float) -> None:
        self._timeout = timeout
        self.renew(now)

    def renew(self, now: float) -> None:
        self.at = now + self._timeout

    def extend(self, size: int, now: float) -> None:
        self.at = min(self.at + size / _LEAST_BYTES_A_SECOND, now + self._timeout)
