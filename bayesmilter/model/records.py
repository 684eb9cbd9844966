"""Lessons and journal entries as bytes.

Each stored lesson states its own layout, identity version and tokens version. So a store can hold
old and new side by side, and an upgrade need not rewrite it.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

from bayesmilter.errors import StoreDamagedError, detect_corruption
from bayesmilter.frames import join_frames, split_frames
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.packed_tokens import is_valid_packing
from bayesmilter.model import format1
from bayesmilter.model.head import FORMAT, MAX_SERIAL

# The votes' length, identity version, tokens version, label, layout and serial. The votes and the
# packed tokens follow. In format 1 the layout's byte is the top of the serial, and so is 0.
_LESSON = struct.Struct("<IBBbBQ")
_LAYOUT_AT = 7
# The time, label, basis, whether it is held, and the length of "person\nsource", which follows.
_VOTE = struct.Struct("<IbB?H")
_NO_LABEL = -1
_LABELS = (HAM, SPAM, None)


def encode_lesson(lesson: Lesson) -> bytes:
    votes = _encode_votes(lesson.votes)
    label = _NO_LABEL if lesson.label is None else lesson.label
    versions = lesson.identity_version, lesson.tokens_version
    return _LESSON.pack(len(votes), *versions, label, FORMAT, lesson.serial) + votes + lesson.tokens


def decode_lesson(identity: bytes, stored: bytes) -> Lesson:
    """Raises `StoreDamagedError` if `stored` is corrupt."""
    try:
        lesson = _decode_fields(identity, stored)
        if (
            lesson.label in _LABELS
            and lesson.serial < MAX_SERIAL
            and stored[_LAYOUT_AT] <= FORMAT
            and is_valid_packing(lesson.tokens)
        ):
            return lesson
    except ValueError, IndexError, struct.error:
        pass
    raise StoreDamagedError("a corrupt trained message")


def get_versions(stored: bytes) -> dict[str, int]:
    """Return the versions that a training example states, keyed as in the store's metadata."""
    if len(stored) < _LESSON.size or not stored[_LAYOUT_AT]:
        return {}
    _, identity_version, tokens_version, _, layout, _ = _LESSON.unpack_from(stored)
    return {"format": layout, "identity": identity_version, "tokens": tokens_version}


def _decode_fields(identity: bytes, stored: bytes) -> Lesson:
    if not stored[_LAYOUT_AT]:
        return format1.decode_lesson(identity, stored)
    length, *versions, label, _, serial = _LESSON.unpack_from(stored)
    end = _LESSON.size + length
    if end > len(stored):
        raise ValueError("the votes are truncated")
    votes = _decode_votes(stored[_LESSON.size : end])
    label = None if label == _NO_LABEL else label
    return Lesson(identity, stored[end:], votes, label, serial, *versions)


def stored_size(lesson: Lesson) -> int:
    """With an allowance for the key, the names and the allocator's rounding."""
    # Format 1 gave no room to the vote that a lesson overruled, and its totals must still add up.
    further_votes = sum(vote.source != format1.OVERRULED for vote in lesson.votes) - 1
    return len(lesson.tokens) * 9 // 8 + 128 + 48 * further_votes


@lru_cache(maxsize=64)  # a bulk run's lessons all have the same vote
def _encode_votes(votes: tuple[Vote, ...]) -> bytes:
    return b"".join(map(_encode_vote, votes))


def _encode_vote(vote: Vote) -> bytes:
    names = f"{vote.person}\n{vote.source}".encode()
    label = _NO_LABEL if vote.label is None else vote.label
    return _VOTE.pack(vote.time, label, vote.basis, vote.is_held, len(names)) + names


@lru_cache(maxsize=64)
def _decode_votes(stored: bytes) -> tuple[Vote, ...]:
    votes = []
    end = 0
    while end < len(stored):
        time, label, basis, is_held, length = _VOTE.unpack_from(stored, end)
        start = end + _VOTE.size
        end = start + length
        person, source = stored[start:end].decode().split("\n")
        label = None if label == _NO_LABEL else label
        if label not in _LABELS:
            raise ValueError(f"label {label} is unknown")
        votes.append(Vote(person, label, Basis(basis), source, time, is_held))
    return tuple(votes)


class Change(NamedTuple):
    identity: bytes
    old: Lesson | None
    new: Lesson | None


class Entry(NamedTuple):
    """One commit, as the journal holds it."""

    previous_stamp: str
    stamp: str
    changes: list[Change]

    @classmethod
    @detect_corruption("a corrupt journal entry")
    def decode(cls, stored: bytes) -> Entry:
        previous_stamp, stamp, *rest = split_frames(stored)
        changes = [
            Change(identity, *(decode_lesson(identity, each) if each else None for each in both))
            for identity, *both in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        ]
        return cls(previous_stamp.decode(), stamp.decode(), changes)

    def encode(self) -> bytes:
        pieces = [self.previous_stamp.encode(), self.stamp.encode()]
        for identity, *both in self.changes:
            pieces += identity, *(encode_lesson(each) if each else b"" for each in both)
        return join_frames(pieces)
