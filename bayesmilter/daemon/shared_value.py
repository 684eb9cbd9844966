"""A value that one process writes and others read, in memory that survives a fork."""

import mmap
import struct
from zlib import crc32

from msgspec import msgpack

_HEADER = struct.Struct("II")  # the length and the checksum of the encoded value
_CAPACITY_BYTES = 4 << 20  # pages are allocated only when they are written


class SharedValue[T]:
    """There is no lock, so a writer that is killed cannot block a reader."""

    def __init__(self, value_type: type[T], initial_value: T) -> None:
        self._memory = mmap.mmap(-1, _CAPACITY_BYTES)
        self._decoder = msgpack.Decoder(value_type)
        self._cached = bytes(_HEADER.size), initial_value

    def write(self, value: T) -> None:
        encoded = msgpack.encode(value)
        record = _HEADER.pack(len(encoded), crc32(encoded)) + encoded
        self._memory[: len(record)] = record

    def read(self) -> T:
        """Return the value. During a write, return the last one that this process read."""
        header = self._memory[: _HEADER.size]
        if header != self._cached[0]:
            length, checksum = _HEADER.unpack(header)
            encoded = self._memory[_HEADER.size : _HEADER.size + length]
            if length and crc32(encoded) == checksum:
                self._cached = header, self._decoder.decode(encoded)
        return self._cached[1]
