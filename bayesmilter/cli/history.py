"""`history` and `report`."""

import json
import time
from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import islice
from typing import Any

from bayesmilter.cli.common import open_site
from bayesmilter.errors import UsageError
from bayesmilter.history import removal, totals, wording
from bayesmilter.history.entry import PERSONAL_TOTALS, TOTALS, Entry
from bayesmilter.history.search import Query
from bayesmilter.history.totals import Tally
from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.message.authentication import Check
from bayesmilter.model.notices import iso_time
from bayesmilter.pages.tables import text_table
from bayesmilter.site import Site
from bayesmilter.times import parse_time

_PEOPLE_IN_A_MAIL = 50


def history(arguments: Namespace) -> None:
    given = (arguments.sender, arguments.to, arguments.text)
    if any(each is not None and not each.strip() for each in given):
        raise UsageError("--from, --to or --text is empty; give it a value, or leave it out")
    since = parse_time(arguments.since) if arguments.since is not None else 0
    sender, to, text = (each or "" for each in given)
    query = Query(sender, to, text, arguments.only or "", since)
    if arguments.all and not arguments.erase:
        raise UsageError("--all goes with --erase")
    if arguments.limit is not None and (arguments.limit < 0 or arguments.erase):
        raise UsageError("--limit must be at least 0, and does not go with --erase")
    with open_site(arguments) as site:
        if arguments.erase:
            print(f"{_erase(site, query, arguments.all)} erased")
            return
        has_found = False
        for id_, entry in islice(site.history.each(query), arguments.limit):
            print(json.dumps(_fields(id_, entry)) if arguments.json else _lines(entry))
            has_found = True
        if not (has_found or arguments.json):
            first = site.history.first_time()
            reach = f"goes back to {iso_time(first)}" if first else "is empty"
            print(f"nothing found; the history {reach}")


def _erase(site: Site, query: Query, is_all: bool) -> int:
    if is_all == any(query):
        raise UsageError("say what to erase: --to PERSON, any other search, or --all alone")
    if is_all:
        return removal.erase_all(site.store.history)
    if query == Query(recipient=query.recipient) and not query.recipient.strip().startswith("@"):
        return removal.erase_person(site.history, query.recipient)
    return removal.erase(site.history, query)


def _fields(id_: int, entry: Entry) -> dict[str, Any]:
    act = entry.act
    return {
        "time": iso_time(entry.time),
        "from": entry.sender,
        "to": entry.to,
        "subject": entry.subject,
        "verdict": entry.verdict,
        "reason": entry.reason,
        "score": round(entry.score, 4),
        "words": [{"word": word, "weight": round(weight, 4)} for word, weight, _ in entry.words],
        "queue_id": entry.queue_id,
        "user": entry.person,
        "from_name": entry.sender_name,
        "envelope_from": entry.envelope_sender,
        "client": entry.client,
        "proof": Check(entry.source.check).name.lower(),
        "gateway": entry.gateway,
        "outcome": entry.outcome,
        "correction": entry.correction or None,
        "vote": act
        and {"label": LABEL_NAMES[act.label], "source": act.source, "time": iso_time(act.time)},
        "id": f"{id_:x}",
    }


def _lines(entry: Entry) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time))
    words = ", ".join(f"{word} {weight:+.1f}" for word, weight, _ in entry.words)
    lines = [
        f"{when}  {entry.outcome}  {entry.sender or '<>'} -> {wording.recipient(entry)}",
        f"  subject  {entry.subject}",
        f"  verdict  {entry.verdict}, score {entry.score:.1f}, reason {entry.reason}"
        + f", queue id {entry.queue_id}" * bool(entry.queue_id),
        f"  words    {words}" if words else "",
        f"  later    {wording.later(entry)}" if entry.act else "",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def report(arguments: Namespace) -> None:
    today = date.today()
    first = today - timedelta(6)
    if arguments.since is not None:
        first = date.fromtimestamp(max(min(parse_time(arguments.since), time.time()), 0))
    with open_site(arguments) as site:
        days, people = totals.by_day(site.history, first), totals.by_person(site.history, first)
        first, people_from = min(days), totals.first_personal_day(site.history, first)
    whole = totals.together(days)
    if arguments.json:
        fields = {
            "since": str(first),
            "until": str(today),
            **_counts(whole, TOTALS),
            "days": [{"day": str(day), **_counts(days[day], TOTALS)} for day in days],
            "people_since": str(people_from),
            "people": [{"user": name, **_counts(people[name], PERSONAL_TOTALS)} for name in people],
        }
        print(json.dumps(fields))
        return
    by_day = [*((f"{day:%a %Y-%m-%d}", tally) for day, tally in days.items()), ("all", whole)]
    parts = [f"bayesmilter, {first} to {today}", wording.summary(whole), _table("day", by_day)]
    if people:
        title = "person" + f", since {people_from}" * (people_from > first)
        parts.append(_table(title, islice(people.items(), _PEOPLE_IN_A_MAIL)))
    if len(people) > _PEOPLE_IN_A_MAIL:
        parts.append(f"{len(people) - _PEOPLE_IN_A_MAIL:,} more people are in `report --json`.")
    print("\n\n".join(parts))


def _counts(tally: Tally, kinds: Sequence[str]) -> dict[str, int]:
    return {kind: tally[kind] for kind in kinds}


def _table(title: str, rows: Iterable[tuple[str, Tally]]) -> str:
    body = [[name, *(f"{tally[kind]:,}" for kind in PERSONAL_TOTALS)] for name, tally in rows]
    return text_table([[title, *PERSONAL_TOTALS], *body], has_figures=True)
