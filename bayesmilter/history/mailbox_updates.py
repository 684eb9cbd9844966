"""Apply the LMTP proxy's verdicts to the entries that an SMTP-time gateway wrote for the same scan.

Those entries are provisional: they have the shared header's outcome, and are in no total. Another
worker may not have written them yet, so an update is retried. Applying one twice changes nothing.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from bayesmilter.delivery import Scan
from bayesmilter.history.entry import Entry, decode, first_id, replace_entry
from bayesmilter.people.directory import Person
from bayesmilter.store.history_contract import LAST_ID, HistoryStore
from bayesmilter.verdict import EXEMPT

_MAX_ATTEMPTS = 50  # about 10 s while the store is available
_MAX_ENTRIES_PER_SCAN = 2000
_DELIVERY_FIELDS = ("source", "verdict", "reason", "required", "outcome", "is_counted")


@dataclass(slots=True)
class MailboxUpdate:
    scan: Scan
    entry: Entry  # made from the header alone. `to` is the SMTP recipient, if that is known.
    user: Person
    attempt_count: int = 0


class MailboxUpdater:
    def __init__(
        self, store: HistoryStore, add_entry: Callable[[Entry, Person, Scan], int]
    ) -> None:
        """`add_entry` stores a new entry of a scan, and returns its id."""
        self._store = store
        self._add_entry = add_entry
        self.pending: list[MailboxUpdate] = []

    def apply_pending(self) -> None:
        """Try each pending update once. After `StoreError`, the unapplied ones stay pending."""
        indexes_by_scan = defaultdict(list)
        for index, update in enumerate(self.pending):
            indexes_by_scan[update.scan.id, int(update.scan.time)].append(index)
        applied_indexes = set()
        try:
            for (scan_id, scan_time), indexes in indexes_by_scan.items():
                stored = self._read_entries(scan_id, scan_time)
                for index in indexes:
                    if self._apply_update(self.pending[index], stored):
                        applied_indexes.add(index)
        finally:
            self.pending = [
                update for index, update in enumerate(self.pending) if index not in applied_indexes
            ]

    def _read_entries(self, scan_id: int, scan_time: int) -> dict[str, tuple[int, Entry]]:
        """Return the scan's entries with their ids, by mailbox."""
        ids = range(first_id(scan_time - 1), LAST_ID)
        rows = self._store.newest("entries", [scan_id], ids, _MAX_ENTRIES_PER_SCAN)
        entries = ((entry_id, decode(value)) for entry_id, value in rows)
        # A term has 32 bits, so the entries of another message can have the same one.
        return {
            entry.person: (entry_id, entry)
            for entry_id, entry in entries
            if entry and entry.time == scan_time
        }

    def _apply_update(self, update: MailboxUpdate, stored: dict[str, tuple[int, Entry]]) -> bool:
        """Return whether `update` is finished. Keep `stored` equal to the store's entries."""
        update.attempt_count += 1
        is_last_attempt = update.attempt_count >= _MAX_ATTEMPTS
        if not (stored or is_last_attempt):
            return False
        delivered, mailbox = update.entry, update.entry.person
        fields = {name: getattr(delivered, name) for name in _DELIVERY_FIELDS}
        if mailbox not in stored:
            if delivered.verdict != EXEMPT:
                template = next(iter(stored.values()))[1] if stored else delivered
                entry = replace(template, to=delivered.to, person=mailbox, act=None, **fields)
                stored[mailbox] = self._add_entry(entry, update.user, update.scan), entry
            self._remove_unresolved_alias(delivered, stored)
        elif delivered.verdict == EXEMPT:
            self._store.remove("entries", [stored.pop(mailbox)[0]])
        else:
            entry_id, entry = stored[mailbox]
            if not replace_entry(self._store, entry_id, entry, updated := replace(entry, **fields)):
                return is_last_attempt
            stored[mailbox] = entry_id, updated
        return True

    def _remove_unresolved_alias(
        self, delivered: Entry, stored: dict[str, tuple[int, Entry]]
    ) -> None:
        """Remove the provisional entry of the address that turned out to lead to `delivered`."""
        entries = [
            entry
            for mailbox, (_, entry) in stored.items()
            if entry.to == delivered.to and mailbox != delivered.person
        ]
        if len(entries) == 1 and not entries[0].is_counted and entries[0].outcome != "failed":
            self._store.remove("entries", [stored.pop(entries[0].person)[0]])
