"""A process's copy of the counts, which follows the store's journal.

Scoring reads only this, so it needs no round trip and goes on while the store is away.
"""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from bayesmilter.bayes.model import Model
from bayesmilter.model.head import Head, Position
from bayesmilter.model.reading import (
    JournalGapError,
    Lessons,
    fit_lessons,
    journal,
    read_head,
    read_lessons,
)
from bayesmilter.model.shared_counts import Loaded, load_private, load_shared
from bayesmilter.store.contract import Store

_ATTEMPTS = 5
_MOST_UNSHARED_TOKENS = 100_000


class LocalCopy:
    """One thread may refresh it while others read `model`, holding `lock`.

    `check` sees each head before the copy moves to it, and can refuse it by raising `StoreError`.
    """

    def __init__(
        self,
        store: Store,
        check: Callable[[Head], None] = lambda _: None,
        shared_file: Path | None = None,
    ) -> None:
        self._shared_file = shared_file
        self._loaded_snapshot = 0
        self.store = store
        self.lock = threading.Lock()
        self.model: Model | None = None
        self.position = Position()
        self.head = Head()
        self.is_brief = False  # set by a process that will judge only a few messages
        self.loads = 0
        self.fitted_here = False  # because the snapshot or the journal is missing or corrupt
        self._check = check
        self._is_stand_in = False

    def refresh(self) -> Model:
        """Raises `StoreError` if the store cannot be read. The copy is then old, but whole."""
        try:
            changed = self._advance_to(self._head()).counts.changed_tokens
        except JournalGapError:
            self._load()
        else:
            is_newer = self.head.snapshot_number > self._loaded_snapshot
            if self._shared_file and is_newer and changed > _MOST_UNSHARED_TOKENS:
                self._load()
        assert self.model is not None
        return self.model

    def with_lessons(self) -> tuple[Model, Lessons]:
        """The counts and all lessons, as of one moment."""
        for _ in range(_ATTEMPTS):
            self.refresh()
            head, lessons = self._lessons()
            with contextlib.suppress(JournalGapError):
                return self._advance_to(head), lessons
        raise JournalGapError

    def adopt(self, model: Model, head: Head, fitted_here: bool = False) -> None:
        """`model` must be the counts as of `head`."""
        with self.lock:
            self.model, self.position, self.head = model, head.position, head
            self.fitted_here, self._is_stand_in = fitted_here, False

    def stand_in(self, model: Model) -> None:
        """Score from `model` until the store can be read."""
        with self.lock:
            if self.model is None:
                self.model, self._is_stand_in = model, True

    def _head(self) -> Head:
        _, head = read_head(self.store)
        self._check(head)
        return head

    def _lessons(self) -> tuple[Head, Lessons]:
        head, lessons = read_lessons(self.store)
        self._check(head)
        return head, lessons

    def _advance_to(self, head: Head) -> Model:
        """Raises `JournalGapError` if only a reload can get there."""
        if self.model is None or self._is_stand_in or head.lineage != self.head.lineage:
            raise JournalGapError
        self._follow(self.model, self.position, head)
        self.head = head
        return self.model

    def _load(self) -> None:
        self.loads += 1
        # A second try covers a refit that was published between the reads.
        for is_second in (False, True):
            before = self._head()
            if not before.generation:
                model, position = fit_lessons({}, before.settings), Position()
            elif loaded := self._snapshot(before, is_second):
                model, position = loaded
                self._loaded_snapshot = position.number
            else:
                break
            head = self._head()
            if head.lineage == before.lineage:
                try:
                    self._follow(model, position, head)
                except JournalGapError:
                    continue
                return self.adopt(model, head)
        head, lessons = self._lessons()
        return self.adopt(fit_lessons(lessons, head.settings), head, fitted_here=True)

    def _snapshot(self, head: Head, is_second_try: bool) -> Loaded | None:
        if self._shared_file:
            return load_shared(self._shared_file, self.store, head, is_suspect=is_second_try)
        return load_private(self.store, self.is_brief)

    def _follow(self, model: Model, start: Position, head: Head) -> None:
        for position, changes in journal(self.store, start, head.position):
            # A lesson that keeps its serial has had only its votes changed.
            pairs = [(a, b) for _, a, b in changes if not (a and b and a.serial == b.serial)]
            model.screen([new for _, new in pairs if new])
            for old, new in pairs:
                with self.lock:
                    if old:
                        model.unlearn(old)
                    if new and new.label is not None:
                        model.admit(new)
            if model is self.model:
                self.position = position
