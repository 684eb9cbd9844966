"""Replay a simulated site, with each person's own verdicts or with the site's model alone."""

import random
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from bayesmilter.delivery import Delivery
from bayesmilter.evaluation.corpus import Example
from bayesmilter.evaluation.replay import CONFIRMED_AFTER, READ_SHARE, Scratch
from bayesmilter.evaluation.simulated_site import AUTHSERV_ID, Arrival
from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.message.headers import Header
from bayesmilter.people.facts import DAY
from bayesmilter.people.sent import sent_of
from bayesmilter.settings import Settings, SiteSettings

KNOWN, OTHER_HAM = "ham junked, from known senders", "ham junked, from others"
BULK, FORGERY, OTHER_SPAM = "unwanted bulk missed", "forgeries passed", "other spam missed"
MISTAKES = (KNOWN, OTHER_HAM, BULK, FORGERY, OTHER_SPAM)

_SECONDS_PER_MESSAGE = 3 * DAY / CONFIRMED_AFTER  # 3 is the default of `confirm_days`


class Tally(NamedTuple):
    """Each is by one of `MISTAKES`."""

    chances: Counter[str]
    mistakes: Counter[str]


def replay_site(
    arrivals: Iterable[Arrival],
    settings: Settings,
    is_personal: bool,
    warm_up: int,
    overlook: float = 0,
) -> Tally:
    """The warm-up is loaded as an administrator would, by the corpus's labels."""
    settings = replace(settings, site=SiteSettings(authserv_id=AUTHSERV_ID), recipients=())
    with closing(Scratch(settings)) as scratch:
        return _replay_arrivals(scratch, arrivals, is_personal, warm_up, overlook)


def _replay_arrivals(
    scratch: Scratch, arrivals: Iterable[Arrival], is_personal: bool, warm_up: int, overlook: float
) -> Tally:
    tally = Tally(Counter(), Counter())
    chance = random.Random(0)
    known: set[tuple[str, str]] = set()
    read_and_left: deque[tuple[int, Example, str]] = deque()
    for number, arrival in enumerate(arrivals):
        if letter := sent_of(Header(arrival.letter), 0):
            scratch.learner.people.note_sent((person, letter) for person in arrival.wanted_as)
            known.update((person, arrival.sender) for person in arrival.wanted_as)
        if number < warm_up:
            scratch.teach([Example("", arrival.label, arrival.raw)])
        else:
            for person, folder in _folders(scratch, arrival, is_personal).items():
                label = arrival.wanted_as[person]
                mistake = _mistake(arrival, label, (person, arrival.sender) in known)
                tally.chances[mistake] += 1
                tally.mistakes[mistake] += folder != label
                notices, reads = chance.random() >= overlook, chance.random()
                if folder != label and notices:
                    scratch.teach([Example("", label, arrival.raw)], Basis.STATED, person)
                elif reads < READ_SHARE[label, folder]:
                    left = Example("", folder, arrival.raw)
                    read_and_left.append((number + CONFIRMED_AFTER, left, person))
        if number >= warm_up or arrival.label == HAM:  # nobody sees what is loaded as spam
            known.update(
                (to, arrival.sender) for to, as_ in arrival.wanted_as.items() if as_ == HAM
            )
        while read_and_left and read_and_left[0][0] <= number:
            _, left, person = read_and_left.popleft()
            scratch.teach([left], Basis.INFERRED, person)
    return tally


def _folders(scratch: Scratch, arrival: Arrival, is_personal: bool) -> dict[str, int]:
    """With no recipient named, the words alone decide."""
    scratch.simulated_time += _SECONDS_PER_MESSAGE
    scratch.people.refresh("")
    recipients = [person.encode() for person in arrival.wanted_as if is_personal]
    decision = scratch.filter.judge(Delivery(arrival.raw, recipients=recipients))
    scratch.delivery_buffer.write_if_due()
    return {
        person: SPAM if decision.by_recipient.get(person.encode(), decision.shared).is_spam else HAM
        for person in arrival.wanted_as
    }


def _mistake(arrival: Arrival, label: int, is_known: bool) -> str:
    if label == HAM:
        return KNOWN if is_known else OTHER_HAM
    return {"bulk": BULK, "forgery": FORGERY}.get(arrival.kind, OTHER_SPAM)
