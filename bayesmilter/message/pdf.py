"""Extract the text of a PDF file.

A small PDF can take a library any amount of time and memory, or crash it. So a child process reads
it, under limits that the kernel enforces. The child starts with the first PDF, and stays.
"""

import atexit
import contextlib
import logging
import os
import struct
import subprocess
import sys
import threading
from pathlib import Path

from bayesmilter.message.cpu_limit import CpuTimeExceeded, charge_child_time, get_child_allowance

log = logging.getLogger(__name__)

_MAX_CPU_SECONDS = 0.3
_FRAME = struct.Struct("<if")  # as in pdf_child.py
_PROGRAM = Path(__file__).with_name("pdf_child.py")


class _Reader:
    """One child process, which serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def read_text(self, pdf: bytes, max_seconds: float) -> tuple[str | None, float]:
        """Return the text of `pdf`, or None past a limit, and the CPU seconds that it took."""
        with self._lock:
            try:
                child = self._ensure_child()
            except OSError as error:
                log.warning("a PDF was not read, as its reader did not start: %s", error.strerror)
                return None, 0
            assert child.stdin
            assert child.stdout
            try:
                child.stdin.write(_FRAME.pack(len(pdf), max_seconds) + pdf)
                child.stdin.flush()
                length, seconds = _FRAME.unpack(child.stdout.read(_FRAME.size))
                if length >= 0:
                    return child.stdout.read(length).decode(errors="replace"), seconds
            except OSError, struct.error:
                self.stop()
            return None, max_seconds

    def stop(self) -> None:
        """Kill and reap the child, if there is one, and close its pipes."""
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(OSError), child:
                child.kill()

    def _ensure_child(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            # -P: this directory has an html.py, which must not shadow the standard library's.
            self._child = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        return self._child


# By process id, as a fork needs its own, and by whether the caller's CPU limit is the tighter one,
# so that such a caller never waits behind a slow file.
_readers: dict[tuple[int, bool], _Reader] = {}


def text_of(pdf: bytes) -> str | None:
    """Return the text of `pdf`, or None if it exceeds a limit. Raises only `CpuTimeExceeded`."""
    max_seconds = min(get_child_allowance(), _MAX_CPU_SECONDS)
    is_shortened = max_seconds < _MAX_CPU_SECONDS
    reader = _readers.setdefault((os.getpid(), is_shortened), _Reader())
    text, seconds = reader.read_text(pdf, max_seconds)
    charge_child_time(seconds)
    if text is None and is_shortened:
        raise CpuTimeExceeded
    return text


@atexit.register
def _stop_readers() -> None:
    for (pid, _), reader in list(_readers.items()):
        if pid == os.getpid():
            reader.stop()
