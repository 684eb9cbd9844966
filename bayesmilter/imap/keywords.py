"""Decide which junk keywords are a user's reports. No I/O.

Mail clients set the same keywords by themselves. The junk filters of Thunderbird and Apple Mail
set one on each new message, and some clients and servers set `$Junk` on all mail in Junk.
"""

from collections.abc import Container, Mapping

from bayesmilter.imap.session import Summary
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message import headers

# The names are keys of the stored sync state.
LABEL_BY_KEYWORD = {"$Junk": SPAM, "Junk": SPAM, "$NotJunk": HAM, "NotJunk": HAM, "NonJunk": HAM}

_NEIGHBOR_UID_DISTANCE = 10

UidsByKeyword = Mapping[str, list[int]]


def get_keyword_label(summary: Summary) -> int | None:
    """Return the label of the keywords in `summary`, or None if they are absent or conflict."""
    labels = {label for name, label in LABEL_BY_KEYWORD.items() if name.lower() in summary.flags}
    return labels.pop() if len(labels) == 1 else None


class KeywordChanges:
    """The junk keywords that were set in one mailbox between two scans."""

    def __init__(
        self, previous: UidsByKeyword, current: UidsByKeyword, arrival_uids: list[int]
    ) -> None:
        self._previous_uids: dict[int, set[int]] = {HAM: set(), SPAM: set()}
        self._ham_uids: set[int] = set()
        added_uids: dict[int, set[int]] = {HAM: set(), SPAM: set()}
        for keyword, label in LABEL_BY_KEYWORD.items():
            # A keyword that the previous scan did not search for may be years old.
            previous_uids = set(previous.get(keyword, current[keyword]))
            self._previous_uids[label] |= previous_uids
            added_uids[label] |= set(current[keyword]) - previous_uids
            if label == HAM:
                self._ham_uids.update(current[keyword])
        self.label_by_uid = {
            uid: label
            for label in (HAM, SPAM)
            for uid in added_uids[label].difference(added_uids[1 - label], arrival_uids)
            if uid not in self._previous_uids[label] or uid in self._previous_uids[1 - label]
        }

    def is_user_report(self, uid: int, summary: Summary, *, in_junk: bool, was_junk: bool) -> bool:
        """Return whether a user set the new keyword of `uid`, rather than a client's own filter.

        `was_junk` tells whether an earlier scan saw the message in Junk or reported as spam.
        """
        label = self.label_by_uid[uid]
        if uid in self._previous_uids[1 - label]:
            return True
        if label == HAM and (in_junk or was_junk):
            return True
        if label == HAM and not headers.is_marked_spam(summary.header):
            return False
        return summary.is_read or not (in_junk or _has_neighbor(uid, self._ham_uids))


def _has_neighbor(uid: int, ham_uids: Container[int]) -> bool:
    """Return whether mail next to `uid` has a ham keyword, which shows a client's filter."""
    neighbor_uids = range(uid - _NEIGHBOR_UID_DISTANCE, uid + _NEIGHBOR_UID_DISTANCE + 1)
    return any(neighbor in ham_uids for neighbor in neighbor_uids if neighbor != uid)
