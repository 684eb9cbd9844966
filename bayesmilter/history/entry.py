"""One delivery to one person, as the history keeps it. It holds no body."""

import random
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from zlib import crc32

import msgspec

from bayesmilter.delivery import Source, Trace
from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.message.addresses import domain_of, folded, split_address
from bayesmilter.message.route import registered_domain
from bayesmilter.store.history_contract import ID_STRIDE, LAST_ID, HistoryStore, Row
from bayesmilter.verdict import EXEMPT, Verdict

SITE_SHEET = 0  # of the site's totals. People's have a sheet for each day, under its ordinal.
PERSONAL_TOTALS = ("judged", "junked", "rescued", "missed")
TOTALS = (*PERSONAL_TOTALS, "unsure", "unscanned")

_IDS_IN_A_SECOND = 1 << 30


class Act(msgspec.Struct, array_like=True, frozen=True):
    """The vote that stands on a message for this person."""

    label: int
    basis: Basis
    source: str
    time: int
    is_sites: bool  # an administrator cast it for everyone


class Entry(msgspec.Struct, array_like=True, gc=False):
    """Its text is others', and is already fit to print. New fields go last, with a default."""

    time: int
    gateway: str  # empty if the delivery is known only from a vote on it
    queue_id: str
    client: str
    envelope_sender: str
    sender: str
    sender_name: str
    source: Source
    subject: str
    identity: bytes
    tokens_id: int  # the row that has its tokens, for as long as there is room for them
    score: float
    prior: float
    words: Sequence[tuple[str, float, int]]  # each with its weight and its token
    to: str
    person: str
    verdict: str
    reason: str
    required: float
    outcome: str  # "delivered", "junked", "refused" or "failed"
    is_counted: bool  # not if it will be judged again, on a retry or by a later gateway
    act: Act | None = None

    @property
    def was_junked(self) -> bool:
        return self.outcome in ("junked", "refused")

    @property
    def correction(self) -> str:
        """Whether someone has said that it was "rescued" or "missed"."""
        if not self.act or self.act.basis is Basis.INFERRED or self.verdict == EXEMPT:
            return ""
        return {(True, HAM): "rescued", (False, SPAM): "missed"}.get(
            (self.was_junked, self.act.label), ""
        )

    def counters(self) -> list[tuple[int, str]]:
        """The totals that it is part of."""
        if not self.is_counted:
            return []
        kinds = []
        if self.gateway and self.verdict in ("untrained", "unscanned"):
            kinds = ["unscanned"]
        elif self.gateway:
            kinds = [
                "judged",
                *["junked"] * self.was_junked,
                *["unsure"] * (self.verdict == "unsure"),
            ]
        if self.act and self.correction:
            kinds.append(self.correction)
        return _counters(date.fromtimestamp(self.time).toordinal(), self.person, *kinds)


def entry_of(
    trace: Trace,
    verdict: Verdict,
    *,
    to: str,
    person: str,
    outcome: str,
    is_counted: bool = True,
    gateway: str = "",
    queue_id: str = "",
    tokens_id: int = 0,
) -> Entry:
    """The score is the trace's if that has one, as a verdict that several share can hide it."""
    return Entry(
        time=int(trace.time),
        gateway=gateway,
        queue_id=queue_id,
        client=trace.client,
        envelope_sender=trace.envelope_sender,
        sender=trace.sender,
        sender_name=trace.sender_name,
        source=trace.source,
        subject=trace.subject,
        identity=trace.identity,
        tokens_id=tokens_id,
        score=trace.score if trace.tokens else verdict.score,
        prior=trace.prior,
        words=trace.words,
        to=to,
        person=person,
        verdict=verdict.kind,
        reason=verdict.reason,
        required=verdict.required,
        outcome=outcome,
        is_counted=is_counted,
    )


encode = msgspec.msgpack.Encoder().encode
_DECODER = msgspec.msgpack.Decoder(Entry)


def decode(stored: bytes) -> Entry | None:
    """Return None if `stored` is corrupt."""
    try:
        return _DECODER.decode(stored)
    except msgspec.DecodeError, UnicodeError:
        return None


@lru_cache(maxsize=20_000)
def _counters(day: int, person: str, *kinds: str) -> list[tuple[int, str]]:
    own = [(day, f"{kind} {person}") for kind in kinds if person and kind in PERSONAL_TOTALS]
    return [(SITE_SHEET, f"{kind} {day}") for kind in kinds] + own


def row_of(entry: Entry, id_: int, names: tuple[str, ...]) -> Row:
    """`names` are all that the person goes by."""
    local = split_address(entry.person)[0]
    recipients = entry.person, folded(entry.to), local if local in names else entry.person
    terms = {
        *map(recipient_term, recipients),
        *_sender_terms(entry.sender),
        *_sender_terms(entry.envelope_sender),
        message_term(entry.identity),
    }
    return Row(id_, list(terms), encode(entry), entry.counters())


def replace_entry(store: HistoryStore, entry_id: int, old: Entry, new: Entry) -> bool:
    """Replace `old` by `new` and adjust the totals. Return False if `old` is no longer stored."""
    counts = Counter(new.counters())
    counts.subtract(old.counters())
    changes = {name: count for name, count in counts.items() if count}
    return store.change(entry_id, encode(old), encode(new), changes)


def new_id(moment: float, person: str) -> int:
    """A person's entries lie on one node, and so their totals do."""
    spread = random.getrandbits(10) * ID_STRIDE  # parts processes that see the same moment
    start = (int(moment * _IDS_IN_A_SECOND) + spread) // ID_STRIDE * ID_STRIDE
    return start + recipient_term(person) % ID_STRIDE


def first_id(moment: float) -> int:
    return min(max(int(moment * _IDS_IN_A_SECOND), 0), LAST_ID)


def time_of(id_: int) -> int:
    return id_ // _IDS_IN_A_SECOND


def recipient_term(name: str) -> int:
    return _term(b"to " + name.encode())


def sender_term(address_or_domain: str) -> int:
    return _term(b"from " + address_or_domain.encode())


def message_term(identity: bytes) -> int:
    return _term(identity)


@lru_cache(maxsize=4096)
def _sender_terms(address: str) -> list[int]:
    named = folded(address), registered_domain(domain_of(folded(address)))
    return [sender_term(each) for each in named if each]


def _term(text: bytes) -> int:
    return crc32(text) or 1
