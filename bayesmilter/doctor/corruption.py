"""Find corrupt values in the store for `doctor`, and repair them for `rebuild`.

The metadata, the snapshot and the training examples are repaired by `model/recovery.py`.
"""

from collections.abc import Iterator
from itertools import batched, islice

import msgspec

from bayesmilter.errors import DataError, StoreDamagedError
from bayesmilter.history import entry as history_entries
from bayesmilter.imap.memory import AccountMemory
from bayesmilter.model import notices
from bayesmilter.model.audit import discrepancies
from bayesmilter.model.recovery import find_corrupt_examples, read_valid_head
from bayesmilter.people import facts, lists
from bayesmilter.site import Site
from bayesmilter.store.contract import Store
from bayesmilter.store.history_contract import EVERY_ROW, LAST_ID

_HISTORY_PAGE_SIZE = 1000
_CHECKED_HISTORY_ENTRIES = 20_000  # `doctor` reads only the newest; `rebuild` reads all


def find_corruption(site: Site) -> Iterator[str]:
    """Yield a sentence, with the remedy, for each kind of corrupt or inconsistent data."""
    store = site.store
    read_valid_head(store)  # refuses a later format, whose values would all look corrupt
    if keys := store.find_invalid_keys():
        raise StoreDamagedError(f"Redis keys of the wrong type ({', '.join(keys)})")
    newest_entries = islice(_scan_history(site), _CHECKED_HISTORY_ENTRIES)
    record_keys = list(_find_corrupt_user_records(store))
    list_count = sum(map(lists.is_list, record_keys))
    corrupt_counts = {
        "allow or block lists": list_count,
        "sender records": len(record_keys) - list_count,
        "IMAP state": len(_find_corrupt_imap_state(store)),
        "history entries": sum(not is_valid for _, is_valid in newest_entries),
        "trained messages": len(list(find_corrupt_examples(store.scan_lessons()))),
    }
    for kind, count in corrupt_counts.items():
        if count:
            yield str(StoreDamagedError(f"corrupt {kind} ({count})"))
    if not corrupt_counts["trained messages"]:
        yield from discrepancies(site.copy)
        if site.copy.fitted_here:
            yield notices.DAMAGED_MODEL


def repair_records(site: Site, accept_loss: bool) -> Iterator[str]:
    """Yield a sentence for each repair. The caller has checked that the format is not newer.

    Raises `DataError` for a corrupt list that has no saved copy, unless `accept_loss` is true.
    """
    store = site.store
    deleted_keys = store.delete_invalid_keys()
    for key in deleted_keys:
        yield f"deleted the Redis key {key}, which had the wrong type"
    yield from _repair_user_records(
        site, accept_loss, any(key.endswith("people") for key in deleted_keys)
    )
    if imap_state := _find_corrupt_imap_state(store):
        for account_key, stored in imap_state.items():
            store.put_note(account_key, stored, b"")
        yield f"reset the corrupt IMAP state of {len(imap_state)} accounts"
    if entry_ids := [entry_id for entry_id, is_valid in _scan_history(site) if not is_valid]:
        for page in batched(entry_ids, _HISTORY_PAGE_SIZE, strict=False):
            store.history.remove("entries", page)
        yield f"deleted {len(entry_ids)} corrupt history entries"


def _repair_user_records(site: Site, accept_loss: bool, is_key_deleted: bool) -> Iterator[str]:
    store = site.store
    corrupt = _find_corrupt_user_records(store)
    if not (corrupt or is_key_deleted):
        return
    restored_count = 0
    for key, saved in site.spare.read_people():
        is_lost = key in corrupt or (is_key_deleted and store.people([key]) == [b""])
        if is_lost and _is_valid_user_record(key, saved):
            restored_count += store.put_people({key: (corrupt.pop(key, b""), saved)})
    if restored_count:
        yield f"restored {restored_count} lists and sender records from the daemon's copy"
    if (list_count := sum(map(lists.is_list, corrupt))) and not accept_loss:
        raise DataError(
            f"{list_count} allow or block lists are corrupt; restore a dump with `bayesmilter "
            "restore --force FILE`, or delete them with `bayesmilter rebuild --accept-loss`"
        )
    for key, stored in corrupt.items():
        repaired = b"" if lists.is_list(key) else facts.drop_corrupt_facts(stored)
        store.put_people({key: (stored, repaired)})
    if corrupt:
        yield (
            f"deleted {list_count} corrupt lists, and the corrupt parts of "
            f"{len(corrupt) - list_count} sender records"
        )


def _find_corrupt_user_records(store: Store) -> dict[bytes, bytes]:
    records = store.scan_people()
    return {key: stored for key, stored in records if not _is_valid_user_record(key, stored)}


def _is_valid_user_record(key: bytes, stored: bytes) -> bool:
    if not lists.is_list(key):
        return facts.drop_corrupt_facts(stored) == stored
    try:
        lists.decode(stored)
    except StoreDamagedError:
        return False
    return True


def _find_corrupt_imap_state(store: Store) -> dict[bytes, bytes]:
    corrupt = {}
    for account_key, stored in store.scan_notes():
        try:
            msgspec.convert(msgspec.to_builtins(AccountMemory.decode(stored)), AccountMemory)
        except StoreDamagedError, msgspec.ValidationError:
            corrupt[account_key] = stored
    return corrupt


def _scan_history(site: Site) -> Iterator[tuple[int, bool]]:
    """Yield the ID of each history entry and whether it can be decoded, newest first."""
    end_id = LAST_ID
    while site.settings.history and (
        rows := site.store.history.newest("entries", [EVERY_ROW], range(end_id), _HISTORY_PAGE_SIZE)
    ):
        for entry_id, stored in rows:
            yield entry_id, history_entries.decode(stored) is not None
        end_id = rows[-1][0]
