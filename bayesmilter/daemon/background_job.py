"""Call a function again and again in a thread. No exception ends that, and outages are logged."""

import logging
import threading
import time
from collections.abc import Callable

from bayesmilter.errors import BayesmilterError
from bayesmilter.logs import describe_fault

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


class BackgroundJob:
    """`problem` says why the last call failed, and is empty if it did not."""

    def __init__(
        self, what: str, action: Callable[[], object], interval_seconds: float = _POLL_SECONDS
    ) -> None:
        self._interval_seconds = interval_seconds
        self.has_tried = threading.Event()
        self.problem = ""
        self._what = what
        self._action = action
        threading.Thread(target=self._repeat, daemon=True).start()

    def _repeat(self) -> None:
        while True:
            started = time.monotonic()
            try:
                self._action()
            except Exception as error:
                problem = (
                    str(error)
                    if isinstance(error, BayesmilterError | OSError)
                    else describe_fault(error)
                )
                if not self.problem:
                    log.error("cannot %s: %s", self._what, problem)
                self.problem = problem
            else:
                if self.problem:
                    log.info("can %s again", self._what)
                self.problem = ""
            self.has_tried.set()
            # After a costly failure, such as a refit that a full Redis refused, rest as long again.
            backoff_seconds = time.monotonic() - started if self.problem else 0
            time.sleep(self._interval_seconds + backoff_seconds)
