"""Search the history, see why a message got its verdict, and put that right."""

from dataclasses import replace

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from bayesmilter.console import lists
from bayesmilter.console.state import done, state
from bayesmilter.console.words import word_rows
from bayesmilter.errors import UsageError
from bayesmilter.history.entry import Entry, time_of
from bayesmilter.history.search import SHOWN, Query
from bayesmilter.lesson import LABEL_NAMES, Basis, Lesson, Vote
from bayesmilter.message.addresses import domain_of, folded
from bayesmilter.message.authentication import Check
from bayesmilter.model.records import decode_lesson
from bayesmilter.people.sent import is_public_provider
from bayesmilter.store.history_contract import LAST_ID
from bayesmilter.times import parse_time

pages = Blueprint("messages", __name__)

_PAGE = 50
_SEARCH_SECONDS = 1.0
_MOST_OTHERS = 20
_OUTCOMES = {
    "disputed": "The vote for {label} is kept, but other people's votes decide the site's lesson.",
    "unchanged": "It is taught as {label}, as the site already had it.",
    "forgotten": "The vote is taken back.",
    "withdrawn": "The vote is taken back. Other people's still stand.",
}


@pages.get("/messages")
def search() -> ResponseReturnValue:
    site = state().site
    asked = {
        name: request.args.get(name, "").strip() for name in ("from", "to", "text", "show", "since")
    }
    page = {"asked": asked, "given": {name: value for name, value in asked.items() if value}}
    if not site.settings.history:
        return render_template("messages.html", **page)
    try:
        since = parse_time(asked["since"]) if asked["since"] else 0
    except UsageError as error:
        return render_template("messages.html", problem=error, shown=SHOWN, **page), 400
    show = asked["show"] if asked["show"] in SHOWN else ""
    query = Query(asked["from"], asked["to"], asked["text"], show, since)
    below = _id_in(request.args.get("below", "")) or LAST_ID
    hits, next_below = site.history.search(query, _PAGE, below, _SEARCH_SECONDS)
    return render_template(
        "messages.html",
        shown=SHOWN,
        hits=hits,
        next_below=next_below,
        is_cut_short=next_below and len(hits) < _PAGE,
        reached=time_of(next_below),
        first_time=site.history.first_time(),
        **page,
    )


@pages.get("/messages/<key>")
def message(key: str) -> str:
    site, entry = state().site, _entry(key)
    copies = site.history.deliveries_of([entry.identity]).get(entry.identity, [])
    others = [hit for hit in copies if hit[0] != _id_in(key)]
    address = folded(entry.sender)
    domain = domain_of(address)
    return render_template(
        "message.html",
        key=key,
        entry=entry,
        check=Check(entry.source.check),
        rows=word_rows(entry.words),
        others=others[:_MOST_OTHERS],
        more_others=len(others[_MOST_OTHERS:]),
        can_teach=bool(_lesson(entry).tokens),
        patterns=lists.valid([address, *[f"@{domain}"] * (not is_public_provider(domain))]),
        listed=lists.rulings_on(entry.sender, entry.person),
    )


@pages.post("/messages/<key>")
def act(key: str) -> ResponseReturnValue:
    entry, action = _entry(key), request.form["action"]
    person = "" if request.form["scope"] == "site" else entry.person
    page = url_for(".message", key=key)
    if action in lists.RULINGS:
        return lists.edit(person, [request.form["pattern"]], action, False, page)
    if action not in (*LABEL_NAMES, "forget"):
        abort(400)
    if action == "forget" and not (person := entry.person):
        abort(400)
    label = LABEL_NAMES.index(action) if action in LABEL_NAMES else None
    lesson = _lesson(entry, Vote.now(person, label, Basis.STATED, "console"))
    if not lesson.tokens:
        raise UsageError("its words are no longer kept; move the message, or give it to `learn`")
    with state().lock:
        [outcome] = state().site.learner.cast([lesson])
    said = _OUTCOMES.get(outcome, "It is now taught as {label}.").format(label=action)
    if label is None and outcome in ("unchanged", "relabelled"):
        said = (
            "There was no vote to take back." if outcome == "unchanged" else _OUTCOMES["withdrawn"]
        )
    command = f"learn --{action} --user={person!r} on {lesson.identity.hex()}"
    return done(command, [f"{said} The message itself has not moved."], page)


def _id_in(key: str) -> int:
    try:
        return min(max(int(key, 16), 0), LAST_ID)
    except ValueError:
        return 0


def _entry(key: str) -> Entry:
    site = state().site
    return (site.history.entry(_id_in(key)) if site.settings.history else None) or abort(404)


def _lesson(entry: Entry, *votes: Vote) -> Lesson:
    """With the history's tokens, or else with those of an earlier vote."""
    site = state().site
    lesson = site.history.lesson_of(entry, *votes)
    if not lesson.tokens and entry.identity and (stored := site.store.lessons([entry.identity])[0]):
        known = decode_lesson(entry.identity, stored)
        return replace(lesson, tokens=known.tokens, tokens_version=known.tokens_version)
    return lesson
