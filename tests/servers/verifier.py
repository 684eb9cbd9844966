"""A milter that inserts an `Authentication-Results` header at a chosen index, as verifiers do."""

import socketserver
import struct
import threading

from bayesmilter.gateways.milter_wire import packet
from tests.servers.basics import HOST, free_port


class _MilterHandler(socketserver.StreamRequestHandler):
    def handle(self):
        while len(length := self.rfile.read(4)) == 4:
            command = self.rfile.read(int.from_bytes(length))[:1]
            if command == b"O":
                self.wfile.write(packet(b"O", struct.pack(">III", 6, 1, 0)))
            elif command == b"E":
                self.wfile.write(self.server.build_insertion() + packet(b"c"))
            elif command not in b"DAQK":  # the MTA expects no reply to these
                self.wfile.write(packet(b"c"))


class Verifier(socketserver.ThreadingTCPServer):
    """Tests set `index` and `results` between messages."""

    allow_reuse_address = daemon_threads = True

    def __init__(self):
        super().__init__((HOST, free_port()), _MilterHandler)
        self.address = f"inet:{HOST}:{self.server_address[1]}"
        self.index = 0
        self.authserv_id = "mx.example.org"
        self.results = "none"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def build_insertion(self):
        header = f"Authentication-Results\0{self.authserv_id}; {self.results}\0"
        return packet(b"i", self.index.to_bytes(4) + header.encode())

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.stop()
