"""A mapping that holds its first megabytes in memory, and the rest in a temporary file.

So a job on a whole store needs about 130 bytes of memory for each further value. A full disk raises
`OSError`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from tempfile import TemporaryFile
from typing import IO

IN_MEMORY_BYTES = 16 << 20

_SIZE_BITS = 32


class Spill[T](MutableMapping[bytes, T]):
    def __init__(self, decode: Callable[[bytes, bytes], T], encode: Callable[[T], bytes]) -> None:
        self._decode, self._encode = decode, encode
        self._values: dict[bytes, T | int] = {}  # a number is a place in the file, and a size
        self._room = IN_MEMORY_BYTES
        self._file: IO[bytes] | None = None
        self._end = 0

    def load(self, stored: Iterable[tuple[bytes, bytes]]) -> Spill[T]:
        for key, value in stored:
            self._room -= len(value)
            self._values[key] = self._decode(key, value) if self._room > 0 else self._write(value)
        return self

    def __setitem__(self, key: bytes, value: T) -> None:
        self.load([(key, self._encode(value))])

    def __getitem__(self, key: bytes) -> T:
        value = self._values[key]
        if not isinstance(value, int):
            return value
        assert self._file is not None
        self._file.flush()
        start, size = divmod(value, 1 << _SIZE_BITS)
        return self._decode(key, os.pread(self._file.fileno(), size, start))

    def __delitem__(self, key: bytes) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, value: bytes) -> int:
        self._file = self._file or TemporaryFile(buffering=1 << 18)  # noqa: SIM115
        start = self._end
        self._end += self._file.write(value)
        return start << _SIZE_BITS | len(value)


def spilled(stored: Iterable[tuple[bytes, bytes]] = ()) -> Spill[bytes]:
    return Spill(lambda _, value: value, bytes).load(stored)
