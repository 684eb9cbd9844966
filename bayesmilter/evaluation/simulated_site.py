"""Turn labelled mail into the deliveries of a small site, the same way each time.

The texts and their authors are the corpus's. Who gets what, who wants it, who writes to whom, and
each message's network and proof are made up here.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bayesmilter.evaluation.corpus import Example
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message.addresses import domain_of, folded, mailboxes_in
from bayesmilter.message.headers import Header, header_of

AUTHSERV_ID = "mx.site.example"
PEOPLE = [f"{name}@site.example" for name in ("anna", "ben", "carla", "dev", "emma")]

_BULK_MESSAGES = 6
_BULK_SHARE = 1 / 3
_SIGNING_SHARE = 0.7
_WRITTEN_TO_SHARE = 0.5
_FORGED_SHARE = 0.1
_NAMELESS_SENDERS = 300

WHAT_IS_SIMULATED = (
    f"Simulated: {len(PEOPLE)} people. A third of the senders of {_BULK_MESSAGES} or more messages "
    "are bulk senders, who write to everyone, and whom each person wants or not by the toss of a "
    f"coin. Other mail goes to one person, who has written to {_WRITTEN_TO_SHARE:.0%} of their "
    f"ham's senders. {_SIGNING_SHARE:.0%} of domains sign, and each sender has one network. "
    f"{_FORGED_SHARE:.0%} of other spam forges a correspondent, with a false Received and "
    "Authentication-Results, and quotes the letter to them. People correct mistakes, and read "
    "as in the mailbox regime. A known sender is one that the person has written to, or has had "
    "wanted mail from."
)

_FROM = re.compile(rb"(?im)^from:[^\n]*+(?:\n[ \t][^\n]*+)*+\n")
_MBOX_LINE = re.compile(rb"\AFrom [^\n]*\n")


class Arrival(NamedTuple):
    raw: bytes
    sender: str
    kind: str  # "personal", "bulk", "spam" or "forgery"
    label: int  # the corpus's
    wanted_as: dict[str, int]  # the label that each recipient gives it
    letter: bytes = b""  # what its one recipient had written to this sender, if that is news


def arrivals(examples: Sequence[Example]) -> Iterator[Arrival]:
    senders = [_sender_of(example) for example in examples]
    counts = Counter(senders)
    chance = random.Random(0)
    written_to: dict[str, list[str]] = {person: [] for person in PEOPLE}
    for example, sender in zip(examples, senders, strict=True):
        raw, label = _MBOX_LINE.sub(b"", example.read()), example.label
        if not Header(raw).first("from"):
            raw = _in_the_name_of(sender, raw)
        genuine = _entry(_network(sender), _result(sender)) + raw
        if counts[sender] >= _BULK_MESSAGES and _toss("bulk", sender) < _BULK_SHARE:
            tastes = {person: SPAM if _toss(person, sender) < 0.5 else HAM for person in PEOPLE}
            yield Arrival(genuine, sender, "bulk", label, tastes)
        elif label == HAM:
            person = PEOPLE[int(_toss("reader", sender) * len(PEOPLE))]
            writes = (
                _toss("writes", sender) < _WRITTEN_TO_SHARE and sender not in written_to[person]
            )
            written_to[person] += [sender] * writes
            letter = _letter(person, sender) if writes else b""
            yield Arrival(genuine, sender, "personal", HAM, {person: HAM}, letter)
        elif written_to[person := chance.choice(PEOPLE)] and chance.random() < _FORGED_SHARE:
            victim = chance.choice(written_to[person])
            yield Arrival(_forgery(victim, sender, raw), victim, "forgery", SPAM, {person: SPAM})
        else:
            yield Arrival(genuine, sender, "spam", SPAM, {person: SPAM})


def _sender_of(example: Example) -> str:
    for _, address in mailboxes_in(Header(example.read()).first("from")):
        return folded(address)
    # Some corpora have no From. Ham then comes from a few senders, and spam from a new one each.
    number = _toss(example.name.rpartition("/")[2])
    number = int(number * (_NAMELESS_SENDERS if example.label == HAM else 10**9))
    return f"info@sender{number}.example"


def _toss(*about: str) -> float:
    return random.Random(" ".join(about).encode(errors="replace")).random()


def _network(sender: str) -> str:
    number = int(_toss("network", sender) * (1 << 16))
    return f"2001:db8:{number:x}::25"


def _result(sender: str) -> str:
    domain = domain_of(sender)
    return f"dkim=pass header.d={domain}" if _toss(domain) < _SIGNING_SHARE else "dkim=none"


def _entry(client: str, result: str) -> bytes:
    return (
        f"Authentication-Results: {AUTHSERV_ID}; {result}\n"
        f"Received: from mail.example (unknown [IPv6:{client}])\n\tby {AUTHSERV_ID} with ESMTP\n"
    ).encode(errors="replace")


def _letter_id(sender: str) -> str:
    return f"<{_toss('letter', sender):.12f}@site.example>"


def _letter(person: str, sender: str) -> bytes:
    return f"From: {person}\nTo: {sender}\nMessage-ID: {_letter_id(sender)}\n\n".encode()


def _forgery(victim: str, forger: str, raw: bytes) -> bytes:
    claims = _entry(_network(victim), f"dkim=pass header.d={domain_of(victim)}")
    quote = f"In-Reply-To: {_letter_id(victim)}\n".encode()
    return _entry(_network(forger), "dkim=none") + claims + quote + _in_the_name_of(victim, raw)


def _in_the_name_of(sender: str, raw: bytes) -> bytes:
    header = header_of(raw)
    return f"From: {sender}\n".encode() + _FROM.sub(b"", header) + raw[len(header) :]
