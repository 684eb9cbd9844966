"""Several byte strings as one, each behind its length."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO

_LENGTH = struct.Struct("<I")


def join_frames(pieces: Iterable[bytes]) -> bytes:
    return b"".join([part for piece in pieces for part in (_LENGTH.pack(len(piece)), piece)])


def write_frames(file: IO[bytes], pieces: Iterable[bytes | memoryview]) -> None:
    for piece in pieces:
        file.writelines([_LENGTH.pack(memoryview(piece).nbytes), piece])


def split_frames[Bytes: (bytes, memoryview)](joined: Bytes) -> Iterator[Bytes]:
    end = 0
    while end < len(joined):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(joined, end)[0]
        yield joined[start:end]


def frames_in(file: IO[bytes], place: range) -> Iterator[range]:
    """Where each frame lies in that part of a file. None of them is read."""
    end = place.start
    while end < place.stop:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack(read_at(file, range(end, start)))[0]
        yield range(start, end)


def read_at(file: IO[bytes], place: range) -> bytes:
    file.seek(place.start)
    return file.read(len(place))
