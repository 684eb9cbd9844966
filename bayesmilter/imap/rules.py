"""What a person meant by a message turning up in a folder, if it was a person's doing. No I/O.

IMAP reports no moves, only arrivals, and a server files mail too: by its own filter, by a Sieve
rule, or by the sender's `user+Junk@`. So an arrival counts only with a sign that it lay elsewhere
before. Departures alone teach nothing, which is why emptying Junk is safe.
"""

import re
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple
from zlib import crc32

from bayesmilter.imap.keywords import get_keyword_label
from bayesmilter.imap.memory import AccountMemory, FolderMemory, Sighting
from bayesmilter.imap.session import Summary
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message import headers, mime
from bayesmilter.message.fields import header_text
from bayesmilter.sources.folder_roles import Role

_CLOCK_SLACK = 300  # seconds by which the server's clock may be behind ours
_DELIVERY_SECONDS = 60  # from the last Received field to the mailbox
# Nobody removes a sender's copy of these. So they count only where a move is in doubt.
_OTHERS_SAY_SPAM = re.compile(
    rb"(?im)^(?:x-bogosity:\s*spam|x-gm-spam:\s*1|x-ms-exchange-organization-scl:\s*[5-9])"
)


class Folder(NamedTuple):
    name: str
    role: Role
    memory: FolderMemory


def subject_hash(header: bytes) -> int:
    subject = header_text(mime.first(mime.parse(header).headers, "subject"))
    return crc32("".join(subject.split()).encode(errors="replace"))


def sighting(header: bytes, in_junk: bool, sweep: int) -> Sighting:
    return Sighting(in_junk, sweep, subject_hash(header), crc32(headers.latest_hop(header)))


def find_sighting(memory: AccountMemory, identity: str, current: Sighting) -> Sighting | None:
    """Return the record of `identity`, unless `current` is another delivery of that message."""
    previous = memory.sightings.get(identity)
    if previous and previous.delivery and current.delivery not in (0, previous.delivery):
        return None
    return previous


def is_exchange_placeholder(raw: bytes) -> bool:
    """Return whether Exchange generated `raw` for an item that it cannot convert to MIME.

    Its text can be localized. Unlike delivered mail, it has no Received field and no address.
    """
    header = headers.Header(raw)
    sender = header.first("from")
    return b"Microsoft Exchange" in sender and b"@" not in sender and not header.received


def lay_elsewhere(memory: AccountMemory, folder: Folder, summary: Summary, seen: Sighting) -> bool:
    """Whether an arrival is certainly not a delivery."""
    if not seen.delivery or seen.mark in memory.deliveries:  # uploaded, or seen in another folder
        return True
    if not folder.memory.arrived_after:
        return not _lies_as_delivered(summary)
    return summary.received_at < folder.memory.arrived_after - _CLOCK_SLACK


def on_arrival(
    memory: AccountMemory, folder: Folder, summary: Summary, identity: str
) -> int | None:
    """The label that this arrival teaches, if any. Updates `memory`."""
    if folder.role is Role.TRAP:
        return SPAM
    now = sighting(summary.header, folder.role is Role.JUNK, memory.sweep)
    known = find_sighting(memory, identity, now)
    rule = _into_junk if folder.role is Role.JUNK else _into_mail
    label, is_sighted = rule(memory, folder, summary, known, now)
    if is_sighted:
        memory.sight(identity, now)
    return label


def _into_junk(
    memory: AccountMemory, folder: Folder, summary: Summary, known: Sighting | None, now: Sighting
) -> tuple[int | None, bool]:
    if known and (known.in_junk or folder.memory.is_recount):
        return None, False
    if known or now.mark in memory.deliveries:
        return SPAM, True
    if headers.is_marked_spam(summary.header):  # the filter's own filing, even if it is old
        return None if now.delivery else get_keyword_label(summary), True
    return SPAM if lay_elsewhere(memory, folder, summary, now) else None, True


def get_possible_move_label(folder: Folder, summary: Summary) -> int | None:
    """Return the label that the arrival `summary` has if it came from a mailbox with a UID gap."""
    is_marked = headers.is_marked_spam(summary.header)
    if folder.memory.is_recount:
        return None
    if folder.role is Role.JUNK:
        return None if is_marked or _looks_filed(folder, summary) else SPAM
    return HAM if is_marked and folder.role is Role.MAIL else None


def _into_mail(
    memory: AccountMemory, folder: Folder, summary: Summary, known: Sighting | None, now: Sighting
) -> tuple[int | None, bool]:
    is_marked = headers.is_marked_spam(summary.header)
    was_moved = lay_elsewhere(memory, folder, summary, now)
    if known:
        # Of two copies in one sweep, the one in Junk came first only if a filter marked it.
        is_rescue = known.in_junk and (known.sweep < memory.sweep or (is_marked and was_moved))
        return HAM if is_rescue else None, is_rescue
    # A client's own filter sets keywords on unread mail, and a ham keyword on all that it passes.
    label = get_keyword_label(summary)
    is_report = was_moved and summary.is_read and (label == SPAM or is_marked)
    return label if is_report else None, False


def label_as_it_lies(folder: Folder, summary: Summary) -> int | None:
    """What it says that a person left a message where it is."""
    if folder.role is Role.TRAP:
        return SPAM
    is_read, is_marked = summary.is_read, headers.is_marked_spam(summary.header)
    stated = get_keyword_label(summary)
    if not is_read and _lies_as_delivered(summary):
        return None
    if folder.role is Role.MAIL:
        if not is_read:
            return None
        return HAM if stated is None and not is_marked else stated
    if stated == HAM:  # unmarked mail may have the keyword from before it was moved to Junk
        return HAM if is_marked else None
    return SPAM if (is_read if is_marked else not _looks_filed(folder, summary)) else None


def _lies_as_delivered(summary: Summary) -> bool:
    """On a server that cannot say when it came into this folder, that is all delivered mail."""
    written = headers.latest_hop(summary.header).rpartition(b";")[2][:100].decode("latin-1")
    try:
        parsed = parsedate_tz(written)
        saved_at = summary.saved_at or summary.received_at
        return parsed is not None and abs(saved_at - mktime_tz(parsed)) < _DELIVERY_SECONDS
    except ValueError, OverflowError:
        return False


def _looks_filed(folder: Folder, summary: Summary) -> bool:
    """By the mail store's own filter, or by an address that names the folder."""
    leaf = re.escape(re.split(r"[./]", folder.name)[-1].encode())
    address = rb"(?im)(?:^(?:delivered-to|x-original-to):|\sfor <)[^\n@]{0,200}[+=_./-]%s@" % leaf
    return bool(re.search(address, summary.header) or _OTHERS_SAY_SPAM.search(summary.header))
