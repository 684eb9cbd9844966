"""Keep the history within its days and its size, and erase from it on request."""

import time
from datetime import date
from itertools import islice

from bayesmilter.history.entry import PERSONAL_TOTALS, SITE_SHEET
from bayesmilter.history.search import History, Query
from bayesmilter.history.totals import SITE_DAYS
from bayesmilter.message.addresses import folded
from bayesmilter.settings import MOST_HISTORY_DAYS
from bayesmilter.store.history_contract import LAST_ID, TABLES, HistoryStore, Table

_PAGE = 500
_LEAST_PAGE = 10
_USUAL_ROW_BYTES = 2000
_COUNTER_BYTES = 100
# What a full history gives to people's totals, and to the tokens by which a message can be taught.
_TOTALS_SHARE, _TOKENS_SHARE = 0.25, 0.35
_SECONDS_BETWEEN_TRIMS = 2
_SECONDS_BETWEEN_SWEEPS = 60


class Trimmer:
    def __init__(self, history: History) -> None:
        self._history = history
        self._store = history.store
        self._trimmed_at = self._swept_at = float("-inf")
        self._totals_bytes = 0.0

    def look(self) -> None:
        """Cheap unless something is due."""
        now = time.monotonic()
        if now > self._swept_at + _SECONDS_BETWEEN_SWEEPS:
            self.sweep()
            self._swept_at = now
        if now > self._trimmed_at + _SECONDS_BETWEEN_TRIMS:
            self.trim()
            self._trimmed_at = now

    def trim(self) -> None:
        """What has expired goes, and then the oldest. The lessons' need for room comes first."""
        store = self._store
        for table in TABLES:
            _remove_below(store, table, self._history.first_id)
        used = sum(map(store.size, TABLES))
        allowed = self._history.settings.max_megabytes * 1e6 - self._totals_bytes
        allowed = min(allowed, used + store.room())
        if used > allowed:
            self._cut("tokens", max(_TOKENS_SHARE * allowed, allowed - store.size("entries")))
            self._cut("entries", allowed - store.size("tokens"))

    def sweep(self) -> None:
        """Remove the totals of days that are past keeping, or for which there is no room."""
        today = date.today().toordinal()
        kept = today - self._history.settings.days
        self._store.remove_sheets(range(today - MOST_HISTORY_DAYS - SITE_DAYS, kept))
        names = self._store.counters(SITE_SHEET)
        old = [name for name in names if int(name.split()[1]) < today - SITE_DAYS]
        self._store.remove_counters(SITE_SHEET, old)
        allowed = _TOTALS_SHARE * self._history.settings.max_megabytes * 1e6
        self._totals_bytes = self._trim_totals(allowed)

    def _trim_totals(self, allowed: float) -> float:
        """Mail to made-up recipients could make any number of them. Returns their size."""
        today = date.today().toordinal()
        first, size = today - self._history.settings.days, 0
        for day in range(today, first - 1, -1):
            own = _COUNTER_BYTES * self._store.counters_in(day)
            if size + own > allowed:
                self._store.remove_sheets(range(first, day + 1))
                break
            size += own
        return size

    def _cut(self, table: Table, allowed: float) -> None:
        while (excess := self._store.size(table) - max(allowed, 0)) > 0:
            most = min(max(int(excess / _USUAL_ROW_BYTES), _LEAST_PAGE), _PAGE)
            if not (ids := self._store.oldest(table, LAST_ID, most)):
                return
            self._store.remove(table, ids)


def erase(history: History, query: Query) -> int:
    """The entries that match. Returns how many there were."""
    store, erased = history.store, 0
    for table in TABLES:
        _remove_below(store, table, history.first_id)  # which a search would pass over
    found = history.each(query)
    while hits := list(islice(found, _PAGE)):
        store.remove("entries", [id_ for id_, _ in hits])
        left = history.deliveries_of([entry.identity for _, entry in hits])
        shared = {entry.tokens_id for copies in left.values() for _, entry in copies}
        store.remove("tokens", list({entry.tokens_id for _, entry in hits} - shared))
        erased += len(hits)
    store.wipe()
    return erased


def erase_person(history: History, name: str) -> int:
    """Mail to them and from them, and their totals. The site's totals stay."""
    names = history.names_of(name)
    names.update(
        entry.person
        for _, entry in history.each(Query(recipient=name))
        if folded(name) in history.directory().person(entry.person).names
    )
    today = date.today().toordinal()
    counters = [f"{kind} {each}" for kind in PERSONAL_TOTALS for each in names]
    for day in range(today - history.settings.days - 1, today + 2):
        history.store.remove_counters(day, counters)
    sent = [Query(sender=each) for each in names if "@" in each]
    return sum(erase(history, query) for query in (Query(recipient=name), *sent))


def erase_all(store: HistoryStore) -> int:
    erased = [_remove_below(store, table, LAST_ID) for table in TABLES]
    today = date.today().toordinal()
    store.remove_sheets([SITE_SHEET, *range(today - MOST_HISTORY_DAYS - SITE_DAYS, today + 2)])
    store.wipe()
    return erased[TABLES.index("entries")]


def _remove_below(store: HistoryStore, table: Table, below: int) -> int:
    removed = 0
    while ids := store.oldest(table, below, _PAGE):
        store.remove(table, ids)
        removed += len(ids)
    return removed
