"""Change the people's records: for votes, for sent mail, and for the lists.

Each change is atomic for its record, and making it again changes nothing.
"""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from zlib import crc32

import numpy as np

from bayesmilter.delivery import Delivery, Source
from bayesmilter.errors import StoreError, UsageError
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from bayesmilter.people import facts, lists
from bayesmilter.people.directory import Directory
from bayesmilter.people.facts import DAY, Fact, Kind, Record
from bayesmilter.people.sent import Sent
from bayesmilter.settings import Settings
from bayesmilter.store.contract import Pairs, Store

Edits = defaultdict[bytes, list[Callable[[Record], None]]]  # by record

_BUSY_SECONDS = 60
_PAGE = 32  # records in one write
_VOTES = (Kind.RESCUED, Kind.JUNKED)
_SITE_VOTES = (Kind.RESCUED, Kind.REPORTED)  # a user's last vote on a sender, in a site record


class PeopleWriter:
    """`words_pass` tells how a message would be judged before a vote on it is learned."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        directory: Callable[[], Directory],
        words_pass: Callable[[Lesson], bool],
    ) -> None:
        self._store = store
        self.settings = settings
        self._directory = directory
        self._words_pass = words_pass

    def names_of(self, person: str) -> Sequence[str]:
        """All of them, with the mailbox first. Facts are written under that."""
        return self._directory().person(person).all_names if person else ("",)

    def note_votes(self, cast: Iterable[tuple[Lesson, Vote]]) -> None:
        edits: Edits = defaultdict(list)
        noted = cache(self._noted_messages)
        for lesson, vote in cast:
            # Loaded spam can only take a fact back. Most has none, and its header is slow to read.
            is_loaded_spam = vote.label == SPAM and vote.basis is not Basis.STATED
            if is_loaded_spam and not edits and crc32(lesson.identity) not in noted(vote.person):
                continue
            source = lesson.source or Origin(Delivery(lesson.header), self.settings).source
            if source.sender and not lesson.is_skipped:
                self._plan(edits, source, lesson, vote)
        _apply(self._store, edits)

    def _noted_messages(self, person: str) -> set[int]:
        keys = [facts.person_record(self.names_of(person)[0])] if person else facts.SITE_RECORDS
        return facts.subjects_in(b"".join(self._store.people(keys)))

    def _plan(self, edits: Edits, source: Source, lesson: Lesson, vote: Vote) -> None:
        key = facts.key_of(source.sender)
        site = facts.site_record(key)
        fact = Fact(key, 0, crc32(lesson.identity), vote.time, vote.time // DAY)
        names = self.names_of(vote.person)
        is_stated = _is_stated(vote)
        own = facts.person_record(names[0]) if vote.person else site
        if vote.label == HAM or (vote.basis is Basis.STATED and vote.label == SPAM):
            fact = fact._replace(network=source.network, check=source.check)
        if vote.label is None:
            for record in map(facts.person_record, names) if vote.person else [site]:
                edits[record].append(partial(_withdraw, fact, (Kind.KEPT, *_VOTES)))
        elif is_stated:
            kind = Kind.RESCUED if vote.label == HAM else Kind.JUNKED
            edits[own].append(partial(_state, fact._replace(kind=kind)))
        else:
            if vote.basis is not Basis.INFERRED:
                opposite = (Kind.JUNKED,) if vote.label == HAM else (Kind.RESCUED, Kind.KEPT)
                edits[own].append(partial(_withdraw, fact, opposite))
            if vote.label == HAM and _tells_of_source(fact):
                edits[own].append(partial(_keep, fact._replace(kind=Kind.KEPT)))
            elif vote.label == SPAM and vote.basis is Basis.STATED:
                edits[site].append(partial(_state, fact._replace(kind=Kind.JUNKED)))
        if is_stated:
            report = fact._replace(kind=Kind.REPORTED, subject=_hash_of(names))
            if vote.label == SPAM:
                edits[site].append(partial(_withdraw, report, (Kind.RESCUED,)))
                edits[site].append(partial(_report, report, self._words_pass(lesson)))
            else:
                edits[site].append(partial(_withdraw, report, _SITE_VOTES))
            if vote.label == HAM:
                edits[site].append(partial(Record.add, fact=report._replace(kind=Kind.RESCUED)))

    def undo(self, person: str, since: int) -> None:
        """Take back what the person's votes from that time on said of senders."""
        names = self.names_of(person)

        def votes(record: Record) -> None:
            record.remove_where(
                lambda all_: np.isin(all_["kind"], (Kind.KEPT, *_VOTES)) & (all_["time"] >= since)
            )

        def reports(record: Record) -> None:
            record.remove_where(
                lambda all_: (
                    np.isin(all_["kind"], _SITE_VOTES)
                    & (all_["subject"] == _hash_of(names))
                    & (all_["time"] >= since)
                )
            )

        edits: Edits = defaultdict(list, {key: [reports] for key in facts.SITE_RECORDS})
        edits.update({facts.person_record(name): [votes] for name in names})
        _apply(self._store, edits)

    def note_sent(self, messages: Iterable[tuple[str, Sent]]) -> None:
        """Each comes with the name of the person who wrote it."""
        today = int(time.time()) // DAY
        edits: Edits = defaultdict(list)
        for person, sent in messages:
            record = facts.person_record(self.names_of(person)[0])
            for kind, keys in ((Kind.WROTE, sent.recipients), (Kind.SENT, sent.answers)):
                edits[record] += (
                    partial(_renew, Fact(key, time=sent.time, noted=today, kind=kind))
                    for key in keys
                )
        _apply(self._store, edits)

    def entries(self, person: str) -> lists.Entries:
        stored = self._store.people(list(map(lists.list_record, self.names_of(person))))
        return {key: value for each in stored[::-1] for key, value in lists.decode(each).items()}

    def edit_list(self, person: str, entries: Sequence[str], ruling: str, remove: bool) -> None:
        """An entry is on one of a person's two lists at most, whichever name it was given under."""
        names = {lists.list_record(name): name for name in self.names_of(person)}
        named = set(entries)

        def edited(key: bytes, stored: bytes) -> bytes:
            kept = {
                entry: old
                for entry, old in lists.decode(stored).items()
                if entry not in named or (remove and old != ruling)
            }
            if names[key] == person and not remove:
                kept |= dict.fromkeys(entries, ruling)
            if len(kept) > lists.MOST_ENTRIES:
                raise UsageError(f"a list holds {lists.MOST_ENTRIES} entries at most; remove some")
            return lists.encode(names[key], kept)

        _update(self._store, list(names), edited)


def record_deliveries(store: Store, time_by_key: Mapping[bytes, int]) -> None:
    """Extend each sender's `DELIVERED` period to the given delivery time."""
    edits: Edits = defaultdict(list)
    for key, delivery_time in time_by_key.items():
        edits[facts.site_record(key)].append(partial(_extend_period, key, delivery_time))
    _apply(store, edits)


def _extend_period(key: bytes, delivery_time: int, record: Record) -> None:
    """Deliveries after a spam report renew the fact's lifetime, but do not lengthen its period."""
    sender_facts = record.find(key)
    first_time = last_time = delivery_time
    for old in sender_facts:
        if old.kind == Kind.DELIVERED:
            first_time, last_time = min(old.subject, first_time), max(old.time, last_time)
            if any(f.kind == Kind.REPORTED and f.time < delivery_time for f in sender_facts):
                first_time = last_time - (old.time - old.subject)
            record.remove(old)
    record.add(Fact(key, 0, first_time, last_time, last_time // DAY, Kind.DELIVERED, Check.PASSED))


def expire(store: Store, records: Pairs) -> None:
    """A record sheds old facts whenever it is written. This is for those that never are."""
    today = int(time.time()) // DAY
    stale = [
        key
        for key, stored in records
        if not lists.is_list(key) and Record(stored, today).encode() != stored
    ]
    _apply(store, defaultdict(list, {key: [] for key in stale}))


def _is_stated(vote: Vote) -> bool:
    return bool(vote.person) and vote.basis is Basis.STATED


def _hash_of(names: Sequence[str]) -> int:
    return crc32(names[0].encode(errors="replace"))


def _tells_of_source(fact: Fact) -> bool:
    return fact.check == Check.PASSED or (fact.network != 0 and fact.check != Check.FAILED)


def _on_message(record: Record, fact: Fact, kinds: Iterable[int]) -> list[Fact]:
    found = record.find(fact.key)
    return [old for old in found if old.subject == fact.subject and old.kind in kinds]


def _withdraw(fact: Fact, kinds: Iterable[int], record: Record) -> None:
    for old in _on_message(record, fact, kinds):
        record.remove(old)


def _state(fact: Fact, record: Record) -> None:
    """The vote before it stays, so that an undo brings that back."""
    _withdraw(fact, (Kind.KEPT,), record)
    earlier = _on_message(record, fact, _VOTES)
    if not earlier or earlier[-1].kind != fact.kind:
        for old in earlier[:-1]:
            record.remove(old)
        record.add(fact)


def _keep(fact: Fact, record: Record) -> None:
    if not _on_message(record, fact, _VOTES):
        _renew(fact, record)


def _report(fact: Fact, is_news: bool, record: Record) -> None:
    """Once one report has turned the words, later ones still count towards ending the dispute."""
    if is_news or any(old.kind == Kind.REPORTED for old in record.find(fact.key)):
        _withdraw(fact, (Kind.REPORTED,), record)
        record.add(fact)


def _renew(fact: Fact, record: Record) -> None:
    """In place of one that says the same, unless that is newer."""
    for old in record.find(fact.key):
        if (old.kind, old.network, old.check) == (fact.kind, fact.network, fact.check):
            if old.time > fact.time or (old.time == fact.time and fact.kind != Kind.WROTE):
                return
            record.remove(old)
    record.add(fact)


def _apply(store: Store, edits: Edits) -> None:
    today = int(time.time()) // DAY

    def edited(key: bytes, stored: bytes) -> bytes:
        record = Record(stored, today)
        for edit in edits[key]:
            edit(record)
        return record.encode()

    keys = list(edits)
    for start in range(0, len(keys), _PAGE):
        _update(store, keys[start : start + _PAGE], edited)


def _update(store: Store, keys: list[bytes], edited: Callable[[bytes, bytes], bytes]) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while time.monotonic() < deadline:
        stored = zip(keys, store.people(keys), strict=True)
        changes = {key: (old, new) for key, old in stored if (new := edited(key, old)) != old}
        if not changes:
            store.wait_until_durable(keys)  # this may be a retry of a write that timed out
            return
        if store.put_people(changes):
            return
        time.sleep(random.uniform(0, 0.02))
    raise StoreError(f"other learners keep the store at {store.name} too busy; try again")
