"""aiosmtpd's dialog, with access to the bytes that the client sent.

aiosmtpd has no public way to get a command line as it was typed, to read DATA in bulk, or to move
its timeout. This is the only file that uses its private parts, and pyproject.toml pins its minor
version for that reason.
"""

import asyncio
import re
import socket
from collections import defaultdict
from typing import ClassVar, cast

from aiosmtpd.smtp import SMTP

MAX_COMMAND_BYTES = 16 << 10  # eight times Postfix's own limit

_ALL_BUFFERED = 1 << 30
_REPLY_WITHOUT_STATUS_CODE = re.compile(r"\A(?=221 |250 OK$|5\d\d (?!5\.))(\d)\d\d ")


class _RecordingReader:
    """The two methods of a stream that aiosmtpd's command loop calls."""

    def __init__(self, stream: asyncio.StreamReader) -> None:
        self.stream = stream
        self.read = stream.read
        self.line = b""

    async def readuntil(self) -> bytes:
        self.line = await self.stream.readuntil()
        return self.line


class RawSmtpServer(SMTP):
    """A subclass lists its `verbs`, and has a method `smtp_VERB` for each."""

    verbs: ClassVar[tuple[str, ...]]
    line_length_limit = 256 << 10  # only sizes the read buffer: DATA is not read by lines
    command_size_limit = MAX_COMMAND_BYTES
    command_size_limits = defaultdict(lambda: MAX_COMMAND_BYTES)  # noqa: RUF012

    def __init__(self, greeting: str, timeout: float) -> None:
        super().__init__(
            None,
            hostname=socket.gethostname(),
            ident=greeting,
            enable_SMTPUTF8=True,
            timeout=timeout,
            loop=asyncio.get_running_loop(),
        )

    @property
    def command_line(self) -> bytes:
        """The command that is being handled, without its line ending."""
        return self._input.line.rstrip(b"\r\n")

    async def push(self, status: str | bytes) -> None:
        """Send a reply. aiosmtpd's own lack the enhanced status code that RFC 2034 requires."""
        if isinstance(status, str):
            status = _REPLY_WITHOUT_STATUS_CODE.sub(r"\g<0>\1.0.0 ", status).encode(
                errors="replace"
            )
        await super().push(status)

    async def read_some(self) -> bytes:
        """Whatever the client has sent, waiting for one byte. Empty once it has hung up."""
        return await self._input.read(_ALL_BUFFERED)

    def unread(self, data: bytes) -> None:
        """Give back the end of what `read_some` has just returned."""
        self._input.stream.feed_data(data)

    def time_out_in(self, seconds: float) -> None:
        self._reset_timeout(seconds)

    def __dir__(self) -> list[str]:
        """aiosmtpd finds its verbs by inspecting every attribute, for each connection."""
        return [f"smtp_{verb}" for verb in self.verbs]

    def _cb_client_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._input = _RecordingReader(reader)
        super()._cb_client_connected(cast(asyncio.StreamReader, self._input), writer)
