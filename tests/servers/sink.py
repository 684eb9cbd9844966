"""An SMTP server that records exactly what it is sent, and misbehaves on request.

After LHLO it is an LMTP server.
"""

import re
import socket
import socketserver
import threading
from typing import NamedTuple

from tests.servers.basics import HOST, free_port, wait_for

EXTENSIONS = (b"8BITMIME", b"SMTPUTF8", b"DSN", b"SIZE 99999999", b"XFORWARD NAME ADDR HELO IDENT")
_END = re.compile(rb"\n\.\r*\n")


class Delivery(NamedTuple):
    commands: list[bytes]  # XFORWARD, MAIL and RCPT, as accepted
    raw: bytes


class _Dialog(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    rbufsize = 1 << 18

    def handle(self):
        try:
            self._converse(self.server.sink)
        except OSError:
            return

    def _converse(self, sink):
        self._say(sink.answer(b"") or b"220 sink.example")
        commands, is_lmtp = [], False
        for line in self.rfile:
            line = line.rstrip(b"\r\n")
            verb = line[:4].upper()
            if scripted := sink.answer(line):
                self._say(scripted)
            elif verb in (b"EHLO", b"LHLO"):
                is_lmtp = verb == b"LHLO"
                self._say(
                    b"".join(b"250-%s\r\n" % each for each in (b"sink", *sink.extensions))
                    + b"250 HELP"
                )
            elif verb == b"QUIT":
                self._say(b"221 Bye")
                return
            elif verb == b"DATA":
                self._say(b"354 Go on")
                raw = self._read_data(sink)
                (self._store_for_each if is_lmtp else self._store)(sink, commands, raw)
                commands = []
            else:
                commands = [*commands, line] if verb in (b"XFOR", b"MAIL", b"RCPT") else []
                self._say(b"250 Ok")

    def _store(self, sink, commands, raw):
        if not (scripted := sink.answer(b".")):
            sink.deliveries.append(Delivery(commands, raw))
        self._say(scripted or b"250 2.0.0 Ok: queued as SINK%d" % len(sink.deliveries))

    def _store_for_each(self, sink, commands, raw):
        """Each one's reply may be scripted, as a dot, a space and their RCPT line."""
        recipients = [line for line in commands if line[:4].upper() == b"RCPT"]
        replies = [sink.answer(b". " + line) for line in recipients]
        refused = [line for line, reply in zip(recipients, replies, strict=True) if reply]
        sink.deliveries.append(Delivery([line for line in commands if line not in refused], raw))
        for reply in replies:
            self._say(reply or b"250 2.0.0 Saved")

    def _read_data(self, sink):
        """As lenient as any server is: a bare LF ends a line too."""
        data = bytearray(b"\n")
        while (chunk := self.rfile.peek()) and not sink.drops_data():
            known = len(data)
            data += chunk
            if end := _END.search(data, max(known - 10, 0)):
                self.rfile.read(end.end() - known)
                return bytes(data[: end.start() + 1]).replace(b"\n.", b"\n")[1:]
            self.rfile.read(len(chunk))
        raise ConnectionResetError

    def _say(self, reply):
        if reply == Sink.HANG_UP:
            self.connection.shutdown(socket.SHUT_RDWR)
        self.wfile.write(reply + b"\r\n")


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


class Sink:
    """`answer(line)` may return a reply of its own. The greeting is b"", and the final dot b"."."""

    HANG_UP = b"hang up"

    def __init__(self):
        self.port = free_port()
        self.reset()
        self._listener = _Listener((HOST, self.port), _Dialog)
        self._listener.sink = self
        threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.deliveries = []
        self.extensions = EXTENSIONS
        self.answer = lambda line: None
        self.drops_data = lambda: False

    def take(self):
        wait_for(lambda: self.deliveries, pause=0.005)
        return self.deliveries.pop(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
