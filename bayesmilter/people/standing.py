"""How a message's sender stands with one person. No I/O. docs/senders.md gives the rules."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

from bayesmilter.message.addresses import decode_srs_address, domain_of, patterns_for
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from bayesmilter.people import facts, lists, sent
from bayesmilter.people.directory import Person
from bayesmilter.people.facts import DAY, Fact, Kind
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.people.message_cache import cache_per_message
from bayesmilter.verdict import Verdict

_JUNKINGS = 2
_REPORTERS = 3  # until this many people junk a proven sender, it is a matter of taste
_BOUNCE_DAYS = 10  # twice as long as servers keep trying
# Above this score, the address in From is not enough to overrule the classifier. In public corpora,
# 69% of spam and 3% of ham from another corpus exceed it: see docs/benchmarks.md.
_MAX_UNAUTHENTICATED_SCORE = math.log(1000)
# Longer than a long weekend in which nobody reports a spam run, and shorter than the interval of a
# weekly newsletter.
_MIN_DELIVERY_PERIOD_SECONDS = 5 * DAY
_REASONS: dict[int, str] = {
    Kind.WROTE: "correspondent",
    Kind.SENT: "reply",
    Kind.RESCUED: "rescued",
}


class Standing:
    def __init__(
        self,
        origin: Origin,
        person: Person,
        people: PeopleCopy,
        today: int,
        site_domains: Collection[str] = (),
    ) -> None:
        self._site_domains = site_domains
        self._origin = origin
        self._person = person
        self._people = people
        self._today = today
        self._records = people.records_of(person.names)

    def reason(self, classifier_verdict: Verdict) -> str:
        """Return the reason that overrules `classifier_verdict`, or "" if none does."""
        is_high_score = classifier_verdict.score > _MAX_UNAUTHENTICATED_SCORE
        return (
            self._listed(is_high_score)
            or (self._by_own_acts(is_high_score) if self._records else "")
            or ("disputed" if classifier_verdict.is_spam and self._is_disputed() else "")
        )

    def _listed(self, is_high_score: bool) -> str:
        """The person's list comes before the site's, and in each the most exact entry decides."""
        for entries in self._people.lists_of((*self._person.all_names, "")):
            author_actions, envelope_actions = (
                [next(filter(None, map(entries.get, patterns)), "") for patterns in addresses]
                for addresses in _get_sender_patterns(self._origin)
            )
            if author_actions == [lists.ALLOW] and self._accepts_allow_entry(is_high_score):
                return "allowed"
            if lists.BLOCK in author_actions + envelope_actions:
                return "blocked"
        return ""

    def _accepts_allow_entry(self, is_high_score: bool) -> bool:
        """Anyone can write an allowed address in From, and the site's own are easiest to guess."""
        if not self._origin.address or self._shows_forged():
            return False
        if self._is_proven:
            return True
        if self._claims_site_domain:
            # A NAT gateway can make external mail look internal, so the score limit still applies.
            return self._origin.is_internal and not is_high_score
        return not (is_high_score and self._is_external)

    def _shows_forged(self) -> bool:
        """It fails a check, or passes none though this sender's good mail does."""
        check = self._origin.check
        usually_passes = any(Check.PASSED in checks for checks in self._good_sources.values())
        is_suspect = check is Check.FAILED or (check is Check.NONE and usually_passes)
        return is_suspect and not self._is_proven

    def _by_own_acts(self, is_high_score: bool) -> str:
        """A welcome holds until the person has junked the sender twice since."""
        replies = self._replies(is_high_score)
        welcome, junkings = None, 0
        for fact in sorted(replies + self._acts, key=lambda fact: fact.time):
            if fact.kind == Kind.JUNKED:
                junkings += self._counts_against(fact)
            else:
                welcome, junkings = fact, 0
        if junkings >= _JUNKINGS:
            return "junked"
        if replies or (welcome and self._is_proven):
            return "reply" if replies or not welcome else _REASONS[welcome.kind]
        return "bounce" if self._is_bounce() else ""

    def _is_bounce(self) -> bool:
        """No score limit applies: a bounce has no usual network, and reads like backscatter."""
        origin = self._origin
        sent_facts = self._find(sent.bounce_keys(origin))
        return (
            any(fact.noted + _BOUNCE_DAYS >= self._today for fact in sent_facts)
            and origin.check is not Check.FAILED
            and (sent.is_from_mailer_daemon(origin) or not self._is_impersonating_site())
        )

    def _replies(self, is_high_score: bool) -> list[Fact]:
        """With no verifier, knowing a Message-ID and its recipient counts unless contradicted."""
        origin = self._origin
        if direct := self._find(sent.reply_keys(origin, origin.sender)):
            is_contradicted = self._is_impersonating_site() or (
                is_high_score and self._is_external and self._good_sources
            )
            if self._is_proven or (origin.check is Check.UNCHECKED and not is_contradicted):
                return direct
        if origin.sender != origin.address:
            return []
        by_colleague = self._find(sent.reply_keys(origin, domain_of(origin.address)))
        return by_colleague if by_colleague and origin.check is Check.PASSED else []

    def _is_disputed(self) -> bool:
        """Whether the words may condemn it only for what others did, or for a forgery."""
        if not self._person.names:
            return False
        reports = [fact for fact in self._site if fact.kind == Kind.REPORTED]
        if not (reports and self._is_proven):
            return False
        if any(fact.kind == Kind.JUNKED and self._counts_against(fact) for fact in self._acts):
            return False
        if any(fact.kind == Kind.JUNKED and self._is_genuine(fact) for fact in self._site):
            return False  # the administrator's report
        if any(fact.kind == Kind.KEPT for fact in self._own):
            return True
        reporters = {fact.subject for fact in reports if self._is_genuine(fact)}
        if not reporters:
            return True  # only forgeries were reported, and a forger must not get ham junked
        return len(reporters) < _REPORTERS and any(map(self._is_evidence_of_ham, self._site))

    def _is_evidence_of_ham(self, site_fact: Fact) -> bool:
        """Mail that other users read and kept is none, as some users keep phishing mail."""
        if site_fact.kind == Kind.DELIVERED:
            return site_fact.time - site_fact.subject >= _MIN_DELIVERY_PERIOD_SECONDS
        return site_fact.kind in (Kind.KEPT, Kind.RESCUED) and self._is_genuine(site_fact)

    def _is_impersonating_site(self) -> bool:
        return self._claims_site_domain and self._is_external and not self._is_proven

    @cached_property
    def _claims_site_domain(self) -> bool:
        """The recipient's domain counts too, as Postfix's tables cannot always be listed."""
        user_domains = {domain_of(name) for name in self._person.all_names}
        return any(
            domain in self._site_domains
            or (domain in user_domains and not sent.is_public_provider(domain))
            for pattern in patterns_for(self._origin.address)
            if pattern.startswith("@") and (domain := pattern[1:])
        )

    @property
    def _is_external(self) -> bool:
        """A message with no client and no Received header did not come from a network."""
        origin = self._origin
        return bool(origin.delivery.client or origin.header.received) and not origin.is_internal

    def _counts_against(self, junking: Fact) -> bool:
        """Junking a forgery counts only against more mail from where that came."""
        origin = self._origin
        is_same_network = origin.network != 0 and junking.network == origin.network
        if is_same_network and _are_consistent(junking.check, origin.check):
            return True
        return self._is_proven and self._is_genuine(junking)

    @cached_property
    def _is_proven(self) -> bool:
        return self._is_genuine(self._origin)

    def _is_genuine(self, mail: Fact | Origin) -> bool:
        if mail.check == Check.PASSED:
            return True
        known_checks = self._good_sources.get(mail.network, ()) if mail.network else ()
        return any(_are_consistent(mail.check, check) for check in known_checks)

    @cached_property
    def _good_sources(self) -> dict[int, set[int]]:
        """The verifier's results on the sender's good mail, by network."""
        kept = [fact for fact in self._own + self._site if fact.kind == Kind.KEPT]
        checks_by_network: dict[int, set[int]] = {}
        for fact in kept + [fact for fact in self._acts if fact.kind == Kind.RESCUED]:
            checks_by_network.setdefault(fact.network, set()).add(fact.check)
        return checks_by_network

    @cached_property
    def _acts(self) -> list[Fact]:
        """Of several votes on one message, only the last."""
        acts = [fact for fact in self._own if fact.kind != Kind.KEPT]
        last = {fact.subject: fact for fact in acts}
        return [fact for fact in acts if fact.kind == Kind.WROTE or last[fact.subject] is fact]

    @cached_property
    def _key(self) -> bytes:
        return facts.key_of(self._origin.sender)

    @cached_property
    def _own(self) -> list[Fact]:
        found = self._find([self._key]) if self._origin.sender else []
        return sorted(found, key=lambda fact: fact.time)

    @cached_property
    def _site(self) -> list[Fact]:
        origin = self._origin
        has_any = not self._people.is_empty and origin.sender
        return self._people.site_facts(self._key, self._today) if has_any else []

    def _find(self, keys: Sequence[bytes]) -> list[Fact]:
        return [
            fact for record in self._records for fact in facts.find_all(record, keys, self._today)
        ]


@cache_per_message
def _get_sender_patterns(origin: Origin) -> tuple[list[list[str]], list[list[str]]]:
    """Return the list entries that would match each author, and those for the envelope sender."""
    envelope_sender = origin.delivery.sender.decode(errors="replace")
    envelope_addresses = filter(None, [envelope_sender, decode_srs_address(envelope_sender)])
    return (
        [list(patterns_for(address)) for _, address in origin.authors],
        [list(patterns_for(address)) for address in envelope_addresses],
    )


def _are_consistent(check: int, other_check: int) -> bool:
    """Whether two verifier results can be those of one sender."""
    checks = {check, other_check}
    return len(checks) == 1 or (Check.UNCHECKED in checks and Check.FAILED not in checks)
