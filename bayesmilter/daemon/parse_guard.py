"""Publish which messages a process is parsing, so that the supervisor knows if it dies or hangs.

The guard also applies the quarantine: it isolates suspects, and refuses quarantined messages.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, override
from zlib import crc32

from bayesmilter.daemon.quarantine import ParseCall, Quarantine
from bayesmilter.daemon.shared_value import SharedValue
from bayesmilter.delivery import Decision, Delivery
from bayesmilter.errors import DataError, printable
from bayesmilter.filter import Filter
from bayesmilter.origin import Origin

log = logging.getLogger(__name__)

# These run before a message is guarded, so they do not use the message parser.
_FROM_FIELD_OR_BODY = re.compile(rb"\n(?:(?i:from:)|(\r?\n))")
_MESSAGE_ID_OR_BODY = re.compile(rb"(?i)(?:\A|\n)message-id:\s{0,20}(<[!-~]{1,200}>)|\n\r?\n")
_MAX_SEARCHED_BYTES = 128 << 10
# Scanning and training run different code, so a message is quarantined for each separately.
_SCANNING_SEED, _TRAINING_SEED = 0, 1


class QuarantinedError(DataError):
    """The message is not parsed, because it has killed a process twice."""


class ParseGuard:
    """The supervisor creates one for each child, before the fork."""

    def __init__(self, quarantine: Quarantine) -> None:
        self.quarantine = quarantine
        self.published_calls = SharedValue(list[ParseCall], [])
        self._calls: dict[int, ParseCall] = {}  # by thread
        self._suspect_count = 0  # waiting or being parsed
        self._lock = threading.Lock()
        self._condition = threading.Condition(self._lock)

    def get_progress_time(self) -> float:
        """Return the monotonic time now, or the start of the oldest call that is still running."""
        with self._lock:
            return min((call.started_at for call in self._calls.values()), default=time.monotonic())

    def is_tracking_current_thread(self) -> bool:
        return threading.get_ident() in self._calls

    def is_suspect(self, key: int) -> bool:
        entries = self.quarantine.get_entries()
        return key in entries.suspects or key in entries.quarantined

    def track_training(self, raw: bytes, origin: str) -> AbstractContextManager[None]:
        return self.track_message(_compute_key(raw, _TRAINING_SEED), raw, origin)

    def track_message(self, key: int, raw: bytes, origin: str) -> AbstractContextManager[None]:
        """Raises `QuarantinedError`. `origin` says where `raw` is from, for the log."""
        if not self.is_suspect(key):
            return self.track_keys([key])
        name = printable(origin)
        if (match := _MESSAGE_ID_OR_BODY.search(raw, 0, _MAX_SEARCHED_BYTES)) and match[1]:
            name += f", Message-ID {match[1].decode()}"
        if key in self.quarantine.get_entries().quarantined:
            log.warning("skipped a quarantined message: %s", name)
            raise QuarantinedError("the message is quarantined, as it has killed a process twice")
        return self.track_keys([key], name)

    @contextmanager
    def track_keys(self, keys: list[int], suspect_name: str = "") -> Iterator[None]:
        """With `suspect_name`, no other thread parses a message at the same time."""
        thread_id = threading.get_ident()
        with self._lock:
            self._suspect_count += bool(suspect_name)
            while self._calls if suspect_name else self._suspect_count:
                self._condition.wait()
            self._calls[thread_id] = ParseCall(time.monotonic(), keys, suspect_name)
            self.published_calls.write(list(self._calls.values()))
        try:
            yield
        finally:
            with self._lock:
                del self._calls[thread_id]
                self.published_calls.write(list(self._calls.values()))
                if self._suspect_count:
                    self._suspect_count -= bool(suspect_name)
                    self._condition.notify_all()


class GuardedFilter(Filter):
    """A `Filter` that gives a quarantined message the verdict `unscanned`, without parsing it."""

    def __init__(self, guard: ParseGuard, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._guard = guard

    @override
    def judge_all(self, deliveries: Sequence[Delivery], explain: bool = False) -> list[Decision]:
        if self._guard.is_tracking_current_thread():  # `Filter` retries a batch that raised
            return super().judge_all(deliveries, explain)
        keys = [_compute_key(delivery.raw, _SCANNING_SEED) for delivery in deliveries]
        if any(map(self._guard.is_suspect, keys)):
            return [
                self._classify_message(*pair, explain)
                for pair in zip(keys, deliveries, strict=True)
            ]
        with self._guard.track_keys(keys):
            return super().judge_all(deliveries, explain)

    def _classify_message(self, key: int, delivery: Delivery, explain: bool) -> Decision:
        origin = f"queue_id={delivery.queue_id.decode(errors='replace') or '-'}"
        try:
            with self._guard.track_message(key, delivery.raw, origin):
                return super().judge_all([delivery], explain)[0]
        except QuarantinedError:
            decision = Decision(
                dict.fromkeys(delivery.recipients, self._unscanned), self._unscanned
            )
            envelope = Origin(delivery._replace(raw=b""), self._settings)
            return self._traced(decision, envelope, None)


def _compute_key(raw: bytes, seed: int) -> int:
    """Hash `raw` from its From field on: each delivery attempt prepends different trace fields."""
    match = _FROM_FIELD_OR_BODY.search(raw, 0, _MAX_SEARCHED_BYTES)
    content = memoryview(raw)[match.start() + 1 if match and not match[1] else 0 :]
    return len(content) << 32 | crc32(content, seed)
