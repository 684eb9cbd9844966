"""The few connections that may stay open in IDLE, and giving them up when a server is full.

Stock Dovecot takes 100 TLS sessions in all, so each one that we hold may be a person's.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_GIVE_WAY_SECONDS = 600


class Place:
    def __init__(self) -> None:
        self.wake = asyncio.Event()
        self.is_recalled = False


class IdlePlaces:
    def __init__(self, most: int) -> None:
        self._held: defaultdict[str, set[Place]] = defaultdict(set)  # by host
        self._most = most
        self._after_full: dict[str, tuple[float, int]] = {}  # when to return, and with how many

    @contextmanager
    def take(self, host: str) -> Iterator[Place | None]:
        returns_at, most_here = self._after_full.get(host, (0.0, self._most))
        is_free = (
            sum(map(len, self._held.values())) < self._most and len(self._held[host]) < most_here
        )
        if not is_free or time.monotonic() < returns_at:
            yield None
            return
        self._held[host].add(place := Place())
        try:
            yield place
        finally:
            self._held[host].remove(place)

    def give_way(self, host: str, connected: int) -> None:
        """The server turned us away while we had this many connections in IDLE there."""
        if not connected or any(place.is_recalled for place in self._held[host]):
            return
        self._after_full[host] = time.monotonic() + _GIVE_WAY_SECONDS, connected // 2
        log.warning(
            "%s is full, so its accounts are only polled for %d minutes, and then %d may use IDLE",
            host,
            _GIVE_WAY_SECONDS // 60,
            connected // 2,
        )
        for place in self._held[host]:
            place.is_recalled = True
            place.wake.set()
