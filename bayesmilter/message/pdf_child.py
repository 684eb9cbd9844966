"""The process behind `pdf.py`. It reads files and writes texts, each after a frame header.

It ends when its input does. A fork reads the files, so that one past its CPU time costs only
another fork. Any other limit ends the process.
"""

import contextlib
import os
import resource
import signal
import struct
import sys
import time

import pypdfium2

MAX_PAGES = 5
MAX_CHARACTERS = 20_000
MAX_SECONDS = 10  # on a machine that is too busy to give it its CPU time
MAX_MEMORY = 400 << 20

# The length, which is -1 in the reply to a timeout, and the CPU seconds that are allowed or used.
_FRAME = struct.Struct("<if")


def text_of(pdf: bytes) -> str:
    """As much as can be read of one that is damaged or locked."""
    texts = []
    with contextlib.suppress(pypdfium2.PdfiumError), pypdfium2.PdfDocument(pdf) as document:
        for number in range(min(len(document), MAX_PAGES)):
            page = document[number].get_textpage()
            texts.append(page.get_text_range(0, min(page.count_chars(), MAX_CHARACTERS)))
    return " ".join(texts)[:MAX_CHARACTERS]


def serve_requests() -> None:
    while frame := sys.stdin.buffer.read(_FRAME.size):
        length, max_seconds = _FRAME.unpack(frame)
        pdf = sys.stdin.buffer.read(length)
        start_time = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, max_seconds)
        signal.alarm(MAX_SECONDS)
        text = text_of(pdf).encode(errors="replace")
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        sys.stdout.buffer.write(_FRAME.pack(len(text), time.process_time() - start_time) + text)
        sys.stdout.buffer.flush()


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # these are for the parent
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    while pid := os.fork():
        if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGPROF:
            return
        os.write(sys.stdout.fileno(), _FRAME.pack(-1, 0))
    serve_requests()


if __name__ == "__main__":
    main()
