"""The daemon's log: one line an event, on standard error. journald adds the time."""

import contextlib
import logging
import os

from bayesmilter.errors import printable

_MAX_LINE = 2000


def log_line(text: str) -> None:
    """One write, so that processes' lines never mix. A log that is gone must not stop the mail."""
    with contextlib.suppress(OSError):
        os.write(2, f"{printable(text, _MAX_LINE)}\n".encode())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = f"{record.levelname.lower()}: {record.getMessage()}"
        if record.exc_info and record.exc_info[1]:
            text += f" ({describe_fault(record.exc_info[1])})"
        log_line(text)


def describe_fault(error: BaseException) -> str:
    """Its kind and where it arose. Its text is left out, as that can quote someone's mail."""
    place = ""
    traceback = error.__traceback__
    while traceback:
        place = (
            f" at {os.path.basename(traceback.tb_frame.f_code.co_filename)}:{traceback.tb_lineno}"
        )
        traceback = traceback.tb_next
    return type(error).__name__ + place


def start_logging() -> None:
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING, force=True)
    logging.getLogger("bayesmilter").setLevel(logging.INFO)
    logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd's warnings quote the client
