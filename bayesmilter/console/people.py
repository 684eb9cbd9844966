"""Each person's figures, votes, senders and watcher, and the undoing of their votes."""

import time
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from hashlib import sha256
from typing import NamedTuple

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from bayesmilter.console.lists import Listed
from bayesmilter.console.state import done, state
from bayesmilter.history import totals
from bayesmilter.history.search import Hit, Query
from bayesmilter.history.totals import Tally
from bayesmilter.learner import summary
from bayesmilter.lesson import Lesson, Vote
from bayesmilter.message.addresses import folded
from bayesmilter.model.notices import iso_time
from bayesmilter.people import facts
from bayesmilter.people.facts import DAY, Kind
from bayesmilter.times import parse_time

pages = Blueprint("people", __name__)

_PAGE = 100
_VOTES_SHOWN = 50
_ENTRIES_READ = 1000  # of a person's, for the names of their senders
_SENDERS_SHOWN = 50
_WEEK = timedelta(6)


class VoteRow(NamedTuple):
    lesson: Lesson
    vote: Vote
    hit: Hit | None
    after_undo: Lesson | None = None


@pages.get("/people")
def everyone() -> str:
    site, accounts = state().site, state().watched_accounts()
    bursts = Counter[str]()
    for burst in site.writer.head()[1].bursts:
        bursts[_mailbox(burst.person)] += burst.votes
    failing = [name for name, (_, problem) in accounts.items() if problem]
    tallies = _tallies()
    wanted = request.args.get("find", "").strip().lower()
    names = [
        name
        for name in dict.fromkeys([*bursts, *failing, *tallies, *sorted(accounts)])
        if wanted in name or name == _mailbox(wanted)
    ]
    start = max(request.args.get("start", 0, type=int), 0)
    return render_template(
        "people.html",
        rows=[(name, tallies.get(name, Tally())) for name in names[start : start + _PAGE]],
        next_start=start + _PAGE if start + _PAGE < len(names) else 0,
        accounts=accounts,
        bursts=bursts,
        wanted=wanted,
    )


@pages.get("/person")
def person() -> str:
    site, name = state().site, _named()
    names = site.learner.people.names_of(name)
    votes = _newest_votes(name, 0)
    records = site.store.people(list(map(facts.person_record, site.directory().person(name).names)))
    listed = sorted(site.learner.people.entries(name).items())
    return render_template(
        "person.html",
        name=name,
        other_names=[each for each in names if each != name],
        tally=_tallies().get(name, Tally()),
        account=state().watched_accounts().get(name),
        has_watcher=bool(site.settings.imap),
        bursts=[burst for burst in site.writer.head()[1].bursts if burst.person in names],
        votes=_with_subjects(name, votes[:_VOTES_SHOWN]),
        vote_count=len(votes),
        known=facts.count_kinds(b"".join(records)),
        senders=_senders(name, records),
        listed=[Listed(name, *each) for each in listed[:_PAGE]],
        listed_count=len(listed),
        Kind=Kind,
    )


@pages.route("/undo", methods=["GET", "POST"])
def undo() -> ResponseReturnValue:
    """What is undone is what the preview showed. If that has changed, it is shown again."""
    site, name = state().site, _named()
    typed = request.values.get("since", "").strip()
    since = parse_time(typed) if typed else 0
    with state().lock:
        votes = _newest_votes(name, since)
        seal = sha256(repr([(each.identity, v[:5]) for each, v in votes]).encode()).hexdigest()
        if request.method == "POST" and request.form["seal"] == seal:
            result = summary(site.undo(name, since)) or "no votes found"
            command = f"lessons --user={name!r} --since {iso_time(since)} --undo"
            notice = f"Undone: {result}. No mail has moved"
            return done(command, [notice], url_for(".person", name=name))
    after = [site.learner.after_undo(lesson, name, since) for lesson, _ in votes]
    rows = _with_subjects(name, votes[: _PAGE * 3])
    return render_template(
        "undo.html",
        name=name,
        since=since,
        since_text=iso_time(max(since, 0)),
        seal=seal,
        has_changed=request.method == "POST",
        votes=[row._replace(after_undo=each) for row, each in zip(rows, after, strict=False)],
        vote_count=len(votes),
        held=sum(vote.is_held for _, vote in votes),
        changed=sum(old.label != new.label for (old, _), new in zip(votes, after, strict=True)),
    )


def _newest_votes(name: str, since: int) -> list[tuple[Lesson, Vote]]:
    votes = state().site.learner.votes(name, since)
    return [(replace(lesson, tokens=b""), vote) for lesson, vote in votes][::-1]


def _named() -> str:
    return _mailbox(folded(request.values.get("name", "")) or abort(404))


def _mailbox(name: str) -> str:
    return state().site.directory().person(name).names[0]


def _tallies() -> dict[str, Tally]:
    site = state().site
    return totals.by_person(site.history, date.today() - _WEEK) if site.settings.history else {}


def _with_subjects(name: str, votes: list[tuple[Lesson, Vote]]) -> list[VoteRow]:
    site = state().site
    identities = [lesson.identity for lesson, _ in votes]
    copies = site.history.deliveries_of(identities) if site.settings.history else {}

    def own_first(lesson: Lesson) -> Hit | None:
        return min(
            copies.get(lesson.identity, ()), key=lambda hit: hit[1].person != name, default=None
        )

    return [VoteRow(lesson, vote, own_first(lesson)) for lesson, vote in votes]


def _senders(name: str, records: list[bytes]) -> list[tuple[str, Counter[int]]]:
    """Facts hold only hashes, so the names come from the person's recent mail."""
    site = state().site
    if not site.settings.history:
        return []
    hits, _ = site.history.search(Query(recipient=name), _ENTRIES_READ)
    today, record = int(time.time()) // DAY, b"".join(records)
    addresses = {entry.source.sender: entry.sender for _, entry in hits}
    found = [
        (address, Counter(fact.kind for fact in facts.find(record, facts.key_of(sender), today)))
        for sender, address in addresses.items()
    ]
    known = [(address, kinds) for address, kinds in found if kinds]
    return sorted(known, key=lambda each: set(each[1]) == {Kind.KEPT})[:_SENDERS_SHOWN]
