"""systemd's readiness and socket-activation protocols. Without systemd, these do nothing."""

import contextlib
import os
import socket

_FIRST_DESCRIPTOR = 3


def notify(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            contextlib.suppress(OSError),
        ):
            abstract = "\0" + address[1:] if address[0] == "@" else address
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, abstract)


def watchdog_seconds() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 1e6 if microseconds else None


def inherited_sockets() -> list[tuple[str, socket.socket]]:
    """Each with its `FileDescriptorName`."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = int(os.environ.get("LISTEN_FDS", 0))
    names = os.environ.get("LISTEN_FDNAMES", "").split(":") + [""] * count
    sockets = [socket.socket(fileno=_FIRST_DESCRIPTOR + number) for number in range(count)]
    for each in sockets:
        each.set_inheritable(False)
    return list(zip(names, sockets, strict=False))
