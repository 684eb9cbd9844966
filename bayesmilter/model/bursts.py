"""Find the votes by which one person would harm everyone else. No I/O.

A drag of 300 hams into Junk must not count, but 300 rescues of a kind of ham that the site has
never seen must. Both contradict a model of everyone else's votes. They differ in what learning them
does: the first turns that model against other people's mail, and the second does not.
docs/method.md gives the rule in full. The result depends only on the votes, not on what was held
before.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from statistics import mean, median
from typing import NamedTuple

from bayesmilter.lesson import HAM, SPAM, Lesson, Vote
from bayesmilter.model.reading import Shuffled
from bayesmilter.model.reference import MOST_LESSONS, Reference
from bayesmilter.model.votes import site_label, with_holds

Held = set[tuple[bytes, str]]  # each is a lesson's identity and a person
_Session = list[tuple[float, bytes]]  # votes from one act, such as a drag: margins and identities

_LEAST_FROM_OTHERS = 10  # with fewer votes from others, this is a site of one person
_GROUPS = 4  # people are checked in this many groups, each against everyone outside it
_LEAST_REFERENCE_LESSONS = 20
_SESSION_GAP_SECONDS = 60
_CONTRADICTION = -2.0  # a vote with a margin below this goes firmly against the reference
# A few rescues that look like spam are what anyone's visit to Junk gives.
_LEAST_CONTRADICTIONS = {SPAM: 3, HAM: 10}
_DOUBTFUL_SHARE = 0.1  # of a session's votes; honest ones hold fewer contradictions than this
_HABIT_SHARE = 1 / 3  # of a person's sessions


class _Claim(NamedTuple):
    """A vote that nobody else shares, and that decides its message's label."""

    time: int
    identity: bytes


class _Ballots:
    """The lessons in a shuffled order, each with its current votes as if none were held."""

    def __init__(self, lessons: Mapping[bytes, Lesson]) -> None:
        self.left_out: Held = set()
        self._lessons = lessons
        self._shuffled = Shuffled(lessons, lessons)

    def __iter__(self) -> Iterator[tuple[Lesson, list[Vote]]]:
        for lesson in self._shuffled:
            votes = lesson.current_votes
            if self.left_out:
                votes = [v for v in votes if (lesson.identity, v.person) not in self.left_out]
            yield lesson, [v._replace(is_held=False) if v.is_held else v for v in votes]

    def labelled(self, identities: Iterable[bytes], label: int) -> Iterator[Lesson]:
        return (replace(self._lessons[identity], label=label) for identity in identities)


class _Burst(NamedTuple):
    margin: float  # the mean of the votes' margins: the lower, the surer
    votes: Held


def review(lessons: Mapping[bytes, Lesson]) -> dict[bytes, Lesson]:
    """The lessons that have votes to hold or to release, as they should become, by identity."""
    if not any(vote.person for lesson in lessons.values() for vote in lesson.votes):
        return {}
    held = _votes_to_hold(_Ballots(lessons))
    identities = {identity for identity, _ in held}
    return {
        identity: reviewed
        for identity, lesson in lessons.items()
        if (identity in identities or any(vote.is_held for vote in lesson.votes))
        and (reviewed := with_holds(lesson, held)) is not lesson
    }


def _votes_to_hold(ballots: _Ballots) -> Held:
    found = {label: list(_bursts(ballots, label)) for label in (SPAM, HAM)}
    if found[SPAM] and found[HAM]:
        # One person's burst can make an honest person's opposite votes look like one. So the surer
        # side stands, and the other is checked again without it.
        surer, other = sorted(found, key=lambda label: min(each.margin for each in found[label]))
        ballots.left_out = _votes_in(found[surer])
        found[other] = list(_bursts(ballots, other))
    return _votes_in(found[SPAM] + found[HAM])


def _votes_in(bursts: list[_Burst]) -> Held:
    return {vote for burst in bursts for vote in burst.votes}


def _bursts(ballots: _Ballots, label: int) -> Iterator[_Burst]:
    claims = _claims(ballots, label)
    people = sorted(claims, key=lambda person: (-len(claims[person]), person))
    for start in range(min(len(people), _GROUPS)):
        group = people[start::_GROUPS]
        known = _sample(ballots, set(product(group, (HAM, SPAM))))
        # Where the others have taught too little, the group's own votes stand in: all of those for
        # the other label, and the oldest of those for this one.
        if len(known[1 - label]) < _LEAST_REFERENCE_LESSONS:
            known = _sample(ballots, set(product(group, [label])))
        lacking = max(_LEAST_REFERENCE_LESSONS - len(known[label]), 0)
        known[label] += ballots.labelled((c.identity for c in claims[group[0]][:lacking]), label)
        if not (reference := Reference.of(known[label], known[1 - label])):
            continue
        for person in group:
            claimed = ballots.labelled((claim.identity for claim in claims[person]), label)
            sessions = _sessions(claims[person], reference.margins(claimed))
            doubted = _doubted(sessions, label, reference)
            identities = sorted(identity for _, identity in doubted)
            if doubted and reference.is_harmed_by(ballots.labelled(identities, label), label):
                votes = {(identity, person) for identity in identities}
                yield _Burst(mean(margin for margin, _ in doubted), votes)


def _claims(ballots: _Ballots, label: int) -> dict[str, list[_Claim]]:
    """By person, oldest first, for each person who has enough of them to be checked."""
    cast = Counter[str]()
    claims = defaultdict(list)
    for lesson, votes in ballots:
        cast.update([vote.person for vote in votes])
        agreeing = [vote for vote in votes if vote.label == label]
        if len(agreeing) != 1 or not (person := agreeing[0].person):
            continue
        if site_label([vote for vote in votes if vote.label != label]) != site_label(votes):
            claims[person].append(_Claim(agreeing[0].time, lesson.identity))
    total = cast.total()
    return {
        person: sorted(own, key=lambda claim: claim.time)
        for person, own in claims.items()
        if len(own) >= _LEAST_CONTRADICTIONS[label] and total - cast[person] >= _LEAST_FROM_OTHERS
    }


def _sample(ballots: _Ballots, without: Collection[tuple[str, int]]) -> dict[int, list[Lesson]]:
    """Some lessons of each label, as they are without these people's votes for these labels."""
    known: dict[int, list[Lesson]] = {HAM: [], SPAM: []}
    for lesson, votes in ballots:
        theirs = site_label(v for v in votes if (v.person, v.label) not in without)
        if theirs is not None and len(known[theirs]) < MOST_LESSONS:
            known[theirs].append(replace(lesson, label=theirs))
            if len(known[HAM]) == len(known[SPAM]) == MOST_LESSONS:
                break
    return known


def _sessions(claims: list[_Claim], margins: list[float]) -> list[_Session]:
    sessions: list[_Session] = []
    last_time = float("-inf")
    for claim, margin in zip(claims, margins, strict=True):
        if claim.time > last_time + _SESSION_GAP_SECONDS:
            sessions.append([])
        sessions[-1].append((margin, claim.identity))
        last_time = claim.time
    return sessions


def _doubted(sessions: list[_Session], label: int, reference: Reference) -> _Session:
    """The votes that go against the reference too often to be corrections of its mistakes."""
    least = _LEAST_CONTRADICTIONS[label]
    # Mistakes lie near the border. A habit of voting on plain mail of the other label is not that.
    plain = min(-reference.plain_margin, _CONTRADICTION)
    wrong_sessions = sum(_median(session) < plain for session in sessions)
    if wrong_sessions >= max(least, _HABIT_SHARE * len(sessions)):
        # Even then, the person's latest report counts.
        habit = sessions[:-1] if len(sessions[-1]) == 1 else sessions
        return [vote for session in habit for vote in session]
    doubted = []
    for session in sessions:
        contradictions = sum(margin < _CONTRADICTION for margin, _ in session)
        if contradictions >= max(least, _DOUBTFUL_SHARE * len(session)):
            doubted += session if _median(session) < 0 else [v for v in session if v[0] < 0]
    return doubted


def _median(session: _Session) -> float:
    return median(margin for margin, _ in session)
