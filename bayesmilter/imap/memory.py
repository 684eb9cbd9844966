"""What the watcher remembers of one account. It is kept in the store, and holds no mail text."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from bayesmilter.errors import detect_corruption
from bayesmilter.lesson import Lesson
from bayesmilter.message import mime
from bayesmilter.message.fields import header_text

MAX_SIGHTINGS = 10_000

# Older mail is told from a delivery by its date, unless a client uploads it without one.
_DELIVERIES_SECONDS = 3600
_LEAST_DELIVERIES = 100

# Format 1's notes lack this byte. Its watcher cannot read a note that has it, and so leaves that
# account alone: it would not know our identities, and would pass over rescues.
_FORMAT_2 = b"\2"


class Sighting(NamedTuple):
    """A message that has been in Junk."""

    in_junk: bool  # or else rescued since
    sweep: int  # when it was seen to arrive
    subject: int  # a hash, to tell from a header that a message is not this one
    delivery: int  # a hash of the latest Received field, or 0

    @property
    def mark(self) -> str:
        """Stands for this delivery of this message."""
        return f"{self.subject ^ self.delivery:x}"


class Twin(NamedTuple):
    """The other of two copies that turned up together, one of them in Junk.

    A server delivered both, or a client is halfway through a move. It was a move to this copy if
    the first one goes soon.
    """

    folder: str  # by `digest`
    uid: int
    until: float


@dataclass
class Unseen:
    """Messages that came and went between two sweeps, and so may turn up elsewhere."""

    now: int = 0
    before: int = 0  # a move in the middle of a sweep shows its other end only in the next

    def next_sweep(self) -> None:
        self.now, self.before = 0, max(self.now, 0)

    def claim(self) -> bool:
        """Account for one of them, if there is one."""
        if self.before > 0:
            self.before -= 1
        elif self.now > 0:
            self.now -= 1
        else:
            return False
        return True


@dataclass
class FolderMemory:
    validity: int
    next_uid: int  # messages below this have been queued or passed over
    changes: int = 0
    messages: int = 0
    arrivals: list[int] = field(default_factory=list)  # UIDs still to look at in this sweep
    is_recount: bool = False  # these arrivals may be old mail under new UIDs
    backlog: list[int] = field(default_factory=list)  # UIDs to learn as they lie
    keywords: dict[str, list[int]] = field(default_factory=dict)
    confirm_from: int = 1
    read_since: dict[str, float] = field(default_factory=dict)  # by UID; 0 once it is confirmed
    looked_at: float = 0  # when `next_uid` was last known to be true
    arrived_after: float = 0  # the same for the sweep before, or 0 if there was none
    twins: dict[str, Twin] = field(default_factory=dict)  # by UID
    moved: list[int] = field(default_factory=list)  # UIDs whose twin has gone
    sent: list[int] = field(default_factory=list)  # UIDs whose recipients are still to be noted
    sent_below: int = 0  # those below this have been queued

    def __post_init__(self) -> None:
        self.twins = {uid: Twin(*twin) for uid, twin in self.twins.items()}


@dataclass
class AccountMemory:
    sweep: int = 0
    unseen_in_junk: Unseen = field(default_factory=Unseen)
    unseen_in_mail: Unseen = field(default_factory=Unseen)
    spam_allowance: int = 0  # what is left of `first_contact_limit` for Junk
    folders: dict[str, FolderMemory] = field(default_factory=dict)  # by `digest` of the name
    sightings: dict[str, Sighting] = field(default_factory=dict)  # by `key_of`, oldest first
    deliveries: dict[str, int] = field(default_factory=dict)  # outside Junk: `mark` to time seen
    filed: dict[str, Twin] = field(default_factory=dict)  # this sweep's deliveries to Junk, by mark

    @classmethod
    @detect_corruption("corrupt IMAP state")
    def decode(cls, note: bytes) -> AccountMemory:
        if not note:
            return cls()
        counters, folders, sightings, *more = json.loads(
            zlib.decompress(note.removeprefix(_FORMAT_2))
        )
        sweep, in_junk, in_junk_before, allowance = counters
        in_mail, deliveries, filed = more or ([], {}, {})  # format 1 has none of these
        return cls(
            sweep,
            Unseen(in_junk, in_junk_before),
            Unseen(*in_mail),
            allowance,
            {key: FolderMemory(**folder) for key, folder in folders.items()},
            {identity: Sighting(*sighting) for identity, sighting in sightings},
            deliveries,
            {mark: Twin(*twin) for mark, twin in filed.items()},
        )

    def encode(self) -> bytes:
        parts = [
            [self.sweep, *astuple(self.unseen_in_junk), self.spam_allowance],
            {key: vars(folder) for key, folder in self.folders.items()},
            list(self.sightings.items())[-MAX_SIGHTINGS:],
            astuple(self.unseen_in_mail),
            self._recent_deliveries(),
            self.filed,
        ]
        return _FORMAT_2 + zlib.compress(json.dumps(parts).encode(), 1)

    def _recent_deliveries(self) -> dict[str, int]:
        earliest = max(self.deliveries.values(), default=0) - _DELIVERIES_SECONDS
        count = max(sum(at >= earliest for at in self.deliveries.values()), _LEAST_DELIVERIES)
        return dict(list(self.deliveries.items())[-min(count, MAX_SIGHTINGS) :])

    def keep_only(self, names: Iterable[str]) -> None:
        present = set(map(digest, names))
        self.folders = {key: folder for key, folder in self.folders.items() if key in present}

    def next_sweep(self) -> None:
        self.sweep += 1
        self.unseen_in_junk.next_sweep()
        self.unseen_in_mail.next_sweep()
        self.filed = {}

    def key_of(self, lesson: Lesson) -> str:
        """It may have been seen by format 1's watcher, or by its header alone."""
        earlier = lesson.former_identity[:8].hex(), header_key(lesson.header)
        return next((key for key in earlier if key in self.sightings), lesson.identity[:8].hex())

    def sight(self, identity: str, sighting: Sighting) -> None:
        self.sightings.pop(identity, None)
        self.sightings[identity] = sighting


def header_key(header: bytes) -> str:
    """For a message whose body was not fetched. A client's rewriting leaves these fields alone."""
    fields = mime.parse(header).headers
    named = mime.first(fields, "message-id") or mime.first(fields, "date")
    return digest("".join((named + header_text(mime.first(fields, "subject"))).split()))


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
