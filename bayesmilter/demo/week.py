"""Play a week of a small site through the real filter, learner and history, with a false clock."""

import random
import time
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple
from zlib import crc32

from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.history.recorder import Recorder
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM, Basis, Vote
from bayesmilter.message.addresses import domain_of, mailboxes_in
from bayesmilter.message.headers import Header
from bayesmilter.people.facts import DAY
from bayesmilter.people.sent import sent_of
from bayesmilter.site import Site

VERIFIER = "mx.example.org"
PEOPLE = [f"{name}@example.org" for name in ("anna", "carla", "dev", "emil", "farah", "gus")]

_LESSONS_AT_FIRST = 240
_MESSAGES_BY_WEEKDAY = (118, 131, 124, 137, 109, 46, 38)
_DRAGGED = 14


class _Arrival(NamedTuple):
    time: float
    label: int
    to: str
    raw: bytes
    is_corrected: bool = True


class Week:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._chance = random.Random(1)
        self._now = time.time()
        self._script = tomllib.loads((files(__package__) / "week.toml").read_text("utf-8"))

    def play(self) -> int:
        """Returns how many messages arrived."""
        self._prepare()
        site, arrivals = self._site, sorted(self._arrivals())
        filter_ = Filter(site.copy, site.people, site.directory, site.settings, traces=True)
        recorder = Recorder(site.store.history, site.settings, site.directory)
        for arrival in arrivals:
            site.people.refresh(site.copy.head.epoch)
            [(_, sender)] = mailboxes_in(Header(arrival.raw).first("from"))
            decision = filter_.judge(Delivery(arrival.raw, sender.encode(), [arrival.to.encode()]))
            assert decision.trace is not None
            decision = decision._replace(trace=decision.trace._replace(time=arrival.time))
            recorder.note("milter", b"%010X" % self._chance.getrandbits(40), decision, {})
            if arrival.is_corrected and decision.shared.is_spam != (arrival.label == SPAM):
                recorder.write()
                self._vote([arrival], arrival.label, min(arrival.time + 1500, self._now))
        recorder.write()
        dragged = [each for each in arrivals if (each.to, each.label) == (PEOPLE[-1], HAM)]
        self._vote(dragged[-_DRAGGED:], SPAM, self._now - 60)
        site.upkeep.refit()
        return len(arrivals)

    def _prepare(self) -> None:
        site, before = self._site, int(self._now) - 30 * DAY
        taught = [self._usual(before) for _ in range(_LESSONS_AT_FIRST)]
        site.learner.cast(
            [
                site.learner.read(e.raw, Vote("", e.label, Basis.BULK, "command", before))
                for e in taught
            ]
        )
        for person in PEOPLE[:3]:
            letter = f"From: {person}\nTo: {self._script['senders'][0]['from'][0]}\n\n".encode()
            if sent := sent_of(Header(letter), before):
                site.learner.people.note_sent([(person, sent)])
        site.edit_list("", ["@citybank.example"], "allow", remove=False)
        site.edit_list(PEOPLE[2], ["promo@best-deals.example"], "block", remove=False)
        site.upkeep.run()
        site.copy.refresh()

    def _vote(self, arrivals: list[_Arrival], label: int, at: float) -> None:
        learner = self._site.learner
        learner.cast(
            [
                learner.read(e.raw, Vote(e.to, label, Basis.STATED, "move", int(at)))
                for e in arrivals
            ]
        )
        self._site.copy.refresh()

    def _arrivals(self) -> Iterator[_Arrival]:
        for days_ago in range(7):
            weekday = time.localtime(self._now - days_ago * DAY).tm_wday
            yield from (
                self._usual(self._moment(days_ago)) for _ in range(_MESSAGES_BY_WEEKDAY[weekday])
            )
        for sender in self._script["surprises"]:
            yield from (self._from(sender, self._moment(days_ago)) for days_ago in sender["days"])
        call = self._from(self._script["call"] | {"label": "ham"}, self._now - 600, PEOPLE[0])
        yield call._replace(is_corrected=False)

    def _moment(self, days_ago: int) -> float:
        day = time.localtime(self._now - days_ago * DAY)
        start = time.mktime((*day[:3], 0, 0, 0, 0, 0, -1))
        return start + self._chance.betavariate(3, 2.5) * min(DAY, self._now - start)

    def _usual(self, at: float) -> _Arrival:
        senders = self._script["senders"]
        return self._from(self._chance.choices(senders, [each["share"] for each in senders])[0], at)

    def _from(self, sender: dict[str, Any], at: float, to: str = "") -> _Arrival:
        chance = self._chance
        to, author = to or chance.choice(PEOPLE), chance.choice(sender["from"])
        domain = domain_of(mailboxes_in(author.encode())[0][1])
        result = "pass" if sender["label"] == "ham" or crc32(domain.encode()) % 2 else "none"
        lines = [
            f"Authentication-Results: {VERIFIER}; dkim={result} header.d={domain}",
            f"Received: from out.{domain} (out.{domain} [192.0.2.{crc32(domain.encode()) % 250}])",
            f"\tby {VERIFIER} (Postfix) with ESMTPS",
            f"From: {author}",
            f"To: {to}",
            f"Subject: {chance.choice(sender['subjects'])}",
            f"Message-ID: <{chance.getrandbits(64):016x}@{domain}>",
            "",
            *chance.sample(sender["sentences"], 3),
            "",
        ]
        return _Arrival(at, LABEL_NAMES.index(sender["label"]), to, "\r\n".join(lines).encode())
