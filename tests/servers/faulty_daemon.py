"""Run the daemon with a message parser that fails as a message's X-Fault field tells it to.

Each fault first appends its name to the file `faults` in the state directory.
"""

import ctypes
import os
import re
import resource
import runpy
import signal
import sys
import time
from pathlib import Path

from bayesmilter.message import mime

COMMAND = [sys.executable, "-m", "tests.servers.faulty_daemon"]


def wait_for_release():
    while not Path(os.environ["STATE_DIRECTORY"], "release").exists():
        time.sleep(0.02)


FAULTS = {
    "crash": lambda: signal.raise_signal(signal.SIGSEGV),
    "kill": lambda: signal.raise_signal(signal.SIGKILL),  # as the out-of-memory killer does
    "hang": lambda: time.sleep(3600),
    "hang-with-gil": lambda: ctypes.PyDLL(None).sleep(3600),  # as a regular expression does
    "slow": wait_for_release,
}


def inject_faults(parse):
    def parse_with_fault(raw, *arguments, **options):
        if match := re.search(rb"X-Fault: (\S+)", raw):
            with Path(os.environ["STATE_DIRECTORY"], "faults").open("ab") as file:
                file.write(match[1] + b"\n")
            FAULTS[match[1].decode()]()
        return parse(raw, *arguments, **options)

    return parse_with_fault


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    mime.parse = inject_faults(mime.parse)
    runpy.run_module("bayesmilter", run_name="__main__")
