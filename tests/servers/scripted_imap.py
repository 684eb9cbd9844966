"""A real IMAP server behind a relay that answers some commands as another server would."""

import contextlib
import re
import socket
import socketserver
import threading

from tests.servers.basics import HOST, free_port

# What Exchange Online offers. It has no CONDSTORE, SPECIAL-USE or SAVEDATE.
EXCHANGE = b"IMAP4 IMAP4rev1 AUTH=PLAIN SASL-IR UIDPLUS MOVE ID UNSELECT CHILDREN IDLE NAMESPACE"


def as_exchange(command):
    return b"KEYWORD" in command and b"BAD Command Argument Error. 11"


class _Dialog(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        script = self.server.script
        with socket.create_connection((HOST, script.real_port)) as real:
            threading.Thread(target=self._pass_back, args=[real, script], daemon=True).start()
            with contextlib.suppress(OSError):
                for line in self.rfile:
                    tag, _, command = line.partition(b" ")
                    script.commands.append(command)
                    if answer := script.answer(command):
                        self.wfile.write(b"%s %s\r\n" % (tag, answer))
                    else:
                        real.sendall(line)
                real.shutdown(socket.SHUT_RDWR)

    def _pass_back(self, real, script):
        with contextlib.suppress(OSError, ValueError):
            for line in real.makefile("rb"):
                if script.capabilities:
                    line = re.sub(rb"(?<=CAPABILITY )IMAP4[^\]\r]*", script.capabilities, line)
                self.wfile.write(script.rewrite(line))


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


class ScriptedImap:
    """`answer(command)` may return a reply of its own, and `rewrite(line)` edits the server's."""

    def __init__(self, real_port, answer=lambda command: None, capabilities=None):
        self.real_port, self.answer, self.capabilities = real_port, answer, capabilities
        self.rewrite = lambda line: line
        self.commands = []
        self.port = free_port()
        self._listener = _Listener((HOST, self.port), _Dialog)
        self._listener.script = self
        threading.Thread(target=self._listener.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
