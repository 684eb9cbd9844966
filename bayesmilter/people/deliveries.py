"""Record for how long each sender that passes DKIM, SPF or DMARC has been reaching an Inbox.

Without IMAP polling, this is the only evidence that users accept a newsletter. Scanning adds to a
buffer in memory, and a background thread writes the buffer to the store.
"""

import threading
import time
from collections.abc import Callable

from bayesmilter.delivery import Decision
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from bayesmilter.people import facts
from bayesmilter.people.writing import record_deliveries
from bayesmilter.store.contract import Store

_MAX_BUFFERED_SENDERS = 20_000
_WRITE_INTERVAL_SECONDS = 60  # every worker rereads each record that a write changes


class DeliveryBuffer:
    def __init__(self, store: Store, get_time: Callable[[], float] | None = None) -> None:
        """`get_time` replaces the system clock in a simulation."""
        self._store = store
        self._get_time = get_time or time.time
        self._lock = threading.Lock()
        self._time_by_sender: dict[str, int] = {}
        self._last_write_time = 0.0

    def add_delivery(self, origin: Origin, decision: Decision) -> None:
        """Buffer the sender if it is authenticated and the message is not spam for some user."""
        is_delivered = any(
            verdict.kind in ("ham", "unsure") for verdict in decision.by_recipient.values()
        )
        if is_delivered and origin.check is Check.PASSED and (sender := origin.sender):
            with self._lock:
                if len(self._time_by_sender) < _MAX_BUFFERED_SENDERS:
                    self._time_by_sender.setdefault(sender, int(self._get_time()))

    def write_if_due(self) -> None:
        """Raise `StoreError` if the store is unavailable. The buffer is then kept for a retry."""
        now = self._get_time()
        if not self._time_by_sender or abs(now - self._last_write_time) < _WRITE_INTERVAL_SECONDS:
            return
        with self._lock:
            batch = self._time_by_sender.copy()
        record_deliveries(self._store, {facts.key_of(sender): batch[sender] for sender in batch})
        self._last_write_time = now
        with self._lock:
            for sender in batch:
                del self._time_by_sender[sender]
