"""Change lessons atomically, keeping the head's totals and the journal in step with them.

The first write to a store gives it its shared settings. The first write to a format 1 store is also
its whole upgrade: it replaces the head, and the lessons are read as they lie.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bayesmilter.errors import StoreDamagedError, StoreError
from bayesmilter.model.head import FORMAT, Head, new_stamp
from bayesmilter.model.reading import Lessons, read_head
from bayesmilter.model.records import Change, Entry, decode_lesson, encode_lesson, stored_size
from bayesmilter.model.retention import best_vote
from bayesmilter.model.snapshot import recipe_of
from bayesmilter.settings import SharedSettings, StatedSettings
from bayesmilter.store.contract import Store

BATCH = 250  # lessons in one commit; Redis takes about a millisecond over them

_BUSY_SECONDS = 60
_HEADROOM = 1.25


class Writer:
    def __init__(self, store: Store, stated: StatedSettings) -> None:
        self.store = store
        self.stated = stated

    def head(self) -> tuple[bytes, Head]:
        """As `read_head`, but with shared settings even if the store has none yet."""
        stored, head = read_head(self.store)
        if not stored or head.format < FORMAT:
            head = with_first_settings(head, self.store.snapshot(), self.stated)
        return stored, head

    def update[T](
        self, identities: Sequence[bytes], edit: Callable[[Lessons], T], is_pruning: bool = False
    ) -> T:
        """`edit` gets those of these lessons that are stored, and changes the dict as it wants.

        If another writer gets in first, it is called again. After pruning, the counts keep the
        dropped lessons until the next refit, so that a full Redis needs no room for the journal.
        """
        for expected, head in self._attempts():
            stored = zip(identities, self.store.lessons(identities), strict=True)
            old = {identity: decode_lesson(identity, raw) for identity, raw in stored if raw}
            new = dict(old)
            result = edit(new)
            changes = _changes(old, new, head.serial)
            if not changes:
                self.store.wait_until_durable()  # this may be a retry of a write that timed out
                return result
            if self._commit(expected, _counted(head, changes, is_pruning), changes, is_pruning):
                return result
        raise self._too_busy()

    def update_head(self, edit: Callable[[Head], Head]) -> None:
        """Writes only if `edit` changes something, or the store has yet to get its settings."""
        for expected, head in self._attempts():
            edited = edit(head)
            has_settings = head.format == FORMAT if expected else not self.stated
            if (edited == head and has_settings) or self._commit(expected, edited, []):
                return
        raise self._too_busy()

    def _attempts(self) -> Iterator[tuple[bytes, Head]]:
        """The head, again and again, with a pause so that racing writers fall out of step."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while time.monotonic() < deadline:
            yield self.head()
            time.sleep(random.uniform(0, 0.02))

    def _commit(
        self, expected: bytes, head: Head, changes: list[Change], is_pruning: bool = False
    ) -> bool:
        moved = head._replace(
            epoch=head.epoch or new_stamp(), number=head.number + 1, stamp=new_stamp()
        )
        lessons = {identity: encode_lesson(new) if new else None for identity, _, new in changes}
        journalled = [_for_journal(change, is_pruning) for change in changes]
        entry = Entry(head.stamp, moved.stamp, journalled).encode()
        return self.store.commit(expected, moved.encode(), lessons, moved.number, entry)

    def _too_busy(self) -> StoreError:
        return StoreError(f"other learners keep the store at {self.store.name} too busy; try again")


def with_first_settings(head: Head, snapshot: bytes, stated: StatedSettings) -> Head:
    """For a store that is new, or has format 1, or has lost its head.

    What the configuration does not state is taken from what the store holds, so that a process
    without the site's file neither cuts it down nor changes how it scores.
    """
    try:
        method, words = recipe_of(snapshot)
    except StoreDamagedError:  # also if there is no snapshot
        method, words = SharedSettings().recipe
    found = SharedSettings(method=method, words=words)
    settings = found._replace(**stated)
    if head.size > settings.max_bytes:
        settings = settings._replace(max_megabytes=math.ceil(_HEADROOM * head.size / 1e6))
    return head._replace(settings=found).with_settings(settings)


def _changes(old: Lessons, new: Lessons, serial: int) -> list[Change]:
    """A lesson keeps its serial, and so its place in the counts, if only its votes have changed."""
    changes = [Change(identity, old[identity], None) for identity in old if identity not in new]
    for identity, lesson in new.items():
        before = old.get(identity)
        if lesson is not before:
            own = serial + len(changes) + 1
            if before and (before.label, before.tokens) == (lesson.label, lesson.tokens):
                own = before.serial
            changes.append(Change(identity, before, replace(lesson, serial=own)))
    return changes


def _counted(head: Head, changes: list[Change], is_pruning: bool) -> Head:
    messages, dropped = list(head.messages), list(head.dropped)
    size, former_identities = head.lesson_bytes, head.former_identities
    for _, old, new in changes:
        for lesson, sign in ((old, -1), (new, 1)):
            if lesson:
                size += sign * stored_size(lesson)
                former_identities += sign * (lesson.identity_version == 1)
                if lesson.label is not None:
                    messages[lesson.label] += sign
        if is_pruning and old and old.current_votes:
            dropped[best_vote(old).basis] += 1
    return head._replace(
        serial=head.serial + len(changes),
        messages=(messages[0], messages[1]),
        lesson_bytes=size,
        former_identities=former_identities,
        dropped=tuple(dropped),
    )


def _for_journal(change: Change, is_pruning: bool) -> Change:
    """A local copy needs the old lesson only to take it out of the counts."""
    _, old, new = change
    if not old:
        return change
    is_kept = is_pruning or (new and new.serial == old.serial)
    return change._replace(old=replace(old, votes=(), tokens=b"" if is_kept else old.tokens))


def batches[T](items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]
