"""A lesson is a message as it is learned and stored: its identity, its tokens and its votes.

The same class carries it from a source to the learner, into the store and into the counts. It holds
none of the message's text.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesmilter.delivery import Delivery, Source
from bayesmilter.message import enclosed, mime
from bayesmilter.message.addresses import domain_of, folded, mailboxes_in
from bayesmilter.message.authentication import Check
from bayesmilter.message.cpu_limit import CpuTimeExceeded, limit_cpu_time
from bayesmilter.message.gtube import is_gtube
from bayesmilter.message.headers import header_of, stamped_verdict
from bayesmilter.message.identity import IDENTITY_VERSION, former_identity, identify
from bayesmilter.message.packed_tokens import pack_tokens, unpack_tokens
from bayesmilter.message.report_attachments import REPORT_ADDRESS, has_container_attachment
from bayesmilter.message.tokens import TOKENS_VERSION, tokens_of
from bayesmilter.message.words import Hashes
from bayesmilter.origin import Origin
from bayesmilter.settings import Settings

HAM, SPAM = 0, 1
LABEL_NAMES = ("ham", "spam")

_MAX_HEADER_BYTES = 128 << 10
_MAX_TO_CHARACTERS = 2000
_MAX_FORWARDED_CPU_SECONDS = 3  # for all the messages that one report carries
_TOO_EXPENSIVE = (
    f"its attached messages need more than {_MAX_FORWARDED_CPU_SECONDS} s of CPU time; "
    "report fewer at a time"
)
_CANNOT_OPEN = (
    "it is a user's report with no attached message that can be opened; "
    "move the spam itself to Junk, or attach it as an .eml file"
)
_NO_SETTINGS = Settings()


class Basis(IntEnum):
    """How much thought a vote had. The numbers are stored."""

    INFERRED = 0  # nobody said so: the mail was read and left in place, or sent
    BULK = 1  # one of many that were loaded together
    STATED = 2  # someone said so of this very message


class Vote(NamedTuple):
    """What one person says that a message is."""

    person: str  # empty for the site's own `learn`
    label: int | None  # None takes the person's vote back
    basis: Basis
    source: str  # "move", "command" and so on
    time: int
    is_held: bool = False  # part of a burst that would harm others, and so not counted

    @classmethod
    def now(cls, person: str, label: int | None, basis: Basis, source: str) -> Vote:
        return cls(folded(person), label, basis, source, int(time.time()))


@dataclass
class Lesson:
    """Never changed in place: `dataclasses.replace` makes the new one."""

    identity: bytes
    tokens: bytes  # packed; empty once nobody's vote is left
    votes: tuple[Vote, ...] = ()  # oldest first
    label: int | None = None  # the site's, derived from the votes; None does not count
    serial: int = 0  # unique in a store, and new whenever the label or the tokens change
    identity_version: int = IDENTITY_VERSION
    tokens_version: int = TOKENS_VERSION
    # These are known only while the message is at hand, and are not stored.
    former_identity: bytes = b""  # under identity version 1
    header: bytes = field(default=b"", compare=False, repr=False)
    source: Source | None = field(default=None, compare=False)  # or else it is read from `header`
    is_skipped: bool = False  # as GTUBE is
    forwarded: tuple[Lesson, ...] = ()  # the messages that it carries as attachments
    refusal: str = ""  # why it must not be learned as spam: it is a report that cannot be opened

    places = None  # word order is not kept

    @classmethod
    def of(cls, raw: bytes, *votes: Vote, settings: Settings = _NO_SETTINGS) -> Lesson:
        return cls.of_all([raw], *votes, settings=settings)[0]

    @classmethod
    def of_all(
        cls,
        raws: Sequence[bytes],
        *votes: Vote,
        settings: Settings = _NO_SETTINGS,
        with_former_identity: bool = True,
    ) -> list[Lesson]:
        """`settings` tell which hosts on a message's route are the site's own."""
        lessons, mails = cls._read(raws, votes, settings, with_former_identity)
        for lesson, raw, mail in zip(lessons, raws, mails, strict=True):
            if enclosed.may_forward(raw, mail) and _may_be_opened(raw, settings):
                try:
                    with limit_cpu_time(_MAX_FORWARDED_CPU_SECONDS):
                        lesson.forwarded = tuple(
                            cls._read([inner], votes, settings, with_former_identity)[0][0]
                            for inner in enclosed.forwarded_in(raw)
                        )
                except CpuTimeExceeded:
                    lesson.refusal = _TOO_EXPENSIVE
            if not (lesson.forwarded or lesson.refusal) and _is_report(lesson, mail, settings):
                lesson.refusal = _CANNOT_OPEN
        return lessons

    @classmethod
    def _read(
        cls, stored: Sequence[bytes], votes: tuple[Vote, ...], settings: Settings, with_former: bool
    ) -> tuple[list[Lesson], list[mime.Mail]]:
        raws = [unwrapped(raw, settings) for raw in stored]
        mails = list(map(mime.parse, raws))
        routes = [Origin(Delivery(raw), settings).route_tokens for raw in raws]
        all_tokens = tokens_of(mails, routes, are_lessons=True)
        lessons = [
            cls(
                identify(mail),
                pack_tokens(tokens.hashes, tokens.runs),
                votes,
                header=header_of(raw)[:_MAX_HEADER_BYTES],
                is_skipped=is_gtube(mail),
            )
            for raw, mail, tokens in zip(raws, mails, all_tokens, strict=True)
        ]
        if with_former:  # format 1 took no wrapper off
            for lesson, outer, raw, mail in zip(lessons, stored, raws, mails, strict=True):
                lesson.former_identity = former_identity(
                    mail if raw is outer else mime.parse(outer)
                )
        return lessons, mails

    @property
    def delivered_as(self) -> str:
        return stamped_verdict(self.header)

    @cached_property
    def hashes(self) -> Hashes:
        return unpack_tokens(self.tokens)[0]

    @property
    def repeats(self) -> NDArray[np.intp]:
        """How often each token occurs."""
        runs = np.frombuffer(unpack_tokens(self.tokens)[1], np.uint8)
        return np.diff(np.unpackbits(runs).nonzero()[0])

    @property
    def current_votes(self) -> list[Vote]:
        """Each person's last vote, unless they took it back. Earlier ones are kept for undo."""
        last = {vote.person: vote for vote in self.votes}
        return [vote for vote in last.values() if vote.label is not None]

    @property
    def backing(self) -> list[Vote]:
        """The votes that the label rests on."""
        return [v for v in self.current_votes if v.label == self.label and not v.is_held]

    @property
    def sole_teacher(self) -> str:
        """The person on whose word alone the label rests, if there is one."""
        backing = self.backing
        return backing[0].person if len(backing) == 1 else ""


def unwrapped(raw: bytes, settings: Settings) -> bytes:
    """A stored message, without the report that an earlier filter wrapped it in."""
    is_opened = enclosed.may_be_wrapped(raw) and _may_be_opened(raw, settings)
    return (is_opened and enclosed.original_in(raw)) or raw


def _may_be_opened(raw: bytes, settings: Settings) -> bool:
    """Or a spammer could enclose someone's ham, and have that learned in place of the spam."""
    return not Origin(Delivery(raw), settings).is_strangers


def _is_report(example: Lesson, mail: mime.Mail, settings: Settings) -> bool:
    """Whether one of the site's users wrote `mail` to report another message.

    Headers that an external sender can write are never enough, or spam could avoid being learned.
    """
    to_field = mime.first(mail.headers, "to")[:_MAX_TO_CHARACTERS].encode(errors="replace")
    is_to_report_address = bool(REPORT_ADDRESS.search(to_field))
    is_bounce = mail.forms[:1] == ["multipart/report"]
    has_container = has_container_attachment(mail) and not is_bounce
    if not (is_to_report_address or has_container):
        return False
    origin = Origin(Delivery(example.header), settings)
    recipient_domains = {domain_of(folded(address)) for _, address in mailboxes_in(to_field)}
    is_same_domain = domain_of(origin.address) in recipient_domains
    if origin.is_internal:
        has_both_signs = is_to_report_address and has_container
        return origin.hop.has_logged_in or is_same_domain or has_both_signs
    is_trusted = origin.check is Check.PASSED or not origin.is_strangers
    return is_to_report_address and is_same_domain and is_trusted
