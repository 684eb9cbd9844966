"""The process that serves `/health` and `/metrics`. It parses no mail, so mail cannot hang it."""

import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, override

from bayesmilter.daemon.health import request_status
from bayesmilter.daemon.heartbeat import serve_with_heartbeat
from bayesmilter.daemon.parse_guard import ParseGuard
from bayesmilter.errors import printable
from bayesmilter.meters import Meters
from bayesmilter.settings import Settings


def run_monitor(
    settings: Settings, sockets: dict[str, socket.socket], meters: Meters, guard: ParseGuard
) -> int:
    from bayesmilter.daemon.metrics import render_metrics  # no other process needs its library

    def build_response(path: str) -> tuple[HTTPStatus, bytes]:
        if path not in ("/metrics", "/health"):
            return HTTPStatus.NOT_FOUND, b"try /metrics or /health\n"
        status = request_status(sockets["status_client"], meters)
        if path == "/metrics":
            return HTTPStatus.OK, render_metrics(settings, meters, guard.quarantine, status)
        summary = f"degraded: {'; '.join(status.warnings)}" if status.warnings else "ok"
        body = "".join(f"{printable(line, 1000)}\n" for line in status.problems or [summary])
        return HTTPStatus.SERVICE_UNAVAILABLE if status.problems else HTTPStatus.OK, body.encode()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status_code, body = build_response(self.path)
            self.send_response(status_code)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(body)

        @override
        def log_message(self, format: str, *args: Any) -> None:
            """Requests are not logged."""

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = sockets["metrics"]
    return serve_with_heartbeat(server.serve_forever, meters)
