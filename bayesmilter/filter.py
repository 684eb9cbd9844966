"""The one way that a delivery is judged, for each of its recipients.

Judging never raises and never waits for the store. Any fault gives the verdict `unscanned`.
"""

import logging
import time
from collections.abc import Callable, Sequence

from bayesmilter.delivery import Decision, Delivery
from bayesmilter.handoff import Handoff
from bayesmilter.lesson import Lesson
from bayesmilter.logs import describe_fault
from bayesmilter.message import mime
from bayesmilter.message.gtube import is_gtube
from bayesmilter.message.tokens import tokens_of
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.origin import Origin
from bayesmilter.people.directory import Directory
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.policy import Policy
from bayesmilter.settings import Settings
from bayesmilter.trace import Reading, trace_of
from bayesmilter.verdict import Verdict, kind_for

log = logging.getLogger(__name__)

_GTUBE_SCORE = 1000.0  # as in SpamAssassin, and above any odds that can be set


class Filter:
    def __init__(
        self,
        copy: LocalCopy,
        people: PeopleCopy,
        directory: Callable[[], Directory],
        settings: Settings,
        traces: bool = False,
        on_decision: Callable[[Origin, Decision], None] | None = None,
    ) -> None:
        """With `traces`, each decision brings what the history keeps of its message.

        `on_decision` is called for each message that was scanned.
        """
        self._on_decision = on_decision
        self._traces = traces
        self._copy = copy
        self._settings = settings
        self._policy = Policy(settings, people, directory)
        has_two_gateways = settings.lmtp and (settings.milter or settings.proxy)
        self._handoff = Handoff(settings, self._policy) if has_two_gateways else None
        self._scoring = settings.scoring
        self._required = required = settings.scoring.required_score
        self._gtube = Verdict("spam", _GTUBE_SCORE, required, _GTUBE_SCORE, reason="gtube")
        self._unscanned = Verdict.without_words("unscanned", required)

    def judge(self, delivery: Delivery, explain: bool = False) -> Decision:
        return self.judge_all([delivery], explain)[0]

    def judge_all(self, deliveries: Sequence[Delivery], explain: bool = False) -> list[Decision]:
        """Deliveries cost less together, and each gets the decision that it would get alone."""
        try:
            return self._judge_all(deliveries, explain or self._scoring.show_words)
        except Exception as error:
            if len(deliveries) > 1:
                return [self.judge(delivery, explain) for delivery in deliveries]
            log.error("scoring failed with %s", describe_fault(error))
            unscanned = self._unscanned
            decision = Decision(dict.fromkeys(deliveries[0].recipients, unscanned), unscanned)
            return [self._traced(decision, Origin(deliveries[0], self._settings), None)]

    def words_pass(self, lesson: Lesson) -> bool:
        """Whether the words, trained as they are now, would let this message through."""
        model = self._copy.model
        if model is None or min(model.totals.messages) < self._scoring.min_messages:
            return False
        with self._copy.lock:
            return model.prior + sum(model.clues([lesson])[0].weights) <= self._required

    def _judge_all(self, deliveries: Sequence[Delivery], explain: bool) -> list[Decision]:
        started = time.perf_counter()
        origins = [Origin(delivery, self._settings) for delivery in deliveries]
        shortcuts = list(map(self._decide_without_classifier, origins))
        judged = [each for each, shortcut in zip(origins, shortcuts, strict=True) if not shortcut]
        readings = iter(self._read(judged) if judged else ())
        seconds = (time.perf_counter() - started) / max(len(judged), 1)
        decisions = []
        for origin, decision in zip(origins, shortcuts, strict=True):
            reading = None
            if decision is None:
                reading = next(readings)
                verdict = self._by_words(reading, explain)
                decision = self._policy.decide(origin, verdict, seconds)
                if status := origin.results_status:
                    decision = decision._replace(results_status=status)
                if self._on_decision:
                    self._on_decision(origin, decision)
            else:
                verdict = decision.shared
            decision = self._traced(decision, origin, reading)
            delivery = origin.delivery
            if self._handoff and delivery.may_redirect and not delivery.is_final:  # at SMTP time
                decision = self._handoff.attach_scan(origin, verdict, decision)
            decisions.append(decision)
        return decisions

    def _decide_without_classifier(self, origin: Origin) -> Decision | None:
        """Return the decision for a message that was scanned at SMTP time or is exempt."""
        if self._handoff and origin.delivery.is_final:
            if scan := self._handoff.read_scan(origin):
                return self._policy.decide_from_scan(origin, scan)
            if reason := self._handoff.read_exemption(origin.delivery.raw):
                return self._policy.exempt_delivery(origin.delivery, reason)
        return self._policy.exemption(origin)

    def _read(self, origins: list[Origin]) -> list[Reading]:
        mails = [mime.parse(origin.delivery.raw) for origin in origins]
        model = self._copy.model
        if model is None or min(model.totals.messages) < self._scoring.min_messages:
            return [Reading(mail, "untrained" if model else "unscanned") for mail in mails]
        messages = tokens_of(mails, [origin.route_tokens for origin in origins])
        with self._copy.lock:
            clues = model.clues(messages)
            prior = model.prior
        return [
            Reading(mail, "", tokens, own, prior)
            for mail, tokens, own in zip(mails, messages, clues, strict=True)
        ]

    def _by_words(self, reading: Reading, explain: bool) -> Verdict:
        mail, hindrance, tokens, (indexes, weights), prior = reading
        if is_gtube(mail):
            return self._gtube
        if tokens is None:
            return Verdict.without_words(hindrance, self._required)
        score = prior + sum(weights)
        words = tuple(zip(tokens.labels(indexes), weights, strict=True)) if explain else ()
        return Verdict(kind_for(score, self._required), score, self._required, prior, words)

    def _traced(self, decision: Decision, origin: Origin, reading: Reading | None) -> Decision:
        """A fault here costs the history an entry, and the message nothing."""
        if not self._traces:
            return decision
        try:
            return decision._replace(trace=trace_of(origin, reading))
        except Exception as error:
            log.error("noting a message for the history failed with %s", describe_fault(error))
            return decision
