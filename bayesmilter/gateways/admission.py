"""Who may connect to a listener, and which of its connections are open."""

import asyncio
import ipaddress
import logging
import socket
from functools import lru_cache
from typing import Protocol

from bayesmilter.settings import ListenerSettings, networks

log = logging.getLogger(__name__)


class Connection(Protocol):
    def close_if_idle(self) -> None:
        """Close, unless a message is in flight."""


class Admission:
    def __init__(self, name: str, settings: ListenerSettings) -> None:
        self.connections: set[Connection] = set()
        self._name = name
        self._most = settings.max_connections
        self._networks = networks(settings.allow)
        self._is_allowed = lru_cache(maxsize=256)(self._check)

    def admit(self, connection: Connection, transport: asyncio.BaseTransport) -> bool:
        if transport.get_extra_info("socket").family != socket.AF_UNIX:
            peer = transport.get_extra_info("peername")
            if not (peer and self._is_allowed(peer[0])):
                return False
        if len(self.connections) >= self._most:
            log.warning(
                "%s: turned a client away; raise [%s] max_connections", self._name, self._name
            )
            return False
        self.connections.add(connection)
        return True

    def release(self, connection: Connection) -> None:
        self.connections.discard(connection)

    def close_idle(self) -> None:
        for connection in list(self.connections):
            connection.close_if_idle()

    def _check(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        if any(address in network for network in self._networks):
            return True
        log.warning("%s: refused %s, which is not in [%s] allow", self._name, host, self._name)
        return False
