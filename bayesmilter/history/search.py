"""Find entries, newest first.

An address, a sender's domain and a person are looked up in the index. Anything else is looked for
entry by entry, so a caller can set a time limit and go on from where that ended.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bayesmilter.history import entry as entries
from bayesmilter.history.entry import Entry, decode, first_id
from bayesmilter.lesson import Lesson, Vote
from bayesmilter.message.addresses import domain_of, folded, lowered, mailboxes_in, patterns_for
from bayesmilter.message.packed_tokens import is_valid_packing
from bayesmilter.message.route import registered_domain
from bayesmilter.people.directory import Directory
from bayesmilter.people.facts import DAY
from bayesmilter.settings import HistorySettings
from bayesmilter.store.history_contract import EVERY_ROW, LAST_ID, HistoryStore

SHOWN: dict[str, Callable[[Entry], bool]] = {
    "junked": lambda entry: entry.was_junked,
    "delivered": lambda entry: entry.outcome == "delivered",
    "rescued": lambda entry: entry.correction == "rescued",
    "missed": lambda entry: entry.correction == "missed",
    "failed": lambda entry: entry.outcome == "failed",
}

_FIRST_PAGE, _LARGEST_PAGE = 64, 1000
_MOST_COPIES = 5000  # of the messages that are looked up together
_MESSAGES_AT_ONCE = 50

Test = Callable[[Entry], bool]
Hit = tuple[int, Entry]  # with its id


class Query(NamedTuple):
    sender: str = ""  # an address, a domain, or a part of either or of the name
    recipient: str = ""  # an address, a login or an @domain
    text: str = ""  # a part of the subject, or a queue id
    show: str = ""  # one of `SHOWN`
    since: int = 0


class Results(NamedTuple):
    hits: list[Hit]
    next_below: int  # the id to go on below, or 0 if everything has been looked at


class History:
    def __init__(
        self, store: HistoryStore, settings: HistorySettings, directory: Callable[[], Directory]
    ) -> None:
        self.store = store
        self.settings = settings
        self.directory = directory

    @property
    def first_id(self) -> int:
        """Older entries have expired, whether or not they have been removed yet."""
        return first_id(time.time() - self.settings.days * DAY)

    def search(
        self, query: Query, most: int, below: int = LAST_ID, seconds: float = float("inf")
    ) -> Results:
        deadline = time.monotonic() + seconds
        terms, tests = self._plan(query)
        start = max(self.first_id, first_id(query.since))
        hits: list[Hit] = []
        page = _FIRST_PAGE
        while found := self.store.newest("entries", terms, range(start, below), page):
            for id_, value in found:
                entry = decode(value)
                if entry and all(test(entry) for test in tests):
                    if len(hits) == most:
                        return Results(hits, below)
                    hits.append((id_, entry))
                below = id_
            if time.monotonic() > deadline and len(found) == page:
                return Results(hits, below)
            page = min(4 * page, _LARGEST_PAGE)
        return Results(hits, 0)

    def each(self, query: Query) -> Iterator[Hit]:
        below = LAST_ID
        while below:
            hits, below = self.search(query, _LARGEST_PAGE, below, seconds=0.2)
            yield from hits

    def entry(self, id_: int) -> Entry | None:
        if not self.first_id <= id_ < LAST_ID:
            return None
        found = self.store.newest("entries", [EVERY_ROW], range(id_, id_ + 1), 1)
        return decode(found[0][1]) if found else None

    def deliveries_of(self, identities: Sequence[bytes]) -> dict[bytes, list[Hit]]:
        """By message, for those that have any."""
        copies = defaultdict(list)
        ids = range(self.first_id, LAST_ID)
        distinct = list(dict.fromkeys(filter(None, identities)))
        for start in range(0, len(distinct), _MESSAGES_AT_ONCE):
            wanted = distinct[start : start + _MESSAGES_AT_ONCE]
            terms = list(map(entries.message_term, wanted))
            for id_, value in self.store.newest("entries", terms, ids, _MOST_COPIES):
                if (entry := decode(value)) and entry.identity in wanted:
                    copies[entry.identity].append((id_, entry))
        return dict(copies)

    def lesson_of(self, entry: Entry, *votes: Vote) -> Lesson:
        """As if it were read from the message. It has no tokens if those have had to go."""
        ids = range(entry.tokens_id, entry.tokens_id + 1)
        found = self.store.newest("tokens", [EVERY_ROW], ids, 1)
        tokens = found[0][1] if found and is_valid_packing(found[0][1]) else b""
        return Lesson(entry.identity, tokens, votes, source=entry.source)

    def names_of(self, recipient: str) -> set[str]:
        """An address stands for a bare login only where that is known to be its mailbox."""
        names = self.directory().person(recipient).names
        return {folded(recipient), *(name for name in names if "@" in name or "@" not in names[0])}

    def first_time(self) -> int | None:
        """Of the oldest entry. Lack of room can make that later than `days` ago."""
        oldest = self.store.oldest("entries", LAST_ID, 1)
        return entries.time_of(max(oldest[0], self.first_id)) if oldest else None

    def _plan(self, query: Query) -> tuple[list[int], list[Test]]:
        """The terms to look under, and what an entry must pass besides."""
        parts = []
        if sender := _address_in(query.sender):
            parts.append(_by_sender(sender))
        if recipient := _address_in(query.recipient):
            parts.append(self._by_recipient(recipient))
        tests = [test for _, test in parts]
        if text := _plain(query.text):
            tests.append(
                lambda entry: text in _plain(entry.subject) or text == entry.queue_id.lower()
            )
        if query.show:
            tests.append(SHOWN[query.show])
        # With both ends named, the recipient goes first: one person's mail is the less to read.
        return next((terms for terms, _ in reversed(parts) if terms), [EVERY_ROW]), tests

    def _by_recipient(self, recipient: str) -> tuple[list[int], Test]:
        if recipient.startswith("@"):
            return [], lambda entry: recipient in patterns_for(entry.to)
        names = self.names_of(recipient)

        def is_theirs(entry: Entry) -> bool:
            if entry.person in names or folded(entry.to) in names:
                return True
            return recipient in self.directory().person(entry.person).names

        return list(map(entries.recipient_term, names)), is_theirs


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _address_in(typed: str) -> str:
    """People paste `Kim <kim@example.org>` too."""
    named = mailboxes_in(typed.encode(errors="replace")) if "<" in typed else []
    return lowered(named[0][1] if named else typed)


def _by_sender(sender: str) -> tuple[list[int], Test]:
    def is_from(pattern: str) -> Test:
        return lambda entry: any(
            pattern in patterns_for(each) for each in (entry.sender, entry.envelope_sender)
        )

    if "@" in sender.strip("@"):
        return [entries.sender_term(folded(sender))], is_from(sender)
    if "." in sender.strip(".") and " " not in sender and not sender.endswith("@"):
        domain = domain_of(lowered("@" + sender.removeprefix("@")))
        indexed = registered_domain(f"x.{domain}")
        terms = [] if indexed == f"x.{domain}" else [entries.sender_term(indexed)]
        return terms, is_from(f"@{domain}")
    part = sender.casefold()
    return [], lambda e: part in f"{e.sender_name}\n{e.sender}\n{e.envelope_sender}".casefold()
