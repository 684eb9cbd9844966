"""How commands reach the running daemon: two Unix sockets in its state folder.

Connecting is the whole request, and the answer is one JSON object. The supervisor answers `reload`
once that has succeeded or failed, and the trainer answers `report`.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from typing import Any, Literal
from zlib import crc32

from bayesmilter.settings import Settings

Request = Literal["reload", "report"]


def fingerprint(text: str) -> str:
    return f"{crc32(text.encode(errors='replace')):08x}"


@contextlib.contextmanager
def socket_path(settings: Settings, request: Request) -> Iterator[str]:
    """By way of a descriptor, as a socket's own path may have only 107 bytes."""
    folder = os.open(settings.store.state_folder, os.O_PATH)
    try:
        config = os.path.realpath(settings.file) if settings.file else ""
        yield f"/proc/self/fd/{folder}/{request}-{fingerprint(config)}.sock"
    finally:
        os.close(folder)


def ask(settings: Settings, request: Request, seconds: float) -> dict[str, Any]:
    """Raises `OSError` if no daemon that was started with this file answers."""
    with socket.socket(socket.AF_UNIX) as connection, socket_path(settings, request) as path:
        connection.settimeout(seconds)
        connection.connect(path)
        if not (text := connection.makefile().read()):
            raise ConnectionResetError
        return dict(json.loads(text))


def answer(connection: socket.socket, fields: dict[str, Any]) -> None:
    with connection, contextlib.suppress(OSError):
        connection.settimeout(1)
        connection.sendall(json.dumps(fields).encode())
        connection.shutdown(socket.SHUT_RDWR)  # a child may have inherited it
