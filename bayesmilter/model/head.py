"""The head: a small JSON record that describes the rest of a store. Every write replaces it."""

import json
import math
import os
import re
from functools import lru_cache
from typing import NamedTuple

import msgspec

from bayesmilter.bayes.model import METHODS
from bayesmilter.errors import ConfigError, detect_corruption
from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.message.identity import IDENTITY_VERSION
from bayesmilter.message.tokens import TOKENS_VERSION
from bayesmilter.settings import MAX_WORDS, SharedSettings

MAX_SERIAL = 1 << 56
FORMAT = 2  # of the layouts. A message's identity and its tokens have versions of their own.

_USUAL_LESSON_BYTES, _SAMPLE = 2100, 1000  # the guess counts as much as this many real lessons
_NEWEST = {"format": FORMAT, "identity": IDENTITY_VERSION, "tokens": TOKENS_VERSION}


class Position(NamedTuple):
    """A point in the journal. The stamp tells histories apart, as after a failover."""

    number: int = 0
    stamp: str = ""


class Burst(NamedTuple):
    """One person's held votes for one label."""

    person: str
    label: int
    votes: int
    since: int  # the time of the first


class Head(NamedTuple):
    format: int = FORMAT
    identity: int = IDENTITY_VERSION  # the newest version that a lesson may have
    tokens: int = TOKENS_VERSION  # likewise
    settings: SharedSettings = SharedSettings()

    epoch: str = ""  # new whenever the store starts afresh; empty before the first write
    number: int = 0  # of the last journal entry
    stamp: str = ""
    serial: int = 0  # of the last change to a lesson
    first_number: int = 1  # of the oldest journal entry kept

    messages: tuple[int, int] = (0, 0)  # by label
    lesson_bytes: int = 0
    former_identities: int = 0  # lessons that are still stored under identity version 1
    dropped: tuple[int, ...] = (0, 0, 0)  # lessons that the cap has cost, by `Basis`
    bursts: tuple[Burst, ...] = ()  # the largest, as of the last refit

    snapshot_number: int = 0
    snapshot_serial: int = 0
    snapshot_bytes: int = 0
    generation: str = ""  # new whenever the counts are built afresh from the lessons
    fitted_serial: int = 0
    fitted_messages: tuple[int, int] = (0, 0)
    fitted_tokens: int = 1  # the version, which also stands for the background that was counted

    lessons_before_loss: int = 0  # set when lessons are found lost, until someone deals with it
    replaced_at: float = 0  # when the contents were last restored, or a loss accepted

    @classmethod
    @lru_cache(maxsize=4)  # each head is read several times
    def decode(cls, stored: bytes) -> Head:
        """Raises `ConfigError` if a later release wrote it, or else `StoreDamagedError`."""
        if not stored:
            return cls()
        # Searched in the bytes, so that even truncated metadata of a later release is refused.
        for part in _NEWEST:
            if version := re.search(rb'"%s":\s*(\d{1,9})' % part.encode(), stored):
                check_version(part, int(version[1]))
        with detect_corruption("corrupt metadata"):
            values = dict.fromkeys(_NEWEST, 1) | json.loads(stored)
            head = msgspec.convert(tuple(cls(**values)), cls)
            head._check_ranges()
            if "epoch" not in values:
                raise KeyError("epoch")
        return head._replace(
            former_identities=head.lessons if head.identity == 1 else head.former_identities,
        )

    def _check_ranges(self) -> None:
        counters = [value for value in self if isinstance(value, int)]
        counters += *self.messages, *self.fitted_messages, *self.dropped
        if not (
            (self.epoch or not self.number)
            and all(abs(counter) < MAX_SERIAL for counter in counters)
            and min(self.number, self.serial, self.first_number, *self.messages) >= 0
            and len(self.dropped) == len(Basis)
            and all(
                burst.label in (HAM, SPAM) and 0 <= burst.since < 1 << 32 for burst in self.bursts
            )
            and self.settings.method in METHODS
            and 0 < self.settings.words <= MAX_WORDS
            and 0 < self.settings.max_megabytes < math.inf
        ):
            raise ValueError("a field is out of range")

    def encode(self) -> bytes:
        """Always in this release's versions, which shuts out the releases before it."""
        return json.dumps(self._asdict() | _NEWEST).encode()

    def with_settings(self, settings: SharedSettings) -> Head:
        """Counts that were made for another method, or number of words, are due for a refit."""
        is_same = settings.recipe == self.settings.recipe
        return self._replace(
            settings=settings, fitted_messages=self.fitted_messages if is_same else (0, 0)
        )

    @property
    def lessons(self) -> int:
        return sum(self.messages)

    @property
    def position(self) -> Position:
        return Position(self.number, self.stamp)

    @property
    def size(self) -> int:
        return self.lesson_bytes + self.snapshot_bytes

    @property
    def room_for_lessons(self) -> float:
        """About how many the cap allows, if they are like those that there are."""
        each = (self.size + _SAMPLE * _USUAL_LESSON_BYTES) / (self.lessons + _SAMPLE)
        return self.settings.max_bytes / each

    @property
    def lineage(self) -> tuple[str, str]:
        """While this stays the same, a copy of the counts can follow the journal."""
        return self.epoch, self.generation


def new_stamp() -> str:
    return os.urandom(8).hex()


def check_version(part: str, version: int) -> None:
    if version > (newest := _NEWEST[part]):
        raise ConfigError(
            f"the data has {part} {version} and this release reads up to {part} {newest}; "
            "upgrade bayesmilter"
        )
