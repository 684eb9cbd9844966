"""The listening sockets. They outlive workers and reloads, so no connection is ever refused."""

import contextlib
import logging
import os
import socket
import stat
from collections.abc import Collection
from typing import get_args

from bayesmilter import control
from bayesmilter.daemon import systemd
from bayesmilter.errors import ConfigError
from bayesmilter.files import create_directory
from bayesmilter.settings import Address, Settings

log = logging.getLogger(__name__)

BACKLOG = 1024


class Sockets:
    def __init__(self) -> None:
        self._inherited = systemd.inherited_sockets()
        self._bound: dict[Address, socket.socket] = {}
        self._control: dict[str, socket.socket] = {}
        client, server = socket.socketpair(type=socket.SOCK_DGRAM)
        client.setblocking(False)  # or the monitor would wait for a trainer that is stuck
        self._status_channel = {"status_client": client, "status_server": server}

    def open(self, settings: Settings) -> dict[str, socket.socket]:
        """By listener name. Sockets that other settings need stay open until `keep_only`."""
        wanted = {
            name: (each.listen, each.socket_mode) for name, each in settings.listeners.items()
        }
        for name, table in (("metrics", settings.metrics), ("console", settings.console)):
            if table:  # the console's password guards it, whoever can connect
                wanted[name] = table.listen, "666" if name == "console" else "660"
        opened = {name: self._socket(name, *details) for name, details in wanted.items()}
        return opened | self._status_channel | (self._control or self._open_control(settings))

    def _open_control(self, settings: Settings) -> dict[str, socket.socket]:
        try:
            create_directory(settings.store.state_folder)
            for request in get_args(control.Request):
                with control.socket_path(settings, request) as path:
                    self._control[request] = _bind_unix(path)
        except (OSError, RuntimeError) as error:  # the second is for a user with no home
            log.warning("`doctor` and `reload` will not reach this daemon: %s", error)
        return self._control

    def accept_all(self, listening: socket.socket | None) -> list[socket.socket]:
        """The clients that are waiting."""
        accepted: list[socket.socket] = []
        if listening:
            listening.setblocking(False)
            with contextlib.suppress(OSError):
                while len(accepted) < BACKLOG:
                    accepted.append(listening.accept()[0])
        return accepted

    def turn_away_waiting(self) -> None:
        """Or they would wait for their timeout, while systemd started us again and again."""
        for _, inherited in self._inherited:
            for client in self.accept_all(inherited):
                client.close()

    def keep_only(self, used: Collection[socket.socket]) -> None:
        for address, listening in list(self._bound.items()):
            if listening not in used:
                self._bound.pop(address).close()
                if address.is_unix:
                    with contextlib.suppress(OSError):
                        os.unlink(address.host)

    def close(self, keep: Collection[socket.socket] = ()) -> None:
        """Close this process's descriptors, except those in `keep`. Socket files stay."""
        for each in (
            *self._bound.values(),
            *self._control.values(),
            *self._status_channel.values(),
            *(s for _, s in self._inherited),
        ):
            if each not in keep:
                each.close()

    def _socket(self, name: str, address: Address, mode: str) -> socket.socket:
        for given_name, inherited in self._inherited:
            place = inherited.getsockname()
            if given_name == name or address == (
                Address(place) if isinstance(place, str) else place[:2]
            ):
                return inherited
        try:
            if address not in self._bound:
                self._bound[address] = (
                    _bind_unix(address.host) if address.is_unix else _bind_tcp(address)
                )
            if address.is_unix:
                os.chmod(address.host, int(mode, 8))
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ConfigError(
                f"cannot listen on {address}: {reason}; free that address or change [{name}] listen"
            ) from None
        return self._bound[address]


def _bind_tcp(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    return socket.create_server(tuple(address), family=family, backlog=BACKLOG)


def _bind_unix(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path):
            os.unlink(path)  # left by a daemon that was killed
    listening = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o177)
    try:
        listening.bind(path)
    except OSError:
        listening.close()
        raise
    finally:
        os.umask(umask)
    listening.listen(BACKLOG)
    return listening
