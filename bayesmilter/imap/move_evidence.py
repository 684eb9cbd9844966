"""Decide whether a new message was moved between Junk and another mailbox before any scan saw it.

Such a move leaves a UID gap in the source mailbox and an arrival in the destination. So does an
expunge beside a delivery by a Sieve rule. A report therefore needs the gap and further evidence:
the SAVEDATE of the arrival (RFC 8514), or the HIGHESTMODSEQ of the source (RFC 7162). No I/O.
"""

from collections.abc import Collection
from dataclasses import dataclass

from bayesmilter.imap.session import Status, Summary
from bayesmilter.lesson import HAM

# Both dates are in whole seconds, so a delivery itself can make them differ by 1.
_MIN_SAVE_DELAY_SECONDS = 2


@dataclass
class MailboxDelta:
    """The changes to one mailbox between two scans."""

    added_count: int = 0
    removed_count: int = 0
    modseq_count: int = 0
    uid_gap_count: int = 0  # added, and removed before they were fetched
    known_move_count: int = 0  # added, and known to come from another mailbox
    possible_move_count: int = 0  # added, by either a move or a delivery

    @classmethod
    def from_statuses(cls, previous: Status, current: Status) -> MailboxDelta:
        added_count = current.next_uid - previous.next_uid
        removed_count = previous.messages + added_count - current.messages
        return cls(added_count, removed_count, current.changes - previous.changes)


def has_move_dates(summary: Summary, label: int) -> bool:
    """Return whether the dates in `summary` suffice, beside a UID gap, for a report of `label`.

    A false spam report costs more than a lost one, and a lost ham report more than a false one.
    So only a ham report is made where the dates are missing or unreliable.
    """
    if summary.saved_at is None:
        return label == HAM
    # On Maildir, an uncached SAVEDATE is the file's ctime. The first SELECT by a client changes
    # that, as it moves the file to cur/, and also clears \Recent.
    is_reliable = "\\recent" in summary.flags
    is_delayed = summary.saved_at - summary.received_at >= _MIN_SAVE_DELAY_SECONDS
    return is_delayed and (is_reliable or label == HAM)


def has_move_modseqs(deltas: Collection[MailboxDelta]) -> bool:
    """Return whether MOVE commands explain every possible move in `deltas`, a whole account's.

    Dovecot and Cyrus increment a mailbox's HIGHESTMODSEQ once for a delivery, once for a MOVE out
    of it, and twice for a deletion, which is a STORE of \\Deleted and an EXPUNGE.
    """
    possible_move_count = sum(delta.possible_move_count for delta in deltas)
    unexplained_count = uid_gap_count = 0
    for delta in deltas:
        command_count = delta.modseq_count - delta.added_count
        # One deletion of two messages has the same counts as two MOVE commands.
        is_move_only = command_count == 1 or (
            command_count == delta.removed_count and possible_move_count == 1
        )
        if delta.removed_count and not is_move_only:
            return False
        uid_gap_count += min(delta.uid_gap_count, delta.removed_count)
        # An arrival in a third mailbox, such as Trash, may be the message that was removed.
        is_third_mailbox = not (delta.uid_gap_count or delta.possible_move_count)
        moved_in_count = delta.added_count if is_third_mailbox else delta.known_move_count
        unexplained_count += delta.removed_count - moved_in_count
    return unexplained_count == possible_move_count <= uid_gap_count
