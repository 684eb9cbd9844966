"""Where a store keeps its history: tables of rows that can be found by terms, and counters.

All of it is apart from the lessons, so no dump, restore or rebuild touches it. Every write can be
repeated after a failure, and then counts once. Any method may raise `StoreError` or `ConfigError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

Table = Literal["entries", "tokens"]
TABLES: tuple[Table, ...] = get_args(Table)

EVERY_ROW = 0  # the term that all rows have
LAST_ID = (1 << 63) - 1
ID_STRIDE = 16  # rows whose ids differ by a multiple of this lie on the same node of a cluster

Counts = Mapping[tuple[int, str], int]  # by the number of a sheet of counters, and a name in it
Found = list[tuple[int, bytes]]  # ids and values


class Row(NamedTuple):
    id: int  # rises with time
    terms: Sequence[int]  # of 32 bits
    value: bytes
    counts: Sequence[tuple[int, str]] = ()  # the counters that it adds one to


class HistoryStore(ABC):
    @abstractmethod
    def add(self, table: Table, rows: Sequence[Row], seconds: int) -> None:
        """A store may drop the history if nothing more is added for this many seconds."""

    @abstractmethod
    def newest(self, table: Table, terms: Sequence[int], ids: range, most: int) -> Found:
        """Of the rows in that range that have any of these terms, the newest first."""

    @abstractmethod
    def change(self, id_: int, expected: bytes, value: bytes, counts: Counts) -> bool:
        """Replace an entry's value and add to counters, unless it is not as expected."""

    @abstractmethod
    def remove(self, table: Table, ids: Sequence[int]) -> None: ...

    @abstractmethod
    def oldest(self, table: Table, below: int, most: int) -> list[int]: ...

    @abstractmethod
    def size(self, table: Table) -> int:
        """In bytes, with an allowance for the index."""

    @abstractmethod
    def room(self) -> float:
        """How many more bytes would leave enough for the lessons. It can be below zero."""

    @abstractmethod
    def counters(self, sheet: int) -> dict[str, int]: ...

    @abstractmethod
    def counters_in(self, sheet: int) -> int:
        """How many there are."""

    @abstractmethod
    def remove_counters(self, sheet: int, names: Sequence[str]) -> None: ...

    @abstractmethod
    def remove_sheets(self, sheets: Sequence[int]) -> None: ...

    def wipe(self) -> None:  # noqa: B027
        """Where removed rows linger in a file of ours, overwrite them."""
