"""Derive a store's metadata and snapshot again from its training examples.

This is for a store whose metadata or examples are corrupt or missing.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from bayesmilter.errors import StoreDamagedError, StoreLossError
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.model.head import Head, check_version, new_stamp
from bayesmilter.model.losses import SERIOUS_LOSS_FRACTION
from bayesmilter.model.reading import JournalGapError, Lessons, fit_lessons, read_entry, read_head
from bayesmilter.model.records import decode_lesson, encode_lesson, get_versions, stored_size
from bayesmilter.model.snapshot import encode_snapshot
from bayesmilter.model.writing import Writer, with_first_settings
from bayesmilter.spill import Spill, spilled
from bayesmilter.store.contract import Contents, Pairs, Store

_ATTEMPTS = 3
_MAX_PLAUSIBLE_VERSION = 15  # a higher one is corruption, not a later release


def find_corrupt_examples(stored_examples: Pairs) -> Iterator[bytes]:
    """Yield the fingerprint of each example that cannot be decoded."""
    for fingerprint, stored in stored_examples:
        try:
            decode_lesson(fingerprint, stored)
        except StoreDamagedError:
            yield fingerprint


def read_valid_head(store: Store) -> Head | None:
    """Return None if the metadata is corrupt or lost.

    Raises `ConfigError` if a later release wrote the metadata or, failing that, any example.
    """
    with contextlib.suppress(StoreDamagedError):
        return read_head(store)[1]
    with contextlib.suppress(StoreDamagedError):
        for _, stored in store.scan_lessons():
            versions = get_versions(stored)
            if all(0 < version <= _MAX_PLAUSIBLE_VERSION for version in versions.values()):
                for part, version in versions.items():
                    check_version(part, version)
    return None


def repair_model(writer: Writer, accept_loss: bool, saved_head: Head) -> None:
    """Without `accept_loss`, leave a consistent store alone, and never discard an example.

    `saved_head` is the daemon's copy, and replaces unreadable metadata. Raises `StoreLossError`
    if examples are lost and `accept_loss` is false.
    """
    store = writer.store
    has_valid_head = read_valid_head(store) is not None
    if has_valid_head and not (accept_loss or any(find_corrupt_examples(store.scan_lessons()))):
        return
    for _ in range(_ATTEMPTS):
        expected, valid_head = store.head(), read_valid_head(store)
        old_head = valid_head or saved_head
        stored_examples = spilled(store.scan_lessons())
        discarded_count = _recover_corrupt_examples(store, old_head, stored_examples)
        examples = Spill(decode_lesson, encode_lesson).load(stored_examples.items())
        head = _derive_head(examples, old_head)
        if not accept_loss:
            tolerance = 0 if valid_head else SERIOUS_LOSS_FRACTION  # `saved_head` may be stale
            if discarded_count or head.lessons < (1 - tolerance) * old_head.lessons:
                previous_count = max(old_head.lessons, head.lessons + discarded_count)
                raise StoreLossError(previous_count, head.lessons)
            head = head._replace(lessons_before_loss=old_head.lessons_before_loss)
        if not old_head.epoch or old_head.format == 1:
            old_snapshot = store.snapshot()
            head = head._replace(snapshot_bytes=len(old_snapshot))
            head = with_first_settings(head, old_snapshot, writer.stated)
        # Without a snapshot, running daemons would pass mail as untrained until the next refit.
        model = fit_lessons(examples, head.settings)
        snapshot = encode_snapshot(model, head.position, compress=True)
        head = head._replace(snapshot_bytes=len(snapshot))
        tables = stored_examples, spilled(store.scan_notes()), spilled(store.scan_people())
        contents = Contents(head.encode(), snapshot, *(table.items() for table in tables))
        if store.replace(expected, contents):
            return
    raise JournalGapError


def _recover_corrupt_examples(store: Store, head: Head, stored_examples: Spill[bytes]) -> int:
    """Replace each corrupt example by its copy in the journal. Return how many had none."""
    corrupt = set(find_corrupt_examples(stored_examples.items()))
    for number in range(head.number, head.first_number - 1, -1):
        if not corrupt or not (entry := read_entry(store, number)):
            break
        for fingerprint, _, example in entry.changes:
            if example and fingerprint in corrupt:
                stored_examples[fingerprint] = encode_lesson(example)
                corrupt.remove(fingerprint)
    for fingerprint in corrupt:
        del stored_examples[fingerprint]
    return len(corrupt)


def _derive_head(examples: Lessons, old_head: Head) -> Head:
    label_counts, serial, size, v1_count = Counter[int | None](), 0, 0, 0
    for example in examples.values():
        label_counts[example.label] += 1
        serial, size = max(serial, example.serial), size + stored_size(example)
        v1_count += example.identity_version == 1
    return Head(
        settings=old_head.settings,
        epoch=new_stamp(),
        stamp=new_stamp(),
        serial=serial,
        messages=(label_counts[HAM], label_counts[SPAM]),
        lesson_bytes=size,
        former_identities=v1_count,
        dropped=old_head.dropped,
        snapshot_serial=serial,
        generation=new_stamp(),
        replaced_at=time.time(),
    )
