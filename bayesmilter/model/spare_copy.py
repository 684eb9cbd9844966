"""The last good counts, head and people's records, on local disk.

A worker judges from the counts if it starts while the store is away or has lost its lessons. The
head shows such a loss even when the daemon was down as it happened.
"""

import contextlib
import logging
import struct
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path

from bayesmilter.errors import BayesmilterError
from bayesmilter.files import turn_at, write_whole
from bayesmilter.model.head import Head
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.losses import LossWatch
from bayesmilter.model.snapshot import decode_snapshot, encode_snapshot
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.settings import StoreSettings
from bayesmilter.store.contract import Store

log = logging.getLogger(__name__)

# RuntimeError is for a user with no home, and so no state folder.
_UNREADABLE = (OSError, RuntimeError, ValueError, struct.error, BayesmilterError)


class SpareCopy:
    def __init__(self, store: Store, settings: StoreSettings) -> None:
        self._store = store
        self._settings = settings
        self._name = blake2b(f"{store.name} {settings.prefix}".encode(), digest_size=8).hexdigest()
        self._saved = Head()

    @property
    def _counts(self) -> Path:
        return self._settings.state_folder / f"counts-1-{self._name}"  # 1 is the snapshot's layout

    @property
    def _head(self) -> Path:
        return self._settings.state_folder / f"head-{self._name}"

    @property
    def _people(self) -> Path:
        return self._settings.state_folder / f"people-{self._name}"

    def head(self) -> Head:
        """Empty if nothing was saved. Format 1's daemon saved only the counts."""
        try:
            if self._head.exists():
                return Head.decode(self._head.read_bytes())
            ham, spam = decode_snapshot(self._counts.read_bytes())[0].totals.messages
        except _UNREADABLE:
            return Head()
        return Head(messages=(ham, spam))

    def guarded_copy(self) -> LocalCopy:
        """A copy that refuses to follow the store into a serious loss."""
        return LocalCopy(self._store, LossWatch(self.head()).check)

    def shared_copies(self, is_guarded: bool) -> tuple[LocalCopy, PeopleCopy]:
        """For the daemon's processes, which keep one set of files between them."""
        check = LossWatch(self.head()).check if is_guarded else lambda _: None
        try:
            index, people = self._settings.state_folder / f"index-{self._name}", self._people
        except RuntimeError:
            return LocalCopy(self._store, check), PeopleCopy(self._store)
        return LocalCopy(self._store, check, index), PeopleCopy(self._store, people)

    def stand_in(self, copy: LocalCopy, people: PeopleCopy) -> None:
        """Give what was saved, if anything was, to copies that have nothing."""
        with contextlib.suppress(*_UNREADABLE):
            people.stand_in(self._people)
        try:
            model, _ = decode_snapshot(self._counts.read_bytes())
        except _UNREADABLE:
            return
        copy.stand_in(model)

    def read_people(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the saved user records, or nothing if their file is unreadable."""
        people = PeopleCopy(self._store)
        with contextlib.suppress(*_UNREADABLE):
            people.stand_in(self._people)
        return people.items()

    def save(self, copy: LocalCopy) -> None:
        """The copy must be known to be good. The counts are saved only when the store saves its."""
        head, saved = copy.head, self._saved
        if copy.model is None or head == saved:
            return
        self._saved = head
        if (head.lineage, head.snapshot_number) != (saved.lineage, saved.snapshot_number):
            self._write(self._counts, encode_snapshot(copy.model, copy.position))
        self._write(self._head, head.encode())

    def save_people(self, people: PeopleCopy) -> None:
        with _logging_failure():
            people.save()

    def _write(self, path: Path, content: bytes) -> None:
        with _logging_failure(), turn_at(path):
            write_whole(path, content)


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, BayesmilterError) as error:
        log.warning("no spare copy is kept: %s", error)
