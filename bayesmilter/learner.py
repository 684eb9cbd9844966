"""The one way that a vote is cast or taken back.

A vote says something of the sender, for that person, and of the words, for the site. Each of the
two is written atomically, and doing it again changes nothing. On `StoreError`, just try again.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesmilter.delivery import Delivery
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.addresses import folded, split_address
from bayesmilter.message.headers import Header
from bayesmilter.message.report_attachments import REPORT_ADDRESS
from bayesmilter.model import votes
from bayesmilter.model.reading import Lessons, read_lessons
from bayesmilter.model.records import decode_lesson
from bayesmilter.model.writing import Writer, batches
from bayesmilter.origin import Origin
from bayesmilter.people.sent import Sent, sent_of
from bayesmilter.people.writing import PeopleWriter

log = logging.getLogger(__name__)

# What a vote did to the site's lesson. "disputed": it is kept, but others' votes decide otherwise.
# "withdrawn": it was taken back, and others' votes keep the label as it was.
# "skipped": the message is GTUBE, or a report of spam that lies among good mail.
# "refused": a vote of spam on a user's report that cannot be opened. The log gives the reason.
OUTCOMES = (
    "learned",
    "relabelled",
    "disputed",
    "forgotten",
    "withdrawn",
    "unchanged",
    "skipped",
    "refused",
)

ANONYMOUS_USER = "(anonymous)"

_NO_LESSON = Lesson(b"", b"")

# Is told of each vote that was new: the lesson as it was offered, and the outcome.
Observer = Callable[[list[tuple[Lesson, str]]], None]


class Voted(NamedTuple):
    offered: Lesson
    person: str  # who voted, or took a vote back
    standing: list[Vote]  # everyone's current votes on the message, after that


# Is told of every vote, new or not, but for those of the site's bulk loads.
Follower = Callable[[list[Voted]], None]
# Is given a message and its origin, and is entered while that is parsed.
ParseTracker = Callable[[bytes, str], AbstractContextManager[None]]


class Learner:
    def __init__(
        self,
        writer: Writer,
        people: PeopleWriter,
        observer: Observer | None = None,
        follower: Follower | None = None,
        tracker: ParseTracker | None = None,
    ) -> None:
        self._track_parsing = tracker or (lambda raw, origin: nullcontext())
        self._follower = follower
        self.people = people
        self._writer = writer
        self._observer = observer

    def read(self, raw: bytes, *votes: Vote, origin: str = "a report") -> Lesson:
        """Parse `raw`. If it is quarantined, log `origin` and raise `DataError`."""
        settings = self.people.settings
        with self._track_parsing(raw, origin):
            lesson = Lesson.of(raw, *votes, settings=settings)
            for example in (lesson, *lesson.forwarded):  # or `cast` would parse it, untracked
                example.source = Origin(Delivery(example.header), settings).source
            return lesson

    def read_sent(
        self, raw: bytes, recipients: list[str] | None = None, *, origin: str
    ) -> Sent | None:
        """Parse the header of a message that a user sent. Raises as `read` does."""
        with self._track_parsing(raw, origin):
            return sent_of(Header(raw), int(time.time()), recipients)

    def cast(self, offered: Sequence[Lesson]) -> list[str]:
        """Each lesson comes with one vote. Returns one of `OUTCOMES` for each message voted on.

        A vote for no label takes back that person's vote, or everyone's if it names no person.
        """
        outcomes = []
        accepted = []
        for example in offered:
            if example.refusal and example.votes[0].label == SPAM:
                _log_refusal(example)
                outcomes.append("refused")
            else:
                accepted += _meant(example)
        for batch in batches(accepted):
            identities = {key for each in batch for key in (each.identity, each.former_identity)}
            self.people.note_votes(self._each_vote(batch))
            cast = partial(_cast, batch, self._get_voter_names)
            results, lessons = self._writer.update(sorted(identities - {b""}), cast)
            self._tell_follower([(each, each.votes[0]) for each in batch], lessons)
            done = list(zip(batch, results, strict=True))
            outcomes += [
                new or ("skipped" if each.is_skipped else "unchanged") for each, new in done
            ]
            if self._observer:
                self._observer([(each, new) for each, new in done if new])
        return outcomes

    def _get_voter_names(self, person: str) -> list[str]:
        """Return the names of `person`. The empty name is the site's, and never a user's."""
        return [name for name in self.people.names_of(person) if name or not person]

    def _tell_follower(self, cast: list[tuple[Lesson, Vote]], lessons: Lessons) -> None:
        if self._follower:
            voted = [
                Voted(each, vote.person, lessons.get(each.identity, _NO_LESSON).current_votes)
                for each, vote in cast
                if vote.person or vote.basis is Basis.STATED or vote.label is None
            ]
            self._follower(voted)

    def _each_vote(self, batch: Sequence[Lesson]) -> Iterator[tuple[Lesson, Vote]]:
        for offered in batch:
            [vote] = offered.votes
            yield offered, vote
            if vote.label is None and not vote.person:
                [stored] = self._writer.store.lessons([offered.identity])
                for each in decode_lesson(offered.identity, stored).current_votes if stored else ():
                    yield offered, vote._replace(person=each.person, basis=Basis.STATED)

    def votes(self, person: str | None = None, since: int = 0) -> Iterator[tuple[Lesson, Vote]]:
        """Current votes, oldest first."""
        names = None if person is None else self._get_voter_names(person)
        lessons = read_lessons(self._writer.store)[1]
        identities = list(lessons)
        found = (
            (vote.time, lesson.serial, place, number)
            for place, lesson in enumerate(lessons.values())
            for number, vote in enumerate(lesson.current_votes)
            if (names is None or vote.person in names) and vote.time >= since
        )
        rows = np.fromiter(found, "u4, i8, u4, u4")  # a list would outweigh all else
        rows.sort()
        for _, _, place, number in map(np.void.item, rows):
            lesson = lessons[identities[place]]
            yield lesson, lesson.current_votes[number]

    def undo(self, person: str, since: int = 0) -> list[str]:
        """Take back one person's votes from that time on. Everyone else's stay."""
        retraction = Vote.now(person, None, Basis.STATED, "undo")
        names = self._get_voter_names(person)

        def take_back(lessons: Lessons) -> tuple[list[str | None], Lessons]:
            return [
                _put(lessons, lesson, _without(lesson.votes, names, retraction, since), retraction)
                for lesson in list(lessons.values())
            ], lessons

        self.people.undo(person, since)
        outcomes: list[str] = []
        for batch in batches([lesson.identity for lesson, _ in self.votes(person, since)]):
            results, lessons = self._writer.update(batch, take_back)
            self._tell_follower([(each, retraction) for each in lessons.values()], lessons)
            outcomes += filter(None, results)
        return outcomes

    def after_undo(self, lesson: Lesson, person: str, since: int) -> Lesson:
        """As `undo` would leave it."""
        retraction = Vote.now(person, None, Basis.STATED, "undo")
        names = self._get_voter_names(person)
        return votes.revoted(lesson, _without(lesson.votes, names, retraction, since))


def normalize_reporter(name: str) -> str:
    """Return the user that a report from a client is cast for.

    A vote with no user is the administrator's: it is exempt from the poisoning check, and can
    retract everyone's votes. So a `name` with no local part becomes `ANONYMOUS_USER`.
    """
    return name if split_address(folded(name))[0] else ANONYMOUS_USER


def summary(outcomes: Sequence[str]) -> str:
    counts = Counter(outcomes)
    return ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name])


def _log_refusal(example: Lesson) -> None:
    [vote] = example.votes
    message_id = Header(example.header).first("message-id")[:200].decode(errors="replace")
    log.warning(
        "refused to learn Message-ID %r as spam (source=%r user=%r): %s",
        message_id,
        vote.source,
        vote.person,
        example.refusal,
    )


def _meant(lesson: Lesson) -> list[Lesson]:
    """Someone who forwards spam as an attachment reports it, and has not written it."""
    if not lesson.forwarded:
        return [lesson]
    [vote] = lesson.votes

    def forwarded(cast: Vote) -> list[Lesson]:
        return [replace(each, votes=(cast,)) for each in lesson.forwarded]

    if vote.label == SPAM:
        return forwarded(vote)
    if vote.label is None or (vote.person and vote.basis is Basis.STATED):
        return [lesson, *forwarded(vote._replace(label=None))]
    is_report = vote.label == HAM and REPORT_ADDRESS.search(Header(lesson.header).first("to"))
    return [replace(lesson, is_skipped=True) if is_report else lesson]


def _cast(
    batch: Sequence[Lesson], names_of: Callable[[str], Sequence[str]], lessons: Lessons
) -> tuple[list[str | None], Lessons]:
    outcomes = []
    for offered in batch:
        [vote] = offered.votes
        lesson = _stored(lessons, offered)
        voters = [each.person for each in lesson.votes]
        if vote.person and voters:  # a person has one vote, under the name that they first used
            voters = [name for name in voters if name in names_of(vote.person)]
            vote = vote._replace(person=voters[0]) if voters else vote
        if vote.label is None:
            after = _without(lesson.votes, voters, vote)
        else:
            after = lesson.votes if offered.is_skipped else votes.with_vote(lesson.votes, vote)
        if after != lesson.votes and not lesson.tokens:
            lesson = replace(lesson, tokens=offered.tokens, tokens_version=offered.tokens_version)
        outcomes.append(_put(lessons, lesson, after, vote))
    return outcomes, lessons


def _without(
    before: votes.Votes, names: Iterable[str], retraction: Vote, since: int = 0
) -> votes.Votes:
    for name in dict.fromkeys(names):
        before = votes.without(before, retraction._replace(person=name), since)
    return before


def _stored(lessons: Lessons, offered: Lesson) -> Lesson:
    """The stored lesson for this message, brought up to this release's identity and tokens."""
    identity = offered.identity
    lesson, former = lessons.get(identity), lessons.get(offered.former_identity)
    if former and former is not lesson and former.identity_version == 1:
        del lessons[former.identity]
        lesson = votes.revoted(former, (*former.votes, *(lesson.votes if lesson else ())))
    if lesson is None:
        return Lesson(identity, offered.tokens)
    if lesson.identity_version < offered.identity_version:
        lesson = replace(lesson, identity=identity, identity_version=offered.identity_version)
        lessons[identity] = lesson
    if lesson.tokens and lesson.tokens_version < offered.tokens_version:
        lesson = replace(lesson, tokens=offered.tokens, tokens_version=offered.tokens_version)
        lessons[identity] = lesson
    return lesson


def _put(lessons: Lessons, old: Lesson, after: votes.Votes, vote: Vote) -> str | None:
    """Give the lesson its new votes. Returns the outcome, or None if they are not new."""
    if after == old.votes:
        return None
    new = lessons[old.identity] = votes.revoted(old, after)
    if not after:
        del lessons[old.identity]
    if vote.label is None:
        if not new.current_votes:
            return "forgotten"
        return "withdrawn" if new.label == old.label else "relabelled"
    if new.label != vote.label:
        return "disputed"
    if old.label is None:
        return "learned"
    return "unchanged" if new.label == old.label else "relabelled"
