"""Whom a person wrote to, and which of their messages another one answers. No I/O."""

import contextlib
import re
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from bayesmilter.message import route
from bayesmilter.message.addresses import domain_of, folded, mailboxes_in, split_address
from bayesmilter.message.headers import Header
from bayesmilter.origin import Origin
from bayesmilter.people.facts import key_of
from bayesmilter.people.message_cache import cache_per_message

_MOST_RECIPIENTS = 100
_MOST_IDS = 20  # the latest that a message refers to
_BOUNCE_BYTES = 64 << 10
_MESSAGE_ID = re.compile(rb"<[^<>\s]{1,500}>")
_QUOTED_ID = re.compile(rb"\nmessage-id:\s{0,100}(<[^<>\s]{1,500}>)", re.IGNORECASE)
_ADDRESS = re.compile(rb"(?<![\w.+'=-])[\w.+'=-]{1,64}+@[\w.-]{1,255}")
_MAILER_DAEMON = re.compile(r"(?:mailer|mail)[-_]?daemon|post_?master", re.IGNORECASE)
# Anyone can have an address at these, so two people there are not colleagues.
_PUBLIC_PROVIDERS = re.compile(
    r"(?:gmail|googlemail|outlook|hotmail|live|msn|yahoo|ymail|aol|icloud|me|mac|proton|protonmail"
    r"|pm|gmx|web|mail|email|t-online|freenet|posteo|mailbox|tuta|tutanota|fastmail|zoho|zohomail"
    r"|yandex|ya|inbox|bk|list|rambler|qq|foxmail|163|126|sina|naver|daum|hanmail|orange|wanadoo"
    r"|free|laposte|sfr|libero|virgilio|seznam|wp|o2|onet|interia|uol|bol|rediffmail|comcast|att"
    r"|verizon|btinternet|hey|duck)(?:\.com?)?\.[a-z]{2,3}"
)


class Sent(NamedTuple):
    """One message that a person wrote, as keys."""

    time: int
    recipients: list[bytes]
    answers: list[bytes]  # what a reply or a bounce can be known by


def sent_of(header: Header, now: int, envelope: list[str] | None = None) -> Sent | None:
    """None for an automatic message, and for one that was delivered and not written here."""
    if _is_automatic(header) or (envelope is None and _was_delivered(header)):
        return None
    time = now if envelope is not None else _date(header, now)
    if envelope is None:
        fields = [field.unfolded for name in ("to", "cc", "bcc") for field in header.find(name, 5)]
        envelope = [address for field in fields for _, address in mailboxes_in(field)]
    own = {folded(address) for _, address in mailboxes_in(header.first("from"))}
    addresses = [each for each in dict.fromkeys(map(folded, envelope)) if each not in own]
    del addresses[_MOST_RECIPIENTS:]
    domains = [each for each in map(domain_of, addresses) if not is_public_provider(each)]
    answers = [
        _answer_key(message_id, party)
        for message_id in _MESSAGE_ID.findall(header.first("message-id"))[:1]
        for party in dict.fromkeys(addresses + domains)
    ]
    return Sent(time, list(map(key_of, addresses)), answers) if addresses else None


def is_public_provider(domain: str) -> bool:
    return bool(_PUBLIC_PROVIDERS.fullmatch(domain))


def reply_keys(origin: Origin, party: str) -> list[bytes]:
    """`party` is the sender's address, or its domain."""
    return [_answer_key(message_id, party) for message_id in _get_references(origin)]


@cache_per_message
def bounce_keys(origin: Origin) -> list[bytes]:
    """A bounce can come from anywhere. So it must name both a message and one who was to get it."""
    if not _has_bounce_form(origin):
        return []
    text = origin.delivery.raw[:_BOUNCE_BYTES]
    named = list(dict.fromkeys(_ADDRESS.findall(text)))[:_MOST_RECIPIENTS]
    addresses = [folded(address.decode()) for address in named]
    message_ids = {*_QUOTED_ID.findall(text)[:3], *_get_references(origin)[-1:]}
    return [_answer_key(message_id, to) for message_id in message_ids for to in addresses]


def is_from_mailer_daemon(origin: Origin) -> bool:
    """Whether From has a mail server's own address, or has no address, as in `MAILER-DAEMON <>`."""
    if origin.address:
        return _is_mailer_daemon(origin.address)
    return not any(b"@" in field.value for field in origin.header.find("from", 5))


def _is_mailer_daemon(address: str) -> bool:
    return bool(_MAILER_DAEMON.fullmatch(split_address(address)[0]))


def _has_bounce_form(origin: Origin) -> bool:
    """Many servers deviate from RFC 3464 in one of three ways, so any two of them suffice."""
    envelope_sender = origin.delivery.sender or origin.header.first("return-path").strip(b"<>")
    is_daemon_envelope = not envelope_sender or _is_mailer_daemon(envelope_sender.decode("latin-1"))
    return is_daemon_envelope + is_from_mailer_daemon(origin) + _is_report(origin.header) >= 2


@cache_per_message
def _get_references(origin: Origin) -> list[bytes]:
    named = origin.header.first("references")[-4000:] + origin.header.first("in-reply-to")[:1000]
    return list(dict.fromkeys(_MESSAGE_ID.findall(named)))[-_MOST_IDS:]


def _answer_key(message_id: bytes, party: str) -> bytes:
    return key_of(message_id.decode("latin-1"), party)


def _is_report(header: Header) -> bool:
    return header.first("content-type").lower().startswith(b"multipart/report")


def _is_automatic(header: Header) -> bool:
    """RFC 3834, read receipts, and the marks of vacation programs that predate it."""
    return bool(
        header.first("auto-submitted").lower()[:2] not in (b"", b"no")
        or header.first("precedence").lower() in (b"auto_reply", b"bulk", b"junk", b"list")
        or header.first("x-autoreply")
        or header.first("x-autorespond")
        or header.first("return-path") == b"<>"
        or _is_report(header)
    )


def _was_delivered(header: Header) -> bool:
    """A rule, or a sender's `user+Sent@`, can put others' mail into a Sent folder."""
    has_route = header.first("return-path") and header.first("received")
    is_delivered = has_route or header.first("delivered-to") or header.first("x-original-to")
    return bool(is_delivered) and not route.entry_hop(header, ()).has_logged_in


def _date(header: Header, now: int) -> int:
    with contextlib.suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(header.first("date")[:100].decode("latin-1")):
            return min(max(mktime_tz(parsed), 0), now)
    return now
