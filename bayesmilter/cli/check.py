"""`check` and `filter`."""

import os
import sys
from argparse import Namespace
from json.encoder import encode_basestring_ascii as _quoted

from bayesmilter.cli import bulk
from bayesmilter.cli.common import open_site, warn
from bayesmilter.delivery import Delivery
from bayesmilter.errors import StoreError, StoreLossError, printable
from bayesmilter.filter import Filter
from bayesmilter.lesson import unwrapped
from bayesmilter.message.headers import stamp
from bayesmilter.settings import JunkSettings, ScoringSettings
from bayesmilter.site import Site
from bayesmilter.sources import mail_files
from bayesmilter.sources.mail_files import Message
from bayesmilter.verdict import EXEMPT, Verdict

_FEW_MESSAGES_BYTES = 1 << 20
_BAR_PER_UNIT = 6
_LONGEST_BAR = 30


def check(arguments: Namespace) -> None:
    with open_site(arguments) as site:
        spans = mail_files.find(arguments.paths)
        is_brief = sum(span.size for span in spans) < _FEW_MESSAGES_BYTES
        judge_all = _loaded_filter(site, arguments.to, is_brief).judge_all
    recipients = list(map(os.fsencode, arguments.to))
    describe = _as_json if arguments.json else _as_table

    def described(_: str, messages: list[Message]) -> list[str]:
        raws = (unwrapped(message.raw, site.settings) for message in messages)
        decisions = judge_all([Delivery(raw, recipients=recipients) for raw in raws], explain=True)
        return [
            describe(message.name, decision.shared)
            for message, decision in zip(messages, decisions, strict=True)
        ]

    for lines in bulk.process({"all": spans}, described, "checking", _typed_text_too):
        sys.stdout.write("".join(lines))


def _typed_text_too(_: str, message: Message) -> Message:
    is_typed = (message.name, message.problem) == ("-", mail_files.NOT_MAIL)
    return message._replace(problem="") if is_typed else message


def filter_(arguments: Namespace) -> None:
    """The message is written out whatever goes wrong, because the caller may hold no other copy."""
    raw = sys.stdin.buffer.read()
    verdict = Verdict.without_words("unscanned", ScoringSettings().required_score)
    name = JunkSettings().header
    try:
        with open_site(arguments) as site:
            name = site.settings.junk.header
            delivery = Delivery(raw, recipients=list(map(os.fsencode, arguments.to)))
            verdict = _loaded_filter(site, arguments.to, is_brief=True).judge(delivery).shared
    except StoreError as error:
        print(f"bayesmilter: {error}", file=sys.stderr)
    finally:
        sys.stdout.buffer.write(stamp(raw, name, verdict.header_fields(name)))


def _loaded_filter(site: Site, recipients: list[str], is_brief: bool) -> Filter:
    """If the store has lost its lessons, it judges from the daemon's spare copy."""
    copy = site.spare.guarded_copy()
    copy.is_brief = is_brief
    try:
        copy.refresh()
    except StoreLossError as loss:
        site.spare.stand_in(copy, site.people)
        if copy.model is None:
            raise
        warn([str(loss)])
        return Filter(copy, site.people, site.directory, site.settings)
    warn(site.loss(copy.head) if copy.head.lessons_before_loss else [])
    return site.filter_for(recipients, copy)


def _as_json(name: str, verdict: Verdict) -> str:
    """Spelled out, because `json.dumps` would take a tenth of the time that a message does."""
    words = [
        f'{{"word": {_quoted(word)}, "weight": {weight:.8f}}}' for word, weight in verdict.words
    ]
    return (
        f'{{"path": {_quoted(name)}, "verdict": "{verdict.kind}", '
        f'"probability": {verdict.probability!r}, "score": {verdict.score:.8f}, '
        f'"prior": {verdict.prior:.8f}, "words": [{", ".join(words)}], '
        f'"reason": "{verdict.reason}"}}\n'
    )


def _as_table(name: str, verdict: Verdict) -> str:
    heading = f"{printable(name, 4096)}: {verdict.kind}"
    if verdict.kind == EXEMPT:
        return f"{heading} ({verdict.reason})\n"
    if verdict.kind == "untrained":
        return f"{heading} (`bayesmilter status` says what is missing)\n"
    lines = [
        f"{heading}  score {verdict.score:.1f} (spam above {verdict.required:.1f})  "
        f"probability {verdict.probability:.4f}  reason {verdict.reason}"
    ]
    for word, weight in (*verdict.words, ("(prior)", verdict.prior)):
        bar = ("+" if weight > 0 else "-") * min(round(abs(weight) * _BAR_PER_UNIT), _LONGEST_BAR)
        lines.append(f"  {weight:+6.2f}  {bar:<20}  {printable(word)}")
    return "\n".join(lines) + "\n\n"
