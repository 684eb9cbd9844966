"""One indexed copy of the store's snapshot in a file, which all of a host's processes map.

The first process that needs a snapshot fetches and indexes it. The others wait for that, judging
meanwhile from the counts that they have. What each learns later lies on top, in its own memory.
"""

import logging
import mmap
import struct
from pathlib import Path

import numpy as np

from bayesmilter.bayes.counts import Counts
from bayesmilter.bayes.model import Model
from bayesmilter.errors import CannotWriteError, StoreDamagedError
from bayesmilter.files import turn_at, written_whole
from bayesmilter.frames import split_frames, write_frames
from bayesmilter.model.head import Head, Position
from bayesmilter.model.snapshot import decode_snapshot, encode_snapshot
from bayesmilter.store.contract import Store

log = logging.getLogger(__name__)

Loaded = tuple[Model, Position]


def load_shared(path: Path, store: Store, head: Head, is_suspect: bool) -> Loaded | None:
    """The snapshot that `head` names, or a later one. None if the store has none."""
    name = f"{head.lineage} {head.snapshot_number} {head.snapshot_serial}".encode()
    try:
        with turn_at(path):
            if not is_suspect and (loaded := _mapped(path, name)):
                return loaded
            if not (loaded := load_private(store)):
                return None
            model, position = loaded
            index, model.counts = model.counts.as_index(), Counts.empty(model.method.columns)
            with written_whole(path, is_cache=True) as file:  # arrays first, for their alignment
                write_frames(
                    file, [*(a.data for a in index), encode_snapshot(model, position), name]
                )
            return _mapped(path, name)
    except (OSError, CannotWriteError) as error:
        log.warning("this process keeps a copy of the counts of its own: %s", error)
        return load_private(store)


def load_private(store: Store, is_brief: bool = False) -> Loaded | None:
    """Return None if the snapshot is missing or corrupt."""
    try:
        model, position = decode_snapshot(store.snapshot())
    except StoreDamagedError:
        return None
    if not is_brief:
        model.counts.index()
    return model, position


def _mapped(path: Path, name: bytes) -> Loaded | None:
    try:
        with open(path, "rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        *index, rest, own_name = split_frames(mapped)
        if own_name != name:
            return None
        model, position = decode_snapshot(bytes(rest))
    except FileNotFoundError, ValueError, struct.error, StoreDamagedError:
        return None
    model.counts = Counts.on_index(*(np.frombuffer(each, np.uint32) for each in index))
    return model, position
