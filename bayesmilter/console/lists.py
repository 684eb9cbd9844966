"""The allow and block lists, of the site and of each person."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from bayesmilter.console.state import done, state
from bayesmilter.errors import UsageError
from bayesmilter.message.addresses import folded, patterns_for
from bayesmilter.people import lists
from bayesmilter.servers.users import resolve_user

pages = Blueprint("lists", __name__)

RULINGS = (lists.ALLOW, lists.BLOCK)

_PAGE = 200
_MOST_NOTICES = 10


class Listed(NamedTuple):
    person: str  # empty for the site
    entry: str
    ruling: str


@pages.get("/lists")
def show(problem: UsageError | None = None) -> str:
    wanted = request.args.get("find", "").strip().lower()
    records = dict(state().site.store.scan_people(lists.LETTER)).values()
    rows = sorted(
        Listed(person, entry, ruling)
        for person, entries in ((lists.owner_of(each), lists.decode(each)) for each in records)
        for entry, ruling in entries.items()
        if wanted in entry or wanted in person
    )
    start = max(request.args.get("start", 0, type=int), 0)
    return render_template(
        "lists.html",
        rows=rows[start : start + _PAGE],
        total=len(rows),
        next_start=start + _PAGE if start + _PAGE < len(rows) else 0,
        wanted=wanted,
        problem=problem,
    )


@pages.post("/lists")
def change() -> ResponseReturnValue:
    form, person = request.form, folded(request.form.get("person", ""))
    if form["ruling"] not in RULINGS:
        abort(400)
    is_from_person = person and form.get("back") == "person"
    page = url_for("people.person", name=person) if is_from_person else url_for(".show")
    try:
        if not (entries := re.findall(r"[^\s,;]+", form["entries"])):
            raise UsageError("name a sender, as kim@example.org or @example.org")
        if person and "remove" not in form:  # an entry that is stored under any name can be removed
            site = state().site
            person = resolve_user(form["person"], site.directory(), site.settings)
        return edit(person, entries, form["ruling"], "remove" in form, page)
    except UsageError as error:
        return show(error), 400


def edit(
    person: str, entries: Sequence[str], ruling: str, remove: bool, page: str
) -> ResponseReturnValue:
    notices = state().site.edit_list(person, entries, ruling, remove)
    if len(notices) > _MOST_NOTICES:
        notices[_MOST_NOTICES:] = [f"and {len(notices) - _MOST_NOTICES} more are done"]
    notices.append("That holds for new mail, and moves none")
    return done(f"{ruling}{' --remove' * remove} --user={person!r}", notices, page)


def rulings_on(sender: str, person: str) -> list[Listed]:
    """The entries that name this sender, on the person's list and on the site's."""
    people, patterns = state().site.learner.people, dict.fromkeys(patterns_for(sender))
    return [
        Listed(owner, pattern, entries[pattern])
        for owner in dict.fromkeys((person, ""))
        for entries in [people.entries(owner)]
        for pattern in patterns
        if pattern in entries
    ]


def valid(patterns: Iterable[str]) -> list[str]:
    """Those that a list would take."""
    kept = []
    for pattern in patterns:
        with contextlib.suppress(UsageError):
            kept.append(lists.parse_entry(pattern))
    return kept
