"""Dump files: everything in a store but its history, with a checksum. Neither way holds one whole.

A dump is a magic line, the head, the sections and a SHA-256. In format 2 each section has its name
before it, and a table may come in several sections. Format 1 has the first three, unnamed.
"""

import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import IO

from bayesmilter.errors import BayesmilterError, DataError, StoreError, UsageError
from bayesmilter.frames import frames_in, join_frames, read_at, split_frames
from bayesmilter.model.head import Head, new_stamp
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.records import encode_lesson
from bayesmilter.model.snapshot import encode_snapshot
from bayesmilter.model.writing import Writer, with_first_settings
from bayesmilter.people import lists
from bayesmilter.spill import spilled
from bayesmilter.store.contract import Contents, Pairs

MAGIC = b"bayesmilter dump\n"

_CHECKSUM_BYTES = 32
_MOST_HEAD_BYTES = 1 << 16
_SECTIONS = (b"snapshot", b"lessons", b"notes", b"people")
_ROWS_IN_A_SECTION = 200
_PIECE_BYTES = 1 << 20


def dump(writer: Writer, copy: LocalCopy) -> tuple[Head, Iterator[bytes]]:
    """Changes nothing in the store, and has read all of it before the first piece comes."""
    # Notes first: one older than the lessons only repeats work, and a newer one would skip some.
    notes = spilled(copy.store.scan_notes())
    people = spilled(copy.store.scan_people())
    for key in filter(lists.is_list, people):
        lists.decode(people[key])  # a corrupt list must not replace the last good backup
    model, lessons = copy.with_lessons()
    snapshot = encode_snapshot(model, copy.position, compress=True)
    head = copy.head
    if head.format == 1:
        head = with_first_settings(head, snapshot, writer.stated)
    encoded = ((identity, encode_lesson(lesson)) for identity, lesson in lessons.items())
    tables = map(_sections, _SECTIONS[1:], (encoded, notes.items(), people.items()), strict=True)
    start = MAGIC, join_frames([head.encode(), _SECTIONS[0], snapshot])
    return head, _with_checksum(chain(start, chain.from_iterable(tables)))


def _sections(name: bytes, table: Pairs) -> Iterator[bytes]:
    rows = iter(table)
    while some := list(islice(rows, _ROWS_IN_A_SECTION)):
        yield join_frames([name, join_frames(chain.from_iterable(some))])


def _with_checksum(pieces: Iterable[bytes]) -> Iterator[bytes]:
    checksum = sha256()
    for piece in pieces:
        checksum.update(piece)
        yield piece
    yield checksum.digest()


def head_of(path: Path) -> Head:
    """The head of the dump in this file, or an empty one if it holds none."""
    try:
        with open(path, "rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return Head.decode(next(split_frames(file.read(_MOST_HEAD_BYTES)), b""))
    except OSError, ValueError, struct.error, BayesmilterError:
        pass
    return Head()


def restore(writer: Writer, file: IO[bytes], overwrite: bool) -> Head:
    """The store is untouched unless the whole dump is sound. The file must allow seeking."""
    frames = frames_in(file, _checked_body(file))
    head = Head.decode(read_at(file, next(frames)))
    names = _SECTIONS[:3] if head.format == 1 else (read_at(file, each) for each in frames)
    sections = defaultdict(list)
    for name, place in zip(names, frames, strict=True):
        sections[name].append(place)
    snapshot = b"".join(read_at(file, place) for place in sections[_SECTIONS[0]])
    head = head._replace(snapshot_bytes=len(snapshot))
    if head.format == 1:
        head = with_first_settings(head, snapshot, writer.stated)
    store = writer.store
    if overwrite:
        store.delete_invalid_keys()
    expected = store.head()
    if store.has_lessons() and not overwrite:
        raise UsageError(f"the store at {store.name} is already trained; add --force to replace it")
    if not overwrite and any(store.scan_people(lists.LETTER)):
        raise UsageError(
            f"the store at {store.name} has allow or block lists; --force replaces them"
        )
    head = head._replace(
        epoch=new_stamp(),
        generation=new_stamp(),
        first_number=head.number + 1,
        snapshot_number=head.number,
        snapshot_serial=head.serial,
        lessons_before_loss=0,
        replaced_at=time.time(),
    )
    tables = (_table(file, sections[name]) for name in _SECTIONS[1:])
    if not store.replace(expected, Contents(head.encode(), snapshot, *tables)):
        raise StoreError("the store learned something during the restore; try again")
    return head


def _checked_body(file: IO[bytes]) -> range:
    if read_at(file, range(len(MAGIC))) != MAGIC:
        raise DataError("that is not a bayesmilter dump; make one with `bayesmilter dump`")
    end = max(file.seek(0, os.SEEK_END) - _CHECKSUM_BYTES, 0)
    checksum = sha256()
    for start in range(0, end, _PIECE_BYTES):
        checksum.update(read_at(file, range(start, min(start + _PIECE_BYTES, end))))
    if checksum.digest() != read_at(file, range(end, end + _CHECKSUM_BYTES)):
        raise DataError("the dump is truncated or damaged; copy it again")
    return range(len(MAGIC), end)


def _table(file: IO[bytes], sections: list[range]) -> Pairs:
    frames = (read_at(file, each) for section in sections for each in frames_in(file, section))
    return zip(frames, frames, strict=True)
