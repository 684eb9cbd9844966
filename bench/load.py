"""Clients that send prepared messages as fast as a server answers, and what the server spends."""

import asyncio
import os
import re
import struct
import time
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import uvloop

from bayesmilter.gateways.milter_wire import packet
from bayesmilter.message.headers import header_of
from bench.common import on_the_wire
from tests.servers.basics import HOST, children_of

_CHUNK = 65535
_FIELD = re.compile(rb"([^:\s]+):[ \t]?([^\n]*(?:\n[ \t][^\n]*)*)")


class Run(NamedTuple):
    seconds: float
    latencies: list[float]

    @property
    def rate(self):
        return len(self.latencies) / self.seconds

    @property
    def p99_ms(self):
        return 1000 * sorted(self.latencies)[len(self.latencies) * 99 // 100]


class Milter:
    """As Postfix speaks it: what the milter asks to be spared is left out, or not waited for."""

    async def open(self, reader, writer):
        writer.write(packet(b"O", struct.pack(">III", 6, 0x1FF, 0x1FFFFF)))
        self._options = struct.unpack_from(">I", await self._packet(reader), 9)[0]
        await self._steps(
            reader, writer, [(b"C", b"client.example\x004\x30\x39192.0.2.1\0", 0x1, 0x1000)]
        )

    @staticmethod
    def prepare(raw, to):
        raw = on_the_wire(raw)
        header = header_of(raw)
        body = raw[len(header) + 2 :]
        fields = _FIELD.findall(header.replace(b"\r\n", b"\n").replace(b"\0", b""))
        return [
            (b"M", b"<kim@sender.example>\0", 0x4, 0x4000),
            (b"R", b"<%s>\0" % to, 0x8, 0x8000),
            (b"T", b"", 0x200, 0x10000),
            *[(b"L", b"%s\0%s\0" % field, 0x20, 0x80) for field in fields],
            (b"N", b"", 0x40, 0x40000),
            *[(b"B", body[at : at + _CHUNK], 0x10, 0x80000) for at in range(0, len(body), _CHUNK)],
            (b"E", b"", 0, 0),
        ]

    async def send(self, reader, writer, steps):
        await self._steps(reader, writer, steps)
        writer.write(packet(b"A"))

    async def _steps(self, reader, writer, steps):
        unsent = []
        for command, payload, skipped, unanswered in steps:
            if not self._options & skipped:
                unsent += packet(b"D", command + b"i\0QUEUEID\0"), packet(command, payload)
                if not self._options & unanswered:
                    writer.write(b"".join(unsent))
                    unsent = []
                    while (await self._packet(reader))[:1] not in b"acrtyd":
                        pass
        writer.write(b"".join(unsent))

    async def _packet(self, reader):
        return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


class Smtp:
    hello = b"EHLO"

    async def open(self, reader, writer):
        await self._say(reader, writer, b"")
        await self._say(reader, writer, self.hello + b" client.example\r\n")

    @staticmethod
    def prepare(raw, to):
        data = on_the_wire(raw).replace(b"\n.", b"\n..") + b".\r\n"
        return [
            b"MAIL FROM:<kim@sender.example>\r\n",
            b"RCPT TO:<%s>\r\n" % to,
            b"DATA\r\n",
            data,
        ]

    async def send(self, reader, writer, lines):
        for line in lines:
            await self._say(reader, writer, line)

    async def _say(self, reader, writer, line):
        writer.write(line)
        while (reply := await reader.readline())[3:4] == b"-":
            pass
        assert reply[:1] in (b"2", b"3"), reply


class Lmtp(Smtp):
    hello = b"LHLO"


class Spamd:
    async def open(self, reader, writer):
        pass

    @staticmethod
    def prepare(raw, to):
        return b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(raw), raw)

    async def send(self, reader, writer, request):
        writer.write(request)
        assert b"EX_OK" in await reader.read()


def drive(protocol, port, messages, connections=8, per_connection=None, recipients=None):
    """A client reconnects after `per_connection` messages."""
    waiting = list(
        map(
            protocol.prepare,
            reversed(messages),
            recipients or repeat(b"anna@example.org"),
            strict=False,
        )
    )
    latencies = []

    async def client():
        while waiting:
            streams, speaker = await asyncio.open_connection(HOST, port), protocol()
            await speaker.open(*streams)
            for _ in range(per_connection or len(messages)):
                if not waiting:
                    break
                started = time.perf_counter()
                await speaker.send(*streams, waiting.pop())
                latencies.append(time.perf_counter() - started)
            streams[1].close()

    async def clients():
        started = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(connections)))
        return Run(time.perf_counter() - started, latencies)

    return uvloop.run(clients())


def family(pid):
    return [pid, *(each for child in children_of(pid) for each in family(child))]


def cpu_seconds(*servers):
    """Of these servers and all their children."""
    pids = [pid for server in servers if server for pid in family(server.process.pid)]
    statistics = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in statistics) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, kind="VmRSS"):
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
