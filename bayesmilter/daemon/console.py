"""The console's process. It takes no part in judging, so no page can hold up the mail."""

import logging
import os
import socket

from bayesmilter.daemon.background_job import BackgroundJob
from bayesmilter.daemon.heartbeat import serve_with_heartbeat
from bayesmilter.daemon.parse_guard import ParseGuard
from bayesmilter.meters import Meters
from bayesmilter.settings import Settings
from bayesmilter.site import Site

_THREADS = 4
_IDLE_SECONDS = 30


def run_console(
    settings: Settings, sockets: dict[str, socket.socket], meters: Meters, guard: ParseGuard
) -> int:
    from waitress.server import create_server  # no other process needs these

    from bayesmilter.console.app import MAX_UPLOAD_BYTES, create_app

    os.nice(5)
    logging.getLogger("waitress").setLevel(logging.ERROR)  # its warnings quote the client
    site = Site(settings)
    BackgroundJob("read the aliases", site.aliases.refresh)
    server = create_server(
        create_app(site),
        sockets=[sockets["console"]],
        threads=_THREADS,
        channel_timeout=_IDLE_SECONDS,
        max_request_body_size=2 * MAX_UPLOAD_BYTES,
        clear_untrusted_proxy_headers=False,  # for the log; nothing is decided by them
        ident="bayesmilter",
    )
    return serve_with_heartbeat(server.run, meters)
