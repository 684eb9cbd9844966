"""Counters that all of the daemon's processes share, in memory that survives a fork."""

import mmap
import time
from bisect import bisect_left
from itertools import product

from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.origin import RESULTS_STATUSES
from bayesmilter.verdict import KINDS

GATEWAYS = ("proxy", "lmtp", "milter", "spamd")
LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0, float("inf"))
ROWS = 2048  # far more than the processes alive at once, old and new, during reloads

Key = tuple[object, ...]

_KEYS: list[Key] = [
    *product(["verdicts"], GATEWAYS, KINDS),
    *product(["latency"], LATENCY_BUCKETS),
    *product(["lessons", "corrections"], LABEL_NAMES),
    *product(["authentication_results"], RESULTS_STATUSES),
    ("latency_sum",),
    ("deferrals",),
    ("restarts",),
    ("history_dropped",),
    ("history_failing",),  # 1 while a worker cannot write it
    ("heartbeat",),  # monotonic time; 0 until the process is ready and after it has gone
    ("trainer_heartbeat",),  # the same, in the trainer's row only
    ("copy_refreshed",),  # monotonic time; 0 in a process that does not score
]
_COLUMNS = {key: column for column, key in enumerate(_KEYS)}


class Meters:
    """Each process writes to its own row, so no lock is needed."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * ROWS * len(_KEYS))).cast("d")
        self.row = 0

    def add(self, *key: object, amount: float = 1) -> None:
        self._cells[self.row * len(_KEYS) + _COLUMNS[key]] += amount

    def set(self, name: str, value: float, row: int | None = None) -> None:
        self._cells[(self.row if row is None else row) * len(_KEYS) + _COLUMNS[name,]] = value

    def column(self, *key: object) -> memoryview[float]:
        """One value for each row."""
        return self._cells[_COLUMNS[key] :: len(_KEYS)]

    def reset(self, name: str) -> None:
        """Set every counter called `name` to 0, in all rows."""
        for key in _KEYS:
            if key[0] == name:
                self.column(*key)[:] = memoryview(bytes(8 * ROWS)).cast("d")

    def total(self, *key: object) -> float:
        return sum(self.column(*key))

    def get_replica_age(self) -> float:
        """Return the seconds since the stalest worker refreshed its copy of the model."""
        now = time.monotonic()
        return now - min(filter(None, self.column("copy_refreshed")), default=now)

    def judged(self, gateway: str, verdict: str, seconds: float) -> None:
        self.add("verdicts", gateway, verdict)
        self.add("latency", LATENCY_BUCKETS[bisect_left(LATENCY_BUCKETS, seconds)])
        self.add("latency_sum", amount=seconds)
