"""Where the bulk of a large message waits, so that many at once cannot fill the memory."""

from collections.abc import Iterator
from tempfile import TemporaryFile

PIECE_BYTES = 256 << 10  # the most of a message that a connection holds, but for a huge header


class Overflow:
    """A temporary file, which goes when this object does. A full disk raises `OSError`."""

    def __init__(self) -> None:
        self.size = 0
        self._file = TemporaryFile()  # noqa: SIM115

    def append(self, data: bytes) -> None:
        self.size += self._file.write(data)

    def pieces(self) -> Iterator[bytes]:
        self._file.seek(0)
        while piece := self._file.read(PIECE_BYTES):
            yield piece

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
