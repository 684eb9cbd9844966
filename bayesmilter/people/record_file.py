"""All people's records in one local file, which a host's processes share and read as they need.

The records come first, then their keys and sizes as JSON, and then the length of that.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from bayesmilter.files import written_whole

# For each of the store's shards, the number of its last change and that record's key, in hex.
Cursor = list[tuple[int, str]]

_LENGTH_BYTES = 8


def write_records(
    path: Path, epoch: str, cursor: Cursor, records: Iterable[tuple[bytes, bytes]]
) -> None:
    with written_whole(path, is_cache=True) as file:
        sizes = [(key.hex(), file.write(stored)) for key, stored in records]
        length = file.write(json.dumps([epoch, cursor, sizes]).encode())
        file.write(length.to_bytes(_LENGTH_BYTES))


class RecordFile:
    """Raises `OSError` or `ValueError` if it is missing or damaged. Any thread may read it."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        end = self._file.seek(-_LENGTH_BYTES, os.SEEK_END)
        length = int.from_bytes(self._file.read())
        self._file.seek(end - length)
        self.epoch, cursor, sizes = json.loads(self._file.read(length))
        self.cursor: Cursor = [(number, key) for number, key in cursor]
        self.places: dict[bytes, tuple[int, int]] = {}
        start = 0
        for key, size in sizes:
            self.places[bytes.fromhex(key)] = size, start
            start += size

    def get(self, key: bytes) -> bytes:
        place = self.places.get(key)
        return os.pread(self._file.fileno(), *place) if place else b""

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
