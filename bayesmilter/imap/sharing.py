"""Share the accounts between the daemons that use one store.

Each daemon tells the store which accounts it can read. An account belongs to the one of those whose
name ranks first for it, so a daemon that comes or goes moves only its own share. Where two disagree
for a moment, an account is watched twice, which does no harm.
"""

import json
import os
import socket
from collections.abc import Iterable, Mapping
from hashlib import blake2b

from bayesmilter.frames import join_frames, split_frames
from bayesmilter.settings import ImapSettings, Settings
from bayesmilter.store.contract import Store

BEAT_SECONDS = 2.0
_SILENT_SECONDS = 10  # after which a daemon's accounts go to the others
_KEY_BYTES = 8

States = dict[str, tuple[str, str]]  # by user, as in `TableProgress`


def account_key(table: ImapSettings, user: str) -> bytes:
    return _digest(f"{table.host.lower()} {user}".encode(errors="replace"))


class Sharing:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        # The same after a restart, so that a daemon does not wait for its former self to expire.
        place = socket.gethostname(), settings.store.state_folder, settings.file
        self._name = _digest(os.fsencode(repr(place)))
        self._offers: Mapping[bytes, bytes] = {}
        self._of_others: frozenset[bytes] = frozenset()

    def of_others(self, readable: Iterable[bytes], states: States) -> frozenset[bytes]:
        """Say that this daemon lives, and learn the keys of the accounts that it should leave."""
        told = join_frames([b"".join(readable), json.dumps(states).encode()])
        daemons = self._store.announce(self._name, told, _SILENT_SECONDS)
        offers = {name: next(split_frames(daemons[name])) for name in daemons if name != self._name}
        if offers != self._offers:
            self._offers = offers
            self._of_others = frozenset(
                key
                for name, offer in offers.items()
                for key in (offer[at : at + _KEY_BYTES] for at in range(0, len(offer), _KEY_BYTES))
                if _digest(name + key) > _digest(self._name + key)
            )
        return self._of_others


def watched_accounts(store: Store) -> States:
    """By all daemons. Where several have tried an account, one that works speaks for it."""
    told = (json.loads([*split_frames(each)][1]) for each in store.announcements().values())
    pairs = [(user, (state, problem)) for own in told for user, (state, problem) in own.items()]
    return dict(sorted(pairs, key=lambda pair: pair[1][0] != "failing"))


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=_KEY_BYTES).digest()
