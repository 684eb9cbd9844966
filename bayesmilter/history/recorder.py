"""Write deliveries to the history. They wait in memory, so mail never waits for the store.

While the store is away, a bounded number are kept for later, and the rest are counted as dropped.
Exempt mail is not recorded.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from bayesmilter.delivery import Decision, Scan, Trace
from bayesmilter.history.entry import Entry, entry_of, new_id, row_of
from bayesmilter.history.mailbox_updates import MailboxUpdate, MailboxUpdater
from bayesmilter.message.fields import shown
from bayesmilter.people.directory import Directory, Person
from bayesmilter.people.facts import DAY
from bayesmilter.settings import Settings
from bayesmilter.store.history_contract import ID_STRIDE, HistoryStore, Row, Table
from bayesmilter.verdict import EXEMPT, Verdict

_MOST_WAITING = 5000  # deliveries, of about 4 KB each
_MOST_RECIPIENTS = 1000  # of one delivery, which is Postfix's own limit
_MOST_MEMBERS = 100  # a larger alias is recorded as if it were one person
_BATCH = 500


class _Delivered(NamedTuple):
    gateway: str
    queue_id: bytes
    decision: Decision
    replies: Mapping[bytes, int]


class Recorder:
    """Any thread may call `note`, and another `write`."""

    def __init__(
        self, store: HistoryStore, settings: Settings, directory: Callable[[], Directory]
    ) -> None:
        assert settings.history is not None
        self._store = store
        self._seconds = (settings.history.days + 1) * DAY
        self._has_lmtp = settings.lmtp is not None
        self._directory = directory
        self._waiting: deque[_Delivered] = deque()
        self._unwritten: dict[Table, list[Row]] = {}
        self._updater = MailboxUpdater(store, self._add_entry)
        self._last_id = 0
        self._lock = threading.Lock()

    def note(
        self, gateway: str, queue_id: bytes, decision: Decision, replies: Mapping[bytes, int]
    ) -> bool:
        """`replies` has the next hop's, by recipient. Returns whether there was room."""
        if decision.shared.kind == EXEMPT and decision.shared.reason != "recipient":
            return True
        backlog_count = len(self._waiting) + len(self._updater.pending)
        if decision.trace is None or backlog_count >= _MOST_WAITING:
            return False
        self._waiting.append(_Delivered(gateway, queue_id, decision, replies))
        return True

    def write(self) -> None:
        """After `StoreError` the same rows are tried again, so that none counts twice."""
        with self._lock:
            while self._unwritten or self._waiting:
                self._unwritten = self._unwritten or self._next_batch()
                for table, rows in list(self._unwritten.items()):
                    self._store.add(table, rows, self._seconds)
                    del self._unwritten[table]
            self._updater.apply_pending()

    def _next_batch(self) -> dict[Table, list[Row]]:
        tokens: list[Row] = []
        entries: list[Row] = []
        while self._waiting and len(entries) < _BATCH:
            delivered = self._waiting.popleft()
            trace, scan = delivered.decision.trace, delivered.decision.scan
            assert trace is not None
            tokens_id = self._new_id(trace.time, trace.sender) if trace.tokens else 0
            rows = []
            for entry, person in self._entries(delivered, trace, tokens_id):
                if scan and delivered.gateway == "lmtp":
                    self._updater.pending.append(MailboxUpdate(scan, entry, person))
                elif entry.verdict != EXEMPT:
                    rows.append(self._create_row(entry, person, trace.time, scan))
            if rows and trace.tokens:
                tokens.append(Row(tokens_id, (), trace.tokens))
            entries += rows
        return {"tokens": tokens, "entries": entries}

    def _create_row(self, entry: Entry, person: Person, timestamp: float, scan: Scan | None) -> Row:
        row = row_of(entry, self._new_id(timestamp, entry.person), person.names)
        return row._replace(terms=list({*row.terms, scan.id})) if scan else row

    def _add_entry(self, entry: Entry, person: Person, scan: Scan) -> int:
        row = self._create_row(entry, person, scan.time, scan)
        self._store.add("entries", [row], self._seconds)
        return row.id

    def _new_id(self, moment: float, person: str) -> int:
        id_ = new_id(moment, person)
        least = (self._last_id // ID_STRIDE + 1) * ID_STRIDE + id_ % ID_STRIDE
        self._last_id = max(id_, least)
        return self._last_id

    def _entries(
        self, delivered: _Delivered, trace: Trace, tokens_id: int
    ) -> Iterator[tuple[Entry, Person]]:
        gateway, queue_id, decision, replies = delivered
        seen: set[str] = set()
        for recipient, verdict in (decision.by_recipient or {b"": decision.shared}).items():
            to = shown(recipient.decode(errors="replace"))
            original_recipient = decision.original_recipients.get(recipient, recipient)
            outcome = _outcome(decision, verdict, gateway, replies.get(recipient, 250))
            is_last_word = (
                outcome == "refused" or gateway in ("lmtp", "spamd") or not self._has_lmtp
            )
            for person in self._people_at(to, gateway):
                if len(seen) == _MOST_RECIPIENTS:
                    return
                if person.names[0] in seen:
                    continue
                seen.add(person.names[0])
                entry = entry_of(
                    trace,
                    verdict,
                    to=shown(original_recipient.decode(errors="replace")),
                    person=person.names[0],
                    outcome=outcome,
                    is_counted=is_last_word and outcome != "failed",
                    gateway=gateway,
                    queue_id=shown(queue_id.decode(errors="replace")),
                    tokens_id=tokens_id,
                )
                yield entry, person

    def _people_at(self, to: str, gateway: str) -> list[Person]:
        directory = self._directory()
        reached = directory.reached_by(to, gateway == "lmtp")
        if len(reached) <= _MOST_MEMBERS and (members := [each for each in reached if each.names]):
            return members
        return directory.reached_by(to, True)


def _outcome(decision: Decision, own: Verdict, gateway: str, reply: int) -> str:
    """Only LMTP has a header for each recipient. Elsewhere the shared one is what files mail."""
    if decision.shared.action == "reject":
        return "refused"
    if reply >= 400:
        return "failed"
    header = own if gateway == "lmtp" else decision.shared
    return "junked" if header.is_spam or own.address else "delivered"
