"""The messages that have killed a process. The supervisor writes this, and its children read it.

Every message that was being parsed when a process died becomes a suspect. A suspect is parsed in
isolation from then on, so a second death is its own doing, and quarantines it.
"""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from bayesmilter import VERSION
from bayesmilter.daemon.shared_value import SharedValue
from bayesmilter.errors import CannotWriteError
from bayesmilter.files import write_whole

log = logging.getLogger(__name__)

FILE_NAME = "quarantine.json"

_MAX_ENTRIES = 1000  # of each kind
_RETENTION_SECONDS = 7 * 86400  # longer than Postfix's maximal_queue_lifetime of 5 days


class ParseCall(NamedTuple):
    """The messages that one thread is parsing."""

    started_at: float  # monotonic
    keys: list[int]
    suspect_name: str  # empty unless this is one suspect, parsed in isolation


class Entry(msgspec.Struct):
    name: str
    time: float


class Entries(msgspec.Struct):
    """By message key, oldest first."""

    version: str = VERSION
    suspects: dict[int, float] = {}  # the time of the death
    quarantined: dict[int, Entry] = {}


class Quarantine:
    """The file outlasts a restart. The shared memory works without it, as on a full disk."""

    def __init__(self) -> None:
        self._shared = SharedValue(Entries, Entries())
        self._path: Path | None = None

    def get_entries(self) -> Entries:
        return self._shared.read()

    def load_entries(self, state_directory: Path) -> None:
        """Replace the entries by the file's. Another release's are dropped, and so retried."""
        self._path = state_directory / FILE_NAME
        entries = Entries()
        try:
            entries = msgspec.json.decode(self._path.read_bytes(), type=Entries)
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            log.warning("ignoring %s: %s", self._path, error)
        self._shared.write(entries if entries.version == VERSION else Entries())

    def record_death(self, calls: Iterable[ParseCall]) -> None:
        """Record that a process died during `calls`."""
        entries, now = self.get_entries(), time.time()
        suspects, quarantined = dict(entries.suspects), dict(entries.quarantined)
        for call in calls:
            if call.suspect_name:
                quarantined[call.keys[0]] = Entry(call.suspect_name, now)
            else:
                suspects |= dict.fromkeys(call.keys, now)
        self._save_entries(suspects, quarantined)

    def expire_entries(self) -> None:
        entries, cutoff = self.get_entries(), time.time() - _RETENTION_SECONDS
        retained = {key: entry for key, entry in entries.quarantined.items() if entry.time > cutoff}
        if len(retained) < len(entries.quarantined):
            self._save_entries(entries.suspects, retained)

    def _save_entries(self, suspects: dict[int, float], quarantined: dict[int, Entry]) -> None:
        entries = Entries(VERSION, _keep_newest(suspects), _keep_newest(quarantined))
        self._shared.write(entries)
        try:
            if self._path:
                write_whole(self._path, msgspec.json.encode(entries))
        except CannotWriteError as error:
            log.warning("the quarantine will not outlast a reload or a restart: %s", error)


def _keep_newest[T](entries: dict[int, T]) -> dict[int, T]:
    return dict(list(entries.items())[-_MAX_ENTRIES:])
