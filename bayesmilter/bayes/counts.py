"""A hash table from tokens to rows of whole-number counts, read and written many at a time."""

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmilter.message.words import Hashes

Rows = NDArray[np.int32]
Slots = NDArray[np.intp]

_SMALLEST = 1 << 12
_MAX_LOAD = 0.42  # cuckoo hashing fails from 0.5
_QUICK_GROWTH = 1 << 18  # a sparse table takes tokens faster, and this many cost little memory
_MAX_EVICTIONS = 200
_PAGE = 1 << 15  # tokens inserted at once, which bounds the memory that loading needs
_HASH_BITS = np.array(32, np.intp)
_FIRST_HOME = np.array(1, np.intp)
_ABSENT = 0  # a slot that is no token's home


class _Sorted:
    def __init__(self, hashes: Hashes, rows: NDArray[Any]) -> None:
        self._hashes, self._rows = hashes, rows

    def rows(self, hashes: Hashes) -> Rows:
        at = self._hashes[:-1].searchsorted(hashes)
        found: Rows = self._rows[at].astype(np.int32) * (self._hashes[at] == hashes)[:, None]
        return found

    def _filled(self) -> tuple[Hashes, Rows]:
        return self._hashes, self._rows


class Counts:
    """Cuckoo hashing: a token is in one of two slots, so a lookup needs no loop.

    Key 0 marks a free slot, so token 0 is never counted. The table may hold only the changes to a
    base that is never written: a snapshot's sorted arrays, or an index that processes share.
    """

    def __init__(self, hashes: Hashes, rows: NDArray[Any]) -> None:
        """`hashes` must be sorted. They are searched as they lie until `index` is called."""
        self._base: _Sorted | Counts | None = _Sorted(hashes, rows) if len(hashes) else None
        self._fill(hashes[:0], rows[:0], room=0)

    @classmethod
    def empty(cls, columns: int) -> Counts:
        return cls(np.empty(0, np.uint32), np.empty((0, columns), np.int32))

    @classmethod
    def on_index(cls, multipliers: Hashes, keys: Hashes, rows: Hashes) -> Counts:
        """With what `as_index` gave as its base, which is not copied."""
        table = rows.view(np.int32).reshape(len(keys), -1)
        counts, base = cls.empty(table.shape[1]), cls.empty(table.shape[1])
        base._adopt(multipliers.reshape(2, 1), keys, table)
        counts._base = base
        return counts

    def index(self) -> None:
        """Costs as much as a few hundred lookups, and makes each later one several times faster."""
        if (base := self._base) is not None:
            changes, (hashes, rows), self._base = self._filled(), base._filled(), None
            self._fill(hashes, rows, room=len(hashes) // 10)
            self.add(*changes)

    def as_index(self) -> list[NDArray[Any]]:
        self.index()
        return [self._multipliers, self._keys, self._rows]

    @property
    def changed_tokens(self) -> int:
        """How many lie on top of the base."""
        return 0 if self._base is None else self._used

    def __len__(self) -> int:
        return len(self.export()[0])

    def rows(self, hashes: Hashes) -> Rows:
        """Zeros for a token that was never counted."""
        if self._base is not None and not self._used:
            return self._base.rows(hashes)
        found = self._rows.take(self._find(hashes), axis=0)
        if self._base is not None:
            found += self._base.rows(hashes)
        return found

    def add(self, hashes: Hashes, rows: Rows) -> None:
        """`hashes` must be distinct."""
        if self._used + len(hashes) > _MAX_LOAD * len(self._keys):
            growth = max(self._used // 2, min(8 * self._used, _QUICK_GROWTH))
            self._fill(*self._filled(), room=len(hashes) + growth)
        slots = self._find(hashes)
        self._whole_rows[slots] = _whole(self._rows.take(slots, axis=0) + rows)
        self._rows[_ABSENT] = 0
        self._rows[slots[hashes == 0]] = 0
        new = (slots == _ABSENT).nonzero()[0]
        self._insert(hashes.take(new), _whole(rows).take(new))

    def export(self) -> tuple[Hashes, Rows]:
        """Every token that has a count, in order."""
        hashes, rows = _in_order(*self._filled())
        if self._base is not None:
            known, known_rows = _in_order(*self._base._filled())
            at = known.searchsorted(hashes)
            is_new = np.append(known, np.uint32(0)).take(at) != hashes
            known_rows[at[~is_new]] += rows[~is_new]
            hashes = np.insert(known, at[is_new], hashes[is_new])
            rows = np.insert(known_rows, at[is_new], rows[is_new], axis=0)
            hashes, rows = hashes[is_counted := rows.any(axis=1)], rows[is_counted]
        return hashes, rows

    def _filled(self) -> tuple[Hashes, Rows]:
        slots = self._keys.nonzero()[0]
        slots = slots[self._whole_rows.take(slots) != self._whole_rows[_ABSENT]]
        return self._keys.take(slots), self._rows.take(slots, axis=0)

    def _fill(self, hashes: Hashes, rows: Rows, room: int) -> None:
        size = max(_SMALLEST, int((len(hashes) + room) / _MAX_LOAD))
        # Random, so that no sender can choose words that compete for the same slots.
        multipliers = np.array([[random.getrandbits(32) | 1] for _ in range(2)], np.uint32)
        keys = np.zeros(size + 1, np.uint32)
        self._adopt(multipliers, keys, np.zeros((size + 1, rows.shape[1]), np.int32))
        self._used = 0
        for start in range(0, len(hashes), _PAGE):
            page = slice(start, start + _PAGE)
            self._insert(hashes[page], _whole(rows[page]))

    def _adopt(self, multipliers: Hashes, keys: Hashes, rows: Rows) -> None:
        self._multipliers, self._keys, self._rows = multipliers, keys, rows
        self._size = np.array(len(keys) - 1, np.intp)
        self._whole_rows = _whole(rows)

    def _homes(self, hashes: Hashes) -> Slots:
        """Two rows: each token's first slot, and its second."""
        homes: Slots = (hashes * self._multipliers) * self._size
        homes >>= _HASH_BITS
        homes += _FIRST_HOME
        return homes

    def _find(self, hashes: Hashes) -> Slots:
        homes = self._homes(hashes)
        homes *= self._keys.take(homes) == hashes
        slots: Slots = np.maximum(homes[0], homes[1])
        return slots

    def _insert(self, hashes: Hashes, rows: NDArray[np.void]) -> None:
        """Each newcomer takes a slot, and whichever token loses that slot moves to its other."""
        self._used += len(hashes)
        first, second = self._homes(hashes)
        slots = np.where(self._keys.take(first), second, first)
        for _ in range(_MAX_EVICTIONS):
            if not len(hashes):
                return
            evicted, evicted_rows = self._keys.take(slots), self._whole_rows.take(slots)
            self._keys[slots], self._whole_rows[slots] = hashes, rows
            lost = self._keys.take(slots) != hashes
            np.copyto(evicted, hashes, where=lost)
            evicted_rows[lost] = rows[lost]
            moving = evicted.nonzero()[0]
            hashes, rows = evicted.take(moving), evicted_rows.take(moving)
            slots = self._homes(hashes).sum(axis=0) - slots.take(moving)
        room = int(_MAX_LOAD * len(self._keys)) - self._used + self._used // 8
        placed, placed_rows = self._filled()
        unplaced_rows = rows.view(np.int32).reshape(-1, placed_rows.shape[1])
        self._fill(np.append(placed, hashes), np.vstack([placed_rows, unplaced_rows]), max(room, 0))


def _in_order(hashes: Hashes, rows: Rows) -> tuple[Hashes, Rows]:
    order = hashes.argsort()
    return hashes.take(order), rows.take(order, axis=0).astype(np.int32, copy=False)


def _whole(rows: Rows) -> NDArray[np.void]:
    """Each row as one item, which NumPy moves several times faster."""
    return np.ascontiguousarray(rows, np.int32).view(f"V{4 * rows.shape[1]}")[:, 0]
