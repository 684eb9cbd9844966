"""The site's policy: what is exempt, each recipient's verdict, and what happens to spam. No I/O.

Gateways carry out what is decided here, and decide nothing themselves.
"""

import math
import re
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from bayesmilter.delivery import Decision, Delivery, Scan
from bayesmilter.message import route
from bayesmilter.message.addresses import (
    expand_recipient_pattern,
    folded,
    normalize_domain,
    patterns_for,
)
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from bayesmilter.people.directory import Directory, Person
from bayesmilter.people.facts import DAY
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.people.standing import Standing
from bayesmilter.settings import RecipientSettings, Settings
from bayesmilter.verdict import EXEMPT, Verdict

_MILDEST_FIRST = ("header", "folder", "reject")
# RFC 5321 and RFC 2142: these must take any mail, which includes complaints that quote spam.
_NEVER_REFUSED = re.compile(rb'"?(postmaster|abuse)"?([@+=-]|$)', re.IGNORECASE)


class _Terms(NamedTuple):
    required: float
    action: str
    is_exempt: bool


class _UserVerdict(NamedTuple):
    """A user's verdict and their configured action, before that is applied to an address."""

    verdict: Verdict
    action: str


class Policy:
    def __init__(
        self, settings: Settings, people: PeopleCopy, directory: Callable[[], Directory]
    ) -> None:
        self._people = people
        self._directory = directory
        self._junk = settings.junk
        self._usual = _Terms(settings.scoring.required_score, settings.junk.action, False)
        self._exempt_networks = settings.site.exempt_ranges
        self._domains = {
            normalize_domain(domain.strip().removeprefix("@")) for domain in settings.junk.domains
        }
        self._tables = {
            key: table
            for table in settings.recipients
            for pattern in table.match
            for key in expand_recipient_pattern(pattern)
        }

    def exemption(self, origin: Origin) -> Decision | None:
        """The decision for a delivery that is not to be judged, if this is one."""
        delivery = origin.delivery
        if delivery.login or (delivery.has_servers_received and origin.hop.has_logged_in):
            reason = "authenticated"
        elif delivery.is_final and origin.hop.is_local:  # no other gateway is shown such mail
            reason = "local"
        elif self._exempt_networks and route.is_within(origin.hop.client, self._exempt_networks):
            reason = "network"
        else:
            return None
        return self.exempt_delivery(delivery, reason, delivery.login or origin.hop.login)

    def exempt_delivery(self, delivery: Delivery, reason: str, author: str = "") -> Decision:
        verdict = Verdict(EXEMPT, 0.0, self._usual.required, reason=reason)
        return Decision(dict.fromkeys(delivery.recipients, verdict), verdict, author)

    def decide(self, origin: Origin, by_words: Verdict, seconds: float) -> Decision:
        if not origin.delivery.recipients:
            verdict = self._decide_for_user(origin, b"", Person(), by_words).verdict
            return Decision({}, verdict, seconds=seconds)
        # A sender can name one large alias many times, with different subaddresses.
        cache: dict[tuple[object, ...], tuple[list[Person], list[_UserVerdict]]] = {}
        verdicts = {}
        for recipient in origin.delivery.recipients:
            address = recipient.decode(errors="replace")
            users = self._directory().reached_by(address, origin.delivery.is_final)
            patterns = (
                filter(self._tables.__contains__, patterns_for(address)) if self._tables else ()
            )
            key = id(users), *patterns  # the cache keeps `users` alive, so its id is not reused
            if key not in cache:
                member_verdicts = (
                    self._decide_for_user(origin, recipient, user, by_words) for user in users
                )
                cache[key] = users, list(dict.fromkeys(member_verdicts))
            with_actions = [self._with_action(origin, recipient, *each) for each in cache[key][1]]
            verdicts[recipient] = _for_all(with_actions, by_words)
        return Decision(verdicts, _shared(origin, verdicts, by_words), seconds=seconds)

    def decide_from_scan(self, origin: Origin, scan: Scan) -> Decision:
        """Return each mailbox's verdict on a message that an SMTP-time gateway has classified."""
        mailboxes = origin.delivery.recipients
        origin.delivery = origin.delivery._replace(sender=scan.sender)
        if origin.network != scan.network:  # a content filter's Received field hides the client
            origin.network, origin.check = scan.network, Check(scan.check)
        verdicts, original_recipients = {}, {}
        for mailbox in mailboxes:
            user_verdict, original_recipient = self._decide_for_mailbox(origin, scan, mailbox)
            verdicts[mailbox] = self._with_action(origin, mailbox, *user_verdict)
            original_recipients[mailbox] = original_recipient
        shared = _shared(origin, verdicts, scan.verdict)
        decision = Decision(verdicts, shared, scan=scan, original_recipients=original_recipients)
        if scan.check == Check.UNCHECKED:  # a before-queue proxy precedes the verifier
            return decision._replace(results_status=origin.results_status)
        return decision

    def is_plain_mailbox(self, recipient: bytes) -> bool:
        """Return whether `recipient` is no known alias, and has no settings of its own."""
        address, directory = recipient.decode(errors="replace"), self._directory()
        is_alias = directory.reached_by(address, False) != directory.reached_by(address, True)
        return not is_alias and self._terms(recipient, Person()) == self._usual

    def _decide_for_mailbox(
        self, origin: Origin, scan: Scan, mailbox: bytes
    ) -> tuple[_UserVerdict, bytes]:
        """Return the verdict for `mailbox`, and the SMTP recipient that led to it if that is known.

        The settings and lists of that recipient apply, as they did at SMTP time.
        """
        directory = self._directory()
        [owner] = directory.reached_by(mailbox.decode(errors="replace"), True)
        results = [
            (self._decide_for_user(origin, recipient, user, scan.verdict), recipient)
            for recipient in scan.recipients
            for user in directory.reached_by(recipient.decode(errors="replace"), False)
            if user.names[:1] == owner.names[:1]
        ]
        if results:
            return min(results, key=lambda result: result[0].verdict.is_spam)
        own_verdict = self._decide_for_user(origin, mailbox, owner, scan.verdict)
        if not (scan.has_all_recipients and scan.recipients):
            return own_verdict, mailbox
        # An SQL alias or a .forward led here. It may be another user's, so it cannot junk mail.
        alias_verdicts = []
        for recipient in scan.recipients:
            user = owner._replace(names=(*owner.names, folded(recipient.decode(errors="replace"))))
            alias_verdicts.append(self._decide_for_user(origin, recipient, user, scan.verdict))
        is_spam = any(alias_verdict.verdict.is_spam for alias_verdict in alias_verdicts)
        is_unambiguous = len(alias_verdicts) == 1
        return (
            own_verdict if is_spam else alias_verdicts[0],
            scan.recipients[0] if is_unambiguous else mailbox,
        )

    def _decide_for_user(
        self, origin: Origin, recipient: bytes, person: Person, by_words: Verdict
    ) -> _UserVerdict:
        terms = self._terms(recipient, person) if self._tables else self._usual
        if terms.is_exempt:
            verdict = Verdict(EXEMPT, 0.0, self._usual.required, reason="recipient")
            return _UserVerdict(verdict, terms.action)
        verdict = by_words.requiring(terms.required)
        today, site_domains = int(time.time()) // DAY, self._directory().site_domains
        standing = Standing(origin, person, self._people, today, site_domains)
        if reason := standing.reason(verdict):
            verdict = verdict.overruled(reason)
        return _UserVerdict(verdict, terms.action)

    def _terms(self, recipient: bytes, person: Person) -> _Terms:
        """Each setting comes from the most exact table that has it."""
        addresses = recipient.decode(errors="replace"), *person.all_names
        patterns = [pattern for address in addresses for pattern in patterns_for(address)]
        patterns.sort(key=lambda pattern: pattern.startswith("@"))
        tables: list[RecipientSettings] = list(filter(None, map(self._tables.get, patterns)))
        return _Terms(
            next((math.log(t.odds) for t in tables if t.odds), self._usual.required),
            next((t.action for t in tables if t.action), self._usual.action),
            next((t.exempt for t in tables if t.exempt is not None), False),
        )

    def _with_action(self, origin: Origin, to: bytes, verdict: Verdict, action: str) -> Verdict:
        if not (verdict.is_spam and to):
            return verdict
        if action == "reject" and origin.delivery.may_reject and not _NEVER_REFUSED.match(to):
            is_certain = verdict.score > math.log(self._junk.reject_odds)
            return verdict._replace(action="reject") if is_certain else verdict
        if action == "folder" and origin.delivery.may_redirect:
            address = self._junk_address(to)
            return verdict._replace(action="folder", address=address) if address else verdict
        return verdict

    def _junk_address(self, address: bytes) -> bytes | None:
        """`anna@host` gives `anna+Junk@host`. The dispatcher asks Postfix whether that is safe."""
        junk = self._junk
        local, _, domain = address.rpartition(b"@")
        is_ours = (
            not self._domains or normalize_domain(domain.decode(errors="replace")) in self._domains
        )
        if not (local and is_ours) or junk.delimiter.encode() in local:
            return None
        return b"%s%s@%s" % (local, (junk.delimiter + junk.folder).encode(), domain)


def _shared(origin: Origin, verdicts: dict[bytes, Verdict], by_words: Verdict) -> Verdict:
    """It is what those named in To and Cc would get alone, unless that would junk a Bcc's ham."""
    for_all = _for_all(list(verdicts.values()), by_words)
    if len(verdicts) == 1:
        return for_all
    shown = b" ".join(map(origin.header.first, ("to", "cc"))).lower()
    named = set(re.findall(rb"[^\s<>,;:()\"]+", shown))
    visible = [verdict for to, verdict in verdicts.items() if to.lower() in named]
    for_visible = _for_all(visible, by_words) if visible else for_all
    if for_visible.is_spam and not for_all.is_spam:
        return for_all
    return for_visible._replace(action=for_all.action, address=for_all.address)


def _for_all(verdicts: list[Verdict], by_words: Verdict) -> Verdict:
    """Spam only if it is for everyone. Where they differ, it shows nobody's own reason or odds."""
    mildest = min(verdicts, key=lambda verdict: _MILDEST_FIRST.index(verdict.action))
    if _are_alike(verdicts):
        return mildest
    if not all(verdict.is_spam for verdict in verdicts):
        return by_words.undecided()
    plain = by_words._replace(kind="spam", reason="words")
    return plain._replace(action=mildest.action, address=mildest.address)


def _are_alike(verdicts: Iterable[Verdict]) -> bool:
    return len({(verdict.kind, verdict.reason, verdict.required) for verdict in verdicts}) == 1
