"""Run a blocking server, and show the supervisor that its process is alive."""

import os
import threading
import time
from collections.abc import Callable

from bayesmilter.meters import Meters

_HEARTBEAT_INTERVAL_SECONDS = 0.5


def serve_with_heartbeat(serve: Callable[[], object], meters: Meters) -> int:
    """Call `serve` in a thread. It should never end, so the returned exit status is a failure."""
    server_thread = threading.Thread(target=serve, daemon=True)
    server_thread.start()
    while server_thread.is_alive():
        meters.set("heartbeat", time.monotonic())
        server_thread.join(_HEARTBEAT_INTERVAL_SECONDS)
    return os.EX_SOFTWARE
