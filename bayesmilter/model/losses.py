"""Notice that a store has lost lessons, by comparing its head with one seen earlier. No I/O.

A small loss, such as the last second before a failover, is reported and then lived with. After a
serious one, mail is judged from the last good counts until someone restores a dump or accepts it.
"""

import logging

from bayesmilter.errors import StoreLossError
from bayesmilter.model.head import Head

log = logging.getLogger(__name__)

SERIOUS_LOSS_FRACTION = 0.1


def changes_lost(earlier: Head, now: Head) -> int:
    """A restore loses nothing: it was meant."""
    if not earlier.lessons or now.replaced_at > earlier.replaced_at:
        return 0
    if now.epoch != earlier.epoch or not earlier.epoch:
        return max(earlier.lessons - now.lessons, bool(earlier.epoch))
    has_forked = now.number <= earlier.number and now.stamp != earlier.stamp
    return max(earlier.serial - now.serial, has_forked)


def serious_loss(earlier: Head, now: Head) -> StoreLossError | None:
    """Also if another process has seen it, and has marked the store."""
    if now.lessons_before_loss:
        return StoreLossError(now.lessons_before_loss, now.lessons)
    if changes_lost(earlier, now) > SERIOUS_LOSS_FRACTION * earlier.lessons:
        return StoreLossError(earlier.lessons, now.lessons)
    return None


class LossWatch:
    """Pass `check` every head that is read, in order."""

    def __init__(self, last_good: Head) -> None:
        self.last_good = last_good
        self.loss: StoreLossError | None = None  # while the last head showed a serious one
        self.count = 0  # of the losses noticed, serious or not

    def check(self, head: Head) -> None:
        """Raises `StoreLossError` if what was seen before is better to judge from than this."""
        had_loss, self.loss = self.loss, serious_loss(self.last_good, head)
        if self.loss:
            self.count += not had_loss
            if self.last_good.lessons:
                raise self.loss
            return
        if lost := changes_lost(self.last_good, head):
            self.count += 1
            log.error(
                "the store went back in time, as after a failover or a crash, and lost its last "
                "%d or more changes; run `bayesmilter doctor` to check that Redis saves them",
                lost,
            )
        self.last_good = head
