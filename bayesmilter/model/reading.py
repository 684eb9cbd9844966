"""Consistent views of a store that others are writing to."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from bayesmilter.background.lessons import background
from bayesmilter.bayes.fitting import fit
from bayesmilter.bayes.model import METHODS, Model
from bayesmilter.errors import StoreDamagedError, StoreError, StoreLossError
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.model.head import Head, Position
from bayesmilter.model.records import Change, Entry, decode_lesson, encode_lesson
from bayesmilter.settings import SharedSettings
from bayesmilter.spill import Spill
from bayesmilter.store.contract import Store

Lessons = MutableMapping[bytes, Lesson]  # by identity

_ATTEMPTS = 5
_OF_ONE_LABEL = 100


class JournalGapError(StoreError):
    """The journal does not lead on from here: it was trimmed, or the store went back in time."""

    def __init__(self) -> None:
        super().__init__("the store changed while it was being read; try again")


def read_head(store: Store) -> tuple[bytes, Head]:
    """The head as stored, which a writer must quote, and decoded."""
    stored = store.head()
    if not stored and store.has_lessons() and not (stored := store.head()):
        raise StoreDamagedError("trained messages but no metadata, as after an eviction")
    return stored, Head.decode(stored)


def read_entry(store: Store, number: int) -> Entry | None:
    """Return None if the journal entry is missing or corrupt."""
    try:
        return Entry.decode(stored) if (stored := store.entry(number)) else None
    except StoreDamagedError:
        return None


def journal(
    store: Store, start: Position, end: Position
) -> Iterator[tuple[Position, list[Change]]]:
    position = start
    while position.number < end.number:
        entry = read_entry(store, position.number + 1)
        if entry is None or entry.previous_stamp != position.stamp:
            break
        position = Position(position.number + 1, entry.stamp)
        yield position, entry.changes
    if position != end:
        raise JournalGapError


def read_lessons(store: Store) -> tuple[Head, Lessons]:
    """All lessons, exactly as they stood at the head returned. Most of a large store's lie on disk.

    Raises `StoreLossError` if the head counts more, as after Redis has evicted them.
    """
    for _ in range(_ATTEMPTS):
        _, before = read_head(store)
        lessons = Spill(decode_lesson, encode_lesson).load(store.scan_lessons())
        try:
            head = catch_up(store, lessons, before)
        except JournalGapError:
            continue
        if (left := sum(each.label is not None for each in lessons.values())) < head.lessons:
            raise StoreLossError(head.lessons, left)
        return head, lessons
    raise JournalGapError


def check_not_evicted(store: Store, head: Head) -> None:
    """A quick test for the loss that `read_lessons` would find."""
    if head.lessons and not store.has_lessons():
        read_lessons(store)  # as they may have been forgotten since `head` was read


def catch_up(store: Store, lessons: Lessons, since: Head) -> Head:
    """Bring `lessons` up to the head returned."""
    _, head = read_head(store)
    if head.epoch != since.epoch and since.epoch:
        raise JournalGapError
    for _, changes in journal(store, since.position, head.position):
        for identity, _, new in changes:
            lessons.pop(identity, None)
            if new:
                lessons[identity] = new
    return head


class Shuffled(Sequence[Lesson]):
    """An identity is a hash, so their order is a shuffle, and the same one every time."""

    def __init__(self, lessons: Mapping[bytes, Lesson], identities: Iterable[bytes]) -> None:
        self._lessons = lessons
        self._identities = sorted(identities)

    def __len__(self) -> int:
        return len(self._identities)

    def __getitem__(self, place: Any) -> Any:
        return self._lessons[self._identities[place]]

    def __iter__(self) -> Iterator[Lesson]:
        return map(self._lessons.__getitem__, self._identities)


def fit_lessons(lessons: Lessons, settings: SharedSettings) -> Model:
    by_label: dict[int | None, list[bytes]] = {HAM: [], SPAM: [], None: []}
    for identity, lesson in lessons.items():
        by_label[lesson.label].append(identity)
    counted = Shuffled(lessons, by_label[HAM] + by_label[SPAM])
    method = METHODS[settings.method](settings.words)
    if not method.depends_on_order:
        return fit(counted, method)
    if by_label[HAM] and by_label[SPAM]:
        return fit(counted, method, background())
    # One label alone judges nothing, and the first lesson of the other brings a refit.
    model = fit([counted[place] for place in range(min(len(counted), _OF_ONE_LABEL))], method)
    for lesson in counted:
        model.enter(lesson)
    return model
