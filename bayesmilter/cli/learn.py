"""`learn` and `lessons`."""

import json
import time
from argparse import Namespace
from collections.abc import Iterable
from itertools import islice

from bayesmilter.cli import bulk
from bayesmilter.cli.common import open_site, warn
from bayesmilter.errors import NoInputError, UsageError
from bayesmilter.learner import summary
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM, Basis, Lesson, Vote
from bayesmilter.message.headers import Header
from bayesmilter.model import notices
from bayesmilter.model.reading import read_head
from bayesmilter.people.sent import Sent, sent_of
from bayesmilter.servers.users import resolve_user
from bayesmilter.site import Site
from bayesmilter.sources import mail_files
from bayesmilter.sources.mail_files import Message, Span
from bayesmilter.times import parse_time

_LABELS = {"spam": SPAM, "ham": HAM, "forget": None}
_MOST_STATED = 20  # a run of more messages than this is a bulk load


def learn(arguments: Namespace) -> None:
    paths = _paths_by_option(arguments)
    if "sent" in paths and not arguments.user.strip():
        raise UsageError("--sent notes whom one person wrote to; add --user NAME")
    with open_site(arguments) as site:
        found = {option: mail_files.find(paths[option]) for option in paths}
        if "sent" in found:
            user = resolve_user(arguments.user, site.directory(), site.settings)
            _note_sent(site, found.pop("sent"), user)
        if found:
            _cast(site, {_LABELS[option]: found[option] for option in found}, arguments.user)


def _note_sent(site: Site, spans: list[Span], person: str) -> None:
    now = int(time.time())

    def read(_: str, messages: list[Message]) -> list[Sent | None]:
        return [sent_of(Header(message.raw), now) for message in messages]

    addresses: set[bytes] = set()
    noted = skipped = 0
    for batch in bulk.process({"sent": spans}, read, "reading"):
        written = list(filter(None, batch))
        site.learner.people.note_sent((person, sent) for sent in written)
        addresses.update(key for sent in written for key in sent.recipients)
        noted, skipped = noted + len(written), skipped + len(batch) - len(written)
    why = f", {skipped} skipped as automatic, received, or to nobody else" * bool(skipped)
    print(f"{noted} noted as sent, to {len(addresses)} addresses{why}")


def _cast(site: Site, found: dict[int | None, list[Span]], person: str) -> None:
    site.upkeep.offer_settings()  # first, so that a store that is away costs no work
    _, before = site.writer.head()
    warn(site.loss(before) + notices.unapplied_settings(before, site.settings.stated))
    basis = _basis(span for spans in found.values() for span in spans)
    by_vote = {Vote.now(person, label, basis, "command"): found[label] for label in found}

    def read(vote: Vote, messages: list[Message]) -> list[Lesson]:
        raws = [message.raw for message in messages]
        has_former = before.former_identities > 0
        return Lesson.of_all(raws, vote, settings=site.settings, with_former_identity=has_former)

    def sift(vote: Vote, message: Message) -> Message:
        return message.taught_as(vote.label)

    outcomes: list[str] = []
    unread = None
    try:
        for lessons in bulk.process(by_vote, read, "learning", sift):
            outcomes += site.learner.cast(lessons)
            site.upkeep.enforce_cap()
    except NoInputError as error:
        unread = error  # the other label's lessons are in, and still need their upkeep
    site.upkeep.run()
    news = notices.news(before, read_head(site.store)[1])
    if basis is Basis.BULK and {"learned", "relabelled"} & set(outcomes):
        news += notices.how_well(site.copy.refresh().totals)
    if outcomes or not unread:
        print(summary(outcomes) or "no messages found", *news, sep="\n")
    if unread:
        raise unread


def lessons(arguments: Namespace) -> None:
    since = parse_time(arguments.since) if arguments.since is not None else 0
    if arguments.undo and not arguments.user:
        raise UsageError("--undo takes back one person's votes; add --user NAME")
    with open_site(arguments) as site:
        if arguments.undo:
            print(summary(site.undo(arguments.user, since)) or "no votes found")
            return
        for lesson, vote in site.learner.votes(arguments.user, since):
            print(_describe(lesson, vote, arguments.json))


def _describe(lesson: Lesson, vote: Vote, as_json: bool) -> str:
    names = dict(enumerate(LABEL_NAMES)) | {None: None}
    described = {
        "time": notices.iso_time(vote.time),
        "id": lesson.identity.hex(),
        "label": names[vote.label],
        "source": vote.source,
        "user": vote.person,
    }
    if as_json:
        basis = vote.basis.name.lower()
        more = {"basis": basis, "held": vote.is_held, "site_label": names[lesson.label]}
        return json.dumps(described | more)
    if vote.is_held or vote.label != lesson.label:
        described["source"] = f"{vote.source} ({'held' if vote.is_held else 'disputed'})"
    return "\t".join(map(str, described.values()))


def _basis(spans: Iterable[Span]) -> Basis:
    messages = (message for span in spans for message in mail_files.read(span))
    return Basis.BULK if any(islice(messages, _MOST_STATED, None)) else Basis.STATED


def _paths_by_option(arguments: Namespace) -> dict[str, list[str]]:
    options = {option: getattr(arguments, option) for option in (*_LABELS, "sent")}
    given = {option: paths for option, paths in options.items() if paths is not None}
    if len(given) == 1:
        given = {option: paths + arguments.paths for option, paths in given.items()}
    elif arguments.paths:
        given = {}
    if not given or not all(given.values()):
        raise UsageError("say what each path is, as in `bayesmilter learn --spam PATH --ham PATH`")
    return given
